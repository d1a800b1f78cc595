"""The options that shape a set's files, each for all of them or for some by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self, TypeAlias

from refmodel import memory
from refmodel.errors import InputError, located, unknown_name
from refmodel.network import Network
from refmodel.network.partials import SUFFIX
from refmodel.vectorset.opened import tensor_name

Given: TypeAlias = str | int | Sequence[str | int] | Mapping[str, str | int]
"""A value, or several as on the command line (`4`, `"bias=1"`), or values by file."""

# A layer may lack these, so that one command line serves every layer.
_USUAL_KINDS = (
    "weights",
    "bias",
    "multiplier",
    "shift",
    "zero_point",
    "weight_zero_point",
    "table",
    "partials",
)


@dataclass(frozen=True)
class Choice:
    """One option: its value for each file that was named, and for all others."""

    usual: str
    by_tensor: Mapping[str, str]

    @classmethod
    def read(cls, option: str, given: Given, default: str, networks: Sequence[Network]) -> Self:
        """A file's own name wins over a pattern. Otherwise the last entry does."""
        if isinstance(given, Mapping):
            given = [f"{name}={value}" for name, value in given.items()]
        entries = given if isinstance(given, list | tuple) else [given]
        usual, by_pattern, by_name = default, dict[str, str](), dict[str, str]()
        for entry in map(str, entries):
            name, is_named, value = (part.strip() for part in entry.rpartition("="))
            if not is_named:
                usual = value
                continue
            with located(f"{option} {entry}"):
                tensors, is_exact = _tensors_named(name, networks)
            (by_name if is_exact else by_pattern).update(dict.fromkeys(tensors, value))
        return cls(usual, by_pattern | by_name)

    def of(self, tensor: str, usual: str | None = None) -> str:
        """`usual` is for a kind of file that does not follow the option's plain form."""
        return self.by_tensor.get(tensor, usual or self.usual)


def _tensors_named(name: str, networks: Sequence[Network]) -> tuple[list[str], bool]:
    """The tensors that a name stands for, and whether it is one tensor's own."""
    maps = {each: tensor_name(network, each) for network in networks for each in network.specs}
    if name in maps:
        return [maps[name]], True
    layers = [layer for network in networks for layer in network.layers]
    tensors = [*maps.values(), *(f"{each.name}.{key}" for each in layers for key in each.tensors)]
    if name in tensors or name in (layer.name + SUFFIX for layer in layers):
        return [name], True
    possible = [f"{layer.name}.{kind}" for layer in layers for kind in _USUAL_KINDS]
    found = [
        tensor
        for tensor in (*tensors, *possible)
        if fnmatchcase(tensor, name) or tensor.partition(".")[2] == name
    ]
    if not name or not found:
        raise unknown_name("file", name, tensors)
    return found, False


@dataclass(frozen=True)
class Packing:
    format: str
    layout: Choice
    weight_layout: str
    lanes: Choice
    weight_lanes: int | None
    lane_order: Choice

    @classmethod
    def read(
        cls,
        networks: Sequence[Network],
        format: str = "hex",
        layout: Given = (),
        weight_layout: str = "oihw",
        lanes: Given = (),
        weight_lanes: int | None = None,
        lane_order: Given = (),
    ) -> Self:
        """For the sets of these networks. A name must be that of a file in one of them."""
        if format not in memory.WRITABLE:
            raise unknown_name("format", format, memory.WRITABLE)
        if "=" in weight_layout:
            raise InputError(
                "--weight-layout is for all weights; for some, give --layout LAYER.weights=ORDER"
            )
        counts = Choice.read("--lanes", lanes, "1", networks)
        for count in (counts.usual, *counts.by_tensor.values()):
            if not re.fullmatch(r"0*[1-9][0-9]{0,17}", count):
                raise InputError(f"--lanes has {count!r}; give a whole number, 1 or more")
        return cls(
            format,
            Choice.read("--layout", layout, "chw", networks),
            weight_layout,
            counts,
            weight_lanes,
            Choice.read("--lane-order", lane_order, "low", networks),
        )

    def words(self, tensor: str, usual_lanes: int | None = None) -> tuple[int, str]:
        """A file's lanes, and their order."""
        lanes = self.lanes.of(tensor, str(usual_lanes) if usual_lanes else None)
        return int(lanes), self.lane_order.of(tensor).lower()
