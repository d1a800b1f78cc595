"""Faults of a stage, in words."""

from typing import Any

from refmodel.datapath import (
    BySign,
    Clamp,
    ForceBit,
    Interpolate,
    Limit,
    MovePoint,
    Offset,
    Scale,
    Shifts,
    Table,
    Thresholds,
)
from refmodel.datapath.moves import Roll
from refmodel.faults.edits import Change, Insert, Remove, part_at
from refmodel.faults.sentences.phrases import OVERFLOW_VERBS, bits, named, rule_words
from refmodel.faults.sentences.sums import SumTeller
from refmodel.fixed import SIGNIFICANT_BITS, NumberType, RoundingRule


class StageTeller(SumTeller):
    """A stage may stand for the accumulator, or for the bias."""

    def _scaled(self, old: Scale, new: Any) -> str:
        place = named(old.table)
        if "scaling" in new:
            ours = f"in {old.scaling}" if old.scaling in SIGNIFICANT_BITS else old.scaling
            what = "" if old.table == "output" else f" its {place}"
            theirs, mode = new["scaling"], new["rounding"]
            return f"{{}} rounds{what} {theirs} where the model rounds {ours}, with {mode}"
        if "first_rounding" in new:
            theirs, ours = rule_words(new["first_rounding"]), rule_words(old.first_rounding)
            return f"{{}} rounds the high half of its {place}'s product with {theirs}, not {ours}"
        if "rounding" in new:
            return self._rounded(old.table, old.rounding, new["rounding"])
        if "divisor" in new:
            if "multiplier" in new:
                factor, shift = self._fault.arguments
                area = old.divisor and old.divisor.bounds.range.high
                return f"{{}} multiplies by {factor}/2^{shift} in place of dividing by {area}"
            if new["divisor"] is None:
                return "{} gives the window's sum, and does not divide it"
            return f"{{}} always divides by {new['divisor'].bounds.range.high}"
        if self._fault.kind == "channel_scale":
            what = "" if old.table == "output" else f" of its {place}"
            return f"{{}} scales every channel{what} as channel 0"
        return self._shifted(old.table)

    def _rounded(self, table: str, old: RoundingRule, new: RoundingRule) -> str:
        if table in ("output", "index"):
            return f"{{}} rounds its {table} with {rule_words(new)}, not {rule_words(old)}"
        return f"{{}}'s {named(table)} rounds with {rule_words(new)}, not {rule_words(old)}"

    def _shifted(self, table: str) -> str:
        error: Any = self._fault.arguments[-1]
        what = "" if table in ("output", "index") else f" its {named(table)}"
        return f"{{}} shifts{what} {bits(error)} too far {'right' if error > 0 else 'left'}"

    def _changed(self, old: Any, edit: Change) -> str:
        new = edit.values
        match old:
            case Limit() if "overflow" in new:
                theirs, ours = OVERFLOW_VERBS[new["overflow"]], OVERFLOW_VERBS[old.overflow]
                return f"{{}}'s {named(old.table)} {theirs}, where the model's {ours}"
            case Limit():
                return (
                    f"{{}}'s {named(old.table)} has {bits(new['type'].bits)}, not {old.type.bits}"
                )
            case Clamp():
                return f"{{}}'s ReLU cuts at 0, not at the zero point {old.low}"
            case BySign() if len(new["negative"]) > len(old.positive):
                return "{} applies a plain ReLU, with no slope"
            case BySign():
                return "{} leaves out the slope of its leaky ReLU"
            case Shifts() | Interpolate() if "rounding" in new:
                table = "interpolation" if isinstance(old, Interpolate) else old.table
                return self._rounded(table, old.rounding, new["rounding"])
            case Shifts():
                return self._shifted(old.table)
            case Table():
                order = "offset binary" if new["first"] else "two's complement"
                return f"{{}} reads its table with the top address bit inverted, as in {order}"
            case Thresholds():
                return "{} compares with > where the model has >="
        match new["moves"]:
            case (Roll(step=step),):
                return (
                    f"{{}} reads the table entry {'after' if step > 0 else 'before'} the right one"
                )
        return "{} uses the thresholds of channel 0 for every channel"

    def _removed(self, old: Any, edit: Remove) -> str:
        within = "" if old.table in ("output", "input") else f" of its {named(old.table)}"
        match old:
            case Offset(role="centre") if old.table == "weights":
                return "{} does not subtract the weights' zero point"
            case Offset(role="centre") if self._operand(edit) == "its input":
                return f"{{}} does not subtract the input zero point, {old.amount.array.item()}"
            case Offset(role="centre"):
                value = old.amount.array.item()
                return f"{{}} does not subtract the zero point of {self._operand(edit)}, {value}"
            case Offset(role="zero_point"):
                return f"{{}} does not add the output zero point, {old.amount.array.item()}"
            case Offset():
                return f"{{}} leaves out the {old.role}{within}"
            case BySign():
                return f"{{}} leaves out the slope of the leaky ReLU{within}"
            case Clamp(role="clamp"):
                return f"{{}} leaves out the clamp{within} to {old.low}..{old.high}"
        wraps = ", so that negative results wrap" if len(self._fault.edits) > 1 else ""
        return f"{{}} leaves out the ReLU{within}{wraps}"

    def _inserted(self, new: Any, edit: Insert) -> str:
        arguments: Any = self._fault.arguments
        match new:
            case ForceBit():
                what = (
                    "output"
                    if edit.path == ("stages",)
                    else self._operand(edit).removeprefix("its ")
                )
                return f"bit {new.bit} of {{}}'s {what} is stuck at {new.value}"
            case Limit(table="accumulator"):
                return self._accumulator(new.cast)
            case Limit(role="port"):
                return self._misread(new.type, edit)
            case Limit():
                when = ", after adding for the rounding" if new.role == "shifted" else ""
                return f"{{}} shifts zeros into a negative {arguments[1]}-bit sum{when}"
            case Clamp(role="activation"):
                return "{} applies a ReLU that the model does not have"
            case Clamp() if None in (new.low, new.high):
                end = "upper" if new.low is None else "lower"
                return f"{{}}'s output saturates only at its {end} limit, and wraps at the other"
            case Clamp():
                whole = self._model.output.type.range
                return f"{{}}'s output saturates at {new.low}..{new.high}, not {whole}"
            case Offset(role="bias") if len(arguments) > 1:
                return (
                    "{} cuts the bias to the output's precision, and adds it after rounding the sum"
                )
            case Offset(role="bias"):
                return self._bias_placed("output")
            case Offset() if len(edit.parts) > 1:
                how = f"wraps at {bits(arguments[1])}, rounding constant included"
                return f"{{}}'s accumulator {how}; {self._whole_need}"
            case Offset():
                return "{} adds half the divisor and then divides toward zero, as Verilog's / does"
            case MovePoint():
                how = f"{bits(new.places)} too far {'right' if new.places > 0 else 'left'}"
                if new.table != "bias":
                    return f"{{}} lines {self._term(edit)} up {how}"
                loss = ", and loses its low bits" if len(arguments) > 1 else ""
                return f"{{}}'s bias is {how}{loss}"
            case Scale(role="repeat"):
                return "{} adds the bias once for each input channel"
        return f"{{}} leaves out {self._term(edit)}"

    def _term(self, edit: Insert) -> str:
        """One addend. Several may read one map."""
        sources = [gather.source for gather in self._model.gathers]
        number = next(step for step in edit.path if isinstance(step, int))
        if sources.count(sources[number]) > 1:
            return f"term {number + 1}"
        return self._subject.wiring[sources[number]]

    def _misread(self, type: NumberType, edit: Insert) -> str:
        what = self._operand(edit)
        if self._fault.kind == "signedness":
            if what == "its bias":
                return "{} extends its bias with zeros"
            return f"{{}} reads {what} as {'signed' if type.signed else 'unsigned'}"
        whole = part_at(self._model, edit.path[:-1]).type
        return f"{{}} reads {what} through {bits(type.bits)}, not {whole.bits}"
