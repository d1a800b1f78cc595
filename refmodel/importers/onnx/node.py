"""One node of an ONNX graph."""

from dataclasses import dataclass
from typing import Any, Self

from onnx import NodeProto, helper

MICROSOFT = "com.microsoft"
DOMAINS = ("", "ai.onnx", MICROSOFT)
QONNX_DOMAINS = ("qonnx.custom_op.general", "onnx.brevitas", "finn.custom_op.general")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")

_QONNX_NAMES = {op: op for op in ("Quant", "BipolarQuant", "Trunc", "MultiThreshold")}
_QONNX_NAMES["IntQuant"] = "Quant"
_VALUE_INPUTS = {"Shape": 0, "Size": 0, "CastLike": 1}  # the rest give only a shape or a type


@dataclass(frozen=True, eq=False)
class Node:
    proto: NodeProto
    op: str
    inputs: tuple[str, ...]
    output: str

    @classmethod
    def of(cls, proto: NodeProto) -> Self:
        op = proto.op_type if proto.domain in DOMAINS else f"{proto.domain}.{proto.op_type}"
        if proto.domain in QONNX_DOMAINS and proto.op_type in _QONNX_NAMES:
            op = _QONNX_NAMES[proto.op_type]
        return cls(proto, op, tuple(proto.input), next(iter(proto.output), ""))

    @property
    def name(self) -> str:
        return repr(self.proto.name or self.output)

    @property
    def label(self) -> str:
        return f"{self.op} {self.name}"

    @property
    def reads(self) -> list[str]:
        return [name for name in self.inputs[: _VALUE_INPUTS.get(self.op)] if name]

    @property
    def writes(self) -> list[str]:
        return [name for name in self.proto.output if name]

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

    def attributes(self, *names: str) -> dict[str, Any]:
        """Those of these that it has. With no names, all."""
        names = names or tuple(attribute.name for attribute in self.proto.attribute)
        return {name: self.get(name) for name in names if self.get(name) not in (None, [])}
