"""The operators of a quantised TFLite model, as drafts: one handler for each, in `HANDLERS`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from refmodel import limits
from refmodel.fixed import Array
from refmodel.importers import quantised
from refmodel.importers.drafts import Draft, Table, Unsupported, require
from refmodel.importers.tflite import moving, rules
from refmodel.importers.tflite.checks import activate, grids, integers, require_same_grid
from refmodel.importers.tflite.file import Operator, Tensor, names_of
from refmodel.importers.tflite.reader import Handler, Reader
from refmodel.importers.tflite.rules import Mac, Rule
from refmodel.importers.walker import Lost
from refmodel.shapes import Slide, Window

_PADDINGS, _TYPES = names_of("Padding"), names_of("TensorType")
_CLIPS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_POINTWISE = (
    *("LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "PRELU", "ELU", "GELU", *_CLIPS),
    *("ABS", "NEG", "EXP", "LOG", "SQRT", "RSQRT", "SQUARE", "SIN", "COS"),
    *("ADD", "SUB", "MUL", "DIV", "POW", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE"),
    *("QUANTIZE", "DEQUANTIZE", "CAST"),
)
"""These work on each element by itself. Any that has no better handler becomes a table."""


def _require_sane_window(op: Operator, sizes: Sequence[int]) -> None:
    is_sane = op.option("padding") in _PADDINGS and all(
        0 < n < limits.KERNEL_CELLS // 2 for n in sizes
    )
    require(is_sane, "its kernel, stride, dilation or padding is out of range")


def _window(op: Operator, kernel: tuple[int, int], dilation: tuple[int, int] = (1, 1)) -> Table:
    dims, stride = op.input(0).dims, (op.option("strideH"), op.option("strideW"))
    require(len(dims) == len(op.output.dims) == 4, "only 2-D maps are supported")
    _require_sane_window(op, (*kernel, *stride, *dilation))
    size, mode = (dims[1], dims[2]), _PADDINGS[op.option("padding")]
    window = Window.over(size, kernel, stride, dilation, "same" if mode == "SAME" else (0, 0, 0, 0))
    require(window.outputs == op.output.dims[1:3], "its output's shape does not follow from it")
    return {"stride": stride, "padding": window.padding}


def _sum_bits(op: Operator) -> int:
    """int16 maps are summed in 64 bits, unless the bias is an int32."""
    bias = op.optional(2)
    if op.input(0).dtype != np.int16:
        return 32
    if bias:
        return 32 if bias.dtype == np.int32 else 64
    return 32 if _TYPES.get(op.options.get("quantizedBiasType", 0)) == "INT32" else 64


def _complete(draft: Draft, op: Operator, rule: Rule, channel_axis: int = 0) -> None:
    x, y = grids(op.input(0), op.output)
    weights, bias, filters = op.input(1), op.optional(2), len(draft.arrays["weights"])
    scales = quantised.checked_scales(weights.scales, filters)
    usual = "int8" if x.type.signed else "uint8"
    require(weights.dtype == usual, f"its weights are {weights.dtype}, not {usual}")
    if x.type.signed:
        is_per_filter = len(scales) == 1 or weights.channel_axis == channel_axis
        require(is_per_filter, "its scales are not per filter")
        require(not weights.zero_points.any(), "its weights have a zero point")
        zero_points = np.zeros(1, int)
    else:
        zero_points = np.array(weights.grid.zero_point)
    mac = Mac(x, scales, y, _sum_bits(op))
    values = bias.values if bias else None
    quantised.complete_mac(draft, zero_points, values, y.table | rule(mac), mac.sum_bits)
    if values is not None and mac.sum_bits == 64:
        rules.require_room_for(values.ravel(), mac)
    activate(draft, op)


def _conv(reader: Reader, op: Operator, axes: tuple[int, ...]) -> None:
    """`axes` puts the weights in the order filter, channel, row, column."""
    grids(op.input(0), op.output)
    require(len(op.input(1).dims) == 4, "its weights do not have four axes")
    weights: Array = op.input(1).values.transpose(axes)
    require(op.op == "CONV_2D" or weights.shape[1] == 1, "its weights are not depthwise")
    has_narrow_sums = op.output.dtype == np.int16 and _sum_bits(op) == 32
    require(op.op == "CONV_2D" or not has_narrow_sums, "with int16 maps, its bias must be int64")
    dilation = (op.option("dilationHFactor"), op.option("dilationWFactor"))
    window = _window(op, weights.shape[2:], dilation) | {"dilation": dilation}
    draft = reader.builder.conv(op.input(0).key, op.output.key, weights, window)
    _complete(draft, op, rules.in_fixed_point, axes[0])


def _transposed_conv(reader: Reader, op: Operator) -> None:
    """Its padding is that of the convolution which would take its output to its input."""
    size, weights, x, y = op.input(0), op.input(1), op.input(2), op.output
    require(len(weights.dims) == len(x.dims) == 4, "only 2-D maps are supported")
    require(integers(size).tolist() == list(y.dims), "its shape is not its output's")
    require(weights.dims[3] == x.dims[3], f"its weights do not suit {x.dims[3]} channels")
    kernel, stride = weights.dims[1:3], (op.option("strideH"), op.option("strideW"))
    _require_sane_window(op, (*kernel, *stride))
    before, after = [], []
    for inputs, outputs, taps, step in zip(x.dims[1:3], y.dims[1:3], kernel, stride, strict=True):
        is_same = _PADDINGS[op.option("padding")] == "SAME"
        before.append(Slide(outputs, taps, step).same().before if is_same else 0)
        after.append((inputs - 1) * step + taps - before[-1] - outputs)
    window = {"stride": stride, "padding": (*before, *(max(n, 0) for n in after))}
    window["output_padding"] = tuple(max(-n, 0) for n in after)
    values = weights.values.transpose(0, 3, 1, 2)
    draft = reader.builder.transposed_conv(x.key, y.key, values, window)
    _complete(draft, replace(op, inputs=(x, weights, op.optional(3))), rules.in_fixed_point)


def _dense(reader: Reader, op: Operator) -> None:
    grids(op.input(0), op.output)
    weights = op.input(1).values
    require(weights.ndim == 2 and not op.option("weightsFormat"), "its weights are not a matrix")
    _complete(reader.builder.dense(op.input(0).key, op.output.key, weights), op, reader.rules.dense)


def _pool(reader: Reader, op: Operator, table: Table) -> None:
    require_same_grid(op)
    builder, x = reader.builder, op.input(0).key
    kernel = (op.option("filterHeight"), op.option("filterWidth"))
    takes_zeros = table["mode"] == "max" and quantised.is_never_negative(builder.view(x).draft)
    table = table | {"kernel": kernel} | _window(op, kernel)
    draft = builder.pool(x, op.output.key, table, takes_zeros)
    if table["mode"] == "avg":
        draft.table["output"] = op.output.grid.table | {"rounding": "half_away"}
    activate(draft, op)


def _global_pool(reader: Reader, op: Operator, mode: str) -> Draft:
    axes = integers(op.input(1)).ravel().tolist()
    return reader.builder.global_pool(op.input(0).key, op.output.key, mode, axes)


def _mean(reader: Reader, op: Operator) -> None:
    x, y = grids(op.input(0), op.output)
    draft = _global_pool(reader, op, "sum")
    count = prod(draft.table["kernel"]) if op.op == "MEAN" else 1
    draft.table["output"] = y.table | rules.mean(x, count, y)


def _reduce_max(reader: Reader, op: Operator) -> None:
    require_same_grid(op)
    _global_pool(reader, op, "max")


def _add_rule(reader: Reader, op: Operator) -> tuple[list[Table], Table]:
    maps = grids(op.input(0), op.input(1), op.output)
    may_shift = reader.rules.adds_by_shifting and op.options.get("potScaleInt16")
    return (rules.add_by_shifting(*maps) if may_shift else None) or rules.add(*maps)


def _operands(reader: Reader, op: Operator, kind: str, table: Table) -> Draft | None:
    """A layer for two operands that broadcast, unless a table of one value will do."""
    builder, a, b = reader.builder, op.input(0), op.input(1)
    is_sum_of_maps = op.op in ("ADD", "SUB") and len(reader.flow.maps_of(op)) == 2
    is_function = not is_sum_of_maps and reader.flow.root_of(op, _is_pointwise, builder.holds)
    if op.output.dtype.kind == "f" or is_function:
        _function(reader, op)
        return None
    grids(a, b, op.output)
    if a.data is not None:
        a, b = b, a
        table |= {"terms": table["terms"][::-1]} if "terms" in table else {}
        table |= {"reverse": True} if op.op == "SUB" else {}
    if b.data is None:
        draft = builder.broadcast(kind, table, [a.key, b.key], op.output.key)
    else:
        table["constant"] = b.grid.table
        draft = builder.broadcast(kind, table, [a.key], op.output.key, b.data)
    activate(draft, op)
    return draft


def _add(reader: Reader, op: Operator) -> None:
    table: Table = {"op": "add" if op.op == "ADD" else "subtract"}
    if op.output.dtype.kind != "f":
        terms, scaling = _add_rule(reader, op)
        table |= {"terms": terms, "output": op.output.grid.table | scaling}
    _operands(reader, op, op.op.lower(), table)


def _multiply(reader: Reader, op: Operator) -> None:
    if draft := _operands(reader, op, "mul", {"op": "multiply"}):
        a, b, y = grids(op.input(0), op.input(1), op.output)
        draft.table["output"] = y.table | rules.multiply(a, b, y)


def _leaky_relu(reader: Reader, op: Operator) -> None:
    if not _is_rescaling(op):
        _function(reader, op)
        return
    x, y = grids(op.input(0), op.output)
    table = rules.leaky_relu(x, op.option("alpha"), y)
    reader.builder.elementwise("leakyrelu", table, [op.input(0).key], op.output.key)


def _prelu(reader: Reader, op: Operator) -> None:
    """The axes along which the slope varies become the channels."""
    if not _is_rescaling(op):
        _function(reader, op)
        return
    x, alpha, y, dims = op.input(0), op.input(1), op.output, op.output.dims
    slopes = alpha.values.reshape((1,) * (len(dims) - len(alpha.dims)) + alpha.dims)
    fits = slopes.ndim == len(dims) and all(
        n in (1, m) for n, m in zip(slopes.shape, dims, strict=True)
    )
    require(fits and x.dims == dims and len(slopes) == 1, "its slopes do not suit its input")
    grid, output_grid = grids(x, y)
    usual = "int8" if grid.type.signed else "uint8"  # LiteRT reads any other type's bytes as that
    require(alpha.dtype == usual, f"its slopes are {alpha.dtype}, not {usual}")
    steps = slopes.ravel().astype(np.int64) - alpha.grid.zero_point
    table = rules.prelu(grid, alpha.grid.scale, steps.tolist(), output_grid)
    if varying := [axis for axis, size in enumerate(slopes.shape) if size > 1]:
        reader.builder.along("prelu", table, x.key, y.key, varying)
    else:
        reader.builder.elementwise("prelu", table, [x.key], y.key)


def _softmax(reader: Reader, op: Operator) -> None:
    x, y = op.input(0), op.output
    table = reader.rules.softmax(x.grid, op.option("beta"), y.grid)
    reader.builder.along("softmax", table, x.key, y.key, [-1])


def _argmax(reader: Reader, op: Operator) -> None:
    grids(op.input(0))
    axes = integers(op.input(1)).ravel().tolist()
    require(len(axes) == 1 and op.output.dtype.kind == "i", "it does not give one index")
    reader.builder.along("argmax", {"op": "argmax"}, op.input(0).key, op.output.key, axes)


def _is_rescaling(op: Operator) -> bool:
    """Whether it goes from integers to integers."""
    return op.input(0).dtype.kind != "f" and op.output.dtype.kind != "f"


def _quantise(reader: Reader, op: Operator) -> None:
    if not _is_rescaling(op):
        _function(reader, op)
        return
    x, y = op.input(0), op.output
    table = {"op": "requantize", "output": y.grid.table | rules.requantise(x.grid, y.grid)}
    reader.builder.elementwise("rescale", table, [x.key], y.key)


def _clip(reader: Reader, op: Operator) -> None:
    x, y = op.input(0), op.output
    if _is_rescaling(op) and x.grid == y.grid:
        low, high = rules.activation_limits(op.op, y.grid)
        reader.builder.clip(x.key, y.key, low, high, y.grid.zero_point)
    else:
        _function(reader, op)


def _is_pointwise(op: Operator) -> bool:
    def suits(x: Tensor) -> bool:
        if x.data is None:
            return x.dims == op.output.dims
        return len(np.unique(x.data)) == 1 and len(x.dims) <= len(op.output.dims)

    return op.op in _POINTWISE and all(suits(x) for x in op.inputs if x)


def _function(reader: Reader, op: Operator) -> None:
    """A run of these that passes through floats becomes one table, where it is integers again."""
    builder, y = reader.builder, op.output
    for x in filter(None, op.inputs):
        if x.dtype.kind == "f" and builder.is_refused(x.key):
            raise Lost
    found = reader.flow.root_of(op, _is_pointwise, builder.holds)
    if found is None:
        if len(reader.flow.maps_of(op)) > 1:
            raise Unsupported(
                "two feature maps can only be added, subtracted or multiplied, as integers"
            )
        raise Unsupported("its constant is not one value for the whole map")
    if y.dtype.kind == "f":
        require(y.key not in reader.flow.outputs, "it gives floats")
        return
    for x in filter(None, op.inputs):
        if x.scales.size:
            _ = x.grid  # LiteRT aborts on a scale that is not above zero
    if op.op in ("ADD", "SUB"):
        _add_rule(reader, op)  # and on these, if they are too far apart
    reader.tabulate(*found)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_POINTWISE, _function),
    **dict.fromkeys(_CLIPS, _clip),
    **moving.HANDLERS,
    "ADD": _add,
    "ARG_MAX": _argmax,
    "AVERAGE_POOL_2D": partial(_pool, table={"mode": "avg", "sum_of": "stored"}),
    "CONV_2D": partial(_conv, axes=(0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_conv, axes=(3, 0, 1, 2)),
    "FULLY_CONNECTED": _dense,
    "LEAKY_RELU": _leaky_relu,
    "MAX_POOL_2D": partial(_pool, table={"mode": "max"}),
    "MEAN": _mean,
    "MUL": _multiply,
    "PRELU": _prelu,
    "QUANTIZE": _quantise,
    "REDUCE_MAX": _reduce_max,
    "SOFTMAX": _softmax,
    "SUB": _add,
    "SUM": _mean,
    "TRANSPOSE_CONV": _transposed_conv,
}
