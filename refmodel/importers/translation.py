"""A source model, read: its layers, the runtime to hold them against, and its network file."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers.drafts import Draft, Table
from refmodel.layers.tensors import Origin
from refmodel.network import Network

Runner = Callable[[Array], Mapping[str, Array]]
"""Runs the source model on a batch, and gives tensors by name."""


def in_batches_of(size: int, run: Runner) -> Runner:
    """For a model with a fixed batch. The last case is repeated to fill it."""

    def run_all(x: Array) -> Mapping[str, Array]:
        starts = range(0, len(x), size)
        parts = [run(x.take(range(at, at + size), axis=0, mode="clip")) for at in starts]
        return {name: np.concatenate([part[name] for part in parts])[: len(x)] for name in parts[0]}

    return run_all


def needed(drafts: Sequence[Draft], ends: Sequence[Draft]) -> list[Draft]:
    """Without those that were folded into all their readers."""
    wanted = set(ends)
    for draft in reversed(drafts):
        if draft in wanted:
            wanted.update(draft.inputs)
    return [draft for draft in drafts if draft in wanted]


def source_maps(run: Runner, drafts: Sequence[Draft], x: Array) -> dict[Draft, Array]:
    """What the source runtime has for each draft. The first is the input, and `x` is for it."""
    tensors = run(drafts[0].to_source(x))
    return {drafts[0]: x} | {d: d.from_source(tensors[d.tensor]) for d in drafts[1:]}


@dataclass(frozen=True, eq=False)
class Translation:
    drafts: Sequence[Draft]
    """The input and then the layers, with their types chosen and their arrays as integers."""
    runtime: str
    run: Runner
    notes: Sequence[str]
    unchecked: Sequence[Draft] = field(default_factory=list)
    """Layers whose arithmetic, on purpose, is not that of the runtime at hand."""
    as_deployed: Callable[[Array], Array] | None = None
    """The last layer's tensor from the untouched file, where `run` runs a rewritten one."""

    @cached_property
    def names(self) -> dict[Draft, str]:
        names, counts = {self.drafts[0]: "input"}, Counter[str]()
        for draft in self.drafts[1:]:
            counts[draft.kind] += 1
            names[draft] = f"{draft.kind}{counts[draft.kind]}"
        return names

    def network(self, name: str, scratch: Path) -> Network:
        """Its tensors pass through files in `scratch`."""
        layers = [self._table(draft, scratch) for draft in self.drafts[1:]]
        first = {"shape": self.drafts[0].shape} | self.drafts[0].table
        network = Network.build({"name": name, "input": first, "layer": layers}, Origin(scratch))
        for draft, layer in self.names.items():
            if (shape := network.specs[layer].shape) != draft.shape:
                raise InputError(
                    f"{layer}: its settings give a map of {list(shape)}, but the model has "
                    f"{list(draft.shape)}; export the model again, with explicit padding"
                )
        return network

    def _table(self, draft: Draft, scratch: Path) -> Table:
        name = self.names[draft]
        table: Table = draft.table | {"name": name, "inputs": [self.names[d] for d in draft.inputs]}
        for key, values in draft.arrays.items():
            np.save(scratch / f"{name}.{key}.npy", np.ascontiguousarray(values))
            table[key] = table[key] | {"file": f"{name}.{key}.npy"}
        return table
