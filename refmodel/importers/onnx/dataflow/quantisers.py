"""The levels that a quantiser gives, for a feature map or for weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refmodel.fixed import BIPOLAR, Array, NumberType, Range
from refmodel.importers.drafts import Unsupported, require
from refmodel.importers.onnx import qonnx, settings
from refmodel.importers.onnx.graph import Graph
from refmodel.importers.onnx.node import RESHAPES, Node
from refmodel.importers.quantised import FLOAT_BITS, FLOAT_INTEGERS

QUANTISERS = (*qonnx.OPERATORS, "QuantizeLinear")


@dataclass(frozen=True)
class Levels:
    """A stored integer n stands for scale * (n - zero) + offset; a bipolar one for -1 or +1."""

    type: NumberType
    codes: Range
    """Those of the type that are used."""
    scale: Array
    zero: Array
    offset: float = 0

    def centred(self, reals: Array, scale: Array) -> Array:
        """`scale` is its own, shaped to suit `reals`."""
        return np.asarray(np.rint((reals - self.offset) / scale), np.int64)


def stored(centred: Array, type: NumberType | None, zero: int | Array) -> Array:
    return (centred + 1) // 2 if type and type.is_bipolar else centred + zero


def _whole(values: Array, what: str) -> Array:
    require(np.isfinite(values).all() and not (values % 1).any(), f"its {what} is not an integer")
    require((abs(values.astype(np.float64)) <= FLOAT_INTEGERS).all(), f"its {what} is too large")
    return values.astype(np.int64)


def _positive(scale: Array) -> Array:
    require((np.isfinite(scale) & (scale > 0)).all(), "its scales are not all above zero")
    return scale.astype(np.float64)


def _bipolar(scale: Array, offset: float = 0) -> Levels:
    return Levels(BIPOLAR, Range(0, 1), _positive(scale), np.array(0), offset)


def _of_width(node: Node, bits: Array, is_narrow: bool, scale: Array, zero: Array) -> Levels:
    require(bits.size == 1, "it has more than one bit width")
    width = int(_whole(bits, "bit width").item())
    require(1 <= width <= FLOAT_BITS, f"its bit width is {width}, not 1 to {FLOAT_BITS}")
    type = NumberType(bool(node.get("signed", 1)), width)
    low, high = type.range
    codes = Range(low + is_narrow, high) if type.signed else Range(low, high - is_narrow)
    return Levels(type, codes, _positive(scale), _whole(zero, "zero point"))


def _quant(graph: Graph, node: Node) -> Levels:
    scale, zero, bits = (graph.constant(node, n) for n in (1, 2, 3))
    if node.get("signed", 1) and (bits == 1).all():
        require(not zero.any(), "it is bipolar, and has a zero point")
        return _bipolar(scale)
    return _of_width(node, bits, bool(node.get("narrow", 1)), scale, zero)


def _trunc(graph: Graph, node: Node) -> Levels:
    scale, zero = graph.constant(node, 1), graph.constant(node, 2)
    if not node.input(5):  # version 1 does not clamp, so its codes follow from its input
        type = NumberType(True, FLOAT_BITS)
        return Levels(type, type.range, _positive(scale), _whole(zero, "zero point"))
    after = _positive(graph.constant(node, 4))
    zero = zero / 2 ** np.rint(np.log2(after / _positive(scale)))
    return _of_width(node, graph.constant(node, 5), bool(node.get("narrow", 0)), after, zero)


def _multi_threshold(graph: Graph, node: Node) -> Levels:
    require(graph.constant(node, 1).ndim == 2, "its thresholds are not a row for each channel")
    count = graph.constant(node, 1).shape[1]
    scale, bias = _positive(np.array(node.get("out_scale", 1.0))), node.get("out_bias", 0.0)
    require(abs(bias) <= FLOAT_INTEGERS * scale, f"its out_bias, {bias}, is too large")
    if count == 1 and scale == -2 * bias:
        return _bipolar(scale / 2)
    low = int(bias / scale) if bias % scale == 0 else 0
    codes = Range(low, low + count)
    return Levels(NumberType.holding(codes), codes, scale, np.array(0), bias - low * scale.item())


def along_axis(graph: Graph, node: Node, position: int) -> Array:
    """The scale or the zero point of a QuantizeLinear or a DequantizeLinear, for broadcasting."""
    require(not node.get("block_size"), "its scales are in blocks")
    values, rank = graph.constant(node, position, 0), len(graph.dims[node.output])
    if values.size == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (rank - 1 - node.get("axis", 1) % rank))


def of_integers(graph: Graph, tensor: str, zero: Array) -> Levels:
    """QCDQ states a width by a Clip of the integers. Their scale is left to the caller."""
    require(tensor in graph.dtypes, "it works on integers of fewer than 8 bits; use a Clip")
    dtype, node = graph.dtypes[tensor], graph.producers.get(tensor)
    require(dtype.kind in "iu", f"it works on {dtype}, not on integers")
    type = NumberType(dtype.kind == "i", dtype.itemsize * 8)
    codes = type.range
    if node and node.op == "Clip":
        codes = Range(*(int(np.clip(end, *codes)) for end in settings.clip_limits(graph, node)))
        type = NumberType.holding(codes)
    return Levels(type, codes, np.array(1.0), zero.astype(np.int64))


_READERS: dict[str, Callable[[Graph, Node], Levels]] = {
    "Quant": _quant,
    "BipolarQuant": lambda graph, node: _bipolar(graph.constant(node, 1)),
    "Trunc": _trunc,
    "MultiThreshold": _multi_threshold,
}


def of_qonnx(graph: Graph, node: Node) -> Levels:
    return _READERS[node.op](graph, node)


def of_constant(graph: Graph, tensor: str) -> Levels | None:
    """With a scale and a zero point for each element. None, if no quantiser gave the constant."""
    moves, node = list[Node](), graph.producers.get(tensor)
    while node and node.op in (*RESHAPES, "Transpose", "Cast"):
        moves.append(node)
        node = graph.producers.get(node.input(0))
    if node and node.op in _READERS:
        levels = of_qonnx(graph, node)
    elif node and node.op == "DequantizeLinear":
        levels = of_integers(graph, node.input(0), along_axis(graph, node, 2))
        levels = replace(levels, scale=_positive(along_axis(graph, node, 1)))
    else:
        return None
    require(not levels.offset, "its constants are quantised with an offset")
    scale, zero = (
        _moved(graph, np.broadcast_to(values, graph.dims[node.output]), moves[::-1])
        for values in (levels.scale, levels.zero)
    )
    return replace(levels, scale=scale, zero=zero)


def _moved(graph: Graph, values: Array, moves: Sequence[Node]) -> Array:
    for node in moves:
        if node.op == "Transpose":
            values = values.transpose(settings.permutation(graph, node))
        values = values.reshape(graph.dims[node.output])
    return values


def of_weights(graph: Graph, node: Node) -> tuple[Array, Levels]:
    """A layer's weights as integers with no zero point. A streamlined model has them so already."""
    reals = graph.constant(node, 1)
    require(np.isfinite(reals).all(), "its constants are not all finite")
    levels = of_constant(graph, node.input(1))
    if levels is None:
        if (reals % 1).any() or abs(reals).max() >= FLOAT_INTEGERS:
            raise Unsupported("its weights are not quantised")
        codes = Range.of(reals.astype(np.int64))
        levels = Levels(NumberType.holding(codes), codes, np.ones(reals.shape), reals * 0)
        if (abs(reals) == 1).all():
            levels = replace(levels, type=BIPOLAR)
    centred = levels.centred(reals, levels.scale)
    return centred, replace(levels, zero=levels.zero.astype(np.int64))
