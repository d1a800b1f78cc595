"""The options, the report and the refusals of an import in float."""

import json

import numpy as np
import pytest
from float_helpers import PIXELS, REALS, imported
from import_helpers import Onnx, command

from refmodel import InputError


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
