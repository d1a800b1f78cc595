"""The output stage on arrays."""

import numpy as np

from refmodel import ranges
from refmodel.engine import cast
from refmodel.fixed import SIGNIFICANT_BITS, Array, Overflow, Rounding, Scaling
from refmodel.primitives import QUARTERS, Rescale
from refmodel.ranges import Bounds, carrier

_HIGH_MULTIPLY_BITS = 31


class Rescaler:
    """A Rescale for inputs within known bounds. It leaves out whatever cannot change them."""

    def __init__(self, op: Rescale, source: Bounds) -> None:
        self._op = op
        multiplier, shift = op.factor(source.fraction)
        divisor = op.divisor
        if divisor is not None and divisor.min() == divisor.max():
            count = int(divisor.max())
            if count & count - 1 == 0:
                shift, divisor = shift + count.bit_length() - 1, None

        offset, clamped = ranges.offset(op, source), ranges.clamped(op, source)
        self.bounds = clamped.overflowed(op.cast)
        overflows = not op.cast.range.covers(clamped.range)
        # One clip does the activation, the clamp and any saturation.
        saturates = op.cast.saturates and op.cast.overflow is not Overflow.ERROR
        kept = self.bounds.range if saturates else clamped.range
        self._clip = None if kept == offset.range else kept
        self._overflow = op.cast if overflows and not saturates else None
        size = max(source.range.moved(-op.subtract).magnitude, source.range.magnitude, 1)
        room = offset.range.magnitude + max(map(abs, op.bias.flat)) + abs(op.zero_point)
        room += kept.magnitude + (1 << op.cast.type.bits if self._overflow else 0)

        self._floats: Array | None = None
        self._shifts: list[tuple[Array, Rounding]] = []
        if op.scaling in SIGNIFICANT_BITS:
            self._dtype = carrier(max(size, room + 1 << QUARTERS + 1))
            self._floats = (multiplier / (1 << shift)).astype(op.scaling.value)
            return
        shifts = [(shift, op.cast.rounding)]
        if op.scaling is Scaling.TWICE:
            first = np.minimum(shift, _HIGH_MULTIPLY_BITS)
            shifts = [(first, Rounding.HALF_UP), (shift - first, op.cast.rounding)]
        largest = size * max(int(multiplier.max()), 1) + (1 << int(shift.max()))
        if divisor is not None:
            largest = (largest << QUARTERS + 1) + (int(divisor.max()) << QUARTERS)
            shifts = [(shift + QUARTERS, op.cast.rounding)]
        shifts = [(places, mode) for places, mode in shifts if places.any()]
        uneven = any(not places.all() for places, _ in shifts)
        self._dtype = carrier(max(largest + 1 << uneven, room))
        self._shifts = [(places.astype(self._dtype), mode) for places, mode in shifts]
        self._multiplier = multiplier.astype(self._dtype) if (multiplier != 1).any() else None
        self._divisor = None if divisor is None else divisor.astype(self._dtype)

    def __call__(self, values: Array) -> Array:
        return self.finish(self.round(values))

    def round(self, values: Array) -> Array:
        """Scale and round. The result never falls as the input rises."""
        op, values = self._op, values.astype(self._dtype, copy=False)
        if op.subtract:
            values = values - op.subtract
        if self._floats is not None:
            product = values.astype(self._floats.dtype) * self._floats
            quarters = cast.float_quarters(product, self._dtype)
            return cast.move_point(quarters, -QUARTERS, op.cast.rounding)
        if self._multiplier is not None:
            values = values * self._multiplier
        if self._divisor is not None:
            values = cast.quotient_quarters(values, self._divisor)
        for places, mode in self._shifts:
            if not places.all():  # a channel that drops nothing drops one added zero instead
                idle = (places == 0).astype(np.int8).astype(self._dtype)
                values, places = values << idle, places + idle
            values = cast.shift_right(values, places, mode)
        return values

    def finish(self, values: Array) -> Array:
        """Offset, clamp and handle overflow."""
        op = self._op
        if op.zero_point or op.bias.any():
            values = values + (op.bias + op.zero_point).astype(self._dtype)
        if self._clip:
            values = values.clip(*(cast.constant(end, self._dtype) for end in self._clip))
        return cast.overflow_rule(self._overflow, self._dtype, "output")(values)
