"""When a faulty sum of products is as good as the model's. Arrays have one entry a filter."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from refmodel.faults.curves import hidden_period, modes_agree
from refmodel.faults.filters import Filters
from refmodel.fixed import Array, Cast, Overflow, Range, Rounding

_BLIND = [mode for mode in Rounding if mode.is_blind]


class Relation:
    def __init__(self, ours: Filters, theirs: Filters, input_bits: int | None) -> None:
        """`input_bits` is how many low bits of an input the faulty one reads, if it misreads."""
        self._ours, self._input_bits = ours, input_bits
        self._theirs = theirs if ours.op.product else _as_step_rounding(theirs)
        self._a, self._b = ours.op, self._theirs.op
        self._each = ours.each

    @cached_property
    def equal(self) -> Array:
        """Both give the same result, or else results that the model's back end treats alike."""
        ours, theirs, rule = self._ours, self._theirs, self._a.accumulator
        if not self._same_limits.any():
            return self._each(False)
        wraps = rule is not None and rule.overflow is Overflow.WRAP
        ends_alike = (ours.never_recovers & theirs.never_recovers) | wraps
        any_order = self._rounds_in_any_order & ends_alike
        same = self._same_terms & any_order
        if (self._same_terms & ~same).any():
            same = same | (
                self._same_terms & self._rounds_alike & self._same_order & self._same_bias_place
            )
        if rule and wraps:
            same = same | self._congruent(1 << rule.type.bits)
        return self._each(same & self.same_bias & self._same_limits)

    @cached_property
    def unlimited(self) -> Array:
        """As far as can show, both are sums with room enough that differ only by their biases."""
        ours, theirs = self._ours, self._theirs
        are_whole = ours.whole_bias & theirs.whole_bias
        same = self._same_terms & self._rounds_in_any_order & are_whole
        if (self._same_terms & ~same).any():
            # A whole bias that comes last has no part in any rounding.
            only_offset = are_whole & ours.starts_from_zero & theirs.starts_from_zero
            alike = self._same_terms & self._rounds_alike & self._same_order
            same = same | (alike & (only_offset | (self.same_bias & self._same_bias_place)))
        if ours.back is theirs.back and (period := hidden_period(ours.back, self._a.fraction)):
            same = same | self._congruent(period)
        if not same.any():
            return self._each(False)
        return self._each(same & ours.overflow_is_hidden & theirs.overflow_is_hidden)

    @cached_property
    def same_bias(self) -> Array:
        finest = max(self._a.exact_fraction, self._b.exact_fraction)
        return self._each(self._ours.bias(finest) == self._theirs.bias(finest))

    @cached_property
    def _same_terms(self) -> Array:
        a, b = self._a, self._b
        same = (a.matrix == b.matrix).all(axis=1) & (a.source.zero_point == b.source.zero_point)
        same &= self._input_bits is None or self._ours.spacing == 0
        return self._each(same & self._same_products if same.any() else same)

    @cached_property
    def _same_products(self) -> Array:
        ours, theirs, a, b = self._ours, self._theirs, self._a.product, self._b.product
        both_exact = ours.exact_products & theirs.exact_products
        if a is None or b is None or a.type.fraction != b.type.fraction:
            return self._each(both_exact)
        products = ours.bounds.products
        limits = (ours.product_fits & theirs.product_fits) | _same_rule(a, b)
        if a.saturates and b.saturates:
            first, second = (products.at(a.type.fraction).clipped(*c.range) for c in (a, b))
            limits = limits | ((first.low == second.low) & (first.high == second.high)).all(axis=1)
        quarters = ours.remainders(a.type.fraction, of_steps=False)
        alike = _agree(
            (a.rounding, b.rounding), self._each((products.low < 0).any(axis=1)), quarters
        )
        return self._each(both_exact | (limits & alike))

    def _congruent(self, period: int) -> Array:
        """Whether the two sums of products differ only by multiples of the period."""
        ours, theirs, a, b = self._ours, self._theirs, self._a, self._b
        if (
            a.source.zero_point != b.source.zero_point
            or not a.fraction == b.fraction >= a.product_fraction
        ):
            return self._each(False)
        period = max(period >> a.fraction - a.product_fraction, 1)
        same = ((a.matrix - b.matrix).astype(object) % period == 0).all(axis=1)
        if self._input_bits:
            same &= (ours.spacing << self._input_bits) % period == 0
        for side in (ours, theirs):
            cast = side.op.product
            only_wraps = (
                cast is not None
                and cast.overflow is Overflow.WRAP
                and cast.type.fraction == a.product_fraction
                and (1 << cast.type.bits) % period == 0
            )
            same &= (side.exact_products | only_wraps) & side.exact_steps
        return self._each(same)

    def _steps_agree(self, mode: Rounding | None) -> Array:
        """Whether the model's accumulator rounds its steps as `mode` would."""
        ours, theirs, rule = self._ours, self._theirs, self._a.accumulator
        if rule is None or mode is None or self._a.fraction != self._b.fraction:
            return self._each(False)
        pairs = zip(
            *(side.remainders(self._a.fraction, True) for side in (ours, theirs)), strict=True
        )
        quarters = [tuple(sorted({*first, *second})) for first, second in pairs]
        return _agree(
            (rule.rounding, mode), ours.can_be_negative | theirs.can_be_negative, quarters
        )

    @cached_property
    def _rounds_alike(self) -> Array:
        neither = self._ours.exact_steps & self._theirs.exact_steps
        rule = self._b.accumulator
        return self._each(
            neither
            if neither.all()
            else neither | self._steps_agree(rule.rounding if rule else None)
        )

    @cached_property
    def _rounds_in_any_order(self) -> Array:
        """Whether each step's rounding is the same, whatever the accumulator holds by then."""
        neither = self._ours.exact_steps & self._theirs.exact_steps
        if neither.all() or not self._rounds_alike.any():
            return self._each(neither)
        is_blind = np.logical_or.reduce([self._steps_agree(mode) for mode in _BLIND])
        trees = [
            {frozenset(step[step >= 0].tolist()) for step in op.steps} for op in (self._a, self._b)
        ]
        same_trees = trees[0] == trees[1] or self._a.term_fraction <= self._a.fraction
        return self._each(neither | (self._rounds_alike & is_blind & same_trees))

    @cached_property
    def _same_bias_place(self) -> Array:
        ours, a, b = self._ours, self._a, self._b
        same_place = bool(a.bias and a.bias.last) == bool(b.bias and b.bias.last)
        return self._each(same_place or ours.bias(a.exact_fraction) == 0)

    @cached_property
    def _same_order(self) -> Array:
        ours, a = self._ours, self._a
        if np.array_equal(a.steps, self._b.steps):
            return self._each(True)
        # Taps of weight zero aside, each must share or follow a step as it does in the other.
        order = ours.step_of.argsort(kind="stable")
        steps = np.array([ours.step_of[order], self._theirs.step_of[order]])
        moves = (np.sign(np.diff(steps[:, used])) for used in a.matrix[:, order] != 0)
        return np.array([np.array_equal(*each) for each in moves])

    @cached_property
    def _same_limits(self) -> Array:
        """Whether the two accumulators' overflow rules can make no difference between them."""
        a, b = self._a.accumulator, self._b.accumulator
        if a is None or b is None or a.type.fraction != b.type.fraction:
            return self._each(a is b and self._a.fraction == self._b.fraction)
        if _same_rule(a, b) or not (a.saturates and b.saturates):
            return self._each(_same_rule(a, b))
        # The two part ways only once a sum has passed the nearer limit.
        ours, inner = (
            self._ours,
            Range(max(a.range.low, b.range.low), min(a.range.high, b.range.high)),
        )
        starts_inside = self._each(ours.bounds.bias.inside(inner))
        if a.range.high == b.range.high:
            return self._each(starts_inside & ours.unseen_below(inner.low))
        return self._each(
            a.range.low == b.range.low and starts_inside & ours.unseen_above(inner.high)
        )


def _as_step_rounding(side: Filters) -> Filters:
    """Rounding each product to the accumulator's point, blindly, is rounding each step so."""
    op, product, rule = side.op, side.op.product, side.op.accumulator
    if product is None or rule is None or not op.product_fraction > op.term_fraction == op.fraction:
        return side
    if op.steps.shape[1] == 1 and side.product_fits.all() and side.whole_bias.all():
        negative = side.each((side.bounds.products.low < 0).any(axis=1))
        quarters = side.remainders(op.fraction, of_steps=False)
        for mode in _BLIND:
            if _agree((product.rounding, mode), negative, quarters).all():
                stepped = replace(op, product=None, accumulator=replace(rule, rounding=mode))
                return Filters(stepped, side.back)
    return side


def _same_rule(a: Cast, b: Cast) -> bool:
    return (a.type, a.overflow) == (b.type, b.overflow)


def _agree(
    modes: tuple[Rounding, Rounding], negative: Array, quarters: list[tuple[int, ...]]
) -> Array:
    cases = list(zip(negative.tolist(), quarters, strict=True))
    verdicts = {
        (below, kinds): all(modes_agree(modes, sign, list(kinds)) for sign in {False, below})
        for below, kinds in set(cases)
    }
    return np.array([verdicts[case] for case in cases])
