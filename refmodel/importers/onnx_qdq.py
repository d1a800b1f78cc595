"""Rewriting a quantised ONNX model so that it has integer operators from end to end.

A QDQ model is float operators between DequantizeLinear and QuantizeLinear. Which of them
onnxruntime fuses into integer kernels depends on its version, its options and the CPU, and the
bits differ. Here they are all fused, so QDQ and QOperator models become one thing.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from refmodel.fixed import Array
from refmodel.importers import onnx_nodes
from refmodel.importers.builder import UNKNOWN_OPERATOR
from refmodel.importers.drafts import Unsupported, require
from refmodel.importers.onnx_graph import RESHAPES, Graph, Node
from refmodel.importers.onnx_names import Names
from refmodel.importers.quantised import Grid, checked_scales

MICROSOFT = "com.microsoft"
INTEGER_OPERATORS = {
    "Conv": "QLinearConv",
    "MatMul": "QLinearMatMul",
    "Gemm": "QGemm",
    "Add": "QLinearAdd",
    "AveragePool": "QLinearAveragePool",
    "GlobalAveragePool": "QLinearGlobalAveragePool",
}
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
STATES_GRID = (*CONVERSIONS, *INTEGER_OPERATORS.values())

_STANDARD = ("QLinearConv", "QLinearMatMul", "Reshape", "Clip", "Pad", *CONVERSIONS)
_OPSET = 19
_MOVES = (*RESHAPES, "Cast", "Dropout")
_KEEPS_GRID = (*_MOVES, "Transpose", "MaxPool", "Pad", "Relu", "Clip")
"""These commute with rounding, so a QuantizeLinear after them can move in front of them."""


class Stored(NamedTuple):
    """The integer tensor that a tensor of the source has become."""

    name: str
    grid: Grid


def grid_at(graph: Graph, node: Node, position: int, tensor: str) -> Grid:
    """The grid of `tensor`, whose scale and zero point are at `position` among the inputs."""
    scale, zero_point = graph.constant(node, position), graph.constant(node, position + 1, 0)
    require(tensor in graph.dtypes, "it works on integers of fewer than 8 bits")
    return Grid.of(graph.dtypes[tensor], scale, zero_point)


def stated_grids(graph: Graph, tensor: str) -> set[Grid | None]:
    """The grids on which later nodes take a tensor. None stands for a use without one."""
    grids, open_ = set[Grid | None](), [tensor]
    while open_:
        name = open_.pop()
        grids |= {None} if name in graph.outputs else set()
        for node in graph.readers[name]:
            if node.op in _KEEPS_GRID:
                open_.append(node.output)
            elif node.op in STATES_GRID:
                integers = node.output if node.op == "QuantizeLinear" else name
                grids.add(grid_at(graph, node, node.inputs.index(name) + 1, integers))
            else:
                grids.add(None)
    return grids


class Fused:
    """The integer model. Its tensors keep the names that they had."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes, self._constants = graph, list[NodeProto](), dict[str, Array]()
        self._names = Names(graph.model.graph)
        self.stored: dict[str, Stored] = {}
        self.refused: list[tuple[str, str]] = []
        self.notes: list[str] = []
        self._start()
        for node in graph.nodes:
            try:
                require(node.op in HANDLERS, UNKNOWN_OPERATOR)
                require(node.output in graph.dims, "only its first output is supported")
                HANDLERS[node.op](self, node)
            except Unsupported as error:
                self.refused.append((node.label, str(error)))
            except _Lost:
                pass
        if not self.refused:
            side_outputs = (name for name in graph.outputs if name not in self.stored)
            self.refused += [(f"output {name!r}", "it is a side output") for name in side_outputs]

    def _start(self) -> None:
        graph = self._graph
        try:
            self.stored[graph.input] = Stored(graph.input, self._target(graph.input))
        except Unsupported as error:
            self.refused.append((f"input {graph.input!r}", str(error)))

    def model(self) -> ModelProto:
        source, first = self._graph, self.stored[self._graph.input]
        element = helper.np_dtype_to_tensor_dtype(first.grid.type.dtype)
        graph = helper.make_graph(
            self._nodes,
            "fused",
            [helper.make_tensor_value_info(first.name, element, source.dims[source.input])],
            [helper.make_empty_tensor_value_info(self.stored[y].name) for y in source.outputs],
            [numpy_helper.from_array(values, name) for name, values in self._constants.items()],
        )
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def _read(self, node: Node, position: int = 0) -> Stored:
        name = node.input(position)
        require(name not in self._graph.constants, _CONSTANT_OPERAND)
        if name not in self.stored:
            require(self.refused, "it reads a side output as a feature map")
            raise _Lost
        return self.stored[name]

    def _emit(
        self, like: Node, op: str, inputs: Sequence[str | Array], output: str, **attributes: Any
    ) -> None:
        """Arrays among the inputs become constants. The node keeps the name of the source's."""
        names = []
        for item in inputs:
            names.append(item if isinstance(item, str) else self._names.new())
            if not isinstance(item, str):
                self._constants[names[-1]] = np.asarray(item)
        domain = MICROSOFT if op in INTEGER_OPERATORS.values() and op not in _STANDARD else ""
        name = like.proto.name if output == like.output else ""
        self._nodes.append(helper.make_node(op, names, [output], name, domain=domain, **attributes))

    def _give(
        self, node: Node, op: str, inputs: Sequence[str | Array], grid: Grid, *keep: str
    ) -> None:
        """Emits the node that gives `node`'s output, with those attributes that it keeps."""
        attributes = {name: node.get(name) for name in keep if node.get(name) not in (None, [])}
        self._emit(node, op, inputs, node.output, **attributes)
        self.stored[node.output] = Stored(node.output, grid)

    def _target(self, tensor: str) -> Grid:
        grids = stated_grids(self._graph, tensor)
        grid = grids.pop() if len(grids) == 1 else None
        if grid is None:
            raise Unsupported(_NO_GRID)
        return grid

    def dequantise(self, node: Node) -> None:
        grid = grid_at(self._graph, node, 1, node.input(0))
        self.stored[node.output] = Stored(self._read(node).name, grid)

    def quantise(self, node: Node) -> None:
        grid = grid_at(self._graph, node, 1, node.output)
        x = self._read(node)
        if x.grid == grid:
            self.stored[node.output] = x
            return
        reals = self._names.new()
        self._emit(node, "DequantizeLinear", [x.name, *_pair(x.grid)], reals)
        self._give(node, "QuantizeLinear", [reals, *_pair(grid)], grid)

    def integer_operator(self, node: Node) -> None:
        graph, at = self._graph, OUTPUT_SCALE[node.op]
        require(node.input(at), _NO_GRID)
        grid = grid_at(graph, node, at, node.output)
        maps = (0, 3) if node.op == "QLinearAdd" else (0,)
        inputs: list[str | Array] = [
            self._read(node, n).name if n in maps else name and graph.constant(node, n)
            for n, name in enumerate(node.inputs)
        ]
        self._give(node, node.op, inputs, grid, *(a.name for a in node.proto.attribute))

    def mac(self, node: Node) -> None:
        y = self._target(node.output)
        require(node.get("alpha", 1) == node.get("beta", 1) == 1, "alpha and beta must be 1")
        weights, scales, zero_points = self._weights(node)
        x = self._read(node)
        inputs = [x.name, *_pair(x.grid), weights, scales, zero_points]
        bias: list[str | Array] = []
        if node.input(2):
            bias = [self._bias(node, np.float32(x.grid.scale) * scales)]
        inputs += [*(bias or [""]), *_pair(y)] if node.op == "Gemm" else [*_pair(y), *bias]
        self._give(
            node, INTEGER_OPERATORS[node.op], inputs, y, *_WINDOW, "group", "transA", "transB"
        )

    def _dequantised(self, tensor: str) -> Node | None:
        """The DequantizeLinear behind a constant."""
        node = self._graph.producers.get(tensor)
        while node and node.op == "Identity":
            node = self._graph.producers.get(node.input(0))
        return node if node and node.op == "DequantizeLinear" else None

    def _weights(self, node: Node) -> tuple[Array, Array, Array]:
        graph, dims = self._graph, self._graph.constant(node, 1).shape
        source = self._dequantised(node.input(1))
        if source is None or len(dims) < 2:
            raise Unsupported("its weights do not come straight from a DequantizeLinear")
        weights = graph.constant(source, 0)
        axis = 0 if node.op == "Conv" or node.get("transB") else len(dims) - 1
        scales = checked_scales(graph.constant(source, 1), dims[axis])
        is_per_filter = source.get("axis", 1) % len(dims) == axis and not source.get("block_size")
        require(len(scales) == 1 or is_per_filter, "its scales are not per filter")
        zero_points = graph.constant(source, 2, np.zeros(len(scales), weights.dtype))
        shape = (-1,) if len(scales) > 1 else ()
        return weights, scales.reshape(shape), zero_points.reshape(shape)

    def _bias(self, node: Node, steps: Array) -> Array:
        """In steps of the products. An int32 bias is in those already, unless it says otherwise."""
        graph, reals = self._graph, self._graph.constant(node, 2).ravel()
        require(steps.size in (1, reals.size), "its bias is not one value for each filter")
        if source := self._dequantised(node.input(2)):
            values, scales = graph.constant(source, 0), graph.constant(source, 1).ravel()
            is_plain = values.dtype == np.int32 and not graph.constant(source, 2, 0).any()
            if is_plain and scales.size in (1, reals.size) and np.allclose(scales, steps, 1e-6, 0):
                return values.ravel()
        with np.errstate(all="ignore"):
            rounded: Array = np.rint(reals / steps)
        require((abs(rounded) < 2**31).all(), "its bias does not fit int32")
        self.notes.append(f"Rounded the bias of {node.label} to int32.")
        return rounded.astype(np.int32)

    def add(self, node: Node) -> None:
        y, a, b = self._target(node.output), self._read(node), self._read(node, 1)
        require(a.grid.type == b.grid.type == y.type, "it mixes int8 and uint8")
        self._give(
            node, "QLinearAdd", [a.name, *_pair(a.grid), b.name, *_pair(b.grid), *_pair(y)], y
        )

    def average(self, node: Node) -> None:
        y, x = self._target(node.output), self._read(node)
        require(x.grid.type == y.type, "it mixes int8 and uint8")
        inputs = [x.name, *_pair(x.grid), *_pair(y)]
        if node.op == "AveragePool":
            onnx_nodes.pool_table(self._graph, node, "avg")  # refuses what the kernel lacks
            kept = ("auto_pad", "kernel_shape", "pads", "strides", "ceil_mode", "count_include_pad")
            self._give(node, "QLinearAveragePool", inputs, y, *kept)
            return
        rank = len(self._graph.dims[node.inputs[0]])
        axes = {axis % rank for axis in onnx_nodes.reduced_axes(self._graph, node)}
        require(axes == {2, 3} and rank == 4, "it must reduce rows and columns, and no more")
        pooled = self._names.new()
        self._emit(node, "QLinearGlobalAveragePool", inputs, pooled)
        self._give(node, "Reshape", [pooled, np.array(self._graph.dims[node.output])], y)

    def reshape(self, node: Node) -> None:
        graph, x = self._graph, self._read(node)
        is_same = graph.dtypes[node.inputs[0]] == graph.dtypes[node.output]
        require(is_same, "it changes the number type")
        require(
            node.op != "Dropout" or not graph.constant(node, 2, False), "it is in training mode"
        )
        self._give(node, "Reshape", [x.name, np.array(graph.dims[node.output], np.int64)], x.grid)

    def same_operator(self, node: Node) -> None:
        x = self._read(node)
        self._give(node, node.op, [x.name], x.grid, *_WINDOW, "ceil_mode", "perm")

    def pad(self, node: Node) -> None:
        x, (sides, mode, value) = self._read(node), onnx_nodes.pad_settings(self._graph, node)
        filling = self._on_grid(node, value, x.grid)
        self._emit(node, "Pad", [x.name, sides.T.ravel(), filling], node.output, mode=mode)
        self.stored[node.output] = Stored(node.output, x.grid)

    def clip(self, node: Node) -> None:
        x, limits = self._read(node), onnx_nodes.clip_limits(self._graph, node)
        # Any other limit falls between steps, so rounding it now is right only on the final grid.
        if limits != (0, np.inf) and self._graph.dtypes[node.output].kind == "f":
            is_final = stated_grids(self._graph, node.output) == {x.grid}
            require(is_final, "its input and output have different scales")
        ends = [self._on_grid(node, end, x.grid) for end in limits]
        self._give(node, "Clip", [x.name, *ends], x.grid)

    def _on_grid(self, node: Node, value: float, grid: Grid) -> Array:
        """A constant of a node, as a stored integer."""
        require(not np.isnan(value), "it has a constant that is not a number")
        if self._graph.dtypes[node.output].kind == "f":
            with np.errstate(over="ignore"):
                value = float(np.rint(np.float32(value) / np.float32(grid.scale))) + grid.zero_point
        return np.array(np.clip(value, *grid.type.range), grid.type.dtype)


class _Lost(Exception):
    """The node reads the output of one that was refused."""


def _pair(grid: Grid) -> list[str | Array]:
    return [np.array(grid.scale, np.float32), np.array(grid.zero_point, grid.type.dtype)]


_NO_GRID = "its values are used as floats, or on several scales; quantise them on one"
_WINDOW = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
_CONSTANT_OPERAND = (
    "it has a constant operand; onnxruntime.quantization's quant_pre_process turns that into a bias"
)
OUTPUT_SCALE = {
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearAveragePool": 3,
    "QLinearGlobalAveragePool": 3,
}
"""Which input of each integer operator is the scale of its output."""

HANDLERS: dict[str, Callable[[Fused, Node], None]] = {
    **dict.fromkeys(OUTPUT_SCALE, Fused.integer_operator),
    **dict.fromkeys(("Conv", "MatMul", "Gemm"), Fused.mac),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean"), Fused.average),
    **dict.fromkeys(_MOVES, Fused.reshape),
    **dict.fromkeys(("Transpose", "MaxPool"), Fused.same_operator),
    **dict.fromkeys(("Relu", "Clip"), Fused.clip),
    "DequantizeLinear": Fused.dequantise,
    "QuantizeLinear": Fused.quantise,
    "Add": Fused.add,
    "Pad": Fused.pad,
}
