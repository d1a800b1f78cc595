"""--from and --to, the refusal that advises them, and several inputs and outputs."""

import json
import shlex

import numpy as np
import pytest
from import_helpers import Onnx, Tflite, command, extremes_and_noise, in_litert

import refmodel
from refmodel import InputError
from refmodel.export.onnx import session
from refmodel.importers import import_model

ZERO = np.uint8(128)


def rounded(m, x):
    return m.DequantizeLinear(m.QuantizeLinear(x, 0.125, ZERO), 0.125, ZERO)


def conv(m, x):
    """On powers of two, so that onnxruntime's float operators are an oracle."""
    weights = m.DequantizeLinear(m.rng.integers(-9, 10, (3, 3, 1, 1)).astype(np.int8), 2.0**-4)
    return rounded(m, m.Conv(x, weights))


def in_session(path, **inputs):
    """Each output by name, as stored integers."""
    runtime = session(str(path))
    found = runtime.run(None, {name: (np.float32(x) - 128) / 8 for name, x in inputs.items()})
    return {port.name: y * 8 + 128 for port, y in zip(runtime.get_outputs(), found, strict=True)}


def advice(done, side):
    (line,) = (line for line in done.stderr.splitlines() if f"part {side} them" in line)
    return shlex.split(line.partition("with: ")[2])


def test_the_middle_of_a_quantised_model(tmp_path):
    """Its Reshape takes the sizes of the model's input, which is cut off."""
    m = Onnx(("n", 3, 4, 4))
    start = conv(m, rounded(m, m.LRN("x", size=3)))
    end = conv(m, m.Reshape(conv(m, start), m.Shape("x")))
    m.Hardmax(end)
    result = import_model(m.save(tmp_path), tmp_path / "out", from_=start, to=end, cases=4)
    assert (result.exact, len(result.layers)) == (True, 2)
    theirs = in_session(m.save(tmp_path, start, end), x=extremes_and_noise((3, 4, 4), 20, np.uint8))
    ours = refmodel.run(result.network, theirs[start].astype(int))
    np.testing.assert_array_equal(ours["conv2"], theirs[end])


def test_a_head_that_onnxruntime_cannot_run(tmp_path):
    m = Onnx()
    m.Relu(m.conv(m.Demosaic("x", domain="vendor"), 2, 3))
    np.save(tmp_path / "x.npy", np.ones((2, 3, 5, 5), np.uint8))
    words = ("import", m.save(tmp_path), "--out", tmp_path / "o", "--calibrate", tmp_path / "x.npy")
    assert "--input-shape" in command(*words, "--from", "demosaic_0").stderr
    assert command(*words, "--from", "demosaic_0", "--input-shape", "3,5,5").exit_code == 0
    assert refmodel.load(tmp_path / "o").specs["conv1"].shape == (2, 3, 3)


def test_several_inputs_and_outputs_of_a_quantised_model(tmp_path):
    m = Onnx(("n", 3, 4, 4))
    m.inputs["other"] = m.shape
    side = conv(m, rounded(m, "other"))
    total = rounded(m, m.Add(conv(m, rounded(m, "x")), side))
    last = m.Transpose(side, perm=[0, 2, 3, 1])
    result = import_model(path := m.save(tmp_path, total, last), tmp_path / "out", cases=6)
    assert result.inputs == {"x": "input", "other": "input2"}
    assert result.outputs == {total: "add1", last: "conv1"}
    assert (result.exact, result.as_deployed.differing) == (True, 0)
    a, b = np.split(extremes_and_noise((3, 4, 4), 20, np.uint8), 2)
    ours, theirs = (
        refmodel.run(result.network, {"input": a, "input2": b}),
        in_session(path, x=a, other=b),
    )
    np.testing.assert_array_equal(ours["add1"], theirs[total])
    np.testing.assert_array_equal(ours["conv1"].transpose(0, 2, 3, 1), theirs[last])
    assert list(import_model(path, tmp_path / "side", to=side, cases=4).inputs) == ["other"]


def test_each_input_of_a_float_model_has_its_own_data(tmp_path):
    m = Onnx()
    m.inputs["depth"] = ("n", 1, 8, 8)
    m.Add(m.conv("x", 2, 3), m.conv("depth", 2, 1))
    rng = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", rng.integers(0, 256, (5, 3, 8, 8), np.uint8))
    np.save(tmp_path / "d.npy", rng.normal(size=(4, 1, 8, 8)))
    words = ("import", m.save(tmp_path), "--out", tmp_path / "o", "--calibrate", tmp_path / "x.npy")
    assert "add --calibrate input2=FILE" in command(*words).stderr
    words += ("--calibrate", f"input2={tmp_path / 'd.npy'}")
    assert "input2 has only 4 cases" in command(*words).stderr
    report = json.loads(command(*words, "--cases", 4, "--json").stdout)
    assert min(layer["snr_db"] for layer in report["layers"]) > 30
    assert [x.type.signed for x in refmodel.load(tmp_path / "o").inputs.values()] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "relu_2"}, "--to 'relu_2': the model has no such tensor; did you mean 'relu_1'"),
        ({"to": "c0"}, "ignores the input"),
        ({"to": "x"}, "no layer"),
        ({"from_": "conv_2"}, "does not cut the model in two.*add --from relu_1$"),
        ({"from_": "conv_2", "to": "relu_1"}, "--from 'conv_2' leads to no output"),
    ],
)
def test_bad_cuts(tmp_path, options, message):
    m = Onnx()
    y = m.Relu(m.conv("x", 3, 3))
    m.Add(m.conv(y, 3, 3, 1), y)
    with pytest.raises(InputError, match=message):
        import_model(m.save(tmp_path), tmp_path / "out", **options)


def test_a_refusal_counts_by_operator_and_its_advice_works(tmp_path):
    m = Onnx((1, 3, 4, 4))
    x = rounded(m, "x")
    y = m.Mean(conv(m, x), m.Sigmoid(conv(m, conv(m, x))))
    for _ in range(30):
        y = m.Hardmax(y)
    for op in ("Tan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "LpNormalization"):
        y = getattr(m, op)(y)
    for op in ("ReduceMin", "ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceLogSum"):
        y = getattr(m, op)(y)
    words = ("import", m.save(tmp_path), "--out", tmp_path / "out", "--cases", 4)
    done = command(*words)
    assert (done.exit_code, len(done.stderr.splitlines()) < 20) == (2, True)
    for part in ("46 nodes", "30 Hardmax", "1 Mean", "1 Tan", "1 ReduceLogSum"):
        assert part in done.stderr
    report = json.loads(command(*words, *advice(done, "before"), "--json").stdout)
    assert (report["exact"], sorted(report["outputs"].values())) == (True, ["conv1", "conv3"])


def test_a_float_head_is_advised_away(tmp_path):
    m = Onnx((1, 3, 4, 4))
    conv(m, conv(m, rounded(m, m.Div(m.Sub("x", m.random(3, 1, 1)), 0.2))))
    words = ("import", m.save(tmp_path), "--out", tmp_path / "out", "--cases", 4)
    assert "2 layers" in command(*words, *advice(command(*words), "after")).stdout


def tflite_with_a_tail():
    m = Tflite((1, 6, 6, 2))
    first = m.conv(0, 2)
    branches = m.conv(first, 2), m.conv(m.conv(first, 3), 2, grid=(0.06, 5))
    y = m.op("MAXIMUM", branches, m.tensor((1, 6, 6, 2), 0.06, 5))
    m.op("L2_NORMALIZATION", [y], m.tensor((1, 6, 6, 2), 1 / 128, 0), "L2Norm")
    m.tensors[first].name, m.tensors[branches[0]].name = "stem", "left;it's"
    return m


def test_a_tflite_refusal_gives_advice_that_works(tmp_path):
    path = tflite_with_a_tail().save(tmp_path)
    words = ("import", path, "--out", tmp_path / "out", "--cases", 4)
    cut = advice(command(*words), "before")
    assert cut == ["--to", "left;it's", "--to", "10"]
    assert command(*words, *cut, "--from", "stem").exit_code == 0
    theirs = [y for _, y in in_litert(path, extremes_and_noise((2, 6, 6), 12))]
    ours = refmodel.run(refmodel.load(tmp_path / "out"), theirs[0])
    np.testing.assert_array_equal(ours["conv1"], theirs[1])
    np.testing.assert_array_equal(ours["conv3"], theirs[3])


def test_a_tflite_cut_at_floats_moves_to_their_integers(tmp_path):
    m = Tflite((1, 6), None, type="FLOAT32")
    start = m.op("L2_NORMALIZATION", [0], m.tensor((1, 6), type="FLOAT32"), "L2Norm")
    y = m.dense(m.op("QUANTIZE", [start], m.tensor((1, 6), 0.05, 3)), 4)
    end = m.op("DEQUANTIZE", [y], m.tensor((1, 4), type="FLOAT32"))
    m.op("EXP", [end], m.tensor((1, 4), type="FLOAT32"))
    result = import_model(m.save(tmp_path), tmp_path / "o", from_=str(start), to=str(end), cases=4)
    assert (result.exact, result.inputs, result.outputs) == (True, {"2": "input"}, {str(y): "fc1"})


def test_int64_biases_draw_no_warning(tmp_path, capfd):
    m = Tflite((1, 4, 4, 1), type="INT16")
    m.conv(m.conv(m.conv(m.conv(0, 1), 3), 2), 5)
    assert import_model(m.save(tmp_path), tmp_path / "out", cases=4).exact
    assert capfd.readouterr().err == ""


def test_tflite_cuts_that_leave_two_inputs(tmp_path):
    m = Tflite((1, 6, 6, 2))
    a, b = m.conv(0, 2), m.conv(0, 2, grid=(0.03, -20))
    m.add(b, a)
    path = m.save(tmp_path)
    with pytest.raises(InputError, match=r"add --from 0$"):
        import_model(path, tmp_path / "out", from_=str(a))
    result = import_model(path, tmp_path / "out", from_=[str(b), str(a)], cases=4)
    theirs = [y for _, y in in_litert(path, extremes_and_noise((2, 6, 6), 12))]
    ours = refmodel.run(result.network, {"input": theirs[0], "input2": theirs[1]})
    np.testing.assert_array_equal(ours["add1"], theirs[2])


@pytest.mark.parametrize(
    "model",
    [
        "onnx/chain17.qdq.onnx",
        "onnx/conv1d.qop.onnx",
        "onnx/mobilenetv2.qdq.onnx",
        "tflite/mobilenet_v1_0.25_128_quant.tflite",
        "tflite/model_mobilenetv2_160_035.tflite",
    ],
)
def test_whole_models_of_the_zoo(data, tmp_path, model):
    assert import_model(data / "zoo" / model, tmp_path, cases=4).exact
