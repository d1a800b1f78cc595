"""Which plain stepped sums get a compiled kernel, and when."""

from collections import Counter
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import Reduce, carrier, casts
from refmodel.engine.adders import Accumulator
from refmodel.fixed import Array, Overflow, Rounding

# Compiling a kernel costs about as much as this many products do in numpy. Each kind of kernel is
# compiled once it has been paid for, so that small jobs never wait for numba.
COMPILE_COST = 2 * 10**8
_NUMPY_CALL_COST = 1500
_WIDEST_TREE = 64  # beyond this, BLAS sums an exact tree faster
_spent: Counter["Kind"] = Counter()


class Kind(NamedTuple):
    """What a compiled kernel is specialised for. A rounding of None drops no bits."""

    dtype: str
    product_rounding: int | None
    product_overflow: int
    rounding: int | None
    overflow: int
    is_blind: bool
    is_full: bool
    lifts: bool
    unrolled: bool


class Kernel:
    """Adds all the steps of one sum."""

    def __init__(self, sum: Reduce, accumulator: Accumulator) -> None:
        bounds = sum.inside
        self._sum, self._accumulator = sum, accumulator
        self._product = sum.product if bounds.casts_products else None
        self._term_fraction = bounds.term_fraction if self._product else bounds.product_fraction
        self._point = max(bounds.exact_fraction, bounds.fraction)  # where the adder works
        self.dtype: np.dtype[Any] = np.promote_types(accumulator.dtype, self._product_carrier())
        self.kind = self._kind()
        """None if only numpy can do the job."""

    def _product_carrier(self) -> np.dtype[Any]:
        size, cast = self._sum.inside.largest_product, self._product
        if cast:
            places = cast.type.fraction - self._sum.inside.product_fraction
            size = (size << max(places, 0)) + (1 << max(-places, 0))
            term = cast.range.magnitude
            size = max(size, term) if cast.saturates else size + 2 * term
        return carrier(size)

    def _kind(self) -> Kind | None:
        sum, bounds, product, limit = (
            self._sum,
            self._sum.inside,
            self._product,
            self._accumulator.limit,
        )
        if not sum.is_plain or self.dtype.hasobject:
            return None
        if product is None and prod(sum.widths) > _WIDEST_TREE:
            return None
        for rule in filter(None, (sum.product, bounds.rule)):
            if rule.overflow is Overflow.ERROR or not isinstance(rule.rounding, Rounding):
                return None
        rounds_product = product if self._term_fraction < bounds.product_fraction else None
        rounds_sum = bounds.rule if bounds.rounds_steps else None
        return Kind(
            self.dtype.name,
            casts.ROUNDING_CODES[rounds_product.rounding] if rounds_product else None,
            casts.overflow_code(product) if product else casts.KEEP,
            casts.ROUNDING_CODES[rounds_sum.rounding] if rounds_sum else None,
            casts.overflow_code(limit) if limit else casts.KEEP,
            self._accumulator.is_blind,
            self._accumulator.is_full,
            self._point > self._term_fraction,
            prod(sum.widths) > 1,
        )

    def is_worth_it(self, windows: int) -> bool:
        """Counts the work toward the cost of compiling."""
        if self.kind is None:
            return False
        sum = self._sum
        _spent[self.kind] += sum.matrix.size * windows + sum.steps.size * _NUMPY_CALL_COST
        return _spent[self.kind] >= COMPILE_COST

    def __call__(self, start: Array, columns: Array) -> Array:
        """From [depth, window] and [group, tap, window]."""
        from refmodel.engine.compiled import STEPS_A_PASS, kernel

        assert self.kind
        sum, bounds, limit = self._sum, self._sum.inside, self._accumulator.limit
        # Empty slots get a weight of zero, and adding zero changes no accumulator.
        steps = np.pad(sum.steps, ((0, -len(sum.steps) % STEPS_A_PASS), (0, 0)), constant_values=-1)
        by_group = sum.matrix.reshape(sum.groups, -1, sum.matrix.shape[1]).astype(self.dtype)
        weights = by_group[:, :, steps] * (steps >= 0)
        weights <<= max(self._term_fraction - bounds.product_fraction, 0)
        numbers = (
            max(bounds.product_fraction - self._term_fraction, 0),
            *(self._product.range if self._product else (0, 0)),
            self._point - self._term_fraction,
            self._point - bounds.fraction,
            *(limit.range if limit else (0, 0)),
        )
        sums = start.astype(self.dtype).reshape(sum.groups, -1, start.shape[1])
        kernel(self.kind)(
            sums,
            np.require(columns, self.dtype, requirements=("C", "W")),
            np.ascontiguousarray(weights),
            np.maximum(steps, 0),
            tuple(map(self.dtype.type, numbers)),
        )
        return sums.reshape(start.shape).astype(start.dtype, copy=False)
