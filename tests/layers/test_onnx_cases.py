"""ONNX's own test cases for ConvInteger and pooling."""

import warnings

import numpy as np
import pytest
from onnx import helper
from strategies import build

import refmodel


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
