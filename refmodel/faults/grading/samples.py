"""The few positions at which faults are tried before any whole case."""

from collections.abc import Sequence
from math import prod

import numpy as np

from refmodel import seeded
from refmodel.datapath import OverTaps, Positions
from refmodel.faults.probe import Probe
from refmodel.faults.subject import Subject
from refmodel.fixed import Array, Range
from refmodel.network import Maps

_RANDOM_CELLS = (1 << 10, 1 << 14)  # input values read for each fault, in two rounds
_AIMED_CELLS = 1 << 16  # the same in each case, where the directed windows are
_AIMED = Range(8, 512)  # positions in each case
_WATCHED_PRODUCTS = 1 << 22  # in each batch, for each proved fault
_CELL_COST = 8  # products that take as long as reading one value, or finishing one


class Samples:
    def __init__(self, circuit: Sequence[Subject], aimed: Array) -> None:
        """`aimed` numbers the positions of the first node that directed cases aim at."""
        self._circuit, self._target = circuit, circuit[-1].name
        self._plane = circuit[-1].model.output.shape[1:]
        self._varies = any(subject.model.combine.varying for subject in circuit)
        count = min(max(_AIMED_CELLS // _cells(circuit[0]), _AIMED.low), _AIMED.high)
        self._aimed = aimed[:count]

    def probes(self, maps: Maps, cases: range, start: int = 0, stop: int = 1) -> list[Probe]:
        """For those of this batch's `cases` that are from `start` to `stop`, the cheapest first."""
        chosen = np.arange(max(start, cases.start), min(stop, cases.stop)) - cases.start
        rounds = self._random(maps) if start == cases.start == 0 else []
        # Each case's own weights are prepared anew, so whole cases then cost little more.
        if len(chosen) and len(self._circuit) == 1 and not self._varies:
            rounds.append(np.add.outer(chosen * prod(self._plane), self._aimed))
        return [self._probe(maps, numbers) for numbers in rounds if numbers.size]

    def watched(self, subject: Subject, cases: int) -> Positions:
        """All of a small batch. Of a large one, the directed windows and the edges."""
        combine, (depth, *plane) = subject.model.combine, subject.model.output.shape
        products = depth * prod(combine.taps.shape) if isinstance(combine, OverTaps) else 0
        count = max(_WATCHED_PRODUCTS // (cases * max(products, _CELL_COST * _cells(subject))), 2)
        numbers = np.arange(min(count, prod(plane)))
        if count < prod(plane):
            aimed = self._aimed if subject is self._circuit[0] else numbers
            numbers = np.union1d(aimed[:count], _rim(*plane)[:count])
        return Positions.numbered(np.add.outer(np.arange(cases) * prod(plane), numbers), *plane)

    def _random(self, maps: Maps) -> list[Array]:
        positions = prod(self._plane) * (1 if self._varies else len(maps[self._target]))
        each = max(*self._probe(maps, np.zeros(1, int)).cells.values(), 1)
        counts = dict.fromkeys(min(max(cells // each, 1), positions) for cells in _RANDOM_CELLS)
        rounds = [seeded.integers(f"screen/{n}", Range(0, positions - 1), (n,)) for n in counts]
        if len(self._circuit) == 1:
            rounds[-1] = np.union1d(rounds[-1], _rim(*self._plane))
        return rounds

    def _probe(self, maps: Maps, numbers: Array) -> Probe:
        return Probe(self._circuit, maps, self._target, np.unique(numbers))


def _cells(subject: Subject) -> int:
    """How many values one position reads, or gives if that is more."""
    node = subject.model
    return max(sum(prod(gather.cell_shape) for gather in node.gathers), node.output.shape[0])


def _rim(rows: int, columns: int) -> Array:
    """The corners, the middle of each side, and the centre."""
    down, across = (np.array([0, size // 2, size - 1]) for size in (rows, columns))
    return np.unique(np.add.outer(down * columns, across))
