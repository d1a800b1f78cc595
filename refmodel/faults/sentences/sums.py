"""Faults of a sum, in words."""

from typing import Any

from refmodel.datapath import Carry, Largest, Level, OverTaps, Reduce
from refmodel.datapath.stages import as_cast
from refmodel.faults.edits import Change, part_at
from refmodel.faults.sentences.phrases import Teller, bits, limited, named
from refmodel.fixed import Cast, NumberType

_BIAS_PLACES = {
    "start": "first",
    "end": "after the last product",
    "output": "after rounding the sum",
}


class SumTeller(Teller):
    def _needed(self, signed: bool) -> int:
        return max(self._sum.inside.partial.range.signed_bits - (not signed), 1)

    @property
    def _whole_need(self) -> str:
        return f"the whole sum needs {self._needed(True)}"

    def _accumulator(self, cast: Cast, when: str = "") -> str:
        bounds, name = (
            self._sum.inside,
            "accumulator" if cast.type.signed else "unsigned accumulator",
        )
        need = f"it needs {self._needed(cast.type.signed)}"
        if bounds.rule and bounds.overflows:
            need = f"the model's has {bounds.rule.type.bits}"
        return f"{{}}'s {name} {limited(cast)}{when}; {need}"

    def _added(self, edit: Change) -> str:
        if "is_tree" in edit.values:
            ways = ["one after another", "in a tree"]
            theirs, ours = ways[::-1] if edit.values["is_tree"] else ways
            name = named(part_at(self._model, edit.path).each[0].table)
            return f"{{}} adds the terms of {name} {theirs}, not {ours}"
        cast = as_cast(edit.values["each"])
        assert cast
        if cast.type.fraction != self._sum.inside.fraction:
            return "{} rounds only the finished sum, where the model rounds at every step"
        return self._accumulator(
            cast, ", after each input channel" if len(self._fault.edits) > 1 else ""
        )

    def _summed(self, old: Reduce, new: Any) -> str:
        if "term" in new:
            return self._multiplied(old, as_cast(new["term"]))
        if "bias" in new:
            if "bias_is_last" not in new:
                return "{} leaves out the bias"
            return self._bias_placed("end" if new["bias_is_last"] else "start")
        if "spill" in new:
            if new["spill"] is None:
                return "{} keeps its sum whole, where the model spills it"
            cast, loop = as_cast(new["spill"].stages), old.taps.terms[new["spill"].loops - 1]
            assert cast
            return f"{{}}'s running sum {limited(cast)} whenever {loop} steps; {self._whole_need}"
        taps, level = new["taps"], new["levels"][0] if new["levels"] else Level()
        inner = ",".join(map(str, taps.terms[len(taps.terms) - level.loops :]))
        if level.is_exact:
            how = f"with an adder tree over {inner}" if inner else "one at a time"
            return f"{{}} adds its terms in the order {taps}, {how}"
        cast = as_cast(level.each or level.after)
        assert cast
        what = {"i,j": "of each input channel"}.get(
            inner if str(taps) == "channel,i,j" else "", f"over {inner}"
        )
        if level.is_tree:
            return f"{{}}'s adder tree {what} {limited(cast)} in every adder; {self._whole_need}"
        name, when = f"partial sum {what}", ""
        if level.loops == len(taps.terms):
            name, when = "finished sum of products", ", before any bias"
        return f"{{}}'s {name} {limited(cast)}{when}; {self._whole_need}"

    def _multiplied(self, old: Reduce, cast: Cast | None) -> str:
        if cast is None:
            assert old.product
            return f"{{}} keeps each product exact, where the model casts it to {old.product.type}"
        dropped = old.inside.product_fraction - cast.type.fraction
        match self._fault.kind:
            case "pool_divide":
                return f"{{}} divides each value, with {cast.rounding}, before it adds them"
            case "product_rounding":
                return f"{{}} drops {bits(dropped)} of each product, with {cast.rounding}"
            case "signedness":
                return f"{{}} extends each {cast.type.bits}-bit product with zeros"
        needed = NumberType.holding(old.inside.product_range).bits
        return f"{{}}'s products wrap at {bits(cast.type.bits)}; they need {needed}"

    def _bias_placed(self, at: str) -> str:
        sum = self._sum
        ours = "output" if sum.bias is None else "end" if sum.bias_is_last else "start"
        return (
            f"{{}} adds the bias {_BIAS_PLACES[at]}, where the model adds it {_BIAS_PLACES[ours]}"
        )

    def _carried(self, old: OverTaps, carry: Carry) -> str:
        if carry.one_each:
            scope = "keeps each output's value from the case before"
        elif carry.outer_loops is None:
            scope = "is never cleared"
        elif carry.outer_loops == 0:
            scope = "is cleared only when a case starts"
        else:
            scope = (
                f"is cleared only when {old.outputs.trimmed().terms[carry.outer_loops - 1]} steps"
            )
        name = "running maximum" if isinstance(old, Largest) else "accumulator"
        return (
            f"{{}}'s {name} {scope}{'' if carry.bias_again else ', and the bias stays outside it'}"
        )
