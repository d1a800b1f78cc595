"""Every fault of a node, found by walking its description. Likelier variants come first."""

from refmodel.faults.catalogue import (
    addressing,
    memories,
    operands,
    output,
    registers,
    spare_lanes,
    stages,
    sums,
    widths,
)
from refmodel.faults.fault import Planted
from refmodel.faults.kinds import LOOK_FOR
from refmodel.faults.subject import Subject

_FAMILIES = (
    *stages.FAMILIES,
    *output.FAMILIES,
    *widths.FAMILIES,
    *sums.FAMILIES,
    *operands.FAMILIES,
    *addressing.FAMILIES,
    *spare_lanes.FAMILIES,
)
_KIND_ORDER = {kind: n for n, kind in enumerate(LOOK_FOR)}


def faults(subject: Subject, graded_only: bool) -> list[Planted]:
    families = (f for f in _FAMILIES if not (graded_only and f in widths.NEVER_GRADED))
    found = [fault for family in families for fault in family(subject)]
    found.sort(key=lambda fault: (not fault.graded, _KIND_ORDER[fault.kind]))
    return [Planted(subject, fault) for fault in found if fault.graded or not graded_only]


def rare_faults(subject: Subject) -> list[Planted]:
    """The rest of the walk: every width on every wire, and every address of every memory."""
    families = (*registers.FAMILIES, *memories.FAMILIES)
    return [Planted(subject, fault) for family in families for fault in family(subject)]
