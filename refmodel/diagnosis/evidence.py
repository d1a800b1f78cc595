"""A dump that differs from the model, and the few outputs of it that guesses are screened on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from refmodel import seeded
from refmodel.datapath import Positions
from refmodel.faults.arrangement import Arrangement, delayed, rearrangements, slipped
from refmodel.fixed import Array, Range
from refmodel.memory import Storage
from refmodel.network import Maps, Network
from refmodel.order import Order

KNOWN, UNKNOWN, ABSENT = range(3)

_FIRST_CASES = 3
_WRONG_CASES = 4
_NEAR_DELAYS = 8  # words
_STRIP_VALUES = 1 << 20
_SCREEN_VALUES = 1 << 15  # on which the arrangements of a dump are first told apart
_FARTHEST_DELAY = 1 << 20  # slots that are searched for a stretch of the first case
_SIGNATURE = 12  # values that are looked for, to find a longer delay


class Dump(Protocol):
    length: int
    known: int
    values: Range | None
    """Of the slots that are known."""

    def slots(self, start: int, count: int) -> tuple[Array, Array]:
        """Values, and KNOWN, UNKNOWN or ABSENT for each. `start` may be anywhere."""

    def at(self, slots: Array) -> tuple[Array, Array]:
        """The same for any slots."""


class Seen(NamedTuple):
    """What a dump holds for some outputs."""

    values: Array
    state: Array

    def wrong(self, outputs: Array) -> Array:
        """Where these outputs are not what the dump has. Nothing equals an unknown value."""
        differs: Array = (self.values != outputs) | (self.state == UNKNOWN)
        differs &= self.state != ABSENT
        return differs

    def distance(self, outputs: Array) -> Array:
        """The root of each difference, so that many small ones count for more than a few large."""
        gap: Array = abs(self.values.astype(np.float64) - outputs.astype(np.float64))
        return np.where(self.state == KNOWN, np.sqrt(gap), 0)


@dataclass(frozen=True)
class Mismatch:
    network: Network
    target: str
    storage: Storage
    """How the dump was read."""
    dump: Dump
    batches: Callable[[], Iterable[Maps]]
    """The golden maps of the inputs, and of the layers up to the target."""
    cases: int
    wrong_cases: list[int]
    """The first few that differ."""
    first_word: int
    """The first that differs."""

    def seen(self, way: Arrangement, first: int, count: int) -> Seen:
        """Some cases of the dump, if it is arranged in this way. It is read in strips of rows."""
        channels, rows, columns = way.order.shape
        cases, channel, row, column = np.indices((count, channels, rows, columns), sparse=True)
        step = max(_STRIP_VALUES // (count * channels * columns), 1)
        strips = [
            self.seen_at(way, first + cases, channel, row[:, :, n : n + step], column)
            for n in range(0, rows, step)
        ]
        return Seen(*(np.concatenate(parts, axis=2) for parts in zip(*strips, strict=True)))

    def seen_at(self, way: Arrangement, case: Array, *index: Array) -> Seen:
        """Some elements, by their channel, row and column."""
        place = way.slot(*index)
        usual = case * way.stride + place
        slots = usual + way.delay
        if way.start:
            slots = np.where(usual < way.start, usual, np.where(slots < way.start, -1, slots))
        if way.by_case:
            slots = np.where((place + way.delay < 0) | (place + way.delay >= way.stride), -1, slots)
        return Seen(*self.dump.at(slots))


class Evidence:
    """Some whole cases, and the positions in them that have told guesses apart so far."""

    def __init__(self, mismatch: Mismatch) -> None:
        self._mismatch, self._cases = mismatch, dict[int, Maps]()
        wanted = {*range(min(_FIRST_CASES, mismatch.cases)), *mismatch.wrong_cases[:_WRONG_CASES]}
        first = 0
        for maps in mismatch.batches():
            count = len(maps[mismatch.target])
            for case in wanted.intersection(range(first, first + count)):
                self._keep(case, maps, case - first)
            if (first := first + count) > max(wanted):
                break
        self.points: list[tuple[int, int]] = []
        """A case and a position in it, the most telling first."""

    def _keep(self, case: int, maps: Maps, at: int) -> None:
        self._cases[case] = {name: values[at].copy() for name, values in maps.items()}
        self.__dict__.pop("maps", None)

    @cached_property
    def maps(self) -> Maps:
        cases = [self._cases[case] for case in sorted(self._cases)]
        return {name: np.stack([maps[name] for maps in cases]) for name in cases[0]}

    def seen(self, way: Arrangement) -> Seen:
        parts = [self._mismatch.seen(way, case, 1) for case in sorted(self._cases)]
        return Seen(*map(np.concatenate, zip(*parts, strict=True)))

    def seen_at(self, way: Arrangement, numbers: Array) -> Seen:
        """At these positions of `maps`, as [position, channel, 1]."""
        channels, rows, columns = way.order.shape
        at = Positions.numbered(numbers, rows, columns)
        case, channel = np.array(sorted(self._cases))[at.case], np.arange(channels)[:, None]
        return self._mismatch.seen_at(way, case, channel, at.row, at.column)

    def screen(self, way: Arrangement) -> tuple[Seen, Array]:
        """The dump and the golden values at positions from all over these cases."""
        golden = self.maps[self._mismatch.target]
        count, most = golden[:, 0].size, max(_SCREEN_VALUES // golden.shape[1], 1)
        numbers = np.arange(count)
        if count > most:
            numbers = seeded.integers("screen", Range(0, count - 1), (most,)).astype(np.int64)
        at = Positions.numbered(numbers, *golden.shape[2:])
        return self.seen_at(way, numbers), at.pick(golden)[..., 0]

    def first_wrong(self, way: Arrangement) -> tuple[Maps, Seen]:
        """The case of the first point, alone."""
        case = self.points[0][0]
        maps = {name: values[None] for name, values in self._cases[case].items()}
        return maps, self._mismatch.seen(way, case, 1)

    def choose_points(self, way: Arrangement, count: int) -> None:
        """Mostly positions that are wrong, and some that are right."""
        seen, cases = self.seen(way), sorted(self._cases)
        wrong = (seen.wrong(self.maps[self._mismatch.target]) & (seen.state == KNOWN)).sum(axis=1)
        anywhere = (seen.state == KNOWN).any(axis=1)
        picks = [*_some(wrong > 0, count - count // 3), *_some(anywhere, count // 3)]
        size = wrong[0].size
        self.points = [(cases[n // size], n % size) for n in dict.fromkeys(picks)]

    def add(self, case: int, position: int, maps: Maps, at: int) -> None:
        """A place where a guess that passed the screen went wrong."""
        self._keep(case, maps, at)
        self.points = list(dict.fromkeys([*self.points[:1], (case, position), *self.points[1:]]))

    def numbers(self, count: int | None = None) -> Array:
        """The first points, numbered as positions of `maps`."""
        _, rows, columns = self._mismatch.storage.order.shape
        cases = sorted(self._cases)
        return np.unique(
            [cases.index(case) * rows * columns + at for case, at in self.points[:count]]
        )

    def arrangements(self, loop_order: Order) -> Iterator[Arrangement]:
        """Other ways in which the dump might be arranged."""
        mismatch, storage = self._mismatch, self._mismatch.storage
        usual, length = Arrangement.of(storage), mismatch.dump.length
        for way in rearrangements(storage, loop_order):
            if way.stride == usual.stride or way.stride * mismatch.cases == length:
                yield way
        yield from self._delays(usual)

    def _delays(self, usual: Arrangement) -> Iterator[Arrangement]:
        mismatch, storage, length = (
            self._mismatch,
            self._mismatch.storage,
            self._mismatch.dump.length,
        )
        whole, lanes, row = usual.stride * mismatch.cases, storage.lanes, storage.order.extents[-1]
        extra, near = (
            length - whole,
            [*range(lanes, _NEAR_DELAYS * lanes + 1, lanes), 1, row, row + 1],
        )
        delays = [extra, *self._found_delays(usual), *(sign * n for n in near for sign in (1, -1))]
        for slots in dict.fromkeys(delays):
            if slots and -whole < 2 * slots < 2 * length - usual.stride:  # half a case must overlap
                yield delayed(storage, slots, by_case=False)
                if mismatch.cases > 1 and _keeps_most(usual, slots):
                    yield delayed(storage, slots, by_case=True)
        each, uneven = divmod(extra, mismatch.cases)
        if each and not uneven and mismatch.cases > 1 and 2 * each > -usual.stride:
            yield delayed(storage, each, by_case=True, stride=usual.stride + each)
        # Unless the length shows a slip, enough must follow it to tell it from a wrong word.
        has_tail = (mismatch.first_word + _SIGNATURE) * lanes < length
        for words in dict.fromkeys((extra // lanes, *(1, -1) * has_tail)):
            if mismatch.first_word and 0 < abs(words) <= _NEAR_DELAYS:
                yield slipped(storage, mismatch.first_word, words)

    def _found_delays(self, usual: Arrangement) -> Iterator[int]:
        """Look in the dump for a lively stretch from the second half of the first case."""
        elements = self._cases[0][self._mismatch.target]
        index, is_used = usual.order.indices(np.arange(min(usual.order.slots, _FARTHEST_DELAY)))
        golden = elements.take(np.ravel_multi_index(index, elements.shape, "clip")) * is_used
        size = min(_SIGNATURE, len(golden) // 2)
        if size < 4:
            return
        half = np.lib.stride_tricks.sliding_window_view(golden, size)[len(golden) // 2 :][:4096]
        start = len(golden) // 2 + int((np.diff(half) != 0).sum(axis=1).argmax())
        values, _ = self._mismatch.dump.slots(0, 2 * len(golden) + (1 << 16))
        places = np.arange(len(values) - size)
        for n in range(size):
            places = places[values[places + n] == golden[start + n]]
        yield from (places[:2] - start).tolist()


def _some(mask: Array, count: int) -> list[int]:
    """Places where the mask holds, drawn from a few thousand that are spread over all of them."""
    numbers = np.flatnonzero(mask)
    numbers = numbers[:: max(len(numbers) >> 12, 1)]
    draws = seeded.integers("points", Range(0, 1 << 30), numbers.shape)
    return list(map(int, numbers[draws.argsort(kind="stable")[:count]]))


def _keeps_most(usual: Arrangement, delay: int) -> bool:
    """Of a case's elements: where most slots are empty, a small delay can lose them all."""
    if 2 * abs(delay) >= usual.stride:
        return False
    place = usual.landmarks + delay
    return 2 * int(np.count_nonzero((place >= 0) & (place < usual.stride))) > place.size
