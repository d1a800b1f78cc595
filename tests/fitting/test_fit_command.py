"""Each design here is a few lines of numpy."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from numpy.lib.stride_tricks import sliding_window_view

import refmodel

RNG = np.random.default_rng(5)
WEIGHTS, BIAS = RNG.integers(-127, 128, (3, 2, 3, 3)), RNG.integers(-2000, 2000, 3)
DENSE = RNG.integers(-127, 128, (6, 27))
CONV = {
    "name": "conv1",
    "op": "conv",
    "filters": 3,
    "kernel": 3,
    "weights": {"type": "s8f7", "raw": WEIGHTS.ravel().tolist()},
    "bias": {"type": "s16f7", "raw": BIAS.tolist()},
    "output": {"type": "s8f-1"},
}
POOL = {"name": "pool1", "op": "pool", "mode": "max", "kernel": 2}
FC = {
    "name": "fc1",
    "op": "dense",
    "units": 6,
    "weights": {"type": "s8f7", "raw": DENSE.ravel().tolist()},
    "output": {"type": "s8f-2"},
}


def made(*layers, cases=12, input=None, **options):
    """Writes `set` in the current folder, and gives its inputs."""
    document = {"input": {"shape": [2, 8, 8], "type": "s8"} | (input or {}), "layer": list(layers)}
    Path("rough.toml").write_text(tomli_w.dumps(document))
    options = {"format": "dec", "stimulus": "random", "check": False} | options
    vectors = refmodel.gen_vectors(refmodel.load("rough.toml"), "set", cases=cases, **options)
    return vectors.read("input")


def sums(x, weights=WEIGHTS):
    windows = sliding_window_view(x, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights) + BIAS[:, None, None]


def pooled(y):
    return y.reshape(len(y), 3, 3, 2, 3, 2).max(axis=(3, 5))


def times_91(x):
    return (sums(x) * 91 >> 15).clip(0, 127)


def dumped(values, name="dump.txt"):
    Path(name).parent.mkdir(exist_ok=True)
    np.savetxt(name, np.ravel(values), "%d")


def fitted(cli, line="set dump.txt --out fit.toml", status=0):
    return json.loads(cli(f"fit {line} --json", status=status).stdout)


def new_inputs():
    return np.random.default_rng(9).integers(-128, 128, (200, 2, 8, 8))


def test_the_file_works_anywhere_and_only_what_differs_changes(cli):
    dumped(times_91(made(CONV | {"output": {"type": "s8f7", "multiplier": 90, "shift": 15}})))
    result = fitted(cli, "set dump.txt --out far/away/fit.toml")
    assert result["match"] and result["compared"] == 12 * 3 * 36
    assert sorted(result["set"]) == [
        "conv1.activation=relu",
        "conv1.output.multiplier=91",
        "conv1.output.rounding=floor",
    ]
    x, by_settings = new_inputs(), refmodel.load("rough.toml", result["set"])
    shutil.rmtree("set")
    for network in (refmodel.load(shutil.move("far/away/fit.toml", "moved.toml")), by_settings):
        assert np.array_equal(refmodel.run(network, x)["conv1"], times_91(x))


def test_the_offered_command_writes_the_files_as_the_design_reads_them(cli):
    x = made(CONV)
    weights = WEIGHTS.reshape(3, 3, 3, 2).transpose(0, 3, 1, 2)

    def design(words):
        x = words.reshape(-1, 8, 8, 2).transpose(0, 3, 1, 2)
        return (sums(x, weights) + 128 >> 8).clip(-128, 127).transpose(0, 2, 3, 1)

    dumped(design(x))
    result = fitted(cli)
    assert result["layouts"] == {"input": "hwc", "conv1.weights": "ohwi", "conv1.output": "hwc"}
    cli(
        "gen-vectors --out again --no-check --stimulus random", *shlex.split(result["generate"])[2:]
    )
    assert np.array_equal(np.loadtxt("again/conv1.weights.dec"), WEIGHTS.ravel())
    dumped(design(np.loadtxt("again/input.dec", int)))
    cli("compare again dump.txt")


def test_what_small_inputs_leave_open_is_settled_by_the_offered_vectors(cli):
    def design(x):
        return ((sums(x) >> 8) + 128) % 256 - 128

    dumped(design(made(CONV, input={"range": [-20, 20]})))
    result = fitted(cli)
    rivals = [each for choice in result["open"] for each in choice["alternatives"]]
    assert ["conv1.output.overflow=wrap"] in rivals
    cli("gen-vectors --out more --no-check", *shlex.split(result["settle"][0])[2:])
    dumped(design(refmodel.VectorSet("more").read("input")))
    result = fitted(cli, "more dump.txt --out second.toml")
    assert result["set"] == ["conv1.output.overflow=wrap"]
    assert "overflow=saturate" not in str(result["open"])


def test_a_folder_is_fitted_layer_after_layer(cli):
    def design(x):
        conv = times_91(x)
        pool = conv.reshape(len(x), 3, 3, 2, 3, 2).sum(axis=(3, 5)) // 4
        channels_last = pool.transpose(0, 2, 3, 1).reshape(len(x), -1)
        return {"conv1": conv, "pool1": pool, "fc1": (channels_last @ DENSE.T >> 7).clip(-128, 127)}

    for name, values in design(made(CONV, POOL, FC, cases=60)).items():
        dumped(values, f"dumps/dut_{name}.txt")
    assert fitted(cli, "set dumps --out fit.toml")["layers"] == ["conv1", "pool1", "fc1"]
    x = new_inputs()
    outputs = refmodel.run(refmodel.load("fit.toml"), x)
    for name, values in design(x).items():
        assert np.array_equal(outputs[name].ravel(), values.ravel()), name


def test_a_conv_is_fitted_through_the_max_pool_after_it(cli):
    dumped(pooled(times_91(made(CONV, POOL, cases=60))))
    assert refmodel.fit("set", "dump.txt", "fit.toml")
    x = new_inputs()
    assert np.array_equal(refmodel.run(refmodel.load("fit.toml"), x)["pool1"], pooled(times_91(x)))


def test_a_leaky_relu_and_a_wider_output(cli):
    def design(x):
        y = sums(x) >> 6
        return np.where(y < 0, y * 13 >> 7, y)

    dumped(design(made(CONV, cases=30)))
    assert fitted(cli)["match"]
    x = new_inputs() * 3 // 4
    assert np.array_equal(refmodel.run(refmodel.load("fit.toml"), x)["conv1"], design(x))


def test_weights_that_differ_by_case(cli):
    x = made(CONV, cases=3, per_case="weights")
    weights = refmodel.VectorSet("set").read("conv1.weights")
    dumped([(sums(x[[n]], weights[n, :, :, ::-1, ::-1]) >> 9).clip(-128, 127) for n in range(3)])
    assert sorted(fitted(cli)["set"]) == [
        "conv1.flip_kernel=true",
        "conv1.output.rounding=floor",
        "conv1.output.type=s8f-2",
    ]


def one_wrong(y):
    y.flat[200] ^= 1
    return y


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda y: np.random.default_rng(1).integers(-128, 128, y.shape), "No description"),
        (np.zeros_like, "Every value"),
        (one_wrong, "leaves 1 of"),
        (lambda y: y.ravel()[:-1], "short"),
    ],
    ids=["noise", "constant", "one bit", "short"],
)
def test_no_match_leaves_no_file(cli, monkeypatch, spoil, words):
    monkeypatch.setattr("refmodel.fitting.finding.TRIALS", 300)
    monkeypatch.setattr("refmodel.fitting.finding.LATER_TRIALS", 50)
    dumped(spoil(times_91(made(CONV))))
    result = fitted(cli, status=1)
    assert not result["match"] and words in result["reason"]
    assert not Path("fit.toml").exists()


def test_a_few_values_are_no_match(cli):
    x = made(CONV, cases=1, input={"shape": [2, 4, 4]})
    dumped((sums(x) >> 8).clip(-128, 127))
    assert "too few" in fitted(cli, status=1)["reason"]


def test_a_wrong_value_past_the_searched_cases_is_no_match(cli, monkeypatch):
    monkeypatch.setattr("refmodel.fitting.run._SEARCHED_VALUES", 8 * 128)
    y = times_91(made(CONV))
    y[11, 0, 0, 0] ^= 1
    dumped(y)
    assert "case 11" in fitted(cli, status=1)["reason"]
    assert not Path("fit.toml").exists()


def test_only_its_own_unedited_file_is_replaced(cli):
    dumped((sums(made(CONV)) + 128 >> 8).clip(-128, 127))
    before = Path("rough.toml").read_text()
    assert "--force" in cli("fit set dump.txt --out rough.toml", status=2).stderr
    assert "is read by this run" in cli("fit set dump.txt --out dump.txt --force", status=2).stderr
    assert Path("rough.toml").read_text() == before
    assert "right as it stood" in cli("fit set dump.txt --out rough.toml --force").stdout

    dumped(np.zeros(12 * 3 * 36))
    cli("fit set dump.txt --out rough.toml", status=1)
    assert not Path("rough.toml").exists()
