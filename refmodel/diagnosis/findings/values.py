"""What the wrong values are, by themselves and beside the golden ones."""

from collections.abc import Iterator
from math import log2

import numpy as np

from refmodel.diagnosis.findings.accounts import LEAST_SHARE, LEAST_VALUES, Account, Finding
from refmodel.diagnosis.findings.sample import Sample, commonest, spread
from refmodel.diagnosis.findings.wording import numbered, some
from refmodel.fixed import Array, Range

_MOSTLY = 0.9
_MARGIN_BITS = 16
_FITTED_VALUES = 4096
_POLLED_VALUES = 1 << 14  # among which the commonest is looked for
_TABLE_BITS = 16

_UNKNOWN = "a read past the end of a memory, a missing reset, or a write that never happens"
_UNWRITTEN = "a loop that ends early, a write enable or mask, or a register that is held in reset"
_SATURATED = "a sum that is far too large or too small there: its start, its sign or its shift"
RESIDUE = "a register of that width, a lost carry or sign, or a fault in that bit"


def unwritten(sample: Sample) -> Iterator[Finding]:
    known = int(np.count_nonzero(sample.known_wrong))
    if (unknown := sample.count - known) >= LEAST_SHARE * sample.count:
        text = "the wrong values are unknown (X or Z), or too wide for the type"
        yield Finding("unwritten", text, _UNKNOWN, unknown, is_exact=True)
    if known < LEAST_VALUES:
        return
    at = spread(sample.known_wrong, _POLLED_VALUES)
    value = commonest(sample.values.flat[at])[0]
    count = int(np.count_nonzero((sample.values == value) & sample.known_wrong))
    usual = np.count_nonzero(sample.golden == value) / sample.golden.size
    is_limit = value in sample.limits
    # A limit takes its share of any large errors.
    least = _MOSTLY * known if is_limit or usual > LEAST_SHARE / 2 else 0
    if count < max(least, LEAST_SHARE * sample.count, LEAST_VALUES):
        return
    replaced = sample.golden.flat[at[sample.values.flat[at] == value]]
    if len(np.unique(replaced)) < 3 or count * -log2(max(usual, 1 / 256)) < _MARGIN_BITS:
        return
    look_for, text = _UNWRITTEN, f"the wrong values are all {value:,}, as if never written"
    if is_limit and value != 0:
        look_for = f"{_UNWRITTEN}; or {_SATURATED}"
        text = f"the wrong values are all {value:,}, a limit: never written, or saturated"
    elif value == sample.subject.model.output.zero_point != 0:
        text = f"the wrong values are all {value:,}, the zero point, as from a sum of nothing"
    yield Finding("unwritten", text, look_for, count, is_exact=True)


def multiples(sample: Sample) -> Iterator[Finding]:
    """Errors in only the high bits, or in only the low ones."""
    is_wrong = sample.known_wrong
    errors = sample.errors[is_wrong]
    if len(errors) < LEAST_VALUES:
        return
    for power in range(sample.subject.model.output.type.bits - 1, 0, -1):
        fits = errors & (1 << min(power, 63)) - 1 == 0
        kinds = len(np.unique(sample.golden[is_wrong][fits]))
        if fits.mean() >= _MOSTLY and kinds * power >= _MARGIN_BITS:
            text = f"the errors are multiples of {1 << power:,} (2^{power}): the low bits are right"
            yield Finding("residue", text, RESIDUE, int(fits.sum()))
            return


def offsets(sample: Sample, inside: Array) -> Iterator[Account]:
    """A constant added to the finished output: one for all, for each channel, or for each place."""
    usable = sample.for_fitting & sample.wrong & sample.known & inside & ~sample.at_limit
    usable &= (sample.values != sample.limits.low) & (sample.values != sample.limits.high)
    if not usable.any():
        return
    look_for = "the output zero point, the bias, and what the accumulator starts from"

    whole = sample.subject.model.output.type.range
    whole = Range(whole.low, min(whole.high, np.iinfo(np.int64).max))

    def account(words: str, amounts: Array | int) -> Account:
        moved = (sample.golden.astype(np.int64) + amounts).clip(*whole)
        # A golden value at a limit may have been any way beyond it.
        outputs = np.where(sample.at_limit & ~sample.wrong, sample.golden, moved)
        return Account("offset", words, look_for, outputs, is_fitted=True)

    amount = commonest(sample.errors[usable])[0]
    yield account(f"each output is off by {amount:+,}", amount)
    cases, *shape = sample.golden.shape
    if cases >= LEAST_VALUES and shape[1] * shape[2] > 1:
        amounts = np.sort(sample.errors[::2], axis=0)[cases // 4]
        held_out = np.arange(cases).reshape(-1, 1, 1, 1) % 2 == 1
        found = account("each output is off by a constant of its own, in every case", amounts)
        is_explained = (found.outputs == sample.values) & ~sample.at_limit
        if is_explained[sample.wrong & held_out].sum() > (sample.wrong & held_out).sum() / 2:
            yield found


def rewired_bits(sample: Sample, inside: Array) -> Iterator[Account]:
    """Each bit of the dump is some bit of the golden value, or its inverse, or fixed."""
    type = sample.subject.model.output.type
    at = spread(sample.for_fitting & sample.known & sample.wrong & inside, _FITTED_VALUES)
    if len(at) < _MARGIN_BITS or not 1 < type.bits < 63:
        return
    golden, places = sample.golden.astype(np.int64), np.arange(type.bits)
    ours, theirs = (
        v.ravel()[at].astype(np.int64)[:, None] >> places & 1 for v in (golden, sample.values)
    )
    outputs, changes = np.zeros_like(golden), []
    for bit in range(type.bits):
        agree = (ours == theirs[:, bit, None]).mean(axis=0)
        sources = np.flatnonzero(agree == 1)
        if agree[bit] == 1:
            outputs |= golden & 1 << bit
        elif theirs[:, bit].min() == theirs[:, bit].max():
            outputs |= int(theirs[0, bit]) << bit
            changes.append(f"bit {bit} is always {theirs[0, bit]}")
        elif agree[bit] == 0:
            outputs |= ~golden & 1 << bit
            changes.append(f"bit {bit} is inverted")
        elif len(sources):
            outputs |= (golden >> sources[0] & 1) << bit
            changes.append(f"bit {bit} holds bit {sources[0]}")
        else:
            return
    if sum("always" in change for change in changes) < type.bits - 1:
        outputs = (outputs - type.range.low) % (1 << type.bits) + type.range.low
        words = f"the output's bits are rewired: {some(changes)}"
        look_for = "the order of the bits and bytes on the output bus, and its number format"
        yield Account("residue", words, look_for, outputs, is_fitted=True)


def tables(sample: Sample, inside: Array) -> Iterator[Account]:
    """The same input of an elementwise node, or the same golden value, always goes wrong alike."""
    subject = sample.subject
    keys = {"golden value": sample.golden}
    source = sample.maps[subject.sources[0]]
    if len(subject.sources) == 1 and source.shape == sample.maps[subject.name].shape:
        keys = {"input": sample.cut(source)} | keys
    usable = sample.for_fitting & sample.known & inside
    for name, key in keys.items():
        low, high = int(key.min()), int(key.max())
        if high - low >> _TABLE_BITS or not usable.any():
            continue
        index = key.astype(np.int64) - low
        table, is_wrong = (
            np.zeros(high - low + 1, sample.values.dtype),
            np.zeros(high - low + 1, bool),
        )
        table[index[usable]], is_wrong[index[usable]] = sample.values[usable], sample.wrong[usable]
        if (table[index] == sample.values)[usable].mean() < 1 or not is_wrong.any():
            continue
        entries = np.flatnonzero(is_wrong)
        examples = some(
            (f"{n + low} gives {table[n]}" for n in entries[:: max(len(entries) // 3, 1)]), 3
        )
        which = numbered(name, entries + low) if low >= 0 else _between(name, entries + low)
        words = f"the dump depends on the {name} alone, and is wrong for {which}: {examples}"
        look_for = "the table, the clamp or the number format that such values pass through"
        outputs = np.where(is_wrong[index], table[index], sample.golden)
        yield Account("region", words, look_for, outputs, is_fitted=True)
        return


def _between(name: str, numbers: Array) -> str:
    if len(numbers) == 1:
        return f"{name} {numbers[0]}"
    return f"{len(numbers):,} {name}s from {numbers[0]} to {numbers[-1]}"
