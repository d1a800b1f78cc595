"""Registers in a sum that are too narrow, including ones that the model does not have."""

from collections.abc import Iterator
from dataclasses import replace

from refmodel.datapath import Level, Limit, Offset, Parameter, Reduce, Scale, Spill, cast_stages
from refmodel.datapath.stage import loosener
from refmodel.faults.edits import Edit, Insert, change
from refmodel.faults.fault import Fault, fault
from refmodel.faults.subject import Subject
from refmodel.faults.wires import ACCUMULATOR, COMBINE, STAGES
from refmodel.fixed import Cast, NumberType, Overflow, Rounding
from refmodel.order import TAP_AXES, Order, Term

_RULES = (Overflow.WRAP, Overflow.SATURATE)
_ROUND_WIDTHS = (40, 48, 64)
_SPARE_BITS = 8  # beyond what is needed, that a guess may have
_NARROWER_BITS = 8  # below what is needed, in a register that the model does not have
_USUAL_WIDTHS = (16, 8)  # tried for such a register whatever is needed
_RUNS = (2, 4, 8, 16)  # channels that are summed by themselves


def accumulators(subject: Subject) -> Iterator[Fault]:
    sum = subject.model.combine
    if not isinstance(sum, Reduce):
        return
    bounds, rule = sum.inside, sum.inside.rule
    held = bounds.partial.range
    any_weights = loosener()(sum).inside.partial.range.signed_bits
    is_signed = rule.type.signed if rule else held.low < 0
    # Unless a rounding sees the sign, wrapping at each step is wrapping once, which is cheaper.
    sees_sign = rule is not None and bounds.rounds_steps and rule.rounding.sees_sign
    can_wrap_once = not (bounds.overflows or sees_sign or sum.spill or sum.accumulator.after)
    for signed in dict.fromkeys((is_signed, True)):
        needed = max(held.signed_bits - (not signed), 1)
        graded = max(
            needed, min(any_weights - (not signed), rule.type.bits if rule else any_weights)
        )
        wider = range(needed, max(needed + _SPARE_BITS, graded, 32) + 1)
        for bits in dict.fromkeys((*range(needed - 1, 1, -1), *wider, *_ROUND_WIDTHS)):
            type = NumberType(signed, bits, bounds.fraction)
            if rule and rule.type == type:
                continue
            for overflow in _RULES[:1] if bits > needed else _RULES:
                cast = Cast(type, rule.rounding if rule else Rounding.HALF_UP, overflow)
                edit: Edit = change(ACCUMULATOR, each=cast_stages(cast, "accumulator"))
                if overflow is Overflow.WRAP and can_wrap_once:
                    edit = Insert(STAGES, (Limit(type, table="accumulator", role="limit"),), 0)
                yield fault(
                    "accumulator_width",
                    ("accumulator", signed, bits, overflow),
                    edit,
                    graded=bits <= graded,
                    harmless=bits >= needed and not bounds.overflows,
                )


def rounding_inside(subject: Subject) -> Iterator[Fault]:
    """The rounding constant is added in the accumulator, and overflows with it."""
    node, sum = subject.model, subject.model.combine
    scale = node.stages[0] if node.stages else None
    if not (isinstance(sum, Reduce) and sum.inside.is_linear and isinstance(scale, Scale)):
        return
    bounds = sum.inside
    dropped = scale.most_dropped(bounds.fraction)
    if not scale.is_plain or not dropped or scale.rounding is not Rounding.HALF_UP:
        return
    half = Offset(Parameter.of(1 << dropped - 1), role="half")
    floors = change((*STAGES, scale.label), rounding=Rounding.FLOOR)
    for bits in narrower(bounds.partial.range.signed_bits):
        wraps = Limit(NumberType(True, bits, bounds.fraction), table="accumulator", role="limit")
        edit = Insert(STAGES, (half, wraps), 0)
        yield fault("accumulator_width", ("with half", bits), edit, floors, graded=False)


def partial_sums(subject: Subject) -> Iterator[Fault]:
    """Levels and spills, for a model that has one accumulator and loses nothing in it."""
    sum = subject.model.combine
    if not isinstance(sum, Reduce) or not sum.weights.name or not sum.is_plain:
        return
    if sum.inside.overflows or sum.inside.rounds_steps:
        return
    bounds = sum.inside
    for taps, loops in _parts(sum):
        exact = replace(sum, taps=taps, levels=(Level(loops),))
        is_whole, name = len(exact.steps) == 1, tuple(map(str, taps.terms[-loops:]))
        if not is_whole and exact.steps.shape[1] == 1:
            continue
        for bits in narrower(exact.inside.given.range.signed_bits):
            for overflow in _RULES:
                cast = Cast(NumberType(True, bits, bounds.term_fraction), overflow=overflow)
                stages = cast_stages(cast, "levels.1")
                levels = {"end": Level(loops, after=stages)}
                if overflow is Overflow.WRAP and is_whole and not sum.bias:
                    continue  # that is the accumulator
                if overflow is Overflow.SATURATE and exact.steps.shape[1] > 2:
                    levels["tree"] = Level(loops, stages, is_tree=True)
                for how, level in levels.items():
                    edit = change(COMBINE, levels=(level,), taps=taps)
                    yield fault(
                        "accumulator_width", (name, how, bits, overflow), edit, graded=False
                    )
    yield from _per_step(sum)


def _parts(sum: Reduce) -> Iterator[tuple[Order, int]]:
    """Orders of the taps, each with how many of its inner loops are summed by themselves."""
    taps, (channel, i, j) = sum.taps, map(Term, TAP_AXES)
    found = [(taps, loops) for loops in range(len(taps.terms), 0, -1)]
    found.append((Order.plain(TAP_AXES, taps.shape), 2))
    for size in _RUNS:
        if size < taps.shape[0]:
            terms = (Term("channel", size), i, j, channel._replace(modulus=size))
            found.append((Order(terms, TAP_AXES, taps.shape), 1))
    seen = set()
    for order, loops in found:
        steps = replace(sum, taps=order, levels=(Level(loops),)).steps
        if (key := (steps.shape, steps.tobytes())) not in seen:
            seen.add(key)
            yield order, loops


def _per_step(sum: Reduce) -> Iterator[Fault]:
    """A running sum that is cut only between the passes of a loop, or only after each channel."""
    bounds, taps = sum.inside, sum.taps
    loops = [n + 1 for n in range(sum.outer_loops) if taps.trimmed().extents[n] > 1]
    is_by_channel = (
        str(taps) == "channel,i,j" and not sum.levels and len(loops) > 1 and loops[0] == 1
    )
    for bits in narrower(bounds.partial.range.signed_bits):
        type = NumberType(True, bits, bounds.fraction)
        for count in dict.fromkeys((*loops[:1], *loops[-1:])):
            for overflow in _RULES:
                spill = Spill(count, cast_stages(Cast(type, overflow=overflow), "spill"))
                arguments = ("spill", str(taps.terms[count - 1]), bits, overflow)
                yield fault(
                    "accumulator_width", arguments, change(COMBINE, spill=spill), graded=False
                )
        if is_by_channel:
            saturates = change(ACCUMULATOR, each=cast_stages(Cast(type), "accumulator"))
            by_channel = change(COMBINE, levels=(Level(2),))
            yield fault(
                "accumulator_width", ("by channel", bits), saturates, by_channel, graded=False
            )


def narrower(needed: int) -> list[int]:
    near = range(needed - 1, max(needed - 1 - _NARROWER_BITS, 1), -1)
    return list(dict.fromkeys((*near, *(bits for bits in _USUAL_WIDTHS if bits < needed))))


NEVER_GRADED = (rounding_inside, partial_sums)
FAMILIES = (accumulators, *NEVER_GRADED)
