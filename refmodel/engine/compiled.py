"""The stepped sum as a numba kernel, vectorised across outputs.

Kernels are not cached on disk: numba's cache is a pickle, and it would not notice a change to the
rounding code in another file.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.extending import intrinsic

from refmodel.datapath import casts

if TYPE_CHECKING:
    from refmodel.engine.kernels import Kind

STEPS_A_PASS = 4  # the accumulator stays in a register for this many steps
_TILE = 256

_jit: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    nogil=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
)
_nudge, _limit, _add_saturating = map(_jit, (casts.nudge, casts.limit, casts.add_saturating))
_building = threading.Lock()


@intrinsic  # type: ignore[untyped-decorator]
def _shift_right(_: Any, value: Any, count: Any) -> Any:
    """value >> count at the operands' own width, which LLVM does not find by itself."""
    return value(value, count), lambda _, builder, __, operands: builder.ashr(*operands)


def kernel(kind: "Kind") -> Callable[..., None]:
    with _building:
        return _build(kind)


@cache
def _build(kind: "Kind") -> Callable[..., None]:
    # numba widens integer arithmetic to 64 bits. Narrowing each result lets LLVM keep 32-bit lanes.
    narrow = np.dtype(kind.dtype).type
    counts = 8 * np.dtype(kind.dtype).itemsize - 1
    rounds_product, product_mode = kind.product_rounding is not None, kind.product_rounding or 0
    rounds_sum, sum_mode = kind.rounding is not None, kind.rounding or 0
    product_overflow, sum_overflow = kind.product_overflow, kind.overflow
    lifts, unrolled, is_blind, is_full = kind.lifts, kind.unrolled, kind.is_blind, kind.is_full

    @_jit
    def shift_right(value: Any, shift: Any, mode: int) -> Any:
        nudged = _nudge(value, _shift_right(value, shift), narrow(1 << shift - 1), mode)
        return _shift_right(narrow(nudged), shift)

    @_jit
    def term(x: Any, weight: Any, numbers: Any) -> Any:
        value = narrow(x * weight)
        if rounds_product:
            value = shift_right(value, numbers[0], product_mode)
        return narrow(_limit(value, numbers[1], numbers[2], product_overflow))

    @_jit
    def add(total: Any, value: Any, numbers: Any) -> Any:
        lift, drop, low, high = numbers[3:]
        if lifts:
            value = narrow(value << (lift & counts))
        if rounds_sum and is_blind:
            value = shift_right(value, drop, sum_mode)
        if is_full:
            return narrow(_add_saturating(total, value, low, high))
        if rounds_sum and not is_blind:
            total = shift_right(narrow((total << (drop & counts)) + value), drop, sum_mode)
        else:
            total = narrow(total + value)
        return narrow(_limit(total, low, high, sum_overflow))

    @_jit
    def by_taps(sums: Any, x: Any, start: int, w: Any, steps: Any, numbers: Any, _: Any) -> None:
        for s in range(0, len(steps), STEPS_A_PASS):
            x0, x1 = x[steps[s, 0], start:], x[steps[s + 1, 0], start:]
            x2, x3 = x[steps[s + 2, 0], start:], x[steps[s + 3, 0], start:]
            w0, w1, w2, w3 = w[s, 0], w[s + 1, 0], w[s + 2, 0], w[s + 3, 0]
            for n in range(len(sums)):
                total = add(sums[n], term(x0[n], w0, numbers), numbers)
                total = add(total, term(x1[n], w1, numbers), numbers)
                total = add(total, term(x2[n], w2, numbers), numbers)
                sums[n] = add(total, term(x3[n], w3, numbers), numbers)

    @_jit
    def by_trees(
        sums: Any, x: Any, start: int, w: Any, steps: Any, numbers: Any, tree: Any
    ) -> None:
        for s in range(len(steps)):
            for t in range(steps.shape[1]):
                row, weight = x[steps[s, t], start:], w[s, t]
                for n in range(len(sums)):
                    tree[n] += term(row[n], weight, numbers)
            for n in range(len(sums)):
                sums[n] = add(sums[n], tree[n], numbers)
                tree[n] = 0

    one_filter = by_trees if unrolled else by_taps

    def run(sums: Any, columns: Any, weights: Any, steps: Any, numbers: Any, tree: Any) -> None:
        for group in range(sums.shape[0]):
            for start in range(0, sums.shape[2], _TILE):
                for depth in range(sums.shape[1]):
                    tile, w = sums[group, depth, start : start + _TILE], weights[group, depth]
                    one_filter(tile, columns[group], start, w, steps, numbers, tree)

    # Nothing is allocated inside, so numba's reference counting can be left out of the loops.
    compiled = numba.njit(run, nogil=True, _nrt=False)
    return lambda *arguments: compiled(*arguments, np.zeros(_TILE, narrow))
