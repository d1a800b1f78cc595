"""QONNX and QCDQ models against qonnx's own execution."""

from unittest import mock

import numpy as np
import onnx
import pytest
from import_helpers import Onnx, command, extremes_and_noise
from onnx import helper

import refmodel
from refmodel import InputError
from refmodel.importers import import_model
from refmodel.stimulus.conversion import stored
from refmodel.stimulus.images import read_idx

pytest.importorskip("qonnx", reason="pip install --no-deps qonnx toposort")

QONNX = "qonnx.custom_op.general"
SHAPE = (1, 3, 8, 8)


class Brevitas(Onnx):
    """Its scales are powers of two unless given, so that float32 sums are exact."""

    def __init__(self, shape=SHAPE, opset=13, version=1):
        super().__init__(shape, opset)
        self.version = version

    def quant(self, x, bits, scale=0.25, zero=0.0, signed=1, narrow=0, rounding="ROUND"):
        settings = {"signed": signed, "narrow": narrow, "rounding_mode": rounding}
        return self.Quant(x, scale, zero, float(bits), domain=QONNX, **settings)

    def weights(self, bits, *shape, scale=None, **settings):
        scale = 2.0 ** -(bits + 1) if scale is None else scale
        return self.quant(self.random(*shape), bits, scale, **settings)

    def model(self, *outputs):
        model = super().model(*outputs)
        model.opset_import.append(helper.make_opsetid(QONNX, self.version))
        return model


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


def zero_points(m):
    x = m.quant("x", 4, zero=6.0, signed=0)
    scales = np.float32([0.125, 0.25, 0.0625, 0.125]).reshape(4, 1, 1, 1)
    weights = m.weights(3, 4, 3, 3, 3, scale=scales, zero=3.0, signed=0)
    return m.quant(m.Conv(x, weights, m.random(4), pads=[1, 0, 1, 2]), 3, 0.25, 2.0, 0, 1)


def pool_before_a_falling_batch_norm(m):
    x = m.Conv(m.quant("x", 4), m.weights(2, 6, 3, 3, 3))
    x = m.MaxPool(m.Relu(m.batch_norm(x, 6)), kernel_shape=[2, 2], strides=[2, 2])
    return m.quant(m.batch_norm(x, 6), 5, 0.0625)


def residual(m):
    x = m.quant("x", 4)
    y = m.quant(m.Conv(x, m.weights(4, 3, 3, 3, 3), pads=[1] * 4), 4, 0.375)
    z = m.Conv(m.Add(x, x), m.weights(4, 3, 1, 1, 1), group=3)
    return m.quant(m.LeakyRelu(m.Sub(m.Add(x, y), z), alpha=0.3), 4)


def binary(m):
    x = m.Pad(m.BipolarQuant("x", 0.5, domain=QONNX), np.array([0, 0, 1, 1, 0, 0, 1, 1]))
    x = m.Conv(x, m.BipolarQuant(m.random(4, 3, 3, 3), 0.25, domain=QONNX))
    x = m.MaxPool(m.BipolarQuant(m.batch_norm(x, 4), 1.0, domain=QONNX), kernel_shape=[2, 2])
    weights = m.Transpose(m.BipolarQuant(m.random(9, 196), 1.0, domain=QONNX))
    x = m.MatMul(m.Flatten(m.Transpose(x, perm=[0, 2, 3, 1])), weights)
    return m.BipolarQuant(x, 0.25, domain=QONNX)


def integer_bias(m):
    bias = m.quant(m.random(5), 16, 0.25 * 2.0**-5)
    return m.quant(m.Gemm(m.Flatten(m.quant("x", 4)), m.weights(4, 5, 192), bias, transB=1), 6)


def averages(m):
    x = m.AveragePool(m.quant("x", 6), kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=1)
    x = m.GlobalAveragePool(m.MaxPool(m.quant(x, 6), kernel_shape=[2, 2]))
    return m.quant(m.Conv(x, m.weights(8, 6, 3, 1, 1)), 8, 2.0**-6)


def truncation(m):
    x = m.Mul(m.AveragePool(m.quant("x", 4), kernel_shape=[2, 2], strides=[2, 2]), 4.0)
    return m.Trunc(x, 0.25, 0.0, 6.0, 4.0, domain=QONNX, rounding_mode="FLOOR")


def clamped_truncation(m):
    m.version = 2
    x = m.Mul(m.AveragePool(m.quant("x", 5, 0.125), kernel_shape=[2, 2]), 4.0)
    return m.Trunc(x, 0.125, 0.0, 7.0, 0.25, 4.0, domain=QONNX, rounding_mode="ROUND", narrow=1)


def shuffled_branches(m):
    x = m.quant("x", 4)
    y = m.quant(m.Conv(x, m.weights(3, 5, 3, 1, 1)), 3, 0.5, signed=0)
    x = m.Reshape(m.batch_norm(m.Concat(x, y, axis=1), 8), np.array([1, 2, 4, 8, 8]))
    x = m.Reshape(m.Transpose(x, perm=[0, 2, 1, 3, 4]), np.array([1, 8, 8, 8]))
    x = m.quant(m.Slice(x, *np.array([[1], [7], [1]])), 4)
    x = m.ConvTranspose(x, m.weights(4, 6, 2, 3, 3), strides=[2, 2], group=2)
    return m.quant(m.Resize(x, "", np.float32([1, 1, 2, 1])), 4)


def streamlined(m):
    weights = np.float32(m.rng.integers(-3, 4, (4, 3, 3, 3)))
    rows = np.sort(m.random(4, 7) * 20)
    settings = {"out_dtype": "INT3", "out_scale": 0.25, "out_bias": -1.0}
    return m.MultiThreshold(m.Conv(m.quant("x", 4), weights), rows, domain=QONNX, **settings)


@pytest.mark.parametrize(
    ("build", "scale", "layers"),
    [
        (zero_points, 0.25, ["conv1"]),
        (pool_before_a_falling_batch_norm, 0.0625, ["conv1", "negate1", "pool1", "quant1"]),
        (residual, 0.25, ["conv1", "add1", "conv2", "add2", "add3"]),
        (binary, 0.25, ["conv1", "pool1", "fc1"]),
        (integer_bias, 0.25, ["fc1"]),
        (averages, 2.0**-6, None),
        (truncation, 0.25, ["pool1"]),
        (clamped_truncation, 0.25, ["pool1"]),
        (shuffled_branches, 0.25, None),
        (streamlined, 0.25, ["conv1"]),
    ],
)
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
