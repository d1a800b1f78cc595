"""The operators of a quantised ONNX model: one handler for each, in QDQ and QOperator form."""

from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.fixed import Array, NumberType, Scaling
from refmodel.importers import quantised
from refmodel.importers.drafts import Draft, Unsupported, require
from refmodel.importers.onnx import (
    quantised_arithmetic,
    quantised_in_float,
    quantised_maps,
    settings,
)
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.grids import dequantiser, grid_at, is_integer_operator, only_grid
from refmodel.importers.onnx.node import RESHAPES, Node
from refmodel.importers.onnx.quantised_reader import Handler, QuantisedReader
from refmodel.importers.onnx.reference import Operand, Stored, as_type, scale_and_zero
from refmodel.importers.quantised import Grid
from refmodel.shapes import Window

_U8 = NumberType(False, 8)
_WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


class _Mac(NamedTuple):
    """The operands of a convolution or a dense layer."""

    tensor: str
    x: Stored
    weights: Array
    scales: Array
    zero_points: Array
    bias: Array | None
    y: Grid


def _mac(reader: QuantisedReader, node: Node) -> _Mac:
    graph = reader.graph
    require(node.get("alpha", 1) == node.get("beta", 1) == 1, "alpha and beta must be 1")
    bias_at, y_at = (6, 7) if node.op == "QGemm" else (8, 6)
    y = reader.output_grid(node, y_at)
    source, at = node, 3
    if not is_integer_operator(node):
        found = dequantiser(graph, node.input(1))
        if found is None:
            raise Unsupported("its weights do not come straight from a DequantizeLinear")
        source, at = found, 0
    weights = graph.constant(source, at)
    require(weights.ndim >= 2, "its weights are not a matrix")
    require(weights.dtype in (np.int8, np.uint8), f"its weights are {weights.dtype}, not 8-bit")
    axis = 0 if node.op.endswith("Conv") or node.get("transB") else weights.ndim - 1
    scales = quantised.checked_scales(graph.constant(source, at + 1), weights.shape[axis])
    if source is not node and len(scales) > 1:
        is_per_filter = source.get("axis", 1) % weights.ndim == axis
        require(is_per_filter and not source.get("block_size"), "its scales are not per filter")
    zero_points = graph.constant(source, at + 2, np.zeros(len(scales), weights.dtype)).ravel()
    tensor, x = reader.layer_input(node)
    bias = None
    if source is node and node.input(bias_at):
        bias = graph.constant(node, bias_at)
    elif source is not node and node.input(2):
        bias = _bias(reader, node, np.float32(x.grid.scale) * scales)
    return _Mac(tensor, x, weights, scales, zero_points, bias, y)


def _bias(reader: QuantisedReader, node: Node, steps: Array) -> Array:
    """In steps of the products. An int32 bias is in those already, unless it says otherwise."""
    graph, reals = reader.graph, reader.graph.constant(node, 2).ravel()
    require(steps.size in (1, reals.size), "its bias is not one value for each filter")
    if source := dequantiser(graph, node.input(2)):
        values, scales = graph.constant(source, 0), graph.constant(source, 1).ravel()
        is_plain = values.dtype == np.int32 and not graph.constant(source, 2, 0).any()
        if is_plain and scales.size in (1, reals.size) and np.allclose(scales, steps, 1e-6, 0):
            return values.ravel()
    with np.errstate(all="ignore"):
        rounded: Array = np.rint(reals / steps)
    require((abs(rounded) < 2**31).all(), "its bias does not fit int32")
    reader.builder.notes.append(f"Rounded the bias of {node.label} to int32.")
    return rounded.astype(np.int32)


def _unsigned(values: Array) -> Array:
    return (values.astype(np.int16) + 128).astype(np.uint8) if values.dtype == np.int8 else values


def _complete(reader: QuantisedReader, node: Node, draft: Draft, mac: _Mac, op: str) -> None:
    """The kernel `op` gets unsigned operands, which changes no result.

    onnxruntime lacks most mixes of signs, and CPUs without VNNI saturate the others' products.
    """
    with np.errstate(over="ignore"):
        factors = np.float32(mac.x.grid.scale) * mac.scales / np.float32(mac.y.scale)
    output = mac.y.table | quantised.float_rule(factors, Scaling.FLOAT32)
    quantised.complete_mac(draft, mac.zero_points, mac.bias, output)

    reference, y = reader.reference, as_type(mac.y, _U8)
    scales, zeros = (v.squeeze() for v in np.broadcast_arrays(mac.scales, mac.zero_points))
    operands = reference.retyped(mac.x, _U8).operands
    operands += [_unsigned(mac.weights), scales, _unsigned(zeros)]
    bias: list[Operand] = [] if mac.bias is None else [mac.bias.ravel()]
    if op == "QGemm":
        operands += [*(bias or [""]), *scale_and_zero(y)]
    else:
        operands += [*scale_and_zero(y), *bias]
    result = reference.node(op, *operands, **node.attributes(*_WINDOW, "group", "transB"))
    reader.stored[node.output] = reference.retyped(Stored(result, y), mac.y.type)


def _conv(reader: QuantisedReader, node: Node) -> None:
    mac = _mac(reader, node)
    weights, window = settings.convolution(reader.graph, node, mac.weights)
    draft = reader.builder.conv(mac.tensor, node.output, weights, window)
    _complete(reader, node, draft, mac, "QLinearConv")


def _dense(reader: QuantisedReader, node: Node) -> None:
    mac = _mac(reader, node)
    draft = reader.builder.dense(mac.tensor, node.output, settings.by_unit(node, mac.weights))
    _complete(reader, node, draft, mac, "QGemm" if node.op.endswith("Gemm") else "QLinearMatMul")


def _sum_of_map(reader: QuantisedReader, node: Node, axes: list[int]) -> tuple[Stored, Grid]:
    y = reader.output_grid(node, 3)
    tensor, x = reader.layer_input(node, 0, y.type)
    draft = reader.builder.global_pool(tensor, node.output, "sum", axes)
    with np.errstate(over="ignore"):
        steps = np.float32(y.scale) * np.float32(prod(draft.table["kernel"]))
        factor = np.float32(x.grid.scale) / steps
    draft.table["output"] = y.table | quantised.float_rule(np.array(factor), Scaling.FLOAT32)
    return x, y


def _global_average(reader: QuantisedReader, node: Node) -> None:
    axes = settings.reduced_axes(reader.graph, node)
    if reader.operand(node).grid.type.bits > 8:
        quantised_in_float.fine_average(reader, node, axes)
        return
    x, y = _sum_of_map(reader, node, axes)
    rows = _by_channel(reader, node, x, axes)
    pooled = reader.reference.kernel("QLinearGlobalAveragePool", [rows], y)
    reader.stored[node.output] = _reshaped(reader, pooled, reader.graph.dims[node.output])


def _by_channel(reader: QuantisedReader, node: Node, x: Stored, axes: list[int]) -> Stored:
    """As [batch, channel, 1, element], where `axes` are those that hold a channel's elements."""
    dims = reader.graph.dims[node.inputs[0]]
    reduced = sorted({n % len(dims) for n in axes})
    order = [n for n in range(len(dims)) if n not in reduced] + reduced
    x = Stored(reader.reference.node("Transpose", x.name, perm=order), x.grid)
    return _reshaped(reader, x, (dims[0], -1, 1, prod(dims[n] for n in reduced)))


def _reshaped(reader: QuantisedReader, x: Stored, dims: tuple[int, ...]) -> Stored:
    return Stored(reader.reference.node("Reshape", x.name, np.array(dims, np.int64)), x.grid)


def _average(reader: QuantisedReader, node: Node) -> None:
    require(not node.get("channels_last"), "channels_last is not supported")
    table = settings.pool_table(reader.graph, node, "avg")
    dims = reader.graph.dims[node.inputs[0]]
    size = settings.as_pair(dims[2:])
    if table["kernel"] == size and not any(table["padding"]):
        # onnxruntime takes this for a global pool, which rounds otherwise.
        x, y = _sum_of_map(reader, node, list(range(2, len(dims))))
    else:
        if table["ceil_mode"] and table["count_padding"]:  # this kernel counts the overhang too
            geometry = {key: table[key] for key in ("kernel", "stride", "padding")}
            table |= {
                "padding": Window.over(size, **geometry, ceil=True).border,
                "ceil_mode": False,
            }
        y = reader.output_grid(node, 3)
        tensor, x = reader.layer_input(node, 0, y.type)
        reader.builder.pool(
            tensor, node.output, table | quantised_arithmetic.with_float_scales(x.grid, y)
        )
    kept = ("auto_pad", "kernel_shape", "pads", "strides", "ceil_mode", "count_include_pad")
    reader.stored[node.output] = reader.reference.kernel(
        "QLinearAveragePool", [x], y, **node.attributes(*kept)
    )


def _moved(
    reader: QuantisedReader, node: Node, op: str, *constants: Array, **attributes: object
) -> None:
    """The reference's node for one that keeps the grid of its input."""
    x = reader.operand(node)
    y = reader.reference.node(op, x.name, *constants, **attributes)
    reader.stored[node.output] = Stored(y, x.grid)


def _max_pool(reader: QuantisedReader, node: Node) -> None:
    _moved(reader, node, "MaxPool", **node.attributes(*_WINDOW, "ceil_mode"))
    builder, x = reader.builder, node.inputs[0]
    table = settings.pool_table(reader.graph, node, "max")
    builder.pool(x, node.output, table, quantised.is_never_negative(builder.view(x).draft))


def _global_max(reader: QuantisedReader, node: Node) -> None:
    x, axes = reader.operand(node), settings.reduced_axes(reader.graph, node)
    reader.builder.global_pool(node.inputs[0], node.output, "max", axes)
    y = Stored(reader.reference.node("ReduceMax", x.name, np.array(axes, np.int64)), x.grid)
    reader.stored[node.output] = _reshaped(reader, y, reader.graph.dims[node.output])


def _reshape(reader: QuantisedReader, node: Node) -> None:
    graph, x = reader.graph, reader.operand(node)
    is_same = graph.dtypes[node.inputs[0]] == graph.dtypes[node.output]
    require(
        is_same or reader.builder.view(node.inputs[0]).draft.kind == "argmax",
        "it changes the number type",
    )
    settings.require_inference(graph, node)
    reader.builder.reshape(node.inputs[0], node.output)
    is_reshaped = graph.dims[node.inputs[0]] != graph.dims[node.output]
    reader.stored[node.output] = _reshaped(reader, x, graph.dims[node.output]) if is_reshaped else x


def _transpose(reader: QuantisedReader, node: Node) -> None:
    axes = settings.permutation(reader.graph, node)
    _moved(reader, node, "Transpose", perm=axes)
    reader.builder.transpose(node.inputs[0], node.output, axes)


def _on_grid(graph: Graph, node: Node, value: float, grid: Grid) -> Array:
    """A constant of a node, as a stored integer."""
    require(not np.isnan(value), "it has a constant that is not a number")
    if graph.dtypes[node.output].kind == "f":
        with np.errstate(over="ignore"):
            value = float(np.rint(np.float32(value) / np.float32(grid.scale))) + grid.zero_point
    return np.array(np.clip(value, *grid.type.range), grid.type.dtype)


def _pad(reader: QuantisedReader, node: Node) -> None:
    sides, mode, value = settings.pad_settings(reader.graph, node)
    filling = _on_grid(reader.graph, node, value, reader.operand(node).grid)
    kind = settings.pad_mode(sides, mode, filling.item(), reader.written_zero_point(node))
    reader.builder.pad(node.inputs[0], node.output, sides, kind)
    _moved(reader, node, "Pad", sides.T.ravel(), filling, mode=mode)


def _clip(reader: QuantisedReader, node: Node) -> None:
    graph, limits = reader.graph, settings.clip_limits(reader.graph, node)
    is_inside_function = node.inputs[0] in reader.floats
    # Any other limit falls between steps, so rounding it now is right only on the final grid.
    if not is_inside_function and limits != (0, np.inf) and graph.dtypes[node.output].kind == "f":
        is_inside_function = only_grid(graph, node.output) != reader.operand(node).grid
    if is_inside_function:
        quantised_arithmetic.function(reader, node, *(np.array(end, np.float32) for end in limits))
        return
    low, high = (_on_grid(graph, node, end, reader.operand(node).grid) for end in limits)
    zero = reader.written_zero_point(node)
    reader.builder.clip(node.inputs[0], node.output, low.item(), high.item(), zero)
    _moved(reader, node, "Clip", low, high)


def _dequantise(reader: QuantisedReader, node: Node) -> None:
    reader.stored[node.output] = reader.operand(node)
    reader.builder.reshape(node.inputs[0], node.output)


def _quantise(reader: QuantisedReader, node: Node) -> None:
    """DequantizeLinear and QuantizeLinear round three times, so only a table equals a rescale."""
    x, grid = node.inputs[0], grid_at(reader.graph, node, 1, node.output)
    if x not in reader.floats and reader.operand(node).grid == grid:
        _dequantise(reader, node)
    elif x not in reader.floats and reader.operand(node).grid.type.bits > 8:
        quantised_in_float.from_fine_grid(reader, node, grid)
    else:
        reader.quantise(node, reader.as_floats(node, 0), grid)


HANDLERS: dict[str, Handler] = {
    **quantised_arithmetic.HANDLERS,
    **quantised_maps.HANDLERS,
    **dict.fromkeys((*RESHAPES, "Cast", "Dropout"), _reshape),
    **dict.fromkeys(("AveragePool", "QLinearAveragePool"), _average),
    **dict.fromkeys(("Conv", "QLinearConv"), _conv),
    **dict.fromkeys(("Gemm", "QGemm", "MatMul", "QLinearMatMul"), _dense),
    **dict.fromkeys(("GlobalAveragePool", "QLinearGlobalAveragePool"), _global_average),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), _global_max),
    **dict.fromkeys(("Relu", "Clip"), _clip),
    "DequantizeLinear": _dequantise,
    "MaxPool": _max_pool,
    "Pad": _pad,
    "QuantizeLinear": _quantise,
    "ReduceMean": _global_average,
    "Transpose": _transpose,
}
