"""What can be known of one sum of products, filter by filter."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from refmodel import exact
from refmodel.datapath import QUARTERS, Bounds, Parameter, Reduce, Stages, carrier, per_channel
from refmodel.faults.proofs.roundings import ALL_QUARTERS, TIE, dropped_quarters
from refmodel.faults.proofs.transfer import flat_values, hidden_period
from refmodel.fixed import Array, Overflow, Rounding


def is_transparent(sum: Reduce) -> bool:
    """Whether the rules that look at single weights and remainders hold for it."""
    casts = filter(None, (sum.product, sum.accumulator.cast))
    is_named = all(isinstance(cast.rounding, Rounding) for cast in casts)
    return sum.is_plain and sum.weights.is_fixed and is_named


def with_weights(sum: Reduce, matrix: Array) -> Reduce:
    values = matrix.reshape(sum.depth, *sum.taps.shape)
    return replace(sum, weights=Parameter(values, fraction=sum.weights.point))


def canonical(sum: Reduce) -> Reduce:
    """The same sum, without the detail that a rounding accumulator cannot see."""
    bounds, rule, bias = sum.inside, sum.inside.rule, sum.bias
    if not (rule and bounds.rounds_steps and is_transparent(sum)):
        return sum
    if sum.steps.shape[1] == 1:
        idle = np.zeros(sum.matrix.shape, bool)
        idle[:, sum.steps[:, 0]] = ((bounds.steps.low == 0) & (bounds.steps.high == 0))[:, 0]
        sum = with_weights(sum, sum.matrix * ~idle)
    if bias is None or not bias.is_fixed or bias.point <= bounds.fraction:
        return sum
    assert isinstance(rule.rounding, Rounding)
    quarters = []
    for stored in bias.array.flat:
        real, far = exact.scaled(stored, bounds.fraction - bias.point), 2 * abs(stored) + 2
        held = (far, far + 1, -far, -far - 1) if sum.bias_is_last else (0,)  # each sign and parity
        added = {exact.round_to_integer(real + total, rule.rounding) - total for total in held}
        is_tie = (2 * real).denominator == 1
        quarters.append(4 * min(added) + (0 if len(added) == 1 else TIE if is_tie else 1))
    return replace(sum, bias=Parameter(per_channel(quarters), fraction=bounds.fraction + QUARTERS))


class Filters:
    """A sum and the stages that read it. Arrays here have one entry a filter."""

    def __init__(self, sum: Reduce, ending: Stages) -> None:
        self.sum, self.ending = canonical(sum), ending
        self.bounds, self.rule = self.sum.inside, self.sum.inside.rule
        self.is_transparent = is_transparent(sum)
        self.has_fixed_bias = sum.bias is None or sum.bias.is_fixed

    def each(self, values: Array | np.bool_ | bool) -> Array:
        return np.broadcast_to(np.ravel(values), self.sum.depth)

    @cached_property
    def spacing(self) -> Array:
        """What all of a filter's exact products are multiples of."""
        if not self.is_transparent:
            return self.each(per_channel(1))
        found: Array = np.gcd.reduce(self.sum.matrix, axis=1).astype(object)
        return found

    def bias(self, fraction: int) -> Array:
        """A fixed one, in steps of 2**-fraction, rounded down."""
        bias = self.sum.bias
        return self.each(bias.bounds.at(fraction).low if bias else per_channel(0))

    @cached_property
    def whole_bias(self) -> Array:
        """Whether adding the bias rounds nothing."""
        bias, fraction = self.sum.bias, self.bounds.fraction
        if bias is None or bias.point <= fraction:
            return self.each(True)
        if not bias.is_fixed or (self.rule and not isinstance(self.rule.rounding, Rounding)):
            return self.each(False)
        return self.each(self.bias(bias.point) % (1 << bias.point - fraction) == 0)

    @property
    def starts_from_zero(self) -> Array:
        bias = self.sum.bias
        if bias is None or self.sum.bias_is_last:
            return self.each(True)
        return self.each((bias.bounds.low == 0) & (bias.bounds.high == 0))

    @cached_property
    def product_fits(self) -> Array:
        cast = self.sum.product
        if cast is None:
            return self.each(not self.sum.term)
        products = self.bounds.products.at(cast.type.fraction, cast.rounding)
        return self.each(products.inside(cast.range).all(axis=2))

    @cached_property
    def exact_products(self) -> Array:
        dropped = max(self.bounds.product_fraction - self.bounds.term_fraction, 0)
        return self.each(self.product_fits & (self.spacing % (1 << dropped) == 0))

    @cached_property
    def exact_steps(self) -> Array:
        """Whether the accumulator never rounds."""
        bounds = self.bounds
        whole = self.each(bounds.step_fraction <= bounds.fraction)
        if self.is_transparent:
            dropped = max(bounds.product_fraction - bounds.fraction, 0)
            whole = whole | ((self.spacing % (1 << dropped) == 0) & self.exact_products)
        return self.each(whole & self.whole_bias)

    def remainders(self, fraction: int, of_steps: bool) -> list[tuple[int, ...]]:
        """For each filter, the quarters dropped in rounding its products, or its steps."""
        sum, bounds = self.sum, self.bounds
        if not self.is_transparent or (of_steps and not self.has_fixed_bias):
            return [ALL_QUARTERS] * sum.depth
        is_product = not of_steps or (sum.product is None and sum.steps.shape[1] == 1)
        unit = 1 << max(
            (bounds.term_fraction if of_steps else bounds.product_fraction) - fraction, 0
        )
        spacing = self.spacing if not of_steps or sum.product is None else self.spacing * 0 + 1
        # A tie needs all the low zeros of half the unit, from the weight and the input together.
        can_tie = (sum.matrix & -sum.matrix).max(axis=1).astype(object) * bounds.operands.magnitude
        found = []
        for n, step in enumerate(spacing):
            quarters = set(dropped_quarters(0, step, unit))
            if is_product and 2 * can_tie[n] < unit:
                quarters.discard(TIE)
            if of_steps and not self.whole_bias[n]:
                quarters.add(self.bias(bounds.fraction + QUARTERS)[n] % 4 or 1)
            found.append(tuple(sorted(quarters)))
        return found

    @cached_property
    def sequence(self) -> Bounds:
        """What each step adds, the bias included, as [filter, step]."""
        bounds, ends = self.bounds, []
        size = sum(each.range.magnitude for each in (bounds.terms, bounds.bias, bounds.result))
        size += self.rule.range.magnitude if self.rule else 0
        # Callers add these up, and add the limits of the accumulator to them.
        dtype = np.promote_types(carrier(4 * size), np.int64)
        for steps, start in zip(bounds.steps[:2], bounds.bias[:2], strict=True):
            every = np.broadcast_to(steps[:, 0], (self.sum.depth, steps.shape[2]))
            parts = [self.each(start).astype(dtype)[:, None], every.astype(dtype)]
            ends.append(np.hstack(parts[::-1] if self.sum.bias_is_last else parts))
        return Bounds(ends[0], ends[1], bounds.fraction)

    @cached_property
    def can_be_negative(self) -> Array:
        """Whether the accumulator can hold, or be about to round, a value below zero."""
        bounds, bias = self.bounds, self.sum.bias
        turns_over = self.rule is not None and bounds.overflows and not self.rule.saturates
        negative = self.each((bounds.given.low < 0).any(axis=2))
        return self.each(negative | self.each(bias.bounds.low < 0 if bias else False) | turns_over)

    @cached_property
    def overflow_is_hidden(self) -> Array:
        """Whether the outputs are those of an accumulator that is wide enough."""
        cast, bounds = self.rule, self.bounds
        if cast is None or not bounds.overflows:
            return self.each(True)
        fits = self.each(bounds.partial.inside(cast.range))
        if cast.overflow is Overflow.WRAP:
            period = hidden_period(self.ending, bounds.fraction)
            is_lost = period is not None and (1 << cast.type.bits) % period == 0
            comes_back = self.each(bounds.total.inside(cast.range) | is_lost)
            commutes = self.exact_steps | (not cast.rounding.sees_sign)
            return self.each(fits | (comes_back & commutes))
        if not cast.saturates:
            return fits
        return self.each(self.unseen_above(cast.range.high) & self.unseen_below(cast.range.low))

    def unseen_above(self, limit: int) -> Array:
        """Whether every sum that passes the limit on its way ends at one and the same output."""
        return self._saturates_unseen(1, self.sequence.high, self.sequence.low, limit)

    def unseen_below(self, limit: int) -> Array:
        return self._saturates_unseen(-1, -self.sequence.low, -self.sequence.high, -limit)

    def _saturates_unseen(self, sign: int, most: Array, least: Array, limit: int) -> Array:
        """Take the first step that can pass the limit. From there, neither the saturating sum nor
        the true one can fall further than the later terms allow, so it is enough that the output
        is constant from that depth up. `sign` mirrors all this for the lower limit.
        """
        highest = most.cumsum(axis=1)
        is_over = highest > limit
        is_later = np.arange(is_over.shape[1]) > is_over.argmax(axis=1)[:, None]
        nearest = limit + (np.minimum(least, 0) * is_later).sum(axis=1)
        furthest = np.maximum(np.maximum(highest.max(axis=1), limit), nearest)
        low, high = (per_channel(sign * end) for end in (nearest, furthest)[::sign])
        is_flat, _ = flat_values(self.ending, Bounds(low, high, self.bounds.fraction))
        return self.each(~is_over.any(axis=1) | is_flat.all(axis=(0, 2, 3)))

    @cached_property
    def never_recovers(self) -> Array:
        """Whether it saturates, and once at a limit stays there."""
        if self.rule is None or not self.rule.saturates:
            return self.each(False)
        steps, start = self.bounds.steps, self.bounds.bias
        starts_inside = start.inside(self.rule.range) & (not self.sum.bias_is_last)
        rising = self.each((steps.low >= 0).all(axis=2)) & self.each(
            starts_inside | (start.low >= 0)
        )
        falling = self.each((steps.high <= 0).all(axis=2)) & self.each(
            starts_inside | (start.high <= 0)
        )
        return self.each(rising | falling)

    def lattices(self, unlimited: bool) -> tuple[Array, Array, Array]:
        """The lowest result, the highest and the step between results.

        If `unlimited`, they are what they would be if the accumulator had room.
        """
        bounds, steps = self.bounds, self.each(per_channel(1))
        low, high = map(self.each, (bounds.total if unlimited else bounds.result)[:2])
        if self.is_transparent and self.has_fixed_bias and (unlimited or not bounds.overflows):
            places = bounds.fraction - bounds.product_fraction
            spacing = self.spacing << max(places, 0) >> max(-places, 0)
            steps = np.where(self.exact_products & self.exact_steps, np.maximum(spacing, 1), steps)
        return low.astype(object), high.astype(object), steps
