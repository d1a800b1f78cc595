"""mem: what ModelSim's and Questa's `mem save` writes. A header comment names the radices."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from refmodel.errors import InputError, unknown_name
from refmodel.memory.addresses import in_address_order
from refmodel.memory.decoding import Decoder
from refmodel.memory.listing import listed_blocks
from refmodel.memory.names import MODELSIM_HEADER
from refmodel.memory.storage import Selection, Storage
from refmodel.memory.text import SCRIPT_COMMENTS, Chunk, chunks
from refmodel.memory.words import Words

_RADICES = {"h": "hex", "b": "bin", "s": "bin", "d": "dec", "u": "dec", "o": "oct"}


class Header(NamedTuple):
    """The radices of the addresses and of the words."""

    address: str
    data: str


def header(first: Chunk) -> Header | None:
    found = MODELSIM_HEADER.search(first.raw, 0, 4096)
    if not found:
        return None
    fields = dict(re.findall(r"\b(\w+)=(\w+)", found[0].decode("latin-1").lower()))
    implied = {"hex": "h", "bin": "b"}.get(fields.get("format", ""), "")
    letters = fields.get("addressradix", "h" if implied else ""), fields.get("dataradix", implied)
    for name, letter in zip(("addressradix", "dataradix"), letters, strict=True):
        if letter[:1] not in _RADICES:
            raise unknown_name(f"{name} in the header", letter, _RADICES)
    return Header(*(_RADICES[letter[0]] for letter in letters))


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    stream = chunks(path, SCRIPT_COMMENTS, storage.word_bytes)
    first = next(stream, Chunk(b"", 1))
    radices = header(first)
    if not radices:
        raise InputError(
            "has no ModelSim header (// format=mti addressradix=... dataradix=...); "
            "for a $readmemh or $readmemb file, give the format hex or bin"
        )
    decoder = Decoder(radices.data, storage.type, storage.lanes)
    blocks = listed_blocks(chain([first], stream), decoder, radices.address)
    return in_address_order(blocks, selection)
