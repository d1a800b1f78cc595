"""The loop nest and its adders, which convolution, dense and pooling layers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from math import prod
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StrictInt

from refmodel import exact, limits
from refmodel.datapath import Level, Spill, cast_stages
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step
from refmodel.fixed import Cast, NumberType
from refmodel.layers.finish import FinishFields, Series, StageList
from refmodel.layers.loaded import Loaded
from refmodel.layers.output import Tensors
from refmodel.layers.schema import AnyCase, CastFields
from refmodel.order import LOOP_AXES, OUTPUT_AXES, TAP_AXES, Order, Term, parse_terms
from refmodel.shapes import Window

Tap = tuple[int, ...]
"""channel, i, j"""

END_OF_PASS = "end of pass"


class WidthFields(CastFields):
    ALTERNATIVES = (("bits", "type"),)

    bits: Annotated[StrictInt, Field(ge=1, le=limits.SUM_BITS)] | None = None

    def resolve(self, name: str, exact_fraction: int) -> Cast:
        if self.bits is None and self.type is None:
            raise InputError(f"{name} has no width, so its modes do nothing; add bits or type")
        return self.cast(NumberType(True, self.bits or 1, exact_fraction))


class LevelFields(WidthFields):
    loops: str
    adder: Annotated[Literal["chain", "tree"], AnyCase] = "chain"
    cast_at: Annotated[Literal["each", "end"], AnyCase] = "each"
    stages: StageList | None = None


class SpillFields(WidthFields):
    loop: str


class LoopFields(FinishFields):
    loop_order: str = ",".join(LOOP_AXES)
    unroll: str | None = None
    levels: Annotated[tuple[LevelFields, ...], Field(max_length=limits.LEVELS)] | None = None
    accumulator: WidthFields | None = None
    spill: SpillFields | None = None


def loop_nest(fields: LoopFields, filters: int, channels: int, window: Window) -> Order:
    rows, columns = window.rows, window.columns
    padded = (rows.before + rows.size + rows.past_end) * (
        columns.before + columns.size + columns.past_end
    )
    taps = channels * prod(window.kernel)
    limits.require("one padded map's size", padded, limits.TENSOR_ELEMENTS, "pad it less")
    limits.require("the kernel's area", prod(window.kernel), limits.KERNEL_CELLS, "shrink it")
    limits.require("the number of products an output", taps, limits.WINDOW_TAPS, "split it")
    outputs = filters * prod(window.outputs)
    limits.require("its output's size", outputs, limits.TENSOR_ELEMENTS, "tile it")
    with located("loop_order"):
        shape = (filters, *window.outputs, channels, *window.kernel)
        return Order.parse(fields.loop_order, LOOP_AXES, shape)


def outer_loops(nest: Order, text: str) -> int:
    """How many tap loops there are, from the outermost down to the one that `text` names."""
    taps, named = nest.only(TAP_AXES).terms, parse_terms(text, LOOP_AXES)
    if len(named) != 1 or named[0] not in taps:
        choices = ", ".join(map(str, taps))
        raise InputError(f"{text!r} is not one of the loops that a sum runs over: {choices}")
    return taps.index(named[0]) + 1


class InnerSum(NamedTuple):
    """One entry of `levels`, or the exact adder tree of `unroll`."""

    table: str
    loops: tuple[Term, ...]
    is_tree: bool
    each: Cast | None
    end: Cast | None
    series: Series

    def lowered(self) -> Level:
        each = cast_stages(self.each, self.table) if self.each else ()
        end = cast_stages(self.end, self.table) if self.end else ()
        return Level(len(self.loops), each, self.is_tree, (*end, *self.series.stages))


@dataclass(frozen=True)
class Adders:
    """Everything between the terms of a sum and its finished value."""

    nest: Order
    term_fraction: int
    levels: tuple[InnerSum, ...]
    accumulator: Cast | None
    fraction: int
    """The accumulator's binary point."""
    spill: Cast | None
    spill_loops: int
    watched_loops: int = 0
    """The literal model shows the accumulator after each pass of this many outer tap loops."""

    @classmethod
    def resolve(
        cls,
        fields: LoopFields,
        nest: Order,
        loaded: Loaded,
        term_fraction: int,
        bias_fraction: int | None = None,
    ) -> Self:
        left, fraction, levels = list(nest.only(TAP_AXES).terms), term_fraction, []
        if fields.unroll:
            with located("unroll"):
                loops = _innermost(fields.unroll, nest, left)
            levels.append(InnerSum("unroll", loops, False, None, None, Series((), fraction)))
        for number, level in enumerate(fields.levels or (), 1):
            table = f"levels.{number}"
            with located(table):
                loops = _innermost(level.loops, nest, left)
                cast = level.resolve("it", fraction) if level.bits or level.type else None
            point = cast.type.fraction if cast else fraction
            series = Series.resolve(("levels", number), level.stages, loaded, nest.shape[0], point)
            each, end = (cast, None) if level.cast_at == "each" else (None, cast)
            levels.append(InnerSum(table, loops, level.adder == "tree", each, end, series))
            fraction = series.fraction
        if fields.levels:
            slots = nest.only(TAP_AXES).slots
            limits.require("the number of tap slots", slots, 2 * limits.WINDOW_TAPS, "tile less")

        fraction = fraction if bias_fraction is None else max(fraction, bias_fraction)
        rule = fields.accumulator.resolve("accumulator", fraction) if fields.accumulator else None
        fraction, spill, spill_loops = rule.type.fraction if rule else fraction, None, 0
        if fields.spill:
            with located("spill"):
                spill, spill_loops = (
                    fields.spill.resolve("it", fraction),
                    outer_loops(nest, fields.spill.loop),
                )
                if spill_loops > len(left):
                    raise InputError(
                        f"{fields.spill.loop} is inside the accumulator's step; "
                        "name a loop outside unroll and levels"
                    )
                if spill.type.fraction > fraction:
                    raise InputError(
                        f"{spill.type} is finer than the accumulator; "
                        f"give it at most {fraction} fraction bits"
                    )
        return cls(nest, term_fraction, tuple(levels), rule, fraction, spill, spill_loops)

    def lowered(self) -> dict[str, Any]:
        """The fields of a Reduce that say how it adds."""
        each = cast_stages(self.accumulator, "accumulator") if self.accumulator else ()
        spill = Spill(self.spill_loops, cast_stages(self.spill, "spill")) if self.spill else None
        return {
            "taps": self.nest.only(TAP_AXES),
            "outputs": self.nest.only(OUTPUT_AXES),
            "levels": tuple(level.lowered() for level in self.levels),
            "accumulator": Level(each=each),
            "spill": spill,
        }

    # The literal model

    @cached_property
    def _taps(self) -> Order:
        taps = self.nest.only(TAP_AXES)
        return taps if any(level.table != "unroll" for level in self.levels) else taps.trimmed()

    @cached_property
    def steps(self) -> list[tuple[tuple[int, ...], dict[tuple[int, ...], Tap]]]:
        """For each step of the accumulator, its counters, and the tap at each inner counter."""
        outer = len(self._taps.terms) - sum(len(level.loops) for level in self.levels)
        runs = groupby(self._taps.walk(), key=lambda slot: slot[0][:outer])
        return [(step, {at[outer:]: tap for at, tap in slots}) for step, slots in runs]

    def add_bias(self, total: int, bias: Read, bias_fraction: int) -> exact.Steps:
        step = Step("add bias", 0, self.fraction, (bias,))
        return _add(total, bias.value, bias_fraction, self.accumulator, step)

    def add_terms(
        self, tensors: Tensors, depth: int, total: int, term: Callable[..., exact.Steps]
    ) -> exact.Steps:
        """acc = cast(acc + what the inner levels give), for each step in turn."""
        fraction = self.levels[-1].series.fraction if self.levels else self.term_fraction
        accumulate, last_pass = Step("accumulate", 0, self.fraction), None
        lasts = {counters[: self.watched_loops]: counters for counters, _ in self.steps}
        passes = {counters: number for number, counters in enumerate(lasts.values())}
        for counters, taps in self.steps:
            if self.spill and last_pass not in (None, counters[: self.spill_loops]):
                stored = yield from exact.cast(total, self.fraction, self.spill)
                total = stored << self.fraction - self.spill.type.fraction
                yield Step("spill and read back", total, self.fraction)
            last_pass = counters[: self.spill_loops]

            def slot(at: tuple[int, ...], taps: dict[tuple[int, ...], Tap] = taps) -> exact.Steps:
                return (yield from term(*taps[at])) if at in taps else 0

            given = yield from self._inner(tensors, depth, slot, self.levels, ())
            total = yield from _add(total, given, fraction, self.accumulator, accumulate)
            if self.watched_loops and counters in passes:
                yield Step(f"{END_OF_PASS} {passes[counters]}", total, self.fraction)
        return total

    def _inner(
        self,
        tensors: Tensors,
        depth: int,
        slot: Callable[[tuple[int, ...]], exact.Steps],
        levels: Sequence[InnerSum],
        at: tuple[int, ...],
    ) -> exact.Steps:
        """The result of the last of `levels`, where the loops outside it stand at `at`."""
        if not levels:
            return (yield from slot(at))
        *inside, level = levels
        fraction = inside[-1].series.fraction if inside else self.term_fraction
        point = level.each.type.fraction if level.each else fraction
        first = len(self._taps.terms) - sum(len(each.loops) for each in levels)
        add = Step(f"add over {','.join(map(str, level.loops))}", 0, point)
        total, leaves = 0, []
        for counters in product(*map(range, self._taps.extents[first : first + len(level.loops)])):
            value = yield from self._inner(tensors, depth, slot, inside, at + counters)
            if level.each is None:
                total += value
            elif level.is_tree:
                leaves.append(value)
            else:
                total = yield from _add(total, value, fraction, level.each, add)
        if level.each and level.is_tree:
            total = yield from _add_in_pairs(leaves, fraction, level.each, add)
        if level.end:
            yield add._replace(value=total)
            total = yield from exact.cast(total, point, level.end)
        return (yield from level.series.steps(tensors, total, depth))


def _add(total: int, term: int, term_fraction: int, cast: Cast | None, step: Step) -> exact.Steps:
    """cast(total + term), where `total` and `step` have the adder's binary point."""
    dropped = term_fraction - step.fraction
    value = total + exact.scaled(term, -dropped)
    yield Step(step.what, value, step.fraction, step.reads)
    if cast is None:
        return int(value)
    rounded = yield from exact.rounding(value, step.fraction, cast.rounding, dropped)
    return (yield from exact.overflow(rounded, cast))


def _add_in_pairs(values: list[int], fraction: int, cast: Cast, step: Step) -> exact.Steps:
    while len(values) < 2 or len(values).bit_count() > 1:
        values.append(0)
    while len(values) > 1:
        sums = []
        for left, right in zip(values[0::2], values[1::2], strict=True):
            sums.append((yield from _add(0, left + right, fraction, cast, step)))
        values, fraction = sums, cast.type.fraction
    return values[0]


def _innermost(text: str, nest: Order, left: list[Term]) -> tuple[Term, ...]:
    """Takes the tap loops that `text` names off the end of those that are `left`."""
    named = parse_terms(text, LOOP_AXES)
    wanted = {term for term in named if term.axis in TAP_AXES}
    taken = tuple(left[len(left) - len(wanted) :]) if len(wanted) <= len(left) else ()
    if set(named) - set(nest.terms) or wanted != set(taken):
        raise InputError(
            f"{text!r} are not the innermost loops of {str(nest)!r} that are still free; "
            "name those, or move these to the end of loop_order"
        )
    del left[len(left) - len(taken) :]
    return taken
