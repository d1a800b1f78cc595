"""Sums and products that pass int64 on their way to a result that fits, digit by digit."""

from functools import reduce
from typing import NamedTuple

from refmodel.export.onnx.graph import Graph, Operand, Value, dtype_for, span
from refmodel.fixed import NumberType, Range

DIGIT_BITS = 28  # int64 holds a column of over 100 products of two digits
_BASE = 1 << DIGIT_BITS

Digits = list[Value]
"""Least significant first. Only the last may be negative."""


class Wide(NamedTuple):
    digits: Digits
    range: Range

    @property
    def graph(self) -> Graph:
        return self.digits[0].graph

    def joined(self) -> Value:
        """Raises NotExpressibleError if it does not fit."""
        dtype_for(self.range)
        total = self.digits[-1]
        for place in reversed(range(len(self.digits) - 1)):
            above, own = (
                Range(*(end >> DIGIT_BITS * n for end in self.range)) for n in (place + 1, place)
            )
            total = (total.within(above) * _BASE + self.digits[place]).within(own)
        return total


def total(graph: Graph, terms: list[tuple[Operand, int]]) -> Digits:
    """The sum of each term, shifted left by its number of bits."""
    columns: list[list[Value]] = []
    for term, bits in terms:
        first, rest = divmod(bits, DIGIT_BITS)
        pieces = [term] if span(term).signed_bits <= 32 else split(term)
        for place, piece in enumerate(pieces, first):
            columns += [[] for _ in range(place + 2 - len(columns))]
            columns[place].append(as_value(graph, piece) * 2**rest)
    return _carried(graph, columns)


def wrapped(graph: Graph, terms: list[tuple[Operand, int]], type: NumberType) -> Digits:
    """The same sum, with only its low bits kept and read as this type."""
    whole, rest = divmod(type.bits, DIGIT_BITS)
    raised = total(graph, [*terms, (-type.range.low, 0), (0, type.bits)])
    kept = [*raised[:whole], raised[whole] % 2**rest]
    placed = [(digit, place * DIGIT_BITS) for place, digit in enumerate(kept)]
    return total(graph, [*placed, (type.range.low, 0)])


def split(number: Operand) -> list[Operand]:
    if span(number).magnitude < _BASE:
        return [number]
    return [number % _BASE, *split(number // _BASE)]


def as_value(graph: Graph, number: Operand) -> Value:
    return number if isinstance(number, Value) else graph.integers(number)


def digits(graph: Graph, number: Operand) -> Digits:
    return [as_value(graph, digit) for digit in split(as_value(graph, number))]


def times(first: Digits, second: Digits) -> Digits:
    columns: list[list[Value]] = [[] for _ in range(len(first) + len(second))]
    for m, a in enumerate(first):
        for n, b in enumerate(second):
            columns[m + n].append(a * b)
    return _carried(first[0].graph, columns)


def _carried(graph: Graph, columns: list[list[Value]]) -> Digits:
    """The last column is empty, and takes only a carry."""
    found = []
    for place, column in enumerate(columns[:-1]):
        sum = reduce(Value.__add__, column or [graph.integers(0)])
        found.append(sum % _BASE)
        columns[place + 1].append(sum // _BASE)
    return found + digits(graph, columns[-1][0])


def in_quarters(doubled: Digits, fraction_digits: int, size: int) -> Value:
    """floor(2x) + ceil(2x), which rounds as x does, from 2x. No x is as large as `size`."""
    while len(doubled) <= fraction_digits:
        doubled = [*doubled[:-1], doubled[-1] % _BASE, doubled[-1] // _BASE]
    fraction, whole = doubled[:fraction_digits], doubled[fraction_digits:]
    floor = whole[-1].graph.integers(0)
    for place in reversed(range(len(whole))):
        most = (2 * size >> DIGIT_BITS * place) + 1
        floor = (floor * _BASE + whole[place]).within(Range(-most, most))
    dropped = reduce(Value.__add__, fraction, floor.graph.integers(0))
    return (floor * 2).where(dropped.compared("Greater", 0), floor * 2 + 1)
