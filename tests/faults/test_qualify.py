"""qualify, the proofs behind `equivalent`, and the directed stimulus."""

import json

import numpy as np
import pytest
from everyday import everyday_layer
from strategies import build

import refmodel
from refmodel.faults.kinds import LOOK_FOR
from refmodel.network import BUILT_IN
from refmodel.network.settings import changed

LAYERS = [(net, layer.name) for net in BUILT_IN for layer in refmodel.load(net).layers]


@pytest.mark.parametrize(("net", "layer"), LAYERS)
def test_the_default_vectors_of_each_built_in_layer_miss_nothing(cli, net, layer):
    cli(f"gen-vectors --net {net} --layer {layer} --out set")
    result = json.loads(cli("qualify set --json").stdout)
    assert result["missed"] == []
    assert len(result["caught"]) > 40
    assert all(record["reason"] for record in result["equivalent"])
    assert all(point["hits"] for point in result["coverage"] if point["reachable"])
    assert refmodel.VectorSet("set").cases <= 32


@pytest.mark.parametrize("seed", range(80))
def test_the_default_vectors_of_random_layers_miss_nothing(tmp_path, seed):
    vectors = refmodel.gen_vectors(everyday_layer(seed), tmp_path)
    assert vectors.cases <= 32
    assert refmodel.qualify(vectors).missed == []


def test_quantised_layers_miss_nothing(data, tmp_path):
    network = refmodel.import_model(
        data / "models/pretrainedResnet_quant.tflite", tmp_path / "net"
    ).network
    for layer in ("conv1", "conv3", "add1", "pool1", "fc1"):
        vectors = refmodel.gen_vectors(network, tmp_path / "set", layer=layer)
        assert refmodel.qualify(vectors).missed == [], layer


def test_random_vectors_miss_a_narrow_accumulator(cli):
    cli("gen-vectors --layer conv2 --stimulus random --cases 32 --out set")
    missed = json.loads(cli("qualify set --json", status=1).stdout)["missed"]
    assert "conv2's accumulator wraps at 19 bits; it needs 20" in [
        record["text"] for record in missed
    ]
    assert "NOT REACHED" in cli("qualify set", status=1).stdout


def test_qualify_says_what_a_saturated_tanh_hides(cli):
    cli("gen-vectors --net conv-tanh-pool")
    assert (
        "it changes conv1's output, but tanh1 hides that"
        in cli("qualify vectors/conv-tanh-pool", status=1).stdout
    )


@pytest.mark.parametrize(
    "options", ["--layer conv1", "--layer fc3 --stimulus random", "--net conv-tanh-pool"]
)
def test_each_verdict_holds_under_the_fault_s_own_settings(cli, options):
    cli(f"gen-vectors {options} --out set")
    vectors, result = refmodel.VectorSet("set"), refmodel.qualify("set")
    x, last, tried = vectors.read("input"), result.observed[0], 0
    for records, differs in (
        (result.caught, True),
        (result.missed + result.dormant + result.equivalent, False),
    ):
        for record in (record for record in records if record["set"]):
            outputs = refmodel.run(changed(vectors.network, record["set"]), x)[last]
            assert (not np.array_equal(outputs, vectors.read(last))) == differs, record
            tried += 1
    assert tried > 50


@pytest.mark.parametrize("layer", ["conv1", "fc1"])
def test_corners_drive_each_filter_to_its_bound_and_find_ties(cli, layer):
    cli(f"gen-vectors --layer {layer} --stimulus corners --out set")
    exact = refmodel.load("set", [f"{layer}.output=none", f"{layer}.activation=none"])
    sums = refmodel.run(exact, refmodel.VectorSet("set").read("input"))[layer]
    weights, bias = (exact[layer].tensors[name].values.astype(int) for name in ("weights", "bias"))
    assert sums.max((0, 2, 3)).tolist() == (255 * weights.clip(0).sum((1, 2, 3)) + bias).tolist()
    assert (
        sums.min((0, 2, 3)).tolist() == (255 * weights.clip(None, 0).sum((1, 2, 3)) + bias).tolist()
    )
    assert {128, 384, -128, -384} <= set(sums.ravel().tolist())


@pytest.mark.parametrize(
    ("options", "point"),
    [
        ("--layer conv1 --set conv1.accumulator.bits=16", "saturate, then recover"),
        ("--layer conv1 --set conv1.padding=1", "padded corners"),
        ("--net lenet5-tanh --layer pool1 --set pool1.mode=max", "all-negative pool windows"),
    ],
)
def test_coverage_counts_what_the_cases_reach(cli, options, point):
    def hits(stimulus):
        cli(f"gen-vectors {options} --stimulus {stimulus} --cases 7 --out set")
        return next(p.hits for p in refmodel.qualify("set").coverage if p.point == point)

    assert hits("mixed") > 0
    if point != "padded corners":
        assert hits("impulse") == 0


def test_the_catalogue_has_every_kind_of_fault(cli):
    kinds = set()
    quantised = "--set input.zero_point=3 --set conv1.output.multiplier=[1,2,1,1,1,1]"
    cli(
        "gen-vectors --net lenet5-tanh --layer conv1:pool1 --set conv1.padding=1 "
        "--layout weights=depth,channel/2,i,j,channel%2 --layout input=height,width,channel%2 "
        f"--lanes 2 --cases 1 {quantised} --out set"
    )
    result = refmodel.qualify("set")
    graded = result.caught + result.missed + result.dormant + result.equivalent
    kinds |= {record["fault"] for record in graded}
    argmax = refmodel.gen_vectors(build([3, 2, 2], "s8", {"op": "argmax"}), "argmax")
    kinds |= {record["fault"] for record in refmodel.qualify(argmax).caught}
    assert kinds == set(LOOK_FOR)


def test_each_input_of_a_concat_that_rescales_is_aimed_at(tmp_path):
    terms = [{"type": "s8", "multiplier": 3, "shift": 13}, {"type": "s8", "shift": 12}]
    concat = {"op": "concat", "inputs": ["input", "input"], "terms": terms}
    network = build([2, 3, 3], "s20", concat | {"output": {"type": "s8"}})
    assert refmodel.qualify(refmodel.gen_vectors(network, tmp_path)).missed == []
