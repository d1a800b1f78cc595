"""A function of single elements, compiled into one pass over [case, channel, row, column]."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from refmodel.fixed import Array
from refmodel.native import machine
from refmodel.native.ir import Function, Rows
from refmodel.native.tracing import Constants, DType, NotTraceableError, Ops, trace

_LANES = (16, 8, 4, 1)  # a row takes the most that it has room for


class Elementwise:
    def __init__(
        self, function: Callable[..., Any], dtypes: Sequence[DType], shape: Sequence[int] = (1,)
    ) -> None:
        """Raises NotTraceableError. The function's constants broadcast to `shape`, of one case."""
        constants = Constants(shape[0])
        self._ops, self._dtypes = trace(function, dtypes, constants), list(dtypes)
        self._table, self._maps = constants.table(), constants.maps
        self._row_bytes = self._table.strides[0] if shape[0] > 1 else 0
        self.dtype = self._ops[-1].dtype
        if any(each.dtype.kind == "b" for each in self._maps):
            raise NotTraceableError("numpy and LLVM store truths differently")
        self._kernels: dict[tuple[int, tuple[int | None, ...]], machine.Kernel] = {}

    def __call__(self, inputs: Sequence[Array], out: Array) -> None:
        """All have one shape, and any strides. `out` overlaps no input."""
        shape = out.shape
        assert [x.dtype for x in (*inputs, out)] == [*self._dtypes, self.dtype]
        assert all(x.shape == shape for x in inputs)
        assert shape[1] == len(self._table) or not self._row_bytes
        if not out.size:
            return
        arrays = [*inputs, *(np.broadcast_to(each, shape) for each in self._maps), out]
        if all(x.strides[2] == shape[3] * x.strides[3] for x in arrays):
            shape = (*shape[:2], 1, shape[2] * shape[3])
        is_dense = out.strides[3] == out.itemsize
        lanes = next(count for count in _LANES if count <= shape[3]) if is_dense else 1
        form = lanes, tuple(_step(x) if lanes > 1 else None for x in arrays[:-1])
        if form not in self._kernels:
            self._kernels[form] = _kernel(self._ops, *form)
        arguments = [*shape, self._table.ctypes.data, self._row_bytes]
        for x in arrays:
            arguments += x.ctypes.data, *x.strides
        self._kernels[form](arguments)

    def new(self, *inputs: Array) -> Array:
        out = np.empty(inputs[0].shape, self.dtype)
        self(inputs, out)
        return out


def _step(x: Array) -> int | None:
    """The elements from one column to the next, if there is a quicker way to load those."""
    return next((step for step in (0, 1, 2) if x.strides[3] == step * x.itemsize), None)


@cache
def _kernel(ops: Ops, lanes: int, steps: tuple[int | None, ...]) -> machine.Kernel:
    code = Function(lanes)
    cases, channels, rows, columns = (code.integer() for _ in range(4))
    table, row_bytes = code.pointer(), code.integer()
    arrays = [(code.pointer(), [code.integer() for _ in range(4)]) for _ in range(len(steps) + 1)]
    dtypes = [op.dtype for op in ops if op.name in ("input", "map")]
    inputs = sum(op.name == "input" for op in ops)

    def moved(pointers: list[str], axis: int, index: str) -> list[str]:
        return [code.at(p, (index, s[axis])) for p, (_, s) in zip(pointers, arrays, strict=True)]

    def loaded(n: int, pointer: str) -> str:
        match steps[n]:
            case 0:
                return code.splat(code.read(pointer, dtypes[n]), dtypes[n])
            case 1:
                return code.load(pointer, dtypes[n])
            case 2:
                return code.load_alternate(pointer, dtypes[n])
        return code.load_apart(pointer, arrays[n][1][3], dtypes[n])

    with code.loop(cases) as case, code.loop(channels) as channel:
        constants = Rows(table, code.at(table, (channel, row_bytes)))
        planes = moved(moved([pointer for pointer, _ in arrays], 0, case), 1, channel)
        with code.loop(rows) as row:
            starts = moved(planes, 2, row)
            with code.blocks(columns, lanes) as column:
                *sources, target = moved(starts, 3, column)
                values = [loaded(n, source) for n, source in enumerate(sources)]
                result = code.apply(ops, values[:inputs], constants, values[inputs:])
                code.store(result, target, ops[-1].dtype)
    return machine.kernel(code.text())
