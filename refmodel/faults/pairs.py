"""Choosing the pairs of faults in one layer that are worth trying.

There are far too many to try them all. Pairs in different parts of the datapath are cheap, since
each part runs once. The others are taken by how near each fault came alone, until the allowance of
work is spent. Work is estimated, not timed, so a diagnosis is the same on every machine.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, product

from refmodel.faults.datapath import Datapath
from refmodel.faults.fault import Planted
from refmodel.primitives import WindowMac

# Faults that scramble nearly every output, so that being near says little about them.
_DRASTIC = (
    "kernel_flipped",
    "kernel_transposed",
    "signedness",
    "layout",
    "lane_order",
    "zero_point",
)
_REPEATABLE = ("signedness", "operand_width")  # of the input, and of the weights
_NEAREST = 3

Pair = tuple[Planted, Planted]


def _parts(fault: Planted) -> tuple[bool, bool, bool]:
    path, model = fault.datapath, fault.subject.model
    return path.feed is not model.feed, path.core is not model.core, path.back is not model.back


def joined(first: Planted, second: Planted) -> Datapath:
    ours, theirs = _parts(first), _parts(second)
    if any(a and b for a, b in zip(ours, theirs, strict=True)):
        return second.fault.edit(first.datapath)
    a, b = first.datapath, second.datapath
    return Datapath(
        (a if ours[0] else b).feed, (a if ours[1] else b).core, (a if ours[2] else b).back
    )


def chosen(
    ranked: Sequence[Planted], windows: int, later_cells: int, allowance: float
) -> Iterator[Pair]:
    """`ranked` has one layer's faults, the nearest first. Each pair is to be tried on this many
    windows, and this many values are read in later layers. Work counts in about microseconds.
    """
    usable = [f for f in ranked if f.fault.kind != "pool_mode"]
    backs = [f for f in usable if _parts(f) == (False, False, True)]
    fronts = [f for f in usable if _parts(f) != (False, False, True)]
    nearest = {fault: n for n, fault in enumerate(fronts[:_NEAREST])}
    fronts.sort(
        key=lambda f: (
            nearest.get(f, _NEAREST),
            f.fault.kind not in _DRASTIC or not f.fault.graded,
            f.fault.kind == "tap_dropped" or not f.fault.graded,
        )
    )
    free = [
        f
        for f in fronts
        if not (f.datapath.core.carry or f.datapath.core.partials or f.fault.harmless)
    ]
    drastic = [f for f in free if f.fault.kind in _DRASTIC and f.fault.graded]
    graded = [f for f in free if f.fault.graded]
    tiers = [
        (0.4, product(fronts, backs)),
        (0.25, _nearest_first([f for f in backs if not f.fault.harmless])),
        (
            1.0,
            chain(
                product(free[:1], free),
                combinations(drastic, 2),
                product(free[1:_NEAREST], graded),
                product(drastic, graded),
                _nearest_first(graded),
            ),
        ),
    ]
    seen: set[frozenset[Planted]] = set()
    for share, pairs in tiers:
        stop = allowance * (1 - share)
        for a, b in pairs:
            if allowance <= stop:
                break
            if _can_pair(a, b) and frozenset((a, b)) not in seen:
                seen.add(frozenset((a, b)))
                allowance -= _cost(a, b, windows) + 0.004 * later_cells
                yield a, b


def _nearest_first(faults: Sequence[Planted]) -> Iterator[Pair]:
    return ((a, b) for n, b in enumerate(faults) for a in faults[:n])


def _can_pair(a: Planted, b: Planted) -> bool:
    if a is b or (a.fault.kind.startswith("bias") and b.fault.kind.startswith("bias")):
        return False
    return a.fault.kind != b.fault.kind or a.fault.kind in _REPEATABLE or _parts(a) != _parts(b)


def _cost(a: Planted, b: Planted, windows: int) -> float:
    (feed, core, back), (feed2, core2, back2) = _parts(a), _parts(b)
    cost = 12 + 0.01 * windows * a.subject.layer.output.shape[0]
    cost += 250 * (back and back2) + 60 * (feed and feed2)
    op = a.subject.model.core.op
    if (feed or core) and (feed2 or core2) and isinstance(op, WindowMac):
        is_stepped = not (a.datapath.core.is_linear and b.datapath.core.is_linear)
        cost += 15 + op.weights.size * windows * (0.002 if is_stepped else 0.0002)
        if core and core2:
            cost += (
                350
                + op.weights.size * 0.006
                + is_stepped * (4 * len(op.steps) + op.weights.size * 0.02)
            )
    return cost
