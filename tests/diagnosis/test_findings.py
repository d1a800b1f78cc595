"""Bugs that the usual catalogue lacks. Each faulty dump is worked out in numpy here."""

import shlex

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from strategies import build

import refmodel
from refmodel.faults import catalogue
from refmodel.faults.probe import Probe
from refmodel.faults.subject import Replay, subjects_of
from refmodel.network.settings import changed

ZERO = -7
CONV = {
    "op": "conv",
    "filters": 6,
    "kernel": 3,
    "padding": 1,
    "weights": {"type": "s8", "random": [-128, 128]},
    "output": {"type": "s12", "shift": 7},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    network = changed(build([3, 7, 7], "s8", CONV), [f"input.zero_point={ZERO}"])
    return refmodel.gen_vectors(network, folder / "set", stimulus="random", cases=8)


def layer(made, x=None, w=None, padded=None, products=None, sums=None):
    def through(hook, values):
        return hook(values) if hook else values

    centred = through(x, made.read("input") - ZERO)
    cells = through(padded, np.pad(centred, ((0, 0), (0, 0), (1, 1), (1, 1))))
    weights = through(w, made.network.layers[0].weights.values.astype(int))
    terms = np.einsum("ncyxij,ocij->noyxcij", sliding_window_view(cells, (3, 3), (2, 3)), weights)
    total = through(sums, through(products, terms).sum((4, 5, 6)))
    return (total + 64 >> 7).clip(-2048, 2047)


def compared(made, tmp_path, values):
    np.savetxt(tmp_path / "dump.dec", np.ravel(values), fmt="%d")
    return refmodel.compare_dump(made, tmp_path / "dump.dec").deciding


def put(values, where, new):
    values = values.copy()
    values[where] = new
    return values


def noise(shape):
    return np.random.default_rng(1).integers(-2048, 2048, shape)


s = np.s_
NAMED = {
    "after its zero point is subtracted, wraps at 8 bits": {"x": lambda x: (x + 128) % 256 - 128},
    "filled in the order depth,i,j,channel": {
        "w": lambda w: w.transpose(0, 2, 3, 1).reshape(w.shape)
    },
    "an address that wraps at 128": {
        "x": lambda x: x.reshape(8, -1)[:, np.arange(147) % 128].reshape(x.shape)
    },
    "a stored 0 for the right padding": {"padded": lambda p: put(p, s[..., -1], -ZERO)},
    "for input channel % 2 = 1, bit 6 of the product is stuck at 0": {
        "products": lambda p: put(p, s[:, 2, :, :, 1], p[:, 2, :, :, 1] & ~64)
    },
    "(channels 4-5), left over from tiles of 4, and only there, layer0 turns its kernel": {
        "w": lambda w: put(w, s[4:], w[4:, :, ::-1, ::-1])
    },
    "starts from that of the previous output": {
        "sums": lambda t: put(t, s[:, :, 1:, 0], t[:, :, 1:, 0] + t[:, :, :-1, -1])
    },
}


@pytest.mark.parametrize("words", NAMED)
def test_rare_and_confined_faults_are_named_with_a_remedy(made, tmp_path, words):
    assert np.array_equal(layer(made), made.read("layer0"))
    result = compared(made, tmp_path, layer(made, **NAMED[words]))
    assert words in result.causes[0]["text"]
    assert result.causes[0]["remedy"]
    assert result.findings == []


@pytest.mark.parametrize(
    ("spoil", "kinds", "words"),
    [
        (lambda y: put(y, s[..., -1], 0), "region unwritten", "only in the last column"),
        (lambda y: put(y, s[1:, :, -1], y[:-1, :, -1]), "region copied", "the previous case"),
        (lambda y: y[:, [0, 1, 2, 3, 5, 4]], "region copied", "4 has 5's, 5 has 4's"),
        (lambda y: put(y, s[:, 1::4], noise((8, 2, 7, 7))), "region", "channel % 4 = 1"),
        (lambda y: np.delete(y, [50, 300, 301, 999]), "dropped", "lacks 4 words"),
        (lambda y: np.insert(y, [9, 700], y.ravel()[[8, 699]]), "dropped", "2 repeated words"),
        (lambda y: y[:, :, 1:-1, 1:-1], "length", "6x5x5"),
    ],
)
def test_misplaced_values_are_located(made, tmp_path, spoil, kinds, words):
    result = compared(made, tmp_path, spoil(layer(made)))
    assert result.causes == []
    assert [finding["kind"] for finding in result.findings] == kinds.split()
    assert words in " ".join(finding["text"] for finding in result.findings)
    assert result.findings[0]["explains"] == result.mismatches


@pytest.mark.parametrize(
    ("hooks", "kind", "words"),
    [
        ({"sums": lambda t: t + noise((6, 1, 1)) * 3}, "offset", "off by a constant"),
        ({"sums": lambda t: t * 90 // 91}, "gain", "0.989"),
        (
            {"w": lambda w: w.reshape(6, -1)[:, np.arange(27) * 5 % 27].reshape(w.shape)},
            "weights",
            "1 has 5's",
        ),
    ],
)
def test_what_the_design_computes_is_measured(made, tmp_path, hooks, kind, words):
    result = compared(made, tmp_path, layer(made, **hooks))
    assert (result.causes, result.findings[0]["kind"]) == ([], kind)
    assert words in result.findings[0]["text"]
    assert 0.9 * result.mismatches < result.findings[0]["explains"] <= result.mismatches


def test_the_report_shows_findings(made, tmp_path):
    compared(made, tmp_path, put(layer(made), s[..., -1], 0))
    refmodel.write_report(made, tmp_path / "r.html", tmp_path / "dump.dec", qualification=False)
    assert "The dump is wrong only in the last column" in (tmp_path / "r.html").read_text()


def test_one_wrong_value_asks_for_more_cases_with_a_command_that_runs(made, tmp_path, cli):
    golden = layer(made)
    result = compared(made, tmp_path, put(golden, s[3, 3, 3, 3], golden[3, 3, 3, 3] ^ 37))
    assert (result.causes, result.findings) == ([], [])
    cli(result.more_vectors.removeprefix("refmodel "))
    more = refmodel.VectorSet(shlex.split(result.more_vectors)[-1])
    assert (more.cases, more.storages) == (64, made.storages)


def test_weights_that_come_a_case_late_in_the_first_row(tmp_path):
    network = build([2, 5, 5], "s8", CONV | {"filters": 3, "output": {"type": "s24"}})
    made = refmodel.gen_vectors(
        network, tmp_path / "set", stimulus="random", cases=8, per_case="weights"
    )
    x = np.pad(made.read("input"), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows, w = sliding_window_view(x, (3, 3), (2, 3)), made.read("layer0.weights")
    right, stale = (
        np.einsum("ncyxij,nocij->noyx", windows, each) for each in (w, np.roll(w, 1, 0))
    )
    text = compared(made, tmp_path, put(right, s[1:, :, 0], stale[1:, :, 0])).causes[0]["text"]
    assert "the first row" in text
    assert "the previous case's weights" in text


def test_rare_faults_give_at_chosen_windows_what_they_give_on_whole_cases(made):
    circuit = subjects_of(made.network.layers[0], made.storages)
    maps = {name: made.case(name, 0)[None] for name in ("input", "layer0")}
    probe = Probe(circuit, maps, "layer0", np.arange(0, 49, 4))
    for fault in catalogue.rare_faults(circuit[0])[::5]:
        whole = Replay(circuit, {"layer0": fault.node})(maps)["layer0"]
        assert np.array_equal(next(probe.outputs("layer0", [fault.node])), probe.pick(whole))


def test_an_unsigned_compare_in_a_padded_pool_is_one_fault(tmp_path):
    pool = {"op": "pool", "mode": "max", "kernel": 3, "stride": 2, "padding": 1}
    made = refmodel.gen_vectors(build([2, 6, 6], "s8", pool), tmp_path / "set")
    cells = np.pad(made.read("input") & 255, ((0, 0), (0, 0), (1, 1), (1, 1)))
    largest = sliding_window_view(cells, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))
    causes = compared(made, tmp_path, largest.astype(np.int8)).causes
    assert [cause["fault"] for cause in causes if cause["explanation"] == 1] == ["signedness"]


def test_layers_that_all_forget_zero_points_that_differ(tmp_path):
    zeros = (11, -6, 3)
    dense = {"op": "dense", "units": 8, "weights": CONV["weights"]}
    layers = [dense | {"output": {"type": "s8", "shift": 8, "zero_point": z}} for z in zeros]
    network = changed(build([8, 1, 1], "s8", *layers), ["input.zero_point=4"])
    made = refmodel.gen_vectors(network, tmp_path / "set", stimulus="random", cases=16)
    x = made.read("input")[:, :, 0, 0]
    for each, zero in zip(made.network.layers, zeros, strict=True):
        x = ((x @ each.weights.values[:, :, 0, 0].astype(int).T + 128 >> 8) + zero).clip(-128, 127)
    assert [cause["fault"] for cause in compared(made, tmp_path, x).causes] == ["zero_point"] * 3


def test_advice_holds_for_a_file_whose_bias_is_given_in_real_values(tmp_path):
    def network(bias):
        conv = CONV | {"filters": 2, "weights": {"type": "s8f7"}, "output": {"type": "s12f6"}}
        return build([1, 4, 4], "s8f4", conv | {"bias": bias})

    ours = network({"type": "s16f11", "values": [0.5, -1.5]})
    made = refmodel.gen_vectors(ours, tmp_path / "set")
    dump = refmodel.run(network({"type": "s16f10", "raw": [1024, -3072]}), made.read("input"))
    settings = compared(made, tmp_path, dump["layer0"]).causes[0]["set"]
    again = refmodel.run(changed(ours, settings), made.read("input"))
    assert np.array_equal(again["layer0"], dump["layer0"])


def test_an_unwritten_column_is_not_a_delay_and_a_window_that_undoes_it(tmp_path):
    pool = {"op": "pool", "mode": "avg", "kernel": 2, "output": {"type": "s8"}}
    made = refmodel.gen_vectors(build([2, 12, 12], "s8", pool), tmp_path / "set", stimulus="random")
    result = compared(made, tmp_path, put(made.read("layer0"), s[..., -1], 0))
    assert result.causes == []
    assert "only in the last column" in result.findings[0]["text"]


@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_one_channel_s_last_column_is_named_so_and_not_by_its_words(tmp_path, layout):
    network = build([3, 12, 20], "s8", CONV | {"stride": 2})
    made = refmodel.gen_vectors(network, tmp_path / "set", stimulus="random", layout=layout)
    golden = made.read("layer0")
    values = put(golden, s[:, 4, :, -1], golden[:, 4, :, -2])
    result = compared(made, tmp_path, np.moveaxis(values, 1, 3) if layout == "hwc" else values)
    (region,) = (finding["text"] for finding in result.findings if finding["kind"] == "region")
    assert "the last column" in region
    assert "channel 4" in region


def test_windows_that_are_moved_keep_the_last_one_of_a_size_rounded_up(tmp_path):
    pool = {"op": "pool", "mode": "sum", "kernel": 2, "stride": 4, "ceil_mode": True}
    network = build([2, 5, 5], "s8", pool | {"output": {"type": "s12"}})
    made = refmodel.gen_vectors(network, tmp_path / "set", stimulus="random")
    golden = made.read("layer0")
    result = compared(made, tmp_path, golden + noise(golden.shape) // 64)
    assert (result.causes, result.findings) == ([], [])
