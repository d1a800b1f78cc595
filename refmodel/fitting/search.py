"""The arithmetic of one layer, stage by stage.

1. The operands: those under which the outputs are most nearly a function of the sums.
2. That function's slope and offsets, and from the offsets the bias and the zero points.
3. The products and the accumulator: those that leave the outputs within one step of the line.
4. The multiplier and the rounding, from the intervals that the outputs allow.
5. The limits, and whatever else puts more of the remaining values right.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from math import inf

from refmodel.errors import InputError
from refmodel.fitting import moves, offsets
from refmodel.fitting.bench import Bench, Exhausted
from refmodel.fitting.line import Residue, excess, lines, residue, roughness
from refmodel.fitting.moves import Family
from refmodel.fitting.scale import late_bias, scalings
from refmodel.fitting.subject import Changes
from refmodel.fixed import Array, Rounding

_SMOOTHER = 0.97  # of the roughness, for a change to count as more than chance
_NEARER = 0.98  # likewise, of the excess over one step
_ROUNDS = 6  # through all the families, in one descent
_STARTS = 6  # readings of a line's offsets that are followed up
_RECUTS = 10  # cuts for which the scale is solved again

_OPERANDS = (moves.operands, moves.padding, moves.product_width)
_WIDTHS = (moves.accumulator_width, moves.order, moves.padding, moves.product_width, moves.operands)
_CUTS = (moves.product_cut, moves.inner_rounding)
_ENDING = (moves.limits, moves.rounding, moves.leak)
_BEFORE_ENDING = (
    moves.own_keys,
    moves.accumulator_width,
    moves.order,
    moves.inner_rounding,
    moves.bias,
    moves.output_point,
    moves.product_width,
    moves.padding,
    moves.input_zero,
    moves.operands,
    moves.product_cut,
)
EVERY_STAGE = (*_ENDING, *_BEFORE_ENDING)


def choices(family: Family, bench: Bench, changes: Changes) -> list[Changes]:
    try:
        return [changes | move for move in family(bench, changes)]
    except InputError:  # the layer that it starts from cannot be built
        return []


def descend(
    bench: Bench,
    changes: Changes,
    families: Sequence[Family],
    loss: Callable[[Changes], float],
    gain: float = 1,
) -> Changes:
    """Takes each family's best choice in turn, until none of them is better."""
    least, idle = loss(changes), 0
    for family in [*families] * _ROUNDS:
        if not least or idle == len(families):
            break
        idle, bar = idle + 1, least * gain
        for choice in choices(family, bench, changes):
            if (found := loss(choice)) < min(bar, least):
                changes, least, idle = choice, found, 0
            if not least:
                break
    return changes


class Search:
    def __init__(self, bench: Bench, start: Changes) -> None:
        self._bench, self._subject, self._start = bench, bench.subject, start
        self.nearest = start
        """The best so far, whether or not it matches."""

    def run(self) -> Changes | None:
        with suppress(Exhausted):
            for changes in self._attempts():
                if self._bench.reproduces(changes):
                    return changes
                self.nearest = min(self.nearest, changes, key=self._bench.loss)
        return None

    def _attempts(self) -> Iterator[Changes]:
        """The cheap and the likely first."""
        bench = self._bench
        yield self._start
        cheap = (moves.limits, moves.rounding, moves.own_keys)
        yield descend(bench, self._start, cheap, bench.loss)
        if self._subject.has_fixed_factor and bench.sums(self._bare) is not None:
            yield from self._solved()
        yield from self._polished(self.nearest, EVERY_STAGE)

    @property
    def _bare(self) -> Changes:
        """With exact sums, and nothing after the rounding."""
        subject = self._subject
        bare = {"activation": "none", "slope": None, "output.clamp": None}
        bare |= {key: None for key in ("product", "accumulator") if subject.takes(key)}
        bare["output.type"] = str(subject.rough.output.type)
        return self._start | bare | {"output.overflow": "saturate"}

    def _unbiased(self, changes: Changes) -> Changes:
        return changes | {"bias": None} if offsets.has_fixed_bias(self._bench) else changes

    def _roughness(self, changes: Changes) -> float:
        bench = self._bench
        sums = bench.sums(self._unbiased(changes))
        if sums is None or len(bench.seen) < 2:
            return inf
        return float(roughness(sums.steps.T, bench.seen.T.astype(float), bench.modulus).mean())

    def _solved(self) -> Iterator[Changes]:
        bench, families = self._bench, list[Family](_OPERANDS)
        if "bias" in self._subject.rough.per_case:
            families.append(moves.bias)
        front = descend(bench, self._bare, families, self._roughness, _SMOOTHER)
        tried = []
        for changes, scale in self._starts(front):
            ended = scale.ended(changes)
            yield from self._polished(ended, (scale.rescaled,))
            tried.append((bench.loss(ended), changes, scale))
        if tried:  # the one that came nearest goes first, and the others stay in their order
            tried.insert(0, tried.pop(min(range(len(tried)), key=lambda n: tried[n][0])))
        for _, changes, scale in tried:
            yield from self._through_the_sum(changes, scale)

    def _starts(self, front: Changes) -> list[tuple[Changes, "_Scale"]]:
        """Lines, each with the readings of its offsets."""
        bench, live = self._bench, self._bench.live
        sums = bench.sums(self._unbiased(front))
        if sums is None:
            return []
        # Below its knee, a leaky ReLU has a line of its own.
        knee = self._subject.rough.output.zero_point
        is_upper = live & (bench.seen > knee)
        found = [(line, -inf) for line in lines(bench, sums.steps, live)]
        if 4 * is_upper.sum() < 3 * live.sum():
            found += [(line, knee) for line in lines(bench, sums.steps, is_upper)[:1]]
        ranked = [
            (rank + number, front | changes, _Scale(bench, line.slope, constant, above))
            for number, (line, above) in enumerate(found)
            for rank, (changes, constant) in enumerate(offsets.readings(bench, front, line))
        ]
        return [start[1:] for start in sorted(ranked, key=lambda start: start[0])[:_STARTS]]

    def _through_the_sum(self, changes: Changes, scale: "_Scale") -> Iterator[Changes]:
        bench = self._bench
        changes = descend(bench, changes, _WIDTHS, scale.excess, _NEARER)
        scale = scale.refitted(changes)
        uncut = scale.ended(changes)
        yield from self._polished(uncut, (scale.rescaled,))
        cuts = (*_CUTS, moves.accumulator_cut) if self._subject.value("unroll") else _CUTS
        cut = descend(bench, changes, cuts, scale.excess, _NEARER)
        if cut is not changes:
            scale = scale.refitted(cut)
            yield from self._polished(scale.ended(cut), (scale.rescaled,))
            cut = descend(bench, cut, (*_WIDTHS, *cuts), scale.excess, _NEARER)
            scale = scale.refitted(cut)
        best = min(uncut, scale.ended(cut), key=bench.loss)
        yield from self._polished(best, (scale.rescaled, *_ENDING, scale.recut, *_BEFORE_ENDING))

    def _polished(self, changes: Changes, families: Sequence[Family]) -> Iterator[Changes]:
        """Again for as long as it gets the sample right, which then grows by what was wrong."""
        bench = self._bench
        while True:
            changes = descend(bench, changes, families, bench.loss)
            is_right = not bench.loss(changes)
            yield changes
            if not is_right:
                return


@dataclass(frozen=True)
class _Scale:
    """A rough slope and constant, from which the exact ones are solved for any sums."""

    bench: Bench
    slope: Array
    constant: float
    above: float = -inf
    """Outputs up to this may be on another line."""

    @property
    def _live(self) -> Array:
        live: Array = self.bench.live & (self.bench.seen > self.above)
        return live

    def _residue(self, changes: Changes) -> Residue | None:
        bench, sums = self.bench, self.bench.sums(changes)
        if sums is None:
            return None
        centre = self.constant + late_bias(bench, changes, Rounding.HALF_UP)
        return residue(bench, sums.steps, self.slope, centre, self._live)

    def excess(self, changes: Changes) -> float:
        found = self._residue(changes)
        return excess(found, self._live) if found else inf

    def refitted(self, changes: Changes) -> "_Scale":
        found = self._residue(changes)
        return replace(self, slope=found.slope) if found else self

    def rescaled(self, bench: Bench, changes: Changes) -> Iterator[Changes]:
        yield from scalings(bench, changes, self.slope, self.constant, self._live)

    def recut(self, bench: Bench, changes: Changes) -> Iterator[Changes]:
        """A small cut hides in a scale that was solved without it, so the two change together."""
        others = [each for family in _CUTS for each in choices(family, bench, changes)]
        others += choices(moves.bias, bench, changes)[:3]
        for other in sorted(others, key=self.excess)[:_RECUTS]:
            yield from (other | scale for scale in islice(self.rescaled(bench, other), 2))

    def ended(self, changes: Changes) -> Changes:
        """With the best scale and limits for these sums."""
        bench = self.bench
        found = [changes | scale for scale in self.rescaled(bench, changes)]
        if not found:
            return changes
        limited = descend(bench, found[0], (moves.limits, moves.leak), bench.loss)
        kept = {key: value for key, value in limited.items() if found[0].get(key) != value}
        return min((each | kept for each in found), key=bench.loss)
