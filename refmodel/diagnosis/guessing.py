"""Making guesses of each kind. What a search returns has been found to reproduce the dump."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.datapath import ForceBit
from refmodel.diagnosis import pairs, uncleared
from refmodel.diagnosis.findings.accounts import Account
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.guess import Guess
from refmodel.diagnosis.mismatch import Mismatch, Seen, is_large
from refmodel.diagnosis.thinning import thinned
from refmodel.diagnosis.trials import Trials, right_at
from refmodel.diagnosis.ways import Ways
from refmodel.faults import catalogue
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.catalogue.registers import clamped
from refmodel.faults.fault import Planted
from refmodel.faults.kinds import SYMPTOM, look_for
from refmodel.faults.proofs import Prover
from refmodel.faults.sentences import sentence
from refmodel.faults.subject import Subject, carries
from refmodel.fixed import Array, Range

LEAST_WRONG = 3
"""Values; fewer would fit some rare fault, or some pair, by luck."""

_POINTS = Range(2, 12)
_PROBE_CELLS = 1 << 15  # that any one node reads for them
_PROBE_VALUES = 768  # in all their channels, beyond which more points tell little more
_VARYING_CASES = 2  # that they lie in, if every guess must be prepared anew for each case
_PAIR_POINTS = 2
_PAIR_LAYERS = 2
_ALLOWANCE = 0.75e6  # microseconds' worth of pairs, for a layer of up to _SMALL_LAYER products
_SMALL_LAYER = 2e7
_COUNTED_POSITIONS = 1 << 12  # of a layer, for its products: a larger map makes no pair dearer
_LARGE_SHARE = 0.6  # of the allowance, where reading and replaying large maps take the rest
_RARE_NODES = 6  # whose rare faults are tried, the nearest first
_PARTIAL_GUESSES = 4  # that are replayed to see whether they hold in a region
_SHARED_PRODUCTS = 1 << 30  # that the guesses of a fault in every layer may take together
_LEAST_SHARED = 16  # such guesses


class _Singles(NamedTuple):
    """Every fault by itself, at the first probe."""

    faults: list[Planted]
    outputs: Array  # [position, channel, fault]
    seen: dict[Arrangement, Seen]
    golden: Array


class Guesser:
    def __init__(
        self, mismatch: Mismatch, subjects: Sequence[Subject], trials: Trials, ways: Ways
    ) -> None:
        """`subjects` are the nodes that may be at fault."""
        self._mismatch, self._target, self._subjects = mismatch, mismatch.target, subjects
        self._trials, self._evidence = trials, trials.evidence
        self._ways, self._usual, self._way = ways, ways.usual, ways.nearest
        self.tried = len(ways.all)

    @cached_property
    def _faults(self) -> dict[str, list[Planted]]:
        """By node. A bit of the dump's own layer can be stuck only if it never changes there."""
        seen = self._ways.screened(self._way)
        known = seen.values[seen.known]
        ones, zeros = int(np.bitwise_or.reduce(known)), ~int(np.bitwise_and.reduce(known))

        def is_possible(fault: Planted) -> bool:
            if fault.fault.kind != "stuck_bit" or fault.subject.name != self._target:
                return True
            stuck = fault.node.stages[-1] if fault.node.stages else None
            return (
                not isinstance(stuck, ForceBit)
                or not (zeros if stuck.value else ones) >> stuck.bit & 1
            )

        return {
            subject.name: list(filter(is_possible, catalogue.faults(subject, False)))
            for subject in self._subjects
        }

    def _probed(
        self, by_node: Mapping[str, list[Planted]], ways: Sequence[Arrangement]
    ) -> _Singles:
        probe = self._trials.probe(self._evidence.numbers())
        golden = probe.pick(self._evidence.golden)
        seen = {way: self._trials.seen_at(probe, way) for way in ways}
        faults, chunks = [], [golden[..., :0]]
        for name in (name for name in by_node if by_node[name] and probe.reaches(name)):
            own = by_node[name]
            if name == self._target:
                own = thinned(own, self._evidence.maps, probe.numbers, seen[self._way])
            faults += own
            chunks += probe.outputs(name, [fault.node for fault in own])
        return _Singles(faults, np.concatenate(chunks, axis=2), seen, golden)

    @cached_property
    def _singles(self) -> _Singles:
        quick = {name: [f for f in own if not _is_slow(f)] for name, own in self._faults.items()}
        return self._probed(quick, self._ways.all)

    @cached_property
    def _rare(self) -> _Singles:
        nearest = dict.fromkeys(fault.subject for fault in self._ranked(self._way))
        by_node = {each.name: catalogue.rare_faults(each) for each in list(nearest)[:_RARE_NODES]}
        if self._target in by_node and (values := self._mismatch.dump.values):
            by_node[self._target] += clamped(
                next(s for s in nearest if s.name == self._target), values
            )
        return self._probed(by_node, list(dict.fromkeys((self._usual, self._way))))

    def _ranked(self, way: Arrangement) -> list[Planted]:
        """The single faults, nearest to the dump first."""
        faults, outputs, seen, _ = self._singles
        distances = seen[way].distance(outputs).sum(axis=(0, 1))
        return [faults[n] for n in distances.argsort(kind="stable")]

    def only_moved(self) -> list[Guess]:
        found = self._trials.replayed(self._trials.skimmed([*map(Guess.of, self._ways.exact)]))
        overall = {guess.way.delay for guess in found if not guess.way.by_case}
        found = [g for g in found if not (g.way.by_case and g.way.delay in overall)]
        return found[: self._trials.most_explanations]

    def choose_points(self) -> None:
        """Those that the other searches screen on. If there are none, no value is known."""
        cells = max(*self._trials.probe(np.zeros(1, int)).cells.values(), 1)
        enough = max(_PROBE_VALUES // self._evidence.golden.shape[1], _POINTS.high // 2)
        points = min(max(_PROBE_CELLS // cells, _POINTS.low), _POINTS.high, enough)
        varies = any(subject.model.combine.varying for subject in self._subjects)
        self._evidence.choose_points(self._way, points, _VARYING_CASES if varies else None)

    def _one_under(self, singles: _Singles, ways: Sequence[Arrangement]) -> list[Guess]:
        faults, outputs, seen, _ = singles
        self.tried += len(faults) * len(ways)
        guesses = [
            Guess.of(way, faults[n])
            for way in ways
            if seen[way].known.any()
            for n in np.flatnonzero(~seen[way].wrong(outputs).any(axis=(0, 1)))
            if not faults[n].fault.harmless
        ]
        return self._trials.confirmed(guesses)

    def one(self) -> list[Guess]:
        return self._one_under(self._singles, [self._usual]) or self._uncleared()

    def _uncleared(self) -> list[Guess]:
        """In a large map, and only in the dump's own node."""
        faults = [fault for fault in self._faults[self._target] if _is_slow(fault)]
        for fault in uncleared.likeliest(self._mismatch, self._way, faults):
            if found := self._trials.replayed([Guess.of(self._way, fault)]):
                return found
        return []

    def one_rare(self) -> list[Guess]:
        return self._one_under(self._rare, list(self._rare.seen))

    def one_and_moved(self) -> list[Guess]:
        return self._one_under(self._singles, self._ways.plausible)

    def in_every_layer(self) -> list[Guess]:
        """The same fault in each layer that can have it, as when the layers share their RTL."""
        if len(self._subjects) < 2:
            return []
        groups: dict[tuple[object, ...], list[Planted]] = defaultdict(list)
        for planted in (fault for faults in self._faults.values() for fault in faults):
            fault, subject = planted.fault, planted.subject
            if fault.kind not in ("tap_dropped", "stuck_bit") and not _is_slow(planted):
                families = ["all", subject.layer.fields.op]
                if "weights" in subject.layer.tensors:
                    families.append("with weights")
                for family in families:
                    groups[family, fault.kind, fault.arguments].append(planted)
        shared = (tuple(f for f in g if not f.fault.harmless) for g in groups.values())
        guesses = [Guess.of(self._way, *group) for group in dict.fromkeys(shared) if len(group) > 1]
        work = sum(prod(layer.nest.shape) for layer in self._mismatch.network.layers if layer.nest)
        guesses = guesses[: max(_SHARED_PRODUCTS // max(work, 1), _LEAST_SHARED)]
        self.tried += len(guesses)
        passed = self._trials.right_in_one_case(guesses)
        # A layer in which the fault cannot show is no part of the cause.
        groups_left = (tuple(f for f in g.faults if not _is_proved(f)) for g in passed)
        return self._trials.confirmed(
            [Guess.of(self._way, *group) for group in dict.fromkeys(groups_left) if group]
        )

    def two(self) -> list[Guess]:
        for way in dict.fromkeys((self._way, self._usual)):
            if found := self._in_one_layer(way):
                return found
        return self._in_two_layers()

    def _in_one_layer(self, way: Arrangement) -> list[Guess]:
        """It looks no further once two graded faults reproduce the dump."""
        found: list[Guess] = []
        for guesses in self._pairs(way):
            passed = self._trials.screened(guesses)
            found += self._trials.confirmed(sorted(passed, key=_unlikeliness))
            if any(_unlikeliness(guess) <= -2 for guess in found):
                break
        return sorted(found, key=_unlikeliness)[: self._trials.most_explanations]

    def _pairs(self, way: Arrangement) -> Iterator[list[Guess]]:
        """Those that are right at the first points, in batches."""
        probe = self._trials.probe(self._evidence.numbers(_PAIR_POINTS))
        seen, nearest = self._trials.seen_at(probe, way), self._ranked(way)
        names = list(filter(probe.reaches, dict.fromkeys(fault.subject.name for fault in nearest)))
        names = names[:_PAIR_LAYERS]
        for name in names:
            ranked = [fault for fault in nearest if fault.subject.name == name]
            allowance = _allowance(ranked[0].subject) / len(names)
            allowance *= _LARGE_SHARE if self._mismatch.is_large else 1
            place = {fault: n for n, fault in enumerate(self._faults[name])}
            for batch, tried in pairs.batches(ranked, probe, seen, allowance):
                self.tried += tried
                guesses = [Guess.of(way, *sorted(pair, key=place.__getitem__)) for pair in batch]
                yield right_at(probe, seen, name, guesses)

    def _in_two_layers(self) -> list[Guess]:
        """The nearest single fault, with any one in another layer."""
        guesses = [
            Guess.of(self._way, base, other)
            for base in self._ranked(self._way)[:1]
            for other in self._singles.faults
            if other.subject is not base.subject
            and other.fault.graded
            and other.fault.kind != "tap_dropped"
        ]
        self.tried += len(guesses)
        return self._trials.confirmed(self._trials.screened(guesses, _PAIR_POINTS))

    def nearest(self) -> list[Guess]:
        """A few guesses that may account for most of the dump, though none reproduces it."""
        faults = self._ranked(self._way)[:2] if self._evidence.points else []
        moved = [Guess.of(self._way)] if self._way.kind else []
        return moved + [Guess.of(self._way, fault) for fault in faults if not fault.fault.harmless]

    def accounts(self, sample: Sample) -> Iterator[Account]:
        """Faults that give most of the wrong values of the probe, and so may hold in a region."""
        if not self._evidence.points or self._way.kind or sample.count < LEAST_WRONG:
            return
        scored: list[tuple[int, int, int, Planted]] = []
        for faults, outputs, seen, golden in (self._singles, self._rare):
            wrong = seen[self._usual].wrong(golden)
            fits = ~seen[self._usual].wrong(outputs)
            explained, spoiled = (fits & wrong).sum(axis=(0, 1)), (~fits & ~wrong).sum(axis=(0, 1))
            for n in np.flatnonzero(2 * explained > wrong.sum()):
                scored.append((-explained[n], spoiled[n], len(scored), faults[n]))
        for *_, planted in sorted(scored)[:_PARTIAL_GUESSES]:
            kind, guess = planted.fault.kind, Guess.of(self._usual, planted)
            yield Account(
                SYMPTOM.get(kind, "weights"),
                sentence(planted),
                look_for(kind),
                self._trials.outputs_in(guess, sample),
                fault=kind,
                layer=planted.layer,
                holds_in=partial(self._trials.holds_in, guess),
            )


def _is_slow(fault: Planted) -> bool:
    """A sum that is carried on takes whole cases to work out, so a large map tries it apart."""
    return is_large(fault.subject.model.output.size) and carries(fault.node)


def _allowance(subject: Subject) -> float:
    """For its pairs of faults."""
    nest, positions = subject.layer.nest, prod(subject.model.output.shape[1:])
    products = prod(nest.shape) * min(_COUNTED_POSITIONS / positions, 1) if nest else 0
    return _ALLOWANCE * min(max(products / _SMALL_LAYER, 1), 3)


def _unlikeliness(pair: Guess) -> int:
    """A harmless partner makes it one fault, and a graded variant is a likelier one."""
    return -sum(each.fault.graded + 2 * each.fault.harmless for each in pair.faults)


def _is_proved(fault: Planted) -> bool:
    return Prover(fault.subject.model).verdict(fault.fault, fault.node).reason is not None
