"""op = "add" and op = "subtract": the exact sum of maps, or of a map and a `constant`."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from pydantic import StrictBool

from refmodel import exact, limits
from refmodel.datapath import (
    QUARTERS,
    Combine,
    Datapath,
    FloatAdd,
    Map,
    Offset,
    Operand,
    Parameter,
    Scale,
    Stages,
)
from refmodel.errors import InputError
from refmodel.exact import Read, Step, float32
from refmodel.fixed import Array, Range
from refmodel.layers import schema
from refmodel.layers.base import input_name
from refmodel.layers.finish import Finish, float_zero_point
from refmodel.layers.operands import Elementwise, ElementwiseFields, however_rounded

_WIDEST_FLOAT_SUM = 1 << 25  # with float32's 24 bits and five terms, it stays exact in float64


class SubtractFields(ElementwiseFields):
    reverse: StrictBool | None = None
    """The second operand less the first, as for a constant less a map."""


class AddFields(ElementwiseFields):
    ALTERNATIVES = (("terms", "float_scales"), ("constant", "float_scales"))

    float_scales: tuple[schema.Scale, schema.Scale, schema.Scale] | None = None


class Add(Elementwise[AddFields]):
    SCHEMA: ClassVar[type[ElementwiseFields]] = AddFields
    INPUTS = Range(1, limits.INPUTS)
    MOST_OPERANDS = limits.INPUTS

    @property
    def float_scales(self) -> tuple[float, float, float] | None:
        return self.fields.float_scales

    @property
    def negated(self) -> int | None:
        """The position of the operand that is subtracted."""
        return None

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        if self.float_scales:
            places = [(depth % c, height % h, width % w) for c, h, w in (x.shape for x in inputs)]
            a, b = (Read(input_name(n), at, inputs[n].item(at)) for n, at in enumerate(places))
            scale_a, scale_b, scale = map(float32, self.float_scales)
            ratio_a, ratio_b = float32(scale_a / scale), float32(scale_b / scale)
            zero_a, zero_b = (source.zero_point for source in self.sources)
            zeros = float32(ratio_a * zero_a + float32(ratio_b * zero_b))
            fixed = float32(self.output.zero_point - zeros)
            real = float32(a.value * ratio_a + float32(b.value * ratio_b + fixed))
            yield Step("float32 add", real, 0, (a, b))
            return (yield from self.finish.steps(self.tensors, real * 2**QUARTERS, depth))
        total, point = 0, max(term.point for term in self.terms)
        for n, (term, values) in enumerate(zip(self.terms, self.values(inputs), strict=True)):
            value = yield from term.steps(self.tensors, values, depth, height, width)
            total += (-value if n == self.negated else value) << point - term.point
            yield Step("accumulate", total, point)
        return (yield from self.finish.steps(self.tensors, total, depth))

    @cached_property
    def _combine(self) -> Combine:
        terms = self.terms[: len(self.sources)]
        if self.float_scales:
            return self._in_floats(self.float_scales)
        operands = []
        for n, term in enumerate(terms):
            stages = term.stages
            if n == self.negated:
                stages = (*stages, Scale(multiplier=Parameter.of(-1), role="negate"))
            operands.append(Operand(term.source.type, stages))
        return Map(tuple(operands))

    @cached_property
    def _adding_constant(self) -> Stages:
        if self.fields.constant is None:
            return ()
        subtracts = self.negated == len(self.sources)
        return (Offset(self.constant(), subtracts, table="constant", role="offset"),)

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
        sums = however_rounded(self._combine, self._adding_constant)
        finish = Finish.resolve(self.fields, self.loaded, sums, self.shape[0])
        if self.float_scales:
            return finish.having("float_scales", finish.last.zero_point, 0)
        return finish

    def lower(self) -> Datapath:
        return (self.finish.node(self.gathers(), self._combine, self.shape, self._adding_constant),)


class Subtract(Add):
    """The first operand less the second. Each is scaled and rounded before the sign changes."""

    SCHEMA = SubtractFields
    INPUTS = Range(1, 2)
    MOST_OPERANDS = 2

    @property
    def float_scales(self) -> None:
        return None

    @property
    def negated(self) -> int:
        return 0 if isinstance(self.fields, SubtractFields) and self.fields.reverse else 1
