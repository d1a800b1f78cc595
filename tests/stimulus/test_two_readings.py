"""Inputs that can be read in two ways are refused, and the option for each reading works."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import refmodel

DIGITS = np.random.default_rng(0).integers(0, 256, (40, 28, 28)).astype(np.uint8)
RGB = np.random.default_rng(1).integers(0, 256, (32, 32, 3)).astype(np.uint8)
PIXELS = [0, 100, 217, 255]
INT8 = """[input]
shape = [1, 1, 4]
type = "s8"
zero_point = -128
[[layer]]
name = "fc"
op = "dense"
units = 2
weights = { type = "s8" }
"""


def resized(pictures):
    bilinear = Image.Resampling.BILINEAR
    return np.array([[np.asarray(Image.fromarray(p).resize((32, 32), bilinear))] for p in pictures])


def inputs(cli, arguments, net="lenet5 --layer conv1"):
    cli(f"gen-vectors --net {net} --out set --no-check --input {arguments}")
    return refmodel.VectorSet("set").read("input")


def refusal(cli, arguments, net="lenet5 --layer conv1"):
    return cli(f"gen-vectors --net {net} --out set --input {arguments}", status=2).stderr


@pytest.mark.parametrize(
    ("array", "meant"),
    [
        (DIGITS.reshape(40, 784), "n,h=28,w=28"),
        (DIGITS.reshape(40, 784).T, "h=28,w=28,n"),
        (DIGITS.transpose(1, 2, 0), "hwn"),
        (DIGITS.transpose(1, 2, 0)[:, :, None], "hwcn"),
        (RGB, "hwc"),
    ],
    ids=["flat", "columns", "cases last", "matlab", "rgb"],
)
def test_axes(cli, array, meant):
    np.save("a.npy", array)
    offers = dict(re.findall(r"--input-axes (\S+) for (one|\d+)", refusal(cli, "a.npy")))
    for axes, count in offers.items():
        assert len(inputs(cli, f"a.npy --input-axes {axes}")) == int(count.replace("one", "1"))
    assert meant in offers
    expected = [[np.asarray(Image.fromarray(RGB).convert("L"))]]
    if array is not RGB:
        expected = resized(DIGITS)
    assert np.array_equal(inputs(cli, f"a.npy --input-axes {meant}"), expected)
    if array is not RGB:
        found = inputs(cli, f"a.npy --input-axes {meant} --first-case 3 --cases 2")
        assert np.array_equal(found, expected[3:5])


@pytest.mark.parametrize("array", [DIGITS, DIGITS[:28], DIGITS[:3, None], DIGITS[..., None]])
def test_usual_axes_need_no_option(cli, array):
    np.save("a.npy", array)
    assert np.array_equal(inputs(cli, "a.npy"), resized(DIGITS[: len(array)]))
    np.save("a.npy", array[0])
    assert np.array_equal(inputs(cli, "a.npy"), resized(DIGITS[:1]))


@pytest.mark.parametrize("axes", ["nhh", "nxy", "nh", "n,h=28,w=27", "nch", "h=28,n,w=28"])
def test_wrong_axes(cli, axes):
    np.save("a.npy", DIGITS)
    assert "--input-axes" in refusal(cli, f"a.npy --input-axes {axes}")


@pytest.mark.parametrize("name", ["a.dec", "a.coe", "a.mif", "bytes.npy", "wide.npy"])
def test_pixels_do_not_wrap_into_a_signed_input(cli, name):
    Path("n.toml").write_text(INT8)
    Path("a.dec").write_text("0 100 217 255\n")
    Path("a.coe").write_text("radix=10; coefdata=0,100,217,255;\n")
    Path("a.mif").write_text("DEPTH=4;WIDTH=8;DATA_RADIX=UNS;CONTENT BEGIN 1:100 217 255;END;\n")
    np.save("bytes.npy", np.array(PIXELS, np.uint8))
    np.save("wide.npy", PIXELS)
    assert re.search("values pixels.*values masked", refusal(cli, name, "n.toml"))
    pixels = inputs(cli, f"{name} --input-values pixels", "n.toml")
    assert pixels.ravel().tolist() == [-128, -28, 89, 127]
    masked = inputs(cli, f"{name} --input-values masked", "n.toml")
    assert masked.ravel().tolist() == [0, 100, -39, -1]
    net = "n.toml --set input.zero_point=0"
    assert "--set input.type=u8" in refusal(cli, name, net)
    assert inputs(cli, name, f"{net} --set input.type=u8").ravel().tolist() == PIXELS


def test_dark_pixels_are_not_taken_for_stored_values(cli):
    Path("n.toml").write_text(INT8)
    np.save("a.npy", np.array([0, 1, 2, 100], np.uint8))
    assert "--input-values pixels" in refusal(cli, "a.npy", "n.toml")


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.5, 0.5), (0.1307, 0.3081)])
def test_normalised_floats(cli, mean, std):
    np.save("a.npy", ((DIGITS / 255 - mean) / std).astype(np.float32))
    assert re.search("values normalised.*values real", refusal(cli, "a.npy"))
    options = f"--input-values normalised --input-mean {mean} --input-std {std}"
    assert np.array_equal(inputs(cli, f"a.npy {options}"), resized(DIGITS))
    if mean:
        assert "give the --input-mean" in refusal(cli, "a.npy --input-values normalised")


def test_floats_are_judged_by_the_whole_file(cli, monkeypatch):
    monkeypatch.setattr("refmodel.stimulus.meaning._SAMPLE_VALUES", 1)
    x = np.full((2, 32, 32), 0.75)
    np.save("dark.npy", x)
    assert (inputs(cli, "dark.npy --input-values real") == 1).all()
    x[1] = 200.25
    np.save("a.npy", x)
    assert inputs(cli, "a.npy")[:, 0, 0, 0].tolist() == [1, 200]


def test_float_pixels_do_not_saturate_an_input_of_0_to_1(cli):
    Path("n.toml").write_text(INT8.replace("-128", '-128\nscale = 0.0039\noverflow = "saturate"'))
    np.save("a.npy", np.array(PIXELS, float))
    assert re.search("values pixels.*values real", refusal(cli, "a.npy", "n.toml"))
    for values, expected in ("pixels", [-128, -28, 89, 127]), ("real", [-128, 127, 127, 127]):
        assert inputs(cli, f"a.npy --input-values {values}", "n.toml").ravel().tolist() == expected


def test_evaluate_gives_the_same_for_normalised_digits(cli):
    x = resized(DIGITS)
    np.save("labels.npy", refmodel.run(refmodel.load("lenet5"), x)["fc3"].reshape(40, -1).argmax(1))
    np.save("a.npy", (x / 255 - 0.1307) / 0.3081)
    line = "evaluate --input a.npy --labels labels.npy"
    assert "--input-values normalised" in cli(line, status=2).stderr
    options = "--input-values normalised --input-mean 0.1307 --input-std 0.3081"
    assert "40 of 40 right" in cli(f"{line} {options}").stdout


def test_calibration_data(cli, data):
    small = DIGITS[:, ::2, ::2]
    np.save("flat.npy", small.reshape(40, 196))
    np.save("usual.npy", small)
    model = data / "models/mnist.onnx"
    refused = cli("import --calibrate flat.npy --out a", model, status=2)
    assert "--input-axes n,h=14,w=14" in refused.stderr
    cli("import --calibrate flat.npy --input-axes n,h=14,w=14 --out a", model)
    cli("import --calibrate usual.npy --out b", model)
    assert Path("a/network.toml").read_text() == Path("b/network.toml").read_text()
