"""The integer model that an import of quantised ONNX is held against.

A QDQ model is float operators between DequantizeLinear and QuantizeLinear. Which of them
onnxruntime fuses into integer kernels depends on its version, its options and the CPU, and the
bits differ. Here all that have such a kernel are fused, so QDQ and QOperator become one thing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from refmodel.fixed import Array, NumberType
from refmodel.importers.flow import leading_to
from refmodel.importers.onnx import runtime
from refmodel.importers.onnx.node import MICROSOFT, Node
from refmodel.importers.quantised import Grid
from refmodel.importers.translation import Runner, Tensors

_OLDEST_OPSET = 19  # in which every operator here takes both 8-bit types
_STANDARD = ("QLinearConv", "QLinearMatMul")
_HALF_RANGE = 128

Operand = str | Array
"""A tensor of the reference, or a constant."""


class Stored(NamedTuple):
    """An integer tensor of the reference."""

    name: str
    grid: Grid

    @property
    def operands(self) -> list[Operand]:
        """As an integer operator takes it."""
        return [self.name, *scale_and_zero(self.grid)]


def scale_and_zero(grid: Grid) -> list[Operand]:
    return [np.array(grid.scale, np.float32), np.array(grid.zero_point, grid.type.dtype)]


def as_type(grid: Grid, type: NumberType) -> Grid:
    """The same real values in the other 8-bit type, or in its own."""
    moved = _HALF_RANGE * (grid.type.signed - type.signed)
    return replace(grid, type=type, zero_point=grid.zero_point + moved)


class Reference:
    """It names all its tensors itself, so none can be mistaken for one of the source's."""

    def __init__(self, source_opset: int) -> None:
        version = max(source_opset, _OLDEST_OPSET)
        self._opsets = [helper.make_opsetid("", version), helper.make_opsetid(MICROSOFT, 1)]
        self._nodes, self._constants = list[Node](), list[TensorProto]()
        self._numbers = count()

    def name(self) -> str:
        return f"t{next(self._numbers)}"

    def constant(self, values: Array) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(values), self.name()))
        return self._constants[-1].name

    def node(self, op: str, *operands: Operand, **attributes: Any) -> str:
        """Returns its output."""
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        is_microsoft = op.startswith(("QLinear", "QGemm")) and op not in _STANDARD
        attributes = {"domain": MICROSOFT if is_microsoft else ""} | attributes
        self._nodes.append(Node.of(helper.make_node(op, names, [self.name()], **attributes)))
        return self._nodes[-1].output

    def kernel(self, op: str, xs: Sequence[Stored], y: Grid, **attributes: Any) -> Stored:
        """An integer operator."""
        operands = [operand for x in xs for operand in x.operands]
        return Stored(self.node(op, *operands, *scale_and_zero(y), **attributes), y)

    def centred(self, x: Stored) -> str:
        """As doubles, less the zero point."""
        wide = self.node("Cast", x.name, to=TensorProto.DOUBLE)
        return self.node("Sub", wide, np.array(float(x.grid.zero_point)))

    def rounded(self, steps: str, grid: Grid) -> Stored:
        """From doubles, with ties to even, and saturating."""
        moved = self.node("Add", self.node("Round", steps), np.array(float(grid.zero_point)))
        ends = (np.array(float(end)) for end in grid.type.range)
        return self.cast(self.node("Clip", moved, *ends), grid)

    def cast(self, x: str, grid: Grid) -> Stored:
        return Stored(
            self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(grid.type.dtype)), grid
        )

    def retyped(self, x: Stored, type: NumberType) -> Stored:
        if x.grid.type == type:
            return x
        grid = as_type(x.grid, type)
        wide = self.node("Cast", x.name, to=TensorProto.INT32)
        moved = self.node("Add", wide, np.array(grid.zero_point - x.grid.zero_point, np.int32))
        return self.cast(moved, grid)

    def runner(self, inputs: Mapping[str, Stored], outputs: Mapping[str, Stored]) -> Runner:
        """The part between these tensors, which go by their keys here."""
        dtypes = {x.name: x.grid.type.dtype for x in inputs.values()}
        wanted: Sequence[str] = [y.name for y in outputs.values()]
        nodes = leading_to(self._nodes, wanted, dtypes)
        run = runtime.runner(runtime.model_of(nodes, self._constants, dtypes, wanted, self._opsets))

        def by_key(tensors: Tensors) -> Tensors:
            found = run({x.name: tensors[key] for key, x in inputs.items()})
            return {key: found[y.name] for key, y in outputs.items()}

        return by_key
