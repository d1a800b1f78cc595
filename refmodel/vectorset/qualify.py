"""`qualify`, from Python."""

from os import PathLike

from refmodel.faults.qualification import Qualification, grade
from refmodel.vectorset.opened import VectorSet


def qualify(vectors: VectorSet | str | PathLike[str], cases: int | None = None) -> Qualification:
    """Apply every fault to the set's network, and see which ones its cases would catch.

    With `cases`, only that many of the first ones count.
    """
    opened = VectorSet.of(vectors)
    network = opened.network
    files = {tensor: opened.storage(tensor) for tensor in opened.files}
    return grade(network, files, opened.batches(list(network.specs), network.batch_cases, cases))
