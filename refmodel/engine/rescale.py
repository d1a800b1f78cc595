"""The output stage on arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refmodel import ranges
from refmodel.engine import cast
from refmodel.fixed import SIGNIFICANT_BITS, Array, Overflow, Rounding, Scaling
from refmodel.primitives import QUARTERS, Rescale
from refmodel.ranges import Bounds, carrier

_HIGH_MULTIPLY_BITS = 31

Pass = Callable[[Array], Array]


class Rescaler:
    """A Rescale for inputs within known bounds, as a list of passes over an array.

    It leaves out each pass that can change nothing, and gives each the narrowest type that is safe.
    """

    def __init__(self, op: Rescale, source: Bounds) -> None:
        offset, clamped = ranges.offset(op, source), ranges.clamped(op, source)
        self.bounds = clamped.overflowed(op.cast)
        # One clip does the activation, the clamp and any saturation.
        saturates = op.cast.saturates and op.cast.overflow is not Overflow.ERROR
        kept = self.bounds.range if saturates else clamped.range
        overflow = None if saturates or op.cast.range.covers(kept) else op.cast
        added = op.bias + op.zero_point
        room = offset.range.magnitude + max(map(abs, added.flat)) + kept.magnitude
        dtype = carrier(room + (1 << op.cast.type.bits if overflow else 0))

        size = max(source.range.moved(-op.subtract).magnitude, source.range.magnitude, 1)
        scaling = _in_floats if op.scaling in SIGNIFICANT_BITS else _in_integers
        self._rounding = [_to(carrier(size + abs(op.subtract))), *_adding(-op.subtract)] * bool(
            op.subtract
        )
        self._rounding += [*scaling(op, source.fraction, size), _to(dtype)]
        self._finishing = _adding(added.astype(dtype))
        if kept != offset.range:
            low, high = (cast.constant(end, dtype) for end in kept)
            self._finishing.append(lambda values: values.clip(low, high))
        if overflow:
            self._finishing.append(cast.overflow_rule(overflow, dtype, "output"))

    def __call__(self, values: Array) -> Array:
        return self.finish(self.round(values))

    def round(self, values: Array) -> Array:
        """Scale and round. The result never falls as the input rises."""
        for each in self._rounding:
            values = each(values)
        return values

    def finish(self, values: Array) -> Array:
        """Offset, clamp and handle overflow."""
        for each in self._finishing:
            values = each(values)
        return values


def _to(dtype: np.dtype[Any]) -> Pass:
    return lambda values: values.astype(dtype, copy=False)


def _adding(constant: int | Array) -> list[Pass]:
    return [lambda values: values + constant] if np.any(constant) else []


def _in_floats(op: Rescale, fraction: int, size: int) -> list[Pass]:
    multiplier, shift = op.factor(fraction)
    factor = (multiplier / (1 << shift)).astype(op.scaling.value)
    dtype = carrier(int((size * multiplier >> shift).max()) + 2 << QUARTERS + 1)
    return [
        lambda values: cast.float_quarters(values.astype(factor.dtype) * factor, dtype),
        partial(cast.move_point, places=-QUARTERS, mode=op.cast.rounding),
    ]


def _in_integers(op: Rescale, fraction: int, size: int) -> list[Pass]:
    (multiplier, shift), divisor, mode = op.factor(fraction), op.divisor, op.cast.rounding
    most = 1 if divisor is None else int(divisor.max())
    if divisor is not None and divisor.min() == most and most & most - 1 == 0:
        shift, divisor = shift + most.bit_length() - 1, None
    size *= max(int(multiplier.max()), 1)

    passes = []
    if (multiplier != 1).any():
        factor = multiplier.astype(carrier(size))
        passes.append(
            lambda values: np.multiply(values, factor, dtype=factor.dtype, casting="unsafe")
        )
    if divisor is not None:
        size, shift = size + most << QUARTERS, shift + QUARTERS
        passes += [
            _to(carrier(size)),
            partial(cast.quotient_quarters, divisor=divisor.astype(carrier(size))),
        ]
    if op.scaling is Scaling.TWICE:
        first = np.minimum(shift, _HIGH_MULTIPLY_BITS)
        passes += _shifting(first, Rounding.HALF_UP, size)
        size, shift = (size >> int(first.min())) + 1, shift - first
    return passes + _shifting(shift, mode, size)


def _shifting(places: Array, mode: Rounding, size: int) -> list[Pass]:
    if not places.any():
        return []
    is_uneven = not places.all()
    dtype = carrier(size + (1 << int(places.max())) << is_uneven)
    # A channel that drops nothing drops one added zero instead.
    idle = (places == 0).astype(np.int8).astype(dtype)
    shift = partial(cast.shift_right, shift=places.astype(dtype) + idle, mode=mode)
    return [_to(dtype), *[lambda values: values << idle] * is_uneven, shift]
