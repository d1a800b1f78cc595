"""The set's files, as a simulator reads them: one hex word a line."""

import shutil
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import NamedTuple, Self

from refmodel import memory
from refmodel.errors import InputError
from refmodel.order import Order
from refmodel.vectorset import VectorSet
from refmodel.vectorset.manifest import Stored

MOST_COUNTED = (1 << 31) - 1  # HDL integers have 32 bits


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
    """One tensor of the set."""

    tensor: str
    source: Path
    storage: memory.Storage  # of the source
    cases: int  # 1 for a tensor that all cases share

    @classmethod
    def of(cls, vectors: VectorSet, tensor: str) -> Self:
        storage, name = vectors.storage(tensor), vectors.files[tensor]
        entry = vectors.manifest.files[name]
        assert isinstance(entry, Stored)
        if entry.depth * storage.lanes > MOST_COUNTED:
            raise InputError(
                f"{tensor} has more than {MOST_COUNTED:,} values, which a testbench cannot count; "
                "split the set with --cases and --first-case"
            )
        return cls(tensor, vectors.path(name), storage, entry.depth // entry.case_depth)

    @property
    def is_hex(self) -> bool:
        return self.storage.format == "hex"

    @property
    def name(self) -> str:
        if self.storage.format == "ihex":  # the set's own file already ends in .hex
            return f"{self.tensor}.words.hex"
        return self.source.name if self.is_hex else f"{self.tensor}.hex"

    @property
    def words(self) -> int:
        return self.storage.depth * self.cases

    @property
    def axes(self) -> list[tuple[list[Digit], int]]:
        """For each axis, the digits of a slot that make up its index, and its size."""
        order = self.storage.order
        return [
            ([digit for digit in digits(order) if digit.axis == axis], size)
            for axis, size in enumerate(order.shape)
        ]

    def copy_to(self, folder: Path) -> None:
        if self.is_hex:
            shutil.copyfile(self.source, folder / self.name)
            return
        # Slot by slot, so that any noise in the empty ones is kept.
        lanes = self.storage.lanes
        word = replace(self.storage, order=Order.plain(("lane",), (lanes,)), format="hex")
        encoder = memory.Encoder(word, self.words, self.tensor)
        with (folder / self.name).open("wb") as stream:
            done = 0
            for run in memory.read_slots(self.source, self.storage):
                stream.write(encoder.body(run.values.reshape(-1, lanes), done))
                done += len(run.values) // lanes
