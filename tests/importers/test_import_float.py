"""Float models in the forms that exporters write, against onnxruntime on the file as it is."""

import numpy as np
import onnx
import pytest
from float_helpers import PIXELS, REALS, imported, names, outputs, snr
from import_helpers import Onnx, in_onnxruntime


def residual_block(m):
    x = m.Relu(m.batch_norm(m.conv("x", 4, 3, pads=[1] * 4), 4))
    y = m.batch_norm(m.conv(m.Relu(m.conv(x, 4, 4, pads=[1] * 4)), 4, 4, pads=[1] * 4), 4)
    m.dense(m.Flatten(m.GlobalAveragePool(m.Relu(m.Add(x, y)))), 5, 4)


def shared_output(m):
    y = m.conv("x", 4, 3)
    m.Add(m.Add(m.Relu(y), m.batch_norm(m.Identity(y), 4)), y)


def mobile_block(m):
    low, high = (m.CastLike(m.Constant(value_int=n), "x") for n in (0, 1))
    y = m.Clip(m.conv("x", 6, 1, group=3, strides=[2, 2], pads=[1] * 4), low, high)
    m.MatMul(m.ReduceMean(y, np.array([-1, -2]), keepdims=0), m.Transpose(m.random(5, 6)))


def view_by_size(m):
    y = m.conv("x", 2, 3)
    batch = m.Unsqueeze(m.Gather(m.Shape(y), np.int64(0)), np.array([0]))
    m.batch_norm(m.dense(m.Reshape(y, m.Concat(batch, np.array([-1]), axis=0)), 5, 72), 5)


def functional_pad(m):
    """F.pad(x, (1, 2, 0, 1)), as the TorchScript exporter spells it out."""
    sides = m.Concat(np.array([1, 2, 0, 1]), m.ConstantOfShape(np.array([4]), value=ZERO), axis=0)
    pairs = m.Slice(m.Reshape(sides, np.array([-1, 2])), *np.array([[-1], [-99], [0], [-1]]))
    m.conv(m.Pad("x", m.Reshape(m.Transpose(pairs), np.array([-1])), ""), 4, 3, pads=[1, 0, 0, 0])


def old_opset(m):
    y = m.Clip(m.Dropout(m.conv("x", 4, 3), ratio=0.5), min=-0.5, max=1.0)
    y = m.AveragePool(m.Pad(y, pads=[0, 0, 1, 1] * 2), kernel_shape=[3, 3])
    m.Add(m.MatMul(m.Squeeze(m.GlobalMaxPool(y), axes=[2, 3]), m.random(4, 5)), m.random(5))


def padded(m, x):
    return m.Pad(x, np.array([0, 0, 1, 1, 0, 0, 1, 0]))


ZERO = onnx.numpy_helper.from_array(np.zeros(1, np.int64))
TWO = {"kernel_shape": [2, 2], "strides": [2, 2]}
THREE = {"kernel_shape": [3, 3], "strides": [2, 2]}
MODELS = {
    "residual block": (17, residual_block, "conv1 conv2 conv3 add1 pool1 fc1"),
    "shared output": (17, shared_output, "conv1 relu1 bn1 add1 add2"),
    "depthwise, clip, mean": (18, mobile_block, "conv1 pool1 fc1"),
    "view by size": (17, view_by_size, "conv1 fc1"),
    "F.pad": (17, functional_pad, "conv1"),
    "opset 7": (7, old_opset, "conv1 pool1 pool2 fc1"),
    "SAME_UPPER": (9, lambda m: m.conv("x", 2, 3, 4, auto_pad="SAME_UPPER"), "conv1"),
    "SAME_LOWER": (11, lambda m: m.conv("x", 2, 3, auto_pad="SAME_LOWER", strides=[2, 1]), "conv1"),
    "dilation": (17, lambda m: m.conv("x", 2, 3, dilations=[2, 1], pads=[0, 1, 2, 3]), "conv1"),
    "edge padding": (
        17,
        lambda m: m.conv(m.Pad("x", np.array([0, 0, 1, 2] * 2), mode="edge"), 2, 3),
        "conv1",
    ),
    "pad, signed max": (17, lambda m: m.MaxPool(padded(m, "x"), **TWO), "pad1 pool1"),
    "ReLU, pad, max": (17, lambda m: m.MaxPool(padded(m, m.Relu("x")), **TWO), "relu1 pool1"),
    "max, ReLU": (17, lambda m: m.Relu(m.MaxPool("x", ceil_mode=1, **THREE)), "pool1"),
    "average": (17, lambda m: m.AveragePool("x", pads=[1] * 4, **THREE), "pool1"),
    "average with padding": (
        17,
        lambda m: m.AveragePool("x", pads=[1] * 4, count_include_pad=1, **THREE),
        "pool1",
    ),
    "tanh, sigmoid": (17, lambda m: m.Sigmoid(m.Relu(m.Tanh("x"))), "tanh1 relu1 sigmoid1"),
    "norm after ReLU": (
        17,
        lambda m: m.conv(m.batch_norm(m.Relu(m.conv("x", 4, 3)), 4), 4, 2, group=2),
        "conv1 conv2",
    ),
    "norm inside": (
        17,
        lambda m: m.dense(m.Flatten(m.Div(m.Sub(m.random(3, 1, 1), "x"), 0.25)), 4, 192),
        "fc1",
    ),
    "SiLU": (17, lambda m: m.Mul(y := m.conv("x", 4, 3), m.Sigmoid(y)), "conv1 lookup1"),
    "leaky ReLU": (17, lambda m: m.LeakyRelu(m.conv("x", 4, 3), alpha=0.1), "conv1"),
    "one slope": (17, lambda m: m.PRelu("x", np.float32([[[0.2]]])), "prelu1"),
    "hard-swish, spelt out": (
        17,
        lambda m: m.Div(m.Mul(y := m.conv("x", 4, 3), m.Clip(m.Add(y, 3.0), 0.0, 6.0)), 6.0),
        "conv1 lookup1",
    ),
    "GELU by erf": (
        17,
        lambda m: m.Mul(m.Mul("x", m.Add(m.Erf(m.Div("x", 2**0.5)), 1.0)), 0.5),
        "lookup1",
    ),
    "a function read twice": (
        17,
        lambda m: m.Add(y := m.HardSigmoid("x"), m.conv(m.Sqrt(y), 3, 3, 1)),
        "hardsigmoid1 sqrt1 conv1 add1",
    ),
    "alpha and beta": (
        17,
        lambda m: m.Gemm(m.Flatten("x"), m.random(192, 4), m.random(1, 4), alpha=0.5, beta=3.0),
        "fc1",
    ),
}


@pytest.mark.parametrize(("opset", "build", "layers"), MODELS.values(), ids=MODELS)
def test_patterns(tmp_path, opset, build, layers):
    m = Onnx(opset=opset)
    build(m)
    result = imported(path := m.save(tmp_path))
    assert names(result) == layers
    measured = snr(outputs(result, REALS), in_onnxruntime(path, REALS))
    assert measured > 65
    assert result.layers[-1].snr_db == pytest.approx(measured, abs=0.5)


def test_channels_last(tmp_path):
    m = Onnx(("n", 8, 8, 3))
    y = m.conv(m.Transpose(m.Mul("x", m.random(3)), perm=[0, 3, 1, 2]), 4, 3)
    y = m.Pad(m.Add(m.Transpose(y, perm=[0, 2, 3, 1]), m.random(4)), np.array([0, 1, 0, 0] * 2))
    m.MatMul(m.Reshape(m.Relu(y), np.array([-1, 192])), m.random(192, 5))
    x = REALS.transpose(0, 2, 3, 1)
    result = imported(path := m.save(tmp_path), x)
    assert result.network.specs["input"].shape == (3, 8, 8)
    assert snr(outputs(result, REALS), in_onnxruntime(path, x)) > 65


@pytest.mark.parametrize(("batch", "reshaped"), [(1, 1), (4, 4), ("n", 1), ("n", -1)])
def test_batches(tmp_path, batch, reshaped):
    m = Onnx((batch, 3, 8, 8))
    m.dense(m.Reshape("x", np.array([reshaped, 192])), 5, 192)
    result = imported(m.save(tmp_path))
    assert (result.cases, result.top1_agreement) == (13, 1)
    assert result.layers[0].snr_db > 65


@pytest.mark.parametrize(
    ("mean", "padding", "bits", "layers", "pad_value"),
    [
        ([0.485, 0.456, 0.406], 0, 16, "conv1", None),
        ([0.485, 0.456, 0.406], 2, 16, "norm1 conv1", None),
        ([0.4], 2, 16, "conv1", 102),
        ([0.1307], 2, 8, "conv1", 33),
        ([0.1307], 2, 16, "norm1 conv1", None),
        ([-0.5], 2, 16, "norm1 conv1", None),
        ([0], 2, 16, "conv1", None),
    ],
)
def test_normalisation_is_right_at_the_borders(tmp_path, mean, padding, bits, layers, pad_value):
    m, std = Onnx(), np.reshape([0.2, 0.3, 0.25], (3, 1, 1))
    m.conv("x", 4, 3, pads=[padding] * 4)
    path = m.save(tmp_path)
    result = imported(path, PIXELS, bits, scale="1/255", mean=mean, std="0.2, 0.3, 0.25")
    assert (names(result), result.network["conv1"].fields.pad_value) == (layers, pad_value)
    assert str(result.network.specs["input"].type) == "u8"
    x = ((PIXELS / 255 - np.reshape(mean, (-1, 1, 1))) / std).astype(np.float32)
    ours, theirs = outputs(result, PIXELS), in_onnxruntime(path, x)
    assert snr(ours[:, :, 0], theirs[:, :, 0]) > 6 * bits - 22


def test_keep_batchnorm(tmp_path):
    m = Onnx()
    m.conv(m.Relu(m.batch_norm(m.conv("x", 4, 3), 4)), 2, 4)
    result = imported(path := m.save(tmp_path), keep_batchnorm=True)
    assert names(result) == "conv1 bn1 conv2"
    assert result.network["bn1"].weights.values.shape == (4, 1, 1, 1)
    assert not result.network.specs["bn1"].type.signed
    assert snr(outputs(result, REALS), in_onnxruntime(path, REALS)) > 65


@pytest.mark.parametrize("channels_last", [False, True])
def test_1d_maps(tmp_path, channels_last):
    m = Onnx(("n", 64, 3) if channels_last else ("n", 3, 64))
    x = m.Transpose("x", perm=[0, 2, 1]) if channels_last else "x"
    y = m.Conv(m.Pad(x, np.array([0, 0, 2, 0, 0, 0])), m.random(4, 3, 5), pads=[0, 1], strides=[2])
    y = m.MaxPool(m.Relu(m.batch_norm(y, 4)), kernel_shape=[3], strides=[2], ceil_mode=1)
    y = m.Conv(m.Unsqueeze(y, np.array([3])), m.random(5, 4, 3, 1), pads=[1, 0, 0, 0])
    m.ReduceMean(m.Squeeze(y, np.array([3])), axes=[-1])
    maps = REALS.reshape(-1, 3, 1, 64)
    x = maps[:, :, 0].transpose(0, 2, 1) if channels_last else maps[:, :, 0]
    result = imported(path := m.save(tmp_path), x)
    shapes = [spec.shape for spec in result.network.specs.values()]
    assert shapes == [(3, 1, 64), (4, 1, 32), (4, 1, 16), (5, 1, 15), (5, 1, 1)]
    assert snr(outputs(result, maps), in_onnxruntime(path, x)) > 65
