"""Finding patches that show faults, for one choice of a node's parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from math import prod

import numpy as np

from refmodel.datapath import Node, OverTaps, Reduce, Scale
from refmodel.datapath.parts import parts_of
from refmodel.faults.channels import Narrowing
from refmodel.faults.fault import Fault
from refmodel.faults.probe import Combined, outcomes
from refmodel.faults.proofs import Prover, Verdict
from refmodel.fixed import Array, Range
from refmodel.stimulus.aims import Aims
from refmodel.stimulus.patches import Patches
from refmodel.stimulus.sites import Sites

_VALUES_AT_ONCE = 1 << 22
_AIMS = 24  # telling sums that are aimed at, each from at least two starts
_POOL_VALUES = 1 << 17
_LARGE_POOL_VALUES = 1 << 19
_HUNTED_CHANNELS = 8
_TELLING_CHANNELS = 4  # in which the prover looks for sums that show a fault
_PATIENCE = 1 << 10  # failed hunts times a patch's values, after which only quick guesses are made
_FEW_PRODUCTS = 1 << 12  # for one position. A node with more is hunted in a few filters at a time
_FOCUS_PRODUCTS = 1 << 11
_FOCUS_FILTERS = Range(4, 32)


class Hunt:
    def __init__(self, patches: Patches, key: str, faulty: Mapping[Fault, Node]) -> None:
        self._whole = _Focus(patches, key)
        self.patches, self.aims = patches, self._whole.aims
        self._model, self._faulty, self._key = patches.model, faulty, key
        self._filters = _filters_at_a_time(patches.model)
        self._failures = 0
        self._verdicts: dict[Fault, Verdict] = {}
        self.open = list(faulty)
        """The faults that no patch so far shows."""
        self.needed: list[Array] = []
        """The patches that show the others."""

    def elsewhere(self, sites: Sites, key: str) -> "Hunt":
        """For the faults that are still open, at other positions of the same node."""
        faulty = {fault: self._faulty[fault] for fault in self.open}
        other = Hunt(Patches(self.patches.subject, sites, key), key, faulty)
        other._verdicts = self._verdicts
        return other

    def corners(self, most: int) -> tuple[list[Array], list[Array]]:
        """Patches at the corners of the arithmetic, and up to `most` more at filters' bounds."""
        aims, combine = self.aims, self._model.combine
        bounds = aims.bounds(most)
        recoveries = aims.recoveries(combine)[:4] if isinstance(combine, Reduce) else []
        corners = [*bounds[:2], *recoveries[:2], *aims.ties_and_limits(), *aims.peaks()]
        return corners + recoveries[2:], bounds[2:]

    def cover(self, candidates: Sequence[Array]) -> None:
        """Keep the candidates that show open faults."""
        self._cover(self._usual, candidates, self.open)
        if self._usual is not self._whole:
            # Faults that leave the sum alone share it, and so are cheap to try in every filter.
            sum = self._model.combine
            cheap = [fault for fault in self.open if self._faulty[fault].combine is sum]
            self._cover(self._whole, candidates, cheap)

    def pursue(self, failures: int, every_kind: bool = False) -> None:
        """Make patches for each open fault that is not proved unable to show, until this many
        such hunts have come to nothing.

        With `every_kind`, each kind of fault that comes later may still fail once.
        """
        prover, is_pool_tried = Prover(self._model, _TELLING_CHANNELS), False
        failed = set[str]()
        for fault in list(self.open):
            faulty, is_late = self._faulty[fault], self._failures >= failures
            if is_late and (fault.kind in failed or not every_kind):
                continue
            if fault not in self.open or not self.patches.can_drop(faulty):
                continue
            if fault not in self._verdicts:
                self._verdicts[fault] = prover.verdict(fault, faulty)
            if (verdict := self._verdicts[fault]).reason:
                continue
            if not is_pool_tried:
                is_pool_tried = True
                self._cover(self._usual, self._usual.pool(), self.open)
            if fault in self.open and not self._track(fault, verdict, is_late):
                self._failures += 1
                failed.add(fault.kind)

    def _track(self, fault: Fault, verdict: Verdict, is_late: bool) -> bool:
        """Whether some guess shows the fault."""
        faulty, focus = self._faulty[fault], self._focus_for(verdict)
        is_patient = not is_late and self._failures * self.patches.size < _PATIENCE
        for guess in filter(None, focus.guesses(faulty, verdict, is_patient)):
            shows = focus.catches(guess, [faulty])[:, 0]
            if shows.any():
                self._cover(focus, [guess[n] for n in np.flatnonzero(shows)], self.open)
                return True
        return False

    def _cover(self, focus: "_Focus", candidates: Sequence[Array], faults: list[Fault]) -> None:
        """Greedily keep the candidates that show most of these faults."""
        if not faults or not len(candidates):
            return
        catches = focus.catches(candidates, [self._faulty[fault] for fault in faults])
        is_open = np.ones(len(faults), bool)
        while (counts := catches[:, is_open].sum(axis=1)).any():
            self.needed.append(candidates[counts.argmax()])
            is_open &= ~catches[counts.argmax()]
        shown = {fault for fault, left in zip(faults, is_open, strict=True) if not left}
        self.open = [fault for fault in self.open if fault not in shown]

    @cached_property
    def _usual(self) -> "_Focus":
        """An even spread of the filters whose outputs follow their sums."""
        if self._filters is None:
            return self._whole
        live = np.flatnonzero(np.less(*self.aims.crossings.live)).tolist() or [0]
        return self._focus(live[:: -(-len(live) // self._filters)])

    def _focus_for(self, verdict: Verdict) -> "_Focus":
        """Filters in which the fault may show: those with the largest sums, which overflow most
        easily, and those with the smallest, which saturate least."""
        if self._filters is None or verdict.window:
            return self._whole
        if not verdict.channels:
            return self._usual
        sizes = np.maximum(-self.aims.crossings.low, self.aims.crossings.high)
        ranked, half = sorted(verdict.channels, key=lambda c: -sizes[c]), self._filters // 2
        # Only the first few get the guesses that are made for a channel, so the two take turns.
        pairs = zip(ranked[:half], ranked[::-1], strict=False)
        return self._focus(list(dict.fromkeys(chain.from_iterable(pairs))))

    def _focus(self, channels: list[int]) -> "_Focus":
        narrowing = Narrowing(self._model, channels)
        key = f"{self._key}/focus/{len(self.needed)}/{channels}"
        return _Focus(self.patches.narrowed(narrowing, key), key, narrowing)


def _filters_at_a_time(node: Node) -> int | None:
    """None for all of them."""
    combine = node.combine
    if not isinstance(combine, OverTaps):
        return None
    taps = prod(combine.taps.shape)
    filters = min(max(_FOCUS_PRODUCTS // taps, _FOCUS_FILTERS.low), _FOCUS_FILTERS.high)
    return filters if combine.depth > filters and combine.depth * taps > _FEW_PRODUCTS else None


def _rounds_otherwise(ours: Reduce, theirs: Reduce) -> bool:
    """Whether a product or an adder has another rounding mode, which may differ only at ties."""
    first, second = (
        {part.rounding for part in parts_of(sum) if isinstance(part, Scale)}
        for sum in (ours, theirs)
    )
    return first != second


class _Focus:
    """Makes and tries patches for some of a node's channels, or for all.

    The faulty nodes and the verdicts that it is given are those of the whole node.
    """

    def __init__(self, patches: Patches, key: str, narrowing: Narrowing | None = None) -> None:
        self.aims, self._patches, self._narrowing = Aims(patches, key), patches, narrowing

    def catches(self, candidates: Sequence[Array], faulty: list[Node]) -> Array:
        """[candidate, fault]"""
        patches, nodes = self._patches, list(map(self._own, faulty))
        cells = patches.cells(candidates)
        combined = Combined(patches.subject, patches.scope, cells)
        golden = outcomes([patches.model], combined)
        step = max(_VALUES_AT_ONCE // golden.size, 1)
        chunks = (nodes[start : start + step] for start in range(0, len(nodes), step))
        return np.hstack([(outcomes(chunk, combined) != golden).any(axis=1) for chunk in chunks])

    def pool(self) -> list[Array]:
        """Patches that show many faults, though they are made for none."""
        size = max(self._patches.size, self._patches.channels)
        channels = range(min(self._patches.channels, 16))
        edges = self.aims.edges(channels, -(-16 // len(channels)))
        return edges + self._patches.varied(min(max(_POOL_VALUES // size, 16), 512))

    def guesses(self, faulty: Node, verdict: Verdict, is_patient: bool) -> Iterator[list[Array]]:
        """Ever more laborious guesses at a patch that shows the fault."""
        aims, model, faulty = self.aims, self._patches.model.combine, self._own(faulty)
        verdict = self._renumbered(verdict)
        if verdict.window:
            yield [self._patches.from_window(verdict.window)]
        sums = verdict.sums[:: -(-len(verdict.sums) // _AIMS) or 1]
        yield aims.at(sums * (2 * _AIMS // max(len(sums), 1)))
        channels = verdict.channels[:_HUNTED_CHANNELS]
        if isinstance(model, Reduce) and isinstance(faulty.combine, Reduce):
            if _rounds_otherwise(model, faulty.combine):
                yield aims.tied_edges(channels)
            yield aims.recoveries(faulty.combine)
            yield aims.recoveries(model)
            yield aims.recovered_edges(model)
        yield aims.edges(channels, -(-16 // max(len(channels), 1)))
        yield aims.accumulator_limits(channels)
        if not is_patient:
            return
        yield aims.step_ties(channels)
        yield aims.near_bounds(channels)
        yield aims.edges(channels, -(-96 // max(len(channels), 1)))
        yield self._large_pool
        yield aims.sampled_edges(channels)

    @cached_property
    def _large_pool(self) -> list[Array]:
        """A window with few values has too few sums to steer to a given one, but can be sampled."""
        patches = self._patches
        number = _LARGE_POOL_VALUES // max(patches.size, patches.channels)
        return list(patches.textures("random", min(number, 1 << 15))) if number > 2048 else []

    def _own(self, node: Node) -> Node:
        return self._narrowing(node) if self._narrowing else node

    def _renumbered(self, verdict: Verdict) -> Verdict:
        if self._narrowing is None:
            return verdict
        own = {channel: n for n, channel in enumerate(self._narrowing.channels.tolist())}
        return replace(
            verdict,
            channels=sorted(own[channel] for channel in verdict.channels if channel in own),
            sums=[(own[channel], sum) for channel, sum in verdict.sums if channel in own],
        )
