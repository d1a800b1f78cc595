"""How the inputs of an ONNX model lie over the network's maps."""

from math import prod

from refmodel.importers.drafts import CHW, HWC, Dims, Shape, map_shape
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import CONVERSIONS, RESHAPES, Node

_TO_CHANNELS_FIRST = {2: [0, 2, 1], 3: [0, 3, 1, 2]}  # by the number of axes in a case
_BEFORE_FIRST_LAYER = (
    *RESHAPES,
    *CONVERSIONS,
    "Transpose",
    "Cast",
    "Pad",
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Quant",
    "BipolarQuant",
    "MultiThreshold",
    "Clip",
)


def input_map(graph: Graph, tensor: str) -> tuple[Shape, Dims]:
    """An input as the first layer sees it, which may be after a Transpose or a Reshape."""
    path = _first_readers(graph, tensor)
    window = next(filter(_has_channels, path), None)
    is_1d = window is not None and len(graph.dims[window.inputs[0]]) == 3
    dims, layout = graph.dims[tensor][1:], CHW
    for node in path:
        if node.op not in _BEFORE_FIRST_LAYER:
            break
        if node.op == "Transpose":
            if node.get("perm") == _TO_CHANNELS_FIRST[2 if is_1d else 3]:
                layout = HWC if len(dims) == (2 if is_1d else 3) else CHW
            break
        after = graph.dims[node.output][1:]
        if len(after) == (2 if is_1d else 3) and prod(after) == prod(dims):
            dims = after
    if len(dims) == 2 and not is_1d:
        return (1, dims[0], dims[1]), CHW
    return map_shape(dims, layout), layout


def _has_channels(node: Node) -> bool:
    return any(part in node.op for part in ("Conv", "Pool", "BatchNormalization"))


def _first_readers(graph: Graph, tensor: str) -> list[Node]:
    """One way from a tensor towards the outputs, as far as the first dense layer."""
    path = []
    while graph.flow.readers[tensor]:
        node = graph.flow.readers[tensor][0]
        if node.output not in graph.dims or node.op.endswith(("Gemm", "MatMul")):
            break
        path.append(node)
        tensor = node.output
    return path
