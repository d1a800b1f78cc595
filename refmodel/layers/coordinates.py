"""Where in its input each row or column of a resized map lies."""

from fractions import Fraction
from math import ceil, floor
from typing import Literal, NamedTuple

from refmodel import exact
from refmodel.exact import float32
from refmodel.fixed import Rounding

Coordinates = Literal[
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
]
Arithmetic = Literal["exact", "onnxruntime", "tflite", "tflite_float"]

_HALF = Fraction(1, 2)
_NEAR_TIE = Fraction(1, 10**6)  # onnxruntime takes a position this near to a half for a tie


class Stretch(NamedTuple):
    """One axis of a resize."""

    inputs: int
    outputs: int
    scale: Fraction
    """Outputs for each input. It is their ratio, unless the file gives a scale."""
    coordinates: Coordinates
    arithmetic: Arithmetic
    bits: int
    rounding: Rounding

    def position(self, output: int) -> int:
        """In steps of 2**-bits, and within the input."""
        if self.arithmetic == "tflite" and self.bits:
            steps = self._by_fixed_steps(output)
        else:
            real = (
                self._by_float_steps(output) if "tflite" in self.arithmetic else self._real(output)
            )
            may_tie = self.arithmetic == "onnxruntime" and self.rounding.startswith("half_")
            if may_tie and not self.bits and abs(real % 1 - _HALF) <= _NEAR_TIE:
                real = floor(real) + _HALF
            steps = exact.round_to_integer(real * 2**self.bits, self.rounding)
        return min(max(steps, 0), self.inputs - 1 << self.bits)

    def float_neighbours(self, output: int) -> list[tuple[int, Fraction]]:
        """For TFLite's float kernel: two elements and their weights, which may pass 0 and 1."""
        real, last = self._by_float_steps(output), self.inputs - 1
        before, after = min(max(floor(real), 0), last), min(max(ceil(real), 0), last)
        rest = float32(real - before)
        return [(before, float32(1 - rest)), (after, rest)]

    def _real(self, output: int) -> Fraction:
        """ONNX's formulas, exactly or with each operation rounded to float32."""
        held = float32 if self.arithmetic == "onnxruntime" else Fraction
        scale = held(self.scale)
        if self.arithmetic == "onnxruntime" and scale == 1:
            return Fraction(output)
        if self.coordinates == "asymmetric":
            return held(output / scale)
        if self.coordinates in ("align_corners", "pytorch_half_pixel") and self.outputs == 1:
            return Fraction(0)
        if self.coordinates == "align_corners":
            return held(held(output * (self.inputs - 1)) / (self.outputs - 1))
        centre = held((output + _HALF) / scale)
        if self.coordinates == "tf_half_pixel_for_nn":
            return centre
        if self.coordinates == "half_pixel_symmetric":
            lost = held(1 - held(self.outputs / held(scale * self.inputs)))
            return held(held(self.inputs * _HALF * lost) + (output + _HALF) / scale - _HALF)
        return held(centre - _HALF)

    @property
    def _ratio(self) -> Fraction:
        """TFLite's inputs for each output."""
        if self.coordinates == "align_corners" and self.outputs > 1:
            return Fraction(self.inputs - 1, self.outputs - 1)
        return Fraction(self.inputs, self.outputs)

    def _by_float_steps(self, output: int) -> Fraction:
        step = float32(self._ratio)
        if self.coordinates in ("asymmetric", "align_corners"):
            return float32(output * step)
        centre = float32((output + _HALF) * step)
        return centre if self.coordinates == "tf_half_pixel_for_nn" else float32(centre - _HALF)

    def _by_fixed_steps(self, output: int) -> int:
        """The step is rounded once, so its error grows along the axis."""
        step = exact.round_to_integer(self._ratio * 2**self.bits, Rounding.HALF_UP)
        if self.coordinates in ("asymmetric", "align_corners"):
            return output * step
        centre = output * step + step // 2
        return (
            centre if self.coordinates == "tf_half_pixel_for_nn" else centre - 2 ** (self.bits - 1)
        )
