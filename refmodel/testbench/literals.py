"""Values as SystemVerilog, VHDL and make spell them."""

import os

from refmodel.errors import InputError
from refmodel.fixed import Overflow, Range, Rounding
from refmodel.order import Order
from refmodel.testbench.files import Digit, digits
from refmodel.testbench.parameters import Value

_INTEGER = Range(-(1 << 31) + 1, (1 << 31) - 1)


def fits_integer(value: int) -> bool:
    return _INTEGER.low <= value <= _INTEGER.high


def mode(value: Rounding | Overflow) -> str:
    return f"{'ROUND' if isinstance(value, Rounding) else 'OVERFLOW'}_{value.name}"


def sv(value: Value) -> str:
    if isinstance(value, Rounding | Overflow):
        return mode(value)
    if isinstance(value, Order):
        terms = [f"{{32'd{d.axis}, 32'd{d.divisor}, 32'd{d.extent}}}" for d in digits(value)]
        return f"{{{', '.join(terms)}}} /* {value} */" if terms else "0"
    if isinstance(value, str):
        escaped = (chr(b) if _is_plain(b) else f"\\{b:03o}" for b in os.fsencode(value))
        return f'"{"".join(escaped)}"'
    sign = "-" if value < 0 else ""
    return f"{value:d}" if fits_integer(value) else f"{sign}66'sd{abs(value)}"


def vhdl(value: Value) -> str:
    """What follows the colon in a constant's declaration."""
    if isinstance(value, Rounding | Overflow):
        return f"{'rounding' if isinstance(value, Rounding) else 'overflow'}_t := {mode(value)}"
    if isinstance(value, Order):
        terms = [digit[:3] for digit in digits(value)] or [(0, 1, 1)]
        listed = ", ".join(f"{n} => {term}" for n, term in enumerate(terms))
        return f"order_t := ({listed}) /* {value} */"
    if isinstance(value, bool):
        return f"boolean := {str(value).lower()}"
    if isinstance(value, int) and fits_integer(value):
        return f"integer := {value}"
    escaped = (
        chr(b) if _is_plain(b) else f'" & character\'val({b}) & "' for b in os.fsencode(str(value))
    )
    return f'string := "{"".join(escaped)}"'


def _is_plain(byte: int) -> bool:
    """Whether it stands for itself in a string of either HDL."""
    return ord(" ") <= byte <= ord("~") and byte not in b'"\\`'


def index_of(parts: list[Digit], modulo: str = "%", divide: str = "/") -> str:
    """The expression for an index, from a variable `slot`."""
    terms = [f"slot {divide} {d.stride} {modulo} {d.extent} * {d.divisor}" for d in parts]
    return " + ".join(terms) or "0"


def make(text: str) -> str:
    """The right side of a `:=` that gives exactly this text. `$()` expands to nothing."""
    if "\n" in text or "\r" in text:
        raise InputError(f"a Makefile cannot hold the line break in {text!r}; rename that folder")
    escaped = text.replace("$", "$$").replace("\\", "\\$()").replace("#", "\\#")
    return f"$(){escaped}$()" if text != text.strip() else escaped
