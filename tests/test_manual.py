"""The manual's examples run, and the committed vector sets are what their commands make."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from strategies import build

import refmodel
from refmodel.cli import refmodel as command_group
from refmodel.faults.kinds import LOOK_FOR

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "vectors/examples"
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))
OPTIONS_OF_SIMULATORS = {"--assert", "--assert-level", "--binary"}
# A line, with its continuation lines or its here-document.
SHELL_COMMAND = re.compile(r".*<<'END'\n(?:.*\n)*?END\n|(?:.*\\\n)*.*\n")
# One in which the shell would do nothing but remove quotes.
PLAIN_COMMAND = re.compile(r"refmodel (?:[\w\s.,:=/%-]|'[^']*')*")
CHANGES_THE_SHELL = re.compile(r"^(?:cd|export|\.) ", re.MULTILINE)
STAND_INS = {
    "model.onnx": "models/mnist.onnx",
    "model.tflite": "models/kws_ref_model.tflite",
    "digits.gz": "mnist/t10k-images-idx3-ubyte.gz",
    "labels.gz": "mnist/t10k-labels-idx1-ubyte.gz",
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def refmodel_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_block(text, cli):
    """Plain refmodel commands run in this process, since start-up would be most of their time."""
    printed, script = "", ""
    for command in SHELL_COMMAND.findall(text):
        line, must_fail, _ = command.replace("\\\n", "").partition("# exits 1")
        if PLAIN_COMMAND.fullmatch(line) and not CHANGES_THE_SHELL.search(text):
            printed += run("sh", "-ec", script)
            printed += cli("", *shlex.split(line)[1:], status=1 if must_fail else 0).stdout
            script = ""
        else:
            script += command.replace("# exits 1", "&& exit 9 || test $? = 1")
    return printed + run("sh", "-ec", script)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python"} & dict(blocks(page)).keys()],
    ids=lambda page: page.stem,
)
def test_examples(page, tmp_path, cli, need, request):
    """A `toml` block is saved under the name in its first line; `output` is of the block before."""
    if re.search("make -C|iverilog", page.read_text()):
        need("make", "iverilog")
    for name, source in STAND_INS.items():
        if any(name in text for language, text in blocks(page) if language == "sh"):
            (tmp_path / name).symlink_to(request.getfixturevalue("data") / source)
    printed, names = "", {}
    for language, text in blocks(page):
        if language == "toml":
            (tmp_path / text.split()[1]).write_text(text)
        elif language == "sh":
            printed = run_block(text, cli)
        elif language == "output":
            assert text in printed
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each."""
    found = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page))
    return [(page.parent / (target or page.name), anchor) for target, anchor in found]


def anchors(page):
    """As a git host makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in (README, ROOT / "CHANGELOG.md", *PAGES):
        for target, anchor in links(page):
            assert target.is_file(), f"{page.name}: {target.name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {target.name}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {target for target, _ in links(README)} == set()


def test_the_options_in_the_manual_exist():
    known = {"--help"}
    for name in command_group.list_commands(None):
        for parameter in command_group.get_command(None, name).params:
            known.update(parameter.opts, parameter.secondary_opts)
    for page in (README, *PAGES):
        for code in re.findall(r"`((?:refmodel |--)[^`]*)`", prose(page)):
            named = set(re.findall(r"--[a-z][a-z-]*[a-z](?![\w-])", code))
            assert named - known - OPTIONS_OF_SIMULATORS == set(), page.name


def test_the_table_of_packages_is_the_import_contract():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    contract = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    section = prose(ROOT / "docs/architecture.md").split("## Packages")[1].split("##")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert [row.replace("`", "").replace(",", " |") for row in rows] == contract


def test_the_tables_of_modes_are_true():
    rows = [
        line.split("|")[1:-1] for line in (ROOT / "docs/arithmetic.md").read_text().splitlines()
    ]
    tables = {"rounding": ([10, 9, -10, 14], "s8f2"), "overflow": ([200, -200], "s16")}
    key, checked = None, 0
    for name, *cells in filter(None, rows):
        word = name.split("`")[1] if "`" in name else None
        key = word if word in tables else key
        if key and word and re.fullmatch(r" -?\d+ ", cells[0]) and word != key:
            values, type = tables[key]
            layer = {"op": "requantize", "output": {"type": "s8", key: word}}
            found = refmodel.run(build([1, 1, len(values)], type, layer), [[[values]]])["layer0"]
            assert found.ravel().tolist() == list(map(int, cells[: len(values)])), word
            checked += 1
    assert checked == 16


def test_every_fault_is_in_the_manual():
    text = (ROOT / "docs/faults.md").read_text()
    assert [kind for kind in LOOK_FOR if f"`{kind}`" not in text] == []


@pytest.mark.parametrize("name", command_group.list_commands(None))
def test_each_help_has_an_example(cli, name):
    assert f"refmodel {name}" in cli(f"{name} --help").stdout.partition("Example")[2]


def test_the_example_sets_verify_and_regenerate_byte_for_byte(tmp_path):
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}

    run("sh", EXAMPLES / "regenerate.sh", tmp_path)
    assert contents(tmp_path) == contents(EXAMPLES)
    assert [
        refmodel.verify(path.parent).files for path in sorted(EXAMPLES.glob("*/manifest.json"))
    ] == [9, 8, 12]
