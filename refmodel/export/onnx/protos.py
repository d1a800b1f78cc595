"""ONNX's protobuf messages.

Importing the `onnx` package takes longer than all the rest of the main job, and writing a graph
needs only its generated message classes. So that one module is run by itself, and is left out of
`sys.modules`: a later `import onnx` must load it in the usual way, or the package would lack it.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf.internal import api_implementation

from refmodel.fixed import Array

__all__ = ["element_type", "node", "pb", "port", "tensor"]


def _messages() -> Any:
    name = "onnx.onnx_ml_pb2"
    # Only protobuf's usual backend, upb, gives the same classes when a module is run twice.
    if "onnx" in sys.modules or api_implementation.Type() != "upb":
        return import_module(name)
    package = find_spec("onnx")
    spec = PathFinder.find_spec(name, package.submodule_search_locations if package else [])
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as pb
else:
    pb = _messages()

_ELEMENT_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}


def element_type(dtype: Any) -> int:
    name = np.dtype(dtype).name
    return int(getattr(pb.TensorProto, _ELEMENT_TYPES.get(name, name.upper())))


def tensor(name: str, values: Array) -> pb.TensorProto:
    data = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    return pb.TensorProto(
        name=name, dims=values.shape, data_type=element_type(values.dtype), raw_data=data
    )


def node(op: str, inputs: Sequence[str], output: str, **attributes: Any) -> pb.NodeProto:
    """An attribute is an integer, several integers, text or a graph."""
    made = pb.NodeProto(op_type=op, input=inputs, output=[output])
    kinds = pb.AttributeProto
    for name, value in attributes.items():
        if isinstance(value, int):
            made.attribute.add(name=name, type=kinds.INT, i=value)
        elif isinstance(value, str):
            made.attribute.add(name=name, type=kinds.STRING, s=value.encode())
        elif isinstance(value, pb.GraphProto):
            made.attribute.add(name=name, type=kinds.GRAPH, g=value)
        else:
            made.attribute.add(name=name, type=kinds.INTS, ints=value)
    return made


def port(
    name: str, dtype: Any, shape: Sequence[int | str] = (), note: str = ""
) -> pb.ValueInfoProto:
    """An input or output of a graph. Without a shape, it may have any."""
    made = pb.ValueInfoProto(name=name, doc_string=note)
    made.type.tensor_type.elem_type = element_type(dtype)
    for size in shape:
        key = "dim_param" if isinstance(size, str) else "dim_value"
        made.type.tensor_type.shape.dim.add(**{key: size})
    return made
