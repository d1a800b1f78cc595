"""A sample of the random designs of tools/fit_recovery.py, whose arithmetic is its own."""

import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools/fit_recovery.py"))


# In 2272, three multipliers and two constants make up for a 2-bit cut on all of the dump.
@pytest.mark.parametrize("seed", [1, 6, 14, 38, 2272])
def test_a_random_design_is_recovered(seed, tmp_path):
    verdict, _, ways, result = TOOL["attempt"](seed, tmp_path)
    assert verdict == "right", (ways, result)
