"""Sums of products, in nested levels."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from refmodel.datapath.bounds import Bounds
from refmodel.datapath.nodes import OverTaps
from refmodel.datapath.parts import Part
from refmodel.datapath.stage import Parameter, Stages
from refmodel.datapath.stages import as_cast
from refmodel.datapath.sum_bounds import SumBounds
from refmodel.fixed import Array, Cast
from refmodel.order import Order


@dataclass(frozen=True, eq=False)
class Level(Part):
    """Adds up what the next inner level gives, over some of the tap loops."""

    loops: int = 0
    """How many loops it takes. The accumulator takes all that are left."""
    each: Stages = ()
    """After every adder: a cast, or nothing."""
    is_tree: bool = False
    """Neighbours are added in pairs, with zeros to fill a power of two. Else it is a chain."""
    after: Stages = ()
    """For the finished sum."""

    @cached_property
    def cast(self) -> Cast | None:
        cast = as_cast(self.each)
        assert cast or not self.each, "an adder's stages must be a cast"
        return cast

    @property
    def is_exact(self) -> bool:
        return not (self.each or self.after)


@dataclass(frozen=True, eq=False)
class Spill(Part):
    """Whenever one of the outer tap loops steps, the accumulator is stored and read back."""

    loops: int
    stages: Stages
    """A cast, no finer than the accumulator."""

    @property
    def fraction(self) -> int:
        cast = as_cast(self.stages)
        assert cast, "a spill's stages must be a cast"
        return cast.type.fraction


@dataclass(frozen=True, eq=False)
class Reduce(OverTaps):
    """For each window and filter, the sum of cell times weight."""

    weights: Parameter
    """[depth, channel, i, j]"""
    term: Stages = ()
    """For each product."""
    levels: tuple[Level, ...] = ()
    """Between the products and the accumulator, the innermost first."""
    accumulator: Level = Level()
    """A chain, in the order of the loops. It skips a step whose slots are all empty."""
    spill: Spill | None = None
    bias: Parameter | None = None
    bias_is_last: bool = False

    @cached_property
    def loops(self) -> Order:
        """Slots that are always empty make no difference to an exact adder, and are left out."""
        is_exact = all(level.is_exact for level in self.levels)
        return self.taps.trimmed() if is_exact else self.taps

    @property
    def outer_loops(self) -> int:
        """How many of the tap loops the accumulator takes."""
        return len(self.taps.terms) - sum(level.loops for level in self.levels)

    @cached_property
    def widths(self) -> list[int]:
        """How many values each of `levels` adds."""
        extents, found = list(self.loops.extents), []
        for level in self.levels:
            found.append(prod(extents[len(extents) - level.loops :]))
            del extents[len(extents) - level.loops :]
        return found

    @cached_property
    def _step_slots(self) -> Array:
        return np.flatnonzero((self.loops.elements.reshape(-1, prod(self.widths)) >= 0).any(axis=1))

    @cached_property
    def steps(self) -> Array:
        """The taps that each step of the accumulator adds, as [step, slot]; -1 is an empty slot."""
        taps: Array = self.loops.elements.reshape(-1, prod(self.widths))[self._step_slots]
        return taps

    @cached_property
    def step_of(self) -> Array:
        """The number of the step that adds each tap."""
        numbers = np.empty(prod(self.taps.shape) + 1, np.int64)
        numbers[self.steps] = np.arange(len(self.steps))[:, None]
        return numbers[:-1]

    def passes(self, loops: int) -> Array:
        """For each step, the number of the pass of these outer loops that it belongs to."""
        steps_a_pass = prod(self.loops.extents[loops:]) // prod(self.widths)
        return self._step_slots // steps_a_pass

    def steps_by_pass(self, loops: int) -> Array:
        """The steps of each such pass that has any, as [pass, turn]; -1 fills a short one."""
        _, firsts, counts = np.unique(self.passes(loops), return_index=True, return_counts=True)
        turns = np.arange(counts.max())
        return np.where(turns < counts[:, None], firsts[:, None] + turns, -1)

    @cached_property
    def spills_before(self) -> Array:
        """For each step, whether the accumulator has just been spilled."""
        if self.spill is None:
            return np.zeros(len(self.steps), bool)
        return np.diff(self.passes(self.spill.loops), prepend=0) > 0

    @cached_property
    def matrix(self) -> Array:
        """Fixed weights, as [depth, tap]."""
        return self.weights.as_int64.reshape(self.depth, -1)

    @cached_property
    def product(self) -> Cast | None:
        """The stages of `term`, if they are a cast."""
        return as_cast(self.term)

    @property
    def is_plain(self) -> bool:
        """Whether it has at most a product cast, an exact adder tree and an accumulator."""
        has_more = self.spill or self.accumulator.after or (self.term and not self.product)
        return not has_more and all(level.is_exact for level in self.levels)

    @cached_property
    def inside(self) -> SumBounds:
        return SumBounds(self)

    @cached_property
    def bounds(self) -> Bounds:
        return self.inside.result
