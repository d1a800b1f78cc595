"""Named functions of one value, for tables whose every entry is the true value, correctly rounded.

Each is a rational part, which is computed exactly, plus a rest that is irrational wherever it is
not zero. So the far tails, which lie a hair from a step, need only the rest's sign.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import QUARTERS
from refmodel.fixed import Array

_FLOAT_ERROR = 2.0**-40  # relative; a thousand times that of any libm
_FLOAT_REACH = 25  # up to here no rest underflows, and its argument's own error stays within that
_FLOAT_PLACES = 200  # that a float64 can be scaled by, with room to spare
_BEYOND = 1 << 80  # half steps: past every stored type. It stands for infinity

Rest = Callable[[Any, Any], Any]
"""Of a number and the module, `math` or `mpmath`, that works on it."""


class _Function(NamedTuple):
    rational: Callable[[Array, int], tuple[Array, Array | int]]
    """From the numerators of x and their denominator, to the same of the rational part."""
    rest: Rest | None = None
    has_rest: Callable[[Array, int], Array] = lambda x, one: x != 0
    fades: tuple[int, ...] = (-1, 1)
    """The signs of x for which the rest shrinks to zero, far out."""


def _relu(x: Array, one: int) -> tuple[Array, int]:
    return np.maximum(x, 0), one


def _tail(x: Any, m: Any) -> Any:
    """sigmoid(x), less its value at the nearer infinity."""
    return (-1 if x > 0 else 1) / (1 + m.exp(abs(x)))


def _mish_rest(x: Any, m: Any) -> Any:
    grown = m.exp(x) * (m.exp(x) + 2)
    return -2 * x / (grown + 2) if x > 0 else x * grown / (grown + 2)


def _relu6(x: Array, one: int) -> Array:
    """Of x + 3."""
    return np.asarray(np.minimum(np.maximum(x + 3 * one, 0), 6 * one))


_FUNCTIONS = {
    "tanh": _Function(lambda x, one: (np.sign(x), 1), lambda x, m: 2 * _tail(2 * x, m)),
    "sigmoid": _Function(lambda x, one: (np.sign(x) + 1, 2), _tail),
    "hard_sigmoid": _Function(lambda x, one: (_relu6(x, one), 6 * one)),
    "hard_swish": _Function(lambda x, one: (x * _relu6(x, one), 6 * one * one)),
    "silu": _Function(_relu, lambda x, m: x * _tail(x, m)),
    "gelu": _Function(_relu, lambda x, m: -abs(x) * m.erfc(abs(x) / m.sqrt(2)) / 2),
    "mish": _Function(_relu, _mish_rest),
    "softplus": _Function(_relu, lambda x, m: m.log1p(m.exp(-abs(x))), lambda x, one: x * 0 == 0),
    "elu": _Function(
        lambda x, one: (np.maximum(x, 0) - (x < 0).astype(object) * one, one),
        lambda x, m: m.exp(x),
        lambda x, one: x < 0,
    ),
    "exp": _Function(
        lambda x, one: (np.where(x == 0, 1, x * 0), 1), lambda x, m: m.exp(x), fades=(-1,)
    ),
    "log": _Function(
        lambda x, one: (x * 0, 1), lambda x, m: m.log(x), lambda x, one: x != one, fades=()
    ),
    "reciprocal": _Function(lambda x, one: (x * 0 + one, x)),
}
NAMES = (*_FUNCTIONS, "sqrt", "rsqrt")


def quarters(name: str, points: Array, fraction: int, output_fraction: int) -> Array:
    """function(points / 2**fraction) in the QUARTERS of an output step.

    A pole gives a value past every type. The roots and the logarithm take x < 0 as 0.
    """
    x, one = points.astype(object) << max(-fraction, 0), 1 << max(fraction, 0)
    places, is_beyond = output_fraction + QUARTERS - 1, np.zeros(len(x), bool)
    if name in ("sqrt", "rsqrt", "log"):
        x = np.maximum(x, 0)
    if name in ("reciprocal", "rsqrt", "log"):
        is_beyond = x == 0
    elif name == "exp":
        is_beyond = x > (_BEYOND.bit_length() + max(-places, 0)) * one
    x = np.where(is_beyond, np.array(one, object), x)
    if name in _FUNCTIONS:
        floors, is_above = _halves(_FUNCTIONS[name], x, one, places)
    else:
        ones = np.full(len(x), one, object)
        top, bottom = (
            _scaled(x, ones, 2 * places) if name == "sqrt" else _scaled(ones, x, 2 * places)
        )
        floors = np.array([math.isqrt(square) for square in top // bottom], object)
        is_above = floors * floors * bottom != top
    floors[is_beyond] = -_BEYOND if name == "log" else _BEYOND
    return np.asarray(floors << 1 | is_above)


def _scaled(top: Array, bottom: Array | int, places: int) -> tuple[Array, Array]:
    return top << max(places, 0), top * 0 + (bottom << max(-places, 0))


def _halves(function: _Function, x: Array, one: int, places: int) -> tuple[Array, Array]:
    """The floor of function(x / one) * 2**places, and whether that lost anything."""
    top, bottom = _scaled(*function.rational(x, one), places)
    floors, parts = top // bottom, top % bottom
    if function.rest is None:
        return floors, parts != 0
    has_rest = function.has_rest(x, one)
    open_ = np.flatnonzero(has_rest)
    if max(abs(places), one.bit_length(), int(abs(x).max()).bit_length()) < _FLOAT_PLACES:
        reals, shares = (x[open_] / one).astype(float), (parts / bottom)[open_].astype(float)
        low, high = _estimated(function, reals, shares, places)
        floors[open_[low == high]] += low[low == high].astype(np.int64)
        open_ = open_[low != high]
    for n in open_:
        part, real = Fraction(parts[n], bottom[n]), Fraction(x[n], one)
        floors[n] += _precise(function, real, part, places)
    return floors, has_rest | (parts != 0)


def _estimated(function: _Function, x: Array, parts: Array, places: int) -> tuple[Array, Array]:
    """The least and the most that floor(part + rest * 2**places) can be, going by float64."""
    assert function.rest
    is_far = (abs(x) > _FLOAT_REACH) & np.isin(np.sign(x), function.fades)
    near = np.where(is_far, np.copysign(_FLOAT_REACH, x), x).tolist()
    rests = np.ldexp(np.array([function.rest(each, math) for each in near]), places)
    least = np.where(is_far, np.copysign(np.finfo(float).tiny, rests), rests)
    doubt = _FLOAT_ERROR * (parts + abs(least))
    if not function.fades:  # a logarithm near 1 magnifies the error of its argument
        doubt += np.ldexp(_FLOAT_ERROR, places)
    low = parts + np.minimum(least, rests * (1 + _FLOAT_ERROR)) - doubt
    high = parts + np.maximum(least, rests * (1 + _FLOAT_ERROR)) + doubt
    return np.floor(low), np.floor(high)


def _precise(function: _Function, x: Fraction, part: Fraction, places: int) -> int:
    """The same floor, with ever more digits until there is no doubt."""
    import mpmath  # it loads slowly, and most tables never need it

    assert function.rest
    # From here on, a rest that fades is too small to carry the part across a whole number.
    far = 2 * (max(places, 0) + part.denominator.bit_length() + 8)
    for sign in function.fades:
        if x * sign > far:
            x = Fraction(sign * far)
    bits = 64 + x.numerator.bit_length()
    while True:
        with mpmath.workprec(2 * bits):
            rest = function.rest(mpmath.mpf(x.numerator) / x.denominator, mpmath)
            mantissa, exponent = mpmath.frexp(rest)
            digits = int(mpmath.ldexp(mantissa, bits))
        unit = Fraction(2) ** (places + exponent - bits)
        ends = {math.floor(part + (digits + doubt) * unit) for doubt in (-2, 2)}
        if len(ends) == 1:
            return int(ends.pop())
        bits *= 2
