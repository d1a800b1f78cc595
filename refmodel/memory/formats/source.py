"""c, verilog and vhdl: a constant array in source code. Each of its elements is a word."""

from collections.abc import Iterator
from itertools import accumulate
from operator import mul
from pathlib import Path

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.memory.source.arrays import Source, SourceArray
from refmodel.memory.source.code import Span
from refmodel.memory.source.grids import HOLE
from refmodel.memory.source.literals import Literal, as_float
from refmodel.memory.storage import Selection, Storage
from refmodel.memory.words import Place, Words, flags, from_bytes, ones, resized


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    array = Source.of(path, storage.format).array(selection.column)
    chosen = _Chosen(array, storage, selection)
    if not chosen.items:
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
    bits = resized(from_bytes(octets), storage.width)[chosen.codes]
    unfit, negative, holes = np.array(marks)[chosen.codes].T
    unknown = ones(storage.width, bits) * holes[:, None] if holes.any() else None
    yield Words(
        storage.width, bits, chosen.place, unknown, flags(unfit), flags(negative), has_decimals
    )


def read_floats(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    """The bit pattern of each number as a float64."""
    array = Source.of(path, storage.format).array(selection.column)
    chosen, floats = _Chosen(array, storage, selection), []
    for text in chosen.texts:
        found = array.literals.get(text)
        if found is None or (found.size and found.top):
            raise chosen.error(text, "is not a real number, as the others are; write one")
        floats.append(as_float(found.value))
        if not np.isfinite(floats[-1]):
            raise chosen.error(text, "is too large; correct it")
    if chosen.items:
        yield Words(64, np.array(floats).view(np.uint64)[chosen.codes, None], chosen.place)


class _Chosen:
    """The selected items, as numbers into their distinct texts."""

    def __init__(self, array: SourceArray, storage: Storage, selection: Selection) -> None:
        self._array, self._rows = array, selection.within(0, len(array.items))
        self.items: list[Span] = array.items[self._rows.start : self._rows.stop]
        if len(self.items) == len(array.items) == storage.depth:
            _require_shape(array, storage)
        numbers: dict[str, int] = {}
        codes = [numbers.setdefault(item.text, len(numbers)) for item in self.items]
        self.codes: Array = np.array(codes, np.intp)
        self.texts = list(numbers)

    def place(self, row: int) -> Place:
        if self.items[row].text == HOLE:
            return Place(None, f"element {self._rows[row]} of {self._array.name}", missing=True)
        return self._array.code.place(self.items[row])

    def error(self, text: str, problem: str) -> InputError:
        return self.place(int((self.codes == self.texts.index(text)).argmax())).error(problem)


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
    ends = [{1, *accumulate(sizes, mul)} for sizes in (array.shape, order.extents)]
    found, wanted = ({n for n in each if n < len(array.items)} for each in ends)
    if not (found <= wanted or wanted <= found):
        raise InputError(
            f"{array.name or 'it'} has the shape {list(array.shape)}, but the layout {order} needs "
            f"{list(order.extents)}; give the layout that it has"
        )
