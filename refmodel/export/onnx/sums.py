"""Sums of products as ONNX nodes. Each takes a padded map, after its operand's stages."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Reduce
from refmodel.export.onnx import moves, stages
from refmodel.export.onnx.graph import INT32, Operand, Value, span
from refmodel.fixed import Cast, Range
from refmodel.shapes import Window

_TAPS_IN_INT32 = 1 << 15  # this many products of 255 and 255 fit ConvInteger's result


def summed(sum: Reduce, window: Window, x: Value) -> Value:
    bounds = sum.inside
    if bounds.is_linear:
        total = _convolve(sum, window, x) * 2 ** (bounds.fraction - bounds.product_fraction)
        total = total.within(bounds.terms.range)
        if sum.bias:
            total += stages.operand(x.graph, sum.bias) * 2 ** (bounds.fraction - sum.bias.point)
        total = total.within(bounds.total.range)
        total = stages.overflow(total, bounds.rule) if bounds.rule else total
    else:
        total = _StepByStep(sum, window, x).total()
    return stages.through(sum.accumulator.after, total, bounds.fraction)


def _convolve(sum: Reduce, window: Window, x: Value) -> Value:
    """A byte by a byte.

    ConvInteger is safe only as uint8 by uint8: with mixed signs it saturates on some CPUs.
    """
    graph, parts, shape = x.graph, [], (sum.depth, *sum.taps.shape)
    weights = stages.operand(graph, sum.weights)
    if isinstance(weights, Value):
        weights = weights.moved("Reshape", shape)
    else:
        weights = np.asarray(weights, np.int64)
    weight_bytes = list(_weight_bytes(weights, shape, x))
    for place, byte, zero in _bytes(x):
        assert isinstance(byte, Value)
        name, reach = byte.to(np.uint8), byte.range.moved(-zero).magnitude
        for weight_place, weight_name, weight_zero, mass in weight_bytes:
            zeros = (graph.constant(n, np.uint8) for n in (zero, weight_zero))
            geometry = {"strides": window.stride, "dilations": window.dilation}
            made = graph.node(
                "ConvInteger", name, weight_name, *zeros, group=sum.groups, **geometry
            )
            size = reach * mass
            parts.append(Value(graph, made, INT32, Range(-size, size)) * (place * weight_place))
    return reduce(Value.__add__, parts)


def _bytes(values: Operand) -> Iterator[tuple[int, Operand, int]]:
    """Place values, numbers from 0 to 255, and zero points that together make up the values."""
    place = 1
    while (held := span(values).joined(Range(0, 0))).high - held.low > 255:
        yield place, values % 256, 0
        values, place = values // 256, place * 256
    yield place, values + -held.low, -held.low


def _weight_bytes(
    weights: Operand, shape: tuple[int, ...], like: Value
) -> Iterator[tuple[int, str, int, int]]:
    """Of each part: the place value, the uint8 tensor, its zero point, and the largest sum of one
    filter's absolute values. Long filters are cut into runs, with the other taps at zero."""
    taps = prod(shape[1:])
    runs = (np.arange(taps) // _TAPS_IN_INT32).reshape(shape[1:])
    for place, byte, zero in _bytes(weights):
        for run in range(runs.max() + 1):
            part = (byte + -zero) * (runs == run).astype(int) + zero if runs.max() else byte
            if isinstance(part, Value):
                mass = part.range.moved(-zero).magnitude * min(taps, _TAPS_IN_INT32)
                yield place, part.to(np.uint8), zero, mass
            else:
                mass = int(abs(np.reshape(part, (-1, taps)) - zero).sum(axis=1).max())
                yield place, like.graph.constant(part, np.uint8), zero, mass


class _Adder(NamedTuple):
    """One Scan. A tree is a row of these, each adding two values and casting their sum."""

    width: int
    level: int
    is_rank: bool


class _StepByStep:
    """Nested Scans. Their sums are tensors of [case, depth, 1, position]."""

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
        stacked = [cell.moved("Unsqueeze", [2]).name for cell in moves.cells(x, window)]
        taps = replace(x, name=self._graph.node("Concat", *stacked, axis=2))
        taps = taps.moved("Reshape", [-1, groups, prod(sum.taps.shape), 1, positions])
        self._taps = taps.moved("Transpose", perm=[2, 0, 1, 3, 4])
        by_filter = self._graph.integers(np.zeros((groups, sum.depth // groups, 1), np.int64))
        self._zeros = self._by_depth(self._taps.moved("Gather", np.array(0)) * by_filter)

    def _by_depth(self, values: Value) -> Value:
        return values.moved("Reshape", [-1, self._sum.depth, 1, prod(self._window.outputs)])

    def total(self) -> Value:
        sum, bounds, graph = self._sum, self._bounds, self._graph
        held = bounds.rule.range if bounds.rule and bounds.overflows else bounds.partial.range
        held = held.joined(Range(0, 0))
        rule = bounds.rule

        def accumulate(total: Value, term: Value, fraction: int) -> Value:
            return _added(total, term, fraction - bounds.fraction, rule, bounds.overflows, held)

        def add_bias(total: Value, last: bool) -> Value:
            if sum.bias is None or sum.bias_is_last != last:
                return total
            bias = stages.operand(graph, sum.bias)
            bias = bias if isinstance(bias, Value) else graph.integers(bias)
            return accumulate(total, bias, sum.bias.point)

        def step(total: Value, spills: Value, *slots: Value) -> Value:
            if sum.spill and bounds.spills:
                stored = stages.through(sum.spill.stages, total, bounds.fraction)
                stored *= 2 ** (bounds.fraction - sum.spill.fraction)
                total = total.where(spills.compared("Equal", 1), stored).within(
                    held.joined(stored.range)
                )
            return accumulate(total, *self._inner(0, *slots))

        start = add_bias(self._zeros, last=False).within(held).narrowed()
        spills = graph.integers(sum.spills_before.astype(np.int64))
        total = add_bias(graph.scan(start, [spills, *self._scanned()], step), last=True)
        return total.moved("Reshape", [-1, sum.depth, *self._window.outputs])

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

        total = self._graph.scan(self._zeros.within(held).narrowed(), [cells, weights, uses], step)
        if adder.is_rank:
            total = stages.through(level.each, total, given)
        if depth and self._adders[depth - 1].level == adder.level:
            return total, point
        return stages.through(level.after, total, point), known.after.result.fraction


def _added(
    total: Value, term: Value, dropped: int, cast: Cast | None, overflows: bool, held: Range
) -> Value:
    """cast(total + term), where the term has `dropped` more fraction bits than the total."""
    total = total * 2 ** max(dropped, 0) + term * 2 ** max(-dropped, 0)
    if cast:
        total = stages.move_point(total, min(-dropped, 0), cast.rounding)
        total = stages.overflow(total, cast) if overflows else total
    return total.within(held)
