"""Changes to a node of the description, as data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from refmodel.datapath import Node
from refmodel.datapath.parts import Part
from refmodel.layers.base import Variant

Label = tuple[str, str]
Path = tuple[str | int | Label, ...]
"""From a node down: the names of fields, numbers in a tuple, and the labels of stages.

A label still finds its stage after another edit has added or removed a neighbour.
"""


class MissingPartError(LookupError):
    """An earlier edit has removed what this one refers to."""


class Change(NamedTuple):
    """Sets fields of a part."""

    path: Path
    values: Mapping[str, Any]


class Insert(NamedTuple):
    """Adds to a tuple of stages, moves or levels."""

    path: Path
    parts: tuple[Part, ...]
    before: int | Label | None = None
    """None puts them at the end."""


class Remove(NamedTuple):
    path: Path


class Rebuild(NamedTuple):
    """Puts the node of a neighbouring layer in place of the whole."""

    variant: Variant
    node: Node


Edit = Change | Insert | Remove | Rebuild


def change(path: Path, **values: Any) -> Change:
    return Change(path, values)


def part_at(tree: Any, path: Path) -> Any:
    for step in path:
        tree = getattr(tree, step) if isinstance(step, str) else tree[_index(tree, step)]
    return tree


def edited(node: Node, edits: Iterable[Edit]) -> Node:
    for edit in edits:
        node = edit.node if isinstance(edit, Rebuild) else _applied(node, edit)
    return node


def _applied(node: Node, edit: Change | Insert | Remove) -> Any:
    if isinstance(edit, Change):
        return _with(node, edit.path, lambda part: replace(part, **edit.values))
    if isinstance(edit, Remove):
        return _with(node, edit.path[:-1], lambda items: _spliced(items, edit.path[-1], 1, ()))
    return _with(node, edit.path, lambda items: _spliced(items, edit.before, 0, edit.parts))


def _with(tree: Any, path: Path, make: Callable[[Any], Any]) -> Any:
    if tree is None:
        raise MissingPartError(path)
    if not path:
        return make(tree)
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return replace(tree, **{step: _with(getattr(tree, step), rest, make)})
    return _spliced(tree, step, 1, (_with(tree[_index(tree, step)], rest, make),))


def _spliced(items: tuple[Any, ...], at: Any, removed: int, added: tuple[Any, ...]) -> Any:
    n = len(items) if at is None else _index(items, at)
    return (*items[:n], *added, *items[n + removed :])


def _index(items: tuple[Any, ...], step: int | Label) -> int:
    if isinstance(step, int):
        return step
    for n, stage in enumerate(items):
        if stage.label == step:
            return n
    raise MissingPartError(step)
