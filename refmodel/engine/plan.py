"""Turning a program of primitives into functions on arrays."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from refmodel import ranges
from refmodel.engine import floats, windows
from refmodel.engine.linear import LinearSum
from refmodel.engine.rescale import Rescaler
from refmodel.engine.stepped import SteppedSum
from refmodel.engine.threads import each
from refmodel.fixed import Array, MapSpec, Scaling
from refmodel.primitives import (
    QUARTERS,
    Add,
    FloatAdd,
    FloatAverage,
    Lookup,
    Permute,
    Primitive,
    Program,
    Rescale,
    WindowMac,
    WindowMax,
)
from refmodel.ranges import Bounds, MacBounds, carrier

_TILE_BYTES = 1 << 20  # of gathered windows: enough for BLAS, and little enough for the cache
_LEAST_WINDOWS = 256


class Stage(NamedTuple):
    """A primitive, ready to run on inputs within the bounds that it was prepared for."""

    run: Callable[..., Array]
    bounds: Bounds


class Plan:
    """A program, prepared once for inputs of the given types."""

    def __init__(self, program: Program, sources: Sequence[MapSpec]) -> None:
        self._stages: list[Stage] = []
        bounds = [Bounds.of(source) for source in sources]
        for op, following in zip_longest(program, program[1:]):
            self._stages.append(prepare(op, bounds, following))
            bounds = [self._stages[-1].bounds]

    def __call__(self, *inputs: Array) -> Array:
        for stage in self._stages:
            inputs = (stage.run(*inputs),)
        return inputs[0]


def prepare(op: Primitive, sources: Sequence[Bounds], following: Primitive | None = None) -> Stage:
    run: Callable[..., Array]
    match op:
        case WindowMac():
            mac = Mac(op, _spare_bits(op, following))
            return Stage(mac, mac.bounds.result.at(op.fraction - mac.folded))
        case Rescale():
            rescaler = Rescaler(op, sources[0])
            return Stage(rescaler, rescaler.bounds)
        case WindowMax():
            run = partial(_largest, op)
        case Lookup():
            run = partial(_look_up, op)
        case Add():
            terms = [Rescaler(*pair) for pair in zip(op.terms, sources, strict=True)]
            run = partial(_add, terms, op.fraction)
        case Permute():
            run = partial(_permute, op)
        case FloatAdd():
            run = partial(floats.add, op)
        case FloatAverage():
            run = partial(_float_average, op)
    return Stage(run, ranges.after(op, sources))


def _spare_bits(op: WindowMac, following: Primitive | None) -> int:
    """How many of a sum's low bits the next primitive needs only as a sticky bit."""
    if not isinstance(following, Rescale) or following.scaling is not Scaling.ONCE:
        return 0
    is_plain = (following.multiplier == 1).all() and following.divisor is None
    dropped = op.fraction - following.cast.type.fraction + int(following.shift.min())
    return max(dropped - QUARTERS, 0) if is_plain and not following.subtract else 0


class Mac:
    """A WindowMac, by the cheapest method that its bounds allow."""

    def __init__(self, op: WindowMac, spare: int = 0) -> None:
        self.op, self.bounds = op, MacBounds(op)
        self._sum = LinearSum(self.bounds, spare) if self.bounds.linear else SteppedSum(self.bounds)
        self.folded = self._sum.folded if isinstance(self._sum, LinearSum) else 0
        """By how many bits the result's binary point has moved."""

    def __call__(self, x: Array) -> Array:
        op = self.op
        x = x.reshape(len(x), *op.source.shape)
        return self.over(windows.cells(x, op.window, op.pad, self._sum.operand_dtype))

    def over(self, cells: Array) -> Array:
        """The sums [case, depth, row, column] of windows [channel, i, j, case, row, column]."""
        op, dtype = self.op, self._sum.operand_dtype
        sums = np.empty((len(op.weights), *cells.shape[3:]), self._sum.dtype)

        def fill(tile: tuple[slice, slice]) -> None:
            part = windows.gathered(cells[:, :, :, tile[0], tile[1]], dtype)
            columns = part.reshape(op.groups, op.matrix.shape[1], -1)
            sums[:, tile[0], tile[1]] = self._sum(columns).reshape(-1, *part.shape[3:])

        window_bytes = op.groups * op.matrix.shape[1] * dtype.itemsize
        tiles = windows.tiles(cells.shape[3:], max(_TILE_BYTES // window_bytes, _LEAST_WINDOWS))
        for _ in each(fill, tiles):
            pass
        return sums.swapaxes(0, 1)


def _largest(op: WindowMax, x: Array) -> Array:
    cells = windows.cells(x, op.window, op.source.type.range.low, op.source.type.dtype)
    taps = (cells[:, i, j] for i, j in np.ndindex(op.window.kernel))
    largest: Array = reduce(np.maximum, taps)
    return largest.swapaxes(0, 1)


def _look_up(op: Lookup, index: Array) -> Array:
    return op.table.take(index.astype(np.intp) & len(op.table) - 1)


def _add(terms: list[Rescaler], fraction: int, *inputs: Array) -> Array:
    dtype = carrier(sum(term.bounds.at(fraction).range.magnitude + 1 for term in terms))
    aligned = []
    for term, x in zip(terms, inputs, strict=True):
        values, places = term(x).astype(dtype, copy=False), fraction - term.bounds.fraction
        aligned.append(values << places if places else values)
    return reduce(np.add, aligned)


def _permute(op: Permute, x: Array) -> Array:
    elements = op.order.elements
    flat = x.reshape(len(x), -1).take(elements, axis=1)
    flat[:, elements < 0] = op.source.zero_point
    return flat[:, :, None, None]


def _float_average(op: FloatAverage, x: Array) -> Array:
    return floats.average(op, windows.cells(x, op.window, op.source.zero_point, np.dtype("f4")))
