"""Faults between the finished value and the output port, in stages that the model lacks."""

from collections.abc import Iterator
from dataclasses import replace

from refmodel.datapath import Clamp, ForceBit, Limit, Offset, Parameter, Reduce, Scale
from refmodel.errors import InputError
from refmodel.faults.edits import Insert, Rebuild, Remove, change
from refmodel.faults.fault import Fault, fault
from refmodel.faults.subject import Subject, subjects_of
from refmodel.faults.wires import STAGES, Spot, spots
from refmodel.fixed import NumberType, Overflow, Range, Rounding
from refmodel.network.settings import with_keys

_LIMIT = ("output", "limit")
_WIDER_SUMS = 8  # bits beyond the least that a register may have
_RECIPROCAL_BITS, _GRADED_RECIPROCAL = 16, 8


def _first_scale(subject: Subject) -> tuple[Spot, Scale] | None:
    for spot in spots(subject.model):
        if spot.wire == STAGES and isinstance(spot.stage, Scale):
            return spot, spot.stage
    return None


def clamps(subject: Subject) -> Iterator[Fault]:
    node = subject.model
    by_label = {stage.label: stage for stage in node.stages}
    limit = by_label.get(_LIMIT)
    if not isinstance(limit, Limit):
        return
    low, high = limit.cast.range
    relu, has_clamp = ("output", "activation"), ("output", "clamp") in by_label
    wraps = change((*STAGES, _LIMIT), overflow=Overflow.WRAP)
    if relu not in by_label and ("output", "slope") not in by_label:
        added = Clamp(node.output.zero_point, table="output", role="activation")
        before = ("output", "clamp") if has_clamp else _LIMIT
        yield fault("activation", ("relu",), Insert(STAGES, (added,), before))
    if not limit.cast.saturates or has_clamp or high <= 1:
        return

    def clamping(low: int | None, high: int | None) -> Insert:
        return Insert(STAGES, (Clamp(low, high, table="output", role="clamp"),), _LIMIT)

    for ends in (Range(low, high // 2), Range(low // 2, high // 2), Range(low, high - 1)):
        yield fault("overflow", ("clamp", ends), clamping(*ends), graded=False)
    yield fault("overflow", ("clamp", "upper"), clamping(None, high), wraps, graded=False)
    yield fault("overflow", ("clamp", "lower"), clamping(low, None), wraps, graded=False)
    if relu in by_label and not limit.type.signed:
        edits = (Remove((*STAGES, relu)), clamping(None, high), wraps)
        yield fault("activation", (*relu, "wrap"), *edits, graded=False)


def logical_shifts(subject: Subject) -> Iterator[Fault]:
    node, found = subject.model, _first_scale(subject)
    if found is None or node.combine.is_float:
        return
    spot, scale = found
    sums, dropped = spot.source, scale.most_dropped(spot.source.fraction)
    if scale.divisor:
        dropped += scale.divisor.bounds.range.high.bit_length() - 1
    if sums.range.low >= 0 or dropped == 0:
        return
    rule = node.combine.inside.rule if isinstance(node.combine, Reduce) else None
    least = rule.type.bits if rule else sums.range.signed_bits
    grown = (scale.multiplier.bounds.range.magnitude - 1).bit_length() if scale.multiplier else 0
    following = node.stages[node.stages.index(scale) + 1].label
    for bits in dict.fromkeys((*range(least, least + _WIDER_SUMS), max(least, 32), max(least, 64))):
        left = max(bits + grown - dropped, 1)
        after = Insert(STAGES, (Limit(NumberType(False, left), role="shifted"),), following)
        before = Insert(STAGES, (Limit(NumberType(False, bits), role="sum"),), scale.label)
        yield fault("logical_shift", ("after", bits), after, graded=bits == least)
        yield fault("logical_shift", ("before", bits), before, graded=bits == least)
        last = node.stages[-1]
        if isinstance(last, Limit) and last.cast.saturates and left > last.type.bits + 1:
            return  # every wider sum saturates in the same way


def divisions(subject: Subject) -> Iterator[Fault]:
    found = _first_scale(subject)
    if found is None:
        return
    spot, scale = found
    if scale.divisor is None or scale.divisor.bounds.range.high == 1:
        return
    counts, (_, rows, columns) = scale.divisor.bounds.range, subject.model.gathers[0].cell_shape
    area = rows * columns
    yield fault("pool_divide", (1,), change(spot.path, divisor=None))
    powers = 1 << area.bit_length() - 1, 1 << (area - 1).bit_length()
    for count in dict.fromkeys((area, *powers, rows, area - 1, area + 1)):
        if count > 1 and counts != (count, count):
            yield fault("pool_divide", (count,), change(spot.path, divisor=Parameter.of(count)))
    if counts.low == counts.high:
        half = Insert(STAGES, (Offset(Parameter.of(counts.low // 2), role="half"),), scale.label)
        truncates = change(spot.path, rounding=Rounding.TOWARD_ZERO)
        yield fault("rounding", ("half the divisor",), half, truncates, graded=False)
    if counts.low == area and area & area - 1 and not (scale.multiplier or scale.shift):
        for bits in range(area.bit_length(), _RECIPROCAL_BITS + 1):
            for factor in ((1 << bits) // area, (1 << bits) // area + 1):
                scaled = {"multiplier": Parameter.of(factor), "shift": Parameter.of(bits)}
                edit = change(spot.path, divisor=None, **scaled)
                yield fault("pool_divide", (factor, bits), edit, graded=bits == _GRADED_RECIPROCAL)


def stuck_bits(subject: Subject) -> Iterator[Fault]:
    type = subject.model.output.type
    for bit in range(type.bits) if subject.name == subject.layer.name else ():
        for value in (0, 1):
            stage = ForceBit(type, bit, value, role="stuck")
            yield fault("stuck_bit", ("output", bit, value), Insert(STAGES, (stage,)))


def variants(subject: Subject) -> Iterator[Fault]:
    """What a layer of one node says may be mistaken in its own keys."""
    layer = subject.layer
    for variant in layer.variants() if len(layer.datapath) == 1 else ():
        try:
            table = with_keys(layer.fields.written(), layer.SCHEMA, variant.changes)
            other = replace(layer, fields=layer.SCHEMA.read(table))
        except InputError:
            continue  # its other keys rule this neighbour out
        if other.output == layer.output:
            edit = Rebuild(variant, subjects_of(other)[0].model)
            yield fault(variant.fault, tuple(variant.changes.items()), edit)


FAMILIES = (clamps, logical_shifts, divisions, stuck_bits, variants)
