"""real: the numbers that the elements stand for, in decimal, with a word on each line."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array, NumberType
from refmodel.memory import printing
from refmodel.memory.addresses import in_sequence
from refmodel.memory.formats import coe
from refmodel.memory.formats.writer import Writer, decimal_bound
from refmodel.memory.labelled import in_column
from refmodel.memory.reals import real_words
from refmodel.memory.spelling import NUMBER, NUMBERS, not_a_number, unquoted
from refmodel.memory.storage import Contents, Selection, Storage
from refmodel.memory.text import SCRIPT_COMMENTS, chunks
from refmodel.memory.tokens import Tokens
from refmodel.memory.words import Words, in_groups

_INNER_COMMA = re.compile(rb"(?<![\d-])-?\d++,\d")


def _body(contents: Contents, elements: Array, address: int) -> bytes:
    type, lanes = contents.storage.type, contents.storage.lanes
    if lanes == 1:
        return printing.squeezed(printing.real_lines(elements[:, 0], type, b"\n"))
    numbers = printing.real_lines(elements.reshape(-1), type, b" ")
    last = numbers[lanes - 1 :: lanes]
    last[last == ord(" ")] = ord("\n")
    return printing.squeezed(numbers)


def _word_bound(storage: Storage) -> int:
    type = storage.type
    return storage.lanes * (decimal_bound(type.bits) + abs(type.fraction) + 2)


WRITER = Writer(_body, _word_bound)


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    type = storage.type
    elements = (_elements(tokens, type) for tokens in _tokens(path, selection, type.fraction > 0))
    return in_groups(in_sequence(elements, selection.scaled(storage.lanes)), storage.lanes, "lanes")


def read_floats(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    """The bit pattern of the float64 nearest to each number."""
    return in_sequence(map(float_words, _tokens(path, selection, True)), selection)


def _tokens(path: Path, selection: Selection, has_fractions: bool) -> Iterator[Tokens]:
    stream = chunks(path, SCRIPT_COMMENTS, 8)
    if path.suffix.lower() == ".coe":  # a filter's coefficients may be real numbers
        radix, stream = coe.vector(path, 8)
        if radix != "dec":
            raise InputError(f"its words are {radix}, not real numbers; give the format coe")
        has_fractions = False  # its commas always separate
    for chunk in in_column(stream, selection):
        text = chunk.text
        has_fractions = has_fractions and b"." not in text  # a point settles what commas are
        if has_fractions and b"," in text and (comma := _INNER_COMMA.search(text)):
            raise chunk.error(
                comma.start(),
                "is read two ways; write decimal points, or put a space after each comma",
            )
        yield Tokens.listed(chunk, decimal=True)


def _elements(tokens: Tokens, type: NumberType) -> Words:
    words = real_words(tokens, type)
    if words.unfit is None or words.unfit.mean() < 0.25:
        return words
    texts = set(tokens.texts())
    whole = type.fraction > 0 and all(re.fullmatch(rb"-?\d+", text) for text in texts)
    binary = all(re.fullmatch(rb"[01.]+", text) and len(text) >= type.bits for text in texts)
    if len(texts) >= 4 and (whole or binary):
        name = "bin" if binary else "dec"
        problem = f"does not fit {type}; the file looks like {name}, so give that format"
        raise words.place(int(words.unfit.argmax())).error(problem)
    return words


def float_words(tokens: Tokens) -> Words:
    texts = tokens.texts()
    if not NUMBERS.fullmatch(b"\n".join([*texts, b""])):
        texts = list(map(unquoted, texts))
        for row, text in enumerate(texts):
            if not NUMBER.fullmatch(text):
                raise tokens.place(row).error(str(not_a_number(text, "real")))
    floats = np.fromiter(map(float, texts), np.float64, len(texts))
    if np.isinf(floats).any():
        raise tokens.place(int(np.isinf(floats).argmax())).error("is too large; correct it")
    return Words(64, floats.view(np.uint64)[:, None], tokens.place)
