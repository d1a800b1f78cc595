"""The data on which an import is calibrated and checked."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array
from refmodel.importers.drafts import Shape
from refmodel.importers.options import Options
from refmodel.network import Maps, Network
from refmodel.network.graph import InputFields
from refmodel.stimulus import arrays, conversion
from refmodel.stimulus.generated import Generated
from refmodel.stimulus.meaning import interpreted

_USUAL_CASES = 32


class Raw(NamedTuple):
    """A batch as a file has it."""

    path: Path
    values: Array
    are_pixels: bool

    def stored(self, fields: InputFields) -> Array:
        with located(self.path):
            return conversion.stored(self.values, fields, self.are_pixels)

    def fitted(self, shape: Shape, fit: str) -> Array:
        with located(self.path):
            if not np.isfinite(self.values).all():
                raise InputError("it holds NaN or infinity; remove those cases")
            return conversion.fitted(self.values, shape, fit)


def from_files(
    options: Options,
    shapes: Mapping[str, Shape],
    size: int,
    fields: Mapping[str, InputFields] | None = None,
) -> Iterator[dict[str, Raw]]:
    """Every input's cases, in batches of up to `size`. Give `fields` if the model fixes them."""
    if not options.calibrate:
        return
    for name in options.calibrate.keys() - shapes.keys():
        raise unknown_name("input", name, shapes)
    for name in shapes:
        if name not in options.calibrate:
            raise InputError(f"there is no data for {name}; add --calibrate {name}=FILE")
    size = size if len(shapes) == 1 else 1  # a batch ends with its file, and these must keep step
    streams = [
        _batches(options, name, shape, size, fields[name] if fields else None)
        for name, shape in shapes.items()
    ]
    for number, batches in enumerate(zip_longest(*streams)):
        found = dict(zip(shapes, batches, strict=True))
        for name, batch in found.items():
            if batch is None:
                raise InputError(
                    f"the data for {name} has only {number:,} cases; give each input as many, "
                    f"or add --cases {number}"
                )
        yield found


def _batches(
    options: Options, name: str, shape: Shape, size: int, fields: InputFields | None
) -> Iterator[Raw]:
    cases = options.cases
    for path in arrays.listed(options.calibrate[name]):
        try:
            format = arrays.format_of(path, None)
        except InputError:
            format = None
        if format not in ("idx", "npy", "image"):
            raise InputError(f"{path} is not IDX, .npy or a picture; save the data as one of them")
        file = arrays.open_array(path, format, shape, options.input_axes)
        file = interpreted(file, options.meaning, fields)
        count = file.count if cases is None else min(file.count, cases)
        yield from (Raw(path, x, file.are_pixels) for x in file.read(range(count), size))
        if cases is not None and not (cases := cases - count):
            return


def generated(network: Network, cases: int | None) -> Iterator[Maps]:
    """Flat inputs at the extremes, then the first layer's directed cases, then random values."""
    count, flat = cases or _USUAL_CASES, {}
    for name in network.inputs:
        spec = network.specs[name]
        levels = [*spec.type.range, spec.zero_point][:count]
        flat[name] = np.array([np.full(spec.shape, level, spec.type.dtype) for level in levels])
    yield flat
    rest = count - len(flat["input"])
    for kind, share in (("corners", rest // 2), ("random", rest - rest // 2)):
        if share:
            for batch in Generated(network, kind, 0).batches(range(share), network.batch_cases):
                yield batch.make()
