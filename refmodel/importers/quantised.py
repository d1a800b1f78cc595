"""What the importers of quantised models share: scales, zero points, and the output table."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import frexp
from typing import Any, Self

import numpy as np

from refmodel.fixed import SIGNIFICANT_BITS, Array, NumberType, Scaling
from refmodel.importers.drafts import Draft, Table, require

FLOAT_BITS = SIGNIFICANT_BITS[Scaling.FLOAT32]
FLOAT_INTEGERS = 1 << FLOAT_BITS
"""A float32 holds every integer up to this."""
WIDEST_SUM = 1 << SIGNIFICANT_BITS[Scaling.FLOAT64] - 1
"""A double holds every integer up to this, and the sum of any two."""

_INPUT_SCALES = (2.0**-24, 2.0**16)  # that a network file can state
_FLOAT_ROUNDING = {Scaling.FLOAT32: "half_even", Scaling.FLOAT64: "half_away"}


@dataclass(frozen=True)
class Grid:
    """A stored integer n stands for scale * (n - zero_point)."""

    type: NumberType
    scale: float
    zero_point: int

    @classmethod
    def of(cls, dtype: np.dtype[Any], scale: Array, zero_point: Array) -> Self:
        is_known = dtype in (np.int8, np.uint8, np.int16)
        require(is_known, f"it works on {dtype}, not on int8, uint8 or int16")
        require(scale.size == zero_point.size == 1, "a feature map needs exactly one scale")
        grid = cls(number_type(dtype), checked_scales(scale, 1).item(), int(zero_point.item()))
        low, high = grid.type.range
        require(low <= grid.zero_point <= high, f"its zero point is {grid.zero_point}")
        return grid

    @property
    def table(self) -> Table:
        return {"type": str(self.type), "zero_point": self.zero_point}

    @property
    def addresses(self) -> Array:
        """Every stored value, in the order of a lookup's table: that of their bit patterns."""
        unsigned = NumberType(False, self.type.bits).dtype
        return np.arange(1 << self.type.bits).astype(unsigned).view(self.type.dtype)

    def input_table(self, is_float: bool) -> Table:
        """`is_float`: whether the source model quantises its own input, and so saturates it."""
        has_scale = _INPUT_SCALES[0] <= self.scale <= _INPUT_SCALES[1]
        require(has_scale, f"the input's scale is {self.scale}, outside 2^-24 to 2^16")
        return self.table | {"scale": self.scale} | ({"overflow": "saturate"} if is_float else {})


def number_type(dtype: np.dtype[Any]) -> NumberType:
    return NumberType(dtype.kind == "i", dtype.itemsize * 8)


def checked_scales(scales: Array, filters: int) -> Array:
    require(scales.dtype == np.float32, f"its scales are {scales.dtype}, not float32")
    require(scales.size in (1, filters), f"it has {scales.size} scales for {filters} filters")
    require((np.isfinite(scales) & (scales > 0)).all(), "its scales are not all above zero")
    return scales.ravel()


def float_rule(factors: Array, scaling: Scaling) -> Table:
    """The keys for a product in floating point: each factor's own mantissa and exponent."""
    require(np.isfinite(factors).all(), "its scales are too far apart")
    bits, parts = SIGNIFICANT_BITS[scaling], [frexp(factor) for factor in factors.ravel().tolist()]
    return {
        "multiplier": [int(mantissa * 2**bits) for mantissa, _ in parts],
        "shift": [bits - exponent for _, exponent in parts],
        "scaling": str(scaling),
        "rounding": _FLOAT_ROUNDING[scaling],
    }


def complete_mac(
    draft: Draft, zero_points: Array, bias: Array | None, output: Table, sum_bits: int = 32
) -> None:
    """For a convolution or a dense layer that has its 8-bit weights already."""
    weights = draft.arrays["weights"]
    require(weights.dtype in (np.int8, np.uint8), f"its weights are {weights.dtype}, not 8-bit")
    require(zero_points.size in (1, len(weights)), "its weights' zero points are not per filter")
    zeros = zero_points.ravel().tolist()
    draft.table["weights"] = {
        "type": str(number_type(weights.dtype)),
        "zero_point": zeros if len(set(zeros)) > 1 else zeros[0],
    }
    if bias is not None:
        is_usual = bias.dtype in (np.int32, f"int{sum_bits}") and bias.size == len(weights)
        require(is_usual, f"its bias is not one int{sum_bits} for each filter")
        draft.arrays["bias"] = bias.ravel()
        draft.table["bias"] = {"type": str(number_type(bias.dtype))}
    draft.table |= {"accumulator": {"bits": sum_bits, "overflow": "wrap"}, "output": output}


def type_giver(draft: Draft) -> Draft:
    """The layer, or the input, whose type and zero point a draft's output has."""
    while draft.inputs and "type" not in draft.table.get("output", {}):
        draft = draft.inputs[0]
    return draft


def stored_as(draft: Draft) -> Table:
    """The type and zero point of a draft's output."""
    draft = type_giver(draft)
    table = draft.table.get("output", draft.table)
    return {"type": table.get("type", "s8"), "zero_point": table.get("zero_point", 0)}


def is_never_negative(draft: Draft) -> bool:
    """Whether no value of this map is below real zero, so that a border of zeros never wins."""
    stored = stored_as(draft)
    lowest = NumberType.parse(stored["type"]).range.low
    before = draft.inputs[0] if "pad_mode" in draft.table and draft.kind == "pad" else draft
    return bool(max(lowest, before.low) >= stored["zero_point"])


def write_activations(drafts: Sequence[Draft]) -> None:
    """Completes the output table of each layer."""
    for draft in drafts:
        if draft.kind in ("input", "argmax") or draft.only_moves:
            continue
        stored = stored_as(draft)
        if draft.table["op"] != "pool":
            draft.table.setdefault("output", stored)
        draft.write_activation(NumberType.parse(stored["type"]), stored["zero_point"])
