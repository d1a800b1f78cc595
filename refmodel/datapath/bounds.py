"""Limits on values. numpy and ONNX wrap silently, so both choose their integer types from these."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from refmodel.fixed import AddThenShift, Array, Cast, NumberType, Range, Rounding, RoundingRule

QUARTERS = 2
"""A value that is no binary fraction travels as floor(4 * value), made odd if that lost anything.

Every rounding mode takes such a number to the integer that it takes the value to.
"""


def carrier(magnitude: int) -> np.dtype[Any]:
    """The cheapest integer type for values up to this size."""
    return np.dtype(
        np.int32 if magnitude < 1 << 31 else np.int64 if magnitude < 1 << 63 else object
    )


def wide_enough(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """numpy makes floats of uint64 and a signed type, so Python integers must stand in for it."""
    return np.dtype(object) if dtype == np.uint64 else dtype


def per_channel(values: int | Iterable[int] | Array) -> Array:
    """Python integers that broadcast over [cases, channel, height, width]."""
    return np.array(values, dtype=object).reshape(-1, 1, 1)


def rounding_room(dropped: int, rule: RoundingRule | None) -> int:
    """The largest size of what a rounding adds before it drops this many bits."""
    if isinstance(rule, AddThenShift):
        return (1 << dropped) + max(abs(rule.add), abs(rule.add_negative))
    return 1 << dropped


def _added_by(rule: RoundingRule | None, dropped: Any) -> tuple[Any, Any]:
    """The least and the most that a rounding adds first. None stands for any named mode."""
    step = 1 << dropped
    if isinstance(rule, AddThenShift):
        rounds = np.minimum(step - 1, 1) if isinstance(step, np.ndarray) else min(step - 1, 1)
        return min(rule.add, rule.add_negative) * rounds, max(rule.add, rule.add_negative) * rounds
    below_half, half = (step - 1) // 2, step // 2
    match rule:
        case Rounding.FLOOR:
            return 0, 0
        case Rounding.CEIL:
            return step - 1, step - 1
        case Rounding.HALF_UP:
            return half, half
        case Rounding.HALF_DOWN:
            return below_half, below_half
    return (below_half, half) if rule and rule.startswith("half_") else (0, step - 1)


class Bounds(NamedTuple):
    """Limits on integers, as [channel, 1, 1] or [channel, 1, tap], and their binary point."""

    low: Array
    high: Array
    fraction: int

    @classmethod
    def between(cls, values: Range, fraction: int) -> Self:
        return cls(per_channel(values.low), per_channel(values.high), fraction)

    @classmethod
    def of(cls, type: NumberType) -> Self:
        return cls.between(type.range, type.fraction)

    @property
    def range(self) -> Range:
        if self.low.size == self.high.size == 1:  # most are, and a reduction takes far longer
            return Range(self.low.item(), self.high.item())
        return Range(int(self.low.min()), int(self.high.max()))

    @property
    def overall(self) -> "Bounds":
        """One pair of limits for all channels."""
        return Bounds.between(self.range, self.fraction)

    def at(self, fraction: int, rounding: RoundingRule | None = None) -> "Bounds":
        """After moving the binary point, with this rounding or any named one."""
        dropped = self.fraction - fraction
        if dropped == 0:
            return self
        if dropped < 0:
            return Bounds(self.low << -dropped, self.high << -dropped, fraction)
        return self.shifted(dropped, rounding)._replace(fraction=fraction)

    def shifted(self, dropped: int | Array, rounding: RoundingRule | None) -> "Bounds":
        """After a rounding shift right, which leaves the name of the binary point alone."""
        least, most = _added_by(rounding, dropped)
        return Bounds(self.low + least >> dropped, self.high + most >> dropped, self.fraction)

    def plus(self, other: "Bounds") -> "Bounds":
        return Bounds(self.low + other.low, self.high + other.high, self.fraction)

    def times(self, other: "Bounds") -> "Bounds":
        factors = (other.low,) if other.low is other.high else (other.low, other.high)
        low = high = self.low * other.low
        for corner in (end * factor for end in (self.low, self.high) for factor in factors):
            low, high = np.minimum(low, corner), np.maximum(high, corner)
        return Bounds(low, high, self.fraction + other.fraction)

    def joined(self, other: "Bounds") -> "Bounds":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Bounds(low, high, self.fraction)

    def with_zero(self) -> "Bounds":
        return Bounds(np.minimum(self.low, 0), np.maximum(self.high, 0), self.fraction)

    def clipped(self, low: int, high: int) -> "Bounds":
        ends = (np.minimum(np.maximum(end, low), high) for end in self[:2])
        return Bounds(next(ends), next(ends), self.fraction)

    def inside(self, values: Range) -> Array:
        fits: Array = (self.low >= values.low) & (self.high <= values.high)
        return fits

    def overflowed(self, cast: Cast) -> "Bounds":
        """After the cast's overflow rule."""
        if cast.range.covers(self.range):
            return self
        if cast.saturates:
            return self.clipped(*cast.range)
        fits = self.inside(cast.range)
        low, high = (np.broadcast_to(end, fits.shape).copy() for end in self[:2])
        low[~fits], high[~fits] = cast.range
        return Bounds(low, high, self.fraction)
