"""`export-c` as a user runs it: the interface, the self-test and the scoreboard."""

import ctypes
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import verilator_runtime
from c_harness import STRICT, run
from strategies import build, lively_inputs

import refmodel

CONV = {"op": "conv", "filters": 2, "kernel": 2, "weights": {"type": "s8"}, "bias": {"type": "s8"}}
CONV["output"] = {"type": "s8", "shift": 8}


@pytest.fixture(autouse=True)
def compiler(need):
    need("gcc")


def selftest(folder):
    files = [f"{folder}/refmodel.c", f"{folder}/refmodel_selftest.c"]
    run("gcc", "-std=c99", *STRICT, *files, "-o", "selftest")
    return lambda vectors: subprocess.run(["./selftest", vectors], capture_output=True, text=True)


def test_the_self_test_passes_only_a_whole_and_equal_set(cli):
    cli("gen-vectors --net conv-tanh-pool --stimulus random --cases 2 --no-check --out set")
    cli("export-c --net set --weights run-time --out c")
    test, network = selftest("c"), refmodel.load("set")
    values = 2 * sum(layer.output.size for layer in network.layers)
    assert test("set").stdout == f"PASS: {values} values in 2 cases\n"

    golden = Path("set", f"{network.layers[-1].name}.output.hex")
    words = golden.read_text().split()
    flipped = f"{int(words[-1], 16) ^ 1:0{len(words[-1])}x}"
    for edited, status, text in (
        ([*words[:-1], flipped], 1, "FAIL: 1 of"),
        (words[:-1], 2, "ends in the middle"),
        (words[: len(words) // 2], 2, "too few cases"),
        ([*words, words[0]], 2, "too many words"),
        ([*words[:-1], "x" * len(flipped)], 2, "not of its type"),
    ):
        golden.write_text("\n".join(edited) + "\n")
        done = test("set")
        assert (done.returncode, text in done.stdout + done.stderr) == (status, True)
    Path("set/input.hex").write_text("")
    assert (test("set").returncode, test("nowhere").returncode) == (2, 2)


def test_any_set_is_unpacked_for_the_self_test(cli):
    packing = "--format coe --layout hwc --lanes 3 --per-case weights"
    cli(f"gen-vectors --layer conv1 --stimulus random --cases 2 --no-check {packing} --out set")
    written = json.loads(cli("export-c --vectors set --out c --json").stdout)
    assert written["inputs"] == {"input": 1024, "conv1.weights": 150}
    assert selftest("c")("c").stdout == "PASS: 9408 values in 2 cases\n"
    assert "drop --net" in cli("export-c --vectors set --layer conv1 --out c", status=2).stderr


def test_no_name_becomes_code_and_each_function_is_right(tmp_path):
    names = ["int", "a-b", "a_b", "_", "NULL", "refmodel_run", "a__b"]
    layers = [{"op": "requantize", "name": name, "output": {"offset": 1}} for name in names]
    layers.append({"op": "add", "name": "work", "inputs": ["int", "int"]})
    network = build([1, 3, 3], "s8", CONV, *layers)
    network = replace(network, name='*/ "; #error ??/ \\')
    model = refmodel.export_c(network, tmp_path, prefix="my_net")
    assert len(set(model.functions.values())) == len(network.layers)
    library = tmp_path / "model.so"
    files = [tmp_path / "my_net.c", tmp_path / "my_net_dpi.c"]
    run("gcc", "-std=c99", *STRICT, "-shared", "-fPIC", *files, "-o", library)

    maps = network.forward(lively_inputs(network, 1))
    for layer in network.layers:
        x, y = maps[layer.inputs[0]].astype(np.int64, order="C"), np.zeros(8, np.int64)
        function = ctypes.CDLL(library)[model.functions[layer.name]]
        assert function(x.ctypes, y.ctypes) == 0
        assert y.tolist() == maps[layer.name].ravel().tolist()


def test_a_layer_takes_other_weights_through_the_dpi_functions(tmp_path):
    refmodel.export_c(build([1, 2, 2], "s8", CONV), tmp_path, weights="run-time")
    files = [tmp_path / "refmodel.c", tmp_path / "refmodel_dpi.c"]
    run("gcc", "-shared", "-fPIC", *files, "-o", tmp_path / "model.so")
    model = ctypes.CDLL(tmp_path / "model.so")
    model.refmodel_dpi_get.restype = ctypes.c_longlong
    x, weights, bias = np.array([90, -70, 50, 30]), np.arange(-80, 80, 20).reshape(2, 4), [127, -99]
    for at, value in enumerate([*x, *weights.flat, *bias]):
        model.refmodel_dpi_put(at, ctypes.c_longlong(value))
    assert model.refmodel_dpi_call(1) == 0
    assert list(map(model.refmodel_dpi_get, (0, 1))) == ((weights @ x + bias + 128) >> 8).tolist()


def test_files_are_kept_and_prefixes_checked(cli):
    cli("export-c --net prewitt --out c")
    cli("export-c --net prewitt --out c")
    cli("export-c --net prewitt --out c --prefix edges")
    Path("c/refmodel.c").write_text("mine")
    assert "has been edited" in cli("export-c --net prewitt --out c", status=2).stderr
    assert Path("c/refmodel.c").read_text() == "mine"
    cli("export-c --net prewitt --out c --force")
    assert Path("c/edges.c").exists()
    assert "prefix" in cli("export-c --net prewitt --out c --prefix ../x", status=2).stderr


def test_the_scoreboard_on_verilator(tmp_path, need):
    need("verilator", "make", "g++")
    fir = {"name": "fir", "op": "conv", "filters": 1, "kernel": [1, 3]}
    fir |= {
        "weights": {"type": "s4", "raw": [[[[3, -5, 7]]]]},
        "output": {"type": "s8", "shift": 3},
    }
    refmodel.export_c(build([1, 1, 10], "s8", fir), tmp_path)
    files = [
        "refmodel_pkg.sv",
        Path(__file__).with_name("scoreboard_tb.sv"),
        tmp_path / "refmodel.c",
        tmp_path / "refmodel_dpi.c",
    ]
    shared = ["-MAKEFLAGS", " ".join(verilator_runtime.make_variables(has_delays=False))]
    run("verilator", "--binary", "--top-module", "scoreboard_tb", *shared, *files, cwd=tmp_path)
    good, rounds_down, short, silent = (
        run(tmp_path / "obj_dir/Vscoreboard_tb", f"+bug={bug}").decode() for bug in range(4)
    )
    assert "no input gives status 1\nlayer gives -50" in good
    assert "PASS 160 compared, 0 errors" in good
    assert "FAIL 160 compared" in rounds_down
    assert "FAIL 159 compared, 0 errors" in short
    assert "FAIL 0 compared" in silent
