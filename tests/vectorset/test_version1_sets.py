"""Sets that release 0.1.0 wrote, with every op and key that it had, open whole."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import refmodel

SETS = sorted(path.parent for path in Path(__file__).parent.glob("version1/*/manifest.json"))
each_set = pytest.mark.parametrize("folder", SETS, ids=lambda folder: folder.name)


def holds(found, written):
    """Whether everything that was written is still there. Later versions may add keys."""
    if isinstance(written, dict):
        return all(key in found and holds(found[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(found) == len(written) and all(map(holds, found, written))
    return found == written


def test_they_are_all_here_and_of_version_1():
    manifests = [json.loads((folder / "manifest.json").read_text()) for folder in SETS]
    assert [manifest["format_version"] for manifest in manifests] == [1] * 10


@each_set
def test_nothing_is_lost_on_opening(folder):
    vectors = refmodel.VectorSet(folder)
    assert holds(vectors.manifest.written(), json.loads((folder / "manifest.json").read_text()))
    written = tomllib.loads((folder / "network.toml").read_text())
    assert holds([layer.fields.written() for layer in vectors.network.layers], written["layer"])
    for name, fields in vectors.network.inputs.items():
        assert holds(fields.written(), written[name])


@each_set
def test_it_verifies_compares_explains_and_qualifies(cli, folder):
    vectors = refmodel.VectorSet(folder)
    assert refmodel.verify(vectors).cases == 2
    Path("dumps").mkdir()
    for layer in vectors.network.layers:
        file = vectors.files[f"{layer.name}.output"]
        shutil.copy(folder / file, f"dumps/dut_{file}")
        at = f"{vectors.manifest.first_case + 1},1,0,0"
        explained = json.loads(cli(f"explain --layer {layer.name} --at {at} --json", folder).stdout)
        assert explained["output"]["value"] == vectors.read(layer.name)[1, 1, 0, 0]
    result = refmodel.compare_dump(vectors, "dumps")
    assert result.match
    assert result.compared == sum(2 * layer.output.size for layer in vectors.network.layers)
    assert refmodel.qualify(vectors).caught


@each_set
def test_its_network_writes_the_same_values_over_it(cli, folder):
    old = refmodel.VectorSet(folder)
    shutil.copytree(folder, "set")
    inputs = [folder / old.files[name] for name in old.network.inputs]
    options = refmodel.InputOptions(enters="layer") if len(inputs) > 1 else None
    new = refmodel.gen_vectors(refmodel.load(folder), "set", input=inputs, input_options=options)
    assert new.manifest.format_version == 2
    for name in old.network.specs:
        assert new.read(name).tolist() == old.read(name).tolist()
