"""The values that a dump implies before the output stage, against the model's."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from refmodel.datapath import Bounds, Chain, Limit, Positions, Reduce, Scope
from refmodel.diagnosis.findings.accounts import LEAST_VALUES, Account, Finding
from refmodel.diagnosis.findings.sample import Sample, spread
from refmodel.diagnosis.findings.values import RESIDUE
from refmodel.diagnosis.findings.wording import some
from refmodel.faults.kinds import LOOK_FOR
from refmodel.fixed import Array, Range

_WIDEST = 1 << 52  # sums that floats still hold
_HEADROOM = 16  # times the largest right sum, that a wrong one may be
_LEAST_POSITIONS = 1024
_POSITIONS_A_TAP = 4
_MOST_VALUES = 1 << 16
_MOST_CELLS = 1 << 22
_MOSTLY = 0.9
_SIGMAS = 5
_TILES = (2, 4, 8, 16, 32)
_MARGIN_BITS = 24


class Sums:
    """At some positions of a region, as [position, channel].

    The output stage rounds and saturates, so the dump gives each error only between two ends.
    """

    def __init__(self, sample: Sample, inside: Array, combined: Array) -> None:
        self.sample, self.node, self.whole = sample, sample.subject.model, combined
        inside = inside & sample.known
        taps = prod(self.node.gathers[0].cell_shape)
        count = max(_LEAST_POSITIONS, _POSITIONS_A_TAP * taps)
        count = max(min(count, _MOST_VALUES // combined.shape[1], _MOST_CELLS // taps), 2)
        wrong = spread(np.asarray((sample.wrong & inside).any(axis=1)), count // 4)
        self.numbers = np.union1d(spread(np.asarray(inside.any(axis=1)), count), wrong)
        self._at = Positions.numbered(self.numbers, *combined.shape[2:])
        self.model, self.wrong = self.pick(combined), self.pick(sample.wrong)
        self._reach = min(_HEADROOM * max(self.node.combine.bounds.range.magnitude, 1), 4 * _WIDEST)
        least, most = self._implied()
        self.low, self.high = least - self.model, most - self.model
        self.inside = self.pick(inside)
        self.fitted = self.inside & self.pick(sample.for_fitting) & (least <= most)
        self.is_closed = (least > -self._reach) & (most < self._reach - 1) & (least <= most)
        self.usable = self.fitted & self.is_closed
        """Those for fitting that are not saturated."""
        self.errors = np.where(self.usable, (self.low + self.high) / 2, 0)

    @classmethod
    def of(cls, sample: Sample, inside: Array) -> Self | None:
        node = sample.subject.model
        if node.combine.bounds.range.magnitude > _WIDEST or node.output.type.bits > 62:
            return None
        if not (inside & sample.known & sample.wrong).any():
            return None
        return cls(sample, inside, sample.combined.astype(np.int64))

    def pick(self, maps: Array) -> Array:
        return self._at.pick(maps)[:, :, 0, 0]

    def _implied(self) -> tuple[Array, Array]:
        """By bisection through the stages. A wrap is taken to be the fewest turns away."""
        node, reach = self.node, self._reach
        rising = tuple(s for s in node.stages if not (isinstance(s, Limit) and s.wraps))
        chain = Chain(rising, Bounds.between(Range(-reach, reach), node.combine.bounds.fraction))
        scope = Scope(self.sample.scope.arguments, self.sample.positions(self.numbers))

        def outputs(sums: Array) -> Array:
            return chain(sums[:, :, None, None], scope)[:, :, 0, 0]

        values = self.pick(self.sample.values).astype(np.int64)
        if len(rising) < len(node.stages):
            half, usual = 1 << node.output.type.bits - 1, outputs(self.model).astype(np.int64)
            values = usual + (values - usual + half) % (2 * half) - half

        def first_above(bound: Array) -> Array:
            low, high = np.full(values.shape, -reach), np.full(values.shape, reach)
            for _ in range(reach.bit_length() + 1):
                middle = low + high >> 1
                is_above = outputs(middle) > bound
                low, high = (
                    np.where(is_above, low, np.minimum(middle + 1, high)),
                    np.where(is_above, middle, high),
                )
            return high

        return first_above(values - 1), first_above(values) - 1

    def fits(self, errors: Array) -> Array:
        return np.asarray((self.low <= errors) & (errors <= self.high))

    def outputs(self, errors: Array) -> Array:
        """Of the whole sample, if its sums were off by this much."""
        sums = self.whole + np.rint(errors).clip(-self._reach, self._reach).astype(np.int64)
        values = self.node.ending(Range.of(sums))(sums, self.sample.scope)
        return values.astype(self.node.output.type.dtype, copy=False)

    @cached_property
    def noun(self) -> str:
        return "sum" if isinstance(self.node.combine, Reduce) else "unscaled result"

    def is_promising(self, errors: Array) -> bool:
        """Whether these errors are worth a replay of the whole sample."""
        chosen = self.wrong & self.inside & self.is_closed
        return bool(chosen.any() and self.fits(np.rint(errors))[chosen].mean() > 1 - _MOSTLY)


def _most_shared(low: Array, high: Array) -> float:
    """The number that lies in the most of these ranges; zero, if that does as well."""
    if not len(low):
        return 0
    low, high = np.sort(low), np.sort(high)
    counts = np.arange(1, len(low) + 1) - high.searchsorted(low)
    if np.count_nonzero(low <= 0) - np.count_nonzero(high < 0) >= counts.max():
        return 0
    start = low[counts.argmax()]
    return float(start + high[high.searchsorted(start)]) / 2


def _each_channel(numbers: Array, form: str) -> str:
    changed = [(n, value) for n, value in enumerate(numbers.tolist()) if value]
    return "channel " + some((f"{n}: {form.format(value)}" for n, value in changed), 6)


def offsets(sums: Sums) -> Iterator[Account]:
    look_for = "what the accumulator starts from: the bias, its address, and zero-point terms"
    usable, noun = sums.usable, sums.noun
    amount = round(_most_shared(sums.low[usable], sums.high[usable]))
    if amount and sums.is_promising(np.array(amount)):
        words = f"each {noun} is off by about {amount:+,}"
        yield Account("offset", words, look_for, sums.outputs(np.array(amount)), True)
    columns = zip(sums.low.T, sums.high.T, usable.T, strict=True)
    amounts = np.rint([_most_shared(low[use], high[use]) for low, high, use in columns])
    if amounts.any() and sums.is_promising(amounts):
        words = f"each channel's {noun}s are off by a constant, whatever the input"
        words += f" ({_each_channel(amounts, '{:+,.0f}')}){_resemblance(sums, amounts)}"
        yield Account("offset", words, look_for, sums.outputs(amounts.reshape(-1, 1, 1)), True)


def _resemblance(sums: Sums, amounts: Array) -> str:
    """What the constants are a multiple of."""
    sum, measured = sums.node.combine, sums.usable.any(axis=0)
    if not isinstance(sum, Reduce) or sum.varying or np.count_nonzero(amounts) < 3:
        return ""
    known = {"the sum of its weights, as from a wrong input zero point": sum.matrix.sum(axis=1)}
    if sum.bias:
        known["its bias"] = np.broadcast_to(sum.bias.array.ravel(), amounts.shape)
    for name, numbers in known.items():
        ours, theirs = numbers.astype(np.float64)[measured], amounts[measured]
        factor = ours @ theirs / max(ours @ ours, 1)
        if np.linalg.norm(theirs - factor * ours) < (1 - _MOSTLY) * np.linalg.norm(theirs):
            return f"; that is {factor:+.3g} times {name}"
    return ""


def gains(sums: Sums) -> Iterator[Account]:
    look_for = "the multiplier, the shift and the divisor, and the address that they are read from"
    usable, model = sums.usable & (sums.model != 0), sums.model.astype(np.float64)
    ends = [
        (end + half) / np.where(usable, model, 1)
        for end, half in ((sums.low, -0.5), (sums.high, 0.5))
    ]
    low, high = np.minimum(*ends), np.maximum(*ends)
    more = _most_shared(low[usable], high[usable])
    if more and sums.is_promising(more * model):
        words = f"each {sums.noun} is scaled by about {1 + more:.5g} times the model's factor"
        yield Account("gain", words, look_for, sums.outputs(more * sums.whole), True)
    each = np.array(
        [_most_shared(a[u], b[u]) for a, b, u in zip(low.T, high.T, usable.T, strict=True)]
    )
    if each.any() and sums.is_promising(each * model):
        listed = _each_channel(np.where(each == 0, 0, 1 + each), "{:.4g}")
        words = f"each channel is scaled by a factor of its own, against the model's ({listed})"
        yield Account(
            "gain", words, look_for, sums.outputs(each.reshape(-1, 1, 1) * sums.whole), True
        )
    lines = np.zeros((2, model.shape[1]))
    for n in np.flatnonzero(usable.sum(axis=0) >= LEAST_VALUES):
        x = model[usable[:, n], n]
        rows = np.stack([x, np.ones_like(x)], axis=1)
        lines[:, n] = np.linalg.lstsq(rows, sums.errors[usable[:, n], n], rcond=None)[0]
    if lines.any() and sums.is_promising(lines[0] * model + lines[1]):
        fitted = enumerate(lines.T)
        pairs = some((f"{n}: x{round(1 + a, 6):z.4g} {b:+,.0f}" for n, (a, b) in fitted), 4)
        words = (
            f"each channel's {sums.noun}s have a gain and an offset of their own (channel {pairs})"
        )
        slope, start = lines.reshape(2, -1, 1, 1)
        yield Account("gain", words, look_for, sums.outputs(slope * sums.whole + start), True)


def leftovers(sums: Sums) -> Iterator[Account]:
    """Another output's sum is added in, as when an accumulator or a buffer is not cleared."""
    whole, sum = sums.whole, sums.node.combine
    if not isinstance(sum, Reduce):
        return
    steps = sums.sample.slots(sums.sample.loop_order).ravel()
    order = np.argsort(steps)
    kinds = {"": whole}
    if sum.bias and sum.bias.is_fixed:
        bias = sum.inside.bias.low.astype(np.int64).reshape(-1, 1, 1)
        kinds[", less its bias"] = whole - bias
    for note, values in kinds.items():
        stream = values.reshape(len(values), -1)[:, order]
        earlier = {"output": np.roll(stream, 1)[:, np.argsort(order)].reshape(whole.shape)}
        for axis, noun in enumerate(("case", "channel", "row", "column")):
            if whole.shape[axis] > 1:
                earlier[noun] = np.roll(values, 1, axis)
        for tile in (tile for tile in _TILES if tile < whole.shape[1]):
            earlier[f"tile of {tile} channels"] = np.roll(values, tile, 1)
        for noun, errors in earlier.items():
            if sums.is_promising(sums.pick(errors)):
                words, fault = (
                    f"the sum starts from that of the previous {noun}{note}",
                    "accumulator_not_cleared",
                )
                yield Account("offset", words, LOOK_FOR[fault], sums.outputs(errors), fault=fault)


def residues(sums: Sums) -> Iterator[Finding]:
    """Errors that are multiples of a power of two before the output stage hides that."""
    chosen = sums.wrong & sums.inside & sums.is_closed
    if not chosen.any():
        return
    low, high = np.unique(np.stack([sums.low[chosen], sums.high[chosen]]), axis=1)
    width = float(np.mean(high - low + 1))
    for power in range(int(abs(low).max()).bit_length(), int(2 * width).bit_length(), -1):
        fits = high >> power << power >= low
        if fits.mean() >= _MOSTLY and fits.sum() * np.log2(2**power / width) > _MARGIN_BITS:
            share = (sums.high >> power << power >= sums.low)[sums.wrong & sums.inside].mean()
            text = f"the {sums.noun}s are off by multiples of {1 << power:,} (2^{power})"
            yield Finding("residue", text, RESIDUE, int(share * sums.sample.count))
            return


def steps(sums: Sums) -> Iterator[Finding]:
    """Errors of one step, if they lean one way or to the nearer neighbour, as noise does not."""
    sample = sums.sample
    is_step = sample.wrong & sample.known & (abs(sample.errors) == 1)
    if is_step.sum() < _MOSTLY * sample.count:
        return
    signs = sample.errors[is_step & ~sample.at_limit]
    chosen = sums.wrong & sums.is_closed & sums.pick(is_step & ~sample.at_limit)
    needed = np.minimum(abs(sums.low), abs(sums.high))[chosen]
    nearness = (needed - 0.5) / (sums.high - sums.low + 1)[chosen]
    _, firsts = np.unique(sums.model[chosen], return_index=True)
    count = max(len(firsts), 1)
    leans = len(signs) > 0 and abs(signs.mean()) > max(_SIGMAS / count**0.5, 1 / 2)
    is_near = len(firsts) > 0 and (0.5 - nearness[firsts].mean()) * (12 * count) ** 0.5 > _SIGMAS
    if leans or (is_near and np.median(nearness) < 1 / 3):
        way = "too high" if signs.mean() > 0 else "too low"
        text = f"the wrong values are one step {way if abs(signs.mean()) > _MOSTLY else 'off'}"
        if is_near:
            text += f", where an error of {int(np.median(needed)):,} or so in the {sums.noun} shows"
        look_for = "a rounding, a constant with too few bits, or a fault in a product's low bits"
        yield Finding("residue", text, look_for, int(is_step.sum()))
