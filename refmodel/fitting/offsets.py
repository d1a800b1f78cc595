"""Each channel's offset, read as a scaled bias, an input zero point and a constant."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refmodel.fitting.bench import Bench
from refmodel.fitting.line import Line
from refmodel.fitting.subject import INPUT_ZERO, Changes
from refmodel.fixed import Array

BIAS_PLACES = 24  # how far either way a bias's binary point may be from where it was described
_ZERO_POINT_BITS = 8  # up to this width every zero point is tried, and beyond it the usual ones
_NOISE = 0.15  # steps, in a channel's measured offset
_KEPT = 6
_LATE_ROUNDINGS = (np.floor, np.rint, np.trunc)
# What a reading must gain in fit to be worth each departure from the description
_USUAL, _UNUSUAL = 2.0, 7.0


class Offsets(NamedTuple):
    changes: Changes
    constant: float
    """What is left in all channels: the output's zero point and its rounding."""


def readings(bench: Bench, changes: Changes, line: Line) -> list[Offsets]:
    """The likeliest first. `line` is for sums without a fixed bias."""
    subject, found = bench.subject, line.is_found
    if not found.any():
        return []
    zero_points, zero_costs, by_zero = _zero_points(bench, changes, line)
    trust = np.minimum(line.points, 32)[found] / 32
    usual = np.array([0, subject.rough.output.zero_point])
    ranked = []
    for bias_changes, cost, by_bias in _biases(bench, line):
        left = (line.offset - by_bias - by_zero)[:, found]
        first = left[:, [trust.argmax()]]
        apart = bench.wrapped(left - first)
        middle = np.median(apart, axis=1, keepdims=True)
        constants = bench.wrapped(first + middle)[:, 0]
        scores = (np.log1p(((apart - middle) / _NOISE) ** 2) * trust).sum(axis=1)
        away = abs(bench.wrapped(constants[:, None] - usual)).min(axis=1)
        scores += cost + zero_costs + np.minimum(2 * np.log1p(np.maximum(away - 0.6, 0)), _UNUSUAL)
        for n in np.argsort(scores)[:2]:
            ranked.append((scores[n], Offsets(bias_changes | zero_points[n], float(constants[n]))))
    best: dict[str, Offsets] = {}
    for _, offsets in sorted(ranked, key=lambda pair: pair[0])[: _KEPT * len(_LATE_ROUNDINGS)]:
        best.setdefault(repr(offsets.changes), offsets)
    return list(best.values())[:_KEPT]


def has_fixed_bias(bench: Bench) -> bool:
    mac = bench.subject.mac
    return bool(mac and mac.bias and "bias" not in mac.per_case)


def _biases(bench: Bench, line: Line) -> list[tuple[Changes, float, Array]]:
    """Each scale and place, its cost, and what it adds to each channel's outputs."""
    subject, nothing = bench.subject, np.zeros_like(line.offset)
    if not has_fixed_bias(bench):
        return [({}, 0, nothing)]
    assert subject.mac and subject.mac.bias
    bias, described = subject.mac.bias, subject.mac.bias_at
    own = bias.type.fraction + (subject.value("bias.shift") or 0)
    found: list[tuple[Changes, float, Array]] = [({"bias": None}, 2 * _USUAL, nothing)]
    for at in ("start" if described == "output" else described, "output"):
        for fraction in range(own - BIAS_PLACES, own + BIAS_PLACES + 1):
            steps = np.ldexp(
                bias.values.astype(float), subject.rough.output.type.fraction - fraction
            )
            moved = {"bias.type": str(replace(bias.type, fraction=fraction)), "bias.shift": None}
            cost = _USUAL * ((at != described) + (fraction != own)) + abs(fraction - own) / 16
            changes = {"bias.at": at} | (moved if fraction != own else {})
            if at != "output":
                found.append((changes, cost, steps * line.slope))
            else:  # it is rounded by itself, in a mode that is not known yet
                found += [(changes, cost, whole(steps)) for whole in _LATE_ROUNDINGS]
    return found


def _zero_points(bench: Bench, changes: Changes, line: Line) -> tuple[list[Changes], Array, Array]:
    """The input's zero points, their costs, and what each adds to each channel's outputs."""
    subject, mac = bench.subject, bench.subject.mac
    only_own = [Changes()], np.zeros(1), np.zeros((1, len(line.offset)))
    if not (mac and subject.owns_input) or mac.source.type.is_bipolar or "weights" in mac.per_case:
        return only_own
    layer, type, own = subject.layer(changes), mac.source.type, mac.source.zero_point
    padded = subject.value("pad_value", changes)
    middle = (type.range.low + type.range.high + 1) // 2
    usual = [own, 0, middle, type.range.low, own if padded is None else padded]
    values = list(dict.fromkeys(usual))
    if type.bits <= _ZERO_POINT_BITS:
        values += [n for n in range(type.range.low, type.range.high + 1) if n not in usual]
    costs = np.array([0 if n == own else _USUAL if n in usual else _UNUSUAL for n in values])
    assert layer.sum
    totals = np.ldexp(
        layer.sum.matrix.sum(axis=1).astype(float),
        layer.output.type.fraction - subject.product_fraction,
    )
    # Padding has been fitted as a stored value, and must stay so under another zero point.
    is_padded = any(mac.window.padding) or "padding" in changes
    keeps = is_padded and padded is None and subject.value("pad_mode", changes) != "edge"
    kept = {"pad_value": own} if keeps else {}
    tried = [{INPUT_ZERO: n} | kept if n != own else {} for n in values]
    return tried, costs, np.outer(own - np.array(values), totals * line.slope)
