"""Planting each fault, and giving it one of four verdicts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from refmodel import seeded
from refmodel.datapath import Scope
from refmodel.datapath.stage import loosener
from refmodel.engine.carry import Held
from refmodel.errors import CheckError
from refmodel.faults import catalogue
from refmodel.faults.arrangement import Arrangement, delayed, rearrangements
from refmodel.faults.catalogue import spare_lanes
from refmodel.faults.fault import Planted
from refmodel.faults.grading.coverage import Coverage, Point
from refmodel.faults.kinds import LOOK_FOR
from refmodel.faults.probe import Probe
from refmodel.faults.proofs import Prover
from refmodel.faults.proofs.transfer import flat_values
from refmodel.faults.records import Record, record
from refmodel.faults.sentences import sentence
from refmodel.faults.subject import Replay, Subject, carries, completed, finished, subjects
from refmodel.fixed import Array, Range
from refmodel.memory import Storage
from refmodel.network import Maps, Network

VERDICTS = ("caught", "missed", "dormant", "equivalent")

_PROBE_CELLS = (1 << 10, 1 << 14)  # input values read for each fault, in two rounds of screening
_WATCHED_CASES = 32  # on which proved faults are run too; the directed ones are among them
_OUR_FAULT = "This is a fault in refmodel; nothing was graded"


@dataclass(frozen=True)
class Qualification:
    """All records but the caught ones have a `reason`."""

    observed: tuple[str, ...]
    caught: list[Record]
    missed: list[Record]
    dormant: list[Record]
    """This set's fixed weights, or its zero fill, hide these."""
    equivalent: list[Record]
    """No input and no weights of the declared types can show these."""
    coverage: list[Point]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def _seen_at(self) -> str:
        return ", ".join(self.observed)

    @property
    def verdict(self) -> str:
        return (
            f"Seen at {self._seen_at}: {len(self.caught):,} faults caught, "
            f"{len(self.missed):,} missed, {len(self.dormant):,} dormant, "
            f"{len(self.equivalent):,} equivalent."
        )

    @property
    def count_rows(self) -> list[tuple[object, ...]]:
        counts = [Counter(each["fault"] for each in getattr(self, name)) for name in VERDICTS]
        kinds = [kind for kind in LOOK_FOR if any(count[kind] for count in counts)]
        return [("fault", *VERDICTS), *((kind, *(n[kind] for n in counts)) for kind in kinds)]

    @property
    def coverage_rows(self) -> list[tuple[object, ...]]:
        rows = [(p.layer, p.point, p.hits if p.reachable else "", p.status) for p in self.coverage]
        return [("layer", "coverage", "hits", ""), *rows]


def grade(
    network: Network,
    files: Mapping[str, Storage],
    batches: Iterable[Maps],
    advance: Callable[[int], None] = lambda _: None,
    has_zero_fill: bool = False,
) -> Qualification:
    """`batches` are the golden maps. A fault is caught if it changes a map that no layer reads.

    `advance` hears how many cases each layer has just been graded on.
    """
    return _Grading(network, files, has_zero_fill).run(batches, advance)


class _Grading:
    def __init__(self, network: Network, files: Mapping[str, Storage], has_zero_fill: bool) -> None:
        self._circuit, self._has_zero_fill = subjects(network, files), has_zero_fill
        self._observed = tuple(network.outputs)
        self._faults = [f for s in self._circuit for f in catalogue.faults(s, graded_only=True)]
        self._open = dict.fromkeys(self._faults)
        self._proved: dict[Planted, tuple[str, str]] = {}
        """The verdict, and its reason."""
        self._hidden_by: dict[Planted, str] = {}
        self._held: dict[Planted, Held] = {}
        self._storages = {name: files[f"{name}.output"] for name in self._observed}
        self._moves = [
            (name, move) for name, storage in self._storages.items() for move in _moves(storage)
        ]
        self._moves_caught: set[Arrangement] = set()

    def run(self, batches: Iterable[Maps], advance: Callable[[int], None]) -> Qualification:
        coverage, seen = [Coverage(subject) for subject in self._circuit], 0
        for batch in batches:
            maps = completed(self._circuit, batch)
            probes = self._probes(maps) if seen == 0 else []
            for subject, counts in zip(self._circuit, coverage, strict=True):
                combined = self._checked_model(subject, maps, probes)
                for probe in probes:
                    self._screen(subject, probe, maps)
                if seen == 0:
                    self._prove(subject)
                counts.add(maps, combined)
                self._try_whole_cases(subject, maps, combined, seen < _WATCHED_CASES)
                if subject.name == subject.layer.name:
                    advance(len(combined))
            self._try_moves(maps)
            seen += len(maps[self._circuit[-1].name])
        points = [point for counts in coverage for point in counts.points()]
        return Qualification(self._observed, **self._records(), coverage=points)

    def _records(self) -> dict[str, list[Record]]:
        found: dict[str, list[Record]] = {verdict: [] for verdict in VERDICTS}
        for fault in self._faults:
            if fault in self._proved:
                verdict, reason = self._proved[fault]
                found[verdict].append(record(fault) | {"reason": reason})
            elif self._is_hidden_by_zeros(fault):
                reason = "those slots hold zeros"
                found["dormant"].append(record(fault) | {"reason": reason})
            elif fault in self._open:
                found["missed"].append(record(fault) | {"reason": self._why_missed(fault)})
            else:
                found["caught"].append(record(fault))
        for name, move in self._moves:
            if move in self._moves_caught:
                found["caught"].append(move.record(name))
            elif self._ignores_its_input(name):
                reason = "with these weights, the output is the same for every input"
                found["dormant"].append(move.record(name) | {"reason": reason})
            else:
                reason = "the values that it moves are all equal"
                found["missed"].append(move.record(name) | {"reason": reason})
        return found

    def _is_hidden_by_zeros(self, fault: Planted) -> bool:
        """Zeros need not hide it, as where the weights have a zero point. So it has been run."""
        changes_nothing = fault in self._open and fault not in self._hidden_by
        return self._has_zero_fill and fault.fault.kind == spare_lanes.KIND and changes_nothing

    def _ignores_its_input(self, name: str) -> bool:
        """Whether fixed weights leave every case the same, so that no other could show more."""
        node = next(subject.model for subject in self._circuit if subject.name == name)
        is_flat, _ = flat_values(node.stages, node.combine.bounds)
        return bool(is_flat.all()) and loosener()(node) is not node

    def _checked_model(self, subject: Subject, maps: Maps, probes: list[Probe]) -> Array:
        """With no fault, both ways of running a node must give the golden values. Otherwise
        every fault would look caught. Returns what the node combines."""
        model, golden = subject.model, maps[self._circuit[-1].name]
        combined = subject.combined(model, maps)
        is_right = np.array_equal(
            finished(model, combined, Scope(subject.arguments(maps))), maps[subject.name]
        )
        for probe in (probe for probe in probes if probe.reaches(subject.name)):
            is_right &= np.array_equal(
                next(probe.outputs(subject.name, [model])), probe.pick(golden)
            )
        if not is_right:
            raise CheckError(
                f"with no fault planted, {subject.layer.name} does not give the set's golden "
                "values; run `refmodel verify` on the set"
            )
        return combined

    def _open_in(self, subject: Subject) -> list[Planted]:
        return [fault for fault in self._open if fault.subject is subject]

    def _probes(self, maps: Maps) -> list[Probe]:
        target = self._circuit[-1].name
        positions = maps[target][:, 0].size
        probe_at = partial(Probe, self._circuit, maps, target)
        each = max(*probe_at(np.zeros(1, int)).cells.values(), 1)
        if any(subject.model.combine.varying for subject in self._circuit):
            positions //= len(maps[target])  # each case's weights are prepared anew, so keep to one
        counts = dict.fromkeys(min(max(cells // each, 1), positions) for cells in _PROBE_CELLS)
        draws = (seeded.integers(f"screen/{n}", Range(0, positions - 1), (n,)) for n in counts)
        return [probe_at(np.unique(numbers)) for numbers in draws]

    def _screen(self, subject: Subject, probe: Probe, maps: Maps) -> None:
        """Most faults show in any few outputs."""
        faults = [fault for fault in self._open_in(subject) if not carries(fault.node)]
        if faults and probe.reaches(subject.name):
            golden = probe.pick(maps[self._circuit[-1].name])
            chunks = probe.outputs(subject.name, [fault.node for fault in faults])
            for n in np.flatnonzero(np.hstack([(c != golden).any(axis=(0, 1)) for c in chunks])):
                del self._open[faults[n]]

    def _prove(self, subject: Subject) -> None:
        prover, loose = Prover(subject.model), loosener()
        is_loose = loose(subject.model) is subject.model
        for_any_weights = prover if is_loose else Prover(loose(subject.model))
        for fault in self._open_in(subject):
            reason = prover.verdict(fault.fault, fault.node).reason
            if reason is None:
                continue
            del self._open[fault]
            general = (
                reason
                if is_loose
                else for_any_weights.verdict(fault.fault, loose(fault.node)).reason
            )
            if general:
                self._proved[fault] = "equivalent", general
            else:
                self._proved[fault] = "dormant", f"with these weights, {reason}"

    def _try_whole_cases(self, subject: Subject, maps: Maps, combined: Array, watch: bool) -> None:
        name, model = subject.name, subject.model
        proved = [fault for fault in self._proved if watch and fault.subject is subject]
        for fault in (*self._open_in(subject), *proved):
            node = fault.node
            if node.gathers is model.gathers and node.combine is model.combine:
                outputs = finished(node, combined, Scope(subject.arguments(maps)))
            else:
                outputs = subject.run(node, maps, self._held.setdefault(fault, {}))
            cases = (outputs != maps[name]).any(axis=(1, 2, 3))
            if not cases.any():
                continue
            if fault in self._proved:
                raise CheckError(
                    f'"{sentence(fault)}" was proved unable to show, and yet it does. {_OUR_FAULT}'
                )
            golden = {key: values[cases] for key, values in maps.items()}
            faulty = Replay(self._circuit, {})(golden, {name: outputs[cases]})
            changed = [s.name for s in self._circuit if faulty[s.name] is not golden[s.name]]
            if set(changed) & set(self._observed):
                del self._open[fault]
            else:
                self._hidden_by[fault] = next(
                    s.layer.name for s in self._circuit if changed[-1] in s.sources
                )

    def _try_moves(self, maps: Maps) -> None:
        for name, move in self._moves:
            if move not in self._moves_caught:
                usual = Arrangement.of(self._storages[name])
                slots, moved = (way.spread(maps[name]).ravel() for way in (usual, move))
                used = usual.spread(np.ones_like(maps[name], bool)).ravel()
                if len(slots) != len(moved) or (np.roll(moved, move.delay) != slots)[used].any():
                    self._moves_caught.add(move)

    def _why_missed(self, fault: Planted) -> str:
        layer = self._hidden_by.get(fault)
        if layer and layer != fault.layer:
            return f"it changes {fault.layer}'s output, but {layer} hides that"
        return f"no case makes it change {fault.layer}'s output, and no proof says that none can"


def _moves(storage: Storage) -> Iterator[Arrangement]:
    yield from rearrangements(storage)
    for words in (1, -1):
        yield delayed(storage, words * storage.lanes, by_case=False)
