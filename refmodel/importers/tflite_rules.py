"""How each TFLite runtime turns scales into the multipliers and shifts of an output table."""

from collections.abc import Callable, Iterable
from math import floor, frexp, inf

import numpy as np

from refmodel.fixed import Array, Scaling
from refmodel.importers.drafts import Table, require
from refmodel.importers.quantised import Grid, float_rule

Rule = Callable[[Grid, Array, Grid], Table]
"""From the input's grid, the weights' scales and the output's grid."""

_ADD_FRACTION = 20
_ACTIVATIONS = {"NONE": (-inf, inf), "RELU": (0, inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def _fixed(factor: float) -> tuple[int, int]:
    """A 31-bit multiplier and an exponent: the factor is multiplier * 2**(exponent - 31)."""
    require(factor < 2**30, "its scales are too far apart")
    mantissa, exponent = frexp(factor)
    multiplier = floor(mantissa * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return (0, 0) if exponent < -31 else (multiplier, exponent)


def _twice(pairs: Iterable[tuple[int, int]]) -> Table:
    multipliers, exponents = zip(*pairs, strict=True)
    shifts = [31 - exponent for exponent in exponents]
    return {"multiplier": multipliers, "shift": shifts, "scaling": "twice", "rounding": "half_away"}


def _factors(x: Grid, weights: Array, y: Grid) -> Array:
    return x.scale * weights.astype(np.float64) / y.scale


def convolution(x: Grid, weights: Array, y: Grid) -> Table:
    return _twice(map(_fixed, _factors(x, weights, y).tolist()))


def _litert_dense(x: Grid, weights: Array, y: Grid) -> Table:
    return float_rule(_factors(x, weights, y), Scaling.FLOAT64)


def _micro_dense(x: Grid, weights: Array, y: Grid) -> Table:
    if len(weights) > 1:
        return convolution(x, weights, y)
    with np.errstate(over="ignore"):  # with one scale, it forms this product in float32
        return _twice([_fixed(float(np.float32(x.scale) * weights[0]) / y.scale)])


DENSE: dict[str, Rule] = {"litert": _litert_dense, "tflite-micro": _micro_dense}


def add(a: Grid, b: Grid, y: Grid) -> tuple[list[Table], Table]:
    """The tables for the two terms and for their sum."""
    common = 2 * max(a.scale, b.scale)
    require(common / y.scale < 2**_ADD_FRACTION - 1, "its scales are too far apart")
    wide = {"type": f"s32f{_ADD_FRACTION}"}
    terms = [wide | _twice([_fixed(term.scale / common)]) for term in (a, b)]
    multiplier, exponent = _fixed(common / (2**_ADD_FRACTION * y.scale))
    return terms, _twice([(multiplier, exponent + _ADD_FRACTION)])  # the type has those bits


def mean(x: Grid, count: int, y: Grid) -> Table:
    """The division by `count` goes into the multiplier, rounded down."""
    multiplier, exponent = _fixed(x.scale / y.scale)
    spare = min(count.bit_length() - 1, 32, 31 + exponent)
    return _twice([((multiplier << spare) // count, exponent - spare)])


def activation_limits(name: str, y: Grid) -> tuple[float, float]:
    """In stored values."""
    require(name in _ACTIVATIONS, f"its fused {name} is not supported")
    with np.errstate(over="ignore"):
        steps = (np.array(_ACTIVATIONS[name], np.float32) / np.float32(y.scale)).astype(np.float64)
    low, high = (np.trunc(steps + np.copysign(0.5, steps)) + y.zero_point).tolist()
    return low, high
