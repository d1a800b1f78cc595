"""Index maps: steps that move the elements of a tensor and change no value.

Axes are numbered within one case. The arrays that they are applied to have a first axis of cases.
"""

from abc import abstractmethod
from dataclasses import dataclass
from math import prod

import numpy as np

from refmodel.datapath.parts import Part
from refmodel.fixed import Array

Shape = tuple[int, ...]

PADDING = -1
"""In a table of addresses, a place that reads no element."""


@dataclass(frozen=True, eq=False)
class Move(Part):
    @abstractmethod
    def apply(self, x: Array, fill: int) -> Array:
        """Places that read no element get `fill`."""

    def shape_after(self, shape: Shape) -> Shape:
        return self.apply(np.broadcast_to(False, (1, *shape)), 0).shape[1:]

    def origins(self, shape: Shape, numbers: Array) -> Array:
        """What some places of the result read, all by row-major numbers. It may give PADDING."""
        return addresses(shape, (self,)).ravel()[numbers]

    @property
    def pads(self) -> bool:
        return False


Moves = tuple[Move, ...]


@dataclass(frozen=True, eq=False)
class Reshape(Move):
    shape: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return x.reshape(len(x), *self.shape)

    def origins(self, shape: Shape, numbers: Array) -> Array:
        return numbers


@dataclass(frozen=True, eq=False)
class _ByAxis(Move):
    """A move that treats each axis by itself."""

    @abstractmethod
    def reads(self, axis: int, size: int) -> Array:
        """For each index of the result along this axis, the source's, or PADDING."""

    def shape_after(self, shape: Shape) -> Shape:
        return tuple(len(self.reads(axis, size)) for axis, size in enumerate(shape))

    def origins(self, shape: Shape, numbers: Array) -> Array:
        index = _unravelled(numbers, self.shape_after(shape))
        found, is_padding = np.zeros_like(numbers), np.zeros(numbers.shape, bool)
        for axis, size in enumerate(shape):
            read = self.reads(axis, size)[index[axis]]
            found, is_padding = found * size + read, is_padding | (read == PADDING)
        return np.where(is_padding, PADDING, found)


@dataclass(frozen=True, eq=False)
class Transpose(Move):
    axes: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return x.transpose(0, *(axis + 1 for axis in self.axes))

    def origins(self, shape: Shape, numbers: Array) -> Array:
        index = _unravelled(numbers, self.shape_after(shape))
        steps = (prod(shape[axis + 1 :]) for axis in self.axes)
        return np.asarray(sum(at * step for at, step in zip(index, steps, strict=True)))


@dataclass(frozen=True, eq=False)
class Slice(_ByAxis):
    indices: tuple[range, ...]
    """What is kept of each axis, counting up."""

    def apply(self, x: Array, fill: int) -> Array:
        return x[:, *(slice(each.start, each.stop, each.step) for each in self.indices)]

    def reads(self, axis: int, size: int) -> Array:
        if axis >= len(self.indices):
            return np.arange(size)
        kept = self.indices[axis]
        return np.arange(size)[kept.start : kept.stop : kept.step]


@dataclass(frozen=True, eq=False)
class Flip(_ByAxis):
    axes: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return np.flip(x, tuple(axis + 1 for axis in self.axes))

    def reads(self, axis: int, size: int) -> Array:
        return np.arange(size)[:: -1 if axis in self.axes else 1]


@dataclass(frozen=True, eq=False)
class Pad(_ByAxis):
    before: tuple[int, ...]
    after: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        sizes = x.shape[1:]
        shape = map(sum, zip(self.before, sizes, self.after, strict=True))
        padded = np.full((len(x), *shape), fill, x.dtype)
        padded[:, *(slice(at, at + size) for at, size in zip(self.before, sizes, strict=True))] = x
        return padded

    def reads(self, axis: int, size: int) -> Array:
        before, after = (np.full(side[axis], PADDING) for side in (self.before, self.after))
        return np.concatenate([before, np.arange(size), after])

    @property
    def pads(self) -> bool:
        return any(self.before + self.after)


@dataclass(frozen=True, eq=False)
class Broadcast(_ByAxis):
    """Axes of size one are repeated to fill the shape."""

    shape: tuple[int, ...]

    def apply(self, x: Array, fill: int) -> Array:
        return np.broadcast_to(x, (len(x), *self.shape))

    def reads(self, axis: int, size: int) -> Array:
        return np.arange(self.shape[axis]) % size


@dataclass(frozen=True, eq=False)
class Take(_ByAxis):
    """Along one axis, each place reads the index that is listed for it, or PADDING."""

    axis: int
    indices: Array

    def apply(self, x: Array, fill: int) -> Array:
        taken = x.take(self.indices, axis=self.axis + 1)
        if self.pads:
            taken.swapaxes(0, self.axis + 1)[self.indices == PADDING] = fill
        return taken

    def reads(self, axis: int, size: int) -> Array:
        return self.indices if axis == self.axis else np.arange(size)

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

    def shape_after(self, shape: Shape) -> Shape:
        return shape

    def origins(self, shape: Shape, numbers: Array) -> Array:
        if self.axis is None:
            return np.asarray((numbers + self.step) % prod(shape))
        inner, span = prod(shape[self.axis + 1 :]), prod(shape[self.axis :])
        return np.asarray(numbers // span * span + (numbers + self.step * inner) % span)


@dataclass(frozen=True, eq=False)
class First(_ByAxis):
    """Along one axis, every place reads the first."""

    axis: int = 0

    def apply(self, x: Array, fill: int) -> Array:
        return np.broadcast_to(x.take([0], axis=self.axis + 1), x.shape)

    def reads(self, axis: int, size: int) -> Array:
        return np.zeros(size, np.int64) if axis == self.axis else np.arange(size)


def _unravelled(numbers: Array, shape: Shape) -> list[Array]:
    index = []
    for size in shape[::-1]:
        numbers, at = np.divmod(numbers, size)
        index.append(at)
    return index[::-1]


def moved(x: Array, moves: Moves, fill: int = 0) -> Array:
    for move in moves:
        x = move.apply(x, fill)
    return x


def shape_after(shape: tuple[int, ...], moves: Moves) -> tuple[int, ...]:
    for move in moves:
        shape = move.shape_after(shape)
    return shape


def origins(shape: Shape, moves: Moves, numbers: Array) -> Array:
    """`addresses` at some places, by their row-major numbers, without the table of all places."""
    if not moves:
        return numbers
    numbers = origins(moves[0].shape_after(shape), moves[1:], numbers)
    return np.where(numbers == PADDING, PADDING, moves[0].origins(shape, np.maximum(numbers, 0)))


def addresses(shape: tuple[int, ...], moves: Moves) -> Array:
    """For each place of the result, the row-major number of the element there, or PADDING."""
    table: Array = moved(np.arange(prod(shape), dtype=np.int32).reshape(1, *shape), moves, PADDING)
    return table[0]  # type: ignore[no-any-return]
