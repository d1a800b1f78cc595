"""How a model is to be imported."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from fractions import Fraction
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from refmodel.errors import InputError, located, unknown_name
from refmodel.fixed import Array
from refmodel.importers.drafts import Dims
from refmodel.stimulus.meaning import Meaning

Location = str | PathLike[str]

Data = Location | Sequence[Location] | Mapping[str, Location | Sequence[Location]]
"""Files of sample inputs. "input2=FILE", or a mapping, says which input they are for."""

Numbers = float | Fraction | str | Sequence[float | Fraction | str]
"""One number, or one for each channel. Text may hold fractions and commas: "1/255"."""

Bits = int | str | Sequence[int | str] | Mapping[str, int]
"""A width for all layers, or for some: "8,conv1=4", or {"*": 8, "conv1": 4}."""

RUNTIMES = ("litert", "tflite-micro")
_USUAL_BITS = 8
_WIDEST_MULTIPLIER = 31  # so that it fits a signed 32-bit register
_FLOAT_ONLY = ("weight_bits", "activation_bits", "per_channel", "multiplier_bits", "keep_batchnorm")
_PREPROCESSING = ("scale", "mean", "std")


@dataclass(frozen=True)
class Widths:
    usual: int = _USUAL_BITS
    exceptions: tuple[tuple[str, int], ...] = ()
    """Patterns of layer names. The last that matches wins."""

    @classmethod
    def read(cls, option: str, given: Bits) -> Self:
        if isinstance(given, Mapping):
            given = [f"{name}={bits}" for name, bits in given.items()]
        items = [given] if isinstance(given, Integral | int | float | str) else given
        usual, exceptions = _USUAL_BITS, []
        for item in (part for each in items for part in str(each).split(",")):
            pattern, _, bits = (word.strip() for word in item.rpartition("="))
            if not re.fullmatch("[0-9]{1,2}", bits) or not 2 <= int(bits) <= 32:
                raise InputError(
                    f"{option} is {item}; give a width from 2 to 32, as in 8 or conv1=4"
                )
            if pattern in ("", "*"):
                usual = int(bits)
            else:
                exceptions.append((pattern.lower(), int(bits)))
        return cls(usual, tuple(exceptions))

    def of(self, layer: str) -> int:
        matching = (bits for pattern, bits in self.exceptions[::-1] if fnmatchcase(layer, pattern))
        return next(matching, self.usual)

    def require_used(self, option: str, layers: Collection[str]) -> None:
        """`layers` are those that have such a width of their own."""
        for pattern, _ in self.exceptions:
            if not any(fnmatchcase(layer, pattern) for layer in layers):
                with located(option):
                    raise unknown_name("layer with such a width", pattern, layers)


def data_files(given: Data) -> dict[str, list[Path]]:
    """By the name of the network's input."""
    if isinstance(given, Mapping):
        return {name: list(map(Path, _listed(each))) for name, each in given.items()}
    files: dict[str, list[Path]] = {}
    for item in _listed(given):
        name, path = "input", Path(item)
        named = re.fullmatch(r"(input[0-9]*)=(.+)", str(item))
        if named and not path.exists():
            name, path = named[1], Path(named[2])
        files.setdefault(name, []).append(path)
    return files


def _listed(given: Location | Sequence[Location]) -> Sequence[Location]:
    return [given] if isinstance(given, str | PathLike) else given


@dataclass(frozen=True)
class Options:
    calibrate: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    weight_bits: Widths = field(default=Widths())
    activation_bits: Widths = field(default=Widths())
    per_channel: bool = False
    multiplier_bits: int | None = None
    scale: Numbers | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    keep_batchnorm: bool = False
    keep_softmax: bool = False
    runtime: str | None = None
    cases: int | None = None
    fit: str | None = None
    input_shape: Dims | None = None
    input_axes: str | None = None
    meaning: Meaning = field(default_factory=Meaning)
    starts: Sequence[str] = ()
    ends: Sequence[str] = ()
    """These two are --from and --to."""

    def __post_init__(self) -> None:
        if self.multiplier_bits not in (None, *range(2, _WIDEST_MULTIPLIER + 1)):
            raise InputError(
                f"--multiplier-bits is {self.multiplier_bits}; give 2 to {_WIDEST_MULTIPLIER}"
            )
        if self.multiplier_bits and not self.per_channel:
            raise InputError("--multiplier-bits is for the scale of each filter; add --per-channel")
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

    def refuse_float_options(self, takes_pixels: bool) -> None:
        names = _FLOAT_ONLY if takes_pixels else (*_FLOAT_ONLY, *_PREPROCESSING)
        self.refuse(names, "it is quantised already, and is imported as it is")

    @property
    def preprocesses(self) -> bool:
        return any(getattr(self, name) is not None for name in _PREPROCESSING)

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
