"""Naming the faults that reproduce a dump exactly. The simplest kinds of guess are tried first."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import log2, prod
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import ForceBit
from refmodel.diagnosis import pairs, uncleared
from refmodel.diagnosis.findings.accounts import Account, Finding
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.findings.survey import Survey, survey
from refmodel.diagnosis.guess import Guess
from refmodel.diagnosis.kept import Kept
from refmodel.diagnosis.mismatch import LARGE_MAP, Mismatch, Seen
from refmodel.diagnosis.thinning import thinned
from refmodel.diagnosis.trials import Trials
from refmodel.diagnosis.ways import arrangements
from refmodel.engine.effort import Effort
from refmodel.engine.threads import one_blas_thread
from refmodel.faults import catalogue
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.catalogue.registers import clamped
from refmodel.faults.fault import Planted
from refmodel.faults.kinds import SYMPTOM, advice, look_for
from refmodel.faults.proofs import Prover
from refmodel.faults.sentences import sentence
from refmodel.faults.subject import Subject, carries, completed, subjects
from refmodel.fixed import Array, Range
from refmodel.memory import Storage
from refmodel.order import Order

_POINTS = Range(2, 12)
_PROBE_CELLS = 1 << 15
_VARYING_CASES = 2  # that the points lie in, if every guess must be prepared anew for each case
_PAIR_POINTS = 2
_PAIR_LAYERS = 2
_ALLOWANCE = 1.0e6  # microseconds' worth of pairs, for a layer of up to _SMALL_LAYER products
_SMALL_LAYER = 2e7
_COUNTED_POSITIONS = 1 << 12  # of a layer, for its products: a larger map makes no pair dearer
_LEAST_WRONG = 3  # values; fewer would fit some rare fault, or some pair, by luck
_RARE_NODES = 6  # whose rare faults are tried, the nearest first
_PARTIAL_GUESSES = 4  # that are replayed to see whether they hold in a region
_LEAST_CASES = 64  # in a further set
_SHARED_PRODUCTS = 1 << 30
_NEARER = 0.7  # how much closer another arrangement must bring the dump
_FARTHER = 2  # and how much farther it may take it, along with a fault
_HINT_SHARE = 4  # a hint leaves less than one mismatch in this many
_MARGIN_BITS = 8  # a dump must hold this much more information than the guesses could fit by luck

_ALL_UNKNOWN = (
    "no value is known: look for a missing reset, an accumulator that is never cleared, "
    "or a memory file that did not load"
)
_SOME_UNKNOWN = "for unknown values, look for a read past the end of a memory, or a missing reset"
_CONSTANT = (
    "every value is {}: look for a design held in reset, a memory file that did not load, "
    "or a sum that is always past a limit"
)


@dataclass(frozen=True)
class Diagnosis:
    causes: list[dict[str, Any]]
    """Records with the same `explanation` number act together. The simplest come first."""
    hint: str | None
    tried: int
    findings: list[dict[str, Any]] = field(default_factory=list)
    wanted: tuple[str, ...] = ()
    """Options of `gen-vectors` for cases that would decide what this dump leaves open."""


class _Singles(NamedTuple):
    """Every fault by itself, at the first probe."""

    faults: list[Planted]
    outputs: Array  # [position, channel, fault]
    seen: dict[Arrangement, Seen]
    golden: Array


def diagnose(
    mismatch: Mismatch, files: Mapping[str, Storage], suspects: Collection[str], loop_order: Order
) -> Diagnosis:
    """`suspects` are the layers that may be at fault. The batches are gone through only once."""
    circuit = subjects(mismatch.network, files)
    with TemporaryFile() as file, Effort.on_guesses(), one_blas_thread():
        batches = Kept((completed(circuit, maps) for maps in mismatch.batches), file)
        return _Search(replace(mismatch, batches=batches), circuit, suspects, loop_order).run()


class _Search:
    def __init__(
        self,
        mismatch: Mismatch,
        circuit: Sequence[Subject],
        suspects: Collection[str],
        loop_order: Order,
    ) -> None:
        self._network, self._target, self._dump = mismatch.network, mismatch.target, mismatch.dump
        self._mismatch, self._circuit, self._loop_order = mismatch, circuit, loop_order
        self._subjects = [subject for subject in circuit if subject.layer.name in suspects]
        self._dumped = next(subject for subject in circuit if subject.name == self._target)
        self._trials = Trials(mismatch, circuit)
        self._evidence = self._trials.evidence
        self._usual = Arrangement.of(mismatch.storage)
        self._ways = [self._usual, *arrangements(mismatch, loop_order)]
        self._tried = len(self._ways)

    def run(self) -> Diagnosis:
        count, values = self._dump.known, self._dump.values
        if values is None:
            return self._unexplained(_ALL_UNKNOWN, tried=0)
        golden = self._evidence.golden
        if count > 1 and values.low == values.high and golden.min() != golden.max():
            return self._unexplained(_CONSTANT.format(values.low), tried=0)  # too many faults fit

        found = self._only_moved()
        one = self._trials.probe(np.zeros(1, int))
        points = min(max(_PROBE_CELLS // max(*one.cells.values(), 1), _POINTS.low), _POINTS.high)
        varies = any(subject.model.combine.varying for subject in self._subjects)
        self._evidence.choose_points(self._way, points, _VARYING_CASES if varies else None)
        found = found or self._first_of([self._one]) or self._uncleared()
        found = found or self._first_of([self._in_every_layer, self._one_and_moved])
        if not found and self._mismatch.count < _LEAST_WRONG:
            return self._unexplained(None, self._tried)
        found = found or self._first_of([self._one_rare])
        if not found and (cause := self._survey.cause):
            return self._fitted(cause)
        if not found and not self._survey.is_settled:
            ways = dict.fromkeys((self._way, self._usual))
            found = self._first_of(
                [*(partial(self._two, way) for way in ways), self._in_two_layers]
            )
        if not found:
            return self._unexplained(self._hint(), self._tried)
        if self._could_be_luck:
            hint = f'"{found[0].words(self._target)}" fits, but so few values fit many things'
            return Diagnosis([], hint, self._tried, wanted=self._more_cases("mixed"))
        causes = [
            record | {"explanation": number}
            for number, guess in enumerate(found, 1)
            for record in guess.records(self._target, self._trials.settings(guess))
        ]
        wanted = self._more_cases("random") if self._trials.are_told_apart(found) else ()
        return Diagnosis(causes, None, self._tried, wanted=wanted)

    def _first_of(self, searches: Sequence[Callable[[], list[Guess]]]) -> list[Guess]:
        for search in searches if self._evidence.points else ():
            if found := self._trials.confirmed(search()):
                return found
        return []

    def _fitted(self, cause: Finding) -> Diagnosis:
        assert cause.fault
        layer = cause.layer or self._target
        text = cause.text if cause.layer else f"in {layer}, {cause.text}"
        record = {"fault": cause.fault, "layer": layer, "text": text, "set": [], "explanation": 1}
        return Diagnosis(
            [advice(cause.fault) | record | {"look_for": cause.look_for}], None, self._tried
        )

    def _unexplained(self, hint: str | None, tried: int) -> Diagnosis:
        surveyed = self._survey if tried else survey(self._sample, lambda _: ())
        findings, wanted = surveyed.findings(), tuple[str, ...]()
        if surveyed.cases_needed and not surveyed.is_explained:
            wanted = self._more_cases("random", surveyed.cases_needed)
        elif not findings and self._sample.count < 2 * _MARGIN_BITS:
            wanted = self._more_cases("mixed")
        return Diagnosis([], hint, tried, [finding.as_json() for finding in findings], wanted)

    def _more_cases(self, stimulus: str, count: int = 0) -> tuple[str, ...]:
        count = count or max(4 * self._mismatch.cases, _LEAST_CASES)
        return "--stimulus", stimulus, "--cases", str(count)

    @cached_property
    def _sample(self) -> Sample:
        """From the first wrong case, unless the maps are large and another says far more."""
        mismatch, skim = self._mismatch, self._trials.skim
        case = mismatch.wrong_cases[0]
        is_in_step = mismatch.dump.length == mismatch.cases * self._usual.stride
        if skim and is_in_step and 2 * skim.variety[case] < max(skim.variety):
            case = skim.telling_cases[0]
        return Sample.of(mismatch, self._circuit, self._loop_order, case)

    @cached_property
    def _survey(self) -> Survey:
        return survey(self._sample, self._partial_guesses)

    def _partial_guesses(self, sample: Sample) -> Iterator[Account]:
        """Faults that give most of the wrong values of the probe, and so may hold in a region."""
        if not self._evidence.points or self._way.kind or sample.count < _LEAST_WRONG:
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

    @property
    def _could_be_luck(self) -> bool:
        """Whether the dump, or what is wrong in it, is too little to tell guesses from chance."""
        count, bits = self._dump.known, self._network.specs[self._target].type.bits
        is_brief = count * bits < log2(self._tried) + _MARGIN_BITS
        return bool(is_brief or self._mismatch.count * log2(2 * count) < _MARGIN_BITS)

    @cached_property
    def _screens(self) -> dict[Arrangement, tuple[Seen, Array]]:
        return {way: self._evidence.screen(way) for way in self._ways}

    @cached_property
    def _gaps(self) -> dict[Arrangement, float]:
        """How far each arrangement leaves the dump from the model."""
        gaps = dict.fromkeys(self._ways, np.inf)
        for way, (seen, golden) in self._screens.items():
            if seen.known.any() and not seen.unknown.any():
                gaps[way] = float(seen.distance(golden).sum() / np.count_nonzero(seen.known))
        return gaps

    @cached_property
    def _way(self) -> Arrangement:
        """The usual arrangement, unless another brings the dump much nearer to the model."""
        best = min(self._gaps, key=self._gaps.__getitem__)
        return best if self._gaps[best] < _NEARER * self._gaps[self._usual] else self._usual

    @cached_property
    def _faults(self) -> dict[str, list[Planted]]:
        """By node. A bit of the dump's own layer can be stuck only if it never changes there."""
        seen = self._screens[self._way][0]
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
        golden = probe.pick(self._evidence.maps[self._target])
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
        quick = {
            name: [f for f in own if not self._is_slow(f)] for name, own in self._faults.items()
        }
        return self._probed(quick, self._ways)

    def _is_slow(self, fault: Planted) -> bool:
        """A sum that is carried on takes whole cases to work out, so a large map tries it apart."""
        return fault.subject.model.output.size > LARGE_MAP and carries(fault.node)

    @cached_property
    def _rare(self) -> _Singles:
        nearest = dict.fromkeys(fault.subject for fault in self._ranked(self._way))
        by_node = {each.name: catalogue.rare_faults(each) for each in list(nearest)[:_RARE_NODES]}
        if self._target in by_node and self._dump.values:
            by_node[self._target] += clamped(self._dumped, self._dump.values)
        return self._probed(by_node, list(dict.fromkeys((self._usual, self._way))))

    def _ranked(self, way: Arrangement) -> list[Planted]:
        """The single faults, nearest to the dump first."""
        faults, outputs, seen, _ = self._singles
        distances = seen[way].distance(outputs).sum(axis=(0, 1))
        return [faults[n] for n in distances.argsort(kind="stable")]

    def _only_moved(self) -> list[Guess]:
        ways = [way for way in self._ways[1:] if not Seen.wrong(*self._screens[way]).any()]
        guesses = self._trials.skimmed([Guess.of(way) for way in ways])
        most = self._trials.most_explanations
        found = self._trials.replayed(guesses)
        overall = {guess.way.delay for guess in found if not guess.way.by_case}
        return [g for g in found if not (g.way.by_case and g.way.delay in overall)][:most]

    def _one_under(self, singles: _Singles, ways: Sequence[Arrangement]) -> list[Guess]:
        faults, outputs, seen, _ = singles
        self._tried += len(faults) * len(ways)
        return [
            Guess.of(way, faults[n])
            for way in ways
            if seen[way].known.any()
            for n in np.flatnonzero(~seen[way].wrong(outputs).any(axis=(0, 1)))
            if not faults[n].fault.harmless
        ]

    def _one(self) -> list[Guess]:
        return self._one_under(self._singles, [self._usual])

    def _uncleared(self) -> list[Guess]:
        """In a large map, and only in the dump's own node."""
        faults = [fault for fault in self._faults[self._target] if self._is_slow(fault)]
        likely = uncleared.likeliest(self._mismatch, self._way, faults)
        return next(
            filter(None, (self._trials.replayed([Guess.of(self._way, f)]) for f in likely)), []
        )

    def _one_rare(self) -> list[Guess]:
        return self._one_under(self._rare, list(self._rare.seen))

    def _one_and_moved(self) -> list[Guess]:
        """Not a move that takes the dump far from the model, with a fault that brings it back."""
        limit = _FARTHER * self._gaps[self._usual]
        ways = [way for way in self._ways[1:] if self._gaps[way] <= limit]
        # Nor a delay that leaves out all that is not one value, which too many faults would fit.
        ways = [way for way in ways if _is_varied(self._screens[way][0])]
        ways.sort(key=lambda way: way is not self._way)
        return self._one_under(self._singles, ways)

    def _in_every_layer(self) -> list[Guess]:
        """The same fault in each layer that can have it, as when the layers share their RTL."""
        if len(self._subjects) < 2:
            return []
        groups: dict[tuple[object, ...], list[Planted]] = defaultdict(list)
        for planted in (fault for faults in self._faults.values() for fault in faults):
            fault, subject = planted.fault, planted.subject
            if fault.kind not in ("tap_dropped", "stuck_bit") and not self._is_slow(planted):
                families = ["all", subject.layer.fields.op]
                if "weights" in subject.layer.tensors:
                    families.append("with weights")
                for family in families:
                    groups[family, fault.kind, fault.arguments].append(planted)
        shared = (tuple(f for f in g if not f.fault.harmless) for g in groups.values())
        guesses = [Guess.of(self._way, *group) for group in dict.fromkeys(shared) if len(group) > 1]
        work = sum(prod(layer.nest.shape) for layer in self._network.layers if layer.nest)
        guesses = guesses[: max(_SHARED_PRODUCTS // max(work, 1), 16)]
        self._tried += len(guesses)
        passed = self._trials.right_in_one_case(guesses)
        # A layer in which the fault cannot show is no part of the cause.
        groups_left = (tuple(f for f in g.faults if not _is_proved(f)) for g in passed)
        return [Guess.of(self._way, *group) for group in dict.fromkeys(groups_left) if group]

    def _two(self, way: Arrangement) -> list[Guess]:
        probe, guesses = self._trials.probe(self._evidence.numbers(_PAIR_POINTS)), []
        nearest = self._ranked(way)
        layers = list(filter(probe.reaches, dict.fromkeys(fault.subject.name for fault in nearest)))
        for name in layers[:_PAIR_LAYERS]:
            ranked = [fault for fault in nearest if fault.subject.name == name]
            nest = ranked[0].subject.layer.nest
            positions = prod(ranked[0].subject.model.output.shape[1:])
            products = prod(nest.shape) * min(_COUNTED_POSITIONS / positions, 1) if nest else 0
            size = min(max(products / _SMALL_LAYER, 1), 3)
            allowance = _ALLOWANCE * size / len(layers[:_PAIR_LAYERS])
            place = {fault: n for n, fault in enumerate(self._faults[name])}
            for pair in pairs.chosen(
                ranked, probe.windows(name), probe.cells_after(name), allowance
            ):
                guesses.append(Guess.of(way, *sorted(pair, key=place.__getitem__)))
        self._tried += len(guesses)
        guesses = self._trials.screened(self._trials.screened(guesses, _PAIR_POINTS))
        # A harmless partner makes it one fault, and a graded variant is a likelier one.
        return sorted(
            guesses, key=lambda g: -sum(f.fault.graded + 2 * f.fault.harmless for f in g.faults)
        )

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
        self._tried += len(guesses)
        return self._trials.screened(guesses, _PAIR_POINTS)

    def _hint(self) -> str | None:
        """The nearest guess, if it accounts for most of what is wrong."""
        nearest = self._ranked(self._way)[:2] if self._evidence.points else []
        guesses = [Guess.of(self._way)] if self._way.kind else []
        guesses += [Guess.of(self._way, fault) for fault in nearest if not fault.fault.harmless]
        before = self._trials.mismatches(Guess.of(self._usual))
        left = {guess: self._trials.mismatches(guess) for guess in guesses}
        best = min(left, key=left.__getitem__, default=None)
        if best and _HINT_SHARE * left[best] < before:
            where = "At the places" if self._trials.skim else "In the cases"
            return (
                f'the nearest guess is "{best.words(self._target)}". {where} that it was '
                f"tried on, it leaves {left[best]:,} of {before:,} mismatches"
            )
        return (
            _SOME_UNKNOWN
            if self._dump.known < self._dump.length
            and self._evidence.seen(self._usual).unknown.any()
            else None
        )


def _is_varied(seen: Seen) -> bool:
    known = seen.values[seen.known]
    return bool((known != known[:1]).any())


def _is_proved(fault: Planted) -> bool:
    return Prover(fault.subject.model).verdict(fault.fault, fault.node).reason is not None
