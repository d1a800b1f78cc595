"""A dump whose layout, and perhaps whose shape and width, are not known yet."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from refmodel import limits, memory
from refmodel.compare import Comparison
from refmodel.compare.dumps import Stream
from refmodel.diagnosis.mismatch import KNOWN
from refmodel.errors import InputError
from refmodel.fitting import layouts
from refmodel.fixed import Array, NumberType
from refmodel.memory import Storage


class NoFit(Exception):
    """Says why no network file can be claimed to match."""

    def __init__(self, reason: str | None, nearest: list[str] | None = None) -> None:
        super().__init__(reason)
        self.nearest = nearest or []
        """The settings that came nearest, if they give most of the values."""


@dataclass(frozen=True)
class Dump:
    storage: Storage
    """How it was read."""
    slots: Array
    """[case, slot], of the cases that are searched."""
    is_known: Array
    may_flip: bool
    """Whether its words can also be read with the other signedness."""

    @classmethod
    def read(cls, compared: Comparison, cases: int) -> "Dump":
        """The first `cases` of it."""
        words, rest = divmod(compared.words, compared.cases)
        if rest or not words:
            raise NoFit(compared.length_problem)
        stride = words * compared.storage.lanes
        type = _wide_enough(compared)
        storage = replace(compared.storage, type=type)
        runs = memory.read_slots(compared.dump, storage, compared.selection)
        values, state = Stream(runs, storage.type.dtype).take(cases * stride)
        is_known = np.ones(len(values), bool) if state is None else state == KNOWN
        slots = np.where(is_known, values, 0).astype(np.int64)
        may_flip = not type.is_bipolar and _holds(compared, replace(type, signed=not type.signed))
        return cls(storage, slots.reshape(cases, stride), is_known.reshape(cases, stride), may_flip)

    @property
    def cases(self) -> int:
        return len(self.slots)

    def fits(self, shape: tuple[int, int, int]) -> bool:
        """Whether a map of this shape has its length."""
        storage = layouts.described(self.storage, shape)
        return bool(storage.depth * storage.lanes == self.slots.shape[1])

    def maps(self, storage: Storage) -> Array:
        """[case, channel, row, column]"""
        return self.slots[:, layouts.places(storage, self.storage)]


def _wide_enough(compared: Comparison) -> NumberType:
    """The described type or, for words that it cannot hold, the narrowest that can."""
    storage, own = compared.storage, compared.storage.type
    if (
        compared.mismatches
        and storage.lanes == 1
        and storage.format != "raw"
        and not own.is_bipolar
    ):
        for bits, signed in product(range(own.bits, limits.STORED_BITS + 1), (own.signed, True)):
            if _holds(compared, type := replace(own, bits=bits, signed=signed)):
                return type
    return own


def _holds(compared: Comparison, type: NumberType) -> bool:
    try:
        runs = memory.read_slots(
            compared.dump, replace(compared.storage, type=type), compared.selection
        )
        return not any(run.unfit is not None and run.unfit.any() for run in runs)
    except InputError:
        return False


def information(maps: Array) -> float:
    """About how many bits these outputs hold, beyond what is usual for each channel."""
    cases = np.unique(maps, axis=0) if len(maps) > 1 else maps
    total = 0.0
    for values in cases.swapaxes(0, 1):
        counts = np.unique(values, return_counts=True)[1]
        total += float(-(counts * np.log2(counts / values.size)).sum())
    return total
