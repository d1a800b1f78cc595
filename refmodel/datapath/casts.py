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


def _nudged(values: Array, shift: Array, mode: Rounding) -> Any:
    """With what makes a shift right round by `mode` added."""
    half = 1 << shift - 1
    dropped = 2 * half - 1
    match mode:
        case Rounding.FLOOR:
            return values
        case Rounding.HALF_UP:
            return values + half
        case Rounding.HALF_DOWN:
            return values + (half - 1)
        case Rounding.HALF_AWAY:
            return values + half - (values < 0)
        case Rounding.HALF_TOWARD_ZERO:
            return values + (half - 1) + (values < 0)
        case Rounding.HALF_EVEN:
            return values + (half - 1) + (values >> shift & 1)
        case Rounding.HALF_ODD:
            return values + half - (values >> shift & 1)
        case Rounding.CEIL:
            return values + dropped
        case Rounding.TOWARD_ZERO:
            return values + (values < 0) * dropped
        case Rounding.AWAY_FROM_ZERO:
            return values + (values >= 0) * dropped
        case Rounding.TO_ODD:
            return values | ((values & dropped) + dropped)  # the carry is the sticky bit


def wraps(cast: Cast) -> bool:
    """An unsigned type has no sign to keep."""
    keeps_no_sign = cast.overflow is Overflow.KEEP_SIGN and not cast.type.signed
    return cast.overflow is Overflow.WRAP or keeps_no_sign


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
        nudged = _nudged(values, shift, mode)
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
    low, high = (constant(end, dtype) for end in cast.range)
    if cast.saturates:
        return lambda values: np.minimum(np.maximum(values, low), high)
    if wraps(cast):
        return lambda values: ((values - low) & (high - low)) + low
    if cast.overflow is Overflow.ZERO:
        return lambda values: values * ((values >= low) & (values <= high))
    return lambda values: (values & high) + (values < 0) * low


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
