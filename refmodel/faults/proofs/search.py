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
from refmodel.fixed import Array, Range, Rounding, RoundingRule, Scaling

_WAYS = 8
_PIECES_AT_ONCE = 2048
_MOST_TRIED = 3_000_000  # inputs, in one search
_LEAST_TRIED = 30_000  # even after others have used up all the patience
_SLOWDOWN = 30  # of Python integers
_PIECES_A_CHANNEL = 8  # that may be open at once, where all channels are searched together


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
    return _Search(a, b, source).run(lattice.step, patience) if is_searchable else None


def agreeing(ours: Stages, theirs: Stages, source: Bounds) -> Array:
    """The channels in which a short search of all together proves that the two never differ."""
    a, b = (simplest(stages, source) for stages in (ours, theirs))
    if alike(a, b) or not is_uniform((*a, *b)):
        return np.full(len(source.low), alike(a, b))
    return _Search(a, b, source).in_all_channels()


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
    return _Search(a, b, source.overall).run(1, patience) == []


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


def _cuts(pieces: Array) -> Array:
    """From the two ends of each piece, along the last axis, to those of its parts."""
    low, high = pieces[..., :1], pieces[..., 1:]
    width = (high - low + _WAYS - 1) // _WAYS
    return np.asarray(np.minimum(low + width * np.arange(_WAYS + 1), high))


def _pieces(cuts: Array) -> Array:
    return np.stack([cuts[..., :-1], cuts[..., 1:]], axis=-1)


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
    """For one position."""

    def __init__(self, ours: Stages, theirs: Stages, source: Bounds) -> None:
        self._ours, self._theirs = Transfer(ours, source), Transfer(theirs, source)
        self._source, self._pairs = source, list(_paired(ours, theirs))
        self._dtype = np.promote_types(carrier(2 * source.range.magnitude + _WAYS**2), np.int64)
        self._alike = {
            (i, j)
            for i, j in self._pairs
            if i is not None and j is not None and alike(ours[i], theirs[j])
        }
        self._is_comparable = self._ours.bounds[-1].fraction == self._theirs.bounds[-1].fraction

    def run(self, step: int, patience: Patience) -> list[int] | None:
        """For one channel, whose inputs are `step` apart."""
        if not self._is_comparable:
            return None
        low, high = self._source.range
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
            cuts = _cuts(pieces[None, None])
            inputs = low + cuts * step
            differs, is_open = self._compared(inputs, step)
            if differs.any():
                return list(dict.fromkeys(inputs[differs].tolist()))
            if (tried := tried + cost * cuts.size) > allowed:
                patience.left -= tried
                return None
            if is_open.any():
                stack.append(_pieces(cuts)[is_open])
        return []

    def in_all_channels(self) -> Array:
        """Those in which there is no difference. It gives up on any that takes many pieces."""
        low, high = (end.astype(self._dtype)[None] for end in self._source[:2])
        near_zero = [np.minimum(np.maximum(low, end), high) for end in (-1, 0)]
        pieces = _pieces(np.concatenate([low, *near_zero, high], axis=3))[:, :, 0]
        is_hopeful = np.full(low.size, self._is_comparable)
        while pieces.size and is_hopeful.any():
            cuts = _cuts(pieces)
            differs, is_open = (each.reshape(low.size, -1) for each in self._compared(cuts, step=1))
            counts = is_open.sum(axis=1)
            is_hopeful &= ~differs.any(axis=1) & (counts <= _PIECES_A_CHANNEL)
            # A channel with fewer open pieces than another takes some settled ones along.
            kept = np.argsort(~is_open, axis=1, kind="stable")[:, : (counts * is_hopeful).max()]
            pieces = _pieces(cuts).reshape(1, low.size, -1, 2)
            pieces = np.take_along_axis(pieces, kept[None, :, :, None], axis=2)
        return is_hopeful

    def _compared(self, inputs: Array, step: int) -> tuple[Array, Array]:
        """At which inputs the two differ, and between which neighbours they still may."""
        ours, theirs = (_Side(each, inputs, step) for each in (self._ours, self._theirs))
        is_open = ~self._settled(ours, theirs) & (np.diff(inputs) > step)
        return ours.values != theirs.values, is_open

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
    (times, over), (other_times, other_over) = a.factor(fraction), b.factor(fraction)
    has_factor = (times == other_times).all() and (over == other_over).all()
    if not has_factor or a.point(fraction) != b.point(fraction):
        return np.array(False)
    is_once = a.scaling is b.scaling is Scaling.ONCE
    shares_first = a.scaling is b.scaling and a.first_rounding == b.first_rounding
    if not (is_once or (shares_first and isinstance(a.first_rounding, Rounding))):
        return np.array(False)
    are_named = all(isinstance(scale.rounding, Rounding) for scale in (a, b))
    quarters: tuple[int, ...] = ALL_QUARTERS
    rules: dict[bool, list[RoundingRule | None]]
    rules = {negative: [a.rounding, b.rounding] for negative in (False, True)}
    if ours.values.shape[1] == 1:  # one channel, of which more can be said
        quarters = _quarters(times.item(), over.item(), ours, is_once)
        unit = over.item() >> a.places(fraction).first.item()
        rules = {sign: [named(s.rounding, sign, unit) for s in (a, b)] for sign in rules}
    found = np.array(True)
    for negative in (False, True):
        if modes_agree(rules[negative], negative, quarters):
            continue
        if not (is_once or negative or are_named):
            return np.array(False)  # the first rounding may take a negative value to zero
        is_below = np.where(times >= 0, ours.values < 0, ours.values > 0)
        found = found & ours.is_monotonic & _both(is_below != negative)
    return found


def _quarters(times: int, over: int, given: _Side, is_once: bool) -> tuple[int, ...]:
    """The kinds of remainder that the last rounding of a scale with this factor can drop."""
    if not is_once:
        return ALL_QUARTERS if over > 1 else ()
    if np.all(given.is_spaced):
        return dropped_quarters(given.values.item(0) * times, given.spacing * times, over)
    return dropped_quarters(0, times, over)
