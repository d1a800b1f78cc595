"""Finding input files, and opening those that have a shape of their own."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from refmodel import memory
from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array
from refmodel.stimulus import images
from refmodel.stimulus.source import runs

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Cases:
    """The cases of one file, as they are in it, in batches of [cases, channel, height, width]."""

    path: Path
    count: int
    shape: Shape
    read: Callable[[range, int], Iterator[Array]]
    are_pixels: bool = False
    """Pixels count up from real zero. Other integers are stored values."""
    are_words: bool = False
    """A memory file has no shape of its own, and `shape` is only what it was read as."""


def listed(paths: Sequence[Path]) -> list[Path]:
    """The files meant: a folder stands for its pictures, with 2.png before 10.png."""
    files = []
    for path in paths:
        if path.is_dir():
            found = [p for p in path.iterdir() if p.suffix.lower() in images.PICTURE_SUFFIXES]
            files += sorted((p for p in found if not p.name.startswith(".")), key=_natural)
            if not found:
                raise InputError(f"{path} holds no pictures; name a file in it")
        elif not path.is_file():
            raise InputError(f"{path} does not exist")
        else:
            files.append(path)
    return files


def _natural(path: Path) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if n % 2 else part.lower() for n, part in enumerate(parts)], path.name


def format_of(path: Path, given: str | None) -> str:
    choices = ("idx", "image", *memory.READABLE)
    if given is not None:
        if given not in choices:
            raise unknown_name("input format", given, choices)
        return given
    if path.suffix.lower() in images.PICTURE_SUFFIXES:
        return "image"
    if known := memory.format_of(path):
        return known
    with path.open("rb") as stream:
        if images.looks_like_idx(stream.read(4)):
            return "idx"
    raise InputError(f"{path}: cannot tell its format; give --input-format: {', '.join(choices)}")


def open_array(path: Path, format: str, shape: Shape) -> Cases:
    """An IDX, .npy or picture file. `shape` says which axis is which, and how many channels."""
    if format == "image":
        return Cases(
            path, 1, shape, lambda *_: iter([images.read_picture(path, shape[0])[None]]), True
        )
    file = images.IdxFile(path) if format == "idx" else NpyFile(path)
    with located(path):
        is_batch, found, arrange = _axes(file.shape, shape)

    def read(cases: range, step: int) -> Iterator[Array]:
        if is_batch:
            return map(arrange, file.read(cases, step))
        return (arrange(whole[None]) for whole in file.read(range(file.shape[0]), file.shape[0]))

    return Cases(path, file.shape[0] if is_batch else 1, found, read, format == "idx")


class NpyFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        array = self.mapped()
        self.shape: tuple[int, ...] = array.shape
        if array.dtype.kind not in "iubf" or not array.size or not array.ndim:
            raise InputError(f"{path} holds {array.dtype} {list(array.shape)}; it needs numbers")

    def mapped(self) -> Array:
        try:
            return np.lib.format.open_memmap(self._path, "r")
        except Exception as error:  # numpy lets tokeniser and overflow errors out of a bad header
            raise InputError(f"{self._path} is no .npy array of numbers ({error})") from None

    def read(self, items: range, step: int) -> Iterator[Array]:
        # Mapping it anew for each batch lets the pages go, which keeps memory flat.
        return (np.array(self.mapped()[run.start : run.stop]) for run in runs(items, step))


def _axes(found: tuple[int, ...], shape: Shape) -> tuple[bool, Shape, Callable[[Array], Array]]:
    """Whether the first axis counts cases, one case's shape, and how to put a batch in chw."""
    channels, rows, columns = shape

    def significant(dims: tuple[int, ...]) -> list[int]:
        return [n for n in dims if n > 1]

    def as_chw(to: Shape) -> Callable[[Array], Array]:
        return lambda x: x.reshape(-1, *to)

    def as_hwc(to: Shape) -> Callable[[Array], Array]:
        return lambda x: x.reshape(-1, *to[1:], to[0]).transpose(0, 3, 1, 2)

    for is_batch in (True, False) if len(found) > 1 else (False,):
        dims = significant(found[is_batch:])
        is_flat = len(found) - is_batch == 1 or (is_batch and rows * columns == 1)
        if dims == significant(shape) or (is_flat and prod(dims) == prod(shape)):
            return is_batch, shape, as_chw(shape)
        if dims == significant((rows, columns, channels)):
            return is_batch, shape, as_hwc(shape)
    # Maps of another size, which `fit` may deal with.
    is_batch = len(found) == 4 or (len(found) == 3 and channels == 1)
    case = found[is_batch:]
    if len(case) == 2 and channels == 1:
        return is_batch, (1, *case), as_chw((1, *case))
    if len(case) == 3 and case[0] == channels:
        return is_batch, case, as_chw(case)
    if len(case) == 3 and case[2] == channels:
        return is_batch, (channels, *case[:2]), as_hwc((channels, *case[:2]))
    raise InputError(f"its shape is {list(found)}, not [cases, {channels}, {rows}, {columns}]")
