"""The literal model's arithmetic: Python integers and Fractions, one value at a time.

It is written to be read against the manual, and shares no code with the engine or the ONNX graph.
"""

from collections.abc import Generator
from fractions import Fraction
from math import floor
from typing import NamedTuple

from refmodel.errors import CheckError
from refmodel.fixed import (
    SIGNIFICANT_BITS,
    Cast,
    NumberType,
    Overflow,
    Rounding,
    RoundingRule,
    Scaling,
)


class Read(NamedTuple):
    """A stored value taken from a tensor: a feature map's name, or `weights`, `bias`, `table`."""

    tensor: str
    at: tuple[int, ...] | None  # None for padding
    value: int


class Step(NamedTuple):
    """One thing that happens on the way to an output. `value` counts steps of 2**-fraction."""

    what: str
    value: int | Fraction
    fraction: int
    reads: tuple[Read, ...] = ()
    tap: tuple[int, ...] = ()  # channel, i, j


Steps = Generator[Step, None, int]
"""Yields the steps of a calculation, and returns its result."""


def result(steps: Steps) -> int:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return int(end.value)


def scaled(value: int | Fraction, places: int) -> int | Fraction:
    """value * 2**places"""
    return value * (1 << places) if places >= 0 else Fraction(value, 1 << -places)


def centred(stored: int, type: NumberType, zero_point: int) -> int:
    """The number of steps that a stored integer stands for."""
    if type.is_bipolar:
        return 1 if stored else -1
    return stored - zero_point


def round_to_integer(value: int | Fraction, mode: Rounding) -> int:
    down = floor(value)
    if down == value:
        return down
    up, twice_rest = down + 1, 2 * (value - down)
    inward, outward = (down, up) if value > 0 else (up, down)
    even, odd = (up, down) if down % 2 else (down, up)
    if mode.startswith("half_") and twice_rest != 1:
        return up if twice_rest > 1 else down
    match mode:
        case Rounding.FLOOR | Rounding.HALF_DOWN:
            return down
        case Rounding.CEIL | Rounding.HALF_UP:
            return up
        case Rounding.TOWARD_ZERO | Rounding.HALF_TOWARD_ZERO:
            return inward
        case Rounding.AWAY_FROM_ZERO | Rounding.HALF_AWAY:
            return outward
        case Rounding.HALF_EVEN:
            return even
        case Rounding.TO_ODD | Rounding.HALF_ODD:
            return odd


def round_to_float(value: int | Fraction, significant_bits: int) -> Fraction:
    """The nearest binary floating-point number, ties to even."""
    if value == 0:
        return Fraction(0)
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    if abs(Fraction(value)) >= scaled(1, exponent):
        exponent += 1
    places = significant_bits - exponent
    return Fraction(scaled(round_to_integer(scaled(value, places), Rounding.HALF_EVEN), -places))


def float32(value: float | Fraction) -> Fraction:
    return round_to_float(Fraction(value), SIGNIFICANT_BITS[Scaling.FLOAT32])


def handle_overflow(value: int, cast: Cast) -> int:
    low, high = cast.type.range
    if cast.overflow is Overflow.SATURATE_SYMMETRIC:
        low = max(low, -high)
    if low <= value <= high:
        return value
    match cast.overflow:
        case Overflow.SATURATE | Overflow.SATURATE_SYMMETRIC:
            return low if value < low else high
        case Overflow.ZERO:
            return 0
        case Overflow.KEEP_SIGN if cast.type.signed:
            return value % (high + 1) + (low if value < 0 else 0)
        case Overflow.WRAP | Overflow.KEEP_SIGN:
            return (value - low) % (high - low + 1) + low
        case Overflow.ERROR:
            raise CheckError(f"{value} overflows {cast.type}")


def rounding(value: int | Fraction, fraction: int, mode: RoundingRule, dropped: int) -> Steps:
    """To a whole number of steps of 2**-fraction. `value` has `dropped` bits below those."""
    if isinstance(mode, Rounding):
        rounded = round_to_integer(value, mode)
    elif dropped > 0:
        rounded = floor(value + scaled(mode.add_negative if value < 0 else mode.add, -dropped))
    else:
        rounded = int(value)
    if rounded != value:
        yield Step(f"round {mode}", rounded, fraction)
    return rounded


def overflow(value: int, to: Cast) -> Steps:
    kept = handle_overflow(value, to)
    if kept != value:
        yield Step(f"{to.overflow} to {to.type}", kept, to.type.fraction)
    return kept


def cast(value: int, fraction: int, to: Cast) -> Steps:
    """Round to the type's binary point, then handle overflow."""
    point = to.type.fraction
    dropped = fraction - point
    rounded = yield from rounding(scaled(value, -dropped), point, to.rounding, dropped)
    return (yield from overflow(rounded, to))
