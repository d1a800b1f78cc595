"""Writing sets, simulating them in parallel, and judging each dump.

refmodel's own work is all on the calling thread. The other threads only wait for simulators.
"""

import os
import signal
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from refmodel import memory
from refmodel.compare import Comparisons, compare_dump, words
from refmodel.errors import InputError, RefmodelError, located
from refmodel.fuzzing.folders import LOG, WORK, RunFolder
from refmodel.fuzzing.layers import Layers
from refmodel.fuzzing.result import Outcome
from refmodel.fuzzing.simulator import Simulation
from refmodel.fuzzing.space import Point
from refmodel.vectorset.generate import gen_vectors

_LOG_TAIL_BYTES, _LOG_TAIL_LINES = 2000, 8
_WAKE_SECONDS = 1  # Python acts on a signal that comes just as a wait begins only when that ends
_LEAD = 16  # runs for each job that may be ahead of a slow one, with their sets on the disk


class Trial(NamedTuple):
    name: str
    point: Point
    seed: int


class _Started(NamedTuple):
    outcome: Outcome
    simulation: Simulation
    ended: Future[None]
    since: int


@dataclass(frozen=True)
class Runner:
    layers: Layers
    out: Path
    options: Mapping[str, Any]
    """For `gen_vectors`."""
    command: str | None
    timeout: float
    jobs: int
    shard: str | None
    force: bool

    @property
    def _last(self) -> str:
        return self.layers.base.layers[-1].name

    @property
    def _dump_name(self) -> str:
        format = self.options.get("format", "hex")
        return f"dut_{self._last}{memory.suffix('hex' if format == 'c' else format)}"

    @property
    def scratch(self) -> list[str]:
        """What a simulation adds to a set's folder."""
        return [self._dump_name, LOG, WORK] if self.command else []

    def outcomes(
        self, trials: Iterable[Trial], optional: bool = False
    ) -> Generator[Outcome, None, None]:
        """In order. Closing it stops the runs that it has not given yet, and removes them.

        An `optional` trial is left out if its set is refused, as one with `overflow = "error"` may.
        """
        if self.command is None:
            yield from (self._written(trial)[0] for trial in trials)
            return
        waiting, started, pool = iter(trials), deque[_Started](), ThreadPoolExecutor(self.jobs)
        try:
            while True:
                running = [each.ended for each in started if not each.ended.done()]
                is_ready = bool(started) and started[0].ended.done()
                has_room = len(running) < self.jobs and len(started) < self.jobs * _LEAD
                if is_ready:
                    self._judge(started[0])
                    yield started.popleft().outcome
                elif has_room and (trial := next(waiting, None)):
                    with suppress(InputError) if optional else nullcontext():
                        self._start(trial, self.command, pool, started)
                elif running:
                    wait(running, _WAKE_SECONDS, FIRST_COMPLETED)
                elif not started:
                    return
        finally:
            for each in started:
                each.simulation.stop()
            pool.shutdown()
            for each in started:
                RunFolder(each.outcome.folder).remove()

    def diagnosed(self, outcome: Outcome) -> Comparisons | None:
        """The comparison with its causes, if the dump can be read."""
        if outcome.dump is None or outcome.kind in ("no dump", "stale dump", "unreadable"):
            return None
        try:
            return compare_dump(outcome.folder, outcome.dump, layer=self._last)
        except RefmodelError as error:
            if outcome.kind in ("mismatch", "length"):  # after a crash, there may be no dump
                outcome.text += f" It could not be diagnosed: {error}."
            return None

    def _written(self, trial: Trial) -> tuple[Outcome, int]:
        """Also the time from which a dump is fresh."""
        folder, space = RunFolder(self.out / trial.name), self.layers.space
        since = folder.claim(self.shard, self.scratch, self.force)
        layer = " ".join(space.settings(trial.point))
        try:
            with located(f"{trial.name} ({layer})"):
                network, settings = self.layers.build(trial.point, trial.seed)
                vectors = gen_vectors(network, folder.path, force=self.force, **self.options)
        except BaseException:
            folder.remove()
            raise
        values, warnings = space.values(trial.point), vectors.manifest.warnings
        return Outcome(
            folder.path, trial.point, trial.seed, layer, settings, values, warnings
        ), since

    def _start(
        self, trial: Trial, command: str, pool: ThreadPoolExecutor, started: deque[_Started]
    ) -> None:
        outcome, since = self._written(trial)
        folder = outcome.folder
        outcome.dump, outcome.log = folder / self._dump_name, folder / LOG
        (folder / WORK).mkdir()
        paths = {"SET": folder, "DUMP": outcome.dump, "WORK": folder / WORK}
        names = {f"REFMODEL_{name}": str(path.absolute()) for name, path in paths.items()}
        simulation = Simulation(command, names, outcome.log, self.timeout)
        try:
            started.append(_Started(outcome, simulation, pool.submit(simulation.run), since))
        except BaseException:  # an interrupt, before the caller knows what to stop
            simulation.stop()
            RunFolder(folder).remove()
            raise

    def _judge(self, run: _Started) -> None:
        run.ended.result()
        outcome, status = run.outcome, run.simulation.status
        outcome.seconds = run.simulation.seconds
        if status is None:
            outcome.kind = "hang"
            outcome.text = f"The simulation did not end within {self.timeout:g} s (--timeout)."
        else:
            self._compare(outcome, run.since)
        # A self-checking testbench exits non-zero on a mismatch, which is then the better news.
        if status and outcome.kind != "mismatch":
            outcome.kind, outcome.text = "crash", f"The simulation {_ending(status)}."
        elif status:
            outcome.text += f" The simulation {_ending(status)}."
        if outcome.failed:
            outcome.log_tail = _tail(outcome.folder / LOG)

    def _compare(self, outcome: Outcome, since: int) -> None:
        dump = outcome.folder / self._dump_name
        if not dump.is_file():
            outcome.kind, outcome.text = "no dump", "The simulation wrote no file to REFMODEL_DUMP."
            return
        if dump.stat().st_mtime_ns < since:
            outcome.kind, outcome.text = "stale dump", "The dump is older than its set."
            return
        try:
            found = compare_dump(outcome.folder, dump, layer=self._last, diagnose=False).deciding
        except RefmodelError as error:
            outcome.kind, outcome.text = "unreadable", f"The dump cannot be compared: {error}."
            return
        outcome.compared = found.compared
        outcome.kind = "pass" if found.match else "mismatch" if found.mismatches else "length"
        outcome.text = " ".join(filter(None, [words.outcome(found), found.length_problem]))


def _ending(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _tail(log: Path) -> list[str]:
    if not log.is_file():
        return []
    with log.open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
        lines = stream.read().decode(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
    return ["".join(c if c.isprintable() else " " for c in line) for line in lines]
