"""A multiplier and a shift, listed in the network file or loaded as tensors."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from refmodel import exact, limits
from refmodel.datapath import Bounds, Parameter, Scale
from refmodel.errors import InputError
from refmodel.fixed import SIGNIFICANT_BITS, NumberType, Range, Rounding, Scaling
from refmodel.layers.loaded import (
    ConstantFields,
    Constants,
    Key,
    Loaded,
    ShiftCounts,
    ShiftFields,
    holding,
    tensor_name,
)
from refmodel.layers.schema import Fields
from refmodel.layers.tensors import Tensor

_FLOAT_EXPONENTS = 60  # keeps every product of a float rule well inside float32's normal numbers
_WIDEST_SHIFT = 62  # the most that a signed 64-bit product can be shifted by, with its rounding


class FactorFields(Fields):
    multiplier: Constants = (1,)
    shift: ShiftCounts = (0,)

    @property
    def scales(self) -> bool:
        is_listed = isinstance(self.multiplier, tuple) and isinstance(self.shift, tuple)
        return not is_listed or set(self.multiplier) != {1} or set(self.shift) != {0}


class Factor(NamedTuple):
    """multiplier / 2**shift, as the datapath holds them. None stands for 1 and for 0."""

    multiplier: Parameter | None = None
    shift: Parameter | None = None

    @classmethod
    def load(
        cls, key: Key, fields: FactorFields, loaded: Loaded, channels: int, source: Bounds | None
    ) -> Self:
        names = [tensor_name((*key, word)) for word in ("multiplier", "shift")]
        if not fields.scales and not set(names) & set(loaded.per_case):
            return cls()
        multipliers, shifts = fields.multiplier, fields.shift
        if isinstance(multipliers, tuple) and isinstance(shifts, tuple):
            # Both files have one entry for each channel, if either has.
            count = max(len(multipliers), len(shifts))
            multipliers, shifts = (n * count if len(n) == 1 else n for n in (multipliers, shifts))
        type = (
            holding(multipliers, 32, 64) if isinstance(multipliers, tuple) else NumberType(True, 32)
        )
        times = loaded.constants((*key, "multiplier"), multipliers, channels, type)
        type = holding(shifts, 8, 16) if isinstance(shifts, tuple) else NumberType(True, 8)
        places = loaded.constants((*key, "shift"), shifts, channels, type)
        if places.type.fraction:
            raise InputError(f"shift has the type {places.type}; give it one with no fraction bits")

        legal = _declared(multipliers, times) or _usual_multipliers(times)
        loaded.tensors[names[0]] = replace(times, legal=legal)
        is_left = isinstance(shifts, ShiftFields) and shifts.left
        legal = _declared(shifts, places) or _usual_shifts(places, times, is_left, source)
        loaded.tensors[names[1]] = replace(places, legal=legal)

        multiplier, shift = loaded.parameter(names[0]), loaded.parameter(names[1], has_point=False)
        limits.require(
            "its largest shift", shift.bounds.range.magnitude, limits.SUM_BITS, "use less"
        )
        if is_left:
            shift = shift.then(Scale(multiplier=Parameter.of(-1)))
        is_one = multiplier.is_fixed and multiplier.bounds.range == (1, 1) and not multiplier.point
        return cls(None if is_one else multiplier, shift)

    @property
    def most_places(self) -> int:
        """How many more fraction bits a product has than the value that was multiplied."""
        point = self.multiplier.point if self.multiplier else 0
        return point + (self.shift.bounds.range.high if self.shift else 0)

    def require_usable(self, scale: Scale, fraction: int, source: Bounds | None) -> None:
        scaling, precision = scale.scaling, SIGNIFICANT_BITS.get(scale.scaling)
        if scale.divisor and scaling is not Scaling.ONCE:
            raise InputError(f'an average is rounded once; for scaling "{scaling}", use mode "sum"')
        if (scale.divisor or precision) and not isinstance(scale.rounding, Rounding):
            raise InputError(
                f"rounding {scale.rounding} needs a plain shift; name a mode, "
                'or use scaling "once" or "twice" on a sum'
            )
        if precision is None:
            return
        if source is None or not all(parameter.is_fixed for parameter in scale.parameters):
            raise InputError(
                f"scaling {scaling} is for a layer's output, with a multiplier and a shift that "
                'are the same for every case; use "once" or "twice"'
            )
        if problem := unsuited_to_floats(scale, fraction, source):
            raise InputError(problem)


def unsuited_to_floats(scale: Scale, fraction: int, source: Bounds) -> str | None:
    """Why a scale with a float rule cannot be a layer's, if it cannot."""
    scaling, precision = scale.scaling, SIGNIFICANT_BITS[scale.scaling]
    factors = map(np.ravel, np.broadcast_arrays(*scale.factor(fraction)))
    for times, over in zip(*factors, strict=True):
        factor, shift = Fraction(times, over), over.bit_length() - 1
        in_range = not factor or abs(times.bit_length() - shift) <= _FLOAT_EXPONENTS
        if exact.round_to_float(factor, precision) != factor or not in_range:
            return (
                f"{times}/2^{shift} does not suit scaling {scaling}; use a multiplier of "
                f"at most {precision} bits, and a factor between 2^-60 and 2^60"
            )
    if source.range.magnitude > 1 << 53:
        return f'scaling {scaling} takes sums of up to 54 bits; use "once"'
    return None


def _declared(given: tuple[int, ...] | ConstantFields, tensor: Tensor) -> Range | None:
    """The range of a tensor that is drawn at random."""
    if isinstance(given, tuple) or (given.has_source and given.random is None):
        return None
    return given.random_range(tensor.type)


def _usual_multipliers(tensor: Tensor) -> Range:
    """All the numbers of the width and the signs of those that were given."""
    low, high = Range.of(tensor.values)
    return NumberType.holding(Range(low, high)).range


def _usual_shifts(shifts: Tensor, times: Tensor, is_left: bool, source: Bounds | None) -> Range:
    """Those given, and all that give a factor below 1 and leave something of the largest value."""
    given = Range.of(shifts.values)
    bits = NumberType.holding(Range.of(times.values)).bits
    widest = min(bits + (source.range.signed_bits if source else 0) - 1, _WIDEST_SHIFT)
    usual = Range(min(bits, widest), widest).moved(-times.type.fraction)
    low, high = given.joined(Range(-usual.high, -usual.low) if is_left else usual)
    return Range(max(low, shifts.type.range.low), min(high, shifts.type.range.high))


def literal_factor(
    tensors: Mapping[str, Tensor], key: Key, fields: FactorFields, channel: int
) -> tuple[int, int]:
    """For the literal model: one channel's multiplier, and its shift to the right."""
    if tensor_name((*key, "shift")) not in tensors:
        return 1, 0
    multipliers, shifts = (tensors[tensor_name((*key, word))] for word in ("multiplier", "shift"))
    multiplier = int(multipliers.values[channel % len(multipliers.values)])
    shift = int(shifts.values[channel % len(shifts.values)])
    if isinstance(fields.shift, ShiftFields) and fields.shift.left:
        shift = -shift
    return multiplier, shift + multipliers.type.fraction
