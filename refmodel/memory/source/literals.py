"""One number as each language writes it, with any casts around it."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory.source.code import Span, enclosed, split

_MOST_CASTS = 16
_MOST_DECIMALS = 4000  # Python converts no more
_BASES = {"b": 2, "o": 8, "d": 10, "h": 16, "x": 16}
_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,30}+)(\.[0-9]++)?")
_REAL = re.compile(r"(\d++\.\d*+(?:e[-+]?\d++)?|\.?\d++e[-+]?\d++|\.\d++)([fl]?)")
_PLAIN_LIST = re.compile(
    r"(?:[-+]?+(?:\d++\.\d*+(?:e[-+]?+\d++)?+f?+|\d++e[-+]?+\d++f?+|0|[1-9]\d*+),)++", re.ASCII
)
_C_INTEGER = re.compile(r"(?:0([xb]))?([0-9a-f]+?)(?:u?l{0,2}|l{1,2}u)")
_VERILOG = re.compile(r"(\d{0,5})\s*'(s?)([bodh])\s*([0-9a-f]+)")
_VHDL_BITS = re.compile(r'(\d{0,5})([su]?)([boxd]?)"([0-9a-f]+)"')
_VHDL_BASED = re.compile(r"(2|8|10|16)#([0-9a-f]+)#")
_C_CAST = re.compile(r"\(([A-Za-z_][\w\s:]*+(?:<[^()]*>)?)\s*\)\s*(?=\S)")
_CALL = re.compile(r"([\w$:`]++\s*+(?:<[^()]*>)?)\s*+('?)\s*+(?=\()")
_ZEROS = re.compile(r"'0|\(\s*others\s*=>\s*'0'\s*\)")
_VHDL_INTEGERS = re.compile(r"(?:to|conv)_(?:un)?signed|conv_std_logic_vector")
_SAME_BITS = re.compile(r"\$?unsigned|(?:to_)?std_?u?logic_?vector|to_slv")


class Kind(NamedTuple):
    """As much as is known of a declared type."""

    is_real: bool | None = None
    signed: bool = False
    bits: int | None = None


class Literal(NamedTuple):
    value: int | float
    size: int | None = None
    """The bits that the literal, or a signed type around it, is stated to have."""
    top: int | None = None
    """The bits that hex, octal or binary digits fill. None for a decimal number."""
    is_real: bool | None = None
    """What a cast or its spelling shows. None for a plain number."""


Kinds = Callable[[str], Kind | None]
"""Looks up a type's name. None if it is not known to be a type."""


def is_zeros(text: str) -> bool:
    return bool(_ZEROS.fullmatch(text))


def literal(text: str, language: str, kinds: Kinds, depth: int = 0) -> Literal:
    """Raises the problem alone. The caller knows the place."""
    if plain := _PLAIN.fullmatch(text):  # nearly all are, and every language reads them alike
        return Literal(float(text) if plain[1] else int(text))
    if depth > _MOST_CASTS:
        raise InputError("is nested too deeply; write a plain number")

    def inner(part: str) -> Literal:
        return literal(part.strip(), language, kinds, depth + 1)

    if (found := _number(text, language)) is not None:
        return found
    span = Span(text, 0)
    if text[:1] in ("-", "+") and text[1:2] != text[0]:
        found = inner(text[1:])
        return found if text[0] == "+" else _negated(found)
    if inside := enclosed(span, "()"):
        return inner(inside.text)
    if language == "vhdl" and "&" in text and "(" not in text:
        return _concatenated([inner(part) for part in text.split("&")])
    if language == "verilog" and (inside := enclosed(span, "{}")):
        if repeated := re.fullmatch(r"([1-9]\d{0,4})\s*(\{.*\})", inside.text, re.DOTALL):
            return _concatenated([inner(repeated[2])] * int(repeated[1]))
        return _concatenated([inner(part.text) for part in split(inside)])
    if language == "c" and (cast := _C_CAST.match(text)) and (kind := kinds(cast[1])) is not None:
        return converted(inner(text[cast.end() :]), kind)
    if (call := _CALL.match(text)) and (inside := enclosed(span, "()", call.end())):
        first, *others = (part.text for part in split(inside))
        name = re.sub(r"static_cast\s*<(.*)>", r"\1", call[1]).strip()
        if language == "c" and first.startswith('"') and others in ([], ["16"]):
            is_bare = bool(others) and not first.lower().startswith('"0x')
            first, others = ("0x" if is_bare else "") + first.strip('"'), []
        if found := _called(name, lambda: inner(first), others, kinds):
            return found
        raise InputError(
            f"uses the macro or function {name}, which is not run; write the numbers that it gives"
        )
    if re.match(r"#|`(?:if|els|end|include)", text):
        raise InputError("is a directive among the values; remove it, or give the included file")
    if not text:
        raise InputError("is an empty element; give it a value")
    raise InputError("is not a plain number; write the value of each name, macro or expression")


def plain_reals(texts: list[str], kind: Kind) -> Array | None:
    """What `literal` and `converted` give for a list of plain decimal numbers, all at once.

    None unless they are real numbers, by their type or by the spelling of one.
    """
    joined = ",".join(texts).lower() + ","
    is_real = kind.is_real or (kind.is_real is None and "." in joined)
    if not is_real or not _PLAIN_LIST.fullmatch(joined):
        return None
    numbers = joined.replace("f", "").split(",")[:-1]
    floats = np.fromiter(map(float, numbers), np.float64, len(numbers))
    codes = np.frombuffer(joined.encode(), np.uint8)
    is_single = (codes[np.flatnonzero(codes == ord(",")) - 1] == ord("f")) | (kind.bits == 32)
    with np.errstate(over="ignore"):
        floats[is_single] = floats[is_single].astype(np.float32)
    return floats if len(floats) == len(texts) and np.isfinite(floats).all() else None


def converted(found: Literal, kind: Kind) -> Literal:
    """A literal as a cast, or the array's own type, leaves it."""
    value = found.value
    if kind.is_real is None:
        return found
    if kind.is_real:
        if kind.bits == 32:
            with np.errstate(over="ignore"):
                value = float(np.float32(as_float(value)))
        return found._replace(value=value, is_real=True)
    if isinstance(value, float) and not value.is_integer():
        raise InputError("is not whole, but its type is an integer; write the stored value")
    found = found._replace(value=int(value), is_real=False)
    if kind.bits is None:
        return found
    if not -(1 << kind.bits - 1) <= value < 1 << kind.bits:
        raise InputError(f"does not fit the {kind.bits} bits that the source gives it; correct it")
    return _signed(found, kind.bits) if kind.signed else found


def as_float(value: int | float) -> float:
    return float(value) if abs(value) < 2.0**1023 else float("inf")


def _signed(found: Literal, bits: int) -> Literal:
    value = int(found.value)
    return Literal(value - (1 << bits) if value >> bits - 1 > 0 else value, bits, is_real=False)


def _negated(found: Literal) -> Literal:
    is_within = found.size is not None and abs(found.value) <= 1 << found.size - 1
    return Literal(-found.value, found.size if is_within else None, None, found.is_real)


def _called(
    name: str, argument: Callable[[], Literal], others: list[str], kinds: Kinds
) -> Literal | None:
    """A conversion in the form of a call. None for any other function."""
    if name in ("to_sfixed", "to_ufixed"):
        found = argument()
        return found if found.size else converted(found, Kind(True))
    if _VHDL_INTEGERS.fullmatch(name):
        size = int(others[0]) if others and re.fullmatch(r"[1-9]\d{0,3}", others[0]) else None
        return converted(argument(), Kind(False, name.endswith("_signed"), size))
    if others:
        return None
    if _SAME_BITS.fullmatch(name):
        found = argument()
        if found.size and "unsigned" in name:
            return found._replace(value=int(found.value) % (1 << found.size))
        return found
    if name in ("signed", "$signed"):
        found = argument()
        return _signed(found, found.size) if found.size else found
    if re.fullmatch(r"[1-9]\d{0,3}", name):  # 8'(-3)
        return converted(argument(), Kind(False, True, int(name)))
    kind = kinds(name)
    return None if kind is None else converted(argument(), kind)


def _concatenated(parts: list[Literal]) -> Literal:
    sizes = [part.size or 0 for part in parts]
    if not all(sizes):
        raise InputError("joins numbers that have no size; give each one, as in 8'd5")
    limits.require("is a word whose width", sum(sizes), limits.WORD_BITS, "make it an array")
    word = 0
    for part, size in zip(parts, sizes, strict=True):
        word = word << size | int(part.value) % (1 << size)
    return Literal(word, sum(sizes), sum(sizes), False)


def _number(text: str, language: str) -> Literal | None:
    if not text or text[0] in "-+_" or not text.isascii():
        return None
    if is_zeros(text):
        return Literal(0)
    text = text.lower().replace("'" if language == "c" and text[0].isdigit() else "_", "")
    if real := _REAL.fullmatch(text):
        found = Literal(float(real[1]))
        return converted(found, Kind(True, bits=32)) if real[2] == "f" else found
    if language == "c":
        if text in ("true", "false"):
            return Literal(int(text == "true"))
        if not (integer := _C_INTEGER.fullmatch(text)):
            return None
        is_octal = text[0] == "0" and len(integer[2]) > 1
        return _digits(integer[2], _BASES[integer[1] or ("o" if is_octal else "d")])
    if text.isdigit():
        return _digits(text, 10)
    if language == "verilog":
        based = _VERILOG.fullmatch(text)
        return based and _sized(based[1], based[2], _digits(based[4], _BASES[based[3]]))
    if text in ("'0'", "'1'"):
        return Literal(int(text[1]), 1, 1, False)
    if based := _VHDL_BASED.fullmatch(text):
        return _digits(based[2], int(based[1]))
    if (bits := _VHDL_BITS.fullmatch(text)) and (whole := _digits(bits[4], _BASES[bits[3] or "b"])):
        if bits[2] == "s" and whole.top:  # its own digits are extended, whatever its size
            return converted(
                _signed(whole, whole.top), Kind(False, True, int(bits[1] or 0) or None)
            )
        return _sized(bits[1] or str(whole.top or ""), "", whole)
    return None


def _digits(digits: str, base: int) -> Literal | None:
    if len(digits) > (_MOST_DECIMALS if base == 10 else limits.WORD_BITS):
        return None
    try:
        value = int(digits, base)
    except ValueError:
        return None
    return Literal(value, None, None if base == 10 else len(digits) * (base.bit_length() - 1))


def _sized(size: str, signed: str, found: Literal | None) -> Literal | None:
    if found is None or not size:
        return found
    bits = int(size)
    if not bits or int(found.value) >> bits:
        raise InputError(f"has more than its {bits} bits; correct it")
    return _signed(found, bits) if signed else Literal(found.value, bits, bits, False)
