"""Random integers that are the same on every machine and with every numpy version."""

from hashlib import shake_128
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from refmodel.fixed import Array, Range


def integers(
    key: str, values: Range, shape: tuple[int, ...], dtype: DTypeLike | None = None
) -> Array:
    """Uniform draws from `values`, taken from the SHAKE-128 stream of `key`.

    They have 64 bits, unless `dtype` gives a type that holds them.
    """
    span = values.high - values.low + 1
    size = 4 if span <= 1 << 16 else 8  # leaves the bias of the remainder below 2**-16
    stream = np.frombuffer(shake_128(key.encode()).digest(size * prod(shape)), f"<u{size}")
    type = np.dtype(dtype or (np.uint64 if values.high >> 63 > 0 else np.int64))
    draws = np.empty(len(stream), f"u{type.itemsize}")
    if span < 1 << 64:
        np.remainder(stream, stream.dtype.type(span), out=draws, casting="unsafe")
    else:
        draws[:] = stream
    draws += draws.dtype.type(values.low % (1 << 8 * type.itemsize))
    return draws.view(type).reshape(shape)
