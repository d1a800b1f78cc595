"""Handing the operators of a TFLite model to their handlers."""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers import quantised
from refmodel.importers.builder import Builder
from refmodel.importers.drafts import HWC, Dims, Draft, Shape, map_shape, require
from refmodel.importers.options import Options
from refmodel.importers.quantised import Grid, number_type
from refmodel.importers.refusal import UNKNOWN_OPERATOR
from refmodel.importers.tflite import runtimes
from refmodel.importers.tflite.cutting import chosen_part
from refmodel.importers.tflite.file import RESHAPES, Operator, Tensor, TfliteFile
from refmodel.importers.tflite.rules import LITERT, MICRO
from refmodel.importers.tflite.runtimes import Runtime
from refmodel.importers.translation import Runner, Tensors, Translation, needed

Handler = Callable[["Reader", Operator], object]

_NO_MICRO = (
    "TFLite Micro is not installed (on Linux: pip install tflite-micro). The layers in which it "
    "may differ from LiteRT are unchecked, and the others are compared with LiteRT."
)


class Reader:
    """What a handler works with: `builder` takes the layers, and `rules` has the arithmetic."""

    def __init__(self, file: TfliteFile, options: Options, handlers: Mapping[str, Handler]) -> None:
        self._file, self._handlers, self._notes = file, handlers, list[str]()
        self._parts: dict[str, tuple[Tensor, Callable[[Array], Array]]] = {}
        self.rules = MICRO if options.runtime == "tflite-micro" else LITERT
        self.flow = chosen_part(file, options, self._notes)
        self.builder = Builder(self.flow, {key: t.dims for key, t in file.tensors.items()}, HWC)
        if all(t.dtype.kind == "f" for op in self.flow.steps for t in op.outputs):
            x = file.tensors[self.flow.inputs[0]]
            if x.dtype.kind == "f":
                raise InputError(
                    f"its layers read {x.dtype} {list(x.dims)}, not integers; convert it with "
                    "full int8 quantisation, or import the float model as ONNX"
                )
        self.builder.start_inputs(lambda key: self._start(file.tensors[key]))
        self._ends = self.builder.walk(self._handle)

    def _start(self, x: Tensor) -> None:
        is_batch = 2 <= len(x.dims) <= 4 and 0 not in x.dims
        require(is_batch, f"its input is {list(x.dims)}, not a batch of vectors or maps")
        was_float = x not in self._file.inputs and any(
            op.output is x and op.op == "QUANTIZE" and op.input(0).dtype.kind == "f"
            for op in self._file.operators
        )
        table = _index_grid(x).input_table(was_float) | {"rounding": "half_away"}  # as QUANTIZE
        self.builder.start(x.key, self._input_map(x), HWC, table)

    def _input_map(self, x: Tensor) -> Shape:
        """The input as the first window sees it, which may be after a reshape."""
        dims, seen = x.dims[1:], x
        for op in self.flow.steps:
            if op.optional(0) is seen and op.op not in RESHAPES and len(dims) == 2:
                if op.op == "MEAN":
                    return map_shape(dims, HWC)
                seen = op.output
            elif op.optional(0) is seen:
                after = op.output.dims[1:]
                if op.op in RESHAPES and len(after) == 3:
                    if len(dims) == 2 and 1 in after[:2] and after[2] == dims[1]:
                        return map_shape(dims, HWC)
                    if seen is x and prod(after) == prod(dims):
                        return map_shape(after, HWC)
                break
        return (1, dims[0], dims[1]) if len(dims) == 2 else map_shape(dims, HWC)

    def _handle(self, op: Operator) -> None:
        require(op.op in self._handlers, UNKNOWN_OPERATOR)
        require(self.flow.maps_of(op), "it reads no feature map")
        for tensor in op.outputs:
            require(tensor.data is None and prod(tensor.dims), "it has no feature map")
        self._handlers[op.op](self, op)

    def alias(self, x: Tensor, dims: Dims) -> str:
        """A key for the same values in another shape, which the model has no tensor for."""
        return self._made_from(x, dims, lambda values: values.reshape(-1, *dims[1:]))

    def part_of(self, x: Tensor, axis: int, part: range) -> str:
        """Likewise, for some of them."""
        dims = (*x.dims[:axis], len(part), *x.dims[axis + 1 :])
        return self._made_from(x, dims, lambda values: values.take(part, axis))

    def _made_from(self, x: Tensor, dims: Dims, make: Callable[[Array], Array]) -> str:
        key = f"{x.key}, part {len(self._parts)}"
        self._parts[key], self.builder.dims[key] = (x, make), dims
        return key

    def _with_parts(self, run: Runner) -> Runner:
        def run_all(inputs: Tensors) -> Tensors:
            found = {**inputs, **run(inputs)}
            made = {k: make(found[x.key]) for k, (x, make) in self._parts.items() if x.key in found}
            return found | made

        return run_all

    def tabulate(self, root: str, steps: Sequence[Operator]) -> None:
        """Makes one lookup of operators that give a function of `root`, element by element."""
        y = steps[-1].output
        draft = self.builder.function(root, steps, y.key)
        draft.table["output"] = y.grid.table
        if not self.builder.is_refused(root):
            draft.arrays["table"] = self._entries(draft, runtimes.litert)

    def _entries(self, draft: Draft, runtime: Runtime) -> Array:
        """The runtime's own answer for every value, in as many runs as that takes."""
        x = self._file.tensors[str(draft.root)]
        values = _index_grid(x).addresses
        run = runtime(self._file.excerpt(draft.steps, [x.key], [draft.tensor]))
        cases = -(-values.size // prod(x.dims[1:]))
        answers = run({x.key: np.resize(values, (cases, *x.dims[1:]))})[draft.tensor]
        return answers.ravel()[: values.size]

    def translation(self) -> Translation:
        flow, drafts = self.flow, needed(self.builder.drafts, self._ends)
        quantised.write_activations(drafts)
        layers = [draft for draft in drafts if draft.kind != "input"]
        keys = [
            self._parts[d.tensor][0].key if d.tensor in self._parts else d.tensor for d in layers
        ]
        wanted = [key for key in dict.fromkeys(keys) if key not in flow.inputs]
        excerpt = self._file.excerpt(flow.steps, flow.inputs, wanted)
        name, runtime, unchecked = "LiteRT's reference kernels", runtimes.litert, []
        if self.rules is MICRO and runtimes.has_micro():
            runtimes.require_micro_runs(excerpt)
            name, runtime = "TFLite Micro", runtimes.micro
            for draft in layers:
                if draft.root:
                    draft.arrays["table"] = self._entries(draft, runtimes.micro)
        elif self.rules is MICRO:
            unchecked = [draft for draft in layers if _may_differ_in_micro(draft)]
            self._notes.append(_NO_MICRO)
        in_float = [d for d in layers if _is_in_float(d)]
        return Translation(
            drafts,
            self.builder.ports(drafts, self._ends),
            name,
            self._with_parts(runtime(excerpt)),
            self._notes,
            unchecked=unchecked,
            in_float=in_float,
        )


def _index_grid(x: Tensor) -> Grid:
    """Integers with no scale, such as raw pixels, stand for themselves."""
    if x.dtype in (np.int8, np.uint8) and not x.scales.size:
        return Grid(number_type(x.dtype), 1, 0)
    return x.grid


def _is_in_float(draft: Draft) -> bool:
    is_rescaled = draft.kind == "rescale" and draft.table["op"] == "lookup" and not draft.root
    has_floats = any(op.output.dtype.kind == "f" for op in draft.steps)
    return has_floats or is_rescaled or draft.table.get("arithmetic") == "tflite_float"


def _may_differ_in_micro(draft: Draft) -> bool:
    is_wide = any(op.output.dtype == np.int16 for op in draft.steps) and not draft.only_moves
    return draft.kind == "fc" or draft.root is not None or is_wide
