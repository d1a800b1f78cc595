"""Spreading batches over the cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16
_thread = threading.local()


def cores() -> int:
    """The cores that this process may use, which under a batch scheduler is not all of them."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _MOST_THREADS)


def even_batches(items: int, most: int) -> int:
    """A batch size up to `most` with which the cores finish together. Small jobs stay whole."""
    rounds = -(-items // (most * cores()))
    return most if 4 * items <= most else -(-items // (rounds * cores()))


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """For many small products, between which BLAS's other threads would only spin."""
    limited: AbstractContextManager[Any] = _blas().limit(limits=1, user_api="blas")
    return limited


def work_alone() -> None:
    """For a process that has siblings on the other cores."""
    _thread.is_worker = True
    _blas().limit(limits=1, user_api="blas")


def each(
    work: Callable[[Item], Result], items: Iterable[Item], most: int = 2 * _MOST_THREADS + 1
) -> Generator[Result, None, None]:
    """`map` on threads, in order, with at most `most` items in hand. In a worker it is plain."""
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2 or min(cores(), most) == 1 or hasattr(_thread, "is_worker"):
        yield from map(work, chain(first, rest))
        return
    pool = ThreadPoolExecutor(cores(), initializer=setattr, initargs=(_thread, "is_worker", True))
    pending: deque[Future[Result]] = deque()
    with one_blas_thread():
        try:
            for item in chain(first, rest):
                pending.append(pool.submit(work, item))
                if len(pending) >= min(2 * cores() + 1, most):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made on another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while made := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield made[0]
