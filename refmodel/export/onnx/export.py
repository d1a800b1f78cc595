"""A network as one ONNX model: int64 stored integers in, and one output for each layer."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from refmodel import sealed
from refmodel.errors import InputError
from refmodel.export.onnx import protos
from refmodel.export.onnx.graph import INT64, Graph, NotExpressibleError, Value
from refmodel.export.onnx.nodes import emit
from refmodel.export.onnx.protos import pb
from refmodel.layers.base import Layer
from refmodel.network import Network

_OPSET, _IR_VERSION = 17, 8
_LARGEST_MODEL = (1 << 31) - (1 << 24)  # protobuf's limit, less room for the nodes


@dataclass(frozen=True)
class Export:
    model: bytes | None
    """None if no layer can be expressed."""
    not_expressible: dict[str, str]
    """The reason, for each layer that is left out."""


def export(network: Network) -> Export:
    graph, values, outputs, left_out = Graph(), dict[str, Value](), [], {}
    size = 0
    for layer in network.layers:
        graph.scope, known = layer.name, dict(values)
        nodes, constants = graph.nodes, len(graph.constants)
        graph.nodes = []
        try:
            for name in layer.wiring.values():
                if name not in known:
                    known[name] = Value(graph, name, INT64, network.held_by(name)).narrowed()
            known[layer.name] = _layer(graph, layer, known)
            added = sum(constant.ByteSize() for constant in graph.constants[constants:])
            if size + added > _LARGEST_MODEL:
                raise NotExpressibleError("its weights take the model past ONNX's 2 GiB")
        except NotExpressibleError as reason:
            left_out[layer.name] = str(reason)
            del graph.constants[constants:]
        else:
            nodes += graph.nodes
            values, size = known, size + added
            outputs.append(layer.name)
        graph.nodes = nodes
    if not outputs:
        return Export(None, left_out)
    # The network's inputs, and any outputs of left-out layers that the graph reads.
    inputs = [name for name in values if name not in outputs]
    body = pb.GraphProto(
        name=network.name,
        node=graph.nodes,
        initializer=graph.constants,
        input=[_port(network, name) for name in inputs],
        output=[_port(network, name) for name in outputs],
    )
    model = pb.ModelProto(ir_version=_IR_VERSION, producer_name="refmodel", graph=body)
    model.opset_import.add(domain="", version=_OPSET)
    return Export(model.SerializeToString(), left_out)


def export_onnx(network: Network, out: str | PathLike[str], *, force: bool = False) -> None:
    """Write the whole network's graph to a file."""
    exported = export(network)
    for layer, reason in exported.not_expressible.items():
        raise InputError(
            f"{layer} is not expressible in ONNX: {reason}; narrow its operands or its "
            "accumulator, or export other layers with --layer"
        )
    assert exported.model
    sealed.ONNX.write(Path(out), exported.model, force)


def _layer(graph: Graph, layer: Layer[Any], known: dict[str, Value]) -> Value:
    graph.arguments = {own: known[name] for own, name in layer.wiring.items()}
    for node in layer.datapath:
        result = graph.arguments[node.name] = emit(graph, node)
    cast = protos.node("Cast", [result.name], layer.name, to=protos.element_type(INT64))
    graph.nodes.append(cast)
    return result.within(layer.output.type.range).narrowed()


def _port(network: Network, name: str) -> pb.ValueInfoProto:
    """ONNX's operators take one set of weights, so a graph that is given them runs one case."""
    cases = 1 if network.varying else "cases"
    if tensor := network.varying.get(name):
        return protos.port(name, INT64, [cases, *tensor.values.shape], f"stored {tensor.type}")
    spec = network.specs[name]
    return protos.port(name, INT64, [cases, *spec.shape], f"stored {spec}")
