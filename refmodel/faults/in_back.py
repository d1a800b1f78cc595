"""Faults between the finished sum and the output port."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refmodel.faults.datapath import Datapath
from refmodel.faults.fault import Fault, Subject
from refmodel.fixed import (
    SIGNIFICANT_BITS,
    Array,
    Cast,
    NumberType,
    Overflow,
    Range,
    Rounding,
    Scaling,
)
from refmodel.layers.lookup import Lookup
from refmodel.layers.output import lined_up
from refmodel.layers.pool import Pool

Edit = Callable[[Datapath], Datapath]

_FAR = 1 << 128  # beyond any value that could tell
_LIKELY_ROUNDINGS = ("floor", "half_up", "half_even", "half_away", "toward_zero")
ROUNDINGS = tuple(dict.fromkeys((*map(Rounding, _LIKELY_ROUNDINGS), *Rounding)))
OVERFLOW_VERBS = {
    Overflow.WRAP: "wraps",
    Overflow.SATURATE: "saturates",
    Overflow.SATURATE_SYMMETRIC: "saturates symmetrically",
    Overflow.KEEP_SIGN: "keeps the sign and drops the other high bits",
    Overflow.ZERO: "gives zero on overflow",
}


def other_overflows(cast: Cast) -> list[Overflow]:
    for_signed = (Overflow.SATURATE_SYMMETRIC, Overflow.KEEP_SIGN)
    modes = [mode for mode in OVERFLOW_VERBS if cast.type.signed or mode not in for_signed]
    return [mode for mode in modes if mode is not cast.overflow]


def listed(values: Array) -> str:
    """Per-channel values, as `--set` takes them."""
    numbers = values.ravel().tolist()
    return str(numbers[0] if len(numbers) == 1 else numbers).replace(" ", "")


def _stage(**changes: Any) -> Edit:
    return lambda path: path.with_stage(**changes)


def _cast(**changes: Any) -> Edit:
    return lambda path: path.with_stage(cast=replace(path.stage.cast, **changes))


def _back(**changes: Any) -> Edit:
    return lambda path: path.with_back(**changes)


def _key(subject: Subject) -> str:
    """The table of the network file that describes the stage."""
    return "index" if subject.op == "lookup" else "output"


def _rounding(subject: Subject, mode: Rounding, **changes: Any) -> Edit:
    """A bias that is added at the output is rounded as the output is."""
    bias = subject.layer.tensors.get("bias")
    if bias and subject.layer.fields.bias.at == "output":
        changes["bias"] = lined_up(bias, subject.layer.output.type.fraction, mode)
    return lambda path: path.with_stage(cast=replace(path.stage.cast, rounding=mode), **changes)


def roundings(subject: Subject) -> Iterator[Fault]:
    stage, key = subject.model.back.stage, _key(subject)
    if stage is None:
        return
    yield from _scalings(subject)
    for mode in ROUNDINGS:
        if mode is not stage.cast.rounding:
            text = f"{{}} rounds its {key} with {mode}, not {stage.cast.rounding}"
            yield Fault("rounding", text, _rounding(subject, mode), (f"{key}.rounding={mode}",))


def _scalings(subject: Subject) -> Iterator[Fault]:
    stage = subject.model.stage
    ours = f"in {stage.scaling}" if stage.scaling in SIGNIFICANT_BITS else stage.scaling
    drops_31 = stage.factor(subject.model.core.bounds.fraction)[1].max() > 31
    rules = [(Scaling.ONCE, mode) for mode in (Rounding.HALF_UP, *ROUNDINGS)]
    rules += [(Scaling.TWICE, Rounding.HALF_AWAY)] * bool(drops_31 and stage.divisor is None)
    for scaling, mode in dict.fromkeys(rules):
        if scaling is not stage.scaling:
            yield Fault(
                "rounding",
                f"{{}} rounds {scaling} where the model rounds {ours}, with {mode}",
                _rounding(subject, mode, scaling=scaling),
                (f"output.scaling={scaling}", f"output.rounding={mode}"),
                graded=mode in ROUNDINGS[:4],
            )


def overflows(subject: Subject) -> Iterator[Fault]:
    stage, key = subject.model.back.stage, _key(subject)
    if stage is None:
        return
    ours = OVERFLOW_VERBS[stage.cast.overflow]
    for mode in other_overflows(stage.cast):
        text = f"{{}}'s {key} {OVERFLOW_VERBS[mode]}, where the model's {ours}"
        yield Fault("overflow", text, _cast(overflow=mode), (f"{key}.overflow={mode}",))
    low, high = stage.cast.range
    if key == "output" and stage.cast.saturates and stage.clamp is None and high > 1:
        for clamp in (Range(low, high // 2), Range(low // 2, high // 2), Range(low, high - 1)):
            text = f"{{}}'s output saturates at {clamp}, not {stage.cast.range}"
            setting = f"output.clamp=[{clamp.low},{clamp.high}]"
            yield Fault("overflow", text, _stage(clamp=clamp), (setting,), graded=False)
        wraps = replace(stage.cast, overflow=Overflow.WRAP)
        for end, clamp in (("upper", Range(-_FAR, high)), ("lower", Range(low, _FAR))):
            text = f"{{}}'s output saturates only at its {end} limit, and wraps at the other"
            yield Fault("overflow", text, _stage(clamp=clamp, cast=wraps), graded=False)


def shifts(subject: Subject) -> Iterator[Fault]:
    stage = subject.model.back.stage
    if stage is None or getattr(subject.layer.fields, "float_scales", None):
        return
    dropped = subject.model.core.bounds.fraction - stage.cast.type.fraction
    near = [sign * size for size in range(1, 9) for sign in (1, -1)]
    for error in dict.fromkeys((*near, -dropped or 1)):
        bits = f"{abs(error)} bit{'s' * (abs(error) > 1)}"
        text = f"{{}} shifts {bits} too far {'right' if error > 0 else 'left'}"
        edit = partial(_shifted, error)
        settings = (f"output.shift={listed(stage.shift + error)}",) * (subject.op != "lookup")
        yield Fault("shift", text, edit, settings, graded=abs(error) <= 4 or error == -dropped)


def _shifted(error: int, path: Datapath) -> Datapath:
    return path.with_stage(shift=path.stage.shift + error)


def logical_shifts(subject: Subject) -> Iterator[Fault]:
    core, stage = subject.model.core, subject.model.back.stage
    if stage is None or core.bounds.range.low >= stage.subtract:
        return
    multiplier, shift = stage.factor(core.bounds.fraction)
    dropped = int(shift.max()) + (
        0 if stage.divisor is None else int(stage.divisor.max()).bit_length() - 1
    )
    if dropped == 0 or getattr(subject.layer.fields, "float_scales", None):
        return
    rule = subject.layer.mac and subject.layer.mac.accumulator
    least = rule.type.bits if rule else core.bounds.range.signed_bits
    for bits in dict.fromkeys((*range(least, least + 8), max(least, 32), max(least, 64))):
        text = f"{{}} shifts zeros into a negative {bits}-bit sum"
        lift = 1 << max(bits + int(multiplier.max() - 1).bit_length() - dropped, 0)
        first = bits == least
        yield Fault(
            "logical_shift",
            f"{text}, after adding for the rounding",
            _back(lift=lift),
            graded=first,
        )
        yield Fault("logical_shift", text, _back(sum_type=NumberType(False, bits)), graded=first)
        if stage.cast.saturates and lift >> 1 > stage.cast.range.magnitude:
            return  # every wider sum saturates in the same way


def activations(subject: Subject) -> Iterator[Fault]:
    stage = subject.model.back.stage
    if stage is None or subject.op == "lookup":
        return
    if stage.relu:
        yield Fault(
            "activation", "{} leaves out the ReLU", _stage(relu=False), ("activation=none",)
        )
    else:
        text = "{} applies a ReLU that the model does not have"
        yield Fault("activation", text, _stage(relu=True), ("activation=relu",))
    if stage.relu and not stage.cast.type.signed and stage.cast.saturates:
        text = "{} leaves out the ReLU, so that negative results wrap"
        yield Fault("activation", text, _negatives_wrap, graded=False)
    if stage.relu and stage.zero_point and stage.clamp is None:
        clamp = Range(0, stage.cast.range.high)
        yield Fault(
            "activation",
            f"{{}}'s ReLU cuts at 0, not at the zero point {stage.zero_point}",
            _stage(relu=False, clamp=clamp),
            ("activation=none", f"output.clamp=[0,{clamp.high}]"),
        )
    if stage.clamp:
        text = f"{{}} leaves out the clamp to {stage.clamp}"
        yield Fault("activation", text, _stage(clamp=None), ("output.clamp=none",))


def _negatives_wrap(path: Datapath) -> Datapath:
    cast = replace(path.stage.cast, overflow=Overflow.WRAP)
    return path.with_stage(relu=False, clamp=Range(-_FAR, cast.range.high), cast=cast)


def quantisation(subject: Subject) -> Iterator[Fault]:
    stage = subject.model.back.stage
    if stage is None:
        return
    if stage.zero_point and not stage.bias.any():
        text = f"{{}} does not add the output zero point, {stage.zero_point}"
        yield Fault("zero_point", text, _stage(zero_point=0), ("output.zero_point=0",))
    if stage.subtract:
        text = f"{{}} does not subtract the input zero point, {stage.subtract}"
        yield Fault("zero_point", text, _stage(subtract=0))
    if max(stage.multiplier.size, stage.shift.size) > 1:
        multiplier, shift = stage.multiplier[:1], stage.shift[:1]
        yield Fault(
            "channel_scale",
            "{} scales every channel as channel 0",
            _stage(multiplier=multiplier, shift=shift),
            (f"output.multiplier={listed(multiplier)}", f"output.shift={listed(shift)}"),
        )


def divisions(subject: Subject) -> Iterator[Fault]:
    stage, fields = subject.model.back.stage, subject.layer.fields
    if stage is None or stage.divisor is None or stage.divisor.max() == 1:
        return
    counts, area = stage.divisor, fields.kernel[0] * fields.kernel[1]
    text = "{} gives the window's sum, and does not divide it"
    as_sum = "mode=sum", f"output.type={stage.cast.type}", f"output.zero_point={stage.zero_point}"
    yield Fault("pool_divide", text, _stage(divisor=None), as_sum)

    assert isinstance(subject.layer, Pool)
    recounted = subject.layer.counts(not fields.count_padding)
    if (recounted != counts).any():
        text = (
            f"{{}} {'does not count' if fields.count_padding else 'counts'} padding in the divisor"
        )
        setting = f"count_padding={str(not fields.count_padding).lower()}"
        yield Fault("pool_divide", text, _stage(divisor=recounted), (setting,))
    powers = 1 << area.bit_length() - 1, 1 << (area - 1).bit_length()
    for count in dict.fromkeys((area, *powers, fields.kernel[0], area - 1, area + 1)):
        if count > 1 and (counts != count).any() and np.any(recounted != count):
            text = f"{{}} always divides by {count}"
            yield Fault("pool_divide", text, _stage(divisor=np.full_like(counts, count)))
    if counts.min() == counts.max():
        text = "{} adds half the divisor and then divides toward zero, as Verilog's / does"
        cast = replace(stage.cast, rounding=Rounding.TOWARD_ZERO)
        yield Fault(
            "rounding", text, _stage(subtract=-(int(counts.max()) // 2), cast=cast), graded=False
        )
    if counts.min() == area and area & area - 1 and stage.multiplier.size == 1:
        for bits in range(area.bit_length(), 17):
            for factor in ((1 << bits) // area, (1 << bits) // area + 1):
                scaled = {"multiplier": stage.multiplier * factor, "shift": stage.shift + bits}
                yield Fault(
                    "pool_divide",
                    f"{{}} multiplies by {factor}/2^{bits} in place of dividing by {area}",
                    _stage(divisor=None, **scaled),
                    (*as_sum, *(f"output.{k}={listed(v)}" for k, v in scaled.items())),
                    graded=bits == 8,
                )


def tables(subject: Subject) -> Iterator[Fault]:
    layer, table = subject.layer, subject.model.back.table
    if not isinstance(layer, Lookup) or table is None:
        return
    text = "{} reads its table with the top address bit inverted, as in offset binary"
    yield Fault("signedness", text, _back(table=np.roll(table, len(table) // 2)))
    for error in (1, -1):
        text = f"{{}} reads the table entry {'after' if error > 0 else 'before'} the right one"
        yield Fault("window_offset", text, _back(table=np.roll(table, -error)))
    entries = layer.fields.output
    for mode in ROUNDINGS[:5] if entries and layer.fields.function else ():
        if entries and mode is not entries.rounding:
            text = f"{{}}'s table is rounded with {mode}, not {entries.rounding}"
            edit = partial(_rerounded_table, layer, mode)
            yield Fault("rounding", text, edit, (f"output.rounding={mode}",))


def _rerounded_table(layer: Lookup, mode: Rounding, path: Datapath) -> Datapath:
    return path.with_back(table=layer.entries(mode))


def stuck_bits(subject: Subject) -> Iterator[Fault]:
    for bit in range(subject.layer.output.type.bits):
        for value in (0, 1):
            text = f"bit {bit} of {{}}'s output is stuck at {value}"
            yield Fault("stuck_bit", text, _back(stuck=(bit, value)))


FAMILIES = (
    roundings,
    overflows,
    shifts,
    logical_shifts,
    activations,
    quantisation,
    divisions,
    tables,
    stuck_bits,
)
