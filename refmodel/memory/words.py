"""Memory words: the value in which layouts and file formats meet."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array

RUN_BYTES = 1 << 19  # words are handled in runs of about this size, which stay in the cache
_LOW_ONES = np.array([(1 << n) - 1 for n in range(65)], np.uint64)


class Place(NamedTuple):
    """Where a word came from. `missing` marks an address for which the file has no word."""

    line: int | None
    text: str
    missing: bool = False
    time: int | None = None
    """Of a word from a waveform."""

    def error(self, problem: str) -> InputError:
        where = "" if self.line is None else f"line {self.line}: "
        return InputError(f"{where}{self.text if self.missing else repr(self.text)} {problem}")


@dataclass(frozen=True)
class Words:
    """A run of words of `width` bits.

    `bits` has a row of unsigned limbs for each word, the least significant first, and zeros
    above the width. `unknown` has the same form. `unfit` marks the words whose number the width
    could not hold, and `negative` those written with a minus sign or with ones above the width.
    `place` is called only for messages, so it may be slow.
    """

    width: int
    bits: Array
    place: Callable[[int], Place]
    unknown: Array | None = None
    unfit: Array | None = None
    negative: Array | None = None
    decimal: bool = False

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, rows: slice | Array) -> "Words":
        chosen = range(len(self))[rows] if isinstance(rows, slice) else rows
        return Words(
            self.width,
            self.bits[rows],
            lambda row: self.place(int(chosen[row])),
            None if self.unknown is None else self.unknown[rows],
            None if self.unfit is None else self.unfit[rows],
            None if self.negative is None else flags(self.negative[rows]),
            self.decimal,
        )


def limb_type(width: int) -> np.dtype[Any]:
    return np.dtype(f"<u{next((n for n in (1, 2, 4) if width <= 8 * n), 8)}")


def limb_count(width: int) -> int:
    return -(-width // 64)


def run_length(width: int) -> int:
    """How many words of this width to handle at a time."""
    return RUN_BYTES // (limb_count(width) * max(limb_type(width).itemsize, 2))


def ones(count: int | Array, like: Array) -> Array:
    """Words whose low `count` bits are set, in the limbs of `like`."""
    step = 8 * like.itemsize
    in_limb = np.asarray(count)[..., None] - step * np.arange(like.shape[1])
    mask: Array = _LOW_ONES.take(np.minimum(in_limb, step), mode="clip").astype(like.dtype)
    return mask


def resized(bits: Array, width: int) -> Array:
    """The same words in the limbs that `width` calls for, cut or filled with zeros."""
    limbs = limb_count(width)
    kept = bits[:, :limbs].astype(limb_type(width), order="C", copy=False)
    return kept if kept.shape[1] == limbs else np.pad(kept, ((0, 0), (0, limbs - kept.shape[1])))


def from_bytes(octets: Array, big_endian: bool = False) -> Array:
    """The limbs of words that are given as rows of bytes."""
    count, size = octets.shape
    limb = limb_type(8 * size)
    spare = -size % limb.itemsize
    if spare:
        octets = np.pad(octets, ((0, 0), (spare, 0) if big_endian else (0, spare)))
    octets = np.ascontiguousarray(octets)
    if big_endian:
        return octets.view(limb.newbyteorder(">"))[:, ::-1].astype(limb, order="C")
    return octets.view(limb).reshape(count, -(-size // limb.itemsize))


def to_bytes(bits: Array, size: int, big_endian: bool = False) -> Array:
    """The low `size` bytes of each word, as rows."""
    if big_endian:
        swapped = bits[:, ::-1].astype(bits.dtype.newbyteorder(">"), order="C")
        return swapped.view(np.uint8)[:, -size:]
    return np.ascontiguousarray(bits).view(np.uint8)[:, :size]


def fitted(words: Words, width: int, signed: bool, tops: Array | None = None) -> Words:
    """`words` at another width. Bits above it must be zeros or, if `signed`, a sign extension.

    An extension must reach the top of its word: `words.width`, or the word's entry in `tops`.
    """
    bits, unknown, unfit, negative = words.bits, words.unknown, words.unfit, words.negative
    if width < 8 * bits.itemsize * bits.shape[1]:
        inside = ones(width, bits)
        if bits.shape[1] > 1 or bits.max(initial=0) > inside[0]:
            bad = _any_limb(bits & ~inside)
            if signed:
                sign_up = ~ones(width - 1, bits)
                extension = ones(words.width if tops is None else tops, bits) & sign_up
                seen = bits if unknown is None else bits | (unknown & extension)
                negative = bad & ~_any_limb((seen & sign_up) ^ extension)
                bad = bad & ~negative
            unfit = bad if unfit is None else bad | unfit
            bits = bits & inside
        if unknown is not None:
            unknown = np.where(_any_limb(unknown & ~inside)[:, None], inside, unknown)
    unknown = None if unknown is None else resized(unknown, width)
    bits = resized(bits, width)
    return Words(width, bits, words.place, unknown, flags(unfit), flags(negative), words.decimal)


def flags(marks: Array | None) -> Array | None:
    """None in place of marks of which none is set."""
    return marks if marks is not None and marks.any() else None


def joined(runs: Sequence[Words]) -> Words:
    if len(runs) == 1:
        return runs[0]
    starts = list(accumulate(map(len, runs), initial=0))
    places = [run.place for run in runs]

    def place(row: int) -> Place:
        run = bisect_right(starts, row) - 1
        return places[run](row - starts[run])

    unknown = None
    if any(run.unknown is not None for run in runs):
        unknown = np.concatenate(
            [np.zeros_like(run.bits) if run.unknown is None else run.unknown for run in runs]
        )
    unfit = _joined_marks(runs, [run.unfit for run in runs])
    negative = _joined_marks(runs, [run.negative for run in runs])
    bits, decimal = np.concatenate([run.bits for run in runs]), any(run.decimal for run in runs)
    return Words(runs[0].width, bits, place, unknown, unfit, negative, decimal)


def _joined_marks(runs: Sequence[Words], marks: Sequence[Array | None]) -> Array | None:
    if all(mark is None for mark in marks):
        return None
    pairs = zip(runs, marks, strict=True)
    return np.concatenate([np.zeros(len(run), bool) if m is None else m for run, m in pairs])


def in_groups(runs: Iterable[Words], size: int, parts: str) -> Iterator[Words]:
    """The same `parts` of words again, in runs that hold whole words of `size` parts."""
    held: list[Words] = []
    count = 0
    for run in runs:
        held.append(run)
        count += len(run)
        if count >= size:
            cut = len(run) - count % size
            yield joined([*held[:-1], run[:cut]])
            count %= size
            held = [run[cut:]] if count else []
    if count:
        problem = f"starts a last word that has only {count} of its {size} {parts}"
        raise joined(held).place(0).error(f"{problem}; check the type and lanes")


def _any_limb(bits: Array) -> Array:
    return np.asarray(bits[:, 0] != 0 if bits.shape[1] == 1 else bits.any(axis=1))
