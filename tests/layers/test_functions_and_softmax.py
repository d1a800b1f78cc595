"""Named functions and the plain softmax, against their definitions."""

import mpmath
import numpy as np
import pytest
from strategies import build

import refmodel
from refmodel.layers.functions import NAMES

DEFINITIONS = {
    "tanh": mpmath.tanh,
    "sigmoid": mpmath.sigmoid,
    "hard_sigmoid": lambda x: min(max(x + 3, 0), 6) / mpmath.mpf(6),
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "silu": lambda x: x * mpmath.sigmoid(x),
    "gelu": lambda x: x * mpmath.ncdf(x),
    "mish": lambda x: x * mpmath.tanh(mpmath.log(1 + mpmath.exp(x))),
    "softplus": lambda x: mpmath.log(1 + mpmath.exp(x)),
    "elu": lambda x: x if x >= 0 else mpmath.exp(x) - 1,
    "exp": mpmath.exp,
    "log": lambda x: mpmath.log(x) if x > 0 else -(10**30),
    "reciprocal": lambda x: 1 / x if x else 10**30,
    "sqrt": lambda x: mpmath.sqrt(max(x, 0)),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x) if x > 0 else 10**30,
}
ROUNDINGS = {"floor": mpmath.floor, "ceil": mpmath.ceil, "half_even": mpmath.nint}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("fraction", "bits", "point"), [(0, 8, 2), (3, 8, 1), (4, 64, 56)])
def test_every_entry_is_correctly_rounded(name, fraction, bits, point):
    x = np.arange(-32, 32)
    with mpmath.workprec(1000):  # gelu(-32) is 2**-740 from a step
        true = [
            mpmath.ldexp(DEFINITIONS[name](mpmath.ldexp(n, -fraction)), point) for n in x.tolist()
        ]
        for mode, rounded in ROUNDINGS.items():
            output = {"type": f"s{bits}f{point}", "rounding": mode}
            network = build(
                [1, 1, 64], f"s6f{fraction}", {"op": "lookup", "function": name, "output": output}
            )
            limit = 2 ** (bits - 1)
            expected = [min(max(int(rounded(each)), -limit), limit - 1) for each in true]
            assert (
                refmodel.run(network, x.reshape(1, 1, 1, -1))["layer0"].ravel().tolist() == expected
            )


@pytest.mark.parametrize(
    ("type", "fraction", "channels", "beta"),
    [("s8f4", 4, 10, 1.0), ("s8", 0, 1000, 0.06), ("s16f11", 11, 21, 1.0), ("s8f4", 4, 1, 1.0)],
)
def test_the_plain_softmax_is_near_the_true_one(type, fraction, channels, beta):
    layer = {"op": "softmax", "beta": beta, "output": {"type": "u16f15"}}
    network = build([channels, 2, 3], type, layer)
    x = np.random.default_rng(0).integers(*network.specs["input"].type.range, (20, channels, 2, 3))
    exps = np.exp((x - x.max(axis=1, keepdims=True)) * beta / 2**fraction)
    found = refmodel.run(network, x)["layer0"] / 2**15
    assert abs(found - exps / exps.sum(axis=1, keepdims=True)).max() < 2**-9
