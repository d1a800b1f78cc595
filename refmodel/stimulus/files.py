"""The user's own inputs: IDX files, .npy arrays, pictures and memory files."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from refmodel import memory
from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array, Rounding
from refmodel.layers.tensors import narrowed, quantise
from refmodel.network import Maps, Network
from refmodel.network.graph import InputFields
from refmodel.order import MAP_AXES, Order
from refmodel.stimulus import images
from refmodel.stimulus.source import Batch, runs

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class InputOptions:
    """How to read input files. Only `format` and `enters` apply to all kinds."""

    format: str | None = None
    enters: str | None = None  # "network" or "layer", where the data's shape does not tell
    layout: str = "chw"
    lanes: int = 1
    lane_order: str = "low"
    selection: memory.Selection = memory.Selection()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Cases:
    """The cases of one file, as they are in it, in batches of [cases, channel, height, width]."""

    path: Path
    count: int
    shape: Shape
    read: Callable[[range, int], Iterator[Array]]
    are_pixels: bool = False
    """Pixels count up from real zero. Other integers are stored values."""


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


def _open_memory(path: Path, format: str, fields: InputFields, options: InputOptions) -> Cases:
    order = Order.layout(options.layout, MAP_AXES, fields.shape)
    storage = memory.Storage(fields.type, order, format, options.lanes, options.lane_order)
    if (
        storage.lanes > 1
        and format != "raw"
        and _reads_whole(path, replace(storage, lanes=1), options)
    ):
        raise InputError(
            f"{path}: each word holds one {fields.type}, but it is being read with "
            f"{storage.lanes} lanes; give --input-lanes 1"
        )

    def read(cases: range, step: int) -> Iterator[Array]:
        skip = options.selection.skip + cases.start * storage.depth
        selection = replace(options.selection, skip=skip, count=len(cases) * storage.depth)
        for batch in memory.read_cases(path, storage, selection):
            yield from (batch[at : at + step] for at in range(0, len(batch), step))

    return Cases(path, memory.count_cases(path, storage, options.selection), fields.shape, read)


def _reads_whole(path: Path, storage: memory.Storage, options: InputOptions) -> bool:
    """Whether the file is a plausible one of single elements. Zeros fit any number of lanes."""
    if storage.format == "real":
        return False
    try:
        runs_ = memory.read_slots(path, storage, options.selection)
        plain = [(slots.unfit is None, (slots.values > 0).any()) for slots in runs_]
    except InputError:
        return False
    return all(fits for fits, _ in plain) and any(lively for _, lively in plain)


def fitted(x: Array, shape: Shape, fit: str | None, zero: int = 0) -> Array:
    """A batch, resized or padded to `shape`."""
    if x.shape[1:] == shape:
        return x
    if fit == "pad":
        return images.pad(x, *shape[1:], zero)
    size = f"its maps are {x.shape[2]}x{x.shape[3]}, not {shape[1]}x{shape[2]}"
    if fit is None:
        raise InputError(f"{size}; use --set input.fit=resize, or input.fit=pad")
    if x.dtype.kind == "f" or x.min() < 0 or x.max() > 255:
        raise InputError(f"{size}, and only 8-bit pixels can be resized; resize them yourself")
    return images.resize(x.astype(np.uint8), *shape[1:])


def stored(x: Array, fields: InputFields, are_pixels: bool) -> Array:
    """A batch from a file, as the stored integers of a network's input."""
    if x.dtype.kind == "f":
        x = _from_reals(fitted(x, fields.shape, fields.fit), fields)
    elif are_pixels:
        x = fitted(x, fields.shape, fields.fit)
        x = x.astype(np.int64) + fields.zero_point if fields.zero_point else x
    else:
        x = narrowed(x, fields.type)
        x = fitted(x, fields.shape, fields.fit, fields.zero_point)
    return narrowed(x, fields.type)


def _from_reals(x: Array, fields: InputFields) -> Array:
    if fields.scale is not None:  # as ONNX's QuantizeLinear does
        steps = x.astype(np.float32) / np.float32(fields.scale)
        x = quantise(steps, 0, fields.rounding or Rounding.HALF_EVEN)
    elif fields.type.fraction <= 0 and abs(x).max() <= 1 and (x % 1).any():
        raise InputError(
            f"its values run from {x.min():.3g} to {x.max():.3g}, and {fields.type} has no "
            "fraction bits to keep them; scale them up, or give the input a type such as u8f8"
        )
    else:
        x = quantise(x, fields.type.fraction, fields.rounding or Rounding.HALF_UP)
    x = x.astype(np.promote_types(x.dtype, np.int64)) + fields.zero_point
    return np.asarray(x.clip(*fields.type.range) if fields.overflow == "saturate" else x)


class UserInputs:
    """Files as the inputs of `network.part(layers)`, by way of any layers before it."""

    directed = range(0)

    def __init__(
        self, paths: Sequence[Path], network: Network, layers: str | None, options: InputOptions
    ) -> None:
        self._network, self._options = network, options
        self._feeds = network.feeds(layers or ":")
        if len(network.inputs) > 1:
            raise InputError(f"{network.name} has several inputs, and --input can fill only one")
        self._entries = {"network": network.inputs["input"]}
        if len(self._feeds) == 1 and self._feeds["input"] != "input":
            self._entries["layer"] = network.part(layers).inputs["input"]
        if options.enters in self._entries:
            self._entries = {options.enters: self._entries[options.enters]}
        elif options.enters and len(self._feeds) > 1:
            raise InputError(f"{layers} reads several maps, so its input must enter the network")
        self._files = [self._open(path) for path in listed(paths)]
        self.count = sum(cases.count for _, cases in self._files)

    @property
    def description(self) -> str:
        more = f" and {len(self._files) - 1} more" if len(self._files) > 1 else ""
        return self._files[0][1].path.name + more

    def _open(self, path: Path) -> tuple[str, Cases]:
        """Where the file enters, and its cases."""
        format = format_of(path, self._options.format)
        is_array = format in ("idx", "npy", "image")
        readings, errors = {}, []
        for entry, fields in self._entries.items():
            try:
                readings[entry] = (
                    open_array(path, format, fields.shape)
                    if is_array
                    else _open_memory(path, format, fields, self._options)
                )
            except InputError as error:
                errors.append(error)
        if not readings:
            raise InputError("; or, as the layer's own input: ".join(map(str, errors)))
        if not is_array and len({cases.shape for cases in readings.values()}) > 1:
            counts = " or ".join(f"{c.count} for the {entry}" for entry, c in readings.items())
            raise InputError(f"{path} could hold cases: {counts}; give --input-enters")
        exact = [e for e, cases in readings.items() if cases.shape == self._entries[e].shape]
        is_fitted_picture = "network" in readings and readings["network"].are_pixels
        entry = "network" if is_fitted_picture else (exact or list(readings))[0]
        return entry, readings[entry]

    def select(self, first: int, count: int | None) -> range:
        stop = self.count if count is None else first + count
        if not first < stop <= self.count:
            raise InputError(
                f"{self.description} holds {self.count:,} cases, numbered from 0, so it has no "
                f"case {max(stop - 1, first):,}; lower --cases or --first-case"
            )
        return range(first, stop)

    def batches(self, cases: range, size: int) -> Iterator[Batch]:
        start, size = 0, min(size, self._network.batch_cases)
        for entry, file in self._files:
            wanted = range(max(cases.start - start, 0), min(cases.stop - start, file.count))
            at = start + wanted.start
            for x in file.read(wanted, size) if wanted else ():
                run = range(at, at + len(x))
                yield Batch(run, partial(self._inputs, x, entry, file, run.start - start))
                at = run.stop
            start += file.count

    def _inputs(self, x: Array, entry: str, file: Cases, first: int) -> Maps:
        with located(f"{file.path}, from case {first}" if first else file.path):
            inputs = {"input": stored(x, self._entries[entry], file.are_pixels)}
        if entry == "layer":
            return inputs
        maps = self._network.forward(inputs, until=self._feeds.values())
        return {name: maps[source] for name, source in self._feeds.items()}
