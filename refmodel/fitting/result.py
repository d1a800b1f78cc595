"""What `fit` found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Fit:
    match: bool = False
    """Whether the file was written, and reproduces every value of the dump."""
    out: Path | None = None
    compared: int = 0
    layers: list[str] = field(default_factory=list)
    """Those whose dumps it reproduces."""
    not_fitted: list[str] = field(default_factory=list)
    """Layers that no dump shows. They stay as they were described."""
    set: list[str] = field(default_factory=list)
    """What it changed, as values of `--set`. Without a match, the nearest that it came."""
    layouts: dict[str, str] = field(default_factory=dict)
    """By file, where the design's order is not the set's."""
    lane_orders: dict[str, str] = field(default_factory=dict)
    open: list[dict[str, Any]] = field(default_factory=list)
    """Choices that the dump does not settle: `layer`, `key`, `text`, and in `alternatives` the
    further values of `--set` for each other description that reproduces it."""
    settle: list[str] = field(default_factory=list)
    """The commands for vectors that tell those apart."""
    generate: str | None = None
    """The command for vectors of the fitted network, in the design's layouts."""
    reason: str | None = None
    """Why there is no match."""
    is_own_file: bool = False

    def __bool__(self) -> bool:
        return self.match

    def as_json(self) -> dict[str, Any]:
        found = vars(self) | {"out": self.out and str(self.out)}
        del found["is_own_file"]
        return found
