"""An ONNX model's nodes, with every shape and constant as onnxruntime works it out."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers.drafts import Dims, require
from refmodel.importers.flow import Flow, leading_to
from refmodel.importers.onnx import runtime
from refmodel.importers.onnx.node import CONVERSIONS, DOMAINS, RESHAPES, Node
from refmodel.importers.onnx.screening import require_sane_shapes
from refmodel.importers.refusal import UNKNOWN_OPERATOR, Refusal
from refmodel.importers.translation import Runner, in_batches_of
from refmodel.importers.walker import NO_LAYER

_SOFTMAXES = ("Softmax", "LogSoftmax", "QLinearSoftmax")
_AFTER_SOFTMAX = (*RESHAPES, *CONVERSIONS, "Cast")
_NOT_CONSTANT = ("Random", "Bernoulli", "Multinomial")

H = TypeVar("H")


class _Port(NamedTuple):
    dtype: np.dtype[Any]
    dims: Dims
    has_open_batch: bool


def data_ports(model: ModelProto) -> list[ValueInfoProto]:
    """Its inputs. Older exporters list the weights among them."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in constants]


class Graph:
    """A model less any trailing softmax. `flow` has the nodes that depend on its inputs."""

    def __init__(
        self,
        model: ModelProto,
        known: Collection[str],
        case: Dims | None = None,
        keeps_softmax: bool = False,
    ) -> None:
        """`case` is an input's shape without the batch, for a model that leaves it open."""
        self._model, self.notes = model, list[str]()
        self.opsets = model.opset_import
        nodes = [Node.of(proto) for proto in model.graph.node]
        self.producers = {name: node for node in nodes for name in node.writes}
        outputs = [port.name for port in model.graph.output]
        if not keeps_softmax:
            outputs = [self._before_softmax(name) for name in outputs]
        self._live = _leading_to(outputs, nodes)
        self._fixed = {tensor.name for tensor in model.graph.initializer}
        varying = self._varying()
        if not keeps_softmax and (fixed := self._fixed.intersection(outputs)):
            raise InputError(f"its output {min(fixed)!r} ignores the input; export it again")
        used = {*outputs, *(name for node in self._live for name in node.inputs)}
        self._ports = _ports([port for port in data_ports(model) if port.name in used], case)
        read = {*outputs, *(name for node in varying for name in node.reads)}
        self.flow = Flow(varying, [name for name in self._ports if name in read], outputs)
        try:
            if not all(node.is_closed for node in self._live):
                raise InputError("it has sub-graphs or sparse constants; export it without")
            self._trace(used)
        except InputError:
            suspects = (n for n in self._live if n in varying or n.proto.domain not in DOMAINS)
            if unknown := [node for node in suspects if node.op not in known]:
                flow = Flow(self._live, self.flow.inputs, outputs)
                raise Refusal(dict.fromkeys(unknown, UNKNOWN_OPERATOR), flow) from None
            raise

    @property
    def opset(self) -> int:
        return runtime.version(self.opsets)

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
            if is_pure and self._fixed.issuperset(node.reads):
                self._fixed.update(node.proto.output)
            else:
                nodes.append(node)
        return nodes

    def _trace(self, used: Collection[str]) -> None:
        made = [name for node in self._live for name in node.writes if name in used]
        if not made or not self._ports:
            raise InputError(NO_LAYER)
        zeros = {name: np.zeros(port.dims, port.dtype) for name, port in self._ports.items()}
        model = self._with_ports(self._ports, made)
        require_sane_shapes(model, {name: port.dims for name, port in self._ports.items()})
        values = dict(runtime.runner(model)(zeros))
        with runtime.in_onnxruntime():
            for tensor in self._model.graph.initializer:
                if tensor.name in used:
                    values[tensor.name] = numpy_helper.to_array(tensor)
        arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
        self.dims = {name: x.shape for name, x in arrays.items()}
        self.dtypes = {name: x.dtype for name, x in arrays.items()}
        self.constants = {name: x for name, x in arrays.items() if name in self._fixed}
        for node in self.flow.steps:
            if 0 in self.dims.get(node.output, ()):
                raise InputError(f"{node.label} gives an empty tensor; check the input's shape")

    def handler(self, handlers: Mapping[str, H], node: Node) -> H:
        require(node.op in handlers, UNKNOWN_OPERATOR)
        require(
            node.output in self.dims or node.op == "Split", "only its first output is supported"
        )
        return handlers[node.op]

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

    def _with_ports(self, inputs: Collection[str], outputs: Iterable[str]) -> ModelProto:
        """An input that is left out gives only its shape to the nodes."""
        constants = list(self._model.graph.initializer)
        for name, port in self._ports.items():
            if name not in inputs:
                constants.append(numpy_helper.from_array(np.zeros(port.dims, port.dtype), name))
        dtypes = {name: self._ports[name].dtype for name in inputs}
        return runtime.model_of(self._live, constants, dtypes, outputs, self.opsets)

    def part(self, outputs: Iterable[str]) -> ModelProto:
        """A model that gives these tensors."""
        return self._with_ports(self.flow.inputs, outputs)

    def runner(self, tensors: Iterable[str], optimise: bool = False) -> Runner:
        """Gives these tensors for any number of cases."""
        run = runtime.runner(self.part(tensors), optimise)
        ports = {name: self._ports[name] for name in self.flow.inputs}
        if all(port.has_open_batch for port in ports.values()):
            two = {name: np.zeros((2, *port.dims[1:]), port.dtype) for name, port in ports.items()}
            with suppress(InputError):  # a batch may be declared open, yet fixed by a Reshape
                if all(len(y) == 2 for y in run(two).values()):
                    return run
        return in_batches_of(self.dims[self.flow.inputs[0]][0], run)

    def alone(
        self, node: Node, fed: Sequence[int], dropped: Collection[str] = (), output: str = ""
    ) -> Callable[..., Array]:
        """One node, which takes the inputs at the positions `fed` as float32 arrays.

        With more than its first input fed, any others are left out. So are `dropped` attributes.
        `output` chooses one of several.
        """
        names = [f"x{n}" for n in fed]
        rest = {f"c{n}": x for n, x in enumerate(node.inputs[1:]) if len(fed) == 1}
        constants = [numpy_helper.from_array(self.constants[x], c) for c, x in rest.items() if x]
        inputs = [*names, *(x and c for c, x in rest.items())]
        outputs = ["y"]
        if output:
            outputs = ["y" if y == output else f"y{n}" for n, y in enumerate(node.proto.output)]
        proto = helper.make_node(node.op, inputs, outputs)
        proto.attribute.extend(a for a in node.proto.attribute if a.name not in dropped)
        dtypes = dict.fromkeys(names, np.dtype(np.float32))
        run = runtime.runner(
            runtime.model_of([Node.of(proto)], constants, dtypes, ["y"], self.opsets)
        )
        return lambda *arrays: run(dict(zip(names, arrays, strict=True)))["y"]

    def function(self, x: str, y: str, values: Array) -> Array:
        """What the nodes from `x` to `y`, which work element by element, make of these values."""
        nodes = leading_to(self.flow.steps, [y], [x])
        used = self.constants.keys() & {name for node in nodes for name in node.inputs}
        constants = [numpy_helper.from_array(self.constants[name], name) for name in used]
        model = runtime.model_of(nodes, constants, {x: self.dtypes[x]}, [y], self.opsets)
        # With as many axes as the map, since PRelu's slope may not have more than its input.
        shaped = values.reshape(*[1] * (len(self.dims[x]) - 1), -1)
        return runtime.runner(model)({x: shaped})[y].ravel()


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


def _ports(declared: Sequence[ValueInfoProto], case: Dims | None) -> dict[str, _Port]:
    """Among several inputs, `case` is for those that leave a size open."""
    open_ = [port.name for port in declared if _is_open(port)] or [port.name for port in declared]
    return {port.name: _port(port, case if port.name in open_ else None) for port in declared}


def _is_open(port: ValueInfoProto) -> bool:
    declared = port.type.tensor_type
    return not declared.HasField("shape") or any(
        dim.dim_value <= 0 for dim in declared.shape.dim[1:]
    )


def _port(port: ValueInfoProto, case: Dims | None) -> _Port:
    name, declared = port.name, port.type.tensor_type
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
            raise InputError(
                f"its input {name!r} is {shown}, which --input-shape {case} contradicts"
            )
    elif not case and _is_open(port):
        raise InputError(
            f"its input {name!r} is {shown}; give the sizes after the batch: --input-shape"
        )
    dims = (batch or 1, *(case or found))
    if not 2 <= len(dims) <= 4:
        raise InputError(
            f"its input {name!r} is {shown}; it needs a batch axis and one to three more"
        )
    limits.require("its input's size", prod(dims), limits.TENSOR_ELEMENTS, "use a smaller batch")
    return _Port(dtype, dims, not batch)
