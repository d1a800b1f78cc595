"""The other ways in which a dump might be arranged: layouts, delays and slips."""

from collections.abc import Iterator

import numpy as np

from refmodel.diagnosis.mismatch import Mismatch
from refmodel.faults.arrangement import Arrangement, delayed, rearrangements, slipped
from refmodel.order import Order

_NEAR_DELAYS = 8  # words
_FARTHEST_DELAY = 1 << 20  # slots that are searched for a stretch of the first case
_LEAD = 1 << 16  # slots by which even a small case may be late
_SIGNATURE = 12  # values that are looked for, to find a longer delay
_STRETCHES = 4096  # among which the liveliest is the one that is looked for


def arrangements(mismatch: Mismatch, loop_order: Order) -> Iterator[Arrangement]:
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
