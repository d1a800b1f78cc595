"""Faults in which input values an output reads."""

from collections.abc import Iterator
from math import prod

import numpy as np

from refmodel.datapath import Edge, Gather, Largest, OverTaps, Positions, Reduce, Taps
from refmodel.datapath.moves import First, Move, Roll, addresses, origins
from refmodel.faults.arrangement import misreadings
from refmodel.faults.edits import Insert, Path, change
from refmodel.faults.fault import Fault, fault
from refmodel.faults.subject import Subject
from refmodel.shapes import Window

_GATHER: Path = ("gathers", 0)
_GRADED_TAPS, _GUESSED_TAPS = 1024, 4608
_SAMPLED_PLACES = 251
_TILES = (2, 4, 8, 16, 32, 64)
_NEAR = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
_FAR = tuple((2 * down, 2 * right) for down, right in _NEAR[:6])


def dropped_taps(subject: Subject) -> Iterator[Fault]:
    combine, gather = subject.model.combine, subject.model.gathers[0]
    if not isinstance(combine, OverTaps) or prod(combine.taps.shape) == 1:
        return
    channels, rows, columns = shape = combine.taps.shape

    def dropping(taps: Taps, graded: bool = True) -> Fault:
        return fault("tap_dropped", taps, change(_GATHER, dropped=taps), graded=graded)

    for n, graded in _some(rows * columns):
        yield dropping(Taps(None, *divmod(n, columns)), graded)
    if min(rows, columns) > 1:
        yield from (dropping(Taps(row=i)) for i in range(rows))
        yield from (dropping(Taps(column=j)) for j in range(columns))
    for c, graded in _some(channels):
        yield dropping(Taps(range(c, c + 1)), graded)
    tails = {count for tile in _TILES for count in (tile, channels % tile)}
    for count in sorted(count for count in tails if 1 < count < channels - 1):
        yield dropping(Taps(range(channels - count, channels)), graded=False)
    if channels > 2 and gather.window:
        yield dropping(Taps(range(channels - 1)))
        yield dropping(Taps(range(1, channels)))
    for n, graded in _some(prod(shape)) if min(channels, rows * columns) > 1 else ():
        c, cell = divmod(n, rows * columns)
        yield dropping(Taps(range(c, c + 1), *divmod(cell, columns)), graded)


def _some(count: int) -> list[tuple[int, bool]]:
    """Which of several taps to drop, and whether each is graded: all, or an even spread."""
    graded = {n * (count - 1) // (_GRADED_TAPS - 1) for n in range(min(count, _GRADED_TAPS))}
    graded = graded if count > _GRADED_TAPS else set(range(count))
    guessed = graded if count > _GUESSED_TAPS else range(count)
    return [(n, n in graded) for n in sorted(guessed)] if count > 1 else []


def _reaches_out(gather: Gather) -> list[bool]:
    """Whether windows leave the map above or below, and at the sides."""
    sizes = gather.map_shape[1:]
    return [
        bool(reads.min() < 0 or reads.max() >= n)
        for reads, n in zip(gather.reads, sizes, strict=True)
    ]


def paddings(subject: Subject) -> Iterator[Fault]:
    combine, gather = subject.model.combine, subject.model.gathers[0]
    if gather.window is None or not any(_reaches_out(gather)):
        return
    type, zero = combine.operands[0].type, subject.layer.source.zero_point
    is_maximum, repeats = isinstance(combine, Largest), gather.edge is Edge.NEAREST
    same = gather.fill
    if same is None and not type.is_bipolar:
        same = type.range.low if is_maximum else zero if combine.operands[0].stages else 0
    likely, (low, high) = (0, zero), type.range
    for value in dict.fromkeys((*likely, low, high, max(-1, low))):
        if repeats or value != same:
            edit = change(_GATHER, fill=value, edge=Edge.PADDING)
            yield fault("padding", (value,), edit, graded=value in likely)
    edges = {Edge.OPPOSITE: True, Edge.MIRROR: False}
    if not repeats:
        reason = "a repeated value is in the window already" if is_maximum else None
        yield fault(
            "padding", (Edge.NEAREST,), change(_GATHER, edge=Edge.NEAREST), equivalent=reason
        )
    if _reaches_out(gather)[1] and gather.map_shape[1] > 1:
        edges |= {Edge.NEXT_ROW: True, Edge.NEXT_ADDRESS: False}
    for edge, graded in edges.items():
        yield fault("padding", (edge,), change(_GATHER, edge=edge), graded=graded)
    top, left, _, _ = gather.window.padding
    if max(top, left) > 1:
        yield fault(
            "padding", ("two sides",), change(_GATHER, window=_moved(gather.window, top, left))
        )


def _moved(window: Window, down: int, right: int) -> Window:
    """With as many outputs as before."""
    slides = []
    for slide, step in ((window.rows, down), (window.columns, right)):
        moved = slide._replace(before=slide.before - step, after=slide.after + step)
        slides.append(
            moved if moved.outputs == slide.outputs else moved.with_outputs(slide.outputs)
        )
    return Window(*slides)


def offsets(subject: Subject) -> Iterator[Fault]:
    gather = subject.model.gathers[0]
    window, (_, rows, columns) = gather.window, gather.map_shape
    if window is None:
        return
    is_padded = gather.edge is Edge.PADDING and any(_reaches_out(gather))
    for step in (*_NEAR, *_FAR):
        if abs(step[0]) >= rows or abs(step[1]) >= columns:
            continue
        moved = _moved(window, *step)
        yield fault("window_offset", step, change(_GATHER, window=moved), graded=step in _NEAR)
        for edge in (Edge.OPPOSITE, Edge.NEAREST, Edge.ROUND_ADDRESS):
            edit = change(_GATHER, window=moved, edge=edge)
            yield fault("window_offset", (*step, edge), edit, graded=False)
        if is_padded:
            yield fault("window_offset", (*step, "slip"), change(_GATHER, slip=step), graded=False)
    old = (window.rows, window.columns)
    ignoring = {
        "stride": [slide._replace(stride=1).with_outputs(slide.outputs) for slide in old],
        "dilation": [slide._replace(dilation=1).with_outputs(slide.outputs) for slide in old],
    }
    for name, new in ignoring.items():
        if any((a.reads() != b.reads()).any() for a, b in zip(old, new, strict=True)):
            yield fault("window_offset", (name,), change(_GATHER, window=Window(*new)))


def misplaced_inputs(subject: Subject) -> Iterator[Fault]:
    sources = [gather.source for gather in subject.model.gathers]
    for source in dict.fromkeys(s for s in sources if s in subject.layer.wiring):
        numbers = [n for n, other in enumerate(sources) if other == source]
        for kind, name, move, graded in _input_moves(subject, subject.model.gathers[numbers[0]]):
            edits = [Insert(("gathers", n, "moves"), (move,), 0) for n in numbers]
            is_alike = _reads_alike(subject, numbers, move)
            reason = "each output still reads the same values" if is_alike else None
            yield fault(kind, (source, name), *edits, graded=graded, equivalent=reason)


def _input_moves(subject: Subject, gather: Gather) -> Iterator[tuple[str, str, Move, bool]]:
    """The kind of fault, its name, the move, and whether it is graded."""
    combine = subject.model.combine
    if prod(gather.shape) > 1 and (isinstance(combine, OverTaps) or gather.moves):
        yield "window_offset", "after", Roll(1), True
        yield "window_offset", "before", Roll(-1), True
    if gather.window and gather.shape[0] > 1:
        if isinstance(combine, Reduce) and combine.weights.name:
            yield "address", "first", First(), False
        else:
            yield "pool_channel", "first", First(), True
            yield "pool_channel", "next", Roll(1, axis=0), False
            yield "pool_channel", "previous", Roll(-1, axis=0), False
    for kind, misread in misreadings(subject.files.get(gather.source)):
        yield kind, misread.words, misread, True


def _keeps_addresses(gather: Gather, move: Move) -> bool:
    """A few places tell most moves apart, with no table of the whole map."""
    shape, ours, theirs = gather.shape, gather.moves, (move, *gather.moves)
    size = prod(gather.map_shape)
    few = np.arange(0, size, -(-size // _SAMPLED_PLACES))
    if not np.array_equal(origins(shape, ours, few), origins(shape, theirs, few)):
        return False
    return np.array_equal(addresses(shape, ours), addresses(shape, theirs))


def _reads_alike(subject: Subject, numbers: list[int], move: Move) -> bool:
    """Whether the move leaves alone what is read, or only mixes a sum in which order is nothing."""
    combine, gathers = subject.model.combine, [subject.model.gathers[n] for n in numbers]
    is_whole = isinstance(combine, OverTaps) and combine.outputs.shape[1:] == (1, 1)
    if not is_whole and not any(gather.moves for gather in gathers):
        return False
    if all(_keeps_addresses(gather, move) for gather in gathers):
        return True
    if isinstance(combine, Reduce):
        is_orderless = not combine.weights.name and combine.inside.is_linear
    else:
        is_orderless = isinstance(combine, Largest) and combine.gives == "value"
    if not (is_whole and is_orderless and isinstance(combine, OverTaps)):
        return False
    gather = gathers[0]
    pixels = gather.pixels(Positions.single(0, 0)).ravel()
    tables = (addresses(gather.shape, moves) for moves in (gather.moves, (move, *gather.moves)))
    ours, theirs = (t.reshape(len(t), -1)[:, pixels[pixels >= 0]] for t in tables)
    ours, theirs = (np.sort(cells.reshape(combine.groups, -1)) for cells in (ours, theirs))
    return np.array_equal(ours, theirs)


FAMILIES = (dropped_taps, paddings, offsets, misplaced_inputs)
