"""The parts of a softmax that differ by `method`, and the plain one with two tables."""

from abc import ABC, abstractmethod
from fractions import Fraction
from math import ceil, log2
from typing import Annotated

import numpy as np
from pydantic import Field, StrictInt

from refmodel import exact, limits
from refmodel.datapath import QUARTERS, Scale, Stages, Table, cast_stages, casts
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import Array, NumberType, Rounding
from refmodel.layers import functions
from refmodel.layers.loaded import Loaded
from refmodel.layers.schema import CastFields, Fields, RoundingName, TypeName, require_not_bipolar
from refmodel.layers.tensors import Tensor
from refmodel.layers.wiring import Wiring

_ENTRY = NumberType(False, 16, 16)
_USUAL_INDEX_BITS = 12  # a table of 4,096 entries resolves distances to 1 part in 256
_FARTHEST = 16  # exp(-16) is less than half a step of the usual entry


class ExpFields(Fields):
    type: TypeName = _ENTRY
    rounding: RoundingName = Rounding.HALF_UP
    index: CastFields | None = None
    """For the distance below the largest value."""


class ReciprocalFields(Fields):
    type: TypeName = _ENTRY
    rounding: RoundingName = Rounding.HALF_UP
    bits: Annotated[StrictInt, Field(ge=1, le=limits.TABLE_INDEX_BITS)] = 10
    """How many of the bits after the sum's leading one are the address."""


class Method(ABC):
    """Each part is stated twice: as steps for the literal model, and for the lowering."""

    exp_stages: Stages
    """From the distance below the largest value."""
    summand_stages: Stages = ()
    sum_fraction: int
    largest_exp: int
    least_top: int
    """The lowest place that the sum's leading bit can have."""

    @abstractmethod
    def exp_steps(self, distance: int) -> exact.Steps: ...

    def summand(self, exponential: int) -> int:
        return exponential

    @abstractmethod
    def product_steps(self, exponential: int, total: int, top: int) -> exact.Steps:
        """The exponential times the reciprocal of total / 2**top."""

    @abstractmethod
    def factors(self, wiring: Wiring) -> list[str]:
        """Adds nodes that read `exp` and `mantissa`, and names those that make that product."""


def load_table(loaded: Loaded, name: str, entries: Array, type: NumberType) -> None:
    loaded.tensors[name] = Tensor(entries.astype(type.dtype), type, ("index",))


def look_up(loaded: Loaded, name: str, address: int) -> exact.Steps:
    table = loaded.tensors[name]
    entry = Read(name, (address,), table.values.item(address))
    yield Step(f"look up {name}", entry.value, table.type.fraction, (entry,))
    return entry.value


class Tables(Method):
    """Entries are correctly rounded, and saturate. The reciprocal's are for each step's middle."""

    def __init__(
        self,
        loaded: Loaded,
        source: NumberType,
        beta: float,
        exp: ExpFields,
        reciprocal: ReciprocalFields,
    ) -> None:
        self._loaded, self._fraction, self._bits = loaded, source.fraction, reciprocal.bits
        usual = NumberType(False, source.bits, source.fraction)
        if source.bits > _USUAL_INDEX_BITS:
            point = min(_USUAL_INDEX_BITS - ceil(log2(_FARTHEST / beta)), source.fraction)
            usual = NumberType(False, _USUAL_INDEX_BITS, point)
        with located("exp"):
            self._index = (exp.index or CastFields()).cast(usual)
            index = self._index.type
            if index.signed:
                raise InputError(f"index.type is {index}, but a distance has no sign; write u...")
            limits.require("its index's width", index.bits, limits.TABLE_INDEX_BITS, "narrow it")
            top, bottom = beta.as_integer_ratio()
            points = -np.arange(1 << index.bits).astype(object) * top
            point = index.fraction + bottom.bit_length() - 1
            self._load("exp", exp, functions.quarters("exp", points, point, exp.type.fraction))
        with located("reciprocal"):
            middles = 2 * np.arange(1 << self._bits, 2 << self._bits).astype(object) + 1
            true = functions.quarters(
                "reciprocal", middles, self._bits + 1, reciprocal.type.fraction
            )
            self._load("reciprocal", reciprocal, true)
        self.sum_fraction = exp.type.fraction
        self.largest_exp = loaded.tensors["exp"].values.item(0)
        self.least_top = self.largest_exp.bit_length() - 1
        self.exp_stages = (
            *cast_stages(self._index, "exp.index"),
            Table(loaded.parameter("exp"), exp.type.fraction, table="exp", role="entry"),
        )

    def _load(self, name: str, fields: ExpFields | ReciprocalFields, quarters: Array) -> None:
        type = fields.type
        require_not_bipolar(type)
        limits.require(f"the width of {type}", type.bits, limits.OPERAND_BITS, "narrow it")
        if type.fraction < 1 or type.range.high < 1 << type.fraction - 1:
            raise InputError(f"type is {type}, which cannot hold 0.5; use one such as {_ENTRY}")
        entries = casts.move_point(quarters, -QUARTERS, fields.rounding)
        load_table(self._loaded, name, np.minimum(entries, type.range.high), type)

    def exp_steps(self, distance: int) -> exact.Steps:
        address = yield from exact.cast(distance, self._fraction, self._index)
        return (yield from look_up(self._loaded, "exp", address))

    def product_steps(self, exponential: int, total: int, top: int) -> exact.Steps:
        address = int(Fraction(total, 1 << top) * 2**self._bits) % 2**self._bits
        return exponential * (yield from look_up(self._loaded, "reciprocal", address))

    def factors(self, wiring: Wiring) -> list[str]:
        entries = self._loaded.parameter("reciprocal")
        table = Table(entries, entries.point, table="reciprocal", role="entry")
        return ["exp", wiring.of("reciprocal", ["mantissa"], (Scale(self._bits), table))]
