"""A guess at what is wrong with a design."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from refmodel.faults import pairs
from refmodel.faults.arrangement import Arrangement
from refmodel.faults.datapath import Datapath
from refmodel.faults.fault import LOOK_FOR, Planted


@dataclass(frozen=True, eq=False)
class Guess:
    way: Arrangement
    faults: tuple[Planted, ...]
    paths: Mapping[str, Datapath]
    """The faulty layers."""

    @classmethod
    def of(cls, way: Arrangement, *faults: Planted) -> Self:
        if len(faults) == 2 and faults[0].layer == faults[1].layer:
            return cls(way, faults, {faults[0].layer: pairs.joined(*faults)})
        return cls(way, faults, {fault.layer: fault.datapath for fault in faults})

    @property
    def settings(self) -> list[str]:
        """The `--set` values for all its faults, if each has some."""
        each = [fault.record()["set"] for fault in self.faults]
        return list(dict.fromkeys(s for settings in each for s in settings)) if all(each) else []

    def records(self, target: str, settings: list[str]) -> list[dict[str, Any]]:
        """One for each fault. One that is harmless by itself is only mentioned in the others'."""
        notes = [f.fault.variant.format(f.layer) for f in self.faults if f.fault.harmless]
        records = [fault.record() for fault in self.faults if not fault.fault.harmless]
        records = [
            r | {"set": settings, "text": ", and ".join([r["text"], *notes])} for r in records
        ]
        if self.way.kind:
            records.insert(0, self.way.record(target) | {"option": self.way.option})
        return [record | {"look_for": LOOK_FOR[record["fault"]]} for record in records]

    def words(self, target: str) -> str:
        return ", and ".join(record["text"] for record in self.records(target, []))
