"""What a testbench drives and checks, and the hex files that it reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple

from refmodel import memory
from refmodel.errors import InputError
from refmodel.network import Network
from refmodel.order import Order
from refmodel.vectorset import VectorSet
from refmodel.vectorset.opened import tensor_name

BUILD = "refmodel-build"
SET_LINK = f"{BUILD}/set"
"""The Makefile links the set here, so that no simulator has to parse the user's paths."""

_MOST_WORDS = (1 << 31) - 1  # HDL integers have 32 bits
_LEAST_TIMEOUT = 10_000


class Digit(NamedTuple):
    """One term of an order: `slot / stride % extent * divisor` is part of an axis's index."""

    axis: int
    divisor: int
    extent: int
    stride: int


def digits(order: Order) -> list[Digit]:
    """The terms that take more than one value, outermost first."""
    return [
        Digit(order.axes.index(term.axis), term.divisor, extent, prod(order.extents[n + 1 :]))
        for n, (term, extent) in enumerate(zip(order.terms, order.extents, strict=True))
        if extent > 1
    ]


@dataclass(frozen=True)
class HexFile:
    """One tensor of the set, as the simulator reads it."""

    tensor: str
    source: Path
    storage: memory.Storage  # of the source
    cases: int

    @property
    def is_copy(self) -> bool:
        return self.storage.format != "hex"

    @property
    def path(self) -> str:
        """From the testbench's folder."""
        if self.storage.format == "ihex":  # the set's own file already ends in .hex
            return f"{self.tensor}.words.hex"
        return f"{self.tensor}.hex" if self.is_copy else f"{SET_LINK}/{self.source.name}"

    @property
    def words(self) -> int:
        return self.storage.depth * self.cases

    @property
    def axes(self) -> dict[str, list[Digit]]:
        """The digits of a slot that make up each axis's index."""
        order = self.storage.order
        return {
            name: [digit for digit in digits(order) if digit.axis == axis]
            for axis, name in enumerate(order.axes)
        }

    def copy_to(self, folder: Path) -> None:
        """Slot by slot, so that any noise in the empty ones is kept."""
        lanes = self.storage.lanes
        word = replace(self.storage, order=Order.plain(("lane",), (lanes,)), format="hex")
        encoder = memory.Encoder(word, self.words, self.tensor)
        with (folder / self.path).open("wb") as stream:
            done = 0
            for run in memory.read_slots(self.source, self.storage):
                stream.write(encoder.body(run.values.reshape(-1, lanes), done))
                done += len(run.values) // lanes


@dataclass(frozen=True)
class Bench:
    """A set, or the layers of it that `layer` names."""

    vectors: VectorSet
    layer: str | None

    @cached_property
    def network(self) -> Network:
        return self.vectors.network.part(self.layer)

    @property
    def last(self) -> str:
        return self.network.layers[-1].name

    @property
    def dump(self) -> str:
        return f"{self.last}.dump.hex"

    @cached_property
    def inputs(self) -> dict[str, HexFile]:
        """By the prefix of their ports: `in`, `in2`, ..."""
        whole = self.vectors.network
        maps = whole.inputs if self.layer is None else whole.feeds(self.layer).values()
        return {
            port.replace("input", "in"): self._file(tensor_name(whole, name), self.vectors.cases)
            for port, name in zip(self.network.inputs, maps, strict=True)
        }

    @cached_property
    def golden(self) -> HexFile:
        return self._file(tensor_name(self.network, self.last), self.vectors.cases)

    @property
    def streams(self) -> dict[str, HexFile]:
        return self.inputs | {"out": self.golden}

    @cached_property
    def roms(self) -> dict[str, dict[str, HexFile]]:
        """What each layer loads: `weights`, `bias`, ..."""
        return {
            layer.name: {key: self._file(f"{layer.name}.{key}", 1) for key in layer.tensors}
            for layer in self.network.layers
        }

    @property
    def files(self) -> list[HexFile]:
        roms = [file for files in self.roms.values() for file in files.values()]
        return [*self.inputs.values(), *roms, self.golden]

    @property
    def widest(self) -> int:
        return max(file.storage.width for file in self.files)

    @property
    def compare_options(self) -> str:
        """What `refmodel compare SET DUMP` must be told, with a space in front."""
        layer = f" --layer {self.last}" if self.last != self.vectors.manifest.layers[-1] else ""
        return layer + (" --format hex" if self.golden.is_copy else "")

    @property
    def values(self) -> int:
        """How many a whole run compares."""
        return self.network.layers[-1].output.size * self.vectors.cases

    @property
    def timeout(self) -> int:
        """Clocks without a beat: twice what a case takes at one operation a clock."""
        work = sum(
            prod(layer.nest.shape) if layer.nest else layer.output.size
            for layer in self.network.layers
        )
        moved = sum(file.storage.order.slots for file in self.files)
        return min(2 * (work + moved) + _LEAST_TIMEOUT, _MOST_WORDS)

    def _file(self, tensor: str, cases: int) -> HexFile:
        storage = self.vectors.storage(tensor)
        if storage.depth * storage.lanes * cases > _MOST_WORDS:
            raise InputError(
                f"{tensor} has more than {_MOST_WORDS:,} values, which a testbench cannot count; "
                "split the set with --cases and --first-case"
            )
        return HexFile(tensor, self.vectors.path(self.vectors.files[tensor]), storage, cases)
