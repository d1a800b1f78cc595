"""Of the descriptions that reproduce a dump: the simplest, and those that are not ruled out."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import log2
from typing import Any

import numpy as np

from refmodel.datapath.scale import HIGH_MULTIPLY_BITS
from refmodel.fitting import moves
from refmodel.fitting.bench import Bench
from refmodel.fitting.scale import ROUNDINGS, scalings
from refmodel.fitting.search import EVERY_STAGE, choices
from refmodel.fitting.subject import Changes, Subject
from refmodel.fixed import NumberType

_KEY_BITS = 6.0  # to name one key and give it an everyday value
_RULE_BITS = 2  # more, for a rounding by constants, so that a named mode wins a tie
_FACTOR = ("output.multiplier", "output.shift")
_TOGETHER = ((*_FACTOR, "output.scaling"), (*_FACTOR, "output.scaling", "output.rounding"))
_FINER = (0, 1, 2, 4, 6)  # more bits, in a multiplier that is still a likely rival
_RIVAL_CHANNELS = 16


def size(subject: Subject, changes: Changes) -> float:
    """About how many bits it takes to state these changes."""
    type, own = subject.output_type(changes), subject.rough.output.type
    reshaped = (type.signed != own.signed) + (type.bits != own.bits)
    return _KEY_BITS * reshaped + sum(_size(*item) for item in subject.real(changes).items())


def _size(key: str, value: Any) -> float:
    word = key.rpartition(".")[2]
    if value is None:
        return _KEY_BITS - 1
    if isinstance(value, dict):
        inner = sum(_size(name, item) - _KEY_BITS for name, item in value.items())
        return _KEY_BITS + len(value) + inner + (_RULE_BITS if word == "rounding" else 0)
    if word in ("multiplier", "clamp", "add", "add_negative", "zero_point", "pad_value"):
        numbers = value if isinstance(value, list) else [value]
        return _KEY_BITS + sum(log2(1 + abs(n) // (n & -n)) for n in numbers if n)
    if word == "rounding":
        return _KEY_BITS + list(map(str, ROUNDINGS)).index(value) / len(ROUNDINGS)
    if word == "overflow" and value in moves.OVERFLOWS:
        return _KEY_BITS + moves.OVERFLOWS.index(value) / len(moves.OVERFLOWS)
    return _KEY_BITS


def _reverted(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """With one or two keys as they were described."""
    keys = list(changes)
    for dropped in (*combinations(keys, 1), *_TOGETHER, *combinations(keys, 2)):
        yield {key: value for key, value in changes.items() if key not in dropped}


def _restated(subject: Subject, changes: Changes, is_last: bool) -> Iterator[Changes]:
    """The factor as one for all channels, with the described shift, or as a binary point."""
    multiplier, shift = (subject.value(key, changes) for key in _FACTOR)
    if isinstance(multiplier, list):  # a channel that is nearly always saturated fits any
        yield changes | {"output.multiplier": max(multiplier, key=multiplier.count)}
    own_multiplier, own_shift = (subject.value(key) for key in _FACTOR)
    if not isinstance(shift, int) or not isinstance(own_shift, int):
        return
    if isinstance(multiplier, int | list) and 0 < own_shift - shift < 32:
        moved = _each(multiplier, own_shift - shift)
        keys = {"output.multiplier": moved, "output.shift": own_shift}
        if isinstance(rule := subject.value("output.rounding", changes), dict):
            keys["output.rounding"] = {key: n << own_shift - shift for key, n in rule.items()}
        yield changes | keys
    if isinstance(multiplier, int) and isinstance(own_multiplier, int) and multiplier:
        places = (own_multiplier // multiplier).bit_length() - 1
        if places > 0 and multiplier << places == own_multiplier:
            yield changes | {"output.multiplier": own_multiplier, "output.shift": shift + places}
    if is_last and multiplier == 1 and shift and not own_shift:
        type = subject.output_type(changes)
        keys = {
            "output.type": str(replace(type, fraction=type.fraction - shift)),
            "output.shift": 0,
        }
        if subject.value("bias.at", changes) == "output":
            bias = NumberType.parse(subject.value("bias.type", changes))
            keys["bias.type"] = str(replace(bias, fraction=bias.fraction - shift))
        yield changes | keys


def _solved_again(bench: Bench, changes: Changes) -> Iterator[Changes]:
    """With a small cut of the products, or as they are, and the scale that suits each.

    A fitted multiplier or rounding constant can make up for such a cut on all of one dump."""
    subject = bench.subject
    multiplier, shift = (subject.value(key, changes) for key in _FACTOR)
    is_fitted = "output.multiplier" in changes or isinstance(changes.get("output.rounding"), dict)
    is_listed = not isinstance(multiplier, dict) and not isinstance(shift, dict)
    if not (is_fitted and is_listed and subject.has_fixed_factor):
        return
    slope = np.ldexp(np.array(multiplier, float), -np.array(shift)) * np.ones(bench.seen.shape[1])
    zero_point = subject.value("output.zero_point", changes)
    for cut in (changes, *choices(moves.small_product_cut, bench, changes)):
        yield from (cut | scale for scale in scalings(bench, cut, slope, zero_point, bench.live))


def _each(multiplier: int | list[int], places: int) -> Any:
    if isinstance(multiplier, int):
        return multiplier << places
    return [n << places for n in multiplier]


def simplest(bench: Bench, changes: Changes, is_last: bool) -> tuple[Changes, list[Changes]]:
    """Also gives the others, one stage away, that get the sample right.

    Only the last layer's binary point may move, since later layers count on the others'."""
    subject, changes = bench.subject, bench.subject.real(changes)

    def simpler(tried: Iterator[Changes] | list[Changes], slack: float = -1e-9) -> Changes | None:
        bar = size(subject, changes) + slack
        smaller = [subject.real(each) for each in tried if size(subject, each) <= bar]
        smaller = [each for each in smaller if each != changes]
        smaller.sort(key=lambda each: size(subject, each))
        return next(filter(bench.reproduces, smaller), None)

    while True:
        found = simpler(_reverted(bench, changes))
        if found is None:
            found = simpler(_restated(subject, changes, is_last), slack=1e-9)
        if found is None:
            others = [each for family in EVERY_STAGE for each in choices(family, bench, changes)]
            found = simpler(others)
        if found is None:
            others += (solved := list(_solved_again(bench, changes)))
            found = simpler(solved)
        if found is None:
            break
        changes = found
    rivals = {repr(real): real for real in map(subject.real, others) if real != changes}
    return changes, [each for each in rivals.values() if not bench.loss(each)]


def rival_multiplier(bench: Bench, changes: Changes) -> Changes | None:
    """Another multiplier, of about as many bits, that reproduces the dump too."""
    subject = bench.subject
    multiplier, shift = (subject.value(key, changes) for key in _FACTOR)
    if not subject.takes("activation") or not any(key in changes for key in _FACTOR):
        return None
    if not subject.has_fixed_factor or isinstance(multiplier, dict) or isinstance(shift, dict):
        return None
    listed = multiplier if isinstance(multiplier, list) else [multiplier]
    spare = min(((n & -n).bit_length() - 1 for n in listed if n), default=0)
    for finer in _FINER:
        lift, step = max(finer - spare, 0), 1 << max(spare - finer, 0)
        if lift and subject.value("output.scaling", changes) != "once":
            break
        keys: Changes = {
            "output.shift": shift + lift if isinstance(shift, int) else [n + lift for n in shift]
        }
        if isinstance(rule := subject.value("output.rounding", changes), dict):
            keys["output.rounding"] = {key: n << lift for key, n in rule.items()}
        for channel in range(min(len(listed), _RIVAL_CHANNELS)):
            for sign in (1, -1):
                other = _each(listed, lift)
                other[channel] += sign * step
                keys["output.multiplier"] = other if isinstance(multiplier, list) else other[0]
                if bench.reproduces(changes | keys):
                    return changes | keys
    return None


def rivals_that_round_twice(bench: Bench, changes: Changes) -> list[Changes]:
    """A long multiplier may be the start of a 31-bit one, whose first rounding seldom shows."""
    subject = bench.subject
    if subject.value("output.scaling", changes) != "once":
        return []
    multiplier, shift = (subject.value(key, changes) for key in _FACTOR)
    multipliers, shifts = (
        np.ravel(each).tolist() for each in np.broadcast_arrays(multiplier, shift)
    )
    lifts = [max(HIGH_MULTIPLY_BITS - n.bit_length(), 0) for n in multipliers]
    keys = {
        "output.multiplier": [n << lift for n, lift in zip(multipliers, lifts, strict=True)],
        "output.shift": [n + lift for n, lift in zip(shifts, lifts, strict=True)],
        "output.scaling": "twice",
    }
    tried = (changes | keys | {"output.rounding": str(mode)} for mode in ROUNDINGS)
    return list(filter(bench.reproduces, tried))
