"""The other ways in which a dump might be arranged: layouts, delays and slips."""

from collections.abc import Iterator

import numpy as np

from refmodel.diagnosis.evidence import Evidence
from refmodel.diagnosis.mismatch import Mismatch, Seen
from refmodel.faults.arrangement import Arrangement, delayed, rearrangements, slipped
from refmodel.order import Order

_NEARER = 0.7  # how much closer another arrangement must bring the dump
_FARTHER = 2  # and how much farther it may take it, along with a fault
_NEAR_DELAYS = 8  # words
_FARTHEST_DELAY = 1 << 20  # slots that are searched for a stretch of the first case
_LEAD = 1 << 16  # slots by which even a small case may be late
_SIGNATURE = 12  # values that are looked for, to find a longer delay
_STRETCHES = 4096  # among which the liveliest is the one that is looked for


class Ways:
    """Each is held against the model at the evidence's screen."""

    def __init__(self, mismatch: Mismatch, evidence: Evidence, loop_order: Order) -> None:
        self.usual = Arrangement.of(mismatch.storage)
        self.all = [self.usual, *_arrangements(mismatch, loop_order)]
        numbers, self._golden = evidence.screen()
        self._seen = {way: evidence.seen_at(way, numbers) for way in self.all}
        self._gaps = {way: self._gap(seen) for way, seen in self._seen.items()}

    def _gap(self, seen: Seen) -> float:
        if seen.unknown.any() or not seen.known.any():
            return np.inf
        return float(seen.distance(self._golden).sum() / np.count_nonzero(seen.known))

    def screened(self, way: Arrangement) -> Seen:
        return self._seen[way]

    @property
    def exact(self) -> list[Arrangement]:
        """The others under which the dump is right."""
        return [way for way in self.all[1:] if not self._seen[way].wrong(self._golden).any()]

    @property
    def nearest(self) -> Arrangement:
        """The usual one, unless another brings the dump much nearer to the model."""
        best = min(self._gaps, key=self._gaps.__getitem__)
        return best if self._gaps[best] < _NEARER * self._gaps[self.usual] else self.usual

    @property
    def plausible(self) -> list[Arrangement]:
        """The others that may go with a fault.

        One that takes the dump far from the model would fit a fault that merely undoes it. One
        that leaves nothing but a single value would fit any fault that saturates.
        """
        limit, nearest = _FARTHER * self._gaps[self.usual], self.nearest
        near = [way for way in self.all[1:] if self._gaps[way] <= limit]
        varied = [way for way in near if _is_varied(self._seen[way])]
        return sorted(varied, key=lambda way: way is not nearest)


def _is_varied(seen: Seen) -> bool:
    known = seen.values[seen.known]
    return bool((known != known[:1]).any())


def _arrangements(mismatch: Mismatch, loop_order: Order) -> Iterator[Arrangement]:
    usual, length = Arrangement.of(mismatch.storage), mismatch.dump.length
    for way in rearrangements(mismatch.storage, loop_order):
        if way.stride == usual.stride or way.stride * mismatch.cases == length:
            yield way
    yield from _delays(mismatch, usual)
    yield from _slips(mismatch, length - usual.stride * mismatch.cases)


def _delays(mismatch: Mismatch, usual: Arrangement) -> Iterator[Arrangement]:
    storage, length = mismatch.storage, mismatch.dump.length
    whole, lanes, row = usual.stride * mismatch.cases, storage.lanes, storage.order.extents[-1]
    extra = length - whole
    near = [*range(lanes, _NEAR_DELAYS * lanes + 1, lanes), 1, row, row + 1]
    delays = [extra, *_found_delays(mismatch), *(sign * n for n in near for sign in (1, -1))]
    for slots in dict.fromkeys(delays):
        if slots and -whole < 2 * slots < 2 * length - usual.stride:  # half a case must overlap
            yield delayed(storage, slots, by_case=False)
            if mismatch.cases > 1 and _keeps_most(usual, slots):
                yield delayed(storage, slots, by_case=True)
    each, uneven = divmod(extra, mismatch.cases)
    if each and not uneven and mismatch.cases > 1 and 2 * each > -usual.stride:
        yield delayed(storage, each, by_case=True, stride=usual.stride + each)


def _slips(mismatch: Mismatch, extra: int) -> Iterator[Arrangement]:
    storage, counts = mismatch.storage, [extra // mismatch.storage.lanes]
    # Unless the length shows a slip, enough must follow it to tell it from a wrong word.
    if (mismatch.first_word + _SIGNATURE) * storage.lanes < mismatch.dump.length:
        counts += [1, -1]
    for words in dict.fromkeys(counts):
        if mismatch.first_word and 0 < abs(words) <= _NEAR_DELAYS:
            yield slipped(storage, mismatch.first_word, words)


def _found_delays(mismatch: Mismatch) -> Iterator[int]:
    """Look in the dump for a lively stretch from the second half of the first case."""
    order, elements = mismatch.storage.order, mismatch.maps([0])[mismatch.target].ravel()
    reach = min(order.slots, _FARTHEST_DELAY)
    size, middle = min(_SIGNATURE, reach // 2), reach // 2
    if size < 4:
        return
    numbers = order.element_at(np.arange(middle, min(middle + _STRETCHES + size - 1, reach)))
    stretches = np.lib.stride_tricks.sliding_window_view(elements[numbers] * (numbers >= 0), size)
    liveliest = int((np.diff(stretches) != 0).sum(axis=1).argmax())
    values = mismatch.dump.slots(0, 2 * reach + _LEAD).values
    places = np.flatnonzero(values[:-size] == stretches[liveliest, 0])
    for n, value in enumerate(stretches[liveliest]):
        places = places[values[places + n] == value]
    yield from (places[:2] - middle - liveliest).tolist()


def _keeps_most(usual: Arrangement, delay: int) -> bool:
    """Of a case's elements: where most slots are empty, a small delay can lose them all."""
    if 2 * abs(delay) >= usual.stride:
        return False
    place = usual.landmarks + delay
    return 2 * int(np.count_nonzero((place >= 0) & (place < usual.stride))) > place.size
