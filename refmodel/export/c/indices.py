"""Reading through index maps. It works from their table of addresses, so any move will do."""

import numpy as np

from refmodel.datapath.moves import PADDING, Moves, addresses
from refmodel.export.c.program import Memory, Program, address, row_major
from refmodel.export.c.values import Value
from refmodel.fixed import Array

At = tuple[str, ...]
"""The C expression of the index along each axis."""


def constant(program: Program, name: str, values: Array, at: At) -> Value:
    """One of these numbers, which broadcast over the axes. Those that repeat are stored once."""
    values = np.asarray(values)
    values = values.reshape((1,) * (len(at) - values.ndim) + values.shape)
    for axis in range(values.ndim):
        if (values == (first := values.take([0], axis))).all():
            values = first
    if values.size == 1:
        return Value.of(program, int(values.item()))
    return Value.at(program, program.rom(name, values), row_major(at, values.shape))


def read(
    program: Program, source: Memory, shape: tuple[int, ...], moves: Moves, at: At
) -> tuple[Value, str | None]:
    """The element that the moves bring to a place, and the test for padding if there is any.

    The element must not be evaluated where that test holds.
    """
    if not moves:
        return Value.at(program, source, row_major(at, shape)), None
    table = addresses(shape, moves).astype(np.int64)
    is_read = table != PADDING
    if not is_read.any():
        return Value.at(program, source, "0"), "1"
    origin = np.unravel_index(is_read.argmax(), table.shape)
    lines = [table[*origin[:axis], :, *origin[axis + 1 :]] for axis in range(table.ndim)]
    start = int(table[origin])
    if np.array_equal(table, _spanned(lines, start)):
        index, tests = _by_axis(program, lines, start, at)
        return Value.at(program, source, index), " || ".join(tests) or None
    listed = constant(program, "addresses", table, at)
    return Value.at(program, source, listed.code), None if is_read.all() else listed.is_below(0)


def _spanned(lines: list[Array], start: int) -> Array:
    """The table in which each axis adds to the address by itself, as it does on these lines."""
    total, is_padding = np.array(start), np.array(False)
    for line in np.ix_(*lines):
        total, is_padding = total + (line - start), is_padding | (line == PADDING)
    return np.where(is_padding, PADDING, total)


def _by_axis(program: Program, lines: list[Array], start: int, at: At) -> tuple[str, list[str]]:
    terms, offset, tests = [], start, []
    for line, counter in zip(lines, at, strict=True):
        used = np.flatnonzero(line != PADDING)
        first, last = int(used[0]), int(used[-1])
        strides = np.unique(np.diff(line[used]))
        if len(used) == last - first + 1 and len(strides) <= 1:
            stride = int(strides[0]) if len(strides) else 0
            terms.append((address((counter, 1), offset=-first), stride))
            if first > 0:
                tests.append(f"{counter} < {first}")
            if last < len(line) - 1:
                tests.append(f"{counter} > {last}")
        else:
            listed = constant(program, "addresses", line, (counter,))
            terms.append((listed.code, 1))
            offset -= start
            if len(used) < len(line):
                tests.append(listed.is_below(0))
    return address(*terms, offset=offset), tests
