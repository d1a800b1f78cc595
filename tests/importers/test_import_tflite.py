"""TFLite models against LiteRT's reference kernels, run on the file as it is."""

import json
from unittest import mock

import numpy as np
import pytest
from conftest import unavailable
from import_helpers import Tflite, command, extremes_and_noise, in_litert, in_micro

import refmodel
from refmodel import InputError
from refmodel.importers import import_model, importing
from refmodel.importers.tflite import reader, rules, runtimes

KINDS = {
    "int8": ("litert", "INT8", None),
    "uint8": ("litert", "UINT8", None),
    "16x8": ("litert", "INT16", None),
    "16x8, int32 bias": ("litert", "INT16", "INT32"),
    "16x8, no bias": ("litert", "INT16", "none"),
    "micro": ("tflite-micro", "INT8", None),
    "micro, 16x8": ("tflite-micro", "INT16", None),
    "micro, 16x8, int32 bias": ("tflite-micro", "INT16", "INT32"),
    "micro, 16x8, no bias": ("tflite-micro", "INT16", "none"),
}


@pytest.fixture(autouse=True)
def micro_is_installed(request):
    if "micro" in request.node.name and not runtimes.has_micro():
        unavailable("tflite-micro is not installed")


def run_both(path, out, cases=40, runtime="litert"):
    with mock.patch.object(runtimes, "require_micro_runs"):  # it takes a process
        result = import_model(path, out, cases=4, runtime=runtime)
    assert result.exact
    first = result.network.specs["input"]
    x = extremes_and_noise(first.shape, cases, first.type.dtype)
    theirs = in_litert(path, x) if runtime == "litert" else [("", in_micro(path, x))]
    return refmodel.run(result.network, x), theirs


@pytest.mark.parametrize(
    ("name", "layers"), [("pretrainedResnet_quant", 14), ("kws_ref_model", 11)]
)
def test_every_layer_of_a_real_model(data, tmp_path, name, layers):
    ours, theirs = run_both(data / "models" / f"{name}.tflite", tmp_path, 200)
    theirs = [y for op, y in theirs if op not in ("RESHAPE", "SOFTMAX")]
    assert len(ours) == layers
    for layer, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(ours[layer], expected, layer)


def residual(m):
    padded = m.pad(m.conv(0, 4), (1, 1), (1, 1))
    return m.add(m.conv(padded, 4, padding="VALID"), m.pool("MAX", padded, (3, 3), (1, 1)), "RELU")


MODELS = {
    "stride 2, SAME": (lambda m: m.conv(0, 5, (3, 4), (2, 2)), "conv1"),
    "unequal strides": (lambda m: m.conv(0, 5, (2, 3), (3, 1), "VALID"), "conv1"),
    "dilation": (lambda m: m.conv(0, 5, dilation=(2, 3), activation="RELU6"), "conv1"),
    "groups": (lambda m: m.conv(0, 6, groups=2, activation="RELU_N1_TO_1"), "conv1"),
    "one scale": (lambda m: m.conv(0, 6, scales=0.003, activation="RELU"), "conv1"),
    "factor above 1": (lambda m: m.conv(0, 99, scales=1.7, bias=np.arange(99) - 50), "conv1"),
    "depth multiplier": (lambda m: m.conv(0, 12, stride=(2, 2), depthwise=True), "conv1"),
    "dilated depthwise": (lambda m: m.conv(0, 4, dilation=(2, 1), depthwise=True), "conv1"),
    "flatten": (lambda m: m.dense(m.reshape(m.conv(0, 3), 1, 270), 9), "conv1 fc1"),
    "dense on a map": (lambda m: m.dense(0, 9, "RELU6", scales=0.001), "fc1"),
    "average": (lambda m: m.pool("AVERAGE", 0, (3, 2), (2, 1), "SAME"), "pool1"),
    "average, ReLU6": (lambda m: m.pool("AVERAGE", 0, (2, 2), (2, 2), "SAME", "RELU6"), "pool1"),
    "max, ReLU6": (lambda m: m.pool("MAX", 0, (2, 3), (2, 2), "SAME", "RELU6"), "pool1"),
    "mean": (lambda m: m.mean(0, (0.011, 20)), "pool1"),
    "mean on one scale": (lambda m: m.mean(0, (0.05, -7), keep=True), "pool1"),
    "add": (lambda m: m.add(0, m.conv(0, 4), "RELU6"), "conv1 add1"),
    "pad, conv": (lambda m: m.conv(m.pad(0, (0, 1), (2, 1)), 4, stride=(2, 2)), "conv1"),
    "pad, signed max": (
        lambda m: m.pool("MAX", m.pad(0, (1, 1), (1, 0)), (2, 2), (2, 2)),
        "pad1 pool1",
    ),
    "ReLU, pad, max": (
        lambda m: m.pool(
            "MAX", m.pad(m.conv(0, 4, activation="RELU"), (1, 1), (1, 1)), (3, 3), (2, 2)
        ),
        "conv1 pool1",
    ),
    "pad, average": (
        lambda m: m.pool("AVERAGE", m.pad(0, (1, 1), (1, 0)), (2, 2), (2, 2)),
        "pad1 pool1",
    ),
    "pad read twice": (residual, "conv1 pad1 conv2 pool1 add1"),
    "ReLU6 by itself": (
        lambda m: m.op("RELU6", [y := m.conv(0, 4)], m.tensor((1, 9, 10, 4), *m.grid(y))),
        "conv1",
    ),
    "another scale": (
        lambda m: m.conv(m.op("QUANTIZE", [m.conv(0, 4)], m.like(0, (0.04, 3))), 4),
        "conv1 rescale1 conv2",
    ),
}


MACS = ("stride 2, SAME", "one scale", "dilated depthwise", "flatten", "dense on a map")
IN_MICRO = (*MACS, "average", "mean", "mean on one scale", "pad read twice", "another scale")


def suits(model, kind):
    runtime, _, bias = KINDS[kind]
    if bias and runtime == "litert":  # it needs a bias in a convolution, and int64 if depthwise
        return model == "dense on a map" or (bias == "INT32" and model == "flatten")
    return (
        model in MACS and "depthwise" not in model
        if bias
        else runtime == "litert" or model in IN_MICRO
    )


@pytest.mark.parametrize(("model", "kind"), [(m, k) for m in MODELS for k in KINDS if suits(m, k)])
def test_small_models(tmp_path, model, kind):
    (build, layers), (runtime, type, bias_type) = MODELS[model], KINDS[kind]
    m = Tflite((1, 9, 10, 4), type=type, bias_type=bias_type)
    build(m)
    ours, theirs = run_both(m.save(tmp_path), tmp_path / "out", runtime=runtime)
    assert list(ours) == layers.split()
    assert len(np.unique(theirs[-1][1])) > 8
    np.testing.assert_array_equal(ours[layers.split()[-1]], theirs[-1][1])


def test_a_flat_input_takes_the_shape_of_its_first_map(tmp_path):
    m = Tflite((1, 60))
    m.conv(m.reshape(0, 1, 5, 4, 3), 2)
    ours, theirs = run_both(m.save(tmp_path), tmp_path / "out")
    np.testing.assert_array_equal(ours["conv1"], theirs[-1][1])


def knife_edges(layer, per_channel, type="INT8", bias_type=None):
    """Sums so near to ties that the last bit of a float32 factor decides how they round."""
    m, scale = Tflite((1, 1, 1, 1), 0.0371, 0, type, bias_type), 1.234567e-6
    ties = (np.arange(-120, 120, 7) + 0.5) / (0.0371 * scale / 0.06)
    bias = (ties[:, None] + np.arange(-12, 13)).ravel().astype(np.int64)
    keys = {
        "scales": [scale] * len(bias) if per_channel else scale,
        "bias": bias,
        "grid": (0.06, 0),
    }
    getattr(m, layer)(0, len(bias), **keys)
    return m


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("layer", ["conv", "dense"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if "no bias" not in kind])
def test_sums_next_to_ties(tmp_path, layer, per_channel, kind):
    runtime, *types = KINDS[kind]
    path = knife_edges(layer, per_channel, *types).save(tmp_path)
    ours, theirs = run_both(path, tmp_path / "out", 2, runtime)
    np.testing.assert_array_equal(*ours.values(), theirs[-1][1])


def test_micro_is_what_the_layers_are_compared_with(tmp_path, monkeypatch):
    words = ("import", knife_edges("dense", False).save(tmp_path), "--runtime", "tflite-micro")
    done = command(*words, "--out", tmp_path / "right")
    assert (done.exit_code, "Compared with TFLite Micro" in done.stdout) == (0, True)
    monkeypatch.setattr(reader, "MICRO", rules.LITERT._replace())
    assert command(*words, "--out", tmp_path / "wrong").exit_code == 1


def test_what_micro_lacks_is_an_error(tmp_path):
    m = Tflite((1, 4, 4, 2), type="UINT8")
    m.conv(0, 3)
    with pytest.raises(InputError, match=r"TFLite Micro cannot run it \(.+\); drop --runtime"):
        import_model(m.save(tmp_path), tmp_path / "out", runtime="tflite-micro")


def test_without_its_package_a_runtime_s_own_layers_are_unchecked(tmp_path, monkeypatch):
    monkeypatch.setattr(runtimes, "has_micro", lambda: False)
    m = Tflite((1, 4, 4, 2))
    m.dense(m.conv(0, 3), 5)
    result = import_model(m.save(tmp_path), tmp_path / "out", runtime="tflite-micro")
    assert [(r.compared, r.differing) for r in result.layers] == [(32 * 48, 0), (0, None)]
    assert not result.exact


@pytest.mark.parametrize("kind", ["16x8", "micro, 16x8"])
@pytest.mark.parametrize("scales", [(1, 1 / 8, 1), (1 / 4, 1, 1), (1, 0.3, 1)])
def test_int16_sums_on_powers_of_two(tmp_path, kind, scales):
    m = Tflite((1, 9, 10, 4), scales[0], type="INT16")
    m.add(0, m.conv(0, 4, grid=(scales[1], 0), scales=1e-4), grid=(scales[2], 0))
    ours, theirs = run_both(m.save(tmp_path), tmp_path / "out", runtime=KINDS[kind][0])
    np.testing.assert_array_equal(ours["add1"], theirs[-1][1])


def number(m, value, scale):
    return m.tensor([], scale, data=value)


def sigmoid(m):
    y = m.tensor(m.tensors[0].shape, 2.0**-15) if m.type == "INT16" else m.like(0, (1 / 256, -128))
    return m.op("LOGISTIC", [0], y)


def in_float(m):
    x, y = (m.tensor(m.tensors[0].shape, type="FLOAT32") for _ in range(2))
    m.op("QUANTIZE", [m.op("SIN", [m.op("DEQUANTIZE", [sigmoid(m)], x)], y)], m.like(0, (0.01, 3)))


FUNCTIONS = {
    "logistic1": sigmoid,
    "tanh1": lambda m: m.op("TANH", [0], m.like(0, (1 / 128, 0))),
    "hardswish1": lambda m: m.op("HARD_SWISH", [0], m.like(0, (0.03, -100))),
    "leakyrelu1": lambda m: m.op("LEAKY_RELU", [0], m.like(0, (0.04, -9)), "LeakyRelu", alpha=0.1),
    "relu1": lambda m: m.op("RELU", [0], m.like(0, (0.03, -128))),
    "lookup1": lambda m: m.op("MUL", [0, sigmoid(m)], m.like(0, (0.03, -99)), "Mul"),
    "lookup1 ": lambda m: m.op("SUB", [number(m, 77, 0.002), 0], m.like(0, (0.06, 2)), "Sub"),
    "logistic1 sin1": in_float,
}
LACKING = {("hardswish1", "16x8")}


@pytest.mark.parametrize("kind", ["int8", "uint8", "16x8", "micro"])
@pytest.mark.parametrize("layers", FUNCTIONS)
def test_functions_of_one_value(tmp_path, layers, kind):
    runtime, type, _ = KINDS[kind]
    m = Tflite((1, 7, 5, 3), type=type)
    FUNCTIONS[layers](m)
    if (layers, kind) in LACKING:
        with pytest.raises(InputError, match=r"1 HARD_SWISH .*: LiteRT cannot run it"):
            run_both(m.save(tmp_path), tmp_path / "out")
        return
    ours, theirs = run_both(m.save(tmp_path), tmp_path / "out", runtime=runtime)
    assert list(ours) == layers.split()
    assert len(np.unique(theirs[-1][1])) > 50
    np.testing.assert_array_equal(ours[layers.split()[-1]], theirs[-1][1])


def test_a_function_in_float_is_reported(tmp_path):
    in_float(m := Tflite((1, 6)))
    result = import_model(m.save(tmp_path), tmp_path / "out", cases=4)
    assert [layer.float_difference for layer in result.layers] == [None, 0]


def test_keras_conv1d_and_its_pool_lie_along_different_axes(tmp_path):
    m = Tflite((1, 20, 3))
    y = m.conv(m.reshape(0, 1, 1, 20, 3), 4, (1, 5), padding="VALID")
    y = m.pool("MAX", m.reshape(m.reshape(y, 1, 16, 4), 1, 16, 1, 4), (3, 1), (2, 1), "SAME")
    y = m.conv(y, 5, (3, 1), (1, 1), dilation=(2, 1))
    m.mean(m.reshape(y, 1, 8, 5), (0.03, 0), axes=(1,))
    ours, theirs = run_both(m.save(tmp_path), tmp_path / "out")
    assert [y.shape[1:] for y in ours.values()] == [(4, 1, 16), (4, 1, 8), (5, 1, 8), (5, 1, 1)]
    np.testing.assert_array_equal(ours["pool2"], theirs[-1][1])


SEANET = ["add0", "conv4", "leaky_relu2", "pad2", "strided_slice0", "sub0", "transpose_conv2"]


@pytest.mark.parametrize("runtime", ["litert", "tflite-micro"])
@pytest.mark.parametrize("name", SEANET)
def test_the_seanet_operators_equal_their_golden_files(data, tmp_path, name, runtime):
    folder = data / "zoo" / "seanet"

    def read(part, shape):
        values = np.array((folder / f"{name}_{part}_int16.csv").read_text().split(","), int)
        return values.reshape(1, *shape[1:], shape[0]).transpose(0, 3, 1, 2)

    result = import_model(folder / f"{name}.tflite", tmp_path, cases=4, runtime=runtime)
    network = result.network
    inputs = enumerate(network.inputs, name.startswith("transpose_conv"))  # its first is a shape
    x = {key: read(f"input{n:d}", network.specs[key].shape) for n, key in inputs}
    (y,) = refmodel.run(network, x).values()
    assert result.exact
    np.testing.assert_array_equal(y, read("golden", y.shape[1:]))


def test_conversions_and_softmax_are_left_off(tmp_path):
    m = Tflite((1, 6), None, type="FLOAT32")
    logits = m.dense(m.op("QUANTIZE", [0], m.tensor((1, 6), 0.05, 3)), 4)
    scores = m.op("SOFTMAX", [logits], m.tensor((1, 4), 1 / 256, -128), "Softmax", beta=1.0)
    m.op("DEQUANTIZE", [scores], m.tensor((1, 4), type="FLOAT32"))
    result = import_model(m.save(tmp_path), tmp_path / "out")
    assert result.exact
    assert sorted(note.split()[4] for note in result.notes) == ["DEQUANTIZE", "QUANTIZE", "SOFTMAX"]
    first = result.network.inputs["input"]
    assert (first.scale, first.zero_point, first.overflow) == (
        float(np.float32(0.05)),
        3,
        "saturate",
    )


def test_keras_flatten_with_an_open_batch(tmp_path):
    m = Tflite((1, 3, 2, 2))
    shape = m.op("SHAPE", [0], m.tensor([4], type="INT32"), "Shape", outType=2)
    slices = [shape, *map(m.integers, ([0], [1], [1]))]
    batch = m.op(
        "STRIDED_SLICE", slices, m.tensor([], type="INT32"), "StridedSlice", shrinkAxisMask=1
    )
    flat = m.op("PACK", [batch, m.integers(12)], m.tensor([2], type="INT32"), "Pack", valuesCount=2)
    m.dense(m.op("RESHAPE", [0, flat], m.tensor([1, 12], *m.grid(0))), 5)
    result = import_model(m.save(tmp_path), tmp_path / "out")
    assert result.exact
    assert [layer.name for layer in result.layers] == ["fc1"]


def test_a_stray_axis_on_a_bias(tmp_path):
    sound, stray = Tflite((1, 5, 5, 3)), Tflite((1, 5, 5, 3))
    sound.conv(0, 3, depthwise=True)
    stray.conv(0, 3, depthwise=True, bias_axis=3)
    x = extremes_and_noise((3, 5, 5), 8)
    expected = in_litert(sound.save(tmp_path), x)[-1][1]
    network = import_model(stray.save(tmp_path), tmp_path / "out").network
    np.testing.assert_array_equal(refmodel.run(network, x)["conv1"], expected)


def test_all_unsupported_operators_are_named(tmp_path):
    m = Tflite((1, 6, 6, 2))
    y = m.op("L2_NORMALIZATION", [m.conv(0, 2)], m.tensor((1, 6, 6, 2), 0.1))
    y = m.pad(m.conv(y, 2, activation="TANH"), (0, 0), (-1, 0), (1, 1))
    m.mean(y, (0.1, 0), axes=(0,))
    with pytest.raises(InputError) as error:
        import_model(m.save(tmp_path), tmp_path / "out")
    for part in (
        "4 nodes",
        "1 L2_NORMALIZATION (operator 1)",
        "fused TANH",
        "it crops",
        "MEAN",
    ):
        assert part in str(error.value)
    assert not (tmp_path / "out").exists()


def test_a_difference_is_reported_where_it_arises(tmp_path, monkeypatch):
    def rounding_down(mac):
        return rules.in_fixed_point(mac) | {"rounding": "floor"}

    monkeypatch.setattr(reader, "LITERT", rules.LITERT._replace(dense=rounding_down))
    m = Tflite((1, 4, 4, 2))
    m.conv(m.reshape(m.dense(0, 20), 1, 1, 1, 20), 3, (1, 1))
    done = command("import", m.save(tmp_path), "--out", tmp_path / "out", "--json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["exact"]) == (1, False)
    assert [layer["largest_difference"] for layer in report["layers"]] == [1, 0]
    assert "FAILED: fc1" in done.stderr
    assert (tmp_path / "out" / "network.toml").exists()


def test_vectors_from_an_imported_model(tmp_path):
    m = Tflite((1, 6, 6, 4))
    m.dense(m.mean(residual(m), (0.02, -100)), 3)
    assert command("import", m.save(tmp_path), "--out", tmp_path / "net").exit_code == 0
    done = command(
        "gen-vectors",
        "--net",
        tmp_path / "net",
        "--cases",
        3,
        "--stimulus",
        "random",
        "--out",
        tmp_path / "set",
    )
    assert done.exit_code == 0
    assert "against onnxruntime: equal" in done.stdout
    for name in ("conv1.multiplier", "conv1.shift", "conv1.zero_point"):
        assert (tmp_path / "set" / f"{name}.hex").exists()


def test_refusals_of_the_whole_model(tmp_path, monkeypatch):
    m = Tflite((1, 4), None, type="FLOAT32")
    m.op("TANH", [0], m.tensor((1, 4), type="FLOAT32"))
    with pytest.raises(InputError, match=r"float32 .* full int8 quantisation"):
        import_model(m.save(tmp_path), tmp_path / "out")
    m = Tflite((1, 4))
    m.dense(0, 2)
    with pytest.raises(InputError, match=r"quantised already.*drop --weight-bits and --mean"):
        import_model(m.save(tmp_path), tmp_path / "out", weight_bits=4, mean=0.5)
    monkeypatch.setattr(importing, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[tflite\]"'):
        import_model(m.save(tmp_path), tmp_path / "out")
