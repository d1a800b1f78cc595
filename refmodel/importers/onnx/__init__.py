"""ONNX models.

To add an operator, give it a handler in `float_operators.HANDLERS`, and one in
`quantised_operators.HANDLERS` for its QDQ and QOperator forms. QONNX and QCDQ have
`dataflow.operators.HANDLERS`.
"""

from contextlib import suppress
from pathlib import Path

from onnx import ModelProto, helper

from refmodel.errors import InputError
from refmodel.importers.onnx import float_operators, functions, qonnx, quantised_operators
from refmodel.importers.onnx.cutting import chosen_part
from refmodel.importers.onnx.dataflow import operators as dataflow_operators
from refmodel.importers.onnx.dataflow.reader import DataflowReader, first_quantiser
from refmodel.importers.onnx.file import read_onnx
from refmodel.importers.onnx.float_model import FloatReader
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.grids import states_grid
from refmodel.importers.onnx.node import RESHAPES, Node
from refmodel.importers.onnx.quantised_reader import QuantisedReader
from refmodel.importers.options import Options
from refmodel.importers.refusal import Refusal
from refmodel.importers.walker import NO_LAYER

__all__ = ["KNOWN_OPERATORS", "read"]

KNOWN_OPERATORS = {
    *float_operators.HANDLERS,
    *quantised_operators.HANDLERS,
    *dataflow_operators.HANDLERS,
}


def read(path: Path, options: Options) -> FloatReader | QuantisedReader | DataflowReader:
    model = chosen_part(read_onnx(path), options.starts, options.ends)
    options.refuse(["runtime"], "an ONNX model follows onnxruntime")
    graph = Graph(model, KNOWN_OPERATORS, options.input_shape, options.keep_softmax)
    if not graph.flow.inputs:
        raise InputError(NO_LAYER)
    if _is_dataflow(graph):
        return _dataflow(model, graph, options)
    if not any(states_grid(node) for node in graph.flow.steps):
        if _invert_divisors(model, graph):
            graph = Graph(model, KNOWN_OPERATORS, options.input_shape, options.keep_softmax)
        return FloatReader(graph, options)
    try:
        reader = QuantisedReader(graph, quantised_operators.HANDLERS)
    except Refusal as refusal:
        # Training leaves batch norms and a last layer in float, which only thresholds can take.
        if any(node.op == "BatchNormalization" for node in graph.flow.steps):
            with suppress(InputError):
                return _dataflow(model, graph, options)
        raise refusal from None
    return reader


def _invert_divisors(model: ModelProto, graph: Graph) -> bool:
    """Turns each division of one map by another into a product. Says whether there was any."""
    divisions = {
        node.output
        for node in graph.flow.steps
        if node.op == "Div"
        and len(graph.flow.maps_of(node)) == 2
        and not functions.is_function(graph, node, lambda _: True)
    }
    protos = []
    for proto in model.graph.node if divisions else ():
        if divisions.intersection(proto.output):
            inverse = f"{proto.output[0]} (reciprocal)"
            protos.append(helper.make_node("Reciprocal", [proto.input[1]], [inverse]))
            protos.append(
                helper.make_node("Mul", [proto.input[0], inverse], proto.output, proto.name)
            )
        else:
            protos.append(proto)
    if divisions:
        del model.graph.node[:]
        model.graph.node.extend(protos)
    return bool(divisions)


def _is_dataflow(graph: Graph) -> bool:
    """QONNX has operators of its own. QCDQ gives its weights their width by a Clip."""

    def is_marked(node: Node) -> bool:
        is_weights = node.output in graph.constants and graph.dtypes[node.output].kind in "iu"
        return node.op in qonnx.OPERATORS or (node.op == "Clip" and is_weights)

    dequantised = (n.input(0) for n in graph.producers.values() if n.op == "DequantizeLinear")
    suspects = [graph.producers[x] for x in dequantised if x in graph.producers]
    suspects += [node for node in graph.producers.values() if node.op in qonnx.OPERATORS]
    return any(is_marked(node) for node in suspects if node.output in graph.dims)


def _dataflow(model: ModelProto, graph: Graph, options: Options) -> DataflowReader:
    """Without --scale, arithmetic in front of an input's quantiser is left off."""
    starts, notes = [], []
    for x in graph.flow.inputs:
        quantiser, path = first_quantiser(graph, x)
        steps = [node.op for node in path if node.op not in (*RESHAPES, "Transpose")]
        if quantiser and quantiser.op != "MultiThreshold" and steps and not options.preprocesses:
            starts.append(quantiser.inputs[0])
            notes.append(
                f"Left off the leading {' and '.join(steps)}, so the input is {starts[-1]!r}. "
                "For 8-bit pixels as the input, add --scale, such as --scale 1/255."
            )
    if starts:
        graph = Graph(chosen_part(model, starts, ()), KNOWN_OPERATORS, None, options.keep_softmax)
        graph.notes += notes
    return DataflowReader(graph, options, dataflow_operators.HANDLERS)
