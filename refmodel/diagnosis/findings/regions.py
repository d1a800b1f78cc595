"""The simplest region that holds some values of a dump, and leaves out the others.

A region is where a few parts meet. Each part must save more bits, in saying which values are the
chosen ones, than it takes to name, so chance gives no region.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import log2, prod
from typing import NamedTuple

import numpy as np

from refmodel.diagnosis.findings import places
from refmodel.diagnosis.findings.places import Counter, Firmness, Part, Places, Tally
from refmodel.diagnosis.findings.wording import counted, numbered, plural, runs
from refmodel.fixed import Array

_MOST_PARTS = 3
_MARGIN_BITS = 12
_LEAST_SHARE = 0.9  # of the chosen values that a part holds
_FAINT = 0.1  # of the highest rate, below which a number of a counter has only strays
_LONGEST_PERIOD = 32  # beyond which only powers of two are tried
_MOST_LISTED = 8
_LONG_COUNT = 1 << 19  # numbers, beyond which a counter's are only outlined
_OUTLINED = 1 << 15
_POLLED = 256  # numbers, which rule out most periods


@dataclass(frozen=True)
class Region:
    parts: tuple[Part, ...]

    @property
    def words(self) -> str:
        return ", in ".join(part.words for part in self.parts)

    @cached_property
    def mask(self) -> Array:
        return reduce(np.logical_and, (part.mask for part in self.parts))

    def size(self, shape: tuple[int, ...]) -> int:
        return int(np.count_nonzero(self.mask)) * prod(shape) // self.mask.size

    @property
    def bits(self) -> float:
        return sum(part.bits for part in self.parts)

    @property
    def firmness(self) -> Firmness:
        return min(part.firmness for part in self.parts)


class _Choice(NamedTuple):
    """Some of a counter's numbers: those in some spans, which may recur with a period."""

    words: str
    look_for: str
    spans: Sequence[slice]
    bits: float
    firmness: Firmness = Firmness.BUILT
    period: int | None = None

    @property
    def is_at_ends(self) -> bool:
        return all(None in (span.start, span.stop) for span in self.spans)

    def total(self, counts: Array) -> int:
        if self.period is None:
            return sum(_total(counts[span]) for span in self.spans)
        whole = len(counts) - len(counts) % self.period
        turns, rest = counts[:whole].reshape(-1, self.period), counts[whole:]
        return sum(_total(turns[:, span]) + _total(rest[span]) for span in self.spans)

    def share(self, size: int) -> float:
        turn = range(self.period or size)
        return sum(len(turn[span]) for span in self.spans) / len(turn)

    def chosen(self, size: int) -> Array:
        turn = np.zeros(self.period or size, bool)
        for span in self.spans:
            turn[span] = True
        return np.tile(turn, -(-size // len(turn)))[:size]


def _total(counts: Array) -> int:
    return int(np.count_nonzero(counts) if counts.dtype == bool else counts.sum())


def find(
    where: Places, chosen: Array, others: Array, least: Firmness = Firmness.VALUES
) -> Region | None:
    """Values that are in neither mask say nothing.

    A few words of the stream can be one part where a channel and a column are two, so a region
    that has such a part gives way to one of the map's own that is as good.
    """
    found = _narrowed(where, where.counters, chosen, others, least)
    if found is None or not any(part.is_in_stream for part in found.parts):
        return found
    plain = _narrowed(
        where, [c for c in where.counters if not c.is_of_stream], chosen, others, least
    )
    if plain and _worth(plain, chosen, others) + _MARGIN_BITS >= _worth(found, chosen, others):
        return plain
    return found


def _worth(region: Region, chosen: Array, others: Array) -> float:
    totals, inside = (_total(chosen), _total(others)), region.mask
    return (
        _saving(totals, _total(chosen & inside), _total(others & inside), Firmness.BUILT)
        - region.bits
    )


def _narrowed(
    where: Places, counters: list[Counter], chosen: Array, others: Array, least: Firmness
) -> Region | None:
    """By the best part, then by the best within that, and so on."""
    parts: list[Part] = []
    while len(parts) < _MOST_PARTS and others.any() and chosen.any():
        part = _best_part(where, counters, chosen, others, least, is_first=not parts)
        if part is None:
            break
        parts.append(part)
        chosen, others = chosen & part.mask, others & part.mask
    return Region(tuple(parts)) if parts else None


def _best_part(
    where: Places,
    counters: list[Counter],
    chosen: Array,
    others: Array,
    least: Firmness,
    is_first: bool,
) -> Part | None:
    """Within a region, a channel or a value that shows no errors most often just hides them."""
    least = least if is_first else max(least, Firmness.LISTED)
    tallies = Tally(chosen), Tally(others)
    totals = tallies[0].total, tallies[1].total
    best, most = None, float(_MARGIN_BITS)
    for part in (part for part in where.parts if part.firmness >= least):
        hit = _total(tallies[0].over(part.mask.shape) * part.mask)
        if hit >= _LEAST_SHARE * totals[0]:
            missed = _total(tallies[1].over(part.mask.shape) * part.mask)
            if (saved := _saving(totals, hit, missed, part.firmness) - part.bits) > most:
                best, most = part, saved
    for counter in counters:
        hits, misses = map(counter.counts, tallies)
        may_be_channels = counter.noun == "channel" or len(hits) > _LONG_COUNT
        for choice in (c for c in _choices(counter, hits, misses) if c.firmness >= least):
            if may_be_channels and not is_first and 2 * choice.share(len(hits)) > 1:
                continue
            saved = _saving(totals, choice.total(hits), choice.total(misses), choice.firmness)
            bits = choice.bits + (0 if counter.is_axis else 2)
            if saved - bits > most:
                mask, most = counter.mask(choice.chosen(len(hits))), saved - bits
                is_in_stream = counter.is_of_stream and not choice.is_at_ends
                best = Part(
                    choice.words, choice.look_for, mask, bits, choice.firmness, is_in_stream
                )
    return best


def _entropy(first: int, second: int) -> float:
    return sum(count * log2((first + second) / count) for count in (first, second) if count)


def _saving(totals: tuple[int, int], hits: int, misses: int, firmness: Firmness) -> float:
    """The bits that a part with these counts saves. One that leaks must at least be small."""
    chosen, others = totals
    is_loose = hits < chosen or firmness == Firmness.VALUES
    if hits < _LEAST_SHARE * chosen or (is_loose and 2 * misses > others):
        return 0
    saved = _entropy(*totals) - _entropy(hits, misses) - _entropy(chosen - hits, others - misses)
    # What is fitted more freely must do clearly better, and not by a few bits in thousands.
    return saved * (1 - (Firmness.BUILT - firmness) / 8)


def _choices(counter: Counter, hits: Array, misses: Array) -> Iterator[_Choice]:
    for used in _used(hits, misses):
        yield from _stretches(counter, used, len(hits))
        yield from _periods(counter, used, len(hits))
        if 1 < len(used) <= _MOST_LISTED:
            words = numbered(counter.noun, used + counter.first) + counter.of
            spans, bits = [slice(n, n + 1) for n in used], 2 + len(used) * log2(len(hits))
            yield _Choice(words, counter.look_for, spans, bits, Firmness.LISTED)


def _used(hits: Array, misses: Array) -> Iterator[Array]:
    """The numbers that have hits, and then those that have more than strays."""
    if len(hits) > _LONG_COUNT:
        yield _outline(hits)
        return
    rates = hits / np.maximum(np.add(hits, misses, dtype=np.int64), 1)
    every, strong = np.flatnonzero(hits), np.flatnonzero(rates > _FAINT * rates.max())
    yield every
    if len(strong) < len(every):
        yield strong


def _outline(hits: Array) -> Array:
    """Enough of very many numbers to show their ends, their widest gap and their period."""
    found, room = [], _OUTLINED
    for start in range(0, len(hits), _OUTLINED):
        block = hits[start : start + _OUTLINED] != 0
        if block.any() and room > 0:
            found.append(start + np.flatnonzero(block))
            room -= len(found[-1])
        elif block.any():
            found.append(start + np.array([block.argmax(), block.tobytes().rindex(1)]))
    return np.concatenate(found)


def _stretches(counter: Counter, used: Array, size: int) -> Iterator[_Choice]:
    noun, look_for, of = counter.noun, counter.look_for, counter.of
    low, high, cost = int(used[0]), int(used[-1]), log2(size)

    def span(start: int, stop: int) -> str:
        ends = (f"{n + counter.first:,}" for n in dict.fromkeys((start, stop)))
        return f"{noun if start == stop else plural(noun)} {'-'.join(ends)}"

    def end(side: str, count: int) -> str:
        return f"the {side} {noun if count == 1 else counted(count, noun)}{of}"

    is_time = noun == "case" or "dump" in of
    count = size - low
    words, advice = f"{end('last', count)} ({span(low, size - 1)})", look_for
    tiles = [t for t in (*counter.tiles, 2, 4, 8, 16, 32, 64) if t <= low and size % t == count]
    if counter.is_axis and tiles:
        advice = places.TILE if noun == "channel" else f"{look_for}; or {places.TILE}"
        if noun == "channel" or count > 1:
            words += f", left over from tiles of {' or '.join(map(str, dict.fromkeys(tiles)))}"
    if low >= places.LEAST_MEMORY and low & low - 1 == 0 and not counter.first:
        words += f", from 2^{low.bit_length() - 1} on"
        advice = f"{advice}; or {places.ADDRESS}" if tiles else places.ADDRESS
    if is_time and count > low:
        words = f"{plural(noun)}{of} from {low + counter.first:,} on"
    yield _Choice(words, advice, [slice(low, None)], 1 + min(2 * log2(count), cost))
    power = 1 << max(low.bit_length() - 1, 0)
    if (
        power >= places.LEAST_MEMORY
        and not counter.first
        and not (counter.is_axis and power == low)
    ):
        words = f"{plural(noun)}{of} from {power:,} (2^{power.bit_length() - 1}) on"
        yield _Choice(words, places.ADDRESS, [slice(power, None)], 2)
    words = f"{end('first', high + 1)} ({span(0, high)})"
    if not counter.first:
        yield _Choice(words, look_for, [slice(high + 1)], 1 + min(2 * log2(high + 1), cost))
    words = span(low, high) + of
    if low == high and counter.tiles:
        words += f" (lane {low % counter.tiles[0]} of {counter.tiles[0]})"
    spans, bits = [slice(low, high + 1)], 2 + cost * (1 if low == high else 2)
    yield _Choice(words, look_for, spans, bits, Firmness.LISTED if is_time else Firmness.BUILT)
    if low < high and not is_time:
        gap = int(np.diff(used).argmax())
        before, after = int(used[gap]) + 1, size - int(used[gap + 1])
        words = f"{end('first', before).removesuffix(of)} and {end('last', after)}"
        spans = [slice(before), slice(size - after, None)]
        yield _Choice(words, look_for, spans, 3 + 2 * log2(before * after))


def _periods(counter: Counter, used: Array, size: int) -> Iterator[_Choice]:
    powers = (1 << n for n in range(_LONGEST_PERIOD.bit_length(), _LONG_COUNT.bit_length()))
    for period in (*range(2, _LONGEST_PERIOD + 1), *powers):
        if period >= size - 1 or used[-1] - used[0] < period:
            break
        if period == counter.row:
            continue
        if (
            len(used) > _POLLED >= period
            and np.bincount(used[:_POLLED] % period, None, period).all()
        ):
            continue
        is_used = np.bincount((used + counter.first) % period, minlength=period) > 0
        rests = np.flatnonzero(is_used)
        changes = int(np.count_nonzero(is_used != np.roll(is_used, 1)))
        if changes not in (2, 4) or (changes == 4 and size < 3 * period):
            continue
        noun = counter.noun
        if period == 2:
            words = f"the {'odd' if rests[0] else 'even'} {plural(noun)}{counter.of}"
        else:
            words = f"the {plural(noun)}{counter.of} with {noun} % {period} = {runs(rests)}"
        is_lane = len(rests) == 1 or noun in ("channel", "lane")
        advice = f"{places.LANE}; or {places.SEAM}" if is_lane else places.SEAM
        advice = {"case": counter.look_for, "channel": places.LANE}.get(noun, advice)
        bits = 1 + log2(period) * (1 + min(len(rests), changes)) + (period & period - 1 > 0)
        ends = np.flatnonzero(
            np.diff(np.roll(is_used, -counter.first), prepend=False, append=False)
        )
        yield _Choice(
            words, advice, [slice(*span) for span in ends.reshape(-1, 2)], bits, period=period
        )
