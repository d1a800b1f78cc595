"""What every layer has: fields, a shape and type rule, literal loops, and a lowering."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

import numpy as np

from refmodel import exact, limits
from refmodel.engine import Plan
from refmodel.errors import InputError, located
from refmodel.fixed import Array, MapSpec
from refmodel.layers.schema import Fields
from refmodel.layers.tensors import Origin, Tensor
from refmodel.order import Order
from refmodel.primitives import Program, WindowMac


class LayerFields(Fields):
    name: str
    op: str
    inputs: tuple[str, ...] | None = None

    @classmethod
    def takes(cls, table: Mapping[str, object], key: str) -> bool:
        """Whether `--set '*.key=...'` applies to the layer that `table` describes."""
        return key in cls.model_fields


Schema = TypeVar("Schema", bound=LayerFields)


def input_name(position: int) -> str:
    """`input`, `input2`, ...: the inputs of a network, or of one layer."""
    return f"input{position + 1}" if position else "input"


@dataclass(frozen=True, eq=False)
class Layer(ABC, Generic[Schema]):
    """A layer, resolved against the maps that it reads."""

    SCHEMA: ClassVar[type[LayerFields]]
    MANY_INPUTS: ClassVar[bool] = False

    fields: Schema
    inputs: tuple[str, ...]
    sources: tuple[MapSpec, ...]
    origin: Origin

    def __post_init__(self) -> None:
        if (len(self.sources) > 1) != self.MANY_INPUTS or not self.sources:
            wanted = "two or more" if self.MANY_INPUTS else "exactly one"
            raise InputError(f"inputs is {list(self.inputs)}, but {self.fields.op} reads {wanted}")
        limits.require("its output's size", self.output.size, limits.TENSOR_ELEMENTS, "tile it")
        limits.require(
            f"the width of its output, {self.output.type},",
            self.output.type.bits,
            limits.STORED_BITS,
            'give it a narrower one, such as output = { type = "s32f16" }',
        )
        assert self.program  # lowering it finds any remaining error now

    @property
    def name(self) -> str:
        return self.fields.name

    @property
    def source(self) -> MapSpec:
        return self.sources[0]

    @property
    @abstractmethod
    def output(self) -> MapSpec:
        """The shape and type rule."""

    @abstractmethod
    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        """The literal model: one output of one case, step by step."""

    @property
    @abstractmethod
    def program(self) -> Program:
        """The lowering."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        """What the hardware loads, by name."""
        return {}

    @property
    def nest(self) -> Order | None:
        """The six loops, if the layer has them."""
        return None

    @property
    def mac(self) -> WindowMac | None:
        """The layer's sum of products, if it has one."""
        return self.program[0] if isinstance(self.program[0], WindowMac) else None

    def literal(self, inputs: Sequence[Array]) -> Array:
        """One whole case by the literal model."""
        values = np.empty(self.output.shape, object)
        for depth, height, width in np.ndindex(self.output.shape):
            values[depth, height, width] = exact.result(self.steps(inputs, depth, height, width))
        return values

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self.program, self.sources)

    def run(self, *inputs: Array) -> Array:
        """A batch of cases by the fast engine, in the output type's own dtype."""
        with located(self.name):
            return self._plan(*inputs).astype(self.output.type.dtype, copy=False)
