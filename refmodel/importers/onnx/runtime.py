"""Running some nodes of an ONNX graph in onnxruntime."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, OperatorSetIdProto, TensorProto, helper

from refmodel.errors import InputError
from refmodel.export.onnx import session
from refmodel.importers.onnx import qonnx
from refmodel.importers.onnx.node import DOMAINS, Node
from refmodel.importers.translation import LONGEST_REASON, Runner, Tensors

_NEWEST_IR = 10  # later versions add only number types, and older runtimes refuse them unread


@contextmanager
def in_onnxruntime() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its exceptions share no other base
        reason = " ".join(str(error).split(" : ")[-1].split())[:LONGEST_REASON]
        raise InputError(f"onnxruntime cannot run it ({reason}); export it again") from None


def version(opsets: Iterable[OperatorSetIdProto]) -> int:
    """Of ONNX's own operators."""
    return int(next((entry.version for entry in opsets if entry.domain in ("", "ai.onnx")), 0))


def model_of(
    nodes: Sequence[Node],
    constants: Iterable[TensorProto],
    inputs: Mapping[str, np.dtype[Any]],
    outputs: Iterable[str],
    opsets: Iterable[OperatorSetIdProto],
) -> ModelProto:
    """Its inputs take any shape, and only the constants that it reads go in."""
    used = {name for node in nodes for name in node.inputs}
    known = [entry for entry in opsets if entry.domain in DOMAINS]
    with in_onnxruntime():
        graph = helper.make_graph(
            [proto for node in nodes for proto in qonnx.written_out(node, version(known))],
            "source",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
                for name, dtype in inputs.items()
            ],
            [onnx.ValueInfoProto(name=y) for y in dict.fromkeys(outputs) if y not in inputs],
            [tensor for tensor in constants if tensor.name in used],
        )
        return helper.make_model(graph, opset_imports=known, ir_version=_NEWEST_IR)


def runner(model: ModelProto, optimise: bool = False) -> Runner:
    """It gives the inputs back, with the outputs."""
    names = [port.name for port in model.graph.output]
    dtypes = {
        port.name: helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        for port in model.graph.input
    }
    with in_onnxruntime():
        runtime = session(model.SerializeToString(), optimise)

    def run(inputs: Tensors) -> Tensors:
        with in_onnxruntime():
            feed = {name: np.ascontiguousarray(inputs[name], dtypes[name]) for name in dtypes}
            return feed | dict(zip(names, runtime.run(names, feed), strict=True))

    return run


def optimised(model: ModelProto) -> list[Node]:
    """The nodes that a default session runs, before it changes their memory layout."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with TemporaryDirectory() as scratch, in_onnxruntime():
        path = Path(scratch) / "optimised.onnx"
        options.optimized_model_filepath = str(path)
        content = model.SerializeToString()
        onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        return [Node.of(proto) for proto in ModelProto.FromString(path.read_bytes()).graph.node]
