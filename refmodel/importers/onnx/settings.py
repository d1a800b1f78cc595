"""The settings of ONNX's operators, which their float and quantised forms share."""

from collections.abc import Sequence

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.drafts import Table, require
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import Node
from refmodel.shapes import Window

_SOFTMAX_OF_ONE_AXIS = 13  # the opset


def as_pair(values: Sequence[int], row: int = 1) -> tuple[int, int]:
    """For rows and columns. A 1-D map has one row."""
    return (values[0] if len(values) > 1 else row), values[-1]


def window(graph: Graph, node: Node, kernel: Sequence[int]) -> Table:
    """The stride, dilation and padding of a convolution or a pool."""
    size = graph.dims[node.inputs[0]][2:]
    require(len(kernel) == len(size) in (1, 2), "only 1-D and 2-D maps are supported")
    stride, dilation = (as_pair(node.get(name) or (1, 1)) for name in ("strides", "dilations"))
    pads, auto = node.get("pads") or (0, 0), node.get("auto_pad", "NOTSET")
    padding = (*as_pair(pads[: len(pads) // 2], 0), *as_pair(pads[len(pads) // 2 :], 0))
    if auto.startswith("SAME"):
        padding = Window.over(as_pair(size), as_pair(kernel), stride, dilation, "same").padding
        padding = padding if auto == "SAME_UPPER" else (*padding[2:], *padding[:2])
    elif auto == "VALID":
        padding = (0, 0, 0, 0)
    return {"stride": stride, "dilation": dilation, "padding": padding}


def convolution(graph: Graph, node: Node, weights: Array) -> tuple[Array, Table]:
    """Its weights as [filter, channel, row, column], and its window."""
    table = window(graph, node, weights.shape[2:])
    return weights.reshape(*weights.shape[:2], *as_pair(weights.shape[2:])), table


def conv_bias(graph: Graph, node: Node) -> Array:
    """Older runtimes do not check its length."""
    bias, filters = graph.constant(node, 2), graph.dims[node.output][1]
    require(bias.shape == (filters,), "its bias is not one value for each filter")
    return bias


def pool_table(graph: Graph, node: Node, mode: str) -> Table:
    kernel = tuple(node.get("kernel_shape"))
    table = {"mode": mode, "kernel": as_pair(kernel)} | window(graph, node, kernel)
    require(table.pop("dilation") == (1, 1), "dilated pooling is not supported")
    table["ceil_mode"] = bool(node.get("ceil_mode"))
    return table | {"count_padding": bool(node.get("count_include_pad"))}


def by_unit(node: Node, weights: Array) -> Array:
    """[unit, element], for the MatMul and Gemm families."""
    require(weights.ndim == 2, "its weights are not a matrix")
    require(not node.get("transA"), "transA is not supported")
    return weights if node.get("transB") else weights.T


def clip_limits(graph: Graph, node: Node) -> tuple[float, float]:
    """Of a Relu or a Clip."""
    if node.op == "Relu":
        return 0, np.inf
    low, high = graph.setting(node, "min", 1, -np.inf), graph.setting(node, "max", 2, np.inf)
    return low.item(), high.item()


def reduced_axes(graph: Graph, node: Node) -> list[int]:
    """Of a global pool or a reduction."""
    if node.op.startswith("Reduce"):
        return list(graph.setting(node, "axes", 1, [0]).ravel().tolist())
    require(not node.get("channels_last"), "channels_last is not supported")
    return list(range(2, len(graph.dims[node.inputs[0]])))


def pad_settings(graph: Graph, node: Node) -> tuple[Array, str, float]:
    """How much goes before and after each axis, the mode, and the value."""
    rank = len(graph.dims[node.inputs[0]])
    sides = np.zeros((rank, 2), np.int64)
    axes = graph.constant(node, 3, range(rank))
    sides[axes] = graph.setting(node, "pads", 1, None).reshape(2, -1).T
    return sides, node.get("mode", "constant"), graph.setting(node, "value", 2, 0).item()


def pad_mode(sides: Array, mode: str, value: float, zero: int = 0) -> str:
    """As a layer names it. `zero` is the stored value that stands for real zero."""
    if sides.any() and mode == "constant":
        require(value == zero, f"it pads with {value}, which does not stand for zero")
    return "zero" if mode == "constant" else mode


def require_inference(graph: Graph, node: Node) -> None:
    """Outside training, a Dropout changes nothing."""
    is_training = node.op == "Dropout" and graph.constant(node, 2, False).any()
    require(not is_training, "it is in training mode; export after eval()")


def permutation(graph: Graph, node: Node) -> list[int]:
    """Of a Transpose."""
    return list(node.get("perm") or range(len(graph.dims[node.output]))[::-1])


def by_filter(node: Node, weights: Array) -> Array:
    """A ConvTranspose's weights as [filter, channel, row, column]."""
    require(weights.ndim in (3, 4), "only 1-D and 2-D maps are supported")
    kernel, groups = as_pair(weights.shape[2:]), node.get("group", 1)
    grouped = weights.reshape(groups, -1, weights.shape[1], *kernel).swapaxes(1, 2)
    return grouped.reshape(-1, len(weights) // groups, *kernel)


def transposed_window(graph: Graph, node: Node, kernel: Sequence[int]) -> Table:
    """The stride, dilation, padding and output padding of a ConvTranspose."""
    stride, dilation = (as_pair(node.get(name) or (1, 1)) for name in ("strides", "dilations"))
    inputs, outputs = (np.array(as_pair(graph.dims[x][2:])) for x in (node.inputs[0], node.output))
    reached = (inputs - 1) * stride + (np.array(as_pair(kernel)) - 1) * dilation + 1
    pads, auto = node.get("pads") or (0, 0), node.get("auto_pad", "NOTSET")
    before = np.array(as_pair(pads[: len(pads) // 2], 0) if auto == "NOTSET" else (0, 0))
    if node.get("output_shape") or auto.startswith("SAME"):
        total = np.maximum(reached + as_pair(node.get("output_padding") or (0, 0), 0) - outputs, 0)
        before = total // 2 if auto == "SAME_UPPER" else total - total // 2
    after = reached - before - outputs
    return {
        "stride": stride,
        "dilation": dilation,
        "padding": (*before.tolist(), *np.maximum(after, 0).tolist()),
        "output_padding": np.maximum(-after, 0).tolist(),
    }


def softmax_axes(graph: Graph, node: Node) -> list[int]:
    """Older opsets take all the axes from `axis` on."""
    rank = len(graph.dims[node.output])
    if node.get("opset", graph.opset) >= _SOFTMAX_OF_ONE_AXIS:
        return [node.get("axis", -1) % rank]
    return list(range(node.get("axis", 1) % rank, rank))


def argmax(node: Node) -> tuple[Table, list[int]]:
    """The keys of its layer, and its axes."""
    ties = "last" if node.get("select_last_index") else "first"
    return {"op": "argmax", "ties": ties}, [node.get("axis", 0)]
