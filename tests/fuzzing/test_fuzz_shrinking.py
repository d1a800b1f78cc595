"""A failure ends at the smallest layer, with the settings that matter and its cause."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from fuzz_helpers import NETWORK, RIGHT, design, fuzz

from refmodel.fuzzing.result import Outcome
from refmodel.fuzzing.runner import Runner

planted = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "tools/shape_bugs.py"))

SPACE = [
    "input.shape=[1..20,1..9,1..300]",
    "conv1.filters=1..9",
    "conv1.kernel=1|3|5",
    "conv1.stride=1..2",
    "conv1.padding=0..2",
]
LEAST = dict.fromkeys("CHWFKS", 1) | {"P": 0}


def hunt(folder, condition, **options):
    smallest = fuzz(folder, SPACE, design(condition), fail_fast=True, **options).smallest
    values = dict(zip(LEAST, smallest.outcome.values.values(), strict=True))
    return {name: value for name, value in values.items() if value != LEAST[name]}, smallest


@pytest.fixture
def quick_hunt(tmp_path, monkeypatch):
    """For tests of the search alone. `condition` is Python, and no set is written or simulated."""

    def run(condition):
        def outcomes(runner, trials, optional=False):
            for name, point, seed in trials:
                values = runner.layers.space.values(point)
                fails = eval(condition, dict(zip(LEAST, values.values(), strict=True)))
                kind = "crash" if fails else "pass"
                yield Outcome(runner.out / name, point, seed, "", [], values, (), kind)

        monkeypatch.setattr(Runner, "outcomes", outcomes)
        return hunt(tmp_path, "")

    return run


@pytest.mark.parametrize(
    ("condition", "layer", "rules"),
    [
        ("W > 200", {"W": 201}, ["fails from width 201 on"]),
        ("W > 100 and W % 2", {"W": 101}, ["fails when width is odd, from 101 on"]),
        ("40 <= W <= 90", {"W": 40}, ["fails from width 40 to 90"]),
        ("C > 4 and C % 4", {"C": 5}, ["fails when channels is not a multiple of 4, from 5 on"]),
        ("S > 1 and P", {"S": 2, "P": 1}, ["fails only at stride 2", "fails from padding 1 on"]),
        ("1 < K == H == W", {"H": 3, "W": 3, "K": 3}, None),
        ("(W + 2 * P - K) // S >= 32", {"W": 33}, None),
        ("W == 64", {"W": 64}, None),
    ],
)
def test_the_smallest_layer_and_what_matters(quick_hunt, condition, layer, rules):
    found, smallest = quick_hunt(condition)
    assert found == layer
    assert smallest.is_complete
    assert rules is None or [matter.text for matter in smallest.matters] == rules


def test_a_product_is_shrunk_to_its_bound(quick_hunt):
    found, _ = quick_hunt("C * H * W > 512")
    assert 512 < found.pop("C", 1) * found.pop("H", 1) * found.pop("W", 1) <= 520
    assert found == {}


def test_jobs_change_no_result(tmp_path):
    one, three = (hunt(tmp_path, "F > 4 && H > 2", jobs=jobs) for jobs in (1, 3))
    assert one[0] == {"F": 5, "H": 3}
    assert one[1].as_json() == three[1].as_json()
    assert [path.name for path in tmp_path.glob("out/s*")] == ["smallest"]


def test_a_spent_budget_is_admitted(tmp_path):
    found, smallest = hunt(tmp_path, "W > 200", shrink_runs=3)
    assert (smallest.runs, smallest.is_complete) == (3, False)
    assert found["W"] > 200


def test_nothing_is_claimed_of_values_that_the_budget_left_untried(tmp_path):
    run = design("F == 2")
    smallest = fuzz(tmp_path, "conv1.filters=1..4", run, runs=4, shrink_runs=1).smallest
    assert [matter.text for matter in smallest.matters] == ["fails at filters 2, and passes at 1"]


def test_a_wrong_single_value_is_not_put_down_to_a_delay_that_hides_it(tmp_path):
    wrong = "sed '1s/.$/5/; 2s/.$/6/' " + RIGHT.removeprefix("cat ")
    text = NETWORK.replace("[3, 6, 6]", "[3, 1, 1]")
    result = fuzz(tmp_path, "conv1.filters=1", wrong, text, runs=1, cases=8, lanes=4)
    assert "latency" not in [cause["fault"] for cause in result.smallest.causes]


def test_words_and_negative_numbers_shrink(tmp_path):
    vary = ["input.zero_point=-128..127", "conv1.activation=none|relu"]
    run = design("LAYER_INPUT_ZERO_POINT < -20 && LAYER_RELU")
    smallest = fuzz(tmp_path, vary, run, fail_fast=True).smallest
    assert smallest.settings == ["input.zero_point=-21", "conv1.activation=relu"]
    rules = ["fails up to zero_point -21", "fails only at activation relu"]
    assert [matter.text for matter in smallest.matters] == rules


def test_the_smallest_failure_is_diagnosed(tmp_path):
    relu = "sed 's/^[89a-f].*/000000/' " + RIGHT.removeprefix("cat ")
    smallest = fuzz(tmp_path, "conv1.filters=1..90", design("F > 20", relu), runs=8).smallest
    assert smallest.settings == ["conv1.filters=21"]
    assert smallest.causes[0]["set"] == ["conv1.activation=relu"]
    assert smallest.confirmed
    assert isinstance(smallest.as_json()["findings"], list)


@pytest.mark.parametrize("bug", planted.BUGS[1:4:2], ids=lambda bug: bug.description)
def test_a_bug_planted_in_the_tutorial_engine(need, tmp_path, bug):
    need("iverilog", "vvp")
    assert planted.shrunk_to(planted.hunt(bug, tmp_path)) == bug.smallest


def test_every_planted_bug_still_applies():
    engine = planted.tutorial_files()["engine.sv"]
    assert [engine.count(bug.old) for bug in planted.BUGS] == [1] * 8
