"""A node with a window as one compiled kernel, from the stored input to the stored output."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import Gather, OverTaps
from refmodel.datapath.moves import moved
from refmodel.engine.planes import Planes
from refmodel.engine.threads import cores, each
from refmodel.fixed import Array
from refmodel.native import Elementwise, Fold, Folding

_SHARED_PRODUCTS = 1 << 24  # from here on, a second thread gains more than it costs


class Loop(NamedTuple):
    """A fold, and what it takes its cells to be."""

    fold: Fold
    cell: Callable[..., Any]
    """From the values of `channels` neighbouring channels, after the operand's stages."""
    channels: int = 1


def in_pairs(low: Any, high: Any) -> Any:
    """Two int16 in an int32."""
    return (low.astype(np.int32) & 0xFFFF) | (high.astype(np.int32) << 16)


class FoldedWindows:
    def __init__(self, combine: OverTaps, gather: Gather, loop: Loop, planes: Planes) -> None:
        """Raises NotTraceableError."""
        self._combine, self._gather, self._loop, self._planes = combine, gather, loop, planes
        self._folding = Folding(loop.fold, combine.groups)
        (operand,) = combine.operands
        self._stored = operand.type.dtype
        self._fill = combine.padding_value(gather, self._stored)
        self._padding = loop.cell(*[np.array([self._fill], object)] * loop.channels).item()
        self._is_fused = not any(move.pads for move in gather.moves)

        def cell(*values: Any) -> Any:
            return loop.cell(*(map(operand.chain, values) if self._is_fused else values))

        given = self._stored if self._is_fused else np.dtype(np.int64)
        self._cells = Elementwise(cell, [given] * loop.channels)
        self._places: dict[int, Array] = {}

    def __call__(self, x: Array) -> Array:
        folding, planes, cases = self._folding, self._planes, len(x)
        if self._is_fused:
            x = moved(x.astype(self._stored, copy=False), self._gather.moves)
        else:  # its padding may be no stored value
            x = self._combine.operands[0].chain(x).astype(np.int64)
            x = moved(x, self._gather.moves, self._fill)
        maps, positions = self._together(x), max(cases * planes.size, folding.lanes)
        cells = planes.blank(maps[0].shape[1], cases, positions, self._padding, self._cells.dtype)
        planes.fill(cells, maps, self._cells)
        if positions not in self._places:
            self._places[positions] = planes.places(folding.fold.taps, cells)
        places, by_group = self._places[positions], cells.reshape(self._combine.groups, -1)
        results = np.empty((self._combine.depth, positions), folding.dtype)

        def fold(part: tuple[int, int]) -> None:
            folding(by_group[:, part[0] :], places, results[:, part[0] : part[1]])

        for _ in each(fold, self._parts(positions)):
            pass
        return planes.outputs(results, cases)

    def _together(self, x: Array) -> list[Array]:
        """One map for each channel of a cell. A group's odd channel out is paired with itself."""
        if self._loop.channels == 1:
            return [x]
        groups, own = self._combine.groups, self._combine.taps.shape[0]
        if own % 2 == 0:
            return [x[:, 0::2], x[:, 1::2]]
        firsts = np.arange(groups)[:, None] * own
        return [x[:, (firsts + np.arange(n, own + n, 2).clip(0, own - 1)).ravel()] for n in (0, 1)]

    def _parts(self, positions: int) -> list[tuple[int, int]]:
        products = positions * self._combine.depth * prod(self._combine.taps.shape)
        count = min(cores(), positions // self._folding.lanes) if products > _SHARED_PRODUCTS else 1
        return [(positions * n // count, positions * (n + 1) // count) for n in range(count)]
