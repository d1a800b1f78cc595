"""Handing the nodes of a QDQ or QOperator model to their handlers."""

from collections.abc import Callable, Mapping, Sequence

from refmodel.fixed import NumberType
from refmodel.importers import quantised
from refmodel.importers.builder import Builder
from refmodel.importers.drafts import CHW, Draft, Unsupported, require
from refmodel.importers.onnx import functions, source_runs
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.grids import (
    NO_GRID,
    grid_at,
    is_integer_operator,
    only_grid,
    target_grid,
)
from refmodel.importers.onnx.inputs import input_map
from refmodel.importers.onnx.node import Node
from refmodel.importers.onnx.reference import Reference, Stored, scale_and_zero
from refmodel.importers.quantised import Grid
from refmodel.importers.translation import Runner, Tensors, Translation, in_batches_of, needed
from refmodel.importers.walker import Lost

Handler = Callable[["QuantisedReader", Node], object]

CONSTANT_OPERAND = "it has a constant in the place of a feature map"


class QuantisedReader:
    """What a handler works with.

    A handler takes its maps with `operand`, gives `builder` the layer, and gives `reference` the
    integer kernel that the layer must equal. It enters that kernel's output in `stored`.
    """

    def __init__(self, graph: Graph, handlers: Mapping[str, Handler]) -> None:
        self.graph, self.reference = graph, Reference(graph.opset)
        self.builder = Builder(graph.flow, graph.dims, CHW)
        self.stored: dict[str, Stored] = {}
        """The integers that each tensor of the source has become."""
        self.floats: dict[str, str] = {}
        """The reference's name for each float inside a function, which no layer holds."""
        self.unchecked: list[Draft] = []
        """Layers that no integer kernel vouches for."""
        self._derived: dict[str, str] = {}
        """For each tensor that the source lacks: the one that it is a function of."""
        self.builder.start_inputs(self._start)
        self._ends = self.builder.walk(lambda node: graph.handler(handlers, node)(self, node))

    def _start(self, x: str) -> None:
        grid = only_grid(self.graph, x)
        if grid is None:
            raise Unsupported("its input is not quantised")
        self.stored[x] = Stored(self.reference.name(), grid)
        table = grid.input_table(self.graph.dtypes[x].kind == "f")
        self.builder.start(x, *input_map(self.graph, x), table)

    def operand(self, node: Node, position: int = 0) -> Stored:
        """A map, on the grid that an integer operator states, or else on its own."""
        x, graph = node.input(position), self.graph
        require(x not in graph.constants, CONSTANT_OPERAND)
        if is_integer_operator(node) or node.op == "DequantizeLinear":
            grid = grid_at(graph, node, position + 1, x)
            if x not in self.stored and self.builder.is_refused(x):
                return Stored("", grid)
            return Stored(self._held(x).name, grid)
        if x in self.floats and x not in self.stored:
            self.quantise(graph.flow.producers[x], self.floats[x], target_grid(graph, x))
        return self._held(x)

    def _held(self, x: str) -> Stored:
        if x not in self.stored and self.builder.is_refused(x):
            raise Lost
        require(x in self.stored, "it reads a side output as a feature map")
        return self.stored[x]

    def layer_input(
        self, node: Node, position: int = 0, type: NumberType | None = None
    ) -> tuple[str, Stored]:
        """The tensor to give `builder`, and its integers, for a layer that subtracts a zero point.

        With `type`, a map of the other 8-bit type is moved by 128 first, in a layer of its own.
        """
        name, x = node.input(position), self.operand(node, position)
        is_same = self.written_zero_point(node, position) == x.grid.zero_point
        require(is_same, "it reads its input with another zero point than that was written with")
        if type is None or type == x.grid.type:
            return name, x
        moved = self.builder.like(name, f"as {type}")
        self._derived[moved] = name
        y = self.stored[moved] = self.reference.retyped(x, type)
        draft = self.builder.elementwise("rescale", {"op": "requantize"}, [name], moved)
        draft.table["output"] = y.grid.table
        return moved, y

    def derive(self, x: str, kind: str, y: Stored) -> str:
        """Adds a table that turns a map into `y`, and names its output."""
        name = self.builder.like(x, kind)
        draft = self.builder.elementwise(kind, {"op": "lookup", "table": {}}, [x], name)
        draft.root, draft.table["output"] = x, y.grid.table
        self.stored[name], self._derived[name] = y, x
        return name

    def on_grid(self, node: Node, position: int, grid: Grid) -> str:
        """The tensor to give `builder`, for a layer that copies a map onto this grid."""
        name, x = node.input(position), self.operand(node, position)
        if x.grid == grid and self.written_zero_point(node, position) == grid.zero_point:
            return name
        reals = self.reference.node("DequantizeLinear", *x.operands)
        y = self.reference.node("QuantizeLinear", reals, *scale_and_zero(grid))
        return self.derive(name, "rescale", Stored(y, grid))

    def written_zero_point(self, node: Node, position: int = 0) -> int:
        """Of a map, as the layer before has it. A DequantizeLinear may state another."""
        x, draft = self.operand(node, position), self.builder.view(node.input(position)).draft
        if quantised.type_giver(draft).kind == "refused":
            return x.grid.zero_point
        return int(quantised.stored_as(draft)["zero_point"])

    def output_grid(self, node: Node, position: int) -> Grid:
        """An integer operator has it at `position`. A float one gets it from what follows."""
        if is_integer_operator(node):
            return grid_at(self.graph, node, position, node.output)
        return target_grid(self.graph, node.output)

    def as_floats(self, node: Node, position: int) -> str:
        """A float input of a node, in the reference."""
        x = node.input(position)
        if x in self.graph.constants:
            return self.reference.constant(self.graph.constants[x])
        if x in self.floats:
            return self.floats[x]
        return x and self.reference.node("DequantizeLinear", *self._held(x).operands)

    def quantise(self, node: Node, floats: str, grid: Grid) -> None:
        """Ends a function: `floats` is what `node` gives, in the reference, before rounding."""
        y = self.reference.node("QuantizeLinear", floats, *scale_and_zero(grid))
        self.tabulate(node, Stored(y, grid))

    def tabulate(self, node: Node, y: Stored) -> None:
        """Makes one lookup of the function that ends with this node, which gives `y`."""
        root, steps = self.function_root(node)
        require(root not in self.stored or self.stored[root].grid.type.bits <= 8, NO_GRID)
        self.builder.function(root, steps, node.output).table["output"] = y.grid.table
        self.stored[node.output] = y

    def _is_held(self, x: str) -> bool:
        return x not in self.floats and self.builder.holds(x)

    def is_function(self, node: Node) -> bool:
        return functions.is_function(self.graph, node, self._is_held)

    def function_root(self, node: Node) -> tuple[str, list[Node]]:
        return functions.root_of(self.graph, node, self._is_held)

    def translation(self) -> Translation:
        graph, flow = self.graph, self.graph.flow
        drafts = needed(self.builder.drafts, self._ends)
        quantised.write_activations(drafts)
        layers = [draft for draft in drafts if draft.kind != "input"]
        for draft in layers:
            if draft.root:
                self._fill_table(draft, draft.root)
        inputs = {x: self.stored[x] for x in flow.inputs}
        run = self.reference.runner(inputs, {d.tensor: self.stored[d.tensor] for d in layers})
        floats = source_runs.nodes_in_float(graph)
        in_float = [draft for draft in layers if floats.intersection(draft.steps)]
        grids = {name: x.grid for name, x in self.stored.items()}
        return Translation(
            drafts,
            self.builder.ports(drafts, self._ends),
            "onnxruntime's integer kernels",
            in_batches_of(graph.dims[flow.inputs[0]][0], run),
            self._notes(layers),
            unchecked=self.unchecked,
            in_float=in_float,
            as_written=self._as_written(layers, grids) if in_float else None,
            as_deployed=source_runs.as_deployed(
                graph, grids, {y: self.builder.view(y) for y in flow.outputs}
            ),
        )

    def _as_written(self, layers: Sequence[Draft], grids: Mapping[str, Grid]) -> Runner:
        """Tensors that the source lacks follow from those that it has."""
        tensors = dict.fromkeys(draft.tensor for draft in layers)
        derived = {y: x for y, x in self._derived.items() if y in tensors}
        own = [*(y for y in tensors if y not in derived), *derived.values()]
        source = source_runs.as_written(self.graph, grids, own)
        tables = {
            y: self.reference.runner({x: self.stored[x]}, {y: self.stored[y]})
            for y, x in derived.items()
        }

        def run(inputs: Tensors) -> Tensors:
            found = source(inputs)
            return {**found, **{y: table(found)[y] for y, table in tables.items()}}

        return run

    def _fill_table(self, draft: Draft, root: str) -> None:
        x = self.stored[root]
        run = self.reference.runner({"x": x}, {"y": self.stored[draft.tensor]})
        draft.arrays["table"] = run({"x": x.grid.addresses})["y"].ravel()

    def _notes(self, layers: Sequence[Draft]) -> list[str]:
        graph, notes = self.graph, []
        if any(graph.dtypes[x].kind == "f" for x in graph.flow.inputs):
            notes.append("Left off the leading QuantizeLinear; the input is its output.")
        notes += [*graph.notes, *self.builder.notes]
        if any(graph.dtypes[y].kind == "f" for y in graph.flow.outputs):
            notes.append("Left off the trailing DequantizeLinear.")
        nodes = (node for draft in layers if not draft.root for node in draft.steps)
        if any(source_runs.computes_in_float(graph, node) for node in nodes):
            notes.append(
                "Fused the float operators and their QuantizeLinear steps into integer ones."
            )
        return notes
