"""The operators of a float ONNX model, as drafts with real weights: one handler for each."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refmodel.importers.builder import Builder, depthwise
from refmodel.importers.drafts import Draft, Unsupported, require
from refmodel.importers.fixed_point import slope_table
from refmodel.importers.onnx import affines, functions, moves, settings
from refmodel.importers.onnx.affines import Affine, reals
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import RESHAPES, Node

Handler = Callable[[Builder, Graph, Node], object]


_WITH_WEIGHTS = ("conv", "tconv", "fc", "bn", "norm")
_WITH_ACTIVATION = (*_WITH_WEIGHTS, "add", "sub", "mul")


def affine_layer(builder: Builder, kind: str, x: str, y: str, affine: Affine) -> Draft:
    draft = builder.elementwise(kind, depthwise(len(affine[0])), [x], y)
    draft.arrays = {"weights": affine[0].reshape(-1, 1, 1, 1), "bias": affine[1]}
    return draft


def _affine(builder: Builder, kind: str, x: str, y: str, affine: Affine) -> None:
    """Folded into the weights before it, where there are some that nothing else needs."""
    view, (gain, offset) = builder.view(x), affine
    before = view.draft
    is_linear = before.kind in _WITH_WEIGHTS and not before.clips
    if view.is_shared or not is_linear:
        affine_layer(builder, kind, x, y, affine)
        return
    arrays = builder.fold(x, y).arrays
    arrays["weights"] = arrays["weights"] * gain.reshape(-1, 1, 1, 1)
    arrays["bias"] = arrays.get("bias", 0) * gain + offset


def _add_bias(draft: Draft, graph: Graph, node: Node) -> None:
    if node.input(2):
        draft.arrays["bias"] = reals(settings.conv_bias(graph, node))


def _conv(builder: Builder, graph: Graph, node: Node) -> None:
    weights, window = settings.convolution(graph, node, reals(graph.constant(node, 1)))
    draft = builder.conv(node.inputs[0], node.output, weights, window)
    _add_bias(draft, graph, node)


def _dense(builder: Builder, graph: Graph, node: Node) -> None:
    weights = reals(reals(settings.by_unit(node, graph.constant(node, 1))) * node.get("alpha", 1))
    draft = builder.dense(node.inputs[0], node.output, weights)
    if node.input(2):
        bias = reals(graph.constant(node, 2)) * node.get("beta", 1)
        draft.arrays["bias"] = builder.view(node.output).per_channel(bias)


def _batch_norm(builder: Builder, graph: Graph, node: Node, keep: bool = False) -> None:
    x = node.inputs[0]
    affine = affines.of_batch_norm(graph, node, builder.view(x))
    (affine_layer if keep else _affine)(builder, "bn", x, node.output, affine)


def _transposed_conv(builder: Builder, graph: Graph, node: Node) -> None:
    weights = reals(graph.constant(node, 1))
    by_filter = settings.by_filter(node, weights)
    window = settings.transposed_window(graph, node, weights.shape[2:])
    draft = builder.transposed_conv(node.inputs[0], node.output, by_filter, window)
    _add_bias(draft, graph, node)


_LAYERS = {"Add": ("add", "add"), "Sub": ("sub", "subtract"), "Mul": ("mul", "multiply")}


def _arithmetic(builder: Builder, graph: Graph, node: Node) -> None:
    x, *others = graph.flow.maps_of(node)
    is_function = functions.is_function(graph, node, builder.holds)
    if others and node.op in _LAYERS and (node.op == "Add" or not is_function):
        kind, op = _LAYERS[node.op]
        builder.broadcast(kind, {"op": op}, node.inputs, node.output)
    elif others or not affines.is_affine(graph, node) or _extends_table(builder, graph, node):
        _function(builder, graph, node)
    else:
        _with_constant(builder, graph, node, x)


def _with_constant(builder: Builder, graph: Graph, node: Node, x: str) -> None:
    """One that differs within a channel, such as a detector's grid, is an operand of a layer."""
    gain, offset = affines.of_elements(graph, node)
    try:
        affine = affines.of_arithmetic(graph, node, builder.view(x))
    except Unsupported:
        if node.op in ("Mul", "Div"):
            builder.broadcast("mul", {"op": "multiply"}, [x], node.output, gain)
        elif (gain == 1).all():
            builder.broadcast("add", {"op": "add"}, [x], node.output, offset)
        else:
            builder.broadcast("sub", {"op": "subtract", "reverse": True}, [x], node.output, offset)
    else:
        _affine(builder, "norm", x, node.output, affine)


def _sum(builder: Builder, graph: Graph, node: Node) -> None:
    if len(node.inputs) == 1:
        builder.reshape(node.inputs[0], node.output)
    else:
        builder.broadcast("add", {"op": "add"}, node.inputs, node.output)


def _leaky_relu(builder: Builder, graph: Graph, node: Node) -> None:
    """It joins the layer before it where it can."""
    x, view = node.inputs[0], builder.view(node.inputs[0])
    slopes = graph.constant(node, 1) if node.op == "PRelu" else np.array(node.get("alpha", 0.01))
    slopes = view.per_channel(reals(slopes))
    if view.draft.kind in _WITH_ACTIVATION and not (view.is_shared or view.draft.clips):
        draft = builder.fold(x, node.output)
    elif _extends_table(builder, graph, node):
        _function(builder, graph, node)
        return
    else:
        draft = builder.elementwise(node.op.lower(), {"op": "requantize"}, [x], node.output)
    draft.table |= {"activation": "leaky", "slope": slope_table(slopes)}


def _concat(builder: Builder, graph: Graph, node: Node) -> None:
    if len(node.inputs) == 1:
        builder.reshape(node.inputs[0], node.output)
    else:
        builder.concat(node.inputs, node.output, node.get("axis"))


def _softmax(builder: Builder, graph: Graph, node: Node) -> None:
    axes = settings.softmax_axes(graph, node)
    builder.along("softmax", {"op": "softmax"}, node.inputs[0], node.output, axes)


def _argmax(builder: Builder, graph: Graph, node: Node) -> None:
    table, axes = settings.argmax(node)
    builder.along("argmax", table, node.inputs[0], node.output, axes)


def _lookup(builder: Builder, graph: Graph, node: Node) -> None:
    function = node.op.lower()
    builder.elementwise(function, {"op": "lookup", "function": function}, node.inputs, node.output)


def _extends_table(builder: Builder, graph: Graph, node: Node) -> bool:
    """Whether a node can join the table that only it reads."""
    x, *others = graph.flow.maps_of(node)
    view = builder.view(x)
    is_table = view.draft.root is not None and view.draft.tensor == x
    return is_table and not others and not view.is_shared and functions.is_pointwise(graph, node)


def _function(builder: Builder, graph: Graph, node: Node) -> None:
    """Layers that were made of its parts are dropped later, if nothing else reads them."""
    require(graph.dtypes[node.output].kind == "f", f"it works on {graph.dtypes[node.output]}")
    root, steps = functions.root_of(graph, node, builder.holds)
    if _extends_table(builder, graph, node):
        table = builder.view(root).draft
        root, steps = str(table.root), [*table.steps, *steps]
    builder.function(root, steps, node.output)


def _clip(builder: Builder, graph: Graph, node: Node) -> None:
    if _extends_table(builder, graph, node):
        _function(builder, graph, node)
    else:
        builder.clip(node.inputs[0], node.output, *settings.clip_limits(graph, node), 0)


def _max_pool(builder: Builder, graph: Graph, node: Node) -> None:
    x, table = node.inputs[0], settings.pool_table(graph, node, "max")
    builder.pool(x, node.output, table, takes_zeros=builder.view(x).draft.is_never_negative)


def _average_pool(builder: Builder, graph: Graph, node: Node) -> None:
    x, table = node.inputs[0], settings.pool_table(graph, node, "avg")
    counts_all = table["count_padding"] or not any(table["padding"])
    draft = builder.pool(x, node.output, table, takes_zeros=counts_all)
    draft.table["count_padding"] = counts_all and any(draft.table["padding"])


def _global_pool(builder: Builder, graph: Graph, node: Node, mode: str) -> None:
    builder.global_pool(node.inputs[0], node.output, mode, settings.reduced_axes(graph, node))


def _pad(builder: Builder, graph: Graph, node: Node) -> None:
    sides, mode, value = settings.pad_settings(graph, node)
    builder.pad(node.inputs[0], node.output, sides, settings.pad_mode(sides, mode, value))


def _reshape(builder: Builder, graph: Graph, node: Node) -> None:
    settings.require_inference(graph, node)
    builder.reshape(node.inputs[0], node.output)


def _transpose(builder: Builder, graph: Graph, node: Node) -> None:
    builder.transpose(node.inputs[0], node.output, settings.permutation(graph, node))


def _cast(builder: Builder, graph: Graph, node: Node) -> None:
    before, after = graph.dtypes[node.inputs[0]], graph.dtypes[node.output]
    if before != after and after.kind != "f":
        is_index = builder.view(node.inputs[0]).draft.kind == "argmax"
        require(is_index, f"it turns {before} into {after}")
    _reshape(builder, graph, node)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(functions.FUNCTIONS, _function),
    **dict.fromkeys((*RESHAPES, "Dropout"), _reshape),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), partial(_global_pool, mode="avg")),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), partial(_global_pool, mode="max")),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    **moves.HANDLERS,
    "ArgMax": _argmax,
    "Concat": _concat,
    "Softmax": _softmax,
    "Conv": _conv,
    "ConvTranspose": _transposed_conv,
    "Gemm": _dense,
    "MatMul": _dense,
    "BatchNormalization": _batch_norm,
    "Sum": _sum,
    "Relu": _clip,
    "Clip": _clip,
    "Tanh": _lookup,
    "Sigmoid": _lookup,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "Pad": _pad,
    "Transpose": _transpose,
}
KEEPING_BATCH_NORM = HANDLERS | {"BatchNormalization": partial(_batch_norm, keep=True)}
