"""Choosing inputs so that their weighted sum is a given number."""

from itertools import combinations, islice
from math import gcd

import numpy as np

from refmodel.fixed import Array

_PAIRED = 48  # the values with the least weights, two of which mend the last error
_PAIRS = 600
_ONE_BY_ONE = 96  # values. More are moved together, and then only a few of them one by one
_MENDING = 16  # of those few: the lightest, and as many again with weights of all sizes
_SHARE_BITS = 28  # of the part of its room that each value takes
_LIMB_BITS = 16
_NUDGED = 4  # values, two of which are nudged
_NUDGES = np.array(sorted(range(-256, 257), key=abs))


def steer(
    weights: Array, values: Array, low: Array, high: Array, change: int, slack: int = 0
) -> Array:
    """Values from `low` to `high`, near the given ones, whose weighted sum is larger by `change`.

    It gets as close as it can, which may be short of the mark. An error up to `slack` will do.
    Many values are steered faster if they come in the order of their weights' sizes.
    """
    values, chosen = values.copy(), np.flatnonzero(weights)
    if len(chosen) > _ONE_BY_ONE and values.dtype == weights.dtype == np.int64:
        if abs(change) > _MENDING * int(abs(weights).max()):
            change = _move_together(weights, values, low, high, change)
        chosen = _menders(weights, (low < values) & (values < high))
    few = _Few(*(each[chosen].tolist() for each in (weights, values, low, high)))
    left = few.move_each(change)
    if abs(left) > slack and not (slack and few.nudge_two(left, slack)):
        few.move_two(left)
    values[chosen] = np.array(few.values, values.dtype)
    return values


def _move_together(weights: Array, values: Array, low: Array, high: Array, change: int) -> int:
    """Each value takes the same part of its room. Returns what is left of the change."""
    sign, sizes = 1 if change > 0 else -1, abs(weights)
    ways = np.sign(weights) * sign
    rooms = np.where(ways > 0, high - values, values - low) * abs(ways)
    reach = _dot(sizes, rooms)
    wanted = min(abs(change), reach)
    share = (wanted << _SHARE_BITS) // max(reach, 1)
    moves = (rooms >> _SHARE_BITS) * share + (rooms % (1 << _SHARE_BITS) * share >> _SHARE_BITS)
    # Those moves were rounded down, so as many as fit take one more step.
    has_room = moves < rooms
    moves += has_room & ((sizes * has_room).cumsum() <= wanted - _dot(sizes, moves))
    values += moves * ways
    return change - sign * _dot(sizes, moves)


def _dot(a: Array, b: Array) -> int:
    """Of numbers that are not negative."""
    largest = int(a.max())
    if largest * int(b.max()) * len(a) < 1 << 63:
        return int(a @ b)
    if largest >> _LIMB_BITS:
        return (_dot(a >> _LIMB_BITS, b) << _LIMB_BITS) + _dot(a % (1 << _LIMB_BITS), b)
    return int(a.astype(object) @ b)


def _menders(weights: Array, has_room: Array) -> Array:
    """The lightest values and a spread of the others, at best with room on both sides."""
    is_free = weights != 0
    if np.count_nonzero(is_free & has_room) >= 2 * _MENDING:
        is_free &= has_room
    free = np.flatnonzero(is_free)
    by_size = free[np.argsort(abs(weights[free]), kind="stable")]
    return np.concatenate([by_size[:_MENDING], by_size[_MENDING :: len(free) // _MENDING]])


class _Few:
    """Values that are moved as Python integers. No weight is zero."""

    def __init__(self, weights: list[int], values: list[int], low: list[int], high: list[int]):
        self._weights, self.values, self._low, self._high = weights, values, low, high
        self._heaviest_first = sorted(range(len(weights)), key=lambda n: -abs(weights[n]))

    def move_each(self, change: int) -> int:
        """Each takes its share of what remains, so small weights mend the large ones' errors.

        Returns what is left to mend, which is nothing if the change is out of reach.
        """
        weights, values, low, high = self._weights, self.values, self._low, self._high
        rooms = [
            ((high if (weights[n] > 0) == (change > 0) else low)[n] - values[n]) * weights[n]
            for n in self._heaviest_first
        ]
        left = sum(rooms)
        is_in_reach = abs(change) <= abs(left)
        for n, room in zip(self._heaviest_first, rooms, strict=True):
            share, left = change * room // left if left else change, left - room
            nearest = values[n] + (2 * share + weights[n]) // (2 * weights[n])
            moved = min(max(nearest, low[n]), high[n])
            change, values[n] = change - (moved - values[n]) * weights[n], moved
        return change if is_in_reach else 0

    def nudge_two(self, change: int, slack: int) -> bool:
        """Whether small moves of two of the lightest come near enough. Exact ones may be large,
        and overflow an accumulator that rounds."""
        weights, lightest = self._weights, self._heaviest_first[::-1][:_NUDGED]
        if max(abs(change), abs(weights[lightest[-1]]) * len(_NUDGES)) >> 60:
            return False
        for a, b in combinations(lightest, 2):
            rest = change - _NUDGES * weights[a]
            others = (2 * rest + weights[b]) // (2 * weights[b])
            for n in np.flatnonzero(abs(rest - others * weights[b]) <= slack)[:2]:
                if self._moved(a, int(_NUDGES[n]), b, int(others[n])):
                    return True
        return False

    def move_two(self, change: int) -> None:
        """Two of the lightest make up the change exactly, if any can."""
        lightest = self._heaviest_first[::-1][:_PAIRED]
        if change % gcd(*(self._weights[n] for n in lightest)):
            return
        for a, b in islice(combinations(lightest, 2), _PAIRS):
            if self._solved(a, b, change):
                return

    def _solved(self, a: int, b: int, change: int) -> bool:
        first, second = self._weights[a], self._weights[b]
        common = gcd(first, second)
        if change % common:
            return False
        period = abs(second) // common
        x = change // common * pow(first // common, -1, period) % period
        y, step = (change - first * x) // second, first * period // second
        return self._moved(a, x, b, y) or self._moved(a, x - period, b, y + step)

    def _moved(self, a: int, move_a: int, b: int, move_b: int) -> bool:
        """Moves both, if both have the room."""
        x, y = self.values[a] + move_a, self.values[b] + move_b
        fits = self._low[a] <= x <= self._high[a] and self._low[b] <= y <= self._high[b]
        if fits:
            self.values[a], self.values[b] = x, y
        return fits
