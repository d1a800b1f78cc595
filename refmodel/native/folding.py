"""A loop over the steps of a window, compiled for many positions and a few filters at a time."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from refmodel.fixed import Array
from refmodel.native import machine
from refmodel.native.ir import Function, Rows
from refmodel.native.tracing import Constants, DType, NotTraceableError, Ops, trace

# Eight registers of running values keep the adders busy, and leave the rest for the operands.
_FILTERS, _BYTES = 4, 64
_LONG_STEP = 16  # slots; such a step keeps the adders busy for one filter, and compiles sooner


class Fold(NamedTuple):
    """total = start; for each step, total = step(total, cells, weights); then finish(total)."""

    start: Array
    """One value, or [depth, 1]."""
    step: Callable[[Any, list[Any], list[Any]], Any]
    finish: Callable[[Any], Any]
    taps: Array
    """[step, slot]: which of a group's cells each step reads."""
    weights: Array
    """[depth, step, any number]"""
    cell_dtype: DType


class _Shape(NamedTuple):
    """What the code depends on."""

    start: Ops
    step: Ops
    finish: Ops
    slots: int
    filters: int
    lanes: int


class Folding:
    def __init__(self, fold: Fold, groups: int) -> None:
        """Raises NotTraceableError."""
        self.fold, self._groups = fold, groups
        (depth, _, count), slots = fold.weights.shape, fold.taps.shape[1]
        constants, held = Constants(depth), fold.start.dtype
        dtypes = [held, *[fold.cell_dtype] * slots, *[fold.weights.dtype] * count]

        def step(total: Any, *given: Any) -> Any:
            return fold.step(total, list(given[:slots]), list(given[slots:])).astype(held)

        start = trace(lambda: fold.start, [], constants)
        steps, finish = trace(step, dtypes, constants), trace(fold.finish, [held], constants)
        if constants.maps:
            raise NotTraceableError("a constant differs from position to position")
        filters = 1 if slots >= _LONG_STEP else min(depth // groups, _FILTERS)
        self.lanes = _BYTES // max(op.dtype.itemsize for op in steps)
        if filters <= _FILTERS // 2 and slots == 1:
            self.lanes *= 2
        self.dtype = finish[-1].dtype
        self._kernel = _kernel(_Shape(start, steps, finish, slots, filters, self.lanes))
        self._table, self._weights = constants.table(), np.ascontiguousarray(fold.weights)

    def __call__(self, cells: Array, places: Array, out: Array) -> None:
        """Fills [depth, position], of at least `lanes` positions, from [group, any number].

        For position p, the cell of a step's slot is at places[step, slot] + p.
        """
        weights, table, positions = self._weights, self._table, out.shape[1]
        assert (cells.dtype, out.dtype) == (self.fold.cell_dtype, self.dtype)
        assert (len(cells), len(out), places.shape) == (
            self._groups,
            len(table),
            self.fold.taps.shape,
        )
        assert (cells.strides[1], out.strides[1]) == (cells.itemsize, out.itemsize)
        assert places.dtype == np.int64 and places.flags.c_contiguous and positions >= self.lanes
        assert places.min() >= 0 and places.max() + positions <= cells.shape[1]
        arguments = [self._groups, len(out) // self._groups, positions, len(places)]
        for array in (cells, weights, table, out):
            arguments += array.ctypes.data, array.strides[0]
        self._kernel([*arguments, places.ctypes.data])

    def over_columns(self, columns: Array) -> Array:
        """[group, cell, position] to [depth, position]."""
        groups, taps, count = columns.shape
        # With too few positions, the spare lanes run on into the next cells, and are dropped.
        cells = np.empty((groups, taps * count + self.lanes), self.fold.cell_dtype)
        cells[:, : taps * count], cells[:, taps * count :] = columns.reshape(groups, -1), 0
        out = np.empty((len(self._table), max(count, self.lanes)), self.dtype)
        self(cells, np.ascontiguousarray(self.fold.taps * count, np.int64), out)
        return out[:, :count]


@cache
def _kernel(shape: _Shape) -> machine.Kernel:
    code, int64 = Function(shape.lanes), np.dtype(np.int64)
    held, cell_dtype, result = shape.start[-1].dtype, shape.step[1].dtype, shape.finish[-1].dtype
    weight_dtypes = [op.dtype for op in shape.step[1 + shape.slots :] if op.name == "input"]
    groups, filters, positions, steps = (code.integer() for _ in range(4))
    cells, weights, table, out = ((code.pointer(), code.integer()) for _ in range(4))
    places = code.pointer()

    def row_of(array: tuple[str, str], number: str) -> str:
        return code.at(array[0], (number, array[1]))

    def cells_of(step: str, first: str) -> list[str]:
        own = code.at(places, (step, 8 * shape.slots))
        offsets = [code.read(code.at(own, (slot, 8)), int64) for slot in range(shape.slots)]
        return [code.load(code.at(first, (n, cell_dtype.itemsize)), cell_dtype) for n in offsets]

    def weights_of(step: str, first: str) -> list[str]:
        own = code.at(first, (step, sum(dtype.itemsize for dtype in weight_dtypes)))
        return [
            code.splat(code.read(code.at(own, (n, dtype.itemsize)), dtype), dtype)
            for n, dtype in enumerate(weight_dtypes)
        ]

    with code.loop(groups) as group, code.blocks(positions, shape.lanes) as position:
        first_cell = code.at(row_of(cells, group), (position, cell_dtype.itemsize))
        with code.blocks(filters, shape.filters) as filter:
            first = code.index("add", code.index("mul", group, filters), filter)
            depths = [code.index("add", first, n) for n in range(shape.filters)]
            constants = [Rows(table[0], row_of(table, depth)) for depth in depths]
            first_weights = [row_of(weights, depth) for depth in depths]
            totals = [code.apply(shape.start, [], rows) for rows in constants]
            with code.loop(steps, carried=totals, dtype=held) as step:
                read = cells_of(step, first_cell)
                for n, rows in enumerate(constants):
                    inputs = [totals[n], *read, *weights_of(step, first_weights[n])]
                    totals[n] = code.apply(shape.step, inputs, rows)
            for depth, total, rows in zip(depths, totals, constants, strict=True):
                target = code.at(row_of(out, depth), (position, result.itemsize))
                code.store(code.apply(shape.finish, [total], rows), target, result)
    return machine.kernel(code.text())
