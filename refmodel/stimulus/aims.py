"""Patches that reach the corners of a layer's arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, zip_longest
from typing import NamedTuple

import numpy as np

from refmodel import seeded
from refmodel.faults.curves import Curve
from refmodel.faults.filters import Filters
from refmodel.fixed import Array, Range, Rounding
from refmodel.primitives import Permute, WindowMac, WindowMax
from refmodel.ranges import carrier
from refmodel.stimulus.patches import STYLES, Patches

_RECOVERING_FILTERS = 4


class _Recovery(NamedTuple):
    channel: int
    patch: Array
    is_later: Array  # the values that are added after the overflow


class Aims:
    def __init__(self, patches: Patches, seed: int) -> None:
        self._patches, self._model = patches, patches.model
        self._back = self._model.back.at(patches.sites.first)
        self._keys = (f"aim/{seed}/{n}" for n in count())
        self._sums = self._model.core.bounds
        everyone = np.zeros((patches.channels, 1, 1), object)
        self._low, self._high = ((end + everyone).ravel() for end in self._sums[:2])
        self._dtype = np.promote_types(carrier(4 * self._sums.range.magnitude), np.int64)
        self._can_steer = not isinstance(self._model.core.op, Permute)

    def bounds(self, most: int) -> list[Array]:
        """Each filter at its largest and its smallest sum, the most extreme filters first."""
        if not self._can_steer:
            return []
        highest, lowest = (
            np.argsort(-self._high, kind="stable"),
            np.argsort(self._low, kind="stable"),
        )
        aims = [
            aim
            for pair in zip(highest, lowest, strict=True)
            for aim in zip(pair, (True, False), strict=True)
        ]
        aims = aims[: most if isinstance(self._model.core.op, WindowMac) else 2]
        starts = self._patches.textures("random", len(aims))
        return [
            self._patches.extreme(int(c), up, x) for (c, up), x in zip(aims, starts, strict=True)
        ]

    def near_bounds(self, channels: Sequence[int]) -> list[Array]:
        """Patches that are extreme but for a few values."""
        found = []
        for channel in channels if self._can_steer else ():
            starts = self._patches.varied(256 // len(channels), STYLES[:2])
            draws = seeded.integers(next(self._keys), Range(0, 63), (len(starts), *starts[0].shape))
            for n, (start, draw) in enumerate(zip(starts, draws, strict=True)):
                patch = self._patches.extreme(channel, n % 4 < 2, start)
                found.append(np.where(draw < 1 << n // 4 % 6, start, patch))
        return found

    def accumulator_limits(self, channels: Sequence[int]) -> list[Array]:
        """Sums just inside the accumulator's range."""
        op = self._model.core.op
        if not isinstance(op, WindowMac) or op.accumulator is None:
            return []
        low, high = op.accumulator.range
        sums = [end for step in (0, 1, 3) for end in (low + step, high - step)]
        return self.at([(channel, sum) for channel in channels for sum in sums])

    def step_ties(self, channels: Sequence[int]) -> list[Array]:
        """Products that are ties where the product or the accumulator rounds, and little else."""
        op, patches, found = self._model.core.op, self._patches, []
        if not isinstance(op, WindowMac):
            return []
        half = 1 << max(op.product_fraction - min(op.term_fraction, op.fraction), 1) - 1
        for channel in channels:
            reads, weights = patches.slopes(channel)
            ties = half // np.maximum((weights & -weights).astype(object), 1)
            starts = patches.varied(256 // len(channels), ("random", "half", "sparse", "tiny"))
            draws = seeded.integers(next(self._keys), Range(0, 15), (len(starts), *weights.shape))
            for patch, draw in zip(starts, draws, strict=True):
                values = ties * np.array([1, -1, 3, -3, *[0] * 12])[draw] + op.source.zero_point
                fits = (
                    (draw < 4)
                    & (values >= op.source.type.range.low)
                    & (values <= op.source.type.range.high)
                )
                patch[:, reads] = np.where(fits, values, patch[:, reads])
                found.append(patch)
        return found

    def peaks(self) -> list[Array]:
        """For max pooling: the largest value at each place in the window."""
        if not isinstance(self._model.core.op, WindowMax):
            return []
        _, channels, pixels = self._patches.shape
        patches, top = (
            self._patches.varied(-(-pixels // channels), ["random"]),
            self._sums.range.high,
        )
        for n, patch in enumerate(patches):
            np.minimum(patch, top - 1, out=patch)
            patch[0, range(channels), (n * channels + np.arange(channels)) % pixels] = top
        return patches + self._patches.varied(2, ["negative"])

    def ties_and_limits(self) -> list[Array]:
        """Ties of both signs and both parities, sums just beside them, and each limit."""
        stage = self._back.stage
        if stage is None:
            return []
        live_low, live_high = self._live()
        ties = self._thresholds(np.array([[2], [1], [0], [-1]], object), Rounding.HALF_UP)
        # Where zero is out of sight, ties among the values that can be seen must do.
        middle = (live_low + live_high) // 2
        others = self._thresholds(np.array([middle, middle + 1]), Rounding.HALF_UP)
        whole = self._thresholds(np.array([[1], [-1]], object), Rounding.FLOOR)
        low, high = self._limits()
        limits = self._thresholds(np.array([high + 1, low]), stage.cast.rounding)
        rows = [*ties, limits[0], limits[1] - 1, *others, ties[0] - 1, ties[3] - 1]
        rows += [limits[0] - 1, limits[1], *whole, whole[0] + 1, whole[1] - 1]
        return self.at([aim for n, row in enumerate(rows) for aim in self._choose(row, n)])

    def edges(self, channels: Sequence[int], each: int) -> list[Array]:
        """Sums just below and just above a step of the output: any error at all shows there."""
        if self._back.stage is None or not channels:
            return []
        low, high = self._live()
        draws = seeded.integers(next(self._keys), Range(0, 1 << 16), (each, 1)).astype(object)
        steps = self._thresholds(
            low + 1 + (high - low - 1) * draws // (1 << 16), self._back.stage.cast.rounding
        )
        aims = [
            (c, int(row[c]) - below)
            for row in steps
            for c in channels
            if low[c] < high[c]
            for below in (0, 1)
        ]
        return self.at(aims, ("random", "extremes", "random", "coarse", "half"))

    def at(
        self, aims: Sequence[tuple[int, int]], styles: Sequence[str] = STYLES[:4]
    ) -> list[Array]:
        return list(self._patches.reaching(aims, styles)) if self._can_steer else []

    def recoveries(self, op: WindowMac) -> list[Array]:
        """Sums that overflow `op`'s accumulator on the way, and then come back into sight."""
        return [recovery.patch for recovery in self._recoveries(op)]

    def recovered_edges(self, op: WindowMac) -> list[Array]:
        """The same, ending on either side of a step of the output, where an error of 1 shows."""
        mode, patches, found = self._model.stage.cast.rounding, self._patches, []
        for channel, patch, is_later in self._recoveries(op):
            sums = patches.sums([patch])[..., None, None]
            level = self._curve(mode).ready.rounded(sums)[0, :, 0, 0].astype(object)
            steps = self._thresholds(np.array([level + n for n in (0, 1, 2, -1)]), mode)[:, channel]
            for target in (step - below for step in steps for below in (0, 1)):
                found.append(patches.steered(channel, patch, target - sums.item(channel), is_later))
        return found

    def _recoveries(self, op: WindowMac) -> list[_Recovery]:
        sum, rule = Filters(op, self._back), op.accumulator
        if rule is None or not sum.bounds.overflows or op.fraction != self._sums.fraction:
            return []
        low, high, _ = sum.sequence
        live_low, live_high = self._live()
        mode = self._model.stage.cast.rounding
        top, bottom = self._thresholds(np.array([live_high, live_low + 1]), mode)
        sides = (
            self._recover(sum, True, high, low, rule.range.high, top),
            self._recover(sum, False, -low, -high, -rule.range.low, 1 - bottom),
        )
        return [each for pair in zip_longest(*sides) for each in pair if each is not None]

    def _recover(
        self, sum: Filters, rising: bool, toward: Array, away: Array, limit: int, flat: Array
    ) -> Iterator[_Recovery]:
        """With signs such that sums rise to `limit`, and the output is constant from `flat` up."""
        op, patches = sum.op, self._patches
        excess = toward.cumsum(axis=1) - limit
        back = away.sum(axis=1)[:, None] - away.cumsum(axis=1)
        sight = np.minimum(flat, limit)[:, None] - (limit + back)  # how far the rest can undo it
        room = np.minimum(excess, sight)
        first = int(not (op.bias and op.bias.last))  # the sequence's place for the first product
        for channel in np.argsort(-room.max(axis=1), kind="stable")[:_RECOVERING_FILTERS].tolist():
            usable = np.flatnonzero(room[channel] > 0).tolist()
            if not usable:
                return
            for turn in dict.fromkeys((int(room[channel].argmax()), usable[0], usable[-1])):
                is_later = patches.by_pixel(sum.step_of + first > turn)[None] > 0
                patch = patches.extreme(
                    channel, is_later != rising, patches.textures("random", 1)[0]
                )
                slack = int(sight[channel, turn]) - 1
                nearer = patches.steered(channel, patch, slack if rising else -slack, is_later)
                yield from (_Recovery(channel, each, is_later) for each in (nearer, patch))

    def _choose(self, sums: Array, turn: int) -> list[tuple[int, int]]:
        """One channel that can reach its sum, with room to spare. Channels take turns."""
        room = np.minimum(sums - self._low, self._high - sums)
        able = [
            c
            for c in np.argsort(-room, kind="stable").tolist()
            if 2 * room[c] >= max(room.max(), 0)
        ]
        return [(able[turn % len(able)], int(sums[able[turn % len(able)]]))] if able else []

    def _limits(self) -> tuple[Array, Array]:
        """For each channel, the rounded values at which the output stops following."""
        stage = self._model.stage
        low, high = stage.limits
        added = stage.bias.ravel() + stage.zero_point + self._low * 0
        return low - added, high - added

    def _live(self) -> tuple[Array, Array]:
        """For each channel, the rounded values that it can reach and that the output follows."""
        stage, (low, high) = self._model.stage, self._limits()
        reach = self._curve(stage.cast.rounding).ready.rounded(
            np.array([self._low, self._high])[..., None, None]
        )
        reach = reach[:, :, 0, 0].astype(object)
        if stage.cast.overflow in ("wrap", "keep_sign") and not stage.clamp:
            low, high = low if stage.relu else reach[0], np.maximum(reach[1], low)
        return np.minimum(np.maximum(reach[0], low), high), np.maximum(
            np.minimum(reach[1], high), low
        )

    def _curve(self, mode: Rounding) -> Curve:
        stage = self._back.stage
        assert stage
        back = replace(self._back, stage=replace(stage, cast=replace(stage.cast, rounding=mode)))
        return Curve(back, self._sums.fraction, self._sums.range)

    def _thresholds(self, levels: Array, mode: Rounding) -> Array:
        """[row, channel]: the least sum that rounds to the level or more; far off if none can."""
        rounded = self._curve(mode).ready.rounded
        levels = (levels + self._low * 0)[..., None, None]
        low, high = (
            (end + levels[..., 0, 0] * 0).astype(self._dtype)[..., None, None]
            for end in (self._low, self._high)
        )
        is_inside = (rounded(low) < levels) & (levels <= rounded(high))
        levels = (levels * is_inside).astype(rounded(low).dtype)
        far = high + 2
        for _ in range(int((high - low).max()).bit_length()):
            middle = (low + high) >> 1
            is_below = rounded(middle) < levels
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return np.asarray(np.where(is_inside, high, far)[..., 0, 0], object)
