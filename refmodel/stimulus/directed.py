"""Directed cases, built from the first layer's actual weights.

Patches aimed at the corners of the arithmetic come first. Each fault of the catalogue that they
miss, and that is not proved equivalent, is then hunted with patches made for it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from refmodel.faults import catalogue
from refmodel.faults.fault import Planted, Subject
from refmodel.faults.probe import Sums, outcomes
from refmodel.faults.proofs import Prover
from refmodel.faults.same_outputs import Verdict
from refmodel.fixed import Array, Range
from refmodel.network import Maps, Network
from refmodel.primitives import WindowMac
from refmodel.stimulus.aims import Aims
from refmodel.stimulus.patches import Patches, texture

_BACKGROUNDS = ("half", "extremes", "small", "negative", "tiny", "sparse", "coarse")
_LEAST_CASES = 6
_MOST_HUNTED_WEIGHTS = 1 << 22
_VALUES_AT_ONCE = 1 << 22
_FAILURES = Range(4, 24)  # hunts that may come to nothing: fewer, the more weights there are
_HUNTED_WEIGHTS = 1 << 16
_AIMS = 24  # telling sums that are aimed at, each from at least two starts
_POOL_VALUES = 1 << 17
_LARGE_POOL_VALUES = 1 << 19


def directed_cases(network: Network, seed: int, most: int) -> list[Maps]:
    """Up to `most` cases. What catches faults comes first, and the bounds of more filters last."""
    layer = network.layers[0]
    patches = Patches(Subject(layer), seed)
    sites = patches.sites
    chosen = _Hunt(patches, seed).patches(most * len(sites)) if sites.pixels else []

    cases = []
    for number in range(max(-(-len(chosen) // len(sites)), _LEAST_CASES)):
        style = _BACKGROUNDS[number % len(_BACKGROUNDS)]
        maps = {
            name: texture(fields.spec, style, f"{name}/{seed}/directed/{number}", fields.shape)
            for name, fields in network.inputs.items()
        }
        for site, patch in enumerate(chosen[number * len(sites) : (number + 1) * len(sites)]):
            sites.place([maps[name] for name in layer.inputs], site, patch)
        cases.append({name: x.astype(network.specs[name].type.dtype) for name, x in maps.items()})
    return cases


class _Hunt:
    def __init__(self, patches: Patches, seed: int) -> None:
        self._patches, self._aims = patches, Aims(patches, seed)
        self._subject, self._model = patches.subject, patches.model

    def patches(self, room: int) -> list[Array]:
        """At most `room` patches: the corners, and what is needed to catch each fault."""
        aims, op = self._aims, self._model.core.op
        bounds = aims.bounds(room)
        recoveries = aims.recoveries(op)[:4] if isinstance(op, WindowMac) else []
        corners = [*bounds[:2], *recoveries[:2], *aims.ties_and_limits(), *aims.peaks()]
        corners += [*recoveries[2:], *self._patches.varied(2)]
        hunts = not isinstance(op, WindowMac) or op.weights.size <= _MOST_HUNTED_WEIGHTS
        needed = self._catchers(corners) if hunts else []
        ranked = {id(patch): patch for patch in (*needed, *corners, *bounds[2:])}
        return list(ranked.values())[:room]

    def _catchers(self, corners: list[Array]) -> list[Array]:
        # A fault that moves windows or carries sums over cannot be seen in a patch. Any lively
        # case shows it.
        faults = [
            fault
            for fault in catalogue.faults(self._subject, graded_only=True)
            if fault.datapath.feed.reads_as(self._model.feed) and not fault.datapath.core.carry
        ]
        needed: list[Array] = []
        faults = self._cover(corners[-2:], faults, needed)
        faults = self._cover(corners[:-2], faults, needed)
        prover, is_pool_tried, op = Prover(self._subject), False, self._model.core.op
        size = op.weights.size if isinstance(op, WindowMac) else 1
        failures = min(max(_HUNTED_WEIGHTS // size, _FAILURES.low), _FAILURES.high)
        while faults and failures:
            verdict = prover.verdict(faults[0])
            if verdict.reason:
                faults = faults[1:]
            elif not is_pool_tried:
                faults, is_pool_tried = self._cover(self._pool, faults, needed), True
            else:
                guesses = filter(None, self._candidates(faults[0], verdict))
                found = next((g for g in guesses if self._catches(g, faults[:1]).any()), None)
                faults = self._cover(found, faults, needed, only_for=0) if found else faults[1:]
                failures -= not found
        return needed

    @cached_property
    def _pool(self) -> list[Array]:
        size = max(int(np.prod(self._patches.shape)), self._patches.channels)
        channels = range(min(self._patches.channels, 16))
        edges = self._aims.edges(channels, -(-16 // len(channels)))
        return edges + self._patches.varied(min(max(_POOL_VALUES // size, 16), 512))

    @cached_property
    def _large_pool(self) -> list[Array]:
        """A window with few values has too few sums to steer to a given one, but can be sampled."""
        number = _LARGE_POOL_VALUES // max(
            int(np.prod(self._patches.shape)), self._patches.channels
        )
        return list(self._patches.textures("random", min(number, 1 << 15))) if number > 2048 else []

    def _candidates(self, fault: Planted, verdict: Verdict) -> Iterator[list[Array]]:
        """Ever more laborious guesses at a patch that shows the fault."""
        aims, patches = self._aims, self._patches
        if verdict.window:
            yield [patches.from_window(verdict.window)]
        sums = verdict.sums[:: -(-len(verdict.sums) // _AIMS) or 1]
        yield aims.at(sums * (2 * _AIMS // max(len(sums), 1)))
        for op in (fault.datapath.core.op, self._model.core.op):
            yield aims.recoveries(op) if isinstance(op, WindowMac) else []
        if isinstance(self._model.core.op, WindowMac):
            yield aims.recovered_edges(self._model.core.op)
        channels = verdict.channels[:8]
        yield aims.edges(channels, -(-16 // max(len(channels), 1)))
        yield aims.accumulator_limits(channels)
        yield aims.step_ties(channels)
        yield aims.near_bounds(channels)
        yield aims.edges(channels, -(-96 // max(len(channels), 1)))
        yield self._large_pool

    def _cover(
        self,
        candidates: list[Array],
        faults: list[Planted],
        needed: list[Array],
        only_for: int | None = None,
    ) -> list[Planted]:
        """Greedily add to `needed` the candidates that catch most. Returns the faults left."""
        if not faults or not candidates:
            return faults
        catches = self._catches(candidates, faults)
        if only_for is not None:
            catches &= catches[:, only_for, None]
        is_open = np.ones(len(faults), bool)
        while (counts := catches[:, is_open].sum(axis=1)).any():
            needed.append(candidates[counts.argmax()])
            is_open &= ~catches[counts.argmax()]
        return [fault for fault, left in zip(faults, is_open, strict=True) if left]

    def _catches(self, candidates: Sequence[Array], faults: list[Planted]) -> Array:
        """[candidate, fault]"""
        cells = self._patches.cells(candidates)
        sums = Sums(self._patches.sites.first, lambda feed: feed.dropping(cells))
        golden = outcomes([self._model], sums)
        step = max(_VALUES_AT_ONCE // max(cells[0].size, golden.size), 1)
        chunks = (faults[start : start + step] for start in range(0, len(faults), step))
        differences = (outcomes([f.datapath for f in chunk], sums) != golden for chunk in chunks)
        return np.hstack([differs.any(axis=1) for differs in differences])
