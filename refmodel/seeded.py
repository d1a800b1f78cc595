"""Random integers that are the same on every machine and with every numpy version."""

from hashlib import shake_128
from math import prod

import numpy as np

from refmodel.fixed import Array, Range


def integers(key: str, values: Range, shape: tuple[int, ...]) -> Array:
    """Uniform draws from `values`, taken from the SHAKE-128 stream of `key`."""
    span = values.high - values.low + 1
    size = 4 if span <= 1 << 16 else 8  # leaves the bias of the remainder below 2**-16
    stream = shake_128(key.encode()).digest(size * prod(shape))
    draws = np.frombuffer(stream, f"<u{size}").astype(np.uint64)
    if span < 1 << 64:
        draws %= np.uint64(span)
    draws += np.uint64(values.low % (1 << 64))
    return (draws if values.high >> 63 > 0 else draws.view(np.int64)).reshape(shape)
