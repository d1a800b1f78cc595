"""--from and --to, for an ONNX model."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper, shape_inference

from refmodel.errors import InputError
from refmodel.importers.flow import Flow, leading_to, unknown_tensor
from refmodel.importers.onnx.graph import Graph, data_ports
from refmodel.importers.onnx.node import Node


def chosen_part(model: ModelProto, starts: Sequence[str], ends: Sequence[str]) -> ModelProto:
    """A cut beside a QuantizeLinear or a DequantizeLinear moves to its integers."""
    if not starts and not ends:
        return model
    nodes = [Node.of(proto) for proto in model.graph.node]
    ports = {port.name: port for port in data_ports(model)}
    whole = Flow(nodes, list(ports), [port.name for port in model.graph.output])
    starts = [_before_dequantising(whole, _find(whole, "--from", name)) for name in starts]
    ends = [_after_quantising(whole, _find(whole, "--to", name)) for name in ends]
    part = whole.cut(starts, list(dict.fromkeys(ends or whole.outputs)))

    # A Reshape may take its sizes from a tensor that is cut off. Zeros then stand in for that.
    at_hand = {"", *part.inputs, *part.producers, *(t.name for t in model.graph.initializer)}
    measured = sorted({name for node in part.steps for name in node.inputs} - at_hand)
    ports |= _described(model, whole, [x for x in (*part.inputs, *measured) if x not in ports])
    cut = _with_ports(model, part.steps, [ports[x] for x in part.inputs], part.outputs)
    cut.graph.initializer.extend(_zeros(ports[name]) for name in measured)
    return cut


def _find(flow: Flow[Node], option: str, name: str) -> str:
    """A node's name, which viewers show first, stands for its output."""
    if name in flow.producers or name in flow.inputs or flow.readers[name]:
        return name
    for node in flow.steps:
        if name and node.proto.name == name:
            return node.output
    raise unknown_tensor(option, name, flow.producers)


def _before_dequantising(flow: Flow[Node], tensor: str) -> str:
    node = flow.producers.get(tensor)
    return node.input(0) if node and node.op == "DequantizeLinear" else tensor


def _after_quantising(flow: Flow[Node], tensor: str) -> str:
    """Only where the part is quantised already: a float head stays a float model."""
    readers = flow.readers[tensor]
    if readers and all(node.op == "QuantizeLinear" for node in readers):
        before = leading_to(flow.steps, [tensor])
        if any(node.op == "DequantizeLinear" for node in before):
            return readers[0].output
    return tensor


def _with_ports(
    model: ModelProto, nodes: Sequence[Node], inputs: Sequence[ValueInfoProto], ends: Sequence[str]
) -> ModelProto:
    outputs = [ValueInfoProto(name=name) for name in ends]
    protos = [node.proto for node in nodes]
    graph = helper.make_graph(protos, "part", inputs, outputs, model.graph.initializer)
    return ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=graph)


def _described(
    model: ModelProto, whole: Flow[Node], tensors: Sequence[str]
) -> dict[str, ValueInfoProto]:
    """Their types and shapes: from a run of what comes before them, or else as far as inferred."""
    if not tensors:
        return {}
    with suppress(InputError, KeyError):  # a sequence or a map has no shape
        closed = [node for node in whole.steps if node.is_closed]
        head = Graph(_with_ports(model, closed, data_ports(model), tensors), (), keeps_softmax=True)
        return {
            name: helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(head.dtypes[name]), head.dims[name]
            )
            for name in tensors
        }
    with suppress(Exception):  # inference raises several kinds, and is only a help
        model = shape_inference.infer_shapes(model)
    known = {port.name: port for port in (*model.graph.value_info, *model.graph.output)}
    return {
        name: known[name]
        if name in known and known[name].type.tensor_type.elem_type
        else helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for name in tensors
    }


def _zeros(port: ValueInfoProto) -> TensorProto:
    declared = port.type.tensor_type
    dims = [dim.dim_value for dim in declared.shape.dim]
    if not declared.HasField("shape") or 0 in dims[1:]:
        raise InputError(
            f"the part needs the shape of {port.name!r}, which is cut off and is not known; "
            "export the model with fixed sizes"
        )
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
    return numpy_helper.from_array(np.zeros([max(n, 1) for n in dims], dtype), port.name)
