"""Layouts and lanes for each file, and noise in what they leave empty."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import refmodel
from refmodel import memory

NETWORK = """
input = { shape = [5, 3, 3], type = "s8", zero_point = -3 }

[[layer]]
name = "conv1"
op = "conv"
filters = 3
kernel = 2
weights = { type = "s8" }
bias = { type = "s16" }
output = { type = "s8", multiplier = [3, 5, 7], shift = 11 }
"""
PLAIN = "gen-vectors --net net.toml --stimulus random --cases 3"
TILED = (
    f"{PLAIN} --lanes 4 --lanes bias=1 --lanes conv1.multiplier=2 --lane-order input=high "
    "--layout input=height,width,channel/4,channel%4 --layout channel/4,height,width,channel%4 "
    "--layout weights=depth/4,channel/4,i,j,depth%4,channel%4"
)


@pytest.fixture(autouse=True)
def network(cli):
    Path("net.toml").write_text(NETWORK)


def lanes_of(path, lanes=1, order="little"):
    """A hex file as rows of unsigned lanes, read with nothing of refmodel's."""
    rows = []
    for line in Path(path).read_text().split():
        size = len(line) // lanes
        row = [int(line[at : at + size], 16) for at in range(0, len(line), size)]
        rows.append(row[::-1] if order == "little" else row)
    return np.array(rows)


def untiled(folder):
    """The input and the weights of a TILED set, with their axes padded to whole tiles."""
    x = lanes_of(f"{folder}/input.hex", 4, "big").reshape(3, 3, 3, 8).transpose(0, 3, 1, 2)
    weights = lanes_of(f"{folder}/conv1.weights.hex", 4).reshape(2, 2, 2, 4, 4)
    return x, weights.transpose(3, 0, 4, 1, 2).reshape(4, 8, 2, 2)


def test_each_file_has_its_own_layout_lanes_and_lane_order(cli):
    cli(f"{PLAIN} --out plain")
    cli(f"{TILED} --out set")
    x, weights = untiled("set")
    assert np.array_equal(x[:, :5].ravel(), lanes_of("plain/input.hex").ravel())
    assert np.array_equal(weights[:3, :5].ravel(), lanes_of("plain/conv1.weights.hex").ravel())
    assert not (x[:, 5:].any() or weights[3:].any() or weights[:, 5:].any())
    y = lanes_of("set/conv1.output.hex", 4).reshape(3, 2, 2, 4).transpose(0, 3, 1, 2)
    assert np.array_equal(y[:, :3].ravel(), lanes_of("plain/conv1.output.hex").ravel())
    assert Path("set/conv1.bias.hex").read_text() == Path("plain/conv1.bias.hex").read_text()
    assert lanes_of("set/conv1.multiplier.hex", 2).tolist() == [[3, 5], [7, 0]]
    assert lanes_of("set/conv1.shift.hex", 4).tolist() == [[11, 11, 11, 0]]
    cli("verify set")


@pytest.mark.parametrize(
    "lanes",
    [
        {"conv1": 2, "conv1.*": 3, "input": 1},
        ["conv1.output=2", "*=3", "input=1"],
        [3, "output=5", "*.output=2", "input = 1", "table=9"],
    ],
)
def test_a_file_s_own_name_wins_and_then_the_last_pattern(lanes):
    network = refmodel.load("net.toml")
    storages = refmodel.gen_vectors(network, "set", stimulus="random", lanes=lanes).storages
    found = [storages[name].lanes for name in ("input", "conv1.output", "conv1.bias")]
    assert found == [1, 2, 3]


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--lanes conv1.bais=1", "Did you mean 'conv1.bias'"),
        ("--layout conv2=hwc", "unknown file 'conv2'"),
        ("--layout =hwc", "unknown file"),
        ("--lanes input=0", "1 or more"),
        ("--lanes four", "1 or more"),
        ("--lane-order bias=up", "conv1.bias: unknown lane order"),
        ("--layout bias=hwc", "conv1.bias: order 'hwc'"),
        ("--weight-layout conv1=ohwi", "--layout LAYER.weights=ORDER"),
    ],
)
def test_a_mistaken_option_is_refused(cli, option, words):
    assert words in cli(f"{PLAIN} --out set {option}", status=2).stderr
    assert not Path("set").exists()


def test_each_input_file_is_read_as_the_set_stores_that_input(cli):
    Path("add.toml").write_text(
        'input = { shape = [2, 1, 2], type = "u8" }\ninput2 = { shape = [2, 1, 2], type = "u8" }\n'
        'layer = [{ name = "sum", op = "add", inputs = ["input", "input2"] }]'
    )
    Path("a.hex").write_text("01\n02\n03\n04\n")
    Path("b.hex").write_text("3010\n4020\n")
    cli(
        "gen-vectors --net add.toml --input a.hex --input b.hex --layout input2=hwc "
        "--lanes input2=2 --out set"
    )
    assert refmodel.VectorSet("set").read("sum").ravel().tolist() == [0x11, 0x22, 0x33, 0x44]


def test_noise_fills_all_that_is_empty_in_what_the_design_reads_and_nothing_else(cli):
    cli(f"{TILED} --out zero")
    for folder, seed in (("noise", 0), ("again", 0), ("other", 1)):
        cli(f"{TILED} --out {folder} --fill noise --seed {seed}")
    (x, weights), (clean_x, clean_weights) = untiled("noise"), untiled("zero")
    assert np.array_equal(x[:, :5], clean_x[:, :5])
    assert np.array_equal(weights[:3, :5], clean_weights[:3, :5])
    for empty in (x[:, 5:], weights[3:], weights[:, 5:]):
        assert empty.all()
        assert len(np.unique(empty)) > empty.size // 2
    assert lanes_of("noise/conv1.multiplier.hex", 2)[1, 1] != 0
    assert Path("noise/conv1.output.hex").read_text() == Path("zero/conv1.output.hex").read_text()
    assert np.array_equal(untiled("again")[0], x)
    assert not np.array_equal(untiled("other")[0][:, 5:], x[:, 5:])
    for fill in ("zero", "noise"):
        assert json.loads(Path(fill, "manifest.json").read_text())["fill"] == fill


@pytest.mark.parametrize("type", ["u1", "s1", "u64", "s64"])
def test_noise_is_never_zero_in_the_narrowest_and_widest_types(cli, type):
    Path("net.toml").write_text(
        f'input = {{ shape = [1, 1, 1], type = "{type}" }}\n'
        'layer = [{ name = "flat", op = "flatten" }]'
    )
    cli(f"{PLAIN} --out set --layout input=width%50 --fill noise --format bin --no-check")
    words = np.array([int(word, 2) > 0 for word in Path("set/input.bin").read_text().split()])
    assert words.reshape(3, 50)[:, 1:].all()


@pytest.mark.parametrize("format", memory.WRITABLE)
def test_a_noisy_set_holds_the_same_values_in_every_format(cli, format):
    cli(f"{PLAIN} --out plain")
    cli(f"{TILED} --out set --fill noise --format {format}")
    cli("verify set")
    plain, noisy = refmodel.VectorSet("plain"), refmodel.VectorSet("set")
    for name in ("input", "conv1"):
        assert np.array_equal(noisy.read(name), plain.read(name))
    shutil.copy(Path("set", noisy.files["conv1.output"]), ".")
    cli("compare set", noisy.files["conv1.output"])


def test_noisy_shards_join_and_share_their_weights(cli):
    cli(f"{TILED} --fill noise --out whole")
    cli(f"{TILED} --fill noise --out a --cases 1")
    cli(f"{TILED} --fill noise --out b --cases 2 --first-case 1")
    a, b, whole = (Path(folder, "input.hex").read_bytes() for folder in ("a", "b", "whole"))
    assert a + b == whole
    assert len({Path(f, "conv1.weights.hex").read_bytes() for f in ("a", "b", "whole")}) == 1


@pytest.mark.parametrize("format", ["coe", "real", "raw"])
def test_a_testbench_s_hex_copies_keep_the_noise(cli, format):
    cli(f"{TILED} --fill noise --out hex")
    cli(f"{TILED} --fill noise --out set --format {format}")
    bench = refmodel.write_testbench("set", "sv", "tb")
    for name in ("input.hex", "conv1.weights.hex"):
        assert Path("tb", name).read_bytes() == Path("hex", name).read_bytes()
    assert not bench.no_example
