"""Faults in what the arithmetic is given: misread inputs and weights."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from refmodel.engine import cast
from refmodel.faults.arrangement import misreadings
from refmodel.faults.datapath import Datapath, with_bit
from refmodel.faults.fault import Fault, Subject
from refmodel.faults.in_sum import changed_op
from refmodel.fixed import Array, NumberType, Rounding, Scaling
from refmodel.layers.pool import Pool
from refmodel.primitives import Add, Permute, WindowMac, WindowMax


def _misread_types(type: NumberType) -> Iterator[tuple[str, str, NumberType]]:
    """The fault's kind, its words, and the type that the bits are taken as."""
    if type.bits < 64:
        words = f"as {'unsigned' if type.signed else 'signed'}"
        yield "signedness", words, replace(type, signed=not type.signed)
    for bits in range(type.bits - 1, 1, -1):
        yield "operand_width", f"through {bits} bits, not {type.bits}", replace(type, bits=bits)


def _stuck(type: NumberType) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    for bit, value in product(range(type.bits), (0, 1)):
        yield f"bit {bit} of {{}} is stuck at {value}", partial(with_bit, type, bit, value)


def inputs(subject: Subject) -> Iterator[Fault]:
    op, source = subject.model.core.op, subject.layer.source
    for kind, words, type in _misread_types(source.type):
        if kind == "operand_width" or not (isinstance(op, Permute) or subject.op == "lookup"):
            yield Fault(kind, f"{{}} reads its input {words}", partial(_reading, type))
    for words, change in _stuck(source.type) if subject.layer.inputs[0] == "input" else ():
        edit = partial(Datapath.with_feed, rearrange=change)
        yield Fault("stuck_bit", words.format("{}'s input"), edit, graded=False)
    if isinstance(op, WindowMac) and op.source.zero_point:
        text = f"{{}} does not subtract the input zero point, {source.zero_point}"
        yield Fault("zero_point", text, changed_op(source=replace(op.source, zero_point=0)))


def _reading(type: NumberType, path: Datapath) -> Datapath:
    path, (first, *others) = path.with_core(reads=type), path.core.sources
    if type.signed == first.type.signed or isinstance(path.core.op, WindowMax):
        return path
    both = replace(type, signed=True, bits=type.bits + 1)  # keeps the range analysis true
    path = path.with_core(sources=(replace(first, type=both), *others))
    if isinstance(path.core.op, WindowMac):
        return path.with_op(source=replace(path.mac.source, type=both))
    return path


def weights(subject: Subject) -> Iterator[Fault]:
    tensors = subject.layer.tensors
    if "weights" not in tensors:
        return
    fields, shape = subject.layer.fields, tensors["weights"].values.shape
    zero = np.array(fields.weights.zero_point).reshape(-1, 1, 1, 1)
    flipped = getattr(fields, "flip_kernel", False)

    def as_stored(change: Callable[[Array], Array], path: Datapath) -> Datapath:
        step = -1 if flipped else 1
        stored = change(path.mac.weights[:, :, ::step, ::step] + zero).astype(np.int64)
        return path.with_op(weights=np.ascontiguousarray((stored - zero)[:, :, ::step, ::step]))

    def fault(kind: str, text: str, change: Callable[[Array], Array], *settings: str) -> Fault:
        return Fault(kind, text, partial(as_stored, change), settings)

    for kind, words, type in _misread_types(tensors["weights"].type):
        yield fault(kind, f"{{}} reads its weights {words}", partial(cast.wrap, type=type))
    for step, word in ((1, "before"), (-1, "after")) if np.prod(shape) > 1 else ():
        text = f"{{}} reads each weight from the address {word} the right one"
        yield fault("address", text, partial(np.roll, shift=step))
    text = "{} uses its first filter for all"
    guesses = [fault("address", text, lambda w: w[:1].repeat(len(w), axis=0))]
    for words, change in _stuck(tensors["weights"].type):
        guesses.append(fault("stuck_bit", words.format("{}'s weights"), change))
    yield from (replace(guess, graded=False) for guess in guesses)
    if zero.any():
        text = "{} does not subtract the weights' zero point"
        yield fault("zero_point", text, lambda w: w + zero, "weights.zero_point=0")
    if shape[2] * shape[3] > 1:
        text = f"{{}} {'does not turn' if flipped else 'turns'} its kernel by 180 degrees"
        setting = f"flip_kernel={str(not flipped).lower()}"
        yield fault("kernel_flipped", text, partial(np.flip, axis=(2, 3)), setting)
    if min(shape[2:]) > 1:
        yield fault("kernel_flipped", "{} flips its kernel left to right", partial(np.flip, axis=3))
        yield fault("kernel_flipped", "{} flips its kernel top to bottom", partial(np.flip, axis=2))
        text = "{} swaps its kernel's rows and columns"
        yield fault(
            "kernel_transposed", text, lambda w: w.reshape(*shape[:2], shape[3], -1).swapaxes(2, 3)
        )
    for kind, words, read in misreadings(subject.files.get("weights")):
        yield fault(kind, f"{{}} reads its weights {words}", partial(_one_case, read))
    if subject.op == "dense" and 1 < (channels := subject.layer.source.shape[0]) < shape[1]:
        text = "{} flattens its input as hwc, not chw"
        yield fault(
            "layout", text, lambda w: w.reshape(len(w), -1, channels).swapaxes(1, 2).reshape(shape)
        )


def _one_case(read: Callable[[Array], Array], values: Array) -> Array:
    first: Array = read(values[None])[0]
    return first


def addends(subject: Subject) -> Iterator[Fault]:
    op = subject.model.core.op
    if not isinstance(op, Add):
        return
    for n, (name, term) in enumerate(zip(subject.layer.inputs, op.terms, strict=True)):
        edit = partial(_term, n, multiplier=term.multiplier * 0)
        yield Fault("tap_dropped", f"{{}} leaves out {name}", edit)
        unaligned = term.cast.type.fraction - op.fraction
        for error in dict.fromkeys((unaligned or 1, 1, -1)):
            side, bits = "left" if error > 0 else "right", f"bit{'s' * (abs(error) > 1)}"
            text = f"{{}} lines {name} up {abs(error)} {bits} too far {side}"
            type = replace(
                term.cast.type,
                bits=term.cast.type.bits + 2 + abs(error),
                signed=True,
                fraction=term.cast.type.fraction + max(-error, 0),
            )
            edit = partial(
                _term,
                n,
                shift=term.shift - error,
                cast=replace(term.cast, type=type, rounding=Rounding.FLOOR),
            )
            yield Fault("shift", text, edit)
        if term.subtract:
            text = f"{{}} does not subtract the zero point of {name}, {term.subtract}"
            type = replace(term.cast.type, bits=term.cast.type.bits + 1, signed=True)
            yield Fault(
                "zero_point",
                text,
                partial(_term, n, subtract=0, cast=replace(term.cast, type=type)),
            )
        if term.scaling is Scaling.TWICE:
            text = f"{{}} rounds {name} once where the model rounds twice"
            once = {"scaling": Scaling.ONCE, "cast": replace(term.cast, rounding=Rounding.HALF_UP)}
            yield Fault("rounding", text, partial(_term, n, **once))


def _term(number: int, path: Datapath, /, **changes: Any) -> Datapath:
    assert isinstance(path.core.op, Add)
    terms = list(path.core.op.terms)
    terms[number] = replace(terms[number], **changes)
    return path.with_op(terms=tuple(terms))


def pool_modes(subject: Subject) -> Iterator[Fault]:
    layer = subject.layer
    if not isinstance(layer, Pool) or layer.fields.mode == "sum" or layer.fields.kernel == (1, 1):
        return
    other = "max" if layer.fields.mode == "avg" else "avg"
    table: dict[str, Any] = layer.fields.written() | {"mode": other}
    dropped = [key for key in ("accumulator", "sum_of", "float_scales") if table.pop(key, None)]
    if table.get("output", {}).get("scaling", "once") == "once":
        swapped = Datapath.of(replace(layer, fields=layer.SCHEMA.read(table)))  # type: ignore[arg-type]
        text = f"{{}} takes the {'maximum' if other == 'max' else 'average'} of each window"
        settings = (f"mode={other}", *(f"{key}=none" for key in dropped))
        yield Fault("pool_mode", text, lambda _: swapped, settings)


FAMILIES = (inputs, weights, addends, pool_modes)
