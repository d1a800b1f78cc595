"""Screening the ways for a large map's accumulator not to be cleared, on the map's first rows."""

from collections.abc import Sequence

import numpy as np

from refmodel.diagnosis.mismatch import Mismatch
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.corner import Corner
from refmodel.faults.fault import Planted

_REPLAYED = 3


def likeliest(mismatch: Mismatch, way: Arrangement, faults: Sequence[Planted]) -> list[Planted]:
    """Those that are right in the corner of every case, by how many wrong values they give."""
    if not faults:
        return []
    explained, corners = dict.fromkeys(faults, 0), {f: Corner(f.subject, f.node) for f in faults}
    rows, columns = corners[faults[0]].rows, corners[faults[0]].columns
    index = np.indices((way.order.shape[0], rows, columns), sparse=True)
    for case, maps in mismatch.numbered_batches():
        seen = mismatch.seen_at(way, np.array(case), *index)
        wrong = seen.wrong(maps[mismatch.target][0, :, :rows, :columns])
        for fault in list(explained):
            outputs, is_sure = (each[0] for each in corners[fault].outputs(maps))
            if (seen.wrong(outputs) & is_sure).any():
                del explained[fault]
            else:
                explained[fault] += int(np.count_nonzero(wrong & is_sure))
        if not explained:
            break
    return sorted(filter(explained.get, explained), key=lambda f: -explained[f])[:_REPLAYED]
