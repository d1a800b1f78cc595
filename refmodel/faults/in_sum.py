"""Faults in what is added up, and how: casts, products, the bias and the order."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from refmodel.engine.cast import move_point, wrap
from refmodel.faults.datapath import Datapath
from refmodel.faults.fault import Fault, Subject
from refmodel.faults.in_back import OVERFLOW_VERBS, ROUNDINGS, Edit, other_overflows
from refmodel.fixed import Cast, NumberType, Overflow, Range, Rounding
from refmodel.order import OUTPUT_AXES, TAP_AXES, Order, Term
from refmodel.primitives import Bias, WindowMac, per_channel
from refmodel.ranges import MacBounds

_PRODUCT_ROUNDINGS = (Rounding.FLOOR, Rounding.HALF_UP, Rounding.TOWARD_ZERO)


def changed_op(**changes: Any) -> Edit:
    return lambda path: path.with_op(**changes)


def _changed_cast(key: str, **changes: Any) -> Edit:
    return lambda path: path.with_op(**{key: replace(getattr(path.mac, key), **changes)})


def cast_modes(subject: Subject) -> Iterator[Fault]:
    """Other modes in the casts that the model has for its products and its accumulator."""
    op = subject.mac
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


def products(subject: Subject) -> Iterator[Fault]:
    op = subject.mac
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
        for mode in ROUNDINGS[:5] if dropped == usual else _PRODUCT_ROUNDINGS:
            yield Fault(
                "product_rounding",
                f"{{}} drops {dropped} bit{'s' * (dropped > 1)} of each product, with {mode}",
                changed_op(product=Cast(type, mode)),
                _keeping(op, f"product.type={type}", f"product.rounding={mode}"),
                graded=dropped == usual or (mode.is_blind and (dropped > usual or not is_coarse)),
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


def unsigned_products(subject: Subject) -> Iterator[Fault]:
    op = subject.mac
    if op is None or op.product or subject.op == "pool":
        return
    full = op.source.type.bits + subject.layer.tensors["weights"].type.bits
    for bits in (full, full + 1):
        cast = Cast(NumberType(False, bits, op.product_fraction), overflow=Overflow.WRAP)
        text = f"{{}} extends each {bits}-bit product with zeros"
        settings = (f"product.type={cast.type}", "product.overflow=wrap")
        yield Fault("signedness", text, changed_op(product=cast), settings, graded=False)


def _keeping(op: WindowMac, *settings: str) -> tuple[str, ...]:
    """An accumulator given in `bits` would move its point with the products or the bias."""
    return (*settings, f"accumulator.type={op.accumulator.type}") if op.accumulator else settings


def biases(subject: Subject) -> Iterator[Fault]:
    op, tensor = subject.mac, subject.layer.tensors.get("bias")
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


def misread_biases(subject: Subject) -> Iterator[Fault]:
    tensor = subject.layer.tensors.get("bias")
    if tensor is None:
        return
    values, type = tensor.values, tensor.type
    unsigned = wrap(values, replace(type, signed=False))
    misread = [
        ("signedness", "extends its bias with zeros", unsigned),
        ("address", "uses the first filter's bias for all", values[:1].repeat(len(values))),
        ("address", "uses the bias of the filter before", np.roll(values, 1)),
        ("address", "uses the bias of the filter after", np.roll(values, -1)),
    ]
    for bits in range(min(type.bits, Range.of(values).signed_bits) - 1, 3, -1)[:16]:
        cut = wrap(values, replace(type, bits=bits))
        misread.append(("operand_width", f"reads its bias through {bits} bits", cut))
    for kind, words, wrong in misread:
        edit = partial(
            _biased, Bias(per_channel(wrong), type.fraction), subject.layer.fields.bias.at
        )
        yield Fault(kind, f"{{}} {words}", edit, graded=False)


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
    op, nest = subject.mac, subject.layer.nest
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


FAMILIES = (cast_modes, products, unsigned_products, biases, misread_biases, loop_orders)
