"""Number types, and the names of rounding and overflow modes. Descriptions only: no casts."""

import re
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from refmodel import limits
from refmodel.errors import InputError, unknown_name
from refmodel.type_names import read_type_name

Array = NDArray[Any]
"""Integers of any numpy type, or Python integers (dtype object) where 64 bits are too few."""


class Range(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(int(values.min()), int(values.max()))

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def signed_bits(self) -> int:
        """The width of the narrowest two's complement word that holds the range."""
        return max(~self.low, self.high, 0).bit_length() + 1

    def covers(self, other: "Range") -> bool:
        return self.low <= other.low and other.high <= self.high

    def joined(self, other: "Range | None") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high)) if other else self

    def moved(self, offset: int) -> "Range":
        return Range(self.low + offset, self.high + offset)

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"


@dataclass(frozen=True)
class NumberType:
    """A stored integer n of `bits` bits stands for n / 2**fraction."""

    signed: bool
    bits: int
    fraction: int = 0
    is_bipolar: bool = False
    """One bit, in which 1 stands for +1 and 0 for -1."""

    @classmethod
    def parse(cls, text: str) -> "NumberType":
        if text.strip().lower() == "bipolar":
            return BIPOLAR
        signed, bits, fraction, _, _ = read_type_name(text)
        if bits < 1:
            raise InputError(f"type {text!r} has {bits} bits; it needs at least one")
        limits.require(f"the width of {text!r}", bits, limits.SUM_BITS, "use a narrower type")
        limits.require(
            f"the fraction count of {text!r}", abs(fraction), limits.SUM_BITS, "move the point less"
        )
        return cls(signed, bits, fraction)

    @classmethod
    def holding(cls, values: Range, fraction: int = 0) -> Self:
        """The narrowest type with these stored values."""
        if values.low < 0:
            return cls(True, values.signed_bits, fraction)
        return cls(False, max(values.high.bit_length(), 1), fraction)

    @property
    def range(self) -> Range:
        if self.signed:
            return Range(-(1 << self.bits - 1), (1 << self.bits - 1) - 1)
        return Range(0, (1 << self.bits) - 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest numpy type that stores it."""
        size = next((n for n in (1, 2, 4, 8) if self.bits <= 8 * n), None)
        return np.dtype(f"{'i' if self.signed else 'u'}{size}" if size else object)

    def real(self, stored: int) -> str:
        """The number that `stored` stands for, in decimal, with no digit lost."""
        if self.is_bipolar:
            return str(2 * int(stored) - 1)
        if self.fraction <= 0:
            return str(int(stored) << -self.fraction)
        digits = Decimal(f"{int(stored) * 5**self.fraction}e-{self.fraction}")
        return f"{digits:f}".rstrip("0").removesuffix(".")

    def __str__(self) -> str:
        if self.is_bipolar:
            return "bipolar"
        point = f"f{self.fraction}" if self.fraction else ""
        return f"{'s' if self.signed else 'u'}{self.bits}{point}"


BIPOLAR = NumberType(False, 1, is_bipolar=True)


class Rounding(StrEnum):
    FLOOR = "floor"
    CEIL = "ceil"
    TOWARD_ZERO = "toward_zero"
    AWAY_FROM_ZERO = "away_from_zero"
    HALF_UP = "half_up"
    HALF_DOWN = "half_down"
    HALF_AWAY = "half_away"
    HALF_TOWARD_ZERO = "half_toward_zero"
    HALF_EVEN = "half_even"
    TO_ODD = "to_odd"
    HALF_ODD = "half_odd"

    @property
    def is_blind(self) -> bool:
        """Whether it looks only at the dropped bits, and not at the sign or the last kept bit."""
        return self in (Rounding.FLOOR, Rounding.CEIL, Rounding.HALF_UP, Rounding.HALF_DOWN)

    @property
    def sees_sign(self) -> bool:
        by_parity = (Rounding.HALF_EVEN, Rounding.TO_ODD, Rounding.HALF_ODD)
        return not self.is_blind and self not in by_parity

    @classmethod
    def parse(cls, text: str) -> "Rounding":
        name = "half_up" if text == "Nearest" else _plain(text)  # MATLAB's, as MATLAB spells it
        if name in _AMBIGUOUS_ROUNDINGS:
            raise InputError(f"rounding {text!r} is ambiguous; write {_AMBIGUOUS_ROUNDINGS[name]}")
        try:
            return cls(_ROUNDING_ALIASES.get(name, name))
        except ValueError:
            raise unknown_name("rounding", text, map(str, cls)) from None


@dataclass(frozen=True)
class AddThenShift:
    """Rounding as RTL writes it. Where no bits are dropped, nothing is added."""

    add: int
    add_negative: int
    """What is added to a negative value instead."""

    @property
    def is_blind(self) -> bool:
        return self.add == self.add_negative

    @property
    def sees_sign(self) -> bool:
        return not self.is_blind

    def __str__(self) -> str:
        negative = "" if self.is_blind else f",add_negative={self.add_negative}"
        return f"{{add={self.add}{negative}}}"


RoundingRule = Rounding | AddThenShift


class Overflow(StrEnum):
    SATURATE = "saturate"
    SATURATE_SYMMETRIC = "saturate_symmetric"
    WRAP = "wrap"
    ZERO = "zero"
    KEEP_SIGN = "keep_sign"
    ERROR = "error"

    @classmethod
    def parse(cls, text: str) -> "Overflow":
        name = _plain(text)
        try:
            return cls(_OVERFLOW_ALIASES.get(name, name))
        except ValueError:
            raise unknown_name("overflow", text, map(str, cls)) from None


class Scaling(StrEnum):
    """How a sum is multiplied by `multiplier / 2**shift`."""

    ONCE = "once"  # the exact product is rounded once
    TWICE = "twice"  # gemmlowp: 31 bits are dropped with ties up, then the rest by `rounding`
    FLOAT32 = "float32"  # the sum and then the product are first rounded to 24 significant bits
    FLOAT64 = "float64"  # the same with 53


SIGNIFICANT_BITS = {Scaling.FLOAT32: 24, Scaling.FLOAT64: 53}


@dataclass(frozen=True)
class Cast:
    """Round to the type's binary point, then handle overflow."""

    type: NumberType
    rounding: RoundingRule = Rounding.HALF_UP
    overflow: Overflow = Overflow.SATURATE

    @property
    def range(self) -> Range:
        """The values that pass through the overflow rule unchanged."""
        low, high = self.type.range
        symmetric = self.overflow is Overflow.SATURATE_SYMMETRIC and self.type.signed
        return Range(-high if symmetric else low, high)

    @property
    def saturates(self) -> bool:
        return self.overflow in (Overflow.SATURATE, Overflow.SATURATE_SYMMETRIC, Overflow.ERROR)

    def __str__(self) -> str:
        return f"{self.type} {self.rounding} {self.overflow}"


@dataclass(frozen=True)
class MapSpec:
    """One case of a feature map."""

    shape: tuple[int, int, int]
    type: NumberType
    zero_point: int = 0

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    def real(self, stored: int) -> str:
        return self.type.real(stored - self.zero_point)

    def __str__(self) -> str:
        zero = f" zero point {self.zero_point}" if self.zero_point else ""
        return f"{'x'.join(map(str, self.shape))} {self.type}{zero}"


def _plain(text: str) -> str:
    """A mode's name in lower case, with the three HLS libraries under one prefix."""
    return re.sub(r"^(ac|sc)_", "ap_", re.sub(r"[\s-]+", "_", text.strip().lower()))


_NEAREST = (
    "half_up (add a half, then shift), half_away (C's round, MATLAB's Round) "
    "or half_even (IEEE, VHDL's fixed_round)"
)
_TRUNCATE = "floor (drop the low bits, as >>> does) or toward_zero (as C's division does)"
_AMBIGUOUS_ROUNDINGS = {
    "round": _NEAREST,
    "nearest": _NEAREST,
    "truncate": _TRUNCATE,
    "trunc": _TRUNCATE,
}
_ROUNDING_ALIASES = {
    "ap_trn": "floor",
    "ap_trn_zero": "toward_zero",
    "ap_rnd": "half_up",
    "ap_rnd_zero": "half_toward_zero",
    "ap_rnd_min_inf": "half_down",
    "ap_rnd_inf": "half_away",
    "ap_rnd_conv": "half_even",
    "ap_rnd_conv_odd": "half_odd",
    "fixed_truncate": "floor",
    "fixed_round": "half_even",
    "ceiling": "ceil",
    "convergent": "half_even",
    "zero": "toward_zero",
}
_OVERFLOW_ALIASES = {
    "ap_sat": "saturate",
    "ap_sat_sym": "saturate_symmetric",
    "ap_sat_zero": "zero",
    "ap_wrap": "wrap",
    "fixed_saturate": "saturate",
    "fixed_wrap": "wrap",
}
