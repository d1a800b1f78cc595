"""A back end as a function of its sum, and an exact search for sums at which two of them differ.

The search splits the range of sums, and drops each piece on which both functions are constant or
provably the same. Running out of pieces is a proof; running out of patience is not.
"""

from dataclasses import replace
from fractions import Fraction
from math import gcd
from typing import NamedTuple

import numpy as np

from refmodel import exact
from refmodel.faults.datapath import Back
from refmodel.fixed import Array, Overflow, Range, Rounding, Scaling
from refmodel.primitives import Rescale
from refmodel.ranges import carrier

_WAYS = 8
_PIECES_AT_ONCE = 2048
_PATIENCE = 3_000_000  # sums tried
_QUARTERS = (1, 2, 3)  # what a rounding drops: less than half a step, half, more


class Lattice(NamedTuple):
    """low, low + step, ..., high: all the sums that can occur, and maybe others."""

    low: int
    high: int
    step: int


def dropped_quarters(start: int, step: int, unit: int) -> list[int]:
    """Which kinds of remainder (start + k * step) / unit can have."""
    spacing = gcd(step, unit)
    least, most = start % spacing or spacing, unit - spacing + start % spacing
    has_tie = unit % 2 == 0 and (unit // 2 - start) % spacing == 0
    possible = (2 * least < unit, has_tie, 2 * most > unit)
    return [quarter for quarter, can in zip(_QUARTERS, possible, strict=True) if can]


def modes_agree(modes: tuple[Rounding, Rounding], negative: bool, quarters: list[int]) -> bool:
    """Whether they round alike all values of one sign that have such remainders."""
    values = (
        Fraction(4 * whole + q, 4) for whole in ((-2, -1) if negative else (0, 1)) for q in quarters
    )
    return all(len({exact.round_to_integer(v, mode) for mode in modes}) == 1 for v in values)


def _only_wraps(stage: Rescale) -> bool:
    """Whether the stage keeps the low bits of each rounded value, whatever the high ones are."""
    cast = stage.cast
    wraps = (Overflow.WRAP,) if cast.type.signed else (Overflow.WRAP, Overflow.KEEP_SIGN)
    return cast.overflow in wraps and not (stage.relu or stage.clamp)


def hidden_period(back: Back, fraction: int) -> int | None:
    """A power of two whose multiples, added to a sum, are lost when the output wraps."""
    stage = back.stage
    if stage is None or back.lift or stage.scaling is not Scaling.ONCE or not _only_wraps(stage):
        return None
    divisors = [1] if stage.divisor is None else np.unique(stage.divisor).tolist()
    multiplier, shift = stage.factor(fraction)
    multiplier, unit = np.broadcast_arrays(multiplier, max(divisors) << shift)
    if any(d & d - 1 for d in divisors) or (
        stage.cast.rounding.sees_sign and (multiplier % unit).any()
    ):
        return None
    whole = unit << stage.cast.type.bits
    return int((whole // np.gcd(whole, multiplier)).max())


def simplified(back: Back, fraction: int, sums: Range) -> Back:
    """Without a lift or a wrap that cannot show."""
    if back.stage and _only_wraps(back.stage) and back.lift % (1 << back.stage.cast.type.bits) == 0:
        back = replace(back, lift=0)
    type, period = back.sum_type, hidden_period(back, fraction)
    if type and (type.range.covers(sums) or (period and (1 << type.bits) % period == 0)):
        return replace(back, sum_type=None)
    return back


class Points(NamedTuple):
    """A curve at some sums."""

    output: Array
    segment: Array  # between two sums of one segment, `level` never falls
    level: Array  # the output is a function of this
    unclamped: Array  # neither the activation nor the clamp acted
    in_range: Array  # the overflow rule did not act


class Curve:
    """A Back for sums within `sums`, each with `offset` added."""

    def __init__(self, back: Back, fraction: int, sums: Range, offset: int = 0) -> None:
        self.back, self.fraction, self.offset = back, fraction, offset
        self.ready = back.ready(sums.moved(offset), fraction)
        wrap = 1 << back.sum_type.bits if back.sum_type else 0
        self.dtype = np.promote_types(carrier(2 * (sums.magnitude + abs(offset) + wrap)), np.int64)

    def at(self, sums: Array) -> Points:
        """`sums` is [A, channel, B, C]."""
        back, stage = self.back, self.back.stage
        sums = sums.astype(self.dtype) + self.offset
        rounded, output = self.ready.rounded(sums), self.ready(sums)
        segment = np.zeros(rounded.shape, self.dtype)
        if back.sum_type:
            segment += 2 * ((sums - back.sum_type.range.low) >> back.sum_type.bits)
        if stage is None:
            return Points(output, segment, rounded, segment == 0, segment == 0)
        low, high = stage.cast.range
        added = stage.bias + stage.zero_point
        size = int(abs(rounded).max()) + back.lift + int(abs(added).max()) + max(high, -low)
        dtype = np.promote_types(
            carrier(2 * size + (Range(*stage.clamp).magnitude if stage.clamp else 0)), np.int64
        )
        value = rounded.astype(dtype) + added.astype(dtype)
        if back.lift:
            segment += rounded < 0
            value = np.where(rounded < 0, value + back.lift, value)
        level = np.where(value < stage.zero_point, stage.zero_point, value) if stage.relu else value
        level = level.clip(*stage.clamp) if stage.clamp else level
        unclamped, in_range = level == value, (low <= level) & (level <= high)
        if stage.cast.saturates:
            level = level.clip(low, high)
        elif stage.cast.overflow is Overflow.ZERO:
            level = level.clip(low - 1, high + 1)
        return Points(output, segment, level, unclamped, in_range)

    def is_flat(self, low: Array, high: Array) -> Array:
        """Whether the output is constant from each `low` to its `high`."""
        a, b = self.at(low), self.at(high)
        flat: Array = (a.segment == b.segment) & (a.level == b.level)
        return flat

    def factor(self) -> tuple[int, int, int]:
        """For one channel: the output is about (sum + first) * second / third."""
        stage = self.back.stage
        if stage is None:
            return self.offset, 1, 1
        multiplier, shift = stage.factor(self.fraction)
        divisor = 1 if stage.divisor is None else int(stage.divisor.item())
        return self.offset - stage.subtract, multiplier.item(), divisor << shift.item()


def one_channel(back: Back, channel: int) -> Back:
    stage = back.stage
    if stage is None:
        return back
    keys = ("multiplier", "shift", "bias")
    picked = {key: getattr(stage, key)[channel % len(getattr(stage, key)), None] for key in keys}
    return replace(back, stage=replace(stage, **picked))


class Search:
    """For one channel and one divisor."""

    def __init__(self, model: Curve, faulty: Curve, lattice: Lattice) -> None:
        self._model, self._faulty, self._lattice = model, faulty, lattice
        self._dtype = np.promote_types(model.dtype, faulty.dtype)
        start, multiplier, unit = model.factor()
        self._zero = -start
        self._quarters = dropped_quarters(
            (lattice.low + start) * multiplier, lattice.step * multiplier, unit
        )
        # Where nothing is rounded, the outputs lie on a lattice too, with this step.
        self._spacing = 0 if self._quarters else lattice.step * multiplier // unit
        if model.back.stage and model.back.stage.scaling is not Scaling.ONCE:
            self._quarters, self._spacing = list(_QUARTERS) * (unit > 1), 0

    def run(self) -> list[int] | None:
        """Sums at which the two differ: an empty list is a proof that there are none."""
        low, high, step = self._lattice
        last = (high - low) // step
        first_positive = min(max(-((low - self._zero) // step), 0), last + 1)
        patience = _PATIENCE // (30 if self._dtype.hasobject else 1)
        for negative, ends in ((False, (first_positive, last)), (True, (0, first_positive - 1))):
            same_rounding = self._rounds_alike(negative)
            stack = [np.array([ends], self._dtype)] if ends[0] <= ends[1] else []
            while stack:
                pieces = stack.pop()
                if len(pieces) > _PIECES_AT_ONCE:
                    stack += [pieces[_PIECES_AT_ONCE:], pieces[:_PIECES_AT_ONCE]]
                    continue
                width = (pieces[:, 1:] - pieces[:, :1] + _WAYS - 1) // _WAYS
                cuts = np.minimum(pieces[:, :1] + width * np.arange(_WAYS + 1), pieces[:, 1:])
                sums = (low + cuts * step)[None, None]
                ours, theirs = self._model.at(sums), self._faulty.at(sums)
                if (differs := ours.output != theirs.output).any():
                    return list(dict.fromkeys(sums[differs].tolist()))
                if (patience := patience - cuts.size) < 0:
                    return None
                is_open = ~self._settled(ours, theirs, same_rounding)[0, 0] & (np.diff(cuts) > 1)
                if is_open.any():
                    stack.append(np.stack([cuts[:, :-1][is_open], cuts[:, 1:][is_open]], axis=1))
        return []

    def _rounds_alike(self, negative: bool) -> bool:
        """Whether both have the same value after rounding and offsets, for sums of one sign."""
        ours, theirs = self._model.back.stage, self._faulty.back.stage
        if ours is None or theirs is None:
            return True
        return (
            self._model.factor() == self._faulty.factor()
            and ours.scaling is theirs.scaling
            and (ours.bias + ours.zero_point).item() == (theirs.bias + theirs.zero_point).item()
            and modes_agree((ours.cast.rounding, theirs.cast.rounding), negative, self._quarters)
        )

    def _settled(self, ours: Points, theirs: Points, same_rounding: bool) -> Array:
        """Which pieces between neighbouring sums, where the two agree, hold no difference."""

        def same(values: Array) -> Array:
            equal: Array = values[..., :-1] == values[..., 1:]
            return equal

        def both(holds: Array) -> Array:
            found: Array = holds[..., :-1] & holds[..., 1:]
            return found

        settled = same(ours.segment) & same(ours.level) & same(theirs.segment) & same(theirs.level)
        model, faulty = self._model.back, self._faulty.back
        if not same_rounding or not np.array_equal(model.table, faulty.table):  # type: ignore[arg-type]
            return settled
        alike = both((ours.segment == 0) & (theirs.segment == 0))
        if model.stage and faulty.stage:
            a, b = model.stage, faulty.stage
            if (a.relu, a.clamp, a.zero_point) != (b.relu, b.clamp, b.zero_point):
                alike &= both(ours.unclamped & theirs.unclamped)
            if (a.cast.type, a.cast.overflow) != (b.cast.type, b.cast.overflow):
                alike &= both(ours.in_range & theirs.in_range)
        if faulty.stuck:
            bit = faulty.stuck[0]
            keeps_low_bits = model.stage is None or not model.stage.cast.saturates
            wraps = model.stage is not None and model.stage.cast.overflow in (
                Overflow.WRAP,
                Overflow.KEEP_SIGN,
            )
            constant = (both(ours.in_range) | (not keeps_low_bits)) & same(ours.level >> bit)
            if self._spacing and self._spacing % (2 << bit) == 0:
                below_sign = wraps and bit < model.output.bits - 1
                constant |= both(ours.unclamped & (ours.in_range | below_sign))
            alike &= constant & (model.table is None)
        found: Array = settled | alike
        return found
