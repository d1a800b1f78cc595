"""The layers that move or combine maps, against onnxruntime's own operators on random shapes."""

from math import prod
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from strategies import build, pads, reshapes, slices

import refmodel
from refmodel import InputError
from refmodel.export.onnx import session
from refmodel.layers.coordinates import Coordinates
from refmodel.layers.tensors import Origin
from refmodel.network import Network
from refmodel.order import MAP_AXES

some = settings(max_examples=settings.default.max_examples // 2)
shapes = st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(1, 9)).map(list)
NEAREST_MODES = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


def in_onnxruntime(op, x, *constants, **attributes):
    names = ["" if each is None else f"c{n}" for n, each in enumerate(constants)]
    values = [
        numpy_helper.from_array(np.array(c), n) for c, n in zip(constants, names, strict=True) if n
    ]
    node = helper.make_node(op, ["x", *names], ["y"], **attributes)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([node], "one", *ports, values)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return session(model.SerializeToString()).run(None, {"x": x.astype("f4")})[0]


def noise(*shape):
    return np.random.default_rng(prod(shape)).integers(-128, 128, shape)


def ours(table, *maps):
    inputs = dict(zip(("input", "input2"), maps, strict=False))
    document = {name: {"shape": list(x.shape[1:]), "type": "s8"} for name, x in inputs.items()}
    document["layer"] = [{"name": "y", "inputs": list(inputs), **table}]
    return refmodel.run(Network.build(document, Origin(Path())), inputs)["y"]


@some
@given(shapes, st.integers(0, 2), st.integers(1, 4))
def test_concat(shape, axis, size):
    a, b = noise(1, *shape), noise(1, *shape[:axis], size, *shape[axis + 1 :])
    theirs = in_onnxruntime("Concat", a, b.astype("f4"), axis=1 + axis)
    assert ours({"op": "concat", "axis": MAP_AXES[axis]}, a, b).tolist() == theirs.tolist()


@some
@given(shapes, st.data())
def test_slice(shape, data):
    x, table = noise(1, *shape), data.draw(slices(shape))
    spans = [[*table.get(axis, [0, 99]), 1][:3] for axis in MAP_AXES]
    starts, stops, steps = np.transpose(spans)
    theirs = in_onnxruntime("Slice", x, starts, stops, [1, 2, 3], steps)
    assert ours({"op": "slice"} | table, x).tolist() == theirs.tolist()


@some
@given(shapes, st.data())
def test_reshape(shape, data):
    x, table = noise(1, *shape), data.draw(reshapes(shape))
    theirs = in_onnxruntime("Transpose", x.reshape(table["view"]), perm=table["permute"])
    assert ours({"op": "reshape"} | table, x)[0].tolist() == theirs.reshape(table["shape"]).tolist()


@some
@given(shapes, st.data())
def test_pad(shape, data):
    x, table = noise(1, *shape), data.draw(pads(shape))
    (top, left, bottom, right), (first, last) = table["padding"], table.get("channels", (0, 0))
    sides, mode = np.array([[0, first, top, left], [0, last, bottom, right]]), table.get("pad_mode")
    if mode == "symmetric" or (mode and (sides >= x.shape).any()):  # onnxruntime has neither
        theirs = np.pad(x, sides.T, mode)
    else:
        theirs = in_onnxruntime("Pad", x, sides.ravel(), mode=mode or "constant")
    assert ours({"op": "pad"} | table, x).tolist() == theirs.tolist()


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
@settings(max_examples=settings.default.max_examples // 5)
@given(shape=shapes, kept=st.lists(st.booleans(), min_size=6, max_size=6))
def test_broadcasting(op, shape, kept):
    a, b = (noise(1, *np.where(each, shape, 1).tolist()) for each in (kept[:3], kept[3:]))
    theirs = in_onnxruntime(op, a, b.astype("f4")).tolist()
    table = {"op": {"Add": "add", "Sub": "subtract", "Mul": "multiply"}[op]}
    assert ours(table, a, b).tolist() == theirs
    constant = {"type": "s8", "shape": list(b.shape[1:]), "raw": b.ravel().tolist()}
    assert ours(table | {"constant": constant}, a).tolist() == theirs


def sees_near_ties():
    """Old versions of onnxruntime round 1 / float32(2 / 7) down, since it is just under 3.5."""
    keys = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "round_prefer_ceil"}
    x = np.arange(7).reshape(1, 1, 7, 1)
    return in_onnxruntime("Resize", x, None, None, [1, 1, 2, 1], **keys).item(1) == 4


def test_a_position_that_float32_puts_just_under_a_half_is_a_tie():
    table = {"op": "resize", "size": [2, 1], "coordinates": "asymmetric"}
    table |= {"arithmetic": "onnxruntime", "position_rounding": "half_up"}
    assert ours(table, np.arange(7).reshape(1, 1, 7, 1)).ravel().tolist() == [0, 4]


@given(
    shapes,
    st.lists(st.integers(1, 20), min_size=2, max_size=2) | st.sampled_from([0.6, 1.5, 1.7, 2, 3]),
    st.sampled_from(get_args(Coordinates)),
    st.sampled_from([*NEAREST_MODES, None]),
)
def test_resize(shape, target, coordinates, nearest):
    x, has_size = noise(1, *shape), isinstance(target, list)
    assume(has_size or min(shape[1:]) * target >= 1)
    table = {"op": "resize", "size" if has_size else "scale": target, "coordinates": coordinates}
    table["arithmetic"] = "onnxruntime"
    given = [None, [1, shape[0], *target]] if has_size else [np.float32([1, 1, target, target])]
    keys = {"nearest_mode": nearest} if nearest else {"mode": "linear"}
    theirs = in_onnxruntime(
        "Resize", x, None, *given, coordinate_transformation_mode=coordinates, **keys
    )
    assume(theirs.shape != x.shape)  # it would only copy
    if nearest:
        assume(sees_near_ties() or not nearest.startswith("round"))
        assert (
            ours(table | {"position_rounding": NEAREST_MODES[nearest]}, x).tolist()
            == theirs.tolist()
        )
    else:
        table |= {"mode": "bilinear", "position_bits": 22, "output": {"type": "s32f20"}}
        np.testing.assert_allclose(
            ours(table, x) / 2**20, theirs.astype(float), atol=2e-4, rtol=0, strict=True
        )


pairs = st.lists(st.integers(1, 3), min_size=2, max_size=2)


@some
@given(shapes, pairs, pairs, pairs, st.lists(st.integers(0, 2), min_size=4, max_size=4), st.data())
def test_transposed_conv(shape, kernel, stride, dilation, padding, data):
    groups = data.draw(st.sampled_from([n for n in (1, 2, 3) if shape[0] % n == 0]))
    extra = [data.draw(st.integers(0, step - 1)) for step in stride]
    x, weights = noise(1, *shape), noise(groups, shape[0] // groups, 2, *kernel)
    table = {"op": "transposed_conv", "filters": 2 * groups, "groups": groups, "kernel": kernel}
    table |= {"stride": stride, "dilation": dilation, "padding": padding, "output_padding": extra}
    table["weights"] = {"type": "s8", "raw": weights.swapaxes(1, 2).ravel().tolist()}
    try:
        found = ours(table, x)
    except InputError:
        spans = (np.array(shape[1:]) - 1) * stride + (np.array(kernel) - 1) * dilation + 1 + extra
        assert (spans <= np.add(padding[:2], padding[2:])).any()
        return
    keys = {"strides": stride, "dilations": dilation, "pads": padding, "output_padding": extra}
    weights = weights.reshape(shape[0], 2, *kernel).astype("f4")
    assert (
        found.tolist() == in_onnxruntime("ConvTranspose", x, weights, group=groups, **keys).tolist()
    )


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"op": "slice", "width": [3, 3]}, "keeps none of 4"),
        ({"op": "slice", "width": [0, 3, 0]}, "step is 0"),
        ({"op": "reshape", "shape": [5, 1, 1]}, "holds 5 values"),
        ({"op": "reshape", "permute": [0, 1, 1]}, "list each of"),
        ({"op": "resize"}, "size is missing"),
        ({"op": "resize", "scale": 60000}, "over the limit"),
        ({"op": "resize", "scale": 2, "activation": "relu"}, "only copies values"),
        ({"op": "pad", "padding": 10**6}, "over the limit"),
        ({"op": "multiply"}, "or one and a constant"),
        ({"op": "add", "constant": {"type": "s8", "shape": [2, 2, 1]}}, "axes of size 1"),
        ({"op": "lookup", "function": "swsh"}, "unknown function"),
    ],
)
def test_a_mistake_is_named(table, words):
    with pytest.raises(InputError, match=words):
        build([2, 3, 4], "s8", table)
