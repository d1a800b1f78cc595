"""A product that passes int64 on its way to a result that fits, as long multiplication."""

from functools import reduce

from refmodel.export.onnx.graph import Graph, Operand, Value, span
from refmodel.fixed import Range

DIGIT_BITS = 28  # int64 holds a column of over 100 products of two digits
_BASE = 1 << DIGIT_BITS

Digits = list[Value]
"""Least significant first. Only the last may be negative."""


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
    product = []
    for place, column in enumerate(columns[:-1]):
        total = reduce(Value.__add__, column)
        product.append(total % _BASE)
        columns[place + 1].append(total // _BASE)
    return product + digits(first[0].graph, columns[-1][0])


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
