"""What to sample from a waveform, and what comes back. Descriptions only."""

import re
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor
from typing import NamedTuple

from refmodel.errors import InputError, unknown_name
from refmodel.fixed import Array

EDGES = ("rising", "falling")

_EXPONENTS = {"s": 0, "ms": -3, "us": -6, "µs": -6, "ns": -9, "ps": -12, "fs": -15}
_TIME = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*([a-zµ]*)")
_LAST_TIME = (1 << 64) - 1


class Timescale(NamedTuple):
    """One unit of a file's time is `factor` of `unit`. The unit is empty if the file has none."""

    factor: int = 1
    unit: str = ""

    def words(self, time: int) -> str:
        """In the file's units and then, unless that says no more, in the largest whole unit."""
        if self.unit not in _EXPONENTS:
            return str(time)
        count, exponent = time * self.factor, _EXPONENTS[self.unit]
        while count and count % 1000 == 0 and exponent < _EXPONENTS["ns"]:
            count, exponent = count // 1000, exponent + 3
        unit = next(name for name, own in _EXPONENTS.items() if own == exponent)
        return f"{time} {unit}" if count == time else f"{time} ({count} {unit})"

    def span(self, text: str | None) -> tuple[int, int]:
        """The first and the last time of `FROM:TO`, in the file's units."""
        if text is None:
            return 0, _LAST_TIME
        ends = text.split(":")
        if len(ends) != 2:
            raise InputError(f"--time is {text!r}; write FROM:TO, such as 100ns:2us or 5000:")
        start = self._parsed(ends[0]) if ends[0].strip() else 0
        stop = self._parsed(ends[1]) if ends[1].strip() else _LAST_TIME
        if stop < start:
            raise InputError(f"--time {text} ends before it starts; write FROM:TO")
        return min(ceil(start), _LAST_TIME), min(floor(stop), _LAST_TIME)

    def _parsed(self, text: str) -> Fraction:
        found = _TIME.fullmatch(text.strip().lower())
        if not found:
            raise InputError(f"--time has {text!r}; write a time such as 5000 or 2.5us")
        number, unit = Fraction(found[1]), found[2]
        if not unit:
            return number
        if unit not in _EXPONENTS:
            raise unknown_name("unit of time", unit, _EXPONENTS)
        if self.unit not in _EXPONENTS:
            raise InputError(f"it has no timescale, so write --time without the {unit}")
        return number * Fraction(10) ** (_EXPONENTS[unit] - _EXPONENTS[self.unit]) / self.factor


@dataclass(frozen=True)
class Probe:
    """A bus, and the signals that say at which clock edges it counts."""

    signal: str
    """Names with commas between, the most significant first. Each may end in [HIGH:LOW]."""
    valid: str | None = None
    """Names with commas between. One that starts with ! or ~ is active low."""
    is_register: bool = False
    """Whether to sample, too, what each such edge leaves in it."""

    @property
    def options(self) -> tuple[str, str]:
        """By which the user gave `signal` and `valid`."""
        return ("--accumulator", "--enable") if self.is_register else ("--signal", "--valid")


@dataclass(frozen=True)
class Request:
    probes: tuple[Probe, ...]
    clock: str | None
    edge: str = "rising"
    time: str | None = None
    word_bits: int = 0
    """The width of the buses to list, if there is no probe."""

    def __post_init__(self) -> None:
        if self.edge not in EDGES:
            raise unknown_name("edge", self.edge, EDGES)


class Values(NamedTuple):
    """Words as rows of 64-bit limbs, the least significant first."""

    bits: Array
    unknown: Array | None


class Shown(NamedTuple):
    """A variable, as a viewer needs it."""

    name: str
    width: int
    is_integer: bool


@dataclass(frozen=True)
class Sampled:
    """A probe's bus just before each of its edges."""

    name: str
    width: int
    times: Array
    values: Values
    after: Values | None
    """Of a register: just before the next edge."""
    in_doubt: Array
    """The samples at which a valid was unknown. All their bits are unknown too."""
    edges: int
    """Of the clock, valid or not."""
    format: str
    """VCD, FST or GHW."""
    timescale: Timescale
    variables: tuple[Shown, ...]
    """The clock, the valids and the bus."""
