"""Thinning out the guesses about a large sum's adders, on a few of its filters.

Preparing a sum takes time for every weight, and the walk gives hundreds of ways to add them up.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from refmodel.datapath import Parameter, Positions, Reduce, Scope
from refmodel.datapath.stage import specialiser
from refmodel.diagnosis.mismatch import Seen
from refmodel.engine.combiners import combiner
from refmodel.faults.edits import Change, edited
from refmodel.faults.fault import Planted
from refmodel.fixed import Array, Range
from refmodel.network import Maps

_LEAST_WEIGHTS = 1 << 11  # below which a whole sum is as quick to prepare
_FILTERS = 3
_KEPT = 12  # of the guesses that come nearest without being right
_KEPT_IN_A_TIE = 36


def _is_about_adders(planted: Planted) -> bool:
    fault = planted.fault
    return not fault.graded and all(
        isinstance(edit, Change)
        and edit.path == ("combine",)
        and edit.values.keys() <= {"taps", "levels", "spill", "term"}
        for edit in fault.edits
    )


def _of_filters(sum: Reduce, filters: Array) -> Reduce:
    def some(held: Parameter) -> Parameter:
        values = np.broadcast_to(held.array, (sum.depth, *held.array.shape[1:]))[filters]
        return replace(held, values=values, fraction=held.point, moves=(), stages=())

    outputs = replace(sum.outputs, shape=(len(filters), *sum.outputs.shape[1:]))
    return replace(
        sum, weights=some(sum.weights), bias=sum.bias and some(sum.bias), outputs=outputs
    )


def thinned(faults: list[Planted], maps: Maps, numbers: Array, seen: Seen) -> list[Planted]:
    """The faults are those of the dump's own node, and `seen` is the dump at these positions."""
    subject = faults[0].subject
    model, sum = subject.model, subject.model.combine
    if not isinstance(sum, Reduce) or sum.groups > 1:
        return faults
    if sum.weights.values.size < _LEAST_WEIGHTS:
        return faults
    at = Positions.numbered(numbers, *model.output.shape[1:])
    if sum.varying:  # only the case that has most of the wrong values, with its weights as fixed
        wrong = seen.wrong(at.pick(maps[subject.name])[..., 0]).sum(axis=(1, 2))
        case, arguments = np.bincount(at.case.ravel(), wrong).argmax(), subject.arguments(maps)
        sum = specialiser({name: arguments[name][case] for name in sum.varying})(sum)
        is_own = at.case.ravel() == case
        at, seen = Positions(*(each[is_own] for each in at)), seen.each(lambda each: each[is_own])
    scope, golden = Scope(subject.arguments(maps), at), at.pick(maps[subject.name])[..., 0]
    filters = np.argsort(-seen.wrong(golden).sum(axis=(0, 2)), kind="stable")[:_FILTERS]
    cells = [model.gathers[0].cells(maps[subject.sources[0]], at)]
    small, sums = replace(model, combine=_of_filters(sum, filters)), dict[Planted, Array]()
    for planted in filter(_is_about_adders, faults):
        combine = edited(small, planted.fault.edits).combine
        if combine.bounds.fraction == sum.bounds.fraction and combine.bounds.range.signed_bits < 64:
            sums[planted] = combiner(combine).at(cells, scope).astype(np.int64)
    if not sums or sum.bounds.range.signed_bits > 63:
        return faults
    every = combiner(sum).at(cells, scope).astype(np.int64).repeat(len(sums), axis=2)
    every[:, filters] = np.concatenate(list(sums.values()), axis=2)
    outputs = model.ending(Range.of(every))(every, scope)[..., 0]
    distances = seen.distance(outputs)[:, filters].sum(axis=(0, 1))
    limit, ranks = np.sort(distances)[:_KEPT][-1], distances.argsort(kind="stable").argsort()
    is_far = (distances > limit) | ((ranks >= _KEPT_IN_A_TIE) & (distances > 0))
    far = set(compress(sums, is_far))
    return [planted for planted in faults if planted not in far]
