"""The positions of a node's output at which patches go in."""

from collections.abc import Iterator
from itertools import compress, islice, product
from math import prod

import numpy as np

from refmodel.datapath import Gather, Parameter, Positions
from refmodel.datapath.moves import PADDING
from refmodel.datapath.parts import parts_of
from refmodel.faults.subject import Subject
from refmodel.fixed import Array
from refmodel.network import Maps

_MOST_SITES = 4096
_MOST_PHASES = 16
_NEAR_THE_EDGE = 3  # rows and columns, among which the first site is chosen
_MOST_TRIED = 512  # positions that are looked at one by one, where index maps make them differ


class Sites:
    """Positions that read alike, with the most cells inside the map, and share no element.

    A patch has one value for each element that such a position reads, the first map's first.
    """

    def __init__(self, subject: Subject, phase: tuple[int, int] = (0, 0)) -> None:
        node = subject.model
        self._gathers, self.maps = node.gathers, list(dict.fromkeys(subject.sources))
        self._numbers = [self.maps.index(source) for source in subject.sources]
        sizes = {
            n: prod(gather.shape) for n, gather in zip(self._numbers, node.gathers, strict=True)
        }
        self._starts = np.cumsum([0, *(sizes[n] for n in range(len(self.maps)))])
        first = node.gathers[0]
        rows, columns = (_apart(first, axis, _phases(first, axis)[phase[axis]]) for axis in (0, 1))
        self._positions = list(islice(product(rows, columns), _MOST_SITES))
        if first.window is None and any(gather.moves for gather in node.gathers):
            self._positions = self._from_the_richest(rows, columns)
        self.first = Positions.single(*self._positions[0])

        elements, self._pattern = self._read_at(self._positions[0])
        self._width, self._elements = node.output.shape[2], {0: elements}
        self.owners = np.searchsorted(self._starts, elements, side="right") - 1
        """For each value of a patch, the number of its map."""
        ends = np.cumsum([prod(gather.cell_shape) for gather in node.gathers])
        parts = zip(np.split(self._pattern, ends[:-1]), node.gathers, strict=True)
        self.slots = [part.reshape(gather.cell_shape) for part, gather in parts]
        """For each gather, [channel, i, j]: which value of a patch each cell reads, or PADDING."""

        constants = [p for p in parts_of(node) if isinstance(p, Parameter) and p.is_positional]
        if constants or any(gather.moves for gather in node.gathers):
            self._positions = list(self._like_the_first(constants))

    @classmethod
    def of_other_phases(cls, subject: Subject) -> Iterator["Sites"]:
        """Where an input is spread out, neighbouring positions meet different weights."""
        counts = (len(_phases(subject.model.gathers[0], axis)) for axis in (0, 1))
        for row, column in islice(np.ndindex(*counts), 1, _MOST_PHASES):
            yield cls(subject, (row, column))

    @property
    def numbers(self) -> Array:
        """The positions, counted row by row."""
        return np.array([row * self._width + column for row, column in self._positions], int)

    def __len__(self) -> int:
        return len(self._positions)

    def _read_at(self, position: tuple[int, int]) -> tuple[Array, Array]:
        """The elements, numbered through all the maps, and which of them each cell reads."""
        cells = []
        for gather, number in zip(self._gathers, self._numbers, strict=True):
            channel, pixel = gather.places(Positions.single(*position))
            element = self._starts[number] + channel * prod(gather.shape[1:]) + pixel
            cells.append(np.where(pixel == PADDING, PADDING, element).ravel())
        read = np.concatenate(cells)
        is_read, pattern = read != PADDING, np.full_like(read, PADDING)
        elements, pattern[is_read] = np.unique(read[is_read], return_inverse=True)
        return elements, pattern

    def _from_the_richest(self, rows: list[int], columns: list[int]) -> list[tuple[int, int]]:
        """Positions, from one on that reads the most elements. At the edge of a resized or padded
        map they read fewer, and so show less."""
        near = [*product(range(len(rows))[:_NEAR_THE_EDGE], range(len(columns))[:_NEAR_THE_EDGE])]
        row, column = max(
            [*near, (len(rows) // 2, len(columns) // 2)],
            key=lambda at: len(self._read_at((rows[at[0]], columns[at[1]]))[0]),
        )
        onward = islice(product(rows[row:], columns), column, None)
        return list(islice(onward, _MOST_SITES))

    def _like_the_first(self, constants: list[Parameter]) -> Iterator[tuple[int, int]]:
        tried = self._positions[:_MOST_TRIED]
        at = Positions(np.zeros((1, 1, 1), int), *np.array(tried).T.reshape(2, -1, 1, 1))
        has_same_constants = np.ones(len(tried), bool)
        for own in (at.pick(each.array[None]) for each in constants):
            has_same_constants &= (own == own[0]).all(axis=(1, 2, 3))
        is_taken = np.zeros(self._starts[-1], bool)
        for position in compress(tried, has_same_constants):
            elements, pattern = self._read_at(position)
            owners = np.searchsorted(self._starts, elements, side="right") - 1
            is_alike = np.array_equal(pattern, self._pattern)
            if is_alike and np.array_equal(owners, self.owners) and not is_taken[elements].any():
                is_taken[elements] = True
                yield position

    def place(self, case: Maps, site: int, patch: Array) -> None:
        if site not in self._elements:
            self._elements[site] = self._read_at(self._positions[site])[0]
        elements = self._elements[site]
        for number, name in enumerate(self.maps):
            is_own = self.owners == number
            case[name].reshape(-1)[elements[is_own] - self._starts[number]] = patch[is_own]


def _is_spread(gather: Gather) -> bool:
    return gather.window is not None and any(move.pads for move in gather.moves)


def _phases(gather: Gather, axis: int) -> list[Array]:
    """Which of a window's cells are inside, for each kind of position. The fullest is first."""
    inside, found = gather.inside[axis], list[Array]()
    fullest_first = inside[np.argsort(-inside.sum(axis=1), kind="stable")]
    for cells in fullest_first if _is_spread(gather) else fullest_first[:1]:
        if not any((cells <= fuller).all() for fuller in found):
            found.append(cells)
    return found


def _apart(gather: Gather, axis: int, cells: Array) -> list[int]:
    reads, can_repeat = gather.reads[axis], cells.all() or _is_spread(gather)
    chosen: list[int] = []
    for n in np.flatnonzero((gather.inside[axis] == cells).all(axis=1)).tolist():
        if not chosen or (can_repeat and reads[n, 0] > reads[chosen[-1], -1]):
            chosen.append(n)
    return chosen
