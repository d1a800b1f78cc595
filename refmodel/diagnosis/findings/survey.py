"""What can be said of a dump that no fault of the catalogue reproduces.

First where it is wrong, and then what the design computes there.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from refmodel.diagnosis.findings import elements, operands, regions, streams, sums, values, weights
from refmodel.diagnosis.findings.accounts import Account, Finding, is_sure, weighed
from refmodel.diagnosis.findings.copies import Copies, far_copies
from refmodel.diagnosis.findings.places import Firmness, Places
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.findings.taps import Taps, has_taps
from refmodel.fixed import Array

MOST_FINDINGS = 3
_NEARLY_ALL = 0.9
_CLEARLY_MORE = 1.05  # what a later, more freely fitted account must explain, to come first
_LEADING_SHARE = 0.8  # of the dump, that a region may take up and still come first
_DENSE = 0.02  # of a region's values; if fewer are wrong, it may be where the inputs show a fault

Guesses = Callable[[Sample], Iterable[Account]]
"""Gives faults of the catalogue that fit some of the wrong values."""


def _plainly(findings: list[Finding]) -> int:
    """How many values are unwritten or copied. A write to a wrong address leaves some of each."""
    return sum(
        max((finding.explains for finding in findings if finding.kind == kind), default=0)
        for kind in ("unwritten", "copied")
    )


class Survey:
    def __init__(self, sample: Sample, guesses: Guesses) -> None:
        self._sample, self._guesses, self._where = sample, guesses, Places(sample)
        self.cases_needed: int | None = None
        """How many random cases would let every weight be measured, if these do not."""

    @cached_property
    def _of_stream(self) -> list[Finding]:
        """Lost words put all later ones in the wrong place, so nothing else is worth saying."""
        if self._sample.window:
            return []
        found = list(streams.lengths(self._sample))
        if not any(finding.is_exact for finding in found):
            found = [*streams.slips(self._sample, self._where), *found]
        return found

    @cached_property
    def _others(self) -> Array:
        """The right values that could have been wrong. One at a limit hides most errors."""
        sample = self._sample
        right = ~sample.wrong
        if sample.seen.state is not None:
            right &= sample.present
        if 2 * np.count_nonzero(sample.wrong & sample.at_limit) < sample.count:
            right &= ~sample.at_limit
        return np.asarray(right)

    @cached_property
    def _region(self) -> regions.Region | None:
        return regions.find(self._where, self._sample.wrong, self._others)

    @cached_property
    def _inside(self) -> Array:
        """Where to look for the cause."""
        parts = self._region.parts if self._region else ()
        firm = tuple(part for part in parts if part.firmness is not Firmness.VALUES)
        mask = regions.Region(firm).mask if firm else True
        return np.broadcast_to(mask, self._sample.golden.shape)

    @cached_property
    def _accounted(self) -> list[Finding]:
        """What the wrong values are, the best first. The simplest that explains all is the last."""
        found: list[Finding] = []
        for each in self._accounts():
            finding = (
                each if isinstance(each, Finding) else weighed(self._sample, self._where, each)
            )
            if finding is None:
                continue
            ahead = (n for n, other in enumerate(found) if self._is_better(finding, other))
            found.insert(next(ahead, len(found)), finding)
            if max(finding.explains * finding.is_exact, _plainly(found)) >= self._sample.count:
                break
        return found

    def _is_better(self, new: Finding, old: Finding) -> bool:
        if new.is_exact != old.is_exact:
            exact = new if new.is_exact else old
            return (2 * exact.explains > self._sample.count) == new.is_exact
        return bool(new.fault) or new.explains > _CLEARLY_MORE * old.explains

    def _accounts(self) -> Iterator[Account | Finding]:
        """The simplest first."""
        sample, inside = self._sample, self._inside
        yield from values.unwritten(sample)
        yield from Copies(sample).findings()
        yield from self._guesses(sample)
        yield from values.offsets(sample, inside)
        yield from values.rewired_bits(sample, inside)
        implied = sums.Sums.of(sample, inside)
        if implied and has_taps(implied):
            taps = Taps(sample, implied.numbers)
            yield from sums.leftovers(implied)
            yield from operands.sources(implied, taps)
            yield from elements.flaws(implied, taps)
            yield from operands.constants(implied, taps)
        if implied:
            yield from sums.offsets(implied)
            yield from sums.gains(implied)
        yield from values.tables(sample, inside)
        if implied and has_taps(implied):
            yield from weights.effective(implied, taps)
            self.cases_needed = weights.cases_needed(implied, taps)
        yield from values.multiples(sample)
        if implied:
            yield from sums.residues(implied)
            yield from sums.steps(implied)

    @property
    def cause(self) -> Finding | None:
        """One that reproduces every value, unless a plainer account of them does nearly as well."""
        if self._of_stream:
            return None
        return next((finding for finding in self._accounted[:1] if finding.fault), None)

    @property
    def is_settled(self) -> bool:
        """Whether the findings so account for the dump that two faults at once are unlikely."""
        if self._of_stream:
            return self._of_stream[0].is_exact
        return self._leads or _plainly(self._accounted) >= _NEARLY_ALL * self._sample.count

    @property
    def has_slips(self) -> bool:
        return any(finding.kind == "dropped" for finding in self._of_stream)

    @property
    def is_explained(self) -> bool:
        found = self._of_stream or self._accounted
        return any(finding.is_exact and self._explains_most(finding) for finding in found)

    def _explains_most(self, finding: Finding) -> bool:
        return finding.explains >= _NEARLY_ALL * self._sample.count

    @cached_property
    def _leads(self) -> bool:
        """Whether the region is more than where these inputs happen to show a fault."""
        if self._region is None or self._region.parts[0].firmness is not Firmness.BUILT:
            return False
        mask = self._region.parts[0].mask
        right, count = np.count_nonzero(self._others & mask), self._sample.count
        share = (right + count) / (np.count_nonzero(self._others) + count)
        return bool(share <= _LEADING_SHARE and count >= _DENSE * (right + count))

    def _of_region(self) -> list[Finding]:
        if self._region is None or (self.is_explained and self._region.firmness is Firmness.VALUES):
            return []
        sample, mask = self._sample, self._region.mask
        count, size = (
            int(np.count_nonzero(sample.wrong & mask)),
            self._region.size(sample.wrong.shape),
        )
        if sample.seen.state is not None:
            size = int(np.count_nonzero(sample.present & mask))
        only = "only" if count == sample.count else "almost only"
        share = "all" if count == size else f"{count:,} of the"
        text = f"the dump is wrong {only} in {self._region.words}: {share} {size:,} values there"
        return [Finding("region", text, self._region.parts[0].look_for, count)]

    def findings(self) -> list[Finding]:
        found = self._of_stream
        if not found:
            kinds: dict[str, Finding] = {}
            # Beside an account of nearly all the wrong values, a poorer one only distracts.
            for finding in self._accounted[:1] if self.is_explained else self._accounted:
                kinds.setdefault(finding.kind, finding)
            found = list(kinds.values())
            place = 0 if self._leads else 1
            found[place:place] = self._of_region()
        return [self._scoped(finding) for finding in found[:MOST_FINDINGS]]

    def _scoped(self, finding: Finding) -> Finding:
        sample = self._sample
        if finding.text.startswith("the wrong values") and not self._explains_most(finding):
            finding = replace(finding, text=f"some of {finding.text}")
        if sample.is_whole:
            return finding
        last, plane = sample.first + len(sample.golden) - 1, sample.subject.model.output.shape[1:]
        cases = f"case {last:,}" if last == sample.first else f"cases {sample.first:,}-{last:,}"
        for noun, part, size in zip(("rows", "columns"), sample.window or (), plane, strict=False):
            if part.stop - part.start < size:
                cases += f", {noun} {part.start:,}-{part.stop - 1:,}"
        note = f" (judged on {cases}, with {sample.count:,} wrong values)"
        return replace(finding, text=finding.text + note)


class LargeSurvey(Survey):
    """Where the dump is wrong is judged on whole cases, and what it holds there on a window."""

    def _accounts(self) -> Iterator[Account | Finding]:
        yield from values.unwritten(self._sample)
        yield from far_copies(self._sample)

    @cached_property
    def _window(self) -> Sample:
        return self._sample.around_errors(self._inside)

    @cached_property
    def _guessed(self) -> list[Account]:
        return list(self._guesses(self._window))

    @cached_property
    def _near(self) -> Survey | None:
        """Of the window, if there is anything left to say."""
        if self._of_stream or self.is_explained:
            return None
        return Survey(self._window, lambda _: self._guessed)

    @property
    def cause(self) -> Finding | None:
        """A fault of the catalogue in the region, where that is the same in every case."""
        region = self._region
        if not (region and self._near) or len(region.mask) > 1:
            return None
        window = self._window
        is_plain = _plainly(self._near._accounted) >= window.count
        if is_plain or not is_sure(window, region, window.count):
            return None
        for each in self._guessed:
            if each.holds_in and not window.seen.wrong(each.outputs).any():
                text, count = f"in {region.words}, and only there, {each.words}", window.count
                found = Finding(each.kind, text, each.look_for, count, each.fault, each.layer, True)
                return found if each.holds_in(region.mask) else None
        return None

    @property
    def is_settled(self) -> bool:
        return super().is_settled or bool(self._near and self._near.is_settled)

    def findings(self) -> list[Finding]:
        found = super().findings()
        kinds = {finding.kind for finding in found}
        near = [f for f in self._near.findings() if f.kind not in kinds] if self._near else []
        return ([*found, *near] if self._leads else [*near, *found])[:MOST_FINDINGS]


def survey(sample: Sample, guesses: Guesses) -> Survey:
    return LargeSurvey(sample, guesses) if sample.is_large else Survey(sample, guesses)
