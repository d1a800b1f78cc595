"""Handlers for the operators that move values, or interpolate between them."""

from itertools import accumulate

import numpy as np

from refmodel.importers.drafts import Table, require
from refmodel.importers.tflite import rules
from refmodel.importers.tflite.checks import grids, integers, require_same_grid
from refmodel.importers.tflite.file import RESHAPES, Operator, Tensor
from refmodel.importers.tflite.reader import Handler, Reader


def _axis(x: Tensor, axis: int) -> int:
    require(-len(x.dims) <= axis < len(x.dims), f"its axis is {axis}, for {list(x.dims)}")
    return axis % len(x.dims)


def _list(op: Operator, position: int, count: int | None = None) -> list[int]:
    values: list[int] = integers(op.input(position)).ravel().tolist()
    require(count in (None, len(values)), f"its input {position + 1} does not have {count} values")
    return values


def _reshape(reader: Reader, op: Operator) -> None:
    are_indices = not op.input(0).scales.size and op.input(0).dtype == op.output.dtype
    if not (are_indices or reader.builder.is_refused(op.input(0).key)):
        require_same_grid(op)
    reader.builder.reshape(op.input(0).key, op.output.key)


def _transpose(reader: Reader, op: Operator) -> None:
    require_same_grid(op)
    dims = op.input(0).dims
    axes = [n + len(dims) if n < 0 else n for n in _list(op, 1)]
    is_sane = sorted(axes) == list(range(len(dims)))
    require(is_sane and op.output.dims == tuple(dims[n] for n in axes), "its axes do not fit")
    reader.builder.transpose(op.input(0).key, op.output.key, axes)


def _blocks(reader: Reader, op: Operator) -> None:
    """Depth to space and its inverse swap the same two axes."""
    require_same_grid(op)
    x, y, block = op.input(0), op.output, op.option("blockSize")
    deep, wide = (x, y) if op.op == "DEPTH_TO_SPACE" else (y, x)
    require(len(x.dims) == len(y.dims) == 4, "only 2-D maps are supported")
    (_, rows, columns, depth), channels = deep.dims, wide.dims[3]
    is_sane = wide.dims[1:3] == (rows * block, columns * block) and depth == channels * block**2
    require(is_sane, "its output does not follow from it")
    middle = (columns, block) if deep is x else (block, columns)
    reader.builder.rearrange(x.key, y.key, (rows, *middle, block, channels), (0, 2, 1, 3, 4))


def _pad(reader: Reader, op: Operator) -> None:
    require_same_grid(op)
    keys: Table = {}
    if op.op == "MIRROR_PAD":
        keys["mode"] = "symmetric" if op.option("mode") else "reflect"
    elif value := op.optional(2):
        require(value.values.size == 1 and value.dtype == op.output.dtype, "its value is not one")
        if value.values.item() != op.output.grid.zero_point:
            keys["value"] = value.values.item()
    reader.builder.pad(op.input(0).key, op.output.key, integers(op.input(1)), **keys)


def _concatenate(reader: Reader, op: Operator) -> None:
    """Only the uint8 kernel rescales. It does so in float, which takes a table."""
    builder, y = reader.builder, op.output
    require(not op.options.get("fusedActivationFunction"), "it has a fused activation")
    inputs, axis = [op.input(n) for n in range(len(op.inputs))], _axis(y, op.option("axis"))
    grids(*inputs, y)
    keys, start = [], 0
    for x in inputs:
        key = x.key
        dims = (*x.dims[:axis], 1, *x.dims[axis:]) if op.op == "PACK" else x.dims
        across = (*y.dims[:axis], *dims[axis : axis + 1], *y.dims[axis + 1 :])
        is_aligned = len(dims) == len(y.dims) and dims == across
        require(is_aligned, "its inputs differ in more than one axis")
        part, start = range(start, start + dims[axis]), start + dims[axis]
        if op.op == "PACK":
            key = reader.alias(x, dims)
            builder.reshape(x.key, key)
        if x.grid != y.grid and y.dtype != np.int16:
            require(y.dtype == np.uint8 and op.op != "PACK", "its inputs have different scales")
            key = reader.part_of(y, axis, part)
            table = {"op": "lookup", "table": {}, "output": y.grid.table}
            draft = builder.elementwise("rescale", table, [x.key], key)
            draft.arrays["table"], draft.steps = rules.joining_table(x.grid, y.grid), [op]
        keys.append(key)
    require(start == y.dims[axis], "its output does not follow from it")
    builder.concat(keys, y.key, axis)


def _split(reader: Reader, op: Operator) -> None:
    position = int(op.op == "SPLIT")
    require_same_grid(op, position)
    x = op.input(position)
    if op.op == "UNPACK":
        axis, sizes = _axis(x, op.option("axis")), [1] * len(op.outputs)
    else:
        axis = _axis(x, _list(op, 0 if op.op == "SPLIT" else 2, 1)[0])
        require(all(len(y.dims) == len(x.dims) for y in op.outputs), "it changes the rank")
        sizes = [y.dims[axis] for y in op.outputs]
    require(sum(sizes) == x.dims[axis], "its outputs do not follow from it")
    for y, size, end in zip(op.outputs, sizes, accumulate(sizes), strict=True):
        reader.builder.slice(x.key, y.key, {axis: range(end - size, end)})


def _slice(reader: Reader, op: Operator) -> None:
    require_same_grid(op)
    x, kept = op.input(0), {}
    starts, sizes = _list(op, 1, len(x.dims)), _list(op, 2, len(x.dims))
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        kept[axis] = range(start, x.dims[axis] if size == -1 else start + size)
        require(start >= 0 and kept[axis].stop <= x.dims[axis], "it reaches outside its input")
    reader.builder.slice(x.key, op.output.key, kept)


def _strided_slice(reader: Reader, op: Operator) -> None:
    """Each entry is a slice, an index, a new axis or an ellipsis, as in numpy."""
    require_same_grid(op)
    x, starts = op.input(0), _list(op, 1)
    stops, steps = _list(op, 2, len(starts)), _list(op, 3, len(starts))
    require(all(steps), "one of its strides is 0")

    def marked(mask: str, entry: int) -> bool:
        return bool(op.options.get(f"{mask}Mask", 0) >> entry & 1)

    entries = [n for n in range(len(starts)) if marked("ellipsis", n) or not marked("newAxis", n)]
    kept, axis = {}, 0
    for n in entries:
        if marked("ellipsis", n):
            axis += len(x.dims) - len(entries) + 1
            continue
        require(0 <= axis < len(x.dims), "it has more entries than its input has axes")
        whole = range(x.dims[axis])
        kept[axis] = whole[None if marked("begin", n) else starts[n] :: steps[n]]
        if marked("shrinkAxis", n):
            kept[axis] = kept[axis][:1]
        elif not marked("end", n):
            is_offset = op.options.get("offset") and kept[axis]
            stop = kept[axis].start + stops[n] if is_offset else stops[n]
            kept[axis] = whole[kept[axis].start : stop : steps[n]] if kept[axis] else range(0)
        axis += 1
    reader.builder.slice(x.key, op.output.key, kept)


def _reverse(reader: Reader, op: Operator) -> None:
    require_same_grid(op)
    x = op.input(0)
    axes = [_axis(x, axis) for axis in _list(op, 1)]
    reader.builder.slice(x.key, op.output.key, {n: range(x.dims[n])[::-1] for n in axes})


def _resize(reader: Reader, op: Operator) -> None:
    require_same_grid(op)
    y = op.output
    require(len(y.dims) == 4 and list(y.dims[1:3]) == _list(op, 1), "its size is not its output's")
    aligns, centres = op.options.get("alignCorners"), op.options.get("halfPixelCenters")
    require(not (aligns and centres), "it has both align_corners and half_pixel_centers")
    table: Table = {"coordinates": "align_corners" if aligns else "asymmetric"}
    if op.op == "RESIZE_NEAREST_NEIGHBOR":
        table |= {"mode": "nearest", "position_rounding": "half_up" if aligns else "floor"}
        table |= {"coordinates": "tf_half_pixel_for_nn"} if centres else {}
        reader.builder.resize(op.input(0).key, y.key, table | {"arithmetic": "tflite"})
        return
    table |= {"mode": "bilinear"} | ({"coordinates": "half_pixel"} if centres else {})
    if y.dtype == np.uint8:
        table |= {"arithmetic": "tflite_float", "output": y.grid.table | {"rounding": "floor"}}
    else:
        table |= {"arithmetic": "tflite", "sum_of": "stored"}
        table["output"] = y.grid.table | {"rounding": "half_away"}
    reader.builder.resize(op.input(0).key, y.key, table)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("CONCATENATION", "PACK"), _concatenate),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _blocks),
    **dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2"), _pad),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
}
