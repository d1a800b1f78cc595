"""Each way of combining operands, on whole maps or on the cells of chosen windows.

Cells are [channel, i, j, A, B, C], and results [A, channel, B, C]. For whole maps A, B and C are
case, row and column. For chosen windows A counts the windows, and B is free to count variants.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np

from refmodel.datapath import (
    Arguments,
    Cells,
    Combine,
    Edge,
    FloatAdd,
    FloatBlend,
    FloatMean,
    Gather,
    Largest,
    Map,
    Node,
    OverTaps,
    Positions,
    Reduce,
    Scope,
    carrier,
)
from refmodel.datapath.moves import moved
from refmodel.datapath.stage import WHOLE, specialiser
from refmodel.engine import floats, windows
from refmodel.engine.folds import FoldedWindows, Loop
from refmodel.engine.linear import LinearSum
from refmodel.engine.planes import Planes
from refmodel.engine.stepped import SteppedSum
from refmodel.engine.threads import each
from refmodel.fixed import Array
from refmodel.native import Elementwise, Fold, NotTraceableError

_TILE_BYTES = 1 << 20  # of gathered windows: enough for BLAS, and little enough for the cache
_LEAST_WINDOWS = 256
_GATHERED_CELLS = 1 << 21  # at a time, where each cell is fetched by its address

Kind = TypeVar("Kind", bound=Combine)
Reducing = TypeVar("Reducing", bound=OverTaps)
Finish = Callable[[Any], Any]
Compiled = Callable[[Arguments], Array]


class Combiner(ABC, Generic[Kind]):
    folded = 0
    """By how many bits the result's binary point has moved."""

    def __init__(self, combine: Kind) -> None:
        self.combine = combine

    @abstractmethod
    def whole(self, gathers: Sequence[Gather], arguments: Arguments) -> Array: ...

    @abstractmethod
    def at(self, cells: Sequence[Cells], scope: Scope) -> Array: ...

    @property
    @abstractmethod
    def cost(self) -> int:
        """Of one result, in the units of `effort`."""

    @abstractmethod
    def compiled(self, node: Node, finish: Finish) -> Compiled:
        """`whole` and then `finish`, in machine code. Raises NotTraceableError."""


def combiner(combine: Combine, spare: int = 0) -> Combiner[Any]:
    """`spare` low bits of the result may be folded into one sticky bit."""
    match combine:
        case Reduce():
            return _Sum(combine, spare)
        case Largest():
            return _Largest(combine)
        case FloatMean():
            return _FloatMean(combine)
        case Map():
            return _Map(combine)
        case FloatAdd():
            return _FloatAdd(combine)
        case FloatBlend():
            return _FloatBlend(combine)
    raise NotImplementedError(f"the engine has no {type(combine).__name__}")


class _Elementwise(Combiner[Kind]):
    @abstractmethod
    def of(self, operands: list[Array], scope: Scope) -> Array: ...

    def whole(self, gathers: Sequence[Gather], arguments: Arguments) -> Array:
        return self._through_stages(_moved_maps(gathers, arguments), Scope(arguments))

    @cached_property
    def cost(self) -> int:
        return sum(2 * len(each.chain.acting) + 1 for each in self.combine.operands) - 1

    def compiled(self, node: Node, finish: Finish) -> Compiled:
        dtypes = [operand.type.dtype for operand in self.combine.operands]
        kernel = Elementwise(
            lambda *maps: finish(self._through_stages(list(maps), WHOLE)),
            dtypes,
            node.output.shape,
        )

        def run(arguments: Arguments) -> Array:
            pairs = zip(_moved_maps(node.gathers, arguments), dtypes, strict=True)
            return kernel.new(*(x.astype(dtype, copy=False) for x, dtype in pairs))

        return run

    def at(self, cells: Sequence[Cells], scope: Scope) -> Array:
        stored = (values if skipped is None else values * ~skipped for values, skipped in cells)
        return self._through_stages([values[:, 0, 0].swapaxes(0, 1) for values in stored], scope)

    def _through_stages(self, maps: list[Array], scope: Scope) -> Array:
        pairs = zip(self.combine.operands, maps, strict=True)
        return self.of([operand.chain(x, scope) for operand, x in pairs], scope)


def _moved_maps(gathers: Sequence[Gather], arguments: Arguments) -> list[Array]:
    return [moved(arguments[each.source], each.moves, each.fill or 0) for each in gathers]


class _Map(_Elementwise[Map]):
    def __init__(self, combine: Map) -> None:
        super().__init__(combine)
        multiplies = combine.operation == "multiply"
        point = combine.bounds.fraction
        self._lifts = [0 if multiplies else point - term.fraction for term in combine.terms]
        pairs = zip(combine.terms, self._lifts, strict=True)
        sizes = [term.range.magnitude + 1 << lift for term, lift in pairs]
        self._dtype = carrier(prod(sizes) if multiplies else sum(sizes))
        self._operation = np.multiply if multiplies else np.add

    def of(self, operands: list[Array], scope: Scope) -> Array:
        if len(operands) == 1:
            return operands[0]
        aligned = []
        for x, lift in zip(operands, self._lifts, strict=True):
            values = x.astype(self._dtype, copy=False)
            aligned.append(values << lift if lift else values)
        return reduce(self._operation, aligned)


class _FloatAdd(_Elementwise[FloatAdd]):
    def of(self, operands: list[Array], scope: Scope) -> Array:
        return floats.add(self.combine, *operands)


class _FloatBlend(_Elementwise[FloatBlend]):
    def of(self, operands: list[Array], scope: Scope) -> Array:
        return floats.blend(self.combine, operands, scope.at)


class Windowed(Combiner[Reducing]):
    @abstractmethod
    def over(self, cells: Array, scope: Scope) -> Array:
        """From cells that have been through the operand's stages."""

    def operand_dtype(self, x: Array) -> np.dtype[Any]:
        return x.dtype

    def loop(self) -> Loop:
        """The same work as `over`, for the compiler."""
        raise NotTraceableError(f"{type(self.combine).__name__} has no loop")

    @cached_property
    def cost(self) -> int:
        return prod(self.combine.taps.shape)

    def compiled(self, node: Node, finish: Finish) -> Compiled:
        (gather,), combine = node.gathers, self.combine
        if not gather.is_regular or gather.edge is Edge.NEAREST:
            raise NotTraceableError("its windows are not those of a map with constant padding")
        planes = Planes.best(gather.slides, combine.depth // combine.groups)
        if planes is None:
            raise NotTraceableError("its taps lie too far apart")
        loop = self.loop()
        fold = loop.fold._replace(finish=lambda total: finish(loop.fold.finish(total)))
        kernel = FoldedWindows(combine, gather, loop._replace(fold=fold), planes)
        return lambda arguments: kernel(arguments[gather.source])

    def whole(self, gathers: Sequence[Gather], arguments: Arguments) -> Array:
        (gather,), chain = gathers, self.combine.operands[0].chain
        x = arguments[gather.source]
        if not gather.is_regular:
            return self._by_address(gather, x, arguments)
        fill = self.combine.padding_value(gather, x.dtype)
        x = moved(chain(x), gather.moves, fill)
        pad = None if gather.edge is Edge.NEAREST else fill
        cells = windows.cells(x, gather.slides, pad, self.operand_dtype(x))
        return self.over(cells, Scope(arguments))

    def _by_address(self, gather: Gather, x: Array, arguments: Arguments) -> Array:
        shape = (len(x), *gather.slides.outputs)
        cases, rows, columns = np.indices(shape, sparse=True)
        dtype = carrier(self.combine.bounds.range.magnitude)
        found = np.empty((len(x), self.combine.depth, *shape[1:]), dtype)
        for some, strip in windows.tiles(shape, max(_GATHERED_CELLS // prod(gather.cell_shape), 1)):
            at = Positions(cases[some], rows[:, strip], columns)
            found[some, :, strip] = self.at([gather.cells(x, at)], Scope(arguments, at))
        return found

    def at(self, cells: Sequence[Cells], scope: Scope) -> Array:
        ((stored, skipped),) = cells
        values = self.combine.operands[0].chain(stored)
        if skipped is not None:
            values = np.where(skipped, np.array(self.combine.skipped_value, values.dtype), values)
        return self.over(values, scope)


class _Largest(Windowed[Largest]):
    def over(self, cells: Array, scope: Scope) -> Array:
        combine = self.combine
        if combine.gives == "value" and len(cells) == combine.groups:
            taps = (cells[:, i, j] for i, j in np.ndindex(cells.shape[1:3]))
            return np.swapaxes(reduce(np.maximum, taps), 0, 1)
        grouped = cells.reshape(combine.groups, -1, *cells.shape[3:])
        if combine.gives == "value":
            found = grouped.max(axis=1)
        elif combine.gives == "first":
            found = grouped.argmax(axis=1)
        else:
            found = grouped.shape[1] - 1 - grouped[:, ::-1].argmax(axis=1)
        return np.asarray(found.swapaxes(0, 1))

    def loop(self) -> Loop:
        """To find its place, each cell gets low bits that rank it among its equals."""
        combine, taps = self.combine, np.arange(prod(self.combine.taps.shape))[:, None]
        bits = 0 if combine.gives == "value" else (len(taps) - 1).bit_length()
        mask, flip = (1 << bits) - 1, -1 if combine.gives == "first" else 0
        dtype = carrier(combine.operands[0].chain.result.range.magnitude + 1 << bits)
        ranks = np.broadcast_to((taps ^ flip) & mask, (combine.depth, *taps.shape))
        fold = Fold(
            start=np.array([combine.skipped_value << bits], dtype),
            step=lambda best, cells, rank: np.maximum(best, cells[0] | rank[0]),
            finish=lambda best: best if combine.gives == "value" else (best ^ flip) & mask,
            taps=taps,
            weights=ranks.astype(dtype),
            cell_dtype=dtype,
        )
        return Loop(fold, lambda values: values.astype(dtype) << bits)


class _FloatMean(Windowed[FloatMean]):
    def over(self, cells: Array, scope: Scope) -> Array:
        counts = self.combine.counts.array[None]
        return floats.average(self.combine, cells, scope.at.pick(counts) if scope.at else counts)


class _Sum(Windowed[Reduce]):
    """By the cheapest method that its bounds allow."""

    def __init__(self, combine: Reduce, spare: int = 0) -> None:
        super().__init__(combine)
        self._method: LinearSum | SteppedSum | None = None
        if not combine.varying:
            spare = 0 if combine.accumulator.after else spare
            is_linear = combine.inside.is_linear
            self._method = LinearSum(combine, spare) if is_linear else SteppedSum(combine)
            self.folded = self._method.folded

    def operand_dtype(self, x: Array) -> np.dtype[Any]:
        return self._method.operand_dtype if self._method else x.dtype

    @cached_property
    def cost(self) -> int:
        return self._method.cost if self._method else super().cost

    def loop(self) -> Loop:
        if self._method is None:
            return super().loop()
        loop, combine = self._method.loop(), self.combine
        if not combine.accumulator.after:
            return loop
        fold = loop.fold._replace(finish=lambda held: combine.inside.after(loop.fold.finish(held)))
        return loop._replace(fold=fold)

    def over(self, cells: Array, scope: Scope) -> Array:
        combine, method = self.combine, self._method
        if method is None:
            return self._case_by_case(cells, scope)
        sums = np.empty((combine.depth, *cells.shape[3:]), method.dtype)
        taps = prod(combine.taps.shape)

        def fill(tile: tuple[slice, slice]) -> None:
            part = windows.gathered(cells[:, :, :, tile[0], tile[1]], method.operand_dtype)
            columns = part.reshape(combine.groups, taps, -1)
            sums[:, tile[0], tile[1]] = method(columns).reshape(-1, *part.shape[3:])

        window_bytes = combine.groups * taps * method.operand_dtype.itemsize
        tiles = windows.tiles(cells.shape[3:], max(_TILE_BYTES // window_bytes, _LEAST_WINDOWS))
        for _ in each(fill, tiles):
            pass
        held = sums.swapaxes(0, 1)
        return combine.inside.after(held) if combine.accumulator.after else held

    def _case_by_case(self, cells: Array, scope: Scope) -> Array:
        """Each case is a sum with fixed weights of its own."""
        combine, count = self.combine, cells.shape[3]
        cases = np.broadcast_to(scope.at.case.ravel(), count) if scope.at else np.arange(count)
        dtype = carrier(combine.bounds.range.magnitude)
        sums = np.empty((count, combine.depth, *cells.shape[4:]), dtype)
        for case in np.unique(cases).tolist():
            own = specialiser({name: scope.arguments[name][case] for name in combine.varying})
            places = np.flatnonzero(cases == case)
            some = slice(places[0], places[-1] + 1)  # positions come in the order of their cases
            sums[some] = _Sum(own(combine)).over(cells[:, :, :, some], scope)
        return sums
