"""Sums that round or saturate on the way, as nested Scans."""

from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Reduce
from refmodel.export.onnx import moves, stages
from refmodel.export.onnx.graph import EXACT_IN_DOUBLE, Value
from refmodel.fixed import Array, Cast, Range
from refmodel.shapes import Window


class _Adder(NamedTuple):
    """One Scan. A tree is a row of these, each adding two values and casting their sum."""

    width: int
    level: int
    is_rank: bool


class StepByStep:
    """Its sums are tensors of [case, depth, 1, position]."""

    def __init__(self, sum: Reduce, window: Window, x: Value) -> None:
        self._sum, self._bounds, self._graph, self._window = sum, sum.inside, x.graph, window
        self._adders: list[_Adder] = []
        """The outermost first."""
        slots = sum.steps
        for n, (level, width) in reversed(
            list(enumerate(zip(sum.levels, sum.widths, strict=True)))
        ):
            slots = slots.reshape(*slots.shape[:-1], width, -1)
            if not (level.is_tree and level.cast):
                self._adders.append(_Adder(width, n, False))
                continue
            ranks = max((width - 1).bit_length(), 1)
            self._adders += [_Adder(2, n, True)] * ranks
            spare = [(0, 0)] * (slots.ndim - 2) + [(0, 2**ranks - width), (0, 0)]
            slots = np.pad(slots, spare, constant_values=-2)  # these are no slots of inner levels
        self._slots = slots.reshape(len(slots), *(adder.width for adder in self._adders))

        groups, positions = sum.groups, prod(window.outputs)
        if self._bounds.largest_product <= EXACT_IN_DOUBLE.high:
            x = x.in_doubles()
        taps = moves.all_cells(x, window)
        taps = taps.moved("Reshape", [-1, groups, prod(sum.taps.shape), 1, positions])
        self._taps = taps.moved("Transpose", perm=[2, 0, 1, 3, 4])
        by_filter = self._graph.integers(np.zeros((groups, sum.depth // groups, 1), np.int64))
        self._zeros = self._by_depth(self._taps.moved("Gather", np.array(0)) * by_filter)
        self._held = self._bounds.register.joined(Range(0, 0))

    def _by_depth(self, values: Value) -> Value:
        return values.moved("Reshape", [-1, self._sum.depth, 1, prod(self._window.outputs)])

    def total(self) -> Value:
        last = self._graph.scan(self._start(), self._by_step(), self._step)
        total = self._add_bias(last, last=True).narrowed()
        return total.moved("Reshape", [-1, self._sum.depth, *self._window.outputs])

    def passes(self, steps: Array) -> Value:
        """After each row of these steps, in which -1 is no step."""
        graph = self._graph

        def step(total: Value, is_filler: Value, *slots: Value) -> Value:
            return self._step(total, *slots).where(is_filler.compared("Equal", 1), total)

        def one_pass(total: Value, *rows: Value) -> Value:
            return graph.scan(total, rows, step)

        fillers = graph.integers((steps < 0).astype(np.int64))
        by_pass = [each.moved("Gather", np.maximum(steps, 0)) for each in self._by_step()]
        sums = graph.scan(self._start(), [fillers, *by_pass], one_pass, keeps_all=True).narrowed()
        sums = sums.moved("Reshape", [len(steps), -1, self._sum.depth, *self._window.outputs])
        return sums.moved("Transpose", perm=[1, 0, 2, 3, 4])

    def _start(self) -> Value:
        return self._add_bias(self._zeros, last=False).within(self._held).in_doubles()

    def _by_step(self) -> list[Value]:
        return [self._graph.integers(self._sum.spills_before.astype(np.int64)), *self._scanned()]

    def _step(self, total: Value, spills: Value, *slots: Value) -> Value:
        sum, bounds = self._sum, self._bounds
        if sum.spill and bounds.spills:
            stored = stages.through(sum.spill.stages, total, bounds.fraction)
            stored *= 2 ** (bounds.fraction - sum.spill.fraction)
            total = total.where(spills.compared("Equal", 1), stored)
            total = total.within(self._held.joined(stored.range))
        return self._accumulate(total, *self._inner(0, *slots))

    def _add_bias(self, total: Value, last: bool) -> Value:
        if self._sum.bias is None or self._sum.bias_is_last != last:
            return total
        bias = stages.operand(self._graph, self._sum.bias)
        bias = bias if isinstance(bias, Value) else self._graph.integers(bias)
        return self._accumulate(total, bias, self._sum.bias.point)

    def _accumulate(self, total: Value, term: Value, fraction: int) -> Value:
        bounds = self._bounds
        dropped = fraction - bounds.fraction
        return _added(total, term, dropped, bounds.rule, bounds.overflows, self._held)

    def _scanned(self) -> list[Value]:
        """For each slot: its cells, its weights, and 1 if used, 0 if empty, -1 if only a filler."""
        sum, slots = self._sum, self._slots
        weights, taps = stages.operand(self._graph, sum.weights), np.maximum(slots, 0)
        shape = (*slots.shape, sum.groups, -1, 1)
        if isinstance(weights, Value):
            by_tap = weights.moved("Reshape", [sum.depth, -1]).moved("Transpose", perm=[1, 0])
            weights = by_tap.moved("Gather", taps).moved("Reshape", shape)
        else:
            weights = self._graph.integers(
                np.reshape(weights, (sum.depth, -1)).T[taps].reshape(shape)
            )
        return [
            self._taps.moved("Gather", taps),
            weights,
            self._graph.integers(np.minimum(slots, 0) + 1),
        ]

    def _inner(self, depth: int, cells: Value, weights: Value, uses: Value) -> tuple[Value, int]:
        """What the adder at this depth gives, and its binary point."""
        sum, bounds = self._sum, self._bounds
        if depth == len(self._adders):
            term = stages.through(
                sum.term, self._by_depth(cells * weights), bounds.product_fraction
            )
            if self._slots.min() < 0:
                term = term.where(uses.compared("Less", 1), 0)
            return term, bounds.term_fraction
        adder = self._adders[depth]
        level, known = sum.levels[adder.level], bounds.levels[adder.level]
        is_innermost = (
            depth + 1 == len(self._adders) or self._adders[depth + 1].level != adder.level
        )
        point = level.cast.type.fraction if level.cast else known.fraction
        given = known.fraction if is_innermost else point
        if adder.is_rank:
            each = known.added if is_innermost else known.held
            held, cast = Range(2 * min(each.low, 0), 2 * max(each.high, 0)), None
        else:
            cast = level.cast
            held = cast.range if cast and not cast.range.covers(known.held) else known.held

        def step(total: Value, *slots: Value) -> Value:
            value = self._inner(depth + 1, *slots)[0]
            if adder.is_rank and is_innermost and (self._slots < -1).any():
                first = slots[2].moved("Reshape", [-1]).moved("Gather", np.array(0))
                value = value.where(first.compared("Less", 0), 0)
            dropped = 0 if adder.is_rank else given - point
            overflows = cast is not None and not cast.range.covers(known.held)
            return _added(total, value, dropped, cast, overflows, held)

        total = self._graph.scan(
            self._zeros.within(held).in_doubles(), [cells, weights, uses], step
        )
        if adder.is_rank:
            total = stages.through(level.each, total, given)
        if depth and self._adders[depth - 1].level == adder.level:
            return total, point
        return stages.through(level.after, total, point), known.after.result.fraction


def _added(
    total: Value, term: Value, dropped: int, cast: Cast | None, overflows: bool, held: Range
) -> Value:
    """cast(total + term), where the term has `dropped` more fraction bits than the total."""
    term = term * 2 ** max(-dropped, 0)
    has_no_spare_bit = total.range.magnitude + term.range.magnitude >> 63
    if (
        cast
        and cast.saturates
        and dropped <= 0
        and has_no_spare_bit
        and cast.range.covers(total.range)
    ):
        return _saturated(total, term, cast.range).within(held)
    total = total * 2 ** max(dropped, 0) + term
    if cast:
        total = stages.move_point(total, min(-dropped, 0), cast.rounding)
        total = stages.overflow(total, cast) if overflows else total
    return total.within(held)


def _saturated(total: Value, term: Value, kept: Range) -> Value:
    """The sum is never formed outside `kept`: a total past the edge is put on the edge first."""
    both = kept.joined(term.range).joined(
        Range(kept.high - term.range.high, kept.low - term.range.low)
    )
    rises = term.compared("Greater", 0)
    end = total.graph.integers(kept.low).where(rises, kept.high)
    edge = end.binary("Sub", term, both)
    is_past = total.graph.node("Xor", total.compared("Less", edge), rises)
    return total.where(is_past, edge).binary("Add", term, kept)
