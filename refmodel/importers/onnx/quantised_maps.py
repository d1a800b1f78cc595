"""Quantised operators that cut, join, resize or rank maps."""

from fractions import Fraction
from math import frexp

import numpy as np
from onnx import TensorProto

from refmodel.fixed import Array, NumberType, Range, Rounding
from refmodel.importers.drafts import Table, require
from refmodel.importers.onnx import moves, settings
from refmodel.importers.onnx.grids import is_integer_operator, only_grid
from refmodel.importers.onnx.node import Node
from refmodel.importers.onnx.quantised_reader import Handler, QuantisedReader
from refmodel.importers.onnx.reference import Stored, scale_and_zero
from refmodel.importers.quantised import FLOAT_BITS, Grid
from refmodel.layers.coordinates import Stretch

_BLEND_BITS = 20  # of the multiplier after a bilinear sum, whose product a double must still hold
_PROBABILITIES = Grid(NumberType(False, 8), 1 / 256, 0)


def _move(reader: QuantisedReader, node: Node) -> None:
    x, reference = reader.operand(node), reader.reference
    moves.HANDLERS[node.op](reader.builder, reader.graph, node)
    flat = reference.node("Reshape", x.name, np.array([-1]))
    for y, addresses in moves.addresses(reader.graph, node).items():
        reader.stored[y] = Stored(reference.node("Gather", flat, addresses), x.grid)


def _concat(reader: QuantisedReader, node: Node) -> None:
    """onnxruntime takes each input that is on another grid through a table, and so does this."""
    reference, is_fused, axis = reader.reference, is_integer_operator(node), node.get("axis")
    positions = range(2, len(node.inputs), 3) if is_fused else range(len(node.inputs))
    xs = [reader.operand(node, n) for n in positions]
    y = xs[0].grid
    if is_fused or any(x.grid != y for x in xs):
        is_float = reader.graph.dtypes[node.output].kind == "f"
        require(is_fused or is_float, "it copies integers that are on different scales")
        y = reader.output_grid(node, 0)
    names = [reader.on_grid(node, n, y) for n in positions]
    reader.builder.concat(names, node.output, axis)
    operands = [operand for x in xs for operand in reference.retyped(x, y.type).operands]
    joined = reference.node("QLinearConcat", *scale_and_zero(y), *operands, axis=axis)
    reader.stored[node.output] = Stored(joined, y)


def _resize(reader: QuantisedReader, node: Node) -> None:
    """onnxruntime blends in float. Given integers, it then drops the fraction."""
    if moves.is_move(node):
        _move(reader, node)
        return
    graph, reference = reader.graph, reader.reference
    (name, x), table = reader.layer_input(node), moves.resize_table(graph, node)
    is_float = graph.dtypes[node.output].kind == "f"
    draft = reader.builder.resize(name, node.output, table)
    rows, columns = (
        _blend(table, axis, draft.inputs[0].shape[1 + axis], draft.shape[1 + axis])
        for axis in (0, 1)
    )
    total = reference.node("MatMul", reference.centred(x), columns.T)
    if len(graph.dims[name]) == 4:
        total = reference.node("MatMul", rows, total)
    if is_float:
        y = only_grid(graph, node.output) or x.grid
        shift = _BLEND_BITS - frexp(x.grid.scale / y.scale)[1]
        multiplier = round(x.grid.scale / y.scale * 2**shift)
        draft.table["output"] = y.table | {"rounding": "half_even"}
        if x.grid.scale != y.scale:
            draft.table["output"] |= {"multiplier": multiplier, "shift": shift}
        total = reference.node("Mul", total, np.array(multiplier * 2.0**-shift))
        reader.stored[node.output] = reference.rounded(total, y)
    else:
        draft.table |= {"sum_of": "stored", "output": x.grid.table | {"rounding": "toward_zero"}}
        total = reference.node("Add", total, np.array(float(x.grid.zero_point)))
        reader.stored[node.output] = reference.cast(total, x.grid)


def _blend(table: Table, axis: int, inputs: int, outputs: int) -> Array:
    """The weight of each input in each output, along one axis."""
    scale = Fraction(table["scale"][axis]) if "scale" in table else Fraction(outputs, inputs)
    rule = table["coordinates"], table["arithmetic"], table["position_bits"]
    stretch = Stretch(inputs, outputs, scale, *rule, Rounding(table["position_rounding"]))
    positions = np.ldexp([stretch.position(n) for n in range(outputs)], -stretch.bits)
    return np.asarray(np.maximum(1 - abs(positions[:, None] - np.arange(inputs)), 0))


def _argmax(reader: QuantisedReader, node: Node) -> None:
    x, reference = reader.operand(node), reader.reference
    table, axes = settings.argmax(node)
    draft = reader.builder.along("argmax", table, node.inputs[0], node.output, axes)
    type = NumberType.holding(Range(0, draft.inputs[0].shape[0] - 1))
    draft.table["output"] = {"type": str(type)}
    wide = reference.node("Cast", x.name, to=TensorProto.INT32)
    found = reference.node("ArgMax", wide, **node.attributes())
    reader.stored[node.output] = reference.cast(found, Grid(type, 1, 0))


def _softmax(reader: QuantisedReader, node: Node) -> None:
    """onnxruntime has no integer kernel that the layer's two tables could be held against."""
    graph, reference, x = reader.graph, reader.reference, reader.operand(node)
    if is_integer_operator(node):
        y = reader.output_grid(node, 3)
    else:
        y = only_grid(graph, node.output) or _PROBABILITIES
    name, axes = node.inputs[0], settings.softmax_axes(graph, node)
    table = {"op": "softmax", "beta": x.grid.scale}
    draft = reader.builder.along("softmax", table, name, node.output, axes)
    shift = FLOAT_BITS - frexp(1 / y.scale)[1]
    draft.table["output"] = y.table | {"multiplier": round(2**shift / y.scale), "shift": shift}
    reader.unchecked.append(draft)
    dims = graph.dims[name]
    rows = np.array([*dims[: axes[0]], -1, *dims[axes[-1] + 1 :]])
    reals = reference.node("Reshape", reference.node("DequantizeLinear", *x.operands), rows)
    shares = reference.node(
        "Reshape", reference.node("Softmax", reals, axis=axes[0]), np.array(dims)
    )
    reader.stored[node.output] = Stored(
        reference.node("QuantizeLinear", shares, *scale_and_zero(y)), y
    )


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(moves.HANDLERS, _move),
    **dict.fromkeys(moves.RESIZES, _resize),
    **dict.fromkeys(("Concat", "QLinearConcat"), _concat),
    **dict.fromkeys(("Softmax", "QLinearSoftmax"), _softmax),
    "ArgMax": _argmax,
}
