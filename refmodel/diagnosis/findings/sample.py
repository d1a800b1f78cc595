"""A run of cases of a dump, or a window in them, with their golden maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from refmodel import seeded
from refmodel.datapath import Positions, Scope
from refmodel.diagnosis.mismatch import ABSENT, Mismatch, Seen, is_large
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.subject import Subject
from refmodel.fixed import Array, Range
from refmodel.network import Maps
from refmodel.order import Order

_MOST_VALUES = 1 << 20  # of any one map; a single case may be larger
_MOST_PRODUCTS = 1 << 27
_PAIR_VALUES = 1 << 22  # up to which there are two cases even so
_WINDOW_VALUES = Range(1 << 16, 1 << 17)  # that it aims at, and that whole rows may bring it to
_WINDOW_ROWS = 3  # at least
_BLOCK = 1 << 20  # places of a mask that are listed at a time

_WHOLE = slice(None), slice(None)


@dataclass(frozen=True, eq=False)
class Sample:
    mismatch: Mismatch
    circuit: Sequence[Subject]
    loop_order: Order
    first: int
    """The number of its first case."""
    maps: Maps
    """Of whole cases, even for a window."""
    seen: Seen
    window: tuple[slice, slice] | None = None
    """Its rows and columns. All its arrays but `maps` have only those."""

    @classmethod
    def of(
        cls, mismatch: Mismatch, circuit: Sequence[Subject], loop_order: Order, case: int
    ) -> Self:
        """All the cases or, if they are too many, some from just before this one."""
        network = mismatch.network
        size = max(spec.size for spec in network.specs.values())
        work = sum(prod(layer.nest.shape) for layer in network.layers if layer.nest)
        count = min(_MOST_VALUES // size, _MOST_PRODUCTS // max(work, 1))
        count = min(max(count, 2 if 2 * size <= _PAIR_VALUES else 1), mismatch.cases)
        first = min(max(case - (count > 1), 0), mismatch.cases - count)
        seen = mismatch.seen(Arrangement.of(mismatch.storage), first, count)
        maps = mismatch.maps(range(first, first + count))
        return cls(mismatch, circuit, loop_order, first, maps, seen)

    def around_errors(self, region: Array) -> Self:
        """A window where many values are wrong. Those outside the region count as absent."""
        cases, channels, *plane = self.golden.shape
        rows = max(_WINDOW_VALUES.low // (cases * channels * plane[1]), _WINDOW_ROWS)
        columns = max(_WINDOW_VALUES.high // (cases * channels * min(rows, plane[0])), 1)
        counts = np.add.reduce(self.wrong, axis=(0, 1), dtype=np.int32)
        band = _densest(counts.sum(axis=1), rows)
        window = band, _densest(counts[band].sum(axis=0), columns)
        seen = self.seen.each(lambda whole: whole[..., *window])
        state, inside = seen.states(), np.broadcast_to(region, self.golden.shape)[..., *window]
        state[~inside & ~self.wrong[..., *window]] = ABSENT
        return replace(self, seen=Seen(seen.values.copy(), state), window=window)

    def cut(self, maps: Array) -> Array:
        """Its part of maps that have the dump's shape."""
        return np.ascontiguousarray(maps[..., *self.window]) if self.window else maps

    @cached_property
    def grid(self) -> Positions:
        """Where all its positions are in `maps`."""
        cases, _, *plane = self.maps[self.mismatch.target].shape
        rows, columns = (np.arange(n)[s] for n, s in zip(plane, self.window or _WHOLE, strict=True))
        return Positions(*np.ix_(np.arange(cases), rows, columns))

    def positions(self, numbers: Array) -> Positions:
        """Where some are in `maps`, by their numbers in its own [case, row, column]."""
        at = Positions.numbered(numbers, *self.golden.shape[2:])
        return Positions(
            at.case, self.grid.row.ravel()[at.row], self.grid.column.ravel()[at.column]
        )

    def slots(self, order: Order) -> Array:
        """Of its [channel, row, column] within a case."""
        slots = order.slot(np.arange(order.shape[0]).reshape(-1, 1, 1), *self.grid[1:])
        return np.broadcast_to(slots, self.golden.shape[1:])

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.subject.arguments(self.maps), self.grid if self.window else None)

    @cached_property
    def combined(self) -> Array:
        """The model's values before the output stage."""
        subject, node = self.subject, self.subject.model
        if not self.window:
            return subject.combined(node, self.maps)
        cells = [each.cells(self.scope.arguments[each.source], self.grid) for each in node.gathers]
        return subject.combiner(node.combine).at(cells, self.scope)

    @cached_property
    def subject(self) -> Subject:
        """The node whose results were dumped."""
        return next(each for each in self.circuit if each.name == self.mismatch.target)

    @cached_property
    def golden(self) -> Array:
        return self.cut(self.maps[self.mismatch.target])

    @property
    def values(self) -> Array:
        return self.seen.values

    @property
    def is_large(self) -> bool:
        """Whether only the cheapest methods can take all of it."""
        return not self.window and is_large(self.golden[0].size)

    @property
    def is_whole(self) -> bool:
        return len(self.golden) == self.mismatch.cases and not self.window

    @cached_property
    def wrong(self) -> Array:
        return self.seen.wrong(self.golden)

    @cached_property
    def count(self) -> int:
        """Of the wrong values."""
        return int(np.count_nonzero(self.wrong))

    @cached_property
    def known(self) -> Array:
        return self.seen.known

    @cached_property
    def known_wrong(self) -> Array:
        return self.wrong if self.seen.state is None else self.wrong & self.known

    @cached_property
    def present(self) -> Array:
        return self.seen.present

    @cached_property
    def errors(self) -> Array:
        """The dump less the golden values."""
        return self.values.astype(np.int64) - self.golden.astype(np.int64)

    @cached_property
    def limits(self) -> Range:
        """The least and the greatest value that the model can give."""
        return self.subject.model.chain.result.range

    @cached_property
    def at_limit(self) -> Array:
        found: Array = self.golden == self.limits.low
        found |= self.golden == self.limits.high
        return found

    @cached_property
    def for_fitting(self) -> Array:
        """Three values in four. Whatever is fitted to them is tested on the others."""
        return np.asarray(seeded.integers("fitted", Range(0, 3), self.golden.shape) > 0)


def _densest(counts: Array, size: int) -> slice:
    """The stretch of this size with the highest total."""
    size, totals = min(size, len(counts)), np.concatenate([[0], counts.cumsum()])
    start = int((totals[size:] - totals[:-size]).argmax())
    return slice(start, start + size)


def spread(mask: Array, count: int) -> Array:
    """Up to `count` of the places where a mask holds, in rising order, from all over it."""
    total = int(np.count_nonzero(mask))
    if total <= count:
        return np.flatnonzero(mask)
    ranks = np.arange(count) * total // count
    ranks += seeded.integers("spread", Range(0, total // count - 1), (count,))
    flat, found = mask.ravel(), []
    for start in range(0, len(flat), _BLOCK):
        numbers = np.flatnonzero(flat[start : start + _BLOCK])
        found.append(start + numbers[ranks[(ranks >= 0) & (ranks < len(numbers))]])
        ranks -= len(numbers)
    return np.concatenate(found)


def commonest(values: Array) -> tuple[int, int]:
    """The value that occurs most often, and how often."""
    kinds, counts = np.unique(values, return_counts=True)
    return int(kinds[counts.argmax()]), int(counts.max())
