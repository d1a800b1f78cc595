"""The part of a datapath that makes some rows of its output."""

from dataclasses import replace

import numpy as np

from refmodel.datapath.gather import Gather
from refmodel.datapath.moves import PADDING, Broadcast, Move, Moves, Pad, Slice, Take, shape_after
from refmodel.datapath.nodes import Datapath, FloatBlend, Node
from refmodel.datapath.parts import Part, Rewriter
from refmodel.datapath.stage import Parameter
from refmodel.fixed import Array

_ROWS = 1  # the axis


class NoBandError(Exception):
    """The rows do not stay apart, as in a flatten."""


def band(datapath: Datapath, rows: range) -> tuple[Datapath, dict[str, range]]:
    """A datapath that gives these rows, and the rows of each map that it is to be given."""
    needed, nodes = {datapath[-1].name: rows}, []
    for node in reversed(datapath):
        own = needed[node.name]
        gathers = [_gather(gather, own) for gather in node.gathers]
        for gather, read in gathers:
            so_far = needed.get(gather.source, read)
            needed[gather.source] = range(
                min(so_far.start, read.start), max(so_far.stop, read.stop)
            )
        nodes.append((_node(node, own), gathers))
    made = tuple(
        replace(node, gathers=tuple(_within(*each, needed[each[0].source]) for each in gathers))
        for node, gathers in reversed(nodes)
    )
    inner = {node.name for node in datapath}
    return made, {name: read for name, read in needed.items() if name not in inner}


def _node(node: Node, rows: range) -> Node:
    def cut(values: Array) -> Array:
        return values if values.shape[_ROWS] == 1 else values[:, rows.start : rows.stop]

    def changed(part: Part) -> Part:
        if isinstance(part, FloatBlend):
            return replace(part, weights=tuple((cut(a), cut(b)) for a, b in part.weights))
        if isinstance(part, Parameter) and part.is_positional:
            if part.moves or not part.is_fixed:
                raise NoBandError
            return replace(part, values=cut(part.values))
        return part

    output = replace(node.output, shape=_with_rows(node.output.shape, len(rows)))
    return replace(Rewriter(changed)(node), output=output)


def _gather(gather: Gather, rows: range) -> tuple[Gather, range]:
    """It makes these rows of the ones that are returned with it."""
    window = gather.window
    if window:
        slide = window.rows
        first = rows.start * slide.stride - slide.before
        stop = (rows.stop - 1) * slide.stride - slide.before + slide.span
        rows = range(max(first, 0), min(stop, slide.size))
        if not rows or not gather.is_regular:
            raise NoBandError
        edges = {"before": rows.start - first, "after": stop - rows.stop}
        window = replace(window, rows=slide._replace(size=len(rows), ceil=False, **edges))
    moves: Moves = ()
    for n, move in reversed(list(enumerate(gather.moves))):
        height = shape_after(gather.shape, gather.moves[:n])[_ROWS]
        sources, rest = _apart(move, height, len(rows))
        sources = sources[rows.start : rows.stop]
        used = sources[sources != PADDING]
        rows = range(int(used.min()), int(used.max()) + 1) if len(used) else range(1)
        taken = Take(_ROWS, np.where(sources == PADDING, PADDING, sources - rows.start))
        moves = (taken, *rest, *moves)
    return replace(gather, moves=moves, window=window), rows


def _apart(move: Move, height: int, count: int) -> tuple[Array, Moves]:
    """The row that each row comes from, and what else the move does to `count` rows."""
    rest: Moves
    match move:
        case Take():
            rest = () if move.axis == _ROWS else (move,)
        case Pad():
            rest = (Pad(_with_rows(move.before, 0), _with_rows(move.after, 0)),)
        case Slice():
            channels, _, columns = move.indices
            rest = (Slice((channels, range(count), columns)),)
        case Broadcast():
            rest = (Broadcast(_with_rows(move.shape, count)),)
        case _:
            raise NoBandError
    return move.reads(_ROWS, height), rest


def _within(gather: Gather, read: range, given: range) -> Gather:
    channels, _, columns = gather.shape
    own = range(read.start - given.start, read.stop - given.start)
    cut = () if read == given else (Slice((range(channels), own, range(columns))),)
    return replace(gather, shape=(channels, len(given), columns), moves=(*cut, *gather.moves))


def _with_rows(sizes: tuple[int, ...], rows: int) -> tuple[int, int, int]:
    if len(sizes) != 3:
        raise NoBandError
    return sizes[0], rows, sizes[2]
