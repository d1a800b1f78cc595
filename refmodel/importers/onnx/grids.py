"""The scales and zero points that the nodes of a quantised ONNX model state."""

import numpy as np

from refmodel.importers.drafts import Unsupported, require
from refmodel.importers.onnx import moves
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import CONVERSIONS, RESHAPES, Node
from refmodel.importers.quantised import Grid

NO_GRID = "its values are used as floats, or on several scales; quantise them on one"

_KEEPS_GRID = (
    *(*RESHAPES, "Cast", "Dropout", "Transpose", "Pad", "Relu", "Clip"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "Concat"),
)
"""These commute with rounding, so a QuantizeLinear after them can move in front of them."""


def is_integer_operator(node: Node) -> bool:
    """Such a node has a scale and a zero point after each operand, and then the output's."""
    return node.op.startswith("QLinear") or node.op == "QGemm"


def states_grid(node: Node) -> bool:
    return node.op in CONVERSIONS or is_integer_operator(node)


def keeps_grid(node: Node) -> bool:
    return node.op in _KEEPS_GRID or moves.is_move(node)


def dequantiser(graph: Graph, tensor: str) -> Node | None:
    """The DequantizeLinear behind a constant."""
    node = graph.producers.get(tensor)
    while node and node.op == "Identity":
        node = graph.producers.get(node.input(0))
    return node if node and node.op == "DequantizeLinear" else None


def grid_at(graph: Graph, node: Node, position: int, tensor: str) -> Grid:
    """The grid of `tensor`, whose scale and zero point are at `position` among the inputs."""
    require(node.input(position), NO_GRID)
    scale, zero_point = graph.constant(node, position), graph.constant(node, position + 1, 0)
    require(tensor in graph.dtypes, "it works on integers of fewer than 8 bits")
    dtype = graph.dtypes[tensor]
    require(dtype in (np.int8, np.uint8), f"it works on {dtype}, not on 8-bit integers")
    return Grid.of(dtype, scale, zero_point)


def only_grid(graph: Graph, tensor: str) -> Grid | None:
    """The grid on which all later nodes take a tensor, if they agree on one."""
    grids, seen, open_ = set[Grid](), {tensor}, [tensor]
    while open_:
        name = open_.pop()
        if name in graph.flow.outputs:
            return None
        for node in graph.flow.readers[name]:
            if keeps_grid(node) or (node.op in moves.RESIZES and graph.dtypes[name].kind != "f"):
                open_ += [y for y in node.writes if y not in seen]
                seen.update(node.writes)
            elif states_grid(node):
                integers = node.output if node.op == "QuantizeLinear" else name
                grids.add(grid_at(graph, node, node.inputs.index(name) + 1, integers))
            else:
                return None
    return grids.pop() if len(grids) == 1 else None


def target_grid(graph: Graph, tensor: str) -> Grid:
    grid = only_grid(graph, tensor)
    if grid is None:
        raise Unsupported(NO_GRID)
    return grid
