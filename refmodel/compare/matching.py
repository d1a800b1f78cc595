"""Holding a dump against the golden values, in flat memory."""

from pathlib import Path

import numpy as np

from refmodel import memory
from refmodel.compare.dumps import Stream
from refmodel.compare.result import Comparison, Difference
from refmodel.engine.threads import ahead
from refmodel.faults.evidence import ABSENT, UNKNOWN
from refmodel.fixed import Array, Range
from refmodel.memory import Selection, Storage
from refmodel.vectorset import VectorSet

_BATCH_VALUES = 1 << 20
_LISTED = 10


def match(
    vectors: VectorSet, layer: str, path: Path, storage: Storage, selection: Selection, cases: int
) -> Comparison:
    """Compare the set's first `cases` cases."""
    order, stride = storage.order, storage.depth * storage.lanes
    result = Comparison(
        layer, path, storage, selection, vectors.manifest.first_case, cases, vectors.cases
    )
    stream = Stream(memory.read_slots(path, storage, selection), storage.type.dtype)
    first = 0
    for golden in ahead(vectors.golden(layer, max(_BATCH_VALUES // stride, 1), cases)):
        count = len(golden)
        parts = [
            None if part is None else part.reshape(count, stride)
            for part in stream.take(count * stride)
        ]
        values, state = (
            None
            if part is None
            else part[:, : order.slots].reshape(golden.shape)
            if storage.row_major
            else part.take(order.positions, axis=1)
            for part in parts
        )
        assert values is not None
        wrong = values != golden
        result.compared += golden.size
        if state is not None:
            wrong = (wrong | (state == UNKNOWN)) & (state != ABSENT)
            result.compared -= int(np.count_nonzero(state == ABSENT))
        if wrong.any():
            _tally(
                result,
                stream,
                first,
                golden,
                values,
                wrong,
                None if state is None else state == UNKNOWN,
            )
        first += count
    slots, unknown = stream.finish()
    result.words, result.unknown_surplus = slots // storage.lanes, unknown // storage.lanes
    return result


def _tally(
    result: Comparison,
    stream: Stream,
    first: int,
    golden: Array,
    values: Array,
    wrong: Array,
    unknown: Array | None,
) -> None:
    storage = result.storage
    result.mismatches += int(np.count_nonzero(wrong))
    result.by_element = wrong.sum(axis=0) + (0 if result.by_element is None else result.by_element)
    cases = np.flatnonzero(wrong.any(axis=(1, 2, 3)))
    result.cases_wrong += len(cases)
    result.first_wrong_cases += (first + cases[: _LISTED - len(result.first_wrong_cases)]).tolist()

    known = wrong if unknown is None else wrong & ~unknown
    if unknown is not None:
        result.unknown += int(np.count_nonzero(unknown))
    if known.any():
        wide = np.int64 if storage.type.bits < 63 else object
        errors = values[known].astype(wide) - golden[known].astype(wide)
        ends = (int(errors.min()), int(errors.max()), *(result.errors or ()))
        result.errors = Range(min(ends), max(ends))

    # The first ones are those that come first in the file.
    for case in cases[: _LISTED - len(result.first)].tolist():
        slots = np.sort(storage.order.positions[wrong[case]])[: _LISTED - len(result.first)]
        for slot, *at in zip(
            slots.tolist(),
            *(axis.tolist() for axis in storage.order.indices(slots)[0]),
            strict=True,
        ):
            number = (first + case) * storage.depth * storage.lanes + slot
            run, place = stream.run_at(number)
            is_unknown = run.unknown is not None and bool(run.unknown[place])
            is_unfit = not is_unknown and run.unfit is not None and bool(run.unfit[place])
            word, lane = divmod(number, storage.lanes)
            result.first.append(
                Difference(
                    result.first_case + first + case,
                    *at,
                    line=run.line(place),
                    word=word + result.selection.skip,
                    lane=lane,
                    expected=golden.item(case, *at),
                    actual=None if is_unknown or is_unfit else values.item(case, *at),
                    text=run.text(place),
                    unfit=is_unfit,
                )
            )
