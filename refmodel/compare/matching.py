"""Holding a dump against the golden values, in flat memory."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from refmodel import memory
from refmodel.compare.dumps import Stream
from refmodel.compare.result import Comparison, Difference
from refmodel.engine.threads import ahead
from refmodel.faults.evidence import ABSENT, KNOWN, UNKNOWN, Seen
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
        vectors.network.specs[layer],
        path,
        storage,
        selection,
        first_case,
        cases,
        vectors.cases,
    )
    stream = Stream(memory.read_slots(path, storage, selection), storage.type.dtype)
    for golden in ahead(vectors.golden(layer, max(_BATCH_VALUES // stride, 1), cases)):
        first = stream.taken // stride
        slots, state = stream.take(len(golden) * stride)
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
            result.first += islice(_differences(result, stream, first, golden, wrong), wanted)
    length, unknown = stream.finish()
    result.words, result.unknown_surplus = length // storage.lanes, unknown // storage.lanes
    return result


def _tally(result: Comparison, first: int, golden: Array, seen: Seen, wrong: Array) -> None:
    result.mismatches += int(np.count_nonzero(wrong))
    result.unknown += int(np.count_nonzero(seen.state == UNKNOWN))
    result.by_element = wrong.sum(axis=0) + (0 if result.by_element is None else result.by_element)
    cases = first + np.flatnonzero(wrong.any(axis=(1, 2, 3)))
    result.cases_wrong += len(cases)
    result.first_wrong_cases = [*result.first_wrong_cases, *cases.tolist()][:_LISTED]
    if (known := wrong & (seen.state == KNOWN)).any():
        wide = np.int64 if result.storage.type.bits < 63 else object
        errors = seen.values[known].astype(wide) - golden[known].astype(wide)
        result.errors = Range.of(errors).joined(result.errors)


def _differences(
    result: Comparison, stream: Stream, first: int, golden: Array, wrong: Array
) -> Iterator[Difference]:
    """In the order of the file."""
    storage, order = result.storage, result.storage.order
    for case in np.flatnonzero(wrong.any(axis=(1, 2, 3))).tolist():
        for slot in np.sort(order.positions[wrong[case]])[:_LISTED].tolist():
            channel, row, column = map(int, np.unravel_index(order.elements[slot], order.shape))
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
                expected=golden.item(case, channel, row, column),
                actual=None if is_unknown or is_unfit else run.values.item(place),
                text=run.text(place),
                unfit=is_unfit,
            )
