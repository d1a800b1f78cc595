"""Sums that round or saturate on the way, so that their steps must be taken in order."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from refmodel.engine import cast
from refmodel.fixed import Array, Overflow, Rounding
from refmodel.ranges import MacBounds, carrier

# Compiling a kernel costs about as much as this many products do in numpy. Each kind of kernel is
# compiled once it has been paid for, so that small jobs never wait for numba.
COMPILE_COST = 2 * 10**8
_NUMPY_CALL_COST = 1500
_BLOCK_VALUES = 1 << 16
_SATURATING = (Overflow.SATURATE, Overflow.SATURATE_SYMMETRIC)
_spent: Counter["Kind"] = Counter()


class Kind(NamedTuple):
    """What a compiled kernel is specialised for. A rounding of None drops no bits."""

    dtype: str
    product_rounding: int | None
    product_overflow: int
    rounding: int | None
    overflow: int
    is_blind: bool
    is_full: bool
    lifts: bool
    unrolled: bool


class History(NamedTuple):
    """Everything that the accumulators held, as [depth, window] or [tap, depth, window]."""

    start: Array
    terms: Array
    sums: Array  # after the step that added this tap
    end: Array


class SteppedSum:
    """Any WindowMac, one accumulator step at a time across many outputs."""

    def __init__(self, bounds: MacBounds) -> None:
        op = self._op = bounds.op
        self._product = op.product if bounds.casts_products else None
        self._accumulator = op.accumulator if bounds.overflows else None
        self._term_fraction = op.term_fraction if self._product else op.product_fraction
        self._point = max(op.exact_fraction, op.fraction)  # where the adder works

        # A blind rounding can round each term before it is added, which needs fewer bits.
        self._is_blind = op.accumulator is None or op.accumulator.rounding.is_blind
        self.dtype, self._is_full = self._carrier(bounds)
        self.operand_dtype = self.dtype
        self._limit = cast.overflow_rule(self._accumulator, self.dtype, "accumulator")
        self._limit_product = cast.overflow_rule(self._product, self.dtype, "product")
        self._weights = op.matrix.reshape(op.groups, -1, op.matrix.shape[1]).astype(self.dtype)

    def _carrier(self, bounds: MacBounds) -> tuple[np.dtype[Any], bool]:
        """The type for all values on the way, and whether the accumulator has all of its bits."""
        op, dropped = self._op, self._point - self._op.fraction
        term = product = bounds.largest_product
        if self._product:
            places = op.term_fraction - op.product_fraction
            term = self._product.range.magnitude
            product = (product << max(places, 0)) + (1 << max(-places, 0))
            product = max(product, term) if self._product.saturates else product + 2 * term
        step = term * op.steps.shape[1] << self._point - self._term_fraction
        step = max(step, bounds.bias.range.magnitude + 1 << dropped) + (1 << dropped)
        held = (self._accumulator or bounds.partial).range.magnitude
        if self._accumulator is None:
            held += bounds.terms.range.magnitude  # blocks of terms are summed before they are added
        elif not self._accumulator.saturates:
            held *= 2
        total = held + (step >> dropped) + 1 if self._is_blind else (held << dropped) + step
        rule, roomy = self._accumulator, carrier(max(product, step, total))
        if roomy.hasobject and rule and rule.overflow in _SATURATING and self._is_blind:
            full = carrier(max(product, step, rule.range.high))
            if not full.hasobject and step >> dropped < rule.range.high:
                return np.dtype(np.int64), True
        return roomy, False

    def __call__(self, columns: Array) -> Array:
        """[group, tap, window] to [depth, window]."""
        op, kind = self._op, self._kind
        if op.source.zero_point:
            columns = columns - op.source.zero_point
        if kind:
            _spent[kind] += op.weights.size * columns.shape[2] + op.steps.size * _NUMPY_CALL_COST
        if kind and _spent[kind] >= COMPILE_COST:
            sums = self._compiled(kind, columns)
        else:
            sums = self._start(columns)
            for terms in self._blocks(columns):
                sums = self._add_all(sums, terms)
        return self._finish(sums).reshape(len(op.weights), -1)

    def history(self, columns: Array) -> History:
        op, columns = self._op, columns - self._op.source.zero_point
        start = sums = self._start(columns)
        terms = np.empty((op.matrix.shape[1], *start.shape), self.dtype)
        after = np.empty_like(terms)
        for step in op.steps:
            taps = step[step >= 0]
            terms[taps] = self._terms(columns, taps)
            sums = self._add(sums, terms[taps].sum(axis=0, dtype=self.dtype), self._term_fraction)
            after[taps] = sums
        parts = start, terms, after, self._finish(sums)
        return History(*(part.reshape(*part.shape[:-3], len(op.weights), -1) for part in parts))

    def _blocks(self, columns: Array) -> Iterator[Array]:
        """What each step adds, as [step, group, filter, window], a cacheful of steps at a time."""
        steps = self._op.steps
        taps = max(_BLOCK_VALUES // (len(self._op.weights) * columns.shape[2]), 1)
        count = max(taps // steps.shape[1], 1)
        for first in range(0, len(steps), count):
            block = steps[first : first + count]
            if block.shape[1] == 1:
                yield self._terms(columns, block[:, 0])
                continue
            parts = (block[:, at : at + taps] for at in range(0, block.shape[1], taps))
            yield reduce(np.add, (self._terms(columns, p).sum(1, self.dtype) for p in parts))

    def _terms(self, columns: Array, taps: Array) -> Array:
        """[*taps.shape, group, filter, window]. An empty slot gets a weight of zero."""
        weights = self._weights.transpose(2, 0, 1)[taps] * (taps >= 0)[..., None, None]
        return self._term(weights[..., None] * columns.swapaxes(0, 1)[taps][..., None, :])

    def _add_all(self, sums: Array, terms: Array) -> Array:
        if not self._is_blind and self._op.rounds_steps:
            return reduce(partial(self._add, fraction=self._term_fraction), terms, sums)
        terms = self._aligned(terms, self._term_fraction)
        if self._accumulator is None:
            sums = sums + terms.sum(0, self.dtype)
        for term in terms if self._accumulator else ():
            sums = self._plus(sums, term)
        return sums

    def _term(self, products: Array) -> Array:
        if not self._product:
            return products
        places = self._term_fraction - self._op.product_fraction
        rounded = cast.move_point(products, places, self._product.rounding)
        return self._limit_product(rounded)

    def _aligned(self, terms: Array, fraction: int) -> Array:
        rule = self._op.accumulator
        mode = rule.rounding if rule else Rounding.FLOOR  # without one, no bit is dropped
        return cast.move_point(terms, self._op.fraction - fraction, mode)

    def _plus(self, sums: Array, term: Array) -> Array:
        if self._accumulator and self._is_full:
            ends = (cast.constant(end, self.dtype) for end in self._accumulator.range)
            return np.asarray(cast.add_saturating(sums, term, *ends))
        return self._limit(sums + term)

    def _add(self, sums: Array, term: Array, fraction: int) -> Array:
        dropped = fraction - self._op.fraction
        if self._is_blind or dropped <= 0:
            return self._plus(sums, self._aligned(term, fraction))
        return self._limit(self._aligned((sums << dropped) + term, fraction))

    def _add_bias(self, sums: Array, last: bool) -> Array:
        bias = self._op.bias
        if bias is None or bias.last != last:
            return sums
        values = bias.values.astype(self.dtype).reshape(self._op.groups, -1, 1)
        return self._add(sums, values, bias.fraction)

    def _start(self, columns: Array) -> Array:
        first = self._add_bias(np.zeros((*self._weights.shape[:2], 1), self.dtype), last=False)
        return np.repeat(first, columns.shape[2], axis=2)

    def _finish(self, sums: Array) -> Array:
        return self._add_bias(sums, last=True)

    @cached_property
    def _kind(self) -> Kind | None:
        """None if only numpy can do the job."""
        op, product, accumulator = self._op, self._product, self._accumulator
        if self.dtype.hasobject or any(
            rule and rule.overflow is Overflow.ERROR for rule in (product, accumulator)
        ):
            return None
        rounds_product = product if self._term_fraction < op.product_fraction else None
        rounds_sum = op.accumulator if op.rounds_steps else None
        return Kind(
            self.dtype.name,
            cast.ROUNDING_CODES[rounds_product.rounding] if rounds_product else None,
            cast.overflow_code(product) if product else cast.KEEP,
            cast.ROUNDING_CODES[rounds_sum.rounding] if rounds_sum else None,
            cast.overflow_code(accumulator) if accumulator else cast.KEEP,
            self._is_blind,
            self._is_full,
            self._point > self._term_fraction,
            op.steps.shape[1] > 1,
        )

    def _compiled(self, kind: Kind, columns: Array) -> Array:
        from refmodel.engine.compiled import STEPS_A_PASS, kernel

        op = self._op
        # Empty slots get a weight of zero, and adding zero changes no accumulator.
        steps = np.pad(op.steps, ((0, -len(op.steps) % STEPS_A_PASS), (0, 0)), constant_values=-1)
        weights = self._weights[:, :, steps] * (steps >= 0)
        weights <<= max(self._term_fraction - op.product_fraction, 0)
        numbers = (
            max(op.product_fraction - self._term_fraction, 0),
            *(self._product.range if self._product else (0, 0)),
            self._point - self._term_fraction,
            self._point - op.fraction,
            *(self._accumulator.range if self._accumulator else (0, 0)),
        )
        sums = self._start(columns)
        kernel(kind)(
            sums,
            np.require(columns, requirements=("C", "W")),
            np.ascontiguousarray(weights),
            np.maximum(steps, 0),
            tuple(map(self.dtype.type, numbers)),
        )
        return sums
