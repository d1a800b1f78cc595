"""A source file without its comments, and its brackets."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory.text import NO_COMMENTS, chunks, shown
from refmodel.memory.words import Place

_MOST_BYTES = 1 << 28
_STRING = r'("[^"\n]*+")'
_C_COMMENTS = re.compile(_STRING + r"|//[^\n]*+|/\*.*?(?:\*/|\Z)|\\\r?\n", re.DOTALL)
_VHDL_COMMENTS = re.compile(_STRING + r"|--[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
# The comma of ap_fixed<8,1> separates nothing.
_OUTSIDE = re.compile(r'(?:[^,;(){}\[\]<"]++|<[\w\s,+*:-]{1,80}+>|"[^"\n]*+"|[<"])*+')
_INSIDE = re.compile(r'(?:[^(){}\[\]"]++|"[^"\n]*+"|")*+')


class Span(NamedTuple):
    """A stretch of the code, and where it starts."""

    text: str
    at: int

    def part(self, start: int, stop: int | None = None) -> "Span":
        """Without the white space around it."""
        text = self.text[start:stop]
        bare = text.lstrip()
        return Span(bare.rstrip(), self.at + start + len(text) - len(bare))


@dataclass(frozen=True, eq=False)
class Code:
    """`text` has spaces in place of comments, so its offsets are those of `original`."""

    language: str
    original: str
    text: str

    @classmethod
    def read(cls, path: Path, language: str) -> Self:
        limits.require("its size", path.stat().st_size, _MOST_BYTES, "save the array as .npy")
        data = b"".join(chunk.raw for chunk in chunks(path, NO_COMMENTS, 1))
        original = data.decode(errors="replace")
        comments = _VHDL_COMMENTS if language == "vhdl" else _C_COMMENTS
        text = comments.sub(lambda found: found[1] or " " * len(found[0]), original)
        return cls(language, original, text.lower() if language == "vhdl" else text)

    def place(self, span: Span) -> Place:
        line = self.original.count("\n", 0, span.at) + 1
        return Place(line, shown(" ".join(span.text[:200].split()).encode()))

    def error(self, span: Span, problem: str) -> InputError:
        return self.place(span).error(problem)


def expression_end(text: str, start: int) -> int:
    """Where the first comma, semicolon or closing bracket is that no bracket encloses."""
    depth, at = 0, start
    while True:
        skipped = (_INSIDE if depth else _OUTSIDE).match(text, at)
        assert skipped, "it matches the empty string"
        at = skipped.end()
        if at == len(text) or (not depth and text[at] in ",;)}]"):
            return at
        depth += 1 if text[at] in "({[" else -1
        at += 1


def split(span: Span) -> list[Span]:
    """The expressions between commas."""
    return list(map(Span, *split_in_columns(span)))


def split_in_columns(span: Span) -> tuple[list[str], list[int]]:
    """Their texts and their offsets. A million spans would take seconds to make."""
    text, parts, start = span.text, [], 0
    if not any(opener in text for opener in '([{<"'):
        texts = text.split(",")
        ends = span.at - 1 + np.cumsum(_lengths(texts) + 1)
        texts = list(map(str.lstrip, texts))
        return list(map(str.rstrip, texts)), (ends - _lengths(texts)).tolist()
    while (stop := expression_end(text, start)) < len(text) and text[stop] == ",":
        parts.append(span.part(start, stop))
        start = stop + 1
    parts.append(span.part(start))
    return [part.text for part in parts], [part.at for part in parts]


def _lengths(texts: list[str]) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def enclosed(span: Span, brackets: str, start: int = 0) -> Span | None:
    """What is inside, if the span is one pair of these brackets from `start` to its end."""
    text = span.text
    if text[start : start + 1] != brackets[0] or text[-1] != brackets[1]:
        return None
    depth = 0
    for mark in re.compile(f"[{re.escape(brackets)}]").finditer(text, start):
        depth += 1 if mark[0] == brackets[0] else -1
        if not depth:
            return span.part(start + 1, -1) if mark.end() == len(text) else None
    return None
