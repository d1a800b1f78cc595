"""The elements of an array in the order of their indices, from its initialiser or assignments."""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from refmodel import limits
from refmodel.memory.source.code import Code, Span, enclosed, split, split_in_columns
from refmodel.memory.source.declarations import Declarations, Dimension
from refmodel.memory.source.literals import is_zeros
from refmodel.memory.source.statements import Assignment

HOLE = "no value"

_MOST_ELEMENTS = 1 << 25
_MOST_DEPTH = 16
_KEYS = {
    "c": re.compile(r"\[([^\]]*)\]\s*=\s*"),
    "verilog": re.compile(r"([\w']+)\s*:(?!:)\s*"),
    "vhdl": re.compile(r"([^(),=]+?)\s*=>\s*"),
}
_OPENERS = {"verilog": re.compile(r"\w*\s*'\s*(?=\{)"), "vhdl": re.compile(r"\w+\s*'\s*(?=\()")}

Index = tuple[int | None, ...]
"""None stands for a default."""


class Grid(NamedTuple):
    """The text of each element, and its offset in the code."""

    shape: tuple[int, ...]
    texts: list[str]
    offsets: list[int]

    @classmethod
    def single(cls, text: str, at: int) -> "Grid":
        return cls((), [text], [at])

    def span(self, number: int = 0) -> Span:
        return Span(self.texts[number], self.offsets[number])


class Builder:
    def __init__(self, code: Code, declarations: Declarations) -> None:
        self._code, self._declarations = code, declarations

    def of(self, name: str, assignments: Sequence[Assignment]) -> Grid:
        dimensions = self._declarations.dimensions(name)
        # A case statement whose labels are all names is a state machine, and gives no address.
        numbered = {
            level
            for each in assignments
            for level, label in enumerate(each.labels)
            if label and not re.fullmatch(r"[A-Za-z_]\w*", label)
        }
        entries = []
        for value, brackets, labels in assignments:
            index = self._index(brackets)
            if index is None:
                continue  # a write port or a loop, which has no constant index
            address = tuple(self._label(n, value) for at, n in enumerate(labels) if at in numbered)
            # An array that is declared from 1 starts there.
            lows = [dimension.low for dimension in dimensions] + [0] * len(index)
            offsets = tuple(n - low for n, low in zip(index, lows, strict=False))
            entries.append((address + offsets, self.listed(value, dimensions[len(index) :])))
        if not entries:
            raise self._code.error(
                assignments[0].value, f"goes to {name} at no constant index; list the values"
            )
        return self._gathered(entries, 0)

    def _label(self, label: str | None, value: Span) -> int | None:
        number = None if label is None else self._declarations.constant(label)
        if label is not None and number is None:
            raise self._code.error(value, f"has the label {label}; give each address by itself")
        return number

    def _index(self, brackets: str) -> list[int] | None:
        """`[15:8]` and `[8+:8]` are both element 1 of a vector."""
        index = []
        for text in re.findall(r"[\[(]([^\]]*?)[\])]\s*(?=[\[(]|$)", brackets):
            for part in text.split(","):
                ends = [self._declarations.constant(end) for end in re.split(r"\+?:|downto", part)]
                known = [end for end in ends if end is not None]
                if len(known) < len(ends) or len(ends) > 2:
                    return None
                low, size = known[0], 1
                if len(known) == 2:
                    low, size = known if "+:" in part else (known[1], known[0] - known[1] + 1)
                if size < 1 or low % size:
                    return None
                index.append(low // size)
        return index

    def _gathered(self, entries: list[tuple[Index, Grid]], depth: int) -> Grid:
        """A value with fewer indices than the others is that of a reset, and is left out."""
        groups = defaultdict(list)
        for index, grid in entries:
            if index:
                groups[index[0]].append((index[1:], grid))
        listed = [grid for index, grid in entries if not index and grid.shape]
        if groups and (listed or depth > _MOST_DEPTH):
            raise self._code.error(entries[0][1].span(), "is given a value twice; keep one")
        if not groups:
            first = entries[0][1]
            for _, grid in entries[1:]:
                if grid.texts != first.texts:
                    line = self._code.place(first.span()).line
                    raise self._code.error(
                        grid.span(), f"differs from the value given on line {line}; keep one"
                    )
            return first
        parts = {key: self._gathered(group, depth + 1) for key, group in groups.items()}
        default = parts.pop(None, None)
        return self._joined({n: part for n, part in parts.items() if n is not None}, default, None)

    def listed(self, span: Span, dimensions: Sequence[Dimension], depth: int = 0) -> Grid:
        """An initialiser, or a single value."""
        inside = self._inside(span, dimensions, depth)
        if inside is None:
            return Grid.single(*span)
        if depth > _MOST_DEPTH:
            raise self._code.error(span, "is nested too deeply; write one list")
        language, dimension = self._code.language, (*dimensions, Dimension())[0]
        texts, offsets = split_in_columns(inside)
        if language == "c" and not texts[-1]:
            del texts[-1], offsets[-1]  # after a last comma, or in {}
        default = Grid.single("0", span.at) if language == "c" else None
        size = dimension.size
        is_plain = not any(mark in inside.text for mark in ("{=" if language == "c" else "{(=:"))
        if is_plain and language == "c" and len(dimensions) > 1:
            return _unbraced(Grid((len(texts),), texts, offsets), dimensions, span.at)
        if is_plain and len(texts) >= (size or 1):
            step = -1 if dimension.descending else 1
            return Grid((len(texts),), texts[::step], offsets[::step])

        keyed: dict[int, Grid] = {}
        in_turn: list[Grid] = []
        for part in map(Span, texts, offsets):
            key = _KEYS[language].match(part.text)
            grid = self.listed(part.part(key.end()) if key else part, dimensions[1:], depth + 1)
            if key is None and keyed:
                raise self._code.error(part, "has no index, unlike those before it; give it one")
            if key is None:
                in_turn.append(grid)
            elif key[1] in ("others", "default"):
                default = grid
            else:
                keyed |= {n - dimension.low: grid for n in self._choices(key[1], part)}
        start = 0
        if dimension.descending:
            if size is None and in_turn and (keyed or default):
                raise self._code.error(span, "counts down from an unknown index; write the range")
            in_turn.reverse()
            start = size - len(in_turn) if size and (keyed or default) else 0
        return self._joined(dict(enumerate(in_turn, start)) | keyed, default, size)

    def _inside(self, span: Span, dimensions: Sequence[Dimension], depth: int) -> Span | None:
        """The text of a list's elements. None for a single value."""
        language = self._code.language
        if language == "c":
            inside = enclosed(span, "{}")
            is_bare = not depth and inside is None and len(split(span)) > 1
            return span if is_bare else inside
        opener = _OPENERS[language].match(span.text)
        start = opener.end() if opener else 0
        if language == "verilog":  # without an apostrophe, braces otherwise join bits into a word
            is_list = opener or (dimensions and not dimensions[0].packed)
            return enclosed(span, "{}", start) if is_list else None
        inside = None if is_zeros(span.text) else enclosed(span, "()", start)
        if inside and (_KEYS[language].match(inside.text) or len(split(inside)) > 1):
            return inside
        return None

    def _choices(self, text: str, part: Span) -> list[int]:
        numbers: list[int] = []
        for choice in text.split("|"):
            ends = [self._declarations.constant(n) for n in re.split(r"\b(?:down)?to\b", choice)]
            known = [end for end in ends if end is not None]
            if len(known) < len(ends):
                raise self._code.error(part, "has an index that is not a number; write one")
            _require_small(max(known) - min(known))
            numbers += range(min(known), max(known) + 1)
        return numbers

    def _joined(self, parts: dict[int, Grid], default: Grid | None, size: int | None) -> Grid:
        """Rows by index. The default fills those that are missing, up to a declared size."""
        if not parts and default and size is None:
            return default
        if default is None:
            size = None
        model = max([*parts.values(), *([default] if default else [])], key=lambda g: len(g.shape))
        if min(parts, default=0) < 0:
            raise self._code.error(parts[min(parts)].span(), "is below the array's first index")
        count = max(max(parts, default=0) + 1, size or 0)
        length = len(model.texts)
        _require_small(count * length)
        filler = default or Grid.single(HOLE, model.offsets[0])
        if not filler.shape:
            filler = Grid(model.shape, filler.texts * length, filler.offsets * length)
        texts, offsets = [], []
        for row in (parts.get(number, filler) for number in range(count)):
            if row.shape != model.shape:
                raise self._code.error(
                    row.span(),
                    f"starts a row of {len(row.texts):,} values, but another has "
                    f"{length:,}; write every value",
                )
            texts += row.texts
            offsets += row.offsets
        return Grid((count, *model.shape), texts, offsets)


def _unbraced(flat: Grid, dimensions: Sequence[Dimension], at: int) -> Grid:
    """C lets the inner braces be left out."""
    shape = tuple(dimension.size or 0 for dimension in dimensions)
    _require_small(prod(shape))
    spare = prod(shape) - len(flat.texts)
    if spare < 0 or not prod(shape):
        return flat if flat.texts else Grid.single("0", at)
    return Grid(shape, flat.texts + ["0"] * spare, flat.offsets + [at] * spare)


def _require_small(count: int) -> None:
    limits.require("the array's size", count, _MOST_ELEMENTS, "save it as .npy")
