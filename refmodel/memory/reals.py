"""Tokens that are real numbers in decimal, to stored integers. Nothing is ever rounded."""

from decimal import Decimal
from fractions import Fraction

import numpy as np

from refmodel.fixed import Array, NumberType
from refmodel.memory import digits
from refmodel.memory.spelling import MARKS, NUMBER, not_a_number
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Words, flags, limb_type, ones

_FAST_FRACTION = 36  # a group of digits times 2**fraction must fit 64 bits
_FAST_WHOLE_DIGITS = 16
_FAST_FRACTION_DIGITS = 40
_MOST_DIGITS = 2000  # more than any value of any type has


def real_words(tokens: Tokens, type: NumberType) -> Words:
    """One word for each token. A number that the type does not hold exactly is unfit."""
    count = len(tokens)
    if count and 0 <= type.fraction <= _FAST_FRACTION:
        numbers, unfit, other = _plain_reals(tokens, type)
    else:
        numbers, unfit, other = (
            np.zeros(count, np.int64),
            np.zeros(count, bool),
            np.ones(count, bool),
        )
    lost = np.zeros(count, bool)
    rows = np.flatnonzero(other)
    if len(rows):
        texts = tokens[rows].texts()
        found: dict[bytes, tuple[int, bool, bool]] = {}
        for row, text in zip(rows.tolist(), texts, strict=True):
            if text not in found:
                if not (meaning := _any_real(text.strip(), type)):
                    raise tokens.place(row).error(str(not_a_number(text, "real")))
                found[text] = meaning
        table = np.array([found[text] for text in texts], np.uint64)
        numbers[rows], unfit[rows], lost[rows] = table.T
    bits = numbers.astype(limb_type(type.bits))[:, None] & ((1 << type.bits) - 1)
    unknown = ones(type.bits, bits) * lost[:, None] if lost.any() else None
    return Words(type.bits, bits, tokens.place, unknown, flags(unfit))


def _plain_reals(tokens: Tokens, type: NumberType) -> tuple[Array, Array, Array]:
    """The stored integers of tokens like -12.375, which are unfit, and which are unlike that."""
    negative = tokens.character(0) == ord("-")
    body = tokens.without_first(negative)
    points = body.starts + _whole_digits(body)
    whole = Tokens(body.chunk, body.starts, points)
    fraction = Tokens(body.chunk, np.minimum(points + 1, body.ends), body.ends)
    other = (whole.lengths == 0) | (whole.lengths > _FAST_WHOLE_DIGITS)
    other |= fraction.lengths > _FAST_FRACTION_DIGITS

    wholes = digits.small_numbers(_groups(whole, _FAST_WHOLE_DIGITS, False, other))
    if whole.longest > (62 - type.fraction) * 0.3:
        other |= wholes >> (62 - type.fraction) != 0
    # Scale the fraction from its last digits up; each step must leave no remainder.
    unfit = np.zeros(len(tokens), bool)
    scaled: Array | int = 0
    for group in _groups(fraction, _FAST_FRACTION_DIGITS, True, other).T[::-1]:
        total = (group << type.fraction) + scaled
        scaled = total // 10**digits.GROUP
        unfit |= scaled * 10**digits.GROUP != total
    if unfit.any():
        other |= unfit & (body.lengths > 15)  # perhaps a float64, printed short
    numbers = ((wholes << type.fraction) + scaled).view(np.int64)
    numbers *= 1 - 2 * negative.view(np.int8)
    low, high = type.range
    if numbers.min() < low or numbers.max() > high:
        unfit |= (numbers < low) | (numbers > high)
    return numbers, unfit, other


def _whole_digits(tokens: Tokens) -> Array:
    """How many characters come before the point, counted a little past the fast limit."""
    counts = np.zeros(len(tokens), np.uint8)
    for start in range(0, _FAST_WHOLE_DIGITS + 1, digits.GROUP):
        points = (tokens.window(start, digits.GROUP) == ord(".")).view("<u8")[:, 0]
        in_group = np.bitwise_count((points - 1) & ~points) >> 3
        counts += in_group * (counts == start)
        if not ((counts == start + digits.GROUP) & (tokens.lengths > counts)).any():
            break
    shortest: Array = np.minimum(counts, tokens.lengths)
    return shortest


def _groups(tokens: Tokens, most: int, left: bool, other: Array) -> Array:
    """The values of the groups of digits. Rows with anything else are marked in `other`."""
    values = tokens.matrix(digits.whole_groups(min(tokens.longest, most)), left)
    values ^= ord("0")
    if values.max() > 9:
        other |= (values > 9).view(np.uint64).any(axis=1)
    return digits.group_values(values)


def _any_real(text: bytes, type: NumberType) -> tuple[int, bool, bool] | None:
    """The bit pattern of a number and whether it is unfit or unknown; None if it is no number."""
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
    if stored.denominator > 1 and abs(stored) < 1 << 52 and _names_float(number):
        stored = Fraction(float(number)) * scale
    low, high = type.range
    if stored.denominator > 1 or not low <= stored <= high:
        return 0, True, False
    return int(stored) % (1 << type.bits), False, False


def _names_float(number: Decimal) -> bool:
    """Whether this is how Python, %.17g or numpy.savetxt print a float64, which loses nothing."""
    value = float(number)
    return number in map(Decimal, (repr(value), f"{value:.17g}", f"{value:.18e}"))
