"""One emitter for each primitive."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from refmodel import ranges
from refmodel.onnx_check import casts, windows
from refmodel.onnx_check.graph import Value
from refmodel.primitives import (
    Add,
    FloatAdd,
    FloatAverage,
    Lookup,
    Permute,
    Primitive,
    Rescale,
    WindowMac,
    WindowMax,
)
from refmodel.ranges import Bounds


def emit(op: Primitive, inputs: Sequence[Value], sources: Sequence[Bounds]) -> Value:
    x = inputs[0]
    match op:
        case WindowMac():
            return windows.multiply_accumulate(op, x)
        case WindowMax():
            return windows.largest(op, x)
        case Rescale():
            return casts.rescale(op, x, sources[0].fraction)
        case Lookup():
            table, address = x.graph.integers(op.table), x % len(op.table)
            return replace(table, name=x.graph.node("Gather", table.name, address.name))
        case Add():
            terms: Iterator[Value] = (
                casts.rescale(term, x, source.fraction)
                * 2 ** (op.fraction - term.cast.type.fraction)
                for term, x, source in zip(op.terms, inputs, sources, strict=True)
            )
            return reduce(Value.__add__, terms)
        case Permute():
            return _permute(op, x)
        case FloatAdd() | FloatAverage():
            floats = _float_add(op, *inputs) if isinstance(op, FloatAdd) else _float_average(op, x)
            return casts.quarters(x, floats, np.float32, ranges.after(op, sources).range.magnitude)


def _permute(op: Permute, x: Value) -> Value:
    """Pad each axis to whole tiles, split it into its digits, and transpose them."""
    order, graph = op.order, x.graph
    digits = sorted(
        range(len(order.terms)),
        key=lambda n: (order.axes.index(order.terms[n].axis), -order.terms[n].divisor),
    )
    whole = [1] * len(order.axes)
    for term, extent in zip(order.terms, order.extents, strict=True):
        whole[order.axes.index(term.axis)] *= extent
    sides = graph.constant([0] * 5 + list(np.subtract(whole, order.shape)))
    zero = graph.constant(op.source.zero_point, x.dtype)
    x = replace(x, name=graph.node("Pad", x.name, sides, zero))
    x = x.moved("Reshape", [-1, *(order.extents[n] for n in digits)])
    x = x.moved("Transpose", perm=[0, *(1 + digits.index(n) for n in range(len(digits)))])
    return x.moved("Reshape", [-1, order.slots, 1, 1])


def _float_add(op: FloatAdd, a: Value, b: Value) -> str:
    graph = a.graph

    def single(value: float) -> str:
        return graph.constant(value, np.float32)

    def fma(*floats: str) -> str:
        x, y, z = (graph.cast(name, np.float64) for name in floats)
        return graph.cast(graph.node("Add", graph.node("Mul", x, y), z), np.float32)

    ratio_a, ratio_b = (graph.node("Div", single(s), single(op.scales[2])) for s in op.scales[:2])
    zero_a, zero_b = (single(source.zero_point) for source in op.sources)
    zeros = fma(ratio_a, zero_a, graph.node("Mul", ratio_b, zero_b))
    fixed = graph.node("Sub", single(op.zero_point), zeros)
    return fma(a.name, ratio_a, fma(b.name, ratio_b, fixed))


def _float_average(op: FloatAverage, x: Value) -> str:
    graph, zero = x.graph, op.source.zero_point
    scale, output_scale, counts, zero_point = (
        graph.constant(value, np.float32) for value in (*op.scales, op.counts, op.zero_point)
    )
    cells = windows.cells(windows.padded(x, op.window, zero) + -zero, op.window)
    reals = (graph.node("Mul", cell.to(np.float32), scale) for cell in cells)
    total = reduce(lambda so_far, real: graph.node("Add", so_far, real), reals)
    mean = graph.node("Div", graph.node("Div", total, counts), output_scale)
    return graph.node("Add", mean, zero_point)
