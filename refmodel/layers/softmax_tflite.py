"""Softmax as TFLite's integer reference kernels compute it."""

from collections.abc import Callable
from fractions import Fraction
from math import exp, floor, frexp, ldexp

import numpy as np

from refmodel import exact
from refmodel.datapath import (
    Clamp,
    Interpolate,
    Limit,
    MovePoint,
    Offset,
    Parameter,
    Scale,
    Stages,
    Table,
)
from refmodel.errors import InputError
from refmodel.exact import Read, Step
from refmodel.fixed import Array, NumberType, Overflow, Rounding, Scaling
from refmodel.layers.loaded import Loaded
from refmodel.layers.softmax_methods import Method, load_table, look_up
from refmodel.layers.wiring import Wiring

_Q31, _Q15 = NumberType(True, 32, 31), NumberType(True, 16, 15)
_ONE = _Q31.range.high
_NEWTON_STEPS = 3
_START, _START_SLOPE = (round(Fraction(n << 29, 17)) for n in (48, -32))  # of the first estimate
_BETWEEN = 7  # bits of a 16-bit index that lie between two entries


def fixed_point(factor: float) -> tuple[int, int]:
    """The factor is about multiplier * 2**(exponent - 31)."""
    mantissa, exponent = frexp(factor)
    multiplier = exact.round_to_integer(Fraction(ldexp(mantissa, 31)), Rounding.HALF_AWAY)
    if multiplier == 1 << 31:
        multiplier, exponent = multiplier >> 1, exponent + 1
    return (0, 0) if exponent < -31 else (multiplier, exponent)


def _high(product: int) -> int:
    """What a doubling high multiply keeps."""
    return product + (1 << 30) >> 31


def _halved(value: int, places: int) -> int:
    return exact.round_to_integer(exact.scaled(value, -places), Rounding.HALF_AWAY)


def _exp_of_negative(x: int) -> int:
    """From 26 fraction bits to 31: a polynomial within each quarter, and a factor for each bit."""
    if x == 0:
        return _ONE
    within = x % (1 << 24) - (1 << 24)
    t = (within << 5) + (1 << 28)  # from the quarter's middle
    square = _high(t * t)
    cube, fourth = _high(square * t), _high(square * square)
    higher = _halved(_high((_halved(fourth, 2) + cube) * round(2**31 / 3)) + square, 1)
    middle = round(exp(-1 / 8) * 2**31)
    result = middle + _high(middle * (t + higher))
    for bit in range(24, 31):
        if within - x >> bit & 1:
            result = _high(result * round(exp(-(2.0 ** (bit - 26))) * 2**31))
    return result


class Gemmlowp(Method):
    """For 8 bits. The exponential has only 256 arguments, so it is held as a table."""

    sum_fraction = least_top = 19
    largest_exp = _ONE

    def __init__(self, loaded: Loaded, step: float) -> None:
        if step <= 2.0**-26:
            raise InputError(f"beta makes a step of the input {step}; TFLite needs over 2^-26")
        multiplier, left = fixed_point(min(step * 2**26, _ONE))
        farthest = (31 << 26) >> left
        entries = [
            _exp_of_negative(_high((-distance << left) * multiplier)) if distance <= farthest else 0
            for distance in range(256)
        ]
        self._loaded = loaded
        load_table(loaded, "exp", np.array(entries), _Q31)
        self.exp_stages = (Table(loaded.parameter("exp"), 31, table="exp", role="entry"),)
        self.summand_stages = (Scale(self.sum_fraction, Rounding.HALF_AWAY),)

    def exp_steps(self, distance: int) -> exact.Steps:
        return look_up(self._loaded, "exp", distance)

    def summand(self, exponential: int) -> int:
        return _halved(exponential, 31 - self.sum_fraction)

    def product_steps(self, exponential: int, total: int, top: int) -> exact.Steps:
        half = floor(exact.scaled(total, 30 - top))
        yield Step("half the mantissa", half, 31)
        estimate = _START + _high(half * _START_SLOPE)
        for _ in range(_NEWTON_STEPS):
            error = (1 << 29) - _high(half * estimate)
            estimate += _high(estimate * error) << 2
            yield Step("Newton's step", estimate, 30)
        product = _high(exponential * min(estimate << 1, _ONE))
        yield Step("high multiply", product, 31)
        return product

    def factors(self, wiring: Wiring) -> list[str]:
        def to(fraction: int, multiplier: int = 1, shift: int = 0) -> Scale:
            return Scale(fraction, Rounding.HALF_UP, Parameter.of(multiplier), Parameter.of(shift))

        def plus(amount: int) -> Offset:
            return Offset(Parameter.of(amount))

        # These limits never act. They tell the bounds what the mathematics guarantees.
        word = Limit(NumberType(True, 32), Overflow.SATURATE)
        small = Limit(NumberType(True, 28), Overflow.SATURATE)
        half = wiring.of("half", ["mantissa"], (MovePoint(1), Scale(31), word))
        estimate = wiring.of("estimate0", [half], (to(29, _START_SLOPE, 29), plus(_START)))
        for n in range(1, _NEWTON_STEPS + 1):
            short: Stages = (to(29), to(29, -1), plus(1 << 29), small)
            error = wiring.of(f"error{n}", [half, estimate], short, "multiply")
            change = wiring.of(f"change{n}", [estimate, error], (to(27),), "multiply")
            estimate = wiring.of(f"estimate{n}", [estimate, change], (word,))
        reciprocal = wiring.of("reciprocal", [estimate], (MovePoint(1), to(31), Clamp(0, _ONE)))
        return [wiring.of("product", ["exp", reciprocal], (to(31),), "multiply")]


def _balanced_table(function: Callable[[Array], Array], low: int, span: int, real: type) -> Array:
    """513 entries from `low` on, each moved by half the error of the line at its middle."""

    def rounded(values: Array) -> Array:
        return np.trunc(values.astype(np.float64) + np.copysign(0.5, values)).astype(real)

    scale, output_scale = real(span / 65535), real(2 / 65535)
    first = real(-65535 if low else 0) * scale
    last = real(0 if low else 65535) * scale
    step = (last - first) / real(512)
    gain = real(65536) / (output_scale * real(32767) - output_scale * real(-32768))
    points = first + np.arange(513).astype(real) * step
    values = function(points).astype(real) * gain
    middles = function(points[:-1] + step / real(2)).astype(real) * gain
    errors = rounded((values[1:] + rounded(values[:-1])) / real(2)) - rounded(middles)
    entries = rounded(values) - np.append(rounded(errors / real(2)), 0)
    return np.asarray(entries.clip(*_Q15.range))


class Interpolated(Method):
    """For 16 bits. TFLite Micro fills the same two tables in float32, and LiteRT in float64."""

    sum_fraction, least_top = 15, 14
    largest_exp = _Q15.range.high

    def __init__(self, loaded: Loaded, step: float, is_micro: bool) -> None:
        self._loaded, real = loaded, np.float32 if is_micro else np.float64
        self._multiplier, self._left = fixed_point(step / (10 / 65535))
        if self._left > 15:
            raise InputError(f"beta makes a step of the input {step}; TFLite overflows from 5 on")
        exps = _balanced_table(lambda x: np.exp(x.astype(np.float64)), -10, 10, real)
        load_table(loaded, "exp", exps, _Q15)
        load_table(loaded, "reciprocal", _balanced_table(lambda x: 1 / (1 + x), 0, 1, real), _Q15)
        factor = (Parameter.of(-self._multiplier), Parameter.of(31 - self._left))
        self.exp_stages = (
            Scale(None, Rounding.HALF_AWAY, *factor, scaling=Scaling.TWICE),
            *self._line("exp", _Q15.range.high),
        )

    def _line(self, name: str, offset: int) -> Stages:
        entries, lowest = self._loaded.parameter(name), _Q15.range.low
        line = Interpolate(entries, 15, lowest, _BETWEEN, Rounding.HALF_UP)
        return Offset(Parameter.of(offset)), Clamp(*_Q15.range), line

    def _line_steps(self, name: str, index: int) -> exact.Steps:
        low, high = _Q15.range
        address, rest = divmod(min(max(index, low), high) - low, 1 << _BETWEEN)
        base = yield from look_up(self._loaded, name, address)
        following = Read(name, (address + 1,), self._loaded.tensors[name].values.item(address + 1))
        value = base + ((following.value - base) * rest + (1 << _BETWEEN - 1) >> _BETWEEN)
        yield Step("interpolate", value, 15, (following,))
        return value

    def exp_steps(self, distance: int) -> exact.Steps:
        high = _high((-distance << max(self._left, 0)) * self._multiplier)
        return self._line_steps("exp", _halved(high, max(-self._left, 0)) + _Q15.range.high)

    def product_steps(self, exponential: int, total: int, top: int) -> exact.Steps:
        mantissa = exact.round_to_integer(exact.scaled(total, 16 - top), Rounding.HALF_UP)
        return exponential * (yield from self._line_steps("reciprocal", mantissa - (3 << 15)))

    def factors(self, wiring: Wiring) -> list[str]:
        stages = (Scale(16, Rounding.HALF_UP), *self._line("reciprocal", -3 << 15))
        return ["exp", wiring.of("reciprocal", ["mantissa"], stages)]
