"""What a fault is."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from refmodel.datapath import Node
from refmodel.faults.edits import Edit, edited
from refmodel.faults.subject import Subject


@dataclass(frozen=True, eq=False)
class Fault:
    kind: str
    arguments: tuple[Hashable, ...]
    """With the kind, they say which fault this is, in terms that hold for any layer."""
    edits: tuple[Edit, ...]
    """The first is the fault itself. Any others follow from it."""
    graded: bool = True
    """False for a further guess that only diagnosis tries."""
    harmless: bool = False
    """No fault by itself with these weights, but it shapes what another one does."""
    equivalent: str | None = None
    """Why it cannot show, where that follows from the fault itself."""
    words: str = ""
    """Its sentence, with `{}` for the layer, where no one edit says what they mean together."""


def fault(kind: str, arguments: tuple[Hashable, ...], *edits: Edit, **flags: Any) -> Fault:
    return Fault(kind, arguments, edits, **flags)


def rare(kind: str, words: str, *edits: Edit) -> Fault:
    """A guess that diagnosis tries only by itself, once the usual ones have failed."""
    return Fault(kind, (words,), edits, graded=False, words=words)


class Changed(NamedTuple):
    """Which parts of its node a fault changes."""

    gathers: bool
    combine: bool
    stages: bool


@dataclass(frozen=True, eq=False)
class Planted:
    """A fault in a particular node."""

    subject: Subject
    fault: Fault

    @cached_property
    def node(self) -> Node:
        return edited(self.subject.model, self.fault.edits)

    @cached_property
    def changed(self) -> Changed:
        node, model = self.node, self.subject.model
        return Changed(
            *(getattr(node, name) is not getattr(model, name) for name in Changed._fields)
        )

    @property
    def layer(self) -> str:
        return self.subject.layer.name
