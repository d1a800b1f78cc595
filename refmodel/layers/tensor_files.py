"""The keys that describe a tensor's files, and reading them."""

import re
import reprlib
from contextlib import suppress
from fnmatch import fnmatchcase
from math import gcd
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, PlainValidator, StrictBool, StrictInt

from refmodel import memory
from refmodel.errors import InputError, located
from refmodel.fixed import SIGNIFICANT_BITS, Array, NumberType, Scaling
from refmodel.layers.schema import AnyCase, Count, Fields
from refmodel.order import Order

_WILDCARD = re.compile(r"[*?\[]")


def _names(value: object) -> object:
    names = value if isinstance(value, list | tuple) else [value]
    if not names or not all(isinstance(name, str) and name and "\0" not in name for name in names):
        raise InputError(f"{reprlib.repr(value)} is not a name in quotes, or a list of them")
    return value


def _column(value: object) -> object:
    if not (isinstance(value, str) or (type(value) is int and 0 < abs(value) < 10**6)):
        raise InputError(f"{reprlib.repr(value)} is no column; give a name, 1, 2, ... or -1")
    return value


Names = Annotated[str | list[str], PlainValidator(_names)]


class _Part(NamedTuple):
    """A file, or one array of a source file."""

    path: Path
    format: str
    array: str | None


class FileFields(Fields):
    file: Names | None = None
    format: Annotated[str, AnyCase] | None = None
    layout: str | None = None
    lanes: Count | None = None
    lane_order: Annotated[Literal["low", "high"], AnyCase] | None = None
    skip: Annotated[StrictInt, Field(ge=0)] | None = None
    masked: StrictBool | None = None
    array: Names | None = None
    real: StrictBool | None = None
    column: Annotated[int | str, PlainValidator(_column)] | None = None
    label: Annotated[str, Field(min_length=1)] | None = None

    def paths(self, folder: Path) -> list[Path]:
        """In the order listed. What a pattern finds is in natural order: w2 before w10."""
        try:
            return [path for name in _listed(self.file) for path in _files_named(folder / name)]
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; check the path") from None

    def read_files(self, folder: Path, type: NumberType, order: Order) -> Array:
        """Stored integers or, if the files hold real numbers, floats that are yet to be rounded."""
        parts = [part for path in self.paths(folder) for part in self._parts(path)]
        as_reals = self._hold_reals(parts, type)
        if len(parts) == 1:
            return self._read(parts[0], type, order, as_reals)
        if order.slots % len(parts):
            names = ", ".join(part.array or part.path.name for part in parts[:8])
            raise InputError(
                f"its {order.slots:,} values do not divide among {len(parts)} parts ({names}"
                f"{', ...' if len(parts) > 8 else ''}); check the names, or pad the layout"
            )
        share = _share(order, len(parts))
        slots = np.zeros((len(parts), share.slots), np.float64 if as_reals else type.dtype)
        is_used = order.elements.reshape(slots.shape) >= 0
        for number, part in enumerate(parts):
            with located(f"part {number + 1} of {len(parts)}"):
                values = self._read_share(part, type, share, as_reals, is_used[number])
            slots[number, : values.size] = values.ravel()
        return order.tensor(slots.ravel())

    def _parts(self, path: Path) -> list[_Part]:
        format = self.format or memory.format_of(path) or memory.language_of(path)
        if format is None and isinstance(self.column, str):
            format = "csv"
        if format is None:
            choices = ", ".join(memory.READABLE + memory.LANGUAGES)
            raise InputError(
                f"the name {path.name} does not tell its format; add format: {choices}"
            )
        is_source = format in memory.LANGUAGES
        for key in ("column", "label") if is_source else ("array", "real"):
            if getattr(self, key) is not None:
                raise InputError(f"{key} does not apply to the format {format}; drop it")
        names = [name for each in _listed(self.array) for name in _arrays_named(path, format, each)]
        return [_Part(path, format, name) for name in names] or [_Part(path, format, None)]

    def _hold_reals(self, parts: list[_Part], type: NumberType) -> bool:
        if self.real is not None:
            return self.real
        found = [_holds_reals(part, type) for part in parts]
        if any(found):
            return True
        if None in found and type.fraction and (self.lanes or 1) == 1:
            raise InputError(
                f"{parts[found.index(None)].path} has whole numbers of a type that it does not "
                f"define. If 1 is one step of {type}, add real = false; if it is 1.0, real = true"
            )
        return False

    def _read_share(
        self, part: _Part, type: NumberType, share: Order, as_reals: bool, is_used: Array
    ) -> Array:
        """A part may leave out the empty slots at its end."""
        try:
            return self._read(part, type, share, as_reals)
        except InputError:
            if is_used.any() and not is_used[-1]:
                used = Order.plain(("slot",), (int(np.flatnonzero(is_used)[-1]) + 1,))
                with suppress(InputError):
                    return self._read(part, type, used, as_reals)
            raise

    def _read(self, part: _Part, type: NumberType, order: Order, as_reals: bool) -> Array:
        format, radix = part.format, None
        if isinstance(self.column, str) and format in memory.CSV_RADICES:
            format, radix = "csv", format
        column = part.array if self.column is None else str(self.column)
        chosen = memory.Selection(column=column, radix=radix, label=self.label)
        lanes, lane_order = self.lanes or 1, self.lane_order or "low"
        if as_reals:
            if part.format not in ("real", "npy", *memory.LANGUAGES):
                raise InputError(f"{part.path} holds stored integers, unlike the other files")
            return memory.read_reals(part.path, order, self.skip, lanes, format, chosen)
        # A vendor's memory image holds bits in any radix. Other decimals are numbers.
        signs = "either" if format in ("coe", "mif", "mem") else "written"
        signs = "masked" if self.masked else signs
        storage = memory.Storage(type, order, format, lanes, lane_order, signs)
        try:
            return memory.read_tensor(part.path, storage, self.skip, chosen)
        except memory.SignDoubt as doubt:
            raise InputError(
                f"{doubt}. If it is negative, add masked = true; "
                f"if it is positive, give a type that holds it, such as s{type.bits + 1}"
            ) from None


FILE_KEYS = tuple(key for key in FileFields.model_fields if key != "file")


def require_steps_for(reals: Array, type: NumberType) -> None:
    """Trained weights lie within 1 of zero, and whole steps would leave next to nothing of them."""
    if type.fraction <= 0 and type.bits > 2 and abs(reals).max() <= 1 and (reals % 1).any():
        finer = NumberType(type.signed, type.bits, type.bits - type.signed)
        raise InputError(
            f"its values run from {reals.min():.3g} to {reals.max():.3g}, and {type} has no "
            f'fraction bits. To keep them, give a type such as "{finer}"; '
            'to round them to whole steps, add rounding = "half_up"'
        )


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _files_named(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    # The folders that exist are no part of the pattern, whatever characters their names have.
    root = next(parent for parent in (*path.parents, path) if parent.is_dir() or parent == path)
    pattern = str(path.relative_to(root))
    if not _WILDCARD.search(pattern):
        raise InputError(f"{path} is not a file; paths are relative to the network file")
    matches = root.glob(re.sub(r"\*+", "*", pattern))
    if not (found := [file for file in matches if file.is_file() and file.name[0] != "."]):
        raise InputError(f"no file matches {path}; paths are relative to the network file")
    return sorted(found, key=lambda file: memory.natural_order(str(file)))


def _arrays_named(path: Path, language: str, pattern: str) -> list[str]:
    if not _WILDCARD.search(pattern):
        return [pattern]
    pattern = pattern.lower() if language == "vhdl" else pattern
    names = [name for name in memory.source_names(path, language) if fnmatchcase(name, pattern)]
    if not names:
        raise InputError(f"{path}: no array matches {pattern!r}; check its spelling")
    return sorted(names, key=memory.natural_order)


def _holds_reals(part: _Part, type: NumberType) -> bool | None:
    if part.format in memory.LANGUAGES:
        return memory.source_holds_reals(part.path, part.format, part.array)
    if part.format == "npy":
        return memory.npy_is_float(part.path)
    # Text for a type wider than a float64 is read exactly, and so cannot be rounded.
    return part.format == "real" and type.bits <= SIGNIFICANT_BITS[Scaling.FLOAT64]


def _share(order: Order, parts: int) -> Order:
    """What is left of a layout once its outermost terms have chosen one of so many parts."""
    axes: list[str] = []
    shape: list[int] = []
    left = parts
    for term, extent in zip(order.terms, order.extents, strict=True):
        taken = gcd(left, extent)
        left //= taken
        if extent > taken:
            if left > 1:  # the parts cut across the terms
                return Order.plain(("slot",), (order.slots // parts,))
            axes.append(str(term))
            shape.append(extent // taken)
    return Order.plain(tuple(axes) or ("slot",), tuple(shape) or (1,))
