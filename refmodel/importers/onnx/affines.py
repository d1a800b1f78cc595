"""Nodes that multiply each channel by a constant and add another."""

from collections.abc import Callable

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.drafts import View, require
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import Node

Affine = tuple[Array, Array]
"""A gain and an offset for each channel."""

# For `x op c` and for `c op x`.
_WITH_CONSTANT: dict[tuple[str, int], Callable[[Array], Affine]] = {
    ("Add", 1): lambda c: (np.ones_like(c), c),
    ("Add", 0): lambda c: (np.ones_like(c), c),
    ("Sub", 1): lambda c: (np.ones_like(c), -c),
    ("Sub", 0): lambda c: (-np.ones_like(c), c),
    ("Mul", 1): lambda c: (c, np.zeros_like(c)),
    ("Mul", 0): lambda c: (c, np.zeros_like(c)),
    ("Div", 1): lambda c: (1 / c, np.zeros_like(c)),
}


def reals(values: Array) -> Array:
    require(values.dtype.kind == "f", f"it works on {values.dtype}, not on floats")
    require(np.isfinite(values).all(), "its constants are not all finite")
    return values.astype(np.float64)


def constant_at(graph: Graph, node: Node) -> int:
    """Which input of an Add, a Sub, a Mul or a Div is a constant; or -1."""
    return next((n for n, name in enumerate(node.inputs) if name in graph.constants), -1)


def is_affine(graph: Graph, node: Node) -> bool:
    return (node.op, constant_at(graph, node)) in _WITH_CONSTANT


def of_elements(graph: Graph, node: Node) -> Affine:
    """Of an arithmetic node, in the shape of its constant."""
    at = constant_at(graph, node)
    constant = reals(graph.constant(node, at))
    require(node.op != "Div" or constant.all(), "it divides by zero")
    return _WITH_CONSTANT[node.op, at](constant)


def of_arithmetic(graph: Graph, node: Node, view: View) -> Affine:
    gain, offset = of_elements(graph, node)
    return view.per_channel(gain), view.per_channel(offset)


def statistics(graph: Graph, node: Node, view: View) -> list[Array]:
    """A batch norm's scale, bias, mean and variance, for each channel of the layer before it."""
    is_training = node.get("training_mode") or any(node.proto.output[1:])
    require(not is_training, "it is in training mode; export after eval()")
    require(node.get("spatial", 1), "spatial = 0 is not supported")
    along_channels = (-1, *[1] * (view.index.ndim - 1))
    return [view.per_channel(graph.constant(node, n).reshape(along_channels)) for n in range(1, 5)]


def of_batch_norm(graph: Graph, node: Node, view: View) -> Affine:
    gamma, beta, mean, variance = statistics(graph, node, view)
    with np.errstate(all="ignore"):
        gain = gamma / np.sqrt(variance + node.get("epsilon", 1e-5))
        affine = gain, beta - mean * gain
    require(np.isfinite(affine).all(), "its variance is not positive")
    return affine
