"""Rounding, overflow and the output stage as ONNX nodes."""

from typing import Any

import numpy as np

from refmodel.fixed import SIGNIFICANT_BITS, Array, Cast, Overflow, Range, Rounding, Scaling
from refmodel.onnx_check.graph import INT32, Value, dtype_for
from refmodel.primitives import QUARTERS, Rescale

# Each other mode picks between two of these: the first for a negative value, or an odd result.
_BY_SIGN = {
    Rounding.TOWARD_ZERO: (Rounding.CEIL, Rounding.FLOOR),
    Rounding.AWAY_FROM_ZERO: (Rounding.FLOOR, Rounding.CEIL),
    Rounding.HALF_AWAY: (Rounding.HALF_DOWN, Rounding.HALF_UP),
    Rounding.HALF_TOWARD_ZERO: (Rounding.HALF_UP, Rounding.HALF_DOWN),
}
_BY_PARITY = {
    Rounding.HALF_EVEN: (Rounding.HALF_DOWN, Rounding.HALF_UP),
    Rounding.TO_ODD: (Rounding.CEIL, Rounding.FLOOR),
}


def divide(value: Value, divisor: int | Array, mode: Rounding) -> Value:
    """value / divisor, rounded."""
    if np.all(divisor == 1):
        return value
    if mode in _BY_SIGN:
        negative, positive = (divide(value, divisor, way) for way in _BY_SIGN[mode])
        return positive.where(value.compared("Less", 0), negative)
    if mode in _BY_PARITY:
        other, usual = (divide(value, divisor, way) for way in _BY_PARITY[mode])
        unwanted = int(mode is Rounding.HALF_EVEN)
        return usual.where((usual % 2).compared("Equal", unwanted), other)
    if mode in (Rounding.CEIL, Rounding.HALF_DOWN):
        mirrored = Rounding.FLOOR if mode is Rounding.CEIL else Rounding.HALF_UP
        return -divide(-value, divisor, mirrored)
    return (value + divisor // 2 if mode is Rounding.HALF_UP else value) // divisor


def move_point(value: Value, places: int, mode: Rounding) -> Value:
    return value * 2**places if places >= 0 else divide(value, 2**-places, mode)


def clip(value: Value, low: int, high: int) -> Value:
    result = Range(*(min(max(end, low), high) for end in value.range))
    if result == value.range:
        return value
    graph = value.graph
    if dtype_for(value.range) == dtype_for(result) == INT32:
        ends = (graph.constant(end, INT32) for end in result)
        return Value(graph, graph.node("Clip", value.to(INT32), *ends), INT32, result)
    # Many onnxruntime versions get Clip, Min and Max wrong on int64.
    value = value.where(value.compared("Less", result.low), result.low)
    return value.where(value.compared("Greater", result.high), result.high).within(result)


def overflow(value: Value, cast: Cast) -> Value:
    low, high = cast.range
    if cast.range.covers(value.range):
        return value
    if cast.saturates:  # "error" too: a graph cannot stop, and the engine already has
        return clip(value, low, high)
    if cast.overflow is Overflow.ZERO:
        outside = value.compared("Less", low), value.compared("Greater", high)
        return value.where(value.graph.node("Or", *outside), 0).within(cast.range)
    if not cast.type.signed:
        return value % (high + 1)
    below_sign = value % (high + 1)
    if cast.overflow is Overflow.KEEP_SIGN:
        negative = value.compared("Less", 0)
    else:
        negative = (value // (high + 1) % 2).compared("Equal", 1)
    return below_sign.where(negative, below_sign + low)


def quarters(value: Value, floats: str, dtype: Any, size: int) -> Value:
    """Floats of magnitude under `size`, in QUARTERS: floor(2x) + ceil(2x)."""
    graph, span = value.graph, Range(-size << QUARTERS, size << QUARTERS)
    doubled = graph.node("Mul", floats, graph.constant(2, dtype))
    ends = (graph.cast(graph.node(op, doubled), dtype_for(span)) for op in ("Floor", "Ceil"))
    return Value(graph, graph.node("Add", *ends), dtype_for(span), span)


def rescale(op: Rescale, value: Value, fraction: int) -> Value:
    graph, mode = value.graph, op.cast.rounding
    multiplier, shift = op.factor(fraction)
    value += -op.subtract
    if op.scaling in SIGNIFICANT_BITS:
        dtype, factor = np.dtype(op.scaling.value), multiplier / 2**shift
        product = graph.node("Mul", value.to(dtype), graph.constant(factor, dtype))
        size = int(value.range.magnitude * factor.max() * 1.001) + 1
        value = divide(quarters(value, product, dtype, size), 2**QUARTERS, mode)
    elif op.scaling is Scaling.TWICE:
        high = divide(value * multiplier, 2 ** np.minimum(shift, 31), Rounding.HALF_UP)
        value = divide(high, 2 ** np.maximum(shift - 31, 0), mode)
    else:
        divisor = 2**shift if op.divisor is None else 2**shift * op.divisor.astype(object)
        value = divide(value * multiplier, divisor, mode)
    value += op.bias + op.zero_point
    if op.relu:
        value = clip(value, op.zero_point, max(value.range.high, op.zero_point))
    if op.clamp:
        value = clip(value, *op.clamp)
    return overflow(value, op.cast)
