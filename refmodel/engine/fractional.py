"""Saturating sums of rounded 16-bit products, for which processors have instructions.

They take twice as many lanes as int32 does, and half as many steps.
"""

from typing import Any

import numpy as np

from refmodel.datapath import Reduce
from refmodel.engine.folds import Loop
from refmodel.fixed import Range, Rounding
from refmodel.native import add_q15_products, has_q15

INT16 = Range(-1 << 15, (1 << 15) - 1)
_DROPPED = 15


def in_q15(sum: Reduce, loop: Loop) -> Loop:
    """The same loop on int16, if the sum is of this kind. Else it is returned as it is."""
    bounds, rule, fold = sum.inside, sum.inside.rule, loop.fold
    if not (rule and sum.is_plain and fold.taps.shape[1] == 1 and not bounds.term.acting):
        return loop
    is_narrow = rule.saturates and bounds.overflows and INT16.covers(rule.range)
    # The operands move left, so that the product loses exactly 15 bits.
    lift = _DROPPED - (bounds.step_fraction - bounds.fraction)
    cell_room, weight_room = (16 - each.signed_bits for each in (bounds.operands, bounds.weights))
    has_room = min(cell_room, weight_room) >= 0 and 0 <= lift <= cell_room + weight_room
    if not (is_narrow and has_room and rule.rounding is Rounding.HALF_UP and has_q15()):
        return loop
    cell_lift = min(lift, cell_room)
    ends = [np.array([end], np.int16) for end in rule.range]

    def step(total: Any, cells: list[Any], weights: list[Any]) -> Any:
        total = add_q15_products(total, *cells, *weights)
        return total if rule.range == INT16 else total.clip(*ends)

    narrow = fold._replace(
        start=fold.start.astype(np.int16),
        step=step,
        finish=lambda total: fold.finish(total.astype(fold.start.dtype)),
        weights=(fold.weights << lift - cell_lift).astype(np.int16),
        cell_dtype=np.dtype(np.int16),
    )
    return Loop(narrow, lambda values: values.astype(np.int16) << cell_lift)
