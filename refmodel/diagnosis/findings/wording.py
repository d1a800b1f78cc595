"""Lists of numbers, in words."""

from collections.abc import Iterable
from itertools import groupby

_MOST_RUNS = 8


def runs(numbers: Iterable[int]) -> str:
    """Such as `0-3, 7`."""
    groups = groupby(enumerate(map(int, numbers)), lambda pair: pair[1] - pair[0])
    found = [[n for _, n in run] for _, run in groups]
    return some(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in found)


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as `channel 2` or `channels 0-3, 7`."""
    numbers = list(numbers)
    return f"{plural(noun) if len(numbers) > 1 else noun} {runs(numbers)}"


def plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith("s") else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def some(items: Iterable[str], most: int = _MOST_RUNS) -> str:
    items = list(items)
    return ", ".join([*items[:most], "..."] if len(items) > most else items)
