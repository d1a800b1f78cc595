"""An exact search for inputs at which two rows of stages differ.

It splits the range of inputs, and drops each piece on which the two are constant or provably the
same. Running out of pieces is a proof; running out of patience is not.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refmodel.datapath import QUARTERS, Bounds, BySign, Chain, Scale, Stage, Stages, carrier
from refmodel.datapath.parts import alike
from refmodel.faults.proofs.roundings import ALL_QUARTERS, dropped_quarters, modes_agree, named
from refmodel.faults.proofs.transfer import Point, Transfer, is_uniform, simplest, with_offsets_late
from refmodel.fixed import Array, Range, Rounding, Scaling

_WAYS = 8
_PIECES_AT_ONCE = 2048
_MOST_TRIED = 3_000_000  # inputs, in one search
_LEAST_TRIED = 30_000  # even after others have used up all the patience
_SLOWDOWN = 30  # of Python integers


class Lattice(NamedTuple):
    """low, low + step, ..., high: all the values that can occur, and maybe others."""

    low: int
    high: int
    step: int


class Patience:
    """How many inputs the searches for one node's faults may still try in vain."""

    def __init__(self) -> None:
        self.left = 2 * _MOST_TRIED


def differences(
    ours: Stages, theirs: Stages, lattice: Lattice, fraction: int, patience: Patience
) -> list[int] | None:
    """For one channel, inputs at which the two differ. An empty list proves that there are none."""
    source = Bounds.between(Range(lattice.low, lattice.high), fraction)
    a, b = (with_offsets_late(simplest(stages, source), source) for stages in (ours, theirs))
    if alike(a, b):
        return []
    shared = next(
        (n for n, pair in enumerate(zip(a, b, strict=False)) if not alike(*pair)),
        min(len(a), len(b)),
    )
    zero = np.zeros(1, object)
    is_searchable = is_uniform((*a, *b))
    jumps = not is_searchable or any(stage.segments(zero) is not None for stage in a[:shared])
    # Whatever the shared stages give, the rest may treat it alike.
    if jumps and _are_equal(a[shared:], b[shared:], Chain(a[:shared], source).result, patience):
        return []
    return _Search(a, b, lattice, fraction).run(patience) if is_searchable else None


def _are_equal(a: Stages, b: Stages, source: Bounds, patience: Patience) -> bool:
    """For any input within the bounds, and any values of the constants that vary."""
    if a and b and not is_uniform((a[0], b[0])) and _differ_only_in_rounding(a[0], b[0]):
        assert isinstance(a[0], Scale)
        assert isinstance(b[0], Scale)
        low, high, point = a[0].bounds(source).joined(b[0].bounds(source))
        lowest = np.where(
            source.times(a[0].multiplier.bounds).low >= 0 if a[0].multiplier else source.low >= 0,
            0,
            low - 1,
        )
        source = Bounds(lowest << QUARTERS, high + 1 << QUARTERS, point + QUARTERS)
        a, b = (Scale(point, a[0].rounding), *a[1:]), (Scale(point, b[0].rounding), *b[1:])
    while a and b and not is_uniform((*a, *b)) and alike(a[-1], b[-1]):
        a, b = a[:-1], b[:-1]
    if not is_uniform((*a, *b)):
        return False
    return _Search(a, b, Lattice(*source.range, 1), source.fraction).run(patience) == []


def _differ_only_in_rounding(a: Stage, b: Stage) -> bool:
    if not (isinstance(a, Scale) and isinstance(b, Scale)):
        return False
    rules = (a.rounding, b.rounding, a.first_rounding)
    return all(isinstance(rule, Rounding) for rule in rules) and alike(
        replace(a, rounding=b.rounding), b
    )


def _paired(a: Stages, b: Stages) -> Iterator[tuple[int | None, int | None]]:
    """The numbers of the stages that go together, in order. One may have no partner."""
    labels, j = [(type(stage), stage.label) for stage in b], 0
    for i, stage in enumerate(a):
        if (type(stage), stage.label) not in labels[j:]:
            yield i, None
            continue
        partner = labels.index((type(stage), stage.label), j)
        yield from ((None, n) for n in range(j, partner))
        yield i, partner
        j = partner + 1
    yield from ((None, n) for n in range(j, len(b)))


def _same(values: Array) -> Array:
    """For each piece between neighbouring inputs."""
    return np.asarray(values[..., :-1] == values[..., 1:])


def _both(holds: Array) -> Array:
    return np.asarray(holds[..., :-1] & holds[..., 1:])


class _Side:
    """What is known of one row of stages on each piece, up to some stage."""

    def __init__(self, transfer: Transfer, inputs: Array, step: int) -> None:
        self._transfer, self.points = transfer, transfer.points(inputs)
        self.values, self.fraction = inputs, transfer.bounds[0].fraction
        self.is_flat, self.is_monotonic = _same(inputs), np.array(True)
        self.spacing, self.is_spaced = step, np.array(True)
        """Where `is_spaced`, the values on a piece differ by multiples of `spacing`."""

    def advance(self, number: int) -> Array:
        """Goes through a stage, and says on which pieces that changes nothing."""
        stage, point = self._transfer.stages[number], self.points[number]
        is_within = self.is_monotonic
        if point.segments is not None:
            is_within = is_within & _same(point.segments)
        is_idle = self._leaves(stage, self._transfer.bounds[number].range, point, is_within)
        spacing = stage.spacing(self.spacing, self.fraction)
        if spacing == 1 and stage.leaves(point.values, point.results) is not None:
            spacing, self.is_spaced = self.spacing, self.is_spaced & is_idle
        self.is_monotonic = is_within | (self.is_monotonic & is_idle) | self.is_flat
        self.is_flat = self.is_flat | (is_within & _same(point.results))
        self.values, self.spacing = point.results, spacing
        self.fraction = self._transfer.bounds[number + 1].fraction
        return is_idle

    def _leaves(self, stage: Stage, given: Range, point: Point, is_within: Array) -> Array:
        unchanged = stage.leaves(point.values, point.results)
        if unchanged is None:
            return np.array(False)
        if stage.ignores_steps(self.spacing, given):
            is_within = is_within | self.is_spaced
        return np.asarray(_both(unchanged) & is_within)


class _Search:
    """For one channel and one position."""

    def __init__(self, ours: Stages, theirs: Stages, lattice: Lattice, fraction: int) -> None:
        source = Bounds.between(Range(lattice.low, lattice.high), fraction)
        self._ours, self._theirs = Transfer(ours, source), Transfer(theirs, source)
        self._lattice, self._pairs = lattice, list(_paired(ours, theirs))
        self._dtype = np.promote_types(carrier(2 * source.range.magnitude), np.int64)
        self._alike = {
            (i, j)
            for i, j in self._pairs
            if i is not None and j is not None and alike(ours[i], theirs[j])
        }

    def run(self, patience: Patience) -> list[int] | None:
        low, high, step = self._lattice
        if self._ours.bounds[-1].fraction != self._theirs.bounds[-1].fraction:
            return None
        last = (high - low) // step
        zero = min(max(-(low // step), 0), last)  # roundings tend to part ways near it
        sizes = (
            each.range.magnitude for side in (self._ours, self._theirs) for each in side.bounds
        )
        cost = _SLOWDOWN if carrier(2 * max(sizes)).hasobject else 1
        allowed, tried = min(max(patience.left, _LEAST_TRIED), _MOST_TRIED), 0
        stack = [np.array([ends], self._dtype) for ends in ((0, zero), (zero, last))]
        while stack:
            pieces = stack.pop()
            if len(pieces) > _PIECES_AT_ONCE:
                stack += [pieces[_PIECES_AT_ONCE:], pieces[:_PIECES_AT_ONCE]]
                continue
            width = (pieces[:, 1:] - pieces[:, :1] + _WAYS - 1) // _WAYS
            cuts = np.minimum(pieces[:, :1] + width * np.arange(_WAYS + 1), pieces[:, 1:])
            inputs = (low + cuts * step)[None, None]
            ours, theirs = (_Side(each, inputs, step) for each in (self._ours, self._theirs))
            is_settled = self._settled(ours, theirs)
            if (differs := ours.values != theirs.values).any():
                return list(dict.fromkeys(inputs[differs].tolist()))
            if (tried := tried + cost * cuts.size) > allowed:
                patience.left -= tried
                return None
            is_open = (~is_settled & (np.diff(cuts) > 1))[0, 0]
            if is_open.any():
                stack.append(np.stack([cuts[:, :-1][is_open], cuts[:, 1:][is_open]], axis=1))
        return []

    def _settled(self, ours: _Side, theirs: _Side) -> Array:
        """Goes through both rows, and says on which pieces they surely end alike."""
        are_equal = np.ones_like(ours.is_flat)
        for i, j in self._pairs:
            rounds_alike = np.array((i, j) in self._alike)
            if i is not None and j is not None and not rounds_alike:
                rounds_alike = _rounds_alike(
                    self._ours.stages[i], self._theirs.stages[j], ours, theirs
                )
            are_idle = np.array(True)
            for side, number in ((ours, i), (theirs, j)):
                if number is not None:
                    are_idle = are_idle & side.advance(number)
            are_equal = are_equal & (rounds_alike | are_idle)
            if ours.fraction == theirs.fraction:
                are_level = ours.is_flat & theirs.is_flat
                are_equal = are_equal | (are_level & (ours.values == theirs.values)[..., :-1])
        return np.asarray(are_equal)


def _rounds_alike(a: Stage, b: Stage, ours: _Side, theirs: _Side) -> Array:
    """On which pieces two stages that differ give equal results for equal inputs."""
    if isinstance(a, BySign) and isinstance(b, BySign):
        is_negative = ours.values < 0
        below = _both(is_negative) & alike(a.negative, b.negative)
        return np.asarray(
            ours.is_monotonic & (below | (_both(~is_negative) & alike(a.positive, b.positive)))
        )
    if not (isinstance(a, Scale) and isinstance(b, Scale)) or ours.fraction != theirs.fraction:
        return np.array(False)
    fraction = ours.fraction
    times, over = (each.item() for each in a.factor(fraction))
    has_factor = (times, over) == tuple(each.item() for each in b.factor(fraction))
    if not has_factor or a.point(fraction) != b.point(fraction):
        return np.array(False)
    first = a.places(fraction).first.item()
    is_once = a.scaling is b.scaling is Scaling.ONCE
    shares_first = a.scaling is b.scaling and a.first_rounding == b.first_rounding
    if not (is_once or (shares_first and isinstance(a.first_rounding, Rounding))):
        return np.array(False)
    unit, start = over >> first, ours.values.item(0) * times
    quarters = dropped_quarters(0, times, over) if is_once else ALL_QUARTERS if over > 1 else ()
    if is_once and np.all(ours.is_spaced):
        quarters = dropped_quarters(start, ours.spacing * times, over)
    products = ours.values if times >= 0 else -ours.values.astype(object)
    found = np.array(True)
    for negative in (False, True):
        if not modes_agree([named(s.rounding, negative, unit) for s in (a, b)], negative, quarters):
            is_other_sign = products >= 0 if negative else products < 0
            if (
                not is_once
                and not negative
                and not all(isinstance(s.rounding, Rounding) for s in (a, b))
            ):
                return np.array(False)  # the first rounding may take a negative value to zero
            found = found & ours.is_monotonic & _both(is_other_sign)
    return found
