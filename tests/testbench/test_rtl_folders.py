"""Paths, regenerated sets, other formats, missing examples, and the command itself."""

import os
import shlex
import shutil
import signal
import subprocess
import time

import pytest
from click.testing import CliRunner
from rtl_helpers import FLOWS, Flow, make, small_conv
from strategies import build

from refmodel import InputError, gen_vectors
from refmodel.cli import refmodel as cli
from refmodel.layers.tensors import Origin
from refmodel.memory import WRITABLE
from refmodel.network import Network
from refmodel.testbench import write_testbench


@pytest.fixture
def vectors(tmp_path):
    return gen_vectors(small_conv(), tmp_path / "set", cases=2)


@pytest.mark.parametrize("name", FLOWS)
def test_odd_names_stay_text(need, tmp_path, name):
    flow, network = Flow(need, name), small_conv()
    title = 'é """ */ $(error no) {{ 1 }} `x \\'
    network = Network.build(network.document | {"name": title}, network.origin)
    folder = tmp_path / 'it\'s "a" $(set) \\#1; é% '
    out = tmp_path / "my \"tb\" $HOME 'é' #2"
    run = flow.simulate(gen_vectors(network, folder, cases=1), out)
    assert run.passed(), run.text

    golden = folder / "conv-1.output.hex"
    golden.write_text("".join(reversed(golden.read_text().splitlines(keepends=True))))
    command = flow.run(out).text.partition("To find the cause: ")[2].splitlines()[0]
    assert shlex.split(command) == ["refmodel", "compare", str(folder), f"{out}/conv-1.dump.hex"]


def test_the_folders_can_move(need, tmp_path):
    flow, before, after = Flow(need, "icarus"), tmp_path / "before", tmp_path / "after"
    assert flow.simulate(gen_vectors(small_conv(), before / "set"), before / "tb").passed()
    before.rename(after)
    assert flow.run(after / "tb").passed()
    (after / "set").rename(tmp_path / "elsewhere")
    assert flow.run(after / "tb").failed("the set ../set is missing")
    assert flow.run(after / "tb", f"SET={tmp_path / 'elsewhere'}").passed()


def test_a_regenerated_set_needs_a_new_testbench(need, tmp_path, vectors):
    flow = Flow(need, "icarus")
    assert flow.simulate(vectors, tmp_path / "tb").passed()
    vectors = gen_vectors(small_conv(), vectors.folder, cases=3)
    assert flow.run(tmp_path / "tb").failed("run refmodel testbench again")
    assert flow.simulate(vectors, tmp_path / "tb").passed()


@pytest.mark.parametrize("variable", ["SIM=ghdl", "DESIGN=absent.sv", "DESIGN=example_scan.sv"])
def test_nothing_stale_survives_a_run_that_cannot_start(need, tmp_path, vectors, variable):
    flow = Flow(need, "icarus")
    assert flow.simulate(vectors, tmp_path / "tb").passed()
    assert make(tmp_path / "tb", variable).failed("")
    assert not (tmp_path / "tb/conv-1.dump.hex").exists()
    assert not (tmp_path / "tb/refmodel.result").exists()
    assert (vectors.folder / "input.hex").exists()


@pytest.mark.parametrize("format", [name for name in WRITABLE if name not in ("hex", "c")])
def test_other_formats_get_hex_copies(need, tmp_path, vectors, format):
    flow = Flow(need, "icarus")
    other = gen_vectors(small_conv(), tmp_path / "other", cases=2, format=format)
    assert flow.simulate(other, tmp_path / "tb").passed()
    for name in ("input.hex", "conv-1.weights.hex", "conv-1.output.hex"):
        copy = name.replace(".hex", ".words.hex") if format == "ihex" else name
        assert (tmp_path / "tb" / copy).read_bytes() == (vectors.folder / name).read_bytes()
    shutil.copy(other.folder / other.files["input"], other.folder / other.files["conv-1.output"])
    assert flow.run(tmp_path / "tb").failed("the set is not the one")


def test_an_edited_file_is_kept_unless_forced(tmp_path, vectors):
    design = tmp_path / "tb/example.sv"
    write_testbench(vectors, "sv", tmp_path / "tb")
    design.write_text("mine")
    with pytest.raises(InputError, match="has been edited"):
        write_testbench(vectors, "sv", tmp_path / "tb")
    assert design.read_text() == "mine"
    write_testbench(vectors, "sv", tmp_path / "tb", force=True)
    assert "module dut" in design.read_text()


SAME = {"op": "requantize"}
TANH = {"op": "lookup", "function": "tanh", "output": {"type": "s8f7"}}


@pytest.mark.parametrize(
    ("name", "layers", "reason"),
    [
        ("icarus", [SAME | {"output": {"scaling": "float32"}}], 'has no scaling "float32"'),
        ("icarus", [SAME | {"output": {"scaling": "float64"}}], "--set layer0.output.scaling=once"),
        ("cocotb", [SAME, SAME | {"inputs": ["input"]}], "layer1: the example has no branches"),
        ("ghdl", [TANH], "layer0: the example has no lookup in VHDL"),
        ("ghdl", [SAME | {"output": {"type": "s40", "zero_point": 2**35}}], "a VHDL integer"),
    ],
)
def test_what_the_example_cannot_do_is_named(need, tmp_path, name, layers, reason):
    flow = Flow(need, name)
    written = flow.write(gen_vectors(build([1, 2, 2], "s8", *layers), tmp_path / "set"), tmp_path)
    assert reason in written.no_example[0]
    assert not [file for file in written.files if file.startswith("example")]
    assert flow.run(tmp_path).failed(reason)


ADDER = {
    "sv": """
module dut (input clk, rst, in_valid, in2_valid, out_ready, output in_ready, in2_ready, out_valid,
            input [7:0] in_data, in2_data, output [8:0] out_data);
  assign out_valid = in_valid && in2_valid;
  assign {in_ready, in2_ready} = {2{out_valid && out_ready}};
  assign out_data = {1'b0, in_data} + {1'b0, in2_data};
endmodule
""",
    "vhdl": """
library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std_unsigned.all;
entity dut is
  port (clk, rst, in_valid, in2_valid, out_ready : in std_logic;
        in_ready, in2_ready, out_valid : out std_logic;
        in_data, in2_data : in std_logic_vector(7 downto 0);
        out_data : out std_logic_vector(8 downto 0));
end entity;
architecture adder of dut is
begin
  out_valid <= in_valid and in2_valid;
  in_ready <= out_valid and out_ready;
  in2_ready <= in_ready;
  out_data <= ('0' & in_data) + in2_data;
end architecture;
""",
}


@pytest.mark.parametrize("name", ["icarus", "ghdl", "cocotb"])
def test_the_command_writes_a_testbench_for_two_inputs(need, tmp_path, name):
    flow, spec = Flow(need, name), {"shape": [2, 2, 2], "type": "u8"}
    layer = {"name": "sum", "op": "add", "inputs": ["input", "input2"]}
    network = Network.build({"input": spec, "input2": spec, "layer": [layer]}, Origin(tmp_path))
    gen_vectors(network, tmp_path / "set", cases=3)
    arguments = ["testbench", f"{tmp_path}/set", "--lang", flow.lang, "--out", f"{tmp_path}/tb"]
    result = CliRunner().invoke(cli, arguments)
    assert result.exit_code == 0
    assert "input [7:0] in2_data: input2" in result.output
    assert 'sum: the example has no op "add"' in result.output

    assert flow.run(tmp_path / "tb").failed("there is no design")
    design = tmp_path / ("my adder.vhd" if name == "ghdl" else "my adder.sv")
    design.write_text(ADDER["vhdl" if name == "ghdl" else "sv"])
    run = flow.run(tmp_path / "tb", f"DESIGN='{design}'")
    assert run.passed(), run.text


def test_the_command_shows_how_to_put_a_design_in_the_example_s_place(tmp_path, vectors):
    arguments = ["testbench", str(vectors.folder), "--out", f"{tmp_path}/tb"]
    printed = CliRunner().invoke(cli, arguments).output
    assert "  output in_ready\n" in printed
    assert "SIM=icarus DESIGN=YOUR_FILES\n  or, for the example design: make -C" in printed


def test_make_leaves_the_files_that_it_did_not_write(need, tmp_path, vectors):
    flow, folder = Flow(need, "ghdl"), tmp_path / "tb"
    assert flow.simulate(vectors, folder).passed()
    mine = [folder / n for n in ("conv-1.dump.hex", "work-obj08.cf", "refmodel-build/notes.txt")]
    for path in mine:
        path.write_text("from the board\n")
    assert flow.run(folder).failed("make did not write conv-1.dump.hex")
    assert not (folder / "refmodel.result").exists()

    other = tmp_path / "my 'other' dump"
    for _ in range(2):
        assert flow.run(folder, f"DUMP={other}").passed()
        assert other.read_text().lower() == (vectors.folder / "conv-1.output.hex").read_text()
    assert flow.run(folder, "clean").status == 0
    assert [path.read_text() for path in mine] == ["from the board\n"] * 3


def test_nothing_stale_survives_a_killed_run(need, tmp_path, vectors):
    flow, folder = Flow(need, "icarus"), tmp_path / "tb"
    assert flow.simulate(vectors, folder).passed()
    assert (folder / "refmodel.result").read_text() == "PASS\n"
    endless = ["make", "-C", folder, f"DRAIN={2**31 - 1}"]
    with subprocess.Popen(endless, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None and not (folder / "refmodel-build/dump").exists():
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    assert not (folder / "refmodel.result").exists()
    assert not (folder / "conv-1.dump.hex").exists()
    assert flow.run(folder).passed()


def test_a_new_testbench_withdraws_the_old_verdict(need, tmp_path, vectors):
    flow = Flow(need, "icarus")
    assert flow.simulate(vectors, tmp_path / "tb").passed()
    flow.write(vectors, tmp_path / "tb")
    assert not (tmp_path / "tb/refmodel.result").exists()


def test_the_testbench_can_share_the_folder_of_its_set(need, vectors):
    assert Flow(need, "icarus").simulate(vectors, vectors.folder).passed()
