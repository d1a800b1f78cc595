"""c, verilog and vhdl: a constant array in source code. Each of its elements is a word."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from math import isfinite
from operator import mul
from pathlib import Path

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory.source.arrays import Source, SourceArray
from refmodel.memory.source.grids import HOLE
from refmodel.memory.source.literals import Literal, as_float
from refmodel.memory.storage import Selection, Storage
from refmodel.memory.words import Place, Words, flags, from_bytes, ones, resized


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    array = Source.of(path, storage.format).array(selection.column)
    chosen = _Chosen(array, storage, selection)
    if not chosen.rows:
        return
    patterns, marks, has_decimals = [], [], False
    for text in chosen.texts:
        found = array.literals.get(text, Literal(0))
        try:
            value = _number(found, storage)
        except InputError as error:
            raise chosen.error(text, str(error)) from None
        lowest = -(1 << storage.width - 1) if storage.type.signed else 0
        patterns.append((value % (1 << storage.width)).to_bytes(storage.word_bytes, "little"))
        marks.append((not lowest <= value < 1 << storage.width, value < 0, text == HOLE))
        has_decimals = has_decimals or (found.top is None and value >> storage.width - 1 == 1)
    octets = np.frombuffer(b"".join(patterns), np.uint8).reshape(len(patterns), -1)
    codes = chosen.codes
    bits = resized(from_bytes(octets), storage.width)[codes]
    unfit, negative, holes = np.array(marks)[codes].T
    unknown = ones(storage.width, bits) * holes[:, None] if holes.any() else None
    yield Words(
        storage.width, bits, chosen.place, unknown, flags(unfit), flags(negative), has_decimals
    )


def read_floats(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    """The bit pattern of each number as a float64."""
    array = Source.of(path, storage.format).array(selection.column)
    chosen = _Chosen(array, storage, selection)
    if not chosen.rows:
        return
    if array.plain_reals is None:
        floats = np.array([_real(text, array, chosen) for text in chosen.texts])[chosen.codes]
    else:
        floats = array.plain_reals[chosen.rows.start : chosen.rows.stop]
    yield Words(64, floats.view(np.uint64)[:, None], chosen.place)


def _real(text: str, array: SourceArray, chosen: "_Chosen") -> float:
    found = array.literals.get(text)
    if found is None or (found.size and found.top):
        raise chosen.error(text, "is not a real number, as the others are; write one")
    if not isfinite(number := as_float(found.value)):
        raise chosen.error(text, "is too large; correct it")
    return number


class _Chosen:
    """The selected elements of an array."""

    def __init__(self, array: SourceArray, storage: Storage, selection: Selection) -> None:
        self._array, self.rows = array, selection.within(0, len(array.grid.texts))
        self._all = array.grid.texts[self.rows.start : self.rows.stop]
        if len(self._all) == len(array.grid.texts) == storage.depth:
            _require_shape(array, storage)

    @cached_property
    def texts(self) -> list[str]:
        """Each once."""
        return list(dict.fromkeys(self._all))

    @property
    def codes(self) -> Array:
        """For each element, the number of its text."""
        numbers = {text: number for number, text in enumerate(self.texts)}
        return np.fromiter(map(numbers.get, self._all), np.intp, len(self._all))

    def place(self, row: int) -> Place:
        if self._all[row] == HOLE:
            return Place(None, f"element {self.rows[row]} of {self._array.name}", missing=True)
        return self._array.code.place(self._array.grid.span(self.rows[row]))

    def error(self, text: str, problem: str) -> InputError:
        return self.place(self._all.index(text)).error(problem)


def _number(found: Literal, storage: Storage) -> int:
    """The word as a number, which is negative wherever the source leaves no doubt of that."""
    if isinstance(found.value, float) and not found.value.is_integer():
        raise InputError("is a real number, where a stored integer is needed")
    value, width, signed = int(found.value), storage.width, storage.type.signed
    if found.size == width and (signed or storage.lanes > 1):
        value %= 1 << width
        return value - (1 << width) if signed and value >> width - 1 else value
    if (
        signed
        and found.top
        and found.top > width
        and 0 < (1 << found.top) - value <= 1 << width - 1
    ):
        return value - (1 << found.top)
    lanes, spare = divmod(found.size or 0, storage.type.bits)
    if lanes > storage.lanes and not spare and found.top and value >> width:
        raise InputError(
            f"is one word of {found.size} bits; if it is {lanes} elements, give lanes = {lanes}, "
            'and lane_order = "high" if the first of them is written first'
        )
    return value


def _require_shape(array: SourceArray, storage: Storage) -> None:
    """The array may merge the layout's axes, or divide them, but not have them in another order."""
    order = storage.order
    ends = [{1, *accumulate(sizes, mul)} for sizes in (array.grid.shape, order.extents)]
    found, wanted = ({n for n in each if n < len(array.grid.texts)} for each in ends)
    if not (found <= wanted or wanted <= found):
        raise InputError(
            f"{array.name or 'it'} has the shape {list(array.grid.shape)}, but the layout "
            f"{order} needs {list(order.extents)}; give the layout that it has"
        )
