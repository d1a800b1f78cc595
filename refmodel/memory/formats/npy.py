"""npy: a NumPy array of stored integers or, on request, of real numbers."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from refmodel.errors import InputError, located
from refmodel.fixed import Array, NumberType
from refmodel.memory.addresses import in_sequence
from refmodel.memory.formats.writer import Writer
from refmodel.memory.names import NPY_MAGIC
from refmodel.memory.storage import Contents, Selection, Storage
from refmodel.memory.words import Place, Words, flags, in_groups, limb_type, ones

_RUN = 1 << 18


def _head(contents: Contents) -> bytes:
    cases = () if contents.cases is None else (contents.cases,)
    header = {
        "descr": contents.storage.type.dtype.newbyteorder("<").str,
        "fortran_order": False,
        "shape": tuple(map(int, (*cases, *contents.storage.order.shape))),
    }
    # Padded here, so that the bytes do not depend on the version of numpy.
    text = repr(header).encode()
    text += b" " * (-(len(text) + 11) % 64) + b"\n"
    return NPY_MAGIC + b"\x01\x00" + len(text).to_bytes(2, "little") + text


def _body(contents: Contents, elements: Array, address: int) -> memoryview:
    return np.ascontiguousarray(elements, elements.dtype.newbyteorder("<")).data


WRITER = Writer(_body, lambda storage: storage.type.dtype.itemsize, _head)


def npy_is_float(path: Path) -> bool:
    with located(path):
        return mapped_npy(path).dtype.kind == "f"


def read(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    reals = storage.format == "real"
    convert = _scaled if reals else _stored
    runs = (convert(run, storage.type) for run in _runs(path, storage, reals))
    return in_groups(in_sequence(runs, selection.scaled(storage.lanes)), storage.lanes, "lanes")


def read_floats(path: Path, storage: Storage, selection: Selection) -> Iterator[Words]:
    """The bit pattern of each number as a float64."""
    runs = (_words(run, _widened(run).view(np.uint64), 64) for run in _runs(path, storage, True))
    for words in in_sequence(runs, selection):
        finite = np.isfinite(words.bits.view(np.float64))
        if not finite.all():
            raise words.place(int(finite.argmin())).error("is not a finite number; correct it")
        yield words


def mapped_npy(path: Path) -> "np.memmap[tuple[int, ...], np.dtype[np.generic]]":
    try:
        with path.open("rb") as file:
            start = file.read(len(NPY_MAGIC))
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); check the path") from None
    if start != NPY_MAGIC:
        raise InputError("is not a .npy file; save one array with numpy.save, or give its format")
    try:
        with warnings.catch_warnings(action="ignore"):
            array = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # a damaged header fails in many ways
        raise InputError(
            f"is damaged or holds Python objects ({error}); save an array of numbers again"
        ) from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise InputError(f"holds {array.dtype}; save integers or floats of up to 64 bits")
    if array.offset + array.nbytes < path.stat().st_size:
        raise InputError("has more bytes after its array; save one array to a file")
    return array


def _runs(path: Path, storage: Storage, reals: bool) -> Iterator[Array]:
    """The elements in row-major order, with each case padded to whole words."""
    array = mapped_npy(path)
    if reals != (array.dtype.kind == "f"):
        raise InputError(
            f"holds {array.dtype}, not real numbers; give the format npy for stored integers"
            if reals
            else f"holds {array.dtype}, not stored integers; save integers, or give the format real"
        )
    _require_shape(array.shape, storage)
    slots = storage.order.slots
    spare = storage.depth * storage.lanes - slots
    if not array.size:
        return
    step = max(_RUN // slots, 1) * slots if spare or not array.flags.c_contiguous else _RUN
    for start in range(0, array.size, step):
        run = _stretch(mapped_npy(path), start, step)  # a fresh map, so that read pages are let go
        yield np.pad(run.reshape(-1, slots), ((0, 0), (0, spare))).reshape(-1) if spare else run


def _stretch(array: Array, start: int, count: int) -> Array:
    """A copy of `count` elements in row-major order, from element `start` on."""
    array = np.asarray(array).squeeze()
    if array.flags.c_contiguous:
        return array.reshape(-1)[start : start + count].copy()
    row = array.size // len(array)  # the stretch is whole cases, so it is whole rows
    return array[start // row : (start + count) // row].flatten()


def _require_shape(shape: tuple[int, ...], storage: Storage) -> None:
    order = storage.order
    found, wanted = (tuple(n for n in sizes if n != 1) for sizes in (shape, order.extents))
    if wanted in (found, found[1:]) or (order.slots,) in (found, found[1:]):
        return
    if len(found) > 1:
        raise InputError(
            f"has the shape {shape}, but the layout {order} needs {order.extents}, with or "
            "without a first axis of cases; transpose the array, or give the layout that it has"
        )
    if order.slots % storage.lanes:
        raise InputError(
            f"has the shape {shape}, which does not show whether each case of {order.slots} "
            f"elements is padded to {storage.lanes} lanes; give it an axis of cases, or one lane"
        )


def _stored(run: Array, type: NumberType) -> Words:
    numbers = run.view(np.uint8) if run.dtype == bool else run
    low, high = type.range
    fits = low <= int(numbers.min()) and int(numbers.max()) <= high
    return _words(run, numbers, type.bits, None if fits else (numbers < low) | (numbers > high))


def _scaled(run: Array, type: NumberType) -> Words:
    floats = _widened(run)
    low, high = type.range
    with np.errstate(all="ignore"):
        scaled = np.rint(np.ldexp(floats, type.fraction))
        fits = (np.ldexp(scaled, -type.fraction) == floats) & (scaled >= float(low))
        fits &= scaled < float(high + 1)
    lost = np.isnan(floats)
    numbers = np.where(fits, scaled, 0).astype(type.dtype)
    return _words(run, numbers, type.bits, flags(~fits & ~lost), flags(lost))


def _widened(run: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return run.astype(np.float64)


def _words(
    run: Array, numbers: Array, width: int, unfit: Array | None = None, lost: Array | None = None
) -> Words:
    bits = numbers.astype(limb_type(width))[:, None]
    bits &= (1 << width) - 1
    unknown = None if lost is None else ones(width, bits) * lost[:, None]
    return Words(width, bits, lambda row: Place(None, str(run[row])), unknown, unfit)
