"""Each stage as ONNX nodes. This states the arithmetic again, and calls none of the engine's."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from refmodel.datapath import (
    QUARTERS,
    Bounds,
    BySign,
    Chain,
    Clamp,
    Interpolate,
    Limit,
    MovePoint,
    Offset,
    Parameter,
    Scale,
    Shifts,
    Stage,
    Stages,
    Table,
    Thresholds,
)
from refmodel.datapath.scale import Places
from refmodel.export.onnx import wide
from refmodel.export.onnx.graph import (
    DOUBLE,
    EXACT_IN_DOUBLE,
    INT32,
    Graph,
    NotExpressibleError,
    Operand,
    Value,
    dtype_for,
    span,
)
from refmodel.export.onnx.moves import moved
from refmodel.export.onnx.wide import Wide
from refmodel.fixed import (
    SIGNIFICANT_BITS,
    AddThenShift,
    Array,
    Cast,
    Overflow,
    Range,
    Rounding,
    RoundingRule,
    Scaling,
)

# Each other mode picks between two of these: the first for a negative value, or an unwanted parity.
_BY_SIGN = {
    Rounding.TOWARD_ZERO: (Rounding.CEIL, Rounding.FLOOR),
    Rounding.AWAY_FROM_ZERO: (Rounding.FLOOR, Rounding.CEIL),
    Rounding.HALF_AWAY: (Rounding.HALF_DOWN, Rounding.HALF_UP),
    Rounding.HALF_TOWARD_ZERO: (Rounding.HALF_UP, Rounding.HALF_DOWN),
}
_BY_PARITY = {
    Rounding.HALF_EVEN: (Rounding.HALF_DOWN, Rounding.HALF_UP),
    Rounding.HALF_ODD: (Rounding.HALF_DOWN, Rounding.HALF_UP),
    Rounding.TO_ODD: (Rounding.CEIL, Rounding.FLOOR),
}


def divide(value: Value, divisor: Operand, mode: RoundingRule) -> Value:
    """value / divisor, rounded."""
    if span(divisor).high == 1:
        return value
    if isinstance(mode, AddThenShift):
        added = (value + mode.add).where(value.compared("Less", 0), value + mode.add_negative)
        over = divisor if isinstance(divisor, Value) else value.graph.integers(divisor)
        return (added // divisor).where(over.compared("Equal", 1), value)
    if mode in _BY_SIGN:
        negative, positive = (divide(value, divisor, way) for way in _BY_SIGN[mode])
        return positive.where(value.compared("Less", 0), negative)
    if mode is Rounding.HALF_EVEN and (nearest := value.rounded("Round", divisor)):
        return nearest
    if mode in _BY_PARITY:
        other, usual = (divide(value, divisor, way) for way in _BY_PARITY[mode])
        unwanted = int(mode is Rounding.HALF_EVEN)
        return usual.where((usual % 2).compared("Equal", unwanted), other)
    if mode in (Rounding.CEIL, Rounding.HALF_DOWN):
        mirrored = Rounding.FLOOR if mode is Rounding.CEIL else Rounding.HALF_UP
        return -divide(-value, divisor, mirrored)
    return (value + divisor // 2 if mode is Rounding.HALF_UP else value) // divisor


def move_point(value: Value, places: int, mode: RoundingRule) -> Value:
    return value * 2**places if places >= 0 else divide(value, 2**-places, mode)


def clip(value: Value, low: int, high: int) -> Value:
    result = Range(*(min(max(end, low), high) for end in value.range))
    if result == value.range:
        return value
    graph, held = value.graph, value.range.joined(result)
    if EXACT_IN_DOUBLE.covers(held):
        dtype = INT32 if value.dtype != DOUBLE and dtype_for(held) == INT32 else DOUBLE
        ends = (graph.constant(end, dtype) for end in result)
        return Value(graph, graph.node("Clip", value.to(dtype), *ends), dtype, result)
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
    graph, held = value.graph, Range(-size << QUARTERS, size << QUARTERS)
    doubled = graph.node("Mul", floats, graph.constant(2, dtype))
    ends = (graph.cast(graph.node(op, doubled), dtype_for(held)) for op in ("Floor", "Ceil"))
    return Value(graph, graph.node("Add", *ends), dtype_for(held), held)


def operand(graph: Graph, parameter: Parameter) -> Operand:
    """A parameter as it is read, with a first axis of one case if the graph has to work it out."""
    if parameter.is_fixed and all(isinstance(stage, Offset) for stage in parameter.stages):
        return parameter.array
    shape = parameter.values.shape
    if parameter.varies is None:
        stored = graph.integers(parameter.values[None])
    else:
        stored = graph.arguments[parameter.name].moved("Reshape", [1, *shape])
    stored = moved(stored, shape, parameter.moves, 0)
    return through(parameter.stages, stored, parameter.fraction or 0)


def through(stages: Stages, value: Value | Wide, fraction: int) -> Value:
    """`value` has this binary point, and its channels on the third axis from the end."""
    chain = Chain(stages, Bounds.between(value.range, fraction))
    for stage, source in zip(stages, chain.bounds, strict=False):
        if isinstance(value, Value):
            value = _stage(stage, value, source.fraction)
        elif isinstance(stage, Scale) and not stage.is_idle(source):
            value = _scale(stage, value, source.fraction)
        elif not stage.is_idle(source):
            break
    return value.joined() if isinstance(value, Wide) else value


def _stage(stage: Stage, value: Value, fraction: int) -> Value:
    graph = value.graph
    match stage:
        case Scale():
            return _scale(stage, value, fraction)
        case Offset():
            lift, amount_lift = stage.lifts(fraction)
            amount = operand(graph, stage.amount) * 2**amount_lift
            total: Value = value * 2**lift + (-amount if stage.subtracts else amount)
            return total
        case Limit():
            return overflow(value, stage.cast)
        case Clamp():
            return clip(value, *stage.kept(value.range))
        case MovePoint():
            return value
        case Table():
            address = (value + -stage.first) % len(stage.entries.values)
            return graph.integers(stage.entries.array).taking(address)
        case Interpolate():
            return _interpolate(stage, value)
        case Thresholds():
            return _count(stage, value, fraction)
        case Shifts():
            return reduce(
                Value.__add__, (move_point(value, -n, stage.rounding) for n in stage.places)
            )
        case BySign():
            negative, positive = (
                through(way, value, fraction) for way in (stage.negative, stage.positive)
            )
            return positive.where(value.compared("Less", 0), negative)
    raise NotExpressibleError(f"the ONNX export has no {type(stage).__name__} stage")


def _scale(stage: Scale, value: Value | Wide, fraction: int) -> Value:
    graph = value.graph
    if stage.scaling in SIGNIFICANT_BITS:
        value = value.joined() if isinstance(value, Wide) else value
        times, over = stage.factor(fraction)
        dtype, factor = np.dtype(stage.scaling.value), times / over
        product = graph.node("Mul", value.to(dtype), graph.constant(factor, dtype))
        size = int(value.range.magnitude * abs(factor).max() * 1.001) + 1
        return divide(quarters(value, product, dtype, size), 2**QUARTERS, stage.rounding)
    places, pick = _places(graph, stage, fraction)
    multiplier = operand(graph, stage.multiplier) if stage.multiplier else 1
    is_twice = stage.scaling is Scaling.TWICE
    mode, dropped = (
        (stage.first_rounding, places.first) if is_twice else (stage.rounding, places.last)
    )
    largest = value.range.magnitude * span(multiplier).magnitude * span(2**places.lift).high
    rounds = span(dropped).high > 0
    is_wide = rounds and (largest + 2 * span(2**dropped).high).bit_length() > 63
    if is_wide and isinstance(mode, Rounding) and not stage.divisor:
        value = _wide_product(value, multiplier, places.lift - dropped, pick, mode)
    else:
        value = value.joined() if isinstance(value, Wide) else value
        divisor = pick(2**dropped)
        if stage.divisor:
            divisor = divisor * stage.divisor.array.astype(object)
        value = divide(value * multiplier * pick(2**places.lift), divisor, mode)
    return divide(value, pick(2**places.last), stage.rounding) if is_twice else value


Pick = Callable[[Array], Operand]
"""From numbers that were worked out of a stage's places, those that apply to each value."""


def _places(graph: Graph, stage: Scale, fraction: int) -> tuple[Places, Pick]:
    """A shift that varies has places for each of its values, and looks them up."""
    if stage.shift is None or stage.shift.is_fixed:
        return stage.places(fraction), lambda numbers: numbers
    shift = operand(graph, stage.shift)
    assert isinstance(shift, Value)
    low, high = shift.range
    every, address = np.arange(low, high + 1).astype(object), shift + -low
    return stage.places(fraction, every), lambda numbers: graph.integers(numbers).taking(address)


def _wide_product(
    value: Value | Wide, multiplier: Operand, exponent: Array, pick: Pick, mode: Rounding
) -> Value:
    """value * multiplier * 2**exponent, rounded. The point is put between two digits."""
    graph, (least, most) = value.graph, span(exponent)
    fraction_digits = max(-(least // wide.DIGIT_BITS), 0)
    doubling = 2 ** (exponent + 1 + fraction_digits * wide.DIGIT_BITS)
    power = [wide.as_value(graph, pick(np.asarray(digit))) for digit in wide.split(doubling)]
    factor = wide.times(wide.digits(graph, multiplier), power)
    largest = value.range.magnitude * span(multiplier).magnitude
    size = (largest << max(most, 0) >> max(-most, 0)) + 1
    digits = value.digits if isinstance(value, Wide) else wide.digits(graph, value)
    product = wide.times(digits, factor)
    return divide(wide.in_quarters(product, fraction_digits, size), 2**QUARTERS, mode)


def _interpolate(stage: Interpolate, index: Value) -> Value:
    entries, steps = index.graph.integers(stage.entries.array), index + -stage.first
    address, rest = steps // 2**stage.bits, steps % 2**stage.bits
    below, above = entries.taking(address), entries.taking(address + 1)
    line = below + divide((above + -below) * rest, 2**stage.bits, stage.rounding)
    return line.within(entries.range)


def _count(stage: Thresholds, value: Value, fraction: int) -> Value:
    """A Scan over the thresholds, which adds one for each that the value is not below."""
    graph, thresholds = value.graph, stage.thresholds.array.astype(object)
    finer = 0 if stage.thresholds.fraction is None else stage.thresholds.point - fraction
    value, thresholds = value * 2 ** max(finer, 0), thresholds * 2 ** max(-finer, 0)
    rows = graph.integers(thresholds.T[:, :, None, None])
    zeros = value * graph.integers(np.zeros((len(thresholds), 1, 1), np.int64))
    counts = Range(0, thresholds.shape[1])

    def step(count: Value, row: Value) -> Value:
        return (count + 1).where(value.compared("Less", row), count).within(counts)

    return graph.scan(zeros.within(counts).narrowed(), [rows], step)
