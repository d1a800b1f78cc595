"""Trying guesses against a dump.

Guesses are screened on a few outputs. Those that pass are replayed on every case, and each place
where one fails joins the screen.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from refmodel import seeded
from refmodel.diagnosis.evidence import KNOWN, Evidence, Mismatch, Seen
from refmodel.diagnosis.guess import Guess
from refmodel.errors import RefmodelError
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.fault import Planted
from refmodel.faults.probe import Probe
from refmodel.faults.subject import Replay, Subject
from refmodel.fixed import Array
from refmodel.network import Maps
from refmodel.network.settings import changed

MOST_EXPLANATIONS = 8
_ROUNDS = 12
_CHECKED_VALUES = 1 << 22  # beyond which settings are checked on one wrong case
_RANDOM_CASES, _RANDOM_VALUES = 64, 1 << 16  # on which several causes are compared


class Trials:
    def __init__(self, mismatch: Mismatch, circuit: Sequence[Subject]) -> None:
        self._mismatch, self._circuit = mismatch, circuit
        self._network, self._target = mismatch.network, mismatch.target
        self.evidence = Evidence(mismatch)

    def outputs(self, guess: Guess, maps: Maps) -> Array:
        """What the guess would have dumped for these cases."""
        return Replay(self._circuit, guess.nodes)(maps)[self._target]

    def probe(self, numbers: Array, base: Planted | None = None) -> Probe:
        """At these positions of the evidence, in a network that has the fault `base`."""
        faulty = {base.subject.name: base.node} if base else {}
        maps = Replay(self._circuit, faulty)(self.evidence.maps)
        return Probe(self._circuit, maps, self._target, numbers, faulty)

    def seen_at(self, probe: Probe, way: Arrangement) -> Seen:
        return self.evidence.seen_at(way, probe.numbers)

    def screened(self, guesses: Sequence[Guess], points: int | None = None) -> list[Guess]:
        """Those that are right at the evidence's first points."""
        groups: dict[tuple[Planted | None, str, Arrangement], list[Guess]] = defaultdict(list)
        passed = {guess for guess in guesses if len(guess.nodes) > 2}  # too tangled for a probe
        for guess in guesses:
            if guess not in passed:
                base = guess.faults[0] if len(guess.nodes) == 2 else None
                groups[base, guess.faults[-1].subject.name, guess.way].append(guess)
        probes: dict[Planted | None, Probe] = {}
        for (base, layer, way), group in groups.items():
            if base not in probes:
                probes[base] = self.probe(self.evidence.numbers(points), base)
            if probes[base].reaches(layer):
                seen = self.seen_at(probes[base], way)
                chunks = probes[base].outputs(layer, [guess.nodes[layer] for guess in group])
                is_wrong = np.concatenate([seen.wrong(chunk).any(axis=(0, 1)) for chunk in chunks])
                passed.update(group[n] for n in np.flatnonzero(~is_wrong))
        return [guess for guess in guesses if guess in passed]

    def confirmed(self, guesses: list[Guess]) -> list[Guess]:
        """The first few that reproduce the whole dump."""
        for _ in range(_ROUNDS):
            if found := self.replayed(guesses[:MOST_EXPLANATIONS]):
                return found
            guesses = self.screened(guesses[MOST_EXPLANATIONS:])
        return []

    def replayed(self, guesses: Sequence[Guess]) -> list[Guess]:
        """Those that reproduce the whole dump."""
        replays = {guess: Replay(self._circuit, guess.nodes) for guess in guesses}
        first = 0
        for maps in self._mismatch.batches() if guesses else ():
            count = len(maps[self._target])
            seen = {way: self._mismatch.seen(way, first, count) for way in {g.way for g in replays}}
            for guess, replay in list(replays.items()):
                wrong = seen[guess.way].wrong(replay(maps)[self._target])
                if wrong.any():
                    del replays[guess]
                    telling = (wrong & (seen[guess.way].state == KNOWN)).any(axis=1)
                    for at, position in np.argwhere(telling.reshape(count, -1))[:1].tolist():
                        self.evidence.add(first + at, position, maps, at)
            first += count
            if not replays:
                break
        return list(replays)

    def are_told_apart(self, guesses: Sequence[Guess]) -> bool:
        """Whether random inputs give different outputs under some two of these."""
        size = max(spec.size for spec in self._network.specs.values())
        count = min(_RANDOM_VALUES // size, _RANDOM_CASES)
        if len(guesses) < 2 or not count or any(guess.way.kind for guess in guesses):
            return False
        golden = self.evidence.maps
        inputs = {name: values[np.arange(count) % len(values)] for name, values in golden.items()}
        for name in (name for name in self._network.inputs if name in golden):
            type, shape = self._network.specs[name].type, inputs[name].shape
            inputs[name] = seeded.integers(name, type.range, shape).astype(type.dtype)
        # With every node counted as faulty, all of them are run on the new inputs.
        models = {subject.name: subject.model for subject in self._circuit}
        first, *others = (
            Replay(self._circuit, models | dict(g.nodes))(inputs)[self._target] for g in guesses
        )
        return any(not np.array_equal(first, other) for other in others)

    def settings(self, guess: Guess) -> list[str]:
        """The guess's `--set` values, if under them the model really does what the guess does."""
        golden = self.evidence.maps
        if golden[self._target].size > _CHECKED_VALUES:
            golden = self.evidence.first_wrong(guess.way)[0] if self.evidence.points else golden
        with suppress(RefmodelError):
            network = changed(self._network, guess.settings) if guess.settings else None
            inputs = {
                name: golden[name]
                for name in (*self._network.inputs, *self._network.varying)
                if name in golden
            }
            if network and np.array_equal(
                network.forward(inputs, [self._target])[self._target], self.outputs(guess, golden)
            ):
                return guess.settings
        return []
