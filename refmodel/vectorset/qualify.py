"""`qualify`, from Python."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

from refmodel.faults.grading import Cases, Qualification, grade
from refmodel.faults.grading.qualification import VERDICTS
from refmodel.faults.subject import subjects_of
from refmodel.stimulus.sites import Sites
from refmodel.vectorset.each_layer import LayerSets, Progress, Sets, folder_of
from refmodel.vectorset.opened import VectorSet
from refmodel.vectorset.slots import Slotted

_MOST_AT_ONCE = 64  # cases; the faults that an early batch catches need no later one


@dataclass(frozen=True)
class LayerQualifications(Qualification):
    """Of a folder with a set for each layer. The lists are those of all the sets together."""

    layers: dict[str, Qualification]

    @classmethod
    def of(cls, layers: dict[str, Qualification]) -> Self:
        lists = {
            name: [item for each in layers.values() for item in getattr(each, name)]
            for name in (*VERDICTS, "coverage")
        }
        return cls(tuple(layers), **lists, layers=layers)

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """By layer and verdict."""
        return {
            layer: {verdict: len(getattr(each, verdict)) for verdict in VERDICTS}
            for layer, each in self.layers.items()
        }

    def as_json(self) -> dict[str, Any]:
        return asdict(replace(self, layers={})) | {"layers": self.counts}

    @property
    def _seen_at(self) -> str:
        return "each layer"


def qualify(
    vectors: Sets, cases: int | None = None, progress: Progress | None = None
) -> Qualification:
    """Apply every fault to the set's network, and see which ones its cases would catch.

    With `cases`, only that many of the first ones count.
    """
    if sets := LayerSets.of(vectors):
        return LayerQualifications.of(sets.results(lambda n: qualify(sets[n], cases), progress))
    opened = vectors if isinstance(vectors, VectorSet) else VectorSet(folder_of(vectors))
    network, slotted = opened.network, Slotted(opened)
    number, size = min(cases or opened.cases, opened.cases), min(network.batch_cases, _MOST_AT_ONCE)
    batches = partial(slotted.batches, [*network.specs, *network.varying], size, number)
    aimed = Sites(subjects_of(network.layers[0])[0]).numbers
    golden = Cases(batches, number, slotted.storages, opened.manifest.fill == "zero", aimed)
    return grade(network, golden, progress or (lambda done, total: None))
