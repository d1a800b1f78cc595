"""Reading a dump: how, a batch at a time, and again at random for the diagnosis."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from refmodel.diagnosis.evidence import ABSENT, KNOWN, UNKNOWN
from refmodel.fixed import Array, Range
from refmodel.memory import Selection, Slots, Storage
from refmodel.order import Order
from refmodel.vectorset import VectorSet
from refmodel.vectorset.files import map_layout, partials_layout
from refmodel.vectorset.opened import tensor_name
from refmodel.waveforms.words import BusWords


@dataclass(frozen=True)
class Reading:
    """How to read a dump. What is left out is as in the set."""

    format: str | None = None
    layout: str | None = None
    lanes: int | None = None
    lane_order: str | None = None
    skip: int = 0
    count: int | None = None
    column: str | None = None
    valid: str | None = None
    radix: str | None = None
    signal: str | None = None
    clock: str | None = None
    edge: str | None = None
    time: str | None = None
    accumulator: str | None = None
    enable: str | None = None
    bus: BusWords | None = None
    """The words of `signal`, once the waveform has been read."""

    @property
    def selection(self) -> Selection:
        if self.bus:
            return Selection(self.skip, self.count, reader=self.bus)
        return Selection(self.skip, self.count, self.column, self.valid, self.radix)

    def storage(self, vectors: VectorSet, layer: str) -> Storage:
        ours = vectors.storage(tensor_name(vectors.network, layer))
        order, lanes, format = ours.order, ours.lanes, self.format or ours.format
        if format == "npy":
            order, lanes = Order.plain(order.axes, order.shape), 1
        if self.layout and layer in vectors.partials:
            order = partials_layout(vectors.partials[layer], self.layout)
        elif self.layout:
            order = map_layout(vectors.network, layer, self.layout)
        return Storage(
            ours.type, order, format, self.lanes or lanes, self.lane_order or ours.lane_order
        )


def states(run: Slots) -> Array | None:
    """KNOWN or UNKNOWN for each slot; None if all are known. An unfit value is not known."""
    marks = [mark for mark in (run.unknown, run.unfit) if mark is not None]
    return np.where(np.logical_or.reduce(marks), UNKNOWN, KNOWN).astype(np.uint8) if marks else None


class Stream:
    """A dump's slots, taken in pieces of any size."""

    def __init__(self, runs: Iterator[Slots], dtype: np.dtype[Any]) -> None:
        self._runs, self._dtype = runs, dtype
        self._held: list[tuple[int, Slots]] = []
        self._read = self.taken = 0

    def take(self, count: int) -> tuple[Array, Array | None]:
        """The next values, and their states unless all are KNOWN."""
        start, stop = self.taken, self.taken + count
        self._held = [(at, run) for at, run in self._held if at + len(run.values) > start]
        while self._read < stop and (run := next(self._runs, None)):
            self._held.append((self._read, run))
            self._read += len(run.values)
        self.taken = stop
        values, state = np.zeros(count, self._dtype), None
        if self._read < stop or any(states(run) is not None for _, run in self._held):
            state = np.full(count, ABSENT, np.uint8)
        for at, run in self._held:
            part = slice(max(start - at, 0), stop - at)
            place = slice(max(at - start, 0), max(at - start, 0) + len(run.values[part]))
            values[place] = run.values[part]
            if state is not None:
                marks = states(run)
                state[place] = KNOWN if marks is None else marks[part]
        return values, state

    def run_at(self, slot: int) -> tuple[Slots, int]:
        """The run that holds one of the slots last taken, and its place there."""
        at, run = self._held[bisect_right(self._held, slot, key=lambda held: held[0]) - 1]
        return run, slot - at

    def finish(self) -> tuple[int, int]:
        """Read to the end. Returns the number of slots, and how many of the untaken are unknown."""
        rest = [(max(self.taken - at, 0), run) for at, run in self._held]
        unknown = sum(_unknown(run, start) for start, run in rest)
        for run in self._runs:
            self._read += len(run.values)
            unknown += _unknown(run, 0)
        return self._read, unknown


def _unknown(run: Slots, start: int) -> int:
    return 0 if run.unknown is None else int(run.unknown[start:].sum())


class Spool:
    """A dump's slots in temporary files, so that any stretch can be read in flat memory."""

    def __init__(self, values: IO[bytes], state: IO[bytes], dtype: np.dtype[Any]) -> None:
        self._files, self._dtype = (values, state), dtype
        self.length = self.known = 0
        self.values: Range | None = None

    def append(self, run: Slots) -> None:
        marks = states(run)
        self._files[0].write(run.values.astype(self._dtype, copy=False).tobytes())
        self._files[1].write(bytes(len(run.values)) if marks is None else marks.tobytes())
        known = run.values if marks is None else run.values[marks == KNOWN]
        self.length, self.known = self.length + len(run.values), self.known + len(known)
        if len(known):
            self.values = Range.of(known).joined(self.values)

    def slots(self, start: int, count: int) -> tuple[Array, Array]:
        found = np.zeros(count, self._dtype), np.full(count, ABSENT, np.uint8)
        first, stop = max(start, 0), min(start + count, self.length)
        for file, array in zip(self._files, found, strict=True) if first < stop else ():
            file.seek(first * array.itemsize)
            data = file.read((stop - first) * array.itemsize)
            array[first - start : stop - start] = np.frombuffer(data, array.dtype)
        return found

    @cached_property
    def _mapped(self) -> tuple[Array, Array]:
        for file in self._files:
            file.flush()
        values, state = self._files
        return np.memmap(values, self._dtype, "r"), np.memmap(state, np.uint8, "r")

    def at(self, slots: Array) -> tuple[Array, Array]:
        values, state = (np.asarray(each).take(slots, mode="clip") for each in self._mapped)
        state[(slots < 0) | (slots >= self.length)] = ABSENT
        return values, state


@contextmanager
def spooled(runs: Iterable[Slots], dtype: np.dtype[Any], most: int) -> Iterator[Spool]:
    """Up to about `most` slots."""
    with TemporaryFile() as values, TemporaryFile() as state:
        spool = Spool(values, state, dtype)
        for run in runs:
            spool.append(run)
            if spool.length > most:
                break
        yield spool
