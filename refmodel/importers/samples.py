"""The data on which an import is calibrated and checked."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refmodel.errors import InputError, located
from refmodel.fixed import Array
from refmodel.importers.drafts import Shape
from refmodel.importers.options import Options
from refmodel.network import Network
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
    options: Options, shape: Shape, size: int, fields: InputFields | None = None
) -> Iterator[Raw]:
    """The calibration cases, in batches of up to `size`. Give `fields` if the model fixes them."""
    cases = options.cases
    for path in arrays.listed(options.calibrate):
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


def generated(network: Network, cases: int | None) -> Iterator[Array]:
    """Flat inputs at the extremes, then mixes of extremes, then random values."""
    spec, count = network.specs["input"], cases or _USUAL_CASES
    levels = [*spec.type.range, spec.zero_point][:count]
    yield np.array([np.full(spec.shape, level, spec.type.dtype) for level in levels])
    rest = count - len(levels)
    for kind, share in (("corners", rest // 2), ("random", rest - rest // 2)):
        for batch in Generated(network, kind, 0).batches(range(share), network.batch_cases):
            yield batch.make()["input"]
