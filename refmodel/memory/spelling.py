"""Other spellings of a number, reduced to plain digits; and text that is in another radix."""

import re
from decimal import Decimal

from refmodel.errors import InputError
from refmodel.fixed import NumberType
from refmodel.memory.digits import BASES, DIGIT_BITS

NUMBER = re.compile(rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,4})?")
NUMBERS = re.compile(rb"(?:%b\n)*+" % NUMBER.pattern)
MARKS = re.compile(rb"[xzuw?-]+", re.IGNORECASE)

_NOUNS = {"hex": "hex", "bin": "binary", "dec": "decimal", "oct": "octal", "real": "real"}
_DIGITS = {"hex": rb"[0-9a-fxzuw?-]+", "bin": rb"[01xzuw?-]+", "oct": rb"[0-7]+"}
_LETTERS = {b"h": "hex", b"x": "hex", b"b": "bin", b"d": "dec", b"o": "oct"}
_VERILOG = re.compile(rb"(-?)(\d{0,6})'(s?)([hbdo])(.+)")
_VHDL = re.compile(rb'([xbo])"(.+)"')
_HEX_ALIKE = re.compile(rb"\d++e\d++")
_WEAK_LEVELS = bytes.maketrans(b"lh", b"01")
_OTHER_FORMATS = (
    (rb":[0-9a-f]{10,}", "ihex"),
    (rb"memory_initialization.*|(?:radix|coefdata)(?:=.*)?", "coe"),
    (rb"(?:depth|width|address_radix|data_radix|content)(?:=.*)?", "mif"),
    (rb"[0-9a-f]+:", "mem or mif"),
    (rb"sample", "csv"),
    (rb"[01]{4,}\.[01]+", "bin"),
    (rb"[-+]?\d++(?:-\d++)*", "dec"),
    (_HEX_ALIKE.pattern, "hex"),
    (NUMBER.pattern, "real"),
    (rb"(?:0x)?[0-9a-fxz]++(?:\.[0-9a-f]+)?", "hex"),
)


def not_a_number(token: bytes, radix: str) -> InputError:
    """What is wrong with a token, and the format that it suggests."""
    problem = f"is not a {_NOUNS[radix]} number"
    for pattern, name in _OTHER_FORMATS:
        if name != radix and re.fullmatch(pattern, token, re.IGNORECASE):
            return InputError(f"{problem}; {_advice(name)}")
    if not token.isascii():
        return InputError(f"{problem}: it has a character that is not ASCII; type it again")
    return InputError(f"{problem}; correct it, or start the line with // if it is not data")


def unquoted(token: bytes) -> bytes:
    """A token without the quotes that a spreadsheet may put around a cell."""
    text = token.strip()
    return text[1:-1] if len(text) > 2 and text[:1] == text[-1:] == b'"' else text


def plain_digits(token: bytes, radix: str, type: NumberType, lanes: int) -> bytes:
    """`token` as digits and unknown marks alone, after a minus sign if it is negative decimal."""
    text = unquoted(token).lower()
    if quoted := _VHDL.fullmatch(text):
        _require_radix(quoted[1], radix)
        text = quoted[2]
    if literal := _VERILOG.fullmatch(text):
        text = _literal_digits(literal, radix, type.bits * lanes)
    if b"_" in text:
        text = _without_underscores(text, radix, type, lanes)
    if radix not in DIGIT_BITS and MARKS.fullmatch(text):
        return b"x"
    if radix == "dec":
        is_number = NUMBER.fullmatch(text) and not _HEX_ALIKE.fullmatch(text)
        if is_number and (number := Decimal(text.decode())) == number.to_integral():
            return f"{number.to_integral():f}".encode()
        raise not_a_number(token, radix)
    if radix == "bin":
        text = text.removeprefix(b"0b").translate(_WEAK_LEVELS)
    if radix in DIGIT_BITS and re.fullmatch(rb"%b\.%b" % ((_DIGITS[radix],) * 2), text):
        text = _without_point(text, radix, type, lanes)
    if re.fullmatch(rb"-(?:0x)?[0-9a-f]++(?:-\d++)*", text) and not (
        radix == "bin" and len(text) == type.bits * lanes
    ):
        if re.fullmatch(rb"[-\d]+", text):
            raise not_a_number(token, radix)
        raise InputError("has a minus sign; write a negative word in two's complement")
    if not re.fullmatch(_DIGITS[radix], text):
        raise not_a_number(token, radix)
    return text


def other_radix(tokens: set[bytes], radix: str, width: int) -> str | None:
    """Advice, if these well-formed hex or decimal words are far likelier in another radix."""
    known = {token for token in tokens if not MARKS.fullmatch(token)}
    longest = max(map(len, known), default=0)
    needed = -(-width // 4) if radix == "hex" else len(str(Decimal(1 << width)))
    if all(re.fullmatch(rb"[01xz]+", token) for token in known):
        full = width > needed and all(len(token) == width for token in known)
        too_long = any(len(token.lstrip(b"0")) > needed for token in known)
        return _advice("bin") if full or (too_long and longest <= max(width, 64)) else None
    if radix != "hex":
        return None
    if all(re.fullmatch(rb"\d+\.\d+", token) for token in known):
        return _advice("real") if len(known) >= 16 else None
    if longest <= 20 and all(re.fullmatch(rb"0|[1-9]\d*", token) for token in known):
        largest = max(known, key=int)
        only_decimal_fits = int(largest) < 1 << width <= int(largest, 16)
        padded = all(len(token) == needed for token in known)
        if (only_decimal_fits and len(known) >= 4) or (len(known) >= 32 and not padded):
            return _advice("dec")
    return None


def _advice(name: str) -> str:
    return f"the file looks like {name}, so give that format"


def _require_radix(letter: bytes, radix: str) -> None:
    if _LETTERS[letter] != radix:
        raise InputError(f"is not a {_NOUNS[radix]} number; {_advice(_LETTERS[letter])}")


def _literal_digits(literal: re.Match[bytes], radix: str, width: int) -> bytes:
    """The digits of a Verilog literal whose size does not change their meaning."""
    minus, size, signed, letter, digits = literal.groups()
    _require_radix(letter, radix)
    try:
        used = int(digits, BASES[radix]).bit_length()
    except ValueError:
        used = 0
    if size and (used > int(size) or (signed and not minus and used == int(size) < width)):
        raise InputError(f"depends on its size of {int(size)} bits; write all {width} bits")
    return minus + digits


def _without_underscores(text: bytes, radix: str, type: NumberType, lanes: int) -> bytes:
    parts = text.split(b"_")
    step = DIGIT_BITS.get(radix, 0)
    if len(parts) == lanes and any(len(part) * step != type.bits for part in parts[1:]):
        raise InputError(
            f"has a part for each lane, but the parts are not {type.bits} bits wide, so it is "
            "read two ways; print the word as one number"
        )
    return b"".join(parts)


def _without_point(text: bytes, radix: str, type: NumberType, lanes: int) -> bytes:
    """The digits of VHDL's sfixed or ufixed, whose hex fraction is padded on the right."""
    whole, fraction = text.split(b".")
    step = DIGIT_BITS[radix]
    if radix == "bin" and type.fraction == 0 and fraction == b"0" and len(whole) == type.bits:
        return whole
    spare = len(fraction) * step - type.fraction
    top = len(whole) * step + type.fraction
    if lanes > 1 or not 0 <= spare < step or top < type.bits or text.startswith(b"-"):
        hint = f"; if not, {_advice('real')}" if NUMBER.fullmatch(text) else ""
        raise InputError(f"does not have the digits and point of {type}; check the type{hint}")
    if not spare:
        return whole + fraction
    if MARKS.search(text):
        return b"x"
    number, dropped = divmod(int(whole + fraction, 16), 1 << spare)
    if dropped:
        raise InputError(f"has more fraction bits than {type}; check the type and the format")
    if type.signed and number >> top - 1:
        number |= (1 << -top % 4) - 1 << top
    return b"%0*x" % (-(-top // 4), number)
