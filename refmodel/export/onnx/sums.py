"""Sums of products as ONNX nodes. Each takes a padded map, after its operand's stages."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Parameter, Reduce
from refmodel.export.onnx import moves, stages
from refmodel.export.onnx.graph import INT32, Operand, Value, span
from refmodel.fixed import Array, Cast, Range
from refmodel.shapes import Window

_TAPS_IN_INT32 = 1 << 15  # this many products of 255 and 255 fit ConvInteger's result


def summed(sum: Reduce, window: Window, x: Value) -> Value:
    bounds = sum.inside
    if bounds.is_linear:
        shape = (sum.depth, *sum.taps.shape)
        products = _convolve(x, _weights(sum, x, shape), shape, sum.groups, window)
        total = _held(sum, products, sum.bias, bounds.total.range)
    else:
        total = _StepByStep(sum, window, x).total()
    return stages.through(sum.accumulator.after, total, bounds.fraction)


def partial_sums(sum: Reduce, window: Window, x: Value, loops: int) -> Value:
    """The accumulators after each pass of outer loops, as [case, pass, depth, row, column]."""
    steps = sum.steps_by_pass(loops)
    if not sum.inside.is_linear:
        return _StepByStep(sum, window, x).passes(steps)
    products = _pass_by_pass(sum, window, x, steps)
    products = products.within(sum.inside.terms.at(sum.inside.product_fraction).range).narrowed()
    so_far = products.moved("CumSum", np.array(1))
    return _held(sum, so_far, None if sum.bias_is_last else sum.bias, sum.inside.partial.range)


def _held(sum: Reduce, products: Value, bias: Parameter | None, within: Range) -> Value:
    """What an accumulator that loses nothing, except by wrapping, makes of exact sums."""
    bounds = sum.inside
    total = products * 2 ** (bounds.fraction - bounds.product_fraction)
    total = total.within(bounds.terms.range)
    if bias:
        total += stages.operand(total.graph, bias) * 2 ** (bounds.fraction - bias.point)
    total = total.within(within)
    return stages.overflow(total, bounds.rule) if bounds.rule else total


def _weights(sum: Reduce, like: Value, shape: tuple[int, ...]) -> Value | Array:
    weights = stages.operand(like.graph, sum.weights)
    if isinstance(weights, Value):
        return weights.moved("Reshape", shape)
    return np.asarray(weights, np.int64).reshape(shape)


def _all_cells(x: Value, window: Window) -> Value:
    """[case, channel, kernel cell, row, column]"""
    stacked = [cell.moved("Unsqueeze", [2]).name for cell in moves.cells(x, window)]
    return replace(x, name=x.graph.node("Concat", *stacked, axis=2))


def _pass_by_pass(sum: Reduce, window: Window, x: Value, steps: Array) -> Value:
    """The exact sum of each pass's own products. Each pass is a group of a 1x1 convolution."""
    taps = np.where(steps[:, :, None] < 0, -1, sum.steps[steps]).reshape(len(steps), -1)
    (passes, slots), groups, outputs = taps.shape, sum.groups, window.outputs
    is_used, taps = (taps >= 0).astype(np.int64), np.maximum(taps, 0)
    cells = _all_cells(x, window).moved("Reshape", [-1, groups, prod(sum.taps.shape), *outputs])
    cells = cells.moved("Gather", taps, axis=2)
    cells = cells.moved("Reshape", [-1, groups * passes * slots, *outputs])

    shape, order = (passes * sum.depth, slots, 1, 1), [0, 2, 1, 3]
    weights = _weights(sum, x, (groups, sum.depth // groups, -1))
    if isinstance(weights, Value):
        weights = weights.moved("Gather", taps, axis=2) * is_used
        weights = weights.moved("Transpose", perm=order).moved("Reshape", shape)
    else:
        weights = (weights[:, :, taps] * is_used).transpose(order).reshape(shape)
    sums = _convolve(cells, weights, shape, groups * passes, Window.over(outputs, (1, 1)))
    sums = sums.moved("Reshape", [-1, groups, passes, sum.depth // groups * prod(outputs)])
    return sums.moved("Transpose", perm=order).moved("Reshape", [-1, passes, sum.depth, *outputs])


def _convolve(
    x: Value, weights: Operand, shape: tuple[int, ...], groups: int, window: Window
) -> Value:
    """A byte by a byte.

    ConvInteger is safe only as uint8 by uint8: with mixed signs it saturates on some CPUs.
    """
    graph, parts = x.graph, []
    weight_bytes = list(_weight_bytes(weights, shape, x))
    for place, byte, zero in _bytes(x):
        assert isinstance(byte, Value)
        name, reach = byte.to(np.uint8), byte.range.moved(-zero).magnitude
        for weight_place, weight_name, weight_zero, mass in weight_bytes:
            zeros = (graph.constant(n, np.uint8) for n in (zero, weight_zero))
            geometry = {"strides": window.stride, "dilations": window.dilation}
            made = graph.node("ConvInteger", name, weight_name, *zeros, group=groups, **geometry)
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
        taps = _all_cells(x, window)
        taps = taps.moved("Reshape", [-1, groups, prod(sum.taps.shape), 1, positions])
        self._taps = taps.moved("Transpose", perm=[2, 0, 1, 3, 4])
        by_filter = self._graph.integers(np.zeros((groups, sum.depth // groups, 1), np.int64))
        self._zeros = self._by_depth(self._taps.moved("Gather", np.array(0)) * by_filter)
        bounds = self._bounds
        held = bounds.rule.range if bounds.rule and bounds.overflows else bounds.partial.range
        self._held = held.joined(Range(0, 0))

    def _by_depth(self, values: Value) -> Value:
        return values.moved("Reshape", [-1, self._sum.depth, 1, prod(self._window.outputs)])

    def total(self) -> Value:
        last = self._graph.scan(self._start(), self._by_step(), self._step)
        total = self._add_bias(last, last=True)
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
        sums = graph.scan(self._start(), [fillers, *by_pass], one_pass, keeps_all=True)
        sums = sums.moved("Reshape", [len(steps), -1, self._sum.depth, *self._window.outputs])
        return sums.moved("Transpose", perm=[1, 0, 2, 3, 4])

    def _start(self) -> Value:
        return self._add_bias(self._zeros, last=False).within(self._held).narrowed()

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
