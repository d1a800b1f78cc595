"""Files that are cut short, damaged or foreign, and external data."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from import_helpers import Onnx, Tflite, command
from qonnx_models import Brevitas

from refmodel import InputError
from refmodel.importers import import_model


def float_model(folder):
    m = Onnx(("n", 1, 4, 4))
    y = m.batch_norm(m.conv(m.Pad("x", np.array([0, 0, 1, 1] * 2)), 2, 1, strides=[1, 1]), 2)
    y = m.MaxPool(m.Clip(m.Add(y, y), 0.0, 6.0), kernel_shape=[2, 2], strides=[2, 2])
    m.Softmax(m.dense(m.Reshape(y, np.array([-1, 8])), 2, 8))
    return m.save(folder)


def qdq_model(folder):
    def rounded(x):
        return m.DequantizeLinear(m.QuantizeLinear(x, 0.1, np.int8(3)), 0.1, np.int8(3))

    m = Onnx((1, 1, 4, 4))
    weights = m.DequantizeLinear(np.ones((2, 1, 2, 2), np.int8), 0.01)
    y = rounded(m.Relu(m.Conv(rounded("x"), weights, m.random(2), pads=[1] * 4)))
    rounded(m.AveragePool(rounded(m.Add(y, y)), kernel_shape=[2, 2]))
    return m.save(folder)


def tflite_model(folder):
    m = Tflite((1, 4, 4, 1))
    y = m.conv(m.pad(0, (1, 0), (0, 1)), 2, (2, 2))
    y = m.pool("AVERAGE", m.add(y, m.conv(y, 2, depthwise=True)), (2, 2), (2, 2), "SAME")
    m.dense(m.reshape(m.mean(y, (0.1, 0), keep=True), 1, 2), 2)
    return m.save(folder)


def qdq_functions(folder):
    def rounded(x):
        return m.DequantizeLinear(m.QuantizeLinear(x, 0.1, np.uint8(9)), 0.1, np.uint8(9))

    m = Onnx((1, 1, 4, 4))
    y = rounded(m.LeakyRelu(rounded("x"), alpha=0.1))
    rounded(m.ReduceMean(rounded(m.Mul(y, rounded(m.Sigmoid(y)))), axes=[2, 3]))
    return m.save(folder)


def tflite_functions(folder):
    m = Tflite((1, 4, 4, 1), type="UINT8")
    y = m.op("HARD_SWISH", [m.conv(0, 1, (1, 1))], m.like(0, (0.03, -100)))
    y = m.op("SUB", [y, m.tensor([], 0.01, data=7)], m.like(0, (0.04, 0)), "Sub")
    y = m.op("QUANTIZE", [y], m.like(0, (0.05, 3)))
    m.op("LOGISTIC", [y], m.like(0, (1 / 256, -128)))
    return m.save(folder)


def qonnx_model(folder):
    m = Brevitas((1, 1, 4, 4))
    m.quant(m.batch_norm(m.Conv(m.quant("x", 8, 1.0, signed=0), m.weights(3, 2, 1, 2, 2)), 2), 3)
    return m.save(folder)


MODELS = (float_model, qdq_model, tflite_model, qdq_functions, tflite_functions, qonnx_model)


def attempt(path, folder):
    np.save(folder / "x.npy", np.arange(32, dtype=np.uint8).reshape(2, 1, 4, 4))
    return import_model(path, folder / "out", calibrate=folder / "x.npy", cases=4)


@pytest.mark.parametrize("make", MODELS)
def test_cut_short(tmp_path, make):
    path = make(tmp_path)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 40, 37):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"{path.name}: .*again"):
            attempt(path, tmp_path)
    assert not (tmp_path / "out").exists()
    path.write_bytes(whole)
    assert attempt(path, tmp_path).layers


@given(
    st.sampled_from(MODELS),
    st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_damage_gives_a_network_or_an_error(make, changes):
    with tempfile.TemporaryDirectory() as name, suppress(InputError):
        path = make(Path(name))
        content = bytearray(path.read_bytes())
        for at, byte in changes:
            content[at % len(content)] = byte
        path.write_bytes(content)
        result = attempt(path, Path(name))
        assert all(layer.compared for layer in result.layers)


@pytest.mark.parametrize(
    "content", [b"", b"name = 'net'\n", b"PK\3\4" + bytes(99), b"\x80\x02}q\0.", b"\x89HDF\r\n"]
)
def test_foreign_files(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    done = command("import", tmp_path / "model.onnx", "--out", tmp_path / "out")
    assert done.exit_code == 2
    assert "model.onnx: this is not a whole ONNX or TFLite model" in done.stderr


def test_a_stride_of_zero(tmp_path):
    m = Onnx(("n", 1, 4, 4))
    m.conv("x", 1, 1, strides=[0, 1])
    with pytest.raises(InputError, match=r"'conv_0'\): its strides cannot be 0"):
        attempt(m.save(tmp_path), tmp_path)


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, with its weights in `weights.bin`."""
    (tmp_path / "model").mkdir()
    path = float_model(tmp_path / "model")
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load(path), path, **options)
    return path


def test_external_data(tmp_path, external):
    assert attempt(external, tmp_path).layers == attempt(float_model(tmp_path), tmp_path).layers
    weights = external.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputError, match="ends too soon"):
        attempt(external, tmp_path)
    weights.unlink()
    with pytest.raises(InputError, match=r"'weights\.bin', which is missing"):
        attempt(external, tmp_path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_inside_the_folder(tmp_path, external, way):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link.bin").symlink_to(outside)
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[way]
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside the model's folder"):
        attempt(external, tmp_path)
