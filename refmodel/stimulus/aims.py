"""Patches that reach the corners of a node's arithmetic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice, zip_longest
from typing import NamedTuple

import numpy as np

from refmodel import seeded
from refmodel.datapath import BySign, Chain, Largest, Map, Reduce, Scale, carrier
from refmodel.faults.channels import of_channel
from refmodel.faults.proofs.filters import Filters
from refmodel.faults.proofs.transfer import at_position
from refmodel.fixed import Array, Range, Rounding
from refmodel.stimulus.crossings import Crossings
from refmodel.stimulus.patches import Patches
from refmodel.stimulus.textures import STYLES

_RECOVERING_FILTERS = 4
_PATCHES = 256  # that one laborious guess makes, over all its channels
_MOST_CORNERS = 40
_TIED_EDGES = 64
_FEW_TAPS, _SAMPLES = 8, 1 << 20


class _Recovery(NamedTuple):
    channel: int
    patch: Array
    is_later: Array  # the values that are added after the overflow


class Aims:
    def __init__(self, patches: Patches, key: str) -> None:
        node = patches.model
        self._patches, self._combine = patches, node.combine
        self._stages = at_position(patches.sites.first)(node.stages)
        self._keys = (f"aim/{key}/{n}" for n in count())
        self.crossings = Crossings(self._stages, node.combine.bounds, patches.channels)
        self._low, self._high = self.crossings.low, self.crossings.high
        combine = node.combine
        only_moves = isinstance(combine, Map) and len(combine.operands) == 1 and not node.stages
        self._can_steer = not only_moves and not (
            isinstance(combine, Largest) and combine.gives != "value"
        )

    def bounds(self, most: int) -> list[Array]:
        """Each filter at its largest and its smallest sum, the most extreme filters first."""
        if not self._can_steer:
            return []
        highest, lowest = (np.argsort(ends, kind="stable") for ends in (-self._high, self._low))
        aims = [
            aim
            for pair in zip(highest.tolist(), lowest.tolist(), strict=True)
            for aim in zip(pair, (True, False), strict=True)
        ]
        aims = aims[: most if isinstance(self._combine, Reduce) else 2]
        starts = self._patches.textures("random", len(aims))
        return [self._patches.extreme(c, up, x) for (c, up), x in zip(aims, starts, strict=True)]

    def near_bounds(self, channels: Sequence[int]) -> list[Array]:
        """Patches that are extreme but for a few values."""
        found = []
        for channel in channels if self._can_steer else ():
            starts = self._patches.varied(_PATCHES // len(channels), STYLES[:2])
            draws = seeded.integers(next(self._keys), Range(0, 63), (len(starts), *starts[0].shape))
            for n, (start, draw) in enumerate(zip(starts, draws, strict=True)):
                patch = self._patches.extreme(channel, n % 4 < 2, start)
                found.append(np.where(draw < 1 << n // 4 % 6, start, patch))
        return found

    def accumulator_limits(self, channels: Sequence[int]) -> list[Array]:
        """Sums just inside the accumulator's range."""
        rule = self._combine.inside.rule if isinstance(self._combine, Reduce) else None
        if rule is None:
            return []
        low, high = rule.range
        sums = [end for step in (0, 1, 3) for end in (low + step, high - step)]
        return self.at([(channel, sum) for channel in channels for sum in sums])

    def step_ties(self, channels: Sequence[int]) -> list[Array]:
        """Products that are ties where a product or an adder rounds, and little else."""
        styles = ("random", "half", "sparse", "tiny")
        return [
            patch
            for channel in channels
            for patch, _ in self._tied(channel, _PATCHES // len(channels), styles)
        ]

    def tied_edges(self, channels: Sequence[int]) -> list[Array]:
        """The same, with the other values steered to a step of the output, where a tie shows."""
        aims = self._steps(channels, -(-_TIED_EDGES // (2 * len(channels)))) if channels else []
        counts = Counter(channel for channel, _ in aims)
        tied = {c: self._few_ties(c, count) for c, count in counts.items()}
        chosen = [(aim, *each) for aim in aims for each in islice(tied[aim[0]], 1)]
        if not chosen:
            return []
        targets, starts, are_ties = zip(*chosen, strict=True)
        return self._patches.approaching(targets, starts, free=[~each for each in are_ties])

    def _few_ties(self, channel: int, number: int) -> Iterator[tuple[Array, Array]]:
        """In the first spill, if that rounds. Otherwise in a product or two."""
        sum, patches = self._combine, self._patches
        assert isinstance(sum, Reduce)
        bounds = sum.inside
        if not (sum.spill and bounds.spills and sum.spill.fraction < bounds.fraction):
            yield from self._tied(channel, number, ("tiny",), most=2)
            return
        step, zero = 1 << bounds.fraction - sum.spill.fraction, patches.sources[0].zero_point
        is_first = patches.by_value(channel, sum.step_of < sum.spills_before.argmax()).weights > 0
        bias = 0 if sum.bias_is_last else bounds.bias.low.item(channel % bounds.bias.low.size)
        places, weights = patches.slopes(channel)
        for patch in patches.varied(number, ("small", "half")):
            products = (weights * is_first).astype(object) @ (patch[places] - zero)
            held = bias + round(products / patches.unit)
            yield patches.steered(channel, patch, step // 2 - held % step, is_first), is_first

    def _tied(
        self, channel: int, number: int, styles: Sequence[str], most: int = _PATCHES
    ) -> Iterator[tuple[Array, Array]]:
        """Patches, each with which of the values that the channel reads make ties.

        That is about one in four, or about `most`.
        """
        sum, patches = self._combine, self._patches
        if not isinstance(sum, Reduce):
            return
        bounds, zero = sum.inside, patches.sources[0].zero_point
        coarsest = min(bounds.term_fraction, bounds.step_fraction, bounds.fraction)
        half = 1 << max(bounds.product_fraction - coarsest, 1) - 1
        places, weights = patches.slopes(channel)
        ties = half // np.maximum((weights & -weights).astype(object), 1)
        values = np.multiply.outer((1, -1, 3, -3), ties) + zero
        fits = (values >= patches.low[places]) & (values <= patches.high[places])
        values = np.where(fits, values, zero).astype(patches.low.dtype)
        starts, taps = patches.varied(number, styles), np.arange(len(places))
        lots = Range(0, max(15, 4 * int(fits.any(axis=0).sum()) // most))
        draws = seeded.integers(next(self._keys), lots, (len(starts), len(places)))
        for patch, draw in zip(starts, draws, strict=True):
            is_tie = (draw < 4) & fits[draw % 4, taps]
            patch[places] = np.where(is_tie, values[draw % 4, taps], patch[places])
            yield patch, is_tie

    def peaks(self) -> list[Array]:
        """For a maximum: the largest value at each place in the window, and at two at once."""
        if not isinstance(self._combine, Largest):
            return []
        patches, channels = self._patches, self._patches.channels
        taps = len(patches.slopes(0).places)
        found = patches.varied(-(-min(taps, _PATCHES) // channels), ["random"])
        for n, patch in enumerate(found):
            np.minimum(patch, patches.high - 1, out=patch)
            for channel in range(channels):
                place = patches.slopes(channel).places[(n * channels + channel) % taps]
                patch[place] = patches.high[place]
        return found + patches.varied(3, ["negative", "extremes", "negative"])

    def corner_sums(self) -> list[Array]:
        """For each channel: ties of both signs and parities, sums beside them, and both sides of
        each limit. Those that a channel cannot reach lie outside its bounds."""
        crossings, first, later = self.crossings, [], []
        middle = (np.add(*crossings.live) // 2)[None]
        for n, stage in enumerate(crossings.stages):
            fraction = crossings.chain(n).result.fraction
            if isinstance(stage, Scale) and stage.can_round(fraction):
                nearest = crossings.chain(n + 1, Rounding.HALF_UP)
                # Where zero is out of sight, ties among the values that can be seen must do.
                seen = crossings.levels(nearest, middle)[0]
                levels = [seen * 0 + level for level in (2, 1, 0, -1)] + [seen, seen + 1]
                ties = crossings.at(nearest, np.array(levels))
                whole = crossings.at(
                    crossings.chain(n + 1, Rounding.FLOOR), np.array([[1], [-1]], object)
                )
                first += list(ties.above[:4])
                later += [*ties.above[4:], ties.below[0], ties.below[3]]
                later += [*whole.above, whole.above[0] + 1, whole.below[1]]
            if boundaries := stage.boundaries(fraction):
                levels = [level.ravel() + self._low * 0 for level in boundaries]
                above, below = crossings.at(crossings.chain(n), np.array(levels))
                first += [above[0], *below[1:]]
                later += [below[0], *above[1:]]
        return (first + later)[:_MOST_CORNERS]

    def ties(self, turn: int, crossings: Crossings | None = None) -> Array:
        """For each channel, a tie in the last rounding. Signs and parities take turns."""
        crossings = crossings or self.crossings
        stop = (
            max(n for n, stage in enumerate(crossings.stages) if isinstance(stage, Scale | BySign))
            + 1
        )
        nearest = crossings.chain(stop, Rounding.HALF_UP)
        levels = np.array([1, 0, 2, -1], object)[(np.arange(len(self._low)) + turn) % 4]
        preferred, other = crossings.at(nearest, np.array([levels, 1 - levels % 2])).above
        return np.asarray(np.where(preferred > crossings.high, other, preferred))

    def ties_and_limits(self) -> list[Array]:
        aims = [aim for n, row in enumerate(self.corner_sums()) for aim in self._choose(row, n)]
        return self.at(list(dict.fromkeys(aims)))

    def edges(self, channels: Sequence[int], each: int) -> list[Array]:
        """Sums just below and just above a step of the output: any error at all shows there."""
        aims = self._steps(channels, each)
        return self.at(aims, ("random", "extremes", "random", "coarse", "half"))

    def _steps(self, channels: Sequence[int], each: int) -> list[tuple[int, int]]:
        """For each of these channels, the sums on both sides of so many steps of its output."""
        crossings = self.crossings
        if not crossings.stages or not channels:
            return []
        low, high = crossings.live
        draws = seeded.integers(next(self._keys), Range(0, 1 << 16), (each, 1)).astype(object)
        levels = crossings.levels(crossings.whole, low + (high - low) * draws // (1 << 16))
        lowest = crossings.levels(crossings.whole, np.array([low, high])).min(axis=0)
        steps = crossings.at(crossings.whole, np.maximum(levels, lowest + 1))
        return [
            (c, int(side[row, c]))
            for row in range(each)
            for c in channels
            if low[c] < high[c]
            for side in steps
        ]

    def sampled_edges(self, channels: Sequence[int]) -> list[Array]:
        """The same for a sum of few products, which cannot be steered to every value. Those of a
        great many random inputs that end nearest to a step of the output will do."""
        sum, patches, crossings, found = self._combine, self._patches, self.crossings, []
        if not isinstance(sum, Reduce) or sum.taps.slots > _FEW_TAPS or not sum.inside.is_linear:
            return []
        if carrier(2 * sum.bounds.range.magnitude).hasobject or patches.unit.numerator != 1:
            return []
        for channel in channels[:2]:
            (places, weights), start = patches.slopes(channel), patches.textures("random", 1)[0]
            low, high = patches.sources[0].type.range
            values = seeded.integers(next(self._keys), Range(low, high), (_SAMPLES, len(places)))
            sums = (values - start[places]) @ weights * patches.unit.denominator
            sums += int(patches.sums([start])[0, channel])
            chain = Chain(of_channel(crossings.whole.stages, channel), crossings.whole.bounds[0])
            here = sums.clip(*sum.bounds.range).reshape(-1, 1, 1, 1)
            for reach in (1, 2, 4):
                ends = (chain((here + step).clip(*sum.bounds.range)) for step in (-reach, reach))
                for n in np.flatnonzero(next(ends) != next(ends))[: _PATCHES // 4]:
                    found.append(start.copy())
                    found[-1][places] = values[n]
        return found

    def at(
        self, aims: Sequence[tuple[int, int]], styles: Sequence[str] = STYLES[:4]
    ) -> list[Array]:
        inside = [(c, min(max(sum, self._low[c]), self._high[c])) for c, sum in aims]
        return self._patches.reaching(inside, styles) if self._can_steer else []

    def recoveries(self, sum: Reduce) -> list[Array]:
        """Sums that overflow this accumulator on the way, and then come back into sight."""
        return [recovery.patch for recovery in self._recoveries(sum)]

    def recovered_edges(self, sum: Reduce) -> list[Array]:
        """The same, ending on either side of a step of the output, where an error of 1 shows."""
        crossings, patches, found = self.crossings, self._patches, []
        for channel, patch, is_later in self._recoveries(sum):
            sums = patches.sums([patch])
            level = crossings.levels(crossings.whole, sums)[0]
            steps = crossings.at(crossings.whole, np.array([level + n for n in (0, 1, 2, -1)]))
            for target in np.array(steps)[:, :, channel].T.ravel():
                found.append(patches.steered(channel, patch, target - sums.item(channel), is_later))
        return found

    def _recoveries(self, sum: Reduce) -> list[_Recovery]:
        bounds, rule = sum.inside, sum.inside.rule
        if rule is None or not bounds.overflows or bounds.fraction != self._combine.bounds.fraction:
            return []
        filters = Filters(sum, self._stages)
        (low, high, _), (bottom, top) = filters.sequence, self.crossings.live
        sides = (
            self._recover(filters, True, high, low, rule.range.high, top),
            self._recover(filters, False, -low, -high, -rule.range.low, -bottom),
        )
        return [each for pair in zip_longest(*sides) for each in pair if each is not None]

    def _recover(
        self, filters: Filters, rising: bool, toward: Array, away: Array, limit: int, flat: Array
    ) -> Iterator[_Recovery]:
        """With signs such that sums rise to `limit`, and the output is constant from `flat` up."""
        patches = self._patches
        excess = toward.cumsum(axis=1) - limit
        back = away.sum(axis=1)[:, None] - away.cumsum(axis=1)
        sight = np.minimum(flat, limit)[:, None] - (limit + back)  # how far the rest can undo it
        room = np.minimum(excess, sight)
        first = int(not filters.sum.bias_is_last)  # the sequence's place for the first product
        for channel in np.argsort(-room.max(axis=1), kind="stable")[:_RECOVERING_FILTERS].tolist():
            usable = np.flatnonzero(room[channel] > 0).tolist()
            if not usable:
                return
            for turn in dict.fromkeys((int(room[channel].argmax()), usable[0], usable[-1])):
                is_later = patches.by_value(channel, filters.sum.step_of + first > turn).weights > 0
                start = patches.textures("random", 1)[0]
                patch = patches.extreme(channel, is_later != rising, start)
                slack = int(sight[channel, turn]) - 1
                nearer = patches.steered(channel, patch, slack if rising else -slack, is_later)
                yield from (_Recovery(channel, each, is_later) for each in (nearer, patch))

    def _choose(self, sums: Array, turn: int) -> list[tuple[int, int]]:
        """One channel that can reach its sum, with room to spare. Channels take turns."""
        room = np.minimum(sums - self._low, self._high - sums)
        ranked = np.argsort(-room, kind="stable")
        able = ranked[2 * room[ranked] >= max(room.max(), 0)].tolist()
        return [(able[turn % len(able)], int(sums[able[turn % len(able)]]))] if able else []
