"""A design's accumulator, clock by clock, against the model's trace."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import OverTaps, Reduce
from refmodel.errors import InputError
from refmodel.fixed import Array, NumberType
from refmodel.layers.base import Layer
from refmodel.vectorset import VectorSet
from refmodel.vectorset.trace import Tracer, can_trace
from refmodel.waveforms.request import Sampled, Values
from refmodel.waveforms.words import text

_LISTED = 10
_COLUMNS = ("channel", "height", "width", "c", "i", "j", "input", "weight", "product", "sum")


class Pace(NamedTuple):
    """Which rows of the trace take one enabled clock each."""

    words: str
    taps: Array
    """Whether each [channel, i, j] does."""
    has_bias: bool


@dataclass
class Check:
    """One way of lining the samples up with the trace, and how that turns out."""

    pace: Pace
    is_loaded: bool
    """Whether the enable marks the edge that loads a sum, or else the next one, which sees it."""
    per_case: int
    compared: int = 0
    mismatches: int = 0
    unknown: int = 0
    first: list[dict[str, Any]] = field(default_factory=list)
    by_element: Array | None = None
    wrong_cases: dict[int, None] = field(default_factory=dict)

    @property
    def words(self) -> str:
        edge = "loads" if self.is_loaded else "sees"
        return f"each enabled edge {edge} {self.pace.words}"

    @property
    def right_at_first(self) -> int:
        return int(self.first[0]["step"]) if self.first else self.compared


def sum_type(layer: Layer[Any], width: int) -> NumberType:
    """How to read a register of this width. It is signed if the model's sums can be negative."""
    if not can_trace(layer):
        raise InputError(f"{layer.name} has no accumulator; give --layer, a conv, dense or pool")
    if layer.sum is None:
        return NumberType(layer.source.type.signed, width, layer.source.type.fraction)
    bounds = layer.sum.inside
    is_signed = bounds.rule.type.signed if bounds.rule else bounds.partial.range.low < 0
    return NumberType(is_signed, width, bounds.fraction)


def check(
    vectors: VectorSet, layer: Layer[Any], sampled: Sampled, cases: int, loops: int | None = None
) -> Check:
    """The way that has the right length, or else stays right the longest.

    `loops` allows only the passes of this many outer tap loops.
    """
    assert sampled.after
    type, outputs = sum_type(layer, sampled.width), layer.output.size
    checks = [
        Check(pace, is_loaded, outputs * (int(pace.taps.sum()) + pace.has_bias))
        for pace in _paces(layer, loops)
        for is_loaded in (True, False)
    ]
    count = len(sampled.times)
    checks = [each for each in checks if each.per_case * cases == count] or checks
    values = {True: sampled.after, False: sampled.values}
    for case, tables in enumerate(_traces(vectors, layer, cases), vectors.manifest.first_case):
        for table in tables:
            for each in checks:
                _compare(each, table, case, sampled, values[each.is_loaded], type, layer)
        checks.sort(key=lambda each: (-each.right_at_first, each.mismatches - each.compared))
        checks = [each for each in checks if not each.mismatches] or checks[:1]
        checks = checks[:1] + [each for each in checks[1:] if each.compared < count]
        if checks[0].compared == count:
            break
    return checks[0]


def _paces(layer: Layer[Any], only: int | None) -> list[Pace]:
    combine = layer.datapath[0].combine
    assert isinstance(combine, OverTaps)
    shape = combine.taps.shape

    def marked(taps: Array) -> Array:
        marks = np.zeros(prod(shape), bool)
        marks[taps] = True
        return marks.reshape(shape)

    if not isinstance(combine, Reduce):
        return [Pace("the largest so far", np.ones(shape, bool), False)]
    # The last tap of each step stands for the step.
    ends = np.array([step[step >= 0][-1] for step in combine.steps])
    paces = []
    if only is None:
        paces.append(Pace("the sum after one step", marked(ends), False))
        if combine.bias:
            paces.append(Pace("the sum after one step, or after the bias", marked(ends), True))
    for loops in range(combine.outer_loops, 0, -1) if only is None else (only,):
        last_steps = combine.steps_by_pass(loops).max(axis=1)
        words = f"the sum after one pass of {combine.taps.terms[loops - 1]}"
        if not any(pace.taps.sum() == len(last_steps) for pace in paces):
            paces.append(Pace(words, marked(ends[last_steps]), False))
    if only is None:
        ends_with_bias = combine.bias is not None and combine.bias_is_last
        last = ends[:0] if ends_with_bias else ends[-1:]
        paces.append(Pace("a finished sum", marked(last), ends_with_bias))
    return paces


def _traces(vectors: VectorSet, layer: Layer[Any], cases: int) -> Iterator[Iterator[list[Array]]]:
    tracer = Tracer(layer)
    for maps in vectors.batches(list(dict.fromkeys(layer.wiring.values())), 1, cases):
        yield tracer.tables(maps, 0)


def _compare(
    check: Check,
    table: list[Array],
    case: int,
    sampled: Sampled,
    values: Values,
    type: NumberType,
    layer: Layer[Any],
) -> None:
    """The next rows of the trace."""
    channel, i, j = table[3:6]
    rows = np.flatnonzero(
        np.where(channel < 0, check.pace.has_bias, check.pace.taps[channel, i, j])
    )
    start, rows = check.compared, rows[: len(sampled.times) - check.compared]
    actual, is_unknown = _numbers(values, slice(start, start + len(rows)), type)
    wrong = np.flatnonzero((actual != table[-1][rows]) | is_unknown)
    check.compared += len(rows)
    if not len(wrong):
        return
    check.mismatches += len(wrong)
    check.unknown += int(is_unknown.sum())
    check.wrong_cases[case] = None
    if check.by_element is None:
        check.by_element = np.zeros(layer.output.shape, np.int64)
    np.add.at(check.by_element, tuple(column[rows[wrong]] for column in table[:3]), 1)
    for at in wrong[: _LISTED - len(check.first)].tolist():
        row = {name: int(column[rows[at]]) for name, column in zip(_COLUMNS, table, strict=True)}
        tap = [row.pop(name) for name in "cij"]
        check.first.append(
            {
                "step": start + at,
                "time": int(sampled.times[start + at]),
                "case": case,
                "tap": None if tap[0] < 0 else tap,
                "expected": row.pop("sum"),
                "actual": None if is_unknown[at] else int(actual[at]),
                "text": text(sampled, values, start + at),
                **row,
            }
        )


def _numbers(values: Values, rows: slice, type: NumberType) -> tuple[Array, Array]:
    limbs = values.bits[rows]
    if type.bits < 63:
        numbers = limbs[:, 0].astype(np.int64)
    else:
        numbers = np.array([int.from_bytes(row.tobytes(), "little") for row in limbs], object)
    if type.signed:
        numbers = (numbers ^ -type.range.low) + type.range.low
    if values.unknown is None:
        return numbers, np.zeros(len(limbs), bool)
    return numbers, np.asarray(values.unknown[rows].any(axis=1))
