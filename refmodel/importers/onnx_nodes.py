"""What float and quantised ONNX models share: the walk, windows, and nodes that only move data."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.builder import UNKNOWN_OPERATOR, Builder
from refmodel.importers.drafts import (
    CHW,
    HWC,
    Dims,
    Draft,
    Shape,
    Table,
    Unsupported,
    map_shape,
    require,
)
from refmodel.importers.onnx_graph import RESHAPES, Graph, Node
from refmodel.shapes import Window

Handler = Callable[[Builder, Graph, Node], object]

_TO_CHANNELS_FIRST = [0, 3, 1, 2]
_BEFORE_FIRST_LAYER = (*RESHAPES, "Transpose", "Cast", "Pad", "Add", "Sub", "Mul", "Div")


def start(graph: Graph, table: Table) -> Builder:
    reads = [*graph.outputs, *(name for node in graph.nodes for name in node.value_inputs)]
    builder = Builder(graph.dims, reads, CHW)
    builder.notes += graph.notes
    builder.start(graph.input, *_input_map(graph), table)
    return builder


def _input_map(graph: Graph) -> tuple[Shape, Dims]:
    """The input as the first layer sees it, which may be after a Transpose or a Reshape."""
    tensor, dims = graph.input, graph.dims[graph.input][1:]
    while graph.readers[tensor] and (node := graph.readers[tensor][0]).op in _BEFORE_FIRST_LAYER:
        if node.op == "Transpose":
            is_last = node.get("perm") == _TO_CHANNELS_FIRST and len(dims) == 3
            return (map_shape(dims, HWC), HWC) if is_last else (map_shape(dims, CHW), CHW)
        tensor, after = node.output, graph.dims[node.output][1:]
        if len(after) == 3 and np.prod(after) == np.prod(dims):
            dims = after
    return map_shape(dims, CHW), CHW


def walk(builder: Builder, graph: Graph, handlers: Mapping[str, Handler]) -> list[Draft]:
    """Hands each node to its handler. Returns the drafts that give the outputs."""
    for node in graph.nodes:
        with builder.node(node.label, node.proto.output):
            require(node.op in handlers, UNKNOWN_OPERATOR)
            require(node.output in graph.dims, "only its first output is supported")
            handlers[node.op](builder, graph, node)
    return builder.finish(graph.outputs)


def window(graph: Graph, node: Node, kernel: Sequence[int]) -> Table:
    """The stride, dilation and padding of a convolution or a pool."""
    size = graph.dims[node.inputs[0]][2:]
    require(len(kernel) == len(size) == 2, "only 2-D maps are supported")
    stride, dilation = (_pair(node.get(name) or (1, 1)) for name in ("strides", "dilations"))
    padding, auto = tuple(node.get("pads") or (0, 0, 0, 0)), node.get("auto_pad", "NOTSET")
    if auto.startswith("SAME"):
        padding = Window.over(_pair(size), _pair(kernel), stride, dilation, "same").padding
        padding = padding if auto == "SAME_UPPER" else (*padding[2:], *padding[:2])
    elif auto == "VALID":
        padding = (0, 0, 0, 0)
    return {"stride": stride, "dilation": dilation, "padding": padding}


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[1]


def pool_table(graph: Graph, node: Node, mode: str) -> Table:
    kernel = tuple(node.get("kernel_shape"))
    table = {"mode": mode, "kernel": kernel} | window(graph, node, kernel)
    require(table.pop("dilation") == (1, 1), "dilated pooling is not supported")
    table["ceil_mode"] = bool(node.get("ceil_mode"))
    return table | {"count_padding": bool(node.get("count_include_pad"))}


def dense_weights(graph: Graph, node: Node, position: int) -> Array:
    """[unit, element], for the MatMul and Gemm families."""
    weights = graph.constant(node, position)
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
    return [2, 3]


def pad_settings(graph: Graph, node: Node) -> tuple[Array, str, float]:
    """How much goes before and after each axis, the mode, and the value."""
    rank = len(graph.dims[node.inputs[0]])
    sides = np.zeros((rank, 2), np.int64)
    axes = graph.constant(node, 3, range(rank))
    sides[axes] = graph.setting(node, "pads", 1, None).reshape(2, -1).T
    return sides, node.get("mode", "constant"), graph.setting(node, "value", 2, 0).item()


def pad(builder: Builder, graph: Graph, node: Node, zero: int = 0) -> None:
    """`zero` is the stored value that stands for real zero."""
    sides, mode, value = pad_settings(graph, node)
    if sides.any() and mode != "edge":
        require(mode == "constant", f"{mode} padding is not supported")
        require(value == zero, f"it pads with {value}, which does not stand for zero")
    builder.pad(node.inputs[0], node.output, sides, "edge" if mode == "edge" else "zero")


def clip(builder: Builder, graph: Graph, node: Node, zero: int = 0) -> None:
    builder.clip(node.inputs[0], node.output, *clip_limits(graph, node), zero)


def _reshape(builder: Builder, graph: Graph, node: Node) -> None:
    builder.reshape(node.inputs[0], node.output)


def _transpose(builder: Builder, graph: Graph, node: Node) -> None:
    backwards = range(len(graph.dims[node.output]))[::-1]
    builder.transpose(node.inputs[0], node.output, node.get("perm", backwards))


def _dropout(builder: Builder, graph: Graph, node: Node) -> None:
    require(not graph.constant(node, 2, False), "it is in training mode; export after eval()")
    _reshape(builder, graph, node)


def _cast(builder: Builder, graph: Graph, node: Node) -> None:
    before, after = graph.dtypes[node.inputs[0]], graph.dtypes[node.output]
    if before != after and after.kind != "f":
        raise Unsupported(f"it turns {before} into {after}")
    _reshape(builder, graph, node)


MOVES: dict[str, Handler] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "Transpose": _transpose,
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": _cast,
}
