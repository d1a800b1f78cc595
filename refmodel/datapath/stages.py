"""The stages that add, limit or choose. Others are in `scale.py` and `tables.py`."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import gcd

import numpy as np

from refmodel.datapath import casts
from refmodel.datapath.bounds import Bounds, carrier, per_channel
from refmodel.datapath.scale import Scale
from refmodel.datapath.stage import Chain, Parameter, Pass, Stage, Stages, to
from refmodel.fixed import Array, Cast, NumberType, Overflow, Range, Rounding, RoundingRule


@dataclass(frozen=True, eq=False)
class Offset(Stage):
    """Adds an amount, or subtracts it. The result has the finer of the two binary points."""

    amount: Parameter
    subtracts: bool = False

    def lifts(self, fraction: int) -> tuple[int, int]:
        """How far left the value and the amount move, to line up."""
        finer = 0 if self.amount.fraction is None else self.amount.point - fraction
        return max(finer, 0), max(-finer, 0)

    def bounds(self, source: Bounds) -> Bounds:
        lift, amount_lift = self.lifts(source.fraction)
        low, high, _ = self.amount.bounds
        if self.subtracts:
            low, high = -high, -low
        added = Bounds(low << amount_lift, high << amount_lift, 0)
        return source.at(source.fraction + lift).plus(added)

    def is_idle(self, source: Bounds) -> bool:
        return self.amount.bounds.range == (0, 0) and not self.lifts(source.fraction)[0]

    def passes(self, source: Bounds) -> list[Pass]:
        lift, amount_lift = self.lifts(source.fraction)
        added = self.amount.array.astype(object) << amount_lift
        dtype = carrier((source.range.magnitude + 1 << lift) + int(abs(added).max()))
        added = (-added if self.subtracts else added).astype(dtype)
        if lift:
            return [to(dtype), lambda values: (values << lift) + added]
        return [lambda values: np.add(values, added, dtype=dtype, casting="unsafe")]

    def period(self, later: int | None, fraction: int) -> int | None:
        return later and max(later >> self.lifts(fraction)[0], 1)

    def spacing(self, step: int, fraction: int) -> int:
        is_one_number = self.amount.is_fixed and not self.amount.is_positional
        return step << self.lifts(fraction)[0] if is_one_number else 1


@dataclass(frozen=True, eq=False)
class Limit(Stage):
    """Brings integers into a type by an overflow rule. Wrapping reads their low bits as it."""

    type: NumberType
    overflow: Overflow = Overflow.WRAP

    @cached_property
    def cast(self) -> Cast:
        return Cast(self.type, overflow=self.overflow)

    @property
    def wraps(self) -> bool:
        return casts.wraps(self.cast)

    def bounds(self, source: Bounds) -> Bounds:
        return source.overflowed(self.cast)

    def is_idle(self, source: Bounds) -> bool:
        return self.cast.range.covers(source.range)

    @property
    def only_clips(self) -> bool:
        return self.overflow in (Overflow.SATURATE, Overflow.SATURATE_SYMMETRIC)

    def passes(self, source: Bounds) -> list[Pass]:
        dtype = carrier(source.range.magnitude + (1 << self.type.bits))
        return [to(dtype), casts.overflow_rule(self.cast, dtype, self.table or "value")]

    def segments(self, values: Array) -> Array | None:
        if self.cast.saturates:
            return None
        low, high = self.cast.range
        wide = values.astype(carrier(Range.of(values).magnitude + (1 << self.type.bits)))
        if self.overflow is Overflow.ZERO:
            return np.asarray((wide > high).astype(np.int8) - (wide < low))
        return np.asarray(
            wide - low >> self.type.bits if self.wraps else wide >> self.type.bits - 1
        )

    def leaves(self, values: Array, results: Array) -> Array | None:
        return np.asarray(values == results)

    def period(self, later: int | None, fraction: int) -> int | None:
        own = 1 << self.type.bits
        return min(own, later or own) if self.wraps else None

    def spacing(self, step: int, fraction: int) -> int:
        if self.wraps:
            return gcd(step, 1 << self.type.bits)
        return gcd(step, 1 << self.type.bits - 1) if self.overflow is Overflow.KEEP_SIGN else 1

    def boundaries(self, fraction: int) -> list[Array]:
        return [per_channel(self.cast.range.high + 1), per_channel(self.cast.range.low)]


@dataclass(frozen=True, eq=False)
class Clamp(Stage):
    """A ReLU, or a clamp. An end that is None is open."""

    low: int | None
    high: int | None = None

    def kept(self, values: Range) -> Range:
        """The ends, with ones that these values never pass in place of open ones."""
        low = min(values.low, self.high or 0) if self.low is None else self.low
        return Range(low, max(values.high, low) if self.high is None else self.high)

    def bounds(self, source: Bounds) -> Bounds:
        return source.clipped(*self.kept(source.range))

    def is_idle(self, source: Bounds) -> bool:
        return self.kept(source.range).covers(source.range)

    @property
    def only_clips(self) -> bool:
        return True

    def passes(self, source: Bounds) -> list[Pass]:
        return [Chain((self,), source)]

    def leaves(self, values: Array, results: Array) -> Array | None:
        return np.asarray(values == results)

    def boundaries(self, fraction: int) -> list[Array]:
        ends = (None if self.high is None else self.high + 1, self.low)
        return [per_channel(end) for end in ends if end is not None]


@dataclass(frozen=True, eq=False)
class MovePoint(Stage):
    """Takes the same integers to have this many more fraction bits."""

    places: int

    def bounds(self, source: Bounds) -> Bounds:
        return source._replace(fraction=source.fraction + self.places)

    def is_idle(self, source: Bounds) -> bool:
        return self.places == 0

    def passes(self, source: Bounds) -> list[Pass]:
        return []

    def period(self, later: int | None, fraction: int) -> int | None:
        return later

    def spacing(self, step: int, fraction: int) -> int:
        return step


@dataclass(frozen=True, eq=False)
class ForceBit(Stage):
    """One bit of a word of this type is always `value`."""

    type: NumberType
    bit: int
    value: int

    def bounds(self, source: Bounds) -> Bounds:
        if self.is_idle(source):
            return source
        return Bounds.between(self.type.range, source.fraction)

    def is_idle(self, source: Bounds) -> bool:
        low, high = source.low >> self.bit, source.high >> self.bit
        fits = self.type.range.covers(source.range)
        return fits and bool(((low == high) & (low & 1 == self.value)).all())

    def passes(self, source: Bounds) -> list[Pass]:
        dtype = carrier(source.range.magnitude + (2 << self.type.bits))
        mask = 1 << self.bit
        return [
            to(dtype),
            lambda values: values | mask if self.value else values & ~mask,
            casts.overflow_rule(Cast(self.type, overflow=Overflow.WRAP), dtype, ""),
        ]

    def segments(self, values: Array) -> Array | None:
        wide = values.astype(carrier(Range.of(values).magnitude + (1 << self.bit)))
        return np.asarray(wide >> self.bit)

    def leaves(self, values: Array, results: Array) -> Array | None:
        return np.asarray(values == results)

    def ignores_steps(self, step: int, values: Range) -> bool:
        return step % (2 << self.bit) == 0 and self.type.range.covers(values)


@dataclass(frozen=True, eq=False)
class Shifts(Stage):
    """A sum of copies of the value, each shifted right and rounded by itself."""

    places: tuple[int, ...]
    rounding: RoundingRule = Rounding.FLOOR

    @cached_property
    def terms(self) -> list[Scale]:
        return [Scale(rounding=self.rounding, shift=Parameter.of(n)) for n in self.places]

    def bounds(self, source: Bounds) -> Bounds:
        return reduce(Bounds.plus, (term.bounds(source) for term in self.terms))

    def passes(self, source: Bounds) -> list[Pass]:
        chains = [Chain((term,), source) for term in self.terms]
        dtype = carrier(sum(chain.result.range.magnitude for chain in chains))
        return [lambda values: reduce(np.add, (chain(values).astype(dtype) for chain in chains))]

    def segments(self, values: Array) -> Array | None:
        return self.terms[0].segments(values)


@dataclass(frozen=True, eq=False)
class BySign(Stage):
    """Negative values take one way, and the others another. Both end at one binary point."""

    negative: Stages
    positive: Stages = ()

    def chains(self, source: Bounds) -> tuple[Chain, Chain]:
        low, high = source.range
        below, above = source.clipped(min(low, -1), -1), source.clipped(0, max(high, 0))
        return Chain(self.negative, below), Chain(self.positive, above)

    def bounds(self, source: Bounds) -> Bounds:
        below, above = self.chains(source)
        return below.result.joined(above.result)

    def is_idle(self, source: Bounds) -> bool:
        return source.range.low >= 0 and not self.chains(source)[1].acting

    def passes(self, source: Bounds) -> list[Pass]:
        below, above = self.chains(source.overall)
        dtype = carrier(below.result.joined(above.result).range.magnitude)

        def choose(values: Array) -> Array:
            negative = below(np.minimum(values, -1)).astype(dtype, copy=False)
            positive = above(np.maximum(values, 0)).astype(dtype, copy=False)
            return np.where(values < 0, negative, positive)

        return [to(carrier(source.range.magnitude)), choose]

    def segments(self, values: Array) -> Array | None:
        ways = (self.negative, self.positive)
        is_monotonic = all(stage.segments(values) is None for way in ways for stage in way)
        return np.asarray(values < 0) if is_monotonic else values

    def leaves(self, values: Array, results: Array) -> Array | None:
        return None if self.positive else np.asarray(values >= 0)

    def boundaries(self, fraction: int) -> list[Array]:
        return [per_channel(0)]


def cast_stages(cast: Cast, table: str) -> Stages:
    """Round to the type's binary point, then handle overflow."""
    return (
        Scale(cast.type.fraction, cast.rounding, table=table, role="scale"),
        Limit(cast.type, cast.overflow, table=table, role="limit"),
    )


def as_cast(stages: Stages) -> Cast | None:
    """The cast that `cast_stages` made these from, if it did."""
    match stages:
        case (Scale(is_plain=True) as scale, Limit() as limit) if scale.fraction is not None:
            type = replace(limit.type, fraction=scale.fraction)
            return Cast(type, scale.rounding, limit.overflow)
    return None


def last_limits(stages: Stages) -> tuple[int, Range] | None:
    """Where the last run of clamps and limits begins, and the values that pass all of it."""
    is_limiting = [isinstance(stage, Limit | Clamp) for stage in stages]
    if not any(is_limiting):
        return None
    stop = len(stages) - is_limiting[::-1].index(True)
    start = stop - 1
    while start and is_limiting[start - 1]:
        start -= 1
    kept = Range(-1 << 1024, 1 << 1024)
    for stage in stages[start:stop]:
        assert isinstance(stage, Limit | Clamp)
        own = stage.kept(kept) if isinstance(stage, Clamp) else stage.cast.range
        kept = Range(*(min(max(end, own.low), own.high) for end in kept))
    return start, kept


def centring(type: NumberType, zero_point: Parameter | int, table: str) -> Stages:
    """From stored integers to the number of steps that they stand for."""
    if type.is_bipolar:
        return Scale(multiplier=Parameter.of(2)), Offset(Parameter.of(-1))
    if zero_point == 0:
        return ()
    if isinstance(zero_point, int):
        zero_point = Parameter(per_channel(zero_point))
    return (Offset(zero_point, subtracts=True, table=table, role="centre"),)
