"""Faults of the accumulator itself: too narrow, or not cleared."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from refmodel.faults.carry import Carry
from refmodel.faults.datapath import Datapath, Partials
from refmodel.faults.fault import Fault, Subject
from refmodel.faults.in_back import OVERFLOW_VERBS, Edit
from refmodel.faults.in_sum import changed_op
from refmodel.fixed import Cast, NumberType, Overflow, Rounding
from refmodel.order import OUTPUT_AXES
from refmodel.primitives import WindowMac, WindowMax
from refmodel.ranges import MacBounds

_NARROWER_BITS = 8


def accumulator_widths(subject: Subject) -> Iterator[Fault]:
    op = subject.mac
    if op is None:
        return
    bounds, rule = MacBounds(op), op.accumulator
    is_signed = rule.type.signed if rule else bounds.partial.range.low < 0
    # Unless a rounding sees the sign, wrapping at each step is wrapping once, which is cheaper.
    is_plain = not bounds.overflows and not (rule and op.rounds_steps and rule.rounding.sees_sign)
    for signed in dict.fromkeys((is_signed, True)):
        needed = max(bounds.safe_bits - (not signed), 1)
        widths = [*range(needed - 1, 1, -1), *range(needed, max(needed + 9, 33)), 40, 48, 64]
        for bits in dict.fromkeys(widths):
            type = NumberType(signed, bits, op.fraction)
            if rule and rule.type == type:
                continue
            is_enough = bits >= needed and not bounds.overflows
            need = (
                f"the model's has {rule.type.bits}"
                if rule and bounds.overflows
                else f"it needs {needed}"
            )
            name = "accumulator" if signed else "unsigned accumulator"
            for overflow in (Overflow.WRAP, Overflow.SATURATE)[: 1 if bits > needed else 2]:
                wraps_once = overflow is Overflow.WRAP and is_plain
                keeps_point = signed and not (rule and op.fraction != op.exact_fraction)
                yield Fault(
                    "accumulator_width",
                    f"{{}}'s {name} {OVERFLOW_VERBS[overflow]} at {bits} bits; {need}",
                    partial(_wrapped_sum if wraps_once else _narrowed, type, overflow),
                    (
                        f"accumulator.bits={bits}" if keeps_point else f"accumulator.type={type}",
                        f"accumulator.overflow={overflow}",
                    ),
                    graded=bits <= needed,
                    harmless=is_enough,
                )


def _wrapped_sum(type: NumberType, _: Overflow, path: Datapath) -> Datapath:
    return path.with_back(sum_type=type)


def _narrowed(type: NumberType, overflow: Overflow, path: Datapath) -> Datapath:
    op = path.mac
    rounding = op.accumulator.rounding if op.accumulator else Rounding.HALF_UP
    return path.with_op(accumulator=Cast(replace(type, fraction=op.fraction), rounding, overflow))


def uncleared(subject: Subject) -> Iterator[Fault]:
    op, nest = subject.model.core.op, subject.layer.nest
    if nest is None or not isinstance(op, WindowMac | WindowMax):
        return
    order = nest.trimmed().only(OUTPUT_AXES)
    loops = [n for n, extent in enumerate(order.extents) if extent > 1]
    scopes = [("is never cleared", Carry(order, None))]
    if loops:
        scopes.append(("is cleared only when a case starts", Carry(order, 0)))
        scopes.append(("keeps each output's value from the case before", Carry(order, None, True)))
    scopes += [
        (f"is cleared only when {order.terms[n]} steps", Carry(order, n + 1)) for n in loops[:-1]
    ]
    name = "running maximum" if isinstance(op, WindowMax) else "accumulator"
    for scope, carry in scopes:
        text = f"{{}}'s {name} {scope}"
        yield Fault("accumulator_not_cleared", text, partial(_carrying, carry))
        if isinstance(op, WindowMac) and op.bias:
            edit = partial(_carrying, replace(carry, bias_again=False))
            yield Fault(
                "accumulator_not_cleared",
                f"{text}, and the bias stays outside it",
                edit,
                graded=False,
            )


def _carrying(carry: Carry, path: Datapath) -> Datapath:
    return path.with_core(carry=carry)


def narrow_parts(subject: Subject) -> Iterator[Fault]:
    """Narrow sums in the other places where pipelines have them."""
    op = subject.mac
    if op is None or MacBounds(op).overflows or op.rounds_steps or subject.op == "pool":
        return
    stage, channels = subject.model.stage, op.weights.shape[1]
    dropped, needed = op.fraction - stage.cast.type.fraction, MacBounds(op).safe_bits
    adds_half = dropped > 0 and stage.cast.rounding is Rounding.HALF_UP
    for bits in range(needed - 1, max(needed - 1 - _NARROWER_BITS, 1), -1):
        type = NumberType(True, bits, op.fraction)
        wraps, saturates = (
            Cast(type, overflow=mode) for mode in (Overflow.WRAP, Overflow.SATURATE)
        )
        variants: list[tuple[str, Edit]] = []
        if adds_half and not stage.shift.any() and (stage.multiplier == 1).all():
            edit = partial(_rounding_inside, type, 1 << dropped - 1)
            variants.append((f"accumulator wraps at {bits} bits, rounding constant included", edit))
        for cast in (wraps, saturates):
            verb = f"{OVERFLOW_VERBS[cast.overflow]} at {bits} bits"
            if op.bias or cast is saturates:
                edit = partial(_in_parts, Partials(cast, channels))
                variants.append((f"finished sum of products {verb}, before any bias", edit))
            if subject.op == "conv" and channels > 1 and op.weights[0, 0].size > 1:
                edit = partial(_in_parts, Partials(cast, 1))
                variants.append((f"partial sum of each input channel {verb}", edit))
        for words, change in variants:
            text = f"{{}}'s {words}; the whole sum needs {needed}"
            yield Fault("accumulator_width", text, change, graded=False)
        if (
            subject.op == "conv"
            and channels > 1
            and str(op.taps) == "channel,i,j"
            and not op.unrolled
        ):
            yield Fault(
                "accumulator_width",
                f"{{}}'s accumulator saturates at {bits} bits, after each input channel",
                changed_op(accumulator=saturates, unrolled=2),
                (f"accumulator.bits={bits}", "unroll=i,j"),
                graded=False,
            )


def _rounding_inside(type: NumberType, half: int, path: Datapath) -> Datapath:
    floor = replace(path.stage.cast, rounding=Rounding.FLOOR)
    return path.with_stage(cast=floor).with_back(sum_type=type, addend=half)


def _in_parts(partials: Partials, path: Datapath) -> Datapath:
    return path.with_core(partials=partials)


FAMILIES = (accumulator_widths, narrow_parts, uncleared)
