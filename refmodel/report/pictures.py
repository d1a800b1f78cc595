"""Tensors as small PNG pictures."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image

from refmodel.fixed import Array, MapSpec, Range
from refmodel.layers.tensors import Tensor

_MOST_TILES = 64
_MOST_STRIP = 2048  # values of a vector
_TILE_PIXELS = 64  # a larger map is sampled down to this
_TILE_SHOWN, _LARGEST_ZOOM, _PAGE_PIXELS = 112, 12, 960
_GAP = (226, 230, 236)
_WHITE, _BLUE, _RED, _INK = (255, 255, 255), (33, 102, 172), (200, 40, 40), (20, 30, 50)


@dataclass(frozen=True)
class Picture:
    uri: str
    width: int
    caption: str


def feature_map(values: Array, spec: MapSpec) -> Picture:
    """[channel, height, width]"""
    is_vector = spec.shape[1:] == (1, 1)
    shown = values[: _MOST_STRIP if is_vector else _MOST_TILES]
    ends = map(spec.real, Range.of(shown))
    caption = "{} to {}".format(*ends) + _share(len(shown), len(values), "channels")
    return _mosaic(_shaded(_sampled(shown).astype(np.float64) - spec.zero_point), caption)


def filters(tensor: Tensor) -> Picture:
    """Each filter's kernel on its first input channel or, for 1x1 kernels, the whole matrix."""
    values = tensor.values
    if values.shape[2:] == (1, 1):
        shown = values[None, :128, :512, 0, 0]
        note = "; a row for each filter" + _share(shown.size, values.size, "weights")
    else:
        shown = _sampled(values[:_MOST_TILES, 0])
        note = "; input channel 0" if values.shape[1] > 1 else ""
        note += _share(len(shown), len(values), "filters")
    ends = (tensor.type.real(end) for end in (shown.min(), shown.max()))
    return _mosaic(_shaded(shown.astype(np.float64)), "{} to {}".format(*ends) + note)


def error_maps(counts: Array) -> list[Picture]:
    """From [channel, height, width] counts of mismatches: a picture for each channel."""
    if counts.shape[1:] == (1, 1):
        caption = "a square for each channel" + _share(
            min(len(counts), _MOST_STRIP), len(counts), "channels"
        )
        return [_mosaic(_heat(counts[:_MOST_STRIP], counts.max()), caption)]
    totals = counts.sum(axis=(1, 2), dtype=np.int64)
    channels = np.sort(np.argsort(-totals, kind="stable")[:_MOST_TILES])
    # Blocks keep their worst count, so that sampling down hides no mismatch.
    for axis in (1, 2):
        counts = np.maximum.reduceat(counts, _samples(counts.shape[axis]), axis=axis)
    return [
        _mosaic(_heat(counts[c, None], counts.max()), f"channel {c}: {totals[c]:,} wrong")
        for c in channels
    ]


def _share(shown: int, total: int, things: str) -> str:
    return f"; the first {shown:,} of {total:,} {things}" if shown < total else ""


def _samples(size: int) -> Array:
    return np.arange(0, size, -(-size // _TILE_PIXELS))


def _sampled(tiles: Array) -> Array:
    return tiles[:, _samples(tiles.shape[1])][:, :, _samples(tiles.shape[2])]


def _blend(strength: Array, colour: Array) -> Array:
    mixed: Array = _WHITE + strength[..., None] * (colour - _WHITE)
    return mixed.round().astype(np.uint8)


def _shaded(reals: Array) -> Array:
    """White is zero. With negative values, those are blue and the others red."""
    strength = abs(reals) / max(float(abs(reals).max()), 1.0)
    colour = np.where(reals[..., None] < 0, _BLUE, _RED) if reals.min() < 0 else np.array(_INK)
    return _blend(strength, colour)


def _heat(counts: Array, most: int) -> Array:
    return _blend(np.where(counts > 0, 0.3 + 0.7 * counts / most, 0), np.array(_RED))


def _mosaic(tiles: Array, caption: str) -> Picture:
    """[tile, height, width, colour], side by side in rows that fill the page at most."""
    count, height, width, _ = tiles.shape
    zoom = 2 if 2 * width < _PAGE_PIXELS else 1
    zoom = max(min(_TILE_SHOWN // max(height, width), _LARGEST_ZOOM), zoom)
    tiles = tiles.repeat(zoom, axis=1).repeat(zoom, axis=2)
    space = 0 if (height, width) == (1, 1) else 5
    tall, wide = height * zoom + 2 + space, width * zoom + 2 + space
    across = min(count, max(_PAGE_PIXELS // wide, 1))
    sheet = np.full((-(-count // across) * tall, across * wide, 4), 0, np.uint8)
    for n, tile in enumerate(tiles):
        cell = sheet[n // across * tall :, n % across * wide :][: tall - space, : wide - space]
        cell[:] = (*_GAP, 255)
        cell[1:-1, 1:-1, :3] = tile
    stream = BytesIO()
    Image.fromarray(sheet).save(stream, "PNG")
    uri = f"data:image/png;base64,{b64encode(stream.getvalue()).decode()}"
    return Picture(uri, sheet.shape[1], caption)
