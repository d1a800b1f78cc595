"""Which corners of a node's arithmetic a set reaches."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

import numpy as np

from refmodel.datapath import (
    Bounds,
    Chain,
    Edge,
    Largest,
    Positions,
    Reduce,
    Scale,
    cast_stages,
)
from refmodel.datapath.moves import PADDING
from refmodel.datapath.stages import last_limits
from refmodel.faults.grading.bands import Band
from refmodel.faults.proofs.roundings import TIE, dropped_quarters
from refmodel.faults.proofs.transfer import is_fixed
from refmodel.faults.subject import Subject
from refmodel.fixed import Array, Range, Rounding, Scaling
from refmodel.network import Maps


@dataclass(frozen=True)
class Point:
    layer: str
    point: str
    hits: int
    reachable: bool
    """False if no input can reach it."""
    detail: str = ""

    @property
    def status(self) -> str:
        if not self.reachable:
            return "cannot occur"
        return "; ".join(filter(None, ("" if self.hits else "NOT REACHED", self.detail)))


class Coverage:
    """Counts over the batches of one node."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._node = subject, subject.model
        self._hits = Counter[str]()
        self._seen: Range | None = None
        self._ones, self._zeros = 0, 0
        stages = self._node.stages
        self._limits = last_limits(stages)
        scales = [n for n, stage in enumerate(stages) if isinstance(stage, Scale) and stage.table]
        self._scale = scales[-1] if scales else None
        """The number of the last stage that rounds."""

    def add_band(self, band: Band) -> None:
        node, hits, combined = self._node, self._hits, band.combined
        seen, bounds = Range.of(combined), node.combine.bounds.range
        self._seen = seen.joined(self._seen)
        for name, end in (("lowest sum", bounds.low), ("highest sum", bounds.high)):
            hits[name] += _count(combined == end) if end in seen else 0
        if isinstance(node.combine, Largest):
            zero = self._subject.layer.source.zero_point
            hits["all-negative pool windows"] += _count(combined < zero)
        if self._ties:
            up, down = (chain(combined, band.scope) for chain in self._ties)
            ties = up[up != down]
            hits["positive ties"] += _count(ties > 0)
            hits["negative ties"] += _count(ties <= 0)
        if self._limits:
            values, (low, high) = self._before_limits(combined, band.scope), self._limits[1]
            hits["past the lower limit"] += _count(values < low)
            hits["past the upper limit"] += _count(values > high)
        if self._roomy:
            assert isinstance(node.combine, Reduce) and node.combine.inside.rule
            limited = band.of(self._roomy).clip(*node.combine.inside.rule.range)
            hits["saturate, then recover"] += _count(limited != combined)

    def add_batch(self, maps: Maps) -> None:
        node, hits, outputs = self._node, self._hits, maps[self._subject.name]
        self._ones |= int(np.bitwise_or.reduce(outputs, axis=None))
        self._zeros |= ~int(np.bitwise_and.reduce(outputs, axis=None))
        if self._corners:
            gather, x = replace(node.gathers[0], edge=Edge.PADDING), maps[self._subject.sources[0]]
            at = Positions(np.arange(len(x)).reshape(-1, 1, 1), *self._corners)
            is_lively = gather.cells(x, at).values != self._subject.layer.source.zero_point
            hits["padded corners"] += _count(
                (is_lively & (gather.pixels(at) != PADDING)).any(axis=(0, 1, 2))
            )

    @cached_property
    def _ties(self) -> list[Chain]:
        """The stages up to the last rounding, with ties going up and with ties going down."""
        if self._scale is None:
            return []
        *before, scale = self._node.stages[: self._scale + 1]
        assert isinstance(scale, Scale)
        ways = (replace(scale, rounding=mode) for mode in (Rounding.HALF_UP, Rounding.HALF_DOWN))
        return [Chain((*before, way), self._node.combine.bounds) for way in ways]

    @cached_property
    def _before_limits(self) -> Chain:
        assert self._limits
        return Chain(self._node.stages[: self._limits[0]], self._node.combine.bounds)

    @cached_property
    def _roomy(self) -> Reduce | None:
        """The sum with room to spare, if it can saturate and then recover."""
        sum = self._node.combine
        if not isinstance(sum, Reduce):
            return None
        bounds, rule = sum.inside, sum.inside.rule
        if not (rule and rule.saturates and bounds.overflows):
            return None
        if not bounds.steps.low.min() < 0 < bounds.steps.high.max():
            return None
        type = replace(rule.type, signed=True, bits=bounds.partial.range.signed_bits + 1)
        each = cast_stages(replace(rule, type=type), "")
        return replace(sum, accumulator=replace(sum.accumulator, each=each))

    @cached_property
    def _corners(self) -> tuple[Array, Array] | None:
        """The corner windows that reach outside the map."""
        gather = replace(self._node.gathers[0], edge=Edge.PADDING)
        rows, columns = gather.slides.outputs
        corners = sorted({(r, c) for r in (0, rows - 1) for c in (0, columns - 1)})
        padded = [at for at in corners if (gather.pixels(Positions.single(*at)) == PADDING).any()]
        if not padded:
            return None
        row_numbers, column_numbers = np.array(padded).T.reshape(2, 1, -1, 1)
        return row_numbers, column_numbers

    def points(self) -> list[Point]:
        node, layer, found = self._node, self._subject.layer, dict[str, tuple[bool, str]]()
        if self._subject.name != layer.name:
            return []  # the nodes inside a layer are graded by their faults alone
        sums = node.combine.bounds.range
        if self._scale is not None:
            scale, given = node.stages[self._scale], node.chain.bounds[self._scale]
            assert isinstance(scale, Scale)
            products = (given.times(scale.multiplier.bounds) if scale.multiplier else given).range
            has_ties = _has_ties(scale, given)
            found["positive ties"] = has_ties and products.high > 0, ""
            found["negative ties"] = has_ties and products.low < 0, ""
        if self._limits:
            start, (low, high) = self._limits
            reach = self._reach(start)
            found["past the lower limit"] = reach.low < low, f"of {low}"
            found["past the upper limit"] = reach.high > high, f"of {high}"
        if isinstance(node.combine, Reduce) and self._seen:
            found["lowest sum"] = True, f"reached {self._seen.low} of {sums.low}"
            found["highest sum"] = True, f"reached {self._seen.high} of {sums.high}"
            found["saturate, then recover"] = self._roomy is not None, ""
        if isinstance(node.combine, Largest) and node.combine.gives == "value":
            found["all-negative pool windows"] = sums.low < layer.source.zero_point, ""
        if self._corners:
            found["padded corners"] = True, ""
        points = [
            Point(layer.name, name, self._hits[name], bool(can or self._hits[name]), detail)
            for name, (can, detail) in found.items()
        ]
        bits = range(layer.output.type.bits)
        still = [bit for bit in bits if not (self._ones & self._zeros) >> bit & 1]
        detail = f"never toggle: {', '.join(map(str, still))}" if still else f"all {len(bits)}"
        return [
            *points,
            Point(layer.name, "output bits that toggle", len(bits) - len(still), True, detail),
        ]

    def _reach(self, stop: int) -> Range:
        """What the stages before this one can give. An average stays within its values."""
        node, stages = self._node, list(self._node.stages[:stop])
        for n, stage in enumerate(stages):
            if isinstance(stage, Scale) and stage.divisor:
                stages[n] = replace(stage, divisor=None)
                return Chain(tuple(stages), node.combine.operands[0].chain.result).result.range
        return node.chain.bounds[stop].range


def _has_ties(scale: Scale, given: Bounds) -> bool:
    if scale.scaling is not Scaling.ONCE or not is_fixed((scale,)):
        return scale.can_round(given.fraction)
    pairs = set(
        zip(*map(np.ravel, np.broadcast_arrays(*scale.factor(given.fraction))), strict=True)
    )
    return any(
        TIE in dropped_quarters(0, times, over)
        and over // gcd(times, over) <= 2 * given.range.magnitude
        for times, over in pairs
    )


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))
