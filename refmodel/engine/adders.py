"""The adders of one level of a sum."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from refmodel.datapath import Bounds, Chain, Level, carrier, casts
from refmodel.datapath.bounds import rounding_room
from refmodel.datapath.sum_bounds import LevelBounds
from refmodel.fixed import Array, Cast, Overflow, Range, Rounding

_SATURATING = (Overflow.SATURATE, Overflow.SATURATE_SYMMETRIC)


class Accumulator:
    """acc = cast(acc + term), across many outputs at once."""

    def __init__(
        self,
        rule: Cast | None,
        fraction: int,
        held: Range,
        given: Iterable[tuple[int, int]],
        reloaded: Range | None = None,
    ) -> None:
        """`held` covers the sums if nothing overflows. `given` has the size and the binary point
        of each kind of term. `reloaded` is what a spill may put in place of a sum."""
        self.fraction = fraction
        self.limit = rule if rule and not rule.range.covers(held) else None
        self._rounding = rule.rounding if rule else Rounding.FLOOR  # none drops no bits
        # A blind rounding can round each term before it is added, which needs fewer bits.
        self.is_blind = self._rounding.is_blind
        self.dtype, self.is_full = self._carrier(held, list(given), reloaded)
        """`is_full` says that the accumulator has all of the type's bits."""
        self._limited = casts.overflow_rule(self.limit, self.dtype, "accumulator")

    def _carrier(
        self, held: Range, given: list[tuple[int, int]], reloaded: Range | None
    ) -> tuple[np.dtype[Any], bool]:
        point = max(self.fraction, *(fraction for _, fraction in given))
        dropped, limit = point - self.fraction, self.limit
        term = max(size << point - fraction for size, fraction in given)
        term += rounding_room(dropped, self._rounding)
        # A block of terms may be summed before it is added, and a wrap takes one more bit.
        kept = (limit.range if limit else held).joined(reloaded)
        size = kept.magnitude
        if not (limit and limit.saturates):
            size *= 2
        rounded = (term >> dropped) + rounding_room(0, self._rounding)
        roomy = carrier(max(term, size + rounded if self.is_blind else (size << dropped) + term))
        if roomy.hasobject and limit and limit.overflow in _SATURATING and self.is_blind:
            full = carrier(max(term, limit.range.high))
            if not full.hasobject and rounded < limit.range.high and kept == limit.range:
                return np.dtype(np.int64), True
        return roomy, False

    def add(self, sums: Array, term: Array, fraction: int) -> Array:
        term, dropped = term.astype(self.dtype, copy=False), fraction - self.fraction
        if self.is_blind or dropped <= 0:
            return self._plus(sums, self._aligned(term, fraction))
        return self._limited(self._aligned((sums << dropped) + term, fraction))

    def add_all(self, sums: Array, terms: Array, fraction: int) -> Array:
        """The terms lie along the first axis."""
        terms = terms.astype(self.dtype, copy=False)
        if not self.is_blind and fraction > self.fraction:
            for term in terms:
                sums = self.add(sums, term, fraction)
            return sums
        terms = self._aligned(terms, fraction)
        if self.limit is None:
            total: Array = sums + terms.sum(0, self.dtype)
            return total
        for term in terms:
            sums = self._plus(sums, term)
        return sums

    def _aligned(self, terms: Array, fraction: int) -> Array:
        return casts.move_point(terms, self.fraction - fraction, self._rounding)

    def _plus(self, sums: Array, term: Array) -> Array:
        if self.limit and self.is_full:
            ends = (casts.constant(end, self.dtype) for end in self.limit.range)
            total: Array = casts.add_saturating(sums, term, *ends)
            return total
        return self._limited(sums + term)


class InnerLevel:
    """Turns [sum, slot, depth, window] into [sum, depth, window]."""

    def __init__(self, level: Level, bounds: LevelBounds) -> None:
        cast, self._bounds = level.cast, bounds
        self._is_tree = level.is_tree and cast is not None
        given = (bounds.added.magnitude, bounds.fraction)
        fraction = cast.type.fraction if cast else bounds.fraction
        self._chain = Accumulator(cast, fraction, bounds.held, [given])
        self.only_adds = self._chain.limit is None and fraction == bounds.fraction
        if cast and self._is_tree:
            pairs = Range(2 * bounds.added.low, 2 * bounds.added.high)
            self._first_rank = Chain(level.each, Bounds.between(pairs, bounds.fraction))
            self._later_ranks = Chain(level.each, Bounds.between(bounds.held, fraction))

    def __call__(self, slots: Array) -> Array:
        if self._is_tree:
            return self.finished(self._tree(slots))
        start = np.zeros(slots[:, 0].shape, self._chain.dtype)
        return self.finished(
            self._chain.add_all(start, slots.swapaxes(0, 1), self._bounds.fraction)
        )

    def of(self, slots: list[Array]) -> Array:
        """One sum, of values that need not be arrays."""
        if not self._is_tree:
            total = np.zeros(1, self._chain.dtype)
            for slot in slots:
                total = self._chain.add(total, slot, self._bounds.fraction)
            return self._bounds.after(total)
        zero, rank = np.zeros(1, slots[0].dtype), self._first_rank
        slots = slots + [zero] * (_leaves(len(slots)) - len(slots))
        while len(slots) > 1:
            slots = [_added(rank, a, b) for a, b in zip(slots[0::2], slots[1::2], strict=True)]
            rank = self._later_ranks
        return self._bounds.after(slots[0])

    def finished(self, sums: Array) -> Array:
        return self._bounds.after(sums[:, :, None])[:, :, 0]

    def _tree(self, slots: Array) -> Array:
        width, rank = slots.shape[1], self._first_rank
        spare = _leaves(width) - width
        if spare:
            zeros = np.zeros((len(slots), spare, *slots.shape[2:]), slots.dtype)
            slots = np.concatenate([slots, zeros], axis=1)
        while slots.shape[1] > 1:
            slots = _added(rank, slots[:, 0::2], slots[:, 1::2])
            rank = self._later_ranks
        return slots[:, 0]


def _leaves(width: int) -> int:
    return max(1 << (width - 1).bit_length(), 2)


def _added(rank: Chain, a: Array, b: Array) -> Array:
    dtype = carrier(rank.bounds[0].range.magnitude)
    return rank(np.add(a, b, dtype=dtype, casting="unsafe"))
