"""What each value inside a sum can be, for any input of its type.

These bounds choose the integer types, give the safe accumulator widths, and prove that some faults
cannot show. Zero is counted among the values of every term, so partial sums only spread.
"""

from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from refmodel.datapath.bounds import Bounds, carrier, per_channel, rounding_room
from refmodel.datapath.stage import Chain, Parameter
from refmodel.datapath.stages import as_cast
from refmodel.fixed import Array, Cast, Overflow, Range, Rounding

if TYPE_CHECKING:
    from refmodel.datapath.sums import Level, Reduce

# Thousands of faulty sums share one tensor of weights.
_WEIGHT_SUMS: WeakKeyDictionary[Parameter, tuple[Array, Array]] = WeakKeyDictionary()


class LevelBounds(NamedTuple):
    """Of one inner level."""

    added: Range
    """What it is given."""
    fraction: int
    """The binary point of that."""
    held: Range
    """What its adders give, before any overflow rule."""
    after: Chain
    is_exact: bool
    """Whether its result is the exact sum, at the binary point of what it is given."""


class SumBounds:
    def __init__(self, sum: "Reduce") -> None:
        self._sum, self.rule = sum, sum.accumulator.cast
        operands = sum.operands[0].chain.result
        self.operands: Range = operands.with_zero().range
        self.product_fraction = operands.fraction + sum.weights.point

    # The weights and the products

    @cached_property
    def weights(self) -> Range:
        return self._sum.weights.bounds.range

    @cached_property
    def largest_product(self) -> int:
        return self.operands.magnitude * max(self.weights.magnitude, 1)

    @cached_property
    def _weight_sums(self) -> tuple[Array, Array]:
        """Each fixed filter's negative weights and its positive weights, summed."""
        weights, matrix = self._sum.weights, self._sum.matrix
        if weights not in _WEIGHT_SUMS:
            is_small = self.weights.magnitude * matrix.shape[1] < 1 << 63
            total, positive = (
                per_channel(each.sum(axis=1)) if is_small else _row_sums(each)
                for each in (matrix, np.maximum(matrix, 0))
            )
            _WEIGHT_SUMS[weights] = total - positive, positive
        return _WEIGHT_SUMS[weights]

    @property
    def weight_mass(self) -> int:
        """The largest sum of one filter's absolute weights."""
        if not self._sum.weights.is_fixed:
            return self.weights.magnitude * prod(self._sum.taps.shape)
        negative, positive = self._weight_sums
        return int((positive - negative).max())

    @cached_property
    def term(self) -> Chain:
        """The stages of a product, for all products alike."""
        x = Bounds.between(self.operands, self.product_fraction)
        return Chain(self._sum.term, x.times(Bounds.between(self.weights, 0)))

    @property
    def product_range(self) -> Range:
        """Of all the exact products. It takes no pass over each tap."""
        return self.term.bounds[0].range

    @cached_property
    def products(self) -> Bounds:
        """Each exact product, as [depth, 1, tap]."""
        sum, dtype = self._sum, carrier(self._room)
        least, most = (np.array([end], dtype) for end in self.operands)
        x = Bounds(least, most, self.product_fraction)
        if sum.weights.is_fixed:
            low = high = sum.matrix.astype(dtype)[:, None]
        else:
            shape = (len(sum.weights.bounds.low), 1, prod(sum.taps.shape))
            low, high = (np.broadcast_to(e.astype(dtype), shape) for e in sum.weights.bounds[:2])
        return x.times(Bounds(low, high, 0))

    @cached_property
    def _room(self) -> int:
        """More than any value that the bounds of single products and steps pass through."""
        sum, size, fraction = self._sum, self.largest_product, self.product_fraction
        # Each cast on the way, and how many values are added up before or in it.
        inner = [(sum.term, 1)]
        for level, width in zip(sum.levels, sum.widths, strict=True):
            inner += [(level.each, 2 * width if level.each else width), (level.after, 1)]
        for stages, count in inner:
            cast = as_cast(stages)
            if stages and not cast:
                return 1 << 64
            size *= count
            if cast:
                size = max(_moved_room(size, fraction, cast, count), count * cast.range.magnitude)
                fraction = cast.type.fraction
        if self.rule:
            return _moved_room(size, fraction, self.rule)
        return size << max(sum.bias.point - fraction, 0) if sum.bias else size

    @cached_property
    def terms_by_tap(self) -> Bounds:
        """Each product after its stages."""
        if not self._sum.term:
            return self.products
        return Chain(self._sum.term, self.products).result.with_zero()

    @cached_property
    def term_fraction(self) -> int:
        return self.term.result.fraction if self._sum.term else self.product_fraction

    @cached_property
    def casts_products(self) -> bool:
        """Whether the stages of a product can lose or change anything."""
        sum, cast = self._sum, self._sum.product
        if not sum.term:
            return False
        if cast is None or cast.type.fraction < self.product_fraction:
            return True
        if cast.range.covers(self.term.bounds[1].range):
            return False
        return not cast.range.covers(self.products.at(cast.type.fraction).range)

    # The inner levels

    @cached_property
    def _through_levels(self) -> tuple[list[LevelBounds], Bounds]:
        sum, terms, found = self._sum, self.terms_by_tap, []
        slots = sum.steps.ravel()
        low, high = (end.take(slots, axis=2) * (slots >= 0) for end in terms[:2])
        values = Bounds(low, high, terms.fraction)
        for level, width in zip(sum.levels, sum.widths, strict=True):
            total, held = _level_sums(level, values, width)
            loses = level.cast is not None and (
                level.cast.type.fraction != values.fraction or not level.cast.range.covers(held)
            )
            after = Chain(level.after, total.overall)
            found.append(
                LevelBounds(values.range, values.fraction, held, after, not (loses or after.acting))
            )
            values = Chain(level.after, total).result.with_zero()
        return found, values

    @property
    def levels(self) -> list[LevelBounds]:
        return self._through_levels[0]

    @cached_property
    def has_exact_levels(self) -> bool:
        is_plainly = all(level.is_exact for level in self._sum.levels)
        return is_plainly or all(level.is_exact for level in self.levels)

    @cached_property
    def step_fraction(self) -> int:
        """The binary point of what the accumulator is given."""
        return self.term_fraction if self.has_exact_levels else self._through_levels[1].fraction

    @property
    def given(self) -> Bounds:
        """What the accumulator is given in each step, as [depth, 1, step]."""
        return self._through_levels[1]

    # The accumulator

    @cached_property
    def exact_fraction(self) -> int:
        """The binary point of an accumulator that loses nothing."""
        bias = self._sum.bias
        return max(self.step_fraction, bias.point) if bias else self.step_fraction

    @cached_property
    def fraction(self) -> int:
        return self.rule.type.fraction if self.rule else self.exact_fraction

    @property
    def rounds_steps(self) -> bool:
        return self.fraction < self.exact_fraction

    def _added(self, values: Bounds) -> Bounds:
        return values.at(self.fraction, self.rule.rounding if self.rule else None)

    @cached_property
    def steps(self) -> Bounds:
        """What each step adds to the accumulator, as [depth, 1, step]."""
        added = self._added(self.given)
        return (
            added
            if not self.rule or isinstance(self.rule.rounding, Rounding)
            else added.with_zero()
        )

    @cached_property
    def terms(self) -> Bounds:
        """All the steps together, without the bias."""
        is_exact = not self.casts_products and self.has_exact_levels
        if not is_exact or self.fraction < self.step_fraction:
            low, high = (_row_sums(end[:, 0]) for end in self.steps[:2])
            return Bounds(low, high, self.fraction)
        weights, x = self._sum.weights, self.operands
        if not weights.is_fixed:
            low, high, _ = Bounds.between(x, 0).times(weights.bounds)
            taps = prod(self._sum.taps.shape)
            return Bounds(low * taps, high * taps, self.product_fraction).at(self.fraction)
        negative, positive = self._weight_sums
        low, high = positive * x.low + negative * x.high, positive * x.high + negative * x.low
        return Bounds(low, high, self.product_fraction).at(self.fraction)

    @cached_property
    def bias(self) -> Bounds:
        bias = self._sum.bias
        return self._added(bias.bounds) if bias else Bounds.between(Range(0, 0), self.fraction)

    @cached_property
    def total(self) -> Bounds:
        """The whole sum, if the accumulator and its spills were wide enough."""
        return self.terms.plus(self.bias)

    @cached_property
    def _unspilled(self) -> Bounds:
        """Every partial sum, if the accumulator and its spills were wide enough."""
        return (
            self.total.joined(self.terms)
            if self._sum.bias and self._sum.bias_is_last
            else self.total
        )

    @cached_property
    def spills(self) -> bool:
        """Whether spilling the accumulator can change it."""
        sum = self._sum
        if sum.spill is None or not sum.spills_before.any():
            return False
        held = (
            self._unspilled.joined(self.rule_bounds)
            if self._overflows(self._unspilled)
            else self._unspilled
        )
        return bool(Chain(sum.spill.stages, held.overall).acting)

    @property
    def rule_bounds(self) -> Bounds:
        assert self.rule
        return Bounds.between(self.rule.range, self.fraction)

    @cached_property
    def partial(self) -> Bounds:
        """Every partial sum, if the accumulator were wide enough."""
        if not self.spills:
            return self._unspilled
        assert self._sum.spill
        # Whatever was stored, what comes back is of the spill's type; the rest is added to that.
        anything = Bounds.between(Range(-1 << 4096, 1 << 4096), self.fraction)
        stored = Chain(self._sum.spill.stages, anything).result.at(self.fraction)
        rest = self.total.joined(self.terms) if self._sum.bias_is_last else self.terms
        return self._unspilled.joined(stored.plus(rest))

    @property
    def register(self) -> Range:
        """What the accumulator can hold after a step."""
        return self.rule.range if self.rule and self.overflows else self.partial.range

    @cached_property
    def spill(self) -> Chain | None:
        """None if spilling changes nothing."""
        if self._sum.spill is None or not self.spills:
            return None
        return Chain(self._sum.spill.stages, Bounds.between(self.register, self.fraction))

    @property
    def reloaded(self) -> Range | None:
        """What comes back from a spill. It may lie outside the accumulator's own type."""
        return self.spill.result.at(self.fraction).range if self.spill else None

    @property
    def safe_bits(self) -> int:
        """The narrowest signed accumulator, with this one's overflow rule, that never overflows."""
        low, high = self._unspilled.range
        if self.rule and self.rule.overflow is Overflow.SATURATE_SYMMETRIC:
            high = max(high, -low)
        return Range(low, high).signed_bits

    def _overflows(self, values: Bounds) -> bool:
        return self.rule is not None and not self.rule.range.covers(values.range)

    @cached_property
    def overflows(self) -> bool:
        return self._overflows(self.partial)

    @cached_property
    def is_linear(self) -> bool:
        """Whether the accumulator ends with the exact sum, wrapped at the end if at all."""
        is_limited = (
            self.rule is not None and self.overflows and self.rule.overflow is not Overflow.WRAP
        )
        loses = self.rounds_steps or self.casts_products or self.spills
        return self.has_exact_levels and not (is_limited or loses)

    @cached_property
    def held(self) -> Bounds:
        """What the accumulator ends with."""
        rule = self.rule
        if self.spills:
            return self.partial.overflowed(rule) if rule else self.partial
        if rule is None or not self.overflows:
            return self.total
        if rule.saturates:
            first, second = (
                (self.terms, self.bias) if self._sum.bias_is_last else (self.bias, self.terms)
            )
            return first.overflowed(rule).plus(second).overflowed(rule)
        wraps_back = rule.overflow is Overflow.WRAP and not self.rounds_steps
        return (self.total if wraps_back else self.partial).overflowed(rule)

    @cached_property
    def after(self) -> Chain:
        return Chain(self._sum.accumulator.after, self.held)

    @property
    def result(self) -> Bounds:
        return self.after.result if self._sum.accumulator.after else self.held


def _moved_room(size: int, fraction: int, cast: Cast, count: int = 1) -> int:
    """For a sum of `count` values, before and after each is rounded to the cast's binary point."""
    moved = cast.type.fraction - fraction
    return (size << max(moved, 0)) + count * rounding_room(max(-moved, 0), cast.rounding)


def _level_sums(level: "Level", values: Bounds, width: int) -> tuple[Bounds, Range]:
    """The sums of each `width` values, and a range for all that its adders give on the way."""
    cast = level.cast
    if cast and level.is_tree:
        return _tree_sums(cast, values, width)
    if cast:
        values = values.at(cast.type.fraction, cast.rounding).with_zero()
    low, high = (_runs(end, width).sum(axis=3, dtype=end.dtype) for end in values[:2])
    total = Bounds(low, high, values.fraction)
    return total.overflowed(cast) if cast else total, total.range


def _tree_sums(cast: Cast, values: Bounds, width: int) -> tuple[Bounds, Range]:
    ranks = max((width - 1).bit_length(), 1)
    spare = ((0, 0), (0, 0), (0, 0), (0, (1 << ranks) - width))
    zero = np.zeros((), values.low.dtype)
    ends = [np.pad(_runs(end, width), spare, constant_values=zero) for end in values[:2]]
    held, fraction = Range(0, 0), values.fraction
    for _ in range(ranks):
        low, high = (end[..., 0::2] + end[..., 1::2] for end in ends)
        rank = Bounds(low, high, fraction).at(cast.type.fraction, cast.rounding).with_zero()
        held, (*ends, fraction) = held.joined(rank.range), rank.overflowed(cast)
    return Bounds(ends[0][..., 0], ends[1][..., 0], fraction), held


def _runs(values: Array, width: int) -> Array:
    return values.reshape(len(values), 1, -1, width)


def _row_sums(values: Array) -> Array:
    if values.dtype != np.int64:
        return per_channel(values.sum(axis=1, dtype=np.promote_types(values.dtype, np.int64)))
    high, low = (per_channel(half.sum(axis=1)) for half in (values >> 32, values & 0xFFFFFFFF))
    total: Array = (high << 32) + low
    return total
