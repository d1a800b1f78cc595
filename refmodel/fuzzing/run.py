"""`fuzz`, from Python."""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import TIMEOUT_MAX
from typing import Any

from refmodel import limits, sealed
from refmodel.compare import Comparisons
from refmodel.compare.words import explanations
from refmodel.engine.threads import cores
from refmodel.errors import InputError, unknown_name
from refmodel.fuzzing import folders
from refmodel.fuzzing.coverage import coverage
from refmodel.fuzzing.draws import Dice, Draws
from refmodel.fuzzing.edges import Edges
from refmodel.fuzzing.folders import RunFolder
from refmodel.fuzzing.matters import Survey
from refmodel.fuzzing.probes import Probes
from refmodel.fuzzing.request import layers_of
from refmodel.fuzzing.result import Fuzzing, Outcome, Smallest
from refmodel.fuzzing.runner import Runner, Trial
from refmodel.fuzzing.shrink import Shrinker
from refmodel.fuzzing.space import Point
from refmodel.network import Network
from refmodel.vectorset.generate import gen_vectors

Progress = Callable[[int, int], None]

_MOST_RUNS = 1_000_000
_MOST_JOBS = 1024
_MOST_HANGS = 5  # each costs the whole time limit, and one is enough to shrink
_PASSES_TO_TIME = 3  # fewer tell too little of how long a right run takes
_PATIENCE, _LEAST_PATIENCE_SECONDS = 20, 10  # times the slowest pass; generous, for a busy machine
_SMALLEST = "smallest"
_OUR_NAMES = re.compile(rf"run-\d+|shrink-\d+|{_SMALLEST}")


def fuzz(
    network: Network,
    out: str | PathLike[str] = sealed.FUZZ_FOLDER,
    *,
    vary: str | Sequence[str] | Mapping[str, Any] = (),
    where: str | Sequence[str] = (),
    run: str | PathLike[str] | None = None,
    runs: int = 100,
    seed: int | None = None,
    shard: str | None = None,
    jobs: int | None = None,
    timeout: float = 600,
    fail_fast: bool = False,
    shrink_runs: int = 300,
    keep: bool = False,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Fuzzing:
    """Simulate layers drawn from a space, and shrink a failure. Without `run`, only write them.

    The arguments are the command's options, and `options` are those of `gen_vectors`. `vary` has
    `KEY=VALUES` texts, or is a dict, in which a `range` serves too. `run` is a shell command.
    """
    out = Path(out)
    summary = out / sealed.FUZZ_SUMMARY
    sealed.FUZZ.withdraw(summary, force)
    sealed.FUZZ.require_room(summary, force)
    command = None if run is None else os.fspath(run)
    jobs = cores() if jobs is None else jobs
    _require_usable(command, runs, jobs, timeout, shrink_runs, options)
    numbers = _numbers(runs, shard)
    seed = network.origin.seed if seed is None else int(seed)
    progress = progress or (lambda done, total: None)

    layers = layers_of(network, vary, where, options.get("layer"), command is not None)
    edges = Edges(layers.space, layers.base, options)
    draws = Draws(layers, edges, seed)
    warnings = draws.never_legal()
    runner = Runner(layers, out, options, command, timeout, jobs, shard, force)
    with folders.held(out):
        _make_room(runner, next(iter(draws)))
        trials = _trials(draws, numbers, seed)
        made = _outcomes(runner, trials, len(numbers), fail_fast, keep, progress)
        smallest = _smallest(runner, edges, made, shrink_runs, progress)
        covered = coverage(layers.space, edges, [outcome.point for outcome in made])
        warnings += _set_warnings(made)
        result = Fuzzing(out, seed, len(numbers), made, covered, smallest, warnings)
        text = json.dumps({"command": "refmodel fuzz"} | result.as_json())
        sealed.FUZZ.write(summary, text.removesuffix("}").encode(), force)
    return result


def _require_usable(
    command: str | None,
    runs: int,
    jobs: int,
    timeout: float,
    shrink_runs: int,
    options: Mapping[str, Any],
) -> None:
    if command is not None and not command.strip():
        raise InputError("--run is empty; give the command that simulates a set, or leave it out")
    if runs < 1 or jobs < 1 or shrink_runs < 0:
        raise InputError("--runs and --jobs must be at least 1, and --shrink-runs at least 0")
    if not 0 < timeout <= TIMEOUT_MAX:
        raise InputError(f"--timeout is {timeout:g}; give a number of seconds above 0, such as 60")
    limits.require("--runs", runs, _MOST_RUNS, "run it several times, with other seeds")
    limits.require("--jobs", jobs, _MOST_JOBS, "use --shard for more")
    known = inspect.signature(gen_vectors).parameters
    for name in options:
        if name not in known:
            raise unknown_name("option", name, [*inspect.signature(fuzz).parameters, *known])


def _numbers(runs: int, shard: str | None) -> range:
    """Of the runs to make, counting from 1."""
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", "1/1" if shard is None else str(shard))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard is {shard!r}; write K/N with K from 1 to N, such as 2/8")
    if int(found[1]) > runs:
        raise InputError(f"shard {shard} has none of the {runs:,} runs; use fewer shards")
    return range(int(found[1]), runs + 1, int(found[2]))


def _trials(draws: Draws, numbers: range, seed: int) -> Iterator[Trial]:
    """Each has data of its own, so that no earlier run's dump can pass for it."""
    for number, point in zip(range(1, numbers[-1] + 1), draws, strict=False):
        if number in numbers:
            yield Trial(f"run-{number:04}", point, Dice(f"{seed}/{number}/data").below(1 << 31))


def _make_room(runner: Runner, legal: Point) -> None:
    """Whatever can be refused is refused before an earlier run's sets are removed."""
    for path in runner.out.iterdir():
        if _OUR_NAMES.fullmatch(path.name) and RunFolder(path).mark() is None:
            RunFolder(path).require_room(runner.scratch, runner.force)
    if any(RunFolder(path).mark() for path in runner.out.iterdir()):
        network, _ = runner.layers.build(legal, 0)
        with TemporaryDirectory() as scratch:
            gen_vectors(network, scratch, **runner.options)
    base, inputs = runner.layers.base, runner.options.get("input", ())
    sources = [*base.files, *([inputs] if isinstance(inputs, str | PathLike) else inputs)]
    if base.origin.file:
        sources.append(base.origin.file)
    folders.clear(runner.out, runner.shard, list(map(Path, sources)), runner.force)


def _outcomes(
    runner: Runner,
    trials: Iterator[Trial],
    total: int,
    fail_fast: bool,
    keep: bool,
    progress: Progress,
) -> list[Outcome]:
    made, hangs = [], 0
    progress(0, total)
    with closing(runner.outcomes(trials)) as outcomes:
        for outcome in outcomes:
            made.append(outcome)
            progress(len(made), total)
            if outcome.kind == "pass" and not keep:
                RunFolder(outcome.folder).remove()
                outcome.is_kept = False
            hangs += outcome.kind == "hang"
            if (fail_fast and outcome.failed) or hangs == _MOST_HANGS:
                break
    return made


def _smallest(
    runner: Runner, edges: Edges, made: list[Outcome], budget: int, progress: Progress
) -> Smallest | None:
    layers, failures = runner.layers, [outcome for outcome in made if outcome.failed]
    if not failures:
        return None
    start = min(failures, key=lambda each: (each.kind == "hang", layers.space.rank(each.point)))
    prober = _impatient(runner, made) if start.kind == "hang" else runner
    probes = Probes(prober, start, budget, lambda n: progress(len(made) + n, len(made) + budget))
    point = Shrinker(layers, edges, probes, start.point).shrunk()
    [outcome] = runner.outcomes([Trial(_SMALLEST, point, start.seed)])
    repeats = outcome.failed
    if repeats:
        matters = Survey(layers, edges, probes, point, start.point).matters()
    else:
        RunFolder(outcome.folder).remove()
        outcome, matters = start, []
    found = Smallest(outcome, start, probes.runs, not probes.ran_out, repeats, matters)
    found.comparison = runner.diagnosed(outcome)
    if found.causes and outcome.point != start.point and start.kind == "mismatch":
        _weigh_causes(found, runner.diagnosed(start))
    return found


def _impatient(runner: Runner, made: list[Outcome]) -> Runner:
    """With a shorter time limit, since shrinking a hang waits it out many times."""
    times = [outcome.seconds for outcome in made if outcome.kind == "pass"]
    if len(times) < _PASSES_TO_TIME:
        return runner
    limit = max(_PATIENCE * max(times), _LEAST_PATIENCE_SECONDS)
    return replace(runner, timeout=min(runner.timeout, limit))


def _weigh_causes(smallest: Smallest, drawn: Comparisons | None) -> None:
    """A tiny layer fits many causes. Those that the drawn layer has too are the ones to keep."""
    if drawn is None or smallest.comparison is None:
        return

    def faults(causes: list[dict[str, Any]]) -> set[str]:
        return {cause["fault"] for cause in causes}

    own, larger = smallest.comparison.deciding, list(map(faults, explanations(drawn.deciding)))
    shared = [causes for causes in explanations(own) if faults(causes) in larger]
    smallest.confirmed = bool(shared)
    if shared:
        own.causes = [c | {"explanation": n} for n, causes in enumerate(shared, 1) for c in causes]


def _set_warnings(made: list[Outcome]) -> list[str]:
    warned = [outcome for outcome in made if outcome.warnings]
    if not warned:
        return []
    return [
        f"{len(warned):,} of the {len(made):,} sets came with a warning, "
        f"such as {warned[0].folder.name}: {warned[0].warnings[0]}"
    ]
