"""The quantisers of a QONNX or QCDQ model, what folds into them, and the table of handlers."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np

from refmodel import limits
from refmodel.fixed import Array, NumberType, Range
from refmodel.importers import thresholds
from refmodel.importers.drafts import Unsupported, require
from refmodel.importers.onnx import affines, qonnx, settings
from refmodel.importers.onnx.dataflow import linear, maps, quantisers
from refmodel.importers.onnx.dataflow.quantisers import Levels
from refmodel.importers.onnx.dataflow.reader import DataflowReader, Handler, coding
from refmodel.importers.onnx.dataflow.values import Curve, Link, Value
from refmodel.importers.onnx.node import Node
from refmodel.importers.translation import Tensors

_RISING = (
    *("Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Softplus", "Softsign"),
    *("Sigmoid", "HardSigmoid", "Tanh", "Erf", "Atan", "Sign", "Floor", "Ceil", "Round"),
    *("Min", "Max"),
)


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
    xs = reader.graph.flow.maps_of(node)
    if len(xs) > 1 and node.op in ("Add", "Sub", "Sum"):
        linear.sum_of_maps(reader, node)
        return
    require(len(xs) == 1, "only sums of two feature maps fold into thresholds")
    require(affines.is_affine(reader.graph, node), "it divides by a feature map")
    affine = affines.of_arithmetic(reader.graph, node, reader.builder.view(xs[0]))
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
        view.draft.kind in ("conv", "tconv", "fc", "add") or view.draft.table.get("mode") == "sum"
    )
    if is_open_sum and not view.is_shared:
        draft = builder.fold(x, y)
    else:
        draft = builder.elementwise("quant", {"op": "requantize"}, [x], y)
    draft.table["output"] = {"type": str(type)} | ({"zero_point": zero} if zero else {})
    thresholds.write(draft, found, directions, codes.low - zero)
    layout = replace(draft)

    def rule(tensors: Tensors) -> Array:
        rows = layout.from_source(tensors[x]).swapaxes(0, 1)
        return layout.to_source(
            centred(rows.reshape(channels, -1)).reshape(rows.shape).swapaxes(0, 1)
        )

    reader.enter(y, result, rule)
    reader.quantised.add(y)


def _changes_nothing(
    type: NumberType, zero: int, centred: Callable[[Array], Array], channels: int
) -> bool:
    every = [-1, 1] if type.is_bipolar else np.arange(type.range.low, type.range.high + 1) - zero
    integers = np.tile(every, (channels, 1))
    return bool((centred(integers) == integers).all())


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_RISING, _rising),
    **dict.fromkeys(qonnx.OPERATORS, _qonnx_quantiser),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Sum"), _arithmetic),
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul"), linear.mac),
    **maps.HANDLERS,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "DequantizeLinear": _dequantise,
    "QuantizeLinear": _quantise_linear,
}
