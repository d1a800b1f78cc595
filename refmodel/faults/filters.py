"""What can be known of one sum of products, filter by filter."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from refmodel import exact
from refmodel.faults.curves import Curve, Lattice, dropped_quarters, hidden_period
from refmodel.faults.datapath import Back
from refmodel.fixed import Array, Overflow, Range
from refmodel.primitives import QUARTERS, WindowMac, per_channel
from refmodel.ranges import Bounds, MacBounds

TIE = 2  # quarters


def canonical(op: WindowMac) -> WindowMac:
    """The same sum, without the detail that a rounding accumulator cannot see."""
    if not (op.accumulator and op.rounds_steps):
        return op
    if op.steps.shape[1] == 1:
        steps, idle = MacBounds(op).steps, np.zeros(op.matrix.shape, bool)
        idle[:, op.steps[:, 0]] = (steps.low == 0) & (steps.high == 0)
        op = replace(op, weights=op.weights * ~idle.reshape(op.weights.shape))
    if op.bias is None or op.accumulator is None or op.bias.fraction <= op.fraction:
        return op
    quarters, mode = [], op.accumulator.rounding
    for stored in op.bias.values.flat:
        bias = exact.scaled(stored, op.fraction - op.bias.fraction)
        far = 2 * abs(stored) + 2
        held = (far, far + 1, -far, -far - 1) if op.bias.last else (0,)  # each sign and parity
        added = {exact.round_to_integer(bias + total, mode) - total for total in held}
        is_tie = (2 * bias).denominator == 1
        quarters.append(4 * min(added) + (0 if len(added) == 1 else TIE if is_tie else 1))
    bias_seen = replace(op.bias, values=per_channel(quarters), fraction=op.fraction + QUARTERS)
    return replace(op, bias=bias_seen)


class Filters:
    """A WindowMac and the back end that reads it. Arrays here have one entry a filter."""

    def __init__(self, op: WindowMac, back: Back) -> None:
        self.op, self.back = canonical(op), back
        self.bounds = MacBounds(self.op)

    def each(self, values: Array | np.bool_ | bool) -> Array:
        return np.broadcast_to(np.ravel(values), len(self.op.weights))

    @cached_property
    def spacing(self) -> Array:
        """What all of a filter's exact products are multiples of."""
        found: Array = np.gcd.reduce(self.op.matrix, axis=1).astype(object)
        return found

    def bias(self, fraction: int) -> Array:
        """In steps of 2**-fraction, rounded down."""
        bias = self.op.bias
        if bias is None:
            return self.each(per_channel(0))
        return self.each(Bounds(bias.values, bias.values, bias.fraction).at(fraction).low)

    @cached_property
    def whole_bias(self) -> Array:
        """Whether adding the bias rounds nothing."""
        finest = max(self.op.exact_fraction, self.op.fraction)
        return self.each(self.bias(finest) % (1 << finest - self.op.fraction) == 0)

    @property
    def starts_from_zero(self) -> Array:
        bias = self.op.bias
        return self.each(bias is None or bias.last or bias.values == 0)

    @cached_property
    def product_fits(self) -> Array:
        cast = self.op.product
        if cast is None:
            return self.each(True)
        products = self.bounds.products.at(cast.type.fraction, cast.rounding)
        return self.each(products.inside(cast.range).all(axis=1))

    @cached_property
    def exact_products(self) -> Array:
        dropped = max(self.op.product_fraction - self.op.term_fraction, 0)
        return self.each(self.product_fits & (self.spacing % (1 << dropped) == 0))

    @cached_property
    def exact_steps(self) -> Array:
        """Whether the accumulator never rounds."""
        op = self.op
        whole = self.spacing % (1 << max(op.product_fraction - op.fraction, 0)) == 0
        whole = (whole & self.exact_products) | (op.term_fraction <= op.fraction)
        return self.each(whole & self.whole_bias)

    def remainders(self, fraction: int, of_steps: bool) -> list[tuple[int, ...]]:
        """For each filter, the quarters dropped in rounding its products, or its steps."""
        op = self.op
        is_product = not of_steps or (op.product is None and op.steps.shape[1] == 1)
        unit = 1 << max((op.term_fraction if of_steps else op.product_fraction) - fraction, 0)
        spacing = self.spacing if not of_steps or op.product is None else self.spacing * 0 + 1
        # A tie needs all the low zeros of half the unit, from the weight and the input together.
        can_tie = (op.matrix & -op.matrix).max(axis=1).astype(object) * op.operands.magnitude
        found = []
        for n, step in enumerate(spacing):
            quarters = set(dropped_quarters(0, step, unit))
            quarters -= {TIE} if is_product and 2 * can_tie[n] < unit else set()
            if of_steps and not self.whole_bias[n]:
                quarters.add(self.bias(op.fraction + QUARTERS)[n] % 4)
            found.append(tuple(sorted(quarters)))
        return found

    @cached_property
    def sequence(self) -> Bounds:
        """What each step adds, the bias included, as [filter, step]."""
        bounds, bias, ends = self.bounds, self.op.bias, []
        for steps, start in zip(bounds.steps[:2], bounds.bias[:2], strict=True):
            parts = [self.each(start)[:, None], steps.astype(object)]
            ends.append(np.hstack(parts[::-1] if bias and bias.last else parts))
        return Bounds(ends[0], ends[1], self.op.fraction)

    @cached_property
    def can_be_negative(self) -> Array:
        """Whether the accumulator can hold, or be about to round, a value below zero."""
        cast = self.op.accumulator
        turns_over = cast is not None and self.bounds.overflows and not cast.saturates
        negative = (self.bounds.products.low < 0).any(axis=1) | (self.bias(self.op.fraction) < 0)
        return self.each(negative | ~self.product_fits | turns_over)

    @cached_property
    def overflow_is_hidden(self) -> Array:
        """Whether the outputs are those of an accumulator that is wide enough."""
        cast, bounds = self.op.accumulator, self.bounds
        if cast is None or not bounds.overflows:
            return self.each(True)
        fits = self.each(bounds.partial.inside(cast.range))
        if cast.overflow is Overflow.WRAP:
            period = hidden_period(self.back, self.op.fraction)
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
        is_over = most.cumsum(axis=1) > limit
        is_later = np.arange(is_over.shape[1]) > is_over.argmax(axis=1)[:, None]
        nearest = limit + (np.minimum(least, 0) * is_later).sum(axis=1)
        furthest = np.maximum(most.sum(axis=1), limit)
        size = int(max(abs(nearest).max(), abs(furthest).max()))
        ends = ((sign * end).reshape(1, -1, 1, 1) for end in (nearest, furthest))
        is_flat = Curve(self.back, self.op.fraction, Range(-size, size)).is_flat(*ends)
        return self.each(~is_over.any(axis=1) | is_flat.all(axis=(0, 2, 3)))

    @cached_property
    def never_recovers(self) -> Array:
        """Whether it saturates, and once at a limit stays there."""
        cast = self.op.accumulator
        if cast is None or not cast.saturates:
            return self.each(False)
        steps, start = self.bounds.steps, self.bounds.bias
        starts_inside = start.inside(cast.range) & (not (self.op.bias and self.op.bias.last))
        rising = (steps.low >= 0).all(axis=1) & self.each(starts_inside | (start.low >= 0))
        falling = (steps.high <= 0).all(axis=1) & self.each(starts_inside | (start.high <= 0))
        return self.each(rising | falling)

    @cached_property
    def step_of(self) -> Array:
        """The number of the step that adds each tap."""
        steps = self.op.steps
        numbers = np.empty(self.op.matrix.shape[1] + 1, np.int64)
        numbers[steps] = np.arange(len(steps))[:, None]
        return numbers[:-1]

    def lattice(self, filter: int, unlimited: bool) -> Lattice:
        """Its results or, if `unlimited`, what they would be if the accumulator had room."""
        op, bounds = self.op, self.bounds.total if unlimited else self.bounds.result
        low, high = (int(self.each(end)[filter]) for end in bounds[:2])
        is_exact = self.exact_products[filter] and self.exact_steps[filter]
        if not is_exact or (self.bounds.overflows and not unlimited):
            return Lattice(low, high, 1)
        step = exact.scaled(self.spacing[filter], op.fraction - op.product_fraction)
        return Lattice(low, high, max(int(step), 1))
