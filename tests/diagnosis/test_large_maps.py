"""Maps that are too large to be gone through for each guess. The dumps are worked out in numpy."""

import tracemalloc

import numpy as np
import pytest
from strategies import build

import refmodel
from refmodel.diagnosis import guessing
from refmodel.diagnosis.mismatch import LARGE_MAP
from refmodel.engine import carry
from refmodel.faults import catalogue
from refmodel.faults.subject import carries, subjects_of

SHAPE = (4, 540, 960)
CONV = {
    "op": "conv",
    "filters": SHAPE[0],
    "kernel": [1, 2],
    "padding": [0, 0, 0, 1],
    "weights": {"type": "s8", "raw": [90, -31, -77, 12, 45, 64, -20, -101]},
    "bias": {"type": "s16", "raw": [900, -700, 300, 1500]},
    "output": {"type": "s8", "shift": 8},
}
BYTES_A_VALUE = 26  # of one case; three arrays of its addresses would take nearly all of it


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    assert np.prod(SHAPE) > LARGE_MAP
    network, folder = build([1, *SHAPE[1:]], "s8", CONV), tmp_path_factory.mktemp("large")
    return refmodel.gen_vectors(
        network, folder / "set", stimulus="random", cases=2, format="npy", check=False
    )


@pytest.fixture(scope="module")
def products(made):
    x, w = made.read("input"), np.reshape(CONV["weights"]["raw"], (-1, 2, 1, 1))
    return x * w[:, 0] + np.pad(x[..., 1:], ((0, 0), (0, 0), (0, 0), (0, 1))) * w[:, 1]


def outputs(products, bias=1, half=128):
    sums = products + np.reshape(CONV["bias"]["raw"], (-1, 1, 1)) * bias
    return (sums + half >> 8).clip(-128, 127).astype(np.int8)


@pytest.fixture
def compared(made, tmp_path, monkeypatch):
    monkeypatch.setattr(guessing, "_ALLOWANCE", guessing._ALLOWANCE / 10)

    def compared(values):
        np.save(tmp_path / "dump.npy", values)
        return refmodel.compare_dump(made, tmp_path / "dump.npy").deciding

    return compared


def test_a_cause_is_found_in_a_few_bytes_for_each_value(made, products, compared):
    assert np.array_equal(outputs(products), made.read("layer0"))
    values = outputs(products, half=0)
    compared(values)  # for the imports
    tracemalloc.start()
    try:
        result, peak = compared(values), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.causes[0]["set"] == ["layer0.output.rounding=floor"]
    assert peak < BYTES_A_VALUE * np.prod(SHAPE)


def test_one_value_that_no_sample_has_keeps_a_fault_from_being_a_cause(products, compared):
    values = outputs(products, half=0)
    values[1, 3, 333, 777] ^= 64
    result = compared(values)
    assert result.causes == []
    assert "with floor" in result.hint


def test_a_fault_in_the_last_rows_is_a_cause_only_if_it_holds_in_all_of_them(products, compared):
    values = outputs(products)
    values[:, :, -12:] = outputs(products, bias=0)[:, :, -12:]
    text = compared(values).causes[0]["text"]
    assert "the last 12 rows" in text
    assert "leaves out the bias" in text
    values[1, 0, -1, 5] ^= 64
    result = compared(values)
    assert result.causes == []
    assert [finding["kind"] for finding in result.findings] == ["region", "offset"]


def test_an_accumulator_that_is_cleared_only_for_each_row(products, compared):
    sums = (products + np.reshape(CONV["bias"]["raw"], (-1, 1, 1))).cumsum(axis=3)
    assert compared(outputs(sums, bias=0)).causes[0]["fault"] == "accumulator_not_cleared"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda y: np.delete(y, [70_001, 1_500_000]),
            "lacks 2 words (golden word 70,001, 1,500,000)",
        ),
        (lambda y: y.reshape(2, -1)[:, np.arange(y[0].size) % 2**20], "2^20 addresses away"),
        (lambda y: y[:, :, 1:-1, 1:-1], "the shape 4x538x958"),
        (lambda y: np.concatenate([y[..., :-1], y[..., -2:-1]], axis=3), "the previous column"),
        (lambda y: y * (np.arange(y.size) < 1_234_567).reshape(y.shape), "from 1,234,567 on"),
    ],
)
def test_misplaced_values_are_located(products, compared, spoil, words):
    result = compared(spoil(outputs(products)).ravel())
    assert result.causes == []
    assert words in " ".join(finding["text"] for finding in result.findings)


@pytest.mark.parametrize(
    "loops", ["depth,height,width", "height/2,depth,width,height%2", "depth%2,width,depth/2,height"]
)
@pytest.mark.parametrize("overflow", ["wrap", "saturate"])
def test_a_sum_is_carried_through_blocks_as_through_a_whole_case(loops, overflow, monkeypatch):
    monkeypatch.setattr(carry, "_BLOCK_VALUES", 1)
    keys = {"loop_order": f"{loops},channel,i,j", "accumulator": {"bits": 17, "overflow": overflow}}
    (subject,) = subjects_of(build([1, 5, 4], "s8", CONV | keys).layers[0])
    x = np.random.default_rng(0).integers(-128, 128, (3, 1, 5, 4), np.int8)
    nodes = [fault.node for fault in catalogue.faults(subject, False) if carries(fault.node)]
    assert nodes
    for node in nodes:
        held, whole = {}, subject.combined(node, {"input": x})
        for case in range(3):

            def sums_of(combine, node=node, case=case):
                return subject.combiner(combine).whole(node.gathers, {"input": x[case, None]})

            assert np.array_equal(carry.in_blocks(node.combine, sums_of, held)[0], whole[case])
