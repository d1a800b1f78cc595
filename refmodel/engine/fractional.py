"""Saturating sums of 16-bit products that are rounded half up, as DSPs have them.

Processors have instructions that multiply and round these in one.
"""

from typing import Any

import numpy as np

from refmodel.datapath import Reduce
from refmodel.engine.folds import Loop, in_pairs
from refmodel.fixed import Array, Range, Rounding
from refmodel.native import Fold, add_q15_products, has_q15, pair_products

INT16 = Range(-1 << 15, (1 << 15) - 1)
_Q15 = 15


def fractional_loop(sum: Reduce, fold: Fold) -> Loop | None:
    """A quicker form of the sum's usual fold, if it is of this kind."""
    bounds, rule = sum.inside, sum.inside.rule
    if not (rule and sum.is_plain and fold.taps.shape[1] == 1 and not bounds.term.acting):
        return None
    dropped = bounds.step_fraction - bounds.fraction
    is_narrow = INT16.covers(bounds.operands.joined(bounds.weights)) and rule.type.bits < 31
    rounds = rule.rounding is Rounding.HALF_UP and 0 < dropped <= _Q15
    if not (is_narrow and rounds and rule.saturates and bounds.overflows):
        return None
    # In Q15 the operands move left, so that the product loses exactly 15 bits.
    cell_room, weight_room = (16 - each.signed_bits for each in (bounds.operands, bounds.weights))
    lift = _Q15 - dropped
    if INT16.covers(rule.range) and lift <= cell_room + weight_room and has_q15():
        return _in_q15(fold, rule.range, min(lift, cell_room), max(lift - cell_room, 0))
    return _with_the_half_as_a_product(fold, rule.range, dropped)


def _in_q15(fold: Fold, kept: Range, cell_lift: int, weight_lift: int) -> Loop:
    def step(total: Any, cells: list[Any], weights: list[Any]) -> Any:
        total = add_q15_products(total, *cells, *weights)
        return total if kept == INT16 else total.clip(*np.array(kept, np.int16))

    weights = (fold.weights << weight_lift).astype(np.int16)
    return Loop(_changed(fold, step, weights), lambda x: x.astype(np.int16) << cell_lift)


def _with_the_half_as_a_product(fold: Fold, kept: Range, dropped: int) -> Loop:
    """cell * weight + 1 * half is a sum of two products."""

    def step(total: Any, cells: list[Any], weights: list[Any]) -> Any:
        term = pair_products(*cells, *weights) >> np.int32(dropped)
        return (total + term).clip(*np.array(kept, np.int32))

    weights = in_pairs(fold.weights, np.array(1 << dropped - 1))
    return Loop(_changed(fold, step, weights), lambda x: in_pairs(x, np.array(1)))


def _changed(fold: Fold, step: Any, weights: Array) -> Fold:
    """Its cells and its total are of the weights' type."""
    return fold._replace(
        start=fold.start.astype(weights.dtype),
        step=step,
        finish=lambda total: fold.finish(total.astype(fold.start.dtype)),
        weights=weights,
        cell_dtype=weights.dtype,
    )
