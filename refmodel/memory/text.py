"""A text file as a stream of chunks, each of which ends between two words."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from refmodel import limits
from refmodel.errors import InputError
from refmodel.memory.names import NPY_MAGIC

CHUNK_BYTES = 1 << 18
_CHUNK_WORD_BYTES = 1 << 25  # bounds the memory that short words of a huge width unfold into
_LONGEST_WORD = 2 * limits.WORD_BITS
_HEADER_BYTES = 1 << 20
_LAST_GAP = re.compile(rb".*(?:[\s,;]|\d(?=-[1-9]))", re.DOTALL)


@dataclass(frozen=True)
class Comments:
    """The marks that start a comment to the end of the line, and the pair around a block."""

    line: tuple[bytes, ...] = ()
    block: tuple[bytes, bytes] | None = None

    def may_open_block(self, text: bytes) -> bool:
        return self.block is not None and self.block[0][-1:] in text

    def remove(self, text: bytes) -> tuple[bytes, bytes]:
        """The text with its lines but no comments, and the mark of one still open at its end."""
        marks = [mark for mark in self.line if mark[:1] in text]
        kinds = [b"(%s)[^\r\n]*" % re.escape(mark) for mark in marks]
        if self.block and self.may_open_block(text):
            kinds.append(rb"(%s)(?:.*?(%s)|.*)" % tuple(map(re.escape, self.block)))
        if not kinds:
            return text, b""
        pattern = re.compile(b"|".join(kinds), re.DOTALL)
        if text.endswith(b"\n") and len(kinds) == len(marks):
            return pattern.sub(b"", text), b""
        still_open = b""

        def blank(comment: re.Match[bytes]) -> bytes:
            nonlocal still_open
            opener, *closer = filter(None, comment.groups())
            if comment.end() == len(text) and not closer:
                still_open = opener
            return b" " + b"\n" * comment[0].count(b"\n")

        return pattern.sub(blank, text), still_open


NO_COMMENTS = Comments()
SCRIPT_COMMENTS = Comments((b"//", b"#"), (b"/*", b"*/"))


@dataclass(frozen=True)
class Chunk:
    """Text that starts on `line`. `abrupt` marks the end of a file that has no last newline."""

    raw: bytes
    line: int
    comments: Comments = NO_COMMENTS
    abrupt: bool = False

    @cached_property
    def uncommented(self) -> tuple[bytes, bytes]:
        return self.comments.remove(self.raw)

    @property
    def text(self) -> bytes:
        """The chunk without its comments."""
        return self.uncommented[0]

    def line_at(self, offset: int) -> int:
        return self.line + _newlines(self.text, offset)

    def part(self, start: int, stop: int | None = None) -> "Chunk":
        return Chunk(self.text[start:stop], self.line_at(start))

    def error(self, offset: int, problem: str) -> InputError:
        """An error that quotes the line from `offset` on."""
        quoted = shown(self.text[offset : offset + 80].split(b"\n")[0].strip())
        return InputError(f"line {self.line_at(offset)}: {quoted!r} {problem}")


def shown(text: bytes) -> str:
    """Text from a file, cut short for a message."""
    return text[:40].decode(errors="replace") + ("..." if len(text) > 40 else "")


def chunks(path: Path, comments: Comments, word_bytes: int) -> Iterator[Chunk]:
    """Cut at line ends or, within a huge line, between words."""
    size = min(CHUNK_BYTES, _CHUNK_WORD_BYTES // word_bytes)
    line, opened_on = 1, 1
    rest = still_open = b""
    with path.open("rb") as file:
        read = _utf8_reader(file)
        block = read(size)
        while block:
            following = read(size)
            if b"\n" not in block and not following.startswith(b"\n"):
                block = block.replace(b"\r", b"\n")
            cut = block.rfind(b"\n") + 1 if following else len(block)
            if not cut and len(rest) > _LONGEST_WORD:
                block, rest = rest + block, b""
                cut = _last_gap(block, line)
            if cut:
                raw = b"".join((still_open, rest, memoryview(block)[:cut]))
                chunk = _checked(Chunk(raw, line, comments), last=not following)
                line += _newlines(raw, len(raw))
                opened_on = opened_on if still_open else chunk.line
                ends_clear = raw.endswith(b"\n") and not comments.may_open_block(raw)
                still_open = b"" if ends_clear else chunk.uncommented[1]
                rest = b""
                yield chunk
            rest += block[cut:]
            block = following
    if comments.block and still_open == comments.block[0]:
        opener, closer = (mark.decode() for mark in comments.block)
        raise InputError(
            f"a comment that {opener} opens on or after line {opened_on} never ends; add {closer}"
        )


def split_header(
    stream: Iterator[Chunk], end: re.Pattern[bytes], missing: str
) -> tuple[bytes, Iterator[Chunk]]:
    """The text up to and including the match of `end`, and the chunks after it."""
    text = b""
    for chunk in stream:
        text += chunk.text
        if found := end.search(text):
            rest = replace(Chunk(text, 1).part(found.end()), abrupt=chunk.abrupt)
            return text[: found.end()], chain([rest], stream)
        if len(text) > _HEADER_BYTES:
            break
    raise InputError(missing)


def _utf8_reader(file: io.BufferedReader) -> Callable[[int], bytes]:
    start = file.peek(len(NPY_MAGIC))
    if start.startswith(NPY_MAGIC):
        raise InputError("this is a NumPy array, not text; give the format npy")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        wide = io.TextIOWrapper(file, "utf-16", errors="replace", newline="")
        return lambda size: wide.read(size).encode()
    if start.startswith(codecs.BOM_UTF8):
        file.read(len(codecs.BOM_UTF8))
    return file.read


def _newlines(text: bytes, stop: int) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8)[:stop] == ord("\n")))


def _last_gap(text: bytes, line: int) -> int:
    if gap := _LAST_GAP.match(text):
        return gap.end()
    raise InputError(
        f"line {line}: {shown(text)!r} runs on for over {_LONGEST_WORD:,} characters; "
        "put each word on a line of its own"
    )


def _checked(chunk: Chunk, last: bool) -> Chunk:
    if b"\0" in chunk.raw:
        line = chunk.line + chunk.raw.count(b"\n", 0, chunk.raw.index(b"\0"))
        raise InputError(
            f"line {line} has a NUL byte, so the file is binary, damaged, or UTF-16 without a "
            "byte-order mark; save it as UTF-8, or give the format raw"
        )
    if last and not chunk.raw.endswith(b"\n"):
        raw = chunk.raw.removesuffix(b"\x1a")  # the end-of-file mark of DOS
        return replace(chunk, raw=raw + b"\n", abrupt=not raw[-1:].isspace())
    return chunk
