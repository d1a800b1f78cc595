"""Proving that a fault cannot change any output, for any input of the layer's type.

Where there is no proof, what stood in its way tells the directed stimulus where to aim.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from refmodel.faults.curves import Curve, Lattice
from refmodel.faults.datapath import PADDING, Back, Datapath, Positions
from refmodel.faults.fault import Planted, Subject
from refmodel.faults.filters import Filters
from refmodel.faults.same_outputs import BackPair, Verdict
from refmodel.faults.same_sums import Relation
from refmodel.fixed import Array, Scaling
from refmodel.primitives import FloatAverage, Permute, WindowMac, WindowMax

_MOST_INPUTS = 1 << 16  # combinations of one window's values that are worth trying one by one
_MOST_TRIALS = 1 << 24  # values, over all channels
_MOST_KINDS_OF_WINDOW = 64

_CONSTANT = "the output is the same for every input"

Position = tuple[int, int]


class Prover:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._model = subject, subject.model
        self._channels = subject.layer.output.shape[0]
        self._known: dict[tuple[Position, bool], Filters] = {}

    def verdict(self, planted: Planted) -> Verdict:
        faulty = planted.datapath
        if planted.fault.equivalent:
            return Verdict(planted.fault.equivalent)
        if faulty.core.partials or faulty.back.addend:
            return Verdict()  # only diagnosis has these, and no rule here knows of them
        if faulty.core.carry or not faulty.feed.reads_as(self._model.feed):
            return Verdict(self._constant_reason(faulty))
        reasons = []
        for position, mask in self._kinds_of_window(faulty):
            verdict = self._at_window(faulty, position, mask)
            if verdict.reason is None:
                return self._by_trial(faulty, verdict)
            reasons.append(verdict.reason)
        return Verdict(self._plainer(planted) or reasons[0])

    def _plainer(self, planted: Planted) -> str | None:
        """A more telling reason for a fault that is already proved equivalent."""
        fault, model, faulty = planted.fault, self._model, planted.datapath
        sums = model.core.bounds.range
        if fault.harmless:
            return "no partial sum needs more bits"
        if fault.kind == "tap_dropped" and isinstance(model.core.op, WindowMac):
            weights = _masked(faulty, None).weights
            return "its weights are zero" if np.array_equal(weights, model.mac.weights) else None
        if fault.kind == "loop_order" and model.mac.accumulator is None:
            return "the sum is exact, in any order"
        if faulty.core is not model.core or model.back.stage is None:
            return None
        stage, fraction = model.stage, model.core.bounds.fraction
        if (
            fault.kind == "rounding"
            and stage.divisor is None
            and not stage.factor(fraction)[1].any()
        ):
            return "no bits are dropped" if faulty.back.table is model.back.table else None
        ends = np.array(sums, object).reshape(2, 1, 1, 1)
        if (
            fault.kind == "overflow"
            and stage.divisor is None
            and Curve(model.back, fraction, sums).at(ends).in_range.all()
        ):
            return f"no result is outside {stage.cast.type}"
        return None

    def _constant_reason(self, faulty: Datapath) -> str | None:
        """For faults in which values are read: they show unless the output ignores its input."""
        model, bounds = self._model, self._model.core.bounds
        if faulty.core is not model.core or faulty.back is not model.back:
            return None
        back = model.back.at(Positions.everywhere(1, *model.feed.outputs))
        curve = Curve(back, bounds.fraction, bounds.range)
        low, high = curve.at(bounds.low[None]), curve.at(bounds.high[None])
        is_flat = curve.is_flat(bounds.low[None], bounds.high[None]).all()
        return _CONSTANT if is_flat and (low.output == high.output).all() else None

    def _kinds_of_window(self, faulty: Datapath) -> Iterator[tuple[Position, Array | None]]:
        """One position for each way in which windows meet the edge, and which cells are inside.

        One whole window stands for all the others if they are divided by the same number.
        """
        feed, paths = self._model.feed, (self._model, faulty)
        varies = any(map(_divides_unevenly, paths))
        kinds, is_mac = self._window_masks, isinstance(self._model.core.op, WindowMac)
        can_mask = is_mac and len(kinds) <= _MOST_KINDS_OF_WINDOW and not faulty.core.reads
        can_mask = can_mask and all(feed.pad == path.mac.source.zero_point for path in paths)
        if not varies and (not can_mask or any(mask.all() for _, mask in kinds)):
            yield (0, 0), None
        else:
            yield from ((position, mask if can_mask else None) for position, mask in kinds)

    @cached_property
    def _window_masks(self) -> list[tuple[Position, Array]]:
        feed, (_, rows, columns) = self._model.feed, self._subject.layer.source.shape
        firsts = []
        for reads, size in ((feed.rows, rows), (feed.columns, columns)):
            where = reads.clip(-1, size) * ((reads < 0) | (reads >= size))
            overhang = np.maximum(reads[:, -1:] - size, -1)
            firsts.append(
                sorted(
                    np.unique(np.hstack([where, overhang]), axis=0, return_index=True)[1].tolist()
                )
            )
        return [
            ((row, column), feed.places(_single(row, column))[..., 0, 0, 0] != PADDING)
            for row in firsts[0]
            for column in firsts[1]
        ]

    def _at_window(self, faulty: Datapath, position: Position, mask: Array | None) -> Verdict:
        model, here = self._model, _single(*position)
        shares_core = faulty.core is model.core and faulty.feed.dropped is None
        ours = self._filters(position, mask)
        back = ours.back if ours else model.back.at(here)
        other = back if faulty.back is model.back else faulty.back.at(here)
        if ours is None or not isinstance(faulty.core.op, WindowMac):
            sums = model.core.bounds
            pairs = BackPair(back, other, sums, faulty.core.bounds)
            for channel in range(self._channels):
                ends = (int(end.flat[channel % end.size]) for end in sums[:2])
                pairs.add(channel, Lattice(next(ends), next(ends), 1) if shares_core else None)
            return pairs.verdict()
        if shares_core:
            pairs = BackPair(back, other, ours.bounds.result, ours.bounds.result)
            for channel in range(self._channels):
                pairs.add(channel, ours.lattice(channel, unlimited=False))
            return pairs.verdict()

        theirs, reads = Filters(_masked(faulty, mask), other), faulty.core.reads
        relation = Relation(ours, theirs, reads.bits if reads else None)
        pairs = BackPair(back, other, ours.bounds.result, theirs.bounds.result)
        point = ours.op.fraction
        offsets = theirs.bias(point) - ours.bias(point)
        for channel in range(self._channels):
            if back is other and relation.equal[channel]:
                continue
            if not relation.unlimited[channel]:
                pairs.add(channel, None)
            elif theirs.op.fraction == point:
                pairs.add(channel, ours.lattice(channel, unlimited=True), offsets[channel])
            elif not (relation.same_bias[channel] and back is other and _ignores_point(back)):
                pairs.add(channel, None)
        return pairs.verdict()

    def _filters(self, position: Position, mask: Array | None) -> Filters | None:
        """The model's sum at one kind of window."""
        if not isinstance(self._model.core.op, WindowMac):
            return None
        key = position, mask is None
        if key not in self._known:
            back = self._model.back.at(_single(*position))
            self._known[key] = Filters(_masked(self._model, mask), back)
        return self._known[key]

    def _by_trial(self, faulty: Datapath, verdict: Verdict) -> Verdict:
        """Try every input of a window, if there are few. Filters of a group share the inputs."""
        cells = self._every_window
        if cells is None or _divides_unevenly(self._model) or _divides_unevenly(faulty):
            return verdict
        at, model = _single(0, 0), self._model
        ours, theirs = (
            path.back.at(at).outputs(
                path.core.sums(path.feed.dropping(cells), at), path.core.bounds.fraction
            )
            for path in (model, faulty)
        )
        differs = np.flatnonzero((ours != theirs).any(axis=(1, 2, 3)))
        if len(differs):
            return replace(verdict, window=[x[..., differs[0], 0, 0] for x in cells])
        return Verdict(f"all {cells[0].shape[3]:,} inputs of a window were tried")

    @cached_property
    def _every_window(self) -> list[Array] | None:
        model, sources = self._model, self._subject.layer.sources
        op, kernel = model.core.op, (model.feed.rows.shape[1], model.feed.columns.shape[1])
        if isinstance(op, Permute):
            return None
        groups = op.groups if isinstance(op, WindowMac) else sources[0].shape[0]
        channels = sources[0].shape[0] // groups
        if not isinstance(op, WindowMac | WindowMax) and kernel == (1, 1):
            groups = 1  # the arithmetic broadcasts one channel over all
        taps = channels * prod(kernel)
        bits = taps * sum(source.type.bits for source in sources)
        values = max(groups, self._channels * (groups > 1)) * taps
        if bits >= _MOST_INPUTS.bit_length() or values << bits > _MOST_TRIALS:
            return None
        grids = np.indices([1 << source.type.bits for source in sources for _ in range(taps)])
        cells = []
        for grid, source in zip(grids.reshape(len(sources), taps, -1), sources, strict=True):
            stored = (grid + source.type.range.low).astype(source.type.dtype)
            cells.append(np.tile(stored, (groups, 1)).reshape(-1, *kernel, 1 << bits, 1, 1))
        return cells


def _single(row: int, column: int) -> Positions:
    return Positions(*np.array([0, row, column]).reshape(3, 1, 1, 1))


def _divides_unevenly(path: Datapath) -> bool:
    op, stage = path.core.op, path.back.stage
    divisor = op.counts if isinstance(op, FloatAverage) else stage.divisor if stage else None
    return divisor is not None and bool(divisor.min() != divisor.max())


def _masked(path: Datapath, mask: Array | None) -> WindowMac:
    """With a weight of zero for each dropped tap, and for each cell outside `mask`."""
    op = path.mac
    if mask is None and path.feed.dropped is None:
        return op
    kept = np.ones(op.weights.shape[1:], bool)
    if path.feed.dropped is not None:
        kept = ~path.feed.dropped.reshape(op.groups, *kept.shape)[0]
    if mask is not None and mask.shape == kept.shape[1:]:
        kept = kept & mask
    return replace(op, weights=op.weights * kept)


def _ignores_point(back: Back) -> bool:
    """Whether one real number gives one output, wherever its binary point is."""
    return back.stage is not None and back.stage.scaling is not Scaling.TWICE
