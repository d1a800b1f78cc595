"""The operators of a QONNX or QCDQ model that sum: convolutions, dense layers and additions."""

from functools import cache
from math import prod

import numpy as np

from refmodel.fixed import Array, NumberType
from refmodel.importers.drafts import Draft, require
from refmodel.importers.onnx import settings
from refmodel.importers.onnx.dataflow import quantisers
from refmodel.importers.onnx.dataflow.reader import DataflowReader, with_channels
from refmodel.importers.onnx.dataflow.sums import exact_sums
from refmodel.importers.onnx.dataflow.values import Value
from refmodel.importers.onnx.node import Node
from refmodel.importers.quantised import WIDEST_SUM

_SAME_SCALE = 1e-6  # relative: what a few roundings to float32 may leave between equal scales
_TERM_BITS = 30  # float32 scales within a factor of 64 are held exactly


def _one_for_each_row(values: Array, reason: str) -> Array:
    rows = values.reshape(len(values), -1)
    require(np.allclose(rows, rows[:, :1], _SAME_SCALE, 0), reason)
    return rows[:, 0]


def mac(reader: DataflowReader, node: Node) -> None:
    graph, builder, x, y = reader.graph, reader.builder, node.inputs[0], node.output
    centred, levels = quantisers.of_weights(graph, node)
    value, given = reader.value(x).linear(), (centred, levels.scale, levels.zero)
    if node.op == "Conv":
        arrays = [settings.convolution(graph, node, v)[0] for v in given]
        draft = builder.conv(x, y, arrays[0], settings.convolution(graph, node, centred)[1])
    elif node.op == "ConvTranspose":
        arrays = [settings.by_filter(node, v) for v in given]
        window = settings.transposed_window(graph, node, centred.shape[2:])
        draft = builder.transposed_conv(x, y, arrays[0], window)
    else:
        arrays = [settings.by_unit(node, v) for v in given]
        draft = builder.dense(x, y, arrays[0])
    value = reader.as_read(x, value, draft)
    weights, filters = draft.arrays["weights"], draft.shape[0]
    scales, zeros = (
        _one_for_each_row(v, "its weights' scales are not per filter") for v in arrays[1:]
    )
    gains, offsets = (_met_by(draft, v) for v in (value.gain, value.offset))
    scales = scales * node.get("alpha", 1)
    gain = _one_for_each_row(gains, "it sums channels that have different scales") * scales
    offset = (weights * offsets).sum(axis=(1, 2, 3)) * scales
    is_padded = any(draft.table.get("padding", ())) and "pad_mode" not in draft.table
    is_padded = is_padded or draft.kind == "tconv"
    require(not (is_padded and offsets.any()), "it pads a map whose integers miss real zero")
    bias = np.zeros(filters, np.int64)
    if node.input(2):
        reals = builder.view(y).per_channel(_laid_out(reader, node)) * node.get("beta", 1)
        steps = quantisers.of_constant(graph, node.input(2))
        if steps and steps.scale.size == filters and _are_alike(steps.scale.ravel(), gain):
            bias = np.rint(reals / gain).astype(np.int64)
            type = (
                steps.type if steps.type.signed and not steps.zero.any() else NumberType(True, 32)
            )
            draft.arrays["bias"], draft.table["bias"] = bias.astype(type.dtype), {"type": str(type)}
        else:
            offset = offset + reals
    reach = int(abs(weights).sum(axis=(1, 2, 3)).max()) * value.reach + int(abs(bias).max())
    require(reach < WIDEST_SUM, "its sums are too wide; quantise its input")
    _store_weights(draft, levels.type, zeros)
    kernel = cache(lambda: graph.alone(node, (0, 1), ("alpha", "beta")))
    added = reader.spread(y, bias)
    reader.enter(
        y,
        Value(gain, offset, reach),
        lambda found: exact_sums(kernel(), found[x], centred, weights[0].size) + added,
    )


def _are_alike(a: Array, b: Array) -> bool:
    return np.allclose(a, b, _SAME_SCALE, 0)


def _laid_out(reader: DataflowReader, node: Node) -> Array:
    """A layer's bias, as it is broadcast over the output."""
    if node.op == "Gemm":
        return reader.graph.constant(node, 2)
    bias = settings.conv_bias(reader.graph, node)
    return bias.reshape(-1, *[1] * (len(reader.graph.dims[node.output]) - 2))


def _met_by(draft: Draft, by_channel: Array) -> Array:
    """A number for each channel of a layer's input, as each of its weights meets it."""
    if draft.kind == "fc":
        row = by_channel.repeat(prod(draft.inputs[0].shape[1:])).reshape(1, -1, 1, 1)
        return np.broadcast_to(row, draft.arrays["weights"].shape)
    groups = draft.table["groups"]
    return by_channel.reshape(groups, -1, 1, 1).repeat(draft.shape[0] // groups, axis=0)


def _store_weights(draft: Draft, type: NumberType, zeros: Array) -> None:
    weights = quantisers.stored(draft.arrays["weights"], type, zeros.reshape(-1, 1, 1, 1))
    draft.arrays["weights"], draft.table["weights"] = (
        weights.astype(type.dtype),
        {"type": str(type)},
    )
    if zeros.any():
        draft.table["weights"]["zero_point"] = zeros.tolist()


def sum_of_maps(reader: DataflowReader, node: Node) -> None:
    """Maps on different scales are first multiplied onto a common, finer one."""
    values = [reader.value(x).linear() for x in node.inputs]
    op = "subtract" if node.op == "Sub" else "add"
    draft = reader.builder.elementwise("add", {"op": op}, node.inputs, node.output)
    values = [
        with_channels(value, reader.spread(x, value.kinds), reader.builder.view(node.output))
        for x, value in zip(node.inputs, values, strict=True)
    ]
    signs = np.array([1, -1] if node.op == "Sub" else [1] * len(values))[:, None]
    gains = np.array([value.gain for value in values]) * signs
    places = _TERM_BITS - np.frexp(abs(gains).max(axis=0))[1]
    multipliers = np.rint(np.ldexp(gains, places)).astype(np.int64)
    common = np.maximum(np.gcd.reduce(multipliers), 1)
    multipliers, unit = multipliers // common, np.ldexp(common.astype(np.float64), -places)
    reach = sum(int(abs(m).max()) * v.reach for m, v in zip(multipliers, values, strict=True))
    require(reach < WIDEST_SUM, "its sums are too wide; quantise its inputs")
    if (multipliers * signs != 1).any():
        draft.table["terms"] = [{"multiplier": row.tolist()} for row in multipliers * signs]
    times = [reader.spread(node.output, row) for row in multipliers]
    reader.enter(
        node.output,
        Value(unit, (np.array([value.offset for value in values]) * signs).sum(axis=0), reach),
        lambda found: np.sum([found[x] * m for x, m in zip(node.inputs, times, strict=True)], 0),
    )
