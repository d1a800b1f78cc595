"""A dump with words lost or added: another shape, or a stream that slips."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refmodel import seeded
from refmodel.diagnosis.findings import regions
from refmodel.diagnosis.findings.accounts import Finding
from refmodel.diagnosis.findings.places import Firmness, Places
from refmodel.diagnosis.findings.sample import Sample, spread
from refmodel.diagnosis.findings.wording import counted, some
from refmodel.diagnosis.mismatch import Seen
from refmodel.faults.arrangement import Arrangement
from refmodel.fixed import Array, Range
from refmodel.order import MAP_AXES, Order, Term

_NOUNS = ("channel", "row", "column")
_NEAR = 8  # rows and columns by which both may be off
_MOST_SHAPES = 24
_AGREEING = 0.9
_MOST_SLIPS = 1 << 15
_MOST_WALKED = 1 << 21  # words that are gone through one by one
_MOST_ADDED = 1 << 21  # slots
_STRIP = 1 << 18  # slots that are widened at a time
_POLLED = 1 << 14  # values
_REACH = 1 << 12  # words that one slip may lose or add
_MOST_FAILURES = 256  # to line the streams up, after which they are taken to differ
_ANCHOR_CHANGES = 4  # of value, in a stretch by which two streams are lined up again
_LEAST_CHANGES = 24  # of value, among the words that are right once they are lined up

_SHAPE = "the loop bounds and the size of the output: padding, stride, channels and tile rounding"
_SLIP = "the handshake: data that moves on while ready is low, or a FIFO's full and empty flags"
_LOOPS = "the loop bounds, and when valid and last are raised"


class _Fit(NamedTuple):
    agreeing: int
    compared: int
    words: str


def lengths(sample: Sample) -> Iterator[Finding]:
    """The other shapes and layouts that have the dump's length, by how well the values agree."""
    mismatch, storage = sample.mismatch, sample.mismatch.storage
    stride, uneven = divmod(mismatch.dump.length, mismatch.cases)
    usual = storage.depth * storage.lanes
    if uneven or stride in (0, usual) or stride % storage.lanes:
        return
    count = len(sample.golden)
    values = mismatch.dump.slots(sample.first * stride, count * stride).values.reshape(count, -1)
    fits = []
    for order, words in list(_orders(sample, stride))[:_MOST_SHAPES]:
        fits.append(_fitted(sample.golden, order.gathered(values), words))
    size = f"each case has {counted(stride // storage.lanes, 'word')}, not {storage.depth:,}"
    if not fits:
        return
    best = max(fits, key=lambda fit: fit.agreeing / fit.compared)
    share = best.agreeing / best.compared
    if share >= _AGREEING:
        agree = "all" if share == 1 else f"{share:.0%} of"
        text = f"{size}: it is {best.words}. Read so, {agree} the values in common are right"
        explains = max(sample.count - (best.compared - best.agreeing), 0)
        yield Finding("length", text, _SHAPE, explains, is_exact=True)
        return
    fits.sort(key=lambda fit: -round(fit.agreeing / fit.compared * _NEAR))
    others = f" (or {some((fit.words for fit in fits[1:]), 2)})" if fits[1:] else ""
    text = f"{size}, which fits {fits[0].words}{others}; the values differ as well"
    yield Finding("length", text, _SHAPE, sample.count)


def _orders(sample: Sample, stride: int) -> Iterator[tuple[Order, str]]:
    storage = sample.mismatch.storage
    ours, lanes = storage.order, storage.lanes
    reasons = dict(_reasons(sample))
    shapes = list(reasons)
    for axis, size in enumerate(ours.shape):
        guess = stride * size // ours.slots
        shapes += [(*ours.shape[:axis], n, *ours.shape[axis + 1 :]) for n in (guess, guess + 1)]
    channels, rows, columns = ours.shape
    if min(rows, columns) > 1:
        shapes += [(channels, rows + n, columns + n) for n in range(-_NEAR, _NEAR + 1)]
    for shape in dict.fromkeys(shape for shape in shapes if min(shape) > 0 and shape != ours.shape):
        order = Order(ours.terms, MAP_AXES, shape)
        if -(-order.slots // lanes) * lanes == stride:
            yield order, _shape_words(shape, ours.shape) + reasons.get(shape, "")
    for axes, tile in product((MAP_AXES, (*MAP_AXES[1:], "channel")), (1, 2, 4, 8, 16, 32, 64)):
        tiled = Term("channel", 1, tile)
        terms = tuple(Term(axis, tile if axis == "channel" else 1) for axis in axes)
        order = Order((*terms, tiled) if tile > 1 else terms, MAP_AXES, ours.shape)
        if order.slots == stride:
            yield order, f"the layout {order}"


def _reasons(sample: Sample) -> Iterator[tuple[tuple[int, ...], str]]:
    """The shapes that the usual mistakes in a layer's keys give."""
    gather, (channels, *plane) = sample.subject.model.gathers[0], sample.golden.shape[1:]
    yield (gather.shape[0], *plane), ", as many as the input has"
    if gather.window is None:
        return
    slides = gather.window.rows, gather.window.columns
    mistakes: dict[str, list[dict[str, int]]] = {
        "with the stride ignored": [{"stride": 1}] * 2,
        "with the dilation ignored": [{"dilation": 1}] * 2,
        "with windows that start at every pixel": [
            {"before": 0, "after": s.span - 1} for s in slides
        ],
        "with the size rounded up": [{"ceil": True}] * 2,
        "with the size rounded down": [{"ceil": False}] * 2,
        "with padding on one side only": [{"before": 0}] * 2,
        "with no padding": [{"before": 0, "after": 0}] * 2,
    }
    for words, changes in mistakes.items():
        sizes = (s._replace(**c).outputs for s, c in zip(slides, changes, strict=True))  # type: ignore[arg-type]
        yield (channels, *sizes), f", as {words}"


def _shape_words(shape: tuple[int, ...], ours: tuple[int, ...]) -> str:
    changed = [
        f"{counted(new, noun)} for {old}"
        for noun, new, old in zip(_NOUNS, shape, ours, strict=True)
        if new != old
    ]
    return f"the shape {'x'.join(map(str, shape))}, with {' and '.join(changed)}"


def _fitted(golden: Array, values: Array, words: str) -> _Fit:
    """The smaller of two maps may lie at either end of the larger, amid it, or all over it."""
    ways = []
    for ours, theirs in zip(golden.shape[1:], values.shape[1:], strict=True):
        small, large = sorted((ours, theirs))
        spare, step = large - small, max(-(-large // small), 1)
        parts = [slice(start, start + small) for start in dict.fromkeys((0, spare // 2, spare))]
        if step > 1 and len(range(0, large, step)) == small:
            parts.append(slice(0, large, step))
        ways.append([(p, slice(None)) if ours > theirs else (slice(None), p) for p in parts])
    best = 0
    for way in product(*ways):
        ours_at, theirs_at = zip(*way, strict=True)
        best = max(best, int(np.count_nonzero(golden[:, *ours_at] == values[:, *theirs_at])))
    return _Fit(best, prod(map(min, golden.shape, values.shape)), words)


class _Slips(NamedTuple):
    lost: list[int]
    """Words of the golden stream."""
    added: list[int]
    """Words of the dump."""
    right: list[tuple[int, int]]
    """Stretches of the dump that are right once the streams are lined up."""


def slips(sample: Sample, where: Places) -> Iterator[Finding]:
    mismatch, storage = sample.mismatch, sample.mismatch.storage
    usual, lanes = Arrangement.of(storage), storage.lanes
    golden = usual.spread(sample.golden).ravel()
    start = sample.first * usual.stride
    length = min(len(golden) + min(len(golden), _MOST_ADDED), mismatch.dump.length - start)
    # Lanes that some word leaves spare may hold anything.
    is_used: Any = np.ones(1, bool)
    if lanes > 1:
        is_used = usual.spread(np.ones_like(sample.golden[:1], bool)).reshape(-1, lanes).all(axis=0)
    ours, theirs = _as_words(golden, mismatch.dump.slots(start, length // lanes * lanes), is_used)
    is_walked = sample.is_whole and len(ours) <= _MOST_WALKED
    found = _as_subsequence(ours, theirs) if is_walked else None
    found = found or _lined_up(ours, theirs)
    slipped = len(found.lost) + len(found.added)
    # A stretch that holds a copy of another can also be read as words added, and as many lost.
    is_two_way = (
        found.lost and found.added and mismatch.dump.length == mismatch.cases * usual.stride
    )
    if not slipped or (is_two_way and slipped * lanes > (1 - _AGREEING) * sample.count):
        return
    is_right = np.zeros(max(len(theirs), len(ours)), bool)
    for start, stop in found.right:
        is_right[start:stop] = True
    explained = sample.wrong & _in_words(sample, is_right[: len(ours)])
    count = int(np.count_nonzero(explained))
    if 2 * count <= sample.count:
        return
    if np.count_nonzero(np.diff(sample.values.flat[spread(explained, _POLLED)])) >= _LEAST_CHANGES:
        text, look_for = _slip_words(sample, where, found, theirs)
        yield Finding("dropped", text, look_for, count, is_exact=True)


def _as_words(golden: Array, dump: Seen, is_used: Array) -> tuple[Array, Array]:
    """One number for each word. That of a word with an unknown lane is no golden word's."""
    lanes = len(is_used)
    if lanes == 1 and dump.state is None:
        return golden, dump.values
    if lanes == 1 and golden.itemsize < 4:
        wide = np.dtype(f"i{2 * golden.itemsize}").type
        return golden, np.where(dump.known, dump.values, wide(np.iinfo(wide).max))
    factors = seeded.integers("lanes", Range(1, 1 << 62), (lanes,)) * is_used

    def mixed(seen: Seen) -> Array:
        values, known = seen.values.reshape(-1, lanes), seen.known.reshape(-1, lanes)
        words = np.empty(len(values), np.int64)
        for start in range(0, len(words), step := max(_STRIP // lanes, 1)):
            strip = slice(start, start + step)
            words[strip] = np.where(known[strip], values[strip].astype(np.int64), 1 << 62) @ factors
        return words

    return mixed(Seen(golden)), mixed(dump)


def _in_words(sample: Sample, chosen: Array) -> Array:
    """The values of a sample that lie in chosen words."""
    storage = sample.mismatch.storage
    slots = chosen.repeat(storage.lanes) if storage.lanes > 1 else chosen
    return storage.order.gathered(slots.reshape(len(sample.golden), -1))


def _slip_words(sample: Sample, where: Places, found: _Slips, dump: Array) -> tuple[str, str]:
    first, parts, look_for = sample.first * sample.mismatch.storage.depth, [], _SLIP
    if found.lost:
        words = np.zeros(len(sample.golden) * sample.mismatch.storage.depth, bool)
        words[found.lost] = True
        is_lost = _in_words(sample, words)
        region = regions.find(where, is_lost, ~is_lost, Firmness.BUILT)
        listed = f"golden word {some((f'{first + n:,}' for n in found.lost), 5)}"
        if region and 2 * np.count_nonzero(is_lost) > region.size(is_lost.shape):
            listed, look_for = region.words, _LOOPS
        parts.append(f"lacks {counted(len(found.lost), 'word')} ({listed})")
    if found.added:
        added = np.array(found.added)
        repeats = (dump[added] == dump[added - 1]).mean() >= _AGREEING
        noun = "repeated word" if repeats else "extra word"
        listed = some((f"{first + n:,}" for n in found.added), 5)
        parts.append(f"has {counted(len(added), noun)} (word {listed})")
    return f"the dump {' and '.join(parts)}; the words between are right, but moved", look_for


def _as_subsequence(golden: Array, dump: Array) -> _Slips | None:
    """Words that are only lost, or only added, are found however close together they are."""
    is_short = len(dump) < len(golden)
    small, large = (dump, golden) if is_short else (golden, dump)
    if len(small) == len(large):
        return None
    wanted, skipped, at = [*small.tolist(), None], [], 0
    for n, word in enumerate(large.tolist()):
        if word == wanted[at]:
            at += 1
        else:
            skipped.append(n)
    if at < len(small):
        return None
    everything = [(0, len(dump))]
    return _Slips(skipped, [], everything) if is_short else _Slips([], skipped, everything)


def _lined_up(golden: Array, dump: Array) -> _Slips:
    """After each difference, go on from the nearest place where the streams agree again."""
    found, here, there, failures = _Slips([], [], []), 0, 0, 0
    while here < len(golden) and there < len(dump) and len(found.right) < _MOST_SLIPS:
        size = min(len(golden) - here, len(dump) - there, _REACH)
        differs = np.flatnonzero(golden[here : here + size] != dump[there : there + size])
        run = int(differs[0]) if len(differs) else size
        found.right.append((there, there + run))
        here, there = here + run, there + run
        if run == size:
            continue
        ahead = golden[here : here + _REACH], dump[there : there + _REACH]
        lost, added = _distance(ahead[1], ahead[0]), _distance(*ahead)
        is_only_wrong = _distance(ahead[0][1:], ahead[1][1:]) == 0
        if is_only_wrong or lost == added == _REACH:
            here, there, failures = here + 1, there + 1, failures + 1
            if failures > _MOST_FAILURES:
                break
        elif lost <= added:
            found.lost.extend(range(here, here + lost))
            here += lost
        else:
            found.added.extend(range(there, there + added))
            there += added
    return found


def _distance(start: Array, stream: Array) -> int:
    """How far into a stream the first words of another are."""
    changes = np.flatnonzero(np.diff(start))
    if len(changes) < _ANCHOR_CHANGES:
        return _REACH
    size = int(changes[_ANCHOR_CHANGES - 1]) + 2
    places = np.arange(max(len(stream) - size + 1, 0))
    for n in (0, *changes[:_ANCHOR_CHANGES], *(changes[:_ANCHOR_CHANGES] + 1)):
        places = places[stream[places + n] == start[n]]
    return int(places[0]) if len(places) else _REACH
