"""Which corners of a layer's arithmetic a set reaches."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refmodel import ranges
from refmodel.faults.curves import dropped_quarters
from refmodel.faults.datapath import PADDING, Positions, address
from refmodel.faults.fault import Subject
from refmodel.fixed import Array, Range, Rounding, Scaling
from refmodel.primitives import WindowMac, WindowMax
from refmodel.ranges import MacBounds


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
        state = "" if self.hits else "NOT REACHED" if self.reachable else "cannot occur"
        return "; ".join(filter(None, (state, self.detail * self.reachable)))


class Coverage:
    """Counts over the batches of one layer."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._model = subject, subject.model
        self._hits = Counter[str]()
        self._seen: Range | None = None
        self._ones, self._zeros = 0, 0

    def add(self, inputs: list[Array], outputs: Array) -> None:
        model, hits = self._model, self._hits
        at, sums = model.everywhere(inputs), model.whole_sums(inputs)
        self._ones |= int(np.bitwise_or.reduce(outputs, axis=None))
        self._zeros |= ~int(np.bitwise_and.reduce(outputs, axis=None))
        self._seen = Range.of(sums).joined(self._seen)
        hits["lowest sum"] += _count(sums == model.core.bounds.range.low)
        hits["highest sum"] += _count(sums == model.core.bounds.range.high)
        if model.back.stage:
            self._add_stage(sums, at)
        op = model.core.op
        if isinstance(op, WindowMax):
            hits["all-negative pool windows"] += _count(sums < op.source.zero_point)
        if isinstance(op, WindowMac) and op.accumulator and self._can_recover:
            roomy = replace(op.accumulator.type, signed=True, bits=MacBounds(op).safe_bits + 1)
            unlimited = model.with_op(accumulator=replace(op.accumulator, type=roomy)).whole_sums(
                inputs
            )
            hits["saturate, then recover"] += _count(unlimited.clip(*op.accumulator.range) != sums)
        if self._corners:
            cells = model.feed.cells(inputs, Positions(at.case, *self._corners))[0]
            inside = model.feed.places(Positions(at.case, *self._corners)) != PADDING
            hits["padded corners"] += _count(
                ((cells != model.feed.idle) & inside).any(axis=(0, 1, 2))
            )

    def _add_stage(self, sums: Array, at: Positions) -> None:
        stage, fraction = self._model.stage, self._model.core.bounds.fraction

        def rounded(mode: Rounding) -> Array:
            back = self._model.with_stage(cast=replace(stage.cast, rounding=mode)).back
            return back.at(at).ready(Range.of(sums), fraction).rounded(sums)

        up = rounded(Rounding.HALF_UP)
        is_tie = up != rounded(Rounding.HALF_DOWN)
        self._hits["positive ties"] += _count(is_tie & (up > 0))
        self._hits["negative ties"] += _count(is_tie & (up <= 0))
        values = rounded(stage.cast.rounding)
        values = values + (stage.bias + stage.zero_point).astype(values.dtype)
        self._hits["past the lower limit"] += _count(values < stage.limits.low)
        self._hits["past the upper limit"] += _count(values > stage.limits.high)

    @property
    def _can_recover(self) -> bool:
        bounds, rule = MacBounds(self._model.mac), self._model.mac.accumulator
        has_both_signs = bounds.steps.low.min() < 0 < bounds.steps.high.max()
        return bool(rule and rule.saturates and bounds.overflows and has_both_signs)

    @cached_property
    def _corners(self) -> tuple[Array, Array] | None:
        """The corner windows that reach outside the map."""
        feed, size = self._model.feed, self._subject.layer.source.shape[1:]
        corners = {(r, c) for r in (0, len(feed.rows) - 1) for c in (0, len(feed.columns) - 1)}
        padded = [
            (r, c)
            for r, c in sorted(corners)
            if (address(size, False, feed.rows[r, :, None], feed.columns[c]) == PADDING).any()
        ]
        rows, columns = np.array(padded, int).reshape(-1, 2).T.reshape(2, 1, -1, 1)
        return (rows, columns) if padded else None

    def points(self) -> list[Point]:
        model, layer, op = self._model, self._subject.layer, self._model.core.op
        sums, found = model.core.bounds, dict[str, tuple[bool, str]]()
        if stage := model.back.stage:
            reach = ranges.offset(stage, sums).range
            if stage.divisor is not None:  # an average stays within its values
                values = ranges.Bounds.of(layer.source)
                reach = ranges.offset(
                    replace(stage, divisor=None, subtract=model.feed.idle), values
                ).range
            ties = self._has_ties()
            found["positive ties"] = ties and sums.range.high > stage.subtract, ""
            found["negative ties"] = ties and sums.range.low < stage.subtract, ""
            low, high = stage.limits
            found["past the lower limit"] = reach.low < low, f"of {low}"
            found["past the upper limit"] = reach.high > high, f"of {high}"
        if isinstance(op, WindowMac) and self._seen:
            found["lowest sum"] = True, f"reached {self._seen.low} of {sums.range.low}"
            found["highest sum"] = True, f"reached {self._seen.high} of {sums.range.high}"
            found["saturate, then recover"] = self._can_recover, ""
        if isinstance(op, WindowMax):
            found["all-negative pool windows"] = sums.range.low < op.source.zero_point, ""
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

    def _has_ties(self) -> bool:
        stage, sums = self._model.stage, self._model.core.bounds
        multipliers, shifts = np.broadcast_arrays(*stage.factor(sums.fraction))
        divisors: list[Any] = [1] if stage.divisor is None else np.unique(stage.divisor).tolist()
        if stage.scaling is not Scaling.ONCE:
            return bool(shifts.any())
        size = sums.range.moved(-stage.subtract).magnitude
        return any(
            2 in dropped_quarters(0, m, d << s)
            and (d << s) // np.gcd(m, d << s, dtype=object) <= 2 * size
            for m, s in set(zip(multipliers.flat, shifts.flat, strict=True))
            for d in divisors
        )


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))
