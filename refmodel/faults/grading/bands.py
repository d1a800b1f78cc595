"""A node's windows over whole cases, a few rows at a time, so that no wide copy is a whole map."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refmodel.datapath import Cells, Combine, Edge, Gather, Positions, Scope
from refmodel.datapath.moves import moved
from refmodel.engine import windows
from refmodel.faults.subject import Subject
from refmodel.fixed import Array
from refmodel.network import Maps

_WHOLE_VALUES = 1 << 22  # a batch whose maps have no more is one band
_BAND_VALUES = 1 << 18  # of a band's input or output; its wide copies then stay in the cache


@dataclass(frozen=True)
class Band:
    subject: Subject
    scope: Scope
    place: tuple[slice, ...] = ()
    """Where it lies in the node's map."""
    cells: list[Cells] | None = None
    """None for the whole batch."""

    def of(self, combine: Combine) -> Array:
        """What this combine gives for the model's windows."""
        combiner = self.subject.combiner(combine)
        if self.cells is None:
            return combiner.whole(self.subject.model.gathers, self.scope.arguments)
        return combiner.at(self.cells, self.scope)

    @cached_property
    def combined(self) -> Array:
        return self.of(self.subject.model.combine)


def bands(subject: Subject, maps: Maps) -> Iterator[Band]:
    node, arguments = subject.model, subject.arguments(maps)
    is_small = all(maps[name].size <= _WHOLE_VALUES for name in (subject.name, *subject.sources))
    if is_small or not all(gather.is_regular for gather in node.gathers):
        yield Band(subject, Scope(arguments))
        return
    every = [_all_cells(gather, arguments[gather.source]) for gather in node.gathers]
    cases, depth, *plane = maps[subject.name].shape
    case, row, column = np.indices((cases, *plane), sparse=True)
    depth = max(depth, *(len(cells.values) for cells in every))
    for some, rows in windows.tiles((cases, *plane), max(_BAND_VALUES // depth, 1)):
        scope = Scope(arguments, Positions(case[some], row[:, rows], column))
        cells = [
            Cells(values[:, :, :, some, rows], None if skipped is None else skipped[..., rows, :])
            for values, skipped in every
        ]
        yield Band(subject, scope, (some, slice(None), rows), cells)


def _all_cells(gather: Gather, x: Array) -> Cells:
    """As views of a padded map of stored values."""

    def under_windows(values: Array, fill: int) -> Array:
        pad = None if gather.edge is Edge.NEAREST else fill
        return windows.cells(moved(values, gather.moves, fill), gather.slides, pad, values.dtype)

    values = under_windows(x, gather.fill or 0)
    pads = any(gather.slides.border) or any(move.pads for move in gather.moves)
    if gather.fill is not None or not pads:
        return Cells(values)
    return Cells(values, under_windows(np.zeros((1, *gather.shape), bool), True))
