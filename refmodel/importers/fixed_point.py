"""Giving the drafts of a float model their number types, and rounding their weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import ceil, frexp, log, log2, prod

import numpy as np

from refmodel import limits
from refmodel.fixed import Array, NumberType, Range
from refmodel.importers.calibration import Spread, filter_factors, weight_type
from refmodel.importers.drafts import Draft, Table
from refmodel.importers.options import Options
from refmodel.layers.tensors import quantise

_BIAS_WIDTHS = (16, 32, limits.STORED_BITS)
_WHOLE_INDEX_BITS = 10  # an input up to this wide is its own table index
_WIDEST_INDEX = 16
_SLOPE_BITS = 15  # with its sign, the multiplier is a 16-bit word
_SIGMOID_STRETCH = 1  # sigmoid(x) = (1 + tanh(x / 2)) / 2, so it needs one more integer bit


@dataclass(frozen=True)
class FixedPoint:
    """Takes the drafts in order, and changes them in place."""

    spreads: Mapping[Draft, Spread]
    options: Options
    names: Mapping[Draft, str]
    """What the layers will be called, for the widths that are given by name."""
    function: Callable[[Draft, Array], Array]
    """What the source makes of these real values in a lookup's place."""
    types: dict[Draft, NumberType] = field(default_factory=dict)
    _affines: dict[Draft, tuple[Array, Array]] = field(default_factory=dict)
    """The real gain and offset of each per-channel layer."""

    def convert(self, draft: Draft) -> None:
        if draft.kind == "argmax":
            self.types[draft] = NumberType.holding(Range(0, draft.inputs[0].shape[0] - 1))
            return
        sources = {self.types[source] for source in draft.inputs}
        if keeps_type(draft) and len(sources) == 1:
            type = self.types[draft] = sources.pop()
        else:
            bits = self.options.activation_bits.of(self.names.get(draft, ""))
            type = self.spreads[draft].best_type(not draft.is_never_negative, bits)
            self.types[draft], draft.table["output"] = type, {"type": str(type)}
        draft.write_activation(type, 0, [_stored(end, type) for end in (draft.low, draft.high)])
        if "constant" in draft.arrays:
            self._constant(draft)
        if draft.root:
            self._table(draft)
        elif step := _STEPS.get(draft.kind):
            step(self, draft)

    def _constant(self, draft: Draft) -> None:
        """A factor is as wide as weights are. What is added has the finer of the maps' steps."""
        reals = draft.arrays["constant"]
        if draft.kind == "mul":
            type = weight_type(reals, self.options.weight_bits.of(self.names.get(draft, "")))
        else:
            fraction = max(self.types[each].fraction for each in (draft, *draft.inputs))
            type = _bias_type(reals, fraction)
        draft.arrays["constant"] = (
            quantise(reals, type.fraction).clip(*type.range).astype(type.dtype)
        )
        draft.table["constant"]["type"] = str(type)

    def _mac(self, draft: Draft) -> None:
        self._absorb(draft)
        source, reals = draft.inputs[0], draft.arrays["weights"]
        type = weight_type(reals, self.options.weight_bits.of(self.names.get(draft, "")))
        factors = self._filter_factors(draft, type)
        reals = reals / factors.reshape(-1, 1, 1, 1)
        weights = quantise(reals, type.fraction).clip(*type.range).astype(type.dtype)
        draft.arrays["weights"], draft.table["weights"] = weights, {"type": str(type)}
        if "bias" not in draft.arrays:
            return
        # Rounded weights shift each output's mean. The bias makes up for that.
        lost = reals - np.ldexp(weights.astype(np.float64), -type.fraction)
        drift = _sums(lost, _spread_over(draft, self.spreads[source].mean))
        if draft.kind == "tconv":  # an output meets only some of the weights
            drift /= prod(draft.table["stride"])
        bias = draft.arrays["bias"] / factors + drift
        type = _bias_type(bias, self.types[source].fraction + type.fraction)
        draft.arrays["bias"] = quantise(bias, type.fraction).astype(type.dtype)
        draft.table["bias"] = {"type": str(type)}

    def _filter_factors(self, draft: Draft, type: NumberType) -> Array:
        """What the output stage multiplies each filter's sum by."""
        if not self.options.per_channel:
            return np.ones(1)
        weights = draft.arrays["weights"]
        multipliers, shifts = filter_factors(weights, type, self.options.multiplier_bits)
        if self.options.multiplier_bits:
            draft.table["output"]["multiplier"] = multipliers.tolist()
        draft.table["output"]["shift"] = shifts.tolist()
        return np.ldexp(multipliers.astype(np.float64), -shifts)

    def _absorb(self, draft: Draft) -> None:
        """Folds a gain and an offset in front of a layer into it, if its borders stay right."""
        front = draft.inputs[0]
        foldable = ("norm",) if self.options.keep_batchnorm else ("norm", "bn")
        if front.kind not in foldable or front.clips or draft.kind not in ("conv", "fc"):
            return
        gain, offset = self._affines[front]
        if any(draft.table.get("padding", ())) and "pad_mode" not in draft.table and offset.any():
            value = self._pad_value(front)
            if value is None:
                return
            draft.table["pad_value"] = value
        weights = draft.arrays["weights"]
        gain, offset = (np.broadcast_to(v[:, None, None], front.shape) for v in (gain, offset))
        if offset.any():
            added = _sums(weights, _spread_over(draft, offset))
            draft.arrays["bias"] = draft.arrays.get("bias", 0) + added
        draft.arrays["weights"] = weights * _spread_over(draft, gain)
        draft.inputs = front.inputs

    def _pad_value(self, front: Draft) -> int | None:
        """The stored input that `front` turns into zero in every channel, if there is one.

        It may miss by as much as `front` would lose in rounding, were it kept as a layer.
        """
        (gain, offset), type = self._affines[front], self.types[front.inputs[0]]
        if not gain.all():
            return None
        value = _stored(float(np.mean(-offset / gain)), type)
        miss = abs(gain * value * 2.0**-type.fraction + offset).max()
        return value if miss <= 2.0 ** -(self.types[front].fraction + 1) else None

    def _affine(self, draft: Draft) -> None:
        self._affines[draft] = draft.arrays["weights"].ravel(), draft.arrays["bias"]
        self._mac(draft)

    def _table(self, draft: Draft) -> None:
        """Any function of one value. Where it has none, as a root below zero, the entry is 0."""
        index, output = self.types[draft.inputs[0]], self.types[draft]
        if index.bits > _WIDEST_INDEX:
            dropped = index.bits - _WIDEST_INDEX
            index = NumberType(index.signed, _WIDEST_INDEX, index.fraction - dropped)
            draft.table["index"] = {"type": str(index)}
        size, low = 1 << index.bits, index.range.low
        stored = (np.arange(size) - low) % size + low  # a table is addressed by the bit pattern
        reals = self.function(draft, np.ldexp(stored.astype(np.float64), -index.fraction))
        ends = np.ldexp(np.array(output.range, np.float64), -output.fraction)
        reals = np.nan_to_num(reals.astype(np.float64)).clip(*ends)
        draft.arrays["table"] = quantise(reals, output.fraction).astype(output.dtype)

    def _lookup(self, draft: Draft) -> None:
        """The index reaches as far as the function still moves, in steps that the output shows."""
        source, output = self.types[draft.inputs[0]], self.types[draft]
        if source.bits <= _WHOLE_INDEX_BITS:
            return
        flat_from = log(2) * (max(output.fraction, 0) + 2) / 2
        whole = ceil(log2(flat_from))
        if draft.kind == "sigmoid":
            whole += _SIGMOID_STRETCH
        whole = min(whole, source.bits - source.signed - source.fraction) + source.signed
        bits = min(whole + min(source.fraction, output.fraction + 1), _WIDEST_INDEX)
        bits = max(bits, 2)
        draft.table["index"] = {"type": str(NumberType(source.signed, bits, bits - whole))}


_STEPS: dict[str, Callable[[FixedPoint, Draft], None]] = {
    "conv": FixedPoint._mac,
    "tconv": FixedPoint._mac,
    "fc": FixedPoint._mac,
    "bn": FixedPoint._affine,
    "norm": FixedPoint._affine,
    "tanh": FixedPoint._lookup,
    "sigmoid": FixedPoint._lookup,
}


def keeps_type(draft: Draft) -> bool:
    """Whether it only moves values."""
    return not draft.clips and (draft.only_moves or draft.table.get("mode") == "max")


def slope_table(slopes: Array) -> Table:
    """The `slope` of a leaky ReLU, with no more bits than it needs."""
    shift = _SLOPE_BITS - frexp(float(abs(slopes).max()))[1]
    multipliers = quantise(slopes, shift).clip(max=(1 << _SLOPE_BITS) - 1)
    while shift > 0 and not (multipliers % 2).any():
        multipliers, shift = multipliers // 2, shift - 1
    listed = multipliers.tolist()
    multiplier = listed if len(set(listed)) > 1 else listed[0]
    return {"multiplier": multiplier, "shift": shift, "rounding": "half_up"}


def _stored(real: float, type: NumberType) -> int:
    low, high = (end * 2.0**-type.fraction for end in type.range)
    return int(quantise(np.array([min(max(real, low), high)]), type.fraction)[0])


def _spread_over(draft: Draft, source: Array) -> Array:
    """A map of the layer's input, as the value that each weight meets on average."""
    if draft.kind == "fc":
        return source.reshape(1, -1, 1, 1)
    groups, filters = draft.table["groups"], draft.table["filters"]
    by_group: Array = source.mean(axis=(1, 2)).reshape(groups, -1, 1, 1)
    return by_group.repeat(filters // groups, axis=0)


def _sums(weights: Array, inputs: Array) -> Array:
    return np.asarray((weights * inputs).sum(axis=(1, 2, 3)))


def _bias_type(bias: Array, fraction: int) -> NumberType:
    """In the products' steps, unless even the widest type is too narrow for that."""
    whole = frexp(float(abs(bias).max()))[1] + 2  # with the sign, and a bit for rounding up
    bits = next((n for n in _BIAS_WIDTHS if whole + fraction <= n), _BIAS_WIDTHS[-1])
    return NumberType(True, bits, min(fraction, bits - whole))
