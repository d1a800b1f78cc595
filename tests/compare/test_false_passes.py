"""A pass means that the design's dumps were checked, and advice on reading them works."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import refmodel

GOLDEN = Path("set/conv1.output.hex")
COMMAND = [sys.executable, "-m", "refmodel"]
TWO_HEADS = """
input = { shape = [4, 1, 1], type = "s8" }
layer = [
  { name = "boxes", op = "dense", units = 4, weights = { type = "s4" } },
  { name = "classes", op = "dense", inputs = ["input"], units = 3, weights = { type = "s4" } },
]
"""


@pytest.fixture
def golden(cli):
    """The lines of the output of `set`: two cases of 2x6x6 values. `sim` is an empty folder."""
    cli("gen-vectors --net prewitt --set input.shape=[1,8,8] --stimulus random --cases 2 --out set")
    Path("sim").mkdir()
    return GOLDEN.read_text().splitlines()


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def copy_the_set():
    for path in Path("set").glob("*.hex"):
        shutil.copy(path, "sim")


DECOYS = {
    "the whole set": copy_the_set,
    "one copy": lambda: shutil.copy(GOLDEN, "sim"),
    "a symbolic link": lambda: Path("sim/conv1.hex").symlink_to(GOLDEN.absolute()),
    "a hard link": lambda: os.link(GOLDEN, "sim/conv1.hex"),
    "named expected": lambda: shutil.copy(GOLDEN, "sim/conv1_expected.hex"),
    "renamed": lambda: shutil.copy(GOLDEN, "sim/conv1.mem"),
}


@pytest.mark.parametrize("decoy", DECOYS)
def test_a_golden_file_never_stands_in_for_a_dump_beside_it(cli, golden, decoy):
    DECOYS[decoy]()
    for name, lines in [
        ("dut_out.txt", ["000"] * len(golden)),
        ("dut_out.txt", []),
        ("dut_out.txt", ["results:", *golden]),
        ("y.dat", golden[:20]),
        ("y.txt", []),
        ("y.dat", ["xxx"] * len(golden)),
        ("run.log", ["-1"] * len(golden)),
        ("ref_design.txt", golden[::-1]),
    ]:
        write(f"sim/{name}", lines)
        assert name in cli("compare set sim", status=2).stderr
        Path("sim", name).unlink()

    write("sim/dut_conv1.txt", golden[::-1])
    result = json.loads(cli("compare set sim --json --no-diagnose", status=1).stdout)
    assert result["dumps"] == {"conv1": "sim/dut_conv1.txt"}
    assert len(result["golden"]) == 1
    write("sim/dut_conv1.txt", (f"{line.upper()} " for line in golden))
    assert "Read from sim/dut_conv1.txt" in cli("compare set sim").stdout


def test_a_golden_file_in_another_format_is_no_better(cli, golden):
    np.save("sim/conv1.npy", refmodel.VectorSet("set").read("conv1"))
    write("sim/dut_out.txt", ["0"] * len(golden))
    assert "dut_out.txt could be the design's dump" in cli("compare set sim", status=2).stderr


@pytest.mark.parametrize("format", ["coe", "ihex"])
def test_nor_are_the_hex_copies_that_a_testbench_reads(cli, golden, format):
    cli(f"gen-vectors --net set --stimulus random --cases 2 --format {format} --out other")
    cli("testbench other --lang sv --out sim")
    assert "taken for golden files" in cli("compare other sim", status=2).stderr
    write("sim/conv1.dump.hex", golden)
    assert "Read from sim/conv1.dump.hex" in cli("compare other sim").stdout


@pytest.mark.parametrize("decoy", ["the whole set", "a symbolic link", "named expected"])
def test_golden_files_alone_are_no_dump(cli, golden, decoy):
    DECOYS[decoy]()
    assert "taken for golden files" in cli("compare set sim", status=2).stderr


def test_a_simulation_s_other_files_do_not_stop_a_pass(cli, golden):
    for name in ("input.hex", "conv1.weights.hex", "network.toml", "manifest.json", "model.onnx"):
        shutil.copy(f"set/{name}", "sim")
    write("sim/dut_conv1.txt", golden)
    write("sim/again.txt", golden)
    write("sim/dut_in.txt", range(128))
    write("sim/seed.txt", [42])
    write("sim/passed", [])
    write("sim/stderr.txt", [])
    write("sim/sim.log", ["PASS: 144 beats in 200 clocks"])
    write("sim/Makefile", ["run:", "\tvvp sim.vvp"])
    assert "Read from sim/dut_conv1.txt" in cli("compare set sim").stdout


def test_the_set_itself_is_not_taken_for_a_design(cli, golden):
    cli("compare set set", status=2)
    write("set/dut_out.txt", golden[::-1])
    assert "set/dut_out.txt" in cli("compare set set", status=2).stderr
    Path("dump.hex").symlink_to(GOLDEN)
    assert "is a link" in cli("compare set dump.hex", status=2).stderr
    assert "no design was checked" in cli("compare set --junit j.xml", GOLDEN).stdout
    assert ElementTree.parse("j.xml").find(".//testcase")[0].tag == "skipped"


def test_every_output_of_a_network_is_required(cli):
    Path("net.toml").write_text(TWO_HEADS)
    cli("gen-vectors --net net.toml --stimulus random --out set")
    Path("sim").mkdir()
    shutil.copy("set/classes.output.hex", "sim/dut_classes.txt")
    for dump in ("sim", "sim/dut_classes.txt"):
        result = json.loads(cli(f"compare set {dump} --json --junit j.xml", status=1).stdout)
        assert (result["match"], result["lacks"]) == (False, ["boxes"])
        assert ElementTree.parse("j.xml").find(".//testcase[@name='boxes']")[0].tag == "failure"
        text = cli(f"report set {dump} --out r.html --no-qualify", status=1).stdout
        assert "no dump of boxes" in text
        assert '<div class="note bad">' in Path("r.html").read_text()
        assert "give --layer classes" in text
        assert "lack of a dump: boxes" in cli(f"compare set {dump} --layer classes").stdout
    shutil.copy("set/boxes.output.hex", "sim/dut_boxes.txt")
    assert refmodel.compare_dump("set", "sim").compared == 8 * (4 + 3)


RESULTS = [("compare", "--junit"), ("report", "--out")]


@pytest.mark.parametrize(("command", "option"), RESULTS)
def test_no_earlier_pass_survives_a_refused_run(cli, golden, command, option):
    write("dump.hex", golden)
    for line in (
        f"{command} set missing.hex {option} result",
        f"{command} nowhere dump.hex {option} result",
        f"{command} set dump.hex --lanes 0 {option}=result",
        f"{command} set dump.hex --no-such-option {option} result",
        f"{command} {option} result",
        f"--json {command} set dump.hex {option} result",
    ):
        cli(f"{command} set dump.hex {option} result")
        cli(f"{command} {option} result --help")
        assert "MATCH" in Path("result").read_text()
        cli(line, status=2)
        assert not Path("result").exists() or "MATCH" not in Path("result").read_text()


def test_nor_one_from_python_or_behind_a_link(cli, golden):
    Path("link.html").symlink_to("page.html")
    assert refmodel.write_report("set", "link.html", write("dump.hex", golden))
    with pytest.raises(refmodel.InputError):
        refmodel.write_report("set", "link.html", "missing.hex")
    assert not Path("page.html").exists()


def test_a_closed_stdout_does_not_keep_the_failure_from_the_junit_file(cli, golden):
    cli("compare set --junit j.xml", write("dump.hex", golden))
    write("dump.hex", golden[::-1])
    reader, writer = os.pipe()
    os.close(reader)
    line = "compare set dump.hex --junit j.xml --no-diagnose"
    assert subprocess.run([*COMMAND, *line.split()], stdout=writer).returncode == 1
    os.close(writer)
    assert ElementTree.parse("j.xml").find("testsuite").get("failures") == "1"


def test_no_earlier_pass_survives_a_kill(cli, golden):
    cli("compare set --junit j.xml", write("dump.hex", golden))
    slow = "import time, refmodel.compare as c, refmodel.cli as cli\n"
    slow += "c.compare_dump = lambda *_, **__: (open('started', 'w'), time.sleep(60))\ncli.main()"
    line = "compare set dump.hex --junit j.xml"
    process = subprocess.Popen([sys.executable, "-c", slow, *line.split()])
    while not Path("started").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not Path("j.xml").exists()


def advice(text):
    """Each run of options that the text tells the user to give."""
    pattern = r"(?:give|compare with) ((?:--[a-z-]+ [^ \n]*[^ .\n] ?)+)"
    return [shlex.split(options) for options in re.findall(pattern, text)]


def as_hwc(lines):
    return np.reshape(lines, (2, 2, 6, 6)).transpose(0, 2, 3, 1).ravel().tolist()


@pytest.mark.parametrize(
    ("change", "given"),
    [
        (lambda lines: ["0", *lines], ""),
        (lambda lines: ["0", "0", *lines, "0", "0", "0"], ""),
        (lambda lines: ["0", "0", "0", *lines], "--skip 1"),
        (lambda lines: ["0", *lines, "0"], "--count 144"),
        (lambda lines: ["0", "0", *lines], "--count 146"),
        (lambda lines: ["0", *lines], "--cases 1"),
        (lambda lines: [*lines, "xxx"], ""),
        (lambda lines: lines[:72], ""),
        (as_hwc, ""),
        (lambda lines: [*as_hwc(lines), "0"], ""),
    ],
)
def test_all_advice_on_reading_a_dump_makes_it_pass(cli, golden, change, given):
    line = f"compare set {write('dump.hex', change(golden))} {given}"
    offered = advice(cli(line, status=1).stdout)
    assert offered
    for options in offered:
        cli(line, *options)


def test_a_late_dump_that_lacks_its_end_is_told_so(cli, golden):
    text = cli("compare set", write("dump.hex", ["0", *golden[:-1]]), status=1).stdout
    assert "compare with" not in text
    assert "stops 1 short of the last value" in text
    assert advice(text) == [["--skip", "1"]]
    cli("compare set --skip 1", write("dump.hex", ["0", *golden]))


def test_advice_suits_the_dump_that_it_is_about(cli):
    shape = "--set input.shape=[1,8,8]"
    cli(f"gen-vectors --net lenet5-tanh --layer conv1:pool1 {shape} --stimulus random --out set")
    Path("sim").mkdir()
    shutil.copy("set/tanh1.output.hex", "dump.txt")
    assert advice(cli("compare set dump.txt", status=2).stderr) == [["--layer", "tanh1"]]
    write("sim/dut_conv1.txt", ["0", *GOLDEN.read_text().splitlines()])
    shutil.copy("set/pool1.output.hex", "sim/dut_pool1.txt")
    text = cli("compare set sim", status=1).stdout
    assert "(for sim/dut_conv1.txt alone)" in text
    for options in advice(text):
        cli("compare set sim/dut_conv1.txt", *options)
