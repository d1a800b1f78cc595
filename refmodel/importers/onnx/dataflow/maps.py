"""The operators of a QONNX or QCDQ model that pool or move values."""

from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.drafts import require
from refmodel.importers.onnx import moves, settings
from refmodel.importers.onnx.dataflow.reader import (
    DataflowReader,
    Handler,
    with_channels,
)
from refmodel.importers.onnx.dataflow.sums import exact_sums
from refmodel.importers.onnx.dataflow.values import Curve, Value
from refmodel.importers.onnx.node import RESHAPES, Node
from refmodel.importers.quantised import FLOAT_INTEGERS
from refmodel.importers.translation import Tensors

_NUMPY_MODES: dict[str, Any] = {"zero": "edge"}  # zero is zero on any scale


def _by_the_node(reader: DataflowReader, node: Node, value: Value) -> None:
    """For a node that only moves or compares values, and so can be given the integers."""
    x, kernel = node.inputs[0], cache(lambda: reader.graph.alone(node, (0,)))
    ones = np.ones((), np.int64)
    if node.op.endswith("MaxPool") or node.op == "ReduceMax":
        require(value.reach < FLOAT_INTEGERS, "its input is too wide; quantise that")
        reader.enter(node.output, value, lambda found: kernel()(found[x]).astype(np.int64))
    else:
        reader.enter(
            node.output,
            value,
            lambda found: exact_sums(lambda a, _: kernel()(a), found[x], ones, 1),
        )


def _max_pool(reader: DataflowReader, node: Node) -> None:
    """The largest real value is that of the largest integer, or in a falling channel the least."""
    graph, builder, x = reader.graph, reader.builder, node.inputs[0]
    value = reader.value(x)
    directions = Curve(graph, value).directions()
    if (directions < 0).any():
        source, x = x, builder.like(x, "negated")
        draft = builder.elementwise("negate", {"op": "requantize"}, [source], x)
        draft.table["output"] = {"multiplier": directions.tolist()}
        value, signs = replace(value, gain=value.gain * directions), reader.spread(x, directions)
        reader.enter(x, value, lambda found: found[source] * signs)
    if node.op == "MaxPool":
        draft = builder.pool(x, node.output, settings.pool_table(graph, node, "max"))
    else:
        draft = builder.global_pool(x, node.output, "max", settings.reduced_axes(graph, node))
    _by_the_node(
        reader, replace(node, inputs=(x, *node.inputs[1:])), reader.as_read(x, value, draft)
    )


def _average(reader: DataflowReader, node: Node) -> None:
    """A sum. The division joins the scale."""
    graph, builder, x, y = reader.graph, reader.builder, node.inputs[0], node.output
    value = reader.value(x).linear()
    if node.op == "AveragePool":
        table = settings.pool_table(graph, node, "sum")
        counts_padding = table.pop("count_padding") and not value.offset.any()
        is_even = not table["ceil_mode"] and (counts_padding or not any(table["padding"]))
        require(is_even, "its windows have different numbers of cells")
        draft = builder.pool(x, y, table)
    else:
        draft = builder.global_pool(x, y, "sum", settings.reduced_axes(graph, node))
    value = reader.as_read(x, value, draft)
    cells, kernel = prod(draft.table["kernel"]), cache(lambda: graph.alone(node, (0,)))
    # A mean is rounded, so its sum gets 2 spare bits to be found again from it.
    spare = 4 * cells

    def total(a: Array, _: Array) -> Array:
        return np.rint(kernel()(a).astype(np.float64) * cells)

    reader.enter(
        y,
        Value(value.gain / cells, value.offset, value.reach * cells),
        lambda found: exact_sums(total, found[x], np.ones((), np.int64), spare),
    )


def _pad(reader: DataflowReader, node: Node) -> None:
    sides, mode, filling = settings.pad_settings(reader.graph, node)
    value, kind = reader.value(node.inputs[0]).linear(), settings.pad_mode(sides, mode, filling)
    require(kind != "zero" or not value.offset.any(), "it pads a map whose integers miss real zero")
    reader.builder.pad(node.inputs[0], node.output, sides, kind)
    kinds = np.pad(
        reader.spread(node.inputs[0], value.kinds), sides[1:], _NUMPY_MODES.get(kind, kind)
    )
    _by_the_node(reader, node, with_channels(value, kinds, reader.builder.view(node.output)))


def _reshape(reader: DataflowReader, node: Node) -> None:
    graph, x, y = reader.graph, node.inputs[0], node.output
    require(graph.dtypes[x] == graph.dtypes[y], "it changes the number type")
    settings.require_inference(graph, node)
    value = reader.value(x)
    reader.builder.reshape(x, y)
    reader.enter(y, value, lambda found: found[x].reshape(graph.dims[y]))


def _transpose(reader: DataflowReader, node: Node) -> None:
    x, axes = node.inputs[0], settings.permutation(reader.graph, node)
    value = reader.value(x)
    reader.builder.transpose(x, node.output, axes)
    reader.enter(node.output, value, lambda found: found[x].transpose(axes))


def _move(reader: DataflowReader, node: Node) -> None:
    require(moves.is_move(node), "only nearest resizing keeps integers")
    x, value = node.inputs[0], reader.value(node.inputs[0])
    moves.HANDLERS[node.op](reader.builder, reader.graph, node)
    kinds = np.broadcast_to(reader.spread(x, value.kinds), reader.graph.dims[x])
    for y, addresses in moves.addresses(reader.graph, node).items():
        moved = with_channels(value, kinds.take(addresses[0]), reader.builder.view(y))
        reader.enter(y, moved, partial(_taken, x, addresses))


def _taken(x: str, addresses: Array, found: Tensors) -> Array:
    return found[x].take(addresses)


def _concat(reader: DataflowReader, node: Node) -> None:
    """Each channel keeps its own scale."""
    xs, y, axis = node.inputs, node.output, node.get("axis")
    values = [reader.value(x).linear() for x in xs]
    reader.builder.concat(xs, y, axis)
    gain = np.concatenate([value.gain for value in values])
    offset = np.concatenate([value.offset for value in values])
    joined = Value(gain, offset, max(value.reach for value in values))
    parts = np.split(joined.kinds, np.cumsum([len(value.gain) for value in values])[:-1])
    kinds = [reader.spread(x, part)[None] for x, part in zip(xs, parts, strict=True)]
    joined = with_channels(joined, np.concatenate(kinds, axis), reader.builder.view(y))
    reader.enter(y, joined, lambda found: np.concatenate([found[x] for x in xs], axis))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(moves.HANDLERS, _move),
    **dict.fromkeys((*RESHAPES, "Cast", "Dropout"), _reshape),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool", "ReduceMax"), _max_pool),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean"), _average),
    "Concat": _concat,
    "Pad": _pad,
    "Transpose": _transpose,
}
