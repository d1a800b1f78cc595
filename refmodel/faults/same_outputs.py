"""When two back ends give the same outputs, for all the sums that each channel can have."""

from dataclasses import dataclass, field
from functools import cached_property
from math import gcd

import numpy as np

from refmodel.faults.curves import Curve, Lattice, Search, one_channel, simplified
from refmodel.faults.datapath import Back
from refmodel.fixed import Array, Range
from refmodel.ranges import Bounds


@dataclass
class Verdict:
    reason: str | None = None
    """Why the fault is equivalent, if that is proved."""
    channels: list[int] = field(default_factory=list)
    """Those for which it is not."""
    sums: list[tuple[int, int]] = field(default_factory=list)
    """Channels and sums at which the outputs differ."""
    window: list[Array] | None = None
    """For each input, the [channel, i, j] of a window at which they differ."""


class BackPair:
    """Gathers, channel by channel, what the two back ends must be shown to agree on."""

    def __init__(self, back: Back, other: Back, ours: Bounds, theirs: Bounds) -> None:
        self._backs, self._bounds = (back, other), (ours, theirs)
        self._jobs: dict[tuple[object, ...], list[tuple[int, Lattice]]] = {}
        self._open: list[int] = []
        self._are_constant = False

    def add(self, channel: int, lattice: Lattice | None, offset: int = 0) -> None:
        """The faulty sum is the model's plus `offset` or, without a lattice, unrelated to it."""
        if lattice is None and self._constant[channel % len(self._constant)]:
            self._are_constant = True
        elif lattice is None:
            self._open.append(channel)
        elif offset or self._backs[0] is not self._backs[1]:
            stages = [one_channel(back, channel).stage for back in self._backs]
            own = ((s.multiplier.item(), s.shift.item(), s.bias.item()) for s in stages if s)
            self._jobs.setdefault((offset, *own), []).append((channel, lattice))

    @cached_property
    def _constant(self) -> Array:
        flat, outputs = np.array(True), []
        for back, bounds in zip(self._backs, self._bounds, strict=True):
            curve = Curve(back, bounds.fraction, bounds.range)
            flat = flat & curve.is_flat(bounds.low[None], bounds.high[None])
            outputs.append(curve.at(bounds.low[None]).output)
        return np.ravel(flat & (outputs[0] == outputs[1]))

    def verdict(self) -> Verdict:
        found = Verdict(channels=self._open)
        for (offset, *_), members in self._jobs.items() if not self._open else ():
            assert isinstance(offset, int)
            lows, highs, steps = zip(*(lattice for _, lattice in members), strict=True)
            merged = Lattice(min(lows), max(highs), gcd(*steps, *(low - lows[0] for low in lows)))
            if len(members) > 1 and self._search(members[0][0], merged, offset) == []:
                continue
            # The widest lattice comes first, since its sums are the easiest to reach.
            lattices = {lattice: channel for channel, lattice in members}
            for lattice in sorted(lattices, key=lambda each: each.low - each.high):
                sums = self._search(lattices[lattice], lattice, offset)
                if sums != []:
                    found.channels.append(lattices[lattice])
                    found.sums += [(lattices[lattice], sum) for sum in sums or ()]
                if sums is None or len(found.channels) > 3:
                    return found
        if found.channels:
            return found
        if self._jobs:
            return Verdict(
                f"every value before rounding ({self._bounds[0].range}) gives the same output"
            )
        lost = ", or is lost in an output that never changes" * self._are_constant
        return Verdict(f"each sum is unchanged, as far as the output can show{lost}")

    def _search(self, channel: int, lattice: Lattice, offset: int) -> list[int] | None:
        sums, fraction = Range(lattice.low, lattice.high), self._bounds[0].fraction
        ours, theirs = (
            Curve(
                simplified(one_channel(back, channel), fraction, sums.moved(by)), fraction, sums, by
            )
            for back, by in zip(self._backs, (0, offset), strict=True)
        )
        return Search(ours, theirs, lattice).run()
