"""Choosing a proof for a fault. Where there is none, what stood in its way says where to aim."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from refmodel.datapath import (
    Cells,
    Combine,
    Edge,
    FloatBlend,
    Gather,
    Largest,
    Limit,
    Node,
    OverTaps,
    Parameter,
    Positions,
    Reduce,
    Scale,
    Scope,
    Stages,
)
from refmodel.datapath.moves import PADDING
from refmodel.datapath.parts import Rewriter, alike, parts_of
from refmodel.engine.combiners import combiner
from refmodel.faults.channels import of_channel, rows_by_channel
from refmodel.faults.edits import Change, part_at
from refmodel.faults.fault import Fault
from refmodel.faults.proofs.filters import Filters, with_weights
from refmodel.faults.proofs.same_outputs import Endings, Related, Side, Verdict
from refmodel.faults.proofs.same_sums import Relation
from refmodel.faults.proofs.search import Lattice, Patience, differences
from refmodel.faults.proofs.simple import split, with_bias_outside
from refmodel.faults.proofs.transfer import at_position, flat_values
from refmodel.faults.subject import carries, finished
from refmodel.fixed import Array, Rounding, Scaling

TRIED_BITS = 16  # of one window's values together, that are worth trying one by one
_MOST_TRIALS = 1 << 24  # values, over all channels
_MOST_KINDS_OF_WINDOW = 64

Position = tuple[int, int]


class Prover:
    def __init__(self, model: Node, most_channels: int = 1) -> None:
        """A verdict has sums that show the fault for up to `most_channels` channels."""
        self._most_channels = most_channels
        self._model, self._channels = model, model.output.shape[0]
        self._combine, self._ending = split(model)
        self._known: dict[tuple[Position, bool], Filters] = {}
        self._patience = Patience()
        self._pickers: dict[Position, Rewriter] = {}

    def verdict(self, fault: Fault, faulty: Node) -> Verdict:
        model = self._model
        if fault.equivalent:
            return Verdict(fault.equivalent)
        pairs = zip(model.gathers, faulty.gathers, strict=True)
        if carries(faulty) or any(a.addressing != b.addressing for a, b in pairs):
            return Verdict(self._constant_reason(faulty))
        if fault.kind == "bias_position" and "bias" in model.varying:
            ours, theirs = with_bias_outside(model), with_bias_outside(faulty)
            is_moved = ours is not model or theirs is not faulty
            if is_moved and (reason := Prover(ours).verdict(fault, theirs).reason):
                return Verdict(reason)
        combine, ending = split(faulty)
        if faulty.combine is model.combine and isinstance(combine, OverTaps):
            combine = self._combine
        dropped, reasons = faulty.gathers[0].dropped, []
        for position, mask in self._kinds_of_window(faulty):
            picker = self._pickers.setdefault(position, at_position(Positions.single(*position)))
            if dropped is None and self._is_same(combine):
                verdict = self._same_values(position, mask, picker(self._ending), picker(ending))
            else:
                kept = np.ones((1, 1, 1), bool) if mask is None else mask
                if dropped and isinstance(combine, OverTaps):
                    kept = kept & ~dropped.mask(combine.taps.shape)
                verdict = self._other_values(position, mask, combine, kept, picker(ending))
            if verdict.reason is None:
                return self._by_trial(faulty, verdict)
            reasons.append(verdict.reason)
        return Verdict(self._plainer(fault, faulty) or reasons[0])

    def _is_same(self, combine: Combine) -> bool:
        """Whether it gives what the model's does, because each of its parts does."""
        ours = self._combine
        if type(combine) is not type(ours) or alike(combine, ours):
            return type(combine) is type(ours)
        if not alike(replace(combine, operands=ours.operands), ours):
            return False
        for a, b in zip(ours.operands, combine.operands, strict=True):
            if alike(a, b):
                continue
            lattice, point = Lattice(*a.type.range, 1), a.type.fraction
            rows = rows_by_channel((*a.stages, *b.stages), self._channels)
            for channel in {row: c for c, row in enumerate(rows)}.values():
                first, second = (of_channel(each.stages, channel) for each in (a, b))
                if differences(first, second, lattice, point, self._patience) != []:
                    return False
        return True

    def _same_values(
        self, position: Position, mask: Array | None, ours: Stages, theirs: Stages
    ) -> Verdict:
        filters = self._filters(position, mask)
        bounds = filters.bounds.result if filters else self._combine.bounds
        every = np.ones(self._channels, bool)
        if filters:
            low, high, step = filters.lattices(unlimited=False)
        else:
            ends = (np.broadcast_to(end.ravel(), self._channels) for end in bounds[:2])
            low, high, step = *ends, np.ones(self._channels, object)
        endings = self._endings(Side(ours, bounds), Side(theirs, bounds))
        return endings.verdict(~every, Related(every, step * 0, low, high, step))

    def _other_values(
        self, position: Position, mask: Array | None, combine: Combine, kept: Array, ending: Stages
    ) -> Verdict:
        ours, own_ending = self._filters(position, mask), self._pickers[position](self._ending)
        can_relate = isinstance(combine, Reduce) and _can_relate(combine, kept)
        if ours is None or not (can_relate and _can_relate(ours.sum, np.array(True))):
            sides = Side(own_ending, self._combine.bounds), Side(ending, combine.bounds)
            return self._endings(*sides).verdict(np.ones(self._channels, bool))

        assert isinstance(combine, Reduce)
        same_ending = alike(own_ending, ending)
        ending = own_ending if same_ending else ending
        theirs = Filters(_masked(combine, kept), ending)
        relation, point = Relation(ours, theirs), ours.bounds.fraction
        endings = self._endings(
            Side(own_ending, ours.bounds.result), Side(ending, theirs.bounds.result)
        )
        is_open = ~relation.equal if same_ending else np.ones(self._channels, bool)
        if not is_open.any():
            return endings.verdict(is_open)
        is_unlimited = is_open & relation.unlimited
        if theirs.bounds.fraction == point:
            offsets = theirs.bias(point) - ours.bias(point)
            related = Related(is_unlimited, offsets, *ours.lattices(unlimited=True))
            return endings.verdict(is_open & ~is_unlimited, related)
        if same_ending and _ignores_point(ending):
            is_open = is_open & ~(is_unlimited & relation.same_bias)
        return endings.verdict(is_open)

    def _endings(self, ours: Side, theirs: Side) -> Endings:
        return Endings(ours, theirs, self._patience, self._most_channels)

    def _filters(self, position: Position, mask: Array | None) -> Filters | None:
        """The model's sum at one kind of window."""
        if not isinstance(self._combine, Reduce):
            return None
        key = position, mask is None
        if key not in self._known:
            sum = self._combine if mask is None else _masked(self._combine, mask)
            self._known[key] = Filters(sum, self._pickers[position](self._ending))
        return self._known[key]

    def _plainer(self, fault: Fault, faulty: Node) -> str | None:
        """A more telling reason for a fault that is already proved unable to show."""
        model, sum, edit = self._model, self._model.combine, fault.edits[0]
        if fault.harmless:
            return "no partial sum needs more bits"
        dropped = faulty.gathers[0].dropped
        if isinstance(sum, Reduce) and dropped and sum.weights.is_fixed:
            is_zero = not sum.matrix[:, dropped.mask(sum.taps.shape).ravel()].any()
            return "nothing is multiplied there but zeros" if is_zero else None
        if fault.kind == "loop_order" and isinstance(sum, Reduce) and sum.inside.is_linear:
            return "the sum is exact, in any order"
        if not isinstance(edit, Change) or len(edit.path) != 2 or edit.path[0] != "stages":
            return None
        stage = part_at(model, edit.path)
        given = model.chain.bounds[model.stages.index(stage)]
        if (
            fault.kind == "rounding"
            and isinstance(stage, Scale)
            and not stage.can_round(given.fraction)
        ):
            return "no bits are dropped"
        if fault.kind == "overflow" and isinstance(stage, Limit) and stage.is_idle(given):
            return f"no result is outside {stage.type}"
        return None

    def _constant_reason(self, faulty: Node) -> str | None:
        """For faults in which values are read: they show unless the output ignores its input."""
        if faulty.combine is not self._model.combine or faulty.stages is not self._model.stages:
            return None
        is_flat, _ = flat_values(self._ending, self._combine.bounds)
        return "the output is the same for every input" if is_flat.all() else None

    # Kinds of window

    def _kinds_of_window(self, faulty: Node) -> Iterator[tuple[Position, Array | None]]:
        """One position for each way in which windows meet the edge, and which cells are inside.

        One whole window stands for all the others if their constants are the same.
        """
        gather, kinds = self._model.gathers[0], self._window_masks
        varying = [p for node in (self._model, faulty) for p in _positional(node.stages)]
        nodes = (self._model, faulty)
        can_mask = kinds.count <= _MOST_KINDS_OF_WINDOW
        can_mask = can_mask and all(_pads_with_zero(node.combine, gather) for node in nodes)
        if not varying and (not can_mask or kinds.has_whole):
            yield (0, 0), None
        else:
            yield from ((at, kinds.mask(at) if can_mask else None) for at in kinds.firsts(varying))

    @cached_property
    def _window_masks(self) -> "_Windows":
        return _Windows(self._model.gathers[0])

    # Trying every input

    def _by_trial(self, faulty: Node, verdict: Verdict) -> Verdict:
        """Try every input of a window, if there are few. Filters of a group share the inputs."""
        model, stored = self._model, self._every_window
        if stored is None or faulty.varying or _positional(faulty):
            return verdict
        gather = model.gathers[0]
        if gather.fill is None and not self._window_masks.are_all_whole:
            # Padding that takes no part must be like some stored value, in both.
            combines = (model.combine, faulty.combine)
            is_like = all(isinstance(combine, Largest) for combine in combines) or (
                alike(*(combine.operands for combine in combines)) and _has_zero(model.combine)
            )
            if not is_like:
                return verdict
        differs = (self._outputs(model, stored) != self._outputs(faulty, stored)).any(
            axis=(1, 2, 3)
        )
        if differs.any():
            return replace(verdict, window=[x[..., differs.argmax(), 0, 0] for x in stored])
        return Verdict(f"all {len(differs):,} inputs of a window were tried")

    def _outputs(self, node: Node, stored: list[Array]) -> Array:
        cells = [gather.dropping(Cells(x)) for gather, x in zip(node.gathers, stored, strict=True)]
        scope = Scope({}, Positions.single(0, 0))
        return finished(node, combiner(node.combine).at(cells, scope), scope)

    @cached_property
    def _every_window(self) -> list[Array] | None:
        model, combine = self._model, self._model.combine
        if model.varying or _positional(model) or isinstance(combine, FloatBlend):
            return None
        groups = 1  # the arithmetic broadcasts one channel over all
        shape: tuple[int, ...] = (1, 1, 1)
        if isinstance(combine, OverTaps):
            groups, shape = combine.groups, combine.taps.shape
        taps, types = prod(shape), [operand.type for operand in combine.operands]
        bits = taps * sum(type.bits for type in types)
        if (
            bits > TRIED_BITS
            or max(groups * taps, self._channels * (groups > 1)) << bits > _MOST_TRIALS
        ):
            return None
        grids = np.indices([1 << type.bits for type in types for _ in range(taps)])
        cells = []
        for grid, type in zip(grids.reshape(len(types), taps, -1), types, strict=True):
            stored = (grid + type.range.low).astype(type.dtype)
            cells.append(np.tile(stored, (groups, 1)).reshape(-1, *shape[1:], 1 << bits, 1, 1))
        return cells


class _Windows:
    """The ways in which a gather's windows meet the edge of the map."""

    def __init__(self, gather: Gather) -> None:
        self._gather = gather
        inside = list(gather.inside)
        if gather.edge is not Edge.PADDING:
            inside = [np.ones_like(each) for each in inside]
        rows, columns = (np.unique(each, axis=0, return_inverse=True)[1].ravel() for each in inside)
        self._kinds = rows, columns
        self.count = int((rows.max() + 1) * (columns.max() + 1))
        self.has_whole = all(each.all(axis=1).any() for each in inside)
        self.are_all_whole = all(each.all() for each in inside) and not any(
            m.pads for m in gather.moves
        )

    def firsts(self, constants: list[Parameter]) -> list[Position]:
        """The first position of each kind, among which these constants differ too."""
        rows, columns = self._kinds
        shape = (len(rows), len(columns))
        tables = [np.add.outer(rows * (columns.max() + 1), columns)[None]]
        tables += [np.broadcast_to(each.array, (len(each.array), *shape)) for each in constants]
        # A row or a column that repeats the one before it has no first of any kind.
        down, across = (_changes(tables, axis) for axis in (1, 2))
        channels = (channel for table in tables for channel in table[:, down][:, :, across])
        keys = [np.unique(channel, return_inverse=True)[1].ravel() for channel in channels]
        firsts = sorted(np.unique(np.array(keys), axis=1, return_index=True)[1].tolist())
        return [(int(down[n // len(across)]), int(across[n % len(across)])) for n in firsts]

    def mask(self, position: Position) -> Array:
        """[1, i, j]: the cells that are inside the map."""
        gather = self._gather
        if gather.edge is Edge.PADDING and gather.is_regular:
            rows, columns = gather.inside
            return np.outer(rows[position[0]], columns[position[1]])[None]
        return np.asarray(gather.pixels(Positions.single(*position))[None, ..., 0, 0, 0] != PADDING)


def _changes(tables: list[Array], axis: int) -> Array:
    """The first index along an axis, and each at which some table differs from the index before."""
    slices = (table.swapaxes(0, axis) for table in tables)
    differ = [(each[1:] != each[:-1]).any(axis=(1, 2)) for each in slices]
    return np.flatnonzero([True, *np.logical_or.reduce(differ)])


def _positional(tree: object) -> list[Parameter]:
    return [part for part in parts_of(tree) if isinstance(part, Parameter) and part.is_positional]


def _has_zero(combine: Combine) -> bool:
    """Whether some stored value counts as zero."""
    if not isinstance(combine, OverTaps):
        return True  # its padding is a stored zero
    (operand,) = combine.operands
    every = np.arange(operand.type.range.low, operand.type.range.high + 1).reshape(1, 1, 1, -1)
    return bool((operand.chain(every) == 0).any())


def _pads_with_zero(combine: Combine, gather: Gather) -> bool:
    """Whether a cell of padding is as good as a weight of zero."""
    if not isinstance(combine, Reduce) or not combine.weights.is_fixed:
        return False
    if gather.fill is None:
        return True
    return bool(combine.operands[0].chain(np.full((1, 1, 1, 1), gather.fill, object)).item() == 0)


def _can_relate(sum: Reduce, kept: Array) -> bool:
    return not (sum.spill or sum.accumulator.after) and (sum.weights.is_fixed or bool(kept.all()))


def _masked(sum: Reduce, kept: Array) -> Reduce:
    """With a weight of zero for each tap that is not kept."""
    if kept.all():
        return sum
    return with_weights(sum, sum.matrix * np.broadcast_to(kept, sum.taps.shape).ravel())


def _ignores_point(stages: Stages) -> bool:
    """Whether one real number gives one output, wherever its binary point is."""
    first = stages[0]
    if not isinstance(first, Scale) or first.fraction is None:
        return False
    return first.scaling is not Scaling.TWICE and isinstance(first.rounding, Rounding)
