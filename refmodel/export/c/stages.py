"""Stages as C statements, for one value."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from refmodel.datapath import (
    QUARTERS,
    BySign,
    Chain,
    Clamp,
    Interpolate,
    Limit,
    MovePoint,
    Offset,
    Parameter,
    Scale,
    Shifts,
    Stage,
    Table,
    Thresholds,
)
from refmodel.datapath.bounds import Bounds
from refmodel.export.c import indices
from refmodel.export.c.indices import At
from refmodel.export.c.program import Memory, NotInCError, Program, address
from refmodel.export.c.values import Value
from refmodel.fixed import SIGNIFICANT_BITS, Array, Cast, Overflow, Range, Rounding


@dataclass(frozen=True)
class Site:
    """Where a value is: its channel, row and column, and the arrays that its layer is given."""

    program: Program
    arguments: Mapping[str, Memory]
    at: At = ("0", "0", "0")

    def moved_to(self, *at: str) -> "Site":
        return replace(self, at=at)

    def constant(self, name: str, values: Array) -> Value:
        return indices.constant(self.program, name, values, self.at)

    def read(self, parameter: Parameter, role: str) -> Value:
        """Of a parameter that has as many axes as `at`."""
        name, values = parameter.name or role, parameter.values
        if parameter.is_fixed:
            return self.constant(name, parameter.array)
        is_given = parameter.varies is not None
        memory = self.arguments[name] if is_given else self.program.rom(name, values)
        stored, is_padding = indices.read(
            self.program, memory, values.shape, parameter.moves, self.at
        )
        if is_padding:
            stored = stored.unless(is_padding, 0)
        return through(parameter.chain, stored, self.moved_to(self.at[0], "0", "0"))


def through(chain: Chain, x: Value, site: Site) -> Value:
    for n in chain.acting:
        stage, source = chain.stages[n], chain.bounds[n]
        result = _applied(stage, x, source, site).within(chain.bounds[n + 1].range)
        x = result.named(_name(stage), _remark(stage))
    return x


def _name(stage: Stage) -> str:
    names = {Scale: "scaled", Limit: "limited", Clamp: "clamped", Offset: "offset"}
    return names.get(type(stage), "value")


def _remark(stage: Stage) -> str:
    what = f"{stage.overflow} to {stage.type}" if isinstance(stage, Limit) else stage.role
    return ": ".join(filter(None, (stage.table, what)))


def _applied(stage: Stage, x: Value, source: Bounds, site: Site) -> Value:
    match stage:
        case Scale():
            return _scaled(stage, x, source.fraction, site)
        case Offset():
            lift, amount_lift = stage.lifts(source.fraction)
            amount = site.read(stage.amount, stage.role or "offset") << amount_lift
            return (x << lift) - amount if stage.subtracts else (x << lift) + amount
        case Limit():
            return limited(x, stage.cast)
        case Clamp():
            return x.clipped(stage.kept(x.range))
        case MovePoint():
            return x
        case Table():
            entries = _fixed(stage.entries)
            index = (x - stage.first).low_bits(len(entries).bit_length() - 1)
            return Value.at(x.program, x.program.rom("table", entries), index.code_in(32))
        case Interpolate():
            return _interpolated(stage, x)
        case Thresholds():
            return _counted(stage, x, source.fraction, site)
        case Shifts():
            x = x.named("x")
            terms = [_scaled(term, x, source.fraction, site) for term in stage.terms]
            return reduce(Value.__add__, terms)
        case BySign():
            return _by_sign(stage, x, source, site)
    raise NotInCError(f"stage {type(stage).__name__}")


def _fixed(parameter: Parameter) -> Array:
    if not parameter.is_fixed:
        raise NotInCError(f"{parameter.name} that is given at run time")
    return parameter.array


def limited(x: Value, cast: Cast) -> Value:
    """By the cast's overflow rule."""
    kept, bits = cast.range, cast.type.bits
    if kept.covers(x.range):
        return x
    if cast.overflow in (Overflow.SATURATE, Overflow.SATURATE_SYMMETRIC):
        return x.clipped(kept)
    if cast.overflow is Overflow.WRAP or (cast.overflow is Overflow.KEEP_SIGN and kept.low == 0):
        return (x - kept.low).low_bits(bits) + kept.low
    x = x.named("x")
    if cast.overflow is Overflow.KEEP_SIGN:
        return x.low_bits(bits - 1) + Value.of(x.program, 0).unless(x.is_below(0), kept.low)
    if cast.overflow is Overflow.ZERO:
        return x.unless(outside(x, kept), 0).within(kept)
    if cast.overflow is Overflow.ERROR:
        x.program.line(f"if ({outside(x, kept)}) return {x.program.status('OVERFLOW')};")
        return x.within(kept)
    raise NotInCError(f"overflow rule {cast.overflow}")


def outside(x: Value, kept: Range) -> str:
    """The test for it. It is empty if the value cannot be outside."""
    tests = []
    if x.range.low < kept.low:
        tests.append(x.is_below(kept.low))
    if x.range.high > kept.high:
        tests.append(x.is_above(kept.high))
    return " || ".join(tests)


def _scaled(stage: Scale, x: Value, fraction: int, site: Site) -> Value:
    factor, first, last = _places(stage, fraction, site)
    precision = SIGNIFICANT_BITS.get(stage.scaling)
    if precision:
        x = x.in_float(precision)
    if stage.multiplier:
        x = x * site.read(stage.multiplier, "multiplier")
    if precision:
        x = x.in_float(precision)
    x = x * factor
    if stage.divisor:
        divisor = site.read(stage.divisor, "divisor")
        if divisor.number and divisor.number.bit_count() == 1:
            last = last + (divisor.number.bit_length() - 1)
        else:
            x, last = (x << QUARTERS).over(divisor), last + QUARTERS
    return x.rounded(first, stage.first_rounding).rounded(last, stage.rounding)


def _places(stage: Scale, fraction: int, site: Site) -> tuple[Value, Value, Value]:
    """The power of two that multiplies, and the bits that the two roundings drop."""
    shifts = None
    if stage.shift and not stage.shift.is_fixed:  # they are listed for each value it may have
        low, high = stage.shift.bounds.range
        shifts = np.arange(low, high + 1).astype(object)
    lift, first, last = stage.places(fraction, shifts)
    if stage.shift and shifts is not None:
        site = site.moved_to((site.read(stage.shift, "shift") - shifts[0]).code_in(32))
    return (
        site.constant("factor", 1 << lift.astype(object)),
        site.constant("first_shift", first),
        site.constant("shift", last),
    )


def _interpolated(stage: Interpolate, x: Value) -> Value:
    program, entries = x.program, _fixed(stage.entries)
    table, steps = program.rom("table", entries), (x - stage.first).named("steps")
    spans = len(entries) - 1
    whole = steps.rounded(stage.bits, Rounding.FLOOR)
    if not Range(0, spans - 1).covers(whole.range):
        if spans.bit_count() > 1:
            raise NotInCError(f"table of {len(entries)} entries whose index passes its ends")
        whole = whole.low_bits(spans.bit_length() - 1)
    index = whole.named("index")
    base = Value.at(program, table, index.code)
    slope = Value.at(program, table, (index + 1).code) - base
    return base + (slope * steps.low_bits(stage.bits)).rounded(stage.bits, stage.rounding)


def _counted(stage: Thresholds, x: Value, fraction: int, site: Site) -> Value:
    _fixed(stage.thresholds)
    program, x = x.program, x.named("x")
    rows = np.sort(stage.lined_up(fraction).clip(x.range.low, x.range.high + 1))
    table, count = program.rom("thresholds", rows), rows.shape[1]
    counts = Range(0, count)
    reached = Value.of(program, 0).variable("reached", counts, "thresholds, found by halving")
    missed = Value.of(program, count).variable("missed", counts)
    with program.block(f"while ({reached.is_below(missed)})"):
        middle = (reached + missed).rounded(1, Rounding.FLOOR).named("middle")
        index = address((site.at[0], count if len(rows) > 1 else 0), (middle.code, 1))
        with program.block(f"if ({x.reaches(Value.at(program, table, index))})"):
            reached.assign(middle + 1)
        with program.block("else"):
            missed.assign(middle)
    return reached


def _by_sign(stage: BySign, x: Value, source: Bounds, site: Site) -> Value:
    program, x = x.program, x.named("x")
    below, above = stage.chains(source)
    if x.range.high < 0 or x.range.low >= 0:
        return through(below if x.range.high < 0 else above, x, site)
    result = Value.of(program, 0).variable("value", stage.bounds(source).range, _remark(stage))
    for head, chain in ((f"if ({x.is_below(0)})", below), ("else", above)):
        with program.block(head):
            result.assign(through(chain, x.within(chain.bounds[0].range), site))
    return result
