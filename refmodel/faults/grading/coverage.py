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
    Scope,
    cast_stages,
)
from refmodel.datapath.moves import PADDING
from refmodel.datapath.stages import last_limits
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

    def add(self, maps: Maps, combined: Array) -> None:
        node, hits, outputs = self._node, self._hits, maps[self._subject.name]
        self._ones |= int(np.bitwise_or.reduce(outputs, axis=None))
        self._zeros |= ~int(np.bitwise_and.reduce(outputs, axis=None))
        self._seen = Range.of(combined).joined(self._seen)
        hits["lowest sum"] += _count(combined == node.combine.bounds.range.low)
        hits["highest sum"] += _count(combined == node.combine.bounds.range.high)
        self._add_stages(combined, Scope(self._subject.arguments(maps)))
        hits["all-negative pool windows"] += _count(
            combined < self._subject.layer.source.zero_point
        )
        sum = node.combine
        if isinstance(sum, Reduce) and sum.inside.rule and self._can_recover:
            rule = sum.inside.rule
            type = replace(rule.type, signed=True, bits=sum.inside.partial.range.signed_bits + 1)
            roomy = replace(sum.accumulator, each=cast_stages(replace(rule, type=type), ""))
            unlimited = self._subject.combined(
                replace(node, combine=replace(sum, accumulator=roomy)), maps
            )
            hits["saturate, then recover"] += _count(unlimited.clip(*rule.range) != combined)
        if self._corners:
            gather, x = replace(node.gathers[0], edge=Edge.PADDING), maps[self._subject.sources[0]]
            at = Positions(np.arange(len(x)).reshape(-1, 1, 1), *self._corners)
            is_lively = gather.cells(x, at).values != self._subject.layer.source.zero_point
            hits["padded corners"] += _count(
                (is_lively & (gather.pixels(at) != PADDING)).any(axis=(0, 1, 2))
            )

    def _add_stages(self, combined: Array, scope: Scope) -> None:
        stages, source = self._node.stages, self._node.combine.bounds
        if self._scale is not None:
            before, scale = stages[: self._scale], stages[self._scale]
            assert isinstance(scale, Scale)
            ways = (
                replace(scale, rounding=mode) for mode in (Rounding.HALF_UP, Rounding.HALF_DOWN)
            )
            up, down = (Chain((*before, way), source)(combined, scope) for way in ways)
            self._hits["positive ties"] += _count((up != down) & (up > 0))
            self._hits["negative ties"] += _count((up != down) & (up <= 0))
        if self._limits:
            start, (low, high) = self._limits
            values = Chain(stages[:start], source)(combined, scope)
            self._hits["past the lower limit"] += _count(values < low)
            self._hits["past the upper limit"] += _count(values > high)

    @property
    def _can_recover(self) -> bool:
        assert isinstance(self._node.combine, Reduce)
        bounds = self._node.combine.inside
        if not (bounds.rule and bounds.rule.saturates and bounds.overflows):
            return False
        return bool(bounds.steps.low.min() < 0 < bounds.steps.high.max())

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
            found["saturate, then recover"] = self._can_recover, ""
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
