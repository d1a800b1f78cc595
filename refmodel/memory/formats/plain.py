"""hex, bin and dec: one word after another, as $readmemh, $readmemb and %d have them."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory import printing
from refmodel.memory.addresses import in_address_order
from refmodel.memory.decoding import Decoder
from refmodel.memory.formats import mem
from refmodel.memory.formats.writer import Writer, decimal_bound
from refmodel.memory.labelled import in_column
from refmodel.memory.lanes import pack
from refmodel.memory.listing import listed_blocks
from refmodel.memory.storage import Contents, Selection, Storage
from refmodel.memory.text import SCRIPT_COMMENTS, Chunk, chunks
from refmodel.memory.words import Words


def _hex(contents: Contents, elements: Array, address: int) -> memoryview:
    digits = printing.hex_field(pack(elements, contents.storage), contents.storage.width)
    return printing.lines([digits, b"\n"]).data


def _bin(contents: Contents, elements: Array, address: int) -> memoryview:
    digits = printing.bin_field(pack(elements, contents.storage), contents.storage.width)
    return printing.lines([digits, b"\n"]).data


def _dec(contents: Contents, elements: Array, address: int) -> bytes:
    storage = contents.storage
    if storage.lanes == 1:
        return printing.integer_lines(elements[:, 0], storage.type, b"\n")
    return printing.squeezed(
        printing.lines([*printing.word_fields(pack(elements, storage)), b"\n"])
    )


HEX = Writer(_hex, lambda storage: -(-storage.width // 4) + 1)
BIN = Writer(_bin, lambda storage: storage.width + 1)
DEC = Writer(_dec, lambda storage: decimal_bound(storage.width) + 1)


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    stream = _in_radix(chunks(path, SCRIPT_COMMENTS, storage.word_bytes), storage.format)
    stream = in_column(stream, selection)
    decoder = Decoder(storage.format, storage.type, storage.lanes, doubted=True)
    return in_address_order(listed_blocks(stream, decoder), selection)


def _in_radix(stream: Iterator[Chunk], radix: str) -> Iterator[Chunk]:
    """ModelSim names its radix in a comment, which must not be passed over."""
    for first in islice(stream, 1):
        header = mem.header(first)
        if header and header.data != radix:
            raise InputError(
                f"has a ModelSim header that says its words are {header.data}, not {radix}; "
                "give the format mem"
            )
        yield first
    yield from stream
