"""Sums that round or saturate on the way, so that their steps must be taken in order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import Reduce, carrier, casts
from refmodel.engine.adders import Accumulator, InnerLevel
from refmodel.engine.effort import CALL_COST, Effort
from refmodel.engine.folds import Loop
from refmodel.engine.fractional import fractional_loop
from refmodel.fixed import Array, Range, Rounding
from refmodel.native import Fold, Folding, NotTraceableError

_BLOCK_VALUES = 1 << 16  # products at a time: a cacheful
_MOST_VALUES = 1 << 21  # products of one step at a time
_BLAS_SLOTS = 4  # an exact adder tree at least this wide is a matrix product
_COMPILED_SLOTS = 256  # each slot of a step has code of its own
_COMPILED_BLAS_SLOTS = 32  # beyond this, a matrix product is faster
_PASSES = 3  # that numpy makes over a product


class History(NamedTuple):
    """What the accumulators held, as [depth, window] or [step, depth, window]."""

    start: Array
    sums: Array
    end: Array


class SteppedSum:
    """Any sum with fixed weights, one accumulator step at a time across many outputs."""

    folded = 0

    def __init__(self, sum: Reduce) -> None:
        self._sum, bounds = sum, sum.inside
        self._slots = prod(sum.widths)
        self._levels: list[InnerLevel] = []
        if bounds.has_exact_levels:
            given = bounds.term.result.range.magnitude * self._slots
        else:
            given = bounds.given.range.magnitude
            self._levels = list(map(InnerLevel, sum.levels, bounds.levels))
        self._given_dtype = carrier(given)
        kinds = [(given, bounds.step_fraction)]
        if sum.bias:
            kinds.append((sum.bias.bounds.range.magnitude + 1, sum.bias.point))
        self._spill, held = bounds.spill, bounds.partial.range
        self._accumulator = Accumulator(bounds.rule, bounds.fraction, held, kinds, bounds.reloaded)
        self.dtype, self.operand_dtype = self._accumulator.dtype, carrier(bounds.largest_product)
        self.cost, self._effort = _PASSES * sum.steps.size, Effort()

        innermost = sum.widths[0] if self._levels else self._slots
        only_adds = self._levels[0].only_adds if self._levels else True
        fits_float = bounds.largest_product * innermost <= 1 << 53
        can_multiply = only_adds and fits_float and not bounds.term.acting
        self._by_blas = innermost if can_multiply and innermost >= _BLAS_SLOTS else 0

    @cached_property
    def _weights(self) -> Array:
        """[tap, group, filter]"""
        weights = self._sum.matrix.reshape(self._sum.groups, -1, self._sum.matrix.shape[1])
        return weights.transpose(2, 0, 1).astype(self.operand_dtype)

    def __call__(self, columns: Array) -> Array:
        """[group, tap, window] to [depth, window]."""
        calls = _PASSES * len(self._sum.steps) * CALL_COST
        cost = self._sum.depth * columns.shape[2] * self.cost + calls
        if self._effort.pays(cost) and self._compiled:
            return self._compiled(columns)
        slots = self._slots // (self._by_blas or 1)
        step = max(_MOST_VALUES // (slots * self._sum.depth), 1)
        parts = [
            self._in_numpy(columns[:, :, n : n + step]) for n in range(0, columns.shape[2], step)
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def loop(self) -> Loop:
        sum, bounds = self._sum, self._sum.inside
        if self._slots > (
            _COMPILED_BLAS_SLOTS if self._by_blas == self._slots else _COMPILED_SLOTS
        ):
            raise NotTraceableError("its steps are too wide")
        is_used = sum.steps >= 0
        if not is_used.all() and bounds.term(np.zeros((1, 1, 1, 1), self.operand_dtype)).any():
            raise NotTraceableError("a weight of zero cannot stand for an empty slot")
        # Operands are stored narrow, and widened to be multiplied.
        cell_dtype, weight_dtype = _signed(bounds.operands), _signed(bounds.weights)
        weights = sum.matrix.astype(weight_dtype).take(sum.steps, axis=1)
        weights[:, ~is_used] = 0
        if self._spill:
            flags = np.broadcast_to(sum.spills_before[:, None], (*weights.shape[:2], 1))
            weights = np.concatenate([weights, flags], axis=2)
        fold = Fold(
            start=self._first(),
            step=self._step,
            finish=lambda total: self._add_bias(total, last=True),
            taps=np.maximum(sum.steps, 0),
            weights=weights,
            cell_dtype=cell_dtype,
        )
        usual = Loop(fold, lambda values: values.astype(cell_dtype, copy=False))
        return fractional_loop(sum, fold) or usual

    def _step(self, total: Any, cells: list[Any], weights: list[Any]) -> Any:
        """One step, with a value for each slot. After the weights comes whether it spills."""
        bounds, dtype = self._sum.inside, self.operand_dtype
        if self._spill:
            total = np.where(weights.pop() > 0, self._stored(total), total)
        pairs = zip(cells, weights, strict=True)
        values = [bounds.term(x.astype(dtype) * weight.astype(dtype)) for x, weight in pairs]
        for level, width in zip(self._levels, self._sum.widths, strict=False):
            values = [level.of(values[n : n + width]) for n in range(0, len(values), width)]
        if len(values) > 1:
            values = [reduce(np.add, (each.astype(self._given_dtype) for each in values))]
        return self._accumulator.add(total, values[0], bounds.step_fraction)

    @cached_property
    def _compiled(self) -> Callable[[Array], Array] | None:
        with suppress(NotTraceableError):
            loop = self.loop()
            folding = Folding(loop.fold, self._sum.groups)
            return lambda columns: folding.over_columns(loop.cell(columns))
        return None

    def _in_numpy(self, columns: Array) -> Array:
        sums, fraction = self._start(columns), self._sum.inside.step_fraction
        for steps in self._blocks(columns.shape[2]):
            sums = self._spilled(sums, steps.start)
            sums = self._accumulator.add_all(sums, self._given(columns, steps), fraction)
        return self._add_bias(sums, last=True)

    def history(self, columns: Array) -> History:
        start = sums = self._start(columns)
        after = np.empty((len(self._sum.steps), *start.shape), self.dtype)
        for steps in self._blocks(columns.shape[2]):
            sums = self._spilled(sums, steps.start)
            for n, term in enumerate(self._given(columns, steps), steps.start):
                sums = after[n] = self._accumulator.add(sums, term, self._sum.inside.step_fraction)
        return History(start, after, self._add_bias(sums, last=True))

    def after(self, columns: Array, steps: Array) -> Array:
        """What the accumulators hold after these steps, as [step, depth, window]."""
        sums, fraction = self._start(columns), self._sum.inside.step_fraction
        held, done = np.empty((len(steps), *sums.shape), self.dtype), 0
        for block in self._blocks(columns.shape[2], (steps + 1).tolist()):
            sums = self._spilled(sums, block.start)
            sums = self._accumulator.add_all(sums, self._given(columns, block), fraction)
            if block.stop - 1 == steps[done]:
                held[done], done = sums, done + 1
        return held

    def terms(self, columns: Array, taps: Array) -> Array:
        """The products after their stages, as [tap, depth, window]. An empty slot has zero."""
        is_used = (taps >= 0)[:, None, None]
        weights = self._weights[taps] * is_used
        products = weights[..., None] * columns.swapaxes(0, 1)[taps][:, :, None]
        chain = self._sum.inside.term
        terms = chain(products.reshape(len(taps), self._sum.depth, 1, -1))[:, :, 0]
        return terms if not chain.acting or is_used.all() else terms * is_used

    def _blocks(self, windows: int, breaks: Iterable[int] = ()) -> Iterator[slice]:
        """Runs of steps. None has a spill inside it, and each of `breaks` starts one."""
        sum = self._sum
        count = max(_BLOCK_VALUES * (self._by_blas or 1) // (self._slots * sum.depth * windows), 1)
        spills = np.flatnonzero(sum.spills_before).tolist() if self._spill else []
        starts = sorted({0, *spills, *breaks})
        for start, stop in zip(starts, [*starts[1:], len(sum.steps)], strict=True):
            for first in range(start, stop, count):
                yield slice(first, min(first + count, stop))

    def _given(self, columns: Array, steps: slice) -> Array:
        """What these steps give the accumulator, as [step, depth, window]."""
        taps, levels, widths = self._sum.steps[steps], self._levels, self._sum.widths
        if self._by_blas:
            values = self._matrix_products(columns, taps.reshape(-1, self._by_blas))
            if levels:
                values, levels, widths = levels[0].finished(values), levels[1:], widths[1:]
        else:
            values = self.terms(columns, taps.ravel())
            if not levels and self._slots > 1:
                by_step = values.reshape(len(taps), -1, *values.shape[1:])
                values = by_step.astype(self._given_dtype, copy=False).sum(1, self._given_dtype)
        for level, width in zip(levels, widths, strict=False):
            values = level(values.reshape(-1, width, *values.shape[1:]))
        return values

    def _matrix_products(self, columns: Array, taps: Array) -> Array:
        """The exact sum of each row of taps, as [row, depth, window]."""
        size = self._sum.inside.largest_product * taps.shape[1]
        floats = np.float32 if size <= 1 << 24 else np.float64
        weights: Array = (self._weights[taps] * (taps >= 0)[..., None, None]).astype(floats)
        cells: Array = columns[:, taps].astype(floats)
        sums: Array = weights.transpose(0, 2, 3, 1) @ cells.swapaxes(0, 1)
        return sums.astype(carrier(size)).reshape(len(taps), self._sum.depth, -1)

    def _spilled(self, sums: Array, step: int) -> Array:
        if self._spill is None or not self._sum.spills_before[step]:
            return sums
        return self._stored(sums)

    def _stored(self, sums: Array) -> Array:
        """What comes back from a spill."""
        assert self._spill
        stored = self._spill(sums).astype(self.dtype, copy=False)
        places = self._accumulator.fraction - self._spill.result.fraction
        return casts.move_point(stored, places, Rounding.FLOOR)

    def _add_bias(self, sums: Array, last: bool) -> Array:
        bias = self._sum.bias
        if bias is None or self._sum.bias_is_last != last:
            return sums
        return self._accumulator.add(sums, bias.array.reshape(-1, 1), bias.point)

    def _start(self, columns: Array) -> Array:
        return np.repeat(self._first(), columns.shape[2], axis=1)

    def _first(self) -> Array:
        return self._add_bias(np.zeros((self._sum.depth, 1), self.dtype), last=False)


def _signed(values: Range) -> np.dtype[Any]:
    """int32 holds its lowest value too, which `carrier` leaves room to negate."""
    return np.dtype(np.int32) if values.signed_bits <= 32 else carrier(values.magnitude)
