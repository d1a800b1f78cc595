"""The runtimes' kernels that work in float32 throughout."""

from typing import Any

import numpy as np

from refmodel.datapath import FloatAdd, FloatBlend, FloatMean, Positions
from refmodel.datapath.casts import float_quarters
from refmodel.fixed import Array

_INTEGERS = np.dtype(np.int64)


def _fma(a: Any, b: np.float32, c: Any) -> Any:
    """a * b + c, rounded once. The layer limits its scales so that float64 holds this exactly."""
    return (a.astype(np.float64) * np.float64(b) + c).astype(np.float32)


def add(op: FloatAdd, a: Array, b: Array) -> Array:
    ratio_a, ratio_b = np.array(op.scales[:2], np.float32) / np.float32(op.scales[2])
    zero_a, zero_b, zero = np.array(op.zero_points, np.float32)
    fixed = zero - _fma(zero_a, ratio_a, ratio_b * zero_b)
    return float_quarters(_fma(a, ratio_a, _fma(b, ratio_b, fixed)), _INTEGERS)


def blend(op: FloatBlend, operands: list[Array], at: Positions | None) -> Array:
    total: Array = np.zeros((), np.float32)
    for x, factors in zip(operands, op.weights, strict=True):
        down, across = (at.pick(each[None]) if at else each for each in factors)
        total = total + x.astype(np.float32) * down * across
    return float_quarters(total + np.float32(0.5), _INTEGERS)


def average(op: FloatMean, cells: Array, counts: Array) -> Array:
    """`cells` is [channel, i, j, A, B, C], less the zero point."""
    scale, output_scale = np.array(op.scales, np.float32)
    total = np.zeros(cells[:, 0, 0].shape, np.float32)
    for i, j in np.ndindex(cells.shape[1:3]):
        total += cells[:, i, j].astype(np.float32) * scale
    mean = total.swapaxes(0, 1) / counts.astype(np.float32)
    return float_quarters(mean / output_scale + np.float32(op.zero_point), _INTEGERS)
