"""When a faulty sum of products is as good as the model's. Arrays have one entry a filter.

Neither sum may spill, or have stages behind its accumulator.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from refmodel.datapath import Level, Limit, Offset, Stages, cast_stages
from refmodel.datapath.parts import alike
from refmodel.faults.proofs.filters import Filters
from refmodel.faults.proofs.roundings import modes_agree
from refmodel.faults.proofs.transfer import hidden_period
from refmodel.fixed import Array, Cast, Overflow, Range, Rounding, RoundingRule

_BLIND = [mode for mode in Rounding if mode.is_blind]


class Relation:
    def __init__(self, ours: Filters, theirs: Filters) -> None:
        self._ours = ours
        self._theirs = theirs if ours.sum.term else _as_step_rounding(theirs)
        self._a, self._b = ours.sum, self._theirs.sum
        self._each = ours.each
        self._are_transparent = ours.is_transparent and theirs.is_transparent
        self._same_point = ours.bounds.fraction == self._theirs.bounds.fraction

    @cached_property
    def equal(self) -> Array:
        """Both give the same result, or else results that the model's last stages treat alike."""
        ours, theirs, rule = self._ours, self._theirs, self._ours.rule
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
        period = hidden_period(ours.ending, ours.bounds.fraction)
        if period and ours.ending == theirs.ending:
            same = same | self._congruent(period)
        if not (ours.has_fixed_bias and theirs.has_fixed_bias):
            same = same & self.same_bias
        if not same.any():
            return self._each(False)
        return self._each(same & ours.overflow_is_hidden & theirs.overflow_is_hidden)

    @cached_property
    def same_bias(self) -> Array:
        ours, theirs = self._ours, self._theirs
        if not (ours.has_fixed_bias and theirs.has_fixed_bias):
            return self._each(alike(self._a.bias, self._b.bias))
        finest = max(ours.bounds.exact_fraction, theirs.bounds.exact_fraction)
        # A constant that is added before a shift counts in the bias's own steps.
        is_named = all(
            side.rule is None or isinstance(side.rule.rounding, Rounding) for side in (ours, theirs)
        )
        points = [sum.bias and sum.bias.point for sum in (self._a, self._b)]
        return self._each(
            (ours.bias(finest) == theirs.bias(finest)) & (is_named or points[0] == points[1])
        )

    @cached_property
    def _same_terms(self) -> Array:
        """Whether the products are the same, and so is all between them and the accumulator."""
        a, b = self._a, self._b
        same_inputs = alike(a.operands, b.operands)
        if not self._are_transparent:
            is_nested = not all(level.is_exact for level in (*a.levels, *b.levels))
            same_levels = not is_nested or (alike(a.levels, b.levels) and a.taps == b.taps)
            same = self._each(same_inputs and same_levels and alike(a.term, b.term))
            if not (a.weights.is_fixed and b.weights.is_fixed):
                return self._each(same & alike(a.weights, b.weights))
        else:
            same = self._each(same_inputs | (self._ours.spacing == 0))
        same = same & (a.matrix == b.matrix).all(axis=1)
        same &= a.inside.product_fraction == b.inside.product_fraction
        return self._each(
            same & self._same_products if self._are_transparent and same.any() else same
        )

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
            are_same = (first.low == second.low) & (first.high == second.high)
            limits = limits | self._each(are_same.all(axis=2))
        quarters = ours.remainders(a.type.fraction, of_steps=False)
        negative = self._each((products.low < 0).any(axis=2))
        return self._each(
            both_exact | (limits & _agree((a.rounding, b.rounding), negative, quarters))
        )

    def _congruent(self, period: int) -> Array:
        """Whether the two sums of products differ only by multiples of the period."""
        ours, theirs, point = self._ours, self._theirs, self._ours.bounds.product_fraction
        lost_bits = _lost_bits(self._a.operands[0].stages, self._b.operands[0].stages)
        is_comparable = (
            self._are_transparent and self._same_point and point == theirs.bounds.product_fraction
        )
        if not is_comparable or lost_bits is None or ours.bounds.fraction < point:
            return self._each(False)
        period = max(period >> ours.bounds.fraction - point, 1)
        same = ((self._a.matrix - self._b.matrix).astype(object) % period == 0).all(axis=1)
        if lost_bits:
            same &= (ours.spacing << lost_bits) % period == 0
        for side in (ours, theirs):
            cast = side.sum.product
            only_wraps = (
                cast is not None
                and cast.overflow is Overflow.WRAP
                and cast.type.fraction == point
                and (1 << cast.type.bits) % period == 0
            )
            same &= (side.exact_products | only_wraps) & side.exact_steps
        return self._each(same)

    def _steps_agree(self, mode: RoundingRule | None) -> Array:
        """Whether the model's accumulator rounds its steps as `mode` would."""
        ours, theirs, rule = self._ours, self._theirs, self._ours.rule
        if rule is None or mode is None or not self._same_point:
            return self._each(False)
        if mode == rule.rounding:
            return self._each(
                isinstance(mode, Rounding)
                or ours.bounds.step_fraction == theirs.bounds.step_fraction
            )
        pairs = zip(
            *(side.remainders(ours.bounds.fraction, True) for side in (ours, theirs)), strict=True
        )
        quarters = [tuple(sorted({*first, *second})) for first, second in pairs]
        return _agree(
            (rule.rounding, mode), ours.can_be_negative | theirs.can_be_negative, quarters
        )

    @cached_property
    def _rounds_alike(self) -> Array:
        neither, rule = self._ours.exact_steps & self._theirs.exact_steps, self._theirs.rule
        if neither.all():
            return self._each(True)
        return self._each(neither | self._steps_agree(rule.rounding if rule else None))

    @cached_property
    def _rounds_in_any_order(self) -> Array:
        """Whether each step's rounding is the same, whatever the accumulator holds by then."""
        neither, bounds = self._ours.exact_steps & self._theirs.exact_steps, self._ours.bounds
        if neither.all() or not self._rounds_alike.any():
            return self._each(neither)
        is_blind = np.logical_or.reduce([self._steps_agree(mode) for mode in _BLIND])
        trees = [
            {frozenset(step[step >= 0].tolist()) for step in sum.steps}
            for sum in (self._a, self._b)
        ]
        same_trees = trees[0] == trees[1] or bounds.step_fraction <= bounds.fraction
        return self._each(neither | (self._rounds_alike & is_blind & same_trees))

    @cached_property
    def _same_bias_place(self) -> Array:
        ours, bias = self._ours, self._a.bias
        if self._a.bias_is_last == self._b.bias_is_last:
            return self._each(True)
        is_named = ours.rule is None or isinstance(ours.rule.rounding, Rounding)
        is_zero = self._each((bias.bounds.low == 0) & (bias.bounds.high == 0) if bias else True)
        return self._each(is_zero & is_named)

    @cached_property
    def _same_order(self) -> Array:
        a = self._a
        if np.array_equal(a.steps, self._b.steps):
            return self._each(True)
        if not self._are_transparent:
            return self._each(False)
        # Taps of weight zero aside, each must share or follow a step as it does in the other.
        order = a.step_of.argsort(kind="stable")
        steps = np.array([a.step_of[order], self._b.step_of[order]])
        moves = (np.sign(np.diff(steps[:, used])) for used in a.matrix[:, order] != 0)
        return np.array([np.array_equal(*each) for each in moves])

    @cached_property
    def _same_limits(self) -> Array:
        """Whether the two accumulators' overflow rules can make no difference between them."""
        ours, a, b = self._ours, self._ours.rule, self._theirs.rule
        if a is None or b is None or not self._same_point:
            return self._each(a is b and self._same_point)
        if _same_rule(a, b) or not (a.saturates and b.saturates):
            return self._each(_same_rule(a, b))
        # The two part ways only once a sum has passed the nearer limit.
        inner = Range(max(a.range.low, b.range.low), min(a.range.high, b.range.high))
        starts_inside = self._each(ours.bounds.bias.inside(inner))
        if a.range.high == b.range.high:
            return self._each(starts_inside & ours.unseen_below(inner.low))
        return self._each(
            a.range.low == b.range.low and starts_inside & ours.unseen_above(inner.high)
        )


def _lost_bits(ours: Stages, theirs: Stages) -> int | None:
    """If the faulty input is the model's but for bits from this one up; 0 if it is the same."""
    if alike(ours, theirs):
        return 0
    only_adds = all(isinstance(stage, Offset) and stage.amount.fraction is None for stage in ours)
    if theirs and isinstance(theirs[0], Limit) and theirs[0].wraps and only_adds:
        return theirs[0].type.bits if alike(ours, theirs[1:]) else None
    return None


def _as_step_rounding(side: Filters) -> Filters:
    """Rounding each product to the accumulator's point, blindly, is rounding each step so."""
    sum, bounds, product, rule = side.sum, side.bounds, side.sum.product, side.rule
    if product is None or rule is None or not side.is_transparent:
        return side
    is_coarse = bounds.product_fraction > bounds.term_fraction == bounds.fraction
    if is_coarse and sum.steps.shape[1] == 1 and side.product_fits.all() and side.whole_bias.all():
        negative = side.each((bounds.products.low < 0).any(axis=2))
        quarters = side.remainders(bounds.fraction, of_steps=False)
        for mode in _BLIND:
            if _agree((product.rounding, mode), negative, quarters).all():
                accumulator = Level(each=cast_stages(replace(rule, rounding=mode), ""))
                return Filters(replace(sum, term=(), accumulator=accumulator), side.ending)
    return side


def _same_rule(a: Cast, b: Cast) -> bool:
    return (a.type, a.overflow) == (b.type, b.overflow)


def _agree(
    modes: tuple[RoundingRule, RoundingRule], negative: Array, quarters: list[tuple[int, ...]]
) -> Array:
    if modes[0] == modes[1]:
        return np.ones(len(quarters), bool)
    cases = zip(negative.tolist(), quarters, strict=True)
    return np.array(
        [all(modes_agree(modes, sign, kinds) for sign in {False, below}) for below, kinds in cases]
    )
