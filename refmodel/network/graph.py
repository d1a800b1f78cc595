"""A network, resolved from the tables of its file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import StrictInt

from refmodel import limits
from refmodel.engine.threads import even_batches
from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array, MapSpec, NumberType, Overflow, Range
from refmodel.layers import OPS
from refmodel.layers.base import Layer, input_name
from refmodel.layers.loaded import ConstantFields, tensor_tables
from refmodel.layers.outline import first_in_outline
from refmodel.layers.schema import (
    AnyCase,
    Count,
    Ends,
    Fields,
    RoundingName,
    Scale,
    TypeName,
    require_stored,
    require_zero_point,
)
from refmodel.layers.tensors import Origin, Tensor, narrowed

Maps = dict[str, Array]
"""Batches of feature maps, [cases, channel, height, width], by input or layer name.

A tensor that differs from case to case is among them too, as `conv1.weights`."""

Document = dict[str, Any]

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_INPUT = re.compile(r"input\d*", re.IGNORECASE)
_BATCH_VALUES = 1 << 19  # in a batch's largest map, enough to drown Python's share of the time
_RUN_VALUES = 1 << 22  # the same, where all the rest is compiled
_BATCH_STEPS = 1 << 24  # of stepped sums, which are slow to check, so that the cores share them


class InputFields(Fields):
    shape: tuple[Count, Count, Count]
    type: TypeName
    zero_point: StrictInt = 0
    range: Ends | None = None
    fit: Annotated[Literal["resize", "pad"], AnyCase] | None = None
    scale: Scale | None = None
    rounding: RoundingName | None = None
    overflow: Annotated[Literal["error", "saturate"], AnyCase] | None = None

    @classmethod
    def with_vendor_modes(cls, table: dict[str, Any]) -> dict[str, Any]:
        """A real input that is too large for a wrapping type stays an error."""
        modes = super().with_vendor_modes(table)
        if "overflow" in modes and "overflow" not in table:
            saturates = Overflow.parse(modes["overflow"]) is Overflow.SATURATE
            modes["overflow"] = "saturate" if saturates else "error"
        return modes

    @cached_property
    def spec(self) -> MapSpec:
        spec = MapSpec(self.shape, self.type, self.zero_point)
        limits.require("its size", spec.size, limits.TENSOR_ELEMENTS, "work on tiles of it")
        limits.require("its width", self.type.bits, limits.STORED_BITS, "use a narrower type")
        require_zero_point(Range(self.zero_point, self.zero_point), self.type)
        require_stored("range", self.random_range, self.type)
        return spec

    @property
    def random_range(self) -> Range:
        return Range(*self.range) if self.range else self.type.range


@dataclass(frozen=True, eq=False)
class Network:
    name: str
    inputs: Mapping[str, InputFields]
    layers: tuple[Layer[Any], ...]
    specs: Mapping[str, MapSpec]
    """Of every input and every layer's output."""
    document: Document
    origin: Origin

    @classmethod
    def build(cls, document: Document, origin: Origin) -> Self:
        return first_in_outline(lambda: cls._resolved(document, origin))

    @classmethod
    def _resolved(cls, document: Document, origin: Origin) -> Self:
        names = [input_name(n) for n in range(len(document))]
        names = names[: next((n for n, key in enumerate(names) if key not in document), None)]
        for key in document:
            if key not in ("name", "layer", "vary", *names):
                raise unknown_name("key", key, ("name", "input", "layer", "vary"))
        tables = document.get("layer")
        if not names or not isinstance(tables, list) or not tables:
            raise InputError("a network needs an [input] table and at least one [[layer]]")
        title = document.get("name", "network")
        if not isinstance(title, str) or not re.fullmatch(r"[^\x00-\x1f\ud800-\udfff]+", title):
            raise InputError(f"name is {title!r}; write text in quotes, with no control characters")

        inputs, specs = {}, {}
        for name in names:
            with located(name):
                inputs[name] = _input(document[name], name, origin)
                specs[name] = inputs[name].spec
        layers: list[Layer[Any]] = []
        held = 0
        for number, table in enumerate(tables, 1):
            with located(f"layer {number}"):
                name = _layer_name(table, specs)
            with located(name):
                layers.append(_layer(table, layers[-1].name if layers else "input", specs, origin))
                held += sum(tensor.values.size for tensor in layers[-1].tensors.values())
                limits.require(
                    "the number of weights so far",
                    held,
                    limits.NETWORK_ELEMENTS,
                    "use fewer layers",
                )
            specs[name] = layers[-1].output
        return cls(title, inputs, tuple(layers), specs, document, origin)

    def __getitem__(self, name: str) -> Layer[Any]:
        for layer in self.layers:
            if layer.name == name:
                return layer
        raise unknown_name("layer", name, (layer.name for layer in self.layers))

    def __repr__(self) -> str:
        return f"<Network {self.name}: {', '.join(layer.name for layer in self.layers)}>"

    def part(self, layers: str | None) -> "Network":
        """One layer or a run `first:last` as a network. What it reads becomes `input`, `input2`."""
        if layers is None:
            return self
        chosen = self._span(layers)
        renamed = {inside: outside for outside, inside in self.feeds(layers).items()}
        document: Document = {"name": self.name}
        for source, name in renamed.items():
            spec = self.specs[source]
            made = {"shape": spec.shape, "type": str(spec.type), "zero_point": spec.zero_point}
            document[name] = self.document[source] if source in self.inputs else made
        document["layer"] = [
            self.document["layer"][self.layers.index(layer)]
            | {"inputs": [renamed.get(source, source) for source in layer.inputs]}
            for layer in chosen
        ]
        return Network.build(document, self.origin)

    def feeds(self, layers: str) -> dict[str, str]:
        """For each input of `part(layers)`, the map of this network that it stands for."""
        chosen = self._span(layers)
        inside = {layer.name for layer in chosen}
        outside = dict.fromkeys(s for layer in chosen for s in layer.inputs if s not in inside)
        return {input_name(n): source for n, source in enumerate(outside)}

    def _span(self, layers: str) -> tuple[Layer[Any], ...]:
        if "," in layers:
            raise InputError(f"{layers!r} is a list; give one layer, or a run such as conv1:pool1")
        first, colon, last = (word.strip() for word in layers.partition(":"))
        start = self.layers.index(self[first]) if first or not colon else 0
        stop = self.layers.index(self[last]) if last else len(self.layers) - 1 if colon else start
        if stop < start:
            raise InputError(f"{last} comes before {first}; write {last}:{first}")
        return self.layers[start : stop + 1]

    @property
    def files(self) -> list[Path]:
        """The files that its tensors come from."""
        tables = [table for layer in self.layers for _, table in tensor_tables(layer.fields)]
        tables += filter(None, (_zero_point_table(self.document[name]) for name in self.inputs))
        return [path for table in tables for path in table.paths(self.origin.folder)]

    @property
    def outputs(self) -> list[str]:
        """The layers that no layer reads."""
        read = {source for layer in self.layers for source in layer.inputs}
        return [layer.name for layer in self.layers if layer.name not in read]

    @cached_property
    def varying(self) -> dict[str, Tensor]:
        """The tensors that differ from case to case, by names such as `conv1.weights`."""
        return {
            layer.wiring[name]: layer.tensors[name]
            for layer in self.layers
            for name in layer.per_case
        }

    def held_by(self, name: str) -> Range:
        """The stored values of a map, or of a tensor that differs from case to case."""
        if tensor := self.varying.get(name):
            return tensor.legal or tensor.type.range
        return self.specs[name].type.range

    @property
    def batch_cases(self) -> int:
        """How many cases to compute, check and write at a time."""
        sums = [(layer.sum, layer.output.size) for layer in self.layers if layer.sum]
        steps = sum(size * each.steps.size for each, size in sums if not each.inside.is_linear)
        return max(min(_BATCH_VALUES // self._largest, _BATCH_STEPS // max(steps, 1)), 1)

    def run_cases(self, cases: int) -> int:
        """How many of these cases to take at a time, if they are only to be computed."""
        most = max(min(_RUN_VALUES // self._largest, max(cases, self.batch_cases)), 1)
        return even_batches(cases, most)

    @property
    def _largest(self) -> int:
        sizes = [spec.size for spec in self.specs.values()]
        return max(*sizes, *(tensor.values.size for tensor in self.varying.values()))

    def forward(self, inputs: Maps, until: Iterable[str] | None = None) -> Maps:
        """The inputs and the layers' outputs for one batch. It trusts its arguments.

        With `until`, it gives those maps, and runs only the layers that they need.
        """
        return inputs | dict(self.each_map(inputs, self.specs if until is None else until))

    def each_map(self, inputs: Maps, wanted: Iterable[str]) -> Iterator[tuple[str, Array]]:
        """The wanted outputs, as they are made. A map is held only until its last reader."""
        maps, wanted = dict(inputs), set(wanted)
        last_reader: dict[str, Layer[Any]] = {}
        needed = []
        for layer in reversed(self.layers):
            if layer.name in wanted or layer.name in last_reader:
                needed.append(layer)
                for source in layer.inputs:
                    last_reader.setdefault(source, layer)
        for layer in reversed(needed):
            values = layer.run(maps)
            for source in set(layer.inputs):
                if last_reader[source] is layer:
                    del maps[source]
            if layer.name in last_reader:
                maps[layer.name] = values
            if layer.name in wanted:
                yield layer.name, values

    def checked(self, x: Any) -> Maps:
        """A caller's input, or dict of inputs, as batches of the right shape and type."""
        given = x if isinstance(x, Mapping) else {"input": x}
        wanted = [*self.inputs, *self.varying]
        if given.keys() != set(wanted):
            raise InputError(f"{self.name} needs a dict with the arrays {', '.join(wanted)}")
        maps = {}
        for name, values in given.items():
            with located(name):
                maps[name] = self._stored(name, values)
        if len({len(values) for values in maps.values()}) > 1:
            raise InputError("the inputs have different numbers of cases")
        return maps

    def _stored(self, name: str, x: Any) -> Array:
        if name in self.specs:
            return _stored_batch(x, self.specs[name].shape, self.specs[name].type)
        tensor, legal = self.varying[name], self.held_by(name)
        values = _stored_batch(x, tensor.values.shape, tensor.type)
        if len(values) and not legal.covers(Range.of(values)):
            raise InputError(
                f"it holds {Range.of(values)}, but the layer allows {legal}; "
                "give it a wider range, such as { random = [0, 31] }"
            )
        return values


def _zero_point_table(table: object) -> ConstantFields | None:
    given = table.get("zero_point") if isinstance(table, dict) else None
    with located("zero_point"):
        return ConstantFields.read(given) if isinstance(given, dict) else None


def _input(table: Any, name: str, origin: Origin) -> InputFields:
    """Its zero point may come from a file, as a layer's may."""
    source = _zero_point_table(table)
    if source is None:
        return InputFields.read(table)
    type: NumberType = InputFields.read(table | {"zero_point": 0}).type
    with located("zero_point"):
        stored = source.tensor(("depth",), (1,), origin, f"{name}.zero_point", type)
    return InputFields.read(table | {"zero_point": int(stored.values[0])})


def _layer_name(table: object, taken: Iterable[str]) -> str:
    name = table.get("name") if isinstance(table, dict) else None
    if name is None:
        raise InputError('name is missing; add one such as name = "conv1"')
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"the name {name!r} cannot go into file names and HDL; start with a letter, "
            "and use up to 64 letters, digits, _ and -"
        )
    if _INPUT.fullmatch(name) or name.lower() in (other.lower() for other in taken):
        raise InputError(f"the name {name!r} is taken; choose one that differs by more than case")
    return name


def _layer(
    table: Document, previous: str, specs: Mapping[str, MapSpec], origin: Origin
) -> Layer[Any]:
    kind = layer_kind(table)
    fields = kind.SCHEMA.read(table | {"op": table["op"].lower()})
    inputs = (previous,) if fields.inputs is None else fields.inputs
    for source in inputs:
        if source not in specs:
            raise unknown_name("input or earlier layer", source, specs)
    return kind(fields, inputs, tuple(specs[source] for source in inputs), origin)


def layer_kind(table: Document) -> type[Layer[Any]]:
    if "op" not in table:
        raise InputError(f"op is missing; add one of: {', '.join(OPS)}")
    if not isinstance(table["op"], str) or table["op"].lower() not in OPS:
        raise unknown_name("op", table["op"], OPS)
    return OPS[table["op"].lower()]


def _stored_batch(x: Any, shape: tuple[int, ...], type: NumberType) -> Array:
    # numpy would turn a list with both huge and small integers into floats.
    values = np.asarray(x, object if isinstance(x, list) else None)
    is_boxed = values.dtype.hasobject and all(isinstance(v, int | np.integer) for v in values.flat)
    if values.dtype.kind not in "iub" and not is_boxed:
        raise InputError(
            f"it holds {values.dtype}, not stored integers; multiply real values by "
            f"2**{type.fraction}, round them and convert them to an integer type"
        )
    if values.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise InputError(f"its shape is {list(values.shape)}, not [cases, {wanted}]")
    return narrowed(values, type) if len(values) else values
