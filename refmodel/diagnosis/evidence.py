"""A few cases of a dump, and the outputs in them that guesses are screened on."""

from collections.abc import Iterable

import numpy as np

from refmodel import seeded
from refmodel.datapath import Positions
from refmodel.diagnosis.mismatch import Mismatch, Seen, in_any_channel
from refmodel.faults.arrangement import Arrangement
from refmodel.fixed import Array, Range
from refmodel.network import Maps

_SCREEN_VALUES = 1 << 14  # on which the arrangements of a dump are first told apart
_DRAWN_FROM = 4096  # places


class Evidence:
    """Some whole cases, and the positions in them that have told guesses apart so far."""

    def __init__(self, mismatch: Mismatch, cases: Iterable[int]) -> None:
        self._mismatch, self._cases = mismatch, sorted(cases)
        self.maps = mismatch.maps(self._cases)
        self.points: list[tuple[int, int]] = []
        """A case and a position in it, the most telling first."""

    @property
    def golden(self) -> Array:
        return self.maps[self._mismatch.target]

    def seen(self, way: Arrangement) -> Seen:
        parts = [self._mismatch.seen(way, case, 1) for case in self._cases]
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        if all(part.state is None for part in parts):
            return Seen(values)
        return Seen(values, np.concatenate([part.states() for part in parts]))

    def seen_at(self, way: Arrangement, numbers: Array) -> Seen:
        """At these positions of `maps`, as [position, channel, 1]."""
        return self._mismatch.seen_in(way, self._cases, numbers)

    def screen(self) -> tuple[Array, Array]:
        """The numbers of positions from all over these cases, and the golden values there."""
        count, most = self.golden[:, 0].size, max(_SCREEN_VALUES // self.golden.shape[1], 1)
        if count > most:
            numbers = np.sort(seeded.integers("screen", Range(0, count - 1), (most,)))
        else:
            numbers = np.arange(count)
        at = Positions.numbered(numbers, *self.golden.shape[2:])
        return numbers, at.pick(self.golden)[..., 0]

    def first_wrong(self, way: Arrangement) -> tuple[Maps, Seen]:
        """The case of the first point, alone."""
        case = self.points[0][0]
        at = self._cases.index(case)
        maps = {name: values[at : at + 1] for name, values in self.maps.items()}
        return maps, self._mismatch.seen(way, case, 1)

    def choose_points(self, way: Arrangement, count: int, cases: int | None) -> None:
        """Mostly positions that are wrong, and some that are right; in any cases, or in so many."""
        seen = self.seen(way)
        wrong = in_any_channel(seen.known_wrong(self.golden))
        anywhere = np.ones_like(wrong) if seen.state is None else in_any_channel(seen.known)
        if cases:  # those with the most kinds of wrong value
            pairs = zip(seen.values, seen.known_wrong(self.golden), strict=True)
            kinds = np.array([len(np.unique(values[mask][:_DRAWN_FROM])) for values, mask in pairs])
            others = np.argsort(-kinds, kind="stable")[cases:]
            wrong[others] = anywhere[others] = False
        picks = [*drawn(wrong, count - count // 3), *drawn(anywhere, count // 3)]
        size = wrong[0].size
        self.points = [(self._cases[n // size], n % size) for n in dict.fromkeys(picks)]

    def add(self, case: int, position: int, maps: Maps, at: int) -> None:
        """A place where a guess that passed the screen went wrong. The case is `at` in `maps`."""
        if case not in self._cases:
            self._cases = sorted([*self._cases, case])
            place = self._cases.index(case)
            self.maps = {
                name: np.insert(values, place, maps[name][at], axis=0)
                for name, values in self.maps.items()
            }
        self.points = list(dict.fromkeys([*self.points[:1], (case, position), *self.points[1:]]))

    def numbers(self, count: int | None = None) -> Array:
        """The first points, numbered as positions of `maps`."""
        size = self.golden[0, 0].size
        return np.unique([self._cases.index(case) * size + at for case, at in self.points[:count]])


def drawn(mask: Array, count: int) -> list[int]:
    """Places where the mask holds, drawn from a few thousand that are spread over all of them."""
    numbers = np.flatnonzero(mask)
    numbers = numbers[:: max(len(numbers) // _DRAWN_FROM, 1)]
    draws = seeded.integers("points", Range(0, 1 << 30), numbers.shape)
    return list(map(int, numbers[draws.argsort(kind="stable")[:count]]))
