"""ONNX models.

To add an operator, give it a handler in `float_operators.HANDLERS`, and one in
`quantised_operators.HANDLERS` for its QDQ and QOperator forms.
"""

from pathlib import Path

from refmodel.errors import InputError
from refmodel.importers.builder import NO_LAYER
from refmodel.importers.onnx import float_operators, quantised_operators
from refmodel.importers.onnx.cutting import chosen_part
from refmodel.importers.onnx.file import read_onnx
from refmodel.importers.onnx.float_model import FloatReader
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.grids import states_grid
from refmodel.importers.onnx.quantised_reader import QuantisedReader
from refmodel.importers.options import Options

__all__ = ["read"]


def read(path: Path, options: Options) -> FloatReader | QuantisedReader:
    model = chosen_part(read_onnx(path), options.starts, options.ends)
    options.refuse(["runtime"], "an ONNX model follows onnxruntime")
    known = {*float_operators.HANDLERS, *quantised_operators.HANDLERS}
    graph = Graph(model, known, options.input_shape)
    if not graph.flow.inputs:
        raise InputError(NO_LAYER)
    if any(states_grid(node) for node in graph.flow.steps):
        return QuantisedReader(graph, quantised_operators.HANDLERS)
    return FloatReader(graph, options)
