"""The operators of a QONNX or QCDQ model: one handler for each."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod
from operator import itemgetter

import numpy as np

from refmodel import limits
from refmodel.fixed import Array, NumberType, Range
from refmodel.importers.drafts import Draft, Unsupported, require
from refmodel.importers.onnx import affines, qonnx, settings
from refmodel.importers.onnx.dataflow import quantisers, thresholds
from refmodel.importers.onnx.dataflow.quantisers import Levels
from refmodel.importers.onnx.dataflow.reader import MULTIPLIER_BITS, DataflowReader, Handler, coding
from refmodel.importers.onnx.dataflow.sums import exact_sums
from refmodel.importers.onnx.dataflow.values import Curve, Link, Value
from refmodel.importers.onnx.node import RESHAPES, Node
from refmodel.importers.translation import Tensors

_RISING = (
    *("Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Softplus", "Softsign"),
    *("Sigmoid", "HardSigmoid", "Tanh", "Erf", "Atan", "Sign", "Floor", "Ceil", "Round"),
    *("Min", "Max"),
)
_SAME_SCALE = 1e-6  # relative: what a few roundings to float32 may leave between equal scales
_TERM_BITS = 30  # float32 scales within a factor of 64 are held exactly
_WIDEST_REACH = 1 << 52  # a double holds such an integer


def _by_channel(reader: DataflowReader, x: str, constant: Array) -> Array:
    """A constant that is broadcast over `x`, as it suits a [1, channel, element] map."""
    if constant.size == 1:
        return constant.reshape(())
    return reader.builder.view(x).per_channel(constant).astype(constant.dtype)[:, None]


def _link(reader: DataflowReader, node: Node, affine: affines.Affine | None = None) -> Link:
    x, *others = reader.graph.flow.maps_of(node)
    require(not others, "only sums of two feature maps fold into thresholds")
    require(reader.graph.dims[x] == reader.graph.dims[node.output], "its constant widens the map")
    if node.op == "Clip" and len(node.inputs) > 1:  # either limit may be left out
        dtype = reader.graph.dtypes[x]
        ends = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
        low, high = (
            np.clip(n, ends.min, ends.max) for n in settings.clip_limits(reader.graph, node)
        )
        return Link(node, (None, np.array(low, dtype), np.array(high, dtype)))
    operands = [
        None if name == x else _by_channel(reader, x, reader.graph.constant(node, n))
        for n, name in enumerate(node.inputs)
        if name
    ]
    return Link(node, tuple(operands), affine)


def _pend(reader: DataflowReader, node: Node, link: Link) -> None:
    """No layer: the next quantiser folds it into its thresholds."""
    x = reader.graph.flow.maps_of(node)[0]
    value = reader.value(x).then(link)
    reader.builder.reshape(x, node.output)
    reader.enter(node.output, value, itemgetter(x))


def _rising(reader: DataflowReader, node: Node) -> None:
    slope = reader.graph.constant(node, 1) if node.op == "PRelu" else node.get("alpha", 0)
    require(np.all(slope >= 0), "it falls and then rises, which thresholds cannot")
    _pend(reader, node, _link(reader, node))


def _batch_norm(reader: DataflowReader, node: Node) -> None:
    view = reader.builder.view(node.inputs[0])
    constants = [c.astype(np.float32) for c in affines.statistics(reader.graph, node, view)]
    affine = affines.of_batch_norm(reader.graph, node, view)
    _pend(reader, node, Link(node, (None, *constants), affine))


def _arithmetic(reader: DataflowReader, node: Node) -> None:
    maps = reader.graph.flow.maps_of(node)
    if len(maps) > 1 and node.op in ("Add", "Sub", "Sum"):
        _sum(reader, node)
        return
    require(len(maps) == 1, "only sums of two feature maps fold into thresholds")
    require(affines.is_affine(reader.graph, node), "it divides by a feature map")
    affine = affines.of_arithmetic(reader.graph, node, reader.builder.view(maps[0]))
    _pend(reader, node, _link(reader, node, affine))


def _qonnx_quantiser(reader: DataflowReader, node: Node) -> None:
    graph, x = reader.graph, node.inputs[0]
    levels, value = quantisers.of_qonnx(graph, node), reader.value(x)
    if node.op != "MultiThreshold":
        _quantise(reader, node, value.then(_link(reader, node)), levels)
        return
    rows, rank = graph.constant(node, 1), len(graph.dims[x])
    require(rank != 3 or node.get("data_layout"), "it needs a data_layout for a 1-D map")
    if len(rows) > 1:
        trailing = 0 if qonnx.has_channels_last(node) else rank - 2
        numbers = np.arange(len(rows)).reshape(-1, *[1] * trailing)
        rows = rows[_by_channel(reader, x, numbers).ravel()]
    _quantise(reader, node, value.then(Link(node, (None, rows))), levels)


def _quantise_linear(reader: DataflowReader, node: Node) -> None:
    """With a Clip after it, it waits for that to state the width."""
    graph, x, y = reader.graph, node.inputs[0], node.output
    require(y in graph.dtypes, "it works on integers of fewer than 8 bits; use a Clip")
    scale, zero = (_by_channel(reader, x, quantisers.along_axis(graph, node, n)) for n in (1, 2))
    if scale.size > 1:
        require(node.get("axis", 1) == 1, "its scales are not along axis 1")
        scale, zero = scale.ravel(), np.resize(zero, scale.size)
    link = Link(node, (None, scale, zero.astype(graph.dtypes[y])))
    if [after.op for after in graph.flow.readers[y]] == ["Clip"] and not graph.flow.is_shared(y):
        _pend(reader, node, link)
    else:
        _end_in_integers(reader, node, link, zero)


def _clip(reader: DataflowReader, node: Node) -> None:
    before = reader.graph.producers.get(node.inputs[0])
    if reader.graph.dtypes[node.output].kind == "f":
        _rising(reader, node)
    elif before and before.op == "QuantizeLinear":
        _end_in_integers(reader, node, _link(reader, node), reader.graph.constant(before, 2, 0))
    else:
        raise Unsupported("it clips integers that come from no QuantizeLinear")


def _end_in_integers(reader: DataflowReader, node: Node, link: Link, zero: Array) -> None:
    levels = quantisers.of_integers(reader.graph, node.output, zero)
    value = reader.value(node.inputs[0])
    if value.links and value.links[-1].node.op != "QuantizeLinear":
        require(node.op == "QuantizeLinear", "its integers are used unclipped too")
    _quantise(reader, node, value.then(link), replace(levels, offset=float(zero.flat[0])))


def _dequantise(reader: DataflowReader, node: Node) -> None:
    x, view = node.inputs[0], reader.builder.view(node.inputs[0])
    scale, zero = (view.per_channel(quantisers.along_axis(reader.graph, node, n)) for n in (1, 2))
    value = reader.value(x).linear()
    value = replace(value, gain=value.gain * scale, offset=(value.offset - zero) * scale)
    reader.builder.reshape(x, node.output)
    reader.enter(node.output, value, itemgetter(x))


def _quantise(reader: DataflowReader, node: Node, value: Value, levels: Levels) -> None:
    """`value` ends with the quantiser's own link."""
    builder, x, y = reader.builder, node.inputs[0], node.output
    view, curve, channels = builder.view(x), Curve(reader.graph, value), len(value.gain)
    require(len(np.unique(levels.zero)) == 1, "its zero point is not one for the whole map")
    scale, zero = view.per_channel(levels.scale)[:, None], int(levels.zero.flat[0])

    def centred(integers: Array) -> Array:
        reals = curve(integers)
        require(np.isfinite(reals).all(), "its input can overflow float32")
        return levels.centred(reals, scale)

    directions = curve.directions()
    type, codes = levels.type, levels.codes
    if node.op == "Trunc" and not node.input(5):
        ends = centred(np.tile([-value.reach, value.reach], (channels, 1))) + zero
        codes = Range.of(ends).joined(Range(zero, zero + 1))
        type = NumberType.holding(codes)
    limits.require(
        "the number of its levels", codes.high - codes.low, limits.THRESHOLDS, "use 8 bits"
    )
    require(codes.low < codes.high, "it has only one level")
    require(type.range.low <= zero <= type.range.high, f"its zero point, {zero}, is not in {type}")
    found = thresholds.search(
        lambda n: quantisers.stored(centred(n * directions[:, None]), type, zero),
        codes,
        channels,
        value.reach,
    )
    reach = 1 if type.is_bipolar else codes.moved(-zero).magnitude
    result = Value.of(channels, scale.ravel(), levels.offset, reach)
    if coding(view.draft) == (type, zero) and _changes_nothing(type, zero, centred, channels):
        builder.reshape(x, y)
        reader.enter(y, result, itemgetter(x))
        return
    is_open_sum = "output" not in view.draft.table and (
        view.draft.kind in ("conv", "fc", "add") or view.draft.table.get("mode") == "sum"
    )
    if is_open_sum and not view.is_shared:
        draft = builder.fold(x, y)
    else:
        draft = builder.elementwise("quant", {"op": "requantize"}, [x], y)
    draft.table["output"] = {"type": str(type)} | ({"zero_point": zero} if zero else {})
    thresholds.write(draft, found, directions, codes.low - zero)
    layout = replace(draft)

    def rule(tensors: Tensors) -> Array:
        maps = layout.from_source(tensors[x]).swapaxes(0, 1)
        return layout.to_source(
            centred(maps.reshape(channels, -1)).reshape(maps.shape).swapaxes(0, 1)
        )

    reader.enter(y, result, rule)
    reader.quantised.add(y)


def _changes_nothing(
    type: NumberType, zero: int, centred: Callable[[Array], Array], channels: int
) -> bool:
    every = [-1, 1] if type.is_bipolar else np.arange(type.range.low, type.range.high + 1) - zero
    integers = np.tile(every, (channels, 1))
    return bool((centred(integers) == integers).all())


def _one_for_each_row(values: Array, reason: str) -> Array:
    rows = values.reshape(len(values), -1)
    require(np.allclose(rows, rows[:, :1], _SAME_SCALE, 0), reason)
    return rows[:, 0]


def _mac(reader: DataflowReader, node: Node) -> None:
    graph, builder, x, y = reader.graph, reader.builder, node.inputs[0], node.output
    centred, levels = quantisers.of_weights(graph, node)
    value, source = reader.value(x).linear(), builder.view(x).draft
    if node.op == "Conv":
        arrays = [
            settings.convolution(graph, node, v)[0] for v in (centred, levels.scale, levels.zero)
        ]
        draft = builder.conv(x, y, arrays[0], settings.convolution(graph, node, centred)[1])
    else:
        arrays = [settings.by_unit(node, v) for v in (centred, levels.scale, levels.zero)]
        draft = builder.dense(x, y, arrays[0])
    weights, filters = draft.arrays["weights"], draft.shape[0]
    scales, zeros = (
        _one_for_each_row(v, "its weights' scales are not per filter") for v in arrays[1:]
    )
    gains, offsets = (_met_by(draft, source, v) for v in (value.gain, value.offset))
    scales = scales * node.get("alpha", 1)
    gain = _one_for_each_row(gains, "it sums channels that have different scales") * scales
    offset = (weights * offsets).sum(axis=(1, 2, 3)) * scales
    is_padded = any(draft.table.get("padding", ())) and "pad_mode" not in draft.table
    require(not (is_padded and offsets.any()), "it pads a map whose integers miss real zero")
    bias = np.zeros(filters, np.int64)
    if node.input(2):
        reals = builder.view(y).per_channel(_laid_out(reader, node)) * node.get("beta", 1)
        steps = quantisers.of_constant(graph, node.input(2))
        if steps and steps.scale.size == filters and _are_alike(steps.scale.ravel(), gain):
            bias = np.rint(reals / gain).astype(np.int64)
            type = (
                steps.type if steps.type.signed and not steps.zero.any() else NumberType(True, 32)
            )
            draft.arrays["bias"], draft.table["bias"] = bias.astype(type.dtype), {"type": str(type)}
        else:
            offset = offset + reals
    reach = int(abs(weights).sum(axis=(1, 2, 3)).max()) * value.reach + int(abs(bias).max())
    require(reach < _WIDEST_REACH, "its sums are too wide; quantise its input")
    _store_weights(draft, levels.type, zeros)
    kernel = cache(lambda: graph.alone(node, (0, 1), ("alpha", "beta")))
    added = reader.spread(y, bias)
    reader.enter(
        y,
        Value(gain, offset, reach),
        lambda found: exact_sums(kernel(), found[x], centred, weights[0].size) + added,
    )


def _are_alike(a: Array, b: Array) -> bool:
    return np.allclose(a, b, _SAME_SCALE, 0)


def _laid_out(reader: DataflowReader, node: Node) -> Array:
    """A layer's bias, as it is broadcast over the output."""
    bias = reader.graph.constant(node, 2)
    if node.op == "Gemm":
        return bias
    return bias.reshape(-1, *[1] * (len(reader.graph.dims[node.output]) - 2))


def _met_by(draft: Draft, source: Draft, by_channel: Array) -> Array:
    """A number for each channel of a layer's input, as each of its weights meets it."""
    if draft.kind == "fc":
        row = by_channel.repeat(prod(source.shape[1:])).reshape(1, -1, 1, 1)
        return np.broadcast_to(row, draft.arrays["weights"].shape)
    groups = draft.table["groups"]
    return by_channel.reshape(groups, -1, 1, 1).repeat(draft.shape[0] // groups, axis=0)


def _store_weights(draft: Draft, type: NumberType, zeros: Array) -> None:
    weights = quantisers.stored(draft.arrays["weights"], type, zeros.reshape(-1, 1, 1, 1))
    draft.arrays["weights"], draft.table["weights"] = (
        weights.astype(type.dtype),
        {"type": str(type)},
    )
    if zeros.any():
        draft.table["weights"]["zero_point"] = zeros.tolist()


def _sum(reader: DataflowReader, node: Node) -> None:
    """Maps on different scales are first multiplied onto a common, finer one."""
    values = [reader.value(x).linear() for x in node.inputs]
    signs = np.array([1, -1] if node.op == "Sub" else [1] * len(values))[:, None]
    gains = np.array([value.gain for value in values]) * signs
    places = _TERM_BITS - np.frexp(abs(gains).max(axis=0))[1]
    multipliers = np.rint(np.ldexp(gains, places)).astype(np.int64)
    common = np.maximum(np.gcd.reduce(multipliers), 1)
    multipliers, unit = multipliers // common, np.ldexp(common.astype(np.float64), -places)
    reach = sum(int(abs(m).max()) * v.reach for m, v in zip(multipliers, values, strict=True))
    require(reach < _WIDEST_REACH, "its sums are too wide; quantise its inputs")
    op = "subtract" if node.op == "Sub" else "add"
    draft = reader.builder.elementwise("add", {"op": op}, node.inputs, node.output)
    if (multipliers * signs != 1).any():
        draft.table["terms"] = [{"multiplier": row.tolist()} for row in multipliers * signs]
    times = [reader.spread(node.output, row) for row in multipliers]
    reader.enter(
        node.output,
        Value(unit, (np.array([value.offset for value in values]) * signs).sum(axis=0), reach),
        lambda found: np.sum([found[x] * m for x, m in zip(node.inputs, times, strict=True)], 0),
    )


def _by_the_node(reader: DataflowReader, node: Node, value: Value) -> None:
    """For a node that only moves or compares values, and so can be given the integers."""
    x, kernel = node.inputs[0], cache(lambda: reader.graph.alone(node, (0,)))
    ones = np.ones((), np.int64)
    if node.op.endswith("MaxPool") or node.op == "ReduceMax":
        require(value.reach < 1 << MULTIPLIER_BITS, "its input is too wide; quantise that")
        reader.enter(node.output, value, lambda found: kernel()(found[x]).astype(np.int64))
    else:
        reader.enter(
            node.output,
            value,
            lambda found: exact_sums(lambda a, _: kernel()(a), found[x], ones, 1),
        )


def _max_pool(reader: DataflowReader, node: Node) -> None:
    """The largest real value is that of the largest integer, or in a falling channel the least."""
    graph, builder, x = reader.graph, reader.builder, node.inputs[0]
    value = reader.value(x)
    directions = Curve(graph, value).directions()
    if (directions < 0).any():
        source, x = x, builder.like(x, "negated")
        draft = builder.elementwise("negate", {"op": "requantize"}, [source], x)
        draft.table["output"] = {"multiplier": directions.tolist()}
        value, signs = replace(value, gain=value.gain * directions), reader.spread(x, directions)
        reader.enter(x, value, lambda found: found[source] * signs)
    if node.op == "MaxPool":
        builder.pool(x, node.output, settings.pool_table(graph, node, "max"))
    else:
        builder.global_pool(x, node.output, "max", settings.reduced_axes(graph, node))
    _by_the_node(reader, replace(node, inputs=(x, *node.inputs[1:])), value)


def _average(reader: DataflowReader, node: Node) -> None:
    """A sum. The division joins the scale."""
    graph, builder, x, y = reader.graph, reader.builder, node.inputs[0], node.output
    value = reader.value(x).linear()
    if node.op == "AveragePool":
        table = settings.pool_table(graph, node, "sum")
        counts_padding = table.pop("count_padding") and not value.offset.any()
        is_even = not table["ceil_mode"] and (counts_padding or not any(table["padding"]))
        require(is_even, "its windows have different numbers of cells")
        draft = builder.pool(x, y, table)
    else:
        draft = builder.global_pool(x, y, "sum", settings.reduced_axes(graph, node))
    cells, kernel = prod(draft.table["kernel"]), cache(lambda: graph.alone(node, (0,)))
    # A mean is rounded, so its sum gets 2 spare bits to be found again from it.
    spare = 4 * cells

    def total(a: Array, _: Array) -> Array:
        return np.rint(kernel()(a).astype(np.float64) * cells)

    reader.enter(
        y,
        Value(value.gain / cells, value.offset, value.reach * cells),
        lambda found: exact_sums(total, found[x], np.ones((), np.int64), spare),
    )


def _pad(reader: DataflowReader, node: Node) -> None:
    sides, mode, filling = settings.pad_settings(reader.graph, node)
    value, kind = reader.value(node.inputs[0]).linear(), settings.pad_mode(sides, mode, filling)
    require(kind == "edge" or not value.offset.any(), "it pads a map whose integers miss real zero")
    reader.builder.pad(node.inputs[0], node.output, sides, kind)
    _by_the_node(reader, node, value)


def _reshape(reader: DataflowReader, node: Node) -> None:
    graph, x, y = reader.graph, node.inputs[0], node.output
    require(graph.dtypes[x] == graph.dtypes[y], "it changes the number type")
    require(node.op != "Dropout" or not graph.constant(node, 2, False), "it is in training mode")
    value = reader.value(x)
    reader.builder.reshape(x, y)
    reader.enter(y, value, lambda found: found[x].reshape(graph.dims[y]))


def _transpose(reader: DataflowReader, node: Node) -> None:
    x, axes = node.inputs[0], settings.permutation(reader.graph, node)
    value = reader.value(x)
    reader.builder.transpose(x, node.output, axes)
    reader.enter(node.output, value, lambda found: found[x].transpose(axes))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_RISING, _rising),
    **dict.fromkeys(qonnx.OPERATORS, _qonnx_quantiser),
    **dict.fromkeys((*RESHAPES, "Cast", "Dropout"), _reshape),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Sum"), _arithmetic),
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), _mac),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool", "ReduceMax"), _max_pool),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "ReduceMean"), _average),
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "DequantizeLinear": _dequantise,
    "Pad": _pad,
    "QuantizeLinear": _quantise_linear,
    "Transpose": _transpose,
}
