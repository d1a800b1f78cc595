"""Naming the faults that reproduce a dump exactly.

Guesses are screened on a few outputs. Those that pass are replayed on every case, and each place
where one fails joins the screen.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import log2, prod
from typing import Any

import numpy as np

from refmodel.errors import RefmodelError
from refmodel.faults import catalogue, pairs
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.datapath import Datapath
from refmodel.faults.evidence import KNOWN, UNKNOWN, Evidence, Mismatch, Seen
from refmodel.faults.fault import LOOK_FOR, Planted
from refmodel.faults.probe import Probe, Replay
from refmodel.fixed import Array
from refmodel.memory import Storage
from refmodel.network.settings import changed
from refmodel.order import Order

_MOST_EXPLANATIONS = 8
_ROUNDS = 12
_POINTS = 12
_PROBE_CELLS = 1 << 15
_ALLOWANCE = 1.0e6  # microseconds' worth of pairs, for a small layer
_MARGIN_BITS = 8  # a dump must hold this much more information than the guesses could fit by luck


@dataclass(frozen=True, eq=False)
class Guess:
    way: Arrangement
    faults: tuple[Planted, ...]
    paths: Mapping[str, Datapath]

    @classmethod
    def of(cls, way: Arrangement, *faults: Planted) -> "Guess":
        if len(faults) == 2 and faults[0].layer == faults[1].layer:
            return cls(way, faults, {faults[0].layer: pairs.joined(*faults)})
        return cls(way, faults, {fault.layer: fault.datapath for fault in faults})


@dataclass(frozen=True)
class Diagnosis:
    causes: list[dict[str, Any]]
    """Records with the same `explanation` number act together. The simplest come first."""
    hint: str | None
    tried: int


def diagnose(
    mismatch: Mismatch, files: Mapping[str, Storage], suspects: Collection[str], loops: list[Order]
) -> Diagnosis:
    """`suspects` are the layers that may be at fault, and `loops` likely orders of the output."""
    return _Diagnoser(mismatch, files, suspects, loops).run()


class _Diagnoser:
    def __init__(
        self,
        mismatch: Mismatch,
        files: Mapping[str, Storage],
        suspects: Collection[str],
        loops: list[Order],
    ) -> None:
        self._mismatch, self._network, self._target = mismatch, mismatch.network, mismatch.target
        subjects = catalogue.subjects(self._network, files)
        self._models = {subject.layer.name: subject.model for subject in subjects}
        self._subjects = [s for s in subjects if s.layer.name in suspects]
        self._evidence = Evidence(mismatch)
        self._usual = Arrangement.of(mismatch.storage)
        self._ways = [self._usual, *self._evidence.arrangements(loops)]
        self._distance: dict[Planted, float] = {}
        self._seen_by_way: dict[Arrangement, Seen] = {}
        self._tried = len(self._ways)

    def run(self) -> Diagnosis:
        golden, seen = self._evidence.maps[self._target], self._evidence.seen(self._usual)
        known = seen.values[seen.state == KNOWN]
        if not known.size:
            return Diagnosis([], _ALL_UNKNOWN, 0)
        if known.min() == known.max() and golden.min() != golden.max() and known.size > 1:
            return Diagnosis([], _CONSTANT.format(known[0]), 0)

        found = self._moved_only(golden)
        searches = (
            self._singles,
            self._everywhere,
            self._moved_singles,
            self._pairs,
            self._across_layers,
        )
        self._evidence.choose_points(self._likeliest_way, self._point_count)
        for search in searches if self._evidence.points else ():
            found = found or self._confirmed(search())
        bits = known.size * self._mismatch.storage.type.bits
        if found and bits < log2(self._tried) + _MARGIN_BITS:
            return Diagnosis(
                [], f"{self._words(found[0])} fits, but so few values fit many things", self._tried
            )
        causes = [record for n, guess in enumerate(found) for record in self._records(guess, n + 1)]
        return Diagnosis(causes, None if found else self._hint(golden, seen), self._tried)

    def _moved_only(self, golden: Array) -> list[Guess]:
        ways = [way for way in self._ways[1:] if not self._evidence.seen(way).wrong(golden).any()]
        found = self._replayed([Guess.of(way) for way in ways[: 2 * _MOST_EXPLANATIONS]])
        whole = {guess.way.delay for guess in found if not guess.way.by_case}
        return [g for g in found if not (g.way.by_case and g.way.delay in whole)][
            :_MOST_EXPLANATIONS
        ]

    @cached_property
    def _likeliest_way(self) -> Arrangement:
        """The usual one, unless another brings the dump much nearer to the model."""
        golden, gaps = self._evidence.maps[self._target], []
        for way in self._ways:
            seen = self._evidence.seen(way)
            unknown = (seen.state == UNKNOWN).any() and not gaps
            gaps.append(
                np.inf
                if unknown
                else np.sqrt(seen.distance(golden)).sum() / max((seen.state == KNOWN).sum(), 1)
            )
        best = int(np.argmin(gaps))
        is_shifted = (
            self._ways[best].delay
            and not (self._evidence.seen(self._ways[best]).state == UNKNOWN).any()
        )
        return (
            self._ways[best]
            if gaps[best] < 0.7 * gaps[0] and (is_shifted or gaps[0] < np.inf)
            else self._usual
        )

    @cached_property
    def _point_count(self) -> int:
        one = Probe(
            self._network, self._models, self._evidence.maps, self._target, np.zeros(1, int)
        )
        return min(max(_PROBE_CELLS // max(one.cells.values()), 2), _POINTS)

    @cached_property
    def _faults(self) -> dict[str, list[Planted]]:
        """By layer. A bit of the dump's own layer can be stuck only if it never changes there."""
        seen = self._evidence.seen(self._likeliest_way)
        known = seen.values[seen.state == KNOWN]
        ones, zeros = int(np.bitwise_or.reduce(known)), ~int(np.bitwise_and.reduce(known))

        def is_possible(fault: Planted) -> bool:
            stuck = fault.layer == self._target and fault.datapath.back.stuck
            return not stuck or not (zeros if stuck[1] else ones) >> stuck[0] & 1

        return {
            s.layer.name: list(filter(is_possible, catalogue.faults(s, False)))
            for s in self._subjects
        }

    def _probe(self, count: int | None = None, base: Mapping[str, Datapath] | None = None) -> Probe:
        maps = Replay(self._network, base or {})(self._evidence.maps, self._models)
        paths = {**self._models, **(base or {})}
        return Probe(self._network, paths, maps, self._target, self._evidence.numbers(count))

    def _seen_at(self, probe: Probe, way: Arrangement) -> Seen:
        return Seen(*map(probe.pick, self._evidence.seen(way)))

    def _screened(self, guesses: Sequence[Guess], probe: Probe | None = None) -> list[Guess]:
        """Those that are right at the probe. Each has one faulty layer that the probe lacks."""
        groups: dict[tuple[str, Arrangement], list[Guess]] = defaultdict(list)
        for guess in guesses:
            groups[guess.faults[-1].layer, guess.way].append(guess)
        probe, passed = probe or self._probe(), set()
        for (layer, way), group in groups.items():
            if probe.reaches(layer):
                seen, chunks = (
                    self._seen_at(probe, way),
                    probe.outputs(layer, [g.paths[layer] for g in group]),
                )
                is_wrong = np.concatenate([seen.wrong(chunk).any(axis=(0, 1)) for chunk in chunks])
                passed.update(group[n] for n in np.flatnonzero(~is_wrong))
        return [guess for guess in guesses if guess in passed]

    @cached_property
    def _single_outputs(self) -> tuple[Probe, list[Planted], Array]:
        probe = self._probe()
        layers = [layer for layer in self._faults if probe.reaches(layer)]
        chunks = [
            c
            for name in layers
            for c in probe.outputs(name, [f.datapath for f in self._faults[name]])
        ]
        faults = [fault for name in layers for fault in self._faults[name]]
        self._seen_by_way = {way: self._seen_at(probe, way) for way in self._ways}
        outputs = np.concatenate(
            chunks or [probe.pick(self._evidence.maps[self._target])[..., :0]], axis=2
        )
        seen = self._seen_by_way[self._likeliest_way]
        self._distance = dict(
            zip(faults, np.sqrt(seen.distance(outputs)).sum(axis=(0, 1)).tolist(), strict=True)
        )
        return probe, faults, outputs

    def _singles_under(self, ways: Sequence[Arrangement]) -> list[Guess]:
        _, faults, outputs = self._single_outputs
        self._tried += len(faults) * len(ways)
        return [
            Guess.of(way, faults[n])
            for way in ways
            for n in np.flatnonzero(~self._seen_by_way[way].wrong(outputs).any(axis=(0, 1)))
            if not faults[n].fault.harmless and (self._seen_by_way[way].state == KNOWN).any()
        ]

    def _singles(self) -> list[Guess]:
        return self._singles_under([self._usual])

    def _moved_singles(self) -> list[Guess]:
        return self._singles_under(
            sorted(self._ways[1:], key=lambda way: way is not self._likeliest_way)
        )

    def _everywhere(self) -> list[Guess]:
        """The same fault in every layer that can have it, as when the layers share their RTL."""
        groups: dict[str, list[Planted]] = defaultdict(list)
        for fault in (fault for faults in self._faults.values() for fault in faults):
            if fault.fault.kind not in ("tap_dropped", "stuck_bit") and not fault.fault.harmless:
                groups[fault.fault.text.split(";")[0]].append(fault)
        shared = []
        for group in groups.values():
            weighted = [fault for fault in group if "weights" in fault.subject.layer.tensors]
            shared += [
                tuple(group),
                tuple(weighted),
                tuple(f for f in weighted if f.subject.op == "conv"),
            ]
        guesses = [Guess.of(self._likeliest_way, *g) for g in dict.fromkeys(shared) if len(g) > 1]
        self._tried += len(guesses)
        at = self._evidence.numbers(1)[0] // prod(self._mismatch.storage.order.shape[1:])
        maps = {name: values[at : at + 1] for name, values in self._evidence.maps.items()}
        seen = Seen(*(part[at : at + 1] for part in self._evidence.seen(self._likeliest_way)))
        work = sum(prod(layer.nest.shape) for layer in self._network.layers if layer.nest)
        return [
            guess
            for guess in guesses[: max(_SHARED_MACS // max(work, 1), 16)]
            if not seen.wrong(
                Replay(self._network, guess.paths)(maps, self._models)[self._target]
            ).any()
        ]

    def _ranked(self) -> list[Planted]:
        return sorted(self._distance, key=self._distance.__getitem__)

    def _pairs(self) -> list[Guess]:
        probe, ranked = self._probe(2), self._ranked()
        layers = [name for name in dict.fromkeys(f.layer for f in ranked) if probe.reaches(name)][
            :2
        ]
        guesses = []
        for name in layers:
            layer, order = self._network[name], {f: n for n, f in enumerate(self._faults[name])}
            size = prod(layer.nest.shape) if layer.nest else 1
            later = list(probe.cells)[: list(probe.cells).index(name)]
            costs = pairs.Costs(
                probe.windows(name), 0.004 * sum(probe.cells[each] for each in later)
            )
            allowance = _ALLOWANCE * min(max(size / 2e7, 1), 5) / len(layers)
            found = pairs.chosen([f for f in ranked if f.layer == name], costs, allowance)
            guesses += [
                Guess.of(self._likeliest_way, *sorted(pair, key=order.__getitem__))
                for pair in found
            ]
        self._tried += len(guesses)
        guesses = self._screened(self._screened(guesses, probe))
        return sorted(
            guesses,
            key=lambda g: sum(f.fault.graded + 2 * f.fault.harmless for f in g.faults),
            reverse=True,
        )

    def _across_layers(self) -> list[Guess]:
        """The nearest single fault, with any one in another layer."""
        found = []
        for base in self._ranked()[:1]:
            others = [
                f for name, faults in self._faults.items() if name != base.layer for f in faults
            ]
            guesses = [
                Guess.of(self._likeliest_way, base, f)
                for f in others
                if f.fault.graded and f.fault.kind != "tap_dropped"
            ]
            self._tried += len(guesses)
            found += (
                self._screened(guesses, self._probe(2, {base.layer: base.datapath}))
                if guesses
                else []
            )
        return found

    def _confirmed(self, guesses: list[Guess]) -> list[Guess]:
        for _ in range(_ROUNDS):
            batch, guesses = guesses[:_MOST_EXPLANATIONS], guesses[_MOST_EXPLANATIONS:]
            if found := self._replayed(batch):
                return found
            groups: dict[Planted | None, list[Guess]] = defaultdict(list)
            for guess in guesses:
                groups[guess.faults[0] if len(guess.paths) > 1 else None].append(guess)
            guesses = [
                guess
                for base, group in groups.items()
                for guess in (
                    group
                    if len(group[0].paths) > 2
                    else self._screened(
                        group, self._probe(None, base and {base.layer: base.datapath})
                    )
                )
            ]
        return []

    def _replayed(self, guesses: Sequence[Guess]) -> list[Guess]:
        """Those that reproduce the whole dump."""
        replays = {guess: Replay(self._network, guess.paths) for guess in guesses}
        first = 0
        for maps in self._mismatch.batches() if guesses else ():
            count = len(maps[self._target])
            seen = {way: self._mismatch.seen(way, first, count) for way in {g.way for g in replays}}
            for guess, replay in list(replays.items()):
                wrong = seen[guess.way].wrong(replay(maps, self._models)[self._target])
                if wrong.any():
                    del replays[guess]
                    at, position = np.argwhere(
                        (wrong & (seen[guess.way].state == KNOWN)).any(axis=1).reshape(count, -1)
                    )[:1].ravel().tolist() or (None, None)
                    if at is not None and position is not None:
                        self._evidence.add(first + at, position, maps, at)
            first += count
            if not replays:
                break
        return list(replays)

    def _records(self, guess: Guess, number: int) -> list[dict[str, Any]]:
        records = [fault.record() for fault in guess.faults]
        settings = [setting for record in records for setting in record["set"]]
        settings = (
            list(dict.fromkeys(settings))
            if all(r["set"] for r in records) and self._follows(guess, settings)
            else []
        )
        notes = [
            r["text"].split(";")[0]
            for f, r in zip(guess.faults, records, strict=True)
            if f.fault.harmless
        ]
        records = [r for f, r in zip(guess.faults, records, strict=True) if not f.fault.harmless]
        records = [
            r | {"set": settings, "text": ", and ".join([r["text"], *notes])} for r in records
        ]
        if guess.way.kind:
            records.insert(0, guess.way.record(self._target) | {"option": guess.way.option})
        return [r | {"explanation": number, "look_for": LOOK_FOR[r["fault"]]} for r in records]

    def _follows(self, guess: Guess, settings: list[str]) -> bool:
        """Whether the model, with these settings, really does what the guess does."""
        golden = self._evidence.maps
        with suppress(RefmodelError):
            inputs = {name: golden[name] for name in self._network.inputs}
            outputs = changed(self._network, settings).forward(inputs, [self._target])
            faulty = Replay(self._network, guess.paths)(golden, self._models)
            return np.array_equal(outputs[self._target], faulty[self._target])
        return False

    def _words(self, guess: Guess) -> str:
        records = [guess.way.record(self._target)] if guess.way.kind else []
        return (
            '"'
            + ", and ".join(r["text"] for r in (*records, *(f.record() for f in guess.faults)))
            + '"'
        )

    def _hint(self, golden: Array, seen: Seen) -> str | None:
        """The nearest guess, if it accounts for most of what is wrong."""
        way, before = self._likeliest_way, int(seen.wrong(golden).sum())
        guesses = [Guess.of(way, fault) for fault in self._ranked()[:2]] + [Guess.of(way)] * bool(
            way.kind
        )
        maps, arranged = self._evidence.maps, self._evidence.seen(way)
        left = {
            g: int(
                arranged.wrong(
                    Replay(self._network, g.paths)(maps, self._models)[self._target]
                ).sum()
            )
            for g in guesses
        }
        best = min(left, key=left.__getitem__, default=None)
        if best and 2 * left[best] < before:
            return (
                f"the nearest guess is {self._words(best)}. In the {len(golden)} cases that were "
                f"tried it leaves {left[best]:,} of {before:,} mismatches"
            )
        return _SOME_UNKNOWN if (seen.state == UNKNOWN).any() else None


_SHARED_MACS = 1 << 30
_ALL_UNKNOWN = (
    "no value is known: look for a missing reset, an accumulator that is never cleared, "
    "or a memory file that did not load"
)
_SOME_UNKNOWN = "for unknown values, look for a read past the end of a memory, or a missing reset"
_CONSTANT = "every value is {}: look for a design held in reset, or a memory file that did not load"
