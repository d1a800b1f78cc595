"""The layers that the points of a space stand for, and which of them are legal."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from refmodel.errors import InputError, located
from refmodel.fuzzing.refit import refitted
from refmodel.fuzzing.space import WINDOW_KEYS, Point, Space, item_names, moved
from refmodel.fuzzing.variable import Value
from refmodel.fuzzing.where import Condition
from refmodel.network import Network
from refmodel.network.settings import applied
from refmodel.network.vary import flattened

_AXES = ("channels", "height", "width")
_REMEMBERED_POINTS = 1 << 16


class Facts(NamedTuple):
    """What is kept of a network that could be built."""

    named: dict[str, Value]
    """What the conditions name."""
    outputs: tuple[int, ...]
    """The shape that the first layer under test puts out."""
    kernel: tuple[int, ...]


class Layers:
    def __init__(self, base: Network, space: Space, first: str, where: Sequence[str]) -> None:
        """`first` names the first layer under test."""
        self.base, self.space, self._first = base, space, first
        names = [variable.name for variable in space.variables]
        known = list(dict.fromkeys([*names, *_named(base)]))
        self._conditions = [Condition(text, known) for text in where]
        self._facts = lru_cache(_REMEMBERED_POINTS)(self._try)
        self.map_axes = {
            at: _AXES.index(variable.kind)
            for at, variable in enumerate(space.variables)
            if variable.name in ("input.height", "input.width") and variable.numbers > 1
        }
        """For each variable that is a side of the input, its axis."""
        try:
            applied(base.document, space.settings(space.simplest))
        except InputError as error:  # a key that no value can mend
            raise InputError(str(error).replace("--set", "--vary", 1)) from None

    def build(self, point: Point, seed: int) -> tuple[Network, list[str]]:
        """The network, and the `--set` values that make it from the base."""
        settings, origin = self.space.settings(point), self.base.origin._replace(seed=seed)
        network, edits = refitted(self.base, applied(self.base.document, settings), origin)
        return network, settings + edits

    def facts(self, point: Point) -> Facts | None:
        found = self._facts(point)
        return found if isinstance(found, Facts) else None

    def objection(self, point: Point) -> str | None:
        """Why the layer is illegal, if it is."""
        found = self._facts(point)
        if isinstance(found, str):
            return found
        values = found.named | self.space.values(point)
        for condition in self._conditions:
            with located(" ".join(self.space.settings(point))):
                if not condition.holds(values):
                    return f"it is not true that {condition.text}"
        return None

    def is_legal(self, point: Point) -> bool:
        return self.objection(point) is None

    def roomy(self, point: Point) -> Point:
        """With the largest map, which any kernel of the space that fits at all will fit."""
        for at in self.map_axes:
            point = moved(point, at, self.space.variables[at].numbers - 1)
        return point

    def aimed(self, point: Point, at: int, outputs: int) -> Point:
        """With one side of the input as short as gives that many outputs, if any length does."""
        roomy, axis = self.roomy(point), self.map_axes[at]

        def reached(index: int) -> int:
            facts = self.facts(moved(roomy, at, index))
            return facts.outputs[axis] if facts else 0

        count = self.space.variables[at].numbers
        index = bisect_left(range(count), outputs, key=reached)
        return moved(point, at, index) if index < count else point

    def with_outputs_of(self, point: Point, other: Point) -> Point:
        """With the input resized, to give as many rows and columns as `other` does."""
        facts = self.facts(other)
        for at, axis in self.map_axes.items():
            point = self.aimed(point, at, facts.outputs[axis] if facts else 1)
        return point

    def _try(self, point: Point) -> Facts | str:
        try:
            network, _ = self.build(point, self.base.origin.seed)
        except InputError as error:
            return str(error)
        first = network[self._first]
        kernel = getattr(first.fields, "kernel", None) or (1, 1)
        values = _named(network) if self._conditions else {}
        named = {n: values[n] for each in self._conditions for n in each.names if n in values}
        return Facts(named, first.output.shape, kernel)


def _named(network: Network) -> dict[str, Value]:
    """The sizes of its maps, and the keys of its layers. A list of equal numbers is also one."""
    found: dict[str, Value] = {}
    for name, spec in network.specs.items():
        prefix = name if name in network.inputs else f"{name}.output"
        found |= {f"{prefix}.{axis}": size for axis, size in zip(_AXES, spec.shape, strict=True)}
    tables = {**network.inputs} | {layer.name: layer.fields for layer in network.layers}
    for key, value in flattened({name: t.written() for name, t in tables.items()}).items():
        if isinstance(value, int | str):
            found[key] = value
        elif key.endswith(WINDOW_KEYS):
            found |= zip(item_names(key, len(value)), value, strict=True)
            if len(set(value)) == 1:
                found[key] = value[0]
    return found
