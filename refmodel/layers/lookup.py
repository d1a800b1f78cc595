"""op = "lookup"."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, StrictInt

from refmodel import exact, limits
from refmodel.datapath import (
    QUARTERS,
    Bounds,
    Chain,
    Datapath,
    Interpolate,
    Limit,
    Map,
    Node,
    Offset,
    Operand,
    Parameter,
    Scale,
    Stage,
    Table,
    cast_stages,
    centring,
)
from refmodel.errors import InputError, unknown_name
from refmodel.exact import Read, Step
from refmodel.fixed import Array, Cast, MapSpec, Overflow, Range, Rounding
from refmodel.layers import functions
from refmodel.layers.base import Layer, LayerFields, Variant
from refmodel.layers.schema import (
    AnyCase,
    CastFields,
    Fields,
    OverflowName,
    RoundingName,
    TypeName,
    require_not_bipolar,
    require_stored,
)
from refmodel.layers.tensors import Tensor, TensorFields

_LIKELY_ROUNDINGS = ("floor", "half_up", "half_even", "half_away", "toward_zero")


def _function_name(name: str) -> str:
    if name.lower() not in functions.NAMES:
        raise unknown_name("function", name, functions.NAMES)
    return name.lower()


class EntryFields(Fields):
    type: TypeName | None = None
    rounding: RoundingName = Rounding.HALF_UP
    overflow: OverflowName = Overflow.SATURATE
    zero_point: StrictInt = 0


class InterpolationFields(Fields):
    bits: Annotated[StrictInt, Field(ge=1, le=limits.OPERAND_BITS)]
    """How many low bits of the index lie between two entries."""
    rounding: RoundingName = Rounding.HALF_UP


class LookupFields(LayerFields):
    ALTERNATIVES = (("function", "table"), ("address", "interpolate"))

    function: Annotated[str, AfterValidator(_function_name)] | None = None
    table: TensorFields | None = None
    index: CastFields | None = None
    address: Annotated[Literal["twos_complement", "offset_binary"], AnyCase] | None = None
    interpolate: InterpolationFields | None = None
    output: EntryFields | None = None


class Lookup(Layer[LookupFields]):
    SCHEMA = LookupFields

    @cached_property
    def between(self) -> int:
        """How many low bits of the index are no part of the address."""
        return self.fields.interpolate.bits if self.fields.interpolate else 0

    @cached_property
    def index(self) -> Cast:
        require_not_bipolar(self.source.type)
        cast = (self.fields.index or CastFields()).cast(self.source.type)
        if self.between >= cast.type.bits:
            raise InputError(f"interpolate.bits leaves no address of {cast.type}; use fewer")
        limits.require(
            f"the width of its index, {cast.type},",
            cast.type.bits,
            limits.TABLE_INDEX_BITS + self.between,
            'give it a narrower one, such as index = { type = "s10f7" }',
        )
        return cast

    @property
    def subtracted(self) -> int:
        """An index with a type of its own counts from zero; otherwise it is the stored input."""
        return self.source.zero_point if self.fields.index and self.fields.index.type else 0

    @property
    def first(self) -> int:
        """The index whose entry is at address 0."""
        is_rising = self.between or self.fields.address == "offset_binary"
        return self.index.type.range.low if is_rising else 0

    @cached_property
    def _output(self) -> MapSpec:
        f, entries = self.fields, self.fields.output or EntryFields()
        if f.function is None and f.table is None:
            raise InputError('it needs a function, such as "tanh" or "sigmoid", or a table')
        listed = f.table.type if f.table else None
        type = entries.type or listed
        if type is None:
            raise InputError('output.type is missing; add one such as type = "s8f7"')
        if listed not in (None, type):
            raise InputError(f"table.type is {listed} but output.type is {type}; keep one of them")
        require_not_bipolar(type)
        require_stored("output.zero_point", Range(entries.zero_point, entries.zero_point), type)
        return MapSpec(self.source.shape, type, entries.zero_point)

    def _entries(self, size: int) -> Array:
        """The function at each address, correctly rounded."""
        index, type, zero_point = self.index.type, self._output.type, self._output.zero_point
        points = (np.arange(size).astype(object) << self.between) + self.first
        if not self.between:
            points = (points - index.range.low) % size + index.range.low
        points -= self.source.zero_point - self.subtracted
        true = functions.quarters(str(self.fields.function), points, index.fraction, type.fraction)
        entries = self.fields.output or EntryFields()
        stages = (
            Scale(type.fraction, entries.rounding),
            Offset(Parameter.of(zero_point)),
            Limit(type, entries.overflow, table="output"),
        )
        chain = Chain(stages, Bounds.between(Range.of(true), type.fraction + QUARTERS))
        return chain(true.reshape(1, 1, 1, -1)).ravel().astype(type.dtype)

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        x = Read("input", (depth, height, width), inputs[0].item(depth, height, width))
        value, fraction = x.value - self.subtracted, self.source.type.fraction
        yield Step("read", value, fraction, (x,))
        index = yield from exact.cast(value, fraction, self.index)
        address, rest = divmod((index - self.first) % 2**self.index.type.bits, 2**self.between)
        table, point = self.tensors["table"].values, self.output.type.fraction
        entry = Read("table", (address,), table.item(address))
        yield Step("look up", entry.value, point, (entry,))
        if self.fields.interpolate is None:
            return entry.value
        following = Read("table", (address + 1,), table.item(address + 1))
        rise = exact.scaled((following.value - entry.value) * rest, -self.between)
        yield Step(f"{rest}/{2**self.between} of the rise", rise, point, (following,))
        rounded = yield from exact.rounding(
            rise, point, self.fields.interpolate.rounding, self.between
        )
        yield Step("interpolate", entry.value + rounded, point)
        return entry.value + rounded

    def lower(self) -> Datapath:
        f, type = self.fields, self._output.type
        size = (1 << self.index.type.bits - self.between) + bool(self.between)
        if f.table:
            self.loaded.read(("table",), f.table, ("index",), (size,), type)
        else:
            self.loaded.tensors["table"] = Tensor(self._entries(size), type, ("index",))
        entries = self.loaded.parameter("table")
        rom: Stage = Table(entries, type.fraction, self.first, table="table", role="entry")
        if f.interpolate:
            how = (self.first, self.between, f.interpolate.rounding)
            rom = Interpolate(entries, type.fraction, *how, table="interpolate", role="entry")
        index = (
            *centring(self.source.type, self.subtracted, "input"),
            *cast_stages(self.index, "index"),
        )
        passed_on = Map((Operand(self.source.type),))
        return (Node((self.gather(),), passed_on, (*index, rom), self._output),)

    def variants(self) -> Iterator[Variant]:
        entries = self.fields.output
        if not (entries and self.fields.function):
            return
        for mode in _LIKELY_ROUNDINGS:
            if mode != entries.rounding:
                words = f"has a table rounded with {mode}, not {entries.rounding}"
                yield Variant("rounding", words, {"output.rounding": mode})
