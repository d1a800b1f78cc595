"""`qualify`, from Python."""

from collections.abc import Callable
from os import PathLike

from refmodel.faults.grading import Qualification, grade
from refmodel.vectorset.opened import VectorSet
from refmodel.vectorset.slots import Slotted

_MOST_AT_ONCE = 64  # cases; the faults that an early batch catches need no later one


def qualify(
    vectors: VectorSet | str | PathLike[str],
    cases: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Qualification:
    """Apply every fault to the set's network, and see which ones its cases would catch.

    With `cases`, only that many of the first ones count.
    """
    opened = VectorSet.of(vectors)
    network, done = opened.network, 0
    cases = min(cases or opened.cases, opened.cases)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, cases * len(network.layers))

    slotted, size = Slotted(opened), min(network.batch_cases, _MOST_AT_ONCE)
    batches = slotted.batches([*network.specs, *network.varying], size, cases)
    return grade(network, slotted.storages, batches, advance, opened.manifest.fill == "zero")
