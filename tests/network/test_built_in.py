"""The built-in networks against plain float64 loops, and the traps in such loops."""

import json

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from strategies import ROUNDINGS, build, types

import refmodel
from refmodel import exact
from refmodel.fixed import Rounding


def real(values, type):
    return values.astype(np.float64) * 2.0**-type.fraction


def in_float64(network, x):
    """Each layer's name, its float64 values, and a bound on how far fixed point can be from them.

    A sum multiplies its input's error by at most its absolute weights; tanh, whose slope is at
    most 1, and an average pass it on. Each rounding adds half a step, and each limit what it cuts.
    """
    x, error = real(x, network.specs["input"].type), np.zeros(x.shape)
    for layer in network.layers:
        op, type = layer.fields.op, layer.output.type
        if op in ("conv", "dense"):
            weights = real(layer.weights.values, layer.weights.type)
            bias = real(layer.bias.values, layer.bias.type)[:, None, None] if layer.bias else 0
            shape = x.shape if op == "conv" else (len(x), -1, 1, 1)
            x, error = (
                np.einsum(
                    "nchwij,dcij->ndhw",
                    sliding_window_view(v.reshape(shape), w.shape[2:], (2, 3)),
                    w,
                )
                for v, w in ((x, weights), (error, abs(weights)))
            )
            x = x + bias
        elif op == "lookup":
            index = layer.index.type
            top = real(np.array(index.range.high), index)
            x, error = (
                np.tanh(x),
                np.minimum(error + 2.0 ** -(index.fraction + 1), 2) + 1 - np.tanh(top),
            )
        else:
            x, error = (
                sliding_window_view(v, (2, 2), (2, 3))[:, :, ::2, ::2].mean((4, 5))
                for v in (x, error)
            )
        cut = abs(x - x.clip(*real(np.array(type.range), type)))
        error = error + 2.0 ** -(type.fraction + 1) + cut
        yield layer.name, x, error


@pytest.mark.parametrize("name", ["conv-tanh-pool", "lenet5-tanh"])
def test_within_the_derived_bound_of_float64(name):
    network = refmodel.load(name)
    x = np.random.default_rng(3).integers(1, 256, (4, 1, 32, 32))
    maps = refmodel.run(network, x)
    for layer, floats, bound in in_float64(network, x):
        assert (abs(real(maps[layer], network.specs[layer].type) - floats) <= bound + 1e-9).all()

    # The bound widens with depth, so each layer is also held to its own, on the model's inputs.
    for layer in network.layers:
        given = maps.get(layer.inputs[0], x)
        ((_, floats, bound),) = in_float64(network.part(layer.name), given)
        assert bound.max() < 0.04
        assert (abs(real(maps[layer.name], layer.output.type) - floats) <= bound + 1e-9).all()


def test_each_channel_is_pooled_and_the_average_is_not_the_sum():
    x = np.arange(8).reshape(1, 2, 2, 2) * 4
    results = {
        mode: refmodel.run(build([2, 2, 2], "u8", {"op": "pool", "mode": mode, "kernel": 2}), x)
        for mode in ("avg", "sum", "max")
    }
    found = {mode: maps["layer0"].ravel().tolist() for mode, maps in results.items()}
    assert found == {"avg": [6, 22], "sum": [24, 88], "max": [12, 28]}


def test_padding_is_real_and_a_ceil_window_stops_at_the_edge():
    x = np.arange(1, 10).reshape(1, 1, 3, 3)
    conv = {
        "op": "conv",
        "filters": 1,
        "kernel": 2,
        "stride": 2,
        "weights": {"type": "u1", "raw": [1] * 4},
    }
    pool = {"op": "pool", "mode": "avg", "kernel": 2, "output": {"type": "u8f1"}}

    def output(layer):
        return refmodel.run(build([1, 3, 3], "u8", layer), x)["layer0"][0, 0].tolist()

    assert output(conv) == [[12]]
    assert output(conv | {"padding": 1}) == [[1, 5], [11, 28]]
    assert output(pool) == [[6]]
    assert output(pool | {"ceil_mode": True}) == [[6, 9], [15, 18]]


@pytest.mark.parametrize(("flip", "reference"), [(False, np.correlate), (True, np.convolve)])
def test_the_kernel_is_flipped_only_on_request(flip, reference):
    x, w = [3, 1, 4, 1, 5, 9], [1, -2, 5]
    conv = {"op": "conv", "filters": 1, "kernel": [1, 3], "weights": {"type": "s4", "raw": w}}
    network = build([1, 1, 6], "u8", conv | ({"flip_kernel": True} if flip else {}))
    assert (
        refmodel.run(network, [[[x]]])["layer0"].ravel().tolist()
        == reference(x, w, "valid").tolist()
    )


def test_prewitt_is_the_difference_of_neighbouring_columns_and_rows():
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 32, 32))
    windows = sliding_window_view(x[0, 0], (3, 3))
    across, down = windows[..., 2] - windows[..., 0], windows[..., 2, :] - windows[..., 0, :]
    assert refmodel.run(refmodel.load("prewitt"), x)["conv1"][0].tolist() == [
        across.sum(2).tolist(),
        down.sum(2).tolist(),
    ]


def test_a_saturated_tanh_is_reported_with_its_cause_and_a_remedy(cli):
    warnings = cli("gen-vectors --net conv-tanh-pool").stderr
    assert "tanh1: every output of the random cases is 1" in warnings
    assert "where the table is flat. Scale that down" in warnings
    assert "pool1" in warnings
    assert 1400 < refmodel.VectorSet("vectors/conv-tanh-pool").read("conv1")[0].mean() / 16 < 1800


def test_other_outputs_that_test_little_are_reported(cli):
    assert "saturated" in cli("gen-vectors --net prewitt --set conv1.output.type=s5").stderr
    assert (
        "one step of s4f-12"
        in cli("gen-vectors --net prewitt --set conv1.output.type=s4f-12").stderr
    )
    assert cli("gen-vectors --layer conv1").stderr == ""


def test_lenet5_tanh_exercises_tanh(cli):
    assert cli("gen-vectors --net lenet5-tanh").stderr == ""
    for n in range(1, 5):
        values = refmodel.VectorSet("vectors/lenet5-tanh").read(f"tanh{n}")
        assert len(np.unique(values)) > 100
        assert (abs(values) >= 127).mean() < 0.1


@given(
    st.sampled_from(["tanh", "sigmoid"]), types(6), st.integers(-3, 62), st.sampled_from(ROUNDINGS)
)
def test_tables_are_correctly_rounded(function, index, fraction, rounding):
    output = {"type": f"s64f{fraction}", "rounding": rounding}
    layer = build(
        [1, 1, 1], index, {"op": "lookup", "function": function, "output": output}
    ).layers[0]
    type, table = layer.source.type, layer.tensors["table"].values
    with mpmath.workprec(1200):
        for stored in range(type.range.low, type.range.high + 1):
            value = getattr(mpmath, function)(mpmath.ldexp(stored, -type.fraction))
            steps = exact.scaled(int(mpmath.ldexp(value, 1100)), fraction - 1100)
            assert table[stored % len(table)] == exact.round_to_integer(steps, Rounding(rounding))


def test_safe_accumulator_widths_are_the_least_that_hold_the_extremes(cli):
    network = refmodel.load("lenet5")
    for shown in json.loads(cli("show --json").stdout)["layers"]:
        layer, sums = network[shown["name"]], shown["accumulator"]
        if sums:
            w, bias = (
                layer.weights.values.astype(int).reshape(len(layer.bias.values), -1),
                layer.bias.values,
            )
            ends = (
                (255 * w.clip(0).sum(1) + bias).max(),
                (255 * w.clip(None, 0).sum(1) + bias).min(),
            )
            needed = next(
                n for n in range(1, 64) if -(2 ** (n - 1)) <= ends[1] and ends[0] < 2 ** (n - 1)
            )
            worst = w.shape[1] * 255 * 128 + 2 ** (layer.bias.type.bits - 1)
            assert (sums["safe_bits"], sums["safe_bits_any_weights"]) == (
                needed,
                (worst - 1).bit_length() + 1,
            )
            assert not sums["order_matters"]


@pytest.mark.parametrize(
    ("settings", "matters"),
    [
        ("bits=14", True),
        ("bits=14 overflow=wrap", False),
        ("bits=32", False),
        ("type=s16f8", False),
        ("type=s16f8 rounding=half_even", True),
    ],
)
def test_show_says_whether_loop_order_matters(settings, matters):
    settings = [f"conv1.accumulator.{setting}" for setting in settings.split()]
    nets = [
        refmodel.load("lenet5", [*settings, f"conv1.loop_order=depth,height,width,{o}"])
        for o in ("i,j", "j,i")
    ]
    x = np.random.default_rng(0).integers(0, 256, (8, 1, 32, 32))
    assert refmodel.show(nets[0])["layers"][0]["accumulator"]["order_matters"] == matters
    assert (not np.array_equal(*(refmodel.run(net, x)["conv1"] for net in nets))) == matters
