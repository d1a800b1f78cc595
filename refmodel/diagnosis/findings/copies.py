"""Wrong values that are right somewhere else."""

from collections.abc import Iterator
from math import prod

import numpy as np

from refmodel import seeded
from refmodel.diagnosis.findings.accounts import LEAST_SHARE, LEAST_VALUES, Finding
from refmodel.diagnosis.findings.sample import Sample, commonest, spread
from refmodel.diagnosis.findings.wording import counted, some
from refmodel.fixed import Array, Range

_VOTERS = 64  # wrong values that are looked for
_VOTES = 2048  # of each: the nearest places that have it
_TRIED = 3  # distances with the most votes
_SURPRISE_BITS = 48
_SIGNATURE_CASES = 4
_STRETCHES, _STRETCH = 4, 16  # that are looked for in a large sample, and the values of each
_AXES = ("case", "channel", "row", "column")

_STALE = "a buffer that is read before it is written: when done is raised, and the swap of buffers"
_ADDRESS = "the read and the write address there: its base, its stride and its width"
_HELD = "valid that is high with no new data, or a register that is not enabled"


class Copies:
    def __init__(self, sample: Sample) -> None:
        self._sample, self._wrong = sample, sample.known_wrong
        kinds, counts = np.unique(sample.golden, return_counts=True)
        values = sample.values[self._wrong]
        at = kinds.searchsorted(values).clip(0, len(kinds) - 1)
        self._chances = np.where(kinds[at] == values, counts[at], 1) / sample.golden.size
        """For each wrong value, that some golden value equals it."""
        self._slots = sample.slots(sample.mismatch.storage.order).ravel()

    def findings(self) -> Iterator[Finding]:
        if len(self._chances) < LEAST_VALUES:
            return
        for words, look_for, source in (*self._moved(), *self._mapped(), *self._elsewhere()):
            fits = (source == self._sample.values)[self._wrong]
            count, chance = int(fits.sum()), self._chances.sum()
            if count < LEAST_VALUES or count - chance < LEAST_SHARE * (self._sample.count - chance):
                continue
            # Runs of one value are one coincidence, and not many.
            values = self._sample.values[self._wrong][fits]
            firsts = np.unique(values, return_index=True)[1]
            is_varied = commonest(values)[1] < (1 - LEAST_SHARE / 2) * count
            if is_varied and -np.log2(self._chances[fits][firsts]).sum() >= _SURPRISE_BITS:
                yield Finding("copied", f"the wrong values {words}", look_for, count, is_exact=True)

    def _moved(self) -> Iterator[tuple[str, str, Array]]:
        """All from the same distance away."""
        golden, window = self._sample.golden, self._sample.window
        yield "are the right ones of the previous case", _STALE, self._previous()
        for distance in self._voted(golden, self._sample.values, self._wrong):
            source = np.roll(golden, -distance)
            at = np.flatnonzero(self._wrong & (source == self._sample.values))
            if len(at) and distance % golden.size:
                yield *_from_afar(at, distance, golden.shape, is_address=not window), source
        yield "are the right ones of the first case", _STALE, golden[:1]
        order = np.argsort(self._slots)
        if (np.diff(order) < 0).any() and not window:
            ours, theirs, wrong = (
                each.reshape(len(golden), -1)[:, order]
                for each in (golden, self._sample.values, self._wrong)
            )
            for distance in self._voted(ours, theirs, wrong):
                source = np.roll(ours, -distance)[:, np.argsort(order)].reshape(golden.shape)
                side = "later" if distance > 0 else "earlier"
                words = (
                    f"are the right ones of {counted(abs(distance), 'place')} {side} in the file"
                )
                yield words, _ADDRESS, source

    def _previous(self) -> Array:
        """Before the first case, a buffer holds whatever it was reset to."""
        source = np.roll(self._sample.golden, 1, axis=0)
        if self._wrong[0].any():
            source[0] = commonest(self._sample.values[0][self._wrong[0]])[0]
        return source

    def _voted(self, golden: Array, values: Array, wrong: Array) -> list[int]:
        order = np.argsort(golden.ravel(), kind="stable")
        ranked, votes = golden.ravel()[order], []
        for at in spread(wrong, _VOTERS):
            value = values.ravel()[at]
            alike = order[ranked.searchsorted(value) : ranked.searchsorted(value, "right")]
            middle = int(alike.searchsorted(at))
            votes.append(alike[max(middle - _VOTES // 2, 0) : middle + _VOTES // 2] - at)
        distances, counts = np.unique(np.concatenate(votes), return_counts=True)
        best = np.lexsort((abs(distances), -counts))[:_TRIED]
        return [int(distances[n]) for n in best if counts[n] >= LEAST_VALUES // 2]

    def _mapped(self) -> Iterator[tuple[str, str, Array]]:
        """Each element from some other one, which its values in half of the cases identify."""
        sample = self._sample
        cases, *shape = sample.golden.shape
        golden, values = (each.reshape(cases, -1) for each in (sample.golden, sample.values))
        if cases < 2 * _SIGNATURE_CASES:
            return
        factors = seeded.integers("signature", Range(1, 1 << 62), (len(golden[::2]),)) | 1
        ours, theirs = (factors @ each[::2].astype(np.int64) for each in (golden, values))
        order = np.argsort(ours, kind="stable")
        source = order[ours[order].searchsorted(theirs).clip(0, len(order) - 1)]
        is_moved = (ours[source] == theirs) & (ours != theirs)
        is_moved &= (golden[1::2, source] == values[1::2]).all(axis=0)
        here = np.flatnonzero(is_moved)
        if len(here):
            source = np.where(is_moved, source, np.arange(len(source)))
            words = _mapping(here, source[here], tuple(shape), self._slots)
            yield words, _ADDRESS, golden[:, source].reshape(sample.golden.shape)

    def _elsewhere(self) -> Iterator[tuple[str, str, Array]]:
        sample, storage = self._sample, self._sample.mismatch.storage
        output = sample.subject.model.output
        for name in dict.fromkeys(sample.subject.sources):
            source = sample.maps[name].reshape(len(sample.golden), -1)
            if source.shape[1] >= output.size:
                kept = sample.cut(source[:, : output.size].reshape(-1, *output.shape))
                look_for = "a buffer that input and output share, a bypass, or a missing write"
                yield f"are those of {name}, at the same address", look_for, kept
        order = np.argsort(self._slots)
        stream = sample.values.reshape(len(sample.values), -1)[:, order]
        before = np.roll(stream, storage.lanes)[:, np.argsort(order)].reshape(sample.golden.shape)
        golden = np.roll(sample.golden.reshape(stream.shape)[:, order], storage.lanes)
        is_lively = golden[:, np.argsort(order)].reshape(before.shape) != sample.golden
        yield "repeat the word before them", _HELD, np.where(is_lively, before, sample.golden)


def far_copies(sample: Sample) -> Iterator[Finding]:
    """For a large sample: stretches of the dump are looked for among all its golden values."""
    golden, values, size = sample.golden.ravel(), sample.values.ravel(), sample.golden.itemsize
    everything, distances = golden.tobytes(), []
    for at in spread(sample.known_wrong, _STRETCHES).tolist():
        stretch = values[at : at + _STRETCH].astype(golden.dtype)
        if 2 * len(np.unique(stretch)) >= _STRETCH:
            found, spare = divmod(everything.find(stretch.tobytes()), size)
            if found >= 0 and not spare:
                distances.append(found - at)
    if not distances:
        return
    distance = commonest(np.array(distances))[0]
    fits = (np.roll(golden, -distance) == values) & sample.known_wrong.ravel()
    if (count := int(np.count_nonzero(fits))) >= LEAST_SHARE * sample.count:
        words, look_for = _from_afar(spread(fits, _VOTES), distance, sample.golden.shape, True)
        yield Finding("copied", f"the wrong values {words}", look_for, count, is_exact=True)


def _from_afar(
    at: Array, distance: int, shape: tuple[int, ...], is_address: bool
) -> tuple[str, str]:
    """The words and the advice, if these places hold the values of others at one distance."""
    here = np.array(np.unravel_index(at, shape))
    there = np.array(np.unravel_index((at + distance) % prod(shape), shape))
    steps = [commonest(row)[0] for row in there - here]
    words = f"are the right ones of {_steps(steps)}"
    if is_address and not steps[0] and abs(distance) >= _VOTERS and distance.bit_count() == 1:
        words += f" (2^{distance.bit_length() - 1} addresses away)"
    return words, _STALE if steps[0] else _ADDRESS


def _steps(steps: list[int]) -> str:
    words = []
    for noun, step in zip(_AXES, steps, strict=True):
        if abs(step) == 1:
            words.append(f"the {'next' if step > 0 else 'previous'} {noun}")
        elif step:
            words.append(f"{counted(abs(step), noun)} {'later' if step > 0 else 'earlier'}")
    return ", ".join(words)


def _mapping(here: Array, there: Array, shape: tuple[int, ...], slots: Array) -> str:
    ours, theirs = np.unravel_index(here, shape), np.unravel_index(there, shape)
    changed = [n for n in range(3) if (ours[n] != theirs[n]).mean() > 0.05]
    if len(changed) == 1:
        noun, (axis,) = _AXES[1 + changed[0]], changed
        pairs = sorted(set(zip(ours[axis].tolist(), theirs[axis].tolist(), strict=True)))
        if len(pairs) == len(dict(pairs)):
            listed = some(f"{a} has {b}'s" for a, b in pairs)
            return f"are the right ones of another {noun}: {noun} {listed}"
    flipped = int(np.bitwise_or.reduce(slots[here] ^ slots[there]))
    if flipped.bit_count() <= 2:
        bits = " and ".join(str(n) for n in range(flipped.bit_length()) if flipped >> n & 1)
        return f"are the right ones of an address that differs in bit {bits}"
    listed = some((f"{a} has {b}'s" for a, b in zip(slots[here], slots[there], strict=True)), 4)
    return f"are the right ones of other places, the same in every case: element {listed}"
