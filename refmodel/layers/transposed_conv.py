"""op = "transposed_conv": input (y, x) adds weight (i, j) times itself to the output at
(y * stride + i * dilation - top, x * stride + j * dilation - left).

The weights are [filter, channel, row, column], as `conv` has them. The loops are those of a
convolution over the input spread out with zeros, so `i` and `j` go up the input and down the
kernel.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field, StrictInt

from refmodel import exact, limits
from refmodel.datapath import Gather
from refmodel.datapath.moves import PADDING, Flip, Moves, Take
from refmodel.errors import InputError
from refmodel.exact import Read
from refmodel.fixed import Array
from refmodel.layers.conv import KernelFields, grouped_weights
from refmodel.layers.mac import MacLayer
from refmodel.layers.schema import one_or_many
from refmodel.shapes import Window

_Extra = Annotated[StrictInt, Field(ge=0)]


class TransposedConvFields(KernelFields):
    output_padding: Annotated[tuple[_Extra, _Extra], one_or_many(2)] = (0, 0)
    """More rows at the bottom, and more columns at the right."""


class TransposedConv(MacLayer[TransposedConvFields]):
    SCHEMA = TransposedConvFields

    def _span(self, axis: int) -> int:
        return (self.fields.kernel[axis] - 1) * self.fields.dilation[axis] + 1

    def _cut(self, axis: int) -> tuple[int, int]:
        """What `padding` takes off each end. "same" leaves `stride` outputs for each input."""
        if self.fields.padding != "same":
            return self.fields.padding[axis], self.fields.padding[axis + 2]
        total = self._span(axis) - self.fields.stride[axis]
        before = max(total, 0) // 2
        return before, total - before

    @cached_property
    def window(self) -> Window:
        """Over the spread input, which has its border already."""
        f, sizes = self.fields, []
        for axis, name in enumerate(("rows", "columns")):
            whole = (self.source.shape[1 + axis] - 1) * f.stride[axis] + self._span(axis)
            whole += f.output_padding[axis]
            if sum(self._cut(axis)) >= whole:
                raise InputError(
                    f"padding {list(f.padding)} leaves none of {whole} {name}; cut less"
                )
            sizes.append(whole - sum(self._cut(axis)) + self._span(axis) - 1)
        spread = self.source.shape[0] * sizes[0] * sizes[1]
        limits.require("its spread input's size", spread, limits.TENSOR_ELEMENTS, "tile it")
        return Window.over((sizes[0], sizes[1]), f.kernel, dilation=f.dilation)

    @cached_property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return grouped_weights(self.fields, self.source.shape[0])

    @property
    def _gap(self) -> int | None:
        """What lies between the inputs. A bipolar type cannot store a zero."""
        return None if self.source.type.is_bipolar else self.source.zero_point

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        f, (_, rows, columns) = self.fields, self.source.shape
        (top, _), (left, _) = self._cut(0), self._cut(1)
        first_channel = depth // (f.filters // f.groups) * self.weight_shape[1]

        def operands(channel: int, i: int, j: int) -> tuple[Read | None, tuple[int, ...]]:
            i, j = f.kernel[0] - 1 - i, f.kernel[1] - 1 - j
            row, row_rest = divmod(height + top - i * f.dilation[0], f.stride[0])
            column, column_rest = divmod(width + left - j * f.dilation[1], f.stride[1])
            x = None if self._gap is None else Read("input", None, self._gap)
            if row_rest == column_rest == 0 and 0 <= row < rows and 0 <= column < columns:
                at = (first_channel + channel, row, column)
                x = Read("input", at, inputs[0].item(at))
            if f.flip_kernel:
                i, j = f.kernel[0] - 1 - i, f.kernel[1] - 1 - j
            return x, (depth, channel, i, j)

        return self.multiply_accumulate(depth, operands)

    def windows(self) -> Gather:
        spreading = []
        for axis, slide in enumerate((self.window.rows, self.window.columns)):
            first = slide.span - 1 - self._cut(axis)[0]
            index, rest = np.divmod(np.arange(slide.size) - first, self.fields.stride[axis])
            is_input = (rest == 0) & (index >= 0) & (index < self.source.shape[1 + axis])
            spreading.append(Take(1 + axis, np.where(is_input, index, PADDING)))
        return self.gather(
            moves=tuple(spreading), window=self.window, fill=self._gap, groups=self.fields.groups
        )

    def weight_moves(self) -> Moves:
        return () if self.fields.flip_kernel else (Flip((2, 3)),)
