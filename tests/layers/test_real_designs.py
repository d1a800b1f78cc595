"""What real designs do, each in a few lines of numpy, against the keys that say it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from strategies import build

import refmodel
from refmodel import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (50, 8, 1, 1))
W = RNG.integers(-128, 128, (3, 8))
PRODUCTS = X.reshape(50, 1, 8) * W
SUMS = PRODUCTS.sum(2)
GAMMA, BETA = np.array([5, -3, 7]), np.array([100, 0, -900])


def wrap(values, bits):
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def clip(values, bits):
    return values.clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def dense(**keys):
    return {"op": "dense", "units": 3, "weights": {"type": "s8", "raw": W.tolist()}} | keys


def computed(tmp_path, network, x):
    """From a set, so that onnxruntime and the literal model agree too, and its files read back."""
    np.save(tmp_path / "x.npy", x)
    options = refmodel.InputOptions(values="stored")
    vectors = refmodel.gen_vectors(
        network, tmp_path / "set", input=tmp_path / "x.npy", input_options=options
    )
    assert refmodel.verify(vectors).checks["onnxruntime"].verdict == "passed"
    return vectors.read(network.layers[-1].name)


def tree(values, bits):
    while values.shape[-1] > 1:
        values = clip(values[..., 0::2] + values[..., 1::2], bits)
    return values[..., 0]


def spilled(tiles, bits):
    total = tiles[..., 0]
    for n in range(1, tiles.shape[-1]):
        total = wrap(total, bits) + tiles[..., n]
    return total


def doubling_high_multiply(values, multiplier):
    product = values * multiplier
    return product + np.where(product < 0, 1 - 2**30, 2**30) >> 31


def leaky(values, negative):
    return np.where(values < 0, negative(values), values)


TILED = "depth,height,width,channel/2,channel%2"
CUT = {"type": "s16f-6", "rounding": "floor"}
DESIGNS = {
    "saturating pairs": (
        {"loop_order": TILED, "levels": [{"loops": "channel%2", "bits": 16, "cast_at": "end"}]},
        clip(PRODUCTS[..., 0::2] + PRODUCTS[..., 1::2], 16).sum(2),
    ),
    "saturating tree": (
        {
            "loop_order": "depth,channel",
            "levels": [{"loops": "channel", "adder": "tree", "bits": 15}],
        },
        tree(PRODUCTS, 15),
    ),
    "spill": (
        {"loop_order": TILED, "spill": {"loop": "channel/2", "bits": 14, "overflow": "wrap"}},
        spilled(PRODUCTS.reshape(50, 3, 4, 2).sum(3), 14),
    ),
    "narrow weight port": (
        {"weight_cast": {"type": "s6f-2", "rounding": "floor"}},
        (X.reshape(50, 1, 8) * (W >> 2)).sum(2),
    ),
    "inverted negative products": (
        {"product": {"type": "s16f-2", "rounding": {"add": 0, "add_negative": -1}}},
        np.where(PRODUCTS < 0, ~(-PRODUCTS >> 2), PRODUCTS >> 2).sum(2),
    ),
    "nudge and arithmetic shift": (
        {
            "output": {"type": "s16", "multiplier": 1518500250, "shift": 34, "scaling": "twice"}
            | {"first_rounding": {"add": 2**30, "add_negative": 1 - 2**30}}
        },
        doubling_high_multiply(SUMS, 1518500250) + 4 >> 3,
    ),
    "batch norm after the cut": (
        {
            "stages": [CUT, {"multiplier": GAMMA.tolist(), "offset": BETA.tolist()}],
            "output": {"type": "s12f-8"},
        },
        clip((SUMS >> 6) * GAMMA + BETA + 2 >> 2, 12),
    ),
    "scale after each product": (
        {"product": CUT | {"stages": [{"multiplier": GAMMA.tolist(), "offset": 1}]}},
        ((PRODUCTS >> 6) * GAMMA[:, None] + 1).sum(2),
    ),
    "leaky by shifts": (
        {"output": CUT, "activation": "leaky", "slope": {"shifts": [4, 5, 7]}},
        leaky(SUMS >> 6, lambda v: (v >> 4) + (v >> 5) + (v >> 7)),
    ),
    "prelu": (
        {"output": CUT, "activation": "leaky", "slope": {"multiplier": GAMMA.tolist(), "shift": 4}},
        leaky(SUMS >> 6, lambda v: v * GAMMA >> 4),
    ),
    "thresholds": (
        {
            "thresholds": {
                "type": "s20",
                "raw": [[-9000, 0, 9000]] * 2 + [[SUMS[0, 2].item()] * 3],
            },
            "output": {"type": "s2", "offset": -2},
        },
        (SUMS[..., None] >= [[-9000, 0, 9000]] * 2 + [[SUMS[0, 2]] * 3]).sum(2) - 2,
    ),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_a_dense_layer(tmp_path, name):
    keys, expected = DESIGNS[name]
    found = computed(tmp_path, build([8, 1, 1], "u8", dense(**keys)), X)
    assert found[:, :, 0, 0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("at", "operand"), [("after", wrap(X - 100, 8)), ("before", wrap(X, 8) - 100)]
)
def test_an_input_cast_on_either_side_of_the_zero_point(tmp_path, at, operand):
    layer = dense(input_cast={"type": "s8", "overflow": "wrap", "at": at})
    found = computed(tmp_path, build([8, 1, 1], "u8", layer, zero_point=100), X)
    assert found[:, :, 0, 0].tolist() == (operand.reshape(50, 8) @ W.T).tolist()


def test_an_xnor_layer(tmp_path):
    bits, weights = RNG.integers(0, 2, (9, 4, 5, 5)), RNG.integers(0, 2, (3, 4, 3, 3))
    conv = {"op": "conv", "filters": 3, "kernel": 3, "padding": 1, "output": {"type": "bipolar"}}
    conv["weights"] = {"type": "bipolar", "values": (2 * weights - 1).tolist()}
    sides = ((0, 0), (0, 0), (1, 1), (1, 1))
    windows = sliding_window_view(np.pad(bits, sides, constant_values=2), (3, 3), (2, 3))[:, None]
    same, other = (windows == w[None, :, :, None, None] for w in (weights, 1 - weights))
    expected = same.sum((2, 5, 6)) >= other.sum((2, 5, 6))
    assert np.array_equal(computed(tmp_path, build([4, 5, 5], "bipolar", conv), bits), expected)


def test_tables_in_offset_binary_and_with_interpolation(tmp_path):
    x, entries = np.arange(-128, 128).reshape(1, 1, 1, -1), RNG.integers(-999, 999, 257)
    lookup = {"op": "lookup", "address": "offset_binary"}
    lookup["table"] = {"type": "s12", "raw": entries[:256].tolist()}
    assert np.array_equal(computed(tmp_path, build([1, 1, 256], "s8", lookup), x), entries[x + 128])

    lookup = {"op": "lookup", "interpolate": {"bits": 4}}
    lookup["table"] = {"type": "s12", "raw": entries[:17].tolist()}
    below, above = entries[8 + (x >> 4)], entries[9 + (x >> 4)]
    expected = below + ((above - below) * (x & 15) + 8 >> 4)
    assert np.array_equal(computed(tmp_path, build([1, 1, 256], "s8", lookup), x), expected)


def test_crop_subtract_and_argmax(tmp_path):
    x = RNG.integers(-3, 3, (6, 4, 5, 6))
    network = build(
        [4, 5, 6],
        "s8",
        {"op": "crop", "margin": [1, 0, 0, 2]},
        {"op": "crop", "margin": [0, 2, 1, 0], "inputs": ["input"]},
        {"op": "subtract", "inputs": ["layer0", "layer1"]},
        {"op": "argmax"},
    )
    expected = (x[:, :, 1:, :-2] - x[:, :, :-1, 2:]).argmax(1, keepdims=True)
    assert np.array_equal(computed(tmp_path, network, x), expected)


def test_multipliers_shifts_and_zero_points_from_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("q.h").write_text(
        "const int32_t mult[3] = {1518500250, 1200000001, 2000000000};\n"
        "const int8_t shift[3] = {-9, -8, -10};\n"
    )
    Path("zeros.hex").write_text("64\nfb\n")
    output = {"type": "s8", "zero_point": {"file": "zeros.hex", "skip": 1}}
    output["multiplier"] = {"type": "s32f31", "file": "q.h", "array": "mult", "real": False}
    output["shift"] = {"file": "q.h", "array": "shift", "left": True}
    network = build(
        [8, 1, 1], "u8", dense(output=output), zero_point={"file": "zeros.hex", "skip": 0}
    )
    places = 31 + np.array([9, 8, 10])
    scaled = (X.reshape(50, 8) - 100) @ W.T * [1518500250, 1200000001, 2000000000]
    expected = clip((scaled + (1 << places - 1) >> places) - 5, 8)
    assert computed(tmp_path, network, X)[:, :, 0, 0].tolist() == expected.tolist()
    assert {path.name for path in network.files} == {"q.h", "zeros.hex"}


def test_the_manual_s_recipe_gives_hls4ml_s_c_simulation(tmp_path):
    kept, manual = Path(__file__).parent / "hls4ml", Path(__file__).parents[2] / "docs"
    recipe = re.search(
        r"# hls4ml.toml.*?(?=```)", (manual / "rtl-recipes.md").read_text(), re.DOTALL
    )
    shutil.copytree(kept, tmp_path / "design")
    (tmp_path / "design/network.toml").write_text(recipe[0])
    x = np.load(kept / "input.npy").transpose(0, 3, 1, 2)
    found = computed(tmp_path, refmodel.load(tmp_path / "design"), x)
    assert found[:, :, 0, 0].tolist() == np.load(kept / "output.npy").tolist()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"levels": [{"loops": "channel", "bits": 9}]}, "levels.1: .*not the innermost"),
        ({"levels": [{"loops": "i,j", "adder": "ripple"}]}, "levels.1.adder"),
        ({"spill": {"loop": "depth", "bits": 9}}, "spill: .*channel, i, j"),
        ({"spill": {"loop": "channel", "type": "s9f3"}}, "finer than the accumulator"),
        ({"activation": "leaky"}, "slope"),
        ({"stages": [{"zero_point": 3}]}, "stages.1 has a zero_point"),
        ({"thresholds": {"type": "s8"}}, "thresholds.count is missing"),
        ({"accumulator": {"type": "bipolar"}}, "maps and weights only"),
        ({"output": {"rounding": {"ad": 1}}}, "Did you mean 'add'"),
        ({"output": {"multiplier": {"fil": "x"}}}, "Did you mean 'file'"),
        ({"output": {"multiplier": "x"}}, "output.multiplier"),
        ({"per_case": ["bias"]}, "no bias"),
    ],
)
def test_keys_that_make_no_sense_are_named(keys, words):
    with pytest.raises(InputError, match=words):
        build([8, 1, 1], "u8", dense(**keys))
