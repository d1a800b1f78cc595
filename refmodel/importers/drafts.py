"""Layers in the making, and how a source model's tensors lie over their maps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf, prod
from typing import Any

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array, NumberType

Shape = tuple[int, int, int]
Dims = tuple[int, ...]
Table = dict[str, Any]

CHW, HWC = (0, 1, 2), (1, 2, 0)
"""Layouts: for each axis of a source tensor, the axis of the map that it runs along."""

_NEVER_NEGATIVE = ("sigmoid", "hardsigmoid", "softplus", "abs", "exp", "sqrt", "softmax")
_KEEP_SIGN = ("pool", "pad", "add", "mul", "clip", "tanh", "concat", "slice", "reshape", "resize")


class Unsupported(InputError):
    """Why one node cannot be imported. Reading goes on, so that all are named at once."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def with_one_row(dims: Dims, layout: Dims) -> Dims:
    """A 1-D map is a 2-D one with a single row. Other shapes stay as they are."""
    at = layout.index(1)
    return (*dims[:at], 1, *dims[at:]) if len(dims) == 2 else dims


def turned(layout: Dims) -> Dims:
    """With rows and columns swapped."""
    return tuple((0, 2, 1)[axis] for axis in layout)


def map_shape(dims: Dims, layout: Dims) -> Shape:
    """The map for one case of a source tensor: a vector, or two or three axes in `layout`."""
    dims = with_one_row(dims, layout)
    if len(dims) == 3:
        return dims[layout.index(0)], dims[layout.index(1)], dims[layout.index(2)]
    return prod(dims), 1, 1


def positions(shape: Shape, layout: Dims = CHW) -> Array:
    """Where in the flat map each element of a tensor in `layout` is."""
    return np.arange(prod(shape)).reshape(shape).transpose(layout)


@dataclass(eq=False)
class Draft:
    """A layer, or the network's input. Later nodes of the source may still be folded into it."""

    kind: str
    """The stem of its name."""
    table: Table
    """Its keys in the network file."""
    inputs: tuple["Draft", ...]
    shape: Shape
    tensor: str
    """The source tensor that holds the same values as its output."""
    index: Array
    """That tensor's `positions`."""
    arrays: dict[str, Array] = field(default_factory=dict)
    """Its weights, bias or table."""
    low: float = -inf
    high: float = inf
    """What its activation clips to: real values in a float model, stored ones otherwise."""
    steps: list[Any] = field(default_factory=list)
    """The source's nodes that it computes."""
    root: str | None = None
    """For a lookup whose table the source runtime fills: the tensor that is its index."""

    @property
    def clips(self) -> bool:
        return (self.low, self.high) != (-inf, inf) or "slope" in self.table

    @property
    def only_moves(self) -> bool:
        """Whether it copies stored values, and so has no `output` and no activation."""
        op = self.table.get("op")
        if op == "concat":
            return not self.table.keys() & {"terms", "output"}
        return op in ("slice", "reshape", "pad") or self.table.get("mode") == "nearest"

    @property
    def is_never_negative(self) -> bool:
        """In a float model, going by its activations and not by any data."""
        seen, open_ = {self}, [self]
        while open_:
            draft = open_.pop()
            if draft.low >= 0 or draft.kind in _NEVER_NEGATIVE:
                continue
            if draft.kind not in _KEEP_SIGN or draft.high < 0 or "constant" in draft.table:
                return False
            open_ += set(draft.inputs) - seen
            seen.update(draft.inputs)
        return True

    def write_activation(self, type: NumberType, zero: int, ends: Sequence[float] = ()) -> None:
        """As `activation` and `clamp`. `ends` are `low` and `high` as stored, if they are not."""
        low, high = (int(np.clip(end, *type.range)) for end in ends or (self.low, self.high))
        if self.low == zero:
            self.table["activation"], low = "relu", type.range.low
        if (low, high) != type.range:
            self.table.setdefault("output", {})["clamp"] = [low, high]

    def to_source(self, maps: Array) -> Array:
        return maps.reshape(len(maps), -1).take(self.index, axis=1)

    def from_source(self, values: Array) -> Array:
        maps = np.empty((len(values), self.index.size), values.dtype)
        maps[:, self.index.ravel()] = values.reshape(len(values), -1)
        return maps.reshape(-1, *self.shape)


@dataclass(frozen=True, eq=False)
class View:
    """One case of a source tensor. Reshapes and transposes change only this, never a layer."""

    draft: Draft
    index: Array
    is_shared: bool = False
    """Whether other nodes read these values too, so that nothing may be folded into them."""

    def lies_as(self, layout: Dims) -> bool:
        index = self.index.reshape(with_one_row(self.index.shape, layout))
        return np.array_equal(index, positions(self.draft.shape, layout))

    def spread(self, by_channel: Array) -> Array:
        """One number for each channel of the layer, as it lies over this tensor."""
        return np.asarray(by_channel[self.index // (self.index.size // len(by_channel))])

    def as_draft_has(self, values: Array) -> Array:
        """A batch of this tensor, laid out as the layer's own tensor is."""
        return self.draft.to_source(replace(self.draft, index=self.index).from_source(values))

    def per_channel(self, constant: Array) -> Array:
        """A constant that is broadcast over the tensor, as one value for each channel."""
        try:
            spread = np.broadcast_to(constant, (1, *self.index.shape))
        except ValueError:
            raise Unsupported(f"its constant, {list(constant.shape)}, widens the map") from None
        rows: Array = np.empty(self.index.size)
        rows[self.index.ravel()] = spread.ravel()
        rows = rows.reshape(self.draft.shape[0], -1)
        require(np.isfinite(rows).all(), "its constants are not all finite")
        require((rows == rows[:, :1]).all(), "its constant varies within a channel")
        return rows[:, 0].copy()
