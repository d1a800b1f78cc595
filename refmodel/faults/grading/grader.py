"""Planting each fault, and giving it one of four verdicts.

Most faults show at a few positions. Those that do not are proved unable to show or, failing that,
run on whole cases in a second pass over the set.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Scope
from refmodel.datapath.stage import loosener
from refmodel.engine.carry import Held
from refmodel.errors import CheckError
from refmodel.faults import catalogue
from refmodel.faults.arrangement import Arrangement, delayed, rearrangements
from refmodel.faults.catalogue import spare_lanes
from refmodel.faults.corner import Corner
from refmodel.faults.fault import Planted
from refmodel.faults.grading.bands import bands
from refmodel.faults.grading.coverage import Coverage
from refmodel.faults.grading.qualification import VERDICTS, Qualification
from refmodel.faults.grading.samples import Samples
from refmodel.faults.probe import Probe, combined_at
from refmodel.faults.proofs import Prover
from refmodel.faults.proofs.transfer import flat_values
from refmodel.faults.records import Record, record
from refmodel.faults.sentences import sentence
from refmodel.faults.subject import Replay, Subject, carries, completed, finished, subjects
from refmodel.fixed import Array
from refmodel.memory import Storage
from refmodel.network import Maps, Network

_SCREENED_CASES = 32  # the directed ones are among them. Proved faults are run on these too
_CASES_BEFORE_PROOFS = 2  # the directed windows that were made for faults come first
_SHARED_VALUES = 1 << 21  # in a batch whose sums are kept for all the faults that come after them
_OUR_FAULT = "This is a fault in refmodel; nothing was graded"


class Cases(NamedTuple):
    """A set's golden maps."""

    batches: Callable[[], Iterable[Maps]]
    number: int
    files: Mapping[str, Storage]
    has_zero_fill: bool
    aimed: Array
    """Row-major positions of the first node's output, where directed cases have their windows."""


def grade(network: Network, cases: Cases, progress: Callable[[int, int], None]) -> Qualification:
    """A fault is caught if it changes a map that no layer reads."""
    return _Grader(network, cases, progress).run()


class _Grader:
    def __init__(self, network: Network, cases: Cases, progress: Callable[[int, int], None]):
        self._circuit, self._cases = subjects(network, cases.files), cases
        self._observed, self._last = tuple(network.outputs), self._circuit[-1].name
        self._progress, self._done = progress, 0
        self._samples = Samples(self._circuit, cases.aimed)
        self._faults = [f for s in self._circuit for f in catalogue.faults(s, graded_only=True)]
        self._open = dict.fromkeys(self._faults)
        self._proved: dict[Planted, tuple[str, str]] = {}
        """The verdict, and its reason."""
        self._hidden_by: dict[Planted, str] = {}
        self._held: dict[Planted, Held] = {}
        self._corners = {
            fault: Corner(fault.subject, fault.node)
            for fault in self._faults
            if carries(fault.node) and fault.subject.name in self._observed
        }
        self._storages = {name: cases.files[f"{name}.output"] for name in self._observed}
        self._moves = [
            (name, move) for name, storage in self._storages.items() for move in _moves(storage)
        ]
        self._moves_caught: set[Arrangement] = set()

    def run(self) -> Qualification:
        coverage, seen = [Coverage(subject) for subject in self._circuit], 0
        proofs_at = min(_CASES_BEFORE_PROOFS, self._cases.number)
        for maps in self._batches():
            cases = range(seen, seen := seen + len(maps[self._last]))
            probes = self._samples.probes(maps, cases, stop=proofs_at)
            later = self._samples.probes(maps, cases, proofs_at, _SCREENED_CASES)
            for subject, counts in zip(self._circuit, coverage, strict=True):
                self._check_model(subject, maps, [*probes, *later], counts)
                self._screen(subject, probes, maps)
                if proofs_at - 1 in cases:
                    self._prove(subject)
                self._screen(subject, later, maps)
                if cases.start < _SCREENED_CASES:
                    self._try_corners(subject, maps)
                    self._watch(subject, maps)
                self._advance(len(cases))
            self._try_moves(maps)
        for maps in self._batches() if self._open else ():
            for subject in self._circuit:
                self._try_whole_cases(subject, maps)
                self._advance(len(maps[self._last]))
            if not self._open:
                break
        self._advance(self._work - self._done)
        points = [point for counts in coverage for point in counts.points()]
        return Qualification(self._observed, **self._records(), coverage=points)

    def _batches(self) -> Iterator[Maps]:
        return (completed(self._circuit, batch) for batch in self._cases.batches())

    @property
    def _work(self) -> int:
        """Each node on each case, in both passes."""
        return 2 * len(self._circuit) * self._cases.number

    def _advance(self, cases: int) -> None:
        self._done += cases
        self._progress(self._done, self._work)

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
        return (
            self._cases.has_zero_fill and fault.fault.kind == spare_lanes.KIND and changes_nothing
        )

    def _ignores_its_input(self, name: str) -> bool:
        """Whether fixed weights leave every case the same, so that no other could show more."""
        node = next(subject.model for subject in self._circuit if subject.name == name)
        is_flat, _ = flat_values(node.stages, node.combine.bounds)
        return bool(is_flat.all()) and loosener()(node) is not node

    def _check_model(
        self, subject: Subject, maps: Maps, probes: list[Probe], coverage: Coverage
    ) -> None:
        """With no fault, both ways of running a node must give the golden values. Otherwise
        every fault would look caught. Its sums also count toward the coverage."""
        model, is_right = subject.model, True
        for band in bands(subject, maps):
            outputs = finished(model, band.combined, band.scope)
            is_right &= np.array_equal(outputs, maps[subject.name][band.place])
            coverage.add_band(band)
        coverage.add_batch(maps)
        for probe in (probe for probe in probes if probe.reaches(subject.name)):
            outputs = next(probe.outputs(subject.name, [model]))
            is_right &= np.array_equal(outputs, probe.pick(maps[self._last]))
        if not is_right:
            raise CheckError(
                f"with no fault planted, {subject.layer.name} does not give the set's golden "
                "values; run `refmodel verify` on the set"
            )

    def _open_in(self, subject: Subject) -> list[Planted]:
        return [fault for fault in self._open if fault.subject is subject]

    def _screen(self, subject: Subject, probes: list[Probe], maps: Maps) -> None:
        for probe in probes:
            faults = [fault for fault in self._open_in(subject) if not carries(fault.node)]
            if not (faults and probe.reaches(subject.name)):
                continue
            golden = probe.pick(maps[self._last])
            chunks = probe.outputs(subject.name, [fault.node for fault in faults])
            for n in np.flatnonzero(np.hstack([(c != golden).any(axis=(0, 1)) for c in chunks])):
                del self._open[faults[n]]

    def _try_corners(self, subject: Subject, maps: Maps) -> None:
        for fault in self._open_in(subject):
            if corner := self._corners.get(fault):
                outputs, is_sure = corner.outputs(maps)
                golden = maps[subject.name][:, :, : corner.rows, : corner.columns]
                if ((outputs != golden) & is_sure).any():
                    del self._open[fault]

    def _prove(self, subject: Subject) -> None:
        prover, loose = Prover(subject.model), loosener()
        is_loose = loose(subject.model) is subject.model
        for_any_weights = Prover(loose(subject.model))
        for fault in self._open_in(subject):
            reason = general = prover.verdict(fault.fault, fault.node).reason
            if reason is None:
                continue
            del self._open[fault]
            if not is_loose:
                general = for_any_weights.verdict(fault.fault, loose(fault.node)).reason
            if general:
                self._proved[fault] = "equivalent", general
            else:
                self._proved[fault] = "dormant", f"with these weights, {reason}"

    def _watch(self, subject: Subject, maps: Maps) -> None:
        """A check on the proofs."""
        proved = [fault for fault in self._proved if fault.subject is subject]
        if not proved:
            return
        at = self._samples.watched(subject, len(maps[subject.name]))
        combined, golden = combined_at(subject, maps, at), at.pick(maps[subject.name])
        for fault in proved:
            node = fault.node
            if (finished(node, combined([node])[node.gathers], combined.scope) != golden).any():
                raise CheckError(
                    f'"{sentence(fault)}" was proved unable to show, and yet it does. {_OUR_FAULT}'
                )

    def _try_whole_cases(self, subject: Subject, maps: Maps) -> None:
        name, model, shared = subject.name, subject.model, None
        for fault in self._open_in(subject):
            if fault.changed.gathers or fault.changed.combine or maps[name].size > _SHARED_VALUES:
                outputs = subject.run(fault.node, maps, self._held.setdefault(fault, {}))
            else:
                shared = subject.combined(model, maps) if shared is None else shared
                outputs = finished(fault.node, shared, Scope(subject.arguments(maps)))
            cases = (outputs != maps[name]).any(axis=(1, 2, 3))
            if not cases.any():
                continue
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
