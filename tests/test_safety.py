"""Nothing is lost, nothing half-written looks good, and nothing absurd is attempted."""

import errno
import json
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
from waveforms.waves import write_vcd

import refmodel
from refmodel import folder

COMMAND = [sys.executable, "-m", "refmodel"]
SMALL = "gen-vectors --net prewitt --stimulus random --out set"
LONG = "gen-vectors --stimulus random --cases 1000 --layer pool2 --out set"


def contents(path="set"):
    return {file.name: file.read_bytes() for file in Path(path).iterdir() if file.is_file()}


def limited(limit, size):
    return lambda: resource.setrlimit(limit, (size, size))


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


def test_regenerating_replaces_only_the_set_s_own_files(cli):
    cli(SMALL)
    Path("set/my_dump.hex").write_text("mine")
    Path("set/input.hex").write_text("edited")
    before = contents()
    assert "input.hex has been edited" in cli(SMALL, "--seed", 1, status=2).stderr
    assert contents() == before

    cli(SMALL, "--format", "dec")  # needs none of the old names
    assert {name for name in contents() if name.endswith(".hex")} == {"my_dump.hex", "input.hex"}
    assert "input.hex was not written by this command" in cli(SMALL, status=2).stderr
    cli(SMALL, "--force")
    cli("verify set")
    assert contents()["my_dump.hex"] == b"mine"
    listed = refmodel.VectorSet("set").manifest.files
    assert contents().keys() - listed == {"manifest.json", ".gitattributes", "my_dump.hex"}


def test_another_tool_s_manifest_gives_no_right_to_its_files(cli):
    Path("set").mkdir()
    Path("set/top.v").write_text("module top; endmodule")
    files = {"top.v": {"sha256": folder.sha256(Path("set/top.v"))}}
    for keys in ({"project": "chip"}, {"format_version": 1}):
        Path("set/manifest.json").write_text(json.dumps(keys | {"files": files}))
        before = contents()
        assert "manifest.json was not written by this command" in cli(SMALL, status=2).stderr
        assert contents() == before
    cli(SMALL, "--force")
    assert Path("set/top.v").exists()


@pytest.mark.parametrize("name", ["network.toml", "manifest.json", "model.onnx"])
def test_a_user_s_file_with_one_of_our_names_is_in_the_way(cli, name):
    Path("set").mkdir()
    Path("set", name).write_text("{}")
    assert "--force" in cli(SMALL, status=2).stderr
    assert contents() == {name: b"{}"}


def test_a_run_does_not_change_the_files_that_it_reads(cli):
    cli(SMALL)
    before = contents()
    Path("link.hex").symlink_to("set/input.hex")
    for options in (
        "--input set/input.hex --cases 1",
        "--set conv1.weights.file=set/conv1.weights.hex --weight-layout hwio",
        "--set conv1.weights.file=set/conv1.weights.hex --format dec",
        "--input link.hex --cases 1",
        "--net set --weight-layout hwio",
        "--net set/network.toml --set conv1.stride=2",
    ):
        assert (
            "is read by this run"
            in cli(f"gen-vectors --net prewitt --out set {options}", status=2).stderr
        )
    assert "--force" in cli("export-onnx --out set/model.onnx", status=2).stderr
    assert contents() == before
    cli("gen-vectors --net set --stimulus random --cases 3 --out set")  # changes only the cases
    cli("gen-vectors --net set --input set/input.hex --weight-layout hwio --out set --force")
    cli("verify set")


@pytest.mark.parametrize("layer", ["conv1", "pool1"])
def test_a_set_is_not_cut_down_to_one_of_its_own_layers(cli, layer):
    cli("gen-vectors --layer conv1:pool1 --stimulus random --cases 1 --out set")
    before = contents()
    line = f"gen-vectors --net set --layer {layer} --stimulus random --out set"
    assert "is read by this run" in cli(line, status=2).stderr
    assert contents() == before


def test_a_link_is_replaced_and_not_followed(cli):
    Path("precious").write_text("mine")
    Path("set").mkdir()
    Path("set/input.hex").symlink_to("../precious")
    cli(SMALL, status=2)
    cli(SMALL, "--force")
    assert Path("precious").read_text() == "mine"


def test_single_files_replace_only_their_own_kind(cli):
    Path("trained.onnx").write_bytes(b"a user's model")
    assert "--force" in cli("export-onnx --out trained.onnx", status=2).stderr
    assert Path("trained.onnx").read_bytes() == b"a user's model"
    cli("export-onnx --net prewitt --out ours.onnx")
    small = Path("ours.onnx").stat().st_size
    cli("export-onnx --out ours.onnx")
    assert Path("ours.onnx").stat().st_size > small


@pytest.mark.parametrize(
    ("line", "old", "new"),
    [
        ("export-onnx --net prewitt --out", b"prewitt", b"my edge"),
        ("report set --no-qualify --out", b"</h1>", b"</h1><p>Signed off</p>"),
        ("compare set dump.hex --junit", b"MATCH", b"Signed off"),
    ],
)
def test_an_edited_file_of_ours_is_the_user_s(cli, line, old, new):
    cli(SMALL)
    shutil.copy("set/conv1.output.hex", "dump.hex")
    path = Path("result")
    cli(line, path)
    written = path.read_bytes()
    for edited in (written.replace(old, new), written + b"a note"):
        path.write_bytes(edited)
        assert "is not as this command wrote it" in cli(line, path, status=2).stderr
        cli(line, path, "--no-such-option", status=2)
        assert path.read_bytes() == edited
        cli(line, path, "--force")
        assert path.read_bytes() == written
    assert "was not written by this command" in cli(line, "dump.hex", status=2).stderr


def test_an_edited_imported_network_is_the_user_s(cli, data):
    line = f"import {data}/models/mnist_qoperator.onnx --cases 1 --out net"
    cli(line)
    with Path("net/network.toml").open("a") as stream:
        stream.write("# mine\n")
    before = contents("net")
    assert "has been edited" in cli(line, status=2).stderr
    assert contents("net") == before


@pytest.mark.parametrize("format", ["hex", "dec", "real", "coe", "mif", "ihex", "c"])
def test_a_set_with_crlf_line_ends_is_the_same_set(cli, format):
    cli(SMALL, "--format", format, "--cases", 1, "--set", "input.shape=[1,5,5]", "--trace")
    file = refmodel.VectorSet("set").files["conv1.output"]
    shutil.copy(Path("set", file), ".")
    for name, data in contents().items():
        if name != "model.onnx":
            Path("set", name).write_bytes(data.replace(b"\n", b"\r\n"))
    cli("verify set")
    cli("compare set", file)
    cli("explain set --at 0,0,0,0")
    cli("report set --out page.html")
    cli("testbench set --lang sv --out tb")
    cli("show --net set")
    cli(SMALL, "--format", format)


def test_a_binary_file_with_converted_line_ends_is_not_believed(cli):
    cli(SMALL, "--format", "raw")
    path = Path("set/input.raw")
    path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert "line ends" in cli("verify set", status=1).stderr


def test_git_leaves_a_set_s_bytes_alone(cli, need):
    need("git")
    Path("set").mkdir()
    Path("set/notes.txt").write_text("mine\n")
    cli(SMALL, "--format", "raw", "--set", "input.range=[10,100]", "--trace")  # looks like text
    git = "git -c core.autocrlf=true -c user.name=a -c user.email=a@example.com"
    script = f"{git} init . && {git} add set && {git} commit -m set && {git} clone . clone"
    subprocess.run(script, shell=True, check=True, capture_output=True)
    before, after = contents(), contents("clone/set")
    assert {name for name in before if before[name] != after[name]} <= {
        ".gitattributes",
        "notes.txt",
    }
    assert after["notes.txt"] == b"mine\r\n"

    Path("set/.gitattributes").write_text("mine")
    cli(SMALL)
    assert contents()[".gitattributes"] == b"mine"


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


@pytest.mark.parametrize(
    "line",
    [
        "gen-vectors --cases 100000000000",
        "gen-vectors --net prewitt --set input.shape=[1000,100000,100000]",
        "gen-vectors --net prewitt --set conv1.padding=100000000",
        "gen-vectors --net prewitt --set conv1.weights.random=[0,1] --set conv1.filters=200000000",
        "gen-vectors --net conv-tanh-pool --set tanh1.index.type=s32f16",
        "gen-vectors --layer conv1 --lanes 1000000000",
        "gen-vectors --layer conv1 --layout channel,height,width%4000000000",
        "gen-vectors --net prewitt --set input.shape=[1,8000,8000] --trace --stimulus random",
        "gen-vectors --net prewitt --input far.hex",
        "gen-vectors --each-layer --cases 100000000000",
        "gen-vectors --per-case weights --stimulus random --cases 100000000",
        "gen-vectors --net conv-tanh-pool --set input.shape=[3,9000,9000] --partials j",
        "fuzz --net prewitt --vary conv1.stride=1..2 --cases 100000000000",
        "fuzz --net prewitt --vary conv1.stride=1..2 --runs 100000000000",
    ],
)
def test_input_past_a_limit_is_refused_before_memory_is_taken(cli, line):
    Path("far.hex").write_text("@ffffffff\n00\n")
    capped = limited(resource.RLIMIT_DATA, 1 << 30)
    done = subprocess.run(
        [*COMMAND, *line.split()], capture_output=True, text=True, preexec_fn=capped, timeout=60
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "over the limit" in done.stderr or "past the last address" in done.stderr
    assert list(Path().iterdir()) == [Path("far.hex")]


@pytest.mark.parametrize(("option", "name"), [("", "b-x"), ("--each-layer", "b-x-each-layer")])
def test_a_network_s_name_cannot_leave_the_folder(cli, option, name):
    text = (Path(refmodel.__file__).parent / "network/builtin/prewitt/network.toml").read_text()
    Path("net.toml").write_text(text.replace('"prewitt"', '"../../<b>x"'))
    cli(f"gen-vectors --net net.toml --stimulus random {option}")
    assert [path.name for path in Path("vectors").iterdir()] == [name]


_WATCHED = """
import sys
events = []
watched = ("socket.connect", "socket.getaddr", "pickle.")
sys.addaudithook(lambda event, _: event.startswith(watched) and events.append(event))
import refmodel
from refmodel.engine import effort
effort.START_COST = effort.KERNEL_COST = 0
network = refmodel.load("lenet5", ["conv1.accumulator.bits=16"])
vectors = refmodel.gen_vectors(network, "set", layer="conv1", stimulus="random", format="npy")
refmodel.verify(vectors)
assert refmodel.compare_dump(vectors, "set/conv1.output.npy")
import os
print(refmodel.__file__, events, os.environ["ORT_DISABLE_TELEMETRY"], "llvmlite" in sys.modules)
"""


def test_a_run_writes_nothing_to_its_install_and_neither_connects_nor_unpickles(cli):
    install = Path("install/refmodel").absolute()
    shutil.copytree(
        Path(refmodel.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__")
    )
    before = sorted(install.rglob("*"))
    Path("home").mkdir()
    environment = os.environ | {
        "PYTHONPATH": str(install.parent),
        "HOME": str(Path("home").absolute()),
    }
    del environment["ORT_DISABLE_TELEMETRY"], environment["XDG_CACHE_HOME"]
    done = subprocess.run(
        [sys.executable, "-B", "-c", _WATCHED], capture_output=True, text=True, env=environment
    )
    assert done.stdout == f"{install / '__init__.py'} [] 1 True\n", done.stderr
    assert sorted(install.rglob("*")) == before
    written = {path.parent for path in Path("home").rglob("*") if path.is_file()}
    assert [folder.parts[-2:] for folder in written] == [("refmodel", "kernels")]


def test_help_and_compare_load_no_heavy_library(cli):
    cli(SMALL)
    for line, unwanted in (("--help", "numpy"), ("compare set set/conv1.output.hex", "onnx")):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0
        assert f" {unwanted}" not in done.stderr
        assert " llvmlite" not in done.stderr
