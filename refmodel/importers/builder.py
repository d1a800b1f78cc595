"""What all importers share: turning nodes into drafts of layers, or into refusals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

import numpy as np

from refmodel.errors import InputError
from refmodel.fixed import Array
from refmodel.importers.drafts import (
    CHW,
    HWC,
    Dims,
    Draft,
    Shape,
    Table,
    View,
    map_shape,
    positions,
    require,
)

UNKNOWN_OPERATOR = "this operator is not supported"


def refusal(reasons: Iterable[tuple[str, str]]) -> InputError:
    """The error that names every node that cannot be imported."""
    nodes: dict[str, list[str]] = {}
    for node, reason in reasons:
        nodes.setdefault(reason, []).append(node)
    count = sum(map(len, nodes.values()))
    lines = [f"  {', '.join(names)}: {reason}" for reason, names in nodes.items()]
    remedy = "Replace them in the model, or export only the part that the hardware runs."
    head = f"{count} node{'s' * (count != 1)} cannot be imported:"
    return InputError("\n".join([head, *lines, remedy]))


class Builder:
    """Takes a source model's nodes in order. Tensors go by name, and start with a batch axis."""

    def __init__(self, dims: Mapping[str, Dims], reads: Iterable[str], layout: Dims) -> None:
        """`reads` has a tensor once for each use. `layout` is that of convolutions and pools."""
        self.dims, self._reads, self._layout = dims, Counter(reads), layout
        self._views: dict[str, View] = {}
        self._refused: list[tuple[str, str]] = []
        self.drafts: list[Draft] = []
        self.notes: list[str] = []

    def start(self, tensor: str, shape: Shape, layout: Dims, table: Table) -> Draft:
        self._batch = self.dims[tensor][0]
        index = positions(shape, layout).reshape(self.dims[tensor][1:])
        return self._new(Draft("input", table, (), shape, tensor, index))

    @contextmanager
    def node(self, label: str, outputs: Sequence[str]) -> Iterator[None]:
        """Records a refusal, and stands in for the outputs so that later nodes are judged too."""
        try:
            yield
        except InputError as error:
            self._refused.append((label, str(error)))
            for tensor in outputs:
                self._stand_in(tensor)

    def _stand_in(self, tensor: str) -> None:
        dims = self.dims.get(tensor, ())[1:]
        shape = map_shape(dims, self._layout)
        index = positions(shape, self._layout).reshape(dims)
        self._views[tensor] = View(Draft("refused", {}, (), shape, tensor, index), index, True)

    def finish(self, outputs: Sequence[str]) -> list[Draft]:
        """The drafts that give these tensors."""
        if self._refused:
            raise refusal(self._refused)
        ends = [self.view(tensor).draft for tensor in outputs]
        if all(end.kind == "input" for end in ends):
            raise InputError("it has no layer that computes anything; is it the right file?")
        return ends

    def view(self, tensor: str) -> View:
        require(tensor in self._views, "it reads a constant or a side output as a feature map")
        return self._views[tensor]

    def _bind(self, tensor: str, view: View) -> None:
        self._views[tensor] = replace(view, is_shared=view.is_shared or self._reads[tensor] > 1)

    def _new(self, draft: Draft) -> Draft:
        dims = self._case(draft.tensor)
        require(dims == draft.index.shape, f"its output, {list(dims)}, does not follow from it")
        self.drafts.append(draft)
        self._bind(draft.tensor, View(draft, draft.index))
        return draft

    def _case(self, tensor: str) -> Dims:
        dims = self.dims[tensor]
        require(dims[:1] == (self._batch,), f"its output, {list(dims)}, loses the batch axis")
        return dims[1:]

    def reshape(self, x: str, y: str) -> None:
        view, dims = self.view(x), self._case(y)
        require(prod(dims) == view.index.size, "it changes the number of elements")
        self._bind(y, replace(view, index=view.index.reshape(dims)))

    def transpose(self, x: str, y: str, axes: Sequence[int]) -> None:
        view = self.view(x)
        require(axes[0] == 0, "it moves the batch axis")
        self._bind(y, replace(view, index=view.index.transpose([n - 1 for n in axes[1:]])))

    def fold(self, x: str, y: str) -> Draft:
        """Makes the layer that gave `x` give `y`, which follows from it element by element."""
        view = self.view(x)
        view.draft.tensor, view.draft.index = y, view.index
        self._bind(y, view)
        return view.draft

    def elementwise(self, kind: str, table: Table, inputs: Sequence[str], y: str) -> Draft:
        first, *others = views = [self.view(x) for x in inputs]
        for other in others:
            shapes = " and ".join(str(list(self.dims[x])) for x in inputs)
            require(first.index.shape == other.index.shape, f"it broadcasts {shapes}")
            is_alike = first.draft.shape == other.draft.shape and (first.index == other.index).all()
            require(is_alike, "its inputs were reshaped or transposed in different ways")
        sources = tuple(view.draft for view in views)
        return self._new(Draft(kind, table, sources, first.draft.shape, y, first.index))

    def clip(self, x: str, y: str, low: float, high: float, zero: int) -> None:
        """An activation, which joins the layer before it where it can."""
        require(low <= high, f"its limits, {low} and {high}, leave no range")
        view = self.view(x)
        has_no_activation = view.draft.table.get("op") in (None, "lookup")
        if view.is_shared or has_no_activation or view.draft.kind == "pad":
            draft = self.elementwise(
                "relu" if low == zero else "clip", {"op": "requantize"}, [x], y
            )
        else:
            draft = self.fold(x, y)
        draft.low, draft.high = (min(max(end, low), high) for end in (draft.low, draft.high))

    def map_of(self, x: str) -> Draft:
        """The layer whose output a window is to slide over."""
        view = self.view(x)
        require(view.index.ndim == 3, "only 2-D maps are supported")
        is_whole = view.lies_as(self._layout) or view.draft.kind == "refused"
        require(is_whole, "its input was reshaped or transposed into another map")
        return view.draft

    def layout_of(self, x: str) -> Dims:
        """For a node that names its axes, and so may work on either layout."""
        view = self.view(x)
        found = [layout for layout in (self._layout, CHW, HWC) if view.lies_as(layout)]
        require(found, "its input is not a whole 2-D map")
        return found[0]

    def _windowed(self, kind: str, table: Table, source: Draft, y: str) -> Draft:
        require(len(self._case(y)) == 3, "only 2-D maps are supported")
        shape = map_shape(self._case(y), self._layout)
        channels = table.get("filters", source.shape[0])
        require(shape[0] == channels, f"its output has {shape[0]} channels, not {channels}")
        return self._new(Draft(kind, table, (source,), shape, y, positions(shape, self._layout)))

    def conv(self, x: str, y: str, weights: Array, window: Table) -> Draft:
        """`weights` is [filter, channel, row, column]; `window` has stride, dilation, padding."""
        source = self.map_of(x)
        channels = source.shape[0]
        groups, rest = divmod(channels, weights.shape[1])
        require(
            not rest and len(weights) % groups == 0, f"its weights do not suit {channels} channels"
        )
        table: Table = {"op": "conv", "filters": len(weights), "kernel": weights.shape[2:]} | window
        table["groups"] = groups
        if source.kind == "pad":
            mode = source.table["pad_mode"]
            if mode == "zero" or not any(table["padding"]):
                table["padding"] = _total_padding(source, table)
                table |= {"pad_mode": mode} if mode != "zero" else {}
                source = source.inputs[0]
        draft = self._windowed("conv", table, source, y)
        draft.arrays["weights"] = weights
        return draft

    def dense(self, x: str, y: str, weights: Array) -> Draft:
        """`weights` is [unit, element], with the elements in the source's order."""
        view, dims, units = self.view(x), self._case(y), len(weights)
        is_whole = weights.shape[1] == view.index.size and prod(dims) == units
        require(is_whole, "it multiplies rows of a map, not one whole case")
        table, shape = {"op": "dense", "units": units}, (units, 1, 1)
        draft = Draft("fc", table, (view.draft,), shape, y, positions(shape).reshape(dims))
        draft.arrays["weights"] = weights[:, np.argsort(view.index.ravel())][:, :, None, None]
        return self._new(draft)

    def pool(self, x: str, y: str, table: Table, takes_zeros: bool = False) -> Draft:
        """`takes_zeros`: whether the pool's own padding would act as a border of zeros does."""
        source, table = self.map_of(x), {"op": "pool"} | table
        if takes_zeros and source.kind == "pad" and source.table["pad_mode"] == "zero":
            padding = _total_padding(source, table)
            is_narrow = all(np.less(padding, np.tile(table["kernel"], 2)))
            if is_narrow and not table.get("ceil_mode"):
                source, table["padding"] = source.inputs[0], padding
        return self._windowed("pool", table, source, y)

    def global_pool(self, x: str, y: str, mode: str, axes: Sequence[int]) -> Draft:
        layout, source = self.layout_of(x), self.view(x).draft
        over_map = {1 + layout.index(1), 1 + layout.index(2)}
        require(
            {n + 4 * (n < 0) for n in axes} == over_map,
            "it must reduce rows and columns, and no more",
        )
        shape = (source.shape[0], 1, 1)
        require(prod(self._case(y)) == shape[0], "its output is not one value for each channel")
        index = positions(shape).reshape(self._case(y))
        table = {"op": "pool", "mode": mode, "kernel": source.shape[1:]}
        return self._new(Draft("pool", table, (source,), shape, y, index))

    def pad(self, x: str, y: str, sides: Array, mode: str = "zero") -> None:
        """`sides` is [axis, 2]. Unless what reads it takes over, it is an identity convolution."""
        if not sides.any():
            return self.reshape(x, y)
        layout, source = self.layout_of(x), self.view(x).draft
        require(sides.shape == (4, 2) and sides.min() >= 0, "it crops, or is not 2-D padding")
        channels, rows, columns = (sides[1 + layout.index(axis)].tolist() for axis in range(3))
        require(not any([*sides[0], *channels]), "it pads the batch or the channels")
        shape = (source.shape[0], source.shape[1] + sum(rows), source.shape[2] + sum(columns))
        require(shape == map_shape(self._case(y), layout), "its output does not follow from it")
        table = depthwise(source.shape[0]) | {"pad_mode": mode, "weights": {"type": "s8"}}
        table["padding"] = (rows[0], columns[0], rows[1], columns[1])
        draft = self._new(Draft("pad", table, (source,), shape, y, positions(shape, layout)))
        draft.arrays["weights"] = np.ones((source.shape[0], 1, 1, 1), np.int8)
        return None


def depthwise(channels: int) -> Table:
    """A convolution with one weight for each channel."""
    return {"op": "conv", "filters": channels, "kernel": 1, "groups": channels}


def _total_padding(pad: Draft, table: Table) -> Dims:
    return tuple(np.add(pad.table["padding"], table["padding"]).tolist())
