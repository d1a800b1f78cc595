"""op = "conv"."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

from pydantic import StrictBool, StrictInt

from refmodel import exact
from refmodel.datapath import Edge, Gather
from refmodel.datapath.moves import Flip, Moves
from refmodel.errors import InputError
from refmodel.exact import Read
from refmodel.fixed import Array, Range
from refmodel.layers.mac import MacFields, MacLayer
from refmodel.layers.schema import AnyCase, Count, Padding, Pair, require_stored
from refmodel.shapes import Window


class KernelFields(MacFields):
    filters: Count
    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    groups: Count = 1
    flip_kernel: StrictBool = False


class ConvFields(KernelFields):
    ALTERNATIVES = (("pad_mode", "pad_value"),)

    pad_mode: Annotated[Literal["zero", "edge"], AnyCase] | None = None
    pad_value: StrictInt | None = None


def grouped_weights(fields: KernelFields, channels: int) -> tuple[int, int, int, int]:
    """The shape of the weights, for an input with this many channels."""
    if channels % fields.groups or fields.filters % fields.groups:
        raise InputError(
            f"groups is {fields.groups}; it must divide both the {channels} input channels "
            f"and the {fields.filters} filters"
        )
    return fields.filters, channels // fields.groups, *fields.kernel


class Conv(MacLayer[ConvFields]):
    SCHEMA = ConvFields

    @cached_property
    def window(self) -> Window:
        f = self.fields
        return Window.over(self.source.shape[1:], f.kernel, f.stride, f.dilation, f.padding)

    @cached_property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return grouped_weights(self.fields, self.source.shape[0])

    @cached_property
    def pad_value(self) -> int | None:
        """None for a type that cannot store the real zero that padding stands for."""
        if self.fields.pad_value is None and self.source.type.is_bipolar:
            return None
        value = self.source.zero_point if self.fields.pad_value is None else self.fields.pad_value
        require_stored("pad_value", Range(value, value), self.source.type)
        return value

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        f, (_, rows, columns) = self.fields, self.source.shape
        top, left, _, _ = self.window.padding
        first_channel = depth // (f.filters // f.groups) * self.weight_shape[1]

        def operands(channel: int, i: int, j: int) -> tuple[Read | None, tuple[int, ...]]:
            row = height * f.stride[0] + i * f.dilation[0] - top
            column = width * f.stride[1] + j * f.dilation[1] - left
            if f.pad_mode == "edge":
                row, column = min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)
            x = None
            if 0 <= row < rows and 0 <= column < columns:
                at = (first_channel + channel, row, column)
                x = Read("input", at, inputs[0].item(at))
            elif self.pad_value is not None:
                x = Read("input", None, self.pad_value)
            if f.flip_kernel:
                i, j = f.kernel[0] - 1 - i, f.kernel[1] - 1 - j
            return x, (depth, channel, i, j)

        return self.multiply_accumulate(depth, operands)

    def windows(self) -> Gather:
        edge = Edge.NEAREST if self.fields.pad_mode == "edge" else Edge.PADDING
        return self.gather(
            window=self.window, fill=self.pad_value, edge=edge, groups=self.fields.groups
        )

    def weight_moves(self) -> Moves:
        return (Flip((2, 3)),) if self.fields.flip_kernel else ()
