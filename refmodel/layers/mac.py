"""What `conv` and `dense` share: weights, bias, products, the adders and the output stage."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal, TypeVar

import numpy as np

from refmodel import exact, limits, seeded
from refmodel.datapath import (
    Bounds,
    Datapath,
    Gather,
    MovePoint,
    Operand,
    Parameter,
    Reduce,
    Stages,
    cast_stages,
    centring,
)
from refmodel.datapath.moves import Moves
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import Array, Cast, NumberType, Range
from refmodel.layers.base import Layer
from refmodel.layers.finish import Finish, Series, StageList
from refmodel.layers.loaded import Constants, Places
from refmodel.layers.loops import Adders, LoopFields, loop_nest
from refmodel.layers.schema import (
    AnyCase,
    CastFields,
    require_channels,
    require_not_bipolar,
    require_zero_point,
)
from refmodel.layers.tensors import Tensor, TensorFields
from refmodel.order import WEIGHT_AXES, Order
from refmodel.shapes import Window


class WeightFields(TensorFields):
    zero_point: Constants = (0,)


class BiasFields(TensorFields):
    at: Annotated[Literal["start", "end", "output"], AnyCase] = "start"
    shift: Places | None = None
    """It is lined up this many bits further right than its type says."""


class ProductFields(CastFields):
    stages: StageList | None = None


class PortFields(CastFields):
    """A cast on one operand of the multiplier."""

    at: Annotated[Literal["before", "after"], AnyCase] = "after"
    """Its zero point."""


class MacFields(LoopFields):
    weights: WeightFields
    bias: BiasFields | None = None
    input_cast: PortFields | None = None
    weight_cast: PortFields | None = None
    product: ProductFields | None = None


Schema = TypeVar("Schema", bound=MacFields)
Operands = Callable[[int, int, int], tuple[Read | None, tuple[int, ...]]]
"""From (channel, i, j) to the input value there, if it takes part, and the index of its weight."""


class Port:
    """One operand's way from its stored value to the multiplier."""

    def __init__(self, table: str, fields: PortFields | None, type: NumberType) -> None:
        self._table, self._type = table, type
        self._cast = _typed_cast(table, fields)
        self._is_before = bool(fields and fields.at == "before")
        if self._is_before and type.is_bipolar:
            raise InputError(
                f'{table}.at is "before", but a bipolar type has no zero point; drop it'
            )
        widest = max(type.bits, self._cast.type.bits if self._cast else 0)
        self.fraction = self._cast.type.fraction if self._cast else type.fraction
        if self._cast and self._is_before and self.fraction != type.fraction:
            self.fraction = max(self.fraction, type.fraction)
            widest += abs(self._cast.type.fraction - type.fraction)
        limits.require(
            f"the width of its {table.removesuffix('_cast')}, {type},",
            widest,
            limits.OPERAND_BITS,
            "narrow that",
        )

    def stages(self, zero_point: Parameter | None, name: str) -> Stages:
        cast = cast_stages(self._cast, self._table) if self._cast else ()
        if self._cast and self._is_before:
            zero_point = replace(zero_point or Parameter.of(0), fraction=self._type.fraction)
            return *cast, *centring(self._type, zero_point, name)
        return *centring(self._type, zero_point or 0, name), *cast

    def steps(self, stored: int, zero_point: int) -> exact.Steps:
        """The literal model."""
        type, cast = self._type, self._cast
        if cast and self._is_before:
            value = yield from exact.cast(stored, type.fraction, cast)
            zero = zero_point << self.fraction - type.fraction
            return (value << self.fraction - cast.type.fraction) - zero
        value = exact.centred(stored, type, zero_point)
        return (yield from exact.cast(value, type.fraction, cast)) if cast else value


def _typed_cast(table: str, fields: CastFields | None) -> Cast | None:
    if fields and fields.type is None:
        raise InputError(f'{table}.type is missing; add one such as type = "s16f8"')
    with located(table):
        return fields.cast(fields.type) if fields and fields.type else None


class MacLayer(Layer[Schema]):
    @property
    @abstractmethod
    def window(self) -> Window: ...

    @property
    @abstractmethod
    def weight_shape(self) -> tuple[int, int, int, int]: ...

    @abstractmethod
    def windows(self) -> Gather:
        """For the lowering: the cells of the input that each output reads."""

    def weight_moves(self) -> Moves:
        """For the lowering: from the stored weights to those that meet these cells."""
        return ()

    @cached_property
    def nest(self) -> Order:
        return loop_nest(self.fields, *self.weight_shape[:2], self.window)

    @property
    def weights(self) -> Tensor:
        return self.tensors["weights"]

    @property
    def bias(self) -> Tensor | None:
        return self.tensors.get("bias")

    @property
    def bias_at(self) -> str | None:
        return self.fields.bias.at if self.fields.bias else None

    def _load(self) -> None:
        f, loaded, filters = self.fields, self.loaded, self.weight_shape[0]
        weights = loaded.read(("weights",), f.weights, WEIGHT_AXES, self.weight_shape)
        is_drawn = not (f.weights.has_source or weights.is_stand_in)
        if is_drawn and weights.type.bits <= limits.OPERAND_BITS:
            key = f"{self.name}.extremes/{self.origin.seed}"
            loaded.tensors["weights"] = replace(weights, values=_with_extremes(weights, key))
        if f.bias:
            with located("bias"):
                require_not_bipolar(f.bias.type or weights.type)
            loaded.read(("bias",), f.bias, ("depth",), (filters,))
        with located("weights"):
            self._load_zero_points(weights.type)

    def _load_zero_points(self, type: NumberType) -> None:
        given, filters = self.fields.weights.zero_point, self.weight_shape[0]
        if isinstance(given, tuple):
            require_zero_point(Range(min(given), max(given)), type)
            require_channels("zero_point", given, filters)
            if not any(given):
                return
        zero = self.loaded.constants(("weights", "zero_point"), given, filters, type)
        require_zero_point(Range.of(zero.values), type)

    @cached_property
    def ports(self) -> tuple[Port, Port]:
        f, weights = self.fields, self.loaded.tensors["weights"]
        input = Port("input_cast", f.input_cast, self.source.type)
        return input, Port("weight_cast", f.weight_cast, weights.type)

    @cached_property
    def product(self) -> Cast | None:
        return _typed_cast("product", self.fields.product)

    @cached_property
    def _after_product(self) -> Series:
        product = self.fields.product
        fraction = (
            self.product.type.fraction if self.product else sum(p.fraction for p in self.ports)
        )
        listed = product.stages if product else None
        return Series.resolve(("product",), listed, self.loaded, self.weight_shape[0], fraction)

    @cached_property
    def _bias_fraction(self) -> int | None:
        """Of a bias that goes through the accumulator."""
        bias = self.fields.bias
        if bias is None or bias.at == "output":
            return None
        return self.loaded.tensors["bias"].type.fraction + (bias.shift or 0)

    @cached_property
    def adders(self) -> Adders:
        fraction = self._after_product.fraction
        return Adders.resolve(self.fields, self.nest, self.loaded, fraction, self._bias_fraction)

    @cached_property
    def _sum(self) -> Reduce:
        assert self.nest  # its limits are checked before any weights are drawn
        self._load()
        loaded, source, gather = self.loaded, self.source, self.windows()
        zero = Parameter.of(source.zero_point) if source.zero_point else None
        operand = Operand(source.type, self.ports[0].stages(zero, "input"))
        has_zero = "weight_zero_point" in loaded.tensors
        zero = loaded.parameter("weight_zero_point", has_point=False) if has_zero else None
        weights = replace(loaded.parameter("weights"), moves=self.weight_moves())
        term = cast_stages(self.product, "product") if self.product else ()
        return Reduce(
            (operand,),
            groups=gather.groups,
            weights=weights.then(*self.ports[1].stages(zero, "weights")),
            term=(*term, *self._after_product.stages),
            bias=None if self._bias_fraction is None else self._bias(),
            bias_is_last=self.bias_at == "end",
            **self.adders.lowered(),
        )

    def _bias(self) -> Parameter:
        bias, shift = self.loaded.parameter("bias"), self.fields.bias and self.fields.bias.shift
        return bias.then(MovePoint(shift, table="bias", role="shift")) if shift else bias

    @cached_property
    def finish(self) -> Finish:
        sum = self._sum
        if self.loaded.tensors["weights"].is_stand_in:
            sums = Bounds.between(Range(0, 0), self.adders.fraction)
        else:
            sums = sum.bounds
        bias = self._bias() if self.bias_at == "output" else None
        return Finish.resolve(self.fields, self.loaded, sums, self.weight_shape[0], bias=bias)

    def lower(self) -> Datapath:
        shape = (self.weight_shape[0], *self.window.outputs)
        return (self.finish.node([self.windows()], self._sum, shape),)

    def multiply_accumulate(self, depth: int, operands: Operands) -> exact.Steps:
        """The literal sum for one output of filter `depth`, and its output stage."""
        tensors, (input_port, weight_port) = self.tensors, self.ports
        weights, zero_points = tensors["weights"].values, tensors.get("weight_zero_point")
        weight_zero = int(zero_points.values[depth % len(zero_points.values)]) if zero_points else 0
        fraction = input_port.fraction + weight_port.fraction

        def term(channel: int, i: int, j: int) -> exact.Steps:
            x, index = operands(channel, i, j)
            weight = Read("weights", index, weights.item(index))
            product = yield from weight_port.steps(weight.value, weight_zero)
            product *= (yield from input_port.steps(x.value, self.source.zero_point)) if x else 0
            yield Step(
                "multiply", product, fraction, (x, weight) if x else (weight,), (channel, i, j)
            )
            if self.product:
                product = yield from exact.cast(product, fraction, self.product)
            return (yield from self._after_product.steps(tensors, product, depth))

        def bias(total: int, at: str) -> exact.Steps:
            if self._bias_fraction is None or self.bias_at != at:
                return total
            stored = Read("bias", (depth,), tensors["bias"].values.item(depth))
            return (yield from self.adders.add_bias(total, stored, self._bias_fraction))

        total = yield from bias(0, "start")
        total = yield from self.adders.add_terms(tensors, depth, total, term)
        total = yield from bias(total, "end")
        return (yield from self.finish.steps(tensors, total, depth))


def _with_extremes(weights: Tensor, key: str) -> Array:
    """Weights with no source are ones that the design loads, so they may be any of their type.

    Uniform draws reach half of the largest sum at best. So the last filters are all at one end
    of the type, and where there are too few filters to spare both, one is near the two ends.
    """
    values, (low, high), filters = weights.values.copy(), weights.type.range, len(weights.values)
    if filters > 1:
        values[-1] = low
    if filters > 3:
        values[-2] = high
        return values
    shape, near = values.shape[1:], Range(0, (high - low) // 16)
    inward = seeded.integers(f"{key}/inward", near, shape)
    inward.flat[:2] = 0
    is_high = seeded.integers(f"{key}/end", Range(0, 1), shape)
    is_high.flat[:2] = (0, 1)
    values[max(filters - 2, 0)] = np.where(is_high, high - inward, low + inward)
    return values
