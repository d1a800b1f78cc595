"""Handing maps to a caller in a wider type, where memory is most of the cost."""

from functools import cache
from math import prod
from typing import Any

import numpy as np

from refmodel.engine.effort import Effort
from refmodel.fixed import Array
from refmodel.native import Elementwise

_HUGE_PAGE = 1 << 21
_effort = Effort()


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A large one starts on a huge page, whose first use costs a fifth of what small ones do."""
    size = prod(shape) * dtype.itemsize
    if size < _HUGE_PAGE // 4:
        return np.empty(shape, dtype)
    memory = np.empty(size + 2 * _HUGE_PAGE, np.uint8)  # pages that are never touched cost nothing
    start = -memory.ctypes.data % _HUGE_PAGE
    return memory[start : start + size].view(dtype).reshape(shape)


def copy(values: Array, out: Array) -> None:
    """numpy is slow on the short rows that compiled layers give."""
    if _effort.pays(values.size):
        _widening(values.dtype, out.dtype)([values], out)
    else:
        out[...] = values


@cache
def _widening(source: np.dtype[Any], target: np.dtype[Any]) -> Elementwise:
    return Elementwise(lambda values: values.astype(target), [source])
