"""op = "pool"."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import StrictBool

from refmodel import exact, ranges
from refmodel.errors import InputError
from refmodel.exact import Read, Step, float32
from refmodel.fixed import Array, MapSpec
from refmodel.layers.base import Layer
from refmodel.layers.loops import Accumulator, LoopFields, Loops
from refmodel.layers.output import OutputFields, OutputStage, float_zero_point
from refmodel.layers.schema import AnyCase, Padding, Pair, Scale
from refmodel.layers.tensors import Tensor
from refmodel.order import Order
from refmodel.primitives import FloatAverage, Program, WindowMac, WindowMax
from refmodel.ranges import Bounds
from refmodel.shapes import Window


class PoolFields(LoopFields):
    ALTERNATIVES = (("sum_of", "float_scales"), ("accumulator", "float_scales"))

    mode: Annotated[Literal["max", "avg", "sum"], AnyCase]
    kernel: Pair
    stride: Pair | None = None
    padding: Padding = (0, 0, 0, 0)
    ceil_mode: StrictBool = False
    count_padding: StrictBool = False
    sum_of: Annotated[Literal["real", "stored"], AnyCase] | None = None
    float_scales: tuple[Scale, Scale] | None = None

    @classmethod
    def takes(cls, table: Mapping[str, object], key: str) -> bool:
        has_no_sum = str(table.get("mode")).lower() == "max" or "float_scales" in table
        return super().takes(table, key) and not (key == "accumulator" and has_no_sum)


class Pool(Layer[PoolFields]):
    SCHEMA = PoolFields

    @cached_property
    def window(self) -> Window:
        f = self.fields
        window = Window.over(
            self.source.shape[1:], f.kernel, f.stride or f.kernel, (1, 1), f.padding, f.ceil_mode
        )
        if any(side >= size for side, size in zip(window.padding, f.kernel * 2, strict=True)):
            raise InputError(
                f"padding {list(window.padding)} lets a window lie wholly outside the map; "
                f"keep it below the kernel, {list(f.kernel)}"
            )
        return window

    @cached_property
    def loops(self) -> Loops:
        return Loops.resolve(self.fields, self.source.shape[0], 1, self.window)

    @property
    def nest(self) -> Order:
        return self.loops.nest

    @cached_property
    def accumulator(self) -> Accumulator:
        f, fraction = self.fields, self.source.type.fraction
        if f.accumulator and f.mode == "max":
            raise InputError("max pooling has no accumulator; drop that key")
        cast = f.accumulator.resolve(fraction) if f.accumulator else None
        return Accumulator(cast, cast.type.fraction if cast else fraction)

    @cached_property
    def stage(self) -> OutputStage:
        f, source = self.fields, self.source
        fields = f.output or OutputFields()
        if f.mode != "avg" and (f.sum_of == "stored" or f.float_scales):
            raise InputError(f'sum_of and float_scales are for mode "avg", not "{f.mode}"')
        stage = OutputStage.resolve(
            fields,
            f.activation,
            ranges.after(self._reduce, [Bounds.of(source)]),
            source.shape[0],
            subtract=source.zero_point if f.mode == "max" else 0,
            divisor=self.counts(f.count_padding)
            if f.mode == "avg" and not f.float_scales
            else None,
            keeps=None if f.mode == "sum" else source,
        )
        if f.sum_of == "stored":
            stage.require_plain('sum_of = "stored"', source.type.fraction)
            return stage.having(source.zero_point)
        if f.float_scales:
            stage.require_plain("float_scales", 0)
            return stage.having(stage.op.zero_point)
        return stage

    @cached_property
    def output(self) -> MapSpec:
        return self.stage.spec((self.source.shape[0], *self.window.outputs))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.stage.tensors()

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        f, source = self.fields, self.source
        (_, rows, columns), (top, left, bottom, right) = source.shape, self.window.padding
        fraction, zero = source.type.fraction, source.zero_point

        cells = {}  # those that count, by (i, j); the overhang of ceil_mode never does
        for i in range(f.kernel[0]):
            for j in range(f.kernel[1]):
                row = height * self.window.stride[0] + i - top
                column = width * self.window.stride[1] + j - left
                if 0 <= row < rows and 0 <= column < columns:
                    at = (depth, row, column)
                    cells[i, j] = Read("input", at, inputs[0].item(at))
                elif f.count_padding and row < rows + bottom and column < columns + right:
                    cells[i, j] = Read("input", None, zero)

        def term(channel: int, i: int, j: int) -> exact.Steps:
            x = cells.get((i, j), Read("input", None, 0))
            value = x.value - zero if (i, j) in cells and f.sum_of != "stored" else x.value
            yield Step("read", value, fraction, (x,), (channel, i, j))
            return value

        if f.mode == "max":
            largest = source.type.range.low
            for tap in (tap for tree in self.loops.trees for tap in tree):
                if (x := cells.get((tap[1], tap[2]))) and x.at:
                    largest = max(largest, x.value)
                    yield Step("max", largest, fraction, (x,), tap)
            return (yield from self.stage.steps(largest - zero, fraction, depth))
        if f.float_scales:
            return (yield from self._float_steps(cells, *map(float32, f.float_scales)))
        total: int | Fraction = yield from self.accumulator.add_terms(0, self.loops, term, fraction)
        if f.mode == "avg":
            total = Fraction(total, len(cells))
            yield Step(f"divide by {len(cells)}", total, self.accumulator.fraction)
        return (yield from self.stage.steps(total, self.accumulator.fraction, depth))

    def _float_steps(
        self, cells: dict[tuple[int, int], Read], scale: Fraction, output_scale: Fraction
    ) -> exact.Steps:
        total = Fraction(0)
        for (i, j), x in cells.items():
            total = float32(total + float32(scale * (x.value - self.source.zero_point)))
            yield Step("float32 sum", total, 0, (x,), (0, i, j))
        mean = float32(float32(float32(total / len(cells)) / output_scale) + self.output.zero_point)
        return (yield from self.stage.steps(mean, 0, 0))

    def counts(self, with_padding: bool) -> Array:
        """What each window is divided by."""
        counts = []
        for slide in (self.window.rows, self.window.columns):
            before, after = (slide.before, slide.after) if with_padding else (0, 0)
            reads = slide.reads()
            counts.append(((reads >= -before) & (reads < slide.size + after)).sum(axis=1))
        return np.outer(counts[0], counts[1])

    @cached_property
    def _reduce(self) -> WindowMac | WindowMax | FloatAverage:
        f, source, loops, accumulator = self.fields, self.source, self.loops, self.accumulator
        if f.mode == "max":
            return WindowMax(source, self.window)
        if f.float_scales:
            zero_point = float_zero_point(f.output, self.sources)
            return FloatAverage(
                source, self.window, self.counts(f.count_padding), f.float_scales, zero_point
            )
        if f.sum_of == "stored":
            if f.count_padding and source.zero_point:
                raise InputError('sum_of = "stored" counts no padding; drop count_padding')
            source = replace(source, zero_point=0)
        return WindowMac(
            source,
            self.window,
            np.ones((source.shape[0], 1, *f.kernel), np.int64),
            0,
            loops.taps,
            pad=source.zero_point,
            groups=source.shape[0],
            unrolled=loops.unrolled,
            accumulator=accumulator.cast,
        )

    @property
    def program(self) -> Program:
        return self._reduce, self.stage.op
