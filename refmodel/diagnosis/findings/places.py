"""The parts of a dump that hardware treats apart: edges, tiles, lanes, addresses and moments."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Positions, Reduce
from refmodel.datapath.moves import PADDING
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.findings.wording import counted
from refmodel.faults.arrangement import Arrangement
from refmodel.fixed import Array
from refmodel.order import Order

LEAST_MEMORY = 16  # words
_DEEPEST_EDGE = 3
_LARGEST_TILE = 32
_COMMON_TILES = (8, 16, 32)
_MOST_CELLS = 1 << 22  # of one case, for which the addresses are worked out
_LARGE_PLANE = 1 << 12  # values, which are counted quicker a plane at a time
_TABLE_BITS = 12  # of a value, whose ranges are looked at

EDGE = "the bounds tests and the padding there, and what the line buffer holds at that edge"
TILE = "the loop bound, the mask and the base address of the last, partly filled tile"
LANE = "that lane or processing element: its wiring, its enable and its own registers"
SEAM = "what happens where one tile or burst ends and the next begins: halos, reloads and clears"
ADDRESS = "a counter or an address that is too narrow, or a memory that is too small"
_CASES = "what is kept from one case to the next: resets, clears and the swap of buffers"
_MOMENT = "what happens at that moment: the start, the drain of the pipeline, a stall or a reload"
_VALUES = "the width, the sign and the limits of the registers that such values pass through"


class Firmness(IntEnum):
    """How surely a part points at hardware, and not at the inputs that happened to be there."""

    VALUES = 0
    LISTED = 1
    BUILT = 2


class Part(NamedTuple):
    words: str
    look_for: str
    mask: Array
    """It broadcasts over [case, channel, row, column]."""
    bits: float
    """What it takes to name this part among its like."""
    firmness: Firmness = Firmness.BUILT
    is_in_stream: bool = False
    """Whether it is named by places within the stream, and not by the start or the end of that."""


class Tally:
    """How many values of a mask lie at each index of some axes."""

    def __init__(self, mask: Array) -> None:
        self.mask, self.total = mask, int(np.count_nonzero(mask))
        self._sums = {mask.shape: mask}

    def over(self, shape: tuple[int, ...]) -> Array:
        """Summed along each axis where the shape has one."""
        if shape not in self._sums:
            cases, channels, *plane = self.mask.shape
            source = self.mask
            if shape[:2] == (1, 1) and shape != (1, 1, *plane):
                source = self.over((1, 1, *plane))
            elif shape[2:] == (1, 1) and prod(plane) >= _LARGE_PLANE:
                counts = map(np.count_nonzero, self.mask.reshape(cases * channels, -1))
                source = np.fromiter(counts, np.int32).reshape(cases, channels, 1, 1)
            axes = tuple(n for n, size in enumerate(shape) if size == 1)
            self._sums[shape] = source.sum(axes, np.int32, keepdims=True)
        return self._sums[shape]


@dataclass(frozen=True, kw_only=True)
class Counter(ABC):
    """Something that counts through the dump, from 0."""

    noun: str
    look_for: str
    of: str = ""
    first: int = 0
    """The user's number for its 0."""
    is_axis: bool = False
    tiles: tuple[int, ...] = ()
    """Those that the loops or the layout give it."""
    row: int = 0
    """How far it counts in one row, if it does: that period is better said by columns."""

    @property
    def is_of_stream(self) -> bool:
        return self.look_for == _MOMENT

    @abstractmethod
    def counts(self, tally: Tally) -> Array:
        """How many values of a mask it has at each number."""

    @abstractmethod
    def mask(self, chosen: Array) -> Array:
        """The values at which it has a chosen number."""


@dataclass(frozen=True, kw_only=True)
class _Axes(Counter):
    """It counts along some axes of [case, channel, row, column]. The shape has 1 for the others."""

    shape: tuple[int, ...]

    def counts(self, tally: Tally) -> Array:
        return tally.over(self.shape).ravel()

    def mask(self, chosen: Array) -> Array:
        return chosen.reshape(self.shape)


@dataclass(frozen=True, kw_only=True)
class _Slots(Counter):
    """It counts along some axes of [case, word, lane], in the same way."""

    order: Order
    lanes: int
    shape: tuple[int, int, int]
    is_row_major: bool = False

    @property
    def _slots(self) -> int:
        return -(-self.order.slots // self.lanes) * self.lanes

    def counts(self, tally: Tally) -> Array:
        cases = tally.over((self.shape[0], *tally.mask.shape[1:]))
        if self.is_row_major and cases[0].size == self._slots:
            slots = cases
        elif self.order.repeats:  # an element counts once
            slots = np.zeros((len(cases), self._slots), cases.dtype)
            slots[:, self.order.positions] = cases
        else:
            slots = self.order.spread(cases, 0, self._slots)
        words = slots.reshape(len(slots), -1, self.lanes)
        if self.shape[2] > 1:
            return np.array([words[..., lane].sum() for lane in range(self.lanes)])
        return np.asarray(words.sum(2, np.int32) if self.lanes > 1 else words).ravel()

    def mask(self, chosen: Array) -> Array:
        cases = self.shape[0]
        every = (cases, self._slots // self.lanes, self.lanes)
        slots = np.broadcast_to(chosen.reshape(self.shape), every)
        return self.order.gathered(slots.reshape(cases, -1))


class Places:
    def __init__(self, sample: Sample) -> None:
        self._sample, self._storage = sample, sample.mismatch.storage
        grids: tuple[Array, ...] = np.indices(sample.golden.shape, np.int32, sparse=True)
        self._case, self._channel, self._row, self._column = grids

    @cached_property
    def counters(self) -> list[Counter]:
        """A window has no edges of its own, and no stream."""
        sample = self._sample

        def axis(noun: str, index: Array, look_for: str, name: str) -> _Axes:
            tiles = self._tiles(name)
            return _Axes(noun=noun, shape=index.shape, look_for=look_for, is_axis=True, tiles=tiles)

        channel = axis("channel", self._channel, LANE, "channel")
        row, column = (
            axis("row", self._row, EDGE, "height"),
            axis("column", self._column, EDGE, "width"),
        )
        case = _Axes(noun="case", shape=self._case.shape, look_for=_CASES, first=sample.first)
        found = [channel, case] if sample.window else [channel, row, column, case, *self._streams()]
        return [counter for counter in found if prod(counter.shape) > 1]

    def _streams(self) -> Iterator[_Axes | _Slots]:
        sample, storage = self._sample, self._storage
        (cases, _, rows, columns), depth = sample.golden.shape, storage.depth
        in_file = partial(
            _Slots, order=storage.order, lanes=storage.lanes, is_row_major=storage.row_major
        )
        word = partial(in_file, noun="word", look_for=_MOMENT, row=columns)
        yield in_file(noun="lane", shape=(1, 1, storage.lanes), look_for=LANE, of=" of each word")
        plane = (1, 1, rows, columns)
        yield _Axes(noun="pixel", shape=plane, look_for=_MOMENT, of=" of each channel", row=columns)
        yield word(shape=(1, depth, 1), of=" of each case")
        loops = Arrangement(None, "", "", sample.loop_order, sample.loop_order.slots)
        if not np.array_equal(loops.landmarks, Arrangement.of(storage).landmarks):
            of, shape = " of each case, in loop order", (1, loops.stride, 1)
            yield _Slots(
                noun="result", order=loops.order, lanes=1, shape=shape, look_for=_MOMENT, of=of
            )
        yield word(shape=(cases, depth, 1), of=" of the dump", first=sample.first * depth)

    def _tiles(self, axis: str) -> tuple[int, ...]:
        terms = (*self._sample.loop_order.terms, *self._storage.order.terms)
        return tuple(dict.fromkeys(t.modulus for t in terms if t.axis == axis and t.modulus))

    @cached_property
    def parts(self) -> list[Part]:
        """Those that no one counter gives."""
        if self._sample.window:
            return [*self._values()]
        found = [*self._edges(), *self._seams()]
        return found if self._sample.is_large else [*found, *self._reads(), *self._values()]

    def _edges(self) -> Iterator[Part]:
        rows, columns = self._sample.golden.shape[2:]
        if min(rows, columns) < 2:
            return
        before = np.minimum(self._row, self._column)
        after = np.minimum(rows - 1 - self._row, columns - 1 - self._column)
        sides = {
            "the border": np.minimum(before, after),
            "the top and left edges": before,
            "the bottom and right edges": after,
        }
        for name, distance in sides.items():
            for depth in range(1, _DEEPEST_EDGE + 1):
                deep = f", {depth} deep" if depth > 1 else ""
                yield Part(name + deep, EDGE, distance < depth, 2 + depth)
        yield Part("the interior, not the border", EDGE, sides["the border"] > 0, 4)

    def _seams(self) -> Iterator[Part]:
        axes = {"rows": self._row, "columns": self._column}
        for size, side in product(range(2, _LARGEST_TILE + 1), ("after", "before", "beside")):
            masks = {}
            for name, index in ((name, index) for name, index in axes.items() if size < index.size):
                after = (index % size == 0) & (index > 0)
                before = (index % size == size - 1) & (index < index.size - 1)
                masks[name] = {"after": after, "before": before, "beside": after | before}[side]
            # The mask of both is a whole plane, so a large map has it for few sizes.
            if len(masks) > 1 and (size in _COMMON_TILES or not self._sample.is_large):
                masks["rows and columns"] = masks["rows"] | masks["columns"]
            for name, mask in masks.items():
                words = f"the {name} just {side} the seams of tiles of {size}"
                yield Part(words, SEAM, mask, 10)

    def _reads(self) -> Iterator[Part]:
        """Outputs by what they read: padding, or a high address."""
        subject = self._sample.subject
        node = subject.model
        for gather in node.gathers:
            if np.prod(gather.cell_shape) * self._row.size * self._column.size > _MOST_CELLS:
                continue
            at = Positions(np.zeros((1, 1, 1), int), self._row[0], self._column[0])
            channel, pixel = np.broadcast_arrays(*gather.places(at))
            is_padding = pixel == PADDING
            if is_padding.any():
                mask = is_padding.any(axis=(0, 1, 2))[None]
                yield Part("the outputs whose windows reach the padding", EDGE, mask, 1)
            if storage := subject.files.get(gather.source):
                words = storage.order.positions.reshape(gather.shape[0], -1) // storage.lanes
                read = np.where(is_padding, 0, words[channel, pixel]).max(axis=(1, 2))[:, 0]
                groups = getattr(node.combine, "groups", len(read))
                highest = read.reshape(groups, -1, *read.shape[1:]).max(axis=1)
                highest = highest.repeat(self._channel.size // groups, axis=0)[None]
                yield from _past_powers(f"word {{}} of {subject.wiring[gather.source]}", highest)
        if isinstance(node.combine, Reduce) and (storage := subject.files.get("weights")):
            words = storage.order.positions // storage.lanes
            if len(words) == self._channel.size:
                highest = words.reshape(len(words), -1).max(axis=1).reshape(1, -1, 1, 1)
                yield from _past_powers("word {} of the weights", highest)

    def _values(self) -> Iterator[Part]:
        sample = self._sample
        subject, golden = sample.subject, sample.golden

        def part(words: str, mask: Array, bits: float) -> Part:
            return Part(f"the outputs {words}", _VALUES, mask, bits, Firmness.VALUES)

        yield part("that should be at a limit", sample.at_limit, 3)
        yield part("that should be at the lower limit", golden == sample.limits.low, 4)
        yield part("that should be at the upper limit", golden == sample.limits.high, 4)
        sums = sample.combined
        name = "sum" if isinstance(subject.model.combine, Reduce) else "value"
        name += ", before the output stage," if subject.model.chain.acting else ""
        yield part(f"whose {name} is negative", sums < 0, 3)
        yield part(f"whose {name} is not negative", sums >= 0, 3)
        sizes = np.frexp(np.where(sums < 0, ~sums, sums).astype(np.float64))[1] + 1
        for width in range(max(int(sizes.max()) - _TABLE_BITS, 2), int(sizes.max())):
            yield part(f"whose {name} needs over {counted(width, 'bit')}", sizes > width, 6)


def _past_powers(words: str, highest: Array) -> Iterator[Part]:
    for width in range(int(highest.min()).bit_length(), int(highest.max()).bit_length()):
        if 1 << width >= LEAST_MEMORY:
            where = words.format(f"{1 << width:,} (2^{width})")
            yield Part(f"the outputs that read {where} or beyond", ADDRESS, highest >> width > 0, 9)
