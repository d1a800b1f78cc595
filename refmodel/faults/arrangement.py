"""Faults that leave values right but put them in the wrong place: layout, lane order, latency."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from math import prod
from typing import Any

import numpy as np

from refmodel.datapath.moves import Move, Shape
from refmodel.fixed import Array
from refmodel.memory import Storage
from refmodel.order import MAP_AXES, Order, Term

_WEIGHT_ORDERS = ("ohwi", "hwio", "iohw", "hwoi", "ihwo")
_LANDMARKS = 1 << 14
_STRIDE = (1 << 31) - 1  # a prime, whose multiples visit every element of a tensor


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Where the elements of a tensor are among a file's slots."""

    kind: str | None  # None: as they should be
    words: str
    option: str  # of `compare`, under which such a dump is read rightly
    order: Order
    stride: int  # slots from one case to the next
    delay: int = 0  # slots by which everything is late
    by_case: bool = False  # what is delayed past the end of a case is lost
    start: int = 0  # the first slot that is delayed
    reversed_lanes: int = 1  # slots of a word, if they are in the other order

    @classmethod
    def of(cls, storage: Storage) -> "Arrangement":
        return cls(None, "", "", storage.order, storage.depth * storage.lanes)

    def slot(self, *index: Array) -> Array:
        """Of these elements, within their case."""
        slot, lanes = self.order.slot(*index), self.reversed_lanes
        slot = slot + lanes - 1 - 2 * (slot % lanes) if lanes > 1 else slot
        return np.broadcast_to(slot, np.broadcast(*index).shape)

    @cached_property
    def landmarks(self) -> Array:
        """The slots of all the elements or, if they are many, of enough to tell orders apart."""
        size = prod(self.order.shape)
        numbers = np.arange(min(size, _LANDMARKS)) * _STRIDE % size
        return self.slot(*np.unravel_index(numbers, self.order.shape))

    def record(self, layer: str) -> dict[str, Any]:
        assert self.kind
        text = f"{layer}'s output is {self.words}"
        return {"fault": self.kind, "layer": layer, "text": text, "set": []}

    def spread(self, values: Array, fill: int = 0) -> Array:
        """Cases as [case, slot]."""
        return self._turned(self.order.spread(values, fill, self.stride))

    def gathered(self, slots: Array) -> Array:
        """The other way."""
        return self.order.gathered(self._turned(slots))

    def _turned(self, slots: Array) -> Array:
        if self.reversed_lanes == 1:
            return slots
        return slots.reshape(len(slots), -1, self.reversed_lanes)[..., ::-1].reshape(slots.shape)


def rearrangements(storage: Storage, *others: Order) -> Iterator[Arrangement]:
    """The usual other layouts, and the other lane order. Each moves some element."""
    order, lanes = storage.order, storage.lanes
    if order.axes == MAP_AXES:
        hwc = ("height", "width", "channel")
        orders = [
            Order(tuple(map(Term, axes)), MAP_AXES, order.shape)
            for axes in (hwc, *permutations(MAP_AXES))
        ]
    else:
        orders = [Order.parse(name, order.axes, order.shape) for name in ("oihw", *_WEIGHT_ORDERS)]
    usual = Arrangement.of(storage)
    if lanes > 1:
        other = "high" if storage.lane_order == "low" else "low"
        words = f"with the lanes of each word in the other order ({other})"
        option = f"--lane-order {other}"
        yield replace(usual, kind="lane_order", words=words, option=option, reversed_lanes=lanes)
    seen = [usual.landmarks]
    for new in (*orders, *others):
        words = f"in the order {_varying(new)}, not {_varying(order)}"
        way = Arrangement("layout", words, f"--layout {new}", new, -(-new.slots // lanes) * lanes)
        if not any(np.array_equal(way.landmarks, landmarks) for landmarks in seen):
            seen.append(way.landmarks)
            yield way


def _varying(order: Order) -> str:
    terms = zip(order.terms, order.extents, strict=True)
    return ",".join(str(term) for term, extent in terms if extent > 1)


def _counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' if count > 1 else ''}"


def delayed(storage: Storage, slots: int, by_case: bool, stride: int | None = None) -> Arrangement:
    lanes, usual = storage.lanes, Arrangement.of(storage)
    count, unit = (abs(slots) // lanes, "word") if slots % lanes == 0 else (abs(slots), "lane")
    words = f"{_counted(count, unit)} {'late' if slots > 0 else 'early'}"
    if by_case:
        words += " in each case"
    option = f"--skip {count}" if slots > 0 and unit == "word" and not by_case else ""
    return Arrangement(
        "latency", words, option, usual.order, stride or usual.stride, slots, by_case
    )


def slipped(storage: Storage, word: int, extra: int) -> Arrangement:
    """Right up to a word, and from there on with `extra` words too many, or too few."""
    count = _counted(abs(extra), "word")
    words = f"right but for {count} {'too many' if extra > 0 else 'missing'} at word {word:,}"
    lanes = storage.lanes
    return replace(
        Arrangement.of(storage),
        kind="latency",
        words=words,
        delay=extra * lanes,
        start=word * lanes,
    )


@dataclass(frozen=True, eq=False)
class Misread(Move):
    """A tensor is written in one way, and read as if it were written in another."""

    written: Arrangement
    believed: Arrangement

    @property
    def words(self) -> str:
        return self.believed.words

    def apply(self, x: Array, fill: int) -> Array:
        return self.believed.gathered(self.written.spread(x, fill))

    def shape_after(self, shape: Shape) -> Shape:
        return self.believed.order.shape

    def origins(self, shape: Shape, numbers: Array) -> Array:
        index = np.unravel_index(numbers.ravel(), self.believed.order.shape)
        return self.written.order.element_at(self.believed.slot(*index)).reshape(numbers.shape)


def misreadings(storage: Storage | None) -> Iterator[tuple[str, Misread]]:
    """Ways for a design to misread a file, each with its kind of fault."""
    if storage is None:
        return
    usual = Arrangement.of(storage)
    for other in rearrangements(storage):
        if other.stride <= usual.stride:
            yield str(other.kind), Misread(usual, other)
