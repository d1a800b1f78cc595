"""Numbers to text, a column at a time.

A field is a matrix of characters with a row for each line, or bytes that every line has.
Where lines differ in length, NUL fills the gaps until `squeezed` removes it.
"""

import binascii
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, lru_cache

import numpy as np

from refmodel.fixed import Array, NumberType
from refmodel.memory.lanes import stored_values
from refmodel.memory.words import limb_type, to_bytes

Field = Array | bytes
_QUAD = 10_000  # decimal digits are looked up four at a time
_ROWS = 1 << 14
_TABLE_BITS = 16
_FAST_FRACTION = 50  # a fraction times _QUAD must fit 64 bits
_FAST_LIMBS = 8  # above this, Python's long division is the faster


def lines(fields: Sequence[Field]) -> Array:
    """The fields side by side, as one matrix."""
    count = next(len(field) for field in fields if not isinstance(field, bytes))
    blank = b"".join(f if isinstance(f, bytes) else bytes(f.shape[1]) for f in fields)
    matrix = np.frombuffer(bytearray(blank) * count, np.uint8).reshape(count, len(blank))
    at = 0
    for field in fields:
        size = len(field) if isinstance(field, bytes) else field.shape[1]
        if not isinstance(field, bytes):
            _copy(field, matrix[:, at : at + size])
        at += size
    return matrix


def squeezed(matrix: Array) -> bytes:
    return matrix.tobytes().translate(None, b"\0")


def hex_field(bits: Array, width: int) -> Array:
    """Exactly as many hex digits as the width needs."""
    size = bits.shape[1] * bits.itemsize
    text = binascii.hexlify(to_bytes(bits, size, big_endian=True).data)
    return np.frombuffer(text, np.uint8).reshape(len(bits), 2 * size)[:, -width // 4 :]


def bin_field(bits: Array, width: int) -> Array:
    size = bits.shape[1] * bits.itemsize
    digits = np.unpackbits(to_bytes(bits, size, big_endian=True))
    digits |= ord("0")
    return digits.reshape(len(bits), 8 * size)[:, -width:]


def decimal_fields(values: Array) -> list[Field]:
    """Integers of any size, with a sign where they are negative."""
    if values.dtype == object:
        return [_text_field([f"{Decimal(int(value)):f}" for value in values])]
    return [*_sign(values), *_whole_fields(_magnitudes(values))]


def word_fields(bits: Array) -> list[Field]:
    """Words as unsigned decimal numbers."""
    if bits.shape[1] == 1:
        return decimal_fields(bits[:, 0])
    if bits.shape[1] > _FAST_LIMBS:
        numbers = [int.from_bytes(word.tobytes(), "little") for word in bits]
        return decimal_fields(np.array(numbers, object))
    halves = list(bits.view("<u4").T[::-1].astype(np.uint64, order="C"))
    quads: list[Array] = []
    while halves:  # long division, which yields eight digits a pass
        rest = np.zeros(len(bits), np.uint64)
        for at, half in enumerate(halves):
            halves[at], rest = _divided(rest << 32 | half, _QUAD**2)
        quads += _divided(rest.astype(np.uint32), _QUAD)[::-1]
        while halves and not halves[0].any():
            del halves[0]
    return _quad_fields(quads[::-1])


def _real_fields(values: Array, type: NumberType) -> list[Field]:
    """The numbers that stored integers stand for, as `NumberType.real` writes them."""
    if not type.bits - 64 <= type.fraction <= _FAST_FRACTION:
        return [_text_field([type.real(value) for value in values.tolist()])]
    if type.fraction == 0:
        return decimal_fields(values)
    magnitudes = _magnitudes(values).astype(np.uint64)
    if type.fraction < 0:
        return [*_sign(values), *_whole_fields(magnitudes << -type.fraction)]
    mask = (1 << type.fraction) - 1
    rest = magnitudes & mask
    fields = [*_sign(values), *_whole_fields(magnitudes >> type.fraction), _mark(rest != 0, ".")]
    for _ in range(0, type.fraction, 4):
        rest *= _QUAD
        quad = (rest >> type.fraction).astype(np.uint16)
        rest &= mask
        fields.append(_looked_up(quad, rest == 0, "trailing"))
    return fields


def real_lines(values: Array, type: NumberType, end: bytes) -> Array:
    """Each real number and then `end`. Narrow types look their lines up in a table."""
    if type.bits > _TABLE_BITS or len(values) < _ROWS // 4 or abs(type.fraction) > _FAST_FRACTION:
        return lines([*_real_fields(values, type), end])
    table = _line_table(type, end)
    found: Array = table.take(values.view(limb_type(type.bits)) & (len(table) - 1), axis=0)
    return found


def integer_lines(values: Array, type: NumberType, end: bytes) -> bytes:
    return squeezed(real_lines(values, NumberType(type.signed, type.bits), end))


def decimal_rows(columns: Sequence[Array], separator: bytes = b",") -> bytes:
    """A table of integers, one row a line."""
    parts = []
    for at in range(0, len(columns[0]), _ROWS):
        fields: list[Field] = []
        for column in columns:
            fields += [*decimal_fields(column[at : at + _ROWS]), separator]
        parts.append(squeezed(lines([*fields[:-1], b"\n"])))
    return b"".join(parts)


@lru_cache(maxsize=32)
def _line_table(type: NumberType, end: bytes) -> Array:
    """The line of every bit pattern, with as little NUL as a fast item size allows."""
    values = stored_values(np.arange(1 << type.bits).astype(limb_type(type.bits)), type)
    loose = lines([*_real_fields(values, type), end])
    lengths = np.count_nonzero(loose, axis=1)
    longest = int(lengths.max())
    table = np.zeros(
        (len(loose), 1 << (longest - 1).bit_length() if longest < 16 else longest), np.uint8
    )
    table[np.arange(table.shape[1]) < lengths[:, None]] = loose[loose != 0]
    return table


def _copy(source: Array, target: Array) -> None:
    """Copy short rows as columns of integers, since numpy is slow to start on each row."""
    size, at = source.shape[1], 0
    if size > 24:
        target[:] = source
        return
    for item in (8, 8, 8, 4, 2, 1):
        if size - at >= item:
            part = np.s_[:, at : at + item]
            target[part].view(f"u{item}")[:, 0] = source[part].view(f"u{item}")[:, 0]
            at += item


def _divided(numbers: Array, divisor: int) -> tuple[Array, Array]:
    """As divmod, which numpy does not speed up for a constant divisor."""
    quotients = numbers // divisor
    return quotients, numbers - quotients * divisor


def _magnitudes(values: Array) -> Array:
    magnitudes: Array = np.abs(values).view(f"u{values.itemsize}")
    return magnitudes


def _mark(present: Array, character: str) -> Array:
    return (present.view(np.uint8) * np.uint8(ord(character)))[:, None]


def _sign(values: Array) -> list[Field]:
    negative = values < 0
    return [_mark(negative, "-")] if negative.any() else []


def _whole_fields(magnitudes: Array) -> list[Field]:
    largest = int(magnitudes.max(initial=0))
    length = len(str(largest))
    magnitudes = magnitudes.astype(limb_type(max(largest.bit_length(), 16)), copy=False)
    quads = []
    for _ in range(4, length, 4):
        magnitudes, quad = _divided(magnitudes, _QUAD)
        quads.append(quad)
    first, *others = _quad_fields([magnitudes, *quads[::-1]])
    assert not isinstance(first, bytes)
    return [first[:, -length % 4 :], *others]


def _quad_fields(quads: list[Array]) -> list[Field]:
    """Groups of four digits, the most significant first, without the zeros that lead."""
    fields: list[Field] = []
    leading = np.ones(len(quads[0]), bool)
    for at, quad in enumerate(quads, 1):
        quad = quad.astype(np.uint16, copy=False)
        fields.append(_looked_up(quad, leading, "leading" if at < len(quads) else "last"))
        leading &= quad == 0
    return fields


def _looked_up(quads: Array, trimmed: Array, zeros: str) -> Array:
    found: Array = _quad_table(zeros).take(quads + trimmed * np.uint16(_QUAD), axis=0)
    return found


@cache
def _quad_table(zeros: str) -> Array:
    """Every four digits; then the same without leading or trailing zeros. "last" keeps one."""
    digits = (np.arange(_QUAD)[:, None] // [1000, 100, 10, 1] % 10).astype(np.uint8)
    way = -1 if zeros == "trailing" else 1
    kept = np.logical_or.accumulate(digits[:, ::way] != 0, axis=1)[:, ::way]
    kept[:, -1] |= zeros == "last"
    return np.concatenate([digits + ord("0"), (digits + ord("0")) * kept])


def _text_field(texts: list[str]) -> Array:
    return np.array(texts, "S")[:, None].view(np.uint8)
