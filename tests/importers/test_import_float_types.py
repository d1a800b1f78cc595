"""The widths and scales that a float model is given, and what it loses by them."""

import numpy as np
import pytest
from float_helpers import PIXELS, REALS, imported, outputs, snr
from import_helpers import Onnx, command, in_onnxruntime

import refmodel
from refmodel.evaluation import evaluate
from refmodel.importers import import_model
from refmodel.stimulus.images import read_idx


@pytest.mark.parametrize("bits", range(2, 33))
def test_every_width(tmp_path, bits):
    m = Onnx()
    y = m.Sigmoid(m.conv(m.Tanh(m.conv("x", 4, 3)), 4, 4))
    m.Relu(m.dense(m.Flatten(y), 20, 64))
    result = imported(path := m.save(tmp_path), bits=bits)
    network = result.network
    assert {spec.type.bits for spec in network.specs.values()} == {bits}
    assert network["fc1"].weights.type.bits == bits
    assert not network.specs["fc1"].type.signed
    assert snr(outputs(result, REALS), in_onnxruntime(path, REALS)) > min(6 * bits - 22, 75)


@pytest.mark.parametrize("bits", [4, 8, 20])
def test_a_table_holds_the_rounded_function(tmp_path, bits):
    m = Onnx()
    m.HardSwish("x")
    network = imported(m.save(tmp_path), bits=bits).network
    first, last = network.specs["input"].type, network.specs["hardswish1"].type
    stored = np.linspace(*first.range, 192).astype(int) >> max(bits - 16, 0) << max(bits - 16, 0)
    x = stored * 2.0**-first.fraction
    expected = (x * np.clip(x + 3, 0, 6) / 6 * 2.0**last.fraction).clip(*last.range)
    ours = refmodel.run(network, stored.reshape(1, 3, 8, 8))["hardswish1"].ravel()
    assert abs(ours - expected).max() < 0.6  # half a step, and float32's own error


def uneven_filters():
    """The second convolution gives back to each filter what the first has taken."""
    m, sizes = Onnx(), np.float32([1, 0.13, 0.011, 0.0007]).reshape(-1, 1, 1, 1)
    y = m.Conv("x", m.random(4, 3, 3, 3) * sizes, m.random(4) * sizes.ravel())
    m.Conv(y, 1 / sizes, group=4)
    return m


def test_a_scale_for_each_filter(tmp_path):
    path, found = uneven_filters().save(tmp_path), []
    for options in ({}, {"per_channel": True}, {"per_channel": True, "multiplier_bits": 12}):
        result = imported(path, bits=24, weight_bits=6, **options)
        found.append(snr(outputs(result, REALS), in_onnxruntime(path, REALS)))
    assert (found[0] < 6, found[1] > 25, found[2] > found[1] + 1) == (True, True, True), found
    fields = result.network["conv1"].fields.output
    assert all(2**11 <= multiplier < 2**12 for multiplier in fields.multiplier)


def test_widths_for_single_layers(tmp_path):
    """The first batch norm is folded away, so `bn1` is the second."""
    m = Onnx()
    y = m.conv(m.batch_norm(m.Relu(m.conv("x", 4, 3)), 4), 4, 4)
    m.dense(m.Flatten(m.Relu(m.batch_norm(m.Relu(y), 4))), 5, 64)
    np.save(tmp_path / "x.npy", REALS)
    words = ("import", m.save(tmp_path), "--calibrate", tmp_path / "x.npy", "--out", tmp_path / "o")
    widths = ("--weight-bits", "conv*=4,conv2=5", "--weight-bits", 7)
    assert command(*words, *widths, "--activation-bits", "input=10,bn1=12").exit_code == 0
    network = refmodel.load(tmp_path / "o")
    assert [layer.weights.type.bits for layer in network.layers] == [4, 5, 7, 7]
    assert [spec.type.bits for spec in network.specs.values()] == [10, 8, 8, 12, 8]


def test_a_signal_lost_under_a_large_bias(tmp_path):
    m = Onnx()
    m.conv(m.Conv(m.conv("x", 4, 3), m.random(4, 4, 1, 1) / 500, np.float32([9] * 4)), 4, 4, 1)
    result = imported(path := m.save(tmp_path), bits=8)
    assert result.layers[1].snr_db > 40
    assert [layer.signal_lost for layer in result.layers] == [False, True, True]
    words = ("import", path, "--calibrate", tmp_path / "x.npy", "--out", tmp_path / "out")
    assert "warning: the signal is lost in conv2" in command(*words).stderr
    assert not imported(path, bits=24).warnings


def test_dead_layers_and_huge_biases(tmp_path):
    m = Onnx()
    dead = m.Relu(m.Conv("x", np.zeros((2, 3, 3, 3), np.float32), np.float32([-1, 0])))
    m.Conv(dead, m.random(2, 2, 1, 1) * np.float32(1e-30), np.float32([3e9, -5e9]))
    result = imported(path := m.save(tmp_path))
    assert any(note.startswith("conv1 is zero") for note in result.notes)
    np.testing.assert_allclose(outputs(result, REALS), in_onnxruntime(path, REALS), rtol=1e-4)


def test_rare_outliers_are_clipped_and_counted(tmp_path):
    x = np.random.default_rng(0).uniform(-0.8, 0.8, (100, 3, 8, 8)).astype(np.float32)
    x[0, 0, 0, :3] = 2.5
    m = Onnx()
    m.Relu("x")
    (layer,) = imported(m.save(tmp_path), x, 4).layers
    assert (layer.type, layer.saturated) == ("u4f4", 3 / x.size)


@pytest.mark.parametrize(("dtype", "type"), [("u1", "u8"), ("i2", "s16"), ("i8", "u8")])
def test_integer_data_keeps_its_type(tmp_path, dtype, type):
    m = Onnx()
    m.conv("x", 2, 3)
    network = imported(m.save(tmp_path), PIXELS.astype(dtype), 4).network
    assert str(network.specs["input"].type) == type


def test_the_model_zoo_mnist_loses_little(data, tmp_path):
    digits, path = data / "mnist", data / "models" / "mnist.onnx"
    result = import_model(
        path, tmp_path, calibrate=digits / "train-images-idx3-ubyte.gz", cases=2000
    )
    test_set = digits / "t10k-images-idx3-ubyte.gz", digits / "t10k-labels-idx1-ubyte.gz"
    x, labels = map(read_idx, test_set)
    in_float = (in_onnxruntime(path, x[:, None].astype(np.float32)).argmax(axis=1) == labels).sum()
    assert evaluate(result.network, *test_set).correct >= in_float - 20
