"""A layer's partial sums: what its accumulators hold after each pass of one tap loop."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from math import prod
from typing import Any, Self

import numpy as np

from refmodel import limits
from refmodel.datapath import Reduce
from refmodel.engine.partials import PartialSums
from refmodel.errors import InputError, located
from refmodel.fixed import Array, MapSpec, NumberType
from refmodel.layers.base import Layer
from refmodel.layers.loops import END_OF_PASS, outer_loops
from refmodel.order import MAP_AXES, TAP_AXES, Order, Term

PARTIAL_AXES = ("pass", *MAP_AXES)
SUFFIX = ".partials"


def place(at: Sequence[int]) -> str:
    """In a map, or among partial sums."""
    names = ("pass", "channel", "row", "column")[-len(at) :]
    return ", ".join(f"{name} {number}" for name, number in zip(names, at, strict=True))


def has_sums(layer: Layer[Any]) -> bool:
    return layer.sum is not None and layer.nest is not None and hasattr(layer, "adders")


@dataclass(frozen=True, eq=False)
class Partials:
    """Each value is from before any spill. A pass whose slots are all empty is not counted."""

    layer: Layer[Any]
    loops: int
    """How many tap loops, from the outermost, count the passes."""

    @classmethod
    def of(cls, layer: Layer[Any], loop: str) -> Self:
        if not has_sums(layer):
            raise InputError(f"{layer.name} has no accumulator; choose a conv, dense or pool layer")
        assert layer.nest
        with located(layer.name):
            found = cls(layer, outer_loops(layer.nest, loop))
            if found.loops > found.sum.outer_loops:
                raise InputError(
                    f"{loop} is inside the accumulator's step; "
                    "name a loop outside unroll and levels"
                )
        return found

    @property
    def name(self) -> str:
        return self.layer.name + SUFFIX

    @property
    def sum(self) -> Reduce:
        assert self.layer.sum
        return self.layer.sum

    @property
    def loop(self) -> Term:
        return self.sum.taps.terms[self.loops - 1]

    @cached_property
    def _numbers(self) -> Array:
        """Of each pass, among all the values of the loops' counters."""
        return np.unique(self.sum.passes(self.loops))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._numbers), *self.sum.outputs.shape

    @cached_property
    def spec(self) -> MapSpec:
        """Of one pass. The type is the accumulator's, or else the narrowest that is safe."""
        bounds, (depth, rows, columns) = self.sum.inside, self.sum.outputs.shape
        type = NumberType(True, bounds.partial.range.signed_bits, bounds.fraction)
        if bounds.rule and (bounds.overflows or bounds.rule.type.bits <= limits.STORED_BITS):
            type = bounds.rule.type
        return MapSpec((depth, rows, columns), type)

    def counters(self, number: int) -> dict[str, int]:
        """Where the loops stand in one pass."""
        at = np.unravel_index(self._numbers[number], self.sum.loops.extents[: self.loops])
        return {str(term): int(n) for term, n in zip(self.sum.taps.terms, at, strict=False)}

    @property
    def loop_layout(self) -> Order:
        """The order in which the loop nest produces the sums."""
        assert self.layer.nest
        extents = dict(zip(self.sum.taps.terms[: self.loops], self.sum.loops.extents, strict=False))
        nest = [t for t in self.layer.nest.terms if t in extents or t.axis not in TAP_AXES]
        terms, left = list[Term](), prod(extents.values())
        for counts_passes, run in groupby(nest, extents.__contains__):
            if not counts_passes:
                terms += run
                continue
            size, is_first = prod(extents[t] for t in run), all(t.axis != "pass" for t in terms)
            left //= size
            terms.append(Term("pass", left, None if is_first else size))
        is_split = sum(term.axis == "pass" for term in terms) > 1
        if is_split and self._numbers[-1] >= len(self._numbers):
            raise InputError(
                "its loops skip passes in an order that no layout can follow; "
                "give one, such as --layout partials=pass,channel,height,width"
            )
        text = ",".join(map(str, terms)).replace("depth", "channel")
        return Order.layout(text, PARTIAL_AXES, self.shape)

    @cached_property
    def _engine(self) -> PartialSums:
        return PartialSums(self.sum, self.loops)

    def run(self, maps: Mapping[str, Array]) -> Array:
        """A batch of cases by the fast engine."""
        arguments = {own: maps[name] for own, name in self.layer.wiring.items()}
        with located(self.name):
            sums = self._engine.whole(self.layer.datapath[0].gathers, arguments)
        return sums.astype(self.spec.type.dtype, order="C")

    @cached_property
    def watched(self) -> Layer[Any]:
        """The layer, with a step in its literal model at the end of each pass."""
        layer: Any = copy(self.layer)
        vars(layer)["adders"] = replace(layer.adders, watched_loops=self.loops)
        return layer  # type: ignore[no-any-return]

    def literal(self, maps: Mapping[str, Array], case: int, at: Sequence[int]) -> int:
        """One value of one case of a batch, by the literal model."""
        number, *index = at
        steps = self.watched.literal_steps(maps, case, index)
        ends = (step for step in steps if step.what.startswith(END_OF_PASS))
        return int(next(islice(ends, number, None)).value)
