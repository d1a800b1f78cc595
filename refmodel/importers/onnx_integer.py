"""onnxruntime's integer operators, as drafts."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from refmodel.fixed import Array, Scaling
from refmodel.importers import onnx_nodes, onnx_qdq, quantised
from refmodel.importers.builder import Builder, refusal
from refmodel.importers.drafts import Draft, Table, require
from refmodel.importers.onnx_graph import Graph, Node
from refmodel.importers.onnx_names import Names
from refmodel.importers.onnx_nodes import Handler
from refmodel.importers.onnx_qdq import OUTPUT_SCALE, Fused, grid_at
from refmodel.importers.quantised import Grid
from refmodel.importers.translation import Translation, needed
from refmodel.shapes import Window

_BIAS = {"QLinearConv": 8, "QLinearMatMul": 8, "QGemm": 6}  # QLinearMatMul has no input 8


def is_quantised(graph: Graph) -> bool:
    return any(node.op in onnx_qdq.STATES_GRID for node in graph.nodes)


def translate(source: Graph) -> Translation:
    fused = Fused(source)
    if fused.refused:
        raise refusal(fused.refused)
    model, is_float = fused.model(), source.dtype.kind == "f"
    graph = Graph(model, _HANDLERS, rewrite=_make_products_unsigned)
    first = fused.stored[source.input].grid
    builder = onnx_nodes.start(graph, first.input_table(is_float))
    ends = onnx_nodes.walk(builder, graph, _HANDLERS)
    drafts = needed(builder.drafts, ends)
    quantised.write_activations(drafts)

    notes = [*source.notes, *fused.notes]
    if is_float:
        notes.insert(0, "Left off the leading QuantizeLinear; the input is its output.")
    if any(source.dtypes[name].kind == "f" for name in source.outputs):
        notes.append("Left off the trailing DequantizeLinear.")
    if any(node.op in (*onnx_qdq.INTEGER_OPERATORS, "ReduceMean") for node in source.nodes):
        notes.append("Fused the float operators and their QuantizeLinear steps into integer ones.")
    run = graph.runner(draft.tensor for draft in drafts)
    last = source.outputs[ends.index(drafts[-1])]
    deployed = _as_deployed(source, first, last, fused.stored[last].grid)
    return Translation(drafts, "onnxruntime's integer kernels", run, notes, as_deployed=deployed)


def _as_deployed(source: Graph, first: Grid, output: str, last: Grid) -> Callable[[Array], Array]:
    """The untouched model, from stored integers to stored integers."""
    run = source.runner([output], optimise=True)

    def stored_outputs(x: Array) -> Array:
        if source.dtype.kind == "f":
            x = (x.astype(np.float64) - first.zero_point) * first.scale
        y = run(x)[output]
        if y.dtype.kind == "f":
            y = np.rint(y.astype(np.float64) / last.scale) + last.zero_point
        return np.asarray(y.clip(*last.type.range), np.int64)

    return stored_outputs


def _make_products_unsigned(model: ModelProto) -> None:
    """Adds 128 to signed operands and to their zero points.

    No result changes, but onnxruntime has no kernel for most mixes of signs, and CPUs without VNNI
    saturate the products of the others.
    """
    graph, names = model.graph, Names(model.graph)
    signed = {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    offset, nodes = names.new(), list(graph.node)
    graph.initializer.append(numpy_helper.from_array(np.array(128, np.int32), offset))
    del graph.node[:]

    def moved(name: str, op: str, to: int, result: str) -> str:
        wide, total = names.new(), names.new()
        graph.node.append(helper.make_node("Cast", [name], [wide], to=TensorProto.INT32))
        graph.node.append(helper.make_node(op, [wide, offset], [total]))
        graph.node.append(helper.make_node("Cast", [total], [result], to=to))
        return result

    for node in nodes:
        output = node.output[0]
        if node.op_type in _BIAS:
            output_zero = OUTPUT_SCALE[node.op_type] + 1
            if signed.intersection(node.input[output_zero : output_zero + 1]):
                node.output[0] = names.new()
            for operand in ((0, 2), (3, 5), (output_zero,)):  # each ends with its zero point
                if operand[-1] < len(node.input) and node.input[operand[-1]] in signed:
                    for n in operand:
                        node.input[n] = moved(node.input[n], "Add", TensorProto.UINT8, names.new())
        graph.node.append(node)
        if node.output[0] != output:
            moved(node.output[0], "Sub", TensorProto.INT8, output)


def _input(builder: Builder, graph: Graph, node: Node, position: int = 0) -> Grid:
    x = node.inputs[position]
    grid, draft = grid_at(graph, node, position + 1, x), builder.view(x).draft
    is_same = draft.kind == "refused" or quantised.stored_as(draft) == grid.table
    require(is_same, "it reads its input with another zero point than that was written with")
    return grid


def _output(graph: Graph, node: Node) -> Grid:
    return grid_at(graph, node, OUTPUT_SCALE[node.op], node.output)


def _complete(draft: Draft, builder: Builder, graph: Graph, node: Node) -> None:
    x, y = _input(builder, graph, node), _output(graph, node)
    scales = quantised.checked_scales(graph.constant(node, 4), draft.shape[0])
    with np.errstate(over="ignore"):
        factors = np.float32(x.scale) * scales / np.float32(y.scale)
    bias = graph.constant(node, _BIAS[node.op]) if node.input(_BIAS[node.op]) else None
    output = y.table | quantised.float_rule(factors, Scaling.FLOAT32)
    quantised.complete_mac(draft, graph.constant(node, 5), bias, output)


def _conv(builder: Builder, graph: Graph, node: Node) -> None:
    weights = graph.constant(node, 3)
    window = onnx_nodes.window(graph, node, weights.shape[2:])
    _complete(builder.conv(node.inputs[0], node.output, weights, window), builder, graph, node)


def _dense(builder: Builder, graph: Graph, node: Node) -> None:
    require(node.get("alpha", 1) == 1, "alpha must be 1")
    weights = onnx_nodes.dense_weights(graph, node, 3)
    _complete(builder.dense(node.inputs[0], node.output, weights), builder, graph, node)


def _with_float_scales(*grids: Grid) -> Table:
    output = grids[-1].table | {"rounding": "half_even"}
    return {"float_scales": [grid.scale for grid in grids], "output": output}


def _add(builder: Builder, graph: Graph, node: Node) -> None:
    a, b = _input(builder, graph, node), _input(builder, graph, node, 3)
    table = {"op": "add"} | _with_float_scales(a, b, _output(graph, node))
    builder.elementwise("add", table, [node.inputs[0], node.inputs[3]], node.output)


def _global_average(builder: Builder, graph: Graph, node: Node) -> None:
    x, y = _input(builder, graph, node), _output(graph, node)
    draft = builder.global_pool(
        node.inputs[0], node.output, "sum", onnx_nodes.reduced_axes(graph, node)
    )
    with np.errstate(over="ignore"):
        factor = np.float32(x.scale) / (
            np.float32(y.scale) * np.float32(prod(draft.table["kernel"]))
        )
    draft.table["output"] = y.table | quantised.float_rule(np.array(factor), Scaling.FLOAT32)


def _average(builder: Builder, graph: Graph, node: Node) -> None:
    require(not node.get("channels_last"), "channels_last is not supported")
    table = onnx_nodes.pool_table(graph, node, "avg")
    _, _, rows, columns = graph.dims[node.inputs[0]]
    if table["kernel"] == (rows, columns) and not any(table["padding"]):
        _global_average(builder, graph, node)  # as onnxruntime does, and it rounds otherwise
        return
    if table["ceil_mode"] and table["count_padding"]:  # this kernel counts the overhang too
        geometry = {key: table[key] for key in ("kernel", "stride", "padding")}
        border = Window.over((rows, columns), **geometry, ceil=True).border
        table |= {"padding": border, "ceil_mode": False}
    table |= _with_float_scales(_input(builder, graph, node), _output(graph, node))
    builder.pool(node.inputs[0], node.output, table)


def _max_pool(builder: Builder, graph: Graph, node: Node) -> None:
    x, table = node.inputs[0], onnx_nodes.pool_table(graph, node, "max")
    builder.pool(x, node.output, table, quantised.is_never_negative(builder.view(x).draft))


def _at_zero_point(
    builder: Builder, graph: Graph, node: Node, handler: Callable[..., None]
) -> None:
    zero = quantised.stored_as(builder.view(node.inputs[0]).draft)["zero_point"]
    handler(builder, graph, node, zero)


def _requantise(builder: Builder, graph: Graph, node: Node) -> None:
    """DequantizeLinear and QuantizeLinear round three times, so only a table equals them."""
    x = _input(builder, graph, graph.producers[node.inputs[0]])
    y = grid_at(graph, node, 1, node.output)
    stored = np.arange(256, dtype=np.uint8).view(x.type.dtype).astype(np.float32)
    with np.errstate(over="ignore"):
        steps = np.rint((stored - x.zero_point) * np.float32(x.scale) / np.float32(y.scale))
    table = {"op": "lookup", "table": {}, "output": y.table}
    draft = builder.elementwise("rescale", table, node.inputs[:1], node.output)
    draft.arrays["table"] = (steps + y.zero_point).clip(*y.type.range).astype(y.type.dtype)


_HANDLERS: dict[str, Handler] = {
    **onnx_nodes.MOVES,
    "QLinearConv": _conv,
    "QLinearMatMul": _dense,
    "QGemm": _dense,
    "QLinearAdd": _add,
    "QLinearAveragePool": _average,
    "QLinearGlobalAveragePool": _global_average,
    "MaxPool": _max_pool,
    "Pad": partial(_at_zero_point, handler=onnx_nodes.pad),
    "Clip": partial(_at_zero_point, handler=onnx_nodes.clip),
    "DequantizeLinear": onnx_nodes.MOVES["Identity"],
    "QuantizeLinear": _requantise,
}
