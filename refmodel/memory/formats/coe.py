"""coe: the initial contents of a Xilinx block memory, or the coefficients of a filter."""

import re
from collections.abc import Iterator
from pathlib import Path

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory import printing
from refmodel.memory.addresses import in_address_order
from refmodel.memory.decoding import Decoder
from refmodel.memory.formats.writer import Writer
from refmodel.memory.lanes import pack
from refmodel.memory.listing import listed_blocks
from refmodel.memory.storage import Contents, Selection, Storage
from refmodel.memory.text import NO_COMMENTS, Chunk, chunks, split_header
from refmodel.memory.words import Words

_RADICES = {b"2": "bin", b"10": "dec", b"16": "hex"}
_KEY = rb"(?im)^[ \t]*+(?:\w++[ \t]*+=[^;\n]*+;[ \t]*+)*?(?:%b)\s*+="
_RADIX = re.compile(_KEY % b"memory_initialization_radix|radix" + rb"\s*+(\w*)")
_VECTOR = re.compile(_KEY % b"memory_initialization_vector|coefdata")
_NOT_COMMENT = re.compile(rb"(?:\n[ \t\r]*+|\A;[ \t]*+(?=-?[0-9A-Fa-f]++[;,]))([^;\s])")


def _body(contents: Contents, elements: Array, address: int) -> memoryview:
    digits = printing.hex_field(pack(elements, contents.storage), contents.storage.width)
    text = printing.lines([b",\n", digits]).reshape(-1)
    return (text if address else text[1:]).data


WRITER = Writer(
    _body,
    lambda storage: -(-storage.width // 4) + 2,
    lambda contents: b"memory_initialization_radix=16;\nmemory_initialization_vector=",
    lambda contents: b";\n",
)


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    radix, stream = vector(path, storage.word_bytes)
    decoder = Decoder(radix, storage.type, storage.lanes)
    return in_address_order(listed_blocks(stream, decoder), selection)


def vector(path: Path, word_bytes: int) -> tuple[str, Iterator[Chunk]]:
    """The radix, and the text of the words."""
    header, stream = split_header(
        chunks(path, NO_COMMENTS, word_bytes),
        _VECTOR,
        "has no `memory_initialization_vector =` or `coefdata =`, so it is not a coe file; "
        "give its format",
    )
    radices = set(_RADIX.findall(header))
    if len(radices) != 1 or not radices <= _RADICES.keys():
        raise InputError(
            "needs one `memory_initialization_radix = 2;` (or 10, or 16) before its vector"
        )
    return _RADICES[radices.pop()], _to_semicolon(stream)


def _to_semicolon(stream: Iterator[Chunk]) -> Iterator[Chunk]:
    """The text up to the semicolon, after which only comments may come."""
    for chunk in stream:
        end = chunk.text.find(b";")
        if end < 0:
            yield chunk
            continue
        yield chunk.part(0, end)
        _require_comments(chunk.part(end))
        for later in stream:
            _require_comments(Chunk(b"\n" + later.text, later.line - 1))
        return
    raise InputError("has no `;` after its vector, so it seems cut off; write it again, or add one")


def _require_comments(chunk: Chunk) -> None:
    if stray := _NOT_COMMENT.search(chunk.text):
        raise chunk.error(
            stray.start(1), "follows the `;` that ends the vector; remove one of them"
        )
