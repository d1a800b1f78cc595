"""Waveforms as Icarus, Verilator and GHDL write them."""

import json
import subprocess
from pathlib import Path

import pytest
from waves import OUTPUTS, SUMS, WEIGHTS, X, write_set

import refmodel

HERE = Path(__file__).parent
PORTS = {"signal": "out_data", "valid": "out_valid,out_ready", "clock": "clk"}
OPTIONS = "--signal out_data --valid out_valid,out_ready --clock clk"


@pytest.fixture(scope="module")
def mac_set(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("mac"))


@pytest.fixture(scope="session")
def waves(tmp_path_factory, need):
    need("iverilog", "ghdl")
    folder = tmp_path_factory.mktemp("waves")
    for command in (
        ["iverilog", "-g2012", HERE / "mac_tb.sv"],
        ["vvp", "a.out", "+wave=good.vcd"],
        ["vvp", "a.out", "+bug", "+wave=icarus.vcd"],
        ["vvp", "a.out", "-fst", "+bug", "+wave=icarus.fst"],
        ["ghdl", "-a", "--std=08", HERE / "mac_tb.vhd"],
        ["ghdl", "-e", "--std=08", "mac_tb"],
        ["ghdl", "-r", "--std=08", "mac_tb", "--wave=good.ghw"],
        [
            "ghdl",
            "-r",
            "--std=08",
            "mac_tb",
            "-gBUG=true",
            "--vcd=ghdl.vcd",
            "--fst=ghdl.fst",
            "--wave=ghdl.ghw",
        ],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)
    for name in ("verilator.vcd", "verilator.fst"):
        (folder / name).symlink_to(HERE / name)
    return folder


def edges():
    """The times in ns of the design's steps and of its outputs, from a model of its handshake."""
    steps, outputs, valid, ready = [], [], False, False
    for cycle in range(90):
        if valid and ready:
            outputs.append(10 * cycle + 5)
            valid = False
        elif not valid and len(steps) < 48:
            steps.append(10 * cycle + 5)
            valid = len(steps) % 4 == 0
        ready = cycle % 3 == 0
    return steps, outputs


@pytest.mark.parametrize(
    "name",
    [
        "icarus.vcd",
        "icarus.fst",
        "verilator.vcd",
        "verilator.fst",
        "ghdl.vcd",
        "ghdl.fst",
        "ghdl.ghw",
    ],
)
def test_a_bug_is_found_at_its_time(mac_set, waves, name):
    result = refmodel.compare_dump(
        mac_set, waves / name, diagnose=False, accumulator="acc", enable="acc_en", **PORTS
    )
    output, accumulator = result.as_json()["layers"]
    (steps, outputs), unit = edges(), 10**6 if name.startswith("ghdl") else 10**3
    assert (output["compared"], output["length_problem"]) == (12, None)
    assert [(d["case"], d["channel"], d["time"], d["actual"]) for d in output["first"]] == [
        (2, 1, outputs[7] * unit, OUTPUTS[7] + 1)
    ]
    assert (accumulator["compared"], accumulator["mismatches"]) == (48, 2)
    first = accumulator["first"][0]
    assert (first["time"], first["step"], first["tap"]) == (steps[30] * unit, 30, [2, 0, 0])
    assert (first["input"], first["weight"]) == (X[2, 2], WEIGHTS[1, 2])
    assert (first["expected"], first["actual"]) == (SUMS[2, 1, 2], SUMS[2, 1, 2] + 64)


def test_a_right_design_passes(mac_set, waves, cli):
    printed = cli("compare", mac_set, waves / "good.vcd", *OPTIONS.split()).stdout
    assert "MATCH. All 12 values are equal (4 cases). Read from mac_tb.out_data in" in printed
    elements = PORTS | {"signal": "nibbles[1],nibbles[0]", "clock": "Clk"}
    assert refmodel.compare_dump(mac_set, waves / "good.ghw", **elements).match


def test_what_the_user_is_told(mac_set, waves, cli):
    given = f"{OPTIONS} --accumulator acc --enable acc_en --gtkw bug.gtkw --junit j.xml".split()
    printed = cli("compare", mac_set, waves / "icarus.vcd", *given, status=1).stdout
    steps, outputs = edges()
    assert f"It first goes wrong at time {steps[30]}000 ({steps[30]} ns)" in printed
    assert f"channel 2, i 0, j 0, with input {X[2, 2]}, weight {WEIGHTS[1, 2]}" in printed
    assert f"{outputs[7]}000 ({outputs[7]} ns)" in printed
    assert Path("j.xml").read_text().count("<failure") == 2

    saved = Path("bug.gtkw").read_text().splitlines()
    markers = next(line for line in saved if line.startswith("*")).split()[2:]
    assert markers == [f"{ns}000" for ns in (*steps[30:32], outputs[7])] + ["-1"] * 23
    assert {"mac_tb.clk", "mac_tb.out_data", "mac_tb.dut.acc"} <= {s.split("\\")[0] for s in saved}
    Path("bug.gtkw").write_text("my own view")
    assert "--force" in cli("compare", mac_set, waves / "icarus.vcd", *given, status=2).stderr

    given = f"{OPTIONS} --no-qualify --out page.html".split()
    cli("report", mac_set, waves / "icarus.fst", *given, "--gtkw", "bug.gtkw", status=2)
    cli("report", mac_set, *given, "--gtkw", "new.gtkw", status=2)
    assert not Path("page.html").exists()
    cli("report", mac_set, waves / "icarus.fst", *given, status=1)
    assert f"({outputs[7]} ns)" in Path("page.html").read_text()


@pytest.mark.parametrize("name", ["verilator.fst", "ghdl.ghw"])
def test_without_a_signal_the_likely_ones_are_listed(mac_set, waves, cli, name):
    lines = cli("compare", mac_set, waves / name, status=2).stderr.splitlines()
    leaves = [{word.rpartition(".")[2] for word in line.split(", ")} for line in lines[1:]]
    assert leaves == [{"out_data"}, {"clk"}, {"out_valid", "out_ready", "acc_en"}]


@pytest.mark.parametrize("name", ["good.vcd", "good.ghw", "icarus.fst"])
def test_a_cut_off_file_is_an_error(mac_set, waves, cli, name):
    whole, cut = (waves / name).read_bytes(), Path(name)
    for size in (40, len(whole) - 2):
        cut.write_bytes(whole[:size])
        assert "cut off" in cli(f"compare {OPTIONS}", mac_set, cut, status=2).stderr


def test_an_integer_that_ghdl_writes_as_one_bit_is_refused(mac_set, waves, cli):
    failed = cli("compare --signal step --clock clk", mac_set, waves / "ghdl.fst", status=2)
    assert "write a GHW or VCD" in failed.stderr


def test_the_accumulator_alone(mac_set, waves, cli):
    line = "compare --accumulator acc --enable acc_en --clock clk --json"
    found = json.loads(cli(line, mac_set, waves / "good.ghw").stdout)
    assert (found["match"], found["compared"], found["layer"]) == (True, 48, "fc.accumulator")
    assert found["timing"] == "each enabled edge loads the sum after one step"
