"""op = "lookup"."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import StrictInt

from refmodel import exact, limits, primitives
from refmodel.engine import Plan
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import Array, Cast, MapSpec, NumberType, Range, Rounding
from refmodel.layers import functions
from refmodel.layers.base import Layer, LayerFields
from refmodel.layers.schema import AnyCase, CastFields, require_stored
from refmodel.layers.tensors import Tensor, TensorFields
from refmodel.primitives import QUARTERS, Program, Rescale


class EntryFields(CastFields):
    zero_point: StrictInt = 0


class LookupFields(LayerFields):
    ALTERNATIVES = (("function", "table"),)

    function: Annotated[Literal["tanh", "sigmoid"], AnyCase] | None = None
    table: TensorFields | None = None
    index: CastFields | None = None
    output: EntryFields | None = None


class Lookup(Layer[LookupFields]):
    SCHEMA = LookupFields

    @cached_property
    def index(self) -> Cast:
        cast = (self.fields.index or CastFields()).cast(self.source.type)
        limits.require(
            f"the width of its index, {cast.type},",
            cast.type.bits,
            limits.TABLE_INDEX_BITS,
            'give it a narrower one, such as index = { type = "s10f7" }',
        )
        return cast

    @property
    def subtracted(self) -> int:
        """An index with a type of its own counts from zero; otherwise it is the stored input."""
        return self.source.zero_point if self.fields.index and self.fields.index.type else 0

    @cached_property
    def output(self) -> MapSpec:
        f, entries = self.fields, self.fields.output or EntryFields()
        if f.function is None and f.table is None:
            raise InputError('it needs function = "tanh" or "sigmoid", or a table')
        listed = f.table.type if f.table else None
        type = entries.type or listed
        if type is None:
            raise InputError('output.type is missing; add one such as type = "s8f7"')
        if listed not in (None, type):
            raise InputError(f"table.type is {listed} but output.type is {type}; keep one of them")
        require_stored("output.zero_point", Range(entries.zero_point, entries.zero_point), type)
        return MapSpec(self.source.shape, type, entries.zero_point)

    @cached_property
    def table(self) -> Tensor:
        f, type, size = self.fields, self.output.type, 1 << self.index.type.bits
        if f.table:
            with located("table"):
                return f.table.tensor(("index",), (size,), self.origin, f"{self.name}.table", type)
        return Tensor(self.entries((f.output or EntryFields()).rounding), type, ("index",))

    def entries(self, rounding: Rounding) -> Array:
        """The function's table, rounded in this way."""
        type, values = self.output.type, self._true_values.reshape(1, 1, 1, -1)
        cast = replace((self.fields.output or EntryFields()).cast(type), rounding=rounding)
        found = NumberType(True, max(type.fraction, 0) + QUARTERS + 2, type.fraction + QUARTERS)
        plan = Plan(
            (Rescale(cast, zero_point=self.output.zero_point),), [MapSpec((1, 1, 1), found)]
        )
        return plan(values).ravel().astype(type.dtype)

    @cached_property
    def _true_values(self) -> Array:
        """The function at each address, in QUARTERS of an output step."""
        low, size = self.index.type.range.low, 1 << self.index.type.bits
        points = ((np.arange(size) - low) % size + low).astype(object)
        points -= self.source.zero_point - self.subtracted
        fractions = self.index.type.fraction, self.output.type.fraction
        return functions.quarters(str(self.fields.function), points, *fractions)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {"table": self.table}

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        x = Read("input", (depth, height, width), inputs[0].item(depth, height, width))
        value, fraction = x.value - self.subtracted, self.source.type.fraction
        yield Step("read", value, fraction, (x,))
        index = yield from exact.cast(value, fraction, self.index)
        address = index % 2**self.index.type.bits
        entry = Read("table", (address,), self.table.values.item(address))
        yield Step("look up", entry.value, self.output.type.fraction, (entry,))
        return entry.value

    @property
    def program(self) -> Program:
        table = primitives.Lookup(self.table.values, self.output.type.fraction)
        return Rescale(self.index, self.subtracted), table
