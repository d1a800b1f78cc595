"""The `--set` values under which the model does what a faulty node does.

Both nodes are read back into the keys of the network file, and what differs is the answer.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from refmodel.datapath import (
    BySign,
    Clamp,
    Edge,
    Gather,
    Interpolate,
    Limit,
    MovePoint,
    Node,
    Offset,
    OverTaps,
    Parameter,
    Reduce,
    Scale,
    Shifts,
    Stage,
    Stages,
    Table,
)
from refmodel.datapath.moves import Flip
from refmodel.faults.edits import Edit, Rebuild
from refmodel.faults.subject import Subject
from refmodel.fixed import SIGNIFICANT_BITS, Range, Rounding, Scaling
from refmodel.layers.factors import unsuited_to_floats
from refmodel.layers.schema import Fields

Tables = dict[str, dict[str, str]]
"""Keys by table. The layer's own are under the empty name."""

_WIDTHS = ("bits", "type")
_of_models: WeakKeyDictionary[Subject, "_Reading"] = WeakKeyDictionary()


def settings(subject: Subject, faulty: Node, edits: Iterable[Edit]) -> list[str]:
    """Empty if the network file cannot say it."""
    layer = subject.layer
    if len(layer.datapath) > 1 or any(gather.dropped for gather in faulty.gathers):
        return []
    values: dict[str, Any] = {}
    for edit in edits:
        if isinstance(edit, Rebuild):
            values |= edit.variant.changes
    if not values:
        if subject not in _of_models:
            _of_models[subject] = _Reading(subject.model)
        ours, theirs = _of_models[subject], _Reading(faulty)
        if ours.unsaid == theirs.unsaid and theirs.divisor in (None, ours.divisor):
            values = dict(_differences(ours.tables, theirs.tables))
    if not values or not all(_is_key(layer.SCHEMA, key) for key in values):
        return []
    if "address" in values and getattr(layer.fields, "function", None):
        return []  # a function's table would be made anew, to suit the addresses
    if "constant" in values and len(layer.inputs) == 1:
        return []  # a layer that adds needs a second operand
    if _is_too_much_for_floats(faulty):
        return []
    output = getattr(layer.fields, "output", None)
    has_ending = subject.model.stages and _is_key(layer.SCHEMA, "output.shift")
    if has_ending and not (output and output.type):
        # Left open, the type would follow the change; the hardware's stays as it is.
        pinned: dict[str, Any] = {"output.type": layer.output.type}
        if layer.output.zero_point:
            pinned["output.zero_point"] = layer.output.zero_point
        values = pinned | values
    return [f"{layer.name}.{key}={_text(value)}" for key, value in values.items()]


def _is_too_much_for_floats(node: Node) -> bool:
    """Whether the network file would refuse one of its scales."""
    for number, scale in enumerate(node.stages):
        if isinstance(scale, Scale) and scale.scaling in SIGNIFICANT_BITS:
            given = node.chain.bounds[number]
            if unsuited_to_floats(scale, given.fraction, given):
                return True
    return False


def _text(value: object) -> str:
    is_word = value is None or isinstance(value, bool)
    return str(value).lower() if is_word else str(value).replace(" ", "")


def _is_key(schema: type[Fields] | None, key: str) -> bool:
    for step in (step for step in key.split(".") if not step.isdigit()):
        if schema is None or step not in schema.model_fields:
            return False
        schema = schema.schema_at(step)
    return True


def _differences(ours: Tables, theirs: Tables) -> Iterator[tuple[str, str | None]]:
    for table in dict.fromkeys((*theirs, *ours)):
        if table not in theirs:
            yield table, None
            continue
        old, new = ours.get(table, {}), theirs[table]
        changed = [key for key in new if new[key] != old.get(key)]
        # A new width drops any modes that came with a vendor's type, so they go with it.
        if changed and table.startswith("terms"):
            changed.append("type")  # it may have been left open
        if any(key in changed for key in _WIDTHS):
            changed += [key for key in ("rounding", "overflow") if key in new]
        prefix = f"{table}." if table else ""
        yield from ((prefix + key, new[key]) for key in new if key in changed)
        gone = [key for key in old if key not in (*new, *_WIDTHS, "pad_mode", "pad_value")]
        yield from ((prefix + key, "0" if key == "zero_point" else None) for key in gone)


class _Reading:
    """A node as the keys that say it. `unsaid` has the parts that no key says."""

    def __init__(self, node: Node) -> None:
        self.tables: Tables = defaultdict(dict)
        self.unsaid: list[object] = []
        self.divisor: Parameter | None = None
        """An average's own is said by its mode, and so is none. No other can be said."""
        self.tables[""]["activation"] = "none"
        self._node, combine = node, node.combine
        for gather in node.gathers:
            self._gather(gather)
        for operand in combine.operands:
            self._stages(operand.stages, operand.type.fraction)
        if isinstance(combine, OverTaps):
            self.unsaid.append(combine.carry)
        if isinstance(combine, Reduce):
            self._sum(combine)
        self._stages(node.stages, combine.bounds.fraction)
        self.tables = dict(self.tables)

    def _gather(self, gather: Gather) -> None:
        layer, window = self.tables[""], gather.window
        self.unsaid += [gather.moves, gather.slip]
        if window is None or gather.fill is None or not gather.is_regular:
            self.unsaid += [window, gather.fill, gather.edge]
            return
        self.unsaid += [window.stride, window.dilation]
        layer["padding"] = str(list(window.padding))
        if gather.edge is Edge.NEAREST:
            layer["pad_mode"] = "edge"
        else:
            layer["pad_value"] = str(gather.fill)

    def _sum(self, sum: Reduce) -> None:
        layer, bounds, terms = self.tables[""], sum.inside, list(sum.taps.terms)
        layer["loop_order"] = f"{sum.outputs},{sum.taps}"
        turns = [m for m in sum.weights.moves if isinstance(m, Flip) and m.axes == (2, 3)]
        layer["flip_kernel"] = str(len(turns) % 2 == 1).lower()
        self.unsaid.append([move for move in sum.weights.moves if move not in turns])
        self.tables["weights"]["zero_point"] = "0"
        self._stages(sum.weights.stages, sum.weights.fraction or 0)
        self._stages(sum.term, bounds.product_fraction)
        for n, level in enumerate(sum.levels):
            loops = ",".join(map(str, terms[len(terms) - level.loops :]))
            del terms[len(terms) - level.loops :]
            if level.is_exact:
                layer["unroll"] = ",".join(filter(None, (loops, layer.get("unroll"))))
                continue
            stages = (*level.each, *level.after)
            table = self.tables[".".join(stages[0].table.split(".")[:2])]
            table["loops"] = loops
            if level.is_tree:
                table["adder"] = "tree"
            if not level.each:
                table["cast_at"] = "end"
            self._stages(stages, bounds.levels[n].fraction)
        self._stages(sum.accumulator.each, bounds.exact_fraction)
        if sum.spill:
            self.tables["spill"]["loop"] = str(sum.taps.terms[sum.spill.loops - 1])
            self._stages(sum.spill.stages, bounds.fraction)
            if sum.spill.fraction > bounds.fraction:  # as when a misplaced bias makes it coarser
                self.unsaid.append(sum.spill)
        if sum.bias and sum.bias.name:
            self._bias(sum.bias, "end" if sum.bias_is_last else "start")
        elif sum.bias and sum.bias.point > bounds.step_fraction and not bounds.rule:
            # Without the bias the sum would be coarser, which a rounding in two steps can tell.
            scales = (stage for stage in self._node.stages if isinstance(stage, Scale))
            if sum.spill or any(_counts_bits(scale) for scale in scales):
                self.unsaid.append(sum.bias)
        if sum.bias and not sum.bias.name and bounds.rule:
            self.tables["accumulator"].pop("bits", None)
            self.tables["accumulator"]["type"] = str(bounds.rule.type)

    def _bias(self, bias: Parameter, at: str) -> None:
        places = [stage.places for stage in bias.stages if isinstance(stage, MovePoint)]
        self.unsaid += filter(None, [bias.varies])
        self.tables["bias"] |= {"at": at, "shift": str(sum(places))}
        others = [s for s in bias.stages if not isinstance(s, MovePoint) and s.role != "line up"]
        self.unsaid += [*others, *bias.moves]

    def _stages(self, stages: Stages, fraction: int) -> None:
        """`fraction` is the binary point that a width in `bits` would keep."""
        for n, stage in enumerate(stages):
            if not stage.table:
                self.unsaid.append(stage)
            elif isinstance(stage, Scale):
                self._scale(stage, fraction)
                if not any(isinstance(s, Limit) and s.table == stage.table for s in stages):
                    self._open_scale(stage, fraction)
                fraction = (
                    fraction
                    if stage.table.startswith(("accumulator", "levels", "spill"))
                    else stage.point(fraction)
                )
            elif isinstance(stage, Limit):
                self._limit(stage, fraction if n else self._sum_fraction(fraction))
            else:
                self._other(stage, fraction)

    def _open_scale(self, scale: Scale, fraction: int) -> None:
        """With no type, its binary point would follow a change to its shift or to its input."""
        if scale.fraction is not None and not (
            scale.table.endswith("slope") or self._has_limit(scale.table)
        ):
            self.unsaid += [fraction, scale.shift, scale.multiplier]

    def _has_limit(self, table: str) -> bool:
        return any(isinstance(stage, Limit) and stage.table == table for stage in self._node.stages)

    def _sum_fraction(self, fraction: int) -> int:
        """A limit that comes first stands for the accumulator's own."""
        combine = self._node.combine
        return combine.inside.exact_fraction if isinstance(combine, Reduce) else fraction

    def _scale(self, scale: Scale, fraction: int) -> None:
        table = self.tables[scale.table]
        if scale.can_round(fraction) or scale.table in ("output", "index") or not scale.is_plain:
            table["rounding"] = str(scale.rounding)
        if not scale.table.startswith(("output", "stages", "terms", "slope")):
            self.unsaid += filter(None, (scale.shift, scale.multiplier))
            if scale.scaling is not Scaling.ONCE:
                self.unsaid += [scale.scaling, scale.first_rounding]
            return
        table["scaling"] = str(scale.scaling)
        if scale.first_rounding is not Rounding.HALF_UP:
            table["first_rounding"] = str(scale.first_rounding)
        for key, parameter, usual in (
            ("multiplier", scale.multiplier, "1"),
            ("shift", scale.shift, "0"),
        ):
            if parameter is None:
                table[key] = usual
            elif parameter.is_fixed and not parameter.point:
                numbers = parameter.array.ravel().tolist()
                table[key] = str(numbers[0] if len(set(numbers)) == 1 else numbers)
            else:
                self.unsaid.append(parameter)
        combine = self._node.combine
        if isinstance(combine, Reduce) and not combine.weights.name and scale is self._first_scale:
            self.tables[""]["mode"] = "avg" if scale.divisor else "sum"
            self.divisor = scale.divisor

    @property
    def _first_scale(self) -> Stage | None:
        return next((stage for stage in self._node.stages if isinstance(stage, Scale)), None)

    def _limit(self, limit: Limit, fraction: int) -> None:
        table = self.tables[limit.table]
        takes_bits = (
            limit.table.startswith(("accumulator", "levels", "spill"))
            and "stages" not in limit.table
        )
        rounding = table.pop("rounding", None)
        for key in _WIDTHS:
            table.pop(key, None)
        if takes_bits and limit.type.signed and limit.type.fraction == fraction:
            table["bits"] = str(limit.type.bits)
        else:
            table["type"] = str(limit.type)
        table.pop("overflow", None)
        if "clamp" in table and not limit.type.range.covers(Range(*json.loads(table["clamp"]))):
            self.unsaid.append(limit)
        if rounding:
            table["rounding"] = rounding
        table["overflow"] = str(limit.overflow)

    def _other(self, stage: Stage, fraction: int) -> None:
        table = self.tables[stage.table] if stage.role != "centre" else {}
        # The last table's activation is a key of the layer itself.
        owner = self.tables[""] if stage.table == "output" else table
        match stage:
            case Clamp(role="activation"):
                owner["activation"] = "relu"
            case Clamp(role="clamp") if None not in (stage.low, stage.high):
                table["clamp"] = str([stage.low, stage.high])
            case Offset(role="centre", table="weights"):
                self.tables["weights"]["zero_point"] = "own"
            case Offset(role="zero_point") if (
                stage.amount.array.item() == self._node.output.zero_point
            ):
                table["zero_point"] = str(self._node.output.zero_point)
            case Offset(role="bias"):
                self._bias(stage.amount, "output")
                lining_up = stage.amount.stages[-1]
                if isinstance(lining_up, Scale) and str(lining_up.rounding) != table.get(
                    "rounding"
                ):
                    self.unsaid += (
                        [lining_up]
                        if lining_up.can_round(stage.amount.chain.bounds[-2].fraction)
                        else []
                    )
            case Offset(role="offset"):
                table["offset"] = "own"
            case BySign() if (
                all(each.table for each in stage.negative) and stage.negative != stage.positive
            ):
                owner["activation"] = "leaky"
                self._stages(stage.positive, fraction)
                self._stages(stage.negative, fraction)
                if stage.positive:
                    for key in ("rounding", "first_rounding"):
                        self.tables[stage.negative[0].table].pop(key, None)
                self.tables[stage.negative[0].table].pop("scaling", None)
            case Shifts():
                table |= {"shifts": str(list(stage.places)), "rounding": str(stage.rounding)}
            case Table() if not stage.entries.moves:
                self.tables[""]["address"] = "offset_binary" if stage.first else "twos_complement"
                self.unsaid += [stage] if stage.first and not self._index_is_signed else []
            case Interpolate() if not stage.entries.moves:
                table["rounding"] = str(stage.rounding)
            case _:
                self.unsaid.append(stage)

    @property
    def _index_is_signed(self) -> bool:
        return any(
            isinstance(s, Limit) and s.table == "index" and s.type.signed for s in self._node.stages
        )


def _counts_bits(scale: Scale) -> bool:
    """Whether its result depends on where the binary point of its input is."""
    return scale.scaling is Scaling.TWICE or not isinstance(scale.rounding, Rounding)
