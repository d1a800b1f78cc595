"""Text with a word on each line among labels, such as `conv1 w[0][2] = -17`."""

import re
from collections.abc import Iterable, Iterator

from refmodel.errors import InputError
from refmodel.memory.storage import Selection
from refmodel.memory.text import Chunk
from refmodel.memory.tokens import refuse_error_cells

_SEPARATOR = re.compile(rb"[ \t]*+(?:<=|:=|=>|->|[,;:=|])[ \t]*+|[ \t]++")
_INNER_COMMA = re.compile(rb"(?<![^\s;:=|])[-+]?\d++,\d[\d,.]*+(?![^\s;:=|])")


def column_number(text: str | None) -> int | None:
    """Columns count from 1, or back from -1. None for a name."""
    return int(text) if text and re.fullmatch(r"-?[1-9][0-9]{0,5}", text) else None


def in_column(stream: Iterable[Chunk], selection: Selection) -> Iterator[Chunk]:
    """The chosen column of the chosen lines, each word still on its own line."""
    if selection.column is None and selection.label is None:
        yield from stream
        return
    picker = _Picker(column_number(selection.column) or -1, selection.label)
    for chunk in stream:
        refuse_error_cells(chunk)
        lines = enumerate(chunk.text.split(b"\n"), chunk.line)
        yield Chunk(b"\n".join(picker.word(line, number) for number, line in lines), chunk.line)
    if selection.label is not None and picker.first is None:
        raise InputError(f"has no line with the label {selection.label!r}; check its spelling")


class _Picker:
    def __init__(self, column: int, label: str | None) -> None:
        self._column = column
        self._label = None
        if label is not None:  # conv1 is in conv1.weight and conv1_w, but not in conv10
            pattern = re.escape(label.encode()).replace(rb"\*", rb"\S*")
            self._label = re.compile(rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % pattern)
        self.first: tuple[int, int] | None = None
        """The first line of data, and how many columns it has."""

    def word(self, line: bytes, number: int) -> bytes:
        """Empty for a line that has no data."""
        line = line.strip().rstrip(b",;| \t")
        if not line or (self._label and not self._label.search(line)):
            return b""
        cells = _SEPARATOR.split(line)
        at = self._column - 1 if self._column > 0 else len(cells) + self._column
        word = cells[at] if 0 <= at < len(cells) else b""
        if (
            self.first is None
            and not re.search(rb"\d", line)
            and not re.fullmatch(rb"(?i)[a-fxz]+", word)
        ):
            return b""  # a title, or the names of the columns
        self.first = self.first or (number, len(cells))
        problem = None
        if len(cells) != self.first[1]:
            problem = (
                f"has {len(cells)} columns, but line {self.first[0]} has {self.first[1]}; "
                "give a label that only the lines of data have"
            )
        elif not word:
            problem = f"has nothing in column {self._column}; check the column"
        elif b"," in line and (comma := _INNER_COMMA.search(line)) and comma[0] != line:
            problem = "is read two ways; write decimal points, or put a space after each comma"
        if problem:
            raise Chunk(line, number).error(0, problem)
        return word
