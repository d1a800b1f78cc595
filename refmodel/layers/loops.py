"""The loop nest and the accumulator, which convolution, dense and pooling layers share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Annotated, Self

from pydantic import Field, StrictInt

from refmodel import exact, limits
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import Cast, NumberType
from refmodel.layers.base import LayerFields
from refmodel.layers.output import OutputFields
from refmodel.layers.schema import Activation, CastFields
from refmodel.order import LOOP_AXES, TAP_AXES, Order, parse_terms
from refmodel.shapes import Window


class AccumulatorFields(CastFields):
    ALTERNATIVES = (("bits", "type"),)

    bits: Annotated[StrictInt, Field(ge=1, le=limits.SUM_BITS)] | None = None

    def resolve(self, exact_fraction: int) -> Cast:
        if self.bits is None and self.type is None:
            raise InputError("accumulator has no width, so its modes do nothing; add bits or type")
        return self.cast(NumberType(True, self.bits or 1, exact_fraction))


class LoopFields(LayerFields):
    loop_order: str = ",".join(LOOP_AXES)
    unroll: str | None = None
    accumulator: AccumulatorFields | None = None
    output: OutputFields | None = None
    activation: Activation = "none"


@dataclass(frozen=True)
class Loops:
    nest: Order
    unrolled: int  # how many of the innermost tap loops one adder tree sums

    @classmethod
    def resolve(cls, fields: LoopFields, filters: int, channels: int, window: Window) -> Self:
        rows, columns = window.rows, window.columns
        padded = (rows.before + rows.size + rows.past_end) * (
            columns.before + columns.size + columns.past_end
        )
        taps = channels * prod(window.kernel)
        limits.require("one padded map's size", padded, limits.TENSOR_ELEMENTS, "pad it less")
        limits.require("the kernel's area", prod(window.kernel), limits.KERNEL_CELLS, "shrink it")
        limits.require("the number of products an output", taps, limits.WINDOW_TAPS, "split it")
        with located("loop_order"):
            shape = (filters, *window.outputs, channels, *window.kernel)
            nest = Order.parse(fields.loop_order, LOOP_AXES, shape)
        with located("unroll"):
            named = parse_terms(fields.unroll, LOOP_AXES) if fields.unroll else ()
            loops = [term for term in nest.terms if term.axis in TAP_AXES]
            tree = {term for term in named if term.axis in TAP_AXES}
            if set(named) - set(nest.terms) or tree != set(loops[len(loops) - len(tree) :]):
                raise InputError(
                    f"{fields.unroll!r} are not the innermost loops of {str(nest)!r}; "
                    "name those, or move these to the end of loop_order"
                )
        return cls(nest, len(tree))

    @property
    def taps(self) -> Order:
        return self.nest.only(TAP_AXES)

    @cached_property
    def trees(self) -> list[list[tuple[int, ...]]]:
        """The (channel, i, j) of each product, in loop order, grouped by accumulator step."""
        outer = len(self.taps.terms) - self.unrolled
        steps = groupby(self.taps.trimmed().walk(), key=lambda slot: slot[0][:outer])
        return [[index for _, index in slots] for _, slots in steps]


@dataclass(frozen=True)
class Accumulator:
    """The literal accumulator: acc = cast(acc + term), or an exact sum if there is no cast."""

    cast: Cast | None
    fraction: int

    def add(self, total: int, term: int, term_fraction: int, step: Step) -> exact.Steps:
        value = total + exact.scaled(term, self.fraction - term_fraction)
        yield step._replace(value=value, fraction=self.fraction)
        if self.cast is None:
            return int(value)
        return (yield from exact.cast(value, self.fraction, self.cast))

    def add_bias(self, total: int, bias: Read, bias_fraction: int) -> exact.Steps:
        return self.add(total, bias.value, bias_fraction, Step("add bias", 0, 0, (bias,)))

    def add_terms(
        self, total: int, loops: Loops, term: Callable[..., exact.Steps], term_fraction: int
    ) -> exact.Steps:
        for tree in loops.trees:
            subtotal = 0
            for channel, i, j in tree:
                subtotal += yield from term(channel, i, j)
            total = yield from self.add(total, subtotal, term_fraction, _ACCUMULATE)
        return total


_ACCUMULATE = Step("accumulate", 0, 0)
