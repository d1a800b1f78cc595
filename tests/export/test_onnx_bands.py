"""Large maps are checked in bands of rows."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import build, lively_inputs, networks, runtime_kernels

import refmodel
from refmodel.errors import CheckError
from refmodel.export.onnx import BandChecker, export, large, runtime
from refmodel.layers import OPS


def assert_bands_see_every_value(network, rows, choose):
    layer, maps = network.layers[-1], network.forward(lively_inputs(network, 2))
    with pytest.MonkeyPatch.context() as patch:
        size = large._largest_tensor(layer) * rows / layer.output.shape[1]
        patch.setattr(large, "BAND_VALUES", int(size) + 1)
        checker = BandChecker(network, [layer])
    assert checker.check(maps, 0) == 2 * layer.output.size
    case, depth, height, width = at = tuple(map(choose, maps[layer.name].shape))
    maps[layer.name] = maps[layer.name].copy()
    maps[layer.name][at] ^= 1
    with pytest.raises(CheckError, match=rf"case {case + 7} at \D*{depth}\D+{height}\D+{width}"):
        checker.check(maps, 7)


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=settings.default.max_examples // 5)
@given(data=st.data())
def test_random_layers(op, data):
    network = data.draw(networks(op, most=12))
    assume(not export(network).not_expressible)
    rows = data.draw(st.integers(1, 3))
    assert_bands_see_every_value(network, rows, lambda size: data.draw(st.integers(0, size - 1)))


def test_the_runtimes_own_kernels_in_bands():
    for network in runtime_kernels():
        assert_bands_see_every_value(network, 1, lambda size: size - 1)


def test_onnxruntime_is_given_only_bands_of_a_large_set(tmp_path, monkeypatch):
    conv = {"op": "conv", "filters": 4, "kernel": 3, "padding": 1, "weights": {"type": "s8"}}
    network = build([2, 64, 8], "u8", conv, {"op": "pool", "mode": "avg", "kernel": 3, "stride": 2})
    monkeypatch.setattr(large, "LARGE_VALUES", 2000)
    monkeypatch.setattr(large, "BAND_VALUES", 300)
    sizes, run = [], runtime.Checker.run

    def watched(checker, maps):
        found = run(checker, maps)
        sizes.extend(np.prod(values.shape[1:]) for values in found.values())
        return found

    monkeypatch.setattr(runtime.Checker, "run", watched)
    vectors = refmodel.gen_vectors(network, tmp_path / "set", stimulus="random", cases=2)
    checks = refmodel.verify(vectors).checks
    assert checks["onnxruntime"].values == 2 * (4 * 64 * 8 + 4 * 31 * 3)
    assert 0 < max(sizes) <= 300
