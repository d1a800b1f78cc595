"""The operators of a float ONNX model, as drafts with real weights: one handler for each."""

from collections.abc import Callable
from functools import partial

from refmodel.importers.builder import Builder, depthwise
from refmodel.importers.drafts import Draft, Unsupported, require
from refmodel.importers.onnx import affines, functions, settings
from refmodel.importers.onnx.affines import Affine, reals
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import RESHAPES, Node

Handler = Callable[[Builder, Graph, Node], object]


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


def _conv(builder: Builder, graph: Graph, node: Node) -> None:
    weights, window = settings.convolution(graph, node, reals(graph.constant(node, 1)))
    draft = builder.conv(node.inputs[0], node.output, weights, window)
    if node.input(2):
        draft.arrays["bias"] = reals(graph.constant(node, 2))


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


def _arithmetic(builder: Builder, graph: Graph, node: Node) -> None:
    x, *others = graph.flow.maps_of(node)
    if others:
        (_sum if node.op == "Add" else _function)(builder, graph, node)
    elif not affines.is_affine(graph, node) or _extends_table(builder, graph, node):
        _function(builder, graph, node)
    else:
        _affine(
            builder, "norm", x, node.output, affines.of_arithmetic(graph, node, builder.view(x))
        )


def _sum(builder: Builder, graph: Graph, node: Node) -> None:
    if len(node.inputs) == 1:
        builder.reshape(node.inputs[0], node.output)
    else:
        builder.elementwise("add", {"op": "add"}, node.inputs, node.output)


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
    builder.reshape(node.inputs[0], node.output)


def _transpose(builder: Builder, graph: Graph, node: Node) -> None:
    builder.transpose(node.inputs[0], node.output, settings.permutation(graph, node))


def _dropout(builder: Builder, graph: Graph, node: Node) -> None:
    require(not graph.constant(node, 2, False), "it is in training mode; export after eval()")
    _reshape(builder, graph, node)


def _cast(builder: Builder, graph: Graph, node: Node) -> None:
    before, after = graph.dtypes[node.inputs[0]], graph.dtypes[node.output]
    if before != after and after.kind != "f":
        raise Unsupported(f"it turns {before} into {after}")
    _reshape(builder, graph, node)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(functions.FUNCTIONS, _function),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), partial(_global_pool, mode="avg")),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), partial(_global_pool, mode="max")),
    "Conv": _conv,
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
    "Dropout": _dropout,
}
KEEPING_BATCH_NORM = HANDLERS | {"BatchNormalization": partial(_batch_norm, keep=True)}
