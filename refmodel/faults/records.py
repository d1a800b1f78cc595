"""A fault as the JSON of `compare` and `qualify` has it."""

from typing import Any

from refmodel.faults.fault import Planted
from refmodel.faults.sentences import sentence
from refmodel.faults.settings import settings

Record = dict[str, Any]


def record(planted: Planted, with_settings: bool = True) -> Record:
    subject = planted.subject
    values = settings(subject, planted.node, planted.fault.edits) if with_settings else []
    return {
        "fault": planted.fault.kind,
        "layer": planted.layer,
        "text": sentence(planted),
        "set": values,
    }
