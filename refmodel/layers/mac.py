"""What `conv` and `dense` share: weights, bias, products, the accumulator and the output stage."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import StrictInt

from refmodel import exact, limits
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import Cast, MapSpec, Range
from refmodel.layers.base import Layer
from refmodel.layers.loops import Accumulator, LoopFields, Loops
from refmodel.layers.output import OutputFields, OutputStage
from refmodel.layers.schema import (
    AnyCase,
    CastFields,
    PerChannel,
    require_channels,
    require_stored,
)
from refmodel.layers.tensors import Tensor, TensorFields
from refmodel.order import WEIGHT_AXES, Order
from refmodel.primitives import Bias, Program, WindowMac, per_channel
from refmodel.ranges import MacBounds
from refmodel.shapes import Window


class WeightFields(TensorFields):
    zero_point: PerChannel[StrictInt] = (0,)


class BiasFields(TensorFields):
    at: Annotated[Literal["start", "end", "output"], AnyCase] = "start"


class MacFields(LoopFields):
    weights: WeightFields
    bias: BiasFields | None = None
    product: CastFields | None = None


Schema = TypeVar("Schema", bound=MacFields)
Operands = Callable[[int, int, int], tuple[Read, tuple[int, ...]]]
"""From (channel, i, j) to the input value there and the index of its weight."""


class MacLayer(Layer[Schema]):
    @property
    @abstractmethod
    def window(self) -> Window: ...

    @property
    @abstractmethod
    def weight_shape(self) -> tuple[int, int, int, int]: ...

    @abstractmethod
    def place(self, op: WindowMac) -> WindowMac:
        """Add the layer's own geometry to the lowered sum."""

    @cached_property
    def loops(self) -> Loops:
        return Loops.resolve(self.fields, *self.weight_shape[:2], self.window)

    @property
    def nest(self) -> Order:
        return self.loops.nest

    @cached_property
    def weights(self) -> Tensor:
        fields, name = self.fields.weights, f"{self.name}.weights"
        with located("weights"):
            tensor = fields.tensor(WEIGHT_AXES, self.weight_shape, self.origin, name)
            require_channels("zero_point", fields.zero_point, self.weight_shape[0])
            zero_points = Range(min(fields.zero_point), max(fields.zero_point))
            require_stored("zero_point", zero_points, tensor.type)
        for what, type in (("input", self.source.type), ("weights", tensor.type)):
            limits.require(
                f"the width of its {what}, {type},", type.bits, limits.OPERAND_BITS, "narrow that"
            )
        return tensor

    @cached_property
    def bias(self) -> Tensor | None:
        fields, name = self.fields.bias, f"{self.name}.bias"
        if fields is None:
            return None
        with located("bias"):
            return fields.tensor(("depth",), self.weight_shape[:1], self.origin, name)

    @property
    def bias_at(self) -> str | None:
        return self.fields.bias.at if self.fields.bias else None

    @cached_property
    def product(self) -> Cast | None:
        fields = self.fields.product
        if fields and fields.type is None:
            raise InputError('product.type is missing; add one such as type = "s16f8"')
        return fields.cast(fields.type) if fields and fields.type else None

    @cached_property
    def term_fraction(self) -> int:
        exact_product = self.source.type.fraction + self.weights.type.fraction
        return self.product.type.fraction if self.product else exact_product

    @cached_property
    def accumulator(self) -> Accumulator:
        fraction = self.term_fraction
        if self.bias and self.bias_at != "output":
            fraction = max(fraction, self.bias.type.fraction)
        cast = self.fields.accumulator.resolve(fraction) if self.fields.accumulator else None
        return Accumulator(cast, cast.type.fraction if cast else fraction)

    @cached_property
    def stage(self) -> OutputStage:
        return OutputStage.resolve(
            self.fields.output or OutputFields(),
            self.fields.activation,
            MacBounds(self._sum).result,
            self.weight_shape[0],
            bias=self.bias if self.bias_at == "output" else None,
        )

    @cached_property
    def output(self) -> MapSpec:
        return self.stage.spec((self.weight_shape[0], *self.window.outputs))

    @property
    def tensors(self) -> dict[str, Tensor]:
        found = {"weights": self.weights} | ({"bias": self.bias} if self.bias else {})
        if any(zero_points := self.fields.weights.zero_point):
            stored = np.array(zero_points, self.weights.type.dtype)
            found["weight_zero_point"] = Tensor(stored, self.weights.type, ("depth",))
        return found | self.stage.tensors()

    def multiply_accumulate(self, depth: int, operands: Operands) -> exact.Steps:
        """The literal sum for one output of filter `depth`, and its output stage."""
        zero_points = self.fields.weights.zero_point
        weight_zero = zero_points[depth % len(zero_points)]
        fraction = self.source.type.fraction + self.weights.type.fraction

        def term(channel: int, i: int, j: int) -> exact.Steps:
            x, index = operands(channel, i, j)
            weight = Read("weights", index, self.weights.values.item(index))
            product = (x.value - self.source.zero_point) * (weight.value - weight_zero)
            yield Step("multiply", product, fraction, (x, weight), (channel, i, j))
            if self.product is None:
                return product
            return (yield from exact.cast(product, fraction, self.product))

        def bias(total: int, at: str) -> exact.Steps:
            if self.bias is None or self.bias_at != at:
                return total
            stored = Read("bias", (depth,), self.bias.values.item(depth))
            return (yield from self.accumulator.add_bias(total, stored, self.bias.type.fraction))

        total = yield from bias(0, "start")
        total = yield from self.accumulator.add_terms(total, self.loops, term, self.term_fraction)
        total = yield from bias(total, "end")
        return (yield from self.stage.steps(total, self.accumulator.fraction, depth))

    @cached_property
    def _sum(self) -> WindowMac:
        loops, source = self.loops, self.source
        zero_points = np.array(self.fields.weights.zero_point).reshape(-1, 1, 1, 1)
        weights = self.weights.values.astype(np.int64) - zero_points
        op = WindowMac(
            source,
            self.window,
            weights,
            self.weights.type.fraction,
            loops.taps,
            pad=source.zero_point,
            unrolled=loops.unrolled,
            product=self.product,
            accumulator=self.accumulator.cast,
        )
        if self.bias and self.bias_at != "output":
            values = per_channel(self.bias.values.tolist())
            op = replace(op, bias=Bias(values, self.bias.type.fraction, self.bias_at == "end"))
        return self.place(op)

    @property
    def program(self) -> Program:
        return self._sum, self.stage.op
