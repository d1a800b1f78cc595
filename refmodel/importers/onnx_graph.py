"""An ONNX model's nodes, with every shape and constant as onnxruntime works it out."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers.builder import UNKNOWN_OPERATOR, refusal
from refmodel.importers.drafts import Dims, require
from refmodel.importers.onnx_file import label
from refmodel.importers.translation import Runner, in_batches_of
from refmodel.onnx_check import session

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")

_SOFTMAXES = ("Softmax", "LogSoftmax", "QLinearSoftmax")
_AFTER_SOFTMAX = (*RESHAPES, "Cast", "QuantizeLinear", "DequantizeLinear")
_DOMAINS = ("", "ai.onnx", "com.microsoft")
_VALUE_INPUTS = {"Shape": 0, "Size": 0, "CastLike": 1}  # the rest give only a shape or a type
_NOT_CONSTANT = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True, eq=False)
class Node:
    proto: NodeProto
    op: str
    inputs: tuple[str, ...]
    output: str

    @classmethod
    def of(cls, proto: NodeProto) -> Self:
        op = proto.op_type if proto.domain in _DOMAINS else f"{proto.domain}.{proto.op_type}"
        return cls(proto, op, tuple(proto.input), next(iter(proto.output), ""))

    @property
    def label(self) -> str:
        return label(self.proto)

    @property
    def value_inputs(self) -> list[str]:
        return [name for name in self.inputs[: _VALUE_INPUTS.get(self.op)] if name]

    @property
    def is_closed(self) -> bool:
        """Whether it has no graph or sparse tensor inside, which could name a file."""
        parts = ("g", "graphs", "sparse_tensor", "sparse_tensors")
        fields = (field.name for a in self.proto.attribute for field, _ in a.ListFields())
        return not any(name in parts for name in fields)

    def input(self, position: int) -> str:
        """Empty, where an optional input is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def get(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default


@contextmanager
def _in_onnxruntime() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its exceptions share no other base
        reason = " ".join(str(error).split(" : ")[-1].split())[:400]
        raise InputError(f"onnxruntime cannot run it ({reason}); export it again") from None


class Graph:
    """The nodes between a model's one input and its outputs, less any trailing softmax."""

    def __init__(
        self,
        model: ModelProto,
        known: Collection[str],
        case: Dims | None = None,
        rewrite: Callable[[ModelProto], None] | None = None,
    ) -> None:
        """`case` is the input's shape without the batch, for a model that leaves it open.

        `rewrite` edits each model before onnxruntime gets it.
        """
        self._rewrite = rewrite
        self.model, self.notes = model, list[str]()
        nodes = [Node.of(proto) for proto in model.graph.node]
        self.producers = {name: node for node in nodes for name in node.proto.output if name}
        self.outputs = [self._before_softmax(port.name) for port in model.graph.output]
        self._live = _leading_to(self.outputs, nodes)
        self._fixed = {tensor.name for tensor in model.graph.initializer}
        ports = [port for port in model.graph.input if port.name not in self._fixed]
        self.nodes = self._varying()
        if fixed := self._fixed.intersection(self.outputs):
            raise InputError(f"its output {min(fixed)!r} ignores the input; export it again")
        self.readers = defaultdict[str, list[Node]](list)
        for node in self.nodes:
            for name in node.value_inputs:
                self.readers[name].append(node)
        self.input, self.dtype, dims, self._is_dynamic = _input(ports, case)
        unknown = [n for n in self.nodes if n.op not in known]
        try:
            if not all(node.is_closed for node in self._live):
                raise InputError("it has sub-graphs or sparse constants; export it without")
            self._trace(dims)
        except InputError:
            if unknown:
                raise refusal((node.label, UNKNOWN_OPERATOR) for node in unknown) from None
            raise

    def _before_softmax(self, output: str) -> str:
        tensor = output
        for _ in self.producers:  # bounded, since a damaged graph may have a cycle
            node = self.producers.get(tensor)
            if node and node.op in _SOFTMAXES:
                self.notes.append(f"Left off the trailing {node.label}; the outputs are logits.")
                return node.input(0)
            if not node or node.op not in _AFTER_SOFTMAX:
                break
            tensor = node.input(0)
        return output

    def _varying(self) -> list[Node]:
        """The nodes that depend on the input's values. The others' outputs are constants."""
        nodes = []
        for node in self._live:
            is_pure = node.is_closed and not node.op.startswith(_NOT_CONSTANT)
            if is_pure and self._fixed.issuperset(node.value_inputs):
                self._fixed.update(node.proto.output)
            else:
                nodes.append(node)
        return nodes

    def _trace(self, dims: Dims) -> None:
        used = {*self.outputs, *(name for node in self._live for name in node.inputs)}
        made = [name for node in self._live for name in node.proto.output if name and name in used]
        if not made:
            raise InputError("it has no layer that computes anything; is it the right file?")
        values = dict(self._runner(made, optimise=False)(np.zeros(dims, self.dtype)))
        with _in_onnxruntime():
            for tensor in self.model.graph.initializer:
                if tensor.name in used:
                    values[tensor.name] = numpy_helper.to_array(tensor)
        arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
        self.dims = {name: x.shape for name, x in arrays.items()}
        self.dtypes = {name: x.dtype for name, x in arrays.items()}
        self.constants = {name: x for name, x in arrays.items() if name in self._fixed}
        for node in self.nodes:
            if 0 in self.dims.get(node.output, ()):
                raise InputError(f"{node.label} gives an empty tensor; check the input's shape")

    def constant(self, node: Node, position: int, default: Any = None) -> Array:
        """An input that must not depend on the data. With a default, it is optional."""
        name = node.input(position)
        if not name and default is not None:
            return np.asarray(default)
        require(name in self.constants, f"its input {position + 1} is not a constant")
        return self.constants[name]

    def setting(self, node: Node, name: str, position: int, default: Any) -> Array:
        """What older opsets keep in an attribute, and newer ones in an input."""
        return self.constant(node, position, node.get(name, default))

    def runner(self, tensors: Iterable[str], optimise: bool = False) -> Runner:
        """Gives these tensors for any number of cases."""
        run, (batch, *case) = self._runner(tensors, optimise), self.dims[self.input]
        if self._is_dynamic:
            with suppress(InputError):  # a batch may be declared open, yet fixed by a Reshape
                if all(len(y) == 2 for y in run(np.zeros((2, *case), self.dtype)).values()):
                    return run
        return in_batches_of(batch, run)

    def _runner(self, tensors: Iterable[str], optimise: bool) -> Runner:
        names = [name for name in dict.fromkeys(tensors) if name != self.input]
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        used = {name for node in self._live for name in node.inputs}
        with _in_onnxruntime():
            graph = helper.make_graph(
                [node.proto for node in self._live],
                "source",
                [helper.make_tensor_value_info(self.input, element, None)],
                [onnx.ValueInfoProto(name=name) for name in names],
                [tensor for tensor in self.model.graph.initializer if tensor.name in used],
            )
            opsets = [entry for entry in self.model.opset_import if entry.domain in _DOMAINS]
            version = max(self.model.ir_version, 4)  # before 4, constants had to be inputs too
            model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
            if self._rewrite:
                self._rewrite(model)
            runtime = session(model.SerializeToString(), optimise)

        def run(x: Array) -> Mapping[str, Array]:
            with _in_onnxruntime():
                results = runtime.run(names, {self.input: np.ascontiguousarray(x, self.dtype)})
            return {self.input: x} | dict(zip(names, results, strict=True))

        return run


def _leading_to(outputs: Sequence[str], nodes: Sequence[Node]) -> list[Node]:
    wanted, made, live = set(outputs), set[str](), []
    for node in reversed(nodes):
        if wanted.intersection(node.proto.output) or not node.is_closed:
            made.update(node.proto.output)
            wanted.update(filter(None, node.inputs))
            if late := made.intersection(filter(None, node.inputs)):
                raise InputError(
                    f"{node.label} reads {min(late)!r} before it is made; sort the nodes in order"
                )
            live.append(node)
    return live[::-1]


def _input(
    ports: Sequence[onnx.ValueInfoProto], case: Dims | None
) -> tuple[str, np.dtype[Any], Dims, bool]:
    """The input's name, type and shape, and whether its batch is open."""
    if len(ports) != 1:
        names = ", ".join(repr(port.name) for port in ports) or "none"
        raise InputError(f"it needs exactly one input, but has {names}; make the others constants")
    name, declared = ports[0].name, ports[0].type.tensor_type
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(declared.elem_type))
    except KeyError:
        dtype = np.dtype(object)
    if dtype.kind not in "iuf":
        raise InputError(f"its input {name!r} is not a tensor of numbers; export it as float32")
    batch, *found = [max(dim.dim_value, 0) for dim in declared.shape.dim] or [0]
    shown = "[" + ", ".join(str(n or "?") for n in (batch, *found)) + "]"
    if case and declared.HasField("shape"):
        if len(case) != len(found) or any(n not in (0, m) for n, m in zip(found, case)):  # noqa: B905
            raise InputError(f"its input is {shown}, which --input-shape {case} contradicts")
    elif not case and (0 in found or not declared.HasField("shape")):
        raise InputError(f"its input is {shown}; give the sizes after the batch: --input-shape")
    dims = (batch or 1, *(case or found))
    if not 2 <= len(dims) <= 4:
        raise InputError(f"its input is {shown}; it needs a batch axis and one to three more")
    limits.require("its input's size", prod(dims), limits.TENSOR_ELEMENTS, "use a smaller batch")
    return name, dtype, dims, not batch
