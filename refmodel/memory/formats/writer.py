"""What a format provides in order to be written."""

from collections.abc import Callable
from dataclasses import dataclass

from refmodel.fixed import Array
from refmodel.memory.storage import Contents, Storage


@dataclass(frozen=True)
class Writer:
    """`body` takes a row of elements for each word, and the address of the first word."""

    body: Callable[[Contents, Array, int], bytes | memoryview]
    word_bound: Callable[[Storage], int]  # the most bytes that one word takes
    head: Callable[[Contents], bytes] = lambda contents: b""
    tail: Callable[[Contents], bytes] = lambda contents: b""


def decimal_bound(bits: int) -> int:
    """The most characters in a decimal number of this many bits, with its sign."""
    return bits // 3 + 2
