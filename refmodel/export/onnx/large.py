"""Checking maps that are too large for one run: a layer at a time, in bands of rows.

onnxruntime holds several int64 copies of a map, which is gigabytes for a frame of video.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from refmodel.datapath import OverTaps
from refmodel.datapath.bands import NoBandError, band
from refmodel.engine.threads import each
from refmodel.export.onnx.export import export
from refmodel.export.onnx.runtime import Checker
from refmodel.layers.base import Layer
from refmodel.network import Maps, Network

LARGE_VALUES = 1 << 23
BAND_VALUES = 1 << 20


def is_large(network: Network) -> bool:
    return max(map(_largest_tensor, network.layers)) > LARGE_VALUES


def _largest_tensor(layer: Layer[Any]) -> int:
    """Of one case in its graph. A sum that is no ConvInteger has all its windows there."""
    sizes = [source.size for source in layer.sources]
    for node in layer.datapath:
        sizes.append(node.output.size)
        if isinstance(node.combine, OverTaps) and not (layer.sum and layer.sum.inside.is_linear):
            sizes.append(prod(node.gathers[0].cell_shape) * prod(node.output.shape[1:]))
    return max(sizes)


class _Band(NamedTuple):
    rows: dict[str, range]
    """Of each map that it reads or makes."""
    first_row: int
    checker: Checker


class BandChecker:
    """A band is exported as its layer is, from the layer's description cut to size."""

    def __init__(self, network: Network, layers: Sequence[Layer[Any]]) -> None:
        self._checkers: dict[bytes, Checker] = {}  # most bands of a layer are alike
        self._bands = [each for layer in layers for each in self._cut(network, layer)]

    def check(self, maps: Maps, first_case: int) -> int:
        """Raise at the first difference. Returns how many values were compared."""

        def check_band(part: _Band) -> int:
            own = {n: maps[n][:, :, rows.start : rows.stop] for n, rows in part.rows.items()}
            return part.checker.check(maps | own, first_case, part.first_row)

        return sum(each(check_band, self._bands))

    def _cut(self, network: Network, layer: Layer[Any]) -> list[_Band]:
        height = layer.output.shape[1]
        step = max(height * BAND_VALUES // _largest_tensor(layer), 1)
        try:
            runs = [range(at, min(at + step, height)) for at in range(0, height, step)]
            return [self._band(network, layer, rows) for rows in runs]
        except NoBandError:
            return [_Band({}, 0, self._checker(replace(network, layers=(layer,))))]

    def _band(self, network: Network, layer: Layer[Any], rows: range) -> _Band:
        datapath, reads = band(layer.datapath, rows)
        ranges = {layer.name: rows}
        for own, read in reads.items():
            if ranges.setdefault(layer.wiring[own], read) != read:
                raise NoBandError  # one map under two names, of which each needs other rows
        specs = dict(network.specs)
        for name, kept in ranges.items():
            channels, _, columns = specs[name].shape
            specs[name] = replace(specs[name], shape=(channels, len(kept), columns))
        part = copy(layer)
        vars(part)["datapath"] = datapath
        return _Band(
            ranges, rows.start, self._checker(replace(network, layers=(part,), specs=specs))
        )

    def _checker(self, network: Network) -> Checker:
        model = export(network).model
        assert model, "a part of a layer is expressible if the layer is"
        if model not in self._checkers:
            self._checkers[model] = Checker(model)
        return self._checkers[model]
