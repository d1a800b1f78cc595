"""How a model is to be imported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np

from refmodel.errors import InputError, unknown_name
from refmodel.fixed import Array
from refmodel.importers.drafts import Dims
from refmodel.stimulus.meaning import Meaning

Numbers = float | Fraction | str | Sequence[float | Fraction | str]
"""One number, or one for each channel. Text may hold fractions and commas: "1/255"."""

RUNTIMES = ("litert", "tflite-micro")
_FLOAT_ONLY = ("weight_bits", "activation_bits", "scale", "mean", "std", "keep_batchnorm")


@dataclass(frozen=True)
class Options:
    calibrate: tuple[Path, ...] = ()
    weight_bits: int = 8
    activation_bits: int = 8
    scale: Numbers | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    keep_batchnorm: bool = False
    runtime: str | None = None
    cases: int | None = None
    fit: str | None = None
    input_shape: Dims | None = None
    input_axes: str | None = None
    meaning: Meaning = field(default_factory=Meaning)

    def __post_init__(self) -> None:
        for name in ("weight_bits", "activation_bits"):
            if (bits := getattr(self, name)) not in range(2, 33):
                raise InputError(f"{_flag(name)} is {bits}; give a width from 2 to 32")
        if self.runtime not in (None, *RUNTIMES):
            raise unknown_name("runtime", self.runtime, RUNTIMES)
        if self.fit not in (None, "resize", "pad"):
            raise unknown_name("fit", self.fit, ("resize", "pad"))
        if self.cases is not None and self.cases < 1:
            raise InputError(f"--cases is {self.cases}; give at least 1")
        if self.input_shape and min(self.input_shape) < 1:
            raise InputError(f"--input-shape is {list(self.input_shape)}; give sizes from 1")

    def refuse(self, names: Sequence[str], why: str) -> None:
        """An option that would have no effect is an error."""
        given = [n for n in names if not np.array_equal(getattr(self, n), getattr(Options, n))]
        if flags := [_flag(name) for name in given]:
            raise InputError(f"{why}; drop {' and '.join(flags)}")

    def refuse_float_options(self) -> None:
        self.refuse(_FLOAT_ONLY, "it is quantised already, and is imported as it is")

    def preprocessing(self, channels: int) -> tuple[Array, Array]:
        """(x * scale - mean) / std as a gain and an offset for each channel."""
        scale, mean, std = (
            _per_channel(
                name, neutral if (given := getattr(self, name)) is None else given, channels
            )
            for name, neutral in (("scale", 1), ("mean", 0), ("std", 1))
        )
        if not (scale.all() and std.all()):
            raise InputError("--scale and --std cannot be 0; give the values used in training")
        return scale / std, -mean / std


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _per_channel(name: str, given: Numbers, channels: int) -> Array:
    is_text = isinstance(given, str)
    items = str(given).strip("[]() ").split(",") if is_text else np.ravel(np.array(given, object))
    try:
        ratios = [str(item).partition("/") for item in items]
        values = np.array(
            [float(top) / float(bottom if line else 1) for top, line, bottom in ratios]
        )
    except (ValueError, ZeroDivisionError):
        values = np.array([np.nan])
    if not np.isfinite(values).all():
        raise InputError(f"--{name} is {given!r}; write a number, 1/255, or a list: 0.5,0.4,0.3")
    if len(values) not in (1, channels):
        raise InputError(
            f"--{name} has {len(values)} values; give one, or {channels}: one a channel"
        )
    return np.broadcast_to(values, channels).copy()
