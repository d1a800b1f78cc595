"""How each TFLite runtime turns scales into the multipliers and shifts of an output table."""

from collections.abc import Callable, Iterable
from math import floor, frexp, inf, log2
from typing import NamedTuple

import numpy as np

from refmodel.fixed import Array, Scaling
from refmodel.importers.drafts import Table, require
from refmodel.importers.quantised import Grid, float_rule


class Mac(NamedTuple):
    """What decides the output stage of a convolution or a dense layer."""

    x: Grid
    weight_scales: Array
    y: Grid
    sum_bits: int


Rule = Callable[[Mac], Table]


class Rules(NamedTuple):
    """Where the runtimes differ."""

    dense: Rule
    adds_by_shifting: bool
    """Whether int16 maps whose scales are powers of two may be added with no multiplier."""


_ADD_FRACTIONS = {8: 20, 16: 15}  # by the width of the maps
_NEAR_POWER_OF_TWO = 1e-3  # in octaves
ACTIVATIONS = {
    "NONE": (-inf, inf),
    "RELU": (0, inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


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


def _factors(mac: Mac) -> Array:
    return mac.x.scale * mac.weight_scales.astype(np.float64) / mac.y.scale


def in_fixed_point(mac: Mac) -> Table:
    """A 64-bit sum leaves room for only 16 bits of the multiplier, and is rounded once."""
    pairs = [_fixed(factor) for factor in _factors(mac).tolist()]
    if mac.sum_bits == 32:
        return _twice(pairs)
    require(all(exponent < 8 for _, exponent in pairs), "its scales are too far apart")
    return {
        "multiplier": [min((multiplier + 2**15) >> 16, 2**15 - 1) for multiplier, _ in pairs],
        "shift": [15 - exponent for _, exponent in pairs],
        "rounding": "half_up",
    }


def _in_float64(mac: Mac) -> Table:
    return float_rule(_factors(mac), Scaling.FLOAT64)


LITERT = Rules(_in_float64, adds_by_shifting=True)
MICRO = Rules(in_fixed_point, adds_by_shifting=False)


def add(a: Grid, b: Grid, y: Grid) -> tuple[list[Table], Table]:
    """The tables for the two terms and for their sum."""
    common, fraction = 2 * max(a.scale, b.scale), _ADD_FRACTIONS[y.type.bits]
    require(common / y.scale < 2**fraction - 1, "its scales are too far apart")
    wide = {"type": f"s32f{fraction}"}
    terms = [wide | _twice([_fixed(term.scale / common)]) for term in (a, b)]
    multiplier, exponent = _fixed(common / (2**fraction * y.scale))
    return terms, _twice([(multiplier, exponent + fraction)])  # the type has those bits


def add_by_shifting(a: Grid, b: Grid, y: Grid) -> tuple[list[Table], Table] | None:
    """Like `add`, if all three are int16 and their scales are powers of two."""
    octaves = [log2(grid.scale) for grid in (a, b, y)]
    if y.type.bits != 16 or any(abs(n - round(n)) >= _NEAR_POWER_OF_TWO for n in octaves):
        return None
    shifts = [round(octaves[2]) - round(n) for n in octaves[:2]]
    require(min(shifts) == 0, "with power-of-two scales, its output needs its coarser input's")
    return [{"type": "s16", "shift": shift, "rounding": "half_away"} for shift in shifts], {}


def mean(x: Grid, count: int, y: Grid) -> Table:
    """The division by `count` goes into the multiplier, rounded down."""
    multiplier, exponent = _fixed(x.scale / y.scale)
    spare = min(count.bit_length() - 1, 32, 31 + exponent)
    return _twice([((multiplier << spare) // count, exponent - spare)])


def requantise(x: Grid, y: Grid) -> Table:
    return _twice([_fixed(x.scale / y.scale)])


def activation_limits(name: str, y: Grid) -> tuple[float, float]:
    """In stored values."""
    require(name in ACTIVATIONS, f"its fused {name} is not supported")
    with np.errstate(over="ignore"):
        steps = (np.array(ACTIVATIONS[name], np.float32) / np.float32(y.scale)).astype(np.float64)
    low, high = (np.trunc(steps + np.copysign(0.5, steps)) + y.zero_point).tolist()
    return low, high
