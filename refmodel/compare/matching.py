"""Holding a dump against the golden values, in flat memory."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from refmodel import memory
from refmodel.compare.dumps import Stream
from refmodel.compare.passes import Passes
from refmodel.compare.result import Comparison, Difference
from refmodel.datapath import carrier
from refmodel.diagnosis.mismatch import KNOWN, Seen
from refmodel.engine.threads import ahead
from refmodel.errors import InputError
from refmodel.fixed import Array, Range
from refmodel.memory import Selection, Storage
from refmodel.vectorset import VectorSet

_BATCH_VALUES = 1 << 20
_STRIP_VALUES = 1 << 18  # of a batch that differs, at a time
_LISTED = 10


def match(
    vectors: VectorSet, layer: str, path: Path, storage: Storage, selection: Selection, cases: int
) -> Comparison:
    """Compare the set's first `cases` cases."""
    first_case, stride = vectors.manifest.first_case, storage.depth * storage.lanes
    result = Comparison(
        layer,
        vectors.results[layer],
        path,
        storage,
        selection,
        first_case,
        cases,
        vectors.cases,
    )
    if layer in vectors.partials:
        result.passes = Passes(vectors.partials[layer])
    # The words of a whole case take far more memory than its values, so those that are listed
    # are read a second time.
    stream, again = (stream_of(path, storage, selection) for _ in range(2))
    for golden in ahead(vectors.golden(layer, max(_BATCH_VALUES // stride, 1), cases)):
        first = stream.taken // stride
        slots, state = stream.take(len(golden) * stride)
        sources = _telling_copies(result, slots, state, golden) if storage.order.repeats else None
        seen = Seen(
            memory.tensors(slots, storage),
            None if state is None else memory.tensors(state, storage),
        )
        if state is None and np.array_equal(seen.values, golden):
            result.compared += golden.size
            continue
        wrong = seen.wrong(golden)
        result.compared += golden.size if state is None else int(np.count_nonzero(seen.present))
        if wrong.any():
            _tally(result, first, golden, seen, wrong)
            places = islice(_wrong_slots(storage, wrong, sources), _LISTED - len(result.first))
            result.first += [
                _difference(result, again, first + case, slot, golden[case])
                for case, slot in places
            ]
    length, unknown = stream.finish()
    result.words, result.unknown_surplus = length // storage.lanes, unknown // storage.lanes
    return result


def stream_of(path: Path, storage: Storage, selection: Selection) -> Stream:
    return Stream(memory.read_slots(path, storage, selection), storage.type.dtype)


def _telling_copies(result: Comparison, slots: Array, state: Array | None, golden: Array) -> Array:
    """Where tiles overlap, a wrong copy of an element stands for all of them.

    It is moved into the element's own slot. Returns the slot that each element then came from.
    """
    order, count = result.storage.order, len(golden)
    copies, own = order.copies
    values = slots.reshape(count, -1)
    states = np.full_like(values, KNOWN, np.uint8) if state is None else state.reshape(count, -1)
    seen, elements = Seen(values[:, copies], states[:, copies]), order.elements[copies]
    cases, wrong = np.nonzero(seen.wrong(golden.reshape(count, -1)[:, elements]))
    both_known = seen.known & (states[:, own] == KNOWN)
    differ = (seen.values != values[:, own]) & both_known
    differ |= seen.unknown & (states[:, own] == KNOWN)
    result.copies_differ = result.copies_differ or bool(differ.any())
    positions = np.tile(order.positions.ravel(), (count, 1))
    positions[cases, elements[wrong]] = copies[wrong]
    for array in (values, states):
        array[cases, own[wrong]] = array[cases, positions[cases, elements[wrong]]]
    return positions.reshape(golden.shape)


def _tally(result: Comparison, first: int, golden: Array, seen: Seen, wrong: Array) -> None:
    result.mismatches += int(np.count_nonzero(wrong))
    if seen.state is not None:
        result.unknown += int(np.count_nonzero(seen.unknown))
    most = result.cases * (wrong[0].size // result.spec.size)
    counts = wrong.reshape(-1, *result.spec.shape).sum(axis=0, dtype=np.min_scalar_type(most))
    result.by_element = counts if result.by_element is None else counts + result.by_element
    if result.passes:
        result.passes.add(result.first_case + first, golden, seen, wrong)
    cases = first + np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1))
    result.cases_wrong += len(cases)
    result.first_wrong_cases = [*result.first_wrong_cases, *cases.tolist()][:_LISTED]
    known = wrong if seen.state is None else wrong & seen.known
    if errors := _errors(seen.values.ravel(), golden.ravel(), known.ravel(), result.storage):
        result.errors = errors.joined(result.errors)


def _errors(values: Array, golden: Array, chosen: Array, storage: Storage) -> Range | None:
    """The dump less the golden values, at the chosen places."""
    found, wide = None, carrier(2 << storage.type.bits)
    for start in range(0, len(values), _STRIP_VALUES):
        strip = slice(start, start + _STRIP_VALUES)
        if chosen[strip].any():
            errors = values[strip].astype(wide) - golden[strip].astype(wide)
            # The others take the value of a chosen one, which is quicker than leaving them out.
            one = errors[chosen[strip].argmax()]
            found = Range.of((errors - one) * chosen[strip]).moved(int(one)).joined(found)
    return found


def _wrong_slots(
    storage: Storage, wrong: Array, sources: Array | None
) -> Iterator[tuple[int, int]]:
    """The case and the slot of each wrong value, in the order of the file."""
    for case in np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1)).tolist():
        if sources is not None:
            yield from ((case, int(slot)) for slot in np.sort(sources[case][wrong[case]]))
            continue
        slots = storage.order.spread(wrong[case, None])[0]
        for start in range(0, len(slots), _STRIP_VALUES):
            for slot in np.flatnonzero(slots[start : start + _STRIP_VALUES]):
                yield case, start + int(slot)


def _difference(
    result: Comparison, stream: Stream, case: int, slot: int, golden: Array
) -> Difference:
    storage = result.storage
    index = [int(n[0]) for n in storage.order.indices(np.array([slot]))[0]]
    channel, row, column = index[-3:]
    number = case * storage.depth * storage.lanes + slot
    if (found := stream.run_at(number)) is None:
        raise InputError(f"{result.dump} changed while it was read; let the simulation end first")
    run, place = found
    is_unknown = run.unknown is not None and bool(run.unknown[place])
    is_unfit = not is_unknown and run.unfit is not None and bool(run.unfit[place])
    return Difference(
        case=result.first_case + case,
        channel=channel,
        height=row,
        width=column,
        line=run.line(place),
        word=number // storage.lanes + result.selection.skip,
        lane=number % storage.lanes,
        expected=golden.item(*index),
        actual=None if is_unknown or is_unfit else run.values.item(place),
        text=run.text(place),
        unfit=is_unfit,
        time=run.place(place).time,
        pass_number=index[0] if result.passes else None,
    )
