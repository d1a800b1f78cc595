"""Spreading whole jobs over the cores. Work that is mostly Python's gains nothing from threads."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from refmodel.engine.threads import Item, Result, cores, each, work_alone
from refmodel.errors import InputError
from refmodel.stopping import unwinding_on_sigterm

_STOPPING = (signal.SIGINT, signal.SIGTERM)

_job: list[Callable[[int], Any]] = []
"""In a worker, what it does for the number of an item."""


def in_processes(
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[tuple[Item, Result], None, None]:
    """Each item with its result, as they finish. The workers are forks, so only results travel.

    Where a fork is not safe, which is off Linux and beside other threads, threads do the work.
    """
    count = min(cores(), len(items))
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    if count < 2 or not can_fork or multiprocessing.current_process().daemon:
        yield from zip(items, each(work, items), strict=True)
        return
    others = set(multiprocessing.active_children())
    context, job = multiprocessing.get_context("fork"), lambda number: work(items[number])
    with ProcessPoolExecutor(count, context, _start, (job,)) as pool:
        try:
            # Python counts the idle threads of libraries too, which look after themselves.
            quietly = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
            with quietly, _signals_held():
                futures = {pool.submit(_run, number): item for number, item in enumerate(items)}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BrokenProcessPool:
            raise InputError(
                "a worker was killed, perhaps for lack of memory; use a larger machine, "
                "or fewer cores (taskset)"
            ) from None
        except BaseException:
            _stop(set(multiprocessing.active_children()) - others)
            raise


@contextmanager
def _signals_held() -> Iterator[None]:
    """A fork starts with this process's handlers, so it must hear nothing until it has its own."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _stop(workers: set[BaseProcess]) -> None:
    """The signal is sent until they end."""
    while workers := {worker for worker in workers if worker.is_alive()}:
        for worker in workers:
            worker.terminate()
        wait([worker.sentinel for worker in workers], timeout=1)


def _start(job: Callable[[int], Any]) -> None:
    _job.append(job)
    work_alone()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and stops its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # between jobs there is nothing to clear away
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _run(number: int) -> Any:
    try:
        with unwinding_on_sigterm():
            return _job[0](number)
    except SystemExit:
        os._exit(1)  # the pool would take it for a result, and go on to the next item
