"""What every source of input cases offers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from refmodel.network import Maps


class Batch(NamedTuple):
    cases: range
    make: Callable[[], Maps]
    """Gives the inputs. The work is put off so that a worker thread can do it."""


class Source(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def directed(self) -> range:
        """The cases that aim at extremes on purpose."""

    def select(self, first: int, count: int | None) -> range:
        """The case numbers to use. Without a count, the source's own default."""

    def batches(self, cases: range, size: int) -> Iterator[Batch]: ...


def runs(cases: range, size: int) -> Iterator[range]:
    return (cases[start : start + size] for start in range(0, len(cases), size))
