"""Weights, biases and tables: where their values come from."""

import reprlib
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor, isfinite, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refmodel import exact, limits, seeded
from refmodel.datapath import QUARTERS, Bounds, Chain, Limit, carrier, casts
from refmodel.errors import InputError
from refmodel.fixed import Array, NumberType, Overflow, Range, Rounding
from refmodel.layers.outline import stands_in_for
from refmodel.layers.schema import OverflowName, RealEnds, RoundingName, TypeName
from refmodel.layers.tensor_files import FILE_KEYS, FileFields, require_steps_for
from refmodel.order import Order

SOURCES = ("raw", "values", "random", "file")


class Origin(NamedTuple):
    """What a network's text leaves open: where its files are, and its seed."""

    folder: Path
    seed: int = 0
    file: Path | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    """Stored integers that the hardware loads."""

    values: Array
    type: NumberType
    axes: tuple[str, ...]
    legal: Range | None = None
    """What it may hold if it differs from case to case, where that is less than its type."""
    is_stand_in: bool = False
    """Whether it is part of an outline, and its values are yet to be drawn."""


def quantise(reals: Array, fraction: int, rounding: Rounding = Rounding.HALF_UP) -> Array:
    """Floats, rounded to whole steps of 2**-fraction. The result may have any width."""
    with np.errstate(over="ignore"):
        steps = np.ldexp(np.asarray(reals, np.float64), fraction)
    largest = float(np.abs(steps).max())
    if not largest < 2.0**1000:
        raise InputError(f"a value is {largest}; all must be finite and fit their type")
    quarters = casts.float_quarters(steps, carrier(ceil(largest) + 2 << QUARTERS))
    return casts.move_point(quarters, -QUARTERS, rounding)


def narrowed(values: Array, type: NumberType) -> Array:
    """The same integers in the type's own dtype. One that does not fit is an error."""
    always_fits = values.dtype == type.dtype and type.bits == 8 * values.itemsize
    if not always_fits and not type.range.covers(Range.of(values)):
        outside = (values < type.range.low) | (values > type.range.high)
        at = tuple(int(n) for n in np.argwhere(outside)[0])
        real = f" ({type.real(values[at])})" if type.fraction else ""
        raise InputError(
            f"the value at {list(at)} is {values[at]}{real}, but {type} stores {type.range}; "
            "widen the type or scale the values"
        )
    return values.astype(type.dtype, copy=False)


class TensorFields(FileFields):
    ALTERNATIVES = (SOURCES,)

    type: TypeName | None = None
    raw: list[Any] | None = None
    values: list[Any] | None = None
    random: RealEnds | None = None
    rounding: RoundingName | None = None
    overflow: OverflowName | None = None

    @property
    def has_source(self) -> bool:
        return any(getattr(self, key) is not None for key in SOURCES)

    def tensor(
        self,
        axes: tuple[str, ...],
        shape: tuple[int, ...],
        origin: Origin,
        name: str,
        default: NumberType | None = None,
    ) -> Tensor:
        type = self.type or default
        if type is None:
            raise InputError('type is missing; add one such as type = "s8f7"')
        limits.require(f"the width of {type}", type.bits, limits.STORED_BITS, "use a narrower type")
        limits.require("its size", prod(shape), limits.TENSOR_ELEMENTS, "split the layer")
        stray = [key for key in FILE_KEYS if key != "layout" and getattr(self, key) is not None]
        if stray and self.file is None:
            raise InputError(f"{stray[0]} describes a file, but there is none; add file or drop it")
        order = Order.plain(axes, shape)
        if self.layout:
            order = Order.layout(self.layout, axes, shape, may_repeat=True)
        if self.file is not None:
            values = self._from_file(origin.folder, type, order)
        elif self.raw is not None or self.values is not None:
            values = self._from_list(type, order)
        elif stands_in_for(shape):
            zeros = np.broadcast_to(np.zeros((), type.dtype), shape)
            return Tensor(zeros, type, axes, is_stand_in=True)
        else:
            values = seeded.integers(f"{name}/{origin.seed}", self.random_range(type), shape)
        return Tensor(narrowed(values, type), type, axes)

    def random_range(self, type: NumberType) -> Range:
        if self.random is None:
            return type.range
        if type.is_bipolar:
            return Range(*(int(end >= 0) for end in self.random))
        low, high = (exact.scaled(Fraction(end), type.fraction) for end in self.random)
        # [-1, 1] is the natural way to ask for all of s8f7, whose top is one step short of 1.
        stored = Range(ceil(low), floor(high) - (high == type.range.high + 1))
        if stored.low > stored.high or not type.range.covers(stored):
            raise InputError(
                f"random = {list(self.random)} does not suit {type}, which has steps of "
                f"{type.real(1)} from {type.real(type.range.low)} to {type.real(type.range.high)}"
            )
        return stored

    def _from_list(self, type: NumberType, order: Order) -> Array:
        is_raw = self.raw is not None
        items = np.array(self.raw if is_raw else self.values, dtype=object)
        for item in items.ravel():
            if isinstance(item, list):
                raise InputError("its rows differ in length; make them equal, or write one list")
            if item.__class__ is not int and (
                is_raw or not isinstance(item, float) or not isfinite(item)
            ):
                kind = "an integer; real numbers go in `values`" if is_raw else "a finite number"
                raise InputError(f"{reprlib.repr(item)} is not {kind}")
        nested, wanted = ([n for n in dims if n > 1] for dims in (items.shape, order.extents))
        if items.size != order.slots or nested not in (wanted, [items.size], _rows(wanted)):
            raise InputError(
                f"it has {items.size} values as {list(items.shape)}, but the layer needs "
                f"{order.slots} as {list(order.extents)} ({order})"
            )
        items = order.tensor(items.ravel())
        if is_raw:
            return items
        if type.is_bipolar:
            return signs(items)
        mode = self.rounding or Rounding.HALF_UP
        steps = (exact.scaled(Fraction(item), type.fraction) for item in items.flat)
        rounded = np.array([exact.round_to_integer(n, mode) for n in steps], object)
        return self._limited(rounded.reshape(items.shape), type)

    def _limited(self, rounded: Array, type: NumberType) -> Array:
        """Real numbers that do not fit are an error, unless an overflow rule says otherwise."""
        if self.overflow in (None, Overflow.ERROR):
            return rounded
        assert self.overflow
        return Chain((Limit(type, self.overflow),), Bounds.between(Range.of(rounded), 0))(rounded)

    def _from_file(self, folder: Path, type: NumberType, order: Order) -> Array:
        found = self.read_files(folder, type, order)
        if found.dtype.kind != "f":
            return found
        if type.is_bipolar:
            return signs(found)
        has_vendor_modes = (self.rounding, self.overflow) == (Rounding.FLOOR, Overflow.WRAP)
        if self.rounding is None or has_vendor_modes:
            require_steps_for(found, type)
        rounded = quantise(found, type.fraction, self.rounding or Rounding.HALF_UP)
        return self._limited(rounded, type)


def signs(reals: Array) -> Array:
    """The bits of a bipolar tensor."""
    if (reals >= 0).all() and not reals.all():
        raise InputError(
            "its real values include 0 and none is negative, so they look like bits; "
            "give those as stored integers, or write -1 for 0"
        )
    return np.asarray(reals >= 0, np.uint8)


def _rows(extents: list[int]) -> list[int]:
    """The shape with one flat row for each filter."""
    return [*extents[:1], prod(extents[1:])]
