"""The message that names all that keeps a model from being imported."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from refmodel.errors import InputError
from refmodel.importers.flow import Flow, Step

UNKNOWN_OPERATOR = "this operator is not supported"

_MOST_LINES = 15  # with the heading and the remedies, a refusal stays under 20
_MOST_NAMES = 3


class Refusal(InputError):
    """Its text lists the blockers. The remedy is added once the cuts have been tried."""

    def __init__(self, reasons: Mapping[Any, str], flow: Flow[Any] | None = None) -> None:
        """`reasons` has one for each step that is refused."""
        count = f"{len(reasons):,} node{'' if len(reasons) == 1 else 's'}"
        super().__init__("\n".join([f"{count} cannot be imported:", *_lines(reasons)]))
        self.ends: Sequence[str] = ()
        self.starts: Sequence[str] = ()
        if flow:
            self.ends, before = flow.ends_before(reasons)
            starts, after = flow.starts_after(reasons)
            self.starts = starts if after > before else ()


def _lines(reasons: Mapping[Step, str]) -> list[str]:
    """One for each operator and reason. Reasons that differ only in their numbers are one."""
    found: dict[tuple[str, str], list[Step]] = {}
    for step, reason in reasons.items():
        found.setdefault((step.op, re.sub(r"[-\d][\d, .e+-]*", "", reason)), []).append(step)
    groups = sorted(found.values(), key=len, reverse=True)
    if len(groups) <= _MOST_LINES:
        return [_line(group, reasons[group[0]]) for group in groups]
    unknown = [group for group in groups if reasons[group[0]] == UNKNOWN_OPERATOR]
    others = [group for group in groups if reasons[group[0]] != UNKNOWN_OPERATOR]
    lines = [_line(group, reasons[group[0]]) for group in others[: _MOST_LINES - 2]]
    if rest := others[_MOST_LINES - 2 :]:
        lines.append(f"  {_counts(rest)}: these have settings that are not supported")
    if unknown:
        lines.append(f"  {_counts(unknown)}: these operators are not supported")
    return lines


def _line(steps: Sequence[Step], reason: str) -> str:
    names = [step.name for step in steps[:_MOST_NAMES]]
    if len(steps) > _MOST_NAMES:
        names.append("...")
    return f"  {_counts([steps])} ({', '.join(names)}): {reason}"


def _counts(groups: Sequence[Sequence[Step]]) -> str:
    counts = Counter(step.op for group in groups for step in group)
    return ", ".join(f"{n:,} {op if op.isprintable() else repr(op)}" for op, n in counts.items())
