"""Operators that only pick and place the values of one map. They are alike in every number type."""

from collections.abc import Callable
from math import prod

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.builder import Builder
from refmodel.importers.drafts import Table, require
from refmodel.importers.onnx import settings
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import Node
from refmodel.importers.quantised import FLOAT_INTEGERS

RESIZES = ("Resize", "Upsample")

_COORDINATES_STATED = 11  # the opset
_POSITION_BITS = 12  # so that a weight's error moves an 8-bit result by under 1/16 of a step
_NEAREST = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


def is_move(node: Node) -> bool:
    return node.op in HANDLERS and (
        node.op not in RESIZES or node.get("mode", "nearest") == "nearest"
    )


def _slice(builder: Builder, graph: Graph, node: Node) -> None:
    x, kept = node.inputs[0], {}
    starts, ends = graph.setting(node, "starts", 1, None), graph.setting(node, "ends", 2, None)
    axes = graph.setting(node, "axes", 3, range(len(starts)))
    steps = graph.constant(node, 4, [1] * len(starts))
    dims = graph.dims[x]
    for start, end, axis, step in zip(
        *(v.tolist() for v in (starts, ends, axes, steps)), strict=True
    ):
        # Going down, ONNX starts at the first element where Python would keep nothing.
        kept[axis % len(dims)] = range(dims[axis])[max(start, -dims[axis]) : end : step]
    builder.slice(x, node.output, kept)


def _split(builder: Builder, graph: Graph, node: Node) -> None:
    x, parts, start = node.inputs[0], node.proto.output, 0
    axis = node.get("axis", 0) % len(graph.dims[x])
    whole = graph.dims[x][axis]
    even = -(-whole // len(parts))
    sizes = graph.setting(node, "split", 1, [even] * len(parts))
    for y, size in zip(parts, sizes.tolist(), strict=True):
        if y in graph.dims:
            builder.slice(x, y, {axis: range(whole)[start : start + size]})
        start += size


def _gather(builder: Builder, graph: Graph, node: Node) -> None:
    x = node.inputs[0]
    axis = node.get("axis", 0) % len(graph.dims[x])
    indices = (graph.constant(node, 1).ravel() % graph.dims[x][axis]).tolist()
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    kept = range(indices[0], indices[-1] + step, step or 1)
    require(list(kept) == indices, "its indices are not evenly spaced")
    builder.slice(x, node.output, {axis: kept})


def _depth_to_space(builder: Builder, graph: Graph, node: Node) -> None:
    x, size = node.inputs[0], node.get("blocksize")
    channels, (rows, columns) = graph.dims[node.output][1], graph.dims[x][2:]
    if node.get("mode", "DCR") == "DCR":
        builder.rearrange(x, node.output, (size, size, channels, rows, columns), (2, 3, 0, 4, 1))
    else:
        builder.rearrange(x, node.output, (channels, size, size, rows, columns), (0, 3, 1, 4, 2))


def _space_to_depth(builder: Builder, graph: Graph, node: Node) -> None:
    x, size = node.inputs[0], node.get("blocksize")
    channels, (rows, columns) = graph.dims[x][1], graph.dims[node.output][2:]
    axes = (2, 4, 0, 1, 3) if node.get("mode", "DCR") == "DCR" else (0, 2, 4, 1, 3)
    builder.rearrange(x, node.output, (channels, rows, size, columns, size), axes)


def resize_table(graph: Graph, node: Node) -> Table:
    """The keys of a `resize` layer."""
    mode, rank = node.get("mode", "nearest"), len(graph.dims[node.output])
    require(mode in ("nearest", "linear", "bilinear"), f"{mode} resizing is not supported")
    require(rank in (3, 4), "only 1-D and 2-D maps are supported")
    is_old = graph.opset < _COORDINATES_STATED
    coordinates = node.get(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    require(coordinates != "tf_crop_and_resize", "tf_crop_and_resize is not supported")
    is_stretched = node.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    require(is_stretched, "keep_aspect_ratio_policy is not supported; give the sizes")
    table: Table = {"coordinates": coordinates, "arithmetic": "onnxruntime"}

    before, after = (
        np.array(graph.dims[name], np.float32) for name in (node.inputs[0], node.output)
    )
    scales = np.array(after / before)
    given = graph.setting(node, "scales", 1 if is_old else 2, [])
    if given.size:
        scales[node.get("axes", slice(None))] = given
    require((scales[:2] == 1).all(), "it resizes the batch or the channels")
    if (scales != after / before).any():
        table["scale"] = settings.as_pair(scales[2:].tolist())
    shrinks = scales[2:] < 1
    if mode != "nearest":
        require(not (node.get("antialias") and shrinks.any()), "antialias is not supported")
        return table | {
            "mode": "bilinear",
            "position_bits": _POSITION_BITS,
            "position_rounding": "half_up",
        }
    rounding = _NEAREST.get(node.get("nearest_mode", "round_prefer_floor"))
    if is_old:
        require(not (shrinks.any() and (scales > 1).any()), "it both shrinks and grows")
        rounding = "ceil" if shrinks.any() else "floor"
    require(rounding, "its nearest_mode is unknown")
    return table | {"mode": "nearest", "position_rounding": rounding}


def _resize(builder: Builder, graph: Graph, node: Node) -> None:
    builder.resize(node.inputs[0], node.output, resize_table(graph, node))


HANDLERS: dict[str, Callable[[Builder, Graph, Node], None]] = {
    **dict.fromkeys(RESIZES, _resize),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}


def addresses(graph: Graph, node: Node) -> dict[str, Array]:
    """For each output: from where in the flat input onnxruntime takes each of its elements."""
    dims, found = graph.dims[node.inputs[0]], {}
    high, low = np.divmod(np.arange(prod(dims)).reshape(dims), FLOAT_INTEGERS)
    for y in graph.dims.keys() & node.writes:
        run = graph.alone(node, (0,), output=y)
        found[y] = run(high).astype(np.int64) * FLOAT_INTEGERS + run(low).astype(np.int64)
    return found
