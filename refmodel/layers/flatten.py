"""op = "flatten"."""

from collections.abc import Sequence
from functools import cached_property

from refmodel import exact
from refmodel.datapath import Datapath
from refmodel.datapath.moves import Pad, Reshape, Transpose
from refmodel.exact import Read
from refmodel.fixed import Array
from refmodel.layers.base import Layer, LayerFields
from refmodel.order import MAP_AXES, Order


class FlattenFields(LayerFields):
    order: str = "chw"


class Flatten(Layer[FlattenFields]):
    SCHEMA = FlattenFields

    @cached_property
    def order(self) -> Order:
        return Order.layout(self.fields.order, MAP_AXES, self.source.shape)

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
        return (yield from self.copying(x))

    def lower(self) -> Datapath:
        """Pad each axis to whole tiles, split it into its digits, and put those in order."""
        order = self.order
        digits = sorted(
            range(len(order.terms)),
            key=lambda n: (order.axes.index(order.terms[n].axis), -order.terms[n].divisor),
        )
        whole = [1] * len(order.axes)
        for term, extent in zip(order.terms, order.extents, strict=True):
            whole[order.axes.index(term.axis)] *= extent
        moves = (
            Pad((0, 0, 0), tuple(n - size for n, size in zip(whole, order.shape, strict=True))),
            Reshape(tuple(order.extents[n] for n in digits)),
            Transpose(tuple(digits.index(n) for n in range(len(digits)))),
            Reshape((order.slots, 1, 1)),
        )
        return self.only_moving(moves)
