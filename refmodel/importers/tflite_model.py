"""The operators of an int8 TFLite model, as drafts."""

from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from refmodel import limits
from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers import quantised, tflite_rules
from refmodel.importers.builder import UNKNOWN_OPERATOR, Builder
from refmodel.importers.drafts import HWC, Draft, Table, map_shape, require
from refmodel.importers.tflite_file import RESHAPES, Operator, Tensor, TfliteFile, names_of
from refmodel.importers.tflite_rules import Rule
from refmodel.importers.translation import Translation, needed
from refmodel.shapes import Window

_ACTIVATIONS, _PADDINGS = names_of("ActivationFunctionType"), names_of("Padding")
_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_LITERT = "LiteRT's reference kernels"
_MICRO_NOTE = (
    "TFLite Micro cannot be run here. Its dense layers follow its source code and are unchecked; "
    "the others have LiteRT's rules, and are compared with LiteRT."
)


def translate(path: Path, runtime: str) -> Translation:
    file, notes = TfliteFile(path), list[str]()
    if len(file.inputs) != 1:
        raise InputError(f"it has {len(file.inputs)} inputs; convert a model with exactly one")
    outputs = [_before_trailing(file, tensor, notes).key for tensor in file.outputs]
    first, operators = _after_leading(file.inputs[0], _leading_to(file, outputs), notes)
    if first.dtype != np.int8 or not 2 <= len(first.dims) <= 4 or not prod(first.dims):
        raise InputError(
            f"its layers read {first.dtype} {list(first.dims)}, not a batch of int8; convert it "
            "with full int8 quantisation, or import the float model as ONNX"
        )
    dims = {tensor.key: tensor.dims for tensor in file.tensors}
    builder = Builder(dims, [*outputs, *(key for op in operators for key in op.reads)], HWC)
    seen = operators[0].output if operators and _makes_map(operators[0], first) else first
    table = first.grid.input_table(file.inputs[0].dtype.kind == "f")
    table |= {"rounding": "half_away"}  # as TFLite's QUANTIZE does
    builder.start(first.key, map_shape(seen.dims[1:], HWC), HWC, table)
    handlers = _HANDLERS | {"FULLY_CONNECTED": partial(_dense, rule=tflite_rules.DENSE[runtime])}
    for op in operators:
        with builder.node(op.label, [tensor.key for tensor in op.outputs]):
            require(op.op in handlers, UNKNOWN_OPERATOR)
            for tensor in (op.input(0), *op.outputs):
                require(tensor.dtype == np.int8, f"it works on {tensor.dtype}, not on int8")
                require(tensor.data is None and prod(tensor.dims), "it has no feature map")
            handlers[op.op](builder, op)
    drafts = needed(builder.drafts, builder.finish(outputs))
    quantised.write_activations(drafts)
    unchecked = [draft for draft in drafts if draft.kind == "fc" and runtime != "litert"]
    notes += [_MICRO_NOTE] * (runtime != "litert")
    run = file.runner(operators, first, [draft.tensor for draft in drafts[1:]])
    return Translation(drafts, _LITERT, run, notes, unchecked)


def _makes_map(op: Operator, first: Tensor) -> bool:
    is_map = len(op.output.dims) == 4 and prod(op.output.dims[1:]) == prod(first.dims[1:])
    return op.op in RESHAPES and is_map


def _before_trailing(file: TfliteFile, tensor: Tensor, notes: list[str]) -> Tensor:
    cut, end = list[Operator](), tensor
    for op in reversed(file.operators):
        if op.output is tensor:
            if op.op not in (*_CONVERSIONS, *RESHAPES, "SOFTMAX") or not op.optional(0):
                break
            tensor = op.input(0)
            if op.op not in RESHAPES:
                cut, end = [op, *cut], tensor
    notes += [f"Left off the trailing {op.label}." for op in cut]
    return end


def _leading_to(file: TfliteFile, outputs: list[str]) -> list[Operator]:
    wanted, operators = set(outputs), []
    for op in reversed(file.operators):
        if any(tensor.key in wanted for tensor in op.outputs):
            wanted.update(op.reads)
            operators.append(op)
    made = [tensor.key for op in operators for tensor in op.outputs]
    if len(set(made) - {file.inputs[0].key}) < len(made):
        raise InputError("two of its operators write one tensor, so it is damaged; copy it again")
    return operators[::-1]


def _after_leading(
    tensor: Tensor, operators: list[Operator], notes: list[str]
) -> tuple[Tensor, list[Operator]]:
    while operators and (op := operators[0]).op in _CONVERSIONS and op.optional(0) is tensor:
        notes.append(f"Left off the leading {op.label}; the input is its output.")
        tensor, operators = op.output, operators[1:]
    return tensor, operators


def _window(op: Operator, kernel: tuple[int, int], dilation: tuple[int, int] = (1, 1)) -> Table:
    dims, stride = op.input(0).dims, (op.option("strideH"), op.option("strideW"))
    require(len(dims) == len(op.output.dims) == 4, "only 2-D maps are supported")
    steps, mode = (*kernel, *stride, *dilation), _PADDINGS.get(op.option("padding"))
    is_sane = mode and all(0 < n < limits.KERNEL_CELLS // 2 for n in steps)
    require(is_sane, "its kernel, stride, dilation or padding is out of range")
    size = (dims[1], dims[2])
    window = Window.over(size, kernel, stride, dilation, "same" if mode == "SAME" else (0, 0, 0, 0))
    require(window.outputs == op.output.dims[1:3], "its output's shape does not follow from it")
    return {"stride": stride, "padding": window.padding}


def _activate(draft: Draft, op: Operator) -> None:
    name = _ACTIVATIONS.get(op.option("fusedActivationFunction"), "activation")
    draft.low, draft.high = tflite_rules.activation_limits(name, op.output.grid)


def _complete(draft: Draft, op: Operator, rule: Rule, channel_axis: int = 0) -> None:
    weights, bias, filters = op.input(1), op.optional(2), len(draft.arrays["weights"])
    scales = quantised.checked_scales(weights.scales, filters)
    require(weights.dtype == np.int8, f"its weights are {weights.dtype}, not int8")
    require(
        len(scales) == 1 or weights.channel_axis == channel_axis, "its scales are not per filter"
    )
    require(not weights.zero_points.any(), "its weights have a zero point")
    output = op.output.grid.table | rule(op.input(0).grid, scales, op.output.grid)
    quantised.complete_mac(draft, np.zeros(1, int), bias.values if bias else None, output)
    _activate(draft, op)


def _conv(builder: Builder, op: Operator, axes: tuple[int, ...]) -> None:
    """`axes` puts the weights in the order filter, channel, row, column."""
    require(len(op.input(1).dims) == 4, "its weights do not have four axes")
    weights: Array = op.input(1).values.transpose(axes)
    require(op.op == "CONV_2D" or weights.shape[1] == 1, "its weights are not depthwise")
    dilation = (op.option("dilationHFactor"), op.option("dilationWFactor"))
    window = _window(op, weights.shape[2:], dilation) | {"dilation": dilation}
    draft = builder.conv(op.input(0).key, op.output.key, weights, window)
    _complete(draft, op, tflite_rules.convolution, axes[0])


def _dense(builder: Builder, op: Operator, rule: Rule) -> None:
    weights = op.input(1).values
    require(weights.ndim == 2 and not op.option("weightsFormat"), "its weights are not a matrix")
    _complete(builder.dense(op.input(0).key, op.output.key, weights), op, rule)


def _require_same_grid(op: Operator) -> None:
    require(op.input(0).grid == op.output.grid, "its input and output have different scales")


def _pool(builder: Builder, op: Operator, table: Table) -> None:
    _require_same_grid(op)
    x, kernel = op.input(0).key, (op.option("filterHeight"), op.option("filterWidth"))
    takes_zeros = table["mode"] == "max" and quantised.is_never_negative(builder.view(x).draft)
    table = table | {"kernel": kernel} | _window(op, kernel)
    draft = builder.pool(x, op.output.key, table, takes_zeros)
    if table["mode"] == "avg":
        draft.table["output"] = op.output.grid.table | {"rounding": "half_away"}
    _activate(draft, op)


def _integers(tensor: Tensor) -> Array:
    require(tensor.dtype.kind == "i", f"its settings are {tensor.dtype}, not integers")
    return tensor.values


def _mean(builder: Builder, op: Operator) -> None:
    x, y = op.input(0), op.output
    draft = builder.global_pool(x.key, y.key, "sum", _integers(op.input(1)).ravel().tolist())
    count = prod(draft.table["kernel"])
    draft.table["output"] = y.grid.table | tflite_rules.mean(x.grid, count, y.grid)


def _add(builder: Builder, op: Operator) -> None:
    a, b, y = op.input(0), op.input(1), op.output
    draft = builder.elementwise("add", {"op": "add"}, [a.key, b.key], y.key)
    terms, scaling = tflite_rules.add(a.grid, b.grid, y.grid)
    draft.table |= {"terms": terms, "output": y.grid.table | scaling}
    _activate(draft, op)


def _pad(builder: Builder, op: Operator) -> None:
    _require_same_grid(op)
    builder.pad(op.input(0).key, op.output.key, _integers(op.input(1)))


def _reshape(builder: Builder, op: Operator) -> None:
    _require_same_grid(op)
    builder.reshape(op.input(0).key, op.output.key)


_HANDLERS: dict[str, Callable[[Builder, Operator], None]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    "CONV_2D": partial(_conv, axes=(0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_conv, axes=(3, 0, 1, 2)),
    "AVERAGE_POOL_2D": partial(_pool, table={"mode": "avg", "sum_of": "stored"}),
    "MAX_POOL_2D": partial(_pool, table={"mode": "max"}),
    "MEAN": _mean,
    "ADD": _add,
    "PAD": _pad,
}
