"""A run of whole cases of a dump, with their golden maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from refmodel import seeded
from refmodel.diagnosis.evidence import ABSENT, KNOWN, Mismatch, Seen
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.subject import Subject
from refmodel.fixed import Array, Range
from refmodel.network import Maps
from refmodel.order import Order

_MOST_VALUES = 1 << 20  # of any one map; a single case may be larger
_MOST_PRODUCTS = 1 << 27
_LARGE = 1 << 22  # values, beyond which only the cheapest methods run


@dataclass(frozen=True, eq=False)
class Sample:
    mismatch: Mismatch
    circuit: Sequence[Subject]
    loop_order: Order
    first: int
    """The number of its first case."""
    maps: Maps
    seen: Seen

    @classmethod
    def of(cls, mismatch: Mismatch, circuit: Sequence[Subject], loop_order: Order) -> Self:
        """All the cases or, if they are too many, some from just before the first wrong one."""
        network = mismatch.network
        size = max(spec.size for spec in network.specs.values())
        work = sum(prod(layer.nest.shape) for layer in network.layers if layer.nest)
        count = min(_MOST_VALUES // size, _MOST_PRODUCTS // max(work, 1))
        count = min(max(count, 2 if 2 * size <= _LARGE else 1), mismatch.cases)
        first = min(max(mismatch.wrong_cases[0] - (count > 1), 0), mismatch.cases - count)
        parts, start = [], 0
        for maps in mismatch.batches():
            wanted = slice(max(first - start, 0), first + count - start)
            start += len(maps[mismatch.target])
            if start > first:
                parts.append({name: values[wanted] for name, values in maps.items()})
            if start >= first + count:
                break
        maps = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        seen = mismatch.seen(Arrangement.of(mismatch.storage), first, count)
        return cls(mismatch, circuit, loop_order, first, maps, seen)

    @cached_property
    def subject(self) -> Subject:
        """The node whose results were dumped."""
        return next(each for each in self.circuit if each.name == self.mismatch.target)

    @property
    def golden(self) -> Array:
        return self.maps[self.mismatch.target]

    @property
    def values(self) -> Array:
        return self.seen.values

    @property
    def is_large(self) -> bool:
        return self.golden.size > _LARGE

    @property
    def is_whole(self) -> bool:
        return len(self.golden) == self.mismatch.cases

    @cached_property
    def wrong(self) -> Array:
        return self.seen.wrong(self.golden)

    @cached_property
    def count(self) -> int:
        """Of the wrong values."""
        return int(np.count_nonzero(self.wrong))

    @cached_property
    def known(self) -> Array:
        return np.asarray(self.seen.state == KNOWN)

    @cached_property
    def present(self) -> Array:
        return np.asarray(self.seen.state != ABSENT)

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
        return np.asarray((self.golden == self.limits.low) | (self.golden == self.limits.high))

    @cached_property
    def for_fitting(self) -> Array:
        """Three values in four. Whatever is fitted to them is tested on the others."""
        return np.asarray(seeded.integers("fitted", Range(0, 3), self.golden.shape) > 0)


def spread(mask: Array, count: int) -> Array:
    """Up to `count` of the places where a mask holds, in rising order, from all over it."""
    numbers = np.flatnonzero(mask)
    if len(numbers) <= count:
        return numbers
    starts = np.arange(count) * len(numbers) // count
    return np.asarray(
        numbers[starts + seeded.integers("spread", Range(0, len(numbers) // count - 1), (count,))]
    )


def commonest(values: Array) -> tuple[int, int]:
    """The value that occurs most often, and how often."""
    kinds, counts = np.unique(values, return_counts=True)
    return int(kinds[counts.argmax()]), int(counts.max())
