"""A source model, read: its layers, the runtime to hold them against, and its network file."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers.drafts import Draft, Table
from refmodel.layers.tensors import Origin
from refmodel.network import Network

MODEL_BYTES = (1 << 31) - 1  # protobuf's and FlatBuffers' own limit
LONGEST_REASON = 400  # characters of a runtime's own message that are passed on

Tensors = Mapping[str, Array]
"""A batch of the source model's tensors, by name."""

Runner = Callable[[Tensors], Tensors]
"""Runs the source model on its inputs."""


def in_batches_of(size: int, run: Runner) -> Runner:
    """For a model with a fixed batch. The last case is repeated to fill it."""

    def run_all(inputs: Tensors) -> Tensors:
        cases, parts = min(map(len, inputs.values())), []
        for at in range(0, cases, size):
            taken = range(at, at + size)
            parts.append(run({name: x.take(taken, 0, mode="clip") for name, x in inputs.items()}))
        return {name: np.concatenate([part[name] for part in parts])[:cases] for name in parts[0]}

    return run_all


def needed(drafts: Sequence[Draft], ends: Sequence[Draft]) -> list[Draft]:
    """Without those that were folded into all their readers."""
    wanted = set(ends)
    for draft in reversed(drafts):
        if draft in wanted:
            wanted.update(draft.inputs)
    return [draft for draft in drafts if draft in wanted]


def source_maps(
    run: Runner, drafts: Sequence[Draft], inputs: Mapping[Draft, Array]
) -> dict[Draft, Array]:
    """The inputs' maps, and what the source runtime makes of them for each of these drafts."""
    tensors = run({draft.tensor: draft.to_source(x) for draft, x in inputs.items()})
    return {d: d.from_source(tensors[d.tensor]) for d in drafts if d not in inputs} | dict(inputs)


def names_of(drafts: Sequence[Draft]) -> dict[Draft, str]:
    """Numbered by kind. The first input has no number."""
    names, counts = {}, Counter[str]()
    for draft in drafts:
        counts[draft.kind] += 1
        name = f"{draft.kind}{counts[draft.kind]}"
        names[draft] = "input" if name == "input1" else name
    return names


@dataclass(frozen=True, eq=False)
class Translation:
    drafts: Sequence[Draft]
    """The inputs and then the layers, with their types chosen and their arrays as integers."""
    ports: Mapping[str, Draft]
    """The source's inputs and then its outputs, as --from and --to would name them."""
    runtime: str
    run: Runner
    notes: Sequence[str]
    quantised: bool = True
    unchecked: Collection[Draft] = ()
    """Layers whose arithmetic, on purpose, is not that of the runtime at hand."""
    in_float: Collection[Draft] = ()
    """Layers of a quantised model that the source runtime itself computes in float."""
    as_written: Runner | None = None
    """Where `run` runs a rewritten model: the source's own nodes, each as it is written."""
    as_deployed: Runner | None = None
    """Likewise, the outputs of the source in a default session."""
    takes_pixels: bool = False
    """Whether a quantised model has --scale, --mean and --std folded into it."""

    @cached_property
    def names(self) -> dict[Draft, str]:
        return names_of(self.drafts)

    @property
    def inputs(self) -> list[Draft]:
        return [draft for draft in self.drafts if draft.kind == "input"]

    @property
    def layers(self) -> list[Draft]:
        return [draft for draft in self.drafts if draft.kind != "input"]

    @property
    def ends(self) -> list[Draft]:
        return [draft for draft in self.layers if draft in self.ports.values()]

    def network(self, name: str, scratch: Path) -> Network:
        """Its tensors pass through files in `scratch`."""
        inputs = {self.names[d]: {"shape": d.shape} | d.table for d in self.inputs}
        layers = [self._table(draft, scratch) for draft in self.layers]
        network = Network.build({"name": name, **inputs, "layer": layers}, Origin(scratch))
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
