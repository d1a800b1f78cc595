"""Trying guesses against a dump.

Guesses are screened on a few outputs. Those that pass are replayed on every case, and each place
where one fails joins the screen. With large maps, they are skimmed on every case in between.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from math import prod

import numpy as np

from refmodel import seeded
from refmodel.diagnosis.evidence import Evidence
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.guess import Guess
from refmodel.diagnosis.mismatch import Mismatch, Seen, in_any_channel
from refmodel.diagnosis.skim import Skim
from refmodel.errors import RefmodelError
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.fault import Planted
from refmodel.faults.probe import Probe
from refmodel.faults.subject import Replay, Subject
from refmodel.fixed import Array
from refmodel.network import Maps
from refmodel.network.settings import changed

_EXPLANATIONS = 8
_ROUNDS = 12
_LARGE_EXPLANATIONS, _LARGE_ROUNDS = 3, 3  # with large maps, where each costs a replay of them
_FEW_PRODUCTS = 64  # for each output, beyond which a replay costs more than reading the dump
_FIRST_CASES, _WRONG_CASES = 3, 4  # in the evidence
_LARGE_EVIDENCE = 1 << 23  # values, up to which a second case of large maps joins it
_RANDOM_CASES, _RANDOM_VALUES = 64, 1 << 16  # on which several causes are compared


def right_at(probe: Probe, seen: Seen, name: str, guesses: list[Guess]) -> list[Guess]:
    """Those whose node of this name gives what the dump has at the probe."""
    chunks = probe.outputs(name, [guess.nodes[name] for guess in guesses])
    are_wrong = chain.from_iterable(np.any(seen.wrong(chunk), (0, 1)).flat for chunk in chunks)
    return [guess for guess, is_wrong in zip(guesses, are_wrong, strict=True) if not is_wrong]


class Trials:
    def __init__(self, mismatch: Mismatch, circuit: Sequence[Subject]) -> None:
        self._mismatch, self._circuit = mismatch, circuit
        self._network, self._target = mismatch.network, mismatch.target
        self.skim = Skim(mismatch, circuit) if mismatch.is_large else None
        self.most_explanations = _EXPLANATIONS
        if self.skim:
            products = sum(prod(layer.nest.shape) for layer in self._network.layers if layer.nest)
            is_deep = products > _FEW_PRODUCTS * self._network.specs[self._target].size
            self.most_explanations = 1 if is_deep else _LARGE_EXPLANATIONS
            size = sum(spec.size for spec in self._network.specs.values())
            cases = {*self.skim.telling_cases[: 2 if 2 * size <= _LARGE_EVIDENCE else 1]}
        else:
            cases = {
                *range(min(_FIRST_CASES, mismatch.cases)),
                *mismatch.wrong_cases[:_WRONG_CASES],
            }
        self.evidence = Evidence(mismatch, cases)

    def outputs(self, guess: Guess, maps: Maps) -> Array:
        """What the guess would have dumped for these cases."""
        return Replay(self._circuit, guess.nodes)(maps)[self._target]

    def outputs_in(self, guess: Guess, sample: Sample) -> Array:
        if not sample.window:
            return self.outputs(guess, sample.maps)
        cases, channels, rows, columns = sample.golden.shape
        numbers = np.ravel_multi_index(sample.grid, sample.maps[self._target][:, 0].shape).ravel()
        found = Probe(self._circuit, sample.maps, self._target, numbers, guess.nodes).afresh()
        return np.moveaxis(found.reshape(cases, rows, columns, channels), 3, 1)

    def mismatches(self, guess: Guess) -> int:
        """How many values it gets wrong: of the evidence or, with large maps, of the skim."""
        if self.skim:
            return self.skim.mismatches(guess)
        outputs = self.outputs(guess, self.evidence.maps)
        return int(np.count_nonzero(self.evidence.seen(guess.way).wrong(outputs)))

    def right_in_one_case(self, guesses: list[Guess]) -> list[Guess]:
        """A screen for guesses that share an arrangement, and may have any number of faults."""
        if self.skim or not guesses:
            return self.skimmed(guesses)
        maps, seen = self.evidence.first_wrong(guesses[0].way)
        return [guess for guess in guesses if not seen.wrong(self.outputs(guess, maps)).any()]

    def holds_in(self, guess: Guess, region: Array) -> bool:
        return bool(self.replayed([guess], region))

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
                passed.update(right_at(probes[base], seen, layer, group))
        return [guess for guess in guesses if guess in passed]

    def confirmed(self, guesses: list[Guess]) -> list[Guess]:
        """The first few that reproduce the whole dump."""
        most = self.most_explanations
        for _ in range(_LARGE_ROUNDS if self.skim else _ROUNDS):
            guesses = self.skimmed(guesses)
            if found := self.replayed(guesses[:most]):
                return found
            guesses = guesses[most:] if self.skim else self.screened(guesses[most:])
        return []

    def skimmed(self, guesses: list[Guess]) -> list[Guess]:
        return self.skim.passed(guesses) if self.skim else guesses

    def replayed(self, guesses: Sequence[Guess], region: Array | None = None) -> list[Guess]:
        """Those that reproduce the whole dump, if they act everywhere or only in a region."""
        replays = {guess: Replay(self._circuit, guess.nodes) for guess in guesses}
        for first, maps in self._mismatch.numbered_batches() if guesses else ():
            golden = maps[self._target]
            for way in {guess.way for guess in replays}:
                seen = self._mismatch.seen(way, first, len(golden))
                for guess in [guess for guess in replays if guess.way is way]:
                    outputs = replays[guess](maps)[self._target]
                    outputs = outputs if region is None else np.where(region, outputs, golden)
                    if seen.wrong(outputs).any():
                        del replays[guess]
                        self._learn(in_any_channel(seen.known_wrong(outputs)), first, maps)
            if not replays:
                break
        return list(replays)

    def _learn(self, wrong: Array, first: int, maps: Maps) -> None:
        """The first of these [case, row, column] of a batch joins the screen."""
        if not wrong.any():
            return
        at, position = divmod(int(wrong.argmax()), wrong[0].size)
        if self.skim:
            self.skim.add(first + at, position)
        else:
            self.evidence.add(first + at, position, maps, at)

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
        """The `--set` values of a cause, if with them the model gives what the dump has."""
        if not guess.settings:
            return []
        golden, seen = self.evidence.maps, self.evidence.seen(guess.way)
        names = (*self._network.inputs, *self._network.varying)
        inputs = {name: golden[name] for name in names if name in golden}
        with suppress(RefmodelError):
            outputs = changed(self._network, guess.settings).forward(inputs, [self._target])
            if outputs[self._target].shape == seen.values.shape:
                return [] if seen.wrong(outputs[self._target]).any() else guess.settings
        return []
