"""Patches: the input values that one position of a node's output reads."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import count
from math import inf
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Cells, Largest, Node, OverTaps, Reduce, Scope
from refmodel.datapath.moves import PADDING
from refmodel.faults.channels import Narrowing
from refmodel.faults.subject import Subject
from refmodel.fixed import Array
from refmodel.stimulus.sites import Sites
from refmodel.stimulus.steering import steer
from refmodel.stimulus.textures import STYLES, texture

_SLOPE_BITS = 20  # of precision, for slopes that are measured
_ATTEMPTS = 6


class Slopes(NamedTuple):
    """The values of a patch that one channel reads, and how much each adds to its sum."""

    places: Array
    weights: Array


class Patches:
    """Makes patches for a node with fixed parameters, and finds what they combine to."""

    def __init__(
        self, subject: Subject, sites: Sites, key: str, slots: list[Array] | None = None
    ) -> None:
        """`slots` stand in for those of the sites, where the node has only some of its channels."""
        self.subject, self.sites, self._slots = subject, sites, slots or sites.slots
        self.model: Node = subject.model
        self.channels, self.size = self.model.output.shape[0], len(sites.owners)
        layer = subject.layer
        self.sources = [layer.sources[layer.inputs.index(name)] for name in sites.maps]
        self.scope = Scope({}, sites.first)
        self._keys = (f"patch/{key}/{n}" for n in count())
        self._slopes: dict[int, Slopes] = {}
        self._orders: dict[int, Array] = {}
        self._dtype = np.int64 if all(s.type.bits < 63 for s in self.sources) else object
        self.low, self.high = (
            np.array(ends, self._dtype)[sites.owners]
            for ends in zip(*(source.type.range for source in self.sources), strict=True)
        )

    def narrowed(self, narrowing: Narrowing, key: str) -> "Patches":
        """For some of the node's channels. Its patches are patches of the whole node too."""
        slots = self._slots
        if narrowing.inputs:
            slots = [each[narrowing.inputs.indices] for each in slots]
        return Patches(replace(self.subject, model=narrowing(self.model)), self.sites, key, slots)

    def textures(self, style: str, number: int) -> Array:
        counts = np.bincount(self.sites.owners, minlength=len(self.sources)).tolist()
        parts = [
            texture(source.type, source.zero_point, style, next(self._keys), (number, size))
            for source, size in zip(self.sources, counts, strict=True)
        ]
        return np.hstack(parts).astype(self._dtype, copy=False)

    def varied(self, number: int, styles: Sequence[str] = STYLES) -> list[Array]:
        by_style = [self.textures(style, -(-number // len(styles))) for style in styles[:number]]
        return [patch for group in zip(*by_style, strict=True) for patch in group][:number]

    def cells(self, patches: Sequence[Array]) -> list[Cells]:
        by_value, found = np.array(patches).T, []
        parts = zip(self.model.gathers, self.model.combine.operands, self._slots, strict=True)
        for gather, operand, slots in parts:
            values = (by_value[slots] * (slots != PADDING)[..., None]).astype(operand.type.dtype)
            found.append(
                gather.padded(values[..., None, None], (slots == PADDING)[..., None, None, None])
            )
        return found

    def from_window(self, window: list[Array]) -> Array:
        """The patch that has these [channel, i, j] for each operand."""
        patch: Array = self.textures("random", 1)[0]
        for slots, cells in zip(self._slots, window, strict=True):
            is_read = slots != PADDING
            patch[slots[is_read]] = np.broadcast_to(cells, slots.shape)[is_read]
        return patch

    def sums(self, patches: Sequence[Array]) -> Array:
        """[patch, channel]"""
        combiner = self.subject.combiner(self.model.combine)
        return combiner.at(self.cells(patches), self.scope)[:, :, 0, 0]

    def reads(self, channel: int) -> Array:
        """For each of a channel's taps, or of its operands, the value of a patch that it reads."""
        combine, slots = self.model.combine, self._slots
        if isinstance(combine, OverTaps):
            group = channel // (self.channels // combine.groups)
            return np.asarray(slots[0].reshape(combine.groups, -1)[group])
        return np.array([each[channel, 0, 0] for each in slots])

    def by_value(self, channel: int, by_tap: Array) -> Slopes:
        """Numbers for one channel's taps, summed over the taps that read each value."""
        reads = self.reads(channel)
        if reads[0] != PADDING and (reads[1:] > reads[:-1]).all():  # each is read once
            return Slopes(reads, by_tap.astype(np.int64))
        places, inverse = np.unique(reads[reads != PADDING], return_inverse=True)
        totals = np.zeros(len(places), np.int64)
        np.add.at(totals, inverse, by_tap[reads != PADDING])
        return Slopes(places, totals)

    def slopes(self, channel: int) -> Slopes:
        if channel not in self._slopes:
            self._slopes[channel] = self._find_slopes(channel)
        return self._slopes[channel]

    def _lightest_first(self, channel: int) -> Array:
        if channel not in self._orders:
            self._orders[channel] = abs(self.slopes(channel).weights).argsort(kind="stable")
        return self._orders[channel]

    def can_drop(self, faulty: Node) -> bool:
        """False if all the taps that it drops lie on padding here."""
        dropped = faulty.gathers[0].dropped_cells
        return dropped is None or bool((dropped & (self._slots[0] != PADDING)).any())

    def _find_slopes(self, channel: int) -> Slopes:
        combine = self.model.combine
        if isinstance(combine, Reduce):
            return self.by_value(channel, combine.matrix[channel])
        places, ones = self.by_value(channel, np.ones(len(self.reads(channel)), np.int64))
        if isinstance(combine, Largest) or not len(places):
            return Slopes(places, ones)
        return Slopes(places, self._measured(channel, places))

    def _measured(self, channel: int, places: Array) -> Array:
        """How the sum rises as each of these values goes through the middle half of its type."""
        quarter = (self.high - self.low + 1) // 4
        upper = self.high - quarter
        patches = np.tile(upper, (len(places) + 1, 1))
        patches[np.arange(len(places)), places] = (self.low + quarter)[places]
        sums = self.sums(list(patches))[:, channel].astype(object)
        runs = (upper - self.low - quarter)[places].astype(object)
        slopes: Array = (sums[-1] - sums[:-1] << _SLOPE_BITS) // runs
        return slopes

    @cached_property
    def unit(self) -> Fraction:
        """One step of a sum, in the unit of `slopes`."""
        combine = self.model.combine
        if not isinstance(combine, Reduce):
            return Fraction(1 << _SLOPE_BITS)
        type = combine.operands[0].type
        point = type.fraction + combine.weights.point
        return Fraction(2) ** (point - combine.bounds.fraction - type.is_bipolar)

    def extreme(self, channel: int, rising: bool | Array, start: Array) -> Array:
        """`start`, with each value that the channel weighs at the end that raises or lowers it."""
        patch, (places, weights) = start.copy(), self.slopes(channel)
        ends = np.where((weights > 0) == rising, self.high[places], self.low[places])
        patch[places] = np.where(weights == 0, patch[places], ends)
        return patch

    def steered(self, channel: int, start: Array, change: int, free: Array | bool = True) -> Array:
        """`start` with `free` values moved, so that a linear sum is larger by `change`."""
        patch, (places, weights) = start.copy(), self.slopes(channel)
        order = self._lightest_first(channel)
        places, weights = places[order], (weights * free)[order]
        ends = self.low[places], self.high[places]
        wanted, slack = round(change * self.unit), 0
        if isinstance(self.model.combine, Reduce):
            slack = self.unit // 4  # of a step of an accumulator that rounds
        patch[places] = steer(weights, patch[places], *ends, wanted, slack)
        return patch

    def reaching(
        self, targets: Sequence[tuple[int, int]], styles: Sequence[str] = STYLES[:4]
    ) -> list[Array]:
        """For each channel and sum, a patch with that sum, or else the nearest that was found."""
        patches = self.varied(len(targets), styles) if targets else []
        if isinstance(self.model.combine, Largest):
            for patch, (channel, target) in zip(patches, targets, strict=True):
                places = self.slopes(channel).places
                patch[places[patch[places].argmax()]] = target
                patch[places] = np.minimum(patch[places], target)
            return patches
        return self.approaching(targets, patches, styles)

    def approaching(
        self,
        targets: Sequence[tuple[int, int]],
        starts: Sequence[Array],
        styles: Sequence[str] = (),
        free: Sequence[Array] = (),
    ) -> list[Array]:
        """The same from these patches, of which only the `free` values may move.

        With `styles`, those that have not arrived halfway through start afresh.
        """
        patches, best = list(starts), list(starts)
        least, open_ = [inf] * len(starts), list(range(len(starts)))
        for attempt in range(_ATTEMPTS + 1):
            if not open_:
                break
            sums = self.sums([patches[n] for n in open_])
            errors = {
                n: targets[n][1] - int(row[targets[n][0]])
                for n, row in zip(open_, sums, strict=True)
            }
            for n, error in errors.items():
                if abs(error) < least[n]:
                    best[n], least[n] = patches[n], abs(error)
            open_ = [n for n in open_ if errors[n] and attempt < _ATTEMPTS]
            if styles and open_ and attempt == _ATTEMPTS // 2:
                for n, fresh in zip(open_, self.varied(len(open_), styles), strict=True):
                    patches[n] = fresh
                continue
            for n in open_:
                channel, movable = targets[n][0], free[n] if free else True
                if attempt % 2:
                    movable = movable & self._after_spills(channel)
                patches[n] = self.steered(channel, patches[n], errors[n], movable)
        return best

    def _after_spills(self, channel: int) -> Array | bool:
        """The values that no spill rounds or limits. Only they move a sum by just what they add."""
        sum = self.model.combine
        if not (isinstance(sum, Reduce) and sum.inside.spills):
            return True
        last = np.flatnonzero(sum.spills_before)[-1]
        return self.by_value(channel, sum.step_of >= last).weights > 0
