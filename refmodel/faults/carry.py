"""An accumulator that is not cleared, so that each output starts from an earlier one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from refmodel.engine import cast
from refmodel.fixed import Array, Cast, NumberType
from refmodel.order import Order
from refmodel.primitives import Bias, WindowMac, WindowMax, per_channel
from refmodel.ranges import MacBounds, carrier

Held = dict[str, Array]
"""What the accumulators hold at the end of one batch."""

Reduce = Callable[[WindowMac | WindowMax], Array]


@dataclass(frozen=True)
class Carry:
    order: Order  # in which outputs finish
    outer_loops: int | None
    """It is cleared when one of this many outer loops steps, and for each case. None: never."""
    one_each: bool = False  # every output has its own accumulator, carried from case to case
    bias_again: bool = True

    def sums(self, op: WindowMac | WindowMax, reduce: Reduce, held: Held) -> Array:
        if isinstance(op, WindowMax):
            own = reduce(op)
            runs = self._runs(own, op.source.type.range.low)
            first = np.maximum(runs[:, :1], held.get("last", runs[:, :1]))
            return self._result(np.maximum.accumulate(np.maximum(runs, first), axis=1), own, held)

        bounds, rule = MacBounds(op), op.accumulator
        roomy = rule and replace(rule, type=NumberType(True, bounds.safe_bits + 2, op.fraction))
        own = reduce(replace(op, accumulator=roomy))
        before = int(abs(held["last"]).max()) if held else 0
        room = (bounds.partial.range.magnitude + bounds.bias.range.magnitude) * (own.size + 1)
        dtype = carrier(before + room + (rule.range.magnitude if rule else 0))
        bias = (bounds.bias.low * (not self.bias_again)).astype(dtype)
        steps = self._runs(own.astype(dtype) - bias, 0)
        start = held.get("last", np.zeros((1, 1), dtype)).astype(dtype)
        if rule and rule.saturates and self.bias_again:
            return self._result(self._saturating(op, rule, reduce, steps, start), own, held)
        sums = self._result(steps.cumsum(axis=1, dtype=dtype) + start, own, held) + bias
        return cast.overflow_rule(rule, dtype, "accumulator")(sums)

    def _saturating(
        self, op: WindowMac, rule: Cast, reduce: Reduce, steps: Array, start: Array
    ) -> Array:
        """An output takes a to clip(a + step, low, high), and two such maps make another."""
        bias = MacBounds(op).bias.low + per_channel([0] * len(op.weights))
        low, high = (
            self._runs(reduce(replace(op, bias=Bias(bias + end, op.fraction))), end).astype(
                steps.dtype
            )
            for end in rule.range
        )
        for back in (1 << n for n in range((steps.shape[1] - 1).bit_length())):
            later = np.s_[:, back:]
            ends = [
                (end[:, :-back] + steps[later]).clip(low[later], high[later]) for end in (low, high)
            ]
            low[later], high[later], steps[later] = *ends, steps[later] + steps[:, :-back]
        found: Array = (start + steps).clip(low, high)
        return found

    def _runs(self, own: Array, filler: int) -> Array:
        """[run, output in it]: the outputs between two clearings, in the order they finish."""
        flat = own.reshape(len(own), -1)
        if self.one_each:
            return flat.T.copy()
        slots = flat.take(self.order.elements, axis=1)
        slots[:, self.order.elements < 0] = filler
        if self.outer_loops is None:
            return slots.reshape(1, -1)
        return slots.reshape(-1, prod(self.order.extents[self.outer_loops :]))

    def _result(self, runs: Array, like: Array, held: Held) -> Array:
        if self.outer_loops is None:
            held["last"] = runs[:, -1:]
        if self.one_each:
            return runs.T.reshape(like.shape)
        return runs.reshape(len(like), -1).take(self.order.positions, axis=1)
