"""op = "argmax"."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from refmodel import exact, limits
from refmodel.datapath import Datapath, Largest, Node, Operand
from refmodel.errors import InputError
from refmodel.exact import Read, Step
from refmodel.fixed import Array, MapSpec, NumberType, Range
from refmodel.layers.base import Layer, LayerFields, Variant
from refmodel.layers.schema import AnyCase, Fields, TypeName
from refmodel.order import OUTPUT_AXES, TAP_AXES, Order


class IndexFields(Fields):
    type: TypeName


class ArgmaxFields(LayerFields):
    ties: Annotated[Literal["first", "last"], AnyCase] = "first"
    output: IndexFields | None = None


class Argmax(Layer[ArgmaxFields]):
    """At each position, the number of the channel with the largest value."""

    SCHEMA = ArgmaxFields

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        best, largest = 0, inputs[0].item(0, height, width)
        for channel in range(self.source.shape[0]):
            x = Read("input", (channel, height, width), inputs[0].item(channel, height, width))
            if x.value > largest or (x.value == largest and self.fields.ties == "last"):
                best, largest = channel, x.value
            yield Step("best channel", best, 0, (x,), (channel, 0, 0))
        return best

    def lower(self) -> Datapath:
        channels, rows, columns = self.source.shape
        limits.require("the number of its channels", channels, limits.WINDOW_TAPS, "split it")
        numbers = Range(0, channels - 1)
        type = self.fields.output.type if self.fields.output else NumberType.holding(numbers)
        if type.fraction or type.is_bipolar or not type.range.covers(numbers):
            raise InputError(
                f"output.type is {type}; give an integer type that holds {numbers}, "
                f"such as {NumberType.holding(numbers)}"
            )
        taps = Order.plain(TAP_AXES, (channels, 1, 1))
        outputs = Order.plain(OUTPUT_AXES, (1, rows, columns))
        largest = Largest((Operand(self.source.type),), taps, outputs, 1, self.fields.ties)
        return (Node((self.gather(),), largest, (), MapSpec((1, rows, columns), type)),)

    def variants(self) -> Iterator[Variant]:
        other = "last" if self.fields.ties == "first" else "first"
        if self.source.shape[0] > 1:
            yield Variant("comparison", f"gives the {other} of equal values", {"ties": other})
