"""IDX files and pictures, and fitting them to a network's input."""

import gzip
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from refmodel import limits
from refmodel.errors import InputError, located
from refmodel.fixed import Array

PICTURE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
)
_PICTURE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"
_LARGEST_WHOLE_IDX = 1 << 32


def looks_like_idx(start: bytes) -> bool:
    is_plain = len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES
    return start.startswith(_GZIP) or (is_plain and 1 <= start[3] <= 4)


class IdxFile:
    """An IDX file, gzipped or not, read a batch at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as stream:
            magic = stream.read(4)
            if magic.startswith(_GZIP) or not looks_like_idx(magic):
                raise InputError(f"it starts with {magic.hex(' ')!r}, as no IDX file does")
            self.dtype = np.dtype(_IDX_TYPES[magic[2]])
            self.shape = tuple(np.frombuffer(_exactly(stream, 4 * magic[3]), ">u4").tolist())
            if 0 in self.shape:
                raise InputError(f"its shape is {list(self.shape)}, so it holds nothing")
            size = prod(self.shape[1:])
            limits.require("one item's size", size, limits.TENSOR_ELEMENTS, "is the file damaged?")

    @contextmanager
    def _opened(self) -> Iterator[BufferedIOBase]:
        with located(self._path), self._path.open("rb") as raw:
            try:
                yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"it is damaged ({error}); fetch it again") from None

    def read(self, items: range, step: int) -> Iterator[Array]:
        size = prod(self.shape[1:]) * self.dtype.itemsize
        with self._opened() as stream:
            stream.seek(4 + 4 * len(self.shape) + items.start * size)
            for start in items[::step]:
                data = _exactly(stream, min(step, items.stop - start) * size)
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])
            stream.read(1)  # at the end of a gzip file, this checks its CRC


def _exactly(stream: BufferedIOBase, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise InputError("it ends before its header says it should; fetch it again")
    return data


def read_idx(path: Path) -> Array:
    file = IdxFile(path)
    limits.require(f"{path}: its size", prod(file.shape), _LARGEST_WHOLE_IDX, "is it damaged?")
    step = max((1 << 20) // prod(file.shape[1:]), 1)
    return np.concatenate(list(file.read(range(file.shape[0]), step)))


def read_picture(path: Path, channels: int) -> Array:
    """[channel, height, width]: grey for one channel, RGB for three, RGBA for four."""
    from PIL import Image, ImageOps

    mode = {1: "L", 3: "RGB", 4: "RGBA"}.get(channels)
    if mode is None:
        raise InputError(f"{path}: a picture cannot fill {channels} channels; use a .npy file")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=_PICTURE_FORMATS) as opened:
                picture = ImageOps.exif_transpose(opened) or opened
                _require_one_opaque_picture(opened, mode)
                # Converting more than eight bits a pixel would clip them without a word.
                is_deep = picture.mode[0] in "IF"
                pixels = np.asarray(picture if is_deep else picture.convert(mode))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot read it as a picture ({error})") from None
    if pixels.ndim == 2:
        return np.repeat(pixels[None], channels, axis=0)
    return pixels.transpose(2, 0, 1)


def _require_one_opaque_picture(picture: Any, mode: str) -> None:
    # A camera's JPEG may carry previews as further frames.
    if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
        raise InputError(f"it has {picture.n_frames} frames; save each as a picture of its own")
    has_alpha = picture.has_transparency_data and mode != "RGBA"
    if has_alpha and picture.convert("RGBA").getchannel("A").getextrema()[0] < 255:
        raise InputError("parts of it are transparent; put it on a black or white background")


def grey(x: Array) -> Array:
    """RGB [cases, 3, height, width] as one channel, just as a picture would be converted."""
    from PIL import Image

    if x.dtype.kind == "f" or x.min() < 0 or x.max() > 255:
        raise InputError("only 8-bit pixels can be made grey; convert them yourself")
    rows = np.ascontiguousarray(x.transpose(0, 2, 3, 1), np.uint8).reshape(-1, x.shape[3], 3)
    return np.asarray(Image.fromarray(rows).convert("L")).reshape(len(x), 1, *x.shape[2:])


def resize(x: Array, height: int, width: int) -> Array:
    """Pillow's bilinear resize of uint8 [cases, channel, height, width].

    The width goes first and then the height, each pass taking all the planes as one picture. Left
    to itself, Pillow chooses that order by its version, which can change the last bit.
    """
    from PIL import Image

    def stretch(picture: Array, rows: int, columns: int) -> Array:
        image = Image.fromarray(np.ascontiguousarray(picture))
        return np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR))

    planes, rows = prod(x.shape[:2]), x.shape[2]
    wide = stretch(x.reshape(planes * rows, -1), planes * rows, width)
    side_by_side = wide.reshape(planes, rows, width).swapaxes(0, 1).reshape(rows, -1)
    tall = stretch(side_by_side, height, planes * width)
    return tall.reshape(height, planes, width).swapaxes(0, 1).reshape(*x.shape[:2], height, width)


def pad(x: Array, height: int, width: int, value: int) -> Array:
    """Centre each map, with the odd row or column last."""
    rows, columns = height - x.shape[2], width - x.shape[3]
    if min(rows, columns) < 0:
        raise InputError(
            f"its maps are {x.shape[2]}x{x.shape[3]}, too large to pad to {height}x{width}; "
            "crop them, or use --set input.fit=resize"
        )
    sides = ((0, 0), (0, 0), (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2))
    return np.pad(x, sides, constant_values=value)
