"""A run that is killed, runs out of disk or meets an odd path leaves nothing half written."""

import errno
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from strategies import build
from test_safety import COMMAND, SMALL, contents, limited
from waveforms.waves import write_vcd

import refmodel
from refmodel import folder

LONG = "gen-vectors --stimulus random --cases 1000 --layer pool2 --out set"

_SIGNALLED = """
import contextlib, os, pathlib, signal, sys
from refmodel.cli import main, output

number, moment = int(sys.argv.pop(1)), sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
waiting = [number]

def send(*_):
    if waiting:
        os.killpg(0, waiting.pop())

if moment == "moving":
    pathlib.Path.rename = pathlib.Path.replace = send
else:
    output.progress_bar = lambda _: contextlib.nullcontext(lambda done, _: done and send())
main()
"""


def signalled(line, number, moment):
    """A run that signals itself and its workers, so that no clock decides where it stops.

    It does so while `writing` its cases, or on `moving` the first finished file into place.
    """
    return subprocess.Popen(
        [sys.executable, "-c", _SIGNALLED, str(int(number)), moment, *line.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_run_leaves_the_earlier_set_whole(cli, number):
    cli(SMALL)
    before, process = contents(), signalled(LONG, number, "writing")
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert contents() == before
    assert Path("set", folder.STAGING).exists() == (number == signal.SIGKILL)
    cli(SMALL)
    assert not Path("set", folder.STAGING).exists()


@pytest.mark.parametrize("moves", range(6))
def test_a_run_that_dies_while_moving_files_leaves_no_set_and_is_finished_by_the_next(cli, moves):
    cli(SMALL)
    replace, left = Path.replace, iter(range(moves))

    def dying(self, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        cli(SMALL, "--seed", 1, status=130)
    assert "no manifest.json" in cli("verify set", status=2).stderr
    cli(SMALL, "--seed", 2)
    cli("verify set")


def test_a_full_disk_leaves_the_earlier_set_whole(cli):
    cli(SMALL)
    before = contents()
    full = limited(resource.RLIMIT_FSIZE, 100_000)
    done = subprocess.run(
        [*COMMAND, *LONG.split()], capture_output=True, text=True, preexec_fn=full
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert contents() == before
    assert not Path("set", folder.STAGING).exists()


def test_of_two_runs_into_one_folder_the_second_is_refused(cli):
    process = signalled(LONG, signal.SIGSTOP, "writing")
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    try:
        assert "another run is writing" in cli(SMALL, status=2).stderr
    finally:
        process.send_signal(signal.SIGCONT)
    process.communicate()
    assert process.returncode == 0
    assert refmodel.verify("set").cases == 1000


WRITERS = {
    "per-case": "gen-vectors --net set --per-case weights,bias --stimulus random --out",
    "partials": "gen-vectors --net set --partials channel --stimulus random --out",
    "each-layer": "gen-vectors --net set --each-layer --stimulus random --out",
    "export-c": "export-c --vectors set --out",
    "fit": "fit set dump.hex --out",
    "fuzz": "fuzz --net set --vary fc.units=1..2 --runs 2 --stimulus random --out",
    "gtkw": "compare set wave.vcd --signal data --clock clk --gtkw",
    "import": "import model.onnx --from first --to second --calibrate x.npy --out",
}
"""Commands that lack only the name of what they write. Their files come from `inputs`."""
each_writer = pytest.mark.parametrize("name", WRITERS)


@pytest.fixture(scope="module")
def made_inputs(tmp_path_factory):
    made = tmp_path_factory.mktemp("inputs")
    dense = {"name": "fc", "op": "dense", "units": 3, "output": {"type": "s8", "shift": 9}}
    dense |= {"weights": {"type": "s8"}, "bias": {"type": "s8"}}
    network = build([4, 1, 1], "s8", dense, {"name": "last", "op": "requantize"})
    vectors = refmodel.gen_vectors(network, made / "set", stimulus="random", cases=40)
    shutil.copy(made / "set/last.output.hex", made / "dump.hex")
    write_vcd({"data:8": vectors.read("last").ravel()}, path=made / "wave.vcd")
    np.save(made / "x.npy", vectors.read("input").astype(np.float32))
    model = """<ir_version: 8, opset_import: ["" : 17]>
    cut (float[N, 4, 1, 1] x) => (float[N, 4, 1, 1] y) <float[4, 1, 1, 1] w = {1, 2, 3, 4}> {
        first = Erf(x)
        second = Conv <group = 4> (first, w)
        y = Erf(second)
    }"""
    onnx.save(onnx.parser.parse_model(model), made / "model.onnx")
    return made


@pytest.fixture
def inputs(cli, made_inputs):
    shutil.copytree(made_inputs, ".", dirs_exist_ok=True)


def tree():
    """Every file and folder. A folder holds None."""
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}


def assert_is_as_it_was(name, found, before):
    if name == "fuzz":  # it takes the earlier run away first, since that holds a verdict
        assert found.items() <= before.items()
        assert Path("out/fuzz.json") not in found
    else:
        assert found == before


@each_writer
def test_a_kill_leaves_nothing_half_written_and_the_next_run_clears_up(cli, inputs, name):
    cli(WRITERS[name], "out")
    before, process = tree(), signalled(f"{WRITERS[name]} out", signal.SIGKILL, "moving")
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    shown = {
        path: data for path, data in tree().items() if path in before or "/." not in f"/{path}"
    }
    assert_is_as_it_was(name, shown, before)
    cli(WRITERS[name], "out")
    assert {path: data for path, data in tree().items() if path.suffix != ".part"} == before


@each_writer
def test_a_full_disk_is_named_and_leaves_nothing_half_written(cli, inputs, monkeypatch, name):
    # One layer's failure stops the other workers wherever they are, as a kill does.
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    cli(WRITERS[name], "out")
    before, usual = tree(), resource.getrlimit(resource.RLIMIT_FSIZE)
    largest = max(len(data or "") for path, data in before.items() if path.parts[0] == "out")
    for room in (0, largest - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            message = cli(WRITERS[name], "out", status=2).stderr
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert message.endswith(f"{os.strerror(errno.EFBIG)}\n")
        assert_is_as_it_was(name, tree(), before)
    cli(WRITERS[name], "out")
    assert tree() == before


@each_writer
def test_odd_paths_stay_text_and_a_user_s_file_is_in_the_way(cli, inputs, name):
    odd = Path('it\'s "a" $(set) [1]* \\#; é%\n*/ ')
    shutil.copytree(".", odd, ignore=lambda *_: [odd.parts[0]])
    line = [odd / word if Path(word).exists() else word for word in WRITERS[name].split()]
    out = odd / "--out $HOME\n'"
    printed = cli("", *line, out).stdout
    if name == "fit":
        assert refmodel.load(out).layers
    if advice := printed.partition("Next: ")[2]:
        assert any(word.startswith(str(out)) for word in shlex.split(advice))

    Path("mine").write_text("mine")
    before = tree()
    cli(WRITERS[name], "mine", status=2)
    cli(WRITERS[name], "mine/below", status=2)
    assert tree() == before
