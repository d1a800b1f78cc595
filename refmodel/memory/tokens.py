"""The one tokeniser: where the words of a chunk are, and their characters as a matrix."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from refmodel.fixed import Array
from refmodel.memory.text import Chunk, shown
from refmodel.memory.words import Place

_MATRIX_BYTES = 1 << 22
_ENDS_NUMBER = np.isin(np.arange(256), list(b"0123456789xzXZ"))
_THOUSANDS = re.compile(rb"(?m)^[ \t]*+-?[1-9]\d{0,2}(?:,\d{3})++(?:\.\d++)?[ \t\r]*+$")
_LOOSE_SEMICOLON = re.compile(rb";(?<![^\s];);*+[ \t]*+[^\s,;]")
_EMPTY_CELL = re.compile(
    rb"(?m)(?<=[^\s,;])[,;](?:[ \t]*+[,;])++[ \t]*+[^\s,;]"  # between two words
    rb"|^[,;]++[^\s,;]++[,;][^\s,;]"  # at the start of a row
)
_SPREADSHEET_ERROR = re.compile(rb"#(?:N/A|DIV/0!|[A-Z]{3,5}[!?])")


@dataclass(frozen=True)
class Tokens:
    """Stretches of a chunk's text."""

    chunk: Chunk
    starts: Array
    ends: Array

    @classmethod
    def split(cls, chunk: Chunk, separators: bytes = b"", glued: bool = False) -> "Tokens":
        """Split at white space and `separators`; if `glued`, also inside `-512-459`."""
        text = chunk.text
        codes = np.frombuffer(text, np.uint8)
        inside = np.zeros(len(codes) + 2, bool)
        body = inside[1:-1]
        # Other control characters stay inside words, where they are reported.
        np.logical_and(codes != ord(" "), codes - ord("\t") > 4, out=body)
        for separator in separators:
            if separator in text:
                body &= codes != separator
        edges = np.flatnonzero(inside[1:] != inside[:-1])
        if glued and b"-" in text and (inner := inside[:-2] & (codes == ord("-"))).any():
            joints = _joints(codes, np.flatnonzero(inner))
            edges = np.sort(np.concatenate([edges, joints, joints]), kind="stable")
        return cls(chunk, edges[0::2].copy(), edges[1::2].copy())

    @classmethod
    def listed(cls, chunk: Chunk, decimal: bool = False) -> "Tokens":
        """Split a list of numbers, which may have commas or semicolons between them."""
        text = chunk.text
        if b";" in text and (stray := _LOOSE_SEMICOLON.search(text)):
            raise chunk.error(stray.start(), "may be a comment or data; start a comment with //")
        refuse_error_cells(chunk)
        if b"," in text or b";" in text:
            codes = np.frombuffer(text, np.uint8)
            marks = (codes == ord(",")) | (codes == ord(";"))
            after_gap = marks[1:] & (marks[:-1] | (codes[:-1] <= ord(" ")))
            if (marks[0] or after_gap.any()) and (gap := _EMPTY_CELL.search(text)):
                raise chunk.error(gap.start(), "has an empty cell; give every word a value")
        if decimal and b"," in text:
            _refuse_thousands(chunk)
        return cls.split(chunk, b",;", glued=decimal)

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Tokens":
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        ends = np.cumsum(lengths)
        return cls(Chunk(b"".join(texts), 1), ends - lengths, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> "Tokens":
        return Tokens(self.chunk, self.starts[rows], self.ends[rows])

    @cached_property
    def lengths(self) -> Array:
        lengths: Array = self.ends - self.starts
        return lengths

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    def texts(self) -> list[bytes]:
        text = self.chunk.text
        return [text[a:b] for a, b in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def place(self, row: int) -> Place:
        start = int(self.starts[row])
        return Place(self.chunk.line_at(start), shown(self.chunk.text[start : self.ends[row]]))

    def character(self, offset: int) -> Array:
        """The byte at this offset from the start of each token."""
        codes = np.frombuffer(self.chunk.text or b" ", np.uint8)
        return codes.take(self.starts + offset if offset else self.starts, mode="clip")

    def last_character(self) -> Array:
        return np.frombuffer(self.chunk.text, np.uint8).take(self.ends - 1)

    def before(self, positions: Array) -> Array:
        """How many tokens start before each of these ascending positions."""
        if len(positions) > 2:  # entries of equal size are the rule, and a search is slow
            first, second = np.searchsorted(self.starts, positions[:2])
            step, inner = second - first, positions[:-1]
            if first and step and first + step * (len(inner) - 1) < len(self):
                last = self.starts[first - 1 :: step][: len(inner)]
                following = self.starts[first::step][: len(inner)]
                if (last < inner).all() and (following >= inner).all():
                    counts = np.arange(first, first + step * len(positions), step)
                    counts[-1] = np.searchsorted(self.starts, positions[-1])
                    return counts
        return np.searchsorted(self.starts, positions)

    def without(self, rows: Array) -> "Tokens":
        kept = np.ones(len(self), bool)
        kept[rows] = False
        return self[np.flatnonzero(kept)]

    def without_first(self, count: int | Array) -> "Tokens":
        return Tokens(self.chunk, self.starts + count, self.ends)

    def batches(self) -> Iterator["Tokens"]:
        """Parts whose matrices stay small, even where one token is huge."""
        rows = max(_MATRIX_BYTES // max(self.longest, 1), 1)
        if rows >= len(self):
            yield self
        else:
            yield from (self[at : at + rows] for at in range(0, len(self), rows))

    def window(self, offset: int, columns: int) -> Array:
        """The bytes of the text from this offset into each token, even past its end."""
        items = windows(self.chunk.text + bytes(offset + columns), columns)[offset:]
        return _gathered(items, self.starts).view(np.uint8).reshape(len(self), columns)

    def matrix(self, columns: int, left: bool = False) -> Array:
        """A row of characters for each token, set to the right or `left` and filled with `0`."""
        if left:
            rows = self.window(0, columns).reshape(-1)
        else:
            rows = _gathered(windows(bytes(columns) + self.chunk.text, columns), self.ends)
        lengths = self.lengths if self.longest <= columns else np.minimum(self.lengths, columns)
        if lengths.min(initial=columns) < columns:
            masks = _masks(columns, left)
            keep = masks.take(lengths) if masks.flags.c_contiguous else masks[lengths]
            _zero_fill(rows, keep.view(np.uint8))
        return rows.view(np.uint8).reshape(len(self), columns)


def refuse_error_cells(chunk: Chunk) -> None:
    if b"#" in chunk.raw and (cell := _SPREADSHEET_ERROR.search(chunk.raw)):
        problem = "is a spreadsheet's error, not a comment; give the cell a value"
        raise Chunk(chunk.raw, chunk.line).error(cell.start(), problem)


def windows(text: bytes, size: int) -> Array:
    """The `size` bytes from each offset of `text`, as items that numpy moves in one step."""
    item = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return np.ndarray((len(text) - size + 1,), item, text, strides=(1,))


def even_matrix(text: bytes, length: int, gap: bytes, columns: int) -> Array | None:
    """`Tokens.matrix` of text that is all words of one `length`, each followed by `gap`.

    It needs no search for the words. The caller must check that the matrix holds only digits.
    """
    stride = length + len(gap)
    codes = np.frombuffer(text, np.uint8)
    if len(text) % stride:
        return None
    for at, code in enumerate(gap, length):
        if (codes[at::stride].copy() != code).any():
            return None
    spare = columns - length
    rows = windows(bytes(spare) + text if spare else text, columns)[::stride].copy()
    if spare:
        _zero_fill(rows, np.frombuffer((bytes(spare) + b"\xff" * length) * len(rows), np.uint8))
    return rows.view(np.uint8).reshape(-1, columns)


def _joints(codes: Array, minuses: Array) -> Array:
    """The minus signs that stand between two numbers, unlike those of 1e-5 and 2024-01."""
    before, first, second = (codes.take(minuses + offset, mode="clip") for offset in (-1, 1, 2))
    starts_number = (first - ord("1") < 9) | ((first == ord("0")) & (second == ord(".")))
    return np.compress(_ENDS_NUMBER.take(before) & starts_number, minuses)


def _gathered(items: Array, offsets: Array) -> Array:
    """`take` first copies all the overlapping items, which pays if many are wanted."""
    dense = items.itemsize <= 16 and len(items) < 7 * len(offsets)
    found: Array = items.take(offsets) if dense else items[offsets]
    return found


def _refuse_thousands(chunk: Chunk) -> None:
    """Commas that all stand as in 1,234, between lines that have none, may not be separators."""
    text = chunk.text
    first = _THOUSANDS.match(text, text.rfind(b"\n", 0, text.index(b",")) + 1)
    if first and b"," not in (others := _THOUSANDS.sub(b"", text)) and len(others.split()) > 1:
        raise chunk.error(
            first.start(),
            "is read two ways; remove thousands separators, or add a space after commas",
        )


def _zero_fill(rows: Array, keep: Array) -> None:
    characters = rows.view(np.uint8)
    characters ^= ord("0")
    characters &= keep
    characters ^= ord("0")


@lru_cache(maxsize=32)
def _masks(columns: int, left: bool) -> Array:
    """For each length, the bytes of a row that a token of that length fills."""
    if left:
        masks = windows(b"\xff" * columns + bytes(columns), columns)[::-1]
    else:
        masks = windows(bytes(columns) + b"\xff" * columns, columns)
    return masks.copy() if columns <= 256 else masks
