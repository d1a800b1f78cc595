"""The combined values at which a node's stages reach given levels."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from refmodel.datapath import (
    Bounds,
    Chain,
    ForceBit,
    Interpolate,
    Limit,
    Scale,
    Stages,
    Table,
    carrier,
)
from refmodel.fixed import Array, Rounding


class Crossing(NamedTuple):
    """[row, channel]: two neighbouring sums. Both are out of reach where there is no crossing."""

    above: Array
    """Its value is at the level or above."""
    below: Array


class Crossings:
    """Arrays here have one entry a channel. A stage that wraps is taken to be absent."""

    def __init__(self, stages: Stages, sums: Bounds, channels: int) -> None:
        looks_up = [isinstance(stage, Table | Interpolate) for stage in stages]
        self.stages = stages[: looks_up.index(True)] if any(looks_up) else stages
        self._sums = sums.overall
        self.low, self.high = (np.broadcast_to(end.ravel(), channels) for end in sums[:2])
        self._dtype = np.promote_types(carrier(4 * sums.range.magnitude), np.int64)

    def chain(self, stop: int | None = None, rounding: Rounding | None = None) -> Chain:
        """The stages before `stop`. With `rounding`, the last of them rounds so."""
        stages = list(self.stages[:stop])
        if rounding and isinstance(stages[-1], Scale):
            stages[-1] = replace(stages[-1], rounding=rounding)
        wraps = [
            s
            for s in stages
            if isinstance(s, ForceBit) or (isinstance(s, Limit) and not s.cast.saturates)
        ]
        return Chain(tuple(stage for stage in stages if stage not in wraps), self._sums)

    @cached_property
    def whole(self) -> Chain:
        return self.chain()

    def levels(self, chain: Chain, sums: Array) -> Array:
        """At [row, channel] sums."""
        return chain(sums.astype(self._dtype)[..., None, None])[..., 0, 0].astype(object)

    def at(self, chain: Chain, levels: Array) -> Crossing:
        levels = levels + self.low * 0
        low, high = ((end + levels * 0).astype(self._dtype) for end in (self.low, self.high))
        falls = self.levels(chain, low) >= levels
        is_crossed = falls != (self.levels(chain, high) >= levels)
        wanted = (levels * is_crossed).astype(carrier(chain.result.range.magnitude + 1))
        far = high + 2
        for _ in range(int((high - low).max()).bit_length()):
            middle = (low + high) >> 1
            is_before = (chain(middle[..., None, None])[..., 0, 0] >= wanted) == falls
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        sides = (np.where(falls, low, high), np.where(falls, high, low))
        return Crossing(*(np.where(is_crossed, side, far).astype(object) for side in sides))

    @cached_property
    def live(self) -> tuple[Array, Array]:
        """The lowest and the highest sum between which the output follows the sum."""
        ends = self.levels(self.whole, np.array([self.low, self.high]))
        inner = self.at(self.whole, np.array([ends.min(axis=0) + 1, ends.max(axis=0)]))
        sums = np.array([*inner.above, *inner.below])
        is_flat = ends[0] == ends[1]
        return np.where(is_flat, self.low, sums.min(axis=0)), np.where(
            is_flat, self.low, sums.max(axis=0)
        )
