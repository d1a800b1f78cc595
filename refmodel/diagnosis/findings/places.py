"""The parts of a dump that hardware treats apart: edges, tiles, lanes, addresses and moments."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from refmodel.datapath import Positions, Reduce
from refmodel.datapath.moves import PADDING
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.findings.wording import counted
from refmodel.fixed import Array

LEAST_MEMORY = 16  # words
_DEEPEST_EDGE = 3
_LARGEST_TILE = 32
_MOST_CELLS = 1 << 22  # of one case, for which the addresses are worked out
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


class Counter(NamedTuple):
    """Something that counts through the dump."""

    noun: str
    numbers: Array
    """For each value, from 0. It broadcasts as a mask does."""
    look_for: str
    of: str = ""
    first: int = 0
    """The user's number for its 0."""
    is_axis: bool = False
    tiles: tuple[int, ...] = ()
    """Those that the loops or the layout give it."""
    row: int = 0
    """How far it counts in one row, if it does: that period is better said by columns."""


class Places:
    def __init__(self, sample: Sample) -> None:
        self._sample, self._storage = sample, sample.mismatch.storage
        grids: tuple[Array, ...] = np.indices(sample.golden.shape, sparse=True)
        self._case, self._channel, self._row, self._column = grids

    @cached_property
    def counters(self) -> list[Counter]:
        sample, lanes = self._sample, self._storage.lanes
        found = [
            Counter("channel", self._channel, LANE, is_axis=True, tiles=self._tiles("channel")),
            Counter("row", self._row, EDGE, is_axis=True, tiles=self._tiles("height")),
            Counter("column", self._column, EDGE, is_axis=True, tiles=self._tiles("width")),
            Counter("case", self._case, _CASES, first=sample.first),
        ]
        if not sample.is_large:
            slots, depth = self._storage.order.positions[None], self._storage.depth
            pixels = self._row * sample.golden.shape[3] + self._column
            found += [
                Counter("lane", slots % lanes, LANE, " of each word"),
                Counter("pixel", pixels, _MOMENT, " of each channel", row=self._column.size),
                Counter("word", slots // lanes, _MOMENT, " of each case", row=self._column.size),
            ]
            steps = sample.loop_order.positions[None]
            if not np.array_equal(steps, slots):
                found.append(Counter("result", steps, _MOMENT, " of each case, in loop order"))
            words = self._case * depth + slots // lanes
            found.append(
                Counter(
                    "word",
                    words,
                    _MOMENT,
                    " of the dump",
                    sample.first * depth,
                    row=self._column.size,
                )
            )
        return [counter for counter in found if counter.numbers.max() > 0]

    def _tiles(self, axis: str) -> tuple[int, ...]:
        terms = (*self._sample.loop_order.terms, *self._storage.order.terms)
        return tuple(dict.fromkeys(t.modulus for t in terms if t.axis == axis and t.modulus))

    @cached_property
    def parts(self) -> list[Part]:
        """Those that no one counter gives."""
        found = [*self._edges()]
        if not self._sample.is_large:
            found += [*self._seams(), *self._reads(), *self._values()]
        return found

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
            if len(masks) > 1:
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
        sums = subject.combined(subject.model, sample.maps)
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
