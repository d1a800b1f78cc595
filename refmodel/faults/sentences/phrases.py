"""What the sentences for all parts of a node share."""

from refmodel.datapath import Node, Reduce
from refmodel.faults.edits import Insert, Remove
from refmodel.faults.fault import Planted
from refmodel.fixed import AddThenShift, Cast, Overflow, RoundingRule

OVERFLOW_VERBS = {
    Overflow.WRAP: "wraps",
    Overflow.SATURATE: "saturates",
    Overflow.SATURATE_SYMMETRIC: "saturates symmetrically",
    Overflow.KEEP_SIGN: "keeps the sign and drops the other high bits",
    Overflow.ZERO: "gives zero on overflow",
}


def bits(count: int) -> str:
    return f"{abs(count)} bit{'' if abs(count) == 1 else 's'}"


def named(table: str) -> str:
    """A table of the network file, in a sentence."""
    name, _, rest = table.partition(".")
    number, _, rest = rest.partition(".")
    if not number.isdigit():
        name, rest = name.replace("_", " "), ".".join(filter(None, (number, rest)))
    else:
        name = {"levels": "partial sum", "terms": "term"}.get(name, name.removesuffix("s"))
        name = f"{name} {number}"
    return f"{name}'s {named(rest)}" if rest else name


def rule_words(rule: RoundingRule) -> str:
    if not isinstance(rule, AddThenShift):
        return str(rule)
    negative = "" if rule.is_blind else f" ({rule.add_negative} if negative)"
    return f"{rule.add}{negative} added before the shift"


def limited(cast: Cast) -> str:
    return f"{OVERFLOW_VERBS[cast.overflow]} at {bits(cast.type.bits)}"


class Teller:
    """In its sentences, `{}` stands for the layer."""

    def __init__(self, planted: Planted) -> None:
        self._subject, self._fault = planted.subject, planted.fault
        self._model: Node = planted.subject.model
        self._planted = planted

    @property
    def _sum(self) -> Reduce:
        assert isinstance(self._model.combine, Reduce)
        return self._model.combine

    def _operand(self, edit: Insert | Remove) -> str:
        """What the edit's stages or moves act on."""
        if "weights" in edit.path:
            return "its weights"
        if edit.path[0] != "gathers" and "operands" not in edit.path:
            return "its bias" if "bias" in edit.path or "amount" in edit.path else "its input"
        number = next(step for step in edit.path if isinstance(step, int))
        name = self._subject.wiring[self._model.gathers[number].source]
        return "its input" if len(self._subject.layer.inputs) == 1 else name
