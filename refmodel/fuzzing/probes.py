"""Simulating layers near a failure: each once, with its seed, and within a budget of runs."""

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import count

from refmodel.fuzzing.folders import RunFolder
from refmodel.fuzzing.result import Outcome
from refmodel.fuzzing.runner import Runner, Trial
from refmodel.fuzzing.space import Point


class Probes:
    """Runs that were started ahead and not needed are forgotten, so `--jobs` changes no result."""

    def __init__(
        self, runner: Runner, failure: Outcome, budget: int, progress: Callable[[int], None]
    ) -> None:
        self._runner, self._seed, self._progress = runner, failure.seed, progress
        self._budget, self._numbers = budget, count(1)
        self.fails = {failure.point: True}
        """The verdict on each layer so far."""
        self.runs = 0
        self.ran_out = False
        """Whether the budget has left a question open."""

    def first_failing(self, points: Iterable[Point]) -> Point | None:
        """Illegal layers are passed over."""
        before, known = [], None
        for point in points:
            if self.fails.get(point):
                known = point
                break
            before.append(point)
        return self._simulate(before, until_failure=True) or known

    def run_all(self, points: Iterable[Point]) -> None:
        self._simulate(points, until_failure=False)

    def _simulate(self, points: Iterable[Point], until_failure: bool) -> Point | None:
        is_legal = self._runner.layers.is_legal
        new = [p for p in dict.fromkeys(points) if p not in self.fails and is_legal(p)]
        afforded = new[: self._budget - self.runs]
        trials = (Trial(f"shrink-{next(self._numbers)}", p, self._seed) for p in afforded)
        with closing(self._runner.outcomes(trials, optional=True)) as outcomes:
            for outcome in outcomes:
                RunFolder(outcome.folder).remove()
                self.fails[outcome.point] = outcome.failed
                self.runs += 1
                self._progress(self.runs)
                if until_failure and outcome.failed:
                    return outcome.point
        self.ran_out |= len(afforded) < len(new)
        return None
