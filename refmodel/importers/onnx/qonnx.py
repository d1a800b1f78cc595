"""QONNX's operators, written out in ONNX's own, so that onnxruntime can run them."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from refmodel.errors import InputError
from refmodel.fixed import Array, Rounding
from refmodel.importers.onnx.node import Node

_ROUNDINGS = {
    "ROUND": Rounding.HALF_EVEN,
    "HALF_EVEN": Rounding.HALF_EVEN,
    "HALF_UP": Rounding.HALF_AWAY,
    "HALF_DOWN": Rounding.HALF_TOWARD_ZERO,
    "FLOOR": Rounding.FLOOR,
    "CEIL": Rounding.CEIL,
    "UP": Rounding.AWAY_FROM_ZERO,
    "DOWN": Rounding.TOWARD_ZERO,
}
_NO_FRACTION = 1.5 * 2**52  # a double this large has no fraction bits; Round came only in opset 11
_AXES_AS_INPUT = 13  # the opset


def rounding(node: Node) -> Rounding:
    mode = str(node.get("rounding_mode", "FLOOR" if node.op == "Trunc" else "ROUND")).upper()
    if mode not in _ROUNDINGS:
        raise InputError(f"{node.label} has the unknown rounding mode {mode!r}")
    return _ROUNDINGS[mode]


def has_channels_last(node: Node) -> bool:
    """Of a MultiThreshold."""
    return node.get("data_layout") in ("NHWC", "NWC")


class _Writer:
    def __init__(self, node: Node, opset: int) -> None:
        self.node, self.opset, self.protos, self._numbers = node, opset, list[NodeProto](), count()

    def __call__(self, op: str, *operands: str | float | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        y = f"{self.node.output} (step {next(self._numbers)})"
        self.protos.append(helper.make_node(op, names, [y], **attributes))
        return y

    def _constant(self, value: float | Array) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return self("Constant", value=numpy_helper.from_array(array))

    def sign(self, x: str) -> str:
        """+1 at zero too."""
        return self("Where", self("Less", x, 0), -1, 1)

    def rounded(self, x: str, mode: Rounding) -> str:
        if mode in (Rounding.FLOOR, Rounding.CEIL):
            return self(mode.capitalize(), x)
        if mode is Rounding.HALF_EVEN:
            wide, large = self("Cast", x, to=TensorProto.DOUBLE), np.array(_NO_FRACTION)
            return self("Cast", self("Sub", self("Add", wide, large), large), to=TensorProto.FLOAT)
        op, added = {
            Rounding.AWAY_FROM_ZERO: ("Ceil", 0),
            Rounding.TOWARD_ZERO: ("Floor", 0),
            Rounding.HALF_AWAY: ("Floor", 0.5),
            Rounding.HALF_TOWARD_ZERO: ("Ceil", -0.5),
        }[mode]
        return self("Mul", self.sign(x), self(op, self("Add", self("Abs", x), added)))

    def clamped(self, x: str, bits: str, is_narrow: bool) -> str:
        codes = self("Pow", 2, self("Cast", bits, to=TensorProto.FLOAT))
        if not self.node.get("signed", 1):
            return self("Min", self("Max", x, 0), self("Sub", codes, 1 + is_narrow))
        half = self("Mul", codes, 0.5)
        return self("Min", self("Max", x, self("Sub", is_narrow, half)), self("Sub", half, 1))


def _quant(w: _Writer, node: Node) -> str:
    x, scale, zero, bits = map(node.input, range(4))
    steps = w("Add", w("Div", x, scale), zero)
    level = w.rounded(w.clamped(steps, bits, bool(node.get("narrow", 1))), rounding(node))
    if node.get("signed", 1):
        is_one_bit = w("Less", w("Cast", bits, to=TensorProto.FLOAT), 1.5)
        level = w("Where", is_one_bit, w.sign(steps), level)
    return w("Mul", w("Sub", level, zero), scale)


def _bipolar_quant(w: _Writer, node: Node) -> str:
    return w("Mul", w.sign(node.input(0)), node.input(1))


def _trunc(w: _Writer, node: Node) -> str:
    """Version 2 has the output's scale as a fifth input, and clamps."""
    x, scale, zero, bits = map(node.input, range(4))
    steps = w.rounded(w("Add", w("Div", x, scale), zero), Rounding.HALF_EVEN)
    if not node.input(5):
        divisor = w("Pow", 2, w("Cast", w("Sub", bits, node.input(4)), to=TensorProto.FLOAT))
        return w("Mul", w("Sub", w.rounded(w("Div", steps, divisor), rounding(node)), zero), scale)
    places = w("Div", w("Log", w("Div", node.input(4), scale)), float(np.log(2)))
    divisor = w("Pow", 2, w.rounded(places, Rounding.HALF_EVEN))
    level = w.clamped(w("Div", steps, divisor), node.input(5), bool(node.get("narrow", 0)))
    level = w("Sub", w.rounded(level, rounding(node)), w("Div", zero, divisor))
    return w("Mul", level, node.input(4))


def _multi_threshold(w: _Writer, node: Node) -> str:
    x, thresholds = node.input(0), node.input(1)
    dims = w("Shape", x)
    if has_channels_last(node):
        values = w("Reshape", x, w("Concat", dims, np.array([1]), axis=0))
    else:
        values = w("Reshape", x, np.array([0, 0, -1, 1]))
        thresholds = w("Reshape", thresholds, np.array([0, 1, -1]))
    reached = w("Where", w("Less", values, thresholds), 0, 1)
    if w.opset < _AXES_AS_INPUT:
        total = w("ReduceSum", reached, axes=[-1])
    else:
        total = w("ReduceSum", reached, np.array([-1]))
    scaled = w("Mul", w("Reshape", total, dims), node.get("out_scale", 1))
    return w("Add", scaled, node.get("out_bias", 0))


OPERATORS: dict[str, Callable[[_Writer, Node], str]] = {
    "Quant": _quant,
    "BipolarQuant": _bipolar_quant,
    "Trunc": _trunc,
    "MultiThreshold": _multi_threshold,
}


def written_out(node: Node, opset: int) -> list[NodeProto]:
    """Any other node stays as it is."""
    if node.op not in OPERATORS:
        return [node.proto]
    writer = _Writer(node, opset)
    y = OPERATORS[node.op](writer, node)
    return [*writer.protos, helper.make_node("Identity", [y], [node.output])]
