"""A datapath is a few nodes. Each gathers operands, combines them, and ends in stages."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import ceil
from typing import Any, ClassVar, Literal

import numpy as np

from refmodel.datapath.bounds import QUARTERS, Bounds, carrier, per_channel
from refmodel.datapath.gather import Gather
from refmodel.datapath.parts import Part, Rewriter, parts_of
from refmodel.datapath.stage import Chain, Parameter, Stages
from refmodel.datapath.stages import Limit
from refmodel.fixed import Array, MapSpec, NumberType, Overflow, Range
from refmodel.order import Order


@dataclass(frozen=True, eq=False)
class Operand(Part):
    """The type of what a gather reads, and the stages that each of its values goes through."""

    type: NumberType
    stages: Stages = ()

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.stages, Bounds.of(self.type))

    @property
    def is_positional(self) -> bool:
        return any(each.is_positional for stage in self.stages for each in stage.parameters)

    def by_place(self, dtype: np.dtype[Any]) -> Bounds:
        """As [channel, row, column], where the stages from a positional one on are monotonic."""
        chain, some = self.chain, per_channel(0)
        ends = chain.result.low, chain.result.high
        for n, stage in enumerate(self.stages):
            if any(each.is_positional for each in stage.parameters):
                rest, source = self.stages[n:], chain.bounds[n]
                if chain.varies or any(each.segments(some) is not None for each in rest):
                    break
                a, b = (Chain(rest, source)(end[None])[0] for end in source[:2])
                ends = np.minimum(a, b), np.maximum(a, b)
                break
        return Bounds(ends[0].astype(dtype), ends[1].astype(dtype), chain.result.fraction)


@dataclass(frozen=True, eq=False)
class Combine(Part):
    """Makes one value for each output channel of a window's cells."""

    operands: tuple[Operand, ...]

    is_float: ClassVar[bool] = False
    """Whether it stands for a runtime's float kernel, whose result has no bits of its own."""

    @property
    @abstractmethod
    def bounds(self) -> Bounds: ...

    @cached_property
    def varying(self) -> list[str]:
        return _varying(self)


def _varying(tree: Part) -> list[str]:
    """The names of the parameters that differ from case to case."""
    parameters = (part for part in parts_of(tree) if isinstance(part, Parameter))
    return list(dict.fromkeys(each.name for each in parameters if each.varies is not None))


@dataclass(frozen=True, eq=False)
class Map(Combine):
    """The exact sum or product of its operands, element by element. One operand is passed on.

    Its gathers have no window, and padding with no `fill` holds a stored zero.
    A "join" is a sum in which, at each place, all operands but one are padding.
    """

    operation: Literal["add", "multiply", "join"] = "add"

    @cached_property
    def terms(self) -> list[Bounds]:
        return [operand.chain.result for operand in self.operands]

    @cached_property
    def bounds(self) -> Bounds:
        if self.operation == "multiply":
            return reduce(Bounds.times, self.terms)
        fraction = max(term.fraction for term in self.terms)
        if self.operation == "join":
            return reduce(Bounds.joined, (t.overall.at(fraction) for t in self.terms)).with_zero()
        if any(operand.is_positional for operand in self.operands):
            dtype = carrier(sum(t.range.magnitude + 1 << fraction - t.fraction for t in self.terms))
            by_place = (operand.by_place(dtype).at(fraction) for operand in self.operands)
            low, high, _ = reduce(Bounds.plus, by_place)
            ends = low.min(axis=(1, 2)), high.max(axis=(1, 2))
            return Bounds(per_channel(ends[0]), per_channel(ends[1]), fraction)
        return reduce(Bounds.plus, (term.at(fraction) for term in self.terms))


@dataclass(frozen=True)
class Carry:
    """An accumulator that is not cleared, so that each output starts from an earlier one."""

    outer_loops: int | None
    """It is cleared when one of this many outer loops steps, and for each case. None: never."""
    one_each: bool = False
    """Every output has an accumulator of its own, carried from case to case."""
    bias_again: bool = True


@dataclass(frozen=True, eq=False)
class OverTaps(Combine):
    """Reduces the cells of one operand, whose stages treat all channels alike.

    The channels and the outputs are split into groups.
    """

    taps: Order
    """The loops over the [channel, i, j] of one group."""
    outputs: Order
    """The order in which the [depth, height, width] are finished."""
    groups: int
    carry: Carry | None = field(default=None, kw_only=True)

    @property
    def depth(self) -> int:
        return self.outputs.shape[0]

    @property
    def skipped_value(self) -> int:
        """What a cell that takes no part counts as, after the operand's stages."""
        return 0

    def padding_value(self, gather: Gather, stored: np.dtype[Any]) -> Any:
        """What a cell of the gather's padding counts as, after the operand's stages."""
        if gather.fill is None:
            return self.skipped_value
        return self.operands[0].chain(np.full((1, 1, 1, 1), gather.fill, stored)).item()


@dataclass(frozen=True, eq=False)
class Largest(OverTaps):
    """The largest cell of each group, or the row-major number of the first or last such cell."""

    gives: Literal["value", "first", "last"] = "value"

    @cached_property
    def bounds(self) -> Bounds:
        if self.gives == "value":
            return self.operands[0].chain.result.overall
        channels, rows, columns = self.taps.shape
        return Bounds.between(Range(0, channels * rows * columns - 1), 0)

    @property
    def skipped_value(self) -> int:
        return self.operands[0].chain.result.range.low


@dataclass(frozen=True, eq=False)
class FloatMean(OverTaps):
    """sum(scale * x) / count / output scale + zero_point in float32, given in QUARTERS."""

    counts: Parameter
    scales: tuple[float, float]
    zero_point: int

    is_float: ClassVar[bool] = True

    @cached_property
    def bounds(self) -> Bounds:
        return _float_bounds(self.operands, self.scales, self.zero_point)


@dataclass(frozen=True, eq=False)
class FloatAdd(Combine):
    """fma(a, ra, fma(b, rb, zero_point - fma(ra, za, rb * zb))) in float32, given in QUARTERS."""

    scales: tuple[float, float, float]  # of a, b and the result; ra and rb are their ratios
    zero_points: tuple[int, int, int]

    is_float: ClassVar[bool] = True

    @cached_property
    def bounds(self) -> Bounds:
        return _float_bounds(self.operands, self.scales, self.zero_points[2])


@dataclass(frozen=True, eq=False)
class FloatBlend(Combine):
    """sum(x * down * across) + 0.5 in float32, from left to right, given in QUARTERS."""

    weights: tuple[tuple[Array, Array], ...]
    """For each operand, as [1, row, 1] and [1, 1, column]. At each place they add up to one."""

    is_float: ClassVar[bool] = True

    @cached_property
    def bounds(self) -> Bounds:
        low, high = self.operands[0].type.range  # float32's errors are far below a half
        return Bounds.between(Range(low << QUARTERS, (high + 1 << QUARTERS) - 1), QUARTERS)


def _float_bounds(operands: tuple[Operand, ...], scales: tuple[float, ...], zero: int) -> Bounds:
    spans = (2.0**each.type.bits * scale for each, scale in zip(operands, scales, strict=False))
    # Twice the exact bound leaves ample room for float32's errors.
    size = 2 * (ceil(sum(spans) / scales[-1]) + abs(zero) + 1) << QUARTERS
    return Bounds.between(Range(-size, size), QUARTERS)


@dataclass(frozen=True, eq=False)
class Node(Part):
    gathers: tuple[Gather, ...]
    """One for each operand of `combine`."""
    combine: Combine
    stages: Stages
    output: MapSpec
    """A result outside its type wraps, as on a wire."""
    name: str = ""
    """By which later nodes of the layer read it."""

    @cached_property
    def chain(self) -> Chain:
        return ending(self.stages, self.combine.bounds, self.output.type)

    def ending(self, combined: Range) -> Chain:
        """The same chain, for values that are known to lie in this range."""
        source = Bounds.between(combined, self.combine.bounds.fraction)
        return ending(self.stages, source, self.output.type)

    @cached_property
    def varying(self) -> list[str]:
        return _varying(self)


Datapath = tuple[Node, ...]
"""A node reads the layer's inputs (`input`, `input2`, ...) and earlier nodes. The last is the
layer's output."""


def ending(stages: Stages, source: Bounds, type: NumberType) -> Chain:
    """A node's stages, and then its wire."""
    return Chain((*stages, Limit(type)), source)


def lenient(datapath: Datapath) -> Datapath:
    """Hardware cannot stop at an overflow, so "error" saturates in this one."""

    def softened(part: Part) -> Part:
        stops = isinstance(part, Limit) and part.overflow is Overflow.ERROR
        return replace(part, overflow=Overflow.SATURATE) if stops else part  # type: ignore[call-arg]

    return Rewriter(softened)(datapath)
