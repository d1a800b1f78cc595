"""When compiled code pays. It gives the same bits as numpy, so this decides only the speed.

Costs are rough counts of nanoseconds in numpy. They are never timed, so a run repeats its choices.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

START_COST = 10**8
"""Of loading LLVM and compiling a first kernel. Small jobs never wait for it."""
KERNEL_COST = 10**6
"""Of tracing one more kernel, and finding its code."""
CALL_COST = 2000
"""Of a numpy call on a small array."""


class Effort:
    """What numpy has spent on one job, or is about to."""

    _in_all: ClassVar[int] = 0
    _least: ClassVar[int] = 0

    @classmethod
    @contextmanager
    def on_guesses(cls) -> Iterator[None]:
        """For many kernels that are each run once, and are unlikely to be in the cache."""
        before, cls._least = cls._least, START_COST
        try:
            yield
        finally:
            cls._least = before

    def __init__(self) -> None:
        self._own = 0

    def pays(self, cost: int) -> bool:
        self._own += cost
        Effort._in_all += cost
        return self._own >= max(KERNEL_COST, Effort._least) and Effort._in_all >= START_COST
