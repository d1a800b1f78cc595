"""An accumulator that is not cleared, in the top left corner of a map.

Such an output depends on all that come before it, so a probe of it would take whole cases.
"""

from dataclasses import replace
from math import prod

import numpy as np

from refmodel.datapath import Node, OverTaps, Positions, Scope
from refmodel.engine.carry import Carried, Held
from refmodel.faults.subject import Subject, finished
from refmodel.fixed import Array
from refmodel.network import Maps

_CORNER = 2, 64  # rows and columns


class Corner:
    """Of one faulty node. It must be given the cases in their order."""

    def __init__(self, subject: Subject, node: Node) -> None:
        combine = node.combine
        assert isinstance(combine, OverTaps) and combine.carry
        self._subject, self._node, self._carry = subject, node, combine.carry
        self.rows, self.columns = map(min, _CORNER, combine.outputs.shape[1:])
        self._combine, self._order = combine, combine.outputs.trimmed()
        self._own_order = replace(combine.outputs, shape=(combine.depth, self.rows, self.columns))
        self._held: Held = {}
        self._seen = 0

    def outputs(self, maps: Maps) -> tuple[Array, Array]:
        """As if the map were no more than its corner, and which of them that leaves right."""
        subject, node, arguments = self._subject, self._node, self._subject.arguments(maps)
        cases = len(maps[subject.sources[0]])
        at = Positions(*np.indices((cases, self.rows, self.columns), sparse=True))
        scope = Scope(arguments, at)
        cells = [gather.cells(arguments[gather.source], at) for gather in node.gathers]

        def sums_of(cleared: OverTaps) -> Array:
            return subject.combiner(cleared).at(cells, scope)

        sums = Carried(self._combine, sums_of, self._held, self._own_order).sums()
        is_sure = np.array(True) if self._carry.one_each else self._are_first()
        if self._carry.outer_loops is None and not self._carry.one_each:
            is_sure = is_sure & (self._seen + at.case[..., None] == 0)
        self._seen += cases
        outputs = finished(node, sums, scope)
        return outputs, np.broadcast_to(is_sure, outputs.shape)

    def _are_first(self) -> Array:
        """The outputs that come before all those of their run that lie just outside the corner."""
        order, rows, columns = self._order, self.rows, self.columns
        index = np.indices(
            np.minimum(order.shape, (order.shape[0], rows + 1, columns + 1)).tolist()
        )
        slots = np.broadcast_to(order.slot(*index), index[0].shape)
        outside = np.sort(slots[(index[1] >= rows) | (index[2] >= columns)])
        run, own = prod(order.extents[self._carry.outer_loops or 0 :]), slots[:, :rows, :columns]
        return np.asarray(outside.searchsorted(own // run * run) == outside.searchsorted(own))
