"""What every layer has: fields, a shape and type rule, literal loops, and a lowering."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from refmodel import exact, limits
from refmodel.datapath import Datapath, Gather, Map, Node, Operand, Reduce
from refmodel.datapath.moves import Moves
from refmodel.engine import Plan
from refmodel.errors import InputError, located
from refmodel.fixed import Array, MapSpec, Range
from refmodel.layers.loaded import Loaded
from refmodel.layers.schema import AnyCase, Fields
from refmodel.layers.tensors import Origin, Tensor
from refmodel.order import Order


class LayerFields(Fields):
    name: str
    op: str
    inputs: tuple[str, ...] | None = None
    per_case: tuple[Annotated[str, AnyCase], ...] | None = None

    @classmethod
    def takes(cls, table: Mapping[str, object], key: str) -> bool:
        """Whether `--set '*.key=...'` applies to the layer that `table` describes."""
        return key in cls.model_fields


Schema = TypeVar("Schema", bound=LayerFields)


class Variant(NamedTuple):
    """A neighbouring layer that a design may be by mistake."""

    fault: str
    """The kind of fault that it counts as."""
    words: str
    """They follow the layer's name."""
    changes: dict[str, Any]
    """Keys of the layer's table, with dots for inner ones. None removes one."""


def input_name(position: int) -> str:
    """`input`, `input2`, ...: the inputs of a network, or of one layer."""
    return f"input{position + 1}" if position else "input"


@dataclass(frozen=True, eq=False)
class Layer(ABC, Generic[Schema]):
    """A layer, resolved against the maps that it reads."""

    SCHEMA: ClassVar[type[LayerFields]]
    INPUTS: ClassVar[Range] = Range(1, 1)
    """How many maps it reads."""

    fields: Schema
    inputs: tuple[str, ...]
    sources: tuple[MapSpec, ...]
    origin: Origin

    def __post_init__(self) -> None:
        least, most = self.INPUTS
        if not least <= len(self.sources) <= most:
            wanted = {(1, 1): "exactly one", (1, 2): "at most two"}.get(self.INPUTS, "two or more")
            raise InputError(f"inputs is {list(self.inputs)}, but {self.fields.op} reads {wanted}")
        limits.require("its output's size", self.output.size, limits.TENSOR_ELEMENTS, "tile it")
        limits.require(
            f"the width of its output, {self.output.type},",
            self.output.type.bits,
            limits.STORED_BITS,
            'give it a narrower one, such as output = { type = "s32f16" }',
        )
        self.loaded.require_per_case()

    @property
    def name(self) -> str:
        return self.fields.name

    @property
    def source(self) -> MapSpec:
        return self.sources[0]

    @abstractmethod
    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        """The literal model: one output of one case, step by step. It reads `tensors`."""

    @abstractmethod
    def lower(self) -> Datapath:
        """The layer as a datapath. This also finds every error in its fields."""

    def variants(self) -> Iterator[Variant]:
        """Mistakes in its own keys. Faults in its datapath need no listing here."""
        return iter(())

    @cached_property
    def datapath(self) -> Datapath:
        return self.lower()

    @property
    def output(self) -> MapSpec:
        return self.datapath[-1].output

    @cached_property
    def loaded(self) -> Loaded:
        return Loaded(self.name, self.origin, self.fields.per_case or ())

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """What the hardware loads, by name."""
        assert self.datapath  # lowering reads them
        return self.loaded.tensors

    @property
    def per_case(self) -> tuple[str, ...]:
        """The tensors that differ from case to case. `tensors` has only stand-ins for those."""
        return self.loaded.per_case

    @property
    def nest(self) -> Order | None:
        """The six loops, if the layer has them."""
        return None

    @property
    def sum(self) -> Reduce | None:
        """The sum of products that the layer begins with, if it does."""
        combine = self.datapath[0].combine
        return combine if isinstance(combine, Reduce) else None

    def gather(self, position: int = 0, **how: Any) -> Gather:
        """For the lowering: how a node reads one of the layer's inputs."""
        return Gather(input_name(position), self.sources[position].shape, **how)

    def only_moving(self, moves: Moves, fill: int | None = None) -> Datapath:
        """The lowering of a layer that moves stored values. `fill` defaults to the zero point."""
        source = self.source
        gather = self.gather(moves=moves, fill=source.zero_point if fill is None else fill)
        channels, rows, columns = gather.map_shape
        output = replace(source, shape=(channels, rows, columns))
        return (Node((gather,), Map((Operand(source.type),)), (), output),)

    def copying(self, x: exact.Read) -> exact.Steps:
        """The literal model of such a layer, once it knows which value to move."""
        yield exact.Step("read", x.value, self.source.type.fraction, (x,))
        return x.value

    def for_case(self, values: Mapping[str, Array]) -> Self:
        """For the literal model: the layer with one case's values of its `per_case` tensors."""
        if not self.per_case:
            return self
        layer = copy(self)
        own = {name: replace(self.tensors[name], values=values[name]) for name in self.per_case}
        vars(layer)["tensors"] = self.tensors | own
        return layer

    def literal(self, inputs: Sequence[Array]) -> Array:
        """One whole case by the literal model."""
        values = np.empty(self.output.shape, object)
        for depth, height, width in np.ndindex(self.output.shape):
            values[depth, height, width] = exact.result(self.steps(inputs, depth, height, width))
        return values

    @cached_property
    def wiring(self) -> dict[str, str]:
        """For each name that the datapath reads, the network's name for the same array."""
        maps = {input_name(n): source for n, source in enumerate(self.inputs)}
        return maps | {name: f"{self.name}.{name}" for name in self.per_case}

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self.datapath)

    def run(self, maps: Mapping[str, Array]) -> Array:
        """A batch of cases by the fast engine, in the output type's own dtype."""
        with located(self.name):
            return self._plan({own: maps[name] for own, name in self.wiring.items()})

    def literal_steps(self, maps: Mapping[str, Array], case: int, at: Sequence[int]) -> exact.Steps:
        """One output of one case of a batch."""
        layer = self.for_case({name: maps[self.wiring[name]][case] for name in self.per_case})
        return layer.steps([maps[name][case] for name in self.inputs], *at)
