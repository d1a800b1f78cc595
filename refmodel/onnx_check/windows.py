"""Convolution and pooling as ONNX nodes. ONNX's own operators place the windows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from refmodel.fixed import Array, Range, Rounding
from refmodel.onnx_check import casts
from refmodel.onnx_check.graph import INT32, Value
from refmodel.primitives import WindowMac, WindowMax
from refmodel.ranges import MacBounds
from refmodel.shapes import Window

_TAPS_IN_INT32 = 1 << 16  # this many products of 255 and 128 fit ConvInteger's result


def padded(x: Value, window: Window, pad: int | None) -> Value:
    top, left, bottom, right = map(max, window.padding, window.border)
    if not any((top, left, bottom, right)):
        return x
    sides = [0, 0, top, left, 0, 0, bottom, right]
    if pad is None:
        return x.moved("Pad", sides, mode="edge")
    inputs = x.name, x.graph.constant(sides), x.graph.constant(pad, x.dtype)
    return replace(x, name=x.graph.node("Pad", *inputs))


def cells(x: Value, window: Window) -> Iterator[Value]:
    """For each kernel position, row by row, what it reads of a padded map."""
    for cell in np.ndindex(window.kernel):
        starts = np.multiply(cell, window.dilation)
        ends = starts + (np.array(window.outputs) - 1) * window.stride + 1
        yield x.moved("Slice", starts, ends, [2, 3], window.stride)


def largest(op: WindowMax, x: Value) -> Value:
    graph, window = x.graph, op.window
    if x.range.magnitude > 1 << 53:
        taps = cells(padded(x, window, x.range.low), window)
        return reduce(lambda best, tap: best.where(best.compared("Less", tap), tap), taps)
    # MaxPool takes no wide integers, but a float holds these exactly.
    floats = x.to(np.float32 if x.range.magnitude <= 1 << 24 else np.float64)
    pooled = graph.node(
        "MaxPool", floats, kernel_shape=window.kernel, strides=window.stride, pads=window.border
    )
    return replace(x, name=graph.cast(pooled, x.dtype))


def multiply_accumulate(op: WindowMac, x: Value) -> Value:
    bounds = MacBounds(op)
    x = padded(x.moved("Reshape", [-1, *op.source.shape]), op.window, op.pad)
    if not bounds.linear:
        return _step_by_step(op, bounds, x)
    zero = op.source.zero_point * op.matrix.sum(axis=1).astype(object).reshape(-1, 1, 1)
    total = (_convolve(op, x) + -zero) * 2 ** (op.fraction - op.product_fraction)
    total = total.within(bounds.terms.range) + bounds.bias.low
    total = total.within(bounds.total.range)
    return casts.overflow(total, op.accumulator) if op.accumulator else total


def _convolve(op: WindowMac, x: Value) -> Value:
    """Sum of stored input times weight, a byte by a byte.

    ConvInteger is safe only as uint8 by uint8: with mixed signs it saturates on some CPUs.
    """
    graph, window, parts = x.graph, op.window, []
    weight_bytes = list(_weight_bytes(op))
    for place, byte, zero in _input_bytes(x, op.source.type.bits, op.source.type.signed):
        for weight_place, weights in weight_bytes:
            name = graph.node(
                "ConvInteger",
                byte,
                graph.constant(weights.reshape(op.weights.shape) + 128, np.uint8),
                graph.constant(zero, np.uint8),
                graph.constant(128, np.uint8),
                group=op.groups,
                strides=window.stride,
                dilations=window.dilation,
            )
            size = (255 - zero + bool(zero)) * int(abs(weights).sum(axis=1).max())
            parts.append(Value(graph, name, INT32, Range(-size, size)) * (place * weight_place))
    return reduce(Value.__add__, parts)


def _input_bytes(x: Value, bits: int, signed: bool) -> Iterator[tuple[int, str, int]]:
    """The place value, the uint8 tensor and the zero point of each byte."""
    for n in range((bits - 1) // 8):
        yield 256**n, (x % 256).to(np.uint8), 0
        x //= 256
    zero = 128 * signed
    yield 256 ** ((bits - 1) // 8), (x + zero).to(np.uint8), zero


def _weight_bytes(op: WindowMac) -> Iterator[tuple[int, Array]]:
    """The place value and the digits, from -128 to 127, of each part of the weights."""
    rest, place = op.matrix, 1
    run = np.arange(rest.shape[1]) // _TAPS_IN_INT32
    while place == 1 or rest.any():
        digits = (rest + 128) % 256 - 128
        for number in range(run[-1] + 1):
            yield place, digits * (run == number)
        rest, place = (rest - digits) // 256, place * 256


def _step_by_step(op: WindowMac, bounds: MacBounds, x: Value) -> Value:
    """A Scan over the accumulator's steps, on tensors of [case, group, filter, position]."""
    graph, groups, (filters, rows, columns) = x.graph, op.groups, op.shape
    held = op.accumulator.range if op.accumulator and bounds.overflows else bounds.partial.range
    held = Range(min(held.low, 0), max(held.high, 0))

    def accumulate(total: Value, term: Value, fraction: int) -> Value:
        point = max(fraction, op.fraction)
        total = total * 2 ** (point - op.fraction) + term * 2 ** (point - fraction)
        mode = op.accumulator.rounding if op.accumulator else Rounding.FLOOR
        total = casts.move_point(total, op.fraction - point, mode)
        if op.accumulator and bounds.overflows:
            total = casts.overflow(total, op.accumulator)
        return total.within(held)

    def add_bias(total: Value, last: bool) -> Value:
        if op.bias is None or op.bias.last != last:
            return total
        values = graph.integers(op.bias.values.reshape(groups, -1, 1))
        return accumulate(total, values, op.bias.fraction)

    def term(tap: Value, weight: Value) -> Value:
        if op.product is None:
            return tap * weight
        places = op.term_fraction - op.product_fraction
        return casts.overflow(
            casts.move_point(tap * weight, places, op.product.rounding), op.product
        )

    def step(total: Value, taps: Value, weights: Value) -> Value:
        width = op.steps.shape[1]
        if width == 1:
            tree = term(taps.moved("Squeeze", [0]), weights.moved("Squeeze", [0]))
        else:
            one = bounds.products.at(op.term_fraction)
            low, high = (one.overflowed(op.product) if op.product else one).range
            zero = zeros.within(Range(low * width, high * width)).narrowed()
            tree = graph.scan(zero, [taps, weights], lambda sum, *pair: sum + term(*pair))
        return accumulate(total, tree, op.term_fraction)

    x = (x + -op.source.zero_point).narrowed()
    stacked = [cell.moved("Unsqueeze", [2]).name for cell in cells(x, op.window)]
    taps = replace(x, name=graph.node("Concat", *stacked, axis=2))
    taps = taps.moved("Reshape", [-1, groups, op.matrix.shape[1], 1, rows * columns])
    taps = taps.moved("Transpose", perm=[2, 0, 1, 3, 4])
    weights = op.matrix.T[op.steps] * (op.steps >= 0)[..., None]

    by_filter = graph.integers(np.zeros((groups, filters // groups, 1), np.int64))
    zeros = taps.moved("Gather", np.array(0)) * by_filter
    start = add_bias(zeros, last=False).within(held).narrowed()
    slices = (
        taps.moved("Gather", op.steps),
        graph.integers(weights.reshape(*op.steps.shape, groups, -1, 1)),
    )
    total = add_bias(graph.scan(start, slices, step), last=True)
    return total.moved("Reshape", [-1, filters, rows, columns])
