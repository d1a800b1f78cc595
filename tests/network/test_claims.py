"""A vendor's modes, and what `show` and `qualify` say, held against what really happens."""

import json
from dataclasses import replace

import numpy as np
import pytest
from strategies import build

import refmodel
from refmodel import CheckError
from refmodel.faults.grading import grader
from refmodel.faults.proofs import Prover, Verdict

QUARTERS = [10, -10, 14, 9, -9, 1000]  # 2.5, -2.5, 3.5, 2.25, -2.25 and 250


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"type": "ap_fixed<8,8>"}, [2, -3, 3, 2, -3, -6]),
        ({"type": "ap_int<8>"}, [2, -3, 3, 2, -3, -6]),
        ({"type": "ac_int<8,true>"}, [2, -3, 3, 2, -3, -6]),
        ({"type": "ac_fixed<8,8,true>"}, [2, -3, 3, 2, -3, -6]),
        ({"type": "ap_fixed<8,8,AP_RND>"}, [3, -2, 4, 2, -2, -6]),
        ({"type": "ap_fixed<8, 8, AP_RND_CONV, AP_SAT, 0>"}, [2, -2, 4, 2, -2, 127]),
        ({"type": "ac_fixed<8,8,true,AC_RND_CONV_ODD,AC_SAT_ZERO>"}, [3, -3, 3, 2, -2, 0]),
        ({"type": "sfixed(7 downto 0)"}, [2, -2, 4, 2, -2, 127]),
        ({"type": "ap_fixed<8,8>", "overflow": "saturate"}, [2, -3, 3, 2, -3, 127]),
        ({"type": "ap_fixed<8,8,AP_RND,AP_SAT>", "rounding": "ceil"}, [3, -2, 4, 3, -2, 127]),
    ],
)
def test_a_vendor_s_type_brings_its_modes_to_casts_and_to_weights(tmp_path, table, expected):
    cast = build([1, 1, 6], "s16f2", {"op": "requantize", "output": table})
    assert refmodel.run(cast, [[[QUARTERS]]])["layer0"].ravel().tolist() == expected
    stored = refmodel.gen_vectors(cast, tmp_path / "set", cases=1).network
    assert refmodel.run(stored, [[[QUARTERS]]])["layer0"].ravel().tolist() == expected

    np.save(tmp_path / "w.npy", np.divide(QUARTERS, 4))
    for source in ({"values": [n / 4 for n in QUARTERS]}, {"file": str(tmp_path / "w.npy")}):
        dense = build([6, 1, 1], "s8", {"op": "dense", "units": 1, "weights": table | source})
        assert dense.layers[0].weights.values.ravel().tolist() == expected


def accumulator(network):
    return refmodel.show(network)["layers"][0]["accumulator"]


@pytest.mark.parametrize(("overflow", "bits"), [("saturate", 10), ("saturate_symmetric", 11)])
def test_the_safe_width_holds_the_lowest_sum(overflow, bits):
    def pool(bits):
        rule = {"bits": bits, "overflow": overflow}
        return build(
            [1, 2, 2], "s8", {"op": "pool", "mode": "sum", "kernel": 2, "accumulator": rule}
        )

    assert accumulator(pool(16))["safe_bits"] == bits
    sums = [
        refmodel.run(pool(n), np.full((1, 1, 2, 2), -128))["layer0"].item()
        for n in (bits, bits - 1)
    ]
    assert sums[0] == -512 != sums[1]


def test_show_gives_the_products_share_of_the_width():
    dense = {"op": "dense", "units": 2, "weights": {"type": "s8"}, "bias": {"type": "s32"}}
    said = accumulator(build([90, 1, 1], "s8", dense))
    assert said["safe_bits_any_weights"] == 33
    assert said["safe_bits_any_weights_no_bias"] == (90 * 128 * 128).bit_length() + 1


@pytest.mark.parametrize(
    ("keys", "can_matter"),
    [
        ({"accumulator": {"type": "s16f-2", "rounding": "floor"}}, False),
        ({"accumulator": {"type": "s16f-2", "rounding": "floor"}, "unroll": "INNER"}, True),
        ({"accumulator": {"bits": 12, "overflow": "wrap"}, "unroll": "INNER"}, False),
        ({"levels": [{"loops": "INNER", "bits": 12}]}, True),
        ({"spill": {"loop": "OUTER", "bits": 12}}, True),
    ],
)
def test_order_cannot_matter_only_where_it_does_not(keys, can_matter):
    def conv(outer, inner):
        own = json.loads(json.dumps(keys).replace("INNER", inner).replace("OUTER", outer))
        weights = {"type": "s5", "random": [-16, 16]}
        own |= {"weights": weights, "loop_order": f"depth,height,width,channel,{outer},{inner}"}
        return build([1, 9, 9], "u8", {"op": "conv", "filters": 2, "kernel": 3, **own})

    x = np.random.default_rng(0).integers(0, 256, (2, 1, 9, 9))
    rows, columns = (refmodel.run(conv(*taps), x)["layer0"] for taps in ("ij", "ji"))
    assert accumulator(conv("i", "j"))["order_matters"] == (rows != columns).any() == can_matter


def test_a_width_that_only_these_weights_fit_is_dormant(cli):
    def verdict(options):
        cli(f"gen-vectors --layer conv1 {options} --out set")
        result = json.loads(cli("qualify set --json").stdout)
        return {
            bits: name
            for name in ("caught", "dormant", "equivalent")
            for record in result[name]
            for bits in (17, 18, 20, 21)
            if record["text"].startswith(f"conv1's accumulator wraps at {bits} bits")
        }

    assert (25 * 255 * 128 + 2**15).bit_length() + 1 == 21
    assert verdict("") == {17: "caught", 18: "dormant", 20: "dormant", 21: "equivalent"}
    assert "4 dormant" in cli("qualify set").stdout.splitlines()[-1]
    assert verdict("--per-case weights,bias") == {
        17: "caught",
        18: "caught",
        20: "caught",
        21: "equivalent",
    }


@pytest.mark.parametrize("units", [1, 2, 3, 8])
def test_default_weights_expose_an_overflow_that_uniform_ones_hide(tmp_path, units):
    dense = {"op": "dense", "units": units, "weights": {"type": "s8"}}
    vectors = refmodel.gen_vectors(build([768, 1, 1], "s16", dense), tmp_path)
    weights = vectors.network.layers[0].weights.values.reshape(units, -1).astype(int)
    assert (weights.min(), weights.max()) == (-128, 127)
    assert abs(vectors.read("input").reshape(-1, 768) @ weights.T).max() > 2**31


def test_grading_stops_if_a_proved_fault_shows(cli, monkeypatch):
    cli("gen-vectors --layer conv1 --out set")
    monkeypatch.setattr(Prover, "verdict", lambda *_: Verdict("a false proof"))
    with pytest.raises(CheckError, match="was proved unable to show, and yet it does"):
        refmodel.qualify("set")


def test_grading_stops_if_the_unfaulted_model_is_wrong(cli, monkeypatch):
    cli("gen-vectors --layer conv1 --out set")
    usual = grader.subjects

    def without_the_bias(*arguments):
        (subject,) = usual(*arguments)
        sum = replace(subject.model.combine, bias=None)
        return [replace(subject, model=replace(subject.model, combine=sum))]

    monkeypatch.setattr(grader, "subjects", without_the_bias)
    with pytest.raises(CheckError, match="with no fault planted, conv1"):
        refmodel.qualify("set")
