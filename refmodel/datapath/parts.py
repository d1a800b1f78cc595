"""The description is a tree of immutable parts. This walks it, and makes changed copies.

A copy shares each part that did not change, so what was worked out for that part still holds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

Tree = TypeVar("Tree")


@dataclass(frozen=True, eq=False)
class Part:
    """Parts are told apart by identity. `alike` compares what they say."""


@cache
def _names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind))


def field_names(part: Part) -> tuple[str, ...]:
    kind: Any = type(part)
    return _names(kind)


def parts_of(tree: object) -> Iterator[Part]:
    """Every part in a part, or in a tuple of them, the outer ones first."""
    if isinstance(tree, Part):
        yield tree
        for name in field_names(tree):
            yield from parts_of(getattr(tree, name))
    elif type(tree) is tuple:
        for item in tree:
            yield from parts_of(item)


class Rewriter:
    """Copies trees, with `change(part)` for each part. A part that two trees share stays shared."""

    def __init__(self, change: Callable[[Any], Any]) -> None:
        self._change = change
        self._done: dict[Part, Any] = {}

    def __call__(self, tree: Tree) -> Tree:
        found: Any = tree
        if isinstance(tree, Part):
            if tree not in self._done:
                self._done[tree] = self._change(self._inside(tree))
            found = self._done[tree]
        elif type(tree) is tuple:
            items = tuple(map(self, found))
            if any(new is not old for new, old in zip(items, found, strict=True)):
                found = items
        return found  # type: ignore[no-any-return]

    def _inside(self, part: Part) -> Part:
        changes = {}
        for name in field_names(part):
            old = getattr(part, name)
            if (new := self(old)) is not old:
                changes[name] = new
        return replace(part, **changes) if changes else part


def alike(first: Any, second: Any) -> bool:
    """Whether two trees describe the same thing, field for field."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, Part):
        names = field_names(first)
        return all(alike(getattr(first, name), getattr(second, name)) for name in names)
    if type(first) is tuple:
        return len(first) == len(second) and all(map(alike, first, second))
    if isinstance(first, np.ndarray):
        return bool(first.shape == second.shape and (first == second).all())
    return bool(first == second)
