"""Naming the faults that reproduce a dump exactly. The simplest kinds of guess are tried first."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import log2
from tempfile import TemporaryFile
from typing import Any

from refmodel.diagnosis.findings.accounts import Finding
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.findings.survey import Survey, survey
from refmodel.diagnosis.guess import Guess
from refmodel.diagnosis.guessing import LEAST_WRONG, Guesser
from refmodel.diagnosis.kept import Kept
from refmodel.diagnosis.mismatch import Mismatch
from refmodel.diagnosis.trials import Trials
from refmodel.diagnosis.ways import Ways
from refmodel.engine.effort import Effort
from refmodel.engine.threads import one_blas_thread
from refmodel.faults.kinds import advice
from refmodel.faults.subject import Subject, completed, subjects
from refmodel.memory import Storage
from refmodel.order import Order

_LEAST_CASES = 64  # in a further set, unless its maps are large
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
        self._trials = Trials(mismatch, circuit)
        self._ways = Ways(mismatch, self._trials.evidence, loop_order)
        suspected = [subject for subject in circuit if subject.layer.name in suspects]
        self._guesser = Guesser(mismatch, suspected, self._trials, self._ways)

    def run(self) -> Diagnosis:
        values, golden, guesser = self._dump.values, self._trials.evidence.golden, self._guesser
        if values is None:
            return self._without_guessing(_ALL_UNKNOWN)
        if self._dump.known > 1 and values.low == values.high and golden.min() != golden.max():
            return self._without_guessing(_CONSTANT.format(values.low))  # too many faults fit

        if found := guesser.only_moved():
            return self._explained(found)
        guesser.choose_points()
        if found := self._first_of(guesser.one, guesser.in_every_layer, guesser.one_and_moved):
            return self._explained(found)
        if self._mismatch.count < LEAST_WRONG:
            return self._unexplained(self._survey, None, guesser.tried)
        if found := self._first_of(guesser.one_rare):
            return self._explained(found)
        if cause := self._survey.cause:
            return self._fitted(cause)
        if not self._survey.is_settled and (found := self._first_of(guesser.two)):
            return self._explained(found)
        return self._unexplained(self._survey, self._hint(), guesser.tried)

    def _first_of(self, *searches: Callable[[], list[Guess]]) -> list[Guess]:
        for search in searches if self._trials.evidence.points else ():
            if found := search():
                return found
        return []

    def _explained(self, found: list[Guess]) -> Diagnosis:
        if self._could_be_luck:
            hint = f'"{found[0].words(self._target)}" fits, but so few values fit many things'
            return Diagnosis([], hint, self._guesser.tried, wanted=self._more_cases("mixed"))
        causes = [
            record | {"explanation": number}
            for number, guess in enumerate(found, 1)
            for record in guess.records(self._target, self._trials.settings(guess))
        ]
        wanted = self._more_cases("random") if self._trials.are_told_apart(found) else ()
        return Diagnosis(causes, None, self._guesser.tried, wanted=wanted)

    def _fitted(self, cause: Finding) -> Diagnosis:
        assert cause.fault
        layer = cause.layer or self._target
        text = cause.text if cause.layer else f"in {layer}, {cause.text}"
        record = {"fault": cause.fault, "layer": layer, "text": text, "set": [], "explanation": 1}
        return Diagnosis(
            [advice(cause.fault) | record | {"look_for": cause.look_for}], None, self._guesser.tried
        )

    def _without_guessing(self, hint: str) -> Diagnosis:
        return self._unexplained(survey(self._sample, lambda _: ()), hint, tried=0)

    def _unexplained(self, surveyed: Survey, hint: str | None, tried: int) -> Diagnosis:
        findings, wanted = surveyed.findings(), tuple[str, ...]()
        if surveyed.cases_needed and not surveyed.is_explained:
            wanted = self._more_cases("random", surveyed.cases_needed)
        elif not findings and self._sample.count < 2 * _MARGIN_BITS:
            wanted = self._more_cases("mixed")
        return Diagnosis([], hint, tried, [finding.as_json() for finding in findings], wanted)

    def _more_cases(self, stimulus: str, count: int = 0) -> tuple[str, ...]:
        count = count or max(
            4 * self._mismatch.cases, 0 if self._mismatch.is_large else _LEAST_CASES
        )
        return "--stimulus", stimulus, "--cases", str(count)

    @cached_property
    def _sample(self) -> Sample:
        """From the first wrong case, unless the maps are large and another says far more."""
        mismatch, skim = self._mismatch, self._trials.skim
        case = mismatch.wrong_cases[0]
        is_in_step = mismatch.dump.length == mismatch.cases * self._ways.usual.stride
        if skim and is_in_step and 2 * skim.variety[case] < max(skim.variety):
            case = skim.telling_cases[0]
        return Sample.of(mismatch, self._circuit, self._loop_order, case)

    @cached_property
    def _survey(self) -> Survey:
        return survey(self._sample, self._guesser.accounts)

    @property
    def _could_be_luck(self) -> bool:
        """Whether the dump, or what is wrong in it, is too little to tell guesses from chance."""
        count, bits = self._dump.known, self._network.specs[self._target].type.bits
        is_brief = count * bits < log2(self._guesser.tried) + _MARGIN_BITS
        return bool(is_brief or self._mismatch.count * log2(2 * count) < _MARGIN_BITS)

    def _hint(self) -> str | None:
        """The nearest guess, if it accounts for most of what is wrong."""
        if self._survey.has_slips:  # the nearest delay would only be the sum of some of them
            return None
        before = self._trials.mismatches(Guess.of(self._ways.usual))
        left = {guess: self._trials.mismatches(guess) for guess in self._guesser.nearest()}
        best = min(left, key=left.__getitem__, default=None)
        if best and _HINT_SHARE * left[best] < before:
            where = "At the places" if self._trials.skim else "In the cases"
            return (
                f'the nearest guess is "{best.words(self._target)}". {where} that it was '
                f"tried on, it leaves {left[best]:,} of {before:,} mismatches"
            )
        return _SOME_UNKNOWN if self._trials.evidence.seen(self._ways.usual).unknown.any() else None
