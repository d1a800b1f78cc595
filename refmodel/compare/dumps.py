"""Reading a dump: how, a batch at a time, and again at random for the diagnosis."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from refmodel.diagnosis.mismatch import ABSENT, KNOWN, UNKNOWN, Seen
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
        self._run: Slots | None = None
        """The last that was read. It has the slots from `_start` up to `_read`."""
        self._start = self._read = self.taken = 0

    def _reaching(self, slot: int) -> Slots | None:
        while self._read <= slot:
            if (run := next(self._runs, None)) is None:
                return None
            self._run, self._start, self._read = run, self._read, self._read + len(run.values)
        return self._run

    def take(self, count: int) -> tuple[Array, Array | None]:
        """The next values, and their states unless all are KNOWN."""
        values, state, done = np.zeros(count, self._dtype), None, 0
        while done < count and (run := self._reaching(self.taken + done)):
            part = slice(self.taken + done - self._start, self.taken + count - self._start)
            place = slice(done, done + len(run.values[part]))
            values[place], done = run.values[part], place.stop
            if (marks := states(run)) is not None:
                state = np.full(count, KNOWN, np.uint8) if state is None else state
                state[place] = marks[part]
        if done < count:
            state = np.full(count, KNOWN, np.uint8) if state is None else state
            state[done:] = ABSENT
        self.taken += count
        return values, state

    def run_at(self, slot: int) -> tuple[Slots, int] | None:
        """The run that holds a slot, and its place there. Slots are asked for in rising order."""
        run = self._reaching(slot)
        return None if run is None else (run, slot - self._start)

    def finish(self) -> tuple[int, int]:
        """Read to the end. Returns the number of slots, and how many of the untaken are unknown."""
        unknown, at = 0, self.taken
        while run := self._reaching(at):
            if run.unknown is not None:
                unknown += int(run.unknown[at - self._start :].sum())
            at = self._read
        return self._read, unknown


class Spool:
    """A dump's slots in temporary files, so that any stretch can be read in flat memory."""

    def __init__(self, values: IO[bytes], state: IO[bytes], dtype: np.dtype[Any]) -> None:
        self._values, self._state, self._dtype = values, state, dtype
        self.length = self.known = 0
        self.values: Range | None = None

    def append(self, run: Slots) -> None:
        marks = states(run)
        self._values.write(run.values.astype(self._dtype, copy=False).tobytes())
        if marks is not None:  # a hole in the file reads as KNOWN
            self._state.seek(self.length)
            self._state.write(marks.tobytes())
        known = run.values if marks is None else run.values[marks == KNOWN]
        self.length, self.known = self.length + len(run.values), self.known + len(known)
        if len(known):
            self.values = Range.of(known).joined(self.values)

    def finish(self) -> None:
        self._state.truncate(self.length)
        self._state.flush()
        self._values.flush()

    def slots(self, start: int, count: int) -> Seen:
        first, stop = max(start, 0), min(start + count, self.length)
        inside = slice(first - start, max(stop, first) - start)
        values = np.zeros(count, self._dtype)
        _read_into(values[inside], self._values, first)
        if self.known == self.length and stop - first == count:
            return Seen(values)
        state = np.full(count, ABSENT, np.uint8)
        _read_into(state[inside], self._state, first)
        return Seen(values, state)

    def at(self, slots: Array) -> Seen:
        """The files are mapped anew each time, so that the pages of many reads do not add up."""
        values = np.asarray(np.memmap(self._values, self._dtype, "r")).take(slots, mode="clip")
        is_absent = (slots < 0) | (slots >= self.length)
        if self.known == self.length and not is_absent.any():
            return Seen(values)
        state = np.asarray(np.memmap(self._state, np.uint8, "r")).take(slots, mode="clip")
        state[is_absent] = ABSENT
        return Seen(values, state)


def _read_into(array: Array, file: Any, first: int) -> None:
    file.seek(first * array.itemsize)
    file.readinto(array)


@contextmanager
def spooled(runs: Iterable[Slots], dtype: np.dtype[Any], most: int) -> Iterator[Spool]:
    """Up to about `most` slots."""
    with TemporaryFile() as values, TemporaryFile() as state:
        spool = Spool(values, state, dtype)
        for run in runs:
            spool.append(run)
            if spool.length > most:
                break
        spool.finish()
        yield spool
