"""op = "flatten"."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from refmodel import exact
from refmodel.exact import Read, Step
from refmodel.fixed import Array, MapSpec
from refmodel.layers.base import Layer, LayerFields
from refmodel.order import MAP_AXES, Order
from refmodel.primitives import Permute, Program


class FlattenFields(LayerFields):
    order: str = "chw"


class Flatten(Layer[FlattenFields]):
    SCHEMA = FlattenFields

    @cached_property
    def order(self) -> Order:
        return Order.layout(self.fields.order, MAP_AXES, self.source.shape)

    @property
    def output(self) -> MapSpec:
        return replace(self.source, shape=(self.order.slots, 1, 1))

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        index = dict.fromkeys(MAP_AXES, 0)
        for term, extent in zip(self.order.terms[::-1], self.order.extents[::-1], strict=True):
            depth, counter = divmod(depth, extent)
            index[term.axis] += counter * term.divisor
        at = tuple(index.values())
        if all(n < size for n, size in zip(at, self.source.shape, strict=True)):
            x = Read("input", at, inputs[0].item(at))
        else:
            x = Read("input", None, self.source.zero_point)
        yield Step("read", x.value, self.source.type.fraction, (x,))
        return x.value

    @property
    def program(self) -> Program:
        return (Permute(self.source, self.order),)
