"""Exact sums of products, through BLAS or, for 16-bit operands, in a compiled loop.

A float holds every integer up to 2**24 or 2**53, so a matrix product of integers whose absolute
sum stays below that is exact in any order. Wider operands are cut into limbs first.
"""

from typing import Any

import numpy as np

from refmodel.datapath import Reduce, carrier, casts
from refmodel.engine.folds import Loop, in_pairs
from refmodel.engine.fractional import INT16
from refmodel.fixed import Array
from refmodel.native import Fold, NotTraceableError, pair_products

_LIMB_BITS = 16  # two limbs and limits.WINDOW_TAPS make 52 bits
_BLAS_PRODUCTS = 16  # in the time that it takes to gather one cell


def _limbs(values: Array, magnitude: int) -> list[Array]:
    """Pieces, least significant first. The last one keeps the sign."""
    last = (max(magnitude - 1, 1).bit_length() - 1) // _LIMB_BITS
    low = [(values >> _LIMB_BITS * n) & (1 << _LIMB_BITS) - 1 for n in range(last)]
    return [piece.astype(np.float64) for piece in (*low, values >> _LIMB_BITS * last)]


class LinearSum:
    """A sum with fixed weights that loses nothing, except by wrapping."""

    def __init__(self, sum: Reduce, spare: int = 0) -> None:
        """`spare` low bits may be folded into one sticky bit, if that keeps sums within int64."""
        self._sum, bounds, self._depth = sum, sum.inside, sum.depth
        self._wraps = bounds.rule if bounds.overflows else None
        self._places = bounds.fraction - bounds.product_fraction
        self._size = bounds.operands.magnitude
        largest = self._largest = self._size * max(bounds.weight_mass, 1)
        taps = sum.matrix.shape[1]
        self.cost = 2 + taps * sum.groups // sum.depth + taps // _BLAS_PRODUCTS
        weights = sum.matrix.reshape(sum.groups, -1, sum.matrix.shape[1])

        offset = np.broadcast_to(bounds.bias.low.reshape(-1), sum.depth)
        room = (largest << self._places) + bounds.bias.range.magnitude
        self._split = largest > 1 << 53
        room += 1 << self._wraps.type.bits if self._wraps else 0
        self.dtype, self.folded, spare = carrier(room << self._split), 0, min(spare, _LIMB_BITS)
        can_fold = self._split and not (
            self._places or self._wraps or bounds.bias.range.magnitude >> 61
        )
        if self.dtype.hasobject and can_fold and not carrier(room >> spare << 2).hasobject:
            self.dtype, self.folded = np.dtype(np.int64), spare
        self._offset = offset.astype(self.dtype)[:, None] if offset.any() else None

        self.operand_dtype: np.dtype[Any]
        if self._split:
            self.operand_dtype = np.promote_types(carrier(self._size), np.int64)
            self._weights = _limbs(weights, int(abs(weights).max()))
        else:
            self.operand_dtype = np.dtype(np.float32 if largest <= 1 << 24 else np.float64)
            self._weights = [weights.astype(self.operand_dtype)]

    def __call__(self, columns: Array) -> Array:
        """[group, tap, window] to [depth, window]."""
        if self.folded:
            return self._folding(self._digits(columns)).reshape(self._depth, -1)
        if self._split:
            sums = _joined(self._digits(columns), self.dtype)
        else:
            sums = self._whole(self._weights[0] @ columns)
        return self._held(sums.reshape(self._depth, -1))

    def loop(self) -> Loop:
        """Two channels at a time, where the products of 16-bit operands add up within int32."""
        sum, bounds = self._sum, self._sum.inside
        if not INT16.covers(bounds.operands.joined(bounds.weights)) or self._largest >> 31:
            raise NotTraceableError("BLAS is faster")
        weights = sum.matrix.reshape(sum.depth, sum.taps.shape[0], -1)
        weights = np.pad(weights, ((0, 0), (0, weights.shape[1] % 2), (0, 0)))
        pairs = in_pairs(weights[:, 0::2], weights[:, 1::2]).reshape(sum.depth, -1, 1)
        fold = Fold(
            start=np.zeros(1, np.int32),
            step=lambda total, cells, weights: total + pair_products(*cells, *weights),
            finish=self._held,
            taps=np.arange(pairs.shape[1])[:, None],
            weights=pairs,
            cell_dtype=pairs.dtype,
        )
        if sum.taps.shape[0] == 1:  # the high half meets a weight of zero
            return Loop(fold, lambda values: values.astype(np.int32))
        return Loop(fold, in_pairs, channels=2)

    def _held(self, products: Array) -> Array:
        sums = products.astype(self.dtype, copy=False)
        if self._places:
            sums = sums << self._places
        if self._offset is not None:
            sums = sums + self._offset
        return casts.overflow_rule(self._wraps, self.dtype, "accumulator")(sums)

    def _whole(self, floats: Array) -> Array:
        return floats.astype(np.int64 if self.dtype.hasobject else self.dtype)

    def _digits(self, columns: Array) -> list[Array]:
        """Sums of products of limbs, least significant first."""
        digits: dict[int, Array] = {}
        for m, x in enumerate(_limbs(columns, self._size)):
            for n, weights in enumerate(self._weights):
                digits[m + n] = digits.get(m + n, 0) + self._whole(weights @ x)
        return list(digits.values())

    def _folding(self, digits: list[Array]) -> Array:
        low = digits[0]
        if self._offset is not None:
            low = low + self._offset.reshape(len(low), -1, 1)
        high = _joined(digits[1:], self.dtype) << _LIMB_BITS - self.folded
        sticky: Array = (high + (low >> self.folded)) | (low & (1 << self.folded) - 1 != 0)
        return sticky


def _joined(digits: list[Array], dtype: np.dtype[Any]) -> Array:
    total = digits[-1].astype(dtype)
    for digit in digits[-2::-1]:
        total = (total << _LIMB_BITS) + digit
    return total
