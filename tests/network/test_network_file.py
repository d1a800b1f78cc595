"""The network file and `--set`."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from damage import JUNK, edited, with_one_change
from hypothesis import given
from hypothesis import strategies as st
from strategies import lively_inputs, networks

import refmodel
from refmodel import InputError
from refmodel.layers import OPS
from refmodel.layers.tensors import Origin
from refmodel.network import Network, save

EDGE = """\
[input]
shape = [1, 4, 4]   # channel, height, width
type = "u8"

[[layer]]
name = "conv1"
op = "conv"
filters = 2
kernel = 2
weights = { type = "s8f7", raw = [1, 2, 3, 4, -5, -6, -7, -8] }
bias = { type = "s16f7", raw = [3, -9] }
output = { type = "s12f7", rounding = "floor" }
"""
RAW = "raw = [1, 2, 3, 4, -5, -6, -7, -8]"
WEIGHTS = np.array([1, 2, 3, 4, -5, -6, -7, -8]).reshape(2, 1, 2, 2)


@pytest.fixture
def load(tmp_path):
    def load(text, *settings):
        (tmp_path / "edge.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return refmodel.load(tmp_path / "edge.toml", settings)

    return load


@pytest.mark.parametrize(
    "text",
    [
        EDGE,
        "\ufeff" + EDGE.replace("\n", "\r\n"),
        EDGE.replace('"conv"', '"Conv"').replace('"floor"', '"FLOOR"').replace('"u8"', '"uint8"'),
        EDGE.replace(RAW, "raw = [[[1, 2], [3, 4]], [[-5, -6], [-7, -8]]]"),
        EDGE.replace(RAW, 'layout = "hwio", raw = [1, -5, 2, -6, 3, -7, 4, -8]'),
        EDGE.replace(RAW, f"values = {[n / 128 + 0.001 for n in WEIGHTS.ravel().tolist()]}"),
    ],
)
def test_ways_to_write_one_network(load, text):
    network = load(text)
    assert network.name == "edge"
    assert refmodel.run(network, np.ones((1, 1, 4, 4), int))["conv1"][0, :, 0, 0].tolist() == [
        13,
        -35,
    ]


def test_tensors_from_files(load, tmp_path):
    np.save(tmp_path / "stored.npy", WEIGHTS)
    np.save(tmp_path / "keras.npy", (WEIGHTS / 128).transpose(2, 3, 1, 0).astype("f4"))
    # Another tensor first, then kernel rows padded to four lanes with the first element on top.
    (tmp_path / "image.mem").write_text(
        "deadbeef\n01020000\n03040000\nfbfa0000\nf9f80000\n12345678\n"
    )
    image = (
        'file = "image.mem", format = "hex", layout = "depth,i,j%4", lanes = '
        '4, lane_order = "high", skip = 1'
    )
    for source in ('file = "stored.npy"', 'file = "keras.npy", layout = "hwio"', image):
        assert load(EDGE.replace(RAW, source))["conv1"].weights.values.tolist() == WEIGHTS.tolist()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("kernel = 2", "kernal = 2", "conv1: unknown key 'kernal'. Did you mean 'kernel'"),
        ("kernel = 2", "", "conv1: kernel is missing"),
        ("kernel = 2", "kernel = 5", "spans 5 rows, but the padded input has only 4"),
        ("kernel = 2", "kernel = 2.0", "kernel is 2.0"),
        ("kernel = 2", "kernel = true", "kernel is True"),
        ("kernel = 2", "kernel = 2\npadding = [1, 1, 1]", r"\[top, left, bottom, right\]"),
        ("kernel = 2", "kernel = 2\ngroups = 2", "must divide both"),
        ("kernel = 2", 'kernel = 2\nunroll = "i"', "not the innermost loops"),
        ("kernel = 2", 'kernel = 2\ninputs = ["conv2"]', "unknown input or earlier layer 'conv2'"),
        ("kernel = 2", "kernel = 2\naccumulator = 20", "accumulator: 20 is not a table"),
        ("kernel = 2", "kernel = ", "not valid TOML.*line 9"),
        ("-8]", "-129]", r"weights: the value at \[1, 0, 1, 1\] is -129 .* s8f7 stores -128..127"),
        (", -8]", "]", "it has 7 values .* needs 8"),
        ("-8]", "0.5]", "0.5 is not an integer; real numbers go in `values`"),
        (RAW, "values = [1.0, 0, 0, 0, 0, 0, 0, 0]", "is 128 .1., but s8f7"),
        (RAW, "raw = [[1, 2], [3, 4], [5, 6], [7, 8]]", r"as \[4, 2\], but"),
        (RAW, "random = [0, 2]", "does not suit s8f7"),
        (RAW, RAW + ", random = [0, 1]", "raw and random exclude each other"),
        (RAW, 'file = "gone.npy"', "gone.npy is not a file"),
        ('"conv1"', '"../x"', "cannot go into file names"),
        ('"conv1"', '"<b>"', "cannot go into file names"),
        ('"conv1"', '"input"', "is taken"),
        ('"u8"', '"u33"', "input, u33, is 33, over the limit of 32"),
        ('"s12f7"', '"s65"', "over the limit of 64"),
        ("[input]", "[inputs]", "unknown key 'inputs'"),
        ("[[layer]]", "[layer]", r"at least one \[\[layer\]\]"),
    ],
)
def test_errors_give_the_place_the_value_and_the_remedy(load, old, new, words):
    with pytest.raises(InputError, match=f"edge.toml: .*{words}"):
        load(EDGE.replace(old, new))


def test_a_file_that_is_not_utf8_is_named_as_such(load):
    with pytest.raises(InputError, match="save the file as UTF-8"):
        load(EDGE.encode("utf-16"))


def test_settings(load):
    network = load(
        EDGE, "conv1.accumulator.bits=9", "conv1.bias=none", "conv1.stride=1,2", "input.type=s8"
    )
    layer = network["conv1"]
    assert (str(layer.sum.accumulator.cast), layer.bias, layer.output.shape) == (
        "s9f7 half_up saturate",
        None,
        (2, 3, 2),
    )
    replaced = load(EDGE, "conv1.weights.random=[0,0]")["conv1"]
    assert not replaced.weights.values.any()


def test_star_stands_for_the_layers_that_have_the_key():
    network = refmodel.load(
        "lenet5", ["*.accumulator.bits=30", "*.bias.at=end", "*.output.rounding=ceil"]
    )
    assert [bool(layer.sum and layer.sum.accumulator.cast) for layer in network.layers] == [
        1,
        0,
        1,
        0,
        1,
        1,
        1,
    ]
    assert {layer["rounding"] for layer in refmodel.show(network)["layers"]} == {"ceil"}


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("conv1.kernel", "write LAYER.KEY=VALUE"),
        ("conv2.kernel=3", "unknown layer 'conv2'"),
        ("conv1.output.round=floor", "Did you mean 'rounding'"),
        ("conv1.kernel.size=3", "has no keys of its own"),
        ("*.accumulator.overflow=wrap", "add bits or type"),
        ("*.units=3", "no layer has units"),
    ],
)
def test_bad_settings(load, setting, words):
    with pytest.raises(InputError, match=words):
        load(EDGE, setting)


def test_a_change_of_shape_need_not_suit_the_layers_after_the_chosen_one(cli):
    assert "6x14x14" in cli("gen-vectors --layer conv1 --set conv1.stride=2").stdout
    assert "fc1" in cli("gen-vectors --set conv1.stride=2", status=2).stderr


def test_a_mode_set_with_a_star_goes_to_the_accumulators_that_have_a_width():
    network = refmodel.load("lenet5", ["*.accumulator.overflow=wrap", "conv2.accumulator.bits=16"])
    assert [str(network[name].sum.accumulator.cast) for name in ("conv1", "conv2")] == [
        "None",
        "s16f15 half_up wrap",
    ]


def test_layers_that_are_no_run(cli):
    assert "write conv1:pool1" in cli("show --layer pool1:conv1", status=2).stderr
    assert "such as conv1:pool1" in cli("show --layer conv1,pool1", status=2).stderr
    assert "give it once" in cli("show --layer conv1 --layer pool1", status=2).stderr


def test_random_weights_follow_the_seed():
    first, again, other = (
        refmodel.load("lenet5-tanh", seed=s)["conv1"].weights.values for s in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.zeros((1, 1, 4, 4)), "float64, not stored integers"),
        (np.zeros((1, 4, 4), int), r"not \[cases, 1, 4, 4\]"),
        (np.full((1, 1, 4, 4), 256), "is 256, but u8 stores 0..255"),
    ],
)
def test_run_checks_its_input(load, x, words):
    with pytest.raises(InputError, match=words):
        refmodel.run(load(EDGE), x)


@given(st.sampled_from(list(OPS)).flatmap(networks))
def test_a_saved_network_computes_the_same(tmp_path_factory, network):
    folder = tmp_path_factory.mktemp("saved")
    for name, data in save(network).items():
        (folder / name).write_bytes(data)
    inputs = lively_inputs(network, 4)
    again = refmodel.load(folder, seed=12345)
    assert again.specs == network.specs
    assert (
        refmodel.run(again, inputs)["layer0"].tolist()
        == refmodel.run(network, inputs)["layer0"].tolist()
    )


def works_or_is_refused(make):
    """A network that loads must also run, if it is small. Returns it, or the error."""
    try:
        network = make()
    except InputError as error:
        assert 0 < len(str(error)) < 1000
        return error
    if max(spec.size for spec in network.specs.values()) < 10_000:
        maps = refmodel.run(network, lively_inputs(network, 1))
        assert maps.keys() == {layer.name for layer in network.layers}
    return network


@given(st.sampled_from(list(OPS)).flatmap(networks), JUNK, st.data())
def test_any_value_under_any_key_gives_a_network_or_a_clear_error(network, junk, data):
    table, schema = network.document["layer"][0], network.layers[0].SCHEMA
    if data.draw(st.integers(0, 5)) == 0:
        table, schema = network.document["input"], type(network.inputs["input"])
    key = data.draw(st.sampled_from(list(schema.model_fields)))
    if (
        (inner := schema.schema_at(key))
        and isinstance(table.get(key), dict)
        and data.draw(st.booleans())
    ):
        table, key = table[key], data.draw(st.sampled_from(list(inner.model_fields)))
    table[key] = junk
    assert works_or_is_refused(lambda: Network.build(network.document, Origin(Path("nowhere"))))


@given(
    st.lists(
        st.sampled_from(
            [
                "conv1",
                "*",
                "input",
                "output",
                "type",
                "bias",
                "raw",
                "file",
                ".",
                ".",
                "=",
                "none",
                "[",
                "1",
                "s8",
            ]
        )
        | st.text(max_size=3),
        max_size=8,
    )
)
def test_any_setting_gives_a_network_or_a_clear_error(parts):
    assert works_or_is_refused(lambda: refmodel.load("prewitt", ["".join(parts)]))


@given(st.sampled_from(list(OPS)).flatmap(networks), st.data())
def test_any_change_at_any_depth_gives_a_network_or_a_clear_error(network, data):
    document = data.draw(with_one_change(network.document))
    assert works_or_is_refused(lambda: Network.build(document, Origin(Path("nowhere"))))


SETTINGS = [
    "conv1.stages.1.shift=[1,2]",
    "*.levels.1.loops=j",
    "conv1.output.rounding={add=3}",
    "conv1.thresholds={type='s8',count=3}",
    "conv1.per_case=['weights']",
    "conv1.weights.file=['w*.h']",
]


@given(edited(SETTINGS, [*".=[]{},'*0-²٣\0\n", "9" * 30]))
def test_a_damaged_setting_gives_a_network_or_a_clear_error(setting):
    assert works_or_is_refused(lambda: refmodel.load("prewitt", [setting]))


def test_the_written_file_is_plain_toml_whatever_the_name(load):
    name = 'a "b" \\ <c>'
    text = save(load(f"name = '{name}'\n{EDGE}"))["network.toml"].decode()
    assert tomllib.loads(text)["name"] == name
