"""Float models in the forms that exporters write, against onnxruntime on the file as it is."""

import json

import numpy as np
import onnx
import pytest
from import_helpers import Onnx, command, in_onnxruntime

import refmodel
from refmodel import InputError
from refmodel.evaluation import evaluate
from refmodel.importers import import_model
from refmodel.stimulus.images import read_idx

PIXELS = np.random.default_rng(5).integers(0, 256, (13, 3, 8, 8), dtype=np.uint8)
REALS = np.random.default_rng(6).normal(size=(13, 3, 8, 8)).astype(np.float32)


def imported(path, x=REALS, bits=16, **options):
    np.save(path.parent / "x.npy", x)
    options = {"weight_bits": bits, "activation_bits": bits} | options
    return import_model(path, path.parent / "out", calibrate=path.parent / "x.npy", **options)


def outputs(result, x):
    """The last layer, as real numbers."""
    network = result.network
    first, last = network.specs["input"].type, network.layers[-1]
    stored = np.floor(x.astype(float) * 2.0**first.fraction + 0.5).clip(*first.range)
    y = refmodel.run(network, stored.astype(np.int64))[last.name]
    return y * 2.0**-last.output.type.fraction


def snr(ours, theirs):
    theirs = theirs.astype(float).reshape(ours.shape)
    return 10 * np.log10(np.square(theirs).sum() / np.square(ours - theirs).sum())


def names(result):
    return " ".join(layer.name for layer in result.layers)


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


def test_open_sizes(tmp_path):
    m = Onnx(("n", 3, "h", "w"))
    m.conv("x", 2, 3)
    with pytest.raises(InputError, match=r"\[\?, 3, \?, \?\].*--input-shape"):
        imported(m.save(tmp_path))
    assert imported(m.save(tmp_path), input_shape=(3, 8, 8)).network.specs["conv1"].shape == (
        2,
        6,
        6,
    )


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


def test_all_unsupported_nodes_are_named(tmp_path):
    m = Onnx()
    y = m.MaxPool(m.Hardmax(m.conv("x", 4, 3)), kernel_shape=[2, 2], dilations=[2, 2])
    y = m.Pad(m.LogSoftmax(m.Max(y, m.conv(y, 4, 4, 1))), np.array([0, 0, 1, 1] * 2), 1.0)
    y = m.conv(m.Pow(y, abs(m.random(6))), 4, 4, 1)
    y = m.conv(m.Reshape(y, np.array([-1, 4, 9, 4])), 2, 4)
    m.Hardmax(m.Reshape(y, m.Shape(y)))
    with pytest.raises(InputError) as error:
        imported(m.save(tmp_path))
    assert [node.name for node in m.nodes if f"'{node.name}'" in str(error.value)] == [
        *("hardmax_1", "maxpool_2", "max_4", "logsoftmax_5", "pad_6", "pow_7", "hardmax_13"),
    ]


def test_operators_that_onnxruntime_lacks_are_named_too(tmp_path):
    m = Onnx()
    m.Hardmax(m.Quant(m.conv("x", 2, 3), domain="vendor"))
    with pytest.raises(InputError, match=r"Quant \('quant_1'.*\n.*'hardmax_2'.*\n.*: --to conv_0$"):
        imported(m.save(tmp_path))


def test_the_command(tmp_path):
    m = Onnx()
    m.Softmax(m.dense(m.Flatten("x"), 5, 192))
    words = ("import", m.save(tmp_path), "--out", tmp_path / "out")
    done = command(*words)
    assert (done.exit_code, "add --calibrate" in done.stderr) == (2, True)

    np.save(tmp_path / "x.npy", PIXELS)
    words += ("--calibrate", tmp_path / "x.npy", "--scale", "1/255")
    for part in ("Left off the trailing Softmax", "SNR", "saturated", "Top-1 agreement"):
        assert part in command(*words).stdout
    report = json.loads(command(*words, "--json", "--cases", 5).stdout)
    assert (report["cases"], report["exact"], report["layers"][0]["compared"]) == (5, False, 25)

    (tmp_path / "out" / "network.toml").write_text("# edited")
    assert "--force" in command(*words).stderr
    assert command(*words, "--force").exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"std": 0}, "cannot be 0"),
        ({"scale": "1/0"}, "write a number"),
        ({"mean": [1, 2]}, "2 values; give one, or 3"),
        ({"weight_bits": 33}, "from 2 to 32"),
        ({"weight_bits": "conv1=x"}, "from 2 to 32"),
        ({"weight_bits": {"conv2": 4}}, "--weight-bits: unknown layer .* 'conv2'"),
        ({"multiplier_bits": 8}, "add --per-channel"),
        ({"runtime": "litert"}, "drop --runtime"),
        ({"x": REALS * np.inf}, "NaN or infinity"),
        ({"x": REALS[:, :2]}, r"not \[cases, 3, 8, 8\]"),
        ({"scale": 1e60}, "overflows"),
    ],
)
def test_bad_options(tmp_path, options, message):
    m = Onnx()
    m.conv("x", 2, 3)
    with pytest.raises(InputError, match=message):
        imported(m.save(tmp_path), **options)


def test_the_model_zoo_mnist_loses_little(data, tmp_path):
    digits, path = data / "mnist", data / "models" / "mnist.onnx"
    result = import_model(
        path, tmp_path, calibrate=digits / "train-images-idx3-ubyte.gz", cases=2000
    )
    test_set = digits / "t10k-images-idx3-ubyte.gz", digits / "t10k-labels-idx1-ubyte.gz"
    x, labels = map(read_idx, test_set)
    in_float = (in_onnxruntime(path, x[:, None].astype(np.float32)).argmax(axis=1) == labels).sum()
    assert evaluate(result.network, *test_set).correct >= in_float - 20
