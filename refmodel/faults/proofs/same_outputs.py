"""When two nodes' last stages give the same outputs, for all that each channel can be given."""

from dataclasses import dataclass, field
from functools import cached_property
from math import gcd

import numpy as np

from refmodel.datapath import Bounds, Offset, Parameter, Stages
from refmodel.datapath.parts import alike
from refmodel.faults.proofs.search import Lattice, Patience, differences
from refmodel.faults.proofs.transfer import flat_values, one_channel
from refmodel.fixed import Array

_MOST_CHANNELS = 3  # that are named as ones in which a fault shows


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


class Endings:
    """Gathers, channel by channel, what the two rows of stages must be shown to agree on."""

    def __init__(
        self, stages: Stages, other: Stages, ours: Bounds, theirs: Bounds, patience: Patience
    ) -> None:
        self._stages, self._bounds = (stages, other), (ours, theirs)
        self._jobs: dict[tuple[object, ...], list[tuple[int, Lattice]]] = {}
        self._open: list[int] = []
        self._patience = patience
        self._are_constant, self._are_alike = False, alike(stages, other)
        parameters = (p for stage in (*stages, *other) for p in stage.parameters)
        self._is_per_channel = any(p.values.ndim > 1 and len(p.values) > 1 for p in parameters)

    def add(self, channel: int, lattice: Lattice | None, offset: int = 0) -> None:
        """The faulty value is the model's plus `offset` or, without a lattice, unrelated to it."""
        if lattice is None and self._constant[channel % len(self._constant)]:
            self._are_constant = True
        elif lattice is None:
            self._open.append(channel)
        elif (offset or not self._are_alike) and not self._open:
            own = [one_channel(s, channel)[1] for s in self._stages] if self._is_per_channel else []
            self._jobs.setdefault((offset, *own), []).append((channel, lattice))

    @cached_property
    def _constant(self) -> Array:
        (flat, ours), (other, theirs) = map(flat_values, self._stages, self._bounds)
        return np.asarray((flat & other & (ours == theirs)).all(axis=(0, 2, 3)))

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
                if sums is None or len(found.channels) > _MOST_CHANNELS:
                    return found
        if found.channels:
            return found
        if self._jobs:
            return Verdict(
                "every value that can occur before the output stage gives the same output"
            )
        lost = ", or is lost in an output that never changes" if self._are_constant else ""
        return Verdict(f"each sum is unchanged, as far as the output can show{lost}")

    def _search(self, channel: int, lattice: Lattice, offset: int) -> list[int] | None:
        ours, theirs = (one_channel(stages, channel)[0] for stages in self._stages)
        if offset:
            theirs = (Offset(Parameter.of(offset)), *theirs)
        return differences(ours, theirs, lattice, self._bounds[0].fraction, self._patience)
