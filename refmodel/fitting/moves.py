"""The choices at each stage of a layer. A family gives those of one stage, with the rest fixed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from refmodel.fitting.bench import Bench
from refmodel.fitting.scale import ROUNDINGS
from refmodel.fitting.subject import INPUT_ZERO, Changes, Subject
from refmodel.fixed import NumberType, Range
from refmodel.layers.lookup import Lookup
from refmodel.layers.pool import Pool

Family = Callable[[Bench, Changes], Iterator[Changes]]

OVERFLOWS = ("saturate", "wrap", "saturate_symmetric", "zero", "keep_sign")
# Any other mode errs much as one of these does. Only the first two are tried for the widest cuts.
_CUTS = ("floor", "half_up", "toward_zero", "half_even", "half_away")
_USUAL_CUT = 8
_SMALL_CUT = 3  # bits, whose loss seldom shows in an output
_NARROWER = 10  # bits below the width that never overflows, down to which a register is tried
_NARROWER_PRODUCT = 7  # likewise
_MOST_CUT = 16  # low bits that a product or an accumulator may lack
_POINT_PLACES = 8  # that a binary point is moved either way
_STEEPEST_LEAK = 0.9  # any more is no leaky ReLU, but a line that is a little off
_LEAK_BITS = 10
_TAP_ORDERS = ("channel,i,j", "i,j,channel", "channel,j,i", "j,i,channel", "i,channel,j")


def _steps(value: int, limits: Range) -> Iterator[int]:
    """Near and far, so that a few rounds reach any value."""
    for bit, sign in product(range((limits.high - limits.low).bit_length()), (1, -1)):
        if limits.low <= value + (sign << bit) <= limits.high:
            yield value + (sign << bit)


def _landmarks(type: NumberType) -> list[int]:
    low, high = type.range
    return list(dict.fromkeys([0, *range(low, high, max((high - low + 1) // 16, 1)), high]))


def padding(bench: Bench, changes: Changes) -> Iterator[Changes]:
    subject = bench.subject
    if not subject.takes("pad_value") or not np.any(subject.value("padding", changes)):
        return
    type, now = subject.rough.source.type, subject.value("pad_value", changes)
    yield {"pad_mode": None, "pad_value": None}
    yield {"pad_mode": "edge", "pad_value": None}
    now = subject.value(INPUT_ZERO, changes) if now is None else now
    for value in (*_landmarks(type), *_steps(now, type.range)):
        yield {"pad_mode": None, "pad_value": value}


def operands(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """The kernel's orientation, each operand's signedness, and the weights' zero point."""
    subject, mac = bench.subject, bench.subject.mac
    if mac is None:
        return
    if subject.takes("flip_kernel"):
        yield {"flip_kernel": not subject.value("flip_kernel", changes)}
    for key, type in (("input_cast", mac.source.type), ("weight_cast", mac.weights.type)):
        other = str(replace(type, signed=not type.signed))
        yield {key: None}
        yield {key: {"type": other, "overflow": "wrap", "at": "before"}}
    now, type = subject.value("weights.zero_point", changes), mac.weights.type
    nearby = _steps(now, type.range) if isinstance(now, int) else ()
    for value in (*_landmarks(type)[::2], *nearby):
        yield {"weights.zero_point": value}


def input_zero(bench: Bench, changes: Changes) -> Iterator[Changes]:
    subject = bench.subject
    if subject.owns_input:
        now, type = subject.value(INPUT_ZERO, changes), subject.rough.source.type
        for value in dict.fromkeys((0, now - 1, now + 1, *_landmarks(type)[::8])):
            yield {INPUT_ZERO: value}
        if isinstance(padded := subject.value("pad_value", changes), int):
            yield {INPUT_ZERO: padded, "pad_value": None}


def bias(bench: Bench, changes: Changes) -> Iterator[Changes]:
    subject = bench.subject
    if not subject.value("bias", changes):
        return
    type = NumberType.parse(subject.value("bias.type", changes))
    for at in ("start", "end", "output"):
        yield {"bias.at": at}
    for places in range(-_POINT_PLACES, _POINT_PLACES + 1):
        moved = {"bias.type": str(replace(type, fraction=type.fraction + places))}
        yield _keeping_range(subject, changes, moved)


def _full_product(subject: Subject, changes: Changes) -> NumberType:
    """The type that holds any product."""
    assert subject.mac
    bits = subject.mac.source.type.bits + subject.mac.weights.type.bits
    is_unsigned = not (subject.mac.source.type.signed or subject.mac.weights.type.signed)
    is_centred = subject.value(INPUT_ZERO, changes) or subject.value("weights.zero_point", changes)
    return NumberType(True, bits + bool(is_unsigned or is_centred), subject.product_fraction)


def _product(subject: Subject, changes: Changes) -> tuple[NumberType, dict[str, Any]]:
    table = subject.value("product", changes)
    if not table:
        return _full_product(subject, changes), {"rounding": "floor", "overflow": "saturate"}
    return NumberType.parse(table["type"]), table


def _moved(type: NumberType, fraction: int) -> str:
    """The same range with another binary point."""
    return str(NumberType(type.signed, max(type.bits + fraction - type.fraction, 1), fraction))


def _sum_fraction(subject: Subject, changes: Changes) -> int:
    """The binary point of an accumulator that does not round."""
    if subject.mac is None:
        return subject.rough.source.type.fraction
    fraction = _product(subject, changes)[0].fraction
    if subject.value("bias", changes) and subject.value("bias.at", changes) != "output":
        own = NumberType.parse(subject.value("bias.type", changes)).fraction
        return max(fraction, own + int(subject.value("bias.shift", changes) or 0))
    return fraction


def _keeping_range(subject: Subject, changes: Changes, move: Changes) -> Changes:
    """A move of the sum's binary point must not move the accumulator's limits."""
    table = subject.value("accumulator", changes)
    if not table or "bits" not in table:
        return move
    places = _sum_fraction(subject, changes | move) - _sum_fraction(subject, changes)
    return move | {"accumulator": table | {"bits": max(table["bits"] + places, 1)}}


def product_width(bench: Bench, changes: Changes) -> Iterator[Changes]:
    subject = bench.subject
    if subject.mac is None:
        return
    (type, table), full = _product(subject, changes), _full_product(subject, changes)
    widest = full.bits + type.fraction - full.fraction
    widths = range(widest, max(widest - _NARROWER_PRODUCT, 1), -1)
    for bits, overflow in product(widths, OVERFLOWS[:2]):
        yield {"product": table | {"type": str(replace(type, bits=bits)), "overflow": overflow}}
    if subject.value("product", changes):
        yield from ({"product": table | {"overflow": overflow}} for overflow in OVERFLOWS)


def small_product_cut(bench: Bench, changes: Changes) -> Iterator[Changes]:
    return product_cut(bench, changes, _SMALL_CUT)


def product_cut(bench: Bench, changes: Changes, most: int = _MOST_CUT) -> Iterator[Changes]:
    """How many low bits each product loses."""
    subject = bench.subject
    if subject.mac is None:
        return
    (type, table), full = _product(subject, changes), _full_product(subject, changes)
    yield _keeping_range(subject, changes, {"product": None})
    yield _keeping_range(subject, changes, {"product": subject.value("product")})
    for cut, mode in product(range(1, min(full.bits - 3, most + 1)), _CUTS):
        if cut <= _USUAL_CUT or mode in _CUTS[:2]:
            keys = {"type": _moved(type, full.fraction - cut), "rounding": mode}
            yield _keeping_range(subject, changes, {"product": table | keys})


def _accumulator(subject: Subject, changes: Changes) -> tuple[NumberType, dict[str, Any]]:
    """Its type and its modes. An exact one is given as one that is wide enough."""
    table = dict(subject.value("accumulator", changes) or {"overflow": "wrap"})
    bits, written = table.pop("bits", None), table.pop("type", None)
    if written:
        return NumberType.parse(written), table
    bits = bits or _safe_bits(subject, changes)
    return NumberType(True, bits, _sum_fraction(subject, changes)), table


def _safe_bits(subject: Subject, changes: Changes) -> int:
    sum = subject.layer(changes | {"accumulator": None}).sum
    return sum.inside.partial.range.signed_bits if sum else 0


def _has_accumulator(subject: Subject) -> bool:
    return subject.takes("accumulator") and subject.rough.sum is not None


def inner_rounding(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """The mode in which low bits are lost, and whether the product or the adder loses them."""
    subject = bench.subject
    if subject.mac is None:
        return
    (term, table), (total, modes) = _product(subject, changes), _accumulator(subject, changes)
    fraction, exact = min(term.fraction, total.fraction), subject.product_fraction
    if fraction >= exact:
        return
    is_limited = bool(subject.value("accumulator", changes))
    roomy = total if is_limited else replace(total, bits=total.bits + 1)
    is_narrow = term.bits - term.fraction < _full_product(subject, changes).bits - exact
    uncut = table | {"type": _moved(term, exact)} if is_narrow else None
    for mode in map(str, ROUNDINGS):
        cut = {"product": table | {"type": _moved(term, fraction), "rounding": mode}}
        if term.fraction == fraction:
            yield cut
            coarser = table | {"type": _moved(term, fraction - 1), "rounding": mode}
            yield _keeping_range(subject, changes, {"product": coarser})
        else:
            bits = total.bits + _sum_fraction(subject, changes | cut) - total.fraction
            yield cut | {
                "accumulator": {"bits": bits, "overflow": modes.get("overflow", "saturate")}
            }
        rounding = modes | {"type": _moved(roomy, fraction), "rounding": mode}
        yield {"product": uncut, "accumulator": rounding}
        if term.fraction < exact and _sum_fraction(subject, changes) > fraction:
            yield {"accumulator": rounding}  # it rounds nothing but the bias


def accumulator_cut(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """An accumulator that loses low bits of what an adder tree or a product gives it."""
    subject = bench.subject
    if subject.mac is None:
        return
    total, modes = _accumulator(subject, changes)
    roomy = replace(total, bits=total.bits + (not subject.value("accumulator", changes)))
    exact = _sum_fraction(subject, changes)
    for cut, mode in product(range(1, _MOST_CUT - 3), _CUTS[:3]):
        yield {"accumulator": modes | {"type": _moved(roomy, exact - cut), "rounding": mode}}


def accumulator_width(bench: Bench, changes: Changes) -> Iterator[Changes]:
    subject = bench.subject
    if not _has_accumulator(subject):
        return
    (type, modes), exact = _accumulator(subject, changes), _sum_fraction(subject, changes)
    widest = _safe_bits(subject, changes) + type.fraction - exact

    def table(bits: int, overflow: str) -> Changes:
        if type.fraction == exact and type.signed:
            return {"accumulator": {"bits": bits, "overflow": overflow}}
        return {
            "accumulator": modes | {"type": str(replace(type, bits=bits)), "overflow": overflow}
        }

    yield {"accumulator": None}
    yield {"accumulator": subject.value("accumulator")}
    for bits in range(widest, max(widest - _NARROWER, 1), -1):
        yield from (table(bits, overflow) for overflow in OVERFLOWS[:2])
    if subject.value("accumulator", changes):
        yield from (table(type.bits, overflow) for overflow in OVERFLOWS)


def order(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """The order of the terms, which matters to an accumulator that saturates or rounds."""
    subject = bench.subject
    if not subject.value("accumulator", changes):
        return
    places = ("start", "end") if subject.value("bias.at", changes) in ("start", "end") else (None,)
    for at in places:
        bias = {"bias.at": at} if at else {}
        yield bias | {key: subject.value(key) for key in ("loop_order", "unroll")}
        for taps in _TAP_ORDERS if subject.takes("kernel") else _TAP_ORDERS[:1]:
            loops = taps.split(",")
            for unroll in (None, loops[-1], ",".join(loops[1:]), taps):
                yield bias | {"loop_order": f"depth,height,width,{taps}", "unroll": unroll}


def rounding(bench: Bench, changes: Changes) -> Iterator[Changes]:
    subject = bench.subject
    if not subject.takes("output"):
        return
    yield from ({"output.rounding": str(mode)} for mode in ROUNDINGS)
    rule = subject.value("output.rounding", changes)
    if isinstance(rule, dict):
        for key, step in product(rule, (1, -1)):
            yield {"output.rounding": rule | {key: rule[key] + step}}
        yield {"output.rounding": {"add": rule["add"]}}
    shift = subject.value("output.shift", changes)
    if rule == "ceil" and isinstance(shift, int) and (sums := bench.sums(changes)):
        # Adding a whole step differs from it only where no dropped bit is set.
        yield {"output.rounding": {"add": 1 << max(shift + sums.dropped, 0)}}
    if subject.value("output.multiplier", changes) != 1:
        for scaling in ("once", "twice", "float32", "float64"):
            yield {"output.scaling": scaling}


def limits(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """The activation and the overflow rule, then a clamp or a type that the dump's range shows."""
    subject = bench.subject
    if not subject.takes("activation"):
        return
    type, (low, high) = subject.output_type(changes), bench.range
    is_leaky = subject.value("activation", changes) == "leaky"
    plain = {"output.clamp": None} | ({} if is_leaky else {"slope": None})
    activations = ("leaky",) if is_leaky else ("none", "relu")
    for activation, overflow in product(activations, OVERFLOWS):
        yield plain | {"activation": activation, "output.overflow": overflow}
    if subject.after and not all(isinstance(layer, Pool) for layer in subject.after):
        return
    for clamp in ([type.range.low, high], [low, type.range.high], [low, high]):
        for activation in activations:
            yield plain | {"output.clamp": clamp, "activation": activation}
    if subject.after:
        return
    own = subject.rough.output.type
    narrow = NumberType.holding(bench.range, type.fraction)
    others = [replace(own, fraction=type.fraction)]
    if narrow.bits < own.bits:
        others.append(narrow)
    if subject.may_flip:
        others.append(replace(others[0], signed=not own.signed))
    for other in (each for each in others if each != type):
        for activation, overflow in product(activations, OVERFLOWS[:2]):
            keys = {"output.type": str(other), "output.overflow": overflow}
            yield plain | keys | {"activation": activation}


def leak(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """A leaky ReLU, with the slope that the negative outputs have."""
    subject = bench.subject
    factor = [subject.value(f"output.{key}", changes) for key in ("multiplier", "shift")]
    if not subject.takes("slope") or any(isinstance(each, dict) for each in factor):
        return
    sums = bench.sums(changes)
    if sums is None:
        return
    before = sums.steps * np.ldexp(np.array(factor[0], float), -np.array(factor[1]))
    after = bench.seen - subject.value("output.zero_point", changes)
    chosen = bench.live & (after < -1) & (before < 0)
    if not chosen.any():
        return
    ratio = float(np.median(after[chosen] / before[chosen]))
    if not 0 < ratio < _STEEPEST_LEAK:
        return
    slopes: dict[float, tuple[int, int]] = {}
    for shift, step in product(range(1, _LEAK_BITS + 1), (0, -1, 1)):
        multiplier = round(ratio * 2**shift) + step
        if abs(multiplier / 2**shift - ratio) < ratio / 10:
            slopes.setdefault(multiplier / 2**shift, (multiplier, shift))
    for (multiplier, shift), mode in product(slopes.values(), _CUTS[:3]):
        slope = {"multiplier": multiplier, "shift": shift, "rounding": mode}
        yield {"activation": "leaky", "slope": slope, "output.clamp": None}


def output_point(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """Another shift, or a zero point that is one off."""
    subject = bench.subject
    if not subject.takes("output"):
        return
    type, shift = subject.output_type(changes), subject.value("output.shift", changes)
    is_fixed = isinstance(shift, int) and "shift" not in subject.rough.per_case
    for places in range(-_POINT_PLACES, _POINT_PLACES + 1):
        if is_fixed and subject.takes("activation"):
            yield {"output.shift": shift + places}
        else:
            yield {"output.type": str(replace(type, fraction=type.fraction - places))}
    if isinstance(zero := subject.value("output.zero_point", changes), int):
        yield from ({"output.zero_point": value} for value in (0, zero - 1, zero + 1))


def own_keys(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """What is particular to a kind of layer."""
    subject = bench.subject
    yield from (variant.changes for variant in subject.rough.variants())
    if isinstance(subject.rough, Lookup) and subject.value("index"):
        yield from ({"index.rounding": str(mode)} for mode in ROUNDINGS)
        yield from ({"index.overflow": overflow} for overflow in OVERFLOWS)
    if subject.takes("order"):
        yield from ({"order": text} for text in ("chw", "hwc", "cwh", "whc", "hcw", "wch"))
