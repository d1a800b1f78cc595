"""Index orders: one notation for loop nests and memory layouts."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple, Self

import numpy as np

from refmodel import limits
from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array

MAP_AXES = ("channel", "height", "width")
WEIGHT_AXES = ("depth", "channel", "i", "j")
OUTPUT_AXES = ("depth", "height", "width")
TAP_AXES = ("channel", "i", "j")
LOOP_AXES = OUTPUT_AXES + TAP_AXES

_LETTERS = {MAP_AXES: "chw", WEIGHT_AXES: "oihw"}
_MOST_TERMS = 32


class Term(NamedTuple):
    """`axis/divisor%modulus`, which is (index // divisor) % modulus."""

    axis: str
    divisor: int = 1
    modulus: int | None = None

    def __str__(self) -> str:
        divided = f"/{self.divisor}" if self.divisor > 1 else ""
        return self.axis + divided + (f"%{self.modulus}" if self.modulus else "")


def parse_terms(text: str, axes: tuple[str, ...]) -> tuple[Term, ...]:
    """Read comma-separated terms, or a short name such as `hwc` or `ohwi`."""
    plain = re.sub(r"\s+", "", text).lower()
    letters = _LETTERS.get(axes)
    if letters and sorted(plain.removeprefix("n")) == sorted(letters):
        return tuple(Term(axes[letters.index(letter)]) for letter in plain.removeprefix("n"))
    terms = []
    for word in plain.removesuffix(",").split(","):
        m = re.fullmatch(r"([a-z_]+)(?://?([1-9]\d{0,9}))?(?:%([1-9]\d{0,9}))?", word)
        if not m:
            raise InputError(f"{word!r} is not a term; write one like j, j/4, j%4 or j/2%3")
        if m[1] not in axes:
            raise unknown_name("index", m[1], axes)
        terms.append(Term(m[1], int(m[2] or 1), int(m[3]) if m[3] else None))
    limits.require("the number of terms", len(terms), _MOST_TERMS, "tile less deeply")
    return tuple(terms)


@dataclass(frozen=True)
class Order:
    """Terms, outermost first, over a tensor or loop nest whose `axes` have the sizes `shape`.

    Each combination of term values is a slot. A slot of a partial tile names no index: a loop
    skips it, and a layout fills it with zeros. An index is the sum of its terms' values, each
    times its divisor, so `height/4,height%6` is tiles of 6 rows every 4, which repeat elements.
    """

    terms: tuple[Term, ...]
    axes: tuple[str, ...]
    shape: tuple[int, ...]

    @classmethod
    def parse(
        cls, text: str, axes: tuple[str, ...], shape: tuple[int, ...], may_repeat: bool = False
    ) -> Self:
        """Read an order. An axis of size one may be left out."""
        with located(f"order {text!r}"):
            order = cls(parse_terms(text, axes), axes, shape)
            for axis, size in zip(axes, shape, strict=True):
                terms = [term for term in order.terms if term.axis == axis]
                _require_each_index(axis, size, terms, may_repeat)
        return order

    @classmethod
    def layout(
        cls, text: str, axes: tuple[str, ...], shape: tuple[int, ...], may_repeat: bool = False
    ) -> Self:
        """Read an order whose slots will all be held in memory. That of a file `may_repeat`."""
        order = cls.parse(text, axes, shape, may_repeat)
        limits.require(
            f"the size of layout {text!r}", order.slots, limits.TENSOR_ELEMENTS, "pad it less"
        )
        return order

    @classmethod
    def plain(cls, axes: tuple[str, ...], shape: tuple[int, ...]) -> Self:
        """Row-major order."""
        return cls(tuple(map(Term, axes)), axes, shape)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """How many values each term takes."""
        return tuple(term.modulus or self._tiles(term) for term in self.terms)

    def _tiles(self, term: Term) -> int:
        """The fewest values of a term with no modulus that reach the end of its axis."""
        inner = (t for t in self.terms if t.axis == term.axis)
        span = 1 + sum(t.divisor * (t.modulus - 1) for t in inner if t.modulus)
        overlap = max(span - term.divisor, 0)
        return max(-(-(self.shape[self.axes.index(term.axis)] - overlap) // term.divisor), 1)

    @cached_property
    def repeats(self) -> bool:
        """Whether tiles overlap."""
        spans = dict.fromkeys(self.axes, 1)
        for at in self._by_divisor:
            term, extent = self.terms[at], self.extents[at]
            if extent > 1 and term.divisor < spans[term.axis]:
                return True
            spans[term.axis] += term.divisor * (extent - 1)
        return False

    @cached_property
    def _by_divisor(self) -> list[int]:
        return sorted(range(len(self.terms)), key=lambda at: _innermost_first(self.terms[at]))

    @property
    def slots(self) -> int:
        return prod(self.extents)

    def indices(self, slots: Array) -> tuple[list[Array], Array]:
        """The index along each axis at these slots, and which of the slots are not empty."""
        found = [np.zeros(len(slots), np.int64) for _ in self.axes]
        for term, extent in zip(self.terms[::-1], self.extents[::-1], strict=True):
            slots, digit = np.divmod(slots, extent)
            found[self.axes.index(term.axis)] += digit * term.divisor
        inside = [index < size for index, size in zip(found, self.shape, strict=True)]
        return found, np.logical_and.reduce(inside)

    @cached_property
    def positions(self) -> Array:
        """The slot of each element, as an array of the tensor's shape."""
        grids = np.indices(self.shape, sparse=True)
        return np.broadcast_to(self.slot(*grids), self.shape)

    @cached_property
    def elements(self) -> Array:
        """The row-major element number at each slot, or -1 where the slot is empty."""
        if self.repeats:
            return self.element_at(np.arange(self.slots))
        elements = np.full(self.slots, -1, np.int64)
        elements[self.positions.ravel()] = np.arange(prod(self.shape))
        return elements

    @cached_property
    def copies(self) -> tuple[Array, Array]:
        """The slots that repeat an element, and for each the slot that `positions` gives it."""
        used = np.flatnonzero(self.elements >= 0) if self.repeats else np.zeros(0, np.int64)
        own = self.positions.ravel()[self.elements[used]] if self.repeats else used
        return used[used != own], own[used != own]

    def require_equal_copies(self, cases: Array, first: int | None = None) -> None:
        """`cases` has a row of slots for each. `first` is the number of the first, if any."""
        copies, own = self.copies
        if len(differing := np.argwhere(cases[:, copies] != cases[:, own])):
            case, at = differing[0]
            index = [int(n) for n in np.unravel_index(self.elements[own[at]], self.shape)]
            a, b = sorted((own[at], copies[at]))
            raise InputError(
                ("" if first is None else f"in case {first + case:,}, ")
                + f"the layout {self} has element {index} in slots {a:,} and {b:,}, but they hold "
                f"{cases[case, a]} and {cases[case, b]}; correct one, or the layout"
            )

    @cached_property
    def _digits(self) -> list[int] | None:
        """The terms that count, by axis and then outermost first, if they are digits of indices."""
        digits = []
        for axis, size in zip(self.axes, self.shape, strict=True):
            own = [
                n for n in self._by_divisor if self.terms[n].axis == axis and self.extents[n] > 1
            ]
            spans = [prod(self.extents[n] for n in own[:inner]) for inner in range(len(own) + 1)]
            if [self.terms[n].divisor for n in own] != spans[:-1] or spans[-1] < size:
                return None
            digits += own[::-1]
        return digits

    @cached_property
    def _whole_tiles(self) -> tuple[int, ...]:
        """The shape, with its partial tiles filled."""
        loops = list(zip(self.terms, self.extents, strict=True))
        return tuple(prod(n for term, n in loops if term.axis == axis) for axis in self.axes)

    def gathered(self, slots: Array) -> Array:
        """From [case, slot] to [case, *shape]. The result may be a view."""
        if self._digits is None:
            return slots.take(self.positions, axis=1)
        loops = sorted(self._digits)
        nest = slots[:, : self.slots].reshape(len(slots), *(self.extents[n] for n in loops))
        nest = nest.transpose(0, *(1 + loops.index(n) for n in self._digits))
        tiles = nest.reshape(len(slots), *self._whole_tiles)
        return np.ascontiguousarray(tiles[:, *map(slice, self.shape)])

    def spread(self, values: Array, fill: int = 0, slots: int | None = None) -> Array:
        """From [case, *shape] to [case, slot], with `fill` in the empty slots and any further."""
        found = np.full((len(values), slots or self.slots), fill, values.dtype)
        if self._digits is None:
            found[:, self.positions] = values
            copies, own = self.copies
            found[:, copies] = found[:, own]
            return found
        if self._whole_tiles != self.shape:
            tiles = np.full((len(values), *self._whole_tiles), fill, values.dtype)
            tiles[:, *map(slice, self.shape)] = values
            values = tiles
        nest = values.reshape(len(values), *(self.extents[n] for n in self._digits))
        nest = nest.transpose(0, *(1 + np.argsort(self._digits)))
        found[:, : self.slots].reshape(nest.shape)[...] = nest
        return found

    def element_at(self, slots: Array) -> Array:
        """`elements` at some slots, without the table. Those past the end are empty."""
        index, is_used = self.indices(slots.ravel())
        is_used &= slots.ravel() < self.slots
        numbers = np.where(is_used, np.ravel_multi_index(index, self.shape, "clip"), -1)
        return numbers.reshape(slots.shape)

    def tensor(self, slots: Array) -> Array:
        """The elements that one case's slots hold."""
        self.require_equal_copies(slots[None])
        found: Array = slots[self.positions]
        return found

    def slot(self, *index: int | Array) -> Array:
        """The slot of one element, or of arrays of them. Of its copies, that in the last tile."""
        slot = np.zeros((), np.int64)
        if self.repeats:
            left = dict(zip(self.axes, index, strict=True))
            for at in reversed(self._by_divisor):
                axis, divisor, _ = self.terms[at]
                counter = np.minimum(left[axis] // divisor, self.extents[at] - 1)
                left[axis] = left[axis] - counter * divisor
                slot = slot + counter * prod(self.extents[at + 1 :])
            return slot
        for term, extent in zip(self.terms, self.extents, strict=True):
            slot = slot * extent + index[self.axes.index(term.axis)] // term.divisor % extent
        return slot

    def walk(self) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Run the loops one by one: the counters and the index at each slot that is not empty."""
        places = [self.axes.index(term.axis) for term in self.terms]
        for counters in product(*map(range, self.extents)):
            index = [0] * len(self.axes)
            for place, term, counter in zip(places, self.terms, counters, strict=True):
                index[place] += counter * term.divisor
            if all(at < size for at, size in zip(index, self.shape, strict=True)):
                yield counters, tuple(index)

    def only(self, axes: tuple[str, ...]) -> "Order":
        """The order that these axes have among themselves."""
        shape = tuple(self.shape[self.axes.index(axis)] for axis in axes)
        return Order(tuple(term for term in self.terms if term.axis in axes), axes, shape)

    def renamed(self, names: Mapping[str, str]) -> "Order":
        terms = tuple(term._replace(axis=names.get(term.axis, term.axis)) for term in self.terms)
        return Order(terms, tuple(names.get(axis, axis) for axis in self.axes), self.shape)

    def trimmed(self) -> "Order":
        """The same loops, without the trailing passes in which every slot is empty."""
        terms = []
        for term in self.terms:
            needed = -(-self.shape[self.axes.index(term.axis)] // term.divisor)
            terms.append(term._replace(modulus=min(term.modulus, needed)) if term.modulus else term)
        return Order(tuple(terms), self.axes, self.shape)

    def __str__(self) -> str:
        return ",".join(map(str, self.terms or [Term(self.axes[0])]))


def _innermost_first(term: Term) -> tuple[int, bool, bool]:
    return term.divisor, term.modulus != 1, term.modulus is None


def _require_each_index(axis: str, size: int, terms: list[Term], may_repeat: bool) -> None:
    """The terms of an axis must be the digits of its index in some mixed radix, or overlap."""
    reach: int | None = 1  # indices below this are named; None once a term has no modulus
    for term in sorted(terms, key=_innermost_first):
        if reach is None or (term.divisor < reach and not may_repeat):
            raise InputError(f"{term} overlaps another term of {axis}; name each index once")
        if term.divisor > reach:
            gap = Term(axis, reach, -(-term.divisor // reach))
            raise InputError(f"{term} skips indices of {axis}; add a term such as {gap}")
        reach = reach + term.divisor * (term.modulus - 1) if term.modulus else None
    if reach is not None and reach < size:
        raise InputError(
            f"it names only {reach} of the {size} values of {axis}; add {Term(axis, reach)}"
        )
