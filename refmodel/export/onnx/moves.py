"""Index maps and windows as ONNX nodes. ONNX's own operators move the elements."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from refmodel.datapath.moves import (
    PADDING,
    Broadcast,
    Flip,
    Move,
    Moves,
    Pad,
    Reshape,
    Slice,
    Take,
    Transpose,
    shape_after,
)
from refmodel.export.onnx.graph import NotExpressibleError, Value
from refmodel.fixed import Range
from refmodel.shapes import Window


def moved(x: Value, shape: tuple[int, ...], moves: Moves, fill: int) -> Value:
    """`shape` is that of one case."""
    for move in moves:
        x, shape = _move(x, shape, move, fill), shape_after(shape, (move,))
    return x


def _move(x: Value, shape: tuple[int, ...], move: Move, fill: int) -> Value:
    match move:
        case Reshape():
            return x.moved("Reshape", [-1, *move.shape])
        case Transpose():
            return x.moved("Transpose", perm=[0, *(axis + 1 for axis in move.axes)])
        case Slice():
            starts, ends, steps = np.array([(n.start, n.stop, n.step) for n in move.indices]).T
            return x.moved("Slice", starts, ends, np.arange(len(shape)) + 1, steps)
        case Flip():
            for axis in move.axes:
                x = x.moved("Gather", np.arange(shape[axis])[::-1], axis=axis + 1)
            return x
        case Pad():
            return _filled(x, [0, *move.before, 0, *move.after], fill)
        case Broadcast():
            return x.moved("Expand", [1, *move.shape])
        case Take():
            if move.pads:  # one more place holds the fill
                after = [int(axis == move.axis) for axis in range(len(shape))]
                x = _filled(x, [0] * (len(shape) + 2) + after, fill)
            indices = np.where(move.indices == PADDING, shape[move.axis], move.indices)
            return x.moved("Gather", indices, axis=move.axis + 1)
    raise NotExpressibleError(f"the ONNX export has no {type(move).__name__} move")


def _filled(x: Value, sides: list[int], fill: int) -> Value:
    if not any(sides):
        return x
    x = x.within(x.range.joined(Range(fill, fill))).narrowed()
    inputs = x.name, x.graph.constant(sides), x.graph.constant(fill, x.dtype)
    return replace(x, name=x.graph.node("Pad", *inputs))


def padded(x: Value, window: Window, fill: int | None) -> Value:
    """With no fill, the edge is repeated."""
    top, left, bottom, right = map(max, window.padding, window.border)
    sides = [0, 0, top, left, 0, 0, bottom, right]
    if fill is None and any(sides):
        return x.moved("Pad", sides, mode="edge")
    return _filled(x, sides, fill or 0)


def cells(x: Value, window: Window) -> Iterator[Value]:
    """For each kernel position, row by row, what it reads of a padded map."""
    for cell in np.ndindex(window.kernel):
        starts = np.multiply(cell, window.dilation)
        ends = starts + (np.array(window.outputs) - 1) * window.stride + 1
        yield x.moved("Slice", starts, ends, [2, 3], window.stride)


def all_cells(x: Value, window: Window) -> Value:
    """[case, channel, kernel cell, row, column]"""
    stacked = [cell.moved("Unsqueeze", [2]).name for cell in cells(x, window)]
    return replace(x, name=x.graph.node("Concat", *stacked, axis=2))
