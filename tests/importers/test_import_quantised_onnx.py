"""QDQ and QOperator models against onnxruntime, run on the file as it is."""

import warnings
from itertools import product

import numpy as np
import onnx
import pytest
from import_helpers import Onnx, command, extremes_and_noise, in_onnxruntime
from onnxruntime import quantization

import refmodel
from refmodel import InputError
from refmodel.importers import import_model
from refmodel.stimulus.images import read_idx

U8, S8 = np.uint8, np.int8
MICROSOFT = {"domain": "com.microsoft"}


def last_layer(result, x):
    assert result.exact
    return refmodel.run(result.network, x)[result.layers[-1].name]


def with_unsigned_constants(source, target):
    """The same model in uint8, which onnxruntime fuses and multiplies alike on every CPU."""
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            values = (onnx.numpy_helper.to_array(tensor).astype(int) + 128).astype(U8)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    del model.graph.value_info[:]
    onnx.save(model, target)
    return target


def assert_same_as_float_session(result, path, x, shape=None):
    """For a model from floats to floats, whose last node is a DequantizeLinear."""
    first, last = result.network.inputs["input"], result.network.layers[-1].output
    graph = onnx.load(path).graph
    scale = next(t for t in graph.initializer if t.name == graph.node[-1].input[1])
    reals = ((x.astype(int) - first.zero_point) * first.scale).astype(np.float32)
    reals = reals.reshape(-1, *shape[1:]) if shape else reals
    unsigned = with_unsigned_constants(path, result.folder / "unsigned.onnx")
    theirs = in_onnxruntime(unsigned, reals, optimise=True) / onnx.numpy_helper.to_array(scale)
    ours = last_layer(result, x) - last.zero_point
    np.testing.assert_array_equal(ours.reshape(theirs.shape), np.rint(theirs))
    assert len(np.unique(ours)) > 20


@pytest.mark.parametrize("name", ["mnist_qdq", "mnist_qoperator"])
def test_the_mnist_models(data, tmp_path, name):
    path = data / "models" / f"{name}.onnx"
    result = import_model(path, tmp_path, cases=200)
    assert [layer.name for layer in result.layers] == ["conv1", "pool1", "conv2", "pool2", "fc1"]
    first = result.network.specs["input"]
    digits = read_idx(data / "mnist" / "t10k-images-idx3-ubyte.gz")[:2000, None].astype(int)
    x = np.concatenate([digits, extremes_and_noise(first.shape, 200, U8)]) + first.zero_point
    assert_same_as_float_session(result, path, x)


def test_the_official_qlinearconv_case(tmp_path):
    from onnx.backend.test.case import node
    from onnx.backend.test.case.node import qlinearconv  # noqa: F401 (importing registers it)

    case = next(case for case in node._NodeTestCases if case.name == "test_qlinearconv")
    ((x, *constants), (expected,)), model = case.data_sets[0], case.model
    for port, values in zip(model.graph.input[1:], constants, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(values), port.name))
    onnx.save(model, tmp_path / "model.onnx")
    result = import_model(tmp_path / "model.onnx", tmp_path / "out")
    np.testing.assert_array_equal(last_layer(result, x), expected)


def residual_network():
    m = Onnx((1, 3, 9, 8))
    stem = m.Relu(m.conv(m.Pad("x", np.array([0, 0, 1, 0, 0, 0, 1, 2])), 6, 3))
    deep = m.Clip(m.conv(stem, 6, 1, pads=[1] * 4, group=6), 0.0, 1.5)
    y = m.MaxPool(m.Relu(m.Add(stem, deep)), kernel_shape=[2, 2])
    y = m.AveragePool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = m.GlobalAveragePool(m.conv(y, 8, 6, 1))
    m.MatMul(m.Relu(m.dense(m.Flatten(y), 12, 8)), m.random(12, 10))
    return m


class Samples(quantization.CalibrationDataReader):
    def __init__(self, shape):
        self.rest = iter(np.random.default_rng(3).normal(size=(8, *shape)).astype(np.float32))

    def get_next(self):
        return next(({"x": x} for x in self.rest), None)


def quantised(m, folder, form, activations, per_channel):
    onnx.save(onnx.shape_inference.infer_shapes(m.model()), folder / "float.onnx")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quantization.quantize_static(
            folder / "float.onnx",
            folder / "model.onnx",
            Samples(m.shape),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            per_channel=per_channel,
        )
    return folder / "model.onnx"


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_quantize_static_writes(tmp_path, form, per_channel):
    path = quantised(residual_network(), tmp_path, form, "QUInt8", per_channel)
    result = import_model(path, tmp_path / "out")
    assert_same_as_float_session(result, path, extremes_and_noise((3, 9, 8), 200, U8))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_signed_activations_from_quantize_static(tmp_path, form):
    m = Onnx((1, 3, 6, 6))
    y = m.MaxPool(m.conv("x", 4, 3, pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2])
    m.dense(m.Reshape(y, np.array([1, -1])), 10, 36)
    path = quantised(m, tmp_path, form, "QInt8", True)
    result = import_model(path, tmp_path / "out")
    assert_same_as_float_session(result, path, extremes_and_noise((3, 6, 6), 100))


def pool(m, a, b, **attributes):
    return m.QLinearAveragePool("x", *a, *b, **attributes, **MICROSOFT)


def add(m, a, b):
    other = pool(m, a, b, kernel_shape=[2, 1], pads=[1, 0, 0, 0])
    return m.QLinearAdd("x", *a, other, *b, 0.08, b[1], **MICROSOFT)


OPERATORS = {
    "add": add,
    "average": lambda *given: pool(*given, kernel_shape=[2, 3], strides=[2, 1]),
    "padded average": lambda *given: pool(*given, kernel_shape=[3, 3], pads=[1, 0, 1, 2]),
    "padding counted": lambda *given: pool(
        *given, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1
    ),
    "ceil mode": lambda *given: pool(*given, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "overhang counted": lambda *given: pool(
        *given, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1
    ),
    "average of the whole map": lambda *given: pool(*given, kernel_shape=[6, 4]),
    "global average": lambda m, a, b: m.QLinearGlobalAveragePool("x", *a, *b, **MICROSOFT),
    "another scale": lambda m, a, b: m.QuantizeLinear(m.DequantizeLinear("x", *a), *b),
    "ReLU on its own": lambda m, a, b: m.QuantizeLinear(m.Relu(m.DequantizeLinear("x", *a)), *b),
}


@pytest.mark.parametrize("dtype", [U8, S8])
@pytest.mark.parametrize("build", OPERATORS.values(), ids=OPERATORS)
def test_integer_operators(tmp_path, build, dtype):
    m = Onnx((1, 16, 6, 4), dtype=dtype)
    build(m, (0.06, dtype(101)), (0.04, dtype(77)))  # a ratio of 1.5 makes many ties
    path, x = m.save(tmp_path), extremes_and_noise((16, 6, 4), 200, dtype)
    result = import_model(path, tmp_path / "out")
    np.testing.assert_array_equal(last_layer(result, x), in_onnxruntime(path, x))
    assert dtype is S8 or result.as_deployed.differing == 0


@pytest.mark.parametrize("op", ["QLinearConv", "QGemm"])
def test_sums_next_to_ties(tmp_path, op):
    scales = np.random.default_rng(0).uniform(1e-6, 2e-6, 250).astype(np.float32)
    bias = ((np.arange(250) + 0.5) * 0.06 / (0.0371 * scales.astype(float))).astype(np.int32)
    m = Onnx((1, 1, 1, 1) if op == "QLinearConv" else (1, 1), dtype=U8)
    first, zeros = ("x", 0.0371, U8(128)), np.zeros(250, U8)
    if op == "QLinearConv":
        m.QLinearConv(*first, np.ones((250, 1, 1, 1), U8), scales, zeros, 0.06, U8(0), bias)
    else:
        m.QGemm(*first, np.ones((1, 250), U8), scales, zeros, bias, 0.06, U8(0), **MICROSOFT)
    path, x = m.save(tmp_path), np.arange(256, dtype=U8).reshape(-1, *m.shape[1:])
    ours = last_layer(import_model(path, tmp_path / "out"), x.reshape(-1, 1, 1, 1))
    np.testing.assert_array_equal(ours.ravel(), in_onnxruntime(path, x).ravel())


def fake_quantise(m, x, scale, zero=0, **axis):
    zeros = np.full(np.shape(scale), zero, S8)
    return m.DequantizeLinear(m.QuantizeLinear(x, scale, zeros, **axis), scale, zeros, **axis)


def test_quantisation_aware_training_export(tmp_path):
    """Float weights and bias, ReLU6 before the QuantizeLinear, a mean, and a softmax."""
    m = Onnx(("n", 6, 6, 3), opset=18)
    scales, bias = np.float32([2**-7, 2**-8, 2**-6, 2**-7]), np.float32([1, -1, 0.5, 4])
    weights = fake_quantise(m, m.random(4, 3, 3, 3), scales, axis=0)
    x = fake_quantise(m, m.Transpose("x", perm=[0, 3, 1, 2]), 2.0**-5)
    y = fake_quantise(m, m.Clip(m.Conv(x, weights, bias), 0.0, 6.0), 2.0**-4)
    y = m.Reshape(m.ReduceMean(y, np.array([-1, -2])), np.array([-1, 4]))
    logits = fake_quantise(m, y, 2.0**-5, -100)
    m.Softmax(logits)
    result = import_model(m.save(tmp_path), tmp_path / "out")
    assert result.network["conv1"].fields.activation == "relu"
    assert any("Softmax" in note for note in result.notes)

    # With these scales float32 is exact, so the float operators are an oracle too.
    x = extremes_and_noise((3, 6, 6), 50)
    reals = in_onnxruntime(m.save(tmp_path, logits), x.transpose(0, 2, 3, 1) / np.float32(32))
    np.testing.assert_array_equal(last_layer(result, x)[:, :, 0, 0], reals * 32 - 100)


def test_a_session_that_stays_in_float_is_reported(tmp_path):
    m = Onnx((1, 8, 5, 2))
    fake_quantise(m, m.ReduceMean(fake_quantise(m, "x", 0.06), axes=[2, 3]), 0.012)
    done = command("import", m.save(tmp_path), "--out", tmp_path / "out")
    assert done.exit_code == 0
    assert "computes otherwise" in done.stdout


def test_all_unsupported_nodes_are_named(tmp_path):
    m = Onnx((1, 3, 6, 6))
    y = fake_quantise(m, m.Hardmax(fake_quantise(m, "x", 0.1)), 0.1)
    y = fake_quantise(m, m.conv(y, 3, 3), 0.1)
    fake_quantise(m, m.LRN(y, size=3), 0.1)
    with pytest.raises(InputError) as error:
        import_model(m.save(tmp_path), tmp_path / "out")
    for part in ("3 nodes", "hardmax_2", "lrn_8", "'conv_5'): its weights"):
        assert part in str(error.value)


def exact_grid(m, x, dtype):
    """A power of two, so that onnxruntime's float operators are an oracle."""
    zero = dtype(3 if dtype is S8 else 120)
    return m.DequantizeLinear(m.QuantizeLinear(x, 0.125, zero), 0.125, zero)


def exact_weights(m, shape, dtype):
    zero = 0 if dtype is S8 else 128
    return m.DequantizeLinear(
        (m.rng.integers(-9, 10, shape) + zero).astype(dtype), 2.0**-4, dtype(zero)
    )


def assert_same_as_float_operators(path, out):
    result = import_model(path, out, cases=6)
    first, last = result.network.specs["input"], result.network.layers[-1].output
    x = extremes_and_noise(first.shape, 12, first.type.dtype.type)
    theirs = in_onnxruntime(path, (np.float32(x) - first.zero_point) / 8) * 8 + last.zero_point
    np.testing.assert_array_equal(last_layer(result, x).reshape(theirs.shape), theirs)
    assert len(np.unique(theirs)) > 8


@pytest.mark.parametrize("stem", ["t", "refmodel/"])
def test_added_names_meet_no_others(tmp_path, stem):
    m = Onnx((1, 8, 3, 3))
    y = exact_grid(m, "x", S8)
    for _ in range(24):
        y = exact_grid(m, m.Conv(y, exact_weights(m, (8, 8, 1, 1), S8)), S8)
    renamed = {node.output[0]: f"{stem}{n}" for n, node in enumerate(m.nodes)}
    for names in (each for node in m.nodes for each in (node.input, node.output)):
        names[:] = [renamed.get(name, name) for name in names]
    assert_same_as_float_operators(m.save(tmp_path), tmp_path / "out")


@pytest.mark.parametrize("op", ["Conv", "MatMul", "Gemm"])
@pytest.mark.parametrize("types", list(product([S8, U8], repeat=3)))
def test_every_mix_of_signs(tmp_path, op, types):
    m = Onnx((1, 4, 3, 3))
    x = exact_grid(m, "x", types[0])
    x, shape = (x, (5, 4, 2, 2)) if op == "Conv" else (m.Flatten(x), (36, 5))
    exact_grid(m, getattr(m, op)(x, exact_weights(m, shape, types[1])), types[2])
    assert_same_as_float_operators(m.save(tmp_path), tmp_path / "out")


def on_its_own(op, *constants, **attributes):
    return lambda m, x, rounded: getattr(m, op)(x, *constants, **attributes)


def spelt_out_hard_swish(m, x, rounded):
    return m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 6.0)), 6.0)


FUNCTIONS = {
    "sigmoid": ("sigmoid1", on_its_own("Sigmoid")),
    "tanh": ("tanh1", on_its_own("Tanh")),
    "hard-swish": ("hardswish1", on_its_own("HardSwish")),
    "leaky ReLU": ("leakyrelu1", on_its_own("LeakyRelu", alpha=0.15)),
    "PReLU with one slope": ("prelu1", on_its_own("PRelu", np.float32([0.3]))),
    "clip between steps": ("clip1", on_its_own("Clip", -1.01, 2.02)),
    "SiLU, rounded inside": (
        "lookup1",
        lambda m, x, rounded: m.Mul(x, rounded(m.Sigmoid(x), 0.005)),
    ),
    "SiLU in float": ("lookup1", lambda m, x, rounded: m.Mul(m.Sigmoid(x), x)),
    "hard-swish, spelt out": ("lookup1", spelt_out_hard_swish),
    "a rounded number": ("lookup1", lambda m, x, rounded: m.Add(x, rounded(1.3, 0.02))),
    "before a pool": ("elu1 pool1", lambda m, x, _: m.MaxPool(m.Elu(x), kernel_shape=[1, 2])),
}


@pytest.mark.parametrize("dtype", [U8, S8])
@pytest.mark.parametrize(("layers", "build"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_functions_of_one_value(tmp_path, layers, build, dtype):
    m, zero = Onnx((1, 4, 8, 8), dtype=dtype), dtype(50 if dtype is U8 else -78)

    def rounded(x, scale):
        return m.DequantizeLinear(m.QuantizeLinear(x, scale, zero), scale, zero)

    m.QuantizeLinear(build(m, m.DequantizeLinear("x", 0.037, zero), rounded), 0.013, zero)
    result = import_model(path := m.save(tmp_path), tmp_path / "out", cases=4)
    assert [layer.name for layer in result.layers] == layers.split()
    x = np.arange(256).astype(dtype).reshape(m.shape)
    np.testing.assert_array_equal(last_layer(result, x), in_onnxruntime(path, x, optimise=True))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_1d_maps_and_functions_from_quantize_static(tmp_path, form):
    m = Onnx((1, 3, 30))
    y = m.LeakyRelu(
        m.Conv("x", m.random(6, 3, 5), m.random(6), pads=[1, 2], strides=[2]), alpha=0.2
    )
    y = m.Conv(m.MaxPool(y, kernel_shape=[2]), m.random(6, 3, 2), group=2, dilations=[3])
    y = m.AveragePool(m.Mul(y, m.Sigmoid(y)), kernel_shape=[3], pads=[1, 0])
    m.dense(m.Flatten(m.GlobalAveragePool(y)), 20, 6)
    path = quantised(m, tmp_path, form, "QUInt8", True)
    result = import_model(path, tmp_path / "out", cases=4)
    shapes = [spec.shape for spec in result.network.specs.values()]
    assert shapes[:4] == [(3, 1, 30), (6, 1, 15), (6, 1, 15), (6, 1, 14)]
    assert_same_as_float_session(result, path, extremes_and_noise((3, 1, 30), 200, U8), m.shape)


@pytest.mark.parametrize("types", [(S8, U8, U8), (U8, S8, S8), (S8, S8, U8)])
def test_sums_of_mixed_signs(tmp_path, types):
    m = Onnx((1, 4, 4, 4))
    x = exact_grid(m, "x", types[0])
    y = exact_grid(m, m.Conv(x, exact_weights(m, (4, 4, 1, 1), S8)), types[1])
    exact_grid(m, m.GlobalMaxPool(exact_grid(m, m.Add(x, y), types[2])), types[2])
    assert_same_as_float_operators(m.save(tmp_path), tmp_path / "out")


def test_the_largest_difference_from_a_node_in_float(tmp_path):
    """onnxruntime fuses the convolution, and has no integer kernel for the mean."""
    m = Onnx((1, 64, 5, 2), dtype=U8)
    x = m.DequantizeLinear("x", 0.06, U8(128))
    y = m.Conv(x, m.DequantizeLinear(np.ones((64, 1, 1, 1), U8), 1.0, U8(0)), group=64)
    y = m.DequantizeLinear(m.QuantizeLinear(y, 0.06, U8(128)), 0.06, U8(128))
    m.QuantizeLinear(m.ReduceMean(y, axes=[2, 3]), 0.012, U8(128))
    np.save(tmp_path / "x.npy", x := extremes_and_noise((64, 5, 2), 32, U8))
    result = import_model(path := m.save(tmp_path), tmp_path / "out", calibrate=tmp_path / "x.npy")
    assert abs(last_layer(result, x) - in_onnxruntime(path, x, optimise=True)).max() == 1
    assert [layer.float_difference for layer in result.layers] == [None, 1]
    printed = command("import", path, "--out", tmp_path / "out").stdout
    assert "computes 1 layer in float" in printed
    assert "differs by at most 1, in pool1" in printed
