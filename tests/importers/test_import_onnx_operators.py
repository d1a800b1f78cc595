"""Operators that cut, join, resize and combine maps, in each form, against the file as it is."""

from collections import defaultdict

import numpy as np
import onnx
import pytest
from import_helpers import Onnx, command, in_onnxruntime
from onnx_models import MODELS, REALS, SHAPE, built, point, quantised, split

import refmodel
from refmodel.importers import import_model
from refmodel.stimulus.conversion import stored

U8 = np.uint8
MICROSOFT = {"domain": "com.microsoft"}


def on_reals(result):
    maps = refmodel.run(result.network, stored(REALS, result.network.inputs["input"], False))
    (name,) = result.outputs.values()
    return maps[name].astype(float), result.network.specs[name]


@pytest.mark.parametrize("name", MODELS)
def test_in_float(tmp_path, name):
    m, y = built(name)
    np.save(tmp_path / "x.npy", REALS)
    path, widths = m.save(tmp_path, y), {"weight_bits": 16, "activation_bits": 16}
    result = import_model(
        path, tmp_path / "net", calibrate=tmp_path / "x.npy", keep_softmax=True, **widths
    )
    ours, spec = on_reals(result)
    theirs = in_onnxruntime(path, REALS)
    if "softmax" in name:  # its axis becomes the channels
        ours, theirs = np.sort(ours.reshape(12, -1)), np.sort(theirs.reshape(12, -1))
    error = ours.reshape(theirs.shape) * 2.0**-spec.type.fraction - theirs
    assert abs(error).max() < 0.004 * abs(theirs).max()
    assert min(layer.snr_db for layer in result.layers) > 50


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name][0] >= 11])
def test_after_quantize_static(tmp_path, name, form):
    path = quantised(name, form, tmp_path)
    np.save(tmp_path / "x.npy", REALS)
    result = import_model(path, tmp_path / "net", cases=4, calibrate=tmp_path / "x.npy")
    assert result.cases == 8
    assert all(layer.differing == 0 for layer in result.layers if "softmax" not in layer.name)
    in_float = [layer.float_difference or 0 for layer in result.layers]
    assert max(in_float) <= 1
    graph = onnx.load(path).graph
    scale = next(t for t in graph.initializer if t.name == graph.node[-1].input[1])
    theirs = np.rint(in_onnxruntime(path, REALS, True) / onnx.numpy_helper.to_array(scale))
    ours, spec = on_reals(result)
    errors = abs(ours.reshape(theirs.shape) - spec.zero_point - theirs)
    if all(layer.float_difference is None for layer in result.layers):
        assert not errors.any()
    assert errors.max() <= 4  # the last convolution adds up differences of one step


def test_every_pair_of_a_product(tmp_path):
    """Both rules occur: that of a convolution, and thresholds where the kernel leaves it."""
    rules, x = defaultdict(int), np.indices((256, 256), U8)[None]
    for zero in (0, 100, 101):
        m = Onnx((1, 2, 256, 256), dtype=U8)
        a, b = split(m, "x", 2, axis=1)
        grid = (0.03125, U8(120))
        m.QLinearMul(a, *grid, b, *grid, 0.0371 if zero < 101 else 0.0625, U8(zero), **MICROSOFT)
        result = import_model(m.save(tmp_path), tmp_path / str(zero), cases=4)
        ours = refmodel.run(result.network, x)["mul1"]
        np.testing.assert_array_equal(ours, in_onnxruntime(tmp_path / "model.onnx", x))
        rules["thresholds" in result.network["mul1"].tensors] += 1
    assert len(rules) == 2


@pytest.mark.parametrize("dims", [(256, 1, 1), (1, 1, 256)])
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("dtype", [U8, np.int8])
def test_every_pair_of_a_sum_with_constants(tmp_path, dims, is_first, dtype):
    m, every = Onnx((1, 256, 1, 256), dtype=dtype), np.arange(256).astype(dtype)
    operands = [("x", 0.06, dtype(101)), (every.reshape(dims), 0.02, dtype(3))]
    first, second = operands[::-1] if is_first else operands
    m.QLinearAdd(*first, *second, 0.04, dtype(77), **MICROSOFT)
    x = np.broadcast_to(every.reshape(dims[::-1]), m.shape)
    result = import_model(m.save(tmp_path), tmp_path / "net", cases=4)
    ours = refmodel.run(result.network, x)["add1"]
    np.testing.assert_array_equal(ours, in_onnxruntime(tmp_path / "model.onnx", x))


@pytest.mark.parametrize(("axis", "last"), [(1, 0), (-1, 1)])
def test_argmax_of_integers(tmp_path, axis, last):
    m = Onnx(SHAPE, dtype=U8)
    m.ArgMax(m.DequantizeLinear("x", 0.1, U8(3)), axis=axis, keepdims=0, select_last_index=last)
    x = np.random.default_rng(0).integers(0, 4, (5, *SHAPE[1:])).astype(U8)
    result = import_model(m.save(tmp_path), tmp_path / "net", cases=8)
    theirs = in_onnxruntime(tmp_path / "model.onnx", x)
    assert result.exact
    np.testing.assert_array_equal(refmodel.run(result.network, x)["argmax1"][:, 0], theirs)


def test_argmax_of_floats(tmp_path):
    m = Onnx(SHAPE)
    m.Cast(m.ArgMax(point(m, filters=5), axis=1), to=onnx.TensorProto.INT32)
    np.save(tmp_path / "x.npy", REALS)
    options = {"calibrate": tmp_path / "x.npy", "weight_bits": 24, "activation_bits": 24}
    result = import_model(m.save(tmp_path), tmp_path / "net", **options)
    theirs = in_onnxruntime(tmp_path / "model.onnx", REALS)
    np.testing.assert_array_equal(on_reals(result)[0], theirs)


OFFICIAL = {
    "slice": ("slice_neg", "slice_negative_axes", "slice_end_out_of_bounds"),
    "depthtospace": ("depthtospace_example", "depthtospace_crd_mode_example"),
    "spacetodepth": ("spacetodepth", "spacetodepth_example"),
    "convtranspose": tuple(
        f"convtranspose{name}"
        for name in ("", "_1d", "_output_shape", "_pad", "_pads", "_dilations", "_autopad_same")
    ),
    "resize": (
        *(
            f"resize_{way}sample_{by}_nearest"
            for way in ("up", "down")
            for by in ("scales", "sizes")
        ),
        *(f"resize_{way}sample_scales_linear" for way in ("up", "down")),
        "resize_upsample_scales_linear_align_corners",
        "resize_upsample_sizes_nearest_ceil_half_pixel",
        "resize_upsample_sizes_nearest_floor_align_corners",
        "resize_downsample_sizes_linear_pytorch_half_pixel",
        "resize_upsample_scales_nearest_axes_3_2",
    ),
}


@pytest.mark.parametrize(
    ("module", "name"), [(module, name) for module in OFFICIAL for name in OFFICIAL[module]]
)
def test_the_official_node_cases(tmp_path, module, name):
    from onnx.backend.test.case import node

    __import__(f"{node.__name__}.{module}")
    case = next(case for case in node._NodeTestCases if case.name == f"test_{name}")
    ((x, *constants), (expected,)), model = case.data_sets[0], onnx.ModelProto()
    model.CopyFrom(case.model)
    model.opset_import[0].version = min(model.opset_import[0].version, 21)
    for port, values in zip(model.graph.input[1:], constants, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(values), port.name))
    onnx.save(model, tmp_path / "model.onnx")
    x = x.reshape(len(x), *x.shape[1:-1], *[1] * (4 - x.ndim), -1)
    np.save(tmp_path / "x.npy", x)
    options = {"calibrate": tmp_path / "x.npy", "weight_bits": 20, "activation_bits": 20}
    network = import_model(tmp_path / "model.onnx", tmp_path / "net", **options).network
    x = x.reshape(-1, *network.specs["input"].shape)
    last = network.layers[-1]
    ours = refmodel.run(network, stored(x, network.inputs["input"], False))[last.name]
    ours = ours.reshape(expected.shape) * 2.0**-last.output.type.fraction
    np.testing.assert_allclose(ours, expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("name", ["tinyyolo.dynamo", "unet.qop"])
def test_exported_models_pass_the_check_of_a_set(data, tmp_path, name):
    folder = data / "zoo" / "onnx"
    words = ("--calibrate", folder / "calib.npy", "--cases", 2, "--out", tmp_path / "net")
    assert command("import", folder / f"{name}.onnx", *words).exit_code == 0
    words = ("--net", tmp_path / "net", "--stimulus", "random", "--cases", 1)
    assert command("gen-vectors", *words, "--out", tmp_path / "set").exit_code == 0
