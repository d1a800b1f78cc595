"""What `add`, `subtract`, `multiply` and `concat` share: how each operand reaches the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np
from pydantic import StrictInt

from refmodel import exact
from refmodel.datapath import Bounds, Chain, Combine, Gather, Parameter, Scale, Stages, centring
from refmodel.datapath.moves import Broadcast
from refmodel.datapath.parts import Part, Rewriter
from refmodel.errors import InputError, located
from refmodel.fixed import Array, MapSpec, Range, Rounding
from refmodel.layers import schema
from refmodel.layers.base import Layer, input_name
from refmodel.layers.finish import FinishFields
from refmodel.layers.output import OutputFields, OutputStage, Tensors
from refmodel.layers.requantize import read
from refmodel.layers.tensors import TensorFields
from refmodel.order import OUTPUT_AXES


class TermsFields(FinishFields):
    terms: tuple[OutputFields, ...] | None = None


class ConstantOperandFields(TensorFields):
    shape: tuple[schema.Count, schema.Count, schema.Count] | None = None
    """Without it, there is one value for each channel."""
    zero_point: StrictInt = 0


class ElementwiseFields(TermsFields):
    constant: ConstantOperandFields | None = None


@dataclass(frozen=True)
class Term:
    """One operand, less its zero point and through its entry in `terms`, if it has one."""

    name: str
    source: MapSpec
    centring: Stages
    table: OutputStage | None

    @property
    def stages(self) -> Stages:
        return *self.centring, *(self.table.stages if self.table else ())

    @property
    def point(self) -> int:
        return self.table.point if self.table else self.source.type.fraction

    def steps(
        self, tensors: Tensors, values: Array, depth: int, height: int, width: int
    ) -> exact.Steps:
        """The literal model. An axis of size one gives the same value all along."""
        channels, rows, columns = self.source.shape
        at = (depth % channels, height % rows, width % columns)
        value = yield from read(self.source, self.name, values, at)
        return (yield from self.table.steps(tensors, value, depth)) if self.table else value


def terms_of(
    layer: Layer["TermsSchema"], operands: dict[str, MapSpec], channels: Sequence[int]
) -> list[Term]:
    """`channels` is how many each one's table serves."""
    tables = layer.fields.terms
    if tables is not None and len(tables) != len(operands):
        wanted = "each input, and then the constant" if "constant" in operands else "each input"
        raise InputError(f"terms has {len(tables)} tables; give one for {wanted}")
    found = []
    for n, (name, source) in enumerate(operands.items()):
        centred, table = centring(source.type, source.zero_point, name), None
        if tables:
            if tables[n].zero_point:
                raise InputError("a term has a zero_point; only the output can")
            if type := tables[n].type:
                schema.require_not_bipolar(type)
            values, key = Chain(centred, Bounds.of(source.type)).result, ("terms", n + 1)
            table = OutputStage(key, tables[n], layer.loaded, channels[n], values.fraction, values)
        found.append(Term(name, source, centred, table))
    return found


def however_rounded(combine: Combine, stages: Stages) -> Bounds:
    """An output with no type gets one that holds the result however the terms are rounded."""
    loosely = Rewriter(_rounding_either_way)
    as_written = Chain(stages, combine.bounds).result
    return as_written.joined(Chain(loosely(stages), loosely(combine).bounds).result)


def _rounding_either_way(part: Part) -> Part:
    if isinstance(part, Scale) and isinstance(part.rounding, Rounding):
        return replace(part, rounding=Rounding.TO_ODD, first_rounding=Rounding.TO_ODD)
    return part


TermsSchema = TypeVar("TermsSchema", bound=TermsFields)
Schema = TypeVar("Schema", bound=ElementwiseFields)


class Elementwise(Layer[Schema]):
    """Its operands are its inputs and then any `constant`. Axes of size one are repeated."""

    INPUTS = Range(1, 2)
    MOST_OPERANDS: ClassVar[int] = 2

    @cached_property
    def _operands(self) -> dict[str, MapSpec]:
        operands = {input_name(n): source for n, source in enumerate(self.sources)}
        if constant := self.fields.constant:
            shape = constant.shape or (self.source.shape[0], 1, 1)
            type = self.loaded.read(("constant",), constant, OUTPUT_AXES, shape).type
            with located("constant"):
                schema.require_zero_point(Range(constant.zero_point, constant.zero_point), type)
            operands["constant"] = MapSpec(shape, type, constant.zero_point)
        if not 2 <= len(operands) <= self.MOST_OPERANDS:
            wanted = "exactly two" if self.MOST_OPERANDS == 2 else "two or more"
            raise InputError(
                f"inputs is {list(self.inputs)}, but {self.fields.op} reads {wanted}, "
                "or one and a constant"
            )
        return operands

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        specs = self._operands.values()
        try:
            channels, rows, columns = np.broadcast_shapes(*(spec.shape for spec in specs))
        except ValueError:
            pairs = zip((*self.inputs, "the constant"), specs, strict=False)
            shapes = ", ".join(f"{name} is {spec}" for name, spec in pairs)
            raise InputError(
                f"its inputs must have one shape, apart from axes of size 1, but {shapes}"
            ) from None
        return channels, rows, columns

    @cached_property
    def terms(self) -> list[Term]:
        return terms_of(self, self._operands, [self.shape[0]] * len(self._operands))

    def values(self, inputs: Sequence[Array]) -> list[Array]:
        """For the literal model: the stored values of each operand."""
        return [*inputs, self.tensors["constant"].values] if self.fields.constant else [*inputs]

    def gathers(self) -> list[Gather]:
        return [
            self.gather(n, moves=() if source.shape == self.shape else (Broadcast(self.shape),))
            for n, source in enumerate(self.sources)
        ]

    def constant(self) -> Parameter:
        """For the lowering: the constant, as it reaches the adder or the multiplier."""
        stages, stored = self.terms[-1].stages, self.loaded.parameter("constant")
        return replace(stored, values=stored.values.astype(object)).then(*stages)
