"""The straight line from sums to outputs, through saturation, wrapping and overflowed sums."""

from typing import NamedTuple

import numpy as np

from refmodel.fitting.bench import Bench
from refmodel.fixed import Array

_BINS_AN_OCTAVE = 8
_SLOPES_TRIED = 3
_NEIGHBOURS = 6  # on each side of a point, that vote for it as the start of the line
_LEAST_POINTS = 4  # on a channel's line, for it to count as found
_NEAR = 1.6  # steps: as far from its line as any rounding of the output leaves a value
_EDGE_ROUNDS, _EDGE_PULL = 2, 0.7  # a pull of 1 suits a sharp band, and 0.5 a blurred one
_CLEARLY_BETTER = 0.9  # of the misfit, for a slope for each channel to be preferred to one


class Line(NamedTuple):
    """output = slope * sum + offset, up to wrapping. Each has a value for each channel."""

    slope: Array
    offset: Array
    points: Array
    """How many values lie on it."""
    misfit: float

    @property
    def is_found(self) -> Array:
        return self.points >= _LEAST_POINTS


def roughness(sums: Array, seen: Array, modulus: float) -> Array:
    """Low where outputs are a function of sums, whatever function. Positions are the last axis."""
    order = np.argsort(sums, axis=-1)
    return roughness_in_order(np.take_along_axis(seen, order, -1), modulus)


def roughness_in_order(seen: Array, modulus: float) -> Array:
    jumps = abs(np.diff(seen, axis=-1))
    found: Array = np.log2(1 + np.minimum(jumps, abs(modulus - jumps))).mean(axis=-1)
    return found


def lines(bench: Bench, sums: Array, live: Array) -> list[Line]:
    """With one slope, and with one for each channel. The likelier comes first."""
    if len(sums) < 2:
        return []
    order = np.lexsort((sums, ~live), axis=0)
    x, y, live = (np.take_along_axis(a, order, 0) for a in (sums, bench.seen.astype(float), live))
    live[1:] &= (x[1:] != x[:-1]) | (y[1:] != y[:-1])  # a flat picture is one point, not many
    order = np.argsort(~live, axis=0, kind="stable")
    x, y, live = (np.take_along_axis(a, order, 0) for a in (x, y, live))
    ratios = _ratios(bench, x, y, live)
    channels = x.shape[1]
    shared = [
        _grown(bench, x, y, live, np.full(channels, slope), True)
        for slope in _modes(ratios.ravel())
    ]
    if not shared:
        return []
    one = min(shared, key=lambda line: line.misfit)
    if channels == 1:
        return [one]
    starts = np.array([(_modes(column) + [one.slope[0]] * 2)[:2] for column in ratios.T]).T
    tried = [_grown(bench, x, y, live, start, False) for start in (one.slope, *starts)]
    misfits = np.array([_misfits(bench, x, y, live, line.slope, line.offset) for line in tried])
    best = misfits.argmin(axis=0), np.arange(channels)
    slope, offset, points = (np.array([line[n] for line in tried])[best] for n in range(3))
    each = Line(slope, offset, points, float(misfits[best].sum()))
    return [each, one] if each.misfit < _CLEARLY_BETTER * one.misfit else [one, each]


def _ratios(bench: Bench, x: Array, y: Array, live: Array) -> Array:
    """Rise over run between points at all distances. It is NaN where that says nothing."""
    found, least_rise = [], 1 if bench.is_coarse else 2  # a rise of 1 may be only a rounding
    for lag in (1 << n for n in range((len(x) - 1).bit_length())):
        rise, run = bench.wrapped(y[lag:] - y[:-lag]), x[lag:] - x[:-lag]
        is_told = live[lag:] & live[:-lag] & (run > 0) & (abs(rise) >= least_rise)
        found.append(np.where(is_told, rise, np.nan) / np.where(is_told, run, 1))
    return np.concatenate(found)


def _modes(ratios: Array) -> list[float]:
    """The ratios that are far commoner than those around them."""
    peaks = []
    for sign in (1, -1):
        logs = np.log2(sign * ratios[sign * ratios > 0]) * _BINS_AN_OCTAVE
        if not len(logs):
            continue
        first = np.floor(logs.min()) - _BINS_AN_OCTAVE
        counts = np.bincount((logs - first).astype(int), minlength=3 * _BINS_AN_OCTAVE)
        sharpness = np.convolve(counts, [-1, -1, -1, 0, 1, 4, 1, 0, -1, -1, -1], "same")
        for _ in range(_SLOPES_TRIED):
            at = int(sharpness.argmax())
            near = logs[abs(logs - first - at - 0.5) < 1.5]
            if sharpness[at] > 0 and len(near):
                peaks.append((sharpness[at], sign * 2 ** (np.median(near) / _BINS_AN_OCTAVE)))
            sharpness[max(at - 2, 0) : at + 3] = 0
    return [float(slope) for _, slope in sorted(peaks, reverse=True)[:_SLOPES_TRIED]]


def _grown(bench: Bench, x: Array, y: Array, live: Array, slope: Array, is_shared: bool) -> Line:
    """From one good point outwards. Each fit says how the values twice as far out have wrapped."""
    start = _starts(bench, x, y, live, slope), np.arange(x.shape[1])
    origin, height = x[start], y[start]
    run = x - origin
    distances = np.sort(np.where(live, abs(run), np.inf), axis=0)
    count, spread = _NEIGHBOURS, np.full(x.shape[1], bench.modulus / 8)
    near = live
    for _ in range(len(x).bit_length() + 2):
        inside = live & (abs(run) <= distances[min(count, len(x) - 1)])
        off = bench.wrapped(y - height - slope * run)
        spread = np.minimum(np.maximum(4 * medians(abs(off), inside), _NEAR), 1.5 * spread)
        near = inside & (abs(off) <= spread)
        tilt, lift = least_squares(run, off, near, is_shared, damping=(_NEAR / slope) ** 2)
        slope, height, count = slope + tilt, height + lift, 2 * count
    offset = height - slope * origin
    return Line(slope, offset, near.sum(axis=0), _misfits(bench, x, y, live, slope, offset).sum())


def _starts(bench: Bench, x: Array, y: Array, live: Array, slope: Array) -> Array:
    """In each channel, of the points that agree with their neighbours, the one nearest the middle.

    Sums in the middle are the least likely to have overflowed."""
    disagreement = np.zeros(x.shape)
    for lag in range(1, min(_NEIGHBOURS + 1, len(x))):
        off = bench.wrapped(y[lag:] - y[:-lag] - slope * (x[lag:] - x[:-lag]))
        size = np.log1p(np.where(live[lag:] & live[:-lag], abs(off), _NEAR))
        disagreement[lag:] += size
        disagreement[:-lag] += size
    is_good = live & (disagreement <= medians(disagreement, live))
    middle = medians(x, np.ones_like(live))
    found: Array = np.where(is_good, abs(x - middle), np.inf).argmin(axis=0)
    return found


def _misfits(bench: Bench, x: Array, y: Array, live: Array, slope: Array, offset: Array) -> Array:
    found: Array = (np.log1p(abs(bench.wrapped(y - slope * x - offset))) * live).sum(axis=0)
    return found


def medians(values: Array, chosen: Array) -> Array:
    """Of each channel's chosen values, or zero."""
    counts = chosen.sum(axis=0)
    ordered = np.sort(np.where(chosen, values, np.inf), axis=0)
    return np.where(counts, ordered[np.maximum(counts - 1, 0) // 2, np.arange(len(counts))], 0)


def means(values: Array, chosen: Array) -> Array:
    found: Array = (values * chosen).sum(axis=0) / np.maximum(chosen.sum(axis=0), 1)
    return found


def least_squares(
    x: Array, y: Array, chosen: Array, is_shared: bool, damping: Array | float = 0.0
) -> tuple[Array, Array]:
    """Slope and offset by channel. `damping` keeps the slope of points that lie close near zero."""
    x_mean, y_mean = means(x, chosen), means(y, chosen)
    centred = (x - x_mean) * chosen
    above, below = (centred * y).sum(axis=0), (centred * centred).sum(axis=0) + damping
    if is_shared:
        above, below = np.full_like(above, above.sum()), np.full_like(below, below.sum())
    slope = above / np.where(below > 0, below, 1)
    return slope, y_mean - slope * x_mean


class Residue(NamedTuple):
    """What is left of the outputs once a line is taken away."""

    slope: Array
    off: Array
    near: Array
    """The values that are on the line."""


def residue(bench: Bench, sums: Array, slope: Array, centre: Array, live: Array) -> Residue:
    """About the best line near this one. A rounding may treat each sign in its own way."""
    off = bench.wrapped(bench.seen - slope * sums - centre)
    off = bench.wrapped(off - medians(off, live))
    near = live & (abs(off) <= np.maximum(4 * medians(abs(off), live), _NEAR))
    is_negative = (sums * slope < 0).astype(float)
    sides = near * is_negative, near * (1 - is_negative)
    weights = [side / np.maximum(side.sum(axis=0), 1) for side in sides]

    def centred(values: Array) -> Array:
        below, above = (np.einsum("pc,pc->c", values, weight) for weight in weights)
        found: Array = values - above - is_negative * (below - above)
        return found

    def tilted(values: Array) -> Array:
        above = np.einsum("pc,pc->c", lever, values)
        found: Array = (above.sum() if is_shared else above) / scatter
        return found

    run, off, is_shared = centred(sums), centred(off), bool((slope == slope[0]).all())
    lever = run * near
    scatter = np.maximum((lever * run).sum(axis=None if is_shared else 0), np.finfo(float).tiny)
    tilt = tilted(off)
    slope, off = slope + tilt, off - tilt * run
    # The edges of the band place it far more closely than the mean of its values does.
    for _ in range(_EDGE_ROUNDS):
        pull = _EDGE_PULL * np.sign(off) * (abs(off) > 0.5)
        tilt = tilted(pull)
        slope, off = slope + tilt, off - tilt * run - (pull - centred(pull))
    return Residue(slope, off, near)


def excess(found: Residue, live: Array) -> float:
    """How far values lie outside the band, one step wide, that one rounding leaves."""
    return float(np.log1p(np.maximum(abs(found.off[live]) - 0.5, 0)).sum())
