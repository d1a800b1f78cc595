"""The output stage that ends most layers: scale, round, offset, activate, clamp, overflow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, Self

import numpy as np
from pydantic import Field, StrictInt

from refmodel import exact, limits, ranges
from refmodel.engine.cast import move_point
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import SIGNIFICANT_BITS, Array, MapSpec, NumberType, Range, Rounding, Scaling
from refmodel.layers.schema import (
    CastFields,
    Ends,
    PerChannel,
    ScalingName,
    require_channels,
    require_stored,
)
from refmodel.layers.tensors import Tensor
from refmodel.primitives import Rescale, per_channel
from refmodel.ranges import Bounds

_FLOAT_EXPONENTS = 60  # keeps every product of a float rule well inside float32's normal numbers


class OutputFields(CastFields):
    multiplier: PerChannel[Annotated[StrictInt, Field(ge=0, lt=1 << 63)]] = (1,)
    shift: PerChannel[Annotated[StrictInt, Field(ge=-limits.SUM_BITS, le=limits.SUM_BITS)]] = (0,)
    scaling: ScalingName = Scaling.ONCE
    zero_point: StrictInt | None = None
    clamp: Ends | None = None

    @property
    def scales(self) -> bool:
        return set(self.multiplier) != {1} or set(self.shift) != {0}


@dataclass(frozen=True, eq=False)
class OutputStage:
    fields: OutputFields
    relu: bool
    bias: Tensor | None  # a bias at the output
    op: Rescale
    included: int = 0  # how much of the zero point the incoming value already has

    @classmethod
    def resolve(
        cls,
        fields: OutputFields,
        activation: str,
        source: Bounds,
        channels: int,
        *,
        subtract: int = 0,
        divisor: Array | None = None,
        bias: Tensor | None = None,
        keeps: MapSpec | None = None,
    ) -> Self:
        """Without a type in `fields`, the result is like `keeps` or, lacking that, exact."""
        with located("output"):
            require_channels("multiplier", fields.multiplier, channels)
            require_channels("shift", fields.shift, channels)
            fraction = source.fraction + max(*fields.shift, 0)
            fraction = max(fraction, bias.type.fraction) if bias else fraction
            cast = fields.cast(keeps.type if keeps else NumberType(True, limits.SUM_BITS, fraction))
            inherited = keeps.zero_point if keeps and fields.type in (None, keeps.type) else 0
            op = Rescale(
                cast,
                subtract,
                per_channel(fields.multiplier),
                per_channel(fields.shift),
                divisor,
                fields.scaling,
                lined_up(bias, cast.type.fraction, cast.rounding) if bias else per_channel(0),
                inherited if fields.zero_point is None else fields.zero_point,
                activation == "relu",
                Range(*fields.clamp) if fields.clamp else None,
            )
            if not (fields.type or keeps):
                ends = (*ranges.clamped(op, source).range, op.zero_point, *(op.clamp or ()))
                exact_type = NumberType.holding(Range(min(ends), max(ends)), fraction)
                op = replace(op, cast=replace(cast, type=exact_type))
            require_stored("zero_point", Range(op.zero_point, op.zero_point), op.cast.type)
            if op.clamp:
                require_stored("clamp", op.clamp, op.cast.type)
            _require_usable_scaling(op, source)
        return cls(fields, op.relu, bias, op)

    def having(self, included: int) -> Self:
        """For a value that already includes a zero point."""
        return replace(self, op=replace(self.op, bias=per_channel(-included)), included=included)

    def require_plain(self, key: str, fraction: int) -> None:
        """Refuse any scaling after a rule that gives stored values itself."""
        scales = self.fields.scales or self.fields.scaling is not Scaling.ONCE
        if scales or self.op.cast.type.fraction != fraction:
            raise InputError(
                f"{key} gives stored values, so output cannot scale them; drop its multiplier, "
                f"shift and scaling, and give it a type with {fraction} fraction bits"
            )

    def spec(self, shape: tuple[int, int, int]) -> MapSpec:
        return MapSpec(shape, self.op.cast.type, self.op.zero_point)

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        """The multipliers, shifts and zero point, where the stage has any."""
        found = {}
        if self.fields.scales:
            multipliers, shifts = np.broadcast_arrays(self.fields.multiplier, self.fields.shift)
            wide = NumberType(True, 32 if multipliers.max() < 1 << 31 else 64)
            found["multiplier"] = multipliers, wide
            found["shift"] = shifts, NumberType(True, 8 if abs(shifts).max() < 128 else 16)
        if self.op.zero_point:
            found["zero_point"] = np.array([self.op.zero_point]), self.op.cast.type
        return {
            prefix + name: Tensor(values.astype(type.dtype), type, ("depth",))
            for name, (values, type) in found.items()
        }

    def steps(self, value: int | Fraction, fraction: int, channel: int) -> exact.Steps:
        """The literal output stage, for a value that counts steps of 2**-fraction."""
        value = yield from self._scale(value, fraction, channel)
        cast, point = self.op.cast, self.op.cast.type.fraction
        if self.bias:
            stored = int(self.bias.values[channel])
            bias = exact.scaled(stored, point - self.bias.type.fraction)
            value += exact.round_to_integer(bias, cast.rounding)
            yield Step("add bias", value, point, (Read("bias", (channel,), stored),))
        if self.op.zero_point != self.included:
            value += self.op.zero_point - self.included
            yield Step("add zero point", value, point)
        if self.relu and value < self.op.zero_point:
            value = self.op.zero_point
            yield Step("relu", value, point)
        if self.fields.clamp:
            low, high = self.fields.clamp
            if not low <= value <= high:
                value = low if value < low else high
                yield Step("clamp", value, point)
        return (yield from exact.overflow(value, cast))

    def _scale(self, value: int | Fraction, fraction: int, channel: int) -> exact.Steps:
        fields, point = self.fields, self.op.cast.type.fraction
        multiplier = fields.multiplier[channel % len(fields.multiplier)]
        shift = fields.shift[channel % len(fields.shift)]
        precision = SIGNIFICANT_BITS.get(fields.scaling)
        if precision:
            value = exact.round_to_float(value, precision)
            yield Step(f"to {fields.scaling}", value, fraction)
        value = exact.scaled(value * multiplier, point - fraction - shift)
        yield Step(f"times {multiplier}/2^{shift}" if fields.scales else "align", value, point)
        if precision:
            value = exact.round_to_float(value, precision)
            yield Step(f"to {fields.scaling}", value, point)
        if fields.scaling is Scaling.TWICE:
            # A 32-bit high multiply drops the first 31 bits. The rest go in the second rounding.
            rest = max(shift + max(fraction - point, 0) - 31, 0)
            high = yield from exact.rounding(
                exact.scaled(value, rest), point + rest, Rounding.HALF_UP
            )
            value = exact.scaled(high, -rest)
        return (yield from exact.rounding(value, point, fields.rounding))


def lined_up(bias: Tensor, fraction: int, rounding: Rounding) -> Array:
    """A bias in output steps, for the lowering."""
    places = fraction - bias.type.fraction
    return move_point(per_channel(bias.values.tolist()), places, rounding)


def _require_usable_scaling(op: Rescale, source: Bounds) -> None:
    if op.divisor is not None and op.scaling is not Scaling.ONCE:
        raise InputError(f'an average is rounded once; for scaling "{op.scaling}", use mode "sum"')
    precision = SIGNIFICANT_BITS.get(op.scaling)
    if precision is None:
        return
    multipliers, shifts = np.broadcast_arrays(*op.factor(source.fraction))
    for multiplier, shift in zip(multipliers.flat, shifts.flat, strict=True):
        factor = Fraction(multiplier, 1 << shift)
        in_range = not factor or abs(multiplier.bit_length() - shift) <= _FLOAT_EXPONENTS
        if exact.round_to_float(factor, precision) != factor or not in_range:
            raise InputError(
                f"{multiplier}/2^{shift} does not suit scaling {op.scaling}; use a multiplier of "
                f"at most {precision} bits, and a factor between 2^-60 and 2^60"
            )
    if source.range.moved(-op.subtract).magnitude > 1 << 53:
        raise InputError(f'scaling {op.scaling} takes sums of up to 54 bits; use "once"')


def float_zero_point(fields: OutputFields | None, sources: Sequence[MapSpec]) -> int:
    """The output zero point of a layer with `float_scales`, whose inputs must be small integers."""
    if fields is None or fields.type is None or fields.zero_point is None:
        raise InputError("float_scales needs output.type and output.zero_point; add them")
    for type in (fields.type, *(source.type for source in sources)):
        if type.bits > 16 or type.fraction:
            raise InputError(f"float_scales is for integers of up to 16 bits, not {type}")
    return fields.zero_point
