"""Handing the nodes of a QONNX or QCDQ model to their handlers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import frexp

import numpy as np

from refmodel.fixed import Array, NumberType, Range, Rounding
from refmodel.importers.builder import Builder
from refmodel.importers.drafts import CHW, Draft, Table, Unsupported, View, require
from refmodel.importers.onnx import qonnx
from refmodel.importers.onnx.dataflow import quantisers
from refmodel.importers.onnx.dataflow.values import Value
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.inputs import input_map
from refmodel.importers.onnx.node import RESHAPES, Node
from refmodel.importers.options import Options
from refmodel.importers.quantised import FLOAT_BITS, Grid
from refmodel.importers.translation import Tensors, Translation, in_batches_of, needed
from refmodel.importers.walker import Lost

Handler = Callable[["DataflowReader", Node], object]

_PIXELS = NumberType(False, 8)
_NO_INPUT_GRID = "its input has no quantiser; for 8-bit pixels, add --scale, such as --scale 1/255"


def first_quantiser(graph: Graph, tensor: str) -> tuple[Node | None, list[Node]]:
    """The quantiser through which all of an input goes, and the nodes on the way there."""
    path: list[Node] = []
    while len(readers := graph.flow.readers[tensor]) == 1:
        node = readers[0]
        if node.op in (*quantisers.QUANTISERS, "DequantizeLinear"):
            return node, path
        if node.op not in (*RESHAPES, "Transpose", "Add", "Sub", "Mul", "Div", "Cast"):
            break
        if len(graph.flow.maps_of(node)) > 1:
            break
        path.append(node)
        tensor = node.output
    return None, path


class DataflowReader:
    """What a handler works with.

    A handler gives `builder` the layer, and `enter` the tensor's value and a rule for its integers.
    These rules are the reference: the source's own nodes, but with sums that are exact.
    """

    def __init__(self, graph: Graph, options: Options, handlers: Mapping[str, Handler]) -> None:
        self.graph, self.builder = graph, Builder(graph.flow, graph.dims, CHW)
        self.values: dict[str, Value] = {}
        self.quantised = set[str]()
        """The tensors that a quantiser gives."""
        self._rules: dict[str, Callable[[Tensors], Array]] = {}
        self._scaled: dict[str, str] = {}
        """The output of the source that each layer after the last sum stands for."""
        self.builder.start_inputs(partial(self._start, options=options))
        self._inputs = list(self.builder.drafts)
        self.builder.walk(partial(self._handle, handlers))
        self._ends = [self._end(y) for y in graph.flow.outputs]

    def _start(self, x: str, options: Options) -> None:
        shape, layout = input_map(self.graph, x)
        if options.preprocesses:
            table: Table = {"type": str(_PIXELS)}
            value = Value.of(shape[0], *options.preprocessing(shape[0]), _PIXELS.range.high)
        else:
            table, value = self._on_first_grid(x, shape[0])
        self.builder.start(x, shape, layout, table)
        self.values[x] = value

    def _on_first_grid(self, x: str, channels: int) -> tuple[Table, Value]:
        """The input is what its quantiser gives, which therefore needs no layer."""
        graph, (node, _) = self.graph, first_quantiser(self.graph, x)
        if node is None or node.op in ("MultiThreshold", "Trunc"):
            raise Unsupported(_NO_INPUT_GRID)
        rounding = Rounding.HALF_EVEN
        if node.op in qonnx.OPERATORS:
            levels, rounding = quantisers.of_qonnx(graph, node), qonnx.rounding(node)
        else:
            integers = node.input(0) if node.op == "DequantizeLinear" else node.output
            after = graph.flow.readers[integers]
            if len(after) == 1 and after[0].op == "Clip":
                integers = after[0].output
            levels = quantisers.of_integers(graph, integers, graph.constant(node, 2, 0))
            levels = replace(levels, scale=graph.constant(node, 1))
        is_single = len(np.unique(levels.scale)) == len(np.unique(levels.zero)) == 1
        require(is_single, "its input's quantiser has several scales; for pixels, add --scale")
        scale, zero = float(levels.scale.flat[0]), int(levels.zero.flat[0])
        if levels.type.is_bipolar:
            return {"type": str(levels.type)}, Value.of(channels, scale, 0, 1)
        table = Grid(levels.type, scale, zero).input_table(graph.dtypes[x].kind == "f")
        if rounding is not Rounding.HALF_EVEN:
            table["rounding"] = str(rounding)
        reach = levels.type.range.moved(-zero).magnitude
        if graph.dtypes[x].kind != "f":
            return table, Value.of(channels, 1, zero, reach)
        return table, Value.of(channels, scale, 0, reach)

    def _handle(self, handlers: Mapping[str, Handler], node: Node) -> None:
        self.graph.handler(handlers, node)(self, node)
        for y in set(node.writes).intersection(self.graph.flow.outputs, self.values):
            require(self.values[y].is_linear, "no quantiser follows it")

    def value(self, x: str) -> Value:
        self.builder.view(x)
        if x not in self.values:
            raise Lost
        return self.values[x]

    def enter(self, y: str, value: Value, rule: Callable[[Tensors], Array]) -> None:
        """`rule` gives its integers from those of earlier tensors, all in the source's layout."""
        self.values[y], self._rules[y] = value, rule

    def spread(self, tensor: str, by_channel: Array) -> Array:
        """One number for each channel of a layer, as it lies over one case of a tensor."""
        return self.builder.view(tensor).spread(by_channel)

    def as_read(self, x: str, value: Value, draft: Draft) -> Value:
        """`value` is that of `x`. A layer may read it through a reshape, with other channels."""
        source = draft.inputs[0]
        if source.tensor != x or source is self.builder.view(x).draft:
            return value
        return with_channels(value, self.spread(x, value.kinds), View(source, source.index))

    def _end(self, y: str) -> Draft:
        """A last scale that is the same in all channels changes no class, and is left off."""
        value, notes = self.values[y].linear(), self.builder.notes
        gain, offset = value.gain, value.offset
        if gain[0] > 0 and (gain == gain[0]).all() and (offset == offset[0]).all():
            if (gain[0], offset[0]) != (1, 0):
                added = (
                    f" {'-' if offset[0] < 0 else '+'} {abs(offset[0]):.8g}" if offset[0] else ""
                )
                notes.append(f"Left off the last scale: {y!r} is {gain[0]:.8g} * output{added}.")
            return self.builder.view(y).draft
        fraction = 1 - frexp(abs(gain).max())[1]  # a step is no coarser than the coarsest channel's
        shifts = np.maximum(FLOAT_BITS - np.frexp(gain)[1], fraction + 1)
        multipliers = np.rint(np.ldexp(gain, shifts)).astype(np.int64)
        offsets = np.rint(np.ldexp(offset, fraction)).astype(np.int64)
        reach = int((abs(gain) * value.reach + abs(offset)).max() * 2**fraction) + 2
        scaled = self.builder.like(y, "scaled")
        draft = self.builder.elementwise("norm", {"op": "requantize"}, [y], scaled)
        draft.table["output"] = {
            "type": str(NumberType.holding(Range(-reach, reach), fraction)),
            "multiplier": multipliers.tolist(),
            "shift": shifts.tolist(),
            "offset": offsets.tolist(),
            "rounding": "half_up",
        }
        times, over, plus = (
            self.spread(y, v).astype(object) for v in (multipliers, shifts - fraction, offsets)
        )

        def rule(found: Tensors) -> Array:
            half = 1 << (over - 1)
            return np.asarray(((found[y] * times + half) >> over) + plus, np.int64)

        self._scaled[scaled] = y
        self.enter(scaled, Value.of(len(gain), 2.0**-fraction, 0, reach), rule)
        return draft

    def translation(self) -> Translation:
        graph, flow = self.graph, self.graph.flow
        drafts = needed(self.builder.drafts, self._ends)
        layers = [draft for draft in drafts if draft.kind != "input"]
        batch = graph.dims[flow.inputs[0]][0]
        # Where the source gives whole steps, its own floats can be read as integers.
        readable = {y: y for y in (*self.quantised, *flow.outputs)} | self._scaled
        readable = {y: x for y, x in readable.items() if self.values[y].linear().gain.all()}
        views = {y: self.builder.view(y) for y in readable}
        source = graph.runner(readable.values())

        def as_written(inputs: Tensors) -> Tensors:
            found = source({x: self._reals(x, n) for x, n in self._centred(inputs).items()})
            given = {
                view.draft.tensor: view.as_draft_has(self._steps(y, found[readable[y]]))
                for y, view in views.items()
            }
            return self._run(layers, inputs, given)

        return Translation(
            drafts,
            self.builder.ports(drafts, self._ends),
            "onnxruntime with exact sums",
            in_batches_of(batch, lambda inputs: self._run(layers, inputs, {})),
            [*graph.notes, *self.builder.notes],
            in_float=[draft for draft in layers if any(v.draft is draft for v in views.values())],
            as_written=in_batches_of(batch, as_written),
            takes_pixels=True,
        )

    def _centred(self, inputs: Tensors) -> dict[str, Array]:
        found = {}
        for draft in self._inputs:
            if draft.tensor in inputs:
                (type, zero), x = coding(draft), inputs[draft.tensor].astype(np.int64)
                found[draft.tensor] = 2 * x - 1 if type and type.is_bipolar else x - zero
        return found

    def _reals(self, x: str, integers: Array) -> Array:
        value = self.values[x]
        return np.asarray(integers * self.spread(x, value.gain) + self.spread(x, value.offset))

    def _steps(self, y: str, reals: Array) -> Array:
        value = self.values[y].linear()
        steps = (reals - self.spread(y, value.offset)) / self.spread(y, value.gain)
        return np.asarray(np.rint(steps), np.int64)

    def _run(self, layers: Sequence[Draft], inputs: Tensors, given: Tensors) -> Tensors:
        """The stored values of each layer. `given` tensors take the place of their rules."""
        found = self._centred(inputs)
        for y, rule in self._rules.items():
            found[y] = given[y] if y in given else rule(found)
        return {d.tensor: quantisers.stored(found[d.tensor], *coding(d)) for d in layers}


def with_channels(value: Value, kinds: Array, view: View) -> Value:
    """`kinds` has, for each element of a tensor, the channel of `value` that it comes from."""
    try:
        return value.of_channels(view.per_channel(kinds).astype(np.int64))
    except Unsupported:
        raise Unsupported("it puts values that have different scales into one channel") from None


def coding(draft: Draft) -> tuple[NumberType | None, int]:
    """The type and zero point of a layer's output. A sum has whatever type holds it."""
    if draft.only_moves or draft.table.get("mode") == "max":
        found = set(map(coding, draft.inputs))
        return found.pop() if len(found) == 1 else (None, 0)
    table = draft.table.get("output", draft.table)
    return NumberType.parse(table["type"]) if "type" in table else None, table.get("zero_point", 0)
