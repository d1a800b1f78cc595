"""The manual's examples run, and the committed vector sets are what their commands make."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from strategies import build

import refmodel
from refmodel.cli import refmodel as command_group
from refmodel.faults.kinds import LOOK_FOR

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "vectors/examples"
PAGES = sorted((ROOT / "docs").glob("*.md"))
STAND_INS = {
    "model.onnx": "models/mnist.onnx",
    "model.tflite": "models/kws_ref_model.tflite",
    "digits.gz": "mnist/t10k-images-idx3-ubyte.gz",
    "labels.gz": "mnist/t10k-labels-idx1-ubyte.gz",
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(folder, *command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python"} & dict(blocks(page)).keys()],
    ids=lambda page: page.stem,
)
def test_examples(page, tmp_path, need, request):
    """A `toml` block is saved under the name in its first line; `output` is of the block before."""
    if re.search("make -C|iverilog", page.read_text()):
        need("make", "iverilog")
    for name, source in STAND_INS.items() if page.stem == "importing" else ():
        (tmp_path / name).symlink_to(request.getfixturevalue("data") / source)
    printed, program = "", ""
    for language, text in blocks(page):
        if language == "toml":
            (tmp_path / text.split()[1]).write_text(text)
        elif language == "sh":
            printed = run(
                tmp_path, "sh", "-ec", text.replace("# exits 1", "&& exit 9 || test $? = 1")
            )
        elif language == "output":
            assert text in printed
        elif language == "python":
            program += text
    run(tmp_path, sys.executable, "-c", program)


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *PAGES):
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).is_file(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [h.lower().replace("`", "").replace(" ", "-") for h in headings]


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

    run(tmp_path, "sh", EXAMPLES / "regenerate.sh", tmp_path)
    assert contents(tmp_path) == contents(EXAMPLES)
    assert [
        refmodel.verify(path.parent).files for path in sorted(EXAMPLES.glob("*/manifest.json"))
    ] == [9, 8, 12]
