"""A fault in words, from its first edit and the part that this changes."""

from typing import Any

from refmodel.datapath import (
    BySign,
    Carry,
    Clamp,
    Edge,
    ForceBit,
    Gather,
    Interpolate,
    Largest,
    Level,
    Limit,
    MovePoint,
    Node,
    Offset,
    OverTaps,
    Reduce,
    Scale,
    Shifts,
    Table,
    Taps,
    Thresholds,
)
from refmodel.datapath.moves import First, Flip, Move, Roll
from refmodel.datapath.stages import as_cast
from refmodel.faults.arrangement import Misread
from refmodel.faults.edits import Change, Insert, Rebuild, Remove, part_at
from refmodel.faults.fault import Planted
from refmodel.fixed import SIGNIFICANT_BITS, AddThenShift, Cast, NumberType, Overflow, RoundingRule

OVERFLOW_VERBS = {
    Overflow.WRAP: "wraps",
    Overflow.SATURATE: "saturates",
    Overflow.SATURATE_SYMMETRIC: "saturates symmetrically",
    Overflow.KEEP_SIGN: "keeps the sign and drops the other high bits",
    Overflow.ZERO: "gives zero on overflow",
}
_BIAS_PLACES = {
    "start": "first",
    "end": "after the last product",
    "output": "after rounding the sum",
}
_EDGES = {
    Edge.NEAREST: "repeats the edge in place of padding",
    Edge.OPPOSITE: "reads the opposite edge in place of padding",
    Edge.MIRROR: "mirrors the map in place of padding",
    Edge.NEXT_ROW: "reads the neighbouring row in place of the padding at the sides",
    Edge.NEXT_ADDRESS: "reads the neighbouring row in place of the padding at the sides, "
    "even from outside the map",
}
_BEYOND_THE_EDGE = {
    Edge.OPPOSITE: "and wraps round the map",
    Edge.NEAREST: "and stops at the edge",
    Edge.ROUND_ADDRESS: "and runs on into the next row",
}


def sentence(planted: Planted) -> str:
    return _Teller(planted).words().replace("{}", planted.layer)


def bits(count: int) -> str:
    return f"{abs(count)} bit{'' if abs(count) == 1 else 's'}"


def _named(table: str) -> str:
    """A table of the network file, in a sentence."""
    name, _, rest = table.partition(".")
    number, _, rest = rest.partition(".")
    if not number.isdigit():
        name, rest = name.replace("_", " "), ".".join(filter(None, (number, rest)))
    else:
        name = {"levels": "partial sum", "terms": "term"}.get(name, name.removesuffix("s"))
        name = f"{name} {number}"
    return f"{name}'s {_named(rest)}" if rest else name


def _rule(rule: RoundingRule) -> str:
    if not isinstance(rule, AddThenShift):
        return str(rule)
    negative = "" if rule.is_blind else f" ({rule.add_negative} if negative)"
    return f"{rule.add}{negative} added before the shift"


def _limited(cast: Cast) -> str:
    return f"{OVERFLOW_VERBS[cast.overflow]} at {bits(cast.type.bits)}"


class _Teller:
    def __init__(self, planted: Planted) -> None:
        self._subject, self._fault = planted.subject, planted.fault
        self._model: Node = planted.subject.model
        self._planted = planted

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

    # Stages

    def _scaled(self, old: Scale, new: Any) -> str:
        place = _named(old.table)
        if "scaling" in new:
            ours = f"in {old.scaling}" if old.scaling in SIGNIFICANT_BITS else old.scaling
            what = "" if old.table == "output" else f" its {place}"
            theirs, mode = new["scaling"], new["rounding"]
            return f"{{}} rounds{what} {theirs} where the model rounds {ours}, with {mode}"
        if "first_rounding" in new:
            theirs, ours = _rule(new["first_rounding"]), _rule(old.first_rounding)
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
            return f"{{}} rounds its {table} with {_rule(new)}, not {_rule(old)}"
        return f"{{}}'s {_named(table)} rounds with {_rule(new)}, not {_rule(old)}"

    def _shifted(self, table: str) -> str:
        error: Any = self._fault.arguments[-1]
        what = "" if table in ("output", "index") else f" its {_named(table)}"
        return f"{{}} shifts{what} {bits(error)} too far {'right' if error > 0 else 'left'}"

    def _changed(self, old: Any, edit: Change) -> str:
        new = edit.values
        match old:
            case Limit() if "overflow" in new:
                theirs, ours = OVERFLOW_VERBS[new["overflow"]], OVERFLOW_VERBS[old.overflow]
                return f"{{}}'s {_named(old.table)} {theirs}, where the model's {ours}"
            case Limit():
                return (
                    f"{{}}'s {_named(old.table)} has {bits(new['type'].bits)}, not {old.type.bits}"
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
        within = "" if old.table in ("output", "input") else f" of its {_named(old.table)}"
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
                return f"{{}} leaves out the slope of the leaky ReLU{within or ''}"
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

    # Sums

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
        return f"{{}}'s {name} {_limited(cast)}{when}; {need}"

    def _added(self, edit: Change) -> str:
        if "is_tree" in edit.values:
            ways = ["one after another", "in a tree"]
            theirs, ours = ways[::-1] if edit.values["is_tree"] else ways
            name = _named(part_at(self._model, edit.path).each[0].table)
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
            return f"{{}}'s running sum {_limited(cast)} whenever {loop} steps; {self._whole_need}"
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
            return f"{{}}'s adder tree {what} {_limited(cast)} in every adder; {self._whole_need}"
        name, when = f"partial sum {what}", ""
        if level.loops == len(taps.terms):
            name, when = "finished sum of products", ", before any bias"
        return f"{{}}'s {name} {_limited(cast)}{when}; {self._whole_need}"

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
        needed = NumberType.holding(old.inside.products.range).bits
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

    # Addresses

    def _gathered(self, old: Gather, new: Any) -> str:
        arguments: Any = self._fault.arguments
        if "dropped" in new:
            return f"{{}} leaves out {self._taps(old, new['dropped'])}"
        if "fill" in new:
            return f"{{}} pads with {new['fill']}, not {self._padding(old)}"
        if self._fault.kind == "padding":
            how = _EDGES[new["edge"]] if "edge" in new else "pads only below and to the right"
            return f"{{}} {how}"
        if len(arguments) == 1:
            return f"{{}} ignores its {arguments[0]}"
        down, right = arguments[:2]
        moves = [f"{abs(down)} {'down' if down > 0 else 'up'}"] if down else []
        if right:
            moves.append(f"{abs(right)} to the {'right' if right > 0 else 'left'}")
        more = ", but not its padding" if "slip" in new else ""
        if "edge" in new:
            more = f", {_BEYOND_THE_EDGE[new['edge']]}"
        return f"{{}}'s window is {' and '.join(moves)}{more}"

    def _padding(self, gather: Gather) -> str:
        if gather.edge is Edge.NEAREST:
            return "the nearest value"
        if isinstance(self._model.combine, Largest):
            return "a value that never wins"
        is_zero = gather.fill in (None, self._subject.layer.source.zero_point)
        return "the zero point" if is_zero else str(gather.fill)

    def _taps(self, gather: Gather, taps: Taps) -> str:
        (channels, row, column), count = taps, gather.cell_shape[0] // gather.groups
        cell = ", ".join(
            f"{name} {n}" for name, n in (("row", row), ("column", column)) if n is not None
        )
        noun = "input channel" if gather.window or not gather.moves else "input"
        if channels is None:
            return f"kernel {cell}"
        if cell:
            return f"channel {channels.start}, kernel {cell}"
        if len(channels) == 1:
            return f"{noun} {channels.start}"
        if len(channels) == count - 1:
            return f"every {noun} but the {'first' if channels.start else 'last'}"
        return f"its last {len(channels)} {noun}s"

    def _moved(self, move: Move, edit: Insert) -> str:
        what = self._operand(edit)
        match move, what:
            case Misread(), _:
                return f"{{}} reads {what} {move.words}"
            case First(), "its bias":
                return "{} uses the first filter's bias for all"
            case Roll(), "its bias":
                return f"{{}} uses the bias of the filter {'after' if move.step > 0 else 'before'}"
            case First(), "its weights":
                return "{} uses its first filter for all"
            case Roll(), "its weights":
                side = "after" if move.step > 0 else "before"
                return f"{{}} reads each weight from the address {side} the right one"
            case Flip(axes=(2, 3)), _:
                verb = "does not turn" if self._sum.weights.moves else "turns"
                return f"{{}} {verb} its kernel by 180 degrees"
            case Flip(), _:
                way = "left to right" if move.axes == (3,) else "top to bottom"
                return f"{{}} flips its kernel {way}"
            case First(), _ if self._fault.kind == "pool_channel":
                return "{} pools input channel 0 for every output channel"
            case First(), _:
                return "{} reads input channel 0 for every channel"
            case Roll(), _:
                word = "next" if move.step > 0 else "previous"
                if move.axis is not None:
                    return f"{{}} pools the {word} channel"
                what = "each input" if what == "its input" else what
                return f"{{}} reads {what} from the {word} address"
        if self._fault.kind == "layout":
            return "{} flattens its input as hwc, not chw"
        return "{} swaps its kernel's rows and columns"
