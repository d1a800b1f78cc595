"""Words that a file places at addresses, put in address order."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from refmodel import limits
from refmodel.fixed import Array, NumberType
from refmodel.memory.decoding import Decoder
from refmodel.memory.storage import Selection
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Place, Words, flags, joined, ones, run_length

HELD_BLOCKS = 16  # how far back an address may reach in a file that has been in order so far
_HELD_BYTES = 1 << 26
TOO_FAR = f"is past the last address that a file may name, {limits.ADDRESS - 1:#x}; correct it"


@dataclass(frozen=True)
class Block:
    """Words in file order, as entries.

    Entry e has the next `counts[e]` words. They fill the addresses from `starts[e]` up to
    `stops[e]`, over again if there are too few. A later entry replaces an earlier one.
    """

    words: Words
    starts: Array
    stops: Array
    counts: Array
    addressed: bool = True

    @classmethod
    def at(cls, words: Words, starts: Array, counts: Array) -> "Block":
        if not counts.all():
            starts, counts = starts[counts > 0], counts[counts > 0]
        return cls(words, starts, starts + counts, counts)

    @classmethod
    def following(cls, words: Words, start: int) -> "Block":
        """Words for which the file gives no address."""
        count = np.array([len(words)])
        return cls(words, np.array([start]), start + count, count, addressed=False)

    @cached_property
    def ascending(self) -> bool:
        return bool((self.starts[1:] >= self.stops[:-1]).all())

    @cached_property
    def straight(self) -> bool:
        """Whether the words lie at consecutive addresses, once each."""
        gapless = np.array_equal(self.starts[1:], self.stops[:-1])
        return gapless and int(self.stops[-1] - self.starts[0]) == len(self.words)

    @cached_property
    def firsts(self) -> Array:
        """The first word of each entry."""
        firsts: Array = np.cumsum(self.counts) - self.counts
        return firsts

    def place(self, entry: int) -> Place:
        return self.words.place(int(self.firsts[entry]))


def read_addresses(tokens: Tokens, radix: str) -> Array:
    words = Decoder(radix, NumberType(False, limits.ADDRESS.bit_length() - 1))(tokens)
    if words.unknown is not None and words.unknown.any():
        raise tokens.place(int(words.unknown.argmax())).error("is not an address; correct it")
    if words.unfit is not None:
        raise tokens.place(int(words.unfit.argmax())).error(TOO_FAR)
    return words.bits[:, 0].astype(np.int64)


def in_sequence(runs: Iterable[Words], selection: Selection) -> Iterator[Words]:
    """The chosen words of a file that has no addresses."""
    start = 0
    for run in runs:
        if chosen := selection.within(start, start + len(run)):
            yield run[chosen.start - start : chosen.stop - start]
        start += len(run)


def in_address_order(
    blocks: Iterable[Block], selection: Selection, zero_gaps: bool = False
) -> Iterator[Words]:
    """The chosen words from address zero on, with unknown words or zeros where the file has none.

    While addresses ascend, only the last few blocks are held. Once one goes back, all the rest
    of the file is.
    """
    held: deque[Block] = deque()
    done = reached = 0
    in_order = True
    for block in blocks:
        if not len(block.words):
            continue
        if block.addressed and block.stops.max() > limits.ADDRESS:
            raise block.place(int(block.stops.argmax())).error(TOO_FAR)
        if block.starts.min() < done:
            raise block.place(int(block.starts.argmin())).error(
                f"goes back to address {block.starts.min():#x}, after many words in order; "
                "sort the file by address"
            )
        in_order = in_order and block.ascending and block.starts[0] >= reached
        reached = int(block.stops[-1])
        held.append(block)
        while in_order and held and _can_release(held):
            oldest = held.popleft()
            yield from _laid_out(oldest, done, selection, zero_gaps)
            done = int(oldest.stops[-1])
    for block in held if in_order else [_merged(held)]:
        yield from _laid_out(block, done, selection, zero_gaps)
        done = int(block.stops[-1])


def _can_release(held: deque[Block]) -> bool:
    if len(held) > HELD_BLOCKS or sum(block.words.bits.nbytes for block in held) > _HELD_BYTES:
        return True
    return len(held) > 1 and not held[0].addressed and not held[1].addressed


def _merged(blocks: deque[Block]) -> Block:
    return Block(
        joined([block.words for block in blocks]),
        np.concatenate([block.starts for block in blocks]),
        np.concatenate([block.stops for block in blocks]),
        np.concatenate([block.counts for block in blocks]),
    )


def _laid_out(block: Block, start: int, selection: Selection, zero_gaps: bool) -> Iterator[Words]:
    """The chosen words from address `start` to the block's last."""
    chosen = selection.within(start, int(block.stops.max()))
    if block.straight and block.starts[0] <= chosen.start:
        if chosen:
            first = int(block.starts[0])
            yield block.words[chosen.start - first : chosen.stop - first]
        return
    step = run_length(block.words.width)
    for low in chosen[::step]:
        yield _window(block, low, min(low + step, chosen.stop), zero_gaps)


def _window(block: Block, low: int, high: int, zero_gaps: bool) -> Words:
    """The words at the addresses from `low` up to `high`."""
    words = block.words
    entries = np.flatnonzero((block.starts < high) & (block.stops > low))
    shape = (high - low, words.bits.shape[1])
    gap = ones(0 if zero_gaps else words.width, words.bits)  # its unknown bits
    if not len(entries):
        return Words(
            words.width,
            np.broadcast_to(words.bits.dtype.type(0), shape),
            lambda row: _hole(block, low + row),
            np.broadcast_to(gap, shape),
        )
    owners = _owners(block, entries, low, high)
    missing = owners < 0
    offsets = np.arange(low, high) - block.starts[owners]
    found = words[block.firsts[owners] + offsets % block.counts[owners]]
    if not missing.any():
        return found
    return replace(
        found,
        bits=found.bits * ~missing[:, None],
        place=lambda row: _hole(block, low + row) if missing[row] else found.place(row),
        unknown=np.where(missing[:, None], gap, 0 if found.unknown is None else found.unknown),
        unfit=None if found.unfit is None else found.unfit & ~missing,
        negative=None if found.negative is None else flags(found.negative & ~missing),
    )


def _owners(block: Block, entries: Array, low: int, high: int) -> Array:
    """The last of `entries` to cover each address from `low` up to `high`, or -1."""
    starts = np.maximum(block.starts[entries], low) - low
    lengths = np.minimum(block.stops[entries], high) - low - starts
    owners = np.full(high - low, -1)
    long = lengths > 64
    for entry, start, length in zip(entries[long], starts[long], lengths[long], strict=True):
        owners[start : start + length] = entry
    lengths[long] = 0
    covered = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    np.maximum.at(owners, covered, np.repeat(entries, lengths))
    return owners


def _hole(block: Block, address: int) -> Place:
    entry = int(np.where(block.starts > address, block.starts, limits.ADDRESS).argmin())
    text = f"no word at address {address} (the next is at {block.starts[entry]})"
    return Place(block.place(entry).line, text, missing=True)
