"""The operators of a float ONNX model, as drafts with real weights."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refmodel.fixed import Array
from refmodel.importers import onnx_nodes
from refmodel.importers.builder import Builder, depthwise
from refmodel.importers.drafts import Draft, require
from refmodel.importers.onnx_graph import Graph, Node
from refmodel.importers.onnx_nodes import Handler

Affine = tuple[Array, Array]
"""A gain and an offset for each channel."""


def affine_layer(builder: Builder, kind: str, x: str, y: str, affine: Affine) -> Draft:
    draft = builder.elementwise(kind, depthwise(len(affine[0])), [x], y)
    draft.arrays = {"weights": affine[0].reshape(-1, 1, 1, 1), "bias": affine[1]}
    return draft


def _affine(builder: Builder, kind: str, x: str, y: str, affine: Affine) -> None:
    """Folded into the weights before it, where there are some that nothing else needs."""
    view, (gain, offset) = builder.view(x), affine
    before = view.draft
    is_linear = before.kind in ("conv", "fc", "bn", "norm") and not before.clips
    if view.is_shared or not is_linear:
        affine_layer(builder, kind, x, y, affine)
        return
    arrays = builder.fold(x, y).arrays
    arrays["weights"] = arrays["weights"] * gain.reshape(-1, 1, 1, 1)
    arrays["bias"] = arrays.get("bias", 0) * gain + offset


def _reals(values: Array) -> Array:
    require(values.dtype.kind == "f", f"it works on {values.dtype}, not on floats")
    require(np.isfinite(values).all(), "its constants are not all finite")
    return values.astype(np.float64)


def _conv(builder: Builder, graph: Graph, node: Node) -> None:
    weights = _reals(graph.constant(node, 1))
    window = onnx_nodes.window(graph, node, weights.shape[2:])
    draft = builder.conv(node.inputs[0], node.output, weights, window)
    if node.input(2):
        draft.arrays["bias"] = _reals(graph.constant(node, 2))


def _dense(builder: Builder, graph: Graph, node: Node) -> None:
    weights = _reals(_reals(onnx_nodes.dense_weights(graph, node, 1)) * node.get("alpha", 1))
    draft = builder.dense(node.inputs[0], node.output, weights)
    if node.input(2):
        bias = _reals(graph.constant(node, 2)) * node.get("beta", 1)
        draft.arrays["bias"] = builder.view(node.output).per_channel(bias)


def _batch_norm(builder: Builder, graph: Graph, node: Node, keep: bool = False) -> None:
    is_training = node.get("training_mode") or any(node.proto.output[1:])
    require(not is_training, "it is in training mode; export after eval()")
    require(node.get("spatial", 1), "spatial = 0 is not supported")
    x, view = node.inputs[0], builder.view(node.inputs[0])
    along_channels = (-1, *[1] * (view.index.ndim - 1))
    gamma, beta, mean, variance = (
        view.per_channel(graph.constant(node, n).reshape(along_channels)) for n in range(1, 5)
    )
    with np.errstate(all="ignore"):
        gain = gamma / np.sqrt(variance + node.get("epsilon", 1e-5))
        affine = gain, beta - mean * gain
    require(np.isfinite(affine).all(), "its variance is not positive")
    (affine_layer if keep else _affine)(builder, "bn", x, node.output, affine)


# For `x op c` and for `c op x`: the gain and the offset.
_WITH_CONSTANT: dict[tuple[str, int], Callable[[Array], Affine]] = {
    ("Add", 1): lambda c: (np.ones_like(c), c),
    ("Add", 0): lambda c: (np.ones_like(c), c),
    ("Sub", 1): lambda c: (np.ones_like(c), -c),
    ("Sub", 0): lambda c: (-np.ones_like(c), c),
    ("Mul", 1): lambda c: (c, np.zeros_like(c)),
    ("Mul", 0): lambda c: (c, np.zeros_like(c)),
    ("Div", 1): lambda c: (1 / c, np.zeros_like(c)),
}


def _arithmetic(builder: Builder, graph: Graph, node: Node) -> None:
    constants = [n for n, name in enumerate(node.inputs) if name in graph.constants]
    if not constants:
        require(node.op == "Add", "two feature maps can only be added")
        _sum(builder, graph, node)
        return
    at = constants[0]
    require((node.op, at) in _WITH_CONSTANT, "it divides by a feature map")
    x = node.inputs[1 - at]
    constant = builder.view(x).per_channel(_reals(graph.constant(node, at)))
    require(node.op != "Div" or constant.all(), "it divides by zero")
    _affine(builder, "norm", x, node.output, _WITH_CONSTANT[node.op, at](constant))


def _sum(builder: Builder, graph: Graph, node: Node) -> None:
    if len(node.inputs) == 1:
        builder.reshape(node.inputs[0], node.output)
    else:
        builder.elementwise("add", {"op": "add"}, node.inputs, node.output)


def _lookup(builder: Builder, graph: Graph, node: Node) -> None:
    function = node.op.lower()
    builder.elementwise(function, {"op": "lookup", "function": function}, node.inputs, node.output)


def _max_pool(builder: Builder, graph: Graph, node: Node) -> None:
    x, table = node.inputs[0], onnx_nodes.pool_table(graph, node, "max")
    builder.pool(x, node.output, table, takes_zeros=builder.view(x).draft.is_never_negative)


def _average_pool(builder: Builder, graph: Graph, node: Node) -> None:
    x, table = node.inputs[0], onnx_nodes.pool_table(graph, node, "avg")
    counts_all = table["count_padding"] or not any(table["padding"])
    draft = builder.pool(x, node.output, table, takes_zeros=counts_all)
    draft.table["count_padding"] = counts_all and any(draft.table["padding"])


def _global_pool(builder: Builder, graph: Graph, node: Node, mode: str) -> None:
    builder.global_pool(node.inputs[0], node.output, mode, onnx_nodes.reduced_axes(graph, node))


HANDLERS: dict[str, Handler] = {
    **onnx_nodes.MOVES,
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), partial(_global_pool, mode="avg")),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), partial(_global_pool, mode="max")),
    "Conv": _conv,
    "Gemm": _dense,
    "MatMul": _dense,
    "BatchNormalization": _batch_norm,
    "Sum": _sum,
    "Relu": onnx_nodes.clip,
    "Clip": onnx_nodes.clip,
    "Tanh": _lookup,
    "Sigmoid": _lookup,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "Pad": onnx_nodes.pad,
}
KEEPING_BATCH_NORM = HANDLERS | {"BatchNormalization": partial(_batch_norm, keep=True)}
