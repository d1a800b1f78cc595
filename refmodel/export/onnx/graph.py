"""Building ONNX nodes on integers whose range is known, so that none can wrap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from refmodel.export.onnx import protos
from refmodel.export.onnx.protos import pb
from refmodel.fixed import Array, Range

INT32, INT64, DOUBLE = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float64)
EXACT_IN_DOUBLE = Range(-1 << 53, 1 << 53)


class NotExpressibleError(Exception):
    """A value does not fit int64, ONNX's widest signed type."""


def dtype_for(values: Range) -> np.dtype[Any]:
    if values.signed_bits > 64:
        raise NotExpressibleError(f"a value needs {values.signed_bits} bits, and int64 has 64")
    return INT32 if values.signed_bits <= 32 else INT64


class Graph:
    def __init__(self) -> None:
        self.nodes: list[pb.NodeProto] = []
        self.constants: list[pb.TensorProto] = []
        self.scope = ""
        self.arguments: dict[str, Value] = {}
        """What the layer that is being written reads, by its own names."""
        self._numbers = count()

    def name(self, hint: str) -> str:
        return f"{self.scope}/{hint}{next(self._numbers)}"

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = self.name(op)
        self.nodes.append(protos.node(op, inputs, output, **attributes))
        return output

    def constant(self, values: Any, dtype: Any = INT64) -> str:
        self.constants.append(protos.tensor(self.name("c"), np.asarray(values, dtype)))
        return self.constants[-1].name

    def cast(self, name: str, dtype: Any) -> str:
        return self.node("Cast", name, to=protos.element_type(dtype))

    def integers(self, values: int | Array) -> "Value":
        held = span(values)
        return Value(self, self.constant(values, dtype_for(held)), dtype_for(held), held)

    def scan(
        self,
        start: "Value",
        slices: Sequence["Value"],
        step: Callable[..., "Value"],
        keeps_all: bool = False,
    ) -> "Value":
        """state = step(state, *rows) for each row of `slices`. It must stay in `start`'s range.

        It gives the last state or, with `keeps_all`, each of them along a new first axis.
        """
        outer, self.nodes = self.nodes, []
        arguments = [replace(value, name=self.name("in")) for value in (start, *slices)]
        result = self.node("Identity", step(*arguments).to(start.dtype))
        results = [result, self.node("Identity", result)] if keeps_all else [result]
        body = pb.GraphProto(
            node=self.nodes,
            name=self.name("body"),
            input=[protos.port(value.name, value.dtype) for value in arguments],
            output=[protos.port(name, start.dtype) for name in results],
        )
        self.nodes = outer
        names = (value.name for value in (start, *slices))
        name = self.node("Scan", *names, body=body, num_scan_inputs=len(slices))
        if keeps_all:
            name = self.name("states")
            self.nodes[-1].output.append(name)
        return replace(start, name=name)


@dataclass(frozen=True)
class Value:
    """An integer tensor. Arithmetic on it picks int32 or int64 from the ranges involved.

    One that is held in doubles stays in them for as long as they hold every integer involved.
    """

    graph: Graph
    name: str
    dtype: np.dtype[Any]
    range: Range

    __array_ufunc__ = None  # an array on the left of an operator must not take it apart

    def to(self, dtype: Any) -> str:
        return self.name if self.dtype == dtype else self.graph.cast(self.name, dtype)

    def within(self, values: Range) -> "Value":
        """The same tensor, known by other means to lie in this range."""
        return replace(self, range=values)

    def narrowed(self) -> "Value":
        dtype = dtype_for(self.range)
        return replace(self, name=self.to(dtype), dtype=dtype)

    def in_doubles(self) -> "Value":
        """If they are exact for it. onnxruntime divides and clips them several times faster."""
        if not EXACT_IN_DOUBLE.covers(self.range):
            return self.narrowed()
        return replace(self, name=self.to(DOUBLE), dtype=DOUBLE)

    def rounded(self, op: str, divisor: "Operand") -> "Value | None":
        """value / divisor by ONNX's Floor or Round, if doubles hold that quotient exactly."""
        if self.dtype != DOUBLE or isinstance(divisor, Value):
            return None
        powers = np.array(divisor, object, ndmin=1)
        if (powers & powers - 1).any() or span(divisor).high > EXACT_IN_DOUBLE.high:
            return None
        exact = self.graph.node("Mul", self.name, self.graph.constant(1 / divisor, DOUBLE))
        corners = [end // d for end in self.range for d in span(divisor)]
        result = Range(min(corners), max(corners) + (op == "Round"))
        return Value(self.graph, self.graph.node(op, exact), DOUBLE, result)

    def moved(self, op: str, *constants: Sequence[int] | Array, **attributes: Any) -> "Value":
        """After an operator that only rearranges elements."""
        inputs = map(self.graph.constant, constants)
        return replace(self, name=self.graph.node(op, self.name, *inputs, **attributes))

    def binary(self, op: str, other: "Operand", result: Range) -> "Value":
        held = result.joined(self.range).joined(span(other))
        dtype = dtype_for(held) if op in ("Div", "Mod") else self._dtype_with(other, held)
        name = self.graph.node(op, self.to(dtype), self._as(other, dtype))
        return Value(self.graph, name, dtype, result)

    def compared(self, op: str, other: "Operand") -> str:
        return self.binary(op, other, Range(0, 1)).name

    def where(self, condition: str, other: "Operand") -> "Value":
        """`other` where the condition holds, and this value elsewhere."""
        result = self.range.joined(span(other))
        dtype = self._dtype_with(other, result)
        name = self.graph.node("Where", condition, self._as(other, dtype), self.to(dtype))
        return Value(self.graph, name, dtype, result)

    def _dtype_with(self, other: "Operand", held: Range) -> np.dtype[Any]:
        has_double = self.dtype == DOUBLE or (isinstance(other, Value) and other.dtype == DOUBLE)
        return DOUBLE if has_double and EXACT_IN_DOUBLE.covers(held) else dtype_for(held)

    def _as(self, other: "Operand", dtype: np.dtype[Any]) -> str:
        return other.to(dtype) if isinstance(other, Value) else self.graph.constant(other, dtype)

    def __add__(self, other: "Operand") -> "Value":
        (a, b), (c, d) = self.range, span(other)
        if c == d == 0 and not isinstance(other, Value):
            return self
        return self.binary("Add", other, Range(a + c, b + d))

    def __mul__(self, other: "Operand") -> "Value":
        factors = span(other)
        if factors == (1, 1) and not isinstance(other, Value):
            return self
        corners = [a * b for a in self.range for b in factors]
        return self.binary("Mul", other, Range(min(corners), max(corners)))

    def __neg__(self) -> "Value":
        return self * -1

    def __mod__(self, divisor: "Operand") -> "Value":
        """ONNX's Mod on integers takes the sign of the divisor, as Python's does."""
        result = Range(0, span(divisor).high - 1)
        if quotient := self.rounded("Floor", divisor):
            return (self + quotient * -divisor).within(result)
        return self.binary("Mod", divisor, result)

    def __floordiv__(self, divisor: "Operand") -> "Value":
        """ONNX's Div truncates, which is the floor only for a dividend that is not negative."""
        least, most = span(divisor)
        if most == 1:
            return self
        if quotient := self.rounded("Floor", divisor):
            return quotient
        corners = [end // d for end in self.range for d in (least, most)]
        result = Range(min(corners), max(corners))
        lift = max(-result.low, 0)
        if (self.range.high + lift * most).bit_length() < 63 and (lift * most).bit_length() < 63:
            wide = divisor if isinstance(divisor, Value) else np.asarray(divisor, object)
            lifted: Value = self + wide * lift
            return lifted.binary("Div", divisor, result.moved(lift)) + -lift
        truncated = self.binary("Div", divisor, Range(result.low, max(result.high, 0)))
        multiple = truncated.binary("Mul", divisor, self.range.joined(Range(0, 0)))
        is_above = self.graph.cast(multiple.compared("Greater", self), truncated.dtype)
        return truncated.binary("Sub", replace(truncated, name=is_above, range=Range(0, 1)), result)

    def taking(self, index: "Value") -> "Value":
        """The entries of this list at each index."""
        return replace(self, name=self.graph.node("Gather", self.name, index.narrowed().name))


Operand = Value | int | Array


def span(operand: Operand) -> Range:
    return operand.range if isinstance(operand, Value) else Range.of(np.asarray(operand, object))
