"""A row of stages as a function of its input, and its simplest form."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refmodel.datapath import (
    Bounds,
    BySign,
    Chain,
    Limit,
    Offset,
    Parameter,
    Positions,
    Scale,
    Stage,
    Stages,
)
from refmodel.datapath.parts import Part, Rewriter
from refmodel.fixed import SIGNIFICANT_BITS, Array, Rounding, Scaling


class Point(NamedTuple):
    """One stage, at some inputs."""

    values: Array
    results: Array
    segments: Array | None


class Transfer:
    """Stages with fixed constants, applied one at a time."""

    def __init__(self, stages: Stages, source: Bounds) -> None:
        self.stages, self.bounds = stages, Chain(stages, source).bounds
        self._each = [Chain((stage,), b) for stage, b in zip(stages, self.bounds, strict=False)]

    def points(self, values: Array) -> list[Point]:
        found = []
        for stage, chain in zip(self.stages, self._each, strict=True):
            found.append(Point(values, chain(values), stage.segments(values)))
            values = found[-1].results
        return found

    def flat_values(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Whether the result is constant from each `low` to its `high`, and what it is there."""
        is_flat, is_monotonic, result = low == high, np.array(True), low
        for a, b in zip(self.points(low), self.points(high), strict=True):
            if a.segments is not None:
                is_monotonic = is_monotonic & (a.segments == b.segments)
            is_flat, result = is_flat | (is_monotonic & (a.results == b.results)), a.results
        return is_flat, result


def is_fixed(stages: Stages) -> bool:
    return all(parameter.varies is None for stage in stages for parameter in stage.parameters)


def is_uniform(stages: Stages) -> bool:
    """Whether all constants are the same for every case and position."""
    parameters = (parameter for stage in stages for parameter in stage.parameters)
    return not any(each.varies is not None or each.is_positional for each in parameters)


def flat_values(stages: Stages, source: Bounds) -> tuple[Array, Array]:
    """For each channel: whether the result ignores the input, and what it then is."""
    if not is_fixed(stages):
        result = Chain(stages, source).result
        return (result.low == result.high)[None], result.low[None]
    return Transfer(stages, source.overall).flat_values(source.low[None], source.high[None])


def at_position(at: Positions) -> Rewriter:
    """Takes constants that differ within a channel at one position."""

    def picked(part: Part) -> Part:
        if isinstance(part, Parameter) and part.is_positional and part.is_fixed:
            return Parameter(at.pick(part.array[None])[0].astype(object), fraction=part.fraction)
        return part

    return Rewriter(picked)


def hidden_period(stages: Stages, fraction: int) -> int | None:
    """A power of two whose multiples, added to the input, are lost where a later stage wraps."""
    return _periods(stages, fraction)[0]


def _periods(stages: Stages, fraction: int) -> list[int | None]:
    """For each stage and those after it, and then None."""
    zero = np.zeros((1, 1, 1), object)
    fractions = [bounds.fraction for bounds in Chain(stages, Bounds(zero, zero, fraction)).bounds]
    found: list[int | None] = [None]
    for stage, point in zip(stages[::-1], fractions[-2::-1], strict=True):
        found.append(stage.period(found[-1], point))
    return found[::-1]


def simplest(stages: Stages, source: Bounds) -> Stages:
    """The same function, without wraps that a later one hides, and without idle stages."""
    periods, kept = _periods(stages, source.fraction), []
    for stage, later in zip(stages, periods[1:], strict=True):
        is_hidden = (
            isinstance(stage, Limit) and stage.wraps and later and 2**stage.type.bits % later == 0
        )
        if not is_hidden:
            kept.append(stage)
    chain = Chain(tuple(kept), source)
    return tuple(_plainest(chain.stages[n], chain.bounds[n].fraction) for n in chain.acting)


def _plainest(stage: Stage, fraction: int) -> Stage:
    """With one spelling for the modes of a rounding that drops nothing."""
    if isinstance(stage, BySign):
        ways = (
            [_plainest(each, fraction) for each in way[:1]]
            for way in (stage.negative, stage.positive)
        )
        return replace(
            stage,
            negative=(*next(ways), *stage.negative[1:]),
            positive=(*next(ways), *stage.positive[1:]),
        )
    if (
        isinstance(stage, Scale)
        and stage.scaling not in SIGNIFICANT_BITS
        and not stage.can_round(fraction)
    ):
        return replace(
            stage, scaling=Scaling.ONCE, rounding=Rounding.FLOOR, first_rounding=Rounding.FLOOR
        )
    return stage


def with_offsets_late(stages: Stages, source: Bounds) -> Stages:
    """For one channel: a constant that passes a Scale unrounded is added after it, and constants
    that meet are added as one."""
    found: list[Stage] = []
    pending, chain = 0, Chain(stages, source)
    for stage, given in zip(stages, chain.bounds, strict=False):
        if (
            isinstance(stage, Offset)
            and is_uniform((stage,))
            and not stage.lifts(given.fraction)[0]
        ):
            amount = stage.amount.array.item() << stage.lifts(given.fraction)[1]
            pending += -amount if stage.subtracts else amount
            continue
        if pending and isinstance(stage, Scale) and _commutes(stage, given.fraction, pending):
            times, over = (each.item() for each in stage.factor(given.fraction))
            found, pending = [*found, stage], pending * times // over
            continue
        found += [*_adding(pending), stage]
        pending = 0
    return (*found, *_adding(pending))


def _commutes(scale: Scale, fraction: int, amount: int) -> bool:
    if scale.scaling is not Scaling.ONCE or not is_uniform((scale,)):
        return False
    times, over = (each.item() for each in scale.factor(fraction))
    is_exact = times % over == 0 and isinstance(scale.rounding, Rounding)
    return bool(amount * times % over == 0 and (is_exact or scale.rounding.is_blind))


def _adding(amount: int) -> list[Offset]:
    return [Offset(Parameter.of(amount), role="constants")] if amount else []
