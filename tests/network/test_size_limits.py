"""A network or a set that is past a limit is refused before any large tensor is drawn."""

from copy import deepcopy
from math import prod
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import networks

import refmodel
from refmodel import seeded
from refmodel.layers import OPS, outline
from refmodel.layers.tensors import Origin
from refmodel.network import Network

NARROW = 'weights = { type = "s8" }; output = { type = "s8", shift = 12 }'
DENSE = f'op = "dense"; units = 8192; {NARROW}'
EXACT = 'op = "dense"; units = 8192; weights = { type = "s8" }'
TABLE = 'op = "lookup"; function = "tanh"; index = { type = "s30f20" }; output = { type = "s8f7" }'


def write(shape, *layers):
    tables = [f'[[layer]]; name = "l{number}"; {keys}' for number, keys in enumerate(layers)]
    text = "; ".join([f'[input]; shape = {shape}; type = "s8"', *tables])
    Path("net.toml").write_text(text.replace("; ", "\n"))


@pytest.fixture
def refusal(cli, monkeypatch):
    draw = seeded.integers

    def only_small(key, values, shape):
        assert prod(shape) <= 1 << 16, f"{key} was drawn"
        return draw(key, values, shape)

    monkeypatch.setattr(seeded, "integers", only_small)

    def run(line):
        message = cli(line, "--net", "net.toml", status=2).stderr
        assert list(Path().iterdir()) == [Path("net.toml")]
        return message

    return run


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([DENSE.replace("8192", "40000")], "l0: weights: its size is 327,680,000"),
        ([f'op = "conv"; filters = 8192; kernel = 1; padding = 99; {NARROW}'], "output's size"),
        ([DENSE.replace('"s8" }', '"s40" }')], "the width of its weight"),
        ([DENSE.replace('"s8", ', '"s65", ')], "the width of its output"),
        ([DENSE + '; bias = { type = "s65" }'], "the width of s65"),
        ([DENSE + '; thresholds = { type = "s16", count = 70000 }'], "number of thresholds"),
        ([DENSE + '; thresholds = { type = "s16", count = 40000 }'], "thresholds: its size"),
        ([DENSE, DENSE.replace("8192", "40000")], "l1: weights: its size"),
        ([EXACT, DENSE.replace("8192", "40000")], "l1: weights: its size"),
        ([DENSE, DENSE.replace("8192", "300000000")], "less than or equal to 268435456"),
        ([DENSE, DENSE + "; accumulator = { bits = 2000 }"], "less than or equal to 1024"),
        ([DENSE, DENSE + '; product = { type = "s2000" }'], "the width of 's2000'"),
        ([DENSE, DENSE + f"; stages = [{'{ shift = 1 }, ' * 17}]"], "at most 16 items"),
        ([DENSE, 'op = "pad"; padding = 99'], "l1: its output's size"),
        ([DENSE, f'op = "conv"; filters = 1; kernel = 12; padding = 6; {NARROW}'], "products"),
        ([DENSE, 'op = "pool"; mode = "max"; kernel = 257; padding = 128'], "kernel's area"),
        ([DENSE, TABLE], "l1: .*index"),
        ([DENSE] * 20, "l15: the number of weights so far"),
    ],
)
def test_a_network_past_a_limit(refusal, layers, words):
    write([8192, 1, 1], *layers)
    with pytest.raises(refmodel.InputError, match=words):
        refmodel.load("net.toml")
    assert refusal("show").count("\n") == 1


@pytest.mark.parametrize(
    "line",
    [
        "gen-vectors",
        "gen-vectors --each-layer --per-case weights",
        "export-onnx --out model.onnx",
        "export-c --out model",
        "evaluate --input net.toml --labels net.toml",
        "fuzz --vary l0.units=1..4",
    ],
)
def test_every_command_that_loads_one(refusal, line):
    write([8192, 1, 1], DENSE, DENSE.replace("8192", "40000"))
    assert "l1: weights: its size" in refusal(line)


def test_a_space_of_such_networks(refusal):
    write([8192, 1, 1], DENSE.replace("8192", "1"), DENSE.replace("8192", "1"))
    assert "over the limit" in refusal("fuzz --vary l0.units=8192|8193 --vary l1.units=40000")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cases 10000000000", "the set's size"),
        ("--cases 1000000000 --each-layer", "the set's size"),
        ("--cases 100000 --per-case weights", "the set's size"),
        ("--cases 100000 --trace", "the set's size"),
        ("--set l0.units=20000 --trace", "the number of steps"),
        ("--lanes 100000", "100000 lanes"),
        ("--weight-layout depth,channel%100000", "the size of layout"),
    ],
)
def test_a_set_past_a_limit(refusal, options, words):
    write([8192, 1, 1], DENSE)
    assert words in refusal(f"gen-vectors {options}")


def test_an_outline_is_never_taken_for_the_network(cli):
    """In outline the first layer's type is u1, which cannot hold the second one's `pad_value`."""
    first = 'op = "dense"; units = 300; weights = { type = "s8", random = [1, 5] }'
    padded = f'op = "conv"; filters = 1; kernel = 1; padding = 1; pad_value = -9; {NARROW}'
    for layers in ([first], [first, padded]):
        write([300, 1, 1], *layers)
        layer = refmodel.load("net.toml")["l0"]
        weights = layer.tensors["weights"].values.astype(np.int64)
        assert set(weights.ravel()) == {1, 2, 3, 4, 5}
        assert layer.output.type.bits == int(128 * weights.sum(axis=1).max()).bit_length() + 1
    cli("gen-vectors --net net.toml --stimulus random --cases 1 --out set")
    assert np.array_equal(refmodel.load("set")["l0"].tensors["weights"].values, weights)


@given(st.sampled_from(list(OPS)).flatmap(networks), st.integers(0, 9))
def test_an_outline_refuses_no_legal_network_and_changes_none(network, seed):
    document = deepcopy(network.document)
    for table in document["layer"]:
        for key in ("weights", "thresholds", "constant"):
            if isinstance(table.get(key), dict):
                table[key] = {k: v for k, v in table[key].items() if k not in ("raw", "values")}

    def resolved(drawn_at_once):
        with patch.object(outline, "_DRAWN_AT_ONCE", drawn_at_once):
            try:
                built = Network.build(document, Origin(Path(), seed))
            except refmodel.InputError:
                return None
        tensors = [each for layer in built.layers for each in layer.tensors.values()]
        return built.specs, [each.values.tolist() for each in tensors]

    assert resolved(0) == resolved(1 << 30)
