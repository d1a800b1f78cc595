"""Spreading whole jobs over the cores. Work that is mostly Python's gains nothing from threads.

Each worker has a pipe of its own. A pool shares one, and waits for ever if a worker is killed
while it writes there.
"""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from refmodel.engine.threads import Item, Result, cores, each, work_alone
from refmodel.errors import InputError
from refmodel.stopping import unwinding_on_sigterm

_STOPPING = (signal.SIGINT, signal.SIGTERM)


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
    workers: dict[Connection, BaseProcess] = {}
    try:
        # Python counts the idle threads of libraries too, which look after themselves.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning), _signals_held():
            workers.update(_forked(lambda number: work(items[number])) for _ in range(count))
        for number, result in _results(list(workers), len(items)):
            yield items[number], result
    finally:
        _stop(workers.values())
        for pipe in workers:
            pipe.close()


def _results(idle: list[Connection], count: int) -> Iterator[tuple[int, Any]]:
    waiting, busy = list(reversed(range(count))), dict[Any, int]()
    while waiting or busy:
        try:
            while waiting and idle:
                pipe = idle.pop()
                busy[pipe] = waiting.pop()
                pipe.send(busy[pipe])
            ready: Any = wait(list(busy))[0]
            result, error = ready.recv()
        except (EOFError, OSError):
            raise InputError(
                "a worker was killed, perhaps for lack of memory; use a larger machine, "
                "or fewer cores (taskset)"
            ) from None
        if error:
            raise error
        idle.append(ready)
        yield busy.pop(ready), result


@contextmanager
def _signals_held() -> Iterator[None]:
    """A fork starts with this process's handlers, so it must hear nothing until it has its own."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _forked(job: Callable[[int], Any]) -> tuple[Connection, BaseProcess]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    with theirs:
        worker = context.Process(target=_serve, args=(job, theirs), daemon=True)
        worker.start()
    return ours, worker


def _stop(workers: Collection[BaseProcess]) -> None:
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()


def _serve(job: Callable[[int], Any], pipe: Connection) -> None:
    work_alone()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and stops its workers
    with unwinding_on_sigterm():
        threading.Thread(target=_end_with_the_parent, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        while True:
            number = pipe.recv()
            try:
                pipe.send((job(number), None))
            except Exception as error:
                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                pipe.send((None, error))


def _end_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
