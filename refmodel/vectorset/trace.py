"""`--trace`: every accumulator step of a layer as a CSV row, in loop order."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from refmodel import limits, memory
from refmodel.engine import windows
from refmodel.engine.stepped import History, SteppedSum
from refmodel.fixed import Array
from refmodel.layers.base import Layer
from refmodel.order import TAP_AXES, Order
from refmodel.primitives import WindowMac, WindowMax
from refmodel.ranges import MacBounds

HEADER = b"case,depth,height,width,channel,i,j,input,weight,product,sum\n"
ROW_BYTES = 48  # a typical row, for the estimate of a set's size
_ROWS_A_CHUNK = 1 << 15


def can_trace(layer: Layer[Any]) -> bool:
    return isinstance(layer.program[0], WindowMac | WindowMax)


class Tracer:
    def __init__(self, layer: Layer[Any]) -> None:
        op = layer.program[0]
        assert layer.nest and isinstance(op, WindowMac | WindowMax)
        self.layer, self._op, self._nest = layer, op, layer.nest.trimmed()
        self.steps = prod(self._nest.shape)
        limits.require(
            f"{layer.name}: the number of steps a case",
            self.steps,
            limits.TRACE_STEPS,
            "trace a smaller input, or use `refmodel explain` on one output",
        )
        taps = self._nest.only(TAP_AXES)
        self._tap_order: Array = taps.elements[taps.elements >= 0]
        self._tap_numbers = Order.plain(TAP_AXES, taps.shape)
        if isinstance(op, WindowMac):
            self._sum = SteppedSum(MacBounds(op))
            zero_point = layer.tensors.get("weight_zero_point")
            self._weights = op.matrix + (zero_point.values[:, None] if zero_point else 0)
        else:
            self._weights = np.ones((layer.output.shape[0], len(self._tap_order)), np.int8)

    def rows(self, x: Array, case: int) -> Iterator[bytes]:
        """The rows of one case."""
        columns, history = self._history(x)
        filters_a_group = len(self._weights) // len(columns)
        for start in range(0, self._nest.slots, _ROWS_A_CHUNK):
            slots = np.arange(start, min(start + _ROWS_A_CHUNK, self._nest.slots))
            index, used = self._nest.indices(slots)
            depth, height, width, *at = index = index if used.all() else [n[used] for n in index]
            tap, window = self._tap_numbers.slot(*at), height * self._nest.shape[2] + width
            table = [
                *index,
                columns[depth // filters_a_group, tap, window],
                self._weights[depth, tap],
                history.terms[tap, depth, window],
                history.sums[tap, depth, window],
            ]
            table = self._with_bias(table, tap, window, history)
            if len(tap):
                yield memory.decimal_rows([np.full(len(table[0]), case), *table])

    def _with_bias(
        self, table: list[Array], tap: Array, window: Array, history: History
    ) -> list[Array]:
        """The bias has a row of its own, with -1 for the tap and the stored bias as the weight."""
        bias = self._op.bias if isinstance(self._op, WindowMac) else None
        if bias is None:
            return table
        at = np.flatnonzero(tap == self._tap_order[-1 if bias.last else 0])
        depth, sums = table[0][at], history.end if bias.last else history.start
        stored = self.layer.tensors["bias"].values[depth]
        stored = stored.astype(object) if stored.dtype == np.uint64 else stored.astype(np.int64)
        table[7] = table[7].astype(stored.dtype, copy=False)
        row: list[Any] = [*(column[at] for column in table[:3]), -1, -1, -1, 0, stored, 0]
        row.append(sums[depth, window[at]])
        return [
            np.insert(column, at + bias.last, new) for column, new in zip(table, row, strict=True)
        ]

    def _history(self, x: Array) -> tuple[Array, History]:
        """The operands as [group, tap, window], and what became of them."""
        op, taps = self._op, len(self._tap_order)
        x = x.reshape(1, *op.source.shape)
        if isinstance(op, WindowMac):
            cells = windows.cells(x, op.window, op.pad, self._sum.operand_dtype)
            columns = cells.reshape(op.groups, taps, -1)
            return columns, self._sum.history(columns)
        cells = windows.cells(x, op.window, op.source.type.range.low, op.source.type.dtype)
        columns = cells.reshape(len(cells), taps, -1)
        terms = columns.swapaxes(0, 1)
        largest = np.empty_like(terms)
        largest[self._tap_order] = np.maximum.accumulate(terms[self._tap_order])
        return columns, History(terms[0], terms, largest, terms[0])
