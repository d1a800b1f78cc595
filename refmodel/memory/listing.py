"""Lists of words with optional addresses: the text of hex, bin, dec, coe and mem files."""

from collections.abc import Iterable, Iterator

import numpy as np

from refmodel.fixed import Array
from refmodel.memory.addresses import Block, read_addresses
from refmodel.memory.decoding import Decoder
from refmodel.memory.text import Chunk
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Words


def listed_blocks(
    stream: Iterable[Chunk], decoder: Decoder, label_radix: str | None = None
) -> Iterator[Block]:
    """Addresses are `@1f` or, with `label_radix`, `31:` labels, which may count down."""
    address, step = 0, 0 if label_radix else 1
    for chunk in stream:
        words = None if step < 0 else decoder.even(chunk)
        if words is None:
            tokens = Tokens.listed(chunk, decimal=decoder.radix == "dec")
            labels, starts = _addresses(tokens, label_radix)
            tokens = tokens.without(labels) if len(labels) else tokens
            if chunk.abrupt:
                _require_last_word_whole(tokens, decoder.radix)
            words = decoder(tokens)
            if len(labels) or step < 0:
                counts = np.diff(labels, prepend=-1, append=len(labels) + len(words)) - 1
                if not step and len(labels) > 1:
                    step = -1 if starts[1] == starts[0] - counts[1] else 1
                starts = np.concatenate([[address], starts])
                address = int(starts[-1] + (step or 1) * counts[-1])
                yield (
                    _downward(words, starts, counts)
                    if step < 0
                    else Block.at(words, starts, counts)
                )
                continue
        yield Block.following(words, address)
        address += len(words)


def _addresses(tokens: Tokens, label_radix: str | None) -> tuple[Array, Array]:
    """Which tokens are addresses, and their values."""
    if label_radix and b":" in tokens.chunk.text:
        rows = np.flatnonzero(tokens.last_character() == ord(":"))
        digits = Tokens(tokens.chunk, tokens.starts[rows], tokens.ends[rows] - 1)
        return rows, read_addresses(digits, label_radix)
    if b"@" in tokens.chunk.text:
        rows = np.flatnonzero(tokens.character(0) == ord("@"))
        return rows, read_addresses(tokens[rows].without_first(1), "hex")
    return np.zeros(0, np.intp), np.zeros(0, np.int64)


def _downward(words: Words, starts: Array, counts: Array) -> Block:
    """Entries whose words go to falling addresses."""
    addresses = np.repeat(starts + np.cumsum(counts) - counts, counts) - np.arange(len(words))
    if addresses.min(initial=0) < 0:
        raise words.place(int(addresses.argmin())).error("is below address 0; correct the label")
    return Block.at(words, addresses, np.ones_like(addresses))


def _require_last_word_whole(tokens: Tokens, radix: str) -> None:
    """A simulation that is killed may stop within a word, which would read as a small one."""
    if radix == "dec" or len(tokens) < 2 or tokens.ends[-1] < len(tokens.chunk.text) - 1:
        return
    others = tokens[:-1]
    padded = others.lengths.min() == others.longest and (others.character(0) == ord("0")).any()
    if padded and tokens.lengths[-1] < others.longest:
        raise tokens.place(len(others)).error(
            "is shorter than the other words and has no newline, so the file seems cut off; "
            "write it again, or end the line"
        )
