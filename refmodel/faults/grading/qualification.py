"""What grading a set gives."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from refmodel.faults.grading.coverage import Point
from refmodel.faults.kinds import LOOK_FOR
from refmodel.faults.records import Record

VERDICTS = ("caught", "missed", "dormant", "equivalent")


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
