"""What a run of `fuzz` found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from refmodel.compare import Comparisons
from refmodel.fuzzing.space import Point
from refmodel.fuzzing.variable import Value

Kind = Literal[
    "written", "pass", "mismatch", "length", "crash", "hang", "no dump", "stale dump", "unreadable"
]


@dataclass
class Outcome:
    """One layer, and what became of it."""

    folder: Path
    point: Point
    seed: int
    layer: str
    """What varies, in a line."""
    settings: list[str]
    """The `--set` values that make the layer."""
    values: dict[str, Value]
    warnings: tuple[str, ...]
    kind: Kind = "written"
    text: str = ""
    dump: Path | None = None
    log: Path | None = None
    log_tail: list[str] = field(default_factory=list)
    compared: int = 0
    seconds: float = 0
    is_kept: bool = True

    @property
    def failed(self) -> bool:
        return self.kind not in ("written", "pass")

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "name": self.folder.name,
            "set": str(self.folder) if self.is_kept else None,
            "settings": self.settings,
            "values": self.values,
            "seed": self.seed,
            "outcome": self.kind,
        }
        if self.failed:
            found |= {"text": self.text, "dump": str(self.dump), "log": str(self.log)}
        return found


class Matter(NamedTuple):
    """A setting that a failure depends on, and the values that showed it."""

    setting: str
    text: str
    fails: list[Value]
    passes: list[Value]


@dataclass
class Smallest:
    outcome: Outcome
    shrunk_from: Outcome
    runs: int
    """That shrinking and the search for what matters took."""
    is_complete: bool
    """Whether both came to their end within the budget."""
    repeats: bool
    """Whether it failed again, when it was run by itself."""
    matters: list[Matter]
    comparison: Comparisons | None = None
    confirmed: bool | None = None
    """Whether the causes explain the drawn layer too, if that could be asked."""

    @property
    def set(self) -> Path:
        return self.outcome.folder

    @property
    def settings(self) -> list[str]:
        return self.outcome.settings

    @property
    def causes(self) -> list[dict[str, Any]]:
        return self.comparison.causes if self.comparison is not None else []

    @property
    def findings(self) -> list[dict[str, Any]]:
        return [] if self.comparison is None else self.comparison.as_json().get("findings", [])

    def as_json(self) -> dict[str, Any]:
        return self.outcome.as_json() | {
            "causes": self.causes,
            "confirmed": self.confirmed,
            "findings": self.findings,
            "matters": [matter._asdict() for matter in self.matters],
            "shrunk_from": self.shrunk_from.folder.name,
            "shrink_runs": self.runs,
            "complete": self.is_complete,
            "repeats": self.repeats,
        }


@dataclass
class Fuzzing:
    """It is true only if layers were simulated, and all of them passed."""

    out: Path
    seed: int
    planned: int
    layers: list[Outcome]
    coverage: dict[str, Any]
    smallest: Smallest | None
    warnings: list[str]

    @property
    def runs(self) -> int:
        return len(self.layers)

    @property
    def failures(self) -> list[Outcome]:
        return [layer for layer in self.layers if layer.failed]

    @property
    def failed(self) -> int:
        return len(self.failures)

    @property
    def simulated(self) -> bool:
        return any(layer.kind != "written" for layer in self.layers)

    @property
    def compared(self) -> int:
        return sum(layer.compared for layer in self.layers)

    @property
    def passed(self) -> bool:
        return self.simulated and not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Fuzzing {self.out}: {self.runs} runs, {self.failed} failed>"

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "simulated": self.simulated,
            "runs": self.runs,
            "planned": self.planned,
            "failed": self.failed,
            "compared": self.compared,
            "seed": self.seed,
            "smallest": self.smallest and self.smallest.as_json(),
            "coverage": self.coverage,
            "warnings": self.warnings,
            "layers": [layer.as_json() for layer in self.layers],
        }
