"""Random stored values with some character."""

import numpy as np

from refmodel import seeded
from refmodel.fixed import Array, NumberType, Range

STYLES = ("random", "extremes", "half", "small", "tiny", "sparse", "coarse", "negative")


def texture(type: NumberType, zero: int, style: str, key: str, shape: tuple[int, ...]) -> Array:
    (low, high), bits = type.range, type.bits
    dtype = np.int64 if bits < 63 else object

    def draw(name: str, values: Range) -> Array:
        return seeded.integers(f"{key}/{name}", values, shape).astype(dtype, copy=False)

    if style == "extremes":
        return np.array([low, high], dtype).take(draw("end", Range(0, 1)).astype(int))
    if style == "negative" and low < zero:
        return draw("values", Range(low, zero - 1))
    size = 1 << {"half": bits * 3 // 4, "small": bits // 2, "tiny": bits // 4}.get(style, bits)
    values = draw("values", Range(max(zero - size, low), min(zero + size, high)))
    if style == "sparse":
        return np.where(draw("keep", Range(0, 7)) == 0, values, np.array(zero, dtype))
    if style == "coarse":  # few significant bits make ties, however many bits are dropped
        coarse: Array = (
            draw("digits", Range(-3, 3)) << draw("place", Range(0, max(bits - 3, 0)))
        ) + zero
        return coarse.clip(low, high)
    return values
