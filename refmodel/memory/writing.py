"""Tensors to the bytes of a memory file."""

from dataclasses import dataclass

import numpy as np

from refmodel import limits
from refmodel.errors import InputError, unknown_name
from refmodel.fixed import Array, Range
from refmodel.memory.formats import WRITERS
from refmodel.memory.names import WRITABLE
from refmodel.memory.storage import Contents

_RUN_ELEMENTS = 1 << 15  # few enough that their text stays in the cache


@dataclass(frozen=True)
class Encoder(Contents):
    """A file is `head`, the `body` of each batch of cases in turn, and `tail`."""

    def __post_init__(self) -> None:
        storage = self.storage
        if storage.format not in WRITABLE:
            raise unknown_name("output format", storage.format, WRITABLE)
        if storage.format in ("mif", "ihex"):
            what = f"the number of words in a {storage.format} file"
            limits.require(what, self.words, limits.ADDRESS, "write fewer cases")
        if storage.format == "npy" and not (storage.row_major and storage.lanes == 1):
            raise InputError("npy is written in the plain layout with one lane; choose those")

    def head(self) -> bytes:
        return WRITERS[self.storage.format].head(self)

    def body(self, batch: Array, first: int, fill: Array | None = None) -> bytes | memoryview:
        """The cases `[n, *shape]`, of which the first is case `first` of the file. Thread-safe.

        `fill` has a row for each case, with what its empty slots hold in place of zeros.
        """
        storage = self.storage
        slots = self._slots(batch)
        if fill is not None and storage.empty:
            is_empty = np.ones(slots.shape[1], bool)
            is_empty[: storage.order.slots] = storage.order.elements < 0
            slots[:, is_empty] = fill
        words = slots.reshape(-1, storage.lanes)
        write = WRITERS[storage.format].body
        step = max(_RUN_ELEMENTS // storage.lanes, 1)
        start = first * storage.depth
        return b"".join(
            [write(self, words[at : at + step], start + at) for at in range(0, len(words), step)]
        )

    def tail(self) -> bytes:
        return WRITERS[self.storage.format].tail(self)

    def size_bound(self) -> int:
        """A number of bytes that the file does not exceed."""
        word = WRITERS[self.storage.format].word_bound(self.storage)
        return len(self.head()) + self.words * word + len(self.tail())

    def _slots(self, batch: Array) -> Array:
        """A row for each case: its elements in file order, with zeros in the empty slots."""
        storage, order = self.storage, self.storage.order
        if batch.shape[1:] != order.shape:
            raise InputError(f"{self.name} has cases of {batch.shape[1:]}, not of {order.shape}")
        self._require_fit(batch)
        cases = batch.astype(storage.type.dtype, order="C", copy=False)
        cases = cases.reshape(len(batch), int(np.prod(order.shape)))
        if not storage.row_major:
            has_gaps = order.slots > cases.shape[1]
            cases = np.pad(cases, ((0, 0), (0, 1))) if has_gaps else cases
            cases = cases.take(order.elements, axis=1)  # -1 takes the zero that was appended
        spare = storage.depth * storage.lanes - order.slots
        return np.pad(cases, ((0, 0), (0, spare))) if spare else cases

    def _require_fit(self, batch: Array) -> None:
        type = self.storage.type
        if not batch.size or (batch.dtype == type.dtype and type.bits == 8 * batch.itemsize):
            return
        found = Range.of(batch)
        if not type.range.covers(found):
            raise InputError(f"{self.name} has values in {found}, but {type} holds {type.range}")
