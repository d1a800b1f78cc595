"""Range analysis: what each value can be, for any input of its type and the actual weights.

numpy and ONNX wrap silently, so both choose their integer types from these bounds. They also give
the safe accumulator widths, and prove that some faults cannot show.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from refmodel.fixed import SIGNIFICANT_BITS, Array, Cast, MapSpec, Overflow, Range, Rounding
from refmodel.primitives import (
    QUARTERS,
    Add,
    FloatAdd,
    FloatAverage,
    Lookup,
    Permute,
    Primitive,
    Program,
    Rescale,
    WindowMac,
    WindowMax,
    per_channel,
)


def carrier(magnitude: int) -> np.dtype[Any]:
    """The cheapest integer type for values up to this size."""
    return np.dtype(
        np.int32 if magnitude < 1 << 31 else np.int64 if magnitude < 1 << 63 else object
    )


class Bounds(NamedTuple):
    """Limits on stored values, for each channel or each tap, and their binary point."""

    low: Array
    high: Array
    fraction: int

    @classmethod
    def between(cls, values: Range, fraction: int) -> Self:
        return cls(per_channel(values.low), per_channel(values.high), fraction)

    @classmethod
    def of(cls, spec: MapSpec) -> Self:
        return cls.between(spec.type.range, spec.type.fraction)

    @property
    def range(self) -> Range:
        return Range(int(self.low.min()), int(self.high.max()))

    def at(self, fraction: int, rounding: Rounding | None = None) -> "Bounds":
        """After moving the binary point, with this rounding or any."""
        drop = self.fraction - fraction
        if drop <= 0:
            return Bounds(self.low << -drop, self.high << -drop, fraction)
        least, most, half = 0, (1 << drop) - 1, 1 << drop - 1  # what a rounding may add first
        if rounding in (Rounding.FLOOR, Rounding.CEIL):
            least = most = most * (rounding is Rounding.CEIL)
        elif rounding and rounding.startswith("half_"):
            least = half - (rounding is not Rounding.HALF_UP)
            most = half - (rounding is Rounding.HALF_DOWN)
        return Bounds(self.low + least >> drop, self.high + most >> drop, fraction)

    def plus(self, other: "Bounds") -> "Bounds":
        return Bounds(self.low + other.low, self.high + other.high, self.fraction)

    def clipped(self, low: int, high: int) -> "Bounds":
        ends = (np.minimum(np.maximum(end, low), high) for end in self[:2])
        return Bounds(next(ends), next(ends), self.fraction)

    def inside(self, values: Range) -> Array:
        fits: Array = (self.low >= values.low) & (self.high <= values.high)
        return fits

    def overflowed(self, cast: Cast) -> "Bounds":
        """After the cast's overflow rule."""
        if cast.range.covers(self.range):
            return self
        if cast.saturates:
            return self.clipped(*cast.range)
        fits, low, high = self.inside(cast.range), self.low.copy(), self.high.copy()
        low[~fits], high[~fits] = cast.range
        return Bounds(low, high, self.fraction)


@dataclass(frozen=True, eq=False)
class MacBounds:
    """The bounds inside one WindowMac. Every term can be zero, so partial sums only spread."""

    op: WindowMac

    @property
    def _rounding(self) -> Rounding | None:
        return self.op.accumulator.rounding if self.op.accumulator else None

    @cached_property
    def _weight_sums(self) -> tuple[Array, Array]:
        """Each filter's negative weights and its positive weights, summed."""
        matrix = self.op.matrix
        positive = np.maximum(matrix, 0).sum(axis=1)
        return per_channel(matrix.sum(axis=1) - positive), per_channel(positive)

    @property
    def weight_mass(self) -> int:
        """The largest sum of one filter's absolute weights."""
        negative, positive = self._weight_sums
        return int((positive - negative).max())

    @cached_property
    def largest_product(self) -> int:
        weights = self.op.weights
        return self.op.operands.magnitude * max(int(weights.max()), -int(weights.min()), 1)

    @cached_property
    def products(self) -> Bounds:
        """Each exact product, as [depth, tap]."""
        op = self.op
        # There must be room for them after the product cast and an adder tree too.
        points = (op.product_fraction, op.term_fraction, op.fraction)
        lift = sum(max(later - earlier, 0) for earlier, later in pairwise(points))
        room = max(self.largest_product, op.product.range.magnitude if op.product else 0)
        room = (room * op.steps.shape[1] << lift) + (1 << max(points) - min(points))
        weights = op.matrix.astype(carrier(room))
        ends = weights * op.operands.low, weights * op.operands.high
        return Bounds(np.minimum(*ends), np.maximum(*ends), op.product_fraction)

    @cached_property
    def casts_products(self) -> bool:
        """Whether the product cast can lose anything."""
        cast = self.op.product
        return cast is not None and (
            cast.type.fraction < self.op.product_fraction
            or not cast.range.covers(self.products.at(cast.type.fraction).range)
        )

    @cached_property
    def _cast_products(self) -> Bounds:
        cast = self.op.product
        if cast is None:
            return self.products
        return self.products.at(cast.type.fraction, cast.rounding).overflowed(cast)

    @cached_property
    def steps(self) -> Bounds:
        """What each step adds to the accumulator, as [depth, step]."""
        steps, terms = self.op.steps, self._cast_products
        low, high = (
            (end.take(steps, axis=1) * (steps >= 0)).sum(axis=2, dtype=end.dtype)
            for end in terms[:2]
        )
        return Bounds(low, high, terms.fraction).at(self.op.fraction, self._rounding)

    @cached_property
    def terms(self) -> Bounds:
        """All the products together, without the bias."""
        op = self.op
        if self.casts_products or op.fraction < op.term_fraction:
            is_tree = op.steps.shape[1] > 1
            each = self.steps if is_tree else self._cast_products.at(op.fraction, self._rounding)
            return Bounds(_row_sums(each.low), _row_sums(each.high), op.fraction)
        (negative, positive), x = self._weight_sums, op.operands
        low, high = positive * x.low + negative * x.high, positive * x.high + negative * x.low
        return Bounds(low, high, op.product_fraction).at(op.fraction)

    @cached_property
    def bias(self) -> Bounds:
        bias, fraction = self.op.bias, self.op.fraction
        if bias is None:
            return Bounds.between(Range(0, 0), fraction)
        return Bounds(bias.values, bias.values, bias.fraction).at(fraction, self._rounding)

    @cached_property
    def total(self) -> Bounds:
        """The whole sum, if the accumulator were wide enough."""
        return self.terms.plus(self.bias)

    @cached_property
    def partial(self) -> Bounds:
        """Every partial sum, if the accumulator were wide enough."""
        if not (self.op.bias and self.op.bias.last):
            return self.total
        low, high, fraction = self.total
        return Bounds(np.minimum(low, self.terms.low), np.maximum(high, self.terms.high), fraction)

    @property
    def safe_bits(self) -> int:
        """The narrowest signed accumulator that never overflows."""
        return self.partial.range.signed_bits

    @cached_property
    def overflows(self) -> bool:
        cast = self.op.accumulator
        return cast is not None and not cast.range.covers(self.partial.range)

    @property
    def linear(self) -> bool:
        """Whether the result is the exact sum, wrapped at the end if at all."""
        cast = self.op.accumulator
        limited = cast is not None and self.overflows and cast.overflow is not Overflow.WRAP
        return not (limited or self.op.rounds_steps or self.casts_products)

    @cached_property
    def result(self) -> Bounds:
        op, cast = self.op, self.op.accumulator
        if cast is None or not self.overflows:
            return self.total
        if cast.saturates:
            first, second = self.bias, self.terms
            if op.bias and op.bias.last:
                first, second = second, first
            return first.overflowed(cast).plus(second).overflowed(cast)
        wraps_back = cast.overflow is Overflow.WRAP and not op.rounds_steps
        return (self.total if wraps_back else self.partial).overflowed(cast)


def _row_sums(values: Array) -> Array:
    if values.dtype != np.int64:
        return per_channel(values.sum(axis=1, dtype=np.promote_types(values.dtype, np.int64)))
    high, low = (per_channel(half.sum(axis=1)) for half in (values >> 32, values & 0xFFFFFFFF))
    total: Array = (high << 32) + low
    return total


def any_weights(op: WindowMac, weights: Range, bias: Range | None) -> int:
    """The narrowest accumulator that never overflows, whatever the weights and the bias are."""
    corners = [(w, b) for w in weights for b in bias or (0,)]
    filters = np.stack([np.full(op.weights.shape[1:], w, np.int64) for w, _ in corners])
    biases = op.bias and replace(op.bias, values=per_channel([b for _, b in corners]))
    return MacBounds(replace(op, weights=filters, bias=biases)).safe_bits


def rounded(op: Rescale, source: Bounds) -> Bounds:
    """After scaling and rounding, before any offset."""
    multiplier, shift = op.factor(source.fraction)
    low, high = (source.low - op.subtract) * multiplier, (source.high - op.subtract) * multiplier
    if precision := SIGNIFICANT_BITS.get(op.scaling):
        low, high = low - (abs(low) >> precision - 3), high + (abs(high) >> precision - 3)
    low, high = low >> shift, -(-high >> shift)
    if op.divisor is not None:
        least, most = int(op.divisor.min()), int(op.divisor.max())
        low = np.minimum(low // least, low // most)
        high = np.maximum(-(-high // least), -(-high // most))
    return Bounds(low, high, op.cast.type.fraction)


def offset(op: Rescale, source: Bounds) -> Bounds:
    """After the bias and the zero point, before the activation."""
    added = op.bias + op.zero_point
    return rounded(op, source).plus(Bounds(added, added, op.cast.type.fraction))


def clamped(op: Rescale, source: Bounds) -> Bounds:
    """What reaches the overflow rule."""
    values = offset(op, source)
    if op.relu:
        values = values.clipped(op.zero_point, max(values.range.high, op.zero_point))
    return values.clipped(*op.clamp) if op.clamp else values


def after(op: Primitive, sources: Sequence[Bounds]) -> Bounds:
    """The bounds of a primitive's result."""
    match op:
        case WindowMac():
            return MacBounds(op).result
        case WindowMax() | Permute():
            return Bounds.of(op.source)
        case Rescale():
            return clamped(op, sources[0]).overflowed(op.cast)
        case Lookup():
            return Bounds.between(Range.of(op.table), op.fraction)
        case Add():
            terms = (after(term, [s]) for term, s in zip(op.terms, sources, strict=True))
            return reduce(Bounds.plus, (term.at(op.fraction) for term in terms))
        case FloatAdd() | FloatAverage():
            specs = op.sources if isinstance(op, FloatAdd) else (op.source,)
            spans = (2.0**s.type.bits * scale for s, scale in zip(specs, op.scales, strict=False))
            # Twice the exact bound leaves ample room for float32's errors.
            size = 2 * (ceil(sum(spans) / op.scales[-1]) + abs(op.zero_point) + 1) << QUARTERS
            return Bounds.between(Range(-size, size), QUARTERS)


def through(program: Program, sources: Sequence[MapSpec]) -> Bounds:
    """The bounds of a program's result."""
    bounds = [Bounds.of(source) for source in sources]
    for op in program:
        bounds = [after(op, bounds)]
    return bounds[0]
