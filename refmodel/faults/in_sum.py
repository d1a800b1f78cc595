"""Faults in how products are added up: the accumulator, the product, the bias, the order."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

from refmodel.engine.cast import move_point
from refmodel.faults.carry import Carry
from refmodel.faults.datapath import Datapath
from refmodel.faults.fault import Fault, Subject
from refmodel.faults.in_back import OVERFLOW_VERBS, ROUNDINGS, Edit, other_overflows
from refmodel.fixed import Cast, NumberType, Overflow, Rounding
from refmodel.order import OUTPUT_AXES, TAP_AXES, Order, Term
from refmodel.primitives import Bias, WindowMac, WindowMax, per_channel
from refmodel.ranges import MacBounds


def changed_op(**changes: Any) -> Edit:
    return lambda path: path.with_op(**changes)


def _changed_cast(key: str, **changes: Any) -> Edit:
    return lambda path: path.with_op(**{key: replace(getattr(path.mac, key), **changes)})


def _mac(subject: Subject) -> WindowMac | None:
    return subject.model.mac if subject.layer.mac else None


def cast_modes(subject: Subject) -> Iterator[Fault]:
    """Other modes in the casts that the model has for its products and its accumulator."""
    op = _mac(subject)
    if op is None:
        return
    drops = {"accumulator": op.rounds_steps, "product": op.term_fraction < op.product_fraction}
    for key, rule in (("accumulator", op.accumulator), ("product", op.product)):
        if rule is None:
            continue
        for mode in ROUNDINGS if drops[key] else ():
            if mode is not rule.rounding:
                kind = "rounding" if key == "accumulator" else "product_rounding"
                text = f"{{}}'s {key} rounds with {mode}, not {rule.rounding}"
                yield Fault(
                    kind, text, _changed_cast(key, rounding=mode), (f"{key}.rounding={mode}",)
                )
        for overflow in other_overflows(rule):
            theirs, ours = OVERFLOW_VERBS[overflow], OVERFLOW_VERBS[rule.overflow]
            text = f"{{}}'s {key} {theirs}, where the model's {ours}"
            edit = _changed_cast(key, overflow=overflow)
            yield Fault("overflow", text, edit, (f"{key}.overflow={overflow}",))
    if op.accumulator and op.rounds_steps:
        more = op.exact_fraction - op.fraction
        wider = replace(
            op.accumulator.type, bits=op.accumulator.type.bits + more, fraction=op.exact_fraction
        )
        text = "{} rounds only the finished sum, where the model rounds at every step"
        yield Fault(
            "rounding",
            text,
            _changed_cast("accumulator", type=wider),
            (f"accumulator.type={wider}",),
        )


def accumulator_widths(subject: Subject) -> Iterator[Fault]:
    op = _mac(subject)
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


def products(subject: Subject) -> Iterator[Fault]:
    op = _mac(subject)
    if op is None:
        return
    exact, stage = MacBounds(op).products.range, subject.model.stage
    if subject.op == "pool":
        count = 0 if stage.divisor is None else int(stage.divisor.max())
        for mode in ROUNDINGS[:2] if count > 1 and count & count - 1 == 0 else ():
            type = NumberType(
                True, exact.signed_bits + 1, op.product_fraction - count.bit_length() + 1
            )
            text = f"{{}} divides each value, with {mode}, before it adds them"
            yield Fault("pool_divide", text, changed_op(product=Cast(type, mode)))
        return
    if op.product:
        text = f"{{}} keeps each product exact, where the model casts it to {op.product.type}"
        yield Fault(
            "product_rounding", text, changed_op(product=None), _keeping(op, "product=none")
        )
        return
    # An accumulator that rounds takes the place of the output, and finer products are lost in it.
    is_coarse = op.fraction < op.product_fraction
    usual = op.product_fraction - (op.fraction if is_coarse else stage.cast.type.fraction)
    most = min(max(usual, op.weight_fraction, 1), exact.signed_bits - 1)
    for dropped in dict.fromkeys((*[usual] * (0 < usual <= most), *range(1, most + 1))):
        type = NumberType(True, exact.signed_bits - dropped + 1, op.product_fraction - dropped)
        for mode in ROUNDINGS[: 5 if dropped == usual else 2]:
            yield Fault(
                "product_rounding",
                f"{{}} drops {dropped} bit{'s' * (dropped > 1)} of each product, with {mode}",
                changed_op(product=Cast(type, mode)),
                _keeping(op, f"product.type={type}", f"product.rounding={mode}"),
                graded=dropped >= usual or not is_coarse,
            )
    needed = NumberType.holding(exact, op.product_fraction)
    for bits in range(needed.bits - 1, max(needed.bits // 2 - 2, 1), -1):
        type = replace(needed, bits=bits)
        yield Fault(
            "operand_width",
            f"{{}}'s products wrap at {bits} bits; they need {needed.bits}",
            changed_op(product=Cast(type, overflow=Overflow.WRAP)),
            (f"product.type={type}", "product.overflow=wrap"),
            graded=bits >= needed.bits - 4,
        )


def _keeping(op: WindowMac, *settings: str) -> tuple[str, ...]:
    """An accumulator given in `bits` would move its point with the products or the bias."""
    return (*settings, f"accumulator.type={op.accumulator.type}") if op.accumulator else settings


def biases(subject: Subject) -> Iterator[Fault]:
    op, tensor = _mac(subject), subject.layer.tensors.get("bias")
    if op is None or tensor is None:
        return
    bias = Bias(per_channel(tensor.values.tolist()), tensor.type.fraction)
    ours, out = subject.layer.fields.bias.at, subject.model.stage.cast.type.fraction
    yield Fault(
        "bias_missing",
        "{} leaves out the bias",
        partial(_biased, replace(bias, values=bias.values * 0), ours),
        _keeping(op, "bias=none"),
    )

    places = {"start": "first", "end": "after the last product", "output": "after rounding the sum"}
    for at in places:
        if at != ours:
            text = f"{{}} adds the bias {places[at]}, where the model adds it {places[ours]}"
            yield Fault(
                "bias_position", text, partial(_biased, bias, at), _keeping(op, f"bias.at={at}")
            )
    if ours != "output" and bias.fraction > out:
        floored = Bias(move_point(bias.values, out - bias.fraction, Rounding.FLOOR), out)
        text = "{} cuts the bias to the output's precision, and adds it after rounding the sum"
        yield Fault("bias_position", text, partial(_biased, floored, "output"), graded=False)
    if subject.op == "conv" and (channels := op.weights.shape[1]) > 1:
        edit = partial(_biased, replace(bias, values=bias.values * channels), ours)
        yield Fault("bias_position", "{} adds the bias once for each input channel", edit)

    mistaken = (bias.fraction - op.term_fraction, bias.fraction - out)
    near = [sign * size for size in range(1, 17) for sign in (1, -1)]
    for error in dict.fromkeys(e for e in (*mistaken, *near) if e):
        side = "left" if error > 0 else "right"
        text = f"{{}}'s bias is {abs(error)} bit{'s' * (abs(error) > 1)} too far {side}"
        moved, graded = (
            replace(bias, fraction=bias.fraction - error),
            abs(error) <= 2 or error in mistaken,
        )
        setting = f"bias.type={replace(tensor.type, fraction=moved.fraction)}"
        is_stored = (
            subject.layer.fields.bias.values is None and subject.layer.fields.bias.random is None
        )
        settings = _keeping(op, setting) if is_stored else ()
        yield Fault("bias_alignment", text, partial(_biased, moved, ours), settings, graded)
        if ours != "output" and moved.fraction > op.fraction:
            cut = Bias(
                move_point(moved.values, op.fraction - moved.fraction, Rounding.FLOOR), op.fraction
            )
            edit = partial(_biased, cut, ours)
            yield Fault("bias_alignment", f"{text}, and loses its low bits", edit, graded=False)


def _biased(bias: Bias, at: str, path: Datapath) -> Datapath:
    """Put this bias in place of the datapath's own."""
    own, cast = path.mac.bias, path.stage.cast
    if at == "output":
        path = path.with_stage(
            bias=move_point(bias.values, cast.type.fraction - bias.fraction, cast.rounding)
        )
        return path.with_op(bias=replace(own, values=own.values * 0)) if own else path
    path = path.with_op(bias=replace(bias, last=at == "end"))
    return path.with_stage(bias=per_channel(0)) if path.stage.bias.any() else path


def loop_orders(subject: Subject) -> Iterator[Fault]:
    op, nest = _mac(subject), subject.layer.nest
    if op is None or nest is None:
        return
    outputs, seen = nest.only(OUTPUT_AXES), {(op.steps.shape, op.steps.tobytes())}
    plain = [tuple(map(Term, axes)) for axes in permutations(TAP_AXES)]
    tiled = [
        (Term("channel", size), Term("i"), Term("j"), Term("channel", 1, size))
        for size in (2, 4, 8, 16, 32)
        if size < op.taps.shape[0]
    ]
    variants = [(terms, 0) for terms in plain] + [(op.taps.terms, n) for n in range(4)]
    variants += [(terms, n) for terms in plain for n in (1, 2)] + [
        (t, n) for t in tiled for n in (0, 1)
    ]
    for number, (terms, unrolled) in enumerate(variants):
        graded, taps = number < len(plain) + 4, Order(terms, TAP_AXES, op.taps.shape)
        if unrolled > len(terms) or not (graded or op.accumulator):
            continue
        steps = replace(op, taps=taps, unrolled=unrolled).steps
        if (steps.shape, steps.tobytes()) in seen:
            continue
        seen.add((steps.shape, steps.tobytes()))
        tree = ",".join(map(str, terms[len(terms) - unrolled :]))
        how = f"with an adder tree over {tree}" if tree else "one at a time"
        yield Fault(
            "loop_order",
            f"{{}} adds its terms in the order {taps}, {how}",
            changed_op(taps=taps, unrolled=unrolled),
            (
                f"loop_order={outputs},{taps}",
                *[f"unroll={tree or 'none'}"] * bool(tree or op.unrolled),
            ),
            graded,
        )


FAMILIES = (cast_modes, accumulator_widths, uncleared, products, biases, loop_orders)
