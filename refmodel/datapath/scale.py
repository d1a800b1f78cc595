"""The stage that multiplies, shifts and rounds."""

from dataclasses import dataclass
from functools import partial
from math import gcd
from typing import NamedTuple

import numpy as np

from refmodel.datapath import casts
from refmodel.datapath.bounds import QUARTERS, Bounds, carrier, per_channel, rounding_room
from refmodel.datapath.stage import Parameter, Pass, Stage, to
from refmodel.fixed import (
    SIGNIFICANT_BITS,
    AddThenShift,
    Array,
    Range,
    Rounding,
    RoundingRule,
    Scaling,
)

HIGH_MULTIPLY_BITS = 31
_ONE, _ZERO = per_channel(1), per_channel(0)


class Places(NamedTuple):
    """The product moves left by `lift`, and then right by `first` and by `last`, with a rounding
    after each. Only scaling `twice` has a first one."""

    lift: Array
    first: Array
    last: Array


@dataclass(frozen=True, eq=False)
class Scale(Stage):
    """The value times multiplier / (divisor * 2**shift), rounded to a binary point."""

    fraction: int | None = None
    """The result's binary point. None keeps the input's."""
    rounding: RoundingRule = Rounding.FLOOR
    multiplier: Parameter | None = None
    shift: Parameter | None = None
    divisor: Parameter | None = None
    scaling: Scaling = Scaling.ONCE
    first_rounding: RoundingRule = Rounding.HALF_UP

    def point(self, fraction: int) -> int:
        return fraction if self.fraction is None else self.fraction

    def places(self, fraction: int, shift: Array | None = None) -> Places:
        """For an input with this binary point, and this shift or else the stage's own."""
        if shift is None:
            shift = self.shift.array if self.shift else _ZERO
        moved = self.point(fraction) - fraction
        right = shift + (self.multiplier.point if self.multiplier else 0) + max(-moved, 0)
        lift, right = np.maximum(-right, 0) + max(moved, 0), np.maximum(right, 0)
        if self.scaling is Scaling.TWICE:
            first = np.minimum(right, HIGH_MULTIPLY_BITS)
            both = np.minimum(lift, first)
            return Places(lift - both, first - both, right - first)
        both = np.minimum(lift, right) if self.scaling is Scaling.ONCE else 0
        return Places(lift - both, right * 0, right - both)

    def most_dropped(self, fraction: int) -> int:
        """How many bits its shifts drop, in the channel or the case where that is most."""
        _, first, last = self.places(fraction, self.shift.bounds.high if self.shift else None)
        return int((first + last).max())

    def can_round(self, fraction: int) -> bool:
        divides = self.divisor is not None and self.divisor.bounds.range.high > 1
        return divides or self.most_dropped(fraction) > 0

    def factor(self, fraction: int) -> tuple[Array, Array]:
        """Of fixed constants: a result is about its input times the first over the second."""
        lift, first, last = self.places(fraction)
        multiplier = self.multiplier.array if self.multiplier else _ONE
        divisor = self.divisor.array.astype(object) if self.divisor else _ONE
        return multiplier << lift, divisor << first + last

    @property
    def is_plain(self) -> bool:
        """Whether it does nothing but move the binary point."""
        has_constants = self.multiplier or self.shift or self.divisor
        return self.scaling is Scaling.ONCE and not has_constants

    def is_idle(self, source: Bounds) -> bool:
        if self.point(source.fraction) != source.fraction or self.scaling in SIGNIFICANT_BITS:
            return False
        if self.is_plain:
            return True
        if not all(parameter.is_fixed for parameter in self.parameters):
            return False
        if any(each.bounds.range != (1, 1) for each in (self.multiplier, self.divisor) if each):
            return False  # which is quicker to see, if there is one for each position
        times, over = self.factor(source.fraction)
        return bool((times == 1).all() and (over == 1).all())

    def bounds(self, source: Bounds) -> Bounds:
        point = self.point(source.fraction)
        if self.is_plain:
            return source.at(point, self.rounding)
        product = source.times(self.multiplier.bounds) if self.multiplier else source
        shifts = self.shift.bounds if self.shift else Bounds(_ZERO, _ZERO, 0)
        if shifts.low is shifts.high and self.divisor is None:
            result = self._shifted(product, self.places(source.fraction, shifts.low))
        else:
            ends = (self._loosely(product, self.places(source.fraction, end)) for end in shifts[:2])
            result = next(ends).joined(next(ends))
        return result._replace(fraction=point)

    def _shifted(self, product: Bounds, places: Places) -> Bounds:
        if self.scaling in SIGNIFICANT_BITS:
            return self._loosely(product, places)
        lifted = Bounds(product.low << places.lift, product.high << places.lift, 0)
        if self.scaling is Scaling.TWICE:
            lifted = lifted.shifted(places.first, self.first_rounding)
        return lifted.shifted(places.last, self.rounding)

    def _loosely(self, product: Bounds, places: Places) -> Bounds:
        """Bounds that hold for any named rounding, and for any shift beyond this one."""
        low, high = product.low << places.lift, product.high << places.lift
        if precision := SIGNIFICANT_BITS.get(self.scaling):
            low, high = low - (abs(low) >> precision - 3), high + (abs(high) >> precision - 3)
        low, high, _ = Bounds(low, high, 0).shifted(places.first + places.last, None)
        if self.divisor:
            least, most = self.divisor.bounds.range
            low = np.minimum(low // least, low // most)
            high = np.maximum(-(-high // least), -(-high // most))
        rules = (self.rounding, self.first_rounding)
        slack = sum(rounding_room(0, rule) for rule in rules if isinstance(rule, AddThenShift))
        return Bounds(low - slack, high + slack, 0)

    def passes(self, source: Bounds) -> list[Pass]:
        size = max(source.range.magnitude, 1)
        lift, first, last = self.places(source.fraction)
        multiplier = self.multiplier.array if self.multiplier else _ONE
        if self.scaling in SIGNIFICANT_BITS:
            return self._in_floats(multiplier << lift, last, size)

        multiplier = multiplier << lift if lift.any() else multiplier
        passes, factors = [], Range.of(multiplier)
        size *= max(factors.magnitude, 1)
        if factors != (1, 1):
            factor = multiplier.astype(carrier(size), copy=False)
            passes.append(lambda x: np.multiply(x, factor, dtype=factor.dtype, casting="unsafe"))
        if self.divisor:
            divisor, (least, most) = self.divisor.array, self.divisor.bounds.range
            if least == most and most & most - 1 == 0:
                last = last + most.bit_length() - 1
            else:
                size, last = size + most << QUARTERS, last + QUARTERS
                dtype = carrier(size)
                passes += [
                    to(dtype),
                    partial(casts.quotient_quarters, divisor=divisor.astype(dtype)),
                ]
        if first.any():
            passes += _shifting(first, self.first_rounding, size)
            size = (size + rounding_room(0, self.first_rounding) >> int(first.min())) + 1
        return passes + _shifting(last, self.rounding, size)

    def _in_floats(self, multiplier: Array, shift: Array, size: int) -> list[Pass]:
        factor = (multiplier / (1 << shift)).astype(self.scaling.value)
        dtype = carrier(int((size * abs(multiplier) >> shift).max()) + 2 << QUARTERS + 1)
        return [
            lambda values: casts.float_quarters(values.astype(factor.dtype) * factor, dtype),
            partial(casts.move_point, places=-QUARTERS, mode=self.rounding),
        ]

    def segments(self, values: Array) -> Array | None:
        """A constant that differs by sign can make it jump back at zero."""
        if isinstance(self.rounding, AddThenShift) and self.scaling is Scaling.TWICE:
            return values
        if isinstance(self.rounding, AddThenShift) or isinstance(self.first_rounding, AddThenShift):
            return np.asarray((values > 0).astype(np.int8) - (values < 0))
        return None

    def period(self, later: int | None, fraction: int) -> int | None:
        is_fixed = all(parameter.is_fixed for parameter in self.parameters)
        if later is None or self.scaling is not Scaling.ONCE or not is_fixed:
            return None
        times, over = np.broadcast_arrays(*self.factor(fraction))
        rounds = (times % over).any() or isinstance(self.rounding, AddThenShift)
        if (over & over - 1).any() or (self.rounding.sees_sign and rounds):
            return None
        whole = over * max(later, 2)  # a rounding may look at the last bit that it keeps
        return int((whole // np.gcd(whole, times)).max())

    def spacing(self, step: int, fraction: int) -> int:
        if self.scaling is not Scaling.ONCE or not all(p.is_fixed for p in self.parameters):
            return 1
        times, over = np.broadcast_arrays(*self.factor(fraction))
        is_exact = not ((times % over).any() or isinstance(self.rounding, AddThenShift))
        if (times * step % over).any() or not (is_exact or self.rounding.is_blind):
            return 1
        return gcd(*(times * step // over).flat)


def _shifting(places: Array, mode: RoundingRule, size: int) -> list[Pass]:
    if not places.any():
        return []
    dtype = carrier(size + rounding_room(int(places.max()), mode))
    shift = partial(casts.shift_right, shift=np.maximum(places, 1).astype(dtype), mode=mode)
    if places.all():
        return [to(dtype), shift]
    is_whole = places == 0
    return [to(dtype), lambda values: np.where(is_whole, values, shift(values))]
