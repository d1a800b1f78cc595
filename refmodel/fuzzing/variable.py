"""One thing that varies, and the values that it may take."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

Value = int | str

FEW_VALUES = 8  # a variable with no more than this many has each treated as an edge


@dataclass(frozen=True)
class Variable:
    """Its values have indices: first the numbers, ascending, and then the words."""

    name: str
    pieces: tuple[Sequence[int], ...]
    """Ascending, and apart from one another."""
    words: tuple[str, ...]

    @cached_property
    def numbers(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def count(self) -> int:
        return self.numbers + len(self.words)

    @property
    def kind(self) -> str:
        """`width` for `input.width`, and `kernel` for `conv1.kernel.height`."""
        return self.name.split(".")[1]

    def value(self, index: int) -> Value:
        return self.number(index) if index < self.numbers else self.words[index - self.numbers]

    def number(self, index: int) -> int:
        for piece in self.pieces:
            if index < len(piece):
                return piece[index]
            index -= len(piece)
        raise IndexError(index)

    def at_least(self, number: int) -> int:
        """The index of the first number that is no smaller, or else of the last number."""
        return min(bisect_left(range(self.numbers), number, key=self.number), self.numbers - 1)

    @cached_property
    def simplest(self) -> int:
        """The index of the number nearest to zero, or of the first word."""
        if not self.numbers:
            return 0
        above = self.at_least(0)
        return min(above, max(above - 1, 0), key=lambda index: abs(self.number(index)))

    def weight(self, index: int) -> int:
        """At least 1, and less for a simpler value. A size weighs itself."""
        if index < self.numbers:
            return abs(self.number(index)) + (self.number(0) < 1)
        ends = (0, self.numbers - 1) if self.numbers else ()
        return max(map(self.weight, ends), default=0) + index - self.numbers + 1

    @cached_property
    def ends(self) -> list[int]:
        """The indices of the lowest and highest number and of each word, or all of a few."""
        if self.numbers <= FEW_VALUES:
            return list(range(self.count))
        return [0, *range(self.numbers - 1, self.count)]
