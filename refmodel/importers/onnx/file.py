"""Reading an ONNX file, with its external data, and no file from outside its folder."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner
from onnx import ModelProto, TensorProto

from refmodel import limits
from refmodel.errors import InputError
from refmodel.importers.onnx.screening import require_sane_windows
from refmodel.importers.translation import MODEL_BYTES

_OLDEST_OPSET = 7  # that onnxruntime runs


def read_onnx(path: Path) -> ModelProto:
    model = ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
        is_model = bool(model.graph.node and model.graph.output and model.opset_import)
    except Exception:  # protobuf's backends raise different kinds
        is_model = False
    if not is_model or not all(isinstance(name, str) for name in _names(model)):
        raise InputError(
            "this is not a whole ONNX or TFLite model; export it as one, or copy it again"
        )
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if opsets and opsets[0] < _OLDEST_OPSET:
        raise InputError(
            f"its opset is {opsets[0]}, and onnxruntime starts at {_OLDEST_OPSET}; "
            "export it again, or raise it with onnx.version_converter"
        )
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except Exception as error:
            raise InputError(f"its functions are damaged ({error}); export it again") from None
    if model.graph.sparse_initializer:
        raise InputError("it has sparse weights; export it with dense ones")
    require_sane_windows(model)
    for tensor in _tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            _embed(tensor, path.parent)
    return model


def _names(model: ModelProto) -> Iterator[object]:
    """protobuf gives bytes for text that is not UTF-8."""
    graph = model.graph
    yield from (item.name for item in (*graph.input, *graph.output, *graph.initializer))
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in model.graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)


def _embed(tensor: TensorProto, folder: Path) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    place = f"tensor {tensor.name!r} is stored in {location!r}"
    try:
        path = (folder / location).resolve()
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", -1))
        is_file = path.is_file()
    except (ValueError, TypeError, OSError, RuntimeError):
        raise InputError(f"{place}, at no usable place; export the model again") from None
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"{place}, outside the model's folder; put the data beside the model")
    if not is_file:
        raise InputError(f"{place}, which is missing; copy it along with the model")
    size = path.stat().st_size
    length = size - offset if length < 0 else length
    if not 0 <= offset <= offset + length <= size:
        raise InputError(f"{place}, which ends too soon, at byte {size:,}; copy it again")
    limits.require(f"the size of {tensor.name!r}", length, MODEL_BYTES, "split the model")
    with path.open("rb") as stream:
        stream.seek(offset)
        tensor.raw_data = stream.read(length)
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]
