"""Finding input files, and opening those that have a shape of their own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refmodel import memory
from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array
from refmodel.stimulus import images
from refmodel.stimulus.axes import Axes, Shape, axes_of
from refmodel.stimulus.source import runs

_BYTE = np.dtype(np.uint8)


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
    dtype: np.dtype[Any] = _BYTE
    """Of an array, as the file has it."""


def listed(paths: Sequence[Path]) -> list[Path]:
    """The files meant: a folder stands for its pictures, with 2.png before 10.png."""
    files = []
    for path in paths:
        if path.is_dir():
            shown = (p for p in path.iterdir() if not p.name.startswith("."))
            found = [p for p in shown if p.suffix.lower() in images.PICTURE_SUFFIXES]
            if not found:
                raise InputError(f"{path} holds no pictures; name a file in it")
            files += sorted(found, key=lambda p: memory.natural_order(p.name))
        elif not path.is_file():
            raise InputError(f"{path} does not exist")
        else:
            files.append(path)
    return files


def format_of(path: Path, given: str | None) -> str:
    choices = ("idx", "image", *memory.READABLE, *memory.LANGUAGES)
    if given is not None:
        if given not in choices:
            raise unknown_name("input format", given, choices)
        return given
    if path.suffix.lower() in images.PICTURE_SUFFIXES:
        return "image"
    if known := memory.format_of(path) or memory.language_of(path):
        return known
    with path.open("rb") as stream:
        if images.looks_like_idx(stream.read(4)):
            return "idx"
    raise InputError(f"{path}: cannot tell its format; give --input-format: {', '.join(choices)}")


def open_array(path: Path, format: str, shape: Shape, named_axes: str | None = None) -> Cases:
    """An IDX, .npy or picture file. Without `named_axes`, `shape` says which axis is which."""
    if format == "image":
        if named_axes:
            raise InputError(f"{path} is a picture, whose axes are known; drop --input-axes")
        return Cases(
            path, 1, shape, lambda *_: iter([images.read_picture(path, shape[0])[None]]), True
        )
    file = images.IdxFile(path) if format == "idx" else NpyFile(path)
    with located(path):
        axes = Axes.parse(named_axes, file.shape) if named_axes else axes_of(file.shape, shape)
        if not axes.fills(shape[0]):
            raise InputError(f"it has {axes.shape[0]} channels, not {shape[0]}; check --input-axes")

    def arranged(x: Array) -> Array:
        with located(path):
            return axes.arranged(x) if axes.shape[0] == shape[0] else images.grey(axes.arranged(x))

    def read(cases: range, step: int) -> Iterator[Array]:
        if axes.letters[0] == "n" and axes.size("n") == file.shape[0]:
            return map(arranged, file.read(cases, step))
        (whole,) = map(arranged, file.read(range(file.shape[0]), file.shape[0]))
        return (whole[run.start : run.stop] for run in runs(cases, step))

    found = (shape[0], *axes.shape[1:])
    return Cases(path, axes.size("n"), found, read, format == "idx", dtype=file.dtype)


class NpyFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        array = self.mapped()
        self.shape: tuple[int, ...] = array.shape
        self.dtype = array.dtype
        if not array.size or not array.ndim:
            raise InputError(f"{path} holds {array.dtype} {list(array.shape)}; it needs numbers")

    def mapped(self) -> Array:
        with located(self._path):
            return memory.mapped_npy(self._path)

    def read(self, items: range, step: int) -> Iterator[Array]:
        # Mapping it anew for each batch lets the pages go, which keeps memory flat.
        return (np.array(self.mapped()[run.start : run.stop]) for run in runs(items, step))
