"""op = "pool"."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import StrictBool

from refmodel import exact
from refmodel.datapath import (
    QUARTERS,
    Chain,
    Datapath,
    FloatMean,
    Largest,
    Operand,
    OverTaps,
    Parameter,
    Reduce,
    Stages,
    centring,
)
from refmodel.errors import InputError
from refmodel.exact import Read, Step, float32
from refmodel.fixed import Array
from refmodel.layers.base import Layer, Variant
from refmodel.layers.finish import Finish, float_zero_point
from refmodel.layers.loops import Adders, LoopFields, loop_nest
from refmodel.layers.schema import AnyCase, Padding, Pair, Scale
from refmodel.order import OUTPUT_AXES, TAP_AXES, Order
from refmodel.shapes import Window

_SUM_KEYS = ("accumulator", "levels", "spill")


class PoolFields(LoopFields):
    ALTERNATIVES = tuple((key, "float_scales") for key in ("sum_of", *_SUM_KEYS))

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
        return super().takes(table, key) and not (key in _SUM_KEYS and has_no_sum)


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
    def nest(self) -> Order:
        return loop_nest(self.fields, self.source.shape[0], 1, self.window)

    @cached_property
    def adders(self) -> Adders:
        for key in _SUM_KEYS:
            if getattr(self.fields, key) and self.fields.mode == "max":
                raise InputError(f"max pooling has no {key}; drop that key")
        return Adders.resolve(self.fields, self.nest, self.loaded, self.source.type.fraction)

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
            value = x.value
            if (i, j) in cells and f.sum_of != "stored":
                value = exact.centred(x.value, source.type, zero) if x.at else 0
            yield Step("read", value, fraction, (x,), (channel, i, j))
            return value

        if f.mode == "max":
            largest = source.type.range.low
            for tap in (tap for _, taps in self.adders.steps for tap in taps.values()):
                if (x := cells.get((tap[1], tap[2]))) and x.at:
                    largest = max(largest, x.value)
                    yield Step("max", largest, fraction, (x,), tap)
            largest = exact.centred(largest, source.type, zero)
            return (yield from self.finish.steps(self.tensors, largest, depth))
        if f.float_scales:
            return (yield from self._float_steps(depth, cells, *map(float32, f.float_scales)))
        total: int | Fraction = yield from self.adders.add_terms(self.tensors, depth, 0, term)
        if f.mode == "avg":
            total = Fraction(total, len(cells))
            yield Step(f"divide by {len(cells)}", total, self.adders.fraction)
        return (yield from self.finish.steps(self.tensors, total, depth))

    def _float_steps(
        self,
        depth: int,
        cells: dict[tuple[int, int], Read],
        scale: Fraction,
        output_scale: Fraction,
    ) -> exact.Steps:
        total = Fraction(0)
        for (i, j), x in cells.items():
            total = float32(total + float32(scale * (x.value - self.source.zero_point)))
            yield Step("float32 sum", total, 0, (x,), (0, i, j))
        mean = float32(float32(float32(total / len(cells)) / output_scale) + self.output.zero_point)
        return (yield from self.finish.steps(self.tensors, mean * 2**QUARTERS, depth))

    @cached_property
    def _counts(self) -> Parameter:
        """What each window is divided by."""
        counts = []
        for slide in (self.window.rows, self.window.columns):
            before, after = (slide.before, slide.after) if self.fields.count_padding else (0, 0)
            reads = slide.reads()
            counts.append(((reads >= -before) & (reads < slide.size + after)).sum(axis=1))
        table = np.outer(counts[0], counts[1])[None]
        return Parameter(table[:, :1, :1] if table.min() == table.max() else table)

    @property
    def _centring(self) -> Stages:
        return centring(self.source.type, self.source.zero_point, "input")

    @cached_property
    def _combine(self) -> OverTaps:
        f, source, channels = self.fields, self.source, self.source.shape[0]
        loops, adders = (
            (self.nest.only(TAP_AXES), self.nest.only(OUTPUT_AXES), channels),
            self.adders,
        )
        if f.mode != "avg" and (f.sum_of == "stored" or f.float_scales):
            raise InputError(f'sum_of and float_scales are for mode "avg", not "{f.mode}"')
        if f.mode == "max":
            return Largest((Operand(source.type),), *loops)
        operand = Operand(source.type, self._centring)
        if f.float_scales:
            zero_point = float_zero_point(f.output, self.sources)
            return FloatMean((operand,), *loops, self._counts, f.float_scales, zero_point)
        if f.sum_of == "stored":
            if f.count_padding and source.zero_point:
                raise InputError('sum_of = "stored" counts no padding; drop count_padding')
            operand = Operand(source.type)
        ones = Parameter(np.ones((channels, 1, *f.kernel), np.int64))
        return Reduce((operand,), groups=channels, weights=ones, **adders.lowered())

    @cached_property
    def finish(self) -> Finish:
        f, source, values = self.fields, self.source, self._combine.bounds
        finish = Finish.resolve(
            f,
            self.loaded,
            Chain(self._centring, values).result if f.mode == "max" else values,
            source.shape[0],
            divisor=self._counts if f.mode == "avg" and not f.float_scales else None,
            keeps=None if f.mode == "sum" else source,
        )
        if f.sum_of == "stored":
            return finish.having('sum_of = "stored"', source.zero_point, source.type.fraction)
        if f.float_scales:
            return finish.having("float_scales", finish.last.zero_point, 0)
        return finish

    def lower(self) -> Datapath:
        gather = self.gather(window=self.window, groups=self.source.shape[0])
        shape = (self.source.shape[0], *self.window.outputs)
        first = self._centring if self.fields.mode == "max" else ()
        return (self.finish.node([gather], self._combine, shape, first),)

    def variants(self) -> Iterator[Variant]:
        f = self.fields
        if f.mode == "sum" or f.kernel == (1, 1):
            return
        other, word = ("max", "maximum") if f.mode == "avg" else ("avg", "average")
        dropped = {key: None for key in (*_SUM_KEYS, "sum_of", "float_scales") if getattr(f, key)}
        yield Variant("pool_mode", f"takes the {word} of each window", {"mode": other} | dropped)
        if f.mode == "avg" and any(self.window.padding):
            words = f"{'does not count' if f.count_padding else 'counts'} padding in the divisor"
            yield Variant("pool_divide", words, {"count_padding": not f.count_padding})
