"""Every fault of a layer, with its variants. Within a kind, likelier variants come first."""

from collections.abc import Mapping

from refmodel.faults import in_accumulator, in_back, in_feed, in_operands, in_sum
from refmodel.faults.fault import LOOK_FOR, Planted, Subject
from refmodel.memory import Storage
from refmodel.network import Network

_FAMILIES = (
    *in_back.FAMILIES,
    *in_accumulator.FAMILIES,
    *in_sum.FAMILIES,
    *in_operands.FAMILIES,
    *in_feed.FAMILIES,
)
_KIND_ORDER = {kind: n for n, kind in enumerate(LOOK_FOR)}


def subjects(network: Network, files: Mapping[str, Storage]) -> list[Subject]:
    """`files` has the storage of a set's tensors, by their names in the set."""
    found = []
    for layer in network.layers:
        names = {"input": layer.inputs[0], "weights": f"{layer.name}.weights"}
        found.append(Subject(layer, {key: files[n] for key, n in names.items() if n in files}))
    return found


def faults(subject: Subject, graded_only: bool) -> list[Planted]:
    found = [fault for family in _FAMILIES for fault in family(subject)]
    found.sort(key=lambda fault: (not fault.graded, _KIND_ORDER[fault.kind]))
    return [Planted(subject, fault) for fault in found if fault.graded or not graded_only]
