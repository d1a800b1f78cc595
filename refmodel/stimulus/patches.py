"""Patches: the input values under one window of a layer, as [input, channel, pixel]."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import count

import numpy as np

from refmodel import seeded
from refmodel.faults.datapath import PADDING, Positions
from refmodel.faults.fault import Subject
from refmodel.fixed import Array, MapSpec, Range
from refmodel.primitives import Add, WindowMac, WindowMax
from refmodel.stimulus.steering import steer

STYLES = ("random", "extremes", "half", "small", "tiny", "sparse", "coarse", "negative")
_SLOPE_BITS = 20
_ATTEMPTS = 6


def texture(spec: MapSpec, style: str, key: str, shape: tuple[int, ...]) -> Array:
    """Random stored values with some character."""
    (low, high), zero, bits = spec.type.range, spec.zero_point, spec.type.bits
    dtype = np.int64 if bits < 63 else object

    def draw(name: str, values: Range) -> Array:
        return seeded.integers(f"{key}/{name}", values, shape).astype(dtype)

    if style == "extremes":
        return np.array([low, high], dtype).take(draw("end", Range(0, 1)).astype(int))
    if style == "negative" and low < zero:
        return draw("values", Range(low, zero - 1))
    size = 1 << {"half": bits * 3 // 4, "small": bits // 2, "tiny": bits // 4}.get(style, bits)
    values = draw("values", Range(max(zero - size, low), min(zero + size, high)))
    if style == "sparse":
        return np.where(draw("keep", Range(0, 7)) == 0, values, np.array(zero, dtype))
    if style == "coarse":  # few significant bits make ties, however many bits are dropped
        coarse: Array = (
            draw("digits", Range(-3, 3)) << draw("place", Range(0, max(bits - 3, 0)))
        ) + zero
        return coarse.clip(low, high)
    return values


class Sites:
    """The windows of a layer that patches go into: those with the most pixels, not overlapping."""

    def __init__(self, subject: Subject) -> None:
        self._feed, self._shape = subject.model.feed, subject.layer.source.shape
        axes = zip((self._feed.rows, self._feed.columns), self._shape[1:], strict=True)
        self._rows, self._columns = (_apart(reads, size) for reads, size in axes)
        self.first = self._at(0)
        places = self._feed.places(self.first)[..., 0, 0, 0]
        self._pixels = np.unique(places[places != PADDING])
        self.pixel_of = np.where(places == PADDING, PADDING, np.searchsorted(self._pixels, places))
        """[i, j]: which of a patch's pixels each cell reads."""

    def __len__(self) -> int:
        return len(self._rows) * len(self._columns)

    @property
    def pixels(self) -> int:
        return len(self._pixels)

    def _at(self, site: int) -> Positions:
        row, column = divmod(site, len(self._columns))
        return Positions(*np.array([0, self._rows[row], self._columns[column]]).reshape(3, 1, 1, 1))

    def place(self, maps: Sequence[Array], site: int, patch: Array) -> None:
        places = self._feed.places(self._at(site))
        for x, values in zip(maps, patch, strict=True):
            x.reshape(len(x), -1)[:, np.unique(places[places != PADDING])] = values


def _apart(reads: Array, size: int) -> list[int]:
    inside = (reads >= 0) & (reads < size)
    best = inside[inside.sum(axis=1).argmax()]
    chosen: list[int] = []
    for n in np.flatnonzero((inside == best).all(axis=1)).tolist():
        if not chosen or (best.all() and reads[n, 0] > reads[chosen[-1], -1]):
            chosen.append(n)
    return chosen


class Patches:
    """Makes patches for a layer, and finds what they sum to."""

    def __init__(self, subject: Subject, seed: int) -> None:
        self.subject, self.model = subject, subject.model
        self.sources, self.sites = subject.layer.sources, Sites(subject)
        self.channels = subject.layer.output.shape[0]
        self.shape = (len(self.sources), self.sources[0].shape[0], self.sites.pixels)
        self._keys = (f"patch/{seed}/{n}" for n in count())
        self._slopes: dict[int, tuple[slice, Array]] = {}

    def textures(self, style: str, number: int) -> Array:
        shape = (number, *self.shape[1:])
        return np.stack([texture(s, style, next(self._keys), shape) for s in self.sources], axis=1)

    def varied(self, number: int, styles: Sequence[str] = STYLES) -> list[Array]:
        by_style = [self.textures(style, -(-number // len(styles))) for style in styles]
        return [patch for group in zip(*by_style, strict=True) for patch in group][:number]

    def cells(self, patches: Sequence[Array]) -> list[Array]:
        stacked, pixel_of, found = np.moveaxis(np.array(patches), 0, -1), self.sites.pixel_of, []
        for values, source in zip(stacked, self.sources, strict=True):
            cells = values.astype(source.type.dtype)[:, pixel_of]
            if pixel_of.min() == PADDING:
                cells[:, pixel_of == PADDING] = self.model.feed.pad
            found.append(cells[..., None, None])
        return found

    def from_window(self, window: list[Array]) -> Array:
        """The patch that has these [channel, i, j] for each input."""
        patch: Array = self.textures("random", 1)[0]
        for values, cells in zip(patch, window, strict=True):
            values[:, self.sites.pixel_of] = cells
        return patch

    def sums(self, patches: Sequence[Array]) -> Array:
        """[patch, channel]"""
        return self.model.core.sums(self.cells(patches), self.sites.first)[:, :, 0, 0]

    def slopes(self, channel: int) -> tuple[slice, Array]:
        """The input channels that a sum reads, and its weights on them: [input, channel, pixel]."""
        if channel not in self._slopes:
            self._slopes[channel] = self._find_slopes(channel)
        return self._slopes[channel]

    def _find_slopes(self, channel: int) -> tuple[slice, Array]:
        op = self.model.core.op
        if isinstance(op, WindowMac):
            width = self.shape[1] // op.groups
            first = channel // (self.channels // op.groups) * width
            return slice(first, first + width), self.by_pixel(op.matrix[channel])[None]
        weights = np.ones((len(self.sources), 1, self.sites.pixels), object)
        for n, term in enumerate(op.terms if isinstance(op, Add) else ()):
            assert isinstance(op, Add)
            multiplier, shift = (
                a.flat[channel % a.size] for a in term.factor(self.sources[n].type.fraction)
            )
            weights[n] = multiplier << op.fraction - term.cast.type.fraction + _SLOPE_BITS >> shift
        return slice(channel, channel + 1), weights

    def by_pixel(self, by_tap: Array) -> Array:
        """Numbers for one filter's taps, summed over the taps that read each [channel, pixel]."""
        pixel_of = self.sites.pixel_of.ravel()
        by_tap = by_tap.reshape(-1, len(pixel_of))
        found = np.zeros((self.sites.pixels + 1, len(by_tap)), np.int64)
        np.add.at(found, pixel_of, by_tap.T)
        return found[:-1].T

    @cached_property
    def unit(self) -> Fraction:
        """One step of a sum, in the unit of `slopes`."""
        op = self.model.core.op
        if isinstance(op, WindowMac):
            return Fraction(2) ** (op.product_fraction - op.fraction)
        return Fraction(1 << _SLOPE_BITS if isinstance(op, Add) else 1)

    def extreme(self, channel: int, rising: bool | Array, start: Array) -> Array:
        """`start`, with each value that the channel weighs at the end that raises or lowers it."""
        patch, (reads, weights) = start.copy(), self.slopes(channel)
        goes_up = (weights > 0) == rising
        for n, source in enumerate(self.sources):
            low, high = (np.array(end, patch.dtype) for end in source.type.range)
            ends = np.where(goes_up[n], high, low)
            patch[n, reads] = np.where(weights[n] == 0, patch[n, reads], ends)
        return patch

    def steered(self, channel: int, start: Array, change: int, free: Array | bool = True) -> Array:
        """`start` with `free` values moved, so that a linear sum is larger by `change`."""
        patch, (reads, weights) = start.copy(), self.slopes(channel)
        ends = [each for s in self.sources for each in [s.type.range] * weights[0].size]
        values = steer(
            (weights * free).ravel().tolist(),
            patch[:, reads].ravel().tolist(),
            ends,
            round(change * self.unit),
        )
        patch[:, reads] = np.array(values, patch.dtype).reshape(weights.shape)
        return patch

    def reaching(
        self, targets: Sequence[tuple[int, int]], styles: Sequence[str] = STYLES[:4]
    ) -> Iterator[Array]:
        """For each channel and sum, a patch with that sum, or else the nearest that was found."""
        patches = self.varied(len(targets), styles) if targets else []
        if isinstance(self.model.core.op, WindowMax):
            for patch, (channel, target) in zip(patches, targets, strict=True):
                pixels = patch[0, channel]
                pixels[pixels.argmax()] = target
                np.minimum(pixels, target, out=pixels)
            return iter(patches)
        best: list[tuple[float, Array]] = [(np.inf, patch) for patch in patches]
        open_ = list(range(len(targets)))
        for attempt in range(_ATTEMPTS + 1):
            if not open_:
                break
            sums = self.sums([patches[n] for n in open_])
            errors = {
                n: targets[n][1] - int(row[targets[n][0]])
                for n, row in zip(open_, sums, strict=True)
            }
            open_ = [n for n in open_ if errors[n]]
            fresh = self.varied(len(open_), styles) if open_ and attempt == _ATTEMPTS // 2 else []
            for n, error in errors.items():
                best[n] = min(best[n], (abs(error), patches[n]), key=lambda pair: pair[0])
            for k, n in enumerate(open_ if attempt < _ATTEMPTS else ()):
                patches[n] = (
                    fresh[k] if fresh else self.steered(targets[n][0], patches[n], errors[n])
                )
        return (patch for _, patch in best)
