"""Trying guesses on some positions of every case, where a replay of a whole case is dear."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from refmodel import seeded
from refmodel.datapath import Positions
from refmodel.diagnosis.evidence import drawn
from refmodel.diagnosis.guess import Guess
from refmodel.diagnosis.mismatch import Mismatch, in_any_channel
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.probe import Probe
from refmodel.faults.subject import Subject, carries
from refmodel.fixed import Array, Range
from refmodel.network import Maps

_POSITIONS = Range(8, 512)  # of a case: on which most guesses fail, and the most that are tried
_MOST_CELLS = 1 << 18  # that any one node reads for them


class Skim:
    def __init__(self, mismatch: Mismatch, circuit: Sequence[Subject]) -> None:
        self._mismatch, self._circuit = mismatch, circuit
        self._positions: list[list[int]] = []
        """For each case, the most telling first."""
        self.variety: list[int] = []
        """For each case, how many different errors it has at these. A flat image has few."""
        for case, maps in mismatch.numbered_batches():
            self._look_at(case, maps)

    def _look_at(self, case: int, maps: Maps) -> None:
        """Wrong positions take turns with others: the corners, and then any."""
        mismatch, golden = self._mismatch, maps[self._mismatch.target]
        seen, (rows, columns) = (
            mismatch.seen(Arrangement.of(mismatch.storage), case, 1),
            golden.shape[2:],
        )
        if not case:
            cells = max(*self._probe(maps, np.array([rows * columns // 2])).cells.values(), 1)
            self._most = min(max(_MOST_CELLS // cells, _POSITIONS.low), _POSITIONS.high)
        wrong = drawn(in_any_channel(seen.wrong(golden)), self._most // 2)
        others = [0, columns - 1, (rows - 1) * columns, rows * columns - 1]
        others += seeded.integers(f"skim {case}", Range(0, others[-1]), (self._most,)).tolist()
        turns = [n for pair in zip(wrong, others, strict=False) for n in pair]
        self._positions.append([*turns, *others[len(wrong) :]][: self._most])
        at = Positions.numbered(np.array(wrong, np.int64), rows, columns)
        ours, theirs = (at.pick(each).ravel().tolist() for each in (golden, seen.values))
        self.variety.append(len({(a, b) for a, b in zip(ours, theirs, strict=True) if a != b}))

    @property
    def telling_cases(self) -> list[int]:
        """The most varied first."""
        wrong = self._mismatch.wrong_cases
        return sorted(range(len(self.variety)), key=lambda n: (-self.variety[n], n not in wrong))

    def add(self, case: int, position: int) -> None:
        """A place where a guess that passed went wrong."""
        self._positions[case].insert(0, position)

    def passed(self, guesses: Sequence[Guess]) -> list[Guess]:
        """Those that are right at every position."""
        left = list(guesses)
        for case, maps in self._mismatch.numbered_batches() if left else ():
            for count in (_POSITIONS.low, None):
                left = self._right_at(left, case, maps, np.unique(self._positions[case][:count]))
            if not left:
                break
        return left

    def mismatches(self, guess: Guess) -> int:
        """At the positions of the most telling case."""
        case = self.telling_cases[0]
        numbers, maps = np.unique(self._positions[case]), self._mismatch.maps([case])
        outputs = self._outputs([guess], maps, numbers)[guess]
        seen = self._mismatch.seen_in(guess.way, [case], numbers)
        return int(np.count_nonzero(seen.wrong(outputs)))

    def _right_at(self, guesses: list[Guess], case: int, maps: Maps, numbers: Array) -> list[Guess]:
        ways = {guess.way for guess in guesses}
        seen = {way: self._mismatch.seen_in(way, [case], numbers) for way in ways}
        # A sum that is carried on depends on all the cases before.
        tried = [guess for guess in guesses if not any(map(carries, guess.nodes.values()))]
        outputs = self._outputs(tried, maps, numbers)
        return [g for g in guesses if g not in outputs or not seen[g.way].wrong(outputs[g]).any()]

    def _outputs(self, guesses: list[Guess], maps: Maps, numbers: Array) -> dict[Guess, Array]:
        """As [position, channel, 1]."""
        found, by_node = dict[Guess, Array](), defaultdict[str, list[Guess]](list)
        probe = self._probe(maps, numbers)
        for guess in guesses:
            if len(guess.nodes) == 1 and probe.reaches(*guess.nodes):
                by_node[next(iter(guess.nodes))].append(guess)
            elif guess.nodes:
                target = self._mismatch.target
                found[guess] = Probe(self._circuit, maps, target, numbers, guess.nodes).afresh()
            else:
                found[guess] = probe.pick(maps[self._mismatch.target])
        for name, group in by_node.items():
            every = np.dstack(list(probe.outputs(name, [guess.nodes[name] for guess in group])))
            found |= {guess: every[..., n : n + 1] for n, guess in enumerate(group)}
        return found

    def _probe(self, maps: Maps, numbers: Array) -> Probe:
        return Probe(self._circuit, maps, self._mismatch.target, numbers)
