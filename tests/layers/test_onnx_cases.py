"""ONNX's own test cases for the operators that layers stand for."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from strategies import build

import refmodel
from refmodel.layers.tensors import Origin
from refmodel.network import Network
from refmodel.order import MAP_AXES


@pytest.fixture(scope="module")
def official():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        return collect_testcases(None)


def in_scope(cases, op):
    """Two-dimensional, with one output, and for pooling without dilation or SAME_LOWER."""
    for case in cases:
        node, (inputs, outputs) = case.model.graph.node[0], case.data_sets[0]
        if (
            node.op_type == op
            and len(case.model.graph.node) == len(outputs) == 1
            and inputs[0].ndim == 4
        ):
            given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            if "dilations" not in given and given.get("auto_pad") != b"SAME_LOWER":
                padding = "same" if given.get("auto_pad") == b"SAME_UPPER" else given.get("pads", 0)
                yield (
                    case.name,
                    inputs,
                    outputs[0],
                    given,
                    {"padding": padding, "stride": given.get("strides", 1)},
                )


def test_conv_integer(official):
    cases = list(in_scope(official, "ConvInteger"))
    assert len(cases) >= 2
    for name, (x, w, *zero), y, _, window in cases:
        weights = {
            "type": "u8",
            "raw": w.tolist(),
            "zero_point": zero[1].tolist() if zero[1:] else 0,
        }
        conv = {"op": "conv", "filters": len(w), "kernel": w.shape[2:], "weights": weights}
        network = build(x.shape[1:], "u8", conv | window, zero_point=int(zero[0]))
        assert refmodel.run(network, x)["layer0"].tolist() == y.tolist(), name


@pytest.mark.parametrize(("op", "mode"), [("MaxPool", "max"), ("AveragePool", "avg")])
def test_pooling(official, op, mode):
    cases = list(in_scope(official, op))
    assert len(cases) >= 9
    for name, (x,), y, given, window in cases:
        pool = {"op": "pool", "mode": mode, "kernel": given["kernel_shape"], **window}
        pool |= {
            "ceil_mode": bool(given.get("ceil_mode")),
            "count_padding": bool(given.get("count_include_pad")),
        }
        steps = np.rint(x.astype(float) * 2**50).astype(np.int64)
        found = refmodel.run(build(x.shape[1:], "s64f50", pool), steps)["layer0"] / 2**50
        assert found.shape == y.shape, name
        # The averages are floats, some of them published to only four decimal places.
        assert np.abs(found - y).max() <= (2.0**-50 if mode == "max" else 1e-4), name


def node_cases(cases, op):
    """Of one node, whose first input is floats with at most three axes longer than 1."""
    for case in cases:
        node, (inputs, outputs) = case.model.graph.node[0], case.data_sets[0]
        if node.op_type == op and len(case.model.graph.node) == 1 and inputs[0].dtype == "f4":
            given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            if outputs[0].size and np.squeeze(inputs[0]).ndim <= 3:
                yield (
                    case.name,
                    dict(zip(filter(None, node.input), inputs, strict=True)),
                    outputs[0],
                    given,
                )


def as_map(x):
    return x.reshape((1, 1, 1, *x.shape)[-3:]) if x.ndim < 4 else x[0]


def assert_near(name, table, x, y, tolerance=2**-18):
    """The cases are floats, which are held here to 20 fraction bits."""
    steps = np.rint(as_map(x).astype(float) * 2**20).astype(np.int64)
    network = build(steps.shape, "s32f20", table)
    found = refmodel.run(network, steps[None])["layer0"][0]
    assert found.shape == as_map(y).shape, name
    found = found / 2.0 ** network.layers[0].output.type.fraction
    assert abs(found - as_map(y)).max() <= tolerance, name


def test_slice(official):
    cases = list(node_cases(official, "Slice"))
    assert len(cases) >= 7
    for name, inputs, y, _ in cases:
        starts, ends = inputs["starts"].tolist(), inputs["ends"].tolist()
        axes, steps = inputs.get("axes", range(len(starts))), inputs.get("steps", [1] * len(starts))
        spans = {
            MAP_AXES[n]: [*span[:2], int(span[2])]
            for n, *span in zip(axes, starts, ends, steps, strict=True)
        }
        assert_near(name, {"op": "slice"} | spans, inputs["x"], y)


def test_transpose_and_depth_to_space(official):
    cases = [*node_cases(official, "Transpose"), *node_cases(official, "DepthToSpace")]
    assert len(cases) >= 9
    for name, inputs, y, given in cases:
        (x,) = inputs.values()
        table = {"op": "reshape", "permute": given.get("perm", [2, 1, 0])}
        if block := given.get("blocksize"):
            is_crd, sides = given.get("mode") == b"CRD", x.shape[2:]
            view = [y.shape[1], block, block] if is_crd else [block, block, y.shape[1]]
            table |= {"view": [*view, *sides], "shape": y.shape[1:]}
            table["permute"] = [0, 3, 1, 4, 2] if is_crd else [2, 3, 0, 4, 1]
        assert_near(name, table, x, y)


def test_concat(official):
    cases = list(node_cases(official, "Concat"))
    assert len(cases) >= 12
    for name, inputs, y, given in cases:
        maps = dict(
            zip(
                ("input", "input2"),
                (as_map(x).astype(int)[None] for x in inputs.values()),
                strict=True,
            )
        )
        document = {key: {"shape": x.shape[1:], "type": "s8"} for key, x in maps.items()}
        axis = MAP_AXES[given["axis"] % y.ndim - y.ndim]
        document["layer"] = [{"name": "y", "op": "concat", "axis": axis, "inputs": list(maps)}]
        found = refmodel.run(Network.build(document, Origin(Path())), maps)["y"]
        assert found[0].tolist() == as_map(y).tolist(), name


@pytest.mark.parametrize(("op", "ours"), [("Add", "add"), ("Sub", "subtract"), ("Mul", "multiply")])
def test_broadcasting(official, op, ours):
    cases = list(node_cases(official, op))
    assert len(cases) >= 2
    for name, inputs, y, _ in cases:
        x, other = inputs.values()
        constant = {
            "type": "s32f20",
            "shape": as_map(other).shape,
            "values": other.ravel().tolist(),
        }
        assert_near(name, {"op": ours, "constant": constant}, x, y)


def test_resize(official):
    modes = {b"round_prefer_ceil": "half_up", b"floor": "floor", b"ceil": "ceil"}
    others = {"antialias", "axes", "keep_aspect_ratio_policy", "extrapolation_value"}
    tried = 0
    for name, inputs, y, given in node_cases(official, "Resize"):
        coordinates = given.get("coordinate_transformation_mode", b"half_pixel").decode()
        if given["mode"] == b"cubic" or others & given.keys() or "crop" in coordinates:
            continue
        if name == "test_resize_downsample_scales_linear_align_corners":
            continue  # it aligns with a corner between two outputs; onnxruntime fails it too
        table = {"op": "resize", "coordinates": coordinates}
        table |= (
            {"scale": inputs["scales"][2:].tolist()}
            if "scales" in inputs
            else {"size": y.shape[2:]}
        )
        table["position_rounding"] = modes.get(given.get("nearest_mode"), "half_down")
        if given["mode"] == b"linear":
            table |= {"mode": "bilinear", "position_bits": 22}
        assert_near(name, table, inputs["X"], y)
        tried += 1
    assert tried >= 12


def test_conv_transpose(official):
    tried = 0
    for name, inputs, y, given in node_cases(official, "ConvTranspose"):
        (x, w), groups = inputs.values(), given.get("group", 1)
        if x.ndim != 4 or len(x) > 1 or ("output_shape" in given and "output_padding" not in given):
            continue
        weights = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2).astype(int)
        table = {"op": "transposed_conv", "filters": y.shape[1], "kernel": w.shape[2:]}
        table |= {"groups": groups, "weights": {"type": "s8", "raw": weights.ravel().tolist()}}
        table |= {"stride": given.get("strides", 1), "dilation": given.get("dilations", 1)}
        table["padding"] = "same" if "auto_pad" in given else given.get("pads", 0)
        assert_near(name, table | {"output_padding": given.get("output_padding", 0)}, x, y, 0)
        tried += 1
    assert tried >= 7


def test_softmax(official):
    cases = [case for case in node_cases(official, "Softmax") if "large" not in case[0]]
    assert len(cases) >= 6
    for name, inputs, y, given in cases:
        x, y = (np.moveaxis(each, given.get("axis", -1), 0) for each in (inputs["x"], y))
        x, y = (each.reshape(len(each), 1, -1) for each in (x, y))
        assert_near(name, {"op": "softmax", "output": {"type": "u16f16"}}, x, y, 2**-9)
