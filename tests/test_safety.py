"""No user's file is lost, and nothing absurd is attempted."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import refmodel
from refmodel import folder

COMMAND = [sys.executable, "-m", "refmodel"]
SMALL = "gen-vectors --net prewitt --stimulus random --out set"


def contents(path="set"):
    return {file.name: file.read_bytes() for file in Path(path).iterdir() if file.is_file()}


def limited(limit, size):
    return lambda: resource.setrlimit(limit, (size, size))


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
