"""Weights, biases, multipliers and shifts that differ from case to case.

The multiplier and the shift are chosen last, so that the sums of the case fill the output's range.
"""

from collections.abc import Iterator
from itertools import count
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from refmodel import seeded
from refmodel.datapath import Bounds, Node, Reduce, Scale
from refmodel.datapath.parts import parts_of
from refmodel.datapath.stage import specialiser
from refmodel.datapath.stages import last_limits
from refmodel.faults.subject import Subject
from refmodel.fixed import Array, Range
from refmodel.layers.loaded import ShiftFields, tensor_tables
from refmodel.layers.tensors import Tensor
from refmodel.stimulus.textures import texture

Values = dict[str, Array]
"""One case's tensors, by the layer's names for them."""

_FURTHER_CHOICES = 14


class Style(NamedTuple):
    """How each tensor is drawn."""

    weights: str = "usual"
    bias: str = "usual"
    multiplier: str = "upper"
    shift: str = "usual"
    """`usual` suits the sums of random inputs, and `bound` the largest sums."""


class Choice(NamedTuple):
    values: Values
    bounds: tuple[int, ...] = ()
    """The sums that its cases must hold: 0 for the highest, and 1 for the lowest."""


class Choices:
    """For one layer. Its first node has the weights and the bias, and its last one the scale."""

    def __init__(self, subject: Subject, seed: int | str) -> None:
        self._layer, self._node = subject.layer, subject.model
        self._tensors = {name: self._layer.tensors[name] for name in self._layer.per_case}
        self._keys = (f"{self._layer.name}/parameters/{seed}/{n}" for n in count())
        tables = {
            key[-1]: table for key, table in tensor_tables(self._layer.fields) if len(key) < 3
        }
        self._has_source = {name for name, table in tables.items() if table.has_source}
        shift = tables.get("shift")
        self._is_left = isinstance(shift, ShiftFields) and shift.left

    def random(self) -> Values:
        return self._drawn(Style())

    def corners(self) -> Iterator[Choice]:
        """Both ends of every type, the bounds of the sum for any weights, and zeros."""
        names = self._tensors.keys()
        yield Choice(self._drawn(Style("spiked")))
        for end in ("low", "high") if "weights" in names else ():
            yield Choice(self._drawn(Style(end, "zero", shift="bound")), (0, 1))
        if "bias" in names:
            yield Choice(self._drawn(Style("reach high", "high", shift="bound")), (0,))
            yield Choice(self._drawn(Style("reach low", "low", shift="bound")), (1,))
            yield Choice(self._drawn(Style("zero", "ends", shift="bound")))
        yield Choice(self._drawn(Style("sparse", "sparse", "sparse")))
        if names & {"multiplier", "shift"}:
            yield Choice(self._drawn(Style("tiny", "tiny", "high", "low")))
            yield Choice(self._drawn(Style("extremes", "extremes", "ends", "high")))

    def each_shift(self) -> Iterator[Values]:
        """Between them, their channels have every shift, with a multiplier that can make ties."""
        if "shift" not in self._tensors:
            return
        (low, high), channels = self._legal("shift"), len(self._tensors["shift"].values)
        for first in range(0, high - low + 1, channels):
            values = self._drawn(Style(multiplier="power", shift="low"))
            shifts = low + (first + np.arange(channels)) % (high - low + 1)
            yield values | {"shift": shifts.astype(values["shift"].dtype)}

    def further(self) -> Iterator[Values]:
        """More choices, for faults that the corners leave."""
        styles = [
            Style("spiked"),
            Style("small", "small", "power"),
            Style("extremes", "powers", shift="bound"),
            Style("tiny", "tiny", "random"),
            Style("extremes", "powers"),
            Style("high", "extremes", shift="bound"),
            Style("spiked", "spiked", "high", "low"),
        ]
        for n in range(_FURTHER_CHOICES):
            yield self._drawn(styles[n % len(styles)])

    def _legal(self, name: str) -> Range:
        tensor = self._tensors[name]
        return tensor.legal or tensor.type.range

    def _drawn(self, style: Style) -> Values:
        values = {name: tensor.values for name, tensor in self._tensors.items()}
        if "weights" in values:
            values["weights"] = self._tensor(
                "weights", self._end(style.weights), self._usual("weights")
            )
        if "bias" in values:
            values["bias"] = self._bias(style.bias, values)
        if "multiplier" in values:
            values["multiplier"] = self._multiplier(style.multiplier)
        if values.keys() & {"multiplier", "shift"}:
            values |= self._fitted(style, values)
        return {
            name: values[name].astype(tensor.type.dtype) for name, tensor in self._tensors.items()
        }

    def _end(self, style: str) -> str:
        """For `reach high` and `reach low`, the end of the weights that takes a sum furthest."""
        sum = self._node.combine
        if not style.startswith("reach") or not isinstance(sum, Reduce):
            return style
        sign, x = 1 if style.endswith("high") else -1, sum.inside.operands
        low, high = (max(sign * weight * end for end in x) for weight in sum.inside.weights)
        return "low" if low >= high else "high"

    def _usual(self, name: str) -> Range:
        tensor = self._tensors[name]
        return Range.of(tensor.values) if name in self._has_source else tensor.type.range

    def _tensor(self, name: str, style: str, usual: Range) -> Array:
        tensor: Tensor = self._tensors[name]
        shape, (low, high), key = tensor.values.shape, tensor.type.range, next(self._keys)
        if style in ("low", "high", "zero"):
            return np.full(shape, {"low": low, "high": high, "zero": 0}[style], object)
        if style == "ends":
            return np.resize(np.array([low, high], object), shape)
        if style not in ("usual", "spiked"):
            return texture(tensor.type, 0, style, key, shape)
        values = seeded.integers(key, usual, shape).astype(object)
        if style == "spiked":  # a quarter of the values are at the ends of the type
            turn = seeded.integers(f"{key}/spikes", Range(0, 7), shape)
            values = np.where(turn == 0, low, np.where(turn == 1, high, values))
        return values

    def _bias(self, style: str, values: Values) -> Array:
        tensor, sum = self._tensors["bias"], specialiser(values)(self._node.combine)
        assert isinstance(sum, Reduce)
        products = sum.inside.terms.at(tensor.type.fraction).range.magnitude
        low, high = tensor.type.range
        if style == "powers":  # near what the products alone can undo
            shape, key = tensor.values.shape, next(self._keys)
            places = seeded.integers(key, Range(-3, 1), shape) + products.bit_length()
            signs = 2 * seeded.integers(f"{key}/sign", Range(0, 1), shape) - 1
            return np.asarray(
                (signs.astype(object) << places.clip(0).astype(object)).clip(low, high)
            )
        usual = self._usual("bias")
        if "bias" not in self._has_source:
            size = products // (2 * isqrt(prod(sum.taps.shape))) + 1
            usual = Range(max(-size, low), min(size, high))
        return self._tensor("bias", style, usual)

    def _multiplier(self, style: str) -> Array:
        (low, high), shape = self._legal("multiplier"), self._tensors["multiplier"].values.shape
        key, largest = next(self._keys), high if high >= -low else low
        if style in ("high", "power"):
            power = 1 << max(high.bit_length() - 1, 0)
            return np.full(
                shape, power if style == "power" and low <= power <= high else high, object
            )
        if style == "ends":
            return np.resize(np.array([low, high], object), shape)
        values = seeded.integers(key, Range(low, high), shape).astype(object)
        if style == "random":
            return values
        upper = (values // 2 + largest - largest // 2 if low >= 0 else values).clip(low, high)
        if style == "sparse":
            upper[1::2] = min(max(0, low), high)
        return np.asarray(upper)

    def _scale(self, node: Node) -> tuple[Scale, Bounds]:
        """The stage that has the multiplier and the shift, and what it is given."""
        for stage, given in zip(node.stages, node.chain.bounds, strict=False):
            for scale in parts_of(stage):
                if isinstance(scale, Scale) and scale.shift and scale.shift.name == "shift":
                    return scale, given
        raise AssertionError("a layer with a shift has it in its last node")

    def _fitted(self, style: Style, values: Values) -> Values:
        """A shift, or else a multiplier, with which each channel's sums fill the output."""
        if "shift" in values and style.shift in ("low", "high"):
            low, high = self._legal("shift")
            return {"shift": np.full_like(values["shift"], low if style.shift == "low" else high)}
        node = specialiser(values)(self._layer.datapath[-1])
        scale, given = self._scale(node)
        sizes = np.maximum(-given.low, given.high).ravel()
        if style.shift != "bound" and isinstance(node.combine, Reduce):
            sizes = _usual_sizes(node.combine, sizes)
        limits = last_limits(node.stages)
        room = max(
            (limits[1] if limits else node.output.type.range)
            .moved(-node.output.zero_point)
            .magnitude,
            1,
        )
        times, over = (each.max(axis=(1, 2)) for each in scale.factor(given.fraction))
        name = "shift" if "shift" in values else "multiplier"
        if name == "multiplier" and style.multiplier != "upper":
            return {}
        # Each output is about this many times too large, as a fraction.
        excess, wanted = np.maximum(sizes, 1) * np.maximum(abs(times), 1), over * room + sizes * 0
        if len(values[name]) < len(excess):
            worst = int(np.argmax(excess / wanted))
            excess, wanted = excess[worst : worst + 1], wanted[worst : worst + 1]
        stored = values[name].astype(object)
        if name == "multiplier":
            return {name: (stored * wanted // excess).clip(*self._legal(name))}
        more = np.array(
            [_log2_ceiling(a, b) for a, b in zip(*np.broadcast_arrays(excess, wanted), strict=True)]
        )
        return {name: (stored + (-more if self._is_left else more)).clip(*self._legal(name))}


def _usual_sizes(sum: Reduce, largest: Array) -> Array:
    """Random inputs give sums near the middle of their bounds, and nearer with more taps."""
    low, high, _ = sum.inside.total
    spread = (high - low) // (2 * isqrt(prod(sum.taps.shape)))
    usual, most = abs(low + high) // 2 + spread, np.maximum(np.maximum(-low, high), 1)
    return np.asarray(largest * usual.ravel() // most.ravel())


def _log2_ceiling(above: int, below: int) -> int:
    places = above.bit_length() - below.bit_length()
    is_enough = above <= below << places if places >= 0 else above << -places <= below
    return places if is_enough else places + 1
