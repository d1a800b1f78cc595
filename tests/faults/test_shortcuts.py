"""Each shortcut for wide layers and large maps gives what the long way does."""

from itertools import product

import numpy as np
import pytest
from strategies import build, lively_inputs

import refmodel
from refmodel.datapath import Bounds, Chain, Clamp, Limit, Parameter, Positions, Scale, per_channel
from refmodel.errors import CheckError
from refmodel.faults import catalogue
from refmodel.faults.channels import Narrowing
from refmodel.faults.corner import Corner
from refmodel.faults.grading import bands, grader
from refmodel.faults.probe import combined_at
from refmodel.faults.proofs import Verdict
from refmodel.faults.proofs.search import agreeing
from refmodel.faults.subject import carries, subjects_of
from refmodel.fixed import NumberType, Overflow, Rounding

CONV = {
    "op": "conv",
    "filters": 6,
    "kernel": 3,
    "padding": 1,
    "weights": {"type": "s6"},
    "bias": {"type": "s10"},
    "output": {"type": "s9", "multiplier": [3, 5, 7, 9, 11, 13], "shift": [7, 8, 8, 8, 9, 9]},
}
POOL = {"op": "pool", "kernel": 3, "stride": 2, "padding": 1}
LAYERS = {
    "conv": CONV,
    "groups": CONV | {"groups": 3},
    "wrapping": CONV | {"accumulator": {"bits": 11, "overflow": "wrap"}},
    "saturating": CONV | {"accumulator": {"bits": 12}, "pad_mode": "edge"},
    "per case": CONV | {"per_case": ["weights", "bias"]},
    "transposed": CONV | {"op": "transposed_conv", "stride": 2},
    "max": POOL | {"mode": "max"},
    "average": POOL | {"mode": "avg"},
}
RESIZE = {"op": "resize", "mode": "bilinear", "size": [7, 9]}


def planted(layer, shape=(6, 5, 4), cases=3):
    network = build(list(shape), "s6", layer, zero_point=3)
    (subject,) = subjects_of(network.layers[0])
    maps = network.forward(lively_inputs(network, cases))
    return subject, maps, catalogue.faults(subject, graded_only=True)


@pytest.mark.parametrize("name", LAYERS)
def test_a_node_of_some_channels_gives_those_of_the_whole(name):
    subject, maps, faults = planted(LAYERS[name], cases=2)
    narrowing = Narrowing(subject.model, [5, 0, 1])
    by_kind = {fault.fault.kind: fault.node for fault in faults if not carries(fault.node)}
    for kind, node in {"none": subject.model, **by_kind}.items():
        whole = subject.run(node, maps)
        assert np.array_equal(subject.run(narrowing(node), maps), whole[:, [5, 0, 1]]), kind


@pytest.mark.parametrize("name", ["conv", "groups", "wrapping", "transposed"])
def test_a_few_taps_are_taken_out_of_an_exact_sum(name):
    subject, maps, faults = planted(LAYERS[name], shape=(36, 3, 2), cases=2)
    plane = subject.model.output.shape[1:]
    at = Positions.numbered(np.arange(2 * plane[0] * plane[1]), *plane)
    combined = combined_at(subject, maps, at)
    for node in [fault.node for fault in faults if fault.fault.kind == "tap_dropped"][::7]:
        assert np.array_equal(combined([node])[node.gathers], at.pick(subject.combined(node, maps)))


@pytest.mark.parametrize(
    "order", ["depth,height,width", "height,width,depth", "depth/4,width,height,depth%4"]
)
def test_what_is_sure_in_the_corner_is_what_an_uncleared_accumulator_gives(order):
    layer = CONV | {"loop_order": f"{order},channel,i,j"}
    subject, maps, faults = planted(layer, shape=(2, 4, 66))
    uncleared = [fault.node for fault in faults if carries(fault.node)]
    assert len(uncleared) >= 5
    for node in uncleared:
        corner, whole = Corner(subject, node), subject.run(node, maps)[:, :, :2, :64]
        batches = [{name: x[some] for name, x in maps.items()} for some in (np.s_[:2], np.s_[2:])]
        outputs, is_sure = map(np.concatenate, zip(*map(corner.outputs, batches), strict=True))
        assert is_sure.sum() > 1
        assert np.array_equal(outputs[is_sure], whole[is_sure])


@pytest.mark.parametrize("layer", [*LAYERS.values(), RESIZE], ids=[*LAYERS, "resize"])
def test_bands_of_rows_make_up_the_whole_map(layer, monkeypatch):
    monkeypatch.setattr(bands, "_WHOLE_VALUES", 0)
    monkeypatch.setattr(bands, "_BAND_VALUES", 20)
    subject, maps, _ = planted(layer)
    whole = subject.combined(subject.model, maps)
    pieced, parts = whole + 1, list(bands.bands(subject, maps))
    for band in parts:
        pieced[band.place] = band.combined
    assert len(parts) > len(whole)
    assert np.array_equal(pieced, whole)


def test_channels_agree_only_where_every_input_gives_the_same_output():
    multipliers, shifts = Parameter.of((1, 3, -5, 7, 9, 0)), Parameter.of((0, 2, 3, 4, 1, 2))
    low, high = (-90, 0, -90, -300, 5, -9), (90, 150, 0, 300, 20, 9)
    source = Bounds(per_channel(low), per_channel(high), 0)
    inputs = np.arange(-300, 301).clip(*(np.array(end)[:, None] for end in (low, high)))
    endings = [
        (Scale(0, rounding, multipliers, shifts), *relu, Limit(NumberType(True, 8), overflow))
        for rounding in (Rounding.HALF_UP, Rounding.HALF_AWAY, Rounding.FLOOR)
        for relu in ((), (Clamp(0),))
        for overflow in (Overflow.SATURATE, Overflow.WRAP)
    ]
    outputs = [Chain(stages, source)(inputs[None, :, None]) for stages in endings]
    proved = equal = 0
    for (a, first), (b, second) in product(zip(endings, outputs, strict=True), repeat=2):
        is_proved, is_equal = agreeing(a, b, source), (first == second).all(axis=(0, 2, 3))
        assert not (is_proved & ~is_equal).any()
        proved, equal = proved + is_proved.sum(), equal + is_equal.sum()
    assert proved > 0.9 * equal


def test_grading_stops_at_a_false_proof(tmp_path, monkeypatch):
    vectors = refmodel.gen_vectors(build([6, 5, 4], "s6", CONV), tmp_path, check=False)
    monkeypatch.setattr(grader._Grader, "_screen", lambda *_: None)
    monkeypatch.setattr(grader.Prover, "verdict", lambda *_: Verdict("it is so"))
    with pytest.raises(CheckError, match="was proved unable to show, and yet it does"):
        refmodel.qualify(vectors)


@pytest.mark.parametrize(
    "more", [{}, {"accumulator": {"type": "s20f-3"}}, {"groups": 40, "kernel": 11, "padding": 0}]
)
def test_a_layer_that_is_hunted_in_a_few_filters_misses_nothing(tmp_path, more):
    layer = CONV | {"filters": 40, "weights": {"type": "s8"}, "output": {"type": "s8f-10"}} | more
    network = build([40, 11, 11], "s8", layer)
    assert refmodel.qualify(refmodel.gen_vectors(network, tmp_path, check=False)).missed == []
