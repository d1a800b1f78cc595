"""When a faulty sum of products is as good as the model's, filter by filter."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from refmodel.faults.curves import Curve, dropped_quarters, hidden_period, modes_agree
from refmodel.faults.datapath import Back
from refmodel.fixed import Array, Cast, Overflow, Range
from refmodel.primitives import WindowMac
from refmodel.ranges import Bounds, MacBounds


class Sum:
    """One WindowMac and the back end that reads it. Arrays here have one entry a filter."""

    def __init__(self, op: WindowMac, back: Back) -> None:
        self.op, self.back, self.bounds = op, back, MacBounds(op)
        self.filters = len(op.weights)

    def each(self, values: Array | bool) -> Array:
        return np.broadcast_to(np.ravel(values), self.filters)

    @cached_property
    def spacing(self) -> Array:
        """What all of a filter's exact products are multiples of."""
        found: Array = np.gcd.reduce(self.op.matrix, axis=1).astype(object)
        return found

    @cached_property
    def bias(self) -> Array:
        """In steps of 2**-exact_fraction."""
        bias = self.op.bias
        return self.each(
            bias.values << self.op.exact_fraction - bias.fraction if bias else np.zeros(1, object)
        )

    @cached_property
    def product_fits(self) -> Array:
        cast = self.op.product
        if cast is None:
            return self.each(True)
        return self.each(self.bounds.products.at(cast.type.fraction).inside(cast.range).all(axis=1))

    @cached_property
    def exact_products(self) -> Array:
        dropped = max(self.op.product_fraction - self.op.term_fraction, 0)
        return self.each(self.product_fits & (self.spacing % (1 << dropped) == 0))

    @cached_property
    def exact_steps(self) -> Array:
        op = self.op
        if not op.rounds_steps:
            return self.each(True)
        terms = self.spacing % (1 << max(op.product_fraction - op.fraction, 0)) == 0
        terms = (terms & self.exact_products) | (op.term_fraction <= op.fraction)
        return self.each(terms & (self.bias % (1 << op.exact_fraction - op.fraction) == 0))

    @cached_property
    def sequence(self) -> Bounds:
        """What each step adds, the bias included, as [filter, step]."""
        bounds, bias = self.bounds, self.op.bias
        ends = []
        for steps, start in zip(bounds.steps[:2], bounds.bias[:2], strict=True):
            parts = [self.each(start)[:, None], steps.astype(object)]
            ends.append(np.hstack(parts[::-1] if bias and bias.last else parts))
        return Bounds(ends[0], ends[1], self.op.fraction)

    @cached_property
    def overflow_is_hidden(self) -> Array:
        """Whether the outputs are those of an accumulator that is wide enough."""
        op, cast, bounds = self.op, self.op.accumulator, self.bounds
        if cast is None or not bounds.overflows:
            return self.each(True)
        hidden = self.each(bounds.partial.inside(cast.range))
        if cast.overflow is Overflow.WRAP:
            period = hidden_period(self.back, op.fraction)
            comes_back = bounds.total.inside(cast.range) | bool(
                period and (1 << cast.type.bits) % period == 0
            )
            return self.each(
                hidden | (self.each(comes_back) & (self.exact_steps | cast.rounding.is_blind))
            )
        if not cast.saturates:
            return hidden
        # Take the first step that can saturate. After it, neither sum can come back further than
        # the remaining terms allow, so it is enough that the output is constant from there on.
        low, high, _ = self.sequence
        size = (
            bounds.partial.range.magnitude
            + cast.range.magnitude
            + int(abs(high - low).sum(axis=1).max())
        )
        size += bounds.bias.range.magnitude
        curve, hidden = Curve(self.back, op.fraction, Range(-size, size)), self.each(True)
        for sign, toward, away, limit in (
            (1, high, low, cast.range.high),
            (-1, -low, -high, -cast.range.low),
        ):
            is_over = toward.cumsum(axis=1) > limit
            is_after = np.arange(is_over.shape[1]) > is_over.argmax(axis=1)[:, None]
            nearest = limit + (np.minimum(away, 0) * is_after).sum(axis=1)
            furthest = np.maximum(toward.sum(axis=1), limit)
            ends = ((sign * end).reshape(1, -1, 1, 1) for end in (nearest, furthest))
            hidden = hidden & (~is_over.any(axis=1) | curve.is_flat(*ends).all(axis=(0, 2, 3)))
        return hidden

    @cached_property
    def never_recovers(self) -> Array:
        """Whether it saturates, and once at a limit stays there: the order then cannot matter."""
        cast = self.op.accumulator
        if cast is None or not cast.saturates:
            return self.each(False)
        steps, start = self.bounds.steps, self.bounds.bias
        is_last = bool(self.op.bias and self.op.bias.last)
        fits = start.inside(cast.range) & (not is_last)
        rising = (steps.low >= 0).all(axis=1) & self.each(fits | (start.low >= 0))
        falling = (steps.high <= 0).all(axis=1) & self.each(fits | (start.high <= 0))
        return self.each(rising | falling)

    def nonzero_steps(self, filter: int) -> list[frozenset[int]]:
        used = np.append(self.op.matrix[filter] != 0, False)
        steps = (frozenset(step[used[step]].tolist()) for step in self.op.steps)
        return [step for step in steps if step]


def relation(ours: Sum, theirs: Sum, input_bits: int | None) -> tuple[Array, Array]:
    """For each filter: whether the results are equal, and whether they are, as far as can show,
    unlimited sums that differ by no more than their biases.

    `input_bits` is how many low bits of an input are read rightly, if not all.
    """
    a, b = ours.op, theirs.op
    never = ours.each(False)
    if a.source.zero_point != b.source.zero_point:
        return never, never
    same_weights = (a.matrix == b.matrix).all(axis=1)
    same_operands = same_weights & (input_bits is None or ours.spacing == 0)
    same_terms = same_operands & _same_products(ours, theirs)

    hidden = ours.overflow_is_hidden & theirs.overflow_is_hidden
    all_exact = ours.exact_steps & theirs.exact_steps
    rounds_alike, order_is_free = _step_rounding(ours, theirs)
    same_bias = ours.bias << max(b.exact_fraction - a.exact_fraction, 0) == theirs.bias << max(
        a.exact_fraction - b.exact_fraction, 0
    )
    same_place = (a.bias and a.bias.last) == (b.bias and b.bias.last) or ours.bias == 0
    same_steps = a.steps.shape == b.steps.shape and np.array_equal(a.steps, b.steps)
    same_order = same_place & np.array(
        [
            same_steps or (open_ and ours.nonzero_steps(n) == theirs.nonzero_steps(n))
            for n, open_ in enumerate(same_terms & ~(hidden & (all_exact | order_is_free)))
        ]
    )
    unlimited = (
        same_terms
        & hidden
        & (all_exact | (rounds_alike & (order_is_free | (same_order & same_bias))))
    )

    period = hidden_period(ours.back, a.fraction)
    if period and ours.back is theirs.back and a.fraction == b.fraction >= a.product_fraction:
        period = max(period >> a.fraction - a.product_fraction, 1)
        congruent = ((a.matrix - b.matrix).astype(object) % period == 0).all(axis=1)
        congruent &= (ours.spacing << (input_bits or 0)) % period == 0 if input_bits else True
        linear = [
            s.exact_products | _wraps_by(s.op.product, a.product_fraction, period)
            for s in (ours, theirs)
        ]
        unlimited = unlimited | (congruent & linear[0] & linear[1] & hidden & all_exact)

    order_is_moot = ours.never_recovers & theirs.never_recovers & (all_exact | order_is_free)
    wraps = a.accumulator is not None and a.accumulator.overflow is Overflow.WRAP
    order_is_moot = order_is_moot | ((all_exact | order_is_free) & wraps)
    same_limits = a.fraction == b.fraction and _same_limits(
        a.accumulator, b.accumulator, ours.bounds.partial
    )
    equal = (
        same_terms
        & same_bias
        & ours.each(same_limits)
        & (all_exact | rounds_alike)
        & (same_order | order_is_moot)
    )
    return ours.each(equal), ours.each(unlimited)


def _wraps_by(product: Cast | None, fraction: int, period: int) -> bool:
    """Whether a product cast only takes away multiples of the period."""
    if (
        product is None
        or product.overflow is not Overflow.WRAP
        or product.type.fraction != fraction
    ):
        return False
    return (1 << product.type.bits) % period == 0


def _same_limits(a: Cast | None, b: Cast | None, values: Bounds) -> Array | bool:
    """Whether two overflow rules treat alike all values within the bounds."""
    if a is None or b is None:
        return a is b
    if (a.type, a.overflow) == (b.type, b.overflow):
        return True
    if not (a.saturates and b.saturates):
        return False
    # Saturating at one end can carry a sum towards the other, but no further than all its terms.
    reach = values.high - values.low
    low = (a.range.low == b.range.low) | (
        np.minimum(values.low, a.range.high - reach) >= max(a.range.low, b.range.low)
    )
    high = (a.range.high == b.range.high) | (
        np.maximum(values.high, a.range.low + reach) <= min(a.range.high, b.range.high)
    )
    same: Array = low & high
    return same


def _same_products(ours: Sum, theirs: Sum) -> Array:
    a, b = ours.op.product, theirs.op.product
    same = ours.exact_products & theirs.exact_products
    if a is None or b is None or a.type.fraction != b.type.fraction:
        return same
    products, unit = ours.bounds.products, 1 << max(ours.op.product_fraction - a.type.fraction, 0)
    rounded = products.at(a.type.fraction)
    limits = ours.product_fits & theirs.product_fits | (
        (a.type, a.overflow) == (b.type, b.overflow)
    )
    if a.saturates and b.saturates:
        clipped = (rounded.clipped(*cast.range)[:2] for cast in (a, b))
        limits = limits | np.equal(*clipped).all(axis=(0, 2))
    signs = (products.low < 0).any(axis=1), (products.high > 0).any(axis=1)
    return ours.each(same | (limits & _agree(a, b, signs, ours.spacing, unit)))


def _step_rounding(ours: Sum, theirs: Sum) -> tuple[Array, Array]:
    """Whether both round each step alike, and whether that holds in any order of the steps."""
    a, b, op = ours.op.accumulator, theirs.op.accumulator, ours.op
    if a is None or b is None or a.type.fraction != b.type.fraction:
        return ours.each(False), ours.each(False)
    lift = op.exact_fraction - op.term_fraction
    terms = np.where(ours.exact_products & (op.product is None), ours.spacing, 1) << lift
    biases = np.gcd(ours.bias, theirs.bias) if theirs.op.exact_fraction == op.exact_fraction else 1
    spacing, unit = np.gcd(terms, biases), 1 << max(op.exact_fraction - op.fraction, 0)
    if theirs.op.exact_fraction > op.exact_fraction:
        spacing, unit = spacing * 0 + 1, 4
    may_wrap = any(s.bounds.overflows and not c.saturates for s, c in ((ours, a), (theirs, b)))
    reach = [
        ours.each(
            np.minimum(
                s.bounds.partial.low,
                s.bounds.partial.low * 0 + (s.bounds.steps.low.min() if s.bounds.overflows else 0),
            )
            < 0
        )
        for s in (ours, theirs)
    ]
    signs = reach[0] | reach[1] | may_wrap, ours.each(True)
    alike = _agree(a, b, signs, spacing, unit)
    blind = (replace(a, rounding=mode) for mode in type(a.rounding) if mode.is_blind)
    is_blind = np.logical_or.reduce([_agree(a, other, signs, spacing, unit) for other in blind])
    trees = ({frozenset(step[step >= 0].tolist()) for step in s.op.steps} for s in (ours, theirs))
    return alike, ours.each(
        alike & is_blind & (next(trees) == next(trees) or op.term_fraction <= op.fraction)
    )


def _agree(a: Cast, b: Cast, signs: tuple[Array, Array], spacing: Array, unit: int) -> Array:
    """For each filter, whether the two round its multiples of `spacing` alike."""
    if a.rounding is b.rounding:
        return np.ones(len(spacing), bool)
    cases = list(zip(signs[0].tolist(), signs[1].tolist(), spacing.tolist(), strict=True))
    verdicts = {
        case: all(
            modes_agree((a.rounding, b.rounding), negative, dropped_quarters(0, case[2], unit))
            for negative, occurs in ((True, case[0]), (False, case[1]))
            if occurs
        )
        for case in set(cases)
    }
    return np.array([verdicts[case] for case in cases])
