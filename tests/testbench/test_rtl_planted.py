"""The default vectors expose each bug of tools/planted_bugs.py, and `compare` names it."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

planted = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "tools/planted_bugs.py"))


@pytest.fixture(scope="module")
def lab(need, tmp_path_factory):
    need("make", "iverilog", "vvp")
    return planted.Lab(tmp_path_factory.mktemp("planted"))


@pytest.mark.parametrize("bug", planted.BUGS, ids=lambda bug: bug.description)
def test_a_planted_bug_is_exposed_and_named(lab, bug):
    outcome = lab.run(bug)
    assert outcome.exposed
    assert bug.fault in outcome.causes


def test_an_edit_that_changes_nothing_is_not_exposed(lab):
    bug = planted.BUGS[0]
    assert lab.run(bug._replace(new=bug.old)) == (False, [])


def test_an_edit_that_no_longer_applies_is_an_error(lab):
    with pytest.raises(RuntimeError, match="0 times"):
        lab.run(planted.BUGS[0]._replace(old="no such text"))
