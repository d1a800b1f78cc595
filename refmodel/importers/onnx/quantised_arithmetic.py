"""Sums, products and functions in a quantised model: by a table, a kernel, or else as in float."""

from fractions import Fraction

import numpy as np

from refmodel.exact import float32
from refmodel.fixed import Array, NumberType, Range, Scaling
from refmodel.importers import quantised, thresholds
from refmodel.importers.drafts import Draft, Table, require
from refmodel.importers.onnx import quantised_in_float
from refmodel.importers.onnx.functions import FUNCTIONS
from refmodel.importers.onnx.grids import (
    NO_GRID,
    dequantiser,
    grid_at,
    is_integer_operator,
    only_grid,
)
from refmodel.importers.onnx.node import Node
from refmodel.importers.onnx.quantised_reader import Handler, QuantisedReader
from refmodel.importers.onnx.reference import Stored
from refmodel.importers.quantised import Grid

_WIDEST_FLOAT_SUM = 53  # bits


def with_float_scales(*grids: Grid) -> Table:
    output = grids[-1].table | {"rounding": "half_even"}
    return {"float_scales": [grid.scale for grid in grids], "output": output}


def function(reader: QuantisedReader, node: Node, *limits: Array) -> None:
    """It stays in float. The next QuantizeLinear makes one table of all that led up to it."""
    graph, reference = reader.graph, reader.reference
    require(graph.dtypes[node.output] == np.float32, f"it works on {graph.dtypes[node.output]}")
    operands = [reader.as_floats(node, n) for n in range(1 if limits else len(node.inputs))]
    reader.function_root(node)
    require(node.output not in graph.flow.outputs, NO_GRID)
    if limits:
        reader.floats[node.output] = reference.node("Clip", *operands, *limits)
    else:
        attributes = node.attributes() | {"domain": node.proto.domain}
        reader.floats[node.output] = reference.node(node.op, *operands, **attributes)


def _integer_function(reader: QuantisedReader, node: Node) -> None:
    x, y = reader.operand(node), reader.output_grid(node, 3)
    reader.tabulate(node, reader.reference.kernel(node.op, [x], y, **node.attributes("alpha")))


def _positions(node: Node) -> tuple[int, int]:
    """Of the two operands."""
    return (0, 3) if is_integer_operator(node) else (0, 1)


def _integer_constant(reader: QuantisedReader, node: Node, at: int) -> tuple[Array, Grid] | None:
    """None, if the model has it only in float."""
    graph, source = reader.graph, node
    if not is_integer_operator(node):
        found = dequantiser(graph, node.input(at))
        if found is None or graph.constant(found, 1).size > 1:
            return None
        source, at = found, 0
    values = graph.constant(source, at)
    if values.dtype not in (np.int8, np.uint8):
        return None
    return values, grid_at(graph, source, at + 1, source.input(at))


def _integer_operand(reader: QuantisedReader, node: Node, position: int) -> Stored | None:
    """A map or a constant as integers, unless the model has it only in float."""
    x = node.input(position)
    if x not in reader.graph.constants:
        return None if x in reader.floats else reader.operand(node, position)
    found = _integer_constant(reader, node, position)
    return found and Stored(reader.reference.constant(found[0]), found[1])


def _kernel_name(node: Node) -> str:
    return node.op if is_integer_operator(node) else f"QLinear{node.op}"


def _of_one_map(reader: QuantisedReader, node: Node) -> None:
    """A table: by the integer kernel, where that applies."""
    a, b = (_integer_operand(reader, node, n) for n in _positions(node))
    if is_integer_operator(node):
        y: Grid | None = reader.output_grid(node, 6)
    else:
        y = only_grid(reader.graph, node.output)
    if a and b and y and a.grid.type == b.grid.type == y.type:
        reader.tabulate(node, reader.reference.kernel(_kernel_name(node), [a, b], y))
    else:
        function(reader, node)


def _add_or_multiply(reader: QuantisedReader, node: Node) -> None:
    maps, is_sum = reader.graph.flow.maps_of(node), node.op.endswith("Add")
    is_plain_sum = is_sum and len(maps) == 2 and not any(x in reader.floats for x in maps)
    if not is_plain_sum and reader.is_function(node):
        _of_one_map(reader, node)
    elif len(maps) == 2:
        _of_two_maps(reader, node, is_sum)
    else:
        _with_constant(reader, node, is_sum)


def _is_swapped(reader: QuantisedReader, node: Node) -> bool:
    """QLinearAdd takes an operand second where it is one number along the innermost axis."""
    first, y = reader.graph.dims[node.inputs[0]], reader.graph.dims[node.output]
    first = (1,) * (len(y) - len(first)) + first
    return next((size == 1 for size, n in zip(first[::-1], y[::-1], strict=True) if n > 1), False)


def _of_two_maps(reader: QuantisedReader, node: Node, is_sum: bool) -> None:
    y = reader.output_grid(node, 6)
    inputs = [reader.layer_input(node, n, y.type) for n in _positions(node)]
    xs = [x for _, x in inputs]
    reader.stored[node.output] = reader.reference.kernel(_kernel_name(node), xs, y)
    if is_sum and _is_swapped(reader, node):
        inputs.reverse()
    (first, a), (second, b) = inputs
    if is_sum:
        table = {"op": "add"} | with_float_scales(a.grid, b.grid, y)
        reader.builder.broadcast("add", table, [first, second], node.output)
    else:
        draft = reader.builder.broadcast("mul", {"op": "multiply"}, [first, second], node.output)
        _end_product(reader, draft, a.grid, b.grid, y)


def _with_constant(reader: QuantisedReader, node: Node, is_sum: bool) -> None:
    at, other = _positions(node)
    if node.input(at) not in reader.graph.constants:
        at, other = other, at
    found, y = _integer_constant(reader, node, at), reader.output_grid(node, 6)
    if found is None or found[1].type != y.type:
        require(not is_integer_operator(node), "its operands have different types")
        quantised_in_float.with_constant(reader, node)
        return
    (values, grid), (name, x) = found, reader.layer_input(node, other, y.type)
    operands = [x, Stored(reader.reference.constant(values), grid)]
    if at == 0:
        operands.reverse()
    reader.stored[node.output] = reader.reference.kernel(_kernel_name(node), operands, y)
    if not is_sum:
        table = {"op": "multiply", "constant": grid.table}
        draft = reader.builder.broadcast("mul", table, [name], node.output, values)
        _end_product(reader, draft, x.grid, grid, y)
    elif (at == 0) == _is_swapped(reader, node):
        _add_constant_first(reader, node, name, x, found, y)
    else:
        _add_constant_last(reader, node, name, x, found, y)


def _parts(a: Grid, b: Grid, y: Grid) -> tuple[Fraction, list[Fraction]]:
    """QLinearAdd is fma(a, ratio, inner). This gives the ratio, and `inner` by b's bit pattern."""
    ratio, other = (float32(Fraction(grid.scale) / Fraction(y.scale)) for grid in (a, b))
    zeros = float32(ratio * a.zero_point + float32(other * b.zero_point))
    fixed = float32(y.zero_point - zeros)
    return ratio, [float32(stored * other + fixed) for stored in b.addresses.tolist()]


def _lined_up(numbers: list[Fraction]) -> tuple[Array, NumberType, int]:
    """As integers at the binary point that loses nothing."""
    places = max(number.denominator for number in numbers).bit_length() - 1
    integers = [int(number * 2**places) for number in numbers]
    type = NumberType(True, Range(min(integers), max(integers)).signed_bits)
    require(type.bits < _WIDEST_FLOAT_SUM, "its scales are too far apart")
    return np.array(integers, np.int64), type, places


def _float_sum(y: Grid, places: int) -> Table:
    """The kernel rounds with the zero point in its sum already."""
    rule = {"shift": places, "scaling": "float32", "rounding": "half_even"}
    return y.table | rule | {"offset": -y.zero_point}


def _add_constant_first(
    reader: QuantisedReader, node: Node, name: str, x: Stored, c: tuple[Array, Grid], y: Grid
) -> None:
    """The inner sum has only constants in it."""
    (values, grid), zero = c, x.grid.zero_point
    ratio, inner = _parts(x.grid, grid, y)
    integers, type, places = _lined_up([*(each + ratio * zero for each in inner), ratio])
    table = {
        "op": "add",
        "terms": [{"multiplier": int(integers[-1])}, {}],
        "constant": {"type": str(type)},
        "output": _float_sum(y, places),
    }
    constant = integers[values.astype(np.uint8)].astype(type.dtype)
    reader.builder.broadcast("add", table, [name], node.output, constant)


def _add_constant_last(
    reader: QuantisedReader, node: Node, name: str, x: Stored, c: tuple[Array, Grid], y: Grid
) -> None:
    """The inner sum is rounded, and depends on the map, so it is a table."""
    (values, grid), reference = c, reader.reference
    ratio, inner = _parts(grid, x.grid, y)
    integers, type, places = _lined_up([*inner, *(ratio * n for n in grid.addresses.tolist())])
    entries, products = np.split(integers.astype(type.dtype), 2)
    address = reference.cast(x.name, Grid(NumberType(False, 8), 1, 0))
    address = reference.cast(address.name, Grid(NumberType(True, 32), 1, 0))
    looked_up = Stored(reference.node("Gather", entries, address.name), Grid(type, 1, 0))
    table = {"op": "add", "constant": {"type": str(type)}, "output": _float_sum(y, places)}
    inputs = [reader.derive(name, "rescale", looked_up)]
    reader.builder.broadcast("add", table, inputs, node.output, products[values.astype(np.uint8)])


def _end_product(reader: QuantisedReader, draft: Draft, a: Grid, b: Grid, y: Grid) -> None:
    """QLinearMul adds its zero point in float, before it rounds.

    Where that changes any result from what the rule of a convolution gives, the layer gets the
    kernel's own steps as thresholds.
    """
    xs = [Stored(reader.reference.name(), grid) for grid in (a, b)]
    run = reader.reference.runner(
        {"a": xs[0], "b": xs[1]}, {"y": reader.reference.kernel("QLinearMul", xs, y)}
    )
    first, second = (pairs.ravel() for pairs in np.meshgrid(a.addresses, b.addresses))
    results = run({"a": first, "b": second})["y"]
    products = (first.astype(np.int64) - a.zero_point) * (second.astype(np.int64) - b.zero_point)
    with np.errstate(over="ignore"):
        factor = np.array([np.float32(a.scale) * np.float32(b.scale) / np.float32(y.scale)])
    rule = quantised.float_rule(factor, Scaling.FLOAT32)
    plain = np.rint(products.astype(np.float32) * factor) + y.zero_point
    draft.table["output"] = y.table
    if (plain.clip(*y.type.range) == results).all():
        draft.table["output"] |= rule
        return
    order, (low, high) = np.argsort(products), y.type.range
    reaching = results[order].searchsorted(np.arange(low + 1, high + 1))
    steps = np.append(products[order], products.max() + 1)[reaching]
    thresholds.write(draft, steps[None], np.ones(1), low - y.zero_point)


def _subtract_or_divide(reader: QuantisedReader, node: Node) -> None:
    if reader.is_function(node):
        function(reader, node)
    elif len(reader.graph.flow.maps_of(node)) == 1:
        quantised_in_float.with_constant(reader, node)
    elif node.op == "Sub":
        quantised_in_float.sum_of_maps(reader, node)
    else:
        quantised_in_float.quotient(reader, node)


def _prelu(reader: QuantisedReader, node: Node) -> None:
    (function if reader.is_function(node) else quantised_in_float.prelu)(reader, node)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(FUNCTIONS, function),
    **dict.fromkeys(("Add", "QLinearAdd", "Mul", "QLinearMul"), _add_or_multiply),
    **dict.fromkeys(("Sub", "Div"), _subtract_or_divide),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid"), _integer_function),
    "BatchNormalization": quantised_in_float.batch_norm,
    "ConvTranspose": quantised_in_float.transposed_conv,
    "PRelu": _prelu,
    "Sum": quantised_in_float.sum_of_maps,
}
