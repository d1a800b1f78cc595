"""TFLite models against LiteRT's reference kernels, run on the file as it is."""

import json
from fractions import Fraction
from math import floor, frexp

import numpy as np
import pytest
from import_helpers import Tflite, command, extremes_and_noise, in_litert

import refmodel
from refmodel import InputError
from refmodel.importers import import_model, importing, tflite_rules


def run_both(path, out, cases=40):
    result = import_model(path, out, cases=8)
    assert result.exact
    x = extremes_and_noise(result.network.specs["input"].shape, cases)
    return refmodel.run(result.network, x), in_litert(path, x)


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
    "mean on one scale": (lambda m: m.mean(0, m.grid(0), keep=True), "pool1"),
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
}


@pytest.mark.parametrize(("build", "layers"), MODELS.values(), ids=MODELS)
def test_small_models(tmp_path, build, layers):
    m = Tflite((1, 9, 10, 4))
    build(m)
    ours, theirs = run_both(m.save(tmp_path), tmp_path / "out")
    assert list(ours) == layers.split()
    assert len(np.unique(theirs[-1][1])) > 8
    np.testing.assert_array_equal(ours[layers.split()[-1]], theirs[-1][1])


def test_a_flat_input_takes_the_shape_of_its_first_map(tmp_path):
    m = Tflite((1, 60))
    m.conv(m.reshape(0, 1, 5, 4, 3), 2)
    ours, theirs = run_both(m.save(tmp_path), tmp_path / "out")
    np.testing.assert_array_equal(ours["conv1"], theirs[-1][1])


def knife_edges(layer, per_channel):
    """Sums so near to ties that the last bit of a float32 factor decides how they round."""
    m, scale = Tflite((1, 1, 1, 1), scale=0.0371), 1.234567e-6
    ties = (np.arange(-120, 120, 7) + 0.5) / (0.0371 * scale / 0.06)
    bias = (ties[:, None] + np.arange(-12, 13)).ravel().astype(np.int64)
    keys = {
        "scales": [scale] * len(bias) if per_channel else scale,
        "bias": bias,
        "grid": (0.06, 0),
    }
    getattr(m, layer)(0, len(bias), **keys)
    return m, bias


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("layer", ["conv", "dense"])
def test_sums_next_to_ties(tmp_path, layer, per_channel):
    ours, theirs = run_both(knife_edges(layer, per_channel)[0].save(tmp_path), tmp_path / "out", 2)
    np.testing.assert_array_equal(*ours.values(), theirs[-1][1])


def test_micro_rounds_dense_layers_twice_and_says_they_are_unchecked(tmp_path):
    m, bias = knife_edges("dense", per_channel=False)
    path = m.save(tmp_path)
    done = command("import", path, "--runtime", "tflite-micro", "--out", tmp_path / "out")
    assert done.exit_code == 0
    assert "NOT checked: fc1" in done.stdout
    assert "equal" not in done.stdout

    product = float(np.float32(0.0371) * np.float32(1.234567e-6))
    mantissa, exponent = frexp(product / float(np.float32(0.06)))
    highs = [(int(n) * round(mantissa * 2**31) + 2**30) >> 31 for n in bias]
    expected = [np.sign(h) * floor(Fraction(abs(h), 2**-exponent) + Fraction(1, 2)) for h in highs]
    x = np.zeros((1, 1, 1, 1), np.int8)
    assert refmodel.run(refmodel.load(tmp_path / "out"), x)["fc1"].ravel().tolist() == expected
    assert in_litert(path, x)[-1][1].ravel().tolist() != expected


def test_micro_still_compares_the_other_layers(tmp_path):
    m = Tflite((1, 4, 4, 2))
    m.dense(m.conv(0, 3), 5)
    result = import_model(m.save(tmp_path), tmp_path / "out", runtime="tflite-micro")
    assert [(r.compared, r.differing) for r in result.layers] == [(32 * 48, 0), (0, None)]
    assert not result.exact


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
    y = m.op("HARD_SWISH", [m.conv(0, 2)], m.tensor((1, 6, 6, 2), 0.1))
    y = m.pad(m.conv(y, 2, activation="TANH"), (0, 0), (0, 0), (1, 1))
    m.mean(y, (0.1, 0), axes=(3,))
    with pytest.raises(InputError) as error:
        import_model(m.save(tmp_path), tmp_path / "out")
    for part in ("4 nodes", "HARD_SWISH (operator 1)", "fused TANH", "the channels", "MEAN"):
        assert part in str(error.value)
    assert not (tmp_path / "out").exists()


def test_a_difference_is_reported_where_it_arises(tmp_path, monkeypatch):
    def rounding_down(*scales):
        return tflite_rules.convolution(*scales) | {"rounding": "floor"}

    monkeypatch.setitem(tflite_rules.DENSE, "litert", rounding_down)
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
