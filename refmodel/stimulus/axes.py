"""Which axis of an array counts cases, channels, rows and columns."""

import re
from dataclasses import dataclass
from math import isqrt, log, prod

from refmodel.errors import InputError
from refmodel.fixed import Array

Shape = tuple[int, int, int]

_USUAL = ("hw", "nhw", "chw", "hwc", "nchw", "nhwc")  # in order of preference
_MATLAB = ("hwn", "hwcn")
_COLOURS = 3
_LEAST_FLAT = 16  # shorter rows are too small to be flattened pictures
_MOST_STRETCH = log(2)  # a lone 2-D array that needs more is unlikely to be one picture


@dataclass(frozen=True)
class Axes:
    """An array's elements, taken in row-major order as axes with these letters and sizes."""

    letters: str
    sizes: tuple[int, ...]
    is_flat: bool = False
    """The array itself has fewer axes."""

    @classmethod
    def parse(cls, text: str, found: tuple[int, ...]) -> "Axes":
        """`hwn` names each axis. `n,h=28,w=28` also unfolds flattened cases."""
        plain = re.sub(r"[\s,]", "", text.lower())
        named = re.findall(r"([nchw])(?:=([1-9]\d{0,8}))?", plain)
        letters = "".join(letter for letter, _ in named)
        is_whole = plain == "".join(f"{letter}={n}" if n else letter for letter, n in named)
        if not named or not is_whole or len(set(letters)) < len(letters):
            raise InputError(
                f"--input-axes is {text!r}; name n (cases), c, h and w at most once each, "
                "as in hwn or n,h=28,w=28"
            )
        given = {letter: int(size) for letter, size in named if size}
        if not given and len(letters) == len(found):
            return cls(letters, found)
        if "n" in letters[0] + letters[-1]:
            given.setdefault("n", found[0 if letters[0] == "n" else -1])
        if len(given) < len(letters) or prod(given.values()) != prod(found):
            raise InputError(
                f"its shape is {list(found)}, which --input-axes {text} does not describe; give "
                "a letter for each axis, or a size for each letter, as in n,h=28,w=28"
            )
        return cls(letters, tuple(given[letter] for letter in letters), True)

    def size(self, letter: str) -> int:
        return self.sizes[self.letters.index(letter)] if letter in self.letters else 1

    @property
    def shape(self) -> Shape:
        return self.size("c"), self.size("h"), self.size("w")

    def fills(self, channels: int) -> bool:
        """Whether it has these channels, or is in colour and can be made grey."""
        return self.size("c") == channels or (self.size("c"), channels) == (_COLOURS, 1)

    def arranged(self, x: Array) -> Array:
        """Some or all of the cases, as [cases, channel, height, width]."""
        letters = self.letters + "".join(a for a in "nchw" if a not in self.letters)
        sizes = [-1 if letter == "n" else self.size(letter) for letter in letters]
        return x.reshape(sizes).transpose([letters.index(letter) for letter in "nchw"])

    def stretch(self, shape: Shape) -> float:
        """How far its maps are from the proportions of `shape`."""
        return abs(log(self.size("h") * shape[2] / (self.size("w") * shape[1])))

    def offer(self) -> str:
        option = self.letters
        if self.is_flat:
            option = ",".join(a if a == "n" else f"{a}={self.size(a)}" for a in self.letters)
        count, (channels, rows, columns) = self.size("n"), self.shape
        cases = "one case" if count == 1 else f"{count:,} cases"
        depth = f" in {channels} channels" if channels > 1 else ""
        return f"--input-axes {option} for {cases} of {rows}x{columns}{depth}"


def axes_of(found: tuple[int, ...], shape: Shape) -> Axes:
    """The one sensible reading of an array as inputs of `shape`, or as maps to be fitted to it."""
    if exact := _exact(found, shape):
        return exact
    named = [Axes(letters, found) for letters in _USUAL + _MATLAB if len(letters) == len(found)]
    named = [axes for axes in named if axes.fills(shape[0])]
    usual = [axes for axes in named if axes.letters in _USUAL and axes.size("c") == shape[0]]
    flat = _flattened(found, shape)
    if usual and not flat:
        best = min(usual, key=lambda axes: axes.stretch(shape))
        stretch = best.stretch(shape)
        is_best = all(stretch <= axes.stretch(shape) for axes in named)
        if is_best and (len(found) > 2 or stretch <= _MOST_STRETCH):
            return best
    readings = flat + sorted(named, key=lambda axes: axes.stretch(shape))
    problem = f"its shape is {list(found)}, not [cases, {', '.join(map(str, shape))}]"
    if not readings:
        raise InputError(f"{problem}; name its axes, as in --input-axes n,c=3,h=32,w=32")
    raise InputError(f"{problem}. Give {', or '.join(axes.offer() for axes in readings)}")


def _exact(found: tuple[int, ...], shape: Shape) -> Axes | None:
    """Channels first, channels last or flat, with or without a first axis of cases."""
    channels, rows, columns = shape

    def significant(dims: tuple[int, ...]) -> list[int]:
        return [n for n in dims if n > 1]

    for is_batch in (True, False) if len(found) > 1 else (False,):
        cases, count = ("n", found[:1]) if is_batch else ("", ())
        dims = significant(found[is_batch:])
        is_flat = len(found) - is_batch == 1 or (is_batch and rows * columns == 1)
        if dims == significant(shape) or (is_flat and prod(dims) == prod(shape)):
            return Axes(f"{cases}chw", (*count, *shape))
        if dims == significant((rows, columns, channels)):
            return Axes(f"{cases}hwc", (*count, rows, columns, channels))
    return None


def _flattened(found: tuple[int, ...], shape: Shape) -> list[Axes]:
    """The readings of a table as one flattened picture in each row, or in each column."""
    if len(found) != 2 or found[0] * shape[2] == found[1] * shape[1]:
        return []
    readings = []
    for length, count, pattern in ((found[1], found[0], "n{}"), (found[0], found[1], "{}n")):
        side = isqrt(length // shape[0])
        rows, columns = shape[1:] if length == prod(shape) else (side, side)
        if length < _LEAST_FLAT or shape[0] * rows * columns != length:
            continue
        sizes = {"n": count, "c": shape[0], "h": rows, "w": columns}
        for case in ("hw",) if shape[0] == 1 else ("chw", "hwc"):
            letters = pattern.format(case)
            readings.append(Axes(letters, tuple(sizes[letter] for letter in letters), True))
    return readings
