"""Grading a vector set: which faults would it catch?"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from refmodel import seeded
from refmodel.faults import catalogue
from refmodel.faults.arrangement import Arrangement, delayed, rearrangements
from refmodel.faults.carry import Held
from refmodel.faults.coverage import Coverage, Point
from refmodel.faults.fault import LOOK_FOR, Planted, Subject
from refmodel.faults.probe import Probe, Replay
from refmodel.faults.proofs import Prover
from refmodel.fixed import Array, Range
from refmodel.memory import Storage
from refmodel.network import Maps, Network

Record = dict[str, Any]
_PROBE_CELLS = (1 << 10, 1 << 14)  # input values read for each fault, in two rounds of screening


@dataclass(frozen=True)
class Qualification:
    """Missed and equivalent records have a `reason`."""

    observed: tuple[str, ...]
    caught: list[Record]
    missed: list[Record]
    equivalent: list[Record]
    coverage: list[Point]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def verdict(self) -> str:
        return (
            f"Seen at {', '.join(self.observed)}: {len(self.caught):,} faults caught, "
            f"{len(self.missed):,} missed, {len(self.equivalent):,} equivalent."
        )

    @property
    def count_rows(self) -> list[tuple[object, ...]]:
        lists = (self.caught, self.missed, self.equivalent)
        counts = [Counter(record["fault"] for record in records) for records in lists]
        kinds = [kind for kind in LOOK_FOR if any(count[kind] for count in counts)]
        rows = [(kind, *(count[kind] for count in counts)) for kind in kinds]
        return [("fault", "caught", "missed", "equivalent"), *rows]

    @property
    def coverage_rows(self) -> list[tuple[object, ...]]:
        rows = [(p.layer, p.point, p.hits if p.reachable else "", p.status) for p in self.coverage]
        return [("layer", "coverage", "hits", ""), *rows]


def grade(
    network: Network,
    files: Mapping[str, Storage],
    batches: Iterable[Maps],
    advance: Callable[[int], None] = lambda _: None,
) -> Qualification:
    """`batches` are the golden maps. A fault is caught if it changes a map that no layer reads.

    `advance` hears how many cases each layer has just been graded on.
    """
    return _Grading(network, files).run(batches, advance)


class _Grading:
    def __init__(self, network: Network, files: Mapping[str, Storage]) -> None:
        self._network, self._subjects = network, catalogue.subjects(network, files)
        self._models = {subject.layer.name: subject.model for subject in self._subjects}
        read = {source for layer in network.layers for source in layer.inputs}
        self._observed = tuple(name for name in self._models if name not in read)
        self._faults = [f for s in self._subjects for f in catalogue.faults(s, graded_only=True)]
        self._open = dict.fromkeys(self._faults)
        self._reasons: dict[Planted, str] = {}
        self._hidden_by: dict[Planted, str] = {}
        self._held: dict[Planted, Held] = {}
        self._storages = {name: files[f"{name}.output"] for name in self._observed}
        self._moves = [
            (name, move) for name, storage in self._storages.items() for move in _moves(storage)
        ]
        self._moves_caught: set[Arrangement] = set()

    def run(self, batches: Iterable[Maps], advance: Callable[[int], None]) -> Qualification:
        coverage = [Coverage(subject) for subject in self._subjects]
        for number, maps in enumerate(batches):
            probes = self._probes(maps) if number == 0 else []
            for subject, counts in zip(self._subjects, coverage, strict=True):
                for probe in probes:
                    self._screen(subject, probe, maps)
                if number == 0:
                    self._prove(subject)
                inputs = [maps[source] for source in subject.layer.inputs]
                counts.add(inputs, maps[subject.layer.name])
                self._try_whole_cases(subject, inputs, maps)
                advance(len(inputs[0]))
            self._try_moves(maps)

        caught = [
            f.record() for f in self._faults if f not in self._open and f not in self._reasons
        ]
        missed = [f.record() | {"reason": self._why_missed(f)} for f in self._open]
        for name, move in self._moves:
            if move in self._moves_caught:
                caught.append(move.record(name))
            else:
                missed.append(
                    move.record(name) | {"reason": "the values that it moves are all equal"}
                )
        equivalent = [f.record() | {"reason": reason} for f, reason in self._reasons.items()]
        points = [point for counts in coverage for point in counts.points()]
        return Qualification(self._observed, caught, missed, equivalent, points)

    def _open_in(self, subject: Subject) -> list[Planted]:
        return [fault for fault in self._open if fault.subject is subject]

    def _probes(self, maps: Maps) -> list[Probe]:
        target = self._network.layers[-1]
        positions = len(maps[target.name]) * target.output.size // target.output.shape[0]
        probe_at = partial(Probe, self._network, self._models, maps, target.name)
        each = max(*probe_at(np.zeros(1, int)).cells.values(), 1)
        counts = dict.fromkeys(min(max(cells // each, 1), positions) for cells in _PROBE_CELLS)
        draws = (seeded.integers(f"screen/{n}", Range(0, positions - 1), (n,)) for n in counts)
        return [probe_at(np.unique(numbers)) for numbers in draws]

    def _screen(self, subject: Subject, probe: Probe, maps: Maps) -> None:
        """Most faults show in any few outputs."""
        faults = [fault for fault in self._open_in(subject) if not fault.datapath.core.carry]
        if faults and probe.reaches(subject.layer.name):
            golden = probe.pick(maps[self._network.layers[-1].name])
            chunks = probe.outputs(subject.layer.name, [fault.datapath for fault in faults])
            for n in np.flatnonzero(np.hstack([(c != golden).any(axis=(0, 1)) for c in chunks])):
                del self._open[faults[n]]

    def _prove(self, subject: Subject) -> None:
        prover = Prover(subject)
        for fault in self._open_in(subject):
            if reason := prover.verdict(fault).reason:
                self._reasons[fault] = reason
                del self._open[fault]

    def _try_whole_cases(self, subject: Subject, inputs: list[Array], maps: Maps) -> None:
        name, model, sums = subject.layer.name, subject.model, None
        for fault in self._open_in(subject):
            path = fault.datapath
            if path.feed is model.feed and path.core is model.core:
                sums = model.whole_sums(inputs) if sums is None else sums
                back = path.back.at(model.everywhere(inputs))
                outputs = back.outputs(sums, model.core.bounds.fraction)
            else:
                outputs = path.run(inputs, self._held.setdefault(fault, {}))
            cases = (outputs != maps[name]).any(axis=(1, 2, 3))
            if not cases.any():
                continue
            golden = {key: values[cases] for key, values in maps.items()}
            faulty = Replay(self._network, self._models, {})(golden, {name: outputs[cases]})
            changed = [key for key in self._models if faulty[key] is not golden[key]]
            if set(changed) & set(self._observed):
                del self._open[fault]
            else:
                readers = (each.name for each in self._network.layers if changed[-1] in each.inputs)
                self._hidden_by[fault] = next(readers)

    def _try_moves(self, maps: Maps) -> None:
        for name, move in self._moves:
            if move not in self._moves_caught:
                usual = Arrangement.of(self._storages[name])
                slots, moved = (way.spread(maps[name]).ravel() for way in (usual, move))
                used = usual.spread(np.ones_like(maps[name], bool)).ravel()
                if len(slots) != len(moved) or (np.roll(moved, move.delay) != slots)[used].any():
                    self._moves_caught.add(move)

    def _why_missed(self, fault: Planted) -> str:
        if layer := self._hidden_by.get(fault):
            return f"it changes {fault.layer}'s output, but {layer} hides that"
        return f"no case makes it change {fault.layer}'s output, and no proof says that none can"


def _moves(storage: Storage) -> Iterator[Arrangement]:
    yield from rearrangements(storage)
    for words in (1, -1):
        yield delayed(storage, words * storage.lanes, by_case=False)
