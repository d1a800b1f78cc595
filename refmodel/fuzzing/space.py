"""The space that `--vary` and `[vary]` describe, and its points as `--set` values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import Any, NamedTuple, Self

from refmodel import limits
from refmodel.errors import InputError, located
from refmodel.fuzzing.variable import Value, Variable

Point = tuple[int, ...]
"""For each variable, the index of its value."""

WINDOW_KEYS = ("kernel", "stride", "dilation", "padding")

_MOST_LISTED = 1 << 16  # values of one variable that are written out, to sort or combine them
_LARGEST_NUMBER = 1 << 61  # keeps the length of any range within a machine word
_DEEPEST_LIST = 4

_NUMBER = re.compile(r"[-+]?\d{1,30}")
_RANGE = re.compile(rf"({_NUMBER.pattern})\s*\.\.\s*({_NUMBER.pattern})(?:\s*:\s*(\d{{1,30}}))?")
_LIST_OF_NUMBERS = re.compile(r"\[[\d\s,]+\]|\d+(\s*[x,]\s*\d+)+")
_TWO_AXES = ("height", "width")


class Entry(NamedTuple):
    """One key, and the variables that make its value."""

    key: str
    variables: range
    is_list: bool


@dataclass(frozen=True)
class Space:
    entries: tuple[Entry, ...]
    variables: tuple[Variable, ...]

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """`given` has the text for each key, or a list with the text for each item."""
        entries, variables = [], list[Variable]()
        for key, values in given.items():
            with located(f"--vary {key}={values}"):
                if "." not in key:
                    raise InputError("write LAYER.KEY=VALUES, such as conv1.filters=1..40")
                text = _as_text(values)
                items = _items(text)
                if items is None:
                    own = [_variable(key, text)]
                else:
                    own = list(map(_variable, item_names(key, len(items)), items))
            places = range(len(variables), len(variables) + len(own))
            entries.append(Entry(key, places, items is not None))
            variables += own
        return cls(tuple(entries), tuple(variables))

    @cached_property
    def free(self) -> list[int]:
        """The places of the variables that have more than one value."""
        return [at for at, variable in enumerate(self.variables) if variable.count > 1]

    @property
    def size(self) -> int:
        return prod(variable.count for variable in self.variables)

    @property
    def simplest(self) -> Point:
        return tuple(variable.simplest for variable in self.variables)

    def points(self) -> Iterator[Point]:
        return product(*(range(variable.count) for variable in self.variables))

    def weight(self, point: Point) -> int:
        return prod(v.weight(index) for v, index in zip(self.variables, point, strict=True))

    def rank(self, point: Point) -> tuple[int, Point]:
        """Orders all points, the smallest layer first."""
        return self.weight(point), point

    def values(self, point: Point) -> dict[str, Value]:
        """By variable. A word that is another variable's name stands for that one's value."""
        own = {v.name: v.value(index) for v, index in zip(self.variables, point, strict=True)}
        for name in own:
            for _ in own:  # a chain of names is no longer than this, unless it is a ring
                own[name] = own.get(str(own[name]), own[name])
        return own

    def settings(self, point: Point) -> list[str]:
        values, texts = self.values(point), {}
        for entry in self.entries:
            own = [values[self.variables[at].name] for at in entry.variables]
            texts[entry.key] = _list_text(own) if entry.is_list else str(own[0])
        return [f"{key}={texts.get(text, text)}" for key, text in texts.items()]

    def label(self, at: int) -> str:
        """A variable's name without its layer's, if that leaves no doubt."""
        short = [variable.name.partition(".")[2] for variable in self.variables]
        return short[at] if short.count(short[at]) == 1 else self.variables[at].name


def moved(point: Point, at: int, index: int) -> Point:
    return (*point[:at], index, *point[at + 1 :])


def _as_text(values: Any) -> str:
    if isinstance(values, range):
        if not values or values.step < 0:
            raise InputError("the range is empty or descends; write the lower end first")
        return f"{values[0]}..{values[-1]}:{values.step}"
    if not isinstance(values, list | tuple):
        return str(values).strip()
    items = list(map(_as_text, values))
    if not any(".." in item or "|" in item for item in items):
        raise InputError(
            f'a list is one value, so nothing varies; for choices, write "{"|".join(items)}"'
        )
    return f"[{','.join(items)}]"


def _split(text: str, separator: str) -> list[str]:
    """At each separator that is outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|'[^']*'|.", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        limits.require("the depth of its brackets", depth, _DEEPEST_LIST, "nest them less")
        if depth < 0:
            break
        if token == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    if depth:
        raise InputError("its brackets do not pair up; write a list as [1..8,4..32,4..32]")
    return [part.strip() for part in parts]


def _items(text: str) -> list[str] | None:
    """The items of a text that is one list. Numbers need no brackets, as in `--set`."""
    if text.startswith("[") and text.endswith("]") and len(_split(text, "|")) == 1:
        return _split(text[1:-1].strip().removesuffix(","), ",")
    if "," in text and ".." in text and re.fullmatch(r"[-+\d\s.,:|]+", text):
        return _split(text, ",")
    return None


def item_names(key: str, count: int) -> list[str]:
    table, _, last = key.rpartition(".")
    if last == "shape" and count == 3:
        return [f"{table}.{axis}" for axis in ("channels", *_TWO_AXES)]
    if last in WINDOW_KEYS and count == 2:
        return [f"{key}.{axis}" for axis in _TWO_AXES]
    if last == "padding" and count == 4:
        return [f"{key}.{side}" for side in ("top", "left", "bottom", "right")]
    return [f"{key}[{number}]" for number in range(count)]


def _variable(name: str, text: str) -> Variable:
    ranges, words = [], list[str]()
    for choice in _split(text, "|"):
        if numbers := _numbers(choice):
            ranges.append(numbers)
        elif (items := _items(choice)) is not None:
            words += _every_list([_variable(name, item) for item in items])
        else:
            words.append(choice)
    if all(map(_LIST_OF_NUMBERS.fullmatch, words)):  # shapes or kernels, so small ones come first
        words.sort(key=lambda word: prod(int(n) + 1 for n in re.findall(r"\d{1,30}", word)))
    return Variable(name, _pieces(ranges), tuple(dict.fromkeys(words)))


def _numbers(text: str) -> range | None:
    """None for a word."""
    if not text:
        raise InputError("a value is missing; write a range, 1..40, or choices, 1|3|5")
    found = _RANGE.fullmatch(f"{text}..{text}" if _NUMBER.fullmatch(text) else text)
    if not found:
        if re.fullmatch(r"[-+\d\s.:]*\.\.[^/]*|\d+\s*[-:]\s*\d+", text):
            raise InputError(
                f"{text!r} is not a range; write whole numbers, as in 1..40, or 4..64:4 for every "
                "fourth"
            )
        return None
    low, high, step = int(found[1]), int(found[2]), int(found[3] or 1)
    limits.require("a number's size", max(-low, high), _LARGEST_NUMBER, "use --set for it")
    if low > high:
        raise InputError(f"{text} is empty; write the lower end first")
    if step == 0:
        raise InputError(f"{text} has a step of 0; use 1 or more")
    return range(low, high + 1, step)


def _pieces(ranges: list[range]) -> tuple[Sequence[int], ...]:
    if len(ranges) > 1 and sum(map(len, ranges)) <= _MOST_LISTED:
        return (tuple(sorted(set().union(*ranges))),)
    ranges = sorted(ranges, key=lambda numbers: numbers[0])
    if any(before[-1] >= after[0] for before, after in pairwise(ranges)):
        raise InputError("its ranges overlap; join them into one")
    return tuple(ranges)


def _every_list(items: list[Variable]) -> list[str]:
    """A list that is one of several choices counts as a choice for each of its values."""
    count = prod(item.count for item in items)
    limits.require("the number of lists", count, _MOST_LISTED, "put the | inside one list")
    values = ([item.value(index) for index in range(item.count)] for item in items)
    return list(map(_list_text, product(*values)))


def _list_text(values: Sequence[Value]) -> str:
    """As TOML, in which a bare word needs quotes."""
    texts = [
        f'"{value}"' if re.fullmatch(r"(?!true$|false$)[A-Za-z_][\w.]*", str(value)) else str(value)
        for value in values
    ]
    return f"[{','.join(texts)}]"
