"""Tokens that are real numbers in decimal, to stored integers. Nothing is ever rounded."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

import numpy as np

from refmodel.fixed import Array, NumberType
from refmodel.memory import digits
from refmodel.memory.spelling import MARKS, NUMBER, NUMBERS, not_a_number, unquoted
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Words, flags, limb_type, ones

_FAST_FRACTION = 36  # a group of digits times 2**fraction must fit 64 bits
_FAST_WHOLE_DIGITS = 16
_FAST_FRACTION_DIGITS = 40
_SHORT = 15  # a number of no more characters means just what it says
_FLOAT_STEPS = 1 << 51  # up to here, a float64 tells a whole step from its neighbours
_MOST_DIGITS = 2000  # more than any value of any type has


def real_words(tokens: Tokens, type: NumberType) -> Words:
    """One word for each token. A number that the type does not hold exactly is unfit."""
    count = len(tokens)
    numbers, rows = np.zeros(count, np.int64), np.arange(count)
    unfit, lost = np.zeros(count, bool), np.zeros(count, bool)
    if count and 0 <= type.fraction <= _FAST_FRACTION:
        numbers, unfit, other = _plain_reals(tokens, type)
        rows = np.flatnonzero(other)
    if len(rows):
        numbers[rows], is_settled = _as_floats(tokens[rows].texts(), type)
        unfit[rows], rows = False, rows[~is_settled]
    if len(rows):
        texts = tokens[rows].texts()
        meanings = [_any_real(text, type) for text in texts]
        if None in meanings:
            at = meanings.index(None)
            raise tokens.place(rows[at]).error(str(not_a_number(texts[at], "real")))
        table = np.array(meanings, np.uint64)
        numbers[rows], unfit[rows], lost[rows] = table.T
    bits = numbers.astype(limb_type(type.bits))[:, None] & ((1 << type.bits) - 1)
    unknown = ones(type.bits, bits) * lost[:, None] if lost.any() else None
    return Words(type.bits, bits, tokens.place, unknown, flags(unfit))


def _plain_reals(tokens: Tokens, type: NumberType) -> tuple[Array, Array, Array]:
    """The stored integers of tokens like -12.375, which are unfit, and which are unlike that."""
    negative = tokens.character(0) == ord("-")
    body = tokens.without_first(negative)
    first = body.window(0, digits.GROUP)
    has_points = b"." in body.chunk.text
    points = body.starts + _whole_digits(body, first) if has_points else body.ends
    whole = Tokens(body.chunk, body.starts, points) if has_points else body
    fraction = (
        Tokens(body.chunk, np.minimum(points + 1, body.ends), body.ends) if has_points else body[:0]
    )
    other = points == body.starts
    if body.longest > _FAST_WHOLE_DIGITS:
        other |= whole.lengths > _FAST_WHOLE_DIGITS
        other |= has_points and fraction.lengths > _FAST_FRACTION_DIGITS

    if whole.longest <= digits.GROUP:  # they are at hand, and need only be set to the right
        first ^= ord("0")
        first.view("<u8")[:, 0] <<= (64 - 8 * whole.lengths).view(np.uint64)
    else:
        first = _digit_values(whole, _FAST_WHOLE_DIGITS, left=False)
    wholes = digits.small_numbers(_groups(first, other))
    if whole.longest > (62 - type.fraction) * 0.3:
        other |= wholes >> (62 - type.fraction) != 0
    # Scale the fraction from its last digits up; each step must leave no remainder.
    unfit = np.zeros(len(tokens), bool)
    scaled: Array | int = 0
    figures = _digit_values(fraction, _FAST_FRACTION_DIGITS, left=True) if has_points else None
    for group in () if figures is None else _groups(figures, other).T[::-1]:
        total = (group << type.fraction) + scaled
        scaled = total // 10**digits.GROUP
        unfit |= scaled * 10**digits.GROUP != total
    if unfit.any():
        other |= unfit & (body.lengths > _SHORT)  # perhaps a float64, printed short
    numbers = ((wholes << type.fraction) + scaled).view(np.int64)
    numbers *= 1 - 2 * negative.view(np.int8)
    low, high = type.range
    if numbers.min() < low or numbers.max() > high:
        unfit |= (numbers < low) | (numbers > high)
    return numbers, unfit, other


def _whole_digits(tokens: Tokens, first: Array) -> Array:
    """How many characters come before the point, counted a little past the fast limit."""
    counts = np.zeros(len(tokens), np.uint8)
    for start in range(0, _FAST_WHOLE_DIGITS + 1, digits.GROUP):
        characters = tokens.window(start, digits.GROUP) if start else first
        points = (characters == ord(".")).view("<u8")[:, 0]
        in_group = np.bitwise_count((points - 1) & ~points) >> 3
        counts += in_group * (counts == start)
        if not ((counts == start + digits.GROUP) & (tokens.lengths > counts)).any():
            break
    shortest: Array = np.minimum(counts, tokens.lengths)
    return shortest


def _digit_values(tokens: Tokens, most: int, left: bool) -> Array:
    values = tokens.matrix(digits.whole_groups(min(tokens.longest, most)), left)
    values ^= ord("0")
    return values


def _groups(values: Array, other: Array) -> Array:
    """The values of the groups of digits. Rows with anything else are marked in `other`."""
    if values.max() > 9:
        other |= (values > 9).view(np.uint64).any(axis=1)
    return digits.group_values(values)


def _as_floats(texts: list[bytes], type: NumberType) -> tuple[Array, Array]:
    """Stored integers by way of float64, and which of them `_any_real` would surely give too."""
    numbers = np.zeros(len(texts), np.int64)
    if not NUMBERS.fullmatch(b"\n".join([*texts, b""])):
        return numbers, np.zeros(len(texts), bool)
    floats = list(map(float, texts))
    with np.errstate(all="ignore"):
        steps = np.ldexp(floats, type.fraction)
        low, high = max(type.range.low, -_FLOAT_STEPS), min(type.range.high, _FLOAT_STEPS)
        fits = (steps == np.rint(steps)) & (low <= steps) & (steps <= high)
        fits &= np.ldexp(steps, -type.fraction) == floats
    numbers[fits] = steps[fits]
    is_exact = [
        text == b"%.18e" % number or Decimal(text.decode()) == Decimal(number)
        for text, number in zip(texts, floats, strict=True)
    ]
    return numbers, fits & is_exact


@lru_cache(maxsize=1 << 16)
def _any_real(text: bytes, type: NumberType) -> tuple[int, bool, bool] | None:
    """The bit pattern of a number and whether it is unfit or unknown; None if it is no number."""
    text = unquoted(text)
    special = text.lower().lstrip(b"+-")
    if MARKS.fullmatch(text) or special == b"nan":
        return 0, False, True
    if special in (b"inf", b"infinity"):
        return 0, True, False
    if not NUMBER.fullmatch(text):
        return None
    if len(text) > _MOST_DIGITS:
        return 0, True, False
    number = Decimal(text.decode())
    scale = Fraction(2) ** type.fraction
    stored = Fraction(number) * scale
    if (
        len(text) > _SHORT
        and stored.denominator > 1
        and abs(stored) < 1 << 52
        and _names_float(number)
    ):
        stored = Fraction(float(number)) * scale
    low, high = type.range
    if stored.denominator > 1 or not low <= stored <= high:
        return 0, True, False
    return int(stored) % (1 << type.bits), False, False


def _names_float(number: Decimal) -> bool:
    """Whether this is how Python, %.17g or numpy.savetxt print a float64, which loses nothing."""
    value = float(number)
    return number in map(Decimal, (repr(value), f"{value:.17g}", f"{value:.18e}"))
