"""Nodes that work on each element by itself, so that a run of them can become one table."""

from collections.abc import Callable
from functools import partial

from refmodel.importers.drafts import Unsupported
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import CONVERSIONS, Node

FUNCTIONS = (
    *("Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Swish", "Mish", "Gelu", "Erf"),
    *("LeakyRelu", "PRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Softplus", "Softsign"),
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Shrink", "Reciprocal"),
    *("Exp", "Log", "Sqrt", "Sin", "Cos", "Atan"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max"),
)
"""Float operators. Those with two operands count if one is a number, or both come from one map."""

_POINTWISE = (
    *(*FUNCTIONS, *CONVERSIONS, "Relu", "Clip", "Identity"),
    *("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAdd", "QLinearMul"),
)


def is_pointwise(graph: Graph, node: Node) -> bool:
    def suits(name: str) -> bool:
        if name in graph.constants:
            return graph.constants[name].size == 1
        return graph.dims.get(name) == graph.dims.get(node.output)

    return node.op in _POINTWISE and all(map(suits, node.reads))


def is_function(graph: Graph, node: Node, is_held: Callable[[str], bool]) -> bool:
    return graph.flow.root_of(node, partial(is_pointwise, graph), is_held) is not None


def root_of(graph: Graph, node: Node, is_held: Callable[[str], bool]) -> tuple[str, list[Node]]:
    """The map of which a node is a function, and the nodes from there."""
    found = graph.flow.root_of(node, partial(is_pointwise, graph), is_held)
    if found:
        return found
    if len(graph.flow.maps_of(node)) > 1:
        raise Unsupported("it takes two different feature maps")
    raise Unsupported("its constant is not one value for the whole map")
