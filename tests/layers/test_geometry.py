"""Window formulas and index orders."""

from math import prod

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from strategies import build, orders

import refmodel
from refmodel import InputError
from refmodel.export.onnx import session
from refmodel.order import MAP_AXES, WEIGHT_AXES, Order
from refmodel.shapes import Slide

small = st.integers(1, 5)


def in_onnxruntime(op, x, weights=None, **attributes):
    node = helper.make_node(op, ["x"] if weights is None else ["x", "w"], ["y"], **attributes)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    constants = [] if weights is None else [numpy_helper.from_array(weights.astype("f4"), "w")]
    graph = helper.make_graph([node], "one", *ports, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return session(model.SerializeToString()).run(None, {"x": x.astype("f4")})[0]


@given(st.integers(1, 20), small, small, small, st.integers(0, 4), st.integers(0, 4))
def test_floor_counts_the_windows_that_fit(size, kernel, stride, dilation, before, after):
    starts = range(-before, size + after, stride)
    fitting = [s for s in starts if s + (kernel - 1) * dilation < size + after]
    assert max(Slide(size, kernel, stride, dilation, before, after).outputs, 0) == len(fitting)


@given(st.integers(1, 20), small, small, st.integers(0, 4), st.integers(0, 4))
def test_ceil_adds_windows_until_one_reaches_the_end(size, kernel, stride, before, after):
    assume(max(before, after) < kernel <= size + before + after)
    starts = [-before]
    while starts[-1] + kernel < size + after and starts[-1] + stride < size:
        starts.append(starts[-1] + stride)
    assert Slide(size, kernel, stride, 1, before, after, ceil=True).outputs == len(starts)


@given(st.tuples(*[st.integers(1, 9)] * 2), small, small, st.sampled_from([1, 2]), st.data())
def test_conv_matches_onnxruntime(size, kernel, stride, dilation, data):
    padding = data.draw(st.lists(st.integers(0, 3), min_size=4, max_size=4) | st.just("same"))
    # onnxruntime has no dilated SAME, and crops the input under a stride past the kernel.
    assume(padding != "same" or (dilation == 1 and stride <= kernel))
    layer = {"op": "conv", "filters": 4, "groups": 2, "kernel": kernel, "weights": {"type": "s4"}}
    try:
        network = build(
            [4, *size], "s6", layer | {"stride": stride, "dilation": dilation, "padding": padding}
        )
    except InputError:
        assume(False)
    x = np.random.default_rng(0).integers(-32, 32, (1, 4, *size))
    pads = {"auto_pad": "SAME_UPPER"} if padding == "same" else {"pads": padding}
    weights = network.layers[0].weights.values
    theirs = in_onnxruntime(
        "Conv", x, weights, group=2, strides=[stride] * 2, dilations=[dilation] * 2, **pads
    )
    assert refmodel.run(network, x)["layer0"].tolist() == theirs.tolist()


@given(st.tuples(*[st.integers(1, 9)] * 2), small, small, st.booleans(), st.booleans(), st.data())
def test_pooling_matches_onnxruntime(size, kernel, stride, ceil, count, data):
    ceil = ceil and onnxruntime_follows_opset_22()
    padding = data.draw(st.lists(st.integers(0, kernel - 1), min_size=4, max_size=4))
    assume(all(n + padding[axis] + padding[axis + 2] >= kernel for axis, n in enumerate(size)))
    layer = {
        "op": "pool",
        "kernel": kernel,
        "stride": stride,
        "padding": padding,
        "ceil_mode": ceil,
    }
    attributes = {
        "kernel_shape": [kernel] * 2,
        "strides": [stride] * 2,
        "pads": padding,
        "ceil_mode": ceil,
    }
    x = np.random.default_rng(0).integers(-32, 0, (1, 2, *size))
    largest = refmodel.run(build([2, *size], "s6", layer | {"mode": "max"}), x)["layer0"]
    assert largest.tolist() == in_onnxruntime("MaxPool", x, **attributes).tolist()

    x *= 14400  # every count of up to 5x5 cells divides this, so that the averages are whole
    mean = refmodel.run(
        build([2, *size], "s24", layer | {"mode": "avg", "count_padding": count}), x
    )
    theirs = in_onnxruntime("AveragePool", x, count_include_pad=count, **attributes)
    assert mean["layer0"].tolist() == np.rint(theirs).tolist()


def onnxruntime_follows_opset_22():
    """Early versions keep a window that starts past the end, and count the overhang."""
    attributes = {"strides": [1, 2], "ceil_mode": 1, "count_include_pad": 1}
    averages = (
        in_onnxruntime("AveragePool", np.ones((1, 1, 1, n + 1)), kernel_shape=[1, n], **attributes)
        for n in (1, 2)
    )
    return [each.ravel().tolist() for each in averages] == [[1], [1, 1]]


@given(orders(MAP_AXES), st.tuples(*[st.integers(1, 9)] * 3))
def test_an_order_names_each_index_once(terms, shape):
    order = Order.parse(",".join(terms), MAP_AXES, shape)
    walked = list(order.walk())
    assert sorted(index for _, index in walked) == list(np.ndindex(shape))
    for counters, index in walked:
        values = dict(zip(MAP_AXES, index, strict=True))
        assert counters == tuple(eval(term.replace("/", "//"), values) for term in terms)
        assert order.positions[index] == np.ravel_multi_index(counters, order.extents)
    assert (order.elements < 0).sum() == order.slots - prod(shape)
    assert Order.parse(str(order), MAP_AXES, shape) == order


def test_short_names_and_padded_rows():
    values = np.arange(24).reshape(2, 2, 2, 3)
    for name, axes in (("ohwi", (0, 2, 3, 1)), ("HWIO", (2, 3, 1, 0)), ("oihw", (0, 1, 2, 3))):
        order = Order.parse(name, WEIGHT_AXES, values.shape)
        assert order.elements.tolist() == values.transpose(axes).ravel().tolist()
    padded = Order.parse("depth,channel,i,j%4", WEIGHT_AXES, values.shape)
    assert padded.elements[:8].tolist() == [0, 1, 2, -1, 3, 4, 5, -1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("channel,height", "only 1 of the 6 values of width; add width"),
        ("channel,height,width,width", "width overlaps"),
        ("channel/4,height,width", "add a term such as channel%4"),
        ("channel%4,height,width", "add channel/4"),
        ("channel/2,channel%4,height,width", "overlaps"),
        ("chanel,height,width", "Did you mean 'channel'"),
        ("channel/0,height,width", "not a term"),
    ],
)
def test_bad_orders(text, words):
    with pytest.raises(InputError, match=words):
        Order.parse(text, MAP_AXES, (6, 6, 6))


@pytest.mark.parametrize(("unroll", "total"), [(None, 27), ("j", 100), ("j%2", 27)])
def test_an_adder_tree_does_not_saturate(unroll, total):
    conv = {"op": "conv", "filters": 1, "kernel": [1, 3], "accumulator": {"bits": 8}}
    conv |= {"weights": {"type": "s2", "raw": [1, 1, 1]}} | ({"unroll": unroll} if unroll else {})
    conv["loop_order"] = "i,j/2,j%2" if unroll == "j%2" else "i,j"
    network = build([1, 1, 3], "s8", conv)
    assert refmodel.run(network, [[[[100, 100, -100]]]])["layer0"].item() == total
