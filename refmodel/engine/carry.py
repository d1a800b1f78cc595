"""Whole cases through an accumulator that is not cleared."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from refmodel.datapath import Largest, Offset, OverTaps, Parameter, Reduce, carrier, casts
from refmodel.datapath.bounds import per_channel
from refmodel.datapath.parts import alike
from refmodel.datapath.stages import cast_stages
from refmodel.fixed import Array, Cast, NumberType, Range
from refmodel.order import Order

_BLOCK_VALUES = 1 << 18

Held = dict[str, Array]
"""What the accumulators hold at the end of one batch."""

Sums = Callable[[OverTaps], Array]
"""Gives the batch's results for a combine whose accumulator is cleared."""


class Carried:
    def __init__(
        self, combine: OverTaps, sums_of: Sums, held: Held, order: Order | None = None
    ) -> None:
        """`order` is that of the outputs, if `sums_of` gives only a block of them."""
        assert combine.carry
        self._carry, self._order = combine.carry, (order or combine.outputs).trimmed()
        self._combine, self._sums_of, self._held = replace(combine, carry=None), sums_of, held

    def sums(self) -> Array:
        match self._combine:
            case Largest() as largest:
                return self._largest(largest)
            case Reduce() as sum:
                return self._added(sum)
        raise NotImplementedError(f"{type(self._combine).__name__} carries nothing over")

    def _largest(self, combine: Largest) -> Array:
        own = self._sums_of(combine)
        runs = self._runs(own, combine.skipped_value)
        first = np.maximum(runs[:, :1], self._held.get("last", runs[:, :1]))
        return self._result(np.maximum.accumulate(np.maximum(runs, first), axis=1), own)

    def _added(self, sum: Reduce) -> Array:
        bounds, rule, held = sum.inside, sum.inside.rule, self._held
        roomy = sum
        if rule:
            type = NumberType(True, bounds.partial.range.signed_bits + 2, bounds.fraction)
            each = cast_stages(replace(rule, type=type), "")
            roomy = replace(sum, accumulator=replace(sum.accumulator, each=each))
        own = self._sums_of(roomy)
        before = int(abs(held["last"]).max()) if held else 0
        room = (bounds.partial.range.magnitude + bounds.bias.range.magnitude) * (own.size + 1)
        dtype = carrier(before + room + (2 * rule.range.magnitude if rule else 0))
        own = added = own.astype(dtype)
        if sum.bias and not self._carry.bias_again:
            nothing = replace(sum.bias, values=sum.bias.values * 0, varies=None)
            added = self._sums_of(replace(roomy, bias=nothing)).astype(dtype)
        steps = self._runs(added, 0)
        start = held.get("last", np.zeros((1, 1), dtype)).astype(dtype)
        if rule and rule.saturates and self._carry.bias_again:
            return self._result(self._saturating(sum, rule, steps, start), own)
        sums = self._result(steps.cumsum(axis=1, dtype=dtype) + start, own) + (own - added)
        return casts.overflow_rule(rule, dtype, "accumulator")(sums)

    def _saturating(self, sum: Reduce, rule: Cast, steps: Array, start: Array) -> Array:
        """An output takes a to clip(a + step, low, high), and two such maps make another."""

        def starting_at(end: int) -> Array:
            first = Parameter(per_channel(end), fraction=rule.type.fraction)
            bias = sum.bias.then(Offset(first)) if sum.bias else first
            sums = self._sums_of(replace(sum, bias=bias, bias_is_last=False))
            return self._runs(sums.astype(steps.dtype), end)

        low, high = map(starting_at, rule.range)
        for back in (1 << n for n in range((steps.shape[1] - 1).bit_length())):
            later = np.s_[:, back:]
            ends = [
                (end[:, :-back] + steps[later]).clip(low[later], high[later]) for end in (low, high)
            ]
            low[later], high[later], steps[later] = *ends, steps[later] + steps[:, :-back]
        found: Array = (start + steps).clip(low, high)
        return found

    def _runs(self, own: Array, filler: int) -> Array:
        """[run, output in it]: the outputs between two clearings, in the order they finish."""
        flat, order = own.reshape(len(own), -1), self._order
        if self._carry.one_each:
            return flat.T.copy()
        slots = order.spread(own, filler)
        if self._carry.outer_loops is None:
            return slots.reshape(1, -1)
        return slots.reshape(-1, prod(order.extents[self._carry.outer_loops :]))

    def _result(self, runs: Array, like: Array) -> Array:
        if self._carry.outer_loops is None:
            self._held["last"] = runs[:, -1:]
        if self._carry.one_each:
            return runs.T.reshape(like.shape)
        return self._order.gathered(runs.reshape(len(like), -1))


def in_blocks(combine: OverTaps, sums_of: Sums, held: Held) -> Array:
    """`Carried` for one large case, a few steps of its outermost loop at a time."""
    order, carry = combine.outputs.trimmed(), combine.carry
    assert carry
    outer = next(n for n, extent in enumerate(order.extents) if extent > 1)
    if carry.outer_loops is not None and carry.outer_loops <= outer:  # it runs through the case
        combine, held = replace(combine, carry=replace(carry, outer_loops=None)), {}
    known: list[tuple[OverTaps, Array]] = []

    def part(block: tuple[slice, ...], cleared: OverTaps) -> Array:
        if not any(alike(cleared, each) for each, _ in known):
            known.append((cleared, sums_of(cleared)))
        return next(sums for each, sums in known if alike(cleared, each))[:, *block]

    found: Array = np.empty((1, *order.shape), np.int32)
    for block in _blocks(order, outer):
        key = str(block) if carry.one_each else "last"
        own = {"last": held[key]} if key in held else {}
        shape = found[0][block].shape
        sums = Carried(combine, partial(part, block), own, replace(order, shape=shape)).sums()
        found = found.astype(np.promote_types(found.dtype, _least(sums)), copy=False)
        found[:, *block] = sums
        if own:
            held[key] = own["last"].astype(_least(own["last"]))
    return found


def _least(values: Array) -> np.dtype[Any]:
    return carrier(Range.of(values).magnitude)


def _blocks(order: Order, outer: int) -> Iterator[tuple[slice, ...]]:
    """Ranges of the indices, whose outputs are finished one range after another."""
    term, loops = order.terms[outer], zip(order.terms, order.extents, strict=True)
    axis = order.axes.index(term.axis)
    size = order.shape[axis]
    step = max(_BLOCK_VALUES * size // prod(order.shape) // term.divisor, 1) * term.divisor
    if any(t.axis == term.axis and t.divisor > term.divisor and n > 1 for t, n in loops):
        step = size  # the outermost loop is not the highest digit of its index
    for start in range(0, size, step):
        yield (*[slice(None)] * axis, slice(start, start + step))
