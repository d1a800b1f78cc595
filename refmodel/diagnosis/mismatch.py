"""A dump that differs from the model, and how its values are read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refmodel.datapath import Positions
from refmodel.faults.arrangement import Arrangement
from refmodel.fixed import Array, Range
from refmodel.memory import Storage
from refmodel.network import Maps, Network

KNOWN, UNKNOWN, ABSENT = range(3)

LARGE_MAP = 1 << 19
"""Values in a case, beyond which each step over a whole case shows in the time and the memory."""


def is_large(values: int) -> bool:
    return values > LARGE_MAP


def has_large_maps(network: Network) -> bool:
    return is_large(max(spec.size for spec in network.specs.values()))


class Seen(NamedTuple):
    """What a dump holds for some outputs."""

    values: Array
    state: Array | None = None
    """KNOWN, UNKNOWN or ABSENT for each. None says that all are known."""

    def _are(self, *states: int) -> Array:
        if self.state is None:
            return np.broadcast_to(KNOWN in states, self.values.shape)
        return np.asarray(np.logical_or.reduce([self.state == state for state in states]))

    @property
    def known(self) -> Array:
        return self._are(KNOWN)

    @property
    def unknown(self) -> Array:
        return self._are(UNKNOWN)

    @property
    def present(self) -> Array:
        return self._are(KNOWN, UNKNOWN)

    def wrong(self, outputs: Array) -> Array:
        """Where these outputs are not what the dump has. Nothing equals an unknown value."""
        differs: Array = self.values != outputs
        if self.state is not None:
            differs |= self.state == UNKNOWN
            differs &= self.state != ABSENT
        return differs

    def known_wrong(self, outputs: Array) -> Array:
        differs: Array = self.values != outputs
        if self.state is not None:
            differs &= self.state == KNOWN
        return differs

    def distance(self, outputs: Array) -> Array:
        """The root of each difference, so that many small ones count for more than a few large."""
        gap: Array = np.sqrt(abs(self.values.astype(np.float64) - outputs.astype(np.float64)))
        return gap if self.state is None else gap * self.known

    def each(self, change: Callable[[Array], Array]) -> "Seen":
        return Seen(change(self.values), None if self.state is None else change(self.state))

    def states(self) -> Array:
        """A copy, to be changed."""
        if self.state is None:
            return np.full(self.values.shape, KNOWN, np.uint8)
        return self.state.copy()


def in_any_channel(mask: Array) -> Array:
    """[case, row, column]"""
    return np.asarray(mask.any(axis=1))


class Dump(Protocol):
    length: int
    known: int
    values: Range | None
    """Of the slots that are known."""

    def slots(self, start: int, count: int) -> Seen:
        """`start` may be anywhere."""

    def at(self, slots: Array) -> Seen: ...


@dataclass(frozen=True)
class Mismatch:
    network: Network
    target: str
    storage: Storage
    """How the dump was read."""
    dump: Dump
    batches: Iterable[Maps]
    """The golden maps of the inputs, and of the layers up to the target. Large ones come a
    case at a time."""
    cases: int
    count: int
    """Of the wrong values."""
    wrong_cases: list[int]
    """The first few that differ."""
    first_word: int
    """The first that differs."""

    @property
    def is_large(self) -> bool:
        return has_large_maps(self.network)

    def numbered_batches(self) -> Iterator[tuple[int, Maps]]:
        """Each with the number of its first case."""
        first = 0
        for maps in self.batches:
            yield first, maps
            first += len(maps[self.target])

    def maps(self, cases: Iterable[int]) -> Maps:
        """The golden maps of some cases, in rising order."""
        wanted, parts = np.array(sorted(cases)), []
        for first, maps in self.numbered_batches():
            count = len(maps[self.target])
            here = wanted[(wanted >= first) & (wanted < first + count)] - first
            if len(here) == count:
                parts.append(maps)
            elif len(here):
                parts.append({name: values[here] for name, values in maps.items()})
            if first + count > wanted[-1]:
                break
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def seen(self, way: Arrangement, first: int, count: int) -> Seen:
        """A run of cases of the dump, if it is arranged in this way."""
        start, width = first * way.stride, max(way.stride, way.order.slots)
        size = (count - 1) * way.stride + width
        slots = self.dump.slots(start + way.delay, size)
        if way.start and way.start > start + min(way.delay, 0):
            slots = self._with_slip(way, slots, start)
        cases = slots.each(lambda flat: sliding_window_view(flat, width)[:: way.stride])
        if way.by_case:
            state = cases.states()
            state[:, : max(-way.delay, 0)] = state[:, way.stride - way.delay :] = ABSENT
            cases = Seen(cases.values, state)
        return cases.each(way.gathered)

    def _with_slip(self, way: Arrangement, late: Seen, start: int) -> Seen:
        """The slots before a slip are in their usual places, and those that it loses in none."""
        values, state = late.values, late.states()
        before = min(max(way.start - start, 0), len(values))
        state[before : max(way.start - way.delay - start, 0)] = ABSENT
        usual = self.dump.slots(start, before)
        values[:before], state[:before] = usual.values, usual.states()
        return Seen(values, state)

    def seen_at(self, way: Arrangement, case: Array, *index: Array) -> Seen:
        """Some elements, by their channel, row and column."""
        place = way.slot(*index)
        usual = case * way.stride + place
        slots = usual + way.delay
        if way.start:
            slots = np.where(usual < way.start, usual, np.where(slots < way.start, -1, slots))
        if way.by_case:
            slots = np.where((place + way.delay < 0) | (place + way.delay >= way.stride), -1, slots)
        return self.dump.at(slots)

    def seen_in(self, way: Arrangement, cases: list[int], numbers: Array) -> Seen:
        """At positions in a row-major [case, row, column] of these cases: [position, channel, 1]"""
        channels, rows, columns = way.order.shape
        at = Positions.numbered(numbers, rows, columns)
        case, channel = np.array(cases)[at.case], np.arange(channels)[:, None]
        return self.seen_at(way, case, channel, at.row, at.column)
