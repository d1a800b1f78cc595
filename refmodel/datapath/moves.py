"""Index maps: steps that move the elements of a tensor and change no value.

Axes are numbered within one case. The arrays that they are applied to have a first axis of cases.
"""

from abc import abstractmethod
from dataclasses import dataclass
from math import prod

import numpy as np

from refmodel.datapath.parts import Part
from refmodel.fixed import Array

PADDING = -1
"""In a table of addresses, a place that reads no element."""


@dataclass(frozen=True, eq=False)
class Move(Part):
    @abstractmethod
    def apply(self, x: Array, fill: int) -> Array:
        """Places that read no element get `fill`."""

    @property
    def pads(self) -> bool:
        return False


Moves = tuple[Move, ...]


@dataclass(frozen=True, eq=False)
class Reshape(Move):
    shape: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return x.reshape(len(x), *self.shape)


@dataclass(frozen=True, eq=False)
class Transpose(Move):
    axes: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return x.transpose(0, *(axis + 1 for axis in self.axes))


@dataclass(frozen=True, eq=False)
class Slice(Move):
    indices: tuple[range, ...]
    """What is kept of each axis, counting up."""

    def apply(self, x: Array, fill: int) -> Array:
        return x[:, *(slice(each.start, each.stop, each.step) for each in self.indices)]


@dataclass(frozen=True, eq=False)
class Flip(Move):
    axes: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return np.flip(x, tuple(axis + 1 for axis in self.axes))


@dataclass(frozen=True, eq=False)
class Pad(Move):
    before: tuple[int, ...]
    after: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        sizes = x.shape[1:]
        shape = map(sum, zip(self.before, sizes, self.after, strict=True))
        padded = np.full((len(x), *shape), fill, x.dtype)
        padded[:, *(slice(at, at + size) for at, size in zip(self.before, sizes, strict=True))] = x
        return padded

    @property
    def pads(self) -> bool:
        return any(self.before + self.after)


@dataclass(frozen=True, eq=False)
class Broadcast(Move):
    """Axes of size one are repeated to fill the shape."""

    shape: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return np.broadcast_to(x, (len(x), *self.shape))


@dataclass(frozen=True, eq=False)
class Take(Move):
    """Along one axis, each place reads the index that is listed for it, or PADDING."""

    axis: int
    indices: Array

    def apply(self, x: Array, fill: int) -> Array:
        taken = x.take(self.indices, axis=self.axis + 1)
        if self.pads:
            taken.swapaxes(0, self.axis + 1)[self.indices == PADDING] = fill
        return taken

    @property
    def pads(self) -> bool:
        return bool((self.indices == PADDING).any())


@dataclass(frozen=True, eq=False)
class Roll(Move):
    """Each place reads the one `step` further on, round the end. Without an axis, by address."""

    step: int
    axis: int | None = None

    def apply(self, x: Array, fill: int) -> Array:
        if self.axis is None:
            return np.roll(x.reshape(len(x), -1), -self.step, axis=1).reshape(x.shape)
        return np.roll(x, -self.step, axis=self.axis + 1)


@dataclass(frozen=True, eq=False)
class First(Move):
    """Along one axis, every place reads the first."""

    axis: int = 0

    def apply(self, x: Array, fill: int) -> Array:
        return np.broadcast_to(x.take([0], axis=self.axis + 1), x.shape)


def moved(x: Array, moves: Moves, fill: int = 0) -> Array:
    for move in moves:
        x = move.apply(x, fill)
    return x


def shape_after(shape: tuple[int, ...], moves: Moves) -> tuple[int, ...]:
    return moved(np.broadcast_to(False, (1, *shape)), moves).shape[1:] if moves else shape


def addresses(shape: tuple[int, ...], moves: Moves) -> Array:
    """For each place of the result, the row-major number of the element there, or PADDING."""
    table: Array = moved(np.arange(prod(shape), dtype=np.int32).reshape(1, *shape), moves, PADDING)
    return table[0]  # type: ignore[no-any-return]
