"""What values a tensor takes, and the power-of-two scale that serves them best."""

from math import frexp, inf

import numpy as np

from refmodel.fixed import Array, NumberType

_BINS = 1 << 16  # one for each sign, exponent and leading seven bits of a float32's mantissa
_FINER_SCALES = 6  # that are tried beyond the one that clips nothing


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


def _candidates(signed: bool, bits: int, largest: float) -> list[NumberType]:
    """From the finest that reaches past `largest`, which wins a tie. Zero is taken as 1/2."""
    fraction = bits - signed - frexp(largest)[1]
    finer = range(fraction + 1, fraction + 1 + _FINER_SCALES)
    return [NumberType(signed, bits, f) for f in (fraction, fraction - 1, *finer)]
