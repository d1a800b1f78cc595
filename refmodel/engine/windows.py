"""Reading windows out of feature maps."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refmodel.fixed import Array
from refmodel.shapes import Window


def cells(x: Array, window: Window, pad: float | None, dtype: np.dtype[Any]) -> Array:
    """A view [channel, i, j, case, row, column] of every window. `pad` None repeats the edge."""
    top, left, bottom, right = window.border
    x = x.swapaxes(0, 1)
    if not any(window.border):
        padded = x.astype(dtype, copy=False)
    elif pad is None:
        padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), "edge").astype(dtype)
    else:
        height, width = x.shape[2:]
        padded = np.full((*x.shape[:2], top + height + bottom, left + width + right), pad, dtype)
        padded[:, :, top : top + height, left : left + width] = x
    channel, case, row, column = padded.strides
    (down, across), (tall, wide) = window.stride, window.dilation
    return as_strided(
        padded,
        (x.shape[0], *window.kernel, x.shape[1], *window.outputs),
        (channel, row * tall, column * wide, case, row * down, column * across),
        writeable=False,
    )


def gathered(cells: Array, dtype: np.dtype[Any]) -> Array:
    """The cells, contiguous."""
    if cells.dtype == dtype and cells.strides[-1] == dtype.itemsize and not dtype.hasobject:
        # Short rows copy several times faster as single items than element by element.
        rows = cells.view(f"V{cells.shape[-1] * dtype.itemsize}")
        return np.ascontiguousarray(rows).view(dtype)
    return np.ascontiguousarray(cells, dtype)


def tiles(shape: tuple[int, ...], windows: int) -> Iterator[tuple[slice, slice]]:
    """Cut [case, row, column] into runs of cases or of rows, with about this many windows each."""
    cases, rows, columns = shape
    if rows * columns <= windows:
        step = windows // (rows * columns)
        return ((slice(at, at + step), slice(None)) for at in range(0, cases, step))
    step = max(windows // columns, 1)
    return (
        (slice(case, case + 1), slice(at, at + step))
        for case in range(cases)
        for at in range(0, rows, step)
    )
