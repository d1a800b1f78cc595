"""A padded map, laid out so that one tap of all the windows is one run of memory.

With a stride of one, a plane is the padded map of every case, end to end, and a tap is a distance
in it. A larger stride needs a plane for each remainder. Positions that are no output are computed
too, and are left out of the view that is returned.
"""

import threading
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from refmodel.fixed import Array
from refmodel.shapes import Slide, Window

_MOST_PLANES = 64  # each is filled by a call of its own
_MOST_WASTE = 32  # positions for each output
_CELL_COST, _ROW_COST = 16, 100  # of filling a plane, in products
_CACHE_LINE = 64
_KEPT_BYTES = 1 << 25
_thread = threading.local()


class _Axis(NamedTuple):
    pitch: int
    """From one row, or one case, to the next."""
    planes: list[tuple[slice, slice]]
    """For each, which places of the map go to which places of the plane."""
    taps: list[tuple[int, int]]
    """For each, its plane and its distance."""

    @classmethod
    def of(cls, slide: Slide, period: int) -> Self:
        """Taps that are a multiple of `period` apart share a plane."""
        places = [divmod(tap * slide.dilation, period) for tap in range(slide.kernel)]
        starts = sorted({start for _, start in places})
        pitch, planes = slide.outputs, []
        for start in starts:
            length = slide.outputs + max(far for far, own in places if own == start)
            first = min(max(-((start - slide.before) // slide.stride), 0), length)
            source = range(start - slide.before + first * slide.stride, slide.size, slide.stride)
            source = source[: length - first]
            stop = first + len(source)
            planes.append((slice(source.start, source.stop, source.step), slice(first, stop)))
            # The padding that starts one row also ends the row before it.
            pitch = max(pitch, length - min(first, length - stop))
        return cls(pitch, planes, [(starts.index(start), far) for far, start in places])


class Planes:
    def __init__(self, rows: _Axis, columns: _Axis, outputs: tuple[int, int]) -> None:
        self._rows, self._columns, self._outputs = rows, columns, outputs
        self._count = len(rows.planes) * len(columns.planes)
        self.size = rows.pitch * columns.pitch
        """The positions of one case."""
        pairs = list(product(rows.taps, columns.taps))
        self._tap_planes = np.array([i * len(columns.planes) + j for (i, _), (j, _) in pairs])
        self._distances = np.array([i * columns.pitch + j for (_, i), (_, j) in pairs])
        self._has_padding = any(
            places != slice(0, axis.pitch) for axis in (rows, columns) for _, places in axis.planes
        )
        self._reach = int(self._distances.max())

    @classmethod
    def best(cls, window: Window, filters: int) -> Self | None:
        """On a small map, a plane for each tap wastes less than the padding does."""
        ways = (
            [_Axis.of(slide, period) for period in (slide.stride, slide.span)]
            for slide in (window.rows, window.columns)
        )
        found = [cls(rows, columns, window.outputs) for rows, columns in product(*ways)]
        products = filters * window.kernel[0] * window.kernel[1]
        most = _MOST_WASTE * window.outputs[0] * window.outputs[1]
        fitting = (each for each in found if each._count <= _MOST_PLANES and each.size <= most)
        return min(fitting, key=lambda each: each._cost(products), default=None)

    def _cost(self, products: int) -> int:
        filling = self.size * _CELL_COST + self._rows.pitch * _ROW_COST
        return self._count * filling + self.size * products

    def blank(
        self, channels: int, cases: int, positions: int, padding: int, dtype: np.dtype[Any]
    ) -> Array:
        """[channel, plane, position]. The thread's next call may take the same memory."""
        # An odd number of cache lines keeps the planes from evicting each other.
        lines = -(-(positions + self._reach) * dtype.itemsize // _CACHE_LINE) | 1
        memory = _scratch(channels * self._count * lines * _CACHE_LINE)
        planes = memory.view(dtype).reshape(channels, self._count, -1)
        planes[:, :, 0 if self._has_padding else cases * self.size :] = padding
        return planes

    def fill(
        self, planes: Array, maps: list[Array], write: Callable[[list[Array], Array], None]
    ) -> None:
        """`write` makes a part of a plane of the same parts of the maps."""
        for n, (rows, columns) in enumerate(product(self._rows.planes, self._columns.planes)):
            sources = [x[:, :, rows[0], columns[0]] for x in maps]
            write(sources, self._as_map(planes[:, n], len(maps[0]))[:, :, rows[1], columns[1]])

    def places(self, taps: Array, planes: Array) -> Array:
        """Where the first window has these row-major cells of [channel, i, j]."""
        channel, cell = np.divmod(taps, len(self._distances))
        plane = channel * self._count + self._tap_planes[cell]
        return np.ascontiguousarray(plane * planes.shape[2] + self._distances[cell], np.int64)

    def outputs(self, results: Array, cases: int) -> Array:
        """[case, channel, row, column] of [channel, position]."""
        return self._as_map(results, cases)[:, :, : self._outputs[0], : self._outputs[1]]

    def _as_map(self, flat: Array, cases: int) -> Array:
        shape = (len(flat), cases, self._rows.pitch, self._columns.pitch)
        return flat[:, : cases * self.size].reshape(shape).swapaxes(0, 1)


def _scratch(size: int) -> Array:
    """Fresh memory costs more in page faults than filling it does."""
    memory: Array | None = getattr(_thread, "memory", None)
    if memory is None or len(memory) < size:
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        memory = memory[-memory.ctypes.data % _CACHE_LINE :]
        if size <= _KEPT_BYTES:
            _thread.memory = memory
    return memory[:size]
