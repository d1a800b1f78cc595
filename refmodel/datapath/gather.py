"""Which elements of a map each output reads."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.datapath.moves import PADDING, Moves, addresses, origins, shape_after
from refmodel.datapath.parts import Part
from refmodel.datapath.stage import Positions
from refmodel.fixed import Array
from refmodel.shapes import Window

_TRACING_COST = 16  # places of a table of addresses that are made in the time that one is traced
_SMALL_TABLE = 1 << 14  # places


class Edge(StrEnum):
    """What a window reads where it reaches outside the map."""

    PADDING = "padding"
    NEAREST = "nearest"
    OPPOSITE = "opposite"
    MIRROR = "mirror"
    NEXT_ROW = "next row"  # the address runs on at the sides; above and below is padding
    NEXT_ADDRESS = "next address"  # it runs on wherever that lands inside the map
    ROUND_ADDRESS = "round address"  # it runs on, and round from the last to the first


class Taps(NamedTuple):
    """A block of a window's cells. None stands for all."""

    channels: range | None = None
    row: int | None = None
    column: int | None = None

    @property
    def slices(self) -> tuple[slice, slice, slice]:
        channels = slice(self.channels.start, self.channels.stop) if self.channels else slice(None)
        row, column = (slice(None) if n is None else slice(n, n + 1) for n in self[1:])
        return channels, row, column

    def mask(self, shape: tuple[int, ...]) -> Array:
        """[channel, i, j]"""
        chosen = np.zeros(shape, bool)
        chosen[self.slices] = True
        return chosen


class Places(NamedTuple):
    """Where cells are in their source. The arrays broadcast to [channel, i, j, A, B, C]."""

    channel: Array
    pixel: Array
    """Row-major within the channel, or PADDING."""


class Cells(NamedTuple):
    """Stored values under some windows, as [channel, i, j, A, B, C]."""

    values: Array
    skipped: Array | None = None
    """Those that take no part. It broadcasts with the values."""


@dataclass(frozen=True, eq=False)
class Gather(Part):
    """The source is moved into a map of [channel, row, column], and a window slides over that."""

    source: str
    shape: tuple[int, int, int]
    moves: Moves = ()
    window: Window | None = None
    """Without one, each output reads the map at its own position."""
    fill: int | None = None
    """The stored value of padding. With None, padding takes no part."""
    edge: Edge = Edge.PADDING
    slip: tuple[int, int] = (0, 0)
    """The cells read this far down and right, while the padding stays where it is."""
    dropped: Taps | None = None
    """Cells that take no part. Their channels count within each of `groups`."""
    groups: int = 1

    @cached_property
    def map_shape(self) -> tuple[int, ...]:
        return shape_after(self.shape, self.moves)

    @cached_property
    def slides(self) -> Window:
        return self.window or Window.over((self.map_shape[1], self.map_shape[2]), (1, 1))

    @property
    def cell_shape(self) -> tuple[int, int, int]:
        return self.map_shape[0], *self.slides.kernel

    @property
    def is_regular(self) -> bool:
        """Whether its windows are those of a padded map, as a network file can have them."""
        is_usual = self.edge in (Edge.PADDING, Edge.NEAREST) and self.slip == (0, 0)
        return is_usual and self.dropped is None and min(self.slides.padding) >= 0

    @property
    def addressing(self) -> tuple[object, ...]:
        """Equal for two gathers that differ in nothing but `dropped`."""
        return self.source, self.moves, self.window, self.fill, self.edge, self.slip

    @cached_property
    def reads(self) -> tuple[Array, Array]:
        """[output row, i] and [output column, j]: the rows and columns under each window."""
        return self.slides.rows.reads(), self.slides.columns.reads()

    @cached_property
    def inside(self) -> tuple[Array, Array]:
        """Like `reads`: False where the whole row or column is padding, the moves' included."""
        held = [np.ones(size, bool) for size in self.map_shape[1:]]
        if self.window and self.is_regular and any(move.pads for move in self.moves):
            is_read = addresses(self.shape, self.moves) != PADDING
            held = [is_read.any(axis=(0, 2)), is_read.any(axis=(0, 1))]
        rows, columns = (
            (reads >= 0) & (reads < len(each)) & each.take(reads, mode="clip")
            for reads, each in zip(self.reads, held, strict=True)
        )
        return rows, columns

    @cached_property
    def dropped_cells(self) -> Array | None:
        """[channel, i, j]"""
        if self.dropped is None:
            return None
        channels, *kernel = self.cell_shape
        return np.tile(self.dropped.mask((channels // self.groups, *kernel)), (self.groups, 1, 1))

    def pixels(self, at: Positions) -> Array:
        """[i, j, A, B, C]: where in a channel of the moved map each cell is, or PADDING."""
        rows, columns = self.reads[0].T[:, at.row][:, None], self.reads[1].T[:, at.column][None]
        found = self._addressed(rows, columns)
        if self.slip == (0, 0):
            return found
        slipped = self._addressed(rows + self.slip[0], columns + self.slip[1])
        return np.where(found == PADDING, PADDING, slipped)

    def _addressed(self, row: Array, column: Array) -> Array:
        _, rows, columns = self.map_shape
        if self.edge is Edge.NEAREST:
            row, column = row.clip(0, rows - 1), column.clip(0, columns - 1)
        elif self.edge is Edge.OPPOSITE:
            row, column = row % rows, column % columns
        elif self.edge is Edge.MIRROR:
            row = rows - 1 - abs(rows - 1 - abs(row))
            column = columns - 1 - abs(columns - 1 - abs(column))
        pixel: Array = row * columns + column
        if self.edge is Edge.ROUND_ADDRESS:
            return pixel % (rows * columns)
        is_read = (pixel >= 0) & (pixel < rows * columns)
        if self.edge is not Edge.NEXT_ADDRESS:
            is_read &= (row >= 0) & (row < rows)
        if self.edge not in (Edge.NEXT_ADDRESS, Edge.NEXT_ROW):
            is_read &= (column >= 0) & (column < columns)
        return np.where(is_read, pixel, PADDING)

    def places(self, at: Positions) -> Places:
        pixels = self.pixels(at)
        if not self.moves:
            return Places(np.arange(self.shape[0]).reshape(-1, 1, 1, 1, 1, 1), pixels[None])
        channels, plane = self.map_shape[0], prod(self.map_shape[1:])
        if plane > _TRACING_COST * pixels.size and channels * plane > _SMALL_TABLE:
            numbers = np.add.outer(np.arange(channels) * plane, np.maximum(pixels, 0))
            elements = origins(self.shape, self.moves, numbers)
        else:
            elements = addresses(self.shape, self.moves).reshape(channels, -1)[:, pixels]
        channel, pixel = np.divmod(elements, self.shape[1] * self.shape[2])
        return Places(
            channel, np.where((pixels == PADDING) | (elements == PADDING), PADDING, pixel)
        )

    def cells(self, x: Array, at: Positions, places: Places | None = None) -> Cells:
        """From whole cases of the source."""
        channel, pixel = places or self.places(at)
        flat = x.reshape(*x.shape[:2], -1)
        if self.moves:
            return self.padded(flat[at.case, channel, pixel], pixel == PADDING)
        return self.padded(flat.swapaxes(0, 1)[:, at.case, pixel[0]], pixel == PADDING)

    def padded(self, values: Array, is_padding: Array) -> Cells:
        """From values that hold anything where there is padding."""
        if not is_padding.any():
            return self.dropping(Cells(values))
        if self.fill is None:
            return self.dropping(Cells(values, is_padding))
        return self.dropping(Cells(np.where(is_padding, np.array(self.fill, values.dtype), values)))

    def dropping(self, cells: Cells) -> Cells:
        if self.dropped_cells is None:
            return cells
        dropped = self.dropped_cells[..., None, None, None]
        return Cells(cells.values, dropped if cells.skipped is None else dropped | cells.skipped)
