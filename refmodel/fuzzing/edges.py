"""The values at which hardware tends to break: ends, powers of two and tiles, and one off each."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from refmodel.fuzzing.space import Space
from refmodel.fuzzing.variable import FEW_VALUES, Variable
from refmodel.network import Network

_TERM = re.compile(
    r"\b(channel|depth|height|width|i|j)\s*(?://?\s*(\d{1,9}))?\s*(?:%\s*(\d{1,9}))?"
)
_LANES = re.compile(r"(?<![\w.])\d{1,9}(?![\w.])")

# A layout calls a layer's filters `channel`, and the next layer's loops call them that too.
_AXES_OF = {
    "channels": ("channel", "lanes"),
    "filters": ("channel", "depth", "lanes"),
    "units": ("channel", "depth", "lanes"),
    "height": ("height", "lanes"),
    "width": ("width", "lanes"),
    "kernel": ("i", "j", "lanes"),
}
SIZES = tuple(_AXES_OF)
"""The kinds of variable that are sizes."""


class Edges:
    def __init__(self, space: Space, network: Network, options: Mapping[str, Any]) -> None:
        """`options` are those of `gen_vectors`, whose layouts and lanes name tiles."""
        orders = [str(layer.nest) for layer in network.layers if layer.nest]
        orders += [word for variable in space.variables for word in variable.words]
        orders += [str(options.get(key)) for key in ("loop_order", "layout", "weight_layout")]
        lanes = _LANES.findall(f"{options.get('lanes')} {options.get('weight_lanes')}")
        by_axis = {"lanes": set(map(int, lanes))}
        for axis, divisor, modulus in _TERM.findall(" ".join(orders).lower()):
            inner = int(divisor or 1)
            by_axis.setdefault(axis, set()).update((inner, inner * int(modulus or 1)))

        self.tiles: list[list[int]] = []
        """For each variable, the sizes of the tiles that cut it."""
        for variable in space.variables:
            axes = _AXES_OF.get(variable.kind, ())
            sizes = {size for axis in axes for size in by_axis.get(axis, ())}
            self.tiles.append(sorted(sizes - {0, 1}))
        self.indices = list(map(_edge_indices, space.variables, self.tiles))
        """For each variable, those of its edges."""


def landmarks(low: int, high: int, tiles: Iterable[int]) -> list[int]:
    """The ends, zero, the powers of two, and the first two and the last multiple of each tile."""
    found = {low, high, 0}
    for bit in range(max(-low, high).bit_length() + 1):
        found |= {1 << bit, -1 << bit}
    for tile in tiles:
        first = max(-(-low // tile), 1) * tile
        found |= {first, first + tile, high // tile * tile}
    return sorted(number for number in found if low - 1 <= number <= high + 1)


def _edge_indices(variable: Variable, tiles: list[int]) -> list[int]:
    found, last = set(variable.ends), variable.numbers - 1
    if variable.numbers > FEW_VALUES:
        found |= {1, last - 1}
        for number in landmarks(variable.number(0), variable.number(last), tiles):
            index = variable.at_least(number)
            found |= {max(index - 1, 0), index}
            if variable.number(index) == number:
                found.add(min(index + 1, last))
    return sorted(found)
