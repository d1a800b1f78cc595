"""Exact integer sums from onnxruntime's float32 kernels, which are all that some operators have."""

from collections.abc import Callable

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.quantised import FLOAT_INTEGERS


def exact_sums(kernel: Callable[[Array, Array], Array], x: Array, w: Array, taps: int) -> Array:
    """`kernel` is linear in both. Operands whose sums could be rounded are split into digits."""
    largest_x, largest_w = int(abs(x).max()), int(abs(w).max())
    if largest_x * largest_w * taps < FLOAT_INTEGERS or max(largest_x, largest_w) <= 2:
        return kernel(x, w).astype(np.int64)
    base = 1 << max(largest_x, largest_w).bit_length() // 2
    if largest_x > largest_w:
        high, low = (exact_sums(kernel, digit, w, taps) for digit in np.divmod(x, base))
    else:
        high, low = (exact_sums(kernel, x, digit, taps) for digit in np.divmod(w, base))
    return np.asarray(high * base + low)
