"""Copying a map into an array of a wider type."""

from functools import cache
from typing import Any

import numpy as np

from refmodel.engine.effort import Effort
from refmodel.fixed import Array
from refmodel.native import Elementwise

_effort = Effort()


def copy(values: Array, out: Array) -> None:
    """numpy is slow on the short rows that compiled layers give."""
    if _effort.pays(values.size):
        _widening(values.dtype, out.dtype)([values], out)
    else:
        out[...] = values


@cache
def _widening(source: np.dtype[Any], target: np.dtype[Any]) -> Elementwise:
    return Elementwise(lambda values: values.astype(target), [source])
