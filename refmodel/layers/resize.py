"""op = "resize": to `size` [h, w], or by `scale`.

Each output has a position in the input, by `coordinates` (ONNX's names) and `arithmetic`.
`position_rounding` takes that to a whole element for `mode = "nearest"`, and to `position_bits`
fraction bits for "bilinear", which sums four weighted neighbours exactly and then has the usual
ending. Without a type in `output`, the result has the input's.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import product
from math import floor
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictInt

from refmodel import exact, limits
from refmodel.datapath import (
    QUARTERS,
    Combine,
    Datapath,
    FloatBlend,
    Gather,
    Map,
    MovePoint,
    Operand,
    Parameter,
    Scale,
    carrier,
    centring,
)
from refmodel.datapath.moves import Take
from refmodel.errors import InputError
from refmodel.exact import Read, Step, float32
from refmodel.fixed import Array, Rounding
from refmodel.layers import schema
from refmodel.layers.base import Layer, Variant
from refmodel.layers.coordinates import Arithmetic, Coordinates, Stretch
from refmodel.layers.finish import Finish, FinishFields
from refmodel.layers.schema import AnyCase, Pair, RoundingName

_USUAL_POSITION_BITS = 10  # as the integer kernels of TFLite and onnxruntime have


class ResizeFields(FinishFields):
    ALTERNATIVES = (("size", "scale"),)

    mode: Annotated[Literal["nearest", "bilinear"], AnyCase] = "nearest"
    size: Pair | None = None
    scale: Annotated[tuple[schema.Scale, schema.Scale], schema.one_or_many(2)] | None = None
    coordinates: Annotated[Coordinates, AnyCase] = "half_pixel"
    arithmetic: Annotated[Arithmetic, AnyCase] = "exact"
    position_rounding: RoundingName = Rounding.HALF_DOWN
    position_bits: Annotated[StrictInt, Field(ge=1, le=24)] | None = None
    sum_of: Annotated[Literal["real", "stored"], AnyCase] | None = None


class Resize(Layer[ResizeFields]):
    SCHEMA = ResizeFields

    @cached_property
    def bits(self) -> int:
        f = self.fields
        if f.mode == "bilinear":
            return f.position_bits or _USUAL_POSITION_BITS
        if f.has_ending or f.position_bits or f.sum_of:
            raise InputError(
                'mode "nearest" only copies values; drop output, activation, position_bits and '
                'the like, or use mode "bilinear"'
            )
        return 0

    @cached_property
    def stretches(self) -> list[Stretch]:
        f, found = self.fields, []
        for axis, inputs in enumerate(self.source.shape[1:]):
            if f.size:
                outputs, scale = f.size[axis], Fraction(f.size[axis], inputs)
            elif f.scale and f.arithmetic == "onnxruntime":
                scale = float32(f.scale[axis])
                outputs = floor(float32(scale * inputs))
            elif f.scale:
                scale = Fraction(str(f.scale[axis]))
                outputs = floor(scale * inputs)
            else:
                raise InputError("size is missing; add size = [h, w], or a scale such as 2")
            if outputs < 1:
                raise InputError(f"scale {float(scale)} leaves none of {inputs}; give a larger one")
            limits.require("a side of its output", outputs, limits.RESIZED_SIDE, "tile it")
            rule = (f.coordinates, f.arithmetic, self.bits, f.position_rounding)
            found.append(Stretch(inputs, outputs, scale, *rule))
        size = self.source.shape[0] * found[0].outputs * found[1].outputs
        limits.require("its output's size", size, limits.TENSOR_ELEMENTS, "tile it")
        return found

    @cached_property
    def positions(self) -> list[list[int]]:
        """Of each output row, and of each output column."""
        return [[each.position(n) for n in range(each.outputs)] for each in self.stretches]

    @property
    def _sums_stored(self) -> bool:
        return self.fields.sum_of == "stored"

    @property
    def _is_in_float(self) -> bool:
        return self.fields.arithmetic == "tflite_float"

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        source, one = self.source, 1 << self.bits
        top, down = divmod(self.positions[0][height], one)
        left, across = divmod(self.positions[1][width], one)
        if self.fields.mode == "nearest":
            x = Read("input", (depth, top, left), inputs[0].item(depth, top, left))
            return (yield from self.copying(x))
        if self._is_in_float:
            return (yield from self._float_steps(inputs[0], depth, height, width))
        total, point = 0, source.type.fraction + 2 * self.bits
        for row, row_weight in ((top, one - down), (top + 1, down)):
            for column, column_weight in ((left, one - across), (left + 1, across)):
                if weight := row_weight * column_weight:
                    x = Read("input", (depth, row, column), inputs[0].item(depth, row, column))
                    zero_point = 0 if self._sums_stored else source.zero_point
                    total += weight * exact.centred(x.value, source.type, zero_point)
                    yield Step(f"add {weight}/2^{2 * self.bits} of it", total, point, (x,))
        return (yield from self.finish.steps(self.tensors, total, depth))

    def _float_steps(self, values: Array, depth: int, height: int, width: int) -> exact.Steps:
        total, (rows, columns) = Fraction(0), self.stretches
        for column, across in columns.float_neighbours(width):
            for row, down in rows.float_neighbours(height):
                x = Read("input", (depth, row, column), values.item(depth, row, column))
                total = float32(total + float32(float32(x.value * down) * across))
                yield Step("float32 multiply and add", total, 0, (x,))
        total = float32(total + Fraction(1, 2))
        yield Step("add a half", total, 0)
        return (yield from self.finish.steps(self.tensors, total * 2**QUARTERS, depth))

    def _float_blend(self) -> tuple[list[Gather], FloatBlend]:
        type, sides = self.source.type, []
        if type.bits > 16 or type.fraction or type.is_bipolar:
            raise InputError(
                f'arithmetic "tflite_float" is for integers of up to 16 bits, not {type}'
            )
        for axis, each in enumerate(self.stretches, 1):
            found = np.array([each.float_neighbours(n) for n in range(each.outputs)], float)
            shape = (1, -1, 1) if axis == 1 else (1, 1, -1)
            sides.append(
                [
                    (Take(axis, places.astype(int)), weights.astype(np.float32).reshape(shape))
                    for places, weights in found.transpose(1, 2, 0)
                ]
            )
        gathers, weights = [], []
        for (columns, across), (rows, down) in product(sides[1], sides[0]):
            gathers.append(self.gather(moves=(columns, rows)))
            weights.append((down, across))
        return gathers, FloatBlend((Operand(type),) * len(gathers), tuple(weights))

    def _neighbours(self, axis: int) -> list[tuple[Take, Array]]:
        """The element before each position and the one after it, with their weights."""
        before, rest = np.divmod(np.array(self.positions[axis]), 1 << self.bits)
        after = before + (rest > 0)
        return [(Take(1 + axis, before), (1 << self.bits) - rest), (Take(1 + axis, after), rest)]

    @cached_property
    def _blend(self) -> tuple[list[Gather], Combine]:
        if self._is_in_float:
            return self._float_blend()
        source, gathers, operands = self.source, [], []
        centred = centring(source.type, 0 if self._sums_stored else source.zero_point, "")
        for (rows, down), (columns, across) in product(self._neighbours(0), self._neighbours(1)):
            weights = Parameter(np.outer(down, across)[None].astype(carrier(1 << 2 * self.bits)))
            stages = (*centred, Scale(multiplier=weights), MovePoint(2 * self.bits))
            gathers.append(self.gather(moves=(columns, rows)))
            operands.append(Operand(source.type, stages))
        return gathers, Map(tuple(operands))

    @cached_property
    def finish(self) -> Finish:
        source, sums = self.source, self._blend[1].bounds
        finish = Finish.resolve(self.fields, self.loaded, sums, source.shape[0], keeps=source)
        if self._is_in_float:
            return finish.having('arithmetic "tflite_float"', source.zero_point, 0)
        if self._sums_stored:
            return finish.having('sum_of = "stored"', source.zero_point, source.type.fraction)
        return finish

    def lower(self) -> Datapath:
        rows, columns = self.positions
        if self.fields.mode == "nearest":
            return self.only_moving((Take(2, np.array(columns)), Take(1, np.array(rows))))
        shape = (self.source.shape[0], len(rows), len(columns))
        return (self.finish.node(*self._blend, shape),)

    def variants(self) -> Iterator[Variant]:
        """One for each other set of positions that a usual rule gives."""
        roundings = [self.fields.position_rounding]
        if self.fields.mode == "nearest":
            roundings += [Rounding.FLOOR, Rounding.HALF_UP, Rounding.HALF_DOWN, Rounding.CEIL]
        rules: list[Coordinates] = [self.fields.coordinates]
        rules += ["half_pixel", "asymmetric", "align_corners"]
        seen = [self.positions]
        for rounding, coordinates in product(roundings, rules):
            others = [
                s._replace(coordinates=coordinates, rounding=rounding) for s in self.stretches
            ]
            positions = [[each.position(n) for n in range(each.outputs)] for each in others]
            if positions not in seen:
                seen.append(positions)
                words = f"places its outputs by {coordinates} coordinates, rounded {rounding}"
                changes = {"coordinates": coordinates, "position_rounding": str(rounding)}
                yield Variant("window_offset", words, changes)
