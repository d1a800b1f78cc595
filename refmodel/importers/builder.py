"""What all importers share: turning nodes into drafts of layers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.arranging import Lay, best_lay, usual_lay
from refmodel.importers.drafts import (
    Dims,
    Draft,
    Table,
    View,
    map_shape,
    positions,
    require,
    turned,
    with_one_row,
)
from refmodel.importers.flow import Step
from refmodel.importers.walker import Walker
from refmodel.order import MAP_AXES

_LENDS_NO_NAME = ("add", "sub", "mul", "div", "sum", "cast")  # a table would pass for another layer


class Builder(Walker):
    """Adds the drafts for each kind of operator."""

    def concat(self, inputs: Sequence[str], y: str, axis: int) -> Draft:
        """It copies stored values, unless the caller adds `terms` or `output` to its table."""
        axis = self._case_axis(y, axis)
        lay = self._lay(inputs, y, [n == axis for n in range(len(self._case(y)))])
        sources = [self._laid(x, lay) for x in inputs]
        if len(sources) == 1:
            return self._in_lay("slice", {"op": "slice"}, sources, y, lay)
        is_long = self._case(y)[axis] > 1
        require(is_long, "its output does not follow from it")
        table = {"op": "concat", "axis": MAP_AXES[lay.along(axis)]}
        return self._in_lay("concat", table, sources, y, lay)

    def slice(self, x: str, y: str, kept: Mapping[int, range]) -> Draft:
        """`kept` has the indices that stay, by axis. `y` may lack axes of which one is kept."""
        dims = self.dims[x]
        cuts = {n: each for n, each in kept.items() if each != range(dims[n])}
        cuts = {self._case_axis(x, n): each for n, each in cuts.items()}
        result = tuple(len(cuts.get(n, range(size))) for n, size in enumerate(dims[1:]))
        require(0 < prod(result) == prod(self._case(y)), "its output does not follow from it")
        roles = [n if n in cuts else None for n in range(len(result))]
        lay = best_lay([self.view(x)], result, roles, self._layout)
        table: Table = {"op": "slice"}
        for n, each in cuts.items():
            stop = each[-1] + 1 if each.step > 0 else each[-1] - 1 - dims[1 + n]
            span = [each.start, stop, each.step]
            table[MAP_AXES[lay.along(n)]] = span[:2] if each.step == 1 else span
        index = lay.positions(result).reshape(self._case(y))
        return self._new(Draft("slice", table, (self._laid(x, lay),), lay.shape(result), y, index))

    def rearrange(self, x: str, y: str, view: Dims, axes: Sequence[int]) -> None:
        """Reshape one case to `view`, transpose it, and reshape it to `y`: depth to space, say."""
        given, dims = self.view(x), self._case(y)
        require(prod(view) == prod(dims) == given.index.size, "it changes the number of elements")
        self._bind(y, replace(given, index=given.index.reshape(view).transpose(axes).reshape(dims)))
        if len(dims) == 3:  # it is a layer even where it ends the network
            draft = self._map(y)[0]
            if draft is not given.draft:
                self._bind(y, View(draft, draft.index))

    def broadcast(
        self, kind: str, table: Table, inputs: Sequence[str], y: str, constant: Array | None = None
    ) -> Draft:
        """An add, a subtract or a multiply, with numpy's broadcasting.

        A `constant` becomes `arrays["constant"]`, and its table still needs a type.
        """
        views, dims = [self.view(x) for x in inputs], self._case(y)
        shapes = [(1,) * (len(dims) - view.index.ndim) + view.index.shape for view in views]
        is_batch_kept = self._batch == 1 or all(view.index.ndim == len(dims) for view in views)
        require(is_batch_kept, "it broadcasts along the batch axis")
        views = [self._widened(x, shape) for x, shape in zip(inputs, shapes, strict=True)]
        if constant is not None:
            padded = (1,) * (len(dims) + 1 - constant.ndim) + constant.shape
            require(padded[0] == 1, "its constant varies along the batch axis")
            constant = constant.reshape(padded[1:])
            shapes.append(constant.shape)
        is_sane = all(len(shape) == len(dims) for shape in shapes) and all(
            set(sizes) - {1} == {size} - {1} for size, *sizes in zip(dims, *shapes, strict=True)
        )
        require(is_sane, "its output does not follow from it")
        first = views[0]
        if constant is None and all(_is_alike(first, view) for view in views):
            sources = tuple(view.draft for view in views)
            return self._new(Draft(kind, table, sources, first.draft.shape, y, first.index))
        lay = best_lay(
            views, dims, list(zip(*(np.equal(s, 1) for s in shapes), strict=True)), self._layout
        )
        laid = [self._laid(x, lay, shape) for x, shape in zip(inputs, shapes, strict=False)]
        draft = self._in_lay(kind, table, laid, y, lay)
        if constant is not None:
            draft.arrays["constant"] = lay.as_map(constant)
            draft.table["constant"] = {"shape": lay.shape(constant.shape)} | table.get(
                "constant", {}
            )
        return draft

    def _map(self, x: str) -> tuple[Draft, Lay]:
        """The layer that holds a 1-D or 2-D map as convolutions take it."""
        rank = self.view(x).index.ndim
        require(rank in (2, 3), "only 1-D and 2-D maps are supported")
        lay = usual_lay(rank, self._layout)
        return self._laid(x, lay), lay

    def resize(self, x: str, y: str, table: Table) -> Draft:
        """`table` has the keys of the layer. Without a `scale` there, its size is that of `y`."""
        source, lay = self._map(x)
        require(len(self.dims[y]) == len(self.dims[x]), "it changes the rank")
        channels, *size = lay.shape(self._case(y))
        require(channels == source.shape[0], "it resizes the channels")
        table = {"op": "resize"} | ({} if "scale" in table else {"size": size}) | table
        return self._in_lay("resize", table, [source], y, lay)

    def transposed_conv(self, x: str, y: str, weights: Array, window: Table) -> Draft:
        """`weights` is [filter, channel, row, column], so ONNX's need their first axes swapped.

        `window` has stride, dilation, padding and output_padding.
        """
        source, lay = self._map(x)
        require(len(self.dims[y]) == len(self.dims[x]), "it changes the rank")
        table = {"op": "transposed_conv", "filters": len(weights), "kernel": weights.shape[2:]}
        table |= window | {"groups": _groups(weights, source.shape[0])}
        draft = self._in_lay("tconv", table, [source], y, lay)
        draft.arrays["weights"] = weights
        return draft

    def fold(self, x: str, y: str) -> Draft:
        """Makes the layer that gave `x` give `y`, which follows from it element by element."""
        view = self.view(x)
        view.draft.tensor, view.draft.index = y, view.index
        self._bind(y, view)
        return view.draft

    def elementwise(self, kind: str, table: Table, inputs: Sequence[str], y: str) -> Draft:
        """For one input, or several of one shape."""
        first, *others = [self.view(x) for x in inputs]
        for other in others:
            shapes = " and ".join(str(list(self.dims[x])) for x in inputs)
            require(first.index.shape == other.index.shape, f"it broadcasts {shapes}")
        require(
            first.index.shape == self._case(y),
            f"its output, {list(self.dims[y])}, does not follow from it",
        )
        return self.broadcast(kind, table, inputs, y)

    def function(self, root: str, steps: Sequence[Step], y: str) -> Draft:
        """A lookup for steps that work on each element by itself. It has no table yet."""
        kinds = [step.op.lower().replace("_", "").removeprefix("qlinear") for step in steps]
        kinds = [each for each in kinds if "quantize" not in each] or ["rescale"]
        kind = kinds[0] if len(kinds) == 1 and kinds[0] not in _LENDS_NO_NAME else "lookup"
        draft = self.elementwise(kind, {"op": "lookup", "table": {}}, [root], y)
        draft.root, draft.steps = root, list(steps)
        return draft

    def clip(self, x: str, y: str, low: float, high: float, zero: int) -> None:
        """An activation, which joins the layer before it where it can."""
        require(low <= high, f"its limits, {low} and {high}, leave no range")
        view = self.view(x)
        has_no_activation = (
            view.draft.table.get("op") in (None, "lookup", "argmax") or view.draft.only_moves
        )
        if view.is_shared or has_no_activation or "slope" in view.draft.table:
            draft = self.elementwise(
                "relu" if low == zero else "clip", {"op": "requantize"}, [x], y
            )
        else:
            draft = self.fold(x, y)
        draft.low, draft.high = (min(max(end, low), high) for end in (draft.low, draft.high))

    def _window_layout(self, x: str) -> Dims:
        """How a window meets its map. Exporters lay a 1-D map along either axis."""
        view = self.view(x)
        require(view.index.ndim in (2, 3), "only 1-D and 2-D maps are supported")
        if view.lies_as(self._layout) or view.draft.kind == "refused":
            return self._layout
        is_turned = 1 in view.draft.shape[1:] and view.lies_as(turned(self._layout))
        return turned(self._layout) if is_turned else self._layout

    def _window_input(self, x: str, table: Table) -> tuple[Draft, Table, Dims]:
        """The layer that a window slides over, the window as that lies, and the output's layout."""
        layout = self._window_layout(x)
        if layout == self._layout:
            return self._map(x)[0], table, layout
        top, left, bottom, right = table["padding"]
        pairs = {key: table[key][::-1] for key in table.keys() & {"kernel", "stride", "dilation"}}
        table = table | pairs | {"padding": (left, top, right, bottom)}
        return self.view(x).draft, table, layout

    def _windowed(self, kind: str, table: Table, source: Draft, y: str, layout: Dims) -> Draft:
        dims = self._case(y)
        require(len(dims) in (2, 3), "only 1-D and 2-D maps are supported")
        shape = map_shape(with_one_row(dims, self._layout), layout)
        channels = table.get("filters", source.shape[0])
        require(shape[0] == channels, f"its output has {shape[0]} channels, not {channels}")
        index = positions(shape, layout).reshape(dims)
        return self._new(Draft(kind, table, (source,), shape, y, index))

    def conv(self, x: str, y: str, weights: Array, window: Table) -> Draft:
        """`weights` is [filter, channel, row, column]; `window` has stride, dilation, padding."""
        table: Table = {"op": "conv", "filters": len(weights), "kernel": weights.shape[2:]} | window
        source, table, layout = self._window_input(x, table)
        table["groups"] = _groups(weights, source.shape[0])
        mode = _border(source)
        if mode == "zero" or (mode == "edge" and not any(table["padding"])):
            table["padding"] = _total_padding(source, table)
            table |= {"pad_mode": mode} if mode != "zero" else {}
            source = source.inputs[0]
        draft = self._windowed("conv", table, source, y, layout)
        draft.arrays["weights"] = weights if layout == self._layout else weights.swapaxes(2, 3)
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
        source, table, layout = self._window_input(x, {"op": "pool"} | table)
        if takes_zeros and _border(source) == "zero":
            padding = _total_padding(source, table)
            is_narrow = all(np.less(padding, np.tile(table["kernel"], 2)))
            if is_narrow and not table.get("ceil_mode"):
                source, table["padding"] = source.inputs[0], padding
        return self._windowed("pool", table, source, y, layout)

    def _with_channels(self, x: str, axes: Collection[int]) -> tuple[Draft, Lay]:
        """The layer that holds `x` with these axes of one case, and no others, as its channels."""
        view = self.view(x)
        rest = tuple(n for n in range(view.index.ndim) if n not in axes)
        splits = [(rest[:n], rest[n:]) for n in (len(rest) - 1, *range(len(rest) + 1))]
        splits += [(columns, rows) for rows, columns in splits]
        lays = [Lay(tuple(sorted(axes)), rows, columns) for rows, columns in splits]
        lay = next((each for each in lays if each.fits(view)), lays[0])
        return self._laid(x, lay), lay

    def along(self, kind: str, table: Table, x: str, y: str, axes: Sequence[int]) -> Draft:
        """A layer whose channels are these axes of `x`: a softmax, an argmax or a PReLU."""
        channels = {self._case_axis(x, axis) for axis in axes}
        source, lay = self._with_channels(x, channels)
        dims = self.dims[x][1:]
        if table["op"] == "argmax":
            dims = tuple(1 if n in channels else size for n, size in enumerate(dims))
        require(prod(dims) == prod(self._case(y)), "its output does not follow from it")
        index = lay.positions(dims).reshape(self._case(y))
        return self._new(Draft(kind, table, (source,), lay.shape(dims), y, index))

    def global_pool(self, x: str, y: str, mode: str, axes: Sequence[int]) -> Draft:
        """The axes that are not reduced become the channels."""
        reduced = {self._case_axis(x, axis) for axis in axes}
        require(reduced, "it reduces no axis")
        source, _ = self._with_channels(x, set(range(len(self.dims[x]) - 1)) - reduced)
        shape = (source.shape[0], 1, 1)
        require(prod(self._case(y)) == shape[0], "its output does not follow from it")
        index = positions(shape).reshape(self._case(y))
        table = {"op": "pool", "mode": mode, "kernel": source.shape[1:]}
        return self._new(Draft("pool", table, (source,), shape, y, index))

    def pad(
        self, x: str, y: str, sides: Array, mode: str = "zero", value: int | None = None
    ) -> None:
        """`sides` is [axis, 2], and `value` a stored one. A window that reads it may take over."""
        if not sides.any():
            return self.reshape(x, y)
        require(sides.shape == (len(self.dims[x]), 2), "it does not give both sides of each axis")
        require(sides.min() >= 0, "it crops")
        require(not sides[0].any(), "it pads the batch")
        require(
            np.array_equal(self.dims[x] + sides.sum(axis=1), self.dims[y]),
            "its output does not follow from it",
        )
        lay = self._lay([x], y, [n if each.any() else None for n, each in enumerate(sides[1:])])
        channels, rows, columns = (sides[1:][list(axes)].sum(axis=0).tolist() for axes in lay)
        table: Table = {"op": "pad", "padding": (rows[0], columns[0], rows[1], columns[1])}
        table |= {"pad_mode": mode} if value is None else {"pad_value": value}
        table |= {"channels": channels} if any(channels) else {}
        self._in_lay("pad", table, [self._laid(x, lay)], y, lay)
        return None


def depthwise(channels: int) -> Table:
    """A convolution with one weight for each channel."""
    return {"op": "conv", "filters": channels, "kernel": 1, "groups": channels}


def _groups(weights: Array, channels: int) -> int:
    groups, rest = divmod(channels, weights.shape[1])
    require(not rest and len(weights) % groups == 0, f"its weights do not suit {channels} channels")
    return int(groups)


def _is_alike(a: View, b: View) -> bool:
    return a.draft.shape == b.draft.shape and np.array_equal(a.index, b.index)


def _border(draft: Draft) -> str | None:
    """The mode of a pad layer that only adds rows and columns."""
    is_border = draft.table.get("op") == "pad" and "channels" not in draft.table
    return draft.table.get("pad_mode") if is_border else None


def _total_padding(pad: Draft, table: Table) -> Dims:
    return tuple(np.add(pad.table["padding"], table["padding"]).tolist())
