"""How each TFLite runtime turns scales into the multipliers and shifts of an output table."""

from collections.abc import Callable, Iterable
from math import inf, log2
from typing import NamedTuple

import numpy as np

from refmodel.fixed import Array, Scaling
from refmodel.importers.drafts import Table, require
from refmodel.importers.quantised import Grid, float_rule
from refmodel.layers.softmax_tflite import fixed_point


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
    is_micro: bool

    def softmax(self, x: Grid, beta: float, y: Grid) -> Table:
        """The kernels take the output's scale and zero point for granted."""
        require(x.type.signed == y.type.signed and x.type.bits <= y.type.bits, "it changes type")
        step, is_wide = x.scale * beta, x.type.bits == 16
        require(2.0**-26 < step < (5 if is_wide else 2**16), "its scale or beta is out of range")
        zero_point = 0 if is_wide else y.type.range.low
        require(y.zero_point == zero_point, f"its output's zero point is not {zero_point}")
        rounding, fraction = ("half_up", 15) if is_wide else ("half_away", y.type.bits)
        return {
            "op": "softmax",
            "method": "tflite-micro" if self.is_micro else "tflite",
            "beta": step,
            "output": y.table | {"shift": -fraction, "rounding": rounding},
        }


_ADD_FRACTIONS = {8: 20, 16: 15}  # by the width of the maps
_NEAR_POWER_OF_TWO = 1e-3  # in octaves
_ACTIVATIONS = {
    "NONE": (-inf, inf),
    "RELU": (0, inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def _fixed(factor: float) -> tuple[int, int]:
    """A 31-bit multiplier and an exponent: the factor is multiplier * 2**(exponent - 31)."""
    require(abs(factor) < 2**30, "its scales are too far apart")
    return fixed_point(factor)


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


def require_room_for(bias: Array, mac: Mac) -> None:
    """The kernels for a 64-bit sum take it to have 48 bits, and 32 once it is scaled."""
    sizes = abs(bias.astype(np.float64))
    fits = (sizes < 2**47) & (sizes * _factors(mac) < 2**31)
    require(fits.all(), "its bias is so large that the runtime's kernel overflows")


def _in_float64(mac: Mac) -> Table:
    return float_rule(_factors(mac), Scaling.FLOAT64)


LITERT = Rules(_in_float64, adds_by_shifting=True, is_micro=False)
MICRO = Rules(in_fixed_point, adds_by_shifting=False, is_micro=True)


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


def multiply(a: Grid, b: Grid, y: Grid) -> Table:
    return _twice([_fixed(a.scale * b.scale / y.scale)])


def requantise(x: Grid, y: Grid) -> Table:
    return _twice([_fixed(x.scale / y.scale)])


def _leaking(y: Grid, positive: float, negative: float, slopes: list[int]) -> Table:
    """A layer that scales values below zero by `negative` times their channel's slope."""
    multiplier, exponent = _fixed(negative)
    slope = {"multiplier": [multiplier * n for n in slopes], "shift": 31 - exponent, "at": "scale"}
    output = y.table | _twice([_fixed(positive)])
    return {"op": "requantize", "output": output, "activation": "leaky", "slope": slope}


def leaky_relu(x: Grid, alpha: float, y: Grid) -> Table:
    return _leaking(y, x.scale / y.scale, x.scale * alpha / y.scale, [1])


def prelu(x: Grid, slope_scale: float, slopes: list[int], y: Grid) -> Table:
    return _leaking(y, x.scale / y.scale, x.scale * slope_scale / y.scale, slopes)


def joining_table(x: Grid, y: Grid) -> Array:
    """What CONCATENATION makes of each uint8 value, in float32."""
    factor = np.float32(x.scale) * (np.float32(1) / np.float32(y.scale))
    reals = x.addresses.astype(np.float32) * factor + np.float32(-x.zero_point) * factor
    steps = np.trunc(reals.astype(np.float64) + np.copysign(0.5, reals))
    return np.asarray((steps + y.zero_point).clip(*y.type.range), np.uint8)


def activation_limits(name: str, y: Grid) -> tuple[float, float]:
    """In stored values."""
    require(name in _ACTIVATIONS, f"its fused {name} is not supported")
    with np.errstate(over="ignore"):
        steps = (np.array(_ACTIVATIONS[name], np.float32) / np.float32(y.scale)).astype(np.float64)
    low, high = (np.trunc(steps + np.copysign(0.5, steps)) + y.zero_point).tolist()
    return low, high
