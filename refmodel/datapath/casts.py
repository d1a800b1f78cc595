"""Rounding and overflow on arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refmodel.datapath.bounds import carrier
from refmodel.errors import CheckError
from refmodel.fixed import (
    AddThenShift,
    Array,
    Cast,
    NumberType,
    Overflow,
    Range,
    Rounding,
    RoundingRule,
)

FLOOR, CEIL, TOWARD_ZERO, AWAY_FROM_ZERO, HALF_UP = range(5)
HALF_DOWN, HALF_AWAY, HALF_TOWARD_ZERO, HALF_EVEN, TO_ODD, HALF_ODD = range(5, 11)
KEEP, SATURATE, WRAP, ZERO, KEEP_SIGN = range(5)

ROUNDING_CODES: dict[RoundingRule, int] = {mode: code for code, mode in enumerate(Rounding)}


def overflow_code(cast: Cast) -> int:
    if cast.saturates:
        return SATURATE
    if cast.overflow is Overflow.ZERO:
        return ZERO
    return KEEP_SIGN if cast.overflow is Overflow.KEEP_SIGN and cast.type.signed else WRAP


def nudge(values: Any, floor: Any, half: Any, mode: int) -> Any:
    """Add what makes a shift right round by `mode`. `half` is half of the step that it leaves.

    `floor` is the values after that shift; only HALF_EVEN and HALF_ODD look at it.
    """
    if mode == FLOOR:
        return values
    if mode == HALF_UP:
        return values + half
    if mode == HALF_DOWN:
        return values + (half - 1)
    if mode == HALF_AWAY:
        return values + half - (values < 0)
    if mode == HALF_TOWARD_ZERO:
        return values + (half - 1) + (values < 0)
    if mode == HALF_EVEN:
        return values + (half - 1) + (floor & 1)
    if mode == HALF_ODD:
        return values + half - (floor & 1)
    dropped = 2 * half - 1
    if mode == CEIL:
        return values + dropped
    if mode == TOWARD_ZERO:
        return values + (values < 0) * dropped
    if mode == AWAY_FROM_ZERO:
        return values + (values >= 0) * dropped
    return values | ((values & dropped) + dropped)  # TO_ODD: the carry is the sticky bit


def limit(values: Any, low: Any, high: Any, mode: int) -> Any:
    """Bring values into low..high."""
    if mode == SATURATE:
        return np.minimum(np.maximum(values, low), high)
    if mode == WRAP:
        return ((values - low) & (high - low)) + low
    if mode == ZERO:
        return values * ((values >= low) & (values <= high))
    if mode == KEEP_SIGN:
        return (values & high) + (values < 0) * low
    return values


def add_saturating(sums: Any, terms: Any, low: Any, high: Any) -> Any:
    """Add and saturate with no value outside low..high on the way, for sums with no spare bit."""
    zero = low ^ low
    floor, ceiling = low - np.minimum(terms, zero), high - np.maximum(terms, zero)
    return np.minimum(np.maximum(sums, floor), ceiling) + terms


def constant(values: int | Array, dtype: np.dtype[Any]) -> Array:
    """A constant in the carrier's own type. It is an array, since numpy narrows bare integers."""
    return np.array(values, dtype, ndmin=1)


def shift_right(values: Array, shift: Array, mode: RoundingRule) -> Array:
    """values / 2**shift, rounded. Each shift is at least 1, and has the type of `values`."""
    if isinstance(mode, AddThenShift):
        usual, negative = (constant(n, values.dtype) for n in (mode.add, mode.add_negative))
        nudged = values + np.where(values < 0, negative, usual)
    else:
        floor = values >> shift if mode in (Rounding.HALF_EVEN, Rounding.HALF_ODD) else values
        nudged = nudge(values, floor, 1 << (shift - 1), ROUNDING_CODES[mode])
    rounded: Array = nudged >> shift
    return rounded


def move_point(values: Array, places: int, mode: RoundingRule) -> Array:
    """values * 2**places, rounded."""
    if places < 0:
        return shift_right(values, constant(-places, values.dtype), mode)
    return values << places if places else values


def quotient_quarters(values: Array, divisor: Array) -> Array:
    """values / divisor, in the QUARTERS that round as the exact quotient does."""
    quarters = (values << 2) // divisor
    sticky: Array = quarters | (quarters * divisor != values << 2)
    return sticky


def float_quarters(values: Array, dtype: np.dtype[Any]) -> Array:
    """Floats, in the QUARTERS that round as they do."""
    exact = values * 4
    quarters = np.floor(exact)
    whole = np.frompyfunc(int, 1, 1)(quarters) if dtype.hasobject else quarters.astype(dtype)
    sticky: Array = whole | (quarters != exact)
    return sticky


def overflow_rule(cast: Cast | None, dtype: np.dtype[Any], what: str) -> Callable[[Array], Array]:
    """The cast's overflow rule for arrays of one type. `what` names them in an error."""
    if cast is None:
        return lambda values: values
    if cast.overflow is Overflow.ERROR:
        return partial(_require_in_range, cast, what)
    low, high, mode = (*(constant(end, dtype) for end in cast.range), overflow_code(cast))
    return lambda values: limit(values, low, high, mode)


def wrap(values: Array, type: NumberType) -> Array:
    """The low bits of each value, read as `type`."""
    dtype = carrier(Range.of(values).magnitude + (1 << type.bits))
    return overflow_rule(Cast(type, overflow=Overflow.WRAP), dtype, "")(values.astype(dtype))


def _require_in_range(cast: Cast, what: str, values: Array) -> Array:
    for worst in (int(values.max()), int(values.min())):
        if not cast.range.low <= worst <= cast.range.high:
            raise CheckError(
                f"the {what} reaches {worst}, outside {cast.type} ({cast.range}), and its overflow "
                'is "error"; widen the type, choose another overflow rule, or use smaller inputs'
            )
    return values
