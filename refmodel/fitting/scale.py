"""The multiplier and the rounding. Each output confines the multiplier to an interval."""

from collections.abc import Iterator
from math import ceil, floor, frexp, isfinite, ldexp
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import QUARTERS, casts
from refmodel.datapath.scale import HIGH_MULTIPLY_BITS
from refmodel.fitting.bench import Bench, Sums
from refmodel.fitting.line import means, residue
from refmodel.fitting.subject import Changes
from refmodel.fixed import Array, NumberType, Rounding

ROUNDINGS = (
    *(Rounding.FLOOR, Rounding.HALF_UP, Rounding.TOWARD_ZERO, Rounding.HALF_EVEN),
    *(Rounding.HALF_AWAY, Rounding.HALF_DOWN, Rounding.HALF_TOWARD_ZERO, Rounding.CEIL),
    *(Rounding.AWAY_FROM_ZERO, Rounding.TO_ODD, Rounding.HALF_ODD),
)
"""The commonest in hardware first."""

_SHORT_BITS = 8  # a multiplier of no more that fits is no piece of a 31-bit one
_ALIKE = 0.01  # slopes that differ by less than this share may be one
_OPEN = 1e-9  # steps: makes an interval's end exclusive, and is well above float64's noise
_MEAN_TOLERANCE = 0.3  # steps, between the mean error of a mode and that of the dump
_MULTIPLIER_BITS = 40
_SURE = 5  # standard errors around the least-squares slope, within which the true one lies
_LARGEST_CONSTANT = 2  # steps. More is a zero point
_ROUNDING_NOISE = 0.3  # steps: the standard deviation of a rounding's error
_ZERO_POINT_SIZE, _CONSTANT_SIZE = 8, 4  # what each counts for, against the bits of a multiplier
_KEPT = 4


class Scaled(NamedTuple):
    """A candidate, ordered by how many values on the line it misses and then by its size."""

    missed: int
    size: float
    changes: Changes


class _Points(NamedTuple):
    """The values on the line."""

    sums: Array
    outputs: Array
    """As they were before any wrapping."""
    near: Array
    slope: Array
    dropped: int

    @property
    def groups(self) -> list[tuple[Array, float]]:
        """The points that share a multiplier, and about what that is."""
        if (self.slope == self.slope[0]).all():
            return [(self.near, self.slope[0])]
        channels = np.arange(len(self.slope))
        return [(self.near & (channels == n), self.slope[n]) for n in channels]


def scalings(
    bench: Bench, changes: Changes, slope: Array, constant: float, live: Array
) -> list[Changes]:
    """The best multipliers, roundings and zero points for sums that are taken to be right."""
    sums = bench.sums(changes)
    if sums is None:
        return []
    centre = constant + late_bias(bench, changes, Rounding.HALF_UP)
    slope, _, near = residue(bench, sums.steps, slope, centre, live)
    if not near.any() or not np.isfinite(slope).all() or not slope.all():
        return []
    expected = slope * sums.steps + centre
    outputs = np.rint(expected + bench.wrapped(bench.seen - expected))
    points = _Points(sums.steps, outputs, near, slope, sums.dropped)
    readings = [points]
    if 0 < np.ptp(slope) < _ALIKE * abs(slope[0]):
        readings.append(points._replace(slope=np.full_like(slope, np.median(slope))))
    found = [
        scaled
        for each in readings
        for scaled in (*_named(bench, changes, each), *_constant(bench, changes, each, sums))
    ]
    return [each.changes for each in sorted(found, key=lambda each: each[:2])[:_KEPT]]


def late_bias(bench: Bench, changes: Changes, mode: Rounding) -> Array:
    """What a bias at the output adds."""
    subject, bias = bench.subject, bench.bias()
    if bias is None or "bias" in changes or subject.value("bias.at", changes) != "output":
        return np.zeros((1, 1))
    fraction = NumberType.parse(subject.value("bias.type", changes)).fraction
    fraction += subject.value("bias.shift", changes) or 0
    places = subject.output_type(changes).fraction - fraction
    return casts.move_point(bias.astype(object), places, mode).astype(float)


def _zero_point(bench: Bench, changes: Changes, value: int) -> int:
    """Of the values that wrapping makes alike, the one that the output's type holds."""
    low, high = bench.subject.output_type(changes).range
    return (value - low) % (high - low + 1) + low


def _named(bench: Bench, changes: Changes, points: _Points) -> Iterator[Scaled]:
    near, exact = points.near, points.slope * points.sums
    for rank, mode in enumerate(ROUNDINGS):
        outputs = points.outputs - late_bias(bench, changes, mode)
        typical = sum(_preimage(np.rint(exact), mode)) / 2 - np.rint(exact)
        if mode is Rounding.TO_ODD:
            typical = np.zeros_like(exact)
        mean = float((outputs - exact + typical)[near].mean())
        zero = round(mean)
        if abs(mean - zero) > _MEAN_TOLERANCE + 1 / near.sum() ** 0.5:
            continue
        low, high = _preimage(outputs - zero, mode)
        stored = _zero_point(bench, changes, zero)
        keys = {"output.rounding": str(mode), "output.zero_point": stored}
        size = rank / len(ROUNDINGS)
        if stored not in (0, bench.subject.rough.output.zero_point):
            size += _ZERO_POINT_SIZE
        missed, factors = _factors(points, low, high)
        yield Scaled(missed, size + _size(factors), keys | _keys(factors) | _ONCE)
        if missed or _size(factors) > _SHORT_BITS * len(factors):
            twice = _twice(points, low, high)
            if twice:
                yield Scaled(twice.missed, size + twice.size + 1, keys | twice.changes)


_ONCE = {"output.scaling": "once", "output.first_rounding": None}
Factor = tuple[int, int]
"""A multiplier and a shift."""


def _preimage(outputs: Array, mode: Rounding) -> tuple[Array, Array]:
    """The least and the largest real number that a mode rounds to each output."""
    kinds = np.array([-4, -3, -2, -1, 0, 1, 2, 3, 4])  # a mode sees only the sign and the parity
    quarters = np.arange(-4, 5)
    rounded = casts.move_point(4 * kinds[:, None] + quarters, -QUARTERS, mode)
    is_own = rounded == kinds[:, None]
    first, last = quarters[is_own.argmax(axis=1)], quarters[::-1][is_own[:, ::-1].argmax(axis=1)]
    low = np.where(first % 2, (first - 1) / 4 + _OPEN, first / 4)
    high = np.where(last % 2, (last + 1) / 4 - _OPEN, last / 4)
    kind = (np.sign(outputs) * (2 + outputs % 2)).astype(int) + 4
    return outputs + low[kind], outputs + high[kind]


def _factors(points: _Points, low: Array, high: Array) -> tuple[int, list[Factor]]:
    """The simplest multipliers that put the most sums between their bounds."""
    missed, intervals = 0, []
    for chosen, slope in points.groups:
        sums, least, most = points.sums[chosen], low[chosen], high[chosen]
        is_zero = sums == 0
        missed += int(((least > 0) | (most < 0))[is_zero].sum())
        ends = np.sort(np.stack([least, most])[:, ~is_zero] / sums[~is_zero], axis=0)
        outside, interval = _stab(ends[0], ends[1], (slope * 0.5, slope * 1.5))
        missed += outside
        intervals.append((min(interval), max(interval)))
    factors = [_simplest(*interval) for interval in intervals]
    # Channels that the data pins down less are likely to have a shift that the others have.
    shift = max(shift for _, shift in factors)
    if any(abs(multiplier) != 1 for multiplier, _ in factors):
        for n, (first, last) in enumerate(intervals):
            middle = round(ldexp((first + last) / 2, shift))
            if ldexp(last - first, shift) > 2 and ldexp(last - first, factors[n][1]) > 0.5:
                factors[n] = middle, shift
    return missed, factors


def _stab(
    lows: Array, highs: Array, default: tuple[float, float]
) -> tuple[int, tuple[float, float]]:
    """The stretch that lies in the most of these intervals, and how many it is not in."""
    if not len(lows):
        return 0, default
    if lows.max() <= highs.min():
        return 0, (float(lows.max()), float(highs.min()))
    lows, highs = np.sort(lows), np.sort(highs)
    closed = np.searchsorted(highs, lows)
    depth = np.arange(1, len(lows) + 1) - closed
    best = int(depth.argmax())
    end = highs[min(closed[best], len(highs) - 1)]
    return len(lows) - int(depth[best]), (float(lows[best]), float(end))


def _simplest(low: float, high: float) -> Factor:
    """The number in an interval with the fewest significant bits."""
    first = -frexp(max(abs(low), abs(high)))[1]
    for shift in range(first, first + _MULTIPLIER_BITS):
        multiplier = ceil(ldexp(low, shift)) or 1
        if multiplier <= ldexp(high, shift):
            break
    return multiplier, shift


def _size(factors: list[Factor]) -> int:
    return sum(multiplier.bit_length() for multiplier, _ in factors)


def _keys(factors: list[Factor]) -> Changes:
    """One shift for all channels, unless they differ in nothing else or by too much."""
    multipliers, shifts = (list(column) for column in zip(*factors, strict=True))
    common = [multiplier << max(shifts) - shift for multiplier, shift in factors]
    if set(multipliers) != {1} and max(map(abs, common)) < 1 << HIGH_MULTIPLY_BITS:
        multipliers, shifts = common, [max(shifts)]
    return {"output.multiplier": _listed(multipliers), "output.shift": _listed(shifts)}


def _listed(values: list[int]) -> Any:
    return values[0] if len(set(values)) == 1 else values


def _twice(points: _Points, low: Array, high: Array) -> Scaled | None:
    """With multipliers of 31 bits, as gemmlowp has them. The second rounding drops the rest."""
    rest = -np.frexp(np.ldexp(points.slope, -points.dropped))[1]
    if (rest < 1).any() or (rest > 24).any():
        return None
    unit = np.ldexp(1.0, rest)
    least, most = np.ceil(low * unit) - 0.5, np.floor(high * unit) + 0.5
    missed, factors = _factors(points, least / unit, most / unit - _OPEN)
    shifts = [HIGH_MULTIPLY_BITS + int(n) - points.dropped for n in rest[: len(factors)]]
    pairs = zip(factors, shifts, strict=True)
    multipliers = [round(ldexp(multiplier, to - shift)) for (multiplier, shift), to in pairs]
    keys = {"output.multiplier": _listed(multipliers), "output.shift": _listed(shifts)}
    return Scaled(missed, _size(factors), keys | _ONCE | {"output.scaling": "twice"})


def _constant(bench: Bench, changes: Changes, points: _Points, sums: Sums) -> Iterator[Scaled]:
    """Rounding by a constant that is added before the shift, and may differ by sign."""
    outputs = points.outputs - late_bias(bench, changes, Rounding.FLOOR)
    factors = [_narrowest(points, outputs, *group) for group in points.groups]
    if any(factor is None for factor in factors):
        return
    known = [factor for factor in factors if factor]
    shift = max(shift for _, shift in known)
    multipliers = [multiplier << shift - own for multiplier, own in known]
    places = shift + sums.dropped
    if not 0 < places < 53:
        return
    exact = points.sums * np.ldexp(np.array(multipliers, float), -shift)
    least, missed, ranges = outputs - exact, 0, list[tuple[float, float]]()
    for is_own in (exact >= 0, exact < 0):
        own = least[points.near & is_own]
        outside, (low, high) = _stab(own, own + 1 - _OPEN, (-np.inf, np.inf))
        missed, ranges = missed + outside, [*ranges, (low, high)]
    both = max(low for low, _ in ranges), min(high for _, high in ranges)
    if both[0] <= both[1]:
        ranges = [both, both]
    ends = [end for end in (*ranges[0], *ranges[1]) if isfinite(end)]
    for zero in {0, bench.subject.rough.output.zero_point, *map(floor, ends[:1])}:
        if any(abs(end - zero) > _LARGEST_CONSTANT for end in ends):
            continue
        add, negative = (_roundest(low - zero, high - zero, places) for low, high in ranges)
        rule = {"add": add} | ({} if add == negative else {"add_negative": negative})
        keys = {
            "output.multiplier": _listed(multipliers),
            "output.shift": shift,
            "output.rounding": rule,
            "output.zero_point": _zero_point(bench, changes, zero),
        }
        size = _size(known) + _CONSTANT_SIZE * (1 + len(rule)) + bool(zero)
        yield Scaled(missed, size, keys | _ONCE)


def _narrowest(points: _Points, outputs: Array, chosen: Array, slope: float) -> Factor | None:
    """The simplest multiplier near the slope that leaves each sign's errors within one step."""
    sums, values = points.sums[chosen], outputs[chosen]
    sides = [side for side in (sums * slope >= 0, sums * slope < 0) if side.any()]
    scatter = sum(float(((sums[s] - means(sums, s)) ** 2).sum()) for s in sides)
    if not scatter:
        return _simplest(*sorted((slope * 0.9, slope * 1.1)))
    error = _SURE * _ROUNDING_NOISE / scatter**0.5 + abs(slope) * _OPEN
    if not isfinite(error) or error > abs(slope):
        return None
    first = _simplest(slope - error, slope + error)

    def width(factor: Factor) -> float:
        errors = values - sums * ldexp(factor[0], -factor[1])
        return max(float(np.ptp(errors[side])) for side in sides)

    if width(first) < 1:
        return first
    low, high = slope - error, slope + error
    for shift in range(first[1], first[1] + 16):
        tried = [(n, shift) for n in range(ceil(ldexp(low, shift)), floor(ldexp(high, shift)) + 1)]
        if not tried or len(tried) > 16:
            continue
        best = min(tried, key=width)
        if width(best) < 1:
            return best
        low, high = ldexp(best[0] - 1, -shift), ldexp(best[0] + 1, -shift)  # the width is convex
    return first


def _roundest(low: float, high: float, places: int) -> int:
    """The constant in this range, counted in steps of the result, with the fewest bits set."""
    if low <= 0 <= high:
        return 0
    multiplier, shift = _simplest(low, high)
    return ceil(ldexp(multiplier, places - shift))
