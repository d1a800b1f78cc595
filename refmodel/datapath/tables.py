"""The stages that look a value up: in a table, between two entries, or among thresholds."""

from dataclasses import dataclass

import numpy as np

from refmodel.datapath import casts
from refmodel.datapath.bounds import Bounds, carrier, per_channel
from refmodel.datapath.stage import Parameter, Pass, Stage, to
from refmodel.fixed import Array, Rounding


@dataclass(frozen=True, eq=False)
class Table(Stage):
    """A ROM. Its address is the low bits of the index, less `first`."""

    entries: Parameter
    fraction: int
    first: int = 0
    """The index at address 0: zero for two's complement, and the lowest for offset binary."""

    def bounds(self, source: Bounds) -> Bounds:
        return Bounds.between(self.entries.bounds.range, self.fraction)

    def passes(self, source: Bounds) -> list[Pass]:
        entries = np.roll(self.entries.array, self.first)
        mask = len(entries) - 1
        return [lambda index: entries.take(index.astype(np.intp) & mask)]

    def segments(self, values: Array) -> Array | None:
        return values

    def period(self, later: int | None, fraction: int) -> int | None:
        return len(self.entries.values)


@dataclass(frozen=True, eq=False)
class Interpolate(Stage):
    """A ROM with an entry for every 2**bits indices from `first` on, and a line between them."""

    entries: Parameter
    fraction: int
    first: int
    bits: int
    rounding: Rounding

    def bounds(self, source: Bounds) -> Bounds:
        return Bounds.between(self.entries.bounds.range, self.fraction)

    def passes(self, source: Bounds) -> list[Pass]:
        size = 2 * self.entries.bounds.range.magnitude + 1 << self.bits
        entries = self.entries.array.astype(carrier(size + (1 << self.bits)))
        slopes = np.diff(entries)

        def look_up(index: Array) -> Array:
            steps = index.astype(np.int64) - self.first
            address, rest = steps >> self.bits, steps & (1 << self.bits) - 1
            rise = slopes.take(address, mode="wrap") * rest.astype(entries.dtype)
            base: Array = entries[:-1].take(address, mode="wrap")
            return base + casts.move_point(rise, -self.bits, self.rounding)

        return [look_up]

    def segments(self, values: Array) -> Array | None:
        return np.asarray(values.astype(np.int64) - self.first >> self.bits)


@dataclass(frozen=True, eq=False)
class Thresholds(Stage):
    """Counts the thresholds, [channel, number], that the value reaches."""

    thresholds: Parameter
    fraction: int
    """The binary point that the count is given."""
    is_strict: bool = False

    def lined_up(self, fraction: int) -> Array:
        """The least input, at this binary point, that counts for each threshold."""
        finer = 0 if self.thresholds.fraction is None else self.thresholds.point - fraction
        values = self.thresholds.array.astype(object) << max(-finer, 0)
        least: Array = -(-(values + self.is_strict) >> max(finer, 0))
        return least

    def bounds(self, source: Bounds) -> Bounds:
        least = self.lined_up(source.fraction)[:, None]
        low, high = ((end >= least).sum(axis=2) for end in source[:2])
        return Bounds(per_channel(low.tolist()), per_channel(high.tolist()), self.fraction)

    def passes(self, source: Bounds) -> list[Pass]:
        low, high = source.range
        dtype = carrier(source.range.magnitude + 1)
        rows = np.sort(self.lined_up(source.fraction).clip(low, high + 1).astype(dtype))

        def count(values: Array) -> Array:
            if len(rows) == 1:
                return np.asarray(rows[0].searchsorted(values, side="right"))
            each = np.broadcast_to(values, (len(values), len(rows), *values.shape[2:]))
            found = [row.searchsorted(each[:, n], side="right") for n, row in enumerate(rows)]
            return np.stack(found, axis=1)

        return [to(dtype), count]

    def boundaries(self, fraction: int) -> list[Array]:
        """The middle, the lowest and the highest threshold."""
        least = np.sort(self.lined_up(fraction))
        chosen = dict.fromkeys((least.shape[1] // 2, 0, least.shape[1] - 1))
        return [per_channel(least[:, n]) for n in chosen]
