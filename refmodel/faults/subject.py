"""A network as a row of nodes, any of which a faulty one can stand in for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from refmodel.datapath import Arguments, Combine, Datapath, Node, OverTaps, Scope
from refmodel.datapath.nodes import lenient
from refmodel.engine.carry import Carried, Held, in_blocks
from refmodel.engine.combiners import Combiner, combiner
from refmodel.engine.plan import Plan, through_stages
from refmodel.fixed import Array, Range
from refmodel.layers.base import Layer
from refmodel.memory import Storage
from refmodel.network import Maps, Network

SLOTS = ".slots"
"""After a tensor's name: all that its file holds, empty slots too, as [case, 1, 1, slot]."""

_PREPARED_COMBINES = 16  # of one subject; each holds a copy of its weights
_LARGE_MAP = 1 << 19  # values, which the engine takes in bands or in compiled code


@dataclass(frozen=True, eq=False)
class Subject:
    """One node of a layer."""

    layer: Layer[Any]
    model: Node
    name: str
    """Of its result among a batch's maps. A layer's last node has the layer's name."""
    wiring: Mapping[str, str]
    """For each name that the node may read, the name among a batch's maps."""
    files: Mapping[str, Storage] = field(default_factory=dict)
    """How those that it reads from files lie in memory, by the node's names for them."""

    @property
    def sources(self) -> list[str]:
        """The map that each gather reads."""
        return [self.wiring[gather.source] for gather in self.model.gathers]

    def arguments(self, maps: Maps) -> Arguments:
        return {own: maps[name] for own, name in self.wiring.items() if name in maps}

    @cached_property
    def combiner(self) -> Callable[[Combine], Combiner[Any]]:
        return lru_cache(_PREPARED_COMBINES)(combiner)

    @cached_property
    def _plan(self) -> Callable[[Datapath], Plan]:
        return lru_cache(_PREPARED_COMBINES)(Plan)

    def combined(self, node: Node, maps: Maps, held: Held | None = None) -> Array:
        """For whole cases. `held` takes an uncleared accumulator from one batch to the next."""
        arguments, combine = self.arguments(maps), node.combine

        def whole(combine: Combine) -> Array:
            return self.combiner(combine).whole(node.gathers, arguments)

        if carries(node):
            assert isinstance(combine, OverTaps)
            held = {} if held is None else held
            if node.output.size > _LARGE_MAP and len(maps[self.sources[0]]) == 1:
                return in_blocks(combine, whole, held)
            return Carried(combine, whole, held).sums()
        return whole(combine)

    def run(self, node: Node, maps: Maps, held: Held | None = None) -> Array:
        if node.output.size > _LARGE_MAP and not carries(node):
            return self._plan((node,))(self.arguments(maps))
        return finished(node, self.combined(node, maps, held), Scope(self.arguments(maps)))


def carries(node: Node) -> bool:
    return isinstance(node.combine, OverTaps) and node.combine.carry is not None


def finished(node: Node, combined: Array, scope: Scope) -> Array:
    """Through the node's stages. A sum that carries over can be anything."""
    chain = node.ending(Range.of(combined)) if carries(node) else node.chain
    if scope.at or not carries(node):
        return chain(combined, scope).astype(node.output.type.dtype, copy=False)
    return through_stages(chain, combined, scope, node.output)


def subjects_of(layer: Layer[Any], files: Mapping[str, Storage] | None = None) -> list[Subject]:
    """`files` has the storage of a set's tensors, by their names in the set."""
    wiring, found, nodes = dict(layer.wiring), [], lenient(layer.datapath)
    names = layer.wiring | {"weights": f"{layer.name}.weights"}
    files = files or {}
    stored = {own: files[name] for own, name in names.items() if name in files}
    wiring |= {own + SLOTS: names[own] + SLOTS for own in stored if names[own] + SLOTS in files}
    for node in nodes:
        name = layer.name if node is nodes[-1] else f"{layer.name}/{node.name}"
        found.append(Subject(layer, node, name, dict(wiring), stored))
        wiring[node.name] = name
    return found


def subjects(network: Network, files: Mapping[str, Storage]) -> list[Subject]:
    return [subject for layer in network.layers for subject in subjects_of(layer, files)]


def completed(circuit: Sequence[Subject], maps: Maps) -> Maps:
    """With the results of the nodes inside those layers that `maps` has."""
    maps = dict(maps)
    for subject in circuit:
        if subject.layer.name in maps and subject.name not in maps:
            maps[subject.name] = subject.run(subject.model, maps)
    return maps


class Replay:
    """A network with some faulty nodes, run over whole cases in their order."""

    def __init__(self, circuit: Sequence[Subject], faulty: Mapping[str, Node]) -> None:
        self._circuit, self._faulty = circuit, faulty
        self._held: dict[str, Held] = defaultdict(dict)

    def __call__(self, golden: Maps, given: Maps | None = None) -> Maps:
        """`golden` has the completed maps of one batch, and `given` any faulty ones already known.

        A map that comes out unchanged is the very same array as in `golden`.
        """
        maps = golden | (given or {})
        for subject in self._circuit:
            name = subject.name
            if name not in golden:
                continue
            if name in self._faulty:
                maps[name] = subject.run(self._faulty[name], maps, self._held[name])
            elif any(maps[source] is not golden[source] for source in subject.sources):
                maps[name] = subject.run(subject.model, maps)
            if maps[name] is not golden[name] and np.array_equal(maps[name], golden[name]):
                maps[name] = golden[name]
        return maps
