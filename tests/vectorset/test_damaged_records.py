"""manifest.json and layers.json with one value changed: no traceback, and no wrong dump passes."""

import json
import shutil
from contextlib import suppress

import pytest
from damage import with_one_change
from hypothesis import given
from hypothesis import strategies as st
from strategies import build

import refmodel
from refmodel import RefmodelError

CONV = {"name": "c", "op": "conv", "filters": 2, "kernel": 1, "weights": {"type": "s4"}}
OPTIONS = {"stimulus": "random", "cases": 2, "per_case": "weights", "lanes": 2, "fill": "noise"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    network = build([3, 1, 2], "s4", CONV | {"bias": {"type": "s4"}, "output": {"type": "s12"}})
    refmodel.gen_vectors(network, folder / "sets", each_layer=True, partials="channel", **OPTIONS)
    shutil.copytree(folder / "sets/c", folder / "set")
    words = (folder / "set/c.output.hex").read_text().split()
    words[-1] = f"{int(words[-1], 16) ^ 1:06x}"
    (folder / "wrong.hex").write_text("\n".join(words) + "\n")
    records = ("set/manifest.json", "sets/layers.json")
    return folder, *(json.loads((folder / name).read_text()) for name in records)


@given(st.data())
def test_a_manifest(made, data):
    folder, manifest, _ = made
    vectors = folder / "set"
    (vectors / "manifest.json").write_text(json.dumps(data.draw(with_one_change(manifest))))
    with suppress(RefmodelError):
        assert not refmodel.compare_dump(vectors, folder / "wrong.hex", diagnose=False)
    for use in (
        lambda: refmodel.verify(vectors),
        lambda: refmodel.explain(vectors, (1, 1, 0, 1)),
        lambda: refmodel.VectorSet(vectors).read("c.partials"),
        lambda: refmodel.write_testbench(vectors, "sv", folder / "tb", force=True),
    ):
        with suppress(RefmodelError):
            use()


@given(st.data())
def test_the_list_of_layers(made, data):
    folder, _, listed = made
    changed = data.draw(with_one_change(listed))
    (folder / "sets/layers.json").write_text(json.dumps(changed))
    with suppress(RefmodelError):
        assert refmodel.verify(folder / "sets").cases == 2
        assert changed["sets"] == listed["sets"]
