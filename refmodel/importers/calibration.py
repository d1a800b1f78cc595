"""What values a tensor takes, and the power-of-two scale that serves them best."""

from math import frexp, inf

import numpy as np

from refmodel.fixed import Array, NumberType

_BINS = 1 << 16  # one for each sign, exponent and leading seven bits of a float32's mantissa
_FINER_SCALES = 6  # that are tried beyond the one that clips nothing
_SCALES_IN_AN_OCTAVE = 4  # that are tried where a multiplier allows any
_MOST_FILTER_SHIFT = 16  # a fainter filter gains nothing, and its bias would need ever more bits


class Spread:
    """The values of one feature map over all calibration cases, in fixed memory."""

    def __init__(self) -> None:
        self.low, self.high, self.cases = inf, -inf, 0
        self._counts = np.zeros(_BINS, np.int64)
        self._total: Array = np.zeros(())

    def add(self, maps: Array) -> None:
        self.low, self.high = min(self.low, maps.min().item()), max(self.high, maps.max().item())
        self.cases += len(maps)
        self._total = self._total + maps.sum(axis=0, dtype=np.float64)
        bins = maps.astype(np.float32).ravel().view(np.uint32) >> 16
        self._counts += np.bincount(bins, minlength=_BINS)

    @property
    def mean(self) -> Array:
        """For each element of the map."""
        return self._total / self.cases

    def best_type(self, signed: bool, bits: int) -> NumberType:
        """The one with the least squared error, expected from rounding and seen from clipping."""
        bins = np.flatnonzero(self._counts)
        outer_edges = (bins << 16 | 0xFFFF).astype(np.uint32).view(np.float32)
        values = outer_edges.astype(np.float64).clip(self.low, self.high)

        def error(type: NumberType) -> float:
            step = 2.0**-type.fraction
            clipped = values - values.clip(type.range.low * step, type.range.high * step)
            rounded = np.minimum(values**2, step**2 / 12)
            return float(self._counts[bins] @ np.maximum(clipped**2, rounded))

        return min(_candidates(signed, bits, max(-self.low, self.high)), key=error)


def weight_type(weights: Array, bits: int) -> NumberType:
    """The signed type in which these very values have the least squared error."""

    def error(type: NumberType) -> float:
        steps = np.ldexp(weights, type.fraction)
        lost = steps - np.rint(steps).clip(*type.range)
        return float(np.square(lost).sum() * 4.0**-type.fraction)

    return min(_candidates(True, bits, float(abs(weights).max())), key=error)


def filter_factors(
    weights: Array, type: NumberType, multiplier_bits: int | None
) -> tuple[Array, Array]:
    """For each filter, the multiplier / 2**shift to divide it by, so that it fills `type`."""
    rows = np.ldexp(weights.reshape(len(weights), -1), type.fraction)
    filling = (abs(rows).max(axis=1) / type.range.high).clip(2.0**-_MOST_FILTER_SHIFT)
    bits = multiplier_bits or 1
    step = 1 / _SCALES_IN_AN_OCTAVE if multiplier_bits else 1
    best = np.full(len(rows), inf)
    multipliers, shifts = np.ones(len(rows)), np.zeros(len(rows), int)
    for octaves in np.arange(0, _FINER_SCALES, step):
        mantissas, exponents = np.frexp(filling * 2.0**-octaves)
        tried, exponents = np.ceil(np.ldexp(mantissas, bits)), bits - exponents
        has_carried = tried == 2**bits
        tried, exponents = tried / (1 + has_carried), exponents - has_carried
        factors = np.ldexp(tried, -exponents)[:, None]
        errors = np.square(rows - np.rint(rows / factors).clip(*type.range) * factors).sum(axis=1)
        wins = errors < best
        best[wins], multipliers[wins], shifts[wins] = errors[wins], tried[wins], exponents[wins]
    return multipliers.astype(np.int64), shifts


def _candidates(signed: bool, bits: int, largest: float) -> list[NumberType]:
    """From the finest that reaches past `largest`, which wins a tie. Zero is taken as 1/2."""
    fraction = bits - signed - frexp(largest)[1]
    finer = range(fraction + 1, fraction + 1 + _FINER_SCALES)
    return [NumberType(signed, bits, f) for f in (fraction, fraction - 1, *finer)]
