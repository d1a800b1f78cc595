"""A source of inputs, with the tensors that differ from case to case added to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from refmodel.faults.subject import Subject, subjects_of
from refmodel.network import Maps, Network
from refmodel.stimulus.generated import Generated
from refmodel.stimulus.parameters import Choices
from refmodel.stimulus.source import Batch, Source


@dataclass(frozen=True)
class WithParameters:
    """Case k's depend only on the network, the seed and k, unless a directed case chose them."""

    inputs: Source
    network: Network
    seed: int
    generated: Generated | None
    """The source of the inputs, if it has directed cases."""

    @property
    def description(self) -> str:
        return self.inputs.description

    @property
    def directed(self) -> range:
        return self.inputs.directed

    def select(self, first: int, count: int | None) -> range:
        return self.inputs.select(first, count)

    def batches(self, cases: range, size: int) -> Iterator[Batch]:
        return (Batch(b.cases, partial(self._batch, b)) for b in self.inputs.batches(cases, size))

    @cached_property
    def _subjects(self) -> list[Subject]:
        return [subjects_of(layer)[0] for layer in self.network.layers if layer.per_case]

    def _batch(self, batch: Batch) -> Maps:
        cases = [self._case(case) for case in batch.cases]
        return batch.make() | {
            name: np.stack([case[name] for case in cases]) for name in self.network.varying
        }

    def _case(self, case: int) -> Maps:
        found = dict(self.generated.chosen(case) if self.generated else {})
        for subject in self._subjects:
            names = {name: subject.wiring[name] for name in subject.layer.per_case}
            if not found.keys() >= set(names.values()):
                values = Choices(subject, f"{self.seed}/case/{case}").random()
                found |= {names[name]: tensor for name, tensor in values.items()}
        return found
