"""QONNX and QCDQ models against qonnx's own execution."""

from unittest import mock

import numpy as np
import onnx
import pytest
from import_helpers import command, extremes_and_noise
from qonnx_models import SHAPE, STRUCTURES, Brevitas, integer_bias

import refmodel
from refmodel import InputError
from refmodel.importers import import_model
from refmodel.stimulus.conversion import stored
from refmodel.stimulus.images import read_idx

pytest.importorskip("qonnx", reason="pip install --no-deps qonnx toposort")


def in_qonnx(path, reals):
    """Every tensor of the model, for each case."""
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.transformation.infer_shapes import InferShapes

    model = ModelWrapper(str(path))
    if not model.graph.output[0].type.tensor_type.HasField("shape"):
        del model.graph.output[:]  # so that its shape is inferred as the others are
    model = model.transform(InferShapes())
    name = model.graph.input[0].name
    with mock.patch("onnx.IR_VERSION", 8):  # it makes a model of each node, for any onnxruntime
        runs = [execute_onnx(model, {name: np.float32(x[None])}, True) for x in reals]
    return lambda tensor: np.concatenate([run[tensor] for run in runs])


def on_reals(result, reals):
    """As --input takes floats."""
    return refmodel.run(result.network, stored(reals, result.network.inputs["input"], False))


def steps(result, maps, layer):
    """A layer's output, in steps from real zero."""
    spec, y = result.network.specs[layer], maps[layer].astype(int)
    return 2 * y - 1 if spec.type.is_bipolar else y - spec.zero_point


def assert_as_in_qonnx(m, tmp_path, scale, layers=None, cases=3):
    """The model's last node is a quantiser with this scale."""
    path = m.save(tmp_path)
    result = import_model(path, tmp_path / "net", cases=6)
    assert result.exact
    if layers:
        assert [layer.name for layer in result.layers] == layers
    reals = np.random.default_rng(3).normal(0, 1.5, (cases, *m.shape[1:])).astype(np.float32)
    ours = steps(result, on_reals(result, reals), result.layers[-1].name)
    theirs = in_qonnx(path, reals)(m.nodes[-1].output[0])
    np.testing.assert_array_equal(ours.reshape(theirs.shape), np.rint(theirs / scale))
    assert len(np.unique(ours)) > 1
    return result


@pytest.mark.parametrize("bits", range(1, 9))
def test_a_batch_norm_folds_into_thresholds_at_every_width(tmp_path, bits):
    m = Brevitas(opset=(9, 11, 13, 17)[bits % 4])
    x = m.Conv(m.quant("x", bits), m.weights(bits, 6, 3, 3, 3, narrow=1), pads=[1, 1, 1, 1])
    m.quant(m.batch_norm(x, 6), bits, 0.37 / bits**2, narrow=bits % 2)
    result = assert_as_in_qonnx(m, tmp_path, 0.37 / bits**2, ["conv1"])
    layer = result.network["conv1"]
    assert str(layer.tensors["weights"].type) == ("bipolar" if bits == 1 else f"s{bits}")
    assert layer.tensors["thresholds"].values.shape == (6, max(2**bits - 1 - bits % 2, 1))


@pytest.mark.parametrize(
    "rounding", ["ROUND", "HALF_UP", "HALF_DOWN", "FLOOR", "CEIL", "UP", "DOWN"]
)
def test_each_rounding_mode_at_its_ties(tmp_path, rounding):
    m = Brevitas()
    x = m.Conv(m.quant("x", 3, 0.5, rounding=rounding), m.weights(2, 4, 3, 1, 1, scale=0.25))
    m.quant(x, 4, 0.25, rounding=rounding)
    assert_as_in_qonnx(m, tmp_path, 0.25)


@pytest.mark.parametrize(("build", "scale", "layers"), STRUCTURES)
def test_structures(tmp_path, build, scale, layers):
    m = Brevitas()
    build(m)
    result = assert_as_in_qonnx(m, tmp_path, scale, layers)
    assert (build is integer_bias) == ("bias" in result.network.layers[0].tensors)


def test_a_last_scale_for_each_channel_stays_as_a_layer(tmp_path):
    m = Brevitas()
    y = m.batch_norm(m.Conv(m.quant("x", 8, 0.03), m.weights(8, 5, 3, 3, 3, scale=0.003)), 5)
    result = import_model(m.save(tmp_path), tmp_path / "net", cases=6)
    assert result.exact
    assert result.layers[-1].float_difference <= 1
    x = extremes_and_noise(SHAPE[1:], 3)
    step = 2.0 ** -result.network.specs["norm1"].type.fraction
    ours = refmodel.run(result.network, x)["norm1"] * step
    assert abs(ours - in_qonnx(tmp_path / "model.onnx", x * 0.03)(y)).max() <= 1.1 * step


def test_sums_past_float32_are_exact(tmp_path):
    m = Brevitas((1, 1500))
    weights = np.float32(m.rng.integers(100, 128, (1500, 4)))
    m.MatMul(m.quant("x", 8, 1.0, signed=0), m.quant(weights, 8, 1.0))
    result = import_model(m.save(tmp_path), tmp_path / "net", cases=8)
    assert result.exact
    assert result.layers[0].float_difference > 0


@pytest.mark.parametrize("name", ["w4a4.qonnx", "w4a4.qcdq"])
def test_brevitas_exports(data, tmp_path, name):
    folder = data / "zoo" / "qonnx"
    path, reals = folder / f"{name}.onnx", np.load(folder / "calib.npy")[:4]
    result = import_model(path, tmp_path, cases=8)
    assert result.exact
    assert [layer.name for layer in result.layers] == ["conv1", "pool1", "conv2", "fc1"]
    scale = float(result.notes[-1].split(" is ")[1].split()[0])
    theirs = in_qonnx(path, reals)(onnx.load(path).graph.output[0].name)
    ours = on_reals(result, reals)["fc1"]
    np.testing.assert_array_equal(ours.reshape(theirs.shape), np.rint(theirs / scale))


def test_float_rounding_in_the_source_decides_only_ties(data, tmp_path):
    """This model's scales put the sum 7 of its second convolution exactly between two levels."""
    folder = data / "zoo" / "qonnx"
    path, reals = folder / "w2a2.qonnx.onnx", np.load(folder / "calib.npy")[:4]
    result = import_model(path, tmp_path, cases=32)
    assert result.exact
    assert [layer.float_difference for layer in result.layers] == [0, None, 1, 0]
    before, after = (n for n in onnx.load(path).graph.node[-6:] if n.op_type in ("Relu", "Flatten"))
    theirs, step = in_qonnx(path, reals), 0.7079923152923584
    ours = on_reals(result, reals)["conv2"]
    differs = ours != np.rint(theirs(after.input[0]) / step)
    assert differs.any()
    np.testing.assert_allclose(theirs(before.output[0])[differs] / step % 1, 0.5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Output shapes disagree")  # the file states no inner shapes
def test_the_binary_mnist_net_takes_pixels(data, tmp_path):
    path = data / "zoo" / "qonnx" / "TFC_1W2A.onnx"
    result = import_model(path, tmp_path, scale="1/255", cases=8)
    assert result.exact
    digits = read_idx(data / "mnist" / "t10k-images-idx3-ubyte.gz")[:5, None]
    ours, theirs = refmodel.run(result.network, digits), in_qonnx(path, digits / 255)
    for layer, tensor in {"quant1": "39", "fc1": "49", "fc3": "69", "fc4": "74"}.items():
        np.testing.assert_array_equal(ours[layer].reshape(5, -1), theirs(tensor))
    assert "the input is '35'" in command("import", path, "--out", tmp_path / "cut").output


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.Conv("x", m.weights(4, 2, 3, 1, 1)), "no quantiser; for 8-bit pixels"),
        (lambda m: m.Conv(m.quant("x", 4), m.random(2, 3, 1, 1)), "weights are not quantised"),
        (lambda m: m.quant(m.LeakyRelu(m.quant("x", 4), alpha=-1.0), 4), "falls and then rises"),
        (lambda m: m.Tanh(m.Conv(m.quant("x", 4), m.weights(4, 2, 3, 1, 1))), "--to conv_2"),
        (lambda m: m.quant(m.quant("x", 4), 4, zero=0.5), "zero point is not an integer"),
        (lambda m: m.quant(m.quant("x", 4), 4, rounding="NEAR"), "rounding mode 'NEAR'"),
    ],
)
def test_refusals(tmp_path, build, message):
    m = Brevitas()
    build(m)
    with pytest.raises(InputError, match=message):
        import_model(m.save(tmp_path), tmp_path / "net")
