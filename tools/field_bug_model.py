"""A plain numpy design of one layer, and the means to describe a bug in it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

RANGES = {
    "u8": (0, 255),
    "s8": (-128, 127),
    "s10": (-512, 511),
    "s32": (-(2**31), 2**31 - 1),
    "u2": (0, 3),
}


@dataclass(frozen=True)
class Bug:
    description: str
    url: str
    network: dict
    rubric: str  # What a right diagnosis must tell the engineer.
    dump: Callable  # From a Design to the words of the dump.


def reported(bugs, url, network, rubric):
    """Add a function to a list of bugs. The first line of its docstring is the description."""

    def add(function):
        bugs.append(Bug(function.__doc__.splitlines()[0], url, network, rubric, function))
        return function

    return add


def layer(op, shape, source=None, **keys):
    """A network of one layer. `source` has the keys of its input, which is s8 by default."""
    maps = ["input", "input2"] if op == "add" else ["input"]
    network = {name: {"shape": shape, "type": "s8", **(source or {})} for name in maps}
    if op == "add":
        keys["inputs"] = maps
    return {**network, "layer": [{"name": "dut", "op": op, **keys}]}


def mac(op, shape, source=None, **keys):
    """A conv or dense layer, by default with s8 weights, a bias and the whole sum as output."""
    defaults = {
        "weights": {"type": "s8"},
        "bias": {"type": "s32", "random": [-4000, 4000]},
        "output": {"type": "s32"},
    }
    return layer(op, shape, source, **{**defaults, **keys})


def int8(shift, **keys):
    return {"type": "s8", "shift": shift, **keys}


def wrap(values, bits):
    half = 1 << (bits - 1)
    return (values + half) % (2 * half) - half


def leftovers(shape, limit=128):
    """What memory holds that the design never wrote: arbitrary, but the same in every run."""
    return np.random.RandomState(1).randint(-limit, limit, shape)


def per_channel(values):
    return np.reshape(values, (-1, 1, 1))


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


@dataclass(frozen=True)
class Design:
    """One layer with its data. Maps are [case, channel, row, column].

    Each step takes the result of the one before as an optional argument, so that a bug can
    replace any of them.
    """

    op: str
    x: np.ndarray
    x2: np.ndarray | None
    weights: np.ndarray | None
    bias: np.ndarray | None
    thresholds: np.ndarray | None
    mode: str | None
    kernel: tuple
    stride: tuple
    dilation: tuple
    padding: tuple  # top, left, bottom, right
    groups: int
    input_zero: int
    multiplier: int | list
    shift: int
    rounding: str
    output_zero: int
    limits: tuple

    @classmethod
    def of(cls, network, vectors):
        keys, source = network["layer"][0], network["input"]
        output = keys.get("output", {})
        tensors = {
            name: np.asarray(tensor.values, np.int64)
            for name, tensor in vectors.network["dut"].tensors.items()
        }
        x = vectors.read("input").astype(np.int64)
        kernel = pair(keys.get("kernel", 1))
        return cls(
            op=keys["op"],
            x=x.reshape(len(x), -1, 1, 1) if keys["op"] == "dense" else x,
            x2=vectors.read("input2").astype(np.int64) if "input2" in network else None,
            weights=tensors.get("weights"),
            bias=tensors.get("bias"),
            thresholds=tensors.get("thresholds"),
            mode=keys.get("mode"),
            kernel=kernel,
            stride=pair(keys.get("stride", kernel if keys["op"] == "pool" else 1)),
            dilation=pair(keys.get("dilation", 1)),
            padding=(pair(keys.get("padding", 0)) * 2)[:4],
            groups=keys.get("groups", 1),
            input_zero=source.get("zero_point", 0),
            multiplier=output.get("multiplier", 1),
            shift=output.get("shift", 0),
            rounding=output.get("rounding", "half_up"),
            output_zero=output.get("zero_point", 0),
            limits=RANGES[output.get("type", source["type"])],
        )

    def padded(self, fill=None):
        """The input less its zero point, inside a border that takes no part in the result."""
        if fill is None:
            fill = self.limits[0] if self.mode == "max" else 0
        top, left, bottom, right = self.padding
        border = ((0, 0), (0, 0), (top, bottom), (left, right))
        return np.pad(self.x - self.input_zero, border, constant_values=fill)

    def windows(self, padded=None):
        """[case, channel, row, column, kernel position]"""
        padded = self.padded() if padded is None else padded
        (sh, sw), (dh, dw) = self.stride, self.dilation
        span = ((self.kernel[0] - 1) * dh + 1, (self.kernel[1] - 1) * dw + 1)
        view = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
        view = view[:, :, ::sh, ::sw, ::dh, ::dw]
        return view.reshape(*view.shape[:4], -1).copy()

    def products(self, windows=None):
        """[case, filter, row, column, tap], with the taps in the order channel, i, j."""
        windows = self.windows() if windows is None else windows
        cases, _, rows, columns, positions = windows.shape
        taps = windows.reshape(cases, self.groups, -1, rows, columns, positions)
        taps = taps.transpose(0, 1, 3, 4, 2, 5).reshape(cases, self.groups, 1, rows, columns, -1)
        weights = self.weights.reshape(self.groups, -1, 1, 1, taps.shape[-1])
        return (taps * weights).reshape(cases, len(self.weights), rows, columns, -1)

    def sums(self, products=None):
        products = self.products() if products is None else products
        return products.sum(-1) + per_channel(self.bias)

    def scaled(self, sums):
        return self.divide(sums * per_channel(self.multiplier), 1 << self.shift)

    def divide(self, values, divisor):
        if self.rounding == "floor":
            return values // divisor
        if self.rounding == "half_away":
            return np.sign(values) * ((2 * abs(values) + divisor) // (2 * divisor))
        return (2 * values + divisor) // (2 * divisor)

    def finish(self, sums):
        if self.thresholds is not None:
            return (sums[..., None] >= self.thresholds[:, None, None, :]).sum(-1)
        return np.clip(self.scaled(sums) + self.output_zero, *self.limits)

    def output(self, windows=None):
        if self.op == "add":
            return self.finish(self.x + self.x2)
        if self.op == "requantize":
            return self.finish(self.x)
        windows = self.windows() if windows is None else windows
        if self.mode == "max":
            return windows.max(-1)
        if self.mode == "avg":
            return self.divide(windows.sum(-1), windows.shape[-1])
        return self.finish(self.sums(self.products(windows)))
