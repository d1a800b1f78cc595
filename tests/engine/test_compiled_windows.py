"""Compiled windows, against plain numpy and the literal model."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from strategies import ROUNDINGS, build, compiling, lively_inputs

import refmodel
from refmodel.engine import folds
from refmodel.errors import InputError


def run_compiled(network, x):
    """It fails if the layer is left to numpy."""
    calls, call = [], folds.FoldedWindows.__call__
    with compiling(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(folds.FoldedWindows, "__call__", lambda *a: calls.append(1) or call(*a))
        patch.setattr(folds, "_SHARED_PRODUCTS", 5000)
        found = refmodel.run(network, x)["layer0"]
    assert calls
    return found


def pair(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=4 * settings.default.max_examples)
@given(pair(1, 21), pair(1, 5), pair(1, 4), pair(1, 3), pair(0, 4), pair(0, 4), st.data())
def test_any_geometry(size, kernel, stride, dilation, before, after, data):
    groups, (channels, filters) = data.draw(st.integers(1, 3)), data.draw(pair(1, 6))
    conv = {"op": "conv", "filters": groups * filters, "groups": groups, "weights": {"type": "s8"}}
    conv |= {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": before + after}
    try:
        network = build([groups * channels, *size], "s8", conv | {"output": {"type": "s32"}})
    except InputError:
        assume(False)
    cases = data.draw(st.integers(1, 3))
    x = np.random.default_rng(0).integers(-128, 128, (cases, groups * channels, *size))
    padded = np.pad(x, ((0, 0), (0, 0), *zip(before, after, strict=True)))
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    weights = network["layer0"].tensors["weights"].values.astype(np.int64)
    expected = np.einsum(
        "ngchwij,gfcij->ngfhw",
        windows.reshape(cases, groups, channels, *windows.shape[2:]),
        weights.reshape(groups, filters, channels, *kernel),
    )
    found = run_compiled(network, x)
    assert np.array_equal(found, expected.reshape(cases, -1, *expected.shape[3:]))


@pytest.mark.parametrize(
    ("cells", "weights", "dropped", "bits"),
    [
        *((16, 16, 15, bits) for bits in (13, 16, 17)),
        *((12, 14, dropped, 16) for dropped in (8, 9)),
        *((16, 16, 1, bits) for bits in (30, 31)),
        (16, 16, 16, 16),
    ],
)
def test_saturating_sums_of_16_bits_at_the_ends_of_their_operands(cells, weights, dropped, bits):
    rng = np.random.default_rng(1)

    def extreme(width, shape):
        top = 1 << width - 1
        ends = rng.choice([-top, -top + 1, -1, 0, 1, top // 2, top - 1], shape)
        return np.where(rng.random(shape) < 0.7, ends, rng.integers(-top, top, shape))

    x, w = extreme(cells, (2, 7, 9, 9)), extreme(weights, (5, 7))
    conv = {"op": "conv", "filters": 5, "kernel": 1, "accumulator": {"type": f"s{bits}"}}
    conv["weights"] = {"type": f"s{weights}f{dropped}", "raw": w.tolist()}
    expected, top = np.zeros((2, 5, 9, 9), np.int64), 1 << bits - 1
    for c in range(7):
        term = (x[:, None, c] * w[:, c, None, None] + (1 << dropped - 1)) >> dropped
        expected = (expected + term).clip(-top, top - 1)
    assert np.array_equal(run_compiled(build([7, 9, 9], f"s{cells}", conv), x), expected)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_rounding_of_a_step(rounding):
    conv = {"op": "conv", "filters": 2, "kernel": 3, "weights": {"type": "s16f14"}}
    conv["accumulator"] = {"type": "s16f8", "rounding": rounding}
    network = build([3, 6, 6], "s16f8", conv)
    x = lively_inputs(network, 4)["input"]
    assert run_compiled(network, x).tolist() == [network["layer0"].literal([c]).tolist() for c in x]


def test_run_keeps_only_the_chosen_outputs_and_runs_only_what_they_need(monkeypatch):
    network = refmodel.load("lenet5")
    x = lively_inputs(network, 3)["input"]
    every = refmodel.run(network, x)
    monkeypatch.setitem(vars(network["fc1"]), "_plan", None)
    chosen = refmodel.run(network, x, outputs=["conv2", "conv1"])
    assert list(chosen) == ["conv2", "conv1"]
    assert all(np.array_equal(chosen[name], every[name]) for name in chosen)
    assert list(refmodel.run(network, x, "pool1")) == ["pool1"]
    for wrong in ("conv9", []):
        with pytest.raises(InputError):
            refmodel.run(network, x, wrong)
