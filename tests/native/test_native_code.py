"""Compiled code does what numpy does, or is refused."""

import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from refmodel.native import Elementwise, NotTraceableError

SHAPE = (2, 3, 5, 37)
BY_CHANNEL = np.array([3, 1, 7]).reshape(3, 1, 1)
BY_COLUMN = np.arange(1, 38, dtype=np.int32).reshape(1, 1, 37)
FUNCTIONS = [
    lambda a, b: a * b + (a - b) - (a < b),
    lambda a, b: ((a >> 3) << 2) & b | a ^ 5,
    lambda a, b: np.where((a >= b) & (b != a) | (a == 1), a, BY_CHANNEL),
    lambda a, b: (a // BY_CHANNEL).clip(-90, 90) * (a > 0) + (b <= a),
    lambda a, b: a // BY_COLUMN + (b >> BY_CHANNEL),
    lambda a, b: np.multiply(a, BY_CHANNEL << 31, dtype=np.int64, casting="unsafe").astype("u2"),
    lambda a, b: np.floor(a.astype(np.float32) * np.float32(0.3) - b.astype("f4") / 7) * 4 != a,
    lambda a, b: np.floor(a.astype(np.float32) * np.float32(0.3)).astype(np.int64),
]


def drawn(dtype, seed=0):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(limits.min, limits.max, SHAPE, dtype, True)
    values[0, 0, 0, :4] = limits.min, limits.max, 0, 1
    return values


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtypes", [("i1", "i1"), ("i4", "u1"), ("i8", "u4")])
def test_each_operation_equals_numpys(function, dtypes):
    a, b = drawn(dtypes[0]), drawn(dtypes[1], 1)
    kernel = Elementwise(lambda *x: function(*x).astype(np.int64), [a.dtype, b.dtype], SHAPE[1:])
    assert np.array_equal(kernel.new(a, b), function(a, b).astype(np.int64))


def test_any_strides_and_row_lengths_touch_only_their_own_elements():
    x = drawn("i2")
    kernel = Elementwise(lambda values: values.astype(np.int32) + 1, [x.dtype])
    views = [x, x[..., ::2], x[..., ::3], x[..., ::-1], x.swapaxes(2, 3), x[:, :, ::2]]
    views.append(np.broadcast_to(x[..., :1], SHAPE))
    for view, columns in product(views, (0, 1, 3, 4, 7, 16, 17, 37)):
        part = view[..., :columns]
        frame = np.full([size + 2 for size in part.shape], -7, np.int32)
        kernel([part], frame[1:-1, 1:-1, 1:-1, 1:-1])
        assert np.array_equal(frame, np.pad(part.astype(np.int32) + 1, 1, constant_values=-7))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a >> 32,
        lambda a: a << np.array([-1], np.int32),
        lambda a: a >> a,
        lambda a: a // 0,
        lambda a: a + 2**40,
        lambda a: a.astype(object),
        lambda a: a.astype(np.uint32) > 5,
        lambda a: a - a.max(),
        lambda a: a if a else a + 1,
        lambda a: np.arange(4).take(a),
        np.cumsum,
    ],
)
def test_what_machine_code_would_do_differently_is_refused(function):
    with pytest.raises(NotTraceableError):
        Elementwise(function, [np.dtype(np.int32)])


PROGRAM = """
import llvmlite.binding as llvm, numpy as np
from refmodel.native import Elementwise
emit = llvm.TargetMachine.emit_object
llvm.TargetMachine.emit_object = lambda *given: print("compiled") or emit(*given)
x = np.arange(64).reshape(1, 1, 1, -1)
print(Elementwise(lambda a: a * {}, [x.dtype]).new(x).sum())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cache is elsewhere")
def test_the_cache_is_keyed_by_the_code_and_safe_to_damage_or_lose(tmp_path):
    def run(factor, cache=tmp_path):
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM.format(factor)],
            env=os.environ | {"XDG_CACHE_HOME": str(cache)},
            capture_output=True,
            text=True,
            check=True,
        )
        *compiled, total = done.stdout.split()
        assert int(total) == factor * sum(range(64))
        return bool(compiled)

    assert run(3)
    (three,) = (tmp_path / "refmodel/kernels").iterdir()
    assert not run(3)
    assert run(5)
    (five,) = set(three.parent.iterdir()) - {three}
    three.write_bytes(five.read_bytes())
    assert run(3)
    five.write_bytes(five.read_bytes()[:-9])
    assert run(5)
    assert run(5, cache=five / "no folder can be here")
