"""A layer as hardware has it, in three parts that a fault can edit and that run separately.

The feed reads windows out of the input maps, the core reduces each to a sum, and the back turns
sums into outputs. Windows travel as "cells", [channel, i, j, A, B, C], and sums and outputs as
[A, channel, B, C]. For whole maps A, B and C are case, row and column; for a few chosen windows
A counts the windows, and B is free to count variants of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from refmodel.engine import cast, floats
from refmodel.engine.plan import Mac, Stage, prepare
from refmodel.engine.rescale import Rescaler
from refmodel.faults.carry import Carry, Held
from refmodel.fixed import Array, Cast, MapSpec, NumberType, Overflow, Range
from refmodel.layers.base import Layer
from refmodel.order import TAP_AXES, Order
from refmodel.primitives import (
    FloatAverage,
    Lookup,
    Permute,
    Primitive,
    Rescale,
    WindowMac,
    WindowMax,
)
from refmodel.ranges import Bounds, carrier
from refmodel.shapes import Window

PADDING = -1
Address = Callable[[Array, Array], Array]
"""From the rows and columns that a window covers to places in a flattened map, or PADDING."""


class Positions(NamedTuple):
    """Windows, by case, output row and output column. The arrays broadcast to [A, B, C]."""

    case: Array
    row: Array
    column: Array

    @classmethod
    def everywhere(cls, cases: int, rows: int, columns: int) -> Self:
        return cls(*np.indices((cases, rows, columns), sparse=True))

    @classmethod
    def numbered(cls, numbers: Array, rows: int, columns: int) -> Self:
        """From positions in a row-major [case, row, column]."""
        case, place = np.divmod(numbers.reshape(-1, 1, 1), rows * columns)
        return cls(case, *np.divmod(place, columns))

    def pick(self, by_position: Array) -> Array:
        """From a [row, column] table, the entries that go with sums at these windows."""
        found: Array = by_position[self.row, self.column][:, None]
        return found


def address(size: tuple[int, int], repeats_edge: bool, rows: Array, columns: Array) -> Array:
    near_rows = np.minimum(np.maximum(rows, 0), size[0] - 1)
    near_columns = np.minimum(np.maximum(columns, 0), size[1] - 1)
    is_read = repeats_edge | ((rows == near_rows) & (columns == near_columns))
    return np.where(is_read, near_rows * size[1] + near_columns, PADDING)


@dataclass(frozen=True, eq=False)
class Feed:
    rows: Array  # [output row, i]
    columns: Array  # [output column, j]
    address: Address
    pad: int  # what padding reads as
    idle: int  # a value that has no effect on the result
    rearrange: Callable[[Array], Array] | None = None  # of the first input's maps
    dropped: Array | None = None  # [channel, i, j]: the cells that read as `idle`

    @property
    def outputs(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def reads_as(self, other: "Feed") -> bool:
        """Whether the two differ in nothing but `dropped`."""
        keys = ("rows", "columns", "address", "rearrange")
        return self.pad == other.pad and all(getattr(self, k) is getattr(other, k) for k in keys)

    def places(self, at: Positions) -> Array:
        """[i, j, A, B, C]: where in a flattened map each cell is."""
        rows, columns = self.rows.T[:, at.row], self.columns.T[:, at.column]
        return self.address(rows[:, None], columns[None])

    def cells(self, inputs: Sequence[Array], at: Positions) -> list[Array]:
        if self.rearrange:
            inputs = [self.rearrange(inputs[0]), *inputs[1:]]
        places, found = self.places(at), []
        for x in inputs:
            cells = x.reshape(*x.shape[:2], -1).swapaxes(0, 1)[:, at.case, places]
            if places.min() == PADDING:
                cells = np.where(places == PADDING, np.array(self.pad, cells.dtype), cells)
            found.append(cells)
        return self.dropping(found)

    def dropping(self, cells: list[Array]) -> list[Array]:
        if self.dropped is None:
            return cells
        idle = np.array(self.idle, cells[0].dtype)
        return [np.where(self.dropped[..., None, None, None], idle, cells[0])]


class Partials(NamedTuple):
    """The products of this many input channels are summed and cast before they go on."""

    cast: Cast
    channels: int


@dataclass(frozen=True, eq=False)
class Core:
    op: Primitive | None  # None passes a single value on
    sources: tuple[MapSpec, ...]
    reads: NumberType | None = None  # the first input's low bits are taken as this type
    carry: Carry | None = None
    partials: Partials | None = None

    @cached_property
    def _stage(self) -> Stage:
        sources = [Bounds.of(source) for source in self.sources]
        return prepare(self.op, sources) if self.op else Stage(lambda x: x, sources[0])

    @property
    def bounds(self) -> Bounds:
        return self._stage.bounds

    @property
    def is_linear(self) -> bool:
        return not isinstance(self._stage.run, Mac) or self._stage.run.bounds.linear

    def sums(self, cells: Sequence[Array], at: Positions) -> Array:
        op, run, x = self.op, self._stage.run, cells[0]
        x = cast.wrap(x, self.reads) if self.reads else x
        if isinstance(run, Mac):
            return self._in_parts(run, self.partials, x) if self.partials else run.over(x)
        if isinstance(op, WindowMax):
            largest: Array = x.max(axis=(1, 2)).swapaxes(0, 1)
            return cast.wrap(largest, op.source.type) if self.reads else largest
        if isinstance(op, FloatAverage):
            return floats.average(replace(op, counts=at.pick(op.counts)), x.astype(np.float32))
        if isinstance(op, Permute):
            flat = run(np.moveaxis(x, (0, 1, 2), (3, 4, 5)).reshape(-1, *op.source.shape))
            return np.moveaxis(flat.reshape(*x.shape[3:], -1), 3, 1)
        return run(*(values[:, 0, 0].swapaxes(0, 1) for values in (x, *cells[1:])))

    def _in_parts(self, whole: Mac, partials: Partials, cells: Array) -> Array:
        """Each run of channels becomes a group of its own, so that one pass gives all the parts."""
        op, (filters, channels, *kernel) = whole.op, whole.op.weights.shape
        runs = channels // partials.channels
        weights = op.weights.reshape(op.groups, -1, runs, partials.channels, *kernel).swapaxes(1, 2)
        weights = weights.reshape(filters * runs, -1, *kernel)
        taps = Order.plain(TAP_AXES, weights.shape[1:])
        parts = replace(op, weights=weights, groups=op.groups * runs, taps=taps, unrolled=0)
        sums = Mac(replace(parts, bias=None, accumulator=None)).over(cells)
        dtype = carrier(
            runs << max(whole.bounds.safe_bits, whole.bounds.terms.range.signed_bits) + 2
        )
        sums = sums.astype(dtype) << op.fraction - op.term_fraction
        sums = cast.overflow_rule(partials.cast, dtype, "")(sums)
        sums = sums.reshape(len(sums), op.groups, runs, -1, *sums.shape[2:]).sum(2, dtype)
        bias = whole.bounds.bias.low.astype(dtype)
        total: Array = sums.reshape(len(sums), filters, *sums.shape[3:]) + bias
        return total


@dataclass(frozen=True, eq=False)
class Back:
    stage: Rescale | None
    output: NumberType
    table: Array | None = None
    sum_type: NumberType | None = None  # the sum's low bits are taken as this type
    addend: int = 0  # joins the sum just before that
    lift: int = 0  # added to negative values after rounding, as a logical shift does
    stuck: tuple[int, int] | None = None  # a bit, and its value

    def at(self, positions: Positions) -> "Back":
        """For sums at these windows."""
        stage = self.stage
        if stage is None or stage.divisor is None:
            return self
        return replace(self, stage=replace(stage, divisor=positions.pick(stage.divisor)))

    def outputs(self, sums: Array, fraction: int) -> Array:
        return self.ready(Range.of(sums), fraction)(sums)

    def ready(self, sums: Range, fraction: int) -> "ReadyBack":
        return ReadyBack(self, sums, fraction)


def with_bit(type: NumberType, bit: int, value: int, words: Array) -> Array:
    wide = words.astype(carrier(2 << type.bits))
    return cast.wrap(wide | 1 << bit if value else wide & ~(1 << bit), type).astype(type.dtype)


class ReadyBack:
    """A Back, prepared for sums in a known range."""

    def __init__(self, back: Back, sums: Range, fraction: int) -> None:
        self.back, self._size, stage = back, sums.magnitude, back.stage
        sums = back.sum_type.range if back.sum_type else sums
        self._first = self._second = (
            Rescaler(stage, Bounds.between(sums, fraction)) if stage else None
        )
        if stage and back.lift:
            rest = Rescale(stage.cast, 0, bias=stage.bias, zero_point=stage.zero_point)
            rest = replace(rest, relu=stage.relu, clamp=stage.clamp)
            size = (sums.moved(-stage.subtract).magnitude + 1) * max(stage.factor(fraction)[0].flat)
            self._lifted = carrier(size + 2 * back.lift)
            wide = Bounds.between(Range(-size, size + back.lift), stage.cast.type.fraction)
            self._second = Rescaler(rest, wide)

    def rounded(self, sums: Array) -> Array:
        if self.back.addend:
            sums = (
                sums.astype(np.promote_types(carrier(self._size + self.back.addend), sums.dtype))
                + self.back.addend
            )
        sums = cast.wrap(sums, self.back.sum_type) if self.back.sum_type else sums
        return self._first.round(sums) if self._first else sums

    def __call__(self, sums: Array) -> Array:
        back, values = self.back, self.rounded(sums)
        if self._second and back.lift:
            values = values.astype(np.promote_types(values.dtype, self._lifted))
            values = self._second(np.where(values < 0, values + back.lift, values))
        elif self._second:
            values = self._second.finish(values)
        if back.table is not None:
            values = back.table.take(values.astype(np.intp) & len(back.table) - 1)
        if back.stuck:
            values = with_bit(back.output, *back.stuck, values)
        return values.astype(back.output.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Datapath:
    feed: Feed
    core: Core
    back: Back

    @classmethod
    def of(cls, layer: Layer[Any]) -> Self:
        program = [_lenient(op) for op in layer.program]
        stage = next((op for op in program if isinstance(op, Rescale)), None)
        table = next((op.table for op in program if isinstance(op, Lookup)), None)
        op = None if program[0] is stage else program[0]
        size, idle = layer.source.shape[1:], layer.source.zero_point
        window, pad = Window.over(size, (1, 1)), None
        if isinstance(op, Permute) or (isinstance(op, WindowMac) and op.source.shape[1:] != size):
            window = Window.over(size, size)  # it reads the whole map
        elif isinstance(op, WindowMac | WindowMax | FloatAverage):
            window = op.window
        if isinstance(op, WindowMac):
            idle, pad = op.source.zero_point, op.pad
        elif isinstance(op, WindowMax):
            idle = op.source.type.range.low
        repeats_edge = isinstance(op, WindowMac) and op.pad is None
        reads = window.rows.reads(), window.columns.reads()
        feed = Feed(
            *reads, partial(address, size, repeats_edge), idle if pad is None else pad, idle
        )
        return cls(feed, Core(op, layer.sources), Back(stage, layer.output.type, table))

    def with_feed(self, **changes: Any) -> "Datapath":
        return replace(self, feed=replace(self.feed, **changes))

    def with_core(self, **changes: Any) -> "Datapath":
        return replace(self, core=replace(self.core, **changes))

    def with_op(self, **changes: Any) -> "Datapath":
        assert self.core.op
        return self.with_core(op=replace(self.core.op, **changes))

    def with_back(self, **changes: Any) -> "Datapath":
        return replace(self, back=replace(self.back, **changes))

    def with_stage(self, **changes: Any) -> "Datapath":
        return self.with_back(stage=replace(self.stage, **changes))

    @property
    def mac(self) -> WindowMac:
        assert isinstance(self.core.op, WindowMac)
        return self.core.op

    @property
    def stage(self) -> Rescale:
        assert self.back.stage
        return self.back.stage

    def whole_sums(self, inputs: Sequence[Array], held: Held | None = None) -> Array:
        """`held` takes an uncleared accumulator from one batch to the next."""
        at, core = self.everywhere(inputs), self.core
        cells = self.feed.cells(inputs, at)
        if core.carry is None:
            return core.sums(cells, at)
        assert isinstance(core.op, WindowMac | WindowMax)
        return core.carry.sums(
            core.op, lambda op: replace(core, op=op).sums(cells, at), {} if held is None else held
        )

    def run(self, inputs: Sequence[Array], held: Held | None = None) -> Array:
        """The outputs of whole cases."""
        back = self.back.at(self.everywhere(inputs))
        return back.outputs(self.whole_sums(inputs, held), self.core.bounds.fraction)

    def everywhere(self, inputs: Sequence[Array]) -> Positions:
        return Positions.everywhere(len(inputs[0]), *self.feed.outputs)


def _lenient(op: Primitive) -> Primitive:
    """Hardware cannot stop at an overflow, so "error" saturates here."""

    def rule(old: Cast) -> Cast:
        return replace(old, overflow=Overflow.SATURATE) if old.overflow is Overflow.ERROR else old

    def softened(item: Any) -> Any:
        if isinstance(item, Cast):
            return rule(item)
        return tuple(map(_lenient, item)) if isinstance(item, tuple) else item

    keys = [key for key in ("cast", "product", "accumulator", "terms") if hasattr(op, key)]
    return replace(op, **{key: softened(getattr(op, key)) for key in keys})
