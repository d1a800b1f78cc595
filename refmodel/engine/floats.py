"""The two onnxruntime kernels that work in float32 throughout."""

import numpy as np

from refmodel.engine.cast import float_quarters
from refmodel.fixed import Array
from refmodel.primitives import FloatAdd, FloatAverage

_INTEGERS = np.dtype(np.int64)


def _fma(a: Array | np.float32, b: np.float32, c: Array | np.float32) -> Array:
    """a * b + c, rounded once. The layer limits its scales so that float64 holds this exactly."""
    return np.asarray(np.asarray(a, np.float64) * np.float64(b) + c, np.float32)


def add(op: FloatAdd, a: Array, b: Array) -> Array:
    ratio_a, ratio_b = np.array(op.scales[:2], np.float32) / np.float32(op.scales[2])
    zero_a, zero_b = (np.float32(source.zero_point) for source in op.sources)
    fixed = np.float32(op.zero_point) - _fma(zero_a, ratio_a, ratio_b * zero_b)
    return float_quarters(_fma(a, ratio_a, _fma(b, ratio_b, fixed)), _INTEGERS)


def average(op: FloatAverage, cells: Array) -> Array:
    """`cells` is [channel, i, j, case, row, column] in float32, padded with the zero point."""
    scale, output_scale = np.array(op.scales, np.float32)
    total = np.zeros_like(cells[:, 0, 0])
    for i, j in np.ndindex(op.window.kernel):
        total += (cells[:, i, j] - np.float32(op.source.zero_point)) * scale
    mean = total.swapaxes(0, 1) / op.counts.astype(np.float32)
    return float_quarters(mean / output_scale + np.float32(op.zero_point), _INTEGERS)
