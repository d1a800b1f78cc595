"""Screening the ways for a large map's accumulator not to be cleared, on the map's first rows.

Such an output depends on all that come before it, so a probe of it would take whole cases.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from refmodel.datapath import OverTaps, Positions, Scope
from refmodel.diagnosis.mismatch import Mismatch
from refmodel.engine.carry import Carried, Held
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.fault import Planted
from refmodel.faults.subject import finished
from refmodel.fixed import Array
from refmodel.network import Maps

_CORNER = 2, 64  # rows and columns
_REPLAYED = 3


def likeliest(mismatch: Mismatch, way: Arrangement, faults: Sequence[Planted]) -> list[Planted]:
    """Those that are right in the corner of every case, by how many wrong values they give."""
    explained, held = dict.fromkeys(faults, 0), defaultdict[Planted, Held](dict)
    channels, *plane = way.order.shape
    rows, columns = map(min, _CORNER, plane)
    channel, row, column = np.indices((channels, rows, columns), sparse=True)
    at = Positions(np.zeros((1, 1, 1), int), row, column)
    for case, maps in mismatch.numbered_batches() if faults else ():
        seen = mismatch.seen_at(way, np.array(case), channel, row, column)
        wrong = seen.wrong(at.pick(maps[mismatch.target])[0])
        for fault in list(explained):
            outputs, is_sure = _in_corner(fault, maps, at, held[fault], case)
            if (seen.wrong(outputs) & is_sure).any():
                del explained[fault]
            else:
                explained[fault] += int(np.count_nonzero(wrong & is_sure))
        if not explained:
            break
    return sorted(filter(explained.get, explained), key=lambda f: -explained[f])[:_REPLAYED]


def _in_corner(
    fault: Planted, maps: Maps, at: Positions, held: Held, case: int
) -> tuple[Array, Array]:
    """The outputs if the map were no more than its corner, and which of them that leaves right."""
    subject, node, combine = fault.subject, fault.node, fault.node.combine
    assert isinstance(combine, OverTaps) and combine.carry
    scope = Scope(subject.arguments(maps), at)
    cells = [gather.cells(scope.arguments[gather.source], at) for gather in node.gathers]
    rows, columns = at.row.size, at.column.size
    corner = replace(combine.outputs, shape=(combine.depth, rows, columns))
    sums = Carried(combine, lambda c: subject.combiner(c).at(cells, scope), held, corner).sums()
    outputs, carry = finished(node, sums, scope)[0], combine.carry
    if carry.one_each or (carry.outer_loops is None and case):
        return outputs, np.array(carry.one_each)
    # An output is right if it comes before all those of its run that lie just outside the corner.
    order = combine.outputs.trimmed()
    index = np.indices(np.minimum(order.shape, (combine.depth, rows + 1, columns + 1)).tolist())
    slots, is_outside = order.slot(*index), (index[1] >= rows) | (index[2] >= columns)
    run, outside = prod(order.extents[carry.outer_loops or 0 :]), np.sort(slots[is_outside])
    own = slots[:, :rows, :columns]
    return outputs, outside.searchsorted(own // run * run) == outside.searchsorted(own)
