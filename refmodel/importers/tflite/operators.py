"""The operators of a quantised TFLite model, as drafts: one handler for each, in `HANDLERS`."""

from functools import partial
from math import prod

import numpy as np

from refmodel import limits
from refmodel.fixed import Array
from refmodel.importers import quantised
from refmodel.importers.builder import Lost
from refmodel.importers.drafts import Draft, Table, Unsupported, require
from refmodel.importers.quantised import Grid
from refmodel.importers.tflite import rules
from refmodel.importers.tflite.file import RESHAPES, Operator, Tensor, names_of
from refmodel.importers.tflite.reader import Handler, Reader
from refmodel.importers.tflite.rules import Mac, Rule
from refmodel.shapes import Window

_ACTIVATIONS, _PADDINGS = names_of("ActivationFunctionType"), names_of("Padding")
_TYPES = names_of("TensorType")
_CLIPS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
_POINTWISE = (
    *("LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "PRELU", "ELU", "GELU", *_CLIPS),
    *("ABS", "NEG", "EXP", "LOG", "SQRT", "RSQRT", "SQUARE", "SIN", "COS"),
    *("ADD", "SUB", "MUL", "DIV", "POW", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE"),
    *("QUANTIZE", "DEQUANTIZE", "CAST"),
)
"""These work on each element by itself. Any that has no better handler becomes a table."""


def _grids(*maps: Tensor) -> list[Grid]:
    """Of an operator whose kernels take maps of one type."""
    grids = [tensor.grid for tensor in maps]
    kinds = " and ".join(sorted({str(tensor.dtype) for tensor in maps}))
    require(len({grid.type for grid in grids}) == 1, f"it mixes {kinds}")
    is_centred = grids[0].type.bits == 8 or not any(grid.zero_point for grid in grids)
    require(is_centred, "its int16 maps have a zero point")
    return grids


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
    draft.low, draft.high = rules.activation_limits(name, op.output.grid)


def _sum_bits(op: Operator) -> int:
    """int16 maps are summed in 64 bits, unless the bias is an int32."""
    bias = op.optional(2)
    if op.input(0).dtype != np.int16:
        return 32
    if bias:
        return 32 if bias.dtype == np.int32 else 64
    return 32 if _TYPES.get(op.options.get("quantizedBiasType", 0)) == "INT32" else 64


def _complete(draft: Draft, op: Operator, rule: Rule, channel_axis: int = 0) -> None:
    x, y = _grids(op.input(0), op.output)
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
    _activate(draft, op)


def _conv(reader: Reader, op: Operator, axes: tuple[int, ...]) -> None:
    """`axes` puts the weights in the order filter, channel, row, column."""
    _grids(op.input(0), op.output)
    require(len(op.input(1).dims) == 4, "its weights do not have four axes")
    weights: Array = op.input(1).values.transpose(axes)
    require(op.op == "CONV_2D" or weights.shape[1] == 1, "its weights are not depthwise")
    has_narrow_sums = op.output.dtype == np.int16 and _sum_bits(op) == 32
    require(op.op == "CONV_2D" or not has_narrow_sums, "with int16 maps, its bias must be int64")
    dilation = (op.option("dilationHFactor"), op.option("dilationWFactor"))
    window = _window(op, weights.shape[2:], dilation) | {"dilation": dilation}
    draft = reader.builder.conv(op.input(0).key, op.output.key, weights, window)
    _complete(draft, op, rules.in_fixed_point, axes[0])


def _dense(reader: Reader, op: Operator) -> None:
    _grids(op.input(0), op.output)
    weights = op.input(1).values
    require(weights.ndim == 2 and not op.option("weightsFormat"), "its weights are not a matrix")
    _complete(reader.builder.dense(op.input(0).key, op.output.key, weights), op, reader.rules.dense)


def _require_same_grid(op: Operator) -> None:
    require(op.input(0).grid == op.output.grid, "its input and output have different scales")


def _pool(reader: Reader, op: Operator, table: Table) -> None:
    _require_same_grid(op)
    builder, x = reader.builder, op.input(0).key
    kernel = (op.option("filterHeight"), op.option("filterWidth"))
    takes_zeros = table["mode"] == "max" and quantised.is_never_negative(builder.view(x).draft)
    table = table | {"kernel": kernel} | _window(op, kernel)
    draft = builder.pool(x, op.output.key, table, takes_zeros)
    if table["mode"] == "avg":
        draft.table["output"] = op.output.grid.table | {"rounding": "half_away"}
    _activate(draft, op)


def _integers(tensor: Tensor) -> Array:
    require(tensor.dtype.kind == "i", f"its settings are {tensor.dtype}, not integers")
    return tensor.values


def _global_pool(reader: Reader, op: Operator, mode: str) -> Draft:
    axes = _integers(op.input(1)).ravel().tolist()
    return reader.builder.global_pool(op.input(0).key, op.output.key, mode, axes)


def _mean(reader: Reader, op: Operator) -> None:
    x, y = _grids(op.input(0), op.output)
    draft = _global_pool(reader, op, "sum")
    draft.table["output"] = y.table | rules.mean(x, prod(draft.table["kernel"]), y)


def _reduce_max(reader: Reader, op: Operator) -> None:
    _require_same_grid(op)
    _global_pool(reader, op, "max")


def _add_rule(reader: Reader, op: Operator) -> tuple[list[Table], Table]:
    grids = _grids(op.input(0), op.input(1), op.output)
    may_shift = reader.rules.adds_by_shifting and op.options.get("potScaleInt16")
    return (rules.add_by_shifting(*grids) if may_shift else None) or rules.add(*grids)


def _add(reader: Reader, op: Operator) -> None:
    if op.output.dtype.kind == "f" or len(reader.flow.maps_of(op)) < 2:
        _function(reader, op)
        return
    terms, scaling = _add_rule(reader, op)
    inputs = [op.input(0).key, op.input(1).key]
    draft = reader.builder.elementwise("add", {"op": "add"}, inputs, op.output.key)
    draft.table |= {"terms": terms, "output": op.output.grid.table | scaling}
    _activate(draft, op)


def _pad(reader: Reader, op: Operator) -> None:
    _require_same_grid(op)
    if value := op.optional(2):
        is_zero = (value.values == op.output.grid.zero_point).all()
        require(is_zero, "it pads with a value that does not stand for zero")
    reader.builder.pad(op.input(0).key, op.output.key, _integers(op.input(1)))


def _reshape(reader: Reader, op: Operator) -> None:
    if not reader.builder.is_refused(op.input(0).key):
        _require_same_grid(op)
    reader.builder.reshape(op.input(0).key, op.output.key)


def _transpose(reader: Reader, op: Operator) -> None:
    _require_same_grid(op)
    dims, axes = op.input(0).dims, _integers(op.input(1)).ravel().tolist()
    axes = [n + len(dims) if n < 0 else n for n in axes]
    is_sane = sorted(axes) == list(range(len(dims)))
    require(is_sane and op.output.dims == tuple(dims[n] for n in axes), "its axes do not fit")
    reader.builder.transpose(op.input(0).key, op.output.key, axes)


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
            raise Unsupported("two different feature maps can only be added, as integers")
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
    **dict.fromkeys(RESHAPES, _reshape),
    "ADD": _add,
    "AVERAGE_POOL_2D": partial(_pool, table={"mode": "avg", "sum_of": "stored"}),
    "CONV_2D": partial(_conv, axes=(0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_conv, axes=(3, 0, 1, 2)),
    "FULLY_CONNECTED": _dense,
    "MAX_POOL_2D": partial(_pool, table={"mode": "max"}),
    "MEAN": _mean,
    "PAD": _pad,
    "PADV2": _pad,
    "QUANTIZE": _quantise,
    "REDUCE_MAX": _reduce_max,
    "TRANSPOSE": _transpose,
}
