"""Matrices of digit characters to the limbs of numbers."""

import binascii

import numpy as np

from refmodel.fixed import Array
from refmodel.memory.words import from_bytes, limb_count, limb_type

UNKNOWN_MARKS = b"xXzZuUwW-?"
DIGIT_BITS = {"hex": 4, "bin": 1}
BASES = {"hex": 16, "bin": 2, "dec": 10, "oct": 8}
GROUP = 8  # decimal digits are converted eight at a time, as the bytes of one uint64


def marked(matrix: Array) -> Array:
    """Which characters stand for an unknown digit."""
    table = bytes(code in UNKNOWN_MARKS for code in range(256))
    return np.frombuffer(matrix.tobytes().translate(table), bool).reshape(matrix.shape)


def pattern_columns(length: int, radix: str) -> int:
    """The columns that hold `length` hex or binary digits and come out as whole limbs."""
    bits = max(length, 1) * DIGIT_BITS[radix]
    return 8 * limb_type(bits).itemsize * limb_count(bits) // DIGIT_BITS[radix]


def pattern_limbs(matrix: Array, radix: str) -> Array | None:
    """The numbers in rows of hex or binary digits; None if there is any other character."""
    if radix == "hex":
        try:
            octets = np.frombuffer(binascii.unhexlify(matrix.data), np.uint8)
        except binascii.Error:
            return None
    else:
        digits = matrix ^ ord("0")
        if digits.max() > 1:
            return None
        octets = np.packbits(digits)
    return from_bytes(octets.reshape(len(matrix), -1), big_endian=True)


def whole_groups(length: int) -> int:
    return GROUP * max(-(-length // GROUP), 1)


def group_values(digits: Array, base: int = 10) -> Array:
    """The value of each group of eight digits, which are given as numbers and are used up.

    Each step joins neighbours within the uint64: digits into pairs, then fours, then eights.
    """
    groups = digits.view("<u8")
    for size, keep in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0)):
        groups *= (base**size << 8 * size) + 1
        groups >>= 8 * size
        if keep:
            groups &= keep
    return groups


def small_numbers(groups: Array, base: int = 10) -> Array:
    """Rows of groups as one uint64 each. The caller knows that they fit."""
    numbers = groups[:, 0]
    for column in range(1, groups.shape[1]):
        numbers = numbers * base**GROUP + groups[:, column]
    return numbers


def wide_numbers(groups: Array, negative: Array, base: int, width: int) -> Array:
    """Rows of groups as two's complement limbs, with room for them and over `width` bits."""
    group_bits = (base**GROUP).bit_length()
    halves = np.zeros(
        (2 * limb_count(max(groups.shape[1] * group_bits, width) + 1), len(groups)), "<u8"
    )
    for done, column in enumerate(groups.T, 1):
        used = halves[: done * group_bits // 32 + 1]
        used *= base**GROUP
        used[0] += column
        carries = used[:-1] >> 32  # passed on by one place only, which keeps each half small
        used[:-1] &= 0xFFFFFFFF
        used[1:] += carries
    signed = halves.view("<i8")
    if negative.any():
        signed *= 1 - 2 * negative.astype(np.int64)
    for at in range(len(signed) - 1):
        signed[at + 1] += signed[at] >> 32
    return signed.T.astype("<u4", order="C").view("<u8")
