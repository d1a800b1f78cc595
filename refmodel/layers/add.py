"""op = "add" and op = "subtract"."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from refmodel import exact, limits
from refmodel.datapath import (
    QUARTERS,
    Bounds,
    Chain,
    Combine,
    Datapath,
    FloatAdd,
    Map,
    Operand,
    Parameter,
    Scale,
    Stages,
    centring,
)
from refmodel.datapath.parts import Part, Rewriter
from refmodel.errors import InputError
from refmodel.exact import Read, Step, float32
from refmodel.fixed import Array, Range, Rounding
from refmodel.layers import schema
from refmodel.layers.base import Layer, input_name
from refmodel.layers.finish import Finish, FinishFields, float_zero_point
from refmodel.layers.output import OutputFields, OutputStage
from refmodel.layers.requantize import read

_WIDEST_FLOAT_SUM = 1 << 25  # with float32's 24 bits and five terms, it stays exact in float64


class SubtractFields(FinishFields):
    terms: tuple[OutputFields, ...] | None = None


class AddFields(SubtractFields):
    ALTERNATIVES = (("terms", "float_scales"),)

    float_scales: tuple[schema.Scale, schema.Scale, schema.Scale] | None = None


class Add(Layer[AddFields]):
    SCHEMA: ClassVar[type[FinishFields]] = AddFields
    INPUTS = Range(2, limits.INPUTS)
    LATER_SIGN = 1
    """Of every input but the first."""

    @property
    def float_scales(self) -> tuple[float, float, float] | None:
        return self.fields.float_scales

    def _centring(self, position: int) -> Stages:
        source = self.sources[position]
        return centring(source.type, source.zero_point, input_name(position))

    @cached_property
    def terms(self) -> list[OutputStage | None]:
        """How each input reaches the adder: by its entry in `terms`, or else exactly."""
        if self.fields.terms is None:
            return [None] * len(self.sources)
        if len(self.fields.terms) != len(self.sources):
            raise InputError(f"terms has {len(self.fields.terms)} tables; give one for each input")
        found: list[OutputStage | None] = []
        for n, (source, fields) in enumerate(zip(self.sources, self.fields.terms, strict=True)):
            if fields.zero_point:
                raise InputError("a term has a zero_point; only the output can")
            if fields.type:
                schema.require_not_bipolar(fields.type)
            values = Chain(self._centring(n), Bounds.of(source.type)).result
            key, channels = ("terms", n + 1), source.shape[0]
            found.append(OutputStage(key, fields, self.loaded, channels, values.fraction, values))
        return found

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        at = (depth, height, width)
        if self.float_scales:
            a, b = (Read(input_name(n), at, x.item(at)) for n, x in enumerate(inputs))
            scale_a, scale_b, scale = map(float32, self.float_scales)
            ratio_a, ratio_b = float32(scale_a / scale), float32(scale_b / scale)
            zero_a, zero_b = (source.zero_point for source in self.sources)
            zeros = float32(ratio_a * zero_a + float32(ratio_b * zero_b))
            fixed = float32(self.output.zero_point - zeros)
            real = float32(a.value * ratio_a + float32(b.value * ratio_b + fixed))
            yield Step("float32 add", real, 0, (a, b))
            return (yield from self.finish.steps(self.tensors, real * 2**QUARTERS, depth))
        pairs = list(zip(self.terms, self.sources, strict=True))
        points = [term.point if term else source.type.fraction for term, source in pairs]
        total = 0
        for n, (term, source) in enumerate(pairs):
            value = yield from read(source, input_name(n), inputs[n], at)
            if term:
                value = yield from term.steps(self.tensors, value, depth)
            total += (self.LATER_SIGN if n else 1) * (value << max(points) - points[n])
            yield Step("accumulate", total, max(points))
        return (yield from self.finish.steps(self.tensors, total, depth))

    @cached_property
    def _combine(self) -> Combine:
        if any(source.shape != self.source.shape for source in self.sources):
            pairs = zip(self.inputs, self.sources, strict=True)
            shapes = ", ".join(f"{name} is {source}" for name, source in pairs)
            raise InputError(f"its inputs must have one shape, but {shapes}")
        if self.float_scales:
            return self._in_floats(self.float_scales)
        operands = []
        for n, (term, source) in enumerate(zip(self.terms, self.sources, strict=True)):
            stages = (*self._centring(n), *(term.stages if term else ()))
            if n and self.LATER_SIGN < 0:
                stages = (*stages, Scale(multiplier=Parameter.of(-1), role="negate"))
            operands.append(Operand(source.type, stages))
        return Map(tuple(operands))

    def _in_floats(self, scales: tuple[float, float, float]) -> FloatAdd:
        if len(self.sources) != 2:
            raise InputError(f"float_scales adds two inputs, not {len(self.sources)}")
        a, b = self.sources
        zero_point = float_zero_point(self.fields.output, self.sources)
        size = max(a.type.range.magnitude, b.type.range.magnitude, abs(zero_point))
        if size * max(scales) > _WIDEST_FLOAT_SUM * min(scales):
            raise InputError(
                f"float_scales {list(scales)} are too far apart; keep them within a "
                f"factor of {_WIDEST_FLOAT_SUM // size:,}"
            )
        zero_points = (a.zero_point, b.zero_point, zero_point)
        return FloatAdd((Operand(a.type), Operand(b.type)), scales, zero_points)

    @cached_property
    def finish(self) -> Finish:
        # An output with no type gets one that holds the sum however the terms are rounded.
        sums = Rewriter(_rounding_either_way)(self._combine).bounds.joined(self._combine.bounds)
        finish = Finish.resolve(self.fields, self.loaded, sums, self.source.shape[0])
        return (
            finish.having("float_scales", finish.last.zero_point, 0)
            if self.float_scales
            else finish
        )

    def lower(self) -> Datapath:
        gathers = [self.gather(n) for n in range(len(self.sources))]
        return (self.finish.node(gathers, self._combine, self.source.shape),)


def _rounding_either_way(part: Part) -> Part:
    if isinstance(part, Scale) and isinstance(part.rounding, Rounding):
        return replace(part, rounding=Rounding.TO_ODD, first_rounding=Rounding.TO_ODD)
    return part


class Subtract(Add):
    """The first input less the second. Each is scaled and rounded before the sign changes."""

    SCHEMA = SubtractFields
    INPUTS = Range(2, 2)
    LATER_SIGN = -1

    @property
    def float_scales(self) -> None:
        return None
