"""What must be refused before onnxruntime sees it, as that would abort, hang or fill the memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod

from onnx import ModelProto, helper, shape_inference

from refmodel import limits
from refmodel.errors import InputError
from refmodel.importers.onnx.node import Node
from refmodel.importers.refusal import Refusal

_WIDEST_WINDOW = 1 << 14
_LEAST = {"strides": 1, "dilations": 1, "kernel_shape": 1, "group": 1, "pads": -_WIDEST_WINDOW}
_LONGEST_SETTING = 64  # elements. Of a larger constant, only the shape can decide other shapes
_WEIGHTS_AT = {"Conv": 1, "ConvTranspose": 1, "QLinearConv": 3}
_FOR_EACH_AXIS = ("strides", "dilations")

Shapes = Mapping[str, tuple[int | None, ...]]
"""As far as they are known."""


def require_sane_windows(model: ModelProto) -> None:
    """A stride of 0, say."""
    reasons = {
        node: f"its {attribute.name} cannot be {value}"
        for node in map(Node.of, model.graph.node)
        for attribute in node.proto.attribute
        if attribute.name in _LEAST
        for value in ([attribute.i] if attribute.type == attribute.INT else attribute.ints)
        if not _LEAST[attribute.name] <= value <= _WIDEST_WINDOW
    }
    if reasons:
        raise Refusal(reasons)


def require_sane_shapes(model: ModelProto, inputs: Shapes) -> None:
    shapes = _inferred(model, inputs)
    for name, dims in shapes.items():
        if len(dims) > 1 and 0 in dims:  # an empty list is only a setting that is left out
            raise InputError(f"{name!r} is an empty tensor, {list(dims)}; check the input's shape")
        remedy = "use a smaller input or batch"
        limits.require(f"the size of {name!r}", _size(dims), limits.TENSOR_ELEMENTS, remedy)
    for node in map(Node.of, model.graph.node):
        for problem in _misfits(node, shapes):
            raise InputError(f"{node.label}: {problem}; export the model again")


def _inferred(model: ModelProto, inputs: Shapes) -> Shapes:
    """By ONNX's own rules, which stop at an operator that they do not know."""
    constants = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    ports = [
        helper.make_tensor_value_info(x.name, x.type.tensor_type.elem_type, inputs[x.name])
        for x in model.graph.input
    ]
    settings = []
    for each in model.graph.initializer:
        if prod(each.dims) <= _LONGEST_SETTING:
            settings.append(each)
        else:
            ports.append(helper.make_tensor_value_info(each.name, each.data_type, each.dims))
    graph = helper.make_graph(model.graph.node, "outline", ports, [], settings)
    outline = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=graph)
    with suppress(Exception):  # it raises several kinds, and onnxruntime will say what is wrong
        outline = shape_inference.infer_shapes(outline)
    found = {
        port.name: tuple(n.dim_value if n.HasField("dim_value") else None for n in tensor.shape.dim)
        for port in outline.graph.value_info
        if (tensor := port.type.tensor_type).HasField("shape")
    }
    return {**inputs, **constants, **found}


def _size(dims: Sequence[int | None]) -> int:
    """The least that it can be."""
    return prod(n for n in dims if n is not None)


def _misfits(node: Node, shapes: Shapes) -> Iterator[str]:
    """Lists that are too short, past whose end a kernel would read."""
    x = shapes.get(node.input(0))
    if node.op in ("Resize", "Upsample") and x and not node.get("axes"):
        scales = shapes.get(node.input(2 if len(node.inputs) > 2 else 1))
        if scales is not None and None not in scales and 0 < _size(scales) < len(x):
            yield f"it has {_size(scales)} scales for {len(x)} axes"
    weights = shapes.get(node.input(_WEIGHTS_AT[node.op])) if node.op in _WEIGHTS_AT else None
    if weights is not None:
        if len(weights) < 3:
            yield "its weights have no kernel"
        for attribute in node.proto.attribute:
            if attribute.name in _FOR_EACH_AXIS and 0 < len(attribute.ints) < len(weights) - 2:
                yield f"its {attribute.name} do not suit its weights"
