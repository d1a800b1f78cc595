"""Reading a TFLite file into plain values, and writing a part of it as a model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers.drafts import Dims, require
from refmodel.importers.flow import unknown_tensor
from refmodel.importers.quantised import Grid

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")

_SIZE_INPUTS = {"TRANSPOSE_CONV": 0, "RESIZE_BILINEAR": 1, "RESIZE_NEAREST_NEIGHBOR": 1}
_DTYPES = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64")
_BUFFER_ALIGNMENT = 16  # bytes, as the schema asks
_LONGEST_NAME = 60  # a converter joins the names of all the nodes that it fuses


def names_of(enumeration: str) -> dict[int, str]:
    members = vars(getattr(schema, enumeration))
    return {number: name for name, number in members.items() if not name.startswith("_")}


_OPERATORS, _TYPES = names_of("BuiltinOperator"), names_of("TensorType")


@dataclass(frozen=True, eq=False)
class Tensor:
    key: str
    """Its number."""
    name: str
    dims: Dims
    dtype: np.dtype[Any]
    scales: Array
    zero_points: Array
    channel_axis: int
    data: Array | None

    @property
    def grid(self) -> Grid:
        return Grid.of(self.dtype, self.scales, self.zero_points)

    @property
    def values(self) -> Array:
        require(self.data is not None, "its weights or settings are not dense constants")
        return np.asarray(self.data)


@dataclass(frozen=True, eq=False)
class Operator:
    number: int
    op: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return f"operator {self.number}"

    @property
    def label(self) -> str:
        return f"{self.op} ({self.name})"

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def reads(self) -> list[str]:
        """A reshape's new shape is on its output, so whatever computes that is not needed."""
        return [t.key for t in self.inputs[: 1 if self.op in RESHAPES else None] if t]

    @property
    def writes(self) -> list[str]:
        return [tensor.key for tensor in self.outputs]

    def input(self, position: int) -> Tensor:
        tensor = self.optional(position)
        require(tensor, f"its input {position + 1} is missing")
        assert tensor
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def option(self, name: str) -> Any:
        require(name in self.options, f"its option {name} is missing")
        return self.options[name]


@dataclass(frozen=True)
class Excerpt:
    """Some operators as a model of their own."""

    content: bytes
    tensors: Sequence[Tensor]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class TfliteFile:
    """The first subgraph of a model."""

    def __init__(self, path: Path) -> None:
        self._bytes = path.read_bytes()
        try:
            self._model = schema.Model.GetRootAs(self._bytes, 0)
            graph = self._model.Subgraphs(0)
            count = graph.TensorsLength()
            tensors = {n: self._tensor(n, graph.Tensors(n)) for n in range(count)}
            for n in _array(graph.InputsAsNumpy()).tolist():
                if len(tensors[n].dims) == 1 and tensors[n].scales.size:
                    tensors[n] = replace(tensors[n], dims=(1, *tensors[n].dims))  # its batch
            self._parsed = [_unpacked(graph.Operators(n)) for n in range(graph.OperatorsLength())]
            self.operators = [self._operator(n, op, tensors) for n, op in enumerate(self._parsed)]
            self.tensors = {tensor.key: tensor for tensor in tensors.values()}
            self.operators = [self._with_known_size(op, graph) for op in self.operators]
            self.inputs = [tensors[n] for n in _array(graph.InputsAsNumpy()).tolist()]
            self.outputs = [tensors[n] for n in _array(graph.OutputsAsNumpy()).tolist()]
            self._codes = [
                schema.OperatorCodeT.InitFromObj(self._model.OperatorCodes(n))
                for n in range(self._model.OperatorCodesLength())
            ]
        except (InputError, MemoryError):
            raise
        except Exception:  # FlatBuffers checks nothing: damage shows up as any kind of error
            raise InputError("this TFLite model is cut short or damaged; copy it again") from None

    def _tensor(self, number: int, table: Any) -> Tensor:
        dims = tuple(_array(table.ShapeAsNumpy()).tolist())
        if min(dims, default=0) < 0 or len(dims) > 8:
            raise ValueError(dims)
        limits.require(f"tensor {number}'s size", prod(dims), limits.TENSOR_ELEMENTS, "tile it")
        name = _TYPES.get(table.Type())
        dtype = np.dtype(str(name).lower() if name in _DTYPES else "V1")
        if not table.Buffer() < self._model.BuffersLength():
            raise ValueError(table.Buffer())
        buffer = self._model.Buffers(table.Buffer())
        raw = _array(buffer.DataAsNumpy()).tobytes()
        if buffer.Offset() > 1:  # the data follows the FlatBuffer
            raw = np.frombuffer(self._bytes, "u1", buffer.Size(), buffer.Offset()).tobytes()
        is_dense = raw and name in _DTYPES and table.Sparsity() is None
        data = np.frombuffer(raw, dtype).reshape(dims) if is_dense else None
        names = str(number), (table.Name() or b"").decode(errors="replace")
        if (found := table.Quantization()) is None:
            return Tensor(*names, dims, dtype, _array(0), _array(0), 0, data)
        scales, zero_points = _array(found.ScaleAsNumpy()), _array(found.ZeroPointAsNumpy())
        # Some converters leave the weights' axis on a bias, which has only one.
        axis = found.QuantizedDimension() if len(dims) > 1 else 0
        return Tensor(*names, dims, dtype, scales, zero_points, axis, data)

    def _operator(self, number: int, parsed: Any, tensors: Mapping[int, Tensor]) -> Operator:
        if not parsed.opcodeIndex < self._model.OperatorCodesLength() or not len(parsed.outputs):
            raise ValueError(parsed.opcodeIndex)
        code = self._model.OperatorCodes(parsed.opcodeIndex)
        kind = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = _OPERATORS.get(kind, f"code {kind}")
        if name == "CUSTOM":
            name += f" {(code.CustomCode() or b'').decode(errors='replace')!r}"
        return Operator(
            number,
            name,
            tuple(None if n == -1 else tensors[n] for n in parsed.inputs),
            tuple(tensors[n] for n in parsed.outputs),
            _options(name, parsed.builtinOptions),
        )

    def _with_known_size(self, op: Operator, graph: Any) -> Operator:
        """An operator that is told its output's size as it runs gets it as a constant instead."""
        position = _SIZE_INPUTS.get(op.op)
        given = None if position is None else op.optional(position)
        if given is None or given.data is not None:
            return op
        signature = _array(graph.Tensors(int(op.output.key)).ShapeSignatureAsNumpy())
        if (signature[1:] < 0).any():
            return op  # the file's shape is only a stand-in
        size = np.array(op.output.dims if op.op == "TRANSPOSE_CONV" else op.output.dims[1:3], "i4")
        key = f"size {op.number}"
        self.tensors[key] = replace(
            given, key=key, name=key, dims=size.shape, dtype=size.dtype, data=size
        )
        return replace(op, inputs=tuple(self.tensors[key] if x is given else x for x in op.inputs))

    def find(self, option: str, name: str) -> Tensor:
        """By its name or, failing that, its number."""
        named = [tensor for tensor in self.tensors.values() if tensor.name == name]
        if len(named) > 1:
            numbers = " or ".join(tensor.key for tensor in named[:5])
            raise InputError(f"{option} {name!r} names several tensors; give a number: {numbers}")
        if not named and name not in self.tensors:
            raise unknown_tensor(option, name, (op.output.name for op in self.operators))
        return named[0] if named else self.tensors[name]

    def shown(self, key: str) -> str:
        """What `find` takes for this tensor."""
        name = self.tensors[key].name
        is_unique = sum(tensor.name == name for tensor in self.tensors.values()) == 1
        return name if is_unique and name.isprintable() and 0 < len(name) <= _LONGEST_NAME else key

    def excerpt(
        self, operators: Sequence[Operator], inputs: Sequence[str], outputs: Sequence[str]
    ) -> Excerpt:
        """The runtimes abort on some damage, so they get only the parts that were looked at."""
        model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()])
        used = [*inputs, *(key for op in operators for key in (*op.reads, *op.writes))]
        slots = {key: n for n, key in enumerate(dict.fromkeys(used))}
        tensors = [self.tensors[key] for key in slots]
        graph = schema.SubGraphT(
            tensors=[_packed(tensor, model.buffers) for tensor in tensors],
            inputs=[slots[key] for key in inputs],
            outputs=[slots[key] for key in outputs],
            operators=[],
        )
        for op in operators:
            parsed = copy.copy(self._parsed[op.number])
            code, operands = self._codes[parsed.opcodeIndex], op.inputs
            if op.op in RESHAPES:
                reshape, operands = schema.BuiltinOperator.RESHAPE, operands[:1]
                code = schema.OperatorCodeT(deprecatedBuiltinCode=reshape, builtinCode=reshape)
                parsed.builtinOptionsType = schema.BuiltinOptions.ReshapeOptions
                parsed.builtinOptions = schema.ReshapeOptionsT(newShape=list(op.output.dims))
            parsed.inputs = [slots[tensor.key] if tensor else -1 for tensor in operands]
            parsed.outputs = [slots[key] for key in op.writes]
            parsed.opcodeIndex = len(model.operatorCodes)
            model.operatorCodes.append(code)
            graph.operators.append(parsed)
        model.subgraphs, builder = [graph], flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        ports = ([self.tensors[key] for key in keys] for keys in (inputs, outputs))
        return Excerpt(bytes(builder.Output()), tensors, *ports)


def _array(found: Any) -> Array:
    """FlatBuffers gives 0 for a vector that is absent."""
    return found if isinstance(found, np.ndarray) else np.zeros(0, np.float32)


def _options(op: str, table: Any) -> Mapping[str, Any]:
    """A runtime passes over options that are of another operator's kind."""
    kind = "POOL2D" if op.endswith("POOL_2D") else op.replace("_", "")
    return vars(table) if type(table).__name__.upper() == f"{kind}OPTIONST" else {}


def _unpacked(table: Any) -> Any:
    whole = schema.OperatorT.InitFromObj(table)
    return schema.OperatorT(
        opcodeIndex=whole.opcodeIndex,
        inputs=_array(whole.inputs).tolist(),
        outputs=_array(whole.outputs).tolist(),
        builtinOptionsType=whole.builtinOptionsType,
        builtinOptions=whole.builtinOptions,
    )


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """LiteRT prints a warning for each int64 bias that lies on a lesser boundary."""

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_BUFFER_ALIGNMENT, len(self.data))
        return super().Pack(builder)


def _packed(tensor: Tensor, buffers: list[Any]) -> Any:
    require(tensor.dtype.name.upper() in _DTYPES, f"tensor {tensor.key} does not hold numbers")
    type = getattr(schema.TensorType, tensor.dtype.name.upper())
    packed = schema.TensorT(shape=list(tensor.dims), type=type)
    if tensor.scales.size:
        packed.quantization = schema.QuantizationParametersT(
            scale=tensor.scales,
            zeroPoint=tensor.zero_points,
            quantizedDimension=tensor.channel_axis,
        )
    if tensor.data is not None:
        packed.buffer = len(buffers)
        buffers.append(_AlignedBuffer(data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
    return packed
