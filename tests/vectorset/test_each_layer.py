"""`--each-layer`, and the commands that take its folder."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import refmodel

NETWORK = """
input = { shape = [2, 4, 4], type = "s4" }

[[layer]]
name = "conv1"
op = "conv"
filters = 2
kernel = 1
weights = { type = "s4" }
output = { type = "s4", shift = 3 }

[[layer]]
name = "sum"
op = "add"
inputs = ["conv1", "input"]
output = { type = "s4" }

[[layer]]
name = "pool1"
op = "pool"
mode = "max"
kernel = 2
"""
LAYERS = ["conv1", "sum", "pool1"]
EACH = "gen-vectors --net net.toml --each-layer --out sets"
QUICK = f"{EACH} --stimulus random --cases 2"


@pytest.fixture(autouse=True)
def network(cli):
    Path("net.toml").write_text(NETWORK)


def contents(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_each_folder_is_the_set_of_that_layer_alone(cli):
    options = {
        "conv1": "--per-case weights --partials channel --lanes conv1.weights=2",
        "sum": "--lanes input2=3",
        "pool1": "--layout pool1=hwc",
    }
    line = f"{EACH} {' '.join(options.values())} --trace --json"
    done = subprocess.run(  # a process with no other threads, so that it forks
        [sys.executable, "-m", "refmodel", *line.split()], capture_output=True, check=True
    )
    found = json.loads(done.stdout)
    assert list(found["layers"]) == LAYERS
    assert sorted(path.name for path in Path("sets").iterdir()) == sorted([*LAYERS, "layers.json"])
    for layer, own in options.items():
        trace = "" if layer == "sum" else "--trace"
        cli(f"gen-vectors --net net.toml --layer {layer} {own} {trace} --out {layer}")
        assert contents(f"sets/{layer}") == contents(layer)

    verified = json.loads(cli("verify sets --json").stdout)
    assert verified["layers"] == {n: json.loads(cli(f"verify {n} --json").stdout) for n in LAYERS}
    assert verified["cases"] == found["cases"] == sum(refmodel.VectorSet(n).cases for n in LAYERS)
    assert verified["checks"]["onnxruntime"] == found["checks"]["onnxruntime"]
    assert "in 3 sets" in cli("verify sets").stdout


def test_qualify_counts_each_layer_and_fails_if_any_misses(cli):
    cli(f"{EACH} --stimulus impulse --cases 1")
    graded = json.loads(cli("qualify sets --json", status=1).stdout)
    alone = {layer: refmodel.qualify(f"sets/{layer}") for layer in LAYERS}
    for verdict in ("caught", "missed", "dormant", "equivalent"):
        lists = {layer: getattr(each, verdict) for layer, each in alone.items()}
        assert graded[verdict] == [fault for faults in lists.values() for fault in faults]
        assert [graded["layers"][n][verdict] for n in LAYERS] == list(map(len, lists.values()))
    rows = [line.split() for line in cli("qualify sets", status=1).stdout.splitlines()]
    assert ["total", *(str(len(graded[verdict])) for verdict in graded["layers"]["sum"])] in rows


def test_the_users_inputs_go_through_the_earlier_layers():
    x = np.random.default_rng(0).integers(-8, 8, (3, 2, 4, 4))
    np.save("x.npy", x)
    network = refmodel.load("net.toml")
    sets = refmodel.gen_vectors(network, "sets", each_layer=True, input="x.npy")
    for layer, expected in refmodel.run(network, x).items():
        assert np.array_equal(sets[layer].read(layer), expected)
    assert refmodel.verify(sets).cases == 9


def test_verify_names_every_damaged_or_replaced_set(cli):
    cli(QUICK)
    Path("sets/conv1/input.hex").write_text("0\n")
    cli("gen-vectors --net net.toml --layer pool1 --stimulus ramp --out sets/pool1")
    error = cli("verify sets", status=1).stderr
    assert "2 of the 3 sets" in error and "input.hex" in error and "pool1/manifest.json" in error
    assert "give one" in cli("compare sets net.toml", status=2).stderr


def test_only_our_own_files_are_replaced_or_removed(cli):
    cli(QUICK)
    for name in ("notes.txt", "conv1/dump.txt", "sum/dump.txt", "sum/input.hex"):
        Path("sets", name).write_text("mine")
    cli(f"{QUICK} --layer conv1 --seed 1")
    assert list(refmodel.LayerSets("sets")) == ["conv1"]
    assert not Path("sets/pool1").exists()
    assert contents("sets/sum").keys() == {"dump.txt", "input.hex", ".gitattributes"}
    assert "sum/input.hex" in cli(QUICK, status=2).stderr
    assert list(contents("sets").values()).count(b"mine") == 4
    cli(f"{QUICK} --force")
    assert list(contents("sets").values()).count(b"mine") == 3
    cli("verify sets")


def test_a_folder_is_one_set_or_a_set_for_each_layer(cli):
    cli(QUICK)
    assert "--each-layer" in cli("gen-vectors --net net.toml --out sets", status=2).stderr
    cli(f"{QUICK} --out sets/conv1", status=2)
    Path("other").mkdir()
    Path("other/layers.json").write_text('{"sets": {"../x": {"sha256": ""}}}')
    assert "layers.json" in cli(f"{QUICK} --out other", status=2).stderr
    cli("verify other", status=2)
    cli(f"{QUICK} --layout pool1=depth --out new", status=2)
    assert not Path("new").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_no_worker_outlives_a_run_that_is_stopped(stop):
    line = f"{EACH} --stimulus random --cases 20000000"
    with subprocess.Popen(
        [sys.executable, "-m", "refmodel", *line.split()], stdout=subprocess.PIPE
    ) as process:
        while not Path("sets/conv1/.refmodel-staging/new").exists():
            assert process.poll() is None
            time.sleep(0.02)
        getattr(process, stop)()
        process.communicate(timeout=30)  # the workers hold the pipe too
    assert not Path("sets/layers.json").exists()
    if len(os.sched_getaffinity(0)) > 1:
        assert not list(Path("sets").glob("*/**/*.hex"))


_STOPPED_AT_BIRTH = """
import os, signal
from refmodel.cli import main
from refmodel.engine import processes

processes.cores = lambda: 2
processes.work_alone = lambda: os.kill(os.getpid(), signal.SIGTERM)
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_worker_that_is_stopped_as_it_starts_prints_nothing():
    done = subprocess.run(
        [sys.executable, "-c", _STOPPED_AT_BIRTH, *QUICK.split()], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
