"""raw: little-endian words of whole bytes, with nothing around them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory.addresses import in_sequence
from refmodel.memory.formats.writer import Writer
from refmodel.memory.lanes import pack
from refmodel.memory.names import NPY_MAGIC
from refmodel.memory.storage import Contents, Selection, Storage
from refmodel.memory.words import Place, Words, fitted, from_bytes, run_length, to_bytes


def _body(contents: Contents, elements: Array, address: int) -> bytes:
    storage = contents.storage
    bits = elements if storage.lanes == 1 else pack(elements, storage)  # one lane keeps its sign
    return to_bytes(bits.astype(bits.dtype.newbyteorder("<")), storage.word_bytes).tobytes()


WRITER = Writer(_body, lambda storage: storage.word_bytes)


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    return in_sequence(_runs(path, storage), selection)


def _runs(path: Path, storage: Storage) -> Iterator[Words]:
    size = storage.word_bytes
    with path.open("rb") as file:
        if file.peek(len(NPY_MAGIC)).startswith(NPY_MAGIC):
            raise InputError("is a NumPy array, which has a header; give the format npy")
        while data := file.read(size * run_length(storage.width)):
            if len(data) % size:
                raise InputError(
                    f"ends with {len(data) % size} of the {size} bytes of a word; "
                    "check the type and lanes"
                )
            yield _words(np.frombuffer(data, np.uint8).reshape(-1, size), storage)


def _words(octets: Array, storage: Storage) -> Words:
    def place(row: int) -> Place:
        return Place(None, f"0x{octets[row, ::-1][:20].tobytes().hex()}")

    words = Words(8 * storage.word_bytes, from_bytes(octets), place)
    return fitted(words, storage.width, storage.type.signed)
