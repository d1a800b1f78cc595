"""When two nodes' last stages give the same outputs, for all that each channel can be given."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Bounds, Offset, Parameter, Stages, per_channel
from refmodel.datapath.parts import alike
from refmodel.faults.channels import of_channel, rows_by_channel
from refmodel.faults.proofs.search import Lattice, Patience, agreeing, differences
from refmodel.faults.proofs.transfer import flat_values
from refmodel.fixed import Array

_FEW_SEARCHES = 2  # with more, it pays to look at all the channels together first


@dataclass
class Verdict:
    reason: str | None = None
    """Why the fault cannot show, if that is proved."""
    channels: list[int] = field(default_factory=list)
    """Those for which it is not."""
    sums: list[tuple[int, int]] = field(default_factory=list)
    """Channels and combined values at which the outputs differ."""
    window: list[Array] | None = None
    """For each operand, the [channel, i, j] of a window at which they differ."""


class Side(NamedTuple):
    """A row of stages, and the bounds of what it is given."""

    stages: Stages
    given: Bounds


class Related(NamedTuple):
    """The channels in which the faulty value is the model's plus an offset.

    Each array has an entry for every channel. The last three make the lattice of the model's value.
    """

    holds: Array
    offset: Array
    low: Array
    high: Array
    step: Array


class Endings:
    """The model's last stages and the faulty ones."""

    def __init__(self, ours: Side, theirs: Side, patience: Patience, most_channels: int) -> None:
        """The search ends once it has found differences in `most_channels` channels."""
        self._ours, self._theirs, self._fraction = ours, theirs, ours.given.fraction
        self._patience, self._most_channels = patience, most_channels

    def verdict(self, unrelated: Array, related: Related | None = None) -> Verdict:
        """A channel that is in neither mask is known to give the same outputs."""
        if unrelated.any() and (is_open := unrelated & ~self._constant).any():
            return Verdict(channels=np.flatnonzero(is_open).tolist())
        if related is not None:
            differ = not alike(self._ours.stages, self._theirs.stages)
            wanted = related.holds & ((related.offset != 0) | differ)
            if wanted.any():
                return self._searched(related._replace(holds=wanted))
        lost = ", or is lost in an output that never changes" if unrelated.any() else ""
        return Verdict(f"each sum is unchanged, as far as the output can show{lost}")

    @cached_property
    def _constant(self) -> Array:
        (flat, ours), (other, theirs) = flat_values(*self._ours), flat_values(*self._theirs)
        return np.asarray((flat & other & (ours == theirs)).all(axis=(0, 2, 3)))

    def _searched(self, related: Related) -> Verdict:
        found = Verdict()
        for channel, sums in self._searches(related):
            found.channels.append(channel)
            found.sums += [(channel, sum) for sum in sums or ()]
            if sums is None or len(found.channels) == self._most_channels:
                break
        if found.channels:
            return found
        return Verdict("every value that can occur before the output stage gives the same output")

    def _searches(self, related: Related) -> Iterator[tuple[int, list[int] | None]]:
        """The channels in which the two may differ, each with the sums found to show it."""
        jobs, is_settled = self._jobs(related), np.zeros(len(related.holds), bool)
        if sum(map(len, jobs)) > _FEW_SEARCHES:
            given = Bounds(per_channel(related.low), per_channel(related.high), self._fraction)
            is_settled = agreeing(self._ours.stages, self._theirs.stages, given)
            is_settled = is_settled & (related.offset == 0)
        for job in jobs:
            channels = {lattice: c for lattice, c in job.items() if not is_settled[c]}
            first = next(iter(job.values()))
            offset = related.offset[first]
            if len(channels) > 1 and self._search(first, _merged(list(channels)), offset) == []:
                continue
            # The widest lattice comes first, since its sums are the easiest to reach.
            for lattice in sorted(channels, key=lambda each: each.low - each.high):
                if (sums := self._search(first, lattice, offset)) != []:
                    yield channels[lattice], sums

    def _jobs(self, related: Related) -> list[dict[Lattice, int]]:
        """For each set of constants and offset: the lattices that meet it, each with a channel."""
        constants = rows_by_channel((*self._ours.stages, *self._theirs.stages), len(related.holds))
        jobs: dict[object, dict[Lattice, int]] = defaultdict(dict)
        for channel, (holds, offset, *lattice) in enumerate(zip(*related, strict=True)):
            if holds:
                jobs[offset, constants[channel]][Lattice(*lattice)] = channel
        return list(jobs.values())

    def _search(self, channel: int, lattice: Lattice, offset: int) -> list[int] | None:
        ours, theirs = (of_channel(side.stages, channel) for side in (self._ours, self._theirs))
        if offset:
            theirs = (Offset(Parameter.of(offset)), *theirs)
        return differences(ours, theirs, lattice, self._fraction, self._patience)


def _merged(lattices: list[Lattice]) -> Lattice:
    lows, highs, steps = zip(*lattices, strict=True)
    return Lattice(min(lows), max(highs), gcd(*steps, *(low - lows[0] for low in lows)))
