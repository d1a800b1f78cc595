"""A testbench needs only a compiler: no make, shell or link. Other tools take its files too."""

import ntpath
import os
import shlex
import sys

import pytest
import verilator_runtime
from conftest import unavailable
from rtl_helpers import (
    FLOWS,
    QUICK_FLOWS,
    Flow,
    command,
    identity_set,
    small_conv,
)
from strategies import build

from refmodel import gen_vectors, write_testbench

NOISY = """
module dut (input clk, rst, in_valid, output in_ready, input [9:0] in_data,
            output out_valid, input out_ready, output [9:0] out_data);
  assign in_ready = out_ready, out_valid = in_valid, out_data = in_data;
  initial begin $write("ERROR: count 0 "); $warning("mine"); #900 $write("so "); {more}; end
endmodule
"""


def compile_listed(name, bench, work):
    """Returns a function that runs it in `work`, with options such as set=FOLDER."""
    files = [bench / line for line in (bench / "files.f").read_text().split()]
    shared = shlex.join(verilator_runtime.make_variables()) if name == "verilator" else ""
    build, start, mark = {
        "icarus": (
            ["iverilog", "-g2012", "-s", "testbench", "-I", bench, *files],
            ["vvp", "-n", "a.out"],
            "+",
        ),
        "verilator": (
            [
                *("verilator", "--binary", "--assert", "--top-module", "testbench", f"-I{bench}"),
                *("-MAKEFLAGS", shared, *files),
            ],
            ["obj_dir/Vtestbench"],
            "+",
        ),
        "ghdl": (["ghdl", "-a", "--std=08", *files], ["ghdl", "-r", "--std=08", "testbench"], "-g"),
        "cocotb": (None, [sys.executable, "-B", bench / "testbench.py"], "+"),
    }[name]
    if build:
        built = command(*build, cwd=work)
        assert built.status == 0, built.text
    return lambda *options: command(*start, *(mark + option for option in options), cwd=work)


@pytest.mark.parametrize("name", FLOWS)
def test_it_runs_in_any_folder_on_a_set_that_has_moved(need, tmp_path, name):
    bench, work, moved = tmp_path / "tb", tmp_path / "work", tmp_path / "my vectors"
    Flow(need, name).write(gen_vectors(small_conv(), tmp_path / "set", cases=2), bench)
    (tmp_path / "set").rename(moved)
    work.mkdir()
    simulate = compile_listed(name, bench, work)
    run = simulate(f"set={moved}", "dump=got.txt")
    assert run.status == 0 and "All 54 values match" in run.text, run.text
    assert (work / "got.txt").read_text().lower() == (moved / "conv-1.output.hex").read_text()
    assert (work / "refmodel.result").read_text() == "PASS\n"

    run = simulate("dump=got.txt")
    assert run.status != 0
    assert (work / "refmodel.result").read_text().startswith("FAIL")
    assert (work / "got.txt").read_text() == ""


@pytest.mark.parametrize("name", QUICK_FLOWS)
def test_in_its_own_folder_it_needs_no_option_but_the_same_weights(need, tmp_path, name):
    bench, folder = tmp_path / "tb", tmp_path / "it's a `set`"
    Flow(need, name).write(gen_vectors(small_conv(), folder, cases=2), bench)
    for path in folder.glob("*.hex"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    simulate = compile_listed(name, bench, bench)
    run = simulate()
    assert run.status == 0 and "All 54 values match" in run.text, run.text

    (folder / "conv-1.bias.hex").write_text("001\n002\n003\n")
    assert simulate().failed("the copy of conv-1.bias.hex is not the set's")


@pytest.mark.parametrize("name", ["icarus", "cocotb"])
@pytest.mark.parametrize("more", ["assert (0)", "assert (1)"])
def test_an_error_of_the_design_fails_without_make(need, tmp_path, name, more):
    flow = Flow(need, name)
    flow.write(identity_set(tmp_path), tmp_path)
    noisy = NOISY.replace("ERROR: count 0 ", "") if name == "cocotb" else NOISY
    flow.design(tmp_path, {"sv": noisy}, more=more)
    if name == "cocotb":
        run = command(sys.executable, "-B", "testbench.py", "mine.sv", cwd=tmp_path)
    else:
        command("iverilog", "-g2012", "refmodel_pkg.sv", "mine.sv", "testbench.sv", cwd=tmp_path)
        run = command("vvp", "-n", "-l", "run.log", "a.out", "+log=run.log", cwd=tmp_path)
    is_right = more == "assert (1)"
    assert (run.status == 0) == is_right, run.text
    assert ((tmp_path / "refmodel.result").read_text() == "PASS\n") == is_right


def test_a_set_on_another_drive_is_named_in_full(need, tmp_path, monkeypatch):
    flow, vectors = Flow(need, "icarus"), identity_set(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.relpath(r"D:\set", r"C:\tb"))
        flow.write(vectors, tmp_path / "tb")
    (tmp_path / "deeper").mkdir()
    bench = (tmp_path / "tb").rename(tmp_path / "deeper/tb")
    assert "All 24 values match" in compile_listed("icarus", bench, bench)().text


def test_too_old_a_cocotb_is_named(need, tmp_path):
    flow = Flow(need, "cocotb")
    flow.write(identity_set(tmp_path), tmp_path)
    (tmp_path / "cocotb.py").write_text('__version__ = "1.8.1"')
    assert flow.run(tmp_path).failed("has cocotb 1.8.1; install 1.9 or later")


@pytest.fixture
def every_module(tmp_path):
    """A set whose example needs all the modules."""
    conv = {"op": "conv", "filters": 2, "kernel": 2, "padding": 1, "weights": {"type": "s4"}}
    conv |= {"bias": {"type": "s6"}, "output": {"type": "s6f4", "multiplier": 3, "shift": 7}}
    tanh = {"op": "lookup", "function": "tanh", "output": {"type": "s6f5"}}
    network = build([1, 3, 3], "s4", conv, tanh, {"op": "pool", "mode": "avg", "kernel": 2})
    return gen_vectors(network, tmp_path / "set", cases=2, stimulus="random", lanes=2)


@pytest.mark.parametrize(
    "options",
    [{}, {"axis": True, "stream": "weights,bias,input"}, {"backpressure": "none", "last": True}],
    ids=["example", "axis", "no ready"],
)
def test_slang_finds_nothing_wrong(tmp_path, every_module, options):
    """It takes each file as a unit of its own, and keeps to the standard as vendors' tools do."""
    try:
        from pyslang.driver import CommandLineOptions, Driver
    except ImportError:
        unavailable("pyslang is not installed")
    bench = write_testbench(every_module, "sv", tmp_path / "tb", **options)
    files = [bench.folder / name for name in (bench.folder / "files.f").read_text().split()]
    if bench.no_example:
        files.append(tmp_path / "empty.sv")
        ports = ", ".join(bench.ports)
        files[-1].write_text(f"`timescale 1ns / 1ps\nmodule dut ({ports}); endmodule\n")
    driver = Driver()
    driver.addStandardArgs()
    line = " ".join(["slang --top testbench -Werror", *(f'"{file}"' for file in files)])
    assert driver.parseCommandLine(line, CommandLineOptions())
    assert driver.processOptions() and driver.parseAllSources()
    assert driver.runFullCompilation(False)


def test_the_netlist_that_yosys_makes_of_the_example_passes(need, tmp_path, every_module):
    need("yosys")
    flow, bench = Flow(need, "icarus"), tmp_path / "tb"
    flow.write(every_module, bench)
    design = " ".join((bench / "files.f").read_text().split()[:-1])
    script = f"read_verilog -sv {design}; prep -top dut; check -assert; write_verilog netlist.v"
    synthesis = command("yosys", "-q", "-p", script, cwd=bench)
    assert synthesis.status == 0, synthesis.text
    run = flow.run(bench, "DESIGN=netlist.v")
    assert run.passed(), run.text
