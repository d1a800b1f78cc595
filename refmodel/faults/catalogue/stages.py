"""Faults of the stages that a node has, wherever they are: other modes, or none of the stage."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from refmodel.datapath import (
    BySign,
    Clamp,
    Interpolate,
    Limit,
    Map,
    Node,
    Offset,
    Parameter,
    Scale,
    Shifts,
    Table,
    Thresholds,
)
from refmodel.datapath.moves import First, Roll
from refmodel.datapath.scale import HIGH_MULTIPLY_BITS
from refmodel.faults.edits import Edit, Remove, change, part_at
from refmodel.faults.fault import Fault, fault
from refmodel.faults.subject import Subject
from refmodel.faults.wires import STAGES, Spot, spots
from refmodel.fixed import AddThenShift, Overflow, Rounding, RoundingRule, Scaling

LIKELY_ROUNDINGS = (
    Rounding.FLOOR,
    Rounding.HALF_UP,
    Rounding.HALF_EVEN,
    Rounding.HALF_AWAY,
    Rounding.TOWARD_ZERO,
)
ROUNDINGS = tuple(dict.fromkeys((*LIKELY_ROUNDINGS, *Rounding)))
_OVERFLOWS = (
    Overflow.WRAP,
    Overflow.SATURATE,
    Overflow.SATURATE_SYMMETRIC,
    Overflow.KEEP_SIGN,
    Overflow.ZERO,
)
_GRADED_SHIFT, _GUESSED_SHIFT = 4, 8  # bits, either way
_FAINT_BITS = 8  # an error this far below an output step shows too seldom to be graded
_TRIED_INPUT_BITS = 16  # unless every input can be tried
_NARROWER_BITS = 4


def of_every_stage(subject: Subject) -> Iterator[Fault]:
    node = subject.model
    for spot in spots(node):
        match spot.stage:
            case Scale() as scale:
                faults = _of_scale(node, spot, scale)
            case Limit() as limit:
                faults = _of_limit(spot, limit)
            case Offset() as offset:
                faults = _of_offset(node, spot, offset)
            case Clamp() | BySign():
                faults = _of_activation(node, spot)
            case Shifts() as shifts:
                faults = _of_shifts(spot, shifts)
            case Table() | Interpolate() as table:
                faults = _of_table(spot, table)
            case Thresholds() as thresholds:
                faults = _of_thresholds(spot, thresholds)
            case _:
                continue
        yield from faults


def _rounding_edits(node: Node, spot: Spot, **values: Any) -> list[Edit]:
    """One key of the file also rounds what is added at the output, and a slope at the scale."""
    edits: list[Edit] = [change(spot.path, **values)]
    wire = spot.wire
    if wire[-1] == "positive":
        edits.append(change((*wire[:-1], "negative", 0), **values))
        wire = wire[:-2]
    rule = values.get("rounding")
    for stage in part_at(node, wire) if rule else ():
        if isinstance(stage, Offset) and stage.table == spot.stage.table and stage.amount.stages:
            mode = rule if isinstance(rule, Rounding) else Rounding.FLOOR
            edits.append(
                change((*wire, stage.label, "amount", "stages", ("", "line up")), rounding=mode)
            )
    return edits


def _is_faint(node: Node, spot: Spot) -> bool:
    """Whether it is an operand's rounding, far below a step of the output."""
    first = node.stages[0] if node.stages else None
    if spot.is_ending or not isinstance(node.combine, Map) or not isinstance(first, Scale):
        return False
    if sum(operand.type.bits for operand in node.combine.operands) <= _TRIED_INPUT_BITS:
        return False
    bits = first.multiplier.bounds.range.magnitude.bit_length() if first.multiplier else 0
    return first.most_dropped(node.combine.bounds.fraction) - bits > _FAINT_BITS


def _of_scale(node: Node, spot: Spot, scale: Scale) -> Iterator[Fault]:
    table, fraction = scale.table, spot.source.fraction
    shares_modes = spot.wire[-1] == "negative" and part_at(node, spot.wire[:-1]).positive
    is_last = table in ("output", "index")
    if not shares_modes and (is_last or scale.can_round(fraction)):
        kind, graded = (
            "product_rounding" if table == "product" else "rounding",
            not _is_faint(node, spot),
        )
        for values, is_likely in _other_roundings(scale, fraction):
            edits = _rounding_edits(node, spot, **values)
            yield fault(kind, (table, *values.items()), *edits, graded=graded and is_likely)
    if (spot.is_ending and not node.combine.is_float) or scale.shift:
        dropped = fraction - scale.point(fraction)
        near = [sign * size for size in range(1, _GUESSED_SHIFT + 1) for sign in (1, -1)]
        for error in dict.fromkeys((*near, -dropped or 1)):
            shift = (scale.shift or Parameter.of(0)).then(Offset(Parameter.of(error)))
            graded = abs(error) <= (_GRADED_SHIFT if is_last else 1) or (
                is_last and error == -dropped
            )
            yield fault("shift", (table, error), change(spot.path, shift=shift), graded=graded)
    constants = {"multiplier": scale.multiplier, "shift": scale.shift}
    firsts = {
        key: replace(p, moves=(First(),)) for key, p in constants.items() if p and len(p.values) > 1
    }
    if firsts:
        yield fault("channel_scale", (table,), change(spot.path, **firsts))


def _other_roundings(scale: Scale, fraction: int) -> Iterator[tuple[dict[str, Any], bool]]:
    """Changes to how a stage rounds, and whether each is likely enough to be graded."""
    dropped = scale.most_dropped(fraction)
    scalings = [(Scaling.ONCE, mode) for mode in (Rounding.HALF_UP, *ROUNDINGS)]
    if dropped > HIGH_MULTIPLY_BITS and scale.multiplier and not scale.divisor:
        scalings.append((Scaling.TWICE, Rounding.HALF_AWAY))
    for scaling, mode in dict.fromkeys(scalings):
        if scaling is not scale.scaling:
            values = {"scaling": scaling, "rounding": mode, "first_rounding": Rounding.HALF_UP}
            yield values, mode in ROUNDINGS[:4]
    for mode in ROUNDINGS:
        if mode != scale.rounding:
            yield {"rounding": mode}, True
    if scale.scaling is Scaling.TWICE:
        for rule in (*LIKELY_ROUNDINGS, *_constants(HIGH_MULTIPLY_BITS, scale.first_rounding)):
            if rule != scale.first_rounding:
                yield {"first_rounding": rule}, False
    if scale.scaling is Scaling.ONCE and dropped and not scale.divisor:
        for rule in _constants(dropped, scale.rounding):
            if rule != scale.rounding:
                yield {"rounding": rule}, False


def _constants(dropped: int, own: RoundingRule) -> list[AddThenShift]:
    """What RTL adds before a shift, where that is no named mode."""
    half = 1 << dropped - 1
    pairs = [(0, -1), (half, 1 - half), (half, -half), (half, 0), (2 * half, 2 * half)]
    if dropped > 1:
        pairs.append((half // 2, half // 2))
    if isinstance(own, AddThenShift):
        pairs += [(own.add, own.add), (own.add_negative, own.add_negative)]
    return [AddThenShift(*pair) for pair in dict.fromkeys(pairs)]


def _of_limit(spot: Spot, limit: Limit) -> Iterator[Fault]:
    for mode in _OVERFLOWS:
        needs_sign = mode in (Overflow.SATURATE_SYMMETRIC, Overflow.KEEP_SIGN)
        if mode is not limit.overflow and (limit.type.signed or not needs_sign):
            yield fault("overflow", (limit.table, mode), change(spot.path, overflow=mode))
    if limit.table in ("output", "index", "accumulator"):
        return  # the widths of these are those of a map, a ROM, or a family of their own
    is_sum = limit.table.startswith(("levels", "spill")) and "stages" not in limit.table
    bits = limit.type.bits
    for other in (*range(bits - 1, max(bits - 1 - _NARROWER_BITS, 1), -1), bits + 1, bits + 2):
        edit = change(spot.path, type=replace(limit.type, bits=other))
        kind = "accumulator_width" if is_sum else "operand_width"
        yield fault(kind, (limit.table, other), edit, graded=abs(other - bits) == 1)


def _of_offset(node: Node, spot: Spot, offset: Offset) -> Iterator[Fault]:
    arguments, edits = offset.label, list[Edit]([Remove(spot.path)])
    if offset.role == "centre":
        yield fault("zero_point", arguments, *edits)
    elif offset.role == "offset":
        yield fault("bias_missing", arguments, *edits)
    elif offset.role == "zero_point":
        relu = (offset.table, "activation")
        if any(stage.label == relu for stage in node.stages):
            edits.append(change((*STAGES, relu), low=0))
        yield fault("zero_point", arguments, *edits)


def _of_activation(node: Node, spot: Spot) -> Iterator[Fault]:
    stage = spot.stage
    if isinstance(stage, BySign):
        straight = (
            change(spot.path, negative=stage.positive) if stage.positive else Remove(spot.path)
        )
        yield fault("activation", stage.label, straight)
        to_zero = (*stage.positive, Clamp(0, role="activation"))
        yield fault("activation", (*stage.label, "relu"), change(spot.path, negative=to_zero))
        return
    assert isinstance(stage, Clamp)
    yield fault("activation", stage.label, Remove(spot.path))
    has_clamp = any(other.role == "clamp" for other in node.stages)
    if stage.role == "activation" and stage.low and not has_clamp:
        at_zero = change(spot.path, low=0, high=node.output.type.range.high, role="clamp")
        yield fault("activation", (*stage.label, 0), at_zero)


def _of_shifts(spot: Spot, shifts: Shifts) -> Iterator[Fault]:
    for mode in LIKELY_ROUNDINGS:
        if mode != shifts.rounding:
            yield fault(
                "rounding", (shifts.table, ("rounding", mode)), change(spot.path, rounding=mode)
            )
    for error in (1, -1):
        places = tuple(n + error for n in shifts.places)
        yield fault("shift", (shifts.table, error), change(spot.path, places=places))


def _of_table(spot: Spot, table: Table | Interpolate) -> Iterator[Fault]:
    if isinstance(table, Table):
        first = 0 if table.first else -len(table.entries.values) // 2
        yield fault("signedness", ("table",), change(spot.path, first=first))
    else:
        for mode in LIKELY_ROUNDINGS:
            if mode != table.rounding:
                arguments = (table.table, ("rounding", mode))
                yield fault("rounding", arguments, change(spot.path, rounding=mode))
    for step in (1, -1):
        edit = change((*spot.path, "entries"), moves=(Roll(step),))
        yield fault("window_offset", ("table", step), edit)


def _of_thresholds(spot: Spot, stage: Thresholds) -> Iterator[Fault]:
    yield fault("comparison", stage.label, change(spot.path, is_strict=True))
    if len(stage.thresholds.values) > 1:
        edit = change((*spot.path, "thresholds"), moves=(First(),))
        yield fault("channel_scale", stage.label, edit)


FAMILIES = (of_every_stage,)
