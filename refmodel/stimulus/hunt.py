"""Finding patches that show faults, for one choice of a node's parameters."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from refmodel.datapath import Node, Reduce
from refmodel.faults.fault import Fault
from refmodel.faults.probe import Combined, outcomes
from refmodel.faults.proofs import Prover, Verdict
from refmodel.fixed import Array
from refmodel.stimulus.aims import Aims
from refmodel.stimulus.patches import Patches

_VALUES_AT_ONCE = 1 << 22
_AIMS = 24  # telling sums that are aimed at, each from at least two starts
_POOL_VALUES = 1 << 17
_LARGE_POOL_VALUES = 1 << 19
_HUNTED_CHANNELS = 8
_TELLING_CHANNELS = 4  # in which the prover looks for sums that show a fault


class Hunt:
    def __init__(self, patches: Patches, key: str, faulty: Mapping[Fault, Node]) -> None:
        self.patches, self.aims = patches, Aims(patches, key)
        self._model, self._faulty = patches.model, faulty
        self.open = list(faulty)
        """The faults that no patch so far shows."""
        self.needed: list[Array] = []
        """The patches that show the others."""

    def corners(self, most: int) -> tuple[list[Array], list[Array]]:
        """Patches at the corners of the arithmetic, and up to `most` more at filters' bounds."""
        aims, combine = self.aims, self._model.combine
        bounds = aims.bounds(most)
        recoveries = aims.recoveries(combine)[:4] if isinstance(combine, Reduce) else []
        corners = [*bounds[:2], *recoveries[:2], *aims.ties_and_limits(), *aims.peaks()]
        return corners + recoveries[2:], bounds[2:]

    def cover(self, candidates: Sequence[Array], only_for: Fault | None = None) -> None:
        """Greedily keep the candidates that show most of the open faults."""
        if not self.open or not len(candidates):
            return
        catches = self._catches(candidates, self.open)
        if only_for is not None:
            catches &= catches[:, self.open.index(only_for), None]
        is_open = np.ones(len(self.open), bool)
        while (counts := catches[:, is_open].sum(axis=1)).any():
            self.needed.append(candidates[counts.argmax()])
            is_open &= ~catches[counts.argmax()]
        self.open = [fault for fault, left in zip(self.open, is_open, strict=True) if left]

    def pursue(self, failures: int) -> None:
        """Make patches for each open fault that is not proved unable to show, until this many
        such hunts have come to nothing."""
        prover, is_pool_tried = Prover(self._model, _TELLING_CHANNELS), False
        for fault in list(self.open):
            if not failures:
                return
            if (
                fault not in self.open
                or (verdict := prover.verdict(fault, self._faulty[fault])).reason
            ):
                continue
            if not is_pool_tried:
                is_pool_tried = True
                self.cover(self._pool)
            if fault in self.open:
                guesses = filter(None, self._candidates(self._faulty[fault], verdict))
                found = next((g for g in guesses if self._catches(g, [fault]).any()), [])
                self.cover(found, only_for=fault)
                failures -= not found

    @cached_property
    def _pool(self) -> list[Array]:
        size = max(self.patches.size, self.patches.channels)
        channels = range(min(self.patches.channels, 16))
        edges = self.aims.edges(channels, -(-16 // len(channels)))
        return edges + self.patches.varied(min(max(_POOL_VALUES // size, 16), 512))

    @cached_property
    def _large_pool(self) -> list[Array]:
        """A window with few values has too few sums to steer to a given one, but can be sampled."""
        number = _LARGE_POOL_VALUES // max(self.patches.size, self.patches.channels)
        return list(self.patches.textures("random", min(number, 1 << 15))) if number > 2048 else []

    def _candidates(self, faulty: Node, verdict: Verdict) -> Iterator[list[Array]]:
        """Ever more laborious guesses at a patch that shows the fault."""
        aims, model = self.aims, self._model.combine
        if verdict.window:
            yield [self.patches.from_window(verdict.window)]
        sums = verdict.sums[:: -(-len(verdict.sums) // _AIMS) or 1]
        yield aims.at(sums * (2 * _AIMS // max(len(sums), 1)))
        if isinstance(model, Reduce) and isinstance(faulty.combine, Reduce):
            yield aims.recoveries(faulty.combine)
            yield aims.recoveries(model)
            yield aims.recovered_edges(model)
        channels = verdict.channels[:_HUNTED_CHANNELS]
        yield aims.edges(channels, -(-16 // max(len(channels), 1)))
        yield aims.accumulator_limits(channels)
        yield aims.step_ties(channels)
        yield aims.near_bounds(channels)
        yield aims.edges(channels, -(-96 // max(len(channels), 1)))
        yield self._large_pool
        yield aims.sampled_edges(channels)

    def _catches(self, candidates: Sequence[Array], faults: list[Fault]) -> Array:
        """[candidate, fault]"""
        cells = self.patches.cells(candidates)
        combined = Combined(self.patches.subject, self.patches.scope, cells)
        golden = outcomes([self._model], combined)
        step = max(_VALUES_AT_ONCE // max(cells[0].values.size, golden.size), 1)
        chunks = (faults[start : start + step] for start in range(0, len(faults), step))
        differences = (
            outcomes([self._faulty[f] for f in chunk], combined) != golden for chunk in chunks
        )
        return np.hstack([differs.any(axis=1) for differs in differences])
