"""One output table: scale, round, offset, activate, clamp, overflow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_serializer

from refmodel import exact
from refmodel.datapath import (
    Bounds,
    BySign,
    Chain,
    Clamp,
    Limit,
    Offset,
    Parameter,
    Scale,
    Shifts,
    Stage,
    Stages,
    Thresholds,
)
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import SIGNIFICANT_BITS, Cast, MapSpec, NumberType, Range, Rounding, Scaling
from refmodel.layers.factors import Factor, FactorFields, literal_factor
from refmodel.layers.loaded import Constant, Constants, Key, Loaded, Places, holding, tensor_name
from refmodel.layers.schema import (
    Activation,
    AnyCase,
    CastFields,
    Ends,
    RuleName,
    ScalingName,
    require_stored,
    require_zero_point,
)
from refmodel.layers.tensors import Tensor

Tensors = Mapping[str, Tensor]


class SlopeFields(FactorFields):
    """What a leaky ReLU or a PReLU does to negative values."""

    ALTERNATIVES = (("multiplier", "shifts"), ("shift", "shifts"))

    shifts: Annotated[tuple[Places, ...], Field(min_length=1, max_length=64)] | None = None
    rounding: RuleName | None = None
    at: Annotated[Literal["output", "scale"], AnyCase] = "output"

    @model_serializer(mode="wrap")
    def _without_unused(self, write: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        unused = ("multiplier", "shift") if self.shifts else ()
        return {key: value for key, value in write(self).items() if key not in unused}


class OutputFields(CastFields, FactorFields):
    scaling: ScalingName = Scaling.ONCE
    first_rounding: RuleName | None = None
    offset: Constants | None = None
    zero_point: Constant | None = None
    clamp: Ends | None = None


class StageFields(OutputFields):
    """An output table on the way to the last one."""

    activation: Activation = "none"
    slope: SlopeFields | None = None


@dataclass(frozen=True, eq=False)
class OutputStage:
    key: Key
    fields: OutputFields
    loaded: Loaded
    channels: int
    fraction: int
    """The binary point of what it is given."""
    source: Bounds | None = None
    """What it is given. Without this, a table with no type is left with none."""
    activation: str = "none"
    slope: SlopeFields | None = None
    slope_key: Key = ("slope",)
    divisor: Parameter | None = None
    bias: Parameter | None = None
    keeps: MapSpec | None = None
    """Without a type in `fields`, the result is like this map or, lacking that, exact."""
    included: int | None = None
    """For a value that already counts in output steps: how much of a zero point it has."""

    @property
    def table(self) -> str:
        return ".".join(map(str, self.key))

    def _name(self, word: str) -> str:
        return tensor_name((*self.key, word))

    @cached_property
    def _declared(self) -> NumberType | None:
        return self.fields.type or (self.keeps.type if self.keeps else None)

    @cached_property
    def _factor(self) -> Factor:
        return Factor.load(self.key, self.fields, self.loaded, self.channels, self.source)

    @cached_property
    def _slope_factor(self) -> Factor | None:
        if (self.activation == "leaky") != (self.slope is not None):
            raise InputError(
                'activation = "leaky" and slope go together; give both, '
                "with a slope such as { multiplier = 13, shift = 7 } or { shifts = [4, 5] }"
            )
        slope = self.slope
        if slope and slope.at == "scale" and (slope.shifts or slope.rounding):
            raise InputError(
                'a slope at "scale" is a multiplier and a shift, rounded as the output is; '
                "drop its shifts and rounding"
            )
        if slope is None or slope.shifts:
            return None
        with located("slope"):
            return Factor.load(self.slope_key, slope, self.loaded, self.channels, None)

    @cached_property
    def _added(self) -> list[Parameter]:
        """What is added after the rounding. Listed offsets count in output steps."""
        added, offset = [self.bias] if self.bias else [], self.fields.offset
        if offset is not None:
            type = holding(offset, 32, 64) if isinstance(offset, tuple) else NumberType(True, 32)
            self.loaded.constants((*self.key, "offset"), offset, self.channels, type)
            added.append(self.loaded.parameter(self._name("offset"), not isinstance(offset, tuple)))
        return added

    @cached_property
    def point(self) -> int:
        """The binary point to which it rounds. Without a type, or for a sign, nothing is lost."""
        if self._declared and not self._declared.is_bipolar:
            return self._declared.fraction
        if self.divisor:
            raise InputError('an average must be rounded; give it a type such as "s16f8"')
        factors = [self._factor]
        if self._slope_factor and self.slope and self.slope.at == "scale":
            factors.append(self._slope_factor)
        point = self.fraction + max(0, *(factor.most_places for factor in factors))
        return max([point, *(each.point for each in self._added if each.fraction is not None)])

    @cached_property
    def zero_point(self) -> int:
        given = self.fields.zero_point
        if given is None:
            keeps = self.keeps
            return keeps.zero_point if keeps and self.fields.type in (None, keeps.type) else 0
        if isinstance(given, int):
            return given
        type = self._declared or NumberType(True, 32)
        return int(self.loaded.constants((*self.key, "zero_point"), given, 1, type).values[0])

    @cached_property
    def cast(self) -> Cast | None:
        fields, type = self.fields, self._declared
        if type is None and self.source is not None:
            reached = Chain(self._unlimited, self.source).result.range
            ends = (*reached, self.zero_point, *(fields.clamp or ()))
            type = NumberType.holding(Range(min(ends), max(ends)), self.point)
        return Cast(type, fields.rounding, fields.overflow) if type else None

    @property
    def type(self) -> NumberType:
        assert self.cast
        return self.cast.type

    @cached_property
    def stages(self) -> Stages:
        """The lowering."""
        with located(self.table):
            stages, cast = self._unlimited, self.cast
            if cast is None:
                return stages
            require_zero_point(Range(self.zero_point, self.zero_point), cast.type)
            if self.fields.clamp:
                require_stored("clamp", Range(*self.fields.clamp), cast.type)
            if self.zero_point and self._name("zero_point") not in self.loaded.tensors:
                stored = np.array([self.zero_point], cast.type.dtype)
                self.loaded.tensors[self._name("zero_point")] = Tensor(
                    stored, cast.type, ("depth",)
                )
        if cast.type.is_bipolar and self.included is None:
            zero = Parameter(np.zeros((1, 1), object))
            return *stages, Thresholds(zero, 0, table=self.table, role="sign")
        return *stages, Limit(cast.type, cast.overflow, table=self.table, role="limit")

    @cached_property
    def _unlimited(self) -> Stages:
        fields, table, slope = self.fields, self.table, self.slope
        stages: list[Stage] = [self._scale(self._factor, table)]
        if self.included is not None and self.point == self.fraction and not self.divisor:
            stages = []  # a count of thresholds is in output steps already
        if self._slope_factor and slope and slope.at == "scale":
            negative = self._scale(self._slope_factor, self._slope_table)
            stages = [BySign((negative,), (stages[0],), table=table, role="slope")]
        for amount in self._added:
            role = "bias" if amount is self.bias else "offset"
            if amount.fraction is not None:
                amount = amount.then(Scale(self.point, self._added_rounding, role="line up"))
            stages.append(Offset(amount, table=table, role=role))
        if slope and slope.at == "output":
            stages.append(BySign((self._leak(slope),), table=table, role="slope"))
        if added := self.zero_point - (self.included or 0):
            stages.append(Offset(Parameter.of(added), table=table, role="zero_point"))
        if self.activation == "relu":
            stages.append(Clamp(self.zero_point, table=table, role="activation"))
        if fields.clamp:
            stages.append(Clamp(*fields.clamp, table=table, role="clamp"))
        return tuple(stages)

    @property
    def _slope_table(self) -> str:
        return ".".join(map(str, self.slope_key))

    @property
    def _added_rounding(self) -> Rounding:
        """For a bias that is finer than the output. A constant is sized for the sum, not for it."""
        rule = self.fields.rounding
        return rule if isinstance(rule, Rounding) else Rounding.FLOOR

    def _scale(self, factor: Factor, table: str) -> Scale:
        fields = self.fields
        if fields.first_rounding and fields.scaling is not Scaling.TWICE:
            raise InputError('first_rounding is for scaling = "twice"; add that or drop it')
        scale = Scale(
            self.point,
            fields.rounding,
            factor.multiplier,
            factor.shift,
            self.divisor,
            fields.scaling,
            fields.first_rounding or Rounding.HALF_UP,
            table=table,
            role="scale",
        )
        factor.require_usable(scale, self.fraction, self.source)
        return scale

    def _leak(self, slope: SlopeFields) -> Stage:
        rounding, table = slope.rounding or Rounding.FLOOR, self._slope_table
        if factor := self._slope_factor:
            return Scale(None, rounding, factor.multiplier, factor.shift, table=table, role="scale")
        assert slope.shifts
        return Shifts(slope.shifts, rounding, table=table, role="scale")

    def having(self, key: str, included: int, fraction: int) -> "OutputStage":
        """For a rule that gives stored values itself, with this much of a zero point in them."""
        stage = replace(self, included=included)
        scales = self.fields.scales or self.fields.scaling is not Scaling.ONCE or self.slope
        if scales or stage.point != fraction:
            raise InputError(
                f"{key} gives stored values, so output cannot scale them; drop its multiplier, "
                f"shift, scaling and slope, and give it a type with {fraction} fraction bits"
            )
        return stage

    def steps(self, tensors: Tensors, value: int | Fraction, channel: int) -> exact.Steps:
        """The literal model, for a value that counts steps of 2**-fraction."""
        point, slope = self.point, self.slope
        is_sloped = slope is not None and slope.at == "scale" and value < 0
        factor_key, factor = (
            (self.slope_key, slope) if slope and is_sloped else (self.key, self.fields)
        )
        multiplier, shift = literal_factor(tensors, factor_key, factor, channel)
        value = yield from self._literal_scale(value, multiplier, shift)
        for amount in self._added:
            values = tensors[amount.name].values
            added = Read(amount.name, (channel % len(values),), int(values[channel % len(values)]))
            places = 0 if amount.fraction is None else point - amount.point
            value += exact.round_to_integer(exact.scaled(added.value, places), self._added_rounding)
            yield Step("add bias" if amount is self.bias else "add offset", value, point, (added,))
        if slope and slope.at == "output" and value < 0:
            value = yield from self._literal_leak(tensors, slope, value, channel)
        if self.zero_point != (self.included or 0):
            value += self.zero_point - (self.included or 0)
            yield Step("add zero point", value, point)
        if self.activation == "relu" and value < self.zero_point:
            value = self.zero_point
            yield Step("relu", value, point)
        if self.fields.clamp:
            low, high = self.fields.clamp
            if not low <= value <= high:
                value = low if value < low else high
                yield Step("clamp", value, point)
        if self.cast is None:
            return value
        if self.cast.type.is_bipolar and self.included is None:
            yield Step("sign bit, inverted", int(value >= 0), 0)
            return int(value >= 0)
        return (yield from exact.overflow(value, self.cast))

    def _literal_scale(self, value: int | Fraction, multiplier: int, shift: int) -> exact.Steps:
        fields, fraction, point = self.fields, self.fraction, self.point
        precision = SIGNIFICANT_BITS.get(fields.scaling)
        if precision:
            value = exact.round_to_float(value, precision)
            yield Step(f"to {fields.scaling}", value, fraction)
        dropped = shift + fraction - point
        value = exact.scaled(value * multiplier, -dropped)
        is_scaled = (multiplier, shift) != (1, 0)
        yield Step(f"times {multiplier}/2^{shift}" if is_scaled else "align", value, point)
        if precision:
            value = exact.round_to_float(value, precision)
            yield Step(f"to {fields.scaling}", value, point)
        if fields.scaling is Scaling.TWICE:
            # A 32-bit high multiply drops the first 31 bits. The rest go in the second rounding.
            rest = max(shift + max(fraction - point, 0) - 31, 0)
            first = fields.first_rounding or Rounding.HALF_UP
            high = yield from exact.rounding(
                exact.scaled(value, rest), point + rest, first, dropped - rest
            )
            value, dropped = exact.scaled(high, -rest), rest
        return (yield from exact.rounding(value, point, fields.rounding, dropped))

    def _literal_leak(
        self, tensors: Tensors, slope: SlopeFields, value: int, channel: int
    ) -> exact.Steps:
        if slope.shifts:
            factors = [(1, shift) for shift in slope.shifts]
        else:
            factors = [literal_factor(tensors, self.slope_key, slope, channel)]
        total = 0
        for multiplier, shift in factors:
            part = exact.scaled(value * multiplier, -shift)
            yield Step(f"slope {multiplier}/2^{shift}", part, self.point)
            total += yield from exact.rounding(
                part, self.point, slope.rounding or Rounding.FLOOR, shift
            )
        yield Step("leaky relu", total, self.point)
        return total
