"""Choosing the pairs of faults in one layer that are worth trying.

There are far too many to try them all. Pairs in different parts of the datapath are cheap, since
each part runs once. The others are taken by how near each fault came alone, until the allowance of
work is spent. Work is estimated, not timed, so a diagnosis is the same on every machine.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, product
from operator import and_

import numpy as np

from refmodel.datapath import Node, Reduce
from refmodel.diagnosis.mismatch import Seen
from refmodel.faults.edits import MissingPartError, Rebuild, edited
from refmodel.faults.fault import Changed, Planted
from refmodel.faults.probe import Probe
from refmodel.faults.subject import carries

# Faults that scramble nearly every output, so that being near says little about them.
_DRASTIC = (
    "kernel_flipped",
    "kernel_transposed",
    "signedness",
    "layout",
    "lane_order",
    "zero_point",
)
_NEAREST = 3  # faults that are paired with every other one

# Shares of the allowance: for pairs that share no work, and for two faults in the last stages.
_APART_SHARE, _ENDING_SHARE = 0.4, 0.25

# What a pair costs, in microseconds, as measured on the layers of LeNet-5.
_PAIR_COST = 12
_CROSSED_COST = 250  # for the sums of a fault that meets all those of the last stages
_OUTPUT_COST = 0.01  # for each value
_LATER_CELL_COST = 0.004  # for each value that a later node reads
_ENDING_COST = 300  # to prepare a new row of stages
_GATHER_COST = 60  # to work out new addresses
_SUM_COST = 15  # to start a sum that neither fault has by itself
_COMBINE_COST = 500  # to prepare a new one
_WEIGHT_COST = 0.006  # for each weight of that
_LINEAR_PRODUCT_COST, _STEPPED_PRODUCT_COST = 0.0002, 0.002
_STEP_COST, _STEPPED_WEIGHT_COST = 4, 0.02

Pair = tuple[Planted, Planted]


_ONLY_STAGES = Changed(False, False, True)


def joined(first: Planted, second: Planted) -> Node:
    ours, theirs = first.changed, second.changed
    if any(map(and_, ours, theirs)):
        for earlier, later in ((first, second), (second, first)):
            with suppress(MissingPartError):
                return edited(earlier.node, later.fault.edits)
        return first.node  # each takes away what the other changes
    a, b = first.node, second.node
    gathers = (a if ours.gathers else b).gathers
    combine = (a if ours.combine else b).combine
    return Node(gathers, combine, (a if ours.stages else b).stages, a.output, a.name)


def batches(
    ranked: Sequence[Planted], probe: Probe, seen: Seen, allowance: float
) -> Iterator[tuple[list[Pair], int]]:
    """Pairs that may be right at the probe, the likeliest batch first, and how many it was of.

    `ranked` has one node's faults, the nearest first. Work counts in about microseconds.
    """
    name = ranked[0].subject.name
    windows, later_cost = probe.windows(name), _LATER_CELL_COST * probe.cells_after(name)
    fronts, backs = _by_part(ranked)
    tried: set[frozenset[Planted]] = set()

    def afforded(pairs: Iterable[Pair], stop: float) -> tuple[list[Pair], int]:
        nonlocal allowance
        found = []
        for a, b in pairs:
            if allowance <= stop:
                break
            if _can_pair(a, b) and frozenset((a, b)) not in tried:
                tried.add(frozenset((a, b)))
                allowance -= _cost(a, b, windows) + later_cost
                found.append((a, b))
        return found, len(found)

    # A front that leaves the stages alone meets all the backs at once.
    stop, crossed, tangled = allowance * (1 - _APART_SHARE), [], []
    for front in fronts if backs else ():
        if front.changed.stages:
            tangled += afforded(product([front], backs), stop)[0]
        elif allowance > stop:
            values = windows * front.node.output.shape[0]
            allowance -= _CROSSED_COST + len(backs) * (_OUTPUT_COST * values + later_cost)
            crossed.append(front)
    place = {front: n for n, front in enumerate(fronts)}
    apart = sorted([*_crossed(crossed, backs, probe, seen), *tangled], key=lambda p: place[p[0]])
    yield apart, len(crossed) * len(backs) + len(tangled)
    endings = _nearest_first([f for f in backs if not f.fault.harmless])
    yield afforded(endings, allowance * (1 - _ENDING_SHARE))
    free = [f for f in fronts if not (carries(f.node) or _is_nested(f) or f.fault.harmless)]
    drastic = [f for f in free if f.fault.kind in _DRASTIC and f.fault.graded]
    graded = [f for f in free if f.fault.graded]
    yield afforded(product(free[:1], free), 0)
    yield afforded(chain(combinations(drastic, 2), product(free[1:_NEAREST], graded)), 0)
    yield afforded(chain(product(drastic, graded), _nearest_first(graded)), 0)


def _by_part(ranked: Sequence[Planted]) -> tuple[list[Planted], list[Planted]]:
    """The faults before the stages, the likeliest partners first; and those in the stages alone."""
    usable = [f for f in ranked if not isinstance(f.fault.edits[0], Rebuild)]
    backs = [f for f in usable if f.changed == _ONLY_STAGES]
    fronts = [f for f in usable if f.changed != _ONLY_STAGES]
    nearest = {fault: n for n, fault in enumerate(fronts[:_NEAREST])}
    fronts.sort(
        key=lambda f: (
            nearest.get(f, _NEAREST),
            f.fault.kind not in _DRASTIC or not f.fault.graded,
            f.fault.kind == "tap_dropped" or not f.fault.graded,
        )
    )
    return fronts, backs


def _crossed(
    fronts: list[Planted], backs: list[Planted], probe: Probe, seen: Seen
) -> Iterator[Pair]:
    if not fronts:
        return
    nodes = ([fault.node for fault in faults] for faults in (fronts, backs))
    for numbers, back, outputs in probe.crossed(fronts[0].subject.name, *nodes):
        for n in np.flatnonzero(~seen.wrong(outputs).any(axis=(0, 1))):
            if _can_pair(fronts[numbers[n]], backs[back]):
                yield fronts[numbers[n]], backs[back]


def _nearest_first(faults: Sequence[Planted]) -> Iterator[Pair]:
    return ((a, b) for n, b in enumerate(faults) for a in faults[:n])


def _is_nested(fault: Planted) -> bool:
    """Whether it gives a plain sum a level or a spill of its own, or any sum more taps."""
    if fault.fault.kind == "spare_lanes":
        return True
    ours, theirs = fault.subject.model.combine, fault.node.combine
    return (
        isinstance(ours, Reduce)
        and isinstance(theirs, Reduce)
        and ours.is_plain
        and not theirs.is_plain
    )


def _can_pair(a: Planted, b: Planted) -> bool:
    if a is b or (a.fault.kind.startswith("bias") and b.fault.kind.startswith("bias")):
        return False
    is_other_place = a.fault.edits[0].path != b.fault.edits[0].path  # type: ignore[union-attr]
    return a.fault.kind != b.fault.kind or is_other_place


def _cost(a: Planted, b: Planted, windows: int) -> float:
    ours, theirs, sum = a.changed, b.changed, a.subject.model.combine
    cost = _PAIR_COST + _OUTPUT_COST * windows * a.node.output.shape[0]
    if ours.stages and theirs.stages:
        cost += _ENDING_COST
    if ours.gathers and theirs.gathers:
        cost += _GATHER_COST
    if _ONLY_STAGES in (ours, theirs) or not isinstance(sum, Reduce):
        return cost
    weights, sums = sum.weights.values.size, (a.node.combine, b.node.combine)
    is_stepped = not all(isinstance(each, Reduce) and each.inside.is_linear for each in sums)
    cost += _SUM_COST + weights * windows * (
        _STEPPED_PRODUCT_COST if is_stepped else _LINEAR_PRODUCT_COST
    )
    if (ours.combine and theirs.combine) or sum.varying:
        cost += _COMBINE_COST + weights * _WEIGHT_COST
        if is_stepped:
            cost += _STEP_COST * len(sum.steps) + weights * _STEPPED_WEIGHT_COST
    return cost
