"""The few operations that layers lower to. The engine and the ONNX export see only these."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

import numpy as np

from refmodel.fixed import Array, Cast, MapSpec, Range, Scaling
from refmodel.order import Order
from refmodel.shapes import Window


def per_channel(values: int | Iterable[int] | Array) -> Array:
    """Python integers that broadcast over [cases, channel, height, width]."""
    return np.array(values, dtype=object).reshape(-1, 1, 1)


@dataclass(frozen=True, eq=False)
class Bias:
    values: Array  # per channel
    fraction: int
    last: bool = False


@dataclass(frozen=True, eq=False)
class WindowMac:
    """For each window and filter, the sum of (input - zero point) * weight."""

    source: MapSpec  # the input is reshaped to this
    window: Window
    weights: Array  # int64 [depth, channel, i, j], less their zero point, flipped if need be
    weight_fraction: int
    taps: Order  # the reduction loops
    pad: int | None  # the stored value outside the map; None repeats the edge
    groups: int = 1
    unrolled: int = 0  # how many of the innermost `taps` terms one adder tree sums
    product: Cast | None = None
    bias: Bias | None = None
    accumulator: Cast | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.weights), *self.window.outputs)

    @property
    def matrix(self) -> Array:
        """The weights as [depth, tap]."""
        return self.weights.reshape(len(self.weights), -1)

    @property
    def operands(self) -> Range:
        """The inputs, less their zero point. Zero is always among them."""
        return self.source.type.range.moved(-self.source.zero_point)

    @cached_property
    def steps(self) -> Array:
        """The taps that each accumulator step adds, as [step, tap]; -1 is an empty slot."""
        loops = self.taps.trimmed()
        steps = loops.elements.reshape(
            -1, prod(loops.extents[len(loops.extents) - self.unrolled :])
        )
        used: Array = steps[(steps >= 0).any(axis=1)]
        return used

    @property
    def product_fraction(self) -> int:
        return self.source.type.fraction + self.weight_fraction

    @property
    def term_fraction(self) -> int:
        return self.product.type.fraction if self.product else self.product_fraction

    @property
    def exact_fraction(self) -> int:
        """The binary point of a sum that loses nothing."""
        return max(self.term_fraction, self.bias.fraction) if self.bias else self.term_fraction

    @property
    def fraction(self) -> int:
        """The binary point of the result."""
        return self.accumulator.type.fraction if self.accumulator else self.exact_fraction

    @property
    def rounds_steps(self) -> bool:
        return self.fraction < self.exact_fraction


@dataclass(frozen=True, eq=False)
class WindowMax:
    """The largest stored value in each window. Padding takes no part."""

    source: MapSpec
    window: Window


@dataclass(frozen=True, eq=False)
class Rescale:
    """The output stage, in the order of its fields: scale, round, offset, clamp, overflow."""

    cast: Cast
    subtract: int = 0
    multiplier: Array = field(default_factory=lambda: per_channel(1))  # never negative
    shift: Array = field(default_factory=lambda: per_channel(0))
    divisor: Array | None = None  # positive; broadcasts over [cases, channel, height, width]
    scaling: Scaling = Scaling.ONCE
    bias: Array = field(default_factory=lambda: per_channel(0))  # in output steps
    zero_point: int = 0
    relu: bool = False
    clamp: Range | None = None

    @property
    def limits(self) -> Range:
        """The values that pass the ReLU, and the clamp or else the cast, unchanged."""
        low, high = self.clamp or self.cast.range
        return Range(max(low, self.zero_point) if self.relu else low, high)

    def factor(self, fraction: int) -> tuple[Array, Array]:
        """m and s >= 0: an input with this binary point, times m / 2**s, is in output steps."""
        moved = self.cast.type.fraction - fraction
        multiplier, shift = self.multiplier << max(moved, 0), self.shift + max(-moved, 0)
        return multiplier << np.maximum(-shift, 0), np.maximum(shift, 0)


@dataclass(frozen=True, eq=False)
class Lookup:
    """A ROM, addressed by the bit pattern of its input."""

    table: Array
    fraction: int


@dataclass(frozen=True, eq=False)
class Add:
    """The exact sum of several inputs, each through its own Rescale."""

    terms: tuple[Rescale, ...]

    @property
    def fraction(self) -> int:
        return max(term.cast.type.fraction for term in self.terms)


@dataclass(frozen=True, eq=False)
class Permute:
    """A map, read out in `order` as [slots, 1, 1]. Empty slots hold the zero point."""

    source: MapSpec
    order: Order


QUARTERS = 2
"""Float primitives give floor(4 * value), made odd if that dropped anything.

Every rounding mode takes such a number to the integer that it takes the value to.
"""


@dataclass(frozen=True, eq=False)
class FloatAdd:
    """fma(a, ra, fma(b, rb, zero_point - fma(ra, za, rb * zb))) in float32, in QUARTERS."""

    sources: tuple[MapSpec, MapSpec]
    scales: tuple[float, float, float]  # of a, b and the result; ra and rb are their ratios
    zero_point: int


@dataclass(frozen=True, eq=False)
class FloatAverage:
    """sum(scale * (x - zero point)) / count / scale + zero_point in float32, in QUARTERS."""

    source: MapSpec
    window: Window
    counts: Array
    scales: tuple[float, float]  # of the input and the result
    zero_point: int


Primitive = WindowMac | WindowMax | Rescale | Lookup | Add | Permute | FloatAdd | FloatAverage
Program = tuple[Primitive, ...]
"""The first primitive reads the layer's inputs, and each other one the result before it."""
