"""`--trace`: every accumulator step of a layer as a CSV row, in loop order."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refmodel import limits, memory
from refmodel.datapath import Largest, Positions, Reduce
from refmodel.datapath.bounds import wide_enough
from refmodel.datapath.moves import moved
from refmodel.datapath.stage import specialiser
from refmodel.engine.stepped import SteppedSum
from refmodel.fixed import Array
from refmodel.layers.base import Layer
from refmodel.network import Maps
from refmodel.order import TAP_AXES, Order

HEADER = b"case,depth,height,width,channel,i,j,input,weight,product,sum\n"
ROW_BYTES = 48  # a typical row, for the estimate of a set's size
_ROWS_A_CHUNK = 1 << 15


class _Record(NamedTuple):
    """What went through the accumulators in one case."""

    inputs: Array  # stored, as [group, tap, window]
    weights: Array  # stored, as [depth, tap]
    terms: Array  # [tap, depth, window]
    sums: Array  # after each step, as [step, depth, window]
    step_of: Array  # for each tap
    bias: Array | None = None  # stored
    with_bias: Array | None = None  # the sums after it, as [depth, window]


def can_trace(layer: Layer[Any]) -> bool:
    return layer.nest is not None and isinstance(layer.datapath[0].combine, Reduce | Largest)


def steps(layer: Layer[Any]) -> int:
    """In one case."""
    assert layer.nest
    count = prod(layer.nest.shape)
    limits.require(
        f"{layer.name}: the number of steps a case",
        count,
        limits.TRACE_STEPS,
        "trace a smaller input, or use `refmodel explain` on one output",
    )
    return count


class Tracer:
    def __init__(self, layer: Layer[Any]) -> None:
        assert layer.nest
        self.layer, self._node, self._nest = layer, layer.datapath[0], layer.nest.trimmed()
        steps(layer)  # refuses too many
        taps = self._nest.only(TAP_AXES)
        self._tap_order: Array = taps.elements[taps.elements >= 0]
        self._tap_numbers = Order.plain(TAP_AXES, taps.shape)

    def rows(self, maps: Maps, at: int, case: int) -> Iterator[bytes]:
        """The rows of the case that is at this place in a batch."""
        for table in self.tables(maps, at):
            yield memory.decimal_rows([np.full(len(table[0]), case), *table])

    def tables(self, maps: Maps, at: int) -> Iterator[list[Array]]:
        """The same rows, some at a time, as the columns that follow `case`."""
        record = self._record({own: maps[name][at] for own, name in self.layer.wiring.items()})
        filters_a_group = len(record.weights) // len(record.inputs)
        for start in range(0, self._nest.slots, _ROWS_A_CHUNK):
            slots = np.arange(start, min(start + _ROWS_A_CHUNK, self._nest.slots))
            index, used = self._nest.indices(slots)
            depth, height, width, *cell = index = index if used.all() else [n[used] for n in index]
            tap, window = self._tap_numbers.slot(*cell), height * self._nest.shape[2] + width
            table = [
                *index,
                record.inputs[depth // filters_a_group, tap, window],
                record.weights[depth, tap],
                record.terms[tap, depth, window],
                record.sums[record.step_of[tap], depth, window],
            ]
            table = self._with_bias(table, tap, window, record)
            if len(tap):
                yield table

    def _with_bias(
        self, table: list[Array], tap: Array, window: Array, record: _Record
    ) -> list[Array]:
        """The bias has a row of its own, with -1 for the tap and the stored bias as the weight."""
        sum = self._node.combine
        if record.bias is None or record.with_bias is None or not isinstance(sum, Reduce):
            return table
        at = np.flatnonzero(tap == self._tap_order[-1 if sum.bias_is_last else 0])
        depth, dtype = table[0][at], np.promote_types(wide_enough(record.bias.dtype), np.int64)
        table[7] = table[7].astype(dtype, copy=False)
        row: list[Any] = [*(column[at] for column in table[:3]), -1, -1, -1, 0]
        row += [record.bias[depth].astype(dtype), 0, record.with_bias[depth, window[at]]]
        return [
            np.insert(old, at + sum.bias_is_last, new) for old, new in zip(table, row, strict=True)
        ]

    def _record(self, own: Maps) -> _Record:
        combine, (gather,) = specialiser(own)(self._node.combine), self._node.gathers
        assert isinstance(combine, Reduce | Largest)
        everywhere = Positions(*np.indices((1, *gather.slides.outputs), sparse=True))
        stored, skipped = gather.cells(own["input"][None], everywhere)
        values = combine.operands[0].chain(stored)
        if skipped is not None:
            # Padding that takes no part is shown as the stored value that would do the same.
            values = np.where(skipped, np.array(combine.skipped_value, values.dtype), values)
            idle = (
                self.layer.source.zero_point
                if combine.operands[0].stages
                else combine.skipped_value
            )
            stored = np.where(skipped, np.array(idle, stored.dtype), stored)
        taps = len(self._tap_order)
        stored, values = (each.reshape(combine.groups, taps, -1) for each in (stored, values))
        if isinstance(combine, Largest):
            terms = values.swapaxes(0, 1)
            ones, largest = (
                np.ones((combine.depth, taps), np.int8),
                np.maximum.accumulate(terms[self._tap_order]),
            )
            return _Record(stored, ones, terms, largest, self._tap_order.argsort())
        stepped, bias = SteppedSum(combine), combine.bias
        columns = values.astype(stepped.operand_dtype)
        history = stepped.history(columns)
        weights = moved(combine.weights.values[None], combine.weights.moves).reshape(
            combine.depth, taps
        )
        return _Record(
            stored,
            weights,
            stepped.terms(columns, np.arange(taps)),
            history.sums,
            combine.step_of,
            bias.values.ravel().astype(bias.type.dtype) if bias and bias.type else None,
            history.end if combine.bias_is_last else history.start,
        )
