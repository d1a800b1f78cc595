"""Sums of products as ONNX nodes. Each takes a padded map, after its operand's stages."""

from collections.abc import Iterator
from functools import reduce
from math import prod
from operator import add

import numpy as np

from refmodel.datapath import Parameter, Reduce
from refmodel.export.onnx import moves, stages, wide
from refmodel.export.onnx.graph import INT32, Operand, Value, span
from refmodel.export.onnx.stepped import StepByStep
from refmodel.export.onnx.wide import Wide
from refmodel.fixed import Array, Range
from refmodel.shapes import Window

_TAPS_IN_INT32 = 1 << 15  # this many products of 255 and 255 fit ConvInteger's result


def summed(sum: Reduce, window: Window, x: Value) -> Value | Wide:
    bounds = sum.inside
    total = _linear(sum, window, x) if bounds.is_linear else StepByStep(sum, window, x).total()
    if not sum.accumulator.after:
        return total
    return stages.through(sum.accumulator.after, total, bounds.fraction)


def _linear(sum: Reduce, window: Window, x: Value) -> Value | Wide:
    bounds, shape = sum.inside, (sum.depth, *sum.taps.shape)
    parts = _convolve(x, _weights(sum, x, shape), shape, sum.groups, window)
    lift = bounds.fraction - bounds.product_fraction
    sizes = [part.range.magnitude << bits + lift for part, bits in parts]
    if reduce(add, sizes, bounds.bias.range.magnitude) < 1 << 63:
        return _held(sum, _joined(parts), sum.bias, bounds.total.range)
    terms: list[tuple[Operand, int]] = [(part, bits + lift) for part, bits in parts]
    if sum.bias:
        terms.append((stages.operand(x.graph, sum.bias), bounds.fraction - sum.bias.point))
    if bounds.rule and bounds.overflows:
        return Wide(wide.wrapped(x.graph, terms, bounds.rule.type), bounds.held.range)
    return Wide(wide.total(x.graph, terms), bounds.total.range)


def partial_sums(sum: Reduce, window: Window, x: Value, loops: int) -> Value:
    """The accumulators after each pass of outer loops, as [case, pass, depth, row, column]."""
    steps = sum.steps_by_pass(loops)
    if not sum.inside.is_linear:
        return StepByStep(sum, window, x).passes(steps)
    products = _pass_by_pass(sum, window, x, steps)
    products = products.within(sum.inside.terms.at(sum.inside.product_fraction).range).narrowed()
    so_far = products.moved("CumSum", np.array(1))
    return _held(sum, so_far, None if sum.bias_is_last else sum.bias, sum.inside.partial.range)


def _held(sum: Reduce, products: Value, bias: Parameter | None, within: Range) -> Value:
    """What an accumulator that loses nothing, except by wrapping, makes of exact sums."""
    bounds = sum.inside
    total = products * 2 ** (bounds.fraction - bounds.product_fraction)
    total = total.within(bounds.terms.range)
    if bias:
        total += stages.operand(total.graph, bias) * 2 ** (bounds.fraction - bias.point)
    total = total.within(within)
    return stages.overflow(total, bounds.rule) if bounds.rule else total


def _weights(sum: Reduce, like: Value, shape: tuple[int, ...]) -> Value | Array:
    weights = stages.operand(like.graph, sum.weights)
    if isinstance(weights, Value):
        return weights.moved("Reshape", shape)
    return np.asarray(weights, np.int64).reshape(shape)


def _pass_by_pass(sum: Reduce, window: Window, x: Value, steps: Array) -> Value:
    """The exact sum of each pass's own products. Each pass is a group of a 1x1 convolution."""
    taps = np.where(steps[:, :, None] < 0, -1, sum.steps[steps]).reshape(len(steps), -1)
    (passes, slots), groups, outputs = taps.shape, sum.groups, window.outputs
    is_used, taps = (taps >= 0).astype(np.int64), np.maximum(taps, 0)
    cells = moves.all_cells(x, window).moved(
        "Reshape", [-1, groups, prod(sum.taps.shape), *outputs]
    )
    cells = cells.moved("Gather", taps, axis=2)
    cells = cells.moved("Reshape", [-1, groups * passes * slots, *outputs])

    shape, order = (passes * sum.depth, slots, 1, 1), [0, 2, 1, 3]
    weights = _weights(sum, x, (groups, sum.depth // groups, -1))
    if isinstance(weights, Value):
        weights = weights.moved("Gather", taps, axis=2) * is_used
        weights = weights.moved("Transpose", perm=order).moved("Reshape", shape)
    else:
        weights = (weights[:, :, taps] * is_used).transpose(order).reshape(shape)
    sums = _joined(_convolve(cells, weights, shape, groups * passes, Window.over(outputs, (1, 1))))
    sums = sums.moved("Reshape", [-1, groups, passes, sum.depth // groups * prod(outputs)])
    return sums.moved("Transpose", perm=order).moved("Reshape", [-1, passes, sum.depth, *outputs])


def _convolve(
    x: Value, weights: Operand, shape: tuple[int, ...], groups: int, window: Window
) -> list[tuple[Value, int]]:
    """A byte by a byte. Each part of the sum comes with the bits by which it is to move left.

    ConvInteger is safe only as uint8 by uint8: with mixed signs it saturates on some CPUs.
    """
    graph, parts = x.graph, []
    weight_bytes = list(_weight_bytes(weights, shape, x))
    for place, byte, zero in _bytes(x):
        assert isinstance(byte, Value)
        name, reach = byte.to(np.uint8), byte.range.moved(-zero).magnitude
        for weight_place, weight_name, weight_zero, mass in weight_bytes:
            zeros = (graph.constant(n, np.uint8) for n in (zero, weight_zero))
            geometry = {"strides": window.stride, "dilations": window.dilation}
            made = graph.node("ConvInteger", name, weight_name, *zeros, group=groups, **geometry)
            size = reach * mass
            parts.append((Value(graph, made, INT32, Range(-size, size)), place + weight_place))
    return parts


def _joined(parts: list[tuple[Value, int]]) -> Value:
    return reduce(Value.__add__, (part * (1 << bits) for part, bits in parts))


def _bytes(values: Operand) -> Iterator[tuple[int, Operand, int]]:
    """Bit places, numbers from 0 to 255, and zero points that together make up the values."""
    place = 0
    while (held := span(values).joined(Range(0, 0))).high - held.low > 255:
        yield place, values % 256, 0
        values, place = values // 256, place + 8
    yield place, values + -held.low, -held.low


def _weight_bytes(
    weights: Operand, shape: tuple[int, ...], like: Value
) -> Iterator[tuple[int, str, int, int]]:
    """Of each part: the bit place, the uint8 tensor, its zero point, and the largest sum of one
    filter's absolute values. Long filters are cut into runs, with the other taps at zero."""
    taps = prod(shape[1:])
    runs = (np.arange(taps) // _TAPS_IN_INT32).reshape(shape[1:])
    for place, byte, zero in _bytes(weights):
        for run in range(runs.max() + 1):
            part = (byte + -zero) * (runs == run).astype(int) + zero if runs.max() else byte
            if isinstance(part, Value):
                mass = part.range.moved(-zero).magnitude * min(taps, _TAPS_IN_INT32)
                yield place, part.to(np.uint8), zero, mass
            else:
                mass = int(abs(np.reshape(part, (-1, taps)) - zero).sum(axis=1).max())
                yield place, like.graph.constant(part, np.uint8), zero, mass
