"""What onnxruntime makes of a quantised model as it is, and not as the import fuses it."""

from collections.abc import Mapping, Sequence

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.drafts import View
from refmodel.importers.onnx import runtime
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.grids import is_integer_operator, keeps_grid
from refmodel.importers.onnx.node import CONVERSIONS, Node
from refmodel.importers.quantised import Grid
from refmodel.importers.translation import Runner, Tensors

_FLOAT_INSIDE = ("QLinearSoftmax", "Resize", "Upsample")  # even between integers


def computes_in_float(graph: Graph, node: Node) -> bool:
    """As it is written. Moving, comparing and converting values is not counted."""
    if keeps_grid(node) or node.op in CONVERSIONS:
        return False
    return node.op in _FLOAT_INSIDE or graph.dtypes[node.output].kind == "f"


def nodes_in_float(graph: Graph) -> set[Node]:
    """Those that a default session on this machine does not fuse into an integer kernel."""
    nodes = {node.output: node for node in graph.flow.steps if computes_in_float(graph, node)}
    if not nodes:
        return set()
    model = graph.part(graph.flow.outputs)
    for proto in model.graph.node:
        proto.name = proto.output[0]  # a fused kernel takes over its node's name
    kernels = filter(is_integer_operator, runtime.optimised(model))
    fused = {node.proto.name for node in kernels if node.op not in _FLOAT_INSIDE}
    return {node for output, node in nodes.items() if output not in fused}


def as_written(graph: Graph, grids: Mapping[str, Grid], tensors: Sequence[str]) -> Runner:
    """With no fusing. It gives each of these tensors on its grid."""
    run = _on_stored_inputs(graph, grids, graph.runner(tensors))

    def stored(inputs: Tensors) -> Tensors:
        found = run(inputs)
        return {name: _stored(found[name], grids[name]) for name in tensors}

    return stored


def as_deployed(graph: Graph, grids: Mapping[str, Grid], views: Mapping[str, View]) -> Runner:
    """In a default session. `views` are of the outputs, each of which it gives as its layer's."""
    outputs = [y for y, view in views.items() if view.draft.kind != "input"]
    run = _on_stored_inputs(graph, grids, graph.runner(outputs, optimise=True))

    def stored(inputs: Tensors) -> Tensors:
        found = run(inputs)
        return {
            views[y].draft.tensor: views[y].as_draft_has(_stored(found[y], grids[y]))
            for y in outputs
        }

    return stored


def _on_stored_inputs(graph: Graph, grids: Mapping[str, Grid], run: Runner) -> Runner:
    def as_taken(name: str, x: Array) -> Array:
        if graph.dtypes[name].kind != "f":
            return x
        return (x.astype(np.float64) - grids[name].zero_point) * grids[name].scale

    return lambda inputs: run({name: as_taken(name, x) for name, x in inputs.items()})


def _stored(values: Array, grid: Grid) -> Array:
    """As QuantizeLinear would give them."""
    if values.dtype.kind == "f":
        with np.errstate(all="ignore"):
            values = np.nan_to_num(np.rint(values / np.float32(grid.scale))) + grid.zero_point
    return np.asarray(values.clip(*grid.type.range), grid.type.dtype)
