"""Operators of a quantised model for which onnxruntime has no integer kernel.

It computes them in float. Here they get constants of 24 bits and round once, and the report gives
the largest difference from the floats. The reference does the same sums in doubles, exactly.
"""

from collections.abc import Sequence
from functools import reduce
from math import frexp, prod

import numpy as np
from onnx import TensorProto

from refmodel.fixed import Array, NumberType, Range, Scaling
from refmodel.importers import quantised
from refmodel.importers.drafts import Draft, Table, require
from refmodel.importers.onnx import affines, settings
from refmodel.importers.onnx.grids import dequantiser, only_grid, target_grid
from refmodel.importers.onnx.node import RESHAPES, Node
from refmodel.importers.onnx.quantised_reader import QuantisedReader
from refmodel.importers.onnx.reference import Stored
from refmodel.importers.quantised import FLOAT_BITS, FLOAT_INTEGERS, WIDEST_SUM, Grid

_FINE_READERS = ("GlobalAveragePool", "ReduceMean", "Sub", "QuantizeLinear")
_FINE = NumberType(True, 18)  # 1,000 times finer than 8 bits, and within a common multiplier's port
_FLOAT_WEIGHTS = NumberType(True, 16)
_RECIPROCAL = NumberType(True, 32)
_RECIPROCAL_PLACES = 16


def _places(gains: Array) -> int:
    """The binary point at which the largest of these fills a constant."""
    return FLOAT_BITS - frexp(float(abs(gains).max()))[1]


def _fixed(reals: Array, places: int) -> Array:
    steps = np.rint(np.ldexp(reals, places))
    require((abs(steps) < WIDEST_SUM).all(), "its constants are too far from its scales")
    return np.asarray(steps, np.int64)


def _rounding(y: Grid, places: int) -> Table:
    return y.table | {"shift": places, "rounding": "half_even"}


def _enter(reader: QuantisedReader, node: Node, total: str, y: Grid, places: int) -> None:
    steps = reader.reference.node("Mul", total, np.array(2.0**-places))
    reader.stored[node.output] = reader.reference.rounded(steps, y)


def _times(reader: QuantisedReader, x: Stored, multipliers: Array) -> str:
    return reader.reference.node("Mul", reader.reference.centred(x), multipliers.astype(np.float64))


def _type_constant(draft: Draft) -> None:
    type = NumberType(True, Range.of(draft.arrays["constant"]).signed_bits)
    draft.arrays["constant"] = draft.arrays["constant"].astype(type.dtype)
    draft.table["constant"]["type"] = str(type)


def _reach(x: Stored) -> int:
    return x.grid.type.range.moved(-x.grid.zero_point).magnitude


def _takes_fine_grid(reader: QuantisedReader, tensor: str) -> bool:
    flow = reader.graph.flow
    return tensor not in flow.outputs and all(
        node.op in _FINE_READERS
        or (node.op in ("Relu", *RESHAPES) and _takes_fine_grid(reader, node.output))
        for node in flow.readers[tensor]
    )


def _output_grid(reader: QuantisedReader, node: Node, largest: float) -> Grid:
    """Floats that go on with no quantiser get a fine grid, which reaches their `largest` value."""
    if only_grid(reader.graph, node.output) or not _takes_fine_grid(reader, node.output):
        return target_grid(reader.graph, node.output)
    return Grid(_FINE, 2.0 ** (frexp(largest)[1] + 1 - _FINE.bits), 0)


def from_fine_grid(reader: QuantisedReader, node: Node, y: Grid) -> None:
    """A QuantizeLinear."""
    name, x = reader.layer_input(node)
    gain = np.array(x.grid.scale / y.scale)
    places = _places(gain)
    multiplier = _fixed(gain, places)
    table = {"op": "requantize", "output": _rounding(y, places) | {"multiplier": int(multiplier)}}
    reader.builder.elementwise("rescale", table, [name], node.output)
    _enter(reader, node, _times(reader, x, multiplier), y, places)


def sum_of_maps(reader: QuantisedReader, node: Node) -> None:
    """A Sub, or a Sum."""
    names, xs = zip(*(reader.layer_input(node, n) for n in range(len(node.inputs))), strict=True)
    y = _output_grid(reader, node, sum(x.grid.scale * _reach(x) for x in xs))
    gains = np.array([x.grid.scale for x in xs]) / y.scale
    places = _places(gains)
    multipliers = _fixed(gains, places)
    kind, op = ("sub", "subtract") if node.op == "Sub" else ("add", "add")
    terms = [{"multiplier": multiplier} for multiplier in multipliers.tolist()]
    table = {"op": op, "terms": terms, "output": _rounding(y, places)}
    reader.builder.broadcast(kind, table, names, node.output)
    products = [_times(reader, x, m) for x, m in zip(xs, multipliers, strict=True)]
    total = reduce(lambda a, b: reader.reference.node(kind.capitalize(), a, b), products)
    _enter(reader, node, total, y, places)


def with_constant(reader: QuantisedReader, node: Node) -> None:
    """An Add, a Sub, a Mul or a Div by a tensor."""
    graph = reader.graph
    require(affines.is_affine(graph, node), "it divides a tensor of constants by a feature map")
    name, x = reader.layer_input(node, 1 - affines.constant_at(graph, node))
    gain, offset = affines.of_elements(graph, node)
    y = _output_grid(reader, node, (abs(gain) * x.grid.scale * _reach(x) + abs(offset)).max())
    places = _places(gain * x.grid.scale / y.scale)
    multipliers = _fixed(gain * x.grid.scale / y.scale, places)
    total = _times(reader, x, multipliers)
    table: Table = {"output": _rounding(y, places)}
    if node.op in ("Mul", "Div"):
        kind, constant = "mul", multipliers
        table["op"] = "multiply"
    else:
        kind, constant = "add", _fixed(offset / y.scale, places)
        table |= {"op": "add", "terms": [{"multiplier": int(multipliers.flat[0])}, {}]}
        total = reader.reference.node("Add", total, constant.astype(np.float64))
    _type_constant(reader.builder.broadcast(kind, table, [name], node.output, constant))
    _enter(reader, node, total, y, places)


def quotient(reader: QuantisedReader, node: Node) -> None:
    """One map times the other's reciprocal, which is a table. Dividing by zero saturates."""
    reference, y = reader.reference, reader.output_grid(node, 0)
    (top, a), (bottom, b) = (reader.layer_input(node, n) for n in (0, 1))
    gain = np.array(a.grid.scale / (b.grid.scale * y.scale) * 2**_RECIPROCAL_PLACES)
    inverse = reference.node("Div", gain, reference.centred(b))
    entries = reference.rounded(inverse, Grid(_RECIPROCAL, 1, 0))
    inverted = reader.derive(bottom, "reciprocal", entries)
    table = {"op": "multiply", "output": _rounding(y, _RECIPROCAL_PLACES)}
    reader.builder.broadcast("mul", table, [top, inverted], node.output)
    total = reference.node("Mul", reference.centred(a), reference.centred(entries))
    _enter(reader, node, total, y, _RECIPROCAL_PLACES)


def batch_norm(reader: QuantisedReader, node: Node) -> None:
    graph, (name, x) = reader.graph, reader.layer_input(node)
    view = reader.builder.view(name)
    gain, offset = affines.of_batch_norm(graph, node, view)
    gain = gain * x.grid.scale
    y = _output_grid(reader, node, (abs(gain) * _reach(x) + abs(offset)).max())
    places = _places(gain / y.scale)
    multipliers, offsets = _fixed(gain / y.scale, places), _fixed(offset / y.scale, places)
    stage = {"multiplier": multipliers.tolist(), "offset": offsets.tolist()}
    table = {"op": "requantize", "stages": [stage], "output": _rounding(y, places)}
    reader.builder.elementwise("bn", table, [name], node.output)
    products = _times(reader, x, view.spread(multipliers))
    total = reader.reference.node("Add", products, view.spread(offsets).astype(np.float64))
    _enter(reader, node, total, y, places)


def fine_average(reader: QuantisedReader, node: Node, axes: Sequence[int]) -> None:
    """Of a map on a fine grid."""
    (name, x), y = reader.layer_input(node), reader.output_grid(node, 0)
    draft = reader.builder.global_pool(name, node.output, "sum", axes)
    factor = np.array([x.grid.scale / y.scale / prod(draft.table["kernel"])], np.float32)
    draft.table["output"] = y.table | quantised.float_rule(factor, Scaling.FLOAT32)
    reference = reader.reference
    total = reference.node("ReduceSum", reference.centred(x), np.array(axes))
    total = reference.node("Reshape", total, np.array(reader.graph.dims[node.output]))
    reader.stored[node.output] = _by_float_rule(reader, total, factor, y)


def _by_float_rule(reader: QuantisedReader, total: str, factors: Array, y: Grid) -> Stored:
    reference = reader.reference
    steps = reference.node("Mul", reference.node("Cast", total, to=TensorProto.FLOAT), factors)
    return reference.rounded(reference.node("Cast", steps, to=TensorProto.DOUBLE), y)


def prelu(reader: QuantisedReader, node: Node) -> None:
    """With a slope for each channel."""
    (name, x), y = reader.layer_input(node), reader.output_grid(node, 0)
    reference, view = reader.reference, reader.builder.view(name)
    slopes = view.per_channel(affines.reals(reader.graph.constant(node, 1)))
    gains = np.append(slopes, 1) * x.grid.scale / y.scale
    places = _places(gains)
    negative, (positive,) = np.split(_fixed(gains, places), [-1])
    table = {
        "op": "requantize",
        "activation": "leaky",
        "slope": {"multiplier": negative.tolist(), "shift": places, "at": "scale"},
        "output": _rounding(y, places) | {"multiplier": int(positive)},
    }
    reader.builder.elementwise("prelu", table, [name], node.output)
    is_negative = reference.node("Less", reference.centred(x), np.array(0.0))
    sides = (_times(reader, x, m) for m in (view.spread(negative), np.array(positive)))
    _enter(reader, node, reference.node("Where", is_negative, *sides), y, places)


def _transposed_weights(reader: QuantisedReader, node: Node) -> tuple[Array, Array, Array]:
    """Stored weights as ONNX lays them, with a scale and a zero point for each filter."""
    graph, groups = reader.graph, node.get("group", 1)
    reals = affines.reals(graph.constant(node, 1))
    filters, source = reals.shape[1] * groups, dequantiser(graph, node.input(1))
    if source and not source.get("block_size"):
        weights, scales = graph.constant(source, 0), graph.constant(source, 1).ravel()
        is_depthwise = reals.shape[:2] == (groups, 1)
        is_per_filter = source.get("axis", 1) % reals.ndim == (0 if is_depthwise else 1)
        if weights.dtype in (np.int8, np.uint8) and (scales.size == 1 or is_per_filter):
            scales = quantised.checked_scales(np.resize(scales, filters), filters)
            return weights, scales, np.resize(graph.constant(source, 2, 0), filters)
    reader.builder.notes.append(f"Rounded the weights of {node.label} to {_FLOAT_WEIGHTS}.")
    largest = abs(settings.by_filter(node, reals)).max(axis=(1, 2, 3))
    scales = (np.where(largest, largest, 1) / _FLOAT_WEIGHTS.range.high).astype(np.float32)
    weights = np.rint(reals / _over_weights(node, reals, scales)).astype(_FLOAT_WEIGHTS.dtype)
    return weights, np.asarray(scales), np.zeros(filters, np.int64)


def _over_weights(node: Node, weights: Array, by_filter: Array) -> Array:
    """A number for each filter, as it lies over a ConvTranspose's weights."""
    rows = by_filter.reshape(node.get("group", 1), -1)
    rows = rows.repeat(len(weights) // len(rows), axis=0)
    return rows.reshape(*rows.shape, *[1] * (weights.ndim - 2))


def transposed_conv(reader: QuantisedReader, node: Node) -> None:
    """By the rule of QLinearConv."""
    graph, reference = reader.graph, reader.reference
    (name, x), y = reader.layer_input(node), reader.output_grid(node, 0)
    weights, scales, zeros = _transposed_weights(reader, node)
    by_filter = settings.by_filter(node, weights)
    window = settings.transposed_window(graph, node, weights.shape[2:])
    draft = reader.builder.transposed_conv(name, node.output, by_filter, window)
    steps = np.float32(x.grid.scale) * scales
    with np.errstate(over="ignore"):
        factors = steps / np.float32(y.scale)
    draft.table["output"] = y.table | quantised.float_rule(factors, Scaling.FLOAT32)
    draft.table["weights"] = {"type": str(quantised.number_type(weights.dtype))}
    if zeros.any():
        draft.table["weights"]["zero_point"] = zeros.tolist()
    along_channels = (-1, *[1] * (weights.ndim - 2))
    bias = np.zeros(len(scales), np.int64)
    if node.input(2):
        bias = _fixed(affines.reals(settings.conv_bias(graph, node)) / steps, 0)
        type = NumberType(True, 32 if Range.of(bias).signed_bits <= 32 else 64)
        draft.arrays["bias"], draft.table["bias"] = bias.astype(type.dtype), {"type": str(type)}

    # The only kernel is float32's, so it gets digits of the weights whose sums it cannot round.
    rest = weights.astype(np.int64) - _over_weights(node, weights, zeros)
    base = FLOAT_INTEGERS // (by_filter[0].size << x.grid.type.bits)
    require(base > 1, "it has too many weights in a filter")
    values = reference.node("Cast", reference.centred(x), to=TensorProto.FLOAT)
    total, place = reference.constant(bias.astype(np.float64).reshape(along_channels)), 1.0
    while place == 1 or rest.any():
        digit = np.fmod(rest, base)
        part = reference.node(
            "ConvTranspose", values, digit.astype(np.float32), **node.attributes()
        )
        part = reference.node("Cast", part, to=TensorProto.DOUBLE)
        total = reference.node("Add", total, reference.node("Mul", part, np.array(place)))
        rest, place = (rest - digit) // base, place * base
    reader.stored[node.output] = _by_float_rule(reader, total, factors.reshape(along_channels), y)
