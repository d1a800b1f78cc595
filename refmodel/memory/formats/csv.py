"""csv: one column of a table with a row for each clock, such as ILA and Signal Tap export."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refmodel import limits
from refmodel.errors import InputError, unknown_name
from refmodel.fixed import Array, NumberType
from refmodel.memory.addresses import in_sequence
from refmodel.memory.decoding import Decoder, declared_decoder
from refmodel.memory.formats import signaltap
from refmodel.memory.formats.real import float_words
from refmodel.memory.labelled import column_number
from refmodel.memory.reals import real_words
from refmodel.memory.storage import Selection, Storage
from refmodel.memory.text import Chunk, Comments, chunks
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Words

_RADICES = {
    "HEX": "hex",
    "BINARY": "bin",
    "BIN": "bin",
    "OCTAL": "oct",
    "OCT": "oct",
    "UNSIGNED": "dec",
    "SIGNED": "dec",
}
_BUS = re.compile(r"\s*\[(\d{1,6})(?::|\.\.)(\d{1,6})\]$")
_BIT = re.compile(r"(.+)\[(\d{1,6})\]")
_WORD = re.compile(r"[-+]?(?:0x)?[0-9a-fxz.]+(?:e[-+]\d+)?", re.IGNORECASE)
_HEADER_LINES = 32


class _Table(NamedTuple):
    delimiter: str
    names: list[str]
    radices: list[str | None] | None


def read_floats(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    return read(path, storage, selection, as_floats=True)


def read(
    path: Path, storage: Storage, selection: Selection, as_floats: bool = False
) -> Iterator[Words]:
    stream = chunks(path, Comments(), storage.word_bytes)
    first = next(stream, Chunk(b"", 1))
    tapped = signaltap.preamble(first)
    table, rest = _header(tapped[1] if tapped else first, selection.column)
    body: Iterator[Chunk] = chain([rest], stream)
    if tapped:
        table = table._replace(radices=[tapped[0].get(name.lower()) for name in table.names])
        body = map(signaltap.samples, body)
    gates = [_column(table.names, name) for name in _valid_names(table.names, selection.valid)]
    bits = _bit_columns(table.names, selection.column)
    if bits:
        decode = _decoder(f"{selection.column}[{len(bits) - 1}:0]", "BIN", storage, None)
    else:
        column = _column(table.names, selection.column)
        stated = table.radices[column] if table.radices else None
        decode = _decoder(table.names[column], stated, storage, selection.radix)

    def runs() -> Iterator[Words]:
        for chunk in body:
            cells = _cells(chunk, table)
            words = _joined_bits([cells(bit) for bit in bits]) if bits else cells(column)
            if gates:
                words = words[_valid_rows([cells(gate) for gate in gates])]
            yield float_words(words) if as_floats else decode(words)

    return in_sequence(runs(), selection)


def _split(line: bytes, delimiter: str) -> list[str]:
    text = line.decode(errors="replace").rstrip("\r")
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        cells = [text]
    return [cell.strip() for cell in cells]


def _header(first: Chunk, column: str | None) -> tuple[_Table, Chunk]:
    """The row of names, which may come after a title, and the Radix row if there is one."""
    lines = first.text.split(b"\n", _HEADER_LINES)[:_HEADER_LINES]
    tables = {}
    for at, line in enumerate(lines):
        delimiter = max(",;\t", key=lambda mark: line.count(mark.encode()))
        if any(names := _split(line, delimiter)) and not line.startswith((b"#", b"//", b"sep=")):
            tables[at] = _Table(delimiter, names, None)
    if not tables:
        raise InputError("has no row of column names; check the file and the format")
    named = (at for at, table in tables.items() if column and _matches(table.names, column))
    at = next(named, min(tables))
    table = tables[at]
    named_by_user = column is not None and _matches(table.names, column)
    if not named_by_user and all(_WORD.fullmatch(name) for name in table.names if name):
        raise InputError(
            f"line {at + 1} has numbers, not column names; "
            "for a plain list of words, give the format hex, bin, dec or real"
        )
    below = next((row for row in tables if row > at), at)
    radices = [cell.upper() for cell in _split(lines[below], table.delimiter)]
    if below > at and any(cell.startswith("RADIX") for cell in radices):
        radices = [cell.removeprefix("RADIX").strip(" -") for cell in radices]
        at, table = below, table._replace(radices=[*radices, *[""] * len(table.names)])
    return table, first.part(sum(len(line) + 1 for line in lines[: at + 1]))


def _matches(names: list[str], wanted: str) -> list[int]:
    """The columns of this name or, failing that, of this name less bus range and hierarchy."""
    bare = [_BUS.sub("", name) for name in names]
    for forms in (names, bare, *map(_without_hierarchy, (names, bare))):
        for fold in (str, str.lower):
            if found := [at for at, form in enumerate(forms) if fold(form) == fold(wanted.strip())]:
                return found
    return []


def _without_hierarchy(names: list[str]) -> list[str]:
    return [re.split("[/|]", name)[-1] for name in names]


def _bit_columns(names: list[str], wanted: str | None) -> list[int]:
    """For a bus that has only a column for each bit: those, the most significant first."""
    if wanted is None or _matches(names, wanted):
        return []
    buses: dict[str, dict[int, int]] = {}
    for at, name in enumerate(names):
        if bit := _BIT.fullmatch(name):
            buses.setdefault(bit[1], {})[int(bit[2])] = at
    if not _matches(list(buses), wanted):
        return []
    bits = list(buses.values())[_column(list(buses), wanted)]
    if missing := set(range(max(bits))) - bits.keys():
        raise InputError(f"has no column for bit {min(missing)} of {wanted}; capture every bit")
    return [bits[number] for number in sorted(bits, reverse=True)]


def _joined_bits(columns: list[Tokens]) -> Tokens:
    """The cells of each row as one binary word, on the row's own line."""
    for cells in columns:
        if (cells.lengths != 1).any():
            raise cells.place(int((cells.lengths != 1).argmax())).error("is not one bit")
    first = columns[0]
    line_ends = np.flatnonzero(np.frombuffer(first.chunk.text, np.uint8) == ord("\n"))
    rows = np.searchsorted(line_ends, first.starts)
    text = np.full((len(line_ends), len(columns) + 1), ord("\n"), np.uint8)
    text[:, :-1] = ord(" ")
    text[rows, :-1] = np.stack([cells.character(0) for cells in columns], axis=1)
    starts = rows * text.shape[1]
    return Tokens(Chunk(text.tobytes(), first.chunk.line), starts, starts + len(columns))


def _column(names: list[str], wanted: str | None) -> int:
    if wanted is None:
        if len(names) > 1:
            raise InputError(
                f"has {len(names)} columns; give the column, from: {', '.join(_brief(names))}"
            )
        return 0
    found = _matches(names, wanted)
    if not found and (number := column_number(wanted)) and abs(number) <= len(names):
        return number - 1 if number > 0 else len(names) + number
    if not found:
        raise unknown_name("column", wanted, _brief(names))
    if len(found) > 1:
        choices = ", ".join(_brief([names[at] for at in found]))
        raise InputError(f"has several columns named {wanted!r}; give one in full: {choices}")
    return found[0]


def _brief(names: list[str]) -> list[str]:
    """Names for a message, which a file that is no table must not swamp."""
    shown = [name[:120] for name in names[:100]]
    return [*shown, "..."] if len(names) > len(shown) else shown


def _valid_names(names: list[str], valid: str | None) -> list[str]:
    if valid is None:
        return []
    return [valid] if _matches(names, valid) else valid.split(",")


def _decoder(
    name: str, stated: str | None, storage: Storage, given: str | None
) -> Callable[[Tokens], Words]:
    if stated is not None and stated not in _RADICES:
        raise unknown_name(f"radix of {name}", stated, _RADICES)
    radix = _RADICES[stated] if stated else given
    if radix is None:
        raise InputError("has no Radix row; give the radix of the column: hex, bin, dec or real")
    if given not in (None, radix):
        raise InputError(f"it says that {name} is {stated}, not {given}; give no radix")
    if radix == "real":
        if storage.lanes > 1:
            raise InputError(f"a real number is one element, not {storage.lanes}; give one lane")
        return lambda tokens: real_words(tokens, storage.type)
    bus = _BUS.search(name)
    width = abs(int(bus[1]) - int(bus[2])) + 1 if bus else None
    if width and width < storage.width:
        raise InputError(
            f"column {name} has {width} bits, but a word of {storage.lanes} x {storage.type} has "
            f"{storage.width}; check the column, type and lanes"
        )
    if width and stated:
        limits.require(f"the width of {name}", width, limits.WORD_BITS, "correct its name")
        return declared_decoder(radix, width, stated == "SIGNED", storage)
    return Decoder(radix, storage.type, storage.lanes, doubted=not stated)


def _cells(chunk: Chunk, table: _Table) -> Callable[[int], Tokens]:
    """A function that gives the cells of a column."""
    count, chunk = len(table.names), _without_idle_quotes(chunk, table.delimiter)
    codes = np.frombuffer(chunk.text, np.uint8)
    newlines = codes == ord("\n")
    ends = np.flatnonzero(newlines | (codes == ord(table.delimiter)))
    regular = (
        len(ends) == count * np.count_nonzero(newlines)
        and chunk.text.endswith(b"\n")
        and newlines[ends[count - 1 :: count]].all()
        and not any(mark in chunk.text for mark in (b'"', b"#"))
    )
    if regular:
        starts = np.concatenate([[0], ends[count - 1 : -1 : count] + 1])
        regular = (ends[count - 1 :: count] - starts).min() > count - (b"\r" not in chunk.text)
    if not regular:
        return _irregular_cells(chunk, table)

    def column(at: int) -> Tokens:
        stops = ends[at::count]
        if at == count - 1 and b"\r" in chunk.text:
            stops = stops - (codes[stops - 1] == ord("\r"))
        return Tokens(chunk, ends[at - 1 :: count] + 1 if at else starts, stops)

    return column


def _without_idle_quotes(chunk: Chunk, delimiter: str) -> Chunk:
    """A spreadsheet may quote every cell. That matters only where one holds a delimiter."""
    cell = rf'(?<![^{delimiter}\n])"(?![ #/])[^"{delimiter}\n]*+(?<! )"(?=[{delimiter}\r\n])'
    if b'"' in chunk.text and re.fullmatch(rf'(?:[^"]++|{cell})*+'.encode(), chunk.text):
        return Chunk(chunk.text.replace(b'"', b""), chunk.line)
    return chunk


def _irregular_cells(chunk: Chunk, table: _Table) -> Callable[[int], Tokens]:
    """As `_cells`, for text with quotes, comments or empty rows."""
    count = len(table.names)
    named = count - (table.names[-1] == "")  # a row of names may end in a delimiter
    rows = []
    for at, line in enumerate(chunk.text.split(b"\n")):
        cells = [] if line.startswith((b"# ", b"//")) else _split(line, table.delimiter)
        if any(cells) and (len(cells) < named or any(cells[count:])):
            raise Chunk(line, chunk.line + at).error(
                0, f"has {len(cells)} cells, but there are {count} column names; correct the row"
            )
        rows.append([*cells, ""] if any(cells) else None)

    def column(at: int) -> Tokens:
        texts = [row[at].encode() if row else b"" for row in rows]
        lines = Tokens.of([text + b"\n" for text in texts])
        cells = Tokens(Chunk(lines.chunk.text, chunk.line), lines.starts, lines.ends - 1)
        return cells[np.flatnonzero([row is not None for row in rows])]

    return column


def _valid_rows(gates: list[Tokens]) -> Array:
    """The rows in which every gate is 1. It is an error if an unknown gate decides."""
    closed = np.zeros(len(gates[0]), bool)
    levels = [Decoder("dec", NumberType(False, 1))(gate) for gate in gates]
    doubts = []
    for level in levels:
        doubt = np.zeros(len(level), bool) if level.unfit is None else level.unfit
        if level.unknown is not None:
            doubt = doubt | (level.unknown[:, 0] != 0)
        closed |= (level.bits[:, 0] == 0) & ~doubt
        doubts.append(doubt)
    for level, doubt in zip(levels, doubts, strict=True):
        if (doubt & ~closed).any():
            raise level.place(int((doubt & ~closed).argmax())).error(
                "is in the valid column, but is neither 0 nor 1; "
                "check the column, or capture from after the reset"
            )
    return np.flatnonzero(~closed)
