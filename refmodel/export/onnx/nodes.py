"""A node of a datapath as ONNX nodes."""

from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from refmodel.datapath import (
    Edge,
    FloatAdd,
    FloatBlend,
    FloatMean,
    Gather,
    Largest,
    Map,
    Node,
    OverTaps,
    Reduce,
)
from refmodel.export.onnx import moves, stages
from refmodel.export.onnx.graph import INT64, Graph, NotExpressibleError, Value
from refmodel.export.onnx.sums import partial_sums, summed
from refmodel.export.onnx.wide import Wide
from refmodel.fixed import Cast, Overflow
from refmodel.shapes import Window


def emit(graph: Graph, node: Node) -> Value:
    combined = _combined(graph, node)
    result = stages.through(node.stages, combined, node.combine.bounds.fraction)
    if node.chain.bounds[-2].inside(node.output.type.range).all():
        return result.within(node.chain.result.range).narrowed()
    return stages.overflow(result, Cast(node.output.type, overflow=Overflow.WRAP)).narrowed()


def emit_partials(graph: Graph, node: Node, loops: int) -> Value:
    """The node's accumulators, after each pass of this many outer tap loops."""
    (gather,), sum = node.gathers, node.combine
    assert isinstance(sum, Reduce)
    return partial_sums(sum, gather.slides, _padded(graph, gather, sum), loops)


def _combined(graph: Graph, node: Node) -> Value | Wide:
    combine = node.combine
    if isinstance(combine, OverTaps):
        window, x = node.gathers[0].slides, _padded(graph, node.gathers[0], combine)
        match combine:
            case Reduce(carry=None):
                return summed(combine, window, x)
            case Largest(carry=None):
                return _largest(combine, window, x)
            case FloatMean():
                return _in_quarters(x, _float_mean(combine, window, x), node)
    operands = []
    for gather, operand in zip(node.gathers, combine.operands, strict=True):
        x = moves.moved(
            graph.arguments[gather.source], gather.shape, gather.moves, gather.fill or 0
        )
        operands.append(stages.through(operand.stages, x, operand.type.fraction))
    match combine:
        case Map(operation="multiply"):
            return reduce(Value.__mul__, operands)
        case Map():
            lifts = (combine.bounds.fraction - term.fraction for term in combine.terms)
            aligned: list[Value] = [x * 2**n for x, n in zip(operands, lifts, strict=True)]
            return reduce(Value.__add__, aligned)
        case FloatAdd():
            return _in_quarters(operands[0], _float_add(combine, *operands), node)
        case FloatBlend():
            return _in_quarters(operands[0], _float_blend(combine, operands), node)
    raise NotExpressibleError(f"the ONNX export has no such {type(combine).__name__}")


def _padded(graph: Graph, gather: Gather, combine: OverTaps) -> Value:
    """The map that the windows slide over, after the operand's stages."""
    if not gather.is_regular:
        raise NotExpressibleError("the ONNX export has only the windows of a padded map")
    x, (operand,) = graph.arguments[gather.source], combine.operands

    def placed(values: Value, fill: int) -> Value:
        values = moves.moved(values, gather.shape, gather.moves, fill)
        return moves.padded(values, gather.slides, None if gather.edge is Edge.NEAREST else fill)

    if gather.fill is None:
        x = stages.through(operand.stages, x, operand.type.fraction)
        return placed(x.within(operand.chain.result.range).narrowed(), combine.skipped_value)
    x = stages.through(operand.stages, placed(x, gather.fill), operand.type.fraction)
    return x.within(operand.chain.result.range).narrowed()


def _largest(combine: Largest, window: Window, x: Value) -> Value:
    graph, fits_float = x.graph, x.range.magnitude <= 1 << 53
    # ONNX's MaxPool and ArgMax take no wide integers, but a float holds these exactly.
    floats = np.float32 if x.range.magnitude <= 1 << 24 else np.float64
    channels, groups = combine.taps.shape[0], combine.groups
    if combine.gives == "value" and channels == 1 and fits_float:
        sizes = {
            "kernel_shape": window.kernel,
            "strides": window.stride,
            "dilations": window.dilation,
        }
        return replace(x, name=graph.cast(graph.node("MaxPool", x.to(floats), **sizes), x.dtype))
    count = prod(combine.taps.shape)
    taps = moves.all_cells(x, window).moved("Reshape", [-1, groups, count, *window.outputs])
    if fits_float and combine.gives == "value":
        largest = graph.node("ReduceMax", taps.to(floats), axes=[2], keepdims=0)
        return replace(x, name=graph.cast(largest, x.dtype))
    if fits_float:
        last = int(combine.gives == "last")
        name = graph.node("ArgMax", taps.to(floats), axis=2, keepdims=0, select_last_index=last)
        return Value(graph, name, INT64, combine.bounds.range)
    best = taps.moved("Gather", np.array(0), axis=2)
    number = best * graph.integers(0)
    for n in range(1, count):
        tap = taps.moved("Gather", np.array(n), axis=2)
        wins = best.compared("LessOrEqual" if combine.gives == "last" else "Less", tap)
        best, number = best.where(wins, tap), number.where(wins, n)
    return best if combine.gives == "value" else number


def _in_quarters(like: Value, floats: str, node: Node) -> Value:
    return stages.quarters(like, floats, np.float32, node.combine.bounds.range.magnitude)


def _float_add(op: FloatAdd, a: Value, b: Value) -> str:
    graph = a.graph

    def single(value: float) -> str:
        return graph.constant(value, np.float32)

    def fma(*floats: str) -> str:
        x, y, z = (graph.cast(name, np.float64) for name in floats)
        return graph.cast(graph.node("Add", graph.node("Mul", x, y), z), np.float32)

    ratio_a, ratio_b = (graph.node("Div", single(s), single(op.scales[2])) for s in op.scales[:2])
    zero_a, zero_b, zero = map(single, op.zero_points)
    fixed = graph.node("Sub", zero, fma(ratio_a, zero_a, graph.node("Mul", ratio_b, zero_b)))
    return fma(a.name, ratio_a, fma(b.name, ratio_b, fixed))


def _float_blend(op: FloatBlend, operands: list[Value]) -> str:
    graph, terms = operands[0].graph, []
    for x, factors in zip(operands, op.weights, strict=True):
        down, across = (graph.constant(each, np.float32) for each in factors)
        terms.append(graph.node("Mul", graph.node("Mul", x.to(np.float32), down), across))
    terms.append(graph.constant(0.5, np.float32))
    return reduce(lambda so_far, term: graph.node("Add", so_far, term), terms)


def _float_mean(op: FloatMean, window: Window, x: Value) -> str:
    graph = x.graph
    scale, output_scale, counts, zero_point = (
        graph.constant(value, np.float32) for value in (*op.scales, op.counts.array, op.zero_point)
    )
    reals = (graph.node("Mul", cell.to(np.float32), scale) for cell in moves.cells(x, window))
    total = reduce(lambda so_far, real: graph.node("Add", so_far, real), reals)
    mean = graph.node("Div", graph.node("Div", total, counts), output_scale)
    return graph.node("Add", mean, zero_point)
