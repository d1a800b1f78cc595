"""The float32 kernels, in integers, so that no compiler flag or FPU can change a bit."""

from fractions import Fraction

import numpy as np

from refmodel.datapath import QUARTERS, FloatAdd, FloatBlend, FloatMean
from refmodel.export.c.program import Memory
from refmodel.export.c.stages import Site
from refmodel.export.c.values import Value
from refmodel.fixed import SIGNIFICANT_BITS, Range, Rounding, Scaling

_BITS = SIGNIFICANT_BITS[Scaling.FLOAT32]


def _point(number: Fraction) -> int:
    """How many fraction bits a float has."""
    return number.denominator.bit_length() - 1


def _single(number: float | np.float32) -> Fraction:
    return Fraction(float(np.float32(number)))


def _in_quarters(x: Value, point: int) -> Value:
    return x.moved(QUARTERS - point, Rounding.TO_ODD)


def add(op: FloatAdd, a: Value, b: Value) -> Value:
    """Each fused multiply-add is exact, and is then rounded once."""
    scales = np.array(op.scales, np.float32)
    ratios = [_single(scale / scales[2]) for scale in scales[:2]]
    point = max(map(_point, ratios))
    ratio_a, ratio_b = (int(ratio * (1 << point)) for ratio in ratios)
    zero_a, zero_b, zero = op.zero_points

    def rounded(x: Value, name: str) -> Value:
        return x.in_float(_BITS).named(name, f"a float32, times 2 to the {point}")

    zeros = rounded(Value.of(a.program, ratio_b * zero_b), "zeros")
    zeros = rounded(zeros + ratio_a * zero_a, "zeros")
    fixed = rounded(Value.of(a.program, zero << point) - zeros, "fixed")
    inner = rounded(b * ratio_b + fixed, "inner")
    return _in_quarters(rounded(a * ratio_a + inner, "real"), point)


def blend(op: FloatBlend, operands: list[Value], site: Site) -> Value:
    factors = [each for pair in op.weights for each in pair]
    point = max(1, *(_point(_single(number)) for each in factors for number in each.flat))
    whole = np.vectorize(lambda number: int(_single(number) * (1 << point)), [object])
    total = Value.of(site.program, 0)
    for x, pair in zip(operands, op.weights, strict=True):
        for name, weights in zip(("down", "across"), pair, strict=True):
            x = (x * site.constant(name, whole(weights))).in_float(_BITS).named("term")
        total = (total + x).in_float(_BITS).named("sum", f"a float32, times 2 to the {2 * point}")
    return _in_quarters((total + (1 << 2 * point - 1)).in_float(_BITS).named("real"), 2 * point)


def mean(op: FloatMean, cells: Memory, taps: int, site: Site) -> Value:
    program = site.program
    scale, output_scale = map(_single, op.scales)
    # Twice the exact bound leaves ample room for float32's errors.
    size = 2 * taps * cells.range.magnitude * scale.numerator
    point = _point(scale)
    total = Value.of(program, 0).variable(
        "sum", Range(-size, size), f"a float32, times 2 to the {point}"
    )
    with program.loop("tap", taps) as tap:
        real = (Value.at(program, cells, tap) * scale.numerator).in_float(_BITS)
        total.assign((total + real).in_float(_BITS))
    average, point = _divided(total, point, site.read(op.counts, "counts"))
    numerator = output_scale.numerator
    twos = (numerator & -numerator).bit_length() - 1
    steps, point = _divided(average, point, Value.of(program, numerator >> twos))
    point += twos - _point(output_scale)
    finest = max(point, 0)
    result = (steps << finest - point) + (op.zero_point << finest)
    return _in_quarters(result.in_float(_BITS).named("real"), finest)


def _divided(x: Value, point: int, divisor: Value) -> tuple[Value, int]:
    """A float32 quotient and its binary point. Two bits past the 24 make the rounding right."""
    lift = _BITS + QUARTERS + divisor.range.high.bit_length()
    return (x << lift).over(divisor).in_float(_BITS).named("quotient"), point + lift
