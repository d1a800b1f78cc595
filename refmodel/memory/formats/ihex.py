"""ihex: Intel HEX. Written as Quartus wants it: one big-endian word a record, addressed by word."""

import binascii
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory import printing
from refmodel.memory.addresses import Block, in_address_order
from refmodel.memory.formats.writer import Writer
from refmodel.memory.lanes import pack
from refmodel.memory.storage import Contents, Selection, Storage
from refmodel.memory.text import SCRIPT_COMMENTS, chunks
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Place, Words, fitted, from_bytes, in_groups, to_bytes

_DATA, _END, _SEGMENT, _LINEAR, _LAST_KIND = 0, 1, 2, 4, 5
_PAGE = 1 << 16  # the addresses that one extended address record opens
_FRAME = 5  # the bytes of a record besides its data: length, address, kind and checksum
_MALFORMED = "is not an Intel HEX record; correct it or, for plain words, give the format hex"


def _records(kind: int, addresses: Array, data: Array) -> bytes:
    offsets = to_bytes(addresses[:, None], 2, big_endian=True)
    record = printing.lines([bytes([data.shape[1]]), offsets, bytes([kind]), data, b"\0"])
    record[:, -1] = -_sums(record)
    digits = np.frombuffer(binascii.hexlify(record.data), np.uint8).reshape(len(record), -1)
    upper = digits - (digits >> 6) * np.uint8(ord("a") - ord("A"))
    return printing.lines([b":", upper, b"\n"]).tobytes()


def _sums(records: Array) -> Array:
    """The sum of the bytes of each record, modulo 256."""
    if records.shape[1] > 16:
        return np.asarray(records.sum(axis=1, dtype=np.uint8))
    return np.asarray(records.T.copy().sum(axis=0, dtype=np.uint8))  # short rows are slow


def _body(contents: Contents, elements: Array, address: int) -> bytes:
    storage = contents.storage
    data = to_bytes(pack(elements, storage), storage.word_bytes, big_endian=True)
    stop = address + len(data)
    parts = []
    for low, high in pairwise(
        [address, *range(address - address % _PAGE + _PAGE, stop, _PAGE), stop]
    ):
        page, offset = divmod(low, _PAGE)
        if page and not offset:
            number = np.array([divmod(page, 256)], np.uint8)
            parts.append(_records(_LINEAR, np.zeros(1, np.uint16), number))
        offsets = np.arange(offset, offset + high - low, dtype=np.uint16)
        parts.append(_records(_DATA, offsets, data[low - address : high - address]))
    return b"".join(parts)


WRITER = Writer(
    _body, lambda storage: 2 * (storage.word_bytes + _FRAME) + 3, tail=lambda _: b":00000001FF\n"
)


@dataclass(frozen=True)
class _Data:
    """The data records of a chunk: their addresses and lengths, and all their bytes."""

    tokens: Tokens
    addresses: Array
    lengths: Array
    octets: Array

    def block(self, unit: int) -> Block:
        """The words, if an address holds `unit` bytes."""
        counts = self.lengths // unit
        steps = np.diff(self.addresses)
        wrong = counts * unit != self.lengths
        wrong[1:] |= (steps > 0) & (steps < counts[:-1])
        if wrong.any():
            raise self.tokens.place(int(wrong.argmax())).error(
                f"does not go with the other records, in which an address holds {unit} bytes; "
                "write one word a record, addressed by word"
            )

        def place(row: int) -> Place:
            record = int(np.searchsorted(np.cumsum(counts), row, "right"))
            word = self.octets[row * unit : (row + 1) * unit].tobytes()
            return Place(self.tokens.place(record).line, word[:20].hex().upper())

        bits = from_bytes(self.octets.reshape(-1, unit), big_endian=True)
        return Block.at(Words(8 * unit, bits, place), self.addresses, counts)


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    stream = _data(path)
    first = next(stream, None)
    if first is None:
        return
    size = storage.word_bytes
    unit = _address_unit(first, size)
    blocks = (data.block(unit) for data in chain([first], stream))
    if unit >= size:
        runs = in_address_order(blocks, selection)
    else:
        runs = _from_bytes(in_address_order(blocks, selection.scaled(size)), size)
    for run in runs:
        yield fitted(run, storage.width, storage.type.signed)


def _address_unit(data: _Data, size: int) -> int:
    """How many bytes an address holds, as records that follow one another show."""
    order = np.argsort(data.addresses, kind="stable")
    steps, lengths = np.diff(data.addresses[order]), data.lengths[order][:-1]
    unit = (lengths[steps > 0] / steps[steps > 0]).max(initial=0)
    one_word_each = (data.lengths == size).all()
    if unit.is_integer() and unit >= size:
        return int(unit)
    if size == 1 or not data.addresses.any() or (one_word_each and (data.addresses % size).any()):
        return size
    if unit == 1 and not one_word_each and data.lengths.max() > 1:
        return 1
    raise data.tokens.place(min(1, len(data.tokens) - 1)).error(
        f"may be addressed by byte or by word, or has words of other than {size} bytes; "
        "check the type and lanes, or write one word a record, at addresses 0, 1, 2 and so on"
    )


def _from_bytes(runs: Iterable[Words], size: int) -> Iterator[Words]:
    """Big-endian words of `size` bytes, from single bytes."""
    for run in in_groups(runs, size, "bytes"):
        unknown = None
        if run.unknown is not None:
            unknown = from_bytes(run.unknown.reshape(-1, size), big_endian=True)

        def place(row: int, run: Words = run) -> Place:
            parts = [run.place(at) for at in range(row * size, (row + 1) * size)]
            if hole := next((part for part in parts if part.missing), None):
                return hole._replace(text=f"{hole.text}, counted in bytes,")
            return Place(parts[0].line, "".join(part.text for part in parts[:20]))

        yield Words(8 * size, from_bytes(run.bits.reshape(-1, size), True), place, unknown)


def _data(path: Path) -> Iterator[_Data]:
    base, ended = 0, False
    for chunk in chunks(path, SCRIPT_COMMENTS, 1):
        tokens = Tokens.split(chunk)
        if not len(tokens):
            continue
        lengths, offsets, kinds, octets = _parsed(tokens)
        addresses = offsets + base
        for row in np.flatnonzero(kinds != _DATA).tolist():
            kind = kinds[row]
            if kind > _LAST_KIND or (kind in (_SEGMENT, _LINEAR) and lengths[row] != 2):
                raise tokens.place(row).error("is no kind of Intel HEX record; correct it")
            if kind in (_SEGMENT, _LINEAR):
                base = int(tokens[row : row + 1].texts()[0][9:13], 16) << (
                    4 if kind == _SEGMENT else 16
                )
                addresses[row:] = offsets[row:] + base
        if ended or (kinds[:-1] == _END).any():
            row = 0 if ended else int((kinds == _END).argmax()) + 1
            raise tokens.place(row).error("follows the end record; remove one of them")
        ended = kinds[-1] == _END
        data = _Data(tokens, addresses, lengths, octets)
        kept = (kinds == _DATA) & (lengths > 0)
        if not kept.all():
            rows = np.flatnonzero(kept)
            data = _Data(
                tokens[rows], addresses[rows], lengths[rows], octets[np.repeat(kept, lengths)]
            )
        if len(data.tokens):
            yield data
    if not ended:
        raise InputError("has no end record (:00000001FF), so it seems cut off; write it again")


def _parsed(tokens: Tokens) -> tuple[Array, Array, Array, Array]:
    """The length, address field and kind of each record, and the data bytes of them all."""
    sizes = tokens.lengths >> 1
    _require(tokens, (tokens.character(0) == ord(":")) & (tokens.lengths & 1 == 1), _MALFORMED)
    _require(tokens, (sizes >= _FRAME) & (sizes < _FRAME + 256), _MALFORMED)
    lengths = sizes - _FRAME
    heads = np.empty(len(tokens), ">u4")
    octets = np.empty(lengths.sum(), np.uint8)
    even = lengths.min() == lengths.max()
    for length in [int(lengths[0])] if even else np.flatnonzero(np.bincount(lengths)).tolist():
        rows = slice(None) if even else np.flatnonzero(lengths == length)
        records = _record_bytes(tokens[rows], length + _FRAME)
        _require(tokens[rows], records[:, 0] == length, "has the wrong length byte; correct it")
        _require(tokens[rows], _sums(records) == 0, "has a wrong checksum; write the file again")
        heads[rows] = records[:, :4].view(">u4")[:, 0]
        data = printing.lines([records[:, 4:-1]])
        if even:
            octets = data.reshape(-1)
        else:
            octets[(np.cumsum(lengths) - lengths)[rows, None] + np.arange(length)] = data
    fields = heads.astype(np.int64)
    return lengths, fields >> 8 & 0xFFFF, fields & 0xFF, octets


def _record_bytes(tokens: Tokens, size: int) -> Array:
    digits = tokens.window(1, 2 * size)
    try:
        return np.frombuffer(binascii.unhexlify(digits.data), np.uint8).reshape(-1, size)
    except binascii.Error:
        is_hex = np.isin(digits, list(b"0123456789abcdefABCDEF")).all(axis=1)
        raise tokens.place(int(is_hex.argmin())).error(_MALFORMED) from None


def _require(tokens: Tokens, good: Array, problem: str) -> None:
    if not good.all():
        raise tokens.place(int(good.argmin())).error(problem)
