"""A guess at what is wrong with a design."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from refmodel.datapath import Node
from refmodel.diagnosis import pairs
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.fault import Planted
from refmodel.faults.kinds import advice
from refmodel.faults.records import record
from refmodel.faults.sentences import sentence
from refmodel.faults.settings import settings


@dataclass(frozen=True, eq=False)
class Guess:
    way: Arrangement
    faults: tuple[Planted, ...]
    nodes: Mapping[str, Node]
    """The faulty ones, by name."""

    @classmethod
    def of(cls, way: Arrangement, *faults: Planted) -> Self:
        if len(faults) == 2 and faults[0].subject is faults[1].subject:
            return cls(way, faults, {faults[0].subject.name: pairs.joined(*faults)})
        return cls(way, faults, {fault.subject.name: fault.node for fault in faults})

    @property
    def settings(self) -> list[str]:
        """The `--set` values for all its faults, if each node has some."""
        each = []
        for subject in dict.fromkeys(fault.subject for fault in self.faults):
            edits = [edit for f in self.faults if f.subject is subject for edit in f.fault.edits]
            each.append(settings(subject, self.nodes[subject.name], edits))
        return [value for values in each for value in values] if all(each) else []

    def records(self, target: str, values: list[str]) -> list[dict[str, Any]]:
        """One for each fault. One that is harmless by itself is only mentioned in the others'."""
        notes = [sentence(f).partition(";")[0] for f in self.faults if f.fault.harmless]
        records = [record(f, with_settings=False) for f in self.faults if not f.fault.harmless]
        records = [r | {"set": values, "text": ", and ".join([r["text"], *notes])} for r in records]
        if self.way.kind:
            records.insert(0, self.way.record(target) | {"option": self.way.option})
        return [each | advice(each["fault"]) for each in records]

    def words(self, target: str) -> str:
        return ", and ".join(each["text"] for each in self.records(target, []))
