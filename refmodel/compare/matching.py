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
from refmodel.diagnosis.evidence import ABSENT, KNOWN, UNKNOWN, Seen
from refmodel.engine.threads import ahead
from refmodel.fixed import Array, Range
from refmodel.memory import Selection, Storage
from refmodel.vectorset import VectorSet

_BATCH_VALUES = 1 << 20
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
    stream = Stream(memory.read_slots(path, storage, selection), storage.type.dtype)
    for golden in ahead(vectors.golden(layer, max(_BATCH_VALUES // stride, 1), cases)):
        first = stream.taken // stride
        slots, state = stream.take(len(golden) * stride)
        positions = None  # each element is in the slot of its own number
        if storage.order.repeats:
            positions = _telling_copies(result, slots, state, golden)
        elif not storage.row_major:
            positions = np.broadcast_to(storage.order.positions, golden.shape)
        values = memory.tensors(slots, storage)
        if state is None and np.array_equal(values, golden):
            result.compared += golden.size
            continue
        seen = Seen(
            values,
            memory.tensors(
                np.full(len(slots), KNOWN, np.uint8) if state is None else state, storage
            ),
        )
        wrong = seen.wrong(golden)
        result.compared += int(np.count_nonzero(seen.state != ABSENT))
        if wrong.any():
            _tally(result, first, golden, seen, wrong)
            wanted = _LISTED - len(result.first)
            result.first += islice(
                _differences(result, stream, first, golden, wrong, positions), wanted
            )
    length, unknown = stream.finish()
    result.words, result.unknown_surplus = length // storage.lanes, unknown // storage.lanes
    return result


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
    both_known = (seen.state == KNOWN) & (states[:, own] == KNOWN)
    differ = (seen.values != values[:, own]) & both_known
    differ |= (seen.state == UNKNOWN) & (states[:, own] == KNOWN)
    result.copies_differ = result.copies_differ or bool(differ.any())
    positions = np.tile(order.positions.ravel(), (count, 1))
    positions[cases, elements[wrong]] = copies[wrong]
    for array in (values, states):
        array[cases, own[wrong]] = array[cases, positions[cases, elements[wrong]]]
    return positions.reshape(golden.shape)


def _tally(result: Comparison, first: int, golden: Array, seen: Seen, wrong: Array) -> None:
    result.mismatches += int(np.count_nonzero(wrong))
    result.unknown += int(np.count_nonzero(seen.state == UNKNOWN))
    most = result.cases * (wrong[0].size // result.spec.size)
    counts = wrong.reshape(-1, *result.spec.shape).sum(axis=0, dtype=np.min_scalar_type(most))
    result.by_element = counts if result.by_element is None else counts + result.by_element
    if result.passes:
        result.passes.add(result.first_case + first, golden, seen, wrong)
    cases = first + np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1))
    result.cases_wrong += len(cases)
    result.first_wrong_cases = [*result.first_wrong_cases, *cases.tolist()][:_LISTED]
    if (known := wrong & (seen.state == KNOWN)).any():
        wide = carrier(1 << result.storage.type.bits)
        errors = seen.values[known].astype(wide) - golden[known].astype(wide)
        result.errors = Range.of(errors).joined(result.errors)


def _differences(
    result: Comparison,
    stream: Stream,
    first: int,
    golden: Array,
    wrong: Array,
    positions: Array | None,
) -> Iterator[Difference]:
    """In the order of the file."""
    storage, order = result.storage, result.storage.order
    for case in np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1)).tolist():
        if positions is None:
            slots = np.flatnonzero(wrong[case])[:_LISTED].tolist()
        else:
            slots = np.sort(positions[case][wrong[case]])[:_LISTED].tolist()
        for slot in slots:
            index = [int(n[0]) for n in order.indices(np.array([slot]))[0]]
            channel, row, column = index[-3:]
            number = (first + case) * storage.depth * storage.lanes + slot
            run, place = stream.run_at(number)
            is_unknown = run.unknown is not None and bool(run.unknown[place])
            is_unfit = not is_unknown and run.unfit is not None and bool(run.unfit[place])
            yield Difference(
                case=result.first_case + first + case,
                channel=channel,
                height=row,
                width=column,
                line=run.line(place),
                word=number // storage.lanes + result.selection.skip,
                lane=number % storage.lanes,
                expected=golden.item(case, *index),
                actual=None if is_unknown or is_unfit else run.values.item(place),
                text=run.text(place),
                unfit=is_unfit,
                time=run.place(place).time,
                pass_number=index[0] if result.passes else None,
            )
