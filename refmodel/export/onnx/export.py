"""A network as one ONNX model: int64 stored integers in, and one output for each layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from refmodel import sealed
from refmodel.errors import InputError
from refmodel.export.onnx import protos
from refmodel.export.onnx.graph import INT64, Graph, NotExpressibleError, Value
from refmodel.export.onnx.nodes import emit, emit_partials
from refmodel.export.onnx.protos import pb
from refmodel.layers.base import Layer
from refmodel.network import Network
from refmodel.network.partials import Partials

_OPSET, _IR_VERSION = 17, 8
_LARGEST_MODEL = (1 << 31) - (1 << 24)  # protobuf's limit, less room for the nodes


@dataclass(frozen=True)
class Export:
    model: bytes | None
    """None if no layer can be expressed."""
    not_expressible: dict[str, str]
    """The reason, for each layer that is left out."""


def export(network: Network, partials: Sequence[Partials] = ()) -> Export:
    """Any `partials` are further outputs."""
    graph, values, outputs, left_out = Graph(), dict[str, Value](), [], {}
    size = 0
    for part in list[Layer[Any] | Partials]((*network.layers, *partials)):
        layer = part.layer if isinstance(part, Partials) else part
        graph.scope, known = part.name, dict(values)
        nodes, constants = graph.nodes, len(graph.constants)
        graph.nodes = []
        try:
            for name in layer.wiring.values():
                if name not in known:
                    known[name] = Value(graph, name, INT64, network.held_by(name)).narrowed()
            graph.arguments = {own: known[name] for own, name in layer.wiring.items()}
            known[part.name] = _output(graph, part)
            added = sum(constant.ByteSize() for constant in graph.constants[constants:])
            if size + added > _LARGEST_MODEL:
                raise NotExpressibleError("its weights take the model past ONNX's 2 GiB")
        except NotExpressibleError as reason:
            left_out[part.name] = str(reason)
            del graph.constants[constants:]
        else:
            nodes += graph.nodes
            values, size = known, size + added
            outputs.append(part.name)
        graph.nodes = nodes
    if not outputs:
        return Export(None, left_out)
    # The network's inputs, and any outputs of left-out layers that the graph reads.
    inputs = [name for name in values if name not in outputs]
    body = pb.GraphProto(
        name=network.name,
        node=graph.nodes,
        initializer=graph.constants,
        input=[_port(network, partials, name) for name in inputs],
        output=[_port(network, partials, name) for name in outputs],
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


def _output(graph: Graph, part: Layer[Any] | Partials) -> Value:
    if isinstance(part, Partials):
        result = emit_partials(graph, part.layer.datapath[0], part.loops)
    else:
        for node in part.datapath:
            result = graph.arguments[node.name] = emit(graph, node)
    cast = protos.node("Cast", [result.name], part.name, to=protos.element_type(INT64))
    graph.nodes.append(cast)
    if isinstance(part, Partials):
        return result
    return result.within(part.output.type.range).narrowed()


def _port(network: Network, partials: Sequence[Partials], name: str) -> pb.ValueInfoProto:
    """ONNX's operators take one set of weights, so a graph that is given them runs one case."""
    cases = 1 if network.varying else "cases"
    if tensor := network.varying.get(name):
        return protos.port(name, INT64, [cases, *tensor.values.shape], f"stored {tensor.type}")
    if sums := next((each for each in partials if each.name == name), None):
        return protos.port(name, INT64, [cases, *sums.shape], f"stored {sums.spec.type}")
    spec = network.specs[name]
    return protos.port(name, INT64, [cases, *spec.shape], f"stored {spec}")
