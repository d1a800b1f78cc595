"""A fault in words, from its first edit and the part that this changes."""

from refmodel.datapath import Gather, Level, OverTaps, Reduce, Scale
from refmodel.datapath.moves import Move
from refmodel.faults.edits import Insert, Rebuild, Remove, part_at
from refmodel.faults.fault import Planted
from refmodel.faults.sentences.addresses import AddressTeller
from refmodel.faults.sentences.stages import StageTeller


def sentence(planted: Planted) -> str:
    words = planted.fault.words or _Teller(planted).words()
    return words.replace("{}", planted.layer)


class _Teller(StageTeller, AddressTeller):
    def words(self) -> str:
        edit = self._fault.edits[0]
        if isinstance(edit, Rebuild):
            return f"{{}} {edit.variant.words}"
        part = part_at(self._model, edit.path)
        if isinstance(edit, Remove):
            return self._removed(part, edit)
        if isinstance(edit, Insert):
            first = edit.parts[0]
            return (
                self._moved(first, edit) if isinstance(first, Move) else self._inserted(first, edit)
            )
        values = edit.values
        match part:
            case Gather():
                return self._gathered(part, values)
            case OverTaps() if "carry" in values:
                return self._carried(part, values["carry"])
            case Reduce():
                return self._summed(part, values)
            case Level():
                return self._added(edit)
            case Scale():
                return self._scaled(part, values)
        return self._changed(part, edit)
