"""What the numbers of an input file stand for. Where there are two readings, the user must say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array, NumberType
from refmodel.network.graph import InputFields
from refmodel.stimulus.arrays import Cases

VALUES = ("pixels", "stored", "masked", "real", "normalised")

_WHITE = 255
_NORMALISED_PEAK = 16  # standardised pictures stay within a few deviations of zero
_FAR_OUTSIDE = 4  # times the input's range; data that is merely clipped stays closer
_SAMPLE_VALUES = 1 << 18


@dataclass(frozen=True)
class Meaning:
    """`--input-values`, and the mean and deviation that `normalised` undoes."""

    values: str | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.values not in (None, *VALUES):
            raise unknown_name("--input-values", self.values, VALUES)
        if (self.mean or self.std) and self.values != "normalised":
            raise InputError("--input-mean and --input-std need --input-values normalised; add it")


def sign_remedy(fields: InputFields) -> str:
    """The option for each reading of a number above a signed input's range."""
    if fields.zero_point < 0:
        pixels = f"--input-values pixels, which adds the zero point {fields.zero_point}"
    else:
        pixels = f"--set input.type={replace(fields.type, signed=False)}"
    return f"For pixels, give {pixels}; for stored values as bits, --input-values masked"


def interpreted(file: Cases, meaning: Meaning, fields: InputFields | None) -> Cases:
    """The cases as pixels, stored integers or floats. Without `fields`, any of them will do."""
    if file.are_words:
        return file
    values, are_floats = meaning.values, file.dtype.kind == "f"
    if values is None:
        if fields:
            _require_one_reading(file, fields)
        return file
    if values == "normalised":
        if not are_floats:
            raise InputError(f"{file.path} holds integers; drop --input-values normalised")
        return _converted(file, lambda x: _denormalised(x, meaning), True)
    if values == "real":
        return file if are_floats else _converted(file, lambda x: x.astype(np.float64), False)
    if values == "masked" and fields and not are_floats:
        return _converted(file, lambda x: _signed(x, fields.type), False)
    return _converted(file, _whole, values == "pixels")


def _converted(file: Cases, convert: Callable[[Array], Array], are_pixels: bool) -> Cases:
    def read(cases: range, step: int) -> Iterator[Array]:
        for x in file.read(cases, step):
            with located(file.path):
                converted = convert(x)
            yield converted

    return replace(file, read=read, are_pixels=are_pixels)


def _whole(x: Array) -> Array:
    if x.dtype.kind != "f":
        return x
    x = x.astype(np.float64)
    if not (abs(x) < 2.0**63).all() or (x % 1).any():
        raise InputError("its numbers are not all whole; give --input-values real or normalised")
    return x.astype(np.int64)


def _signed(x: Array, type: NumberType) -> Array:
    """Numbers from the top half of the unsigned range, as the negative ones with their bits."""
    if not type.signed or int(x.max()) >> type.bits > 0:
        return x  # whatever does not fit is reported later, as it is in the file
    if type.bits == 64:
        return x.astype(np.int64)
    x = x.astype(np.int64)
    return np.where(x > type.range.high, x - (1 << type.bits - 1) - (1 << type.bits - 1), x)


def _denormalised(x: Array, meaning: Meaning) -> Array:
    for name, given in (("mean", meaning.mean), ("std", meaning.std)):
        if len(given) not in (0, 1, x.shape[1]):
            raise InputError(f"--input-{name} has {len(given)} values; give one, or one a channel")
    mean, std = (np.reshape(n, (-1, 1, 1)) for n in (meaning.mean or 0.0, meaning.std or 1.0))
    pixels: Array = np.rint((x * std + mean) * _WHITE)
    if not (pixels.min() >= 0 and pixels.max() <= _WHITE):
        raise InputError(
            f"(x * std + mean) * {_WHITE} runs from {pixels.min():g} to {pixels.max():g}, not "
            f"within 0 to {_WHITE}; give the --input-mean and --input-std that were used"
        )
    return pixels.astype(np.uint8)


def _require_one_reading(file: Cases, fields: InputFields) -> None:
    takes_pixels = fields.type.signed and fields.zero_point == fields.type.range.low
    if file.dtype.kind == "f":
        _require_the_inputs_scale(file, fields)
    elif file.dtype.kind == "u" and takes_pixels and not file.are_pixels:
        raise InputError(
            f"{file.path} holds {file.dtype}, but the input is {fields.type}. {sign_remedy(fields)}"
        )


def _require_the_inputs_scale(file: Cases, fields: InputFields) -> None:
    """Refuse floats that rounding, or saturation, would leave next to nothing of."""
    type = fields.type
    step = fields.scale or 2.0 ** -min(max(type.fraction, -1000), 1000)
    reach = step * max(abs(end - fields.zero_point) for end in type.range)
    small = max(min(_NORMALISED_PEAK, reach / 8), 1)
    low, high, has_fractions = np.inf, -np.inf, False
    for x in file.read(range(file.count), max(_SAMPLE_VALUES // prod(file.shape), 1)):
        if not np.isfinite(x).all():
            return  # the conversion reports it
        x = x.astype(np.float64)
        low, high = min(low, x.min()), max(high, x.max())
        far = np.count_nonzero(abs(x) > _FAR_OUTSIDE * reach)
        if fields.overflow == "saturate" and 2 * far > np.count_nonzero(x):
            raise InputError(
                f"{file.path}: its values run from {low:.3g} to {high:.3g}, but the input reaches "
                f"only {reach:.3g}. For pixels, give --input-values pixels; "
                "to saturate them, --input-values real"
            )
        if step < 1 or max(-low, high) > small:
            return
        has_fractions = has_fractions or bool((x % 1).any())
    if has_fractions:
        raise InputError(
            f"{file.path}: its values run from {low:.3g} to {high:.3g}, and {type} has no fraction "
            f"bits to keep them. For pixel / {_WHITE}, give --input-values normalised, with any "
            "--input-mean and --input-std that followed; to round them, --input-values real"
        )
