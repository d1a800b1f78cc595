"""op = "softmax": over the channels at each position.

Each value's distance below the largest addresses a table of exponentials. Their sum is shifted
to lie between 1 and 2, and its reciprocal comes from a second table. Each output is its
exponential times that, shifted back. `method` may name TFLite's kernels instead, which have the
same plan and tables of their own.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from refmodel import exact, limits
from refmodel.datapath import (
    Clamp,
    Datapath,
    Gather,
    Largest,
    Map,
    MovePoint,
    Operand,
    Parameter,
    Reduce,
    Scale,
    Table,
    Thresholds,
)
from refmodel.datapath.moves import Broadcast
from refmodel.errors import InputError
from refmodel.exact import Read, Step
from refmodel.fixed import Array, MapSpec, NumberType
from refmodel.layers.base import Layer
from refmodel.layers.finish import Finish, FinishFields
from refmodel.layers.schema import AnyCase, require_not_bipolar
from refmodel.layers.softmax_methods import ExpFields, Method, ReciprocalFields, Tables
from refmodel.layers.softmax_tflite import Gemmlowp, Interpolated
from refmodel.layers.wiring import Wiring
from refmodel.order import OUTPUT_AXES, TAP_AXES, Order


class SoftmaxFields(FinishFields):
    method: Annotated[Literal["table", "tflite", "tflite-micro"], AnyCase] = "table"
    beta: Annotated[float, Field(strict=True, ge=2.0**-40, le=2.0**16)] = 1.0
    """What the real values are multiplied by first. For plain integers, it holds their scale."""
    exp: ExpFields | None = None
    reciprocal: ReciprocalFields | None = None


class Softmax(Layer[SoftmaxFields]):
    SCHEMA = SoftmaxFields

    @cached_property
    def method(self) -> Method:
        f, type = self.fields, self.source.type
        require_not_bipolar(type)
        limits.require(
            f"the width of its input, {type},", type.bits, limits.OPERAND_BITS, "narrow that"
        )
        limits.require(
            "the number of its channels", self.source.shape[0], limits.WINDOW_TAPS, "split it"
        )
        if f.method == "table":
            exp, reciprocal = f.exp or ExpFields(), f.reciprocal or ReciprocalFields()
            return Tables(self.loaded, type, f.beta, exp, reciprocal)
        if f.exp or f.reciprocal:
            raise InputError(f'method "{f.method}" has tables of its own; drop exp and reciprocal')
        step = f.beta * 2.0**-type.fraction
        if type.bits == 8:
            return Gemmlowp(self.loaded, step)
        if type.bits == 16:
            return Interpolated(self.loaded, step, is_micro=f.method == "tflite-micro")
        raise InputError(f'method "{f.method}" takes 8 or 16 bits, not {type}; use "table"')

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        method, tensors, fraction = self.method, self.tensors, self.source.type.fraction
        places = [(channel, height, width) for channel in range(self.source.shape[0])]
        values = [Read("input", at, inputs[0].item(at)) for at in places]
        largest = max(values, key=lambda x: x.value)
        yield Step("largest", largest.value, fraction, (largest,))
        total, exponentials = 0, []
        for x in values:
            yield Step("below the largest", largest.value - x.value, fraction, (x,))
            exponentials.append((yield from method.exp_steps(largest.value - x.value)))
            total += method.summand(exponentials[-1])
            yield Step("accumulate", total, method.sum_fraction)
        top = max(total.bit_length() - 1, method.least_top)
        product = yield from method.product_steps(exponentials[depth], total, top)
        value = product << self._highest_top - top
        yield Step("shift back", value, self._nodes[1].bounds.fraction + self._point_moves)
        return (yield from self.finish.steps(tensors, value, depth))

    @cached_property
    def _highest_top(self) -> int:
        """The highest place that the sum's leading bit can have."""
        method = self.method
        return (self.source.shape[0] * method.summand(method.largest_exp)).bit_length() - 1

    @property
    def _point_moves(self) -> int:
        return self._highest_top - self.method.sum_fraction

    @cached_property
    def _nodes(self) -> tuple[Wiring, Map, list[Gather]]:
        """All but the last node, and what the last one combines."""
        method, source, wiring = self.method, self.source, Wiring({"input": self.source})
        channels, rows, columns = source.shape
        taps = Order.plain(TAP_AXES, (channels, 1, 1))
        outputs = Order.plain(OUTPUT_AXES, (1, rows, columns))
        one_channel, stored = (1, rows, columns), Operand(source.type)

        largest = Largest((stored,), taps, outputs, 1)
        wiring.add("largest", [self.gather()], largest, (), one_channel, source.type)
        negated = Operand(source.type, (Scale(multiplier=Parameter.of(-1)),))
        gathers = [Gather("largest", one_channel, (Broadcast(source.shape),)), self.gather()]
        stages = (Clamp(0), *method.exp_stages)  # it never acts, but tells the bounds so
        wiring.add("exp", gathers, Map((stored, negated)), stages, source.shape)
        summand = Operand(wiring.specs["exp"].type, method.summand_stages)
        ones = Parameter(np.ones((1, channels, 1, 1), np.int8))
        total = Reduce((summand,), taps, outputs, 1, ones)
        wiring.add("sum", [Gather("exp", source.shape)], total, (), one_channel)

        # Multiplying by this puts the sum's leading bit at the highest place that it can have.
        tops = range(method.least_top, self._highest_top + 1)
        leading = Parameter(np.array([[1 << top for top in tops]], object))
        powers = [1 << self._highest_top - top for top in (tops[0], *tops)]
        padded = np.resize(np.array(powers, object), 1 << len(tops).bit_length())
        wiring.of("lift", ["sum"], (Thresholds(leading, 0), Table(Parameter(padded), 0)))
        wiring.of("mantissa", ["sum", "lift"], (MovePoint(self._point_moves),), "multiply")
        gathers, product = wiring.combining([*method.factors(wiring), "lift"], "multiply")
        return wiring, product, gathers

    @cached_property
    def finish(self) -> Finish:
        values = MovePoint(self._point_moves).bounds(self._nodes[1].bounds)
        bits = self.source.type.bits
        keeps = MapSpec(self.source.shape, NumberType(False, bits, bits))
        return Finish.resolve(self.fields, self.loaded, values, self.source.shape[0], keeps=keeps)

    def lower(self) -> Datapath:
        wiring, product, gathers = self._nodes
        first = (MovePoint(self._point_moves),)
        return *wiring.nodes, self.finish.node(gathers, product, self.source.shape, first)
