"""Operators that cut, join, resize and combine maps, in each form, against the file as it is."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from import_helpers import Onnx, command, in_onnxruntime
from onnxruntime import quantization

import refmodel
from refmodel.importers import import_model
from refmodel.stimulus.conversion import stored

SHAPE = (1, 4, 6, 8)
REALS = np.random.default_rng(5).normal(0, 1, (12, *SHAPE[1:])).astype(np.float32)
U8 = np.uint8
MICROSOFT = {"domain": "com.microsoft"}


def ints(*values):
    return np.array(values)


def split(m, x, parts, *inputs, **attributes):
    m.Split(x, *inputs, **attributes)
    m.nodes[-1].output.extend(f"{m.nodes[-1].name}.{n}" for n in range(1, parts))
    return list(m.nodes[-1].output)


def point(m, x="x", filters=4, channels=4):
    return m.conv(x, filters, channels, 1)


def shuffle(m):
    """With the sizes worked out from the shape, as PyTorch's older exporter has it."""
    y = point(m, filters=6)
    half = m.Div(m.Gather(m.Shape(y), ints(1)), ints(2))
    first, second = m.Slice(y, ints(0), half, ints(1)), m.Slice(y, half, ints(99), ints(1))
    y = m.Reshape(m.Concat(first, point(m, second, 3, 3), axis=1), ints(1, 2, 3, 6, 8))
    return m.conv(m.Reshape(m.Transpose(y, perm=[0, 2, 1, 3, 4]), ints(1, 6, 6, 8)), 6, 1, group=6)


def resize(scales=(), sizes=(), **attributes):
    def build(m):
        given = ["", ints(1, 4, *sizes)] if sizes else [np.float32([1, 1, *scales])]
        return m.Resize(point(m), "", *given, **attributes)

    return build


def transposed(channels=3, kernel=(3, 3), group=1, **attributes):
    def build(m):
        weights, bias = m.random(4, channels, *kernel), m.random(channels * group)
        return m.ConvTranspose(point(m), weights, bias, group=group, **attributes)

    return build


def positive(m, x):
    return m.Add(m.Sigmoid(x), 0.5)


def box_corners(m):
    """QOperator leaves a Sub in float, so the first one is read both rounded and not."""
    near, far = m.Sub(m.random(6, 8), point(m)), point(m)
    return m.Concat(m.Add(near, far), m.Sub(far, near), axis=1)


COORDINATES = "coordinate_transformation_mode"
MODELS = {
    "concat": (13, lambda m: m.Concat("x", m.Relu(point(m)), m.Mul(point(m), 3.0), axis=-3)),
    "concat rows": (11, lambda m: m.Concat(point(m), "x", axis=2)),
    "slice": (13, lambda m: m.Slice(point(m), ints(-1, 1), ints(-99, 99), ints(3, 1), ints(-3, 2))),
    "old slice": (9, lambda m: m.Slice(point(m), starts=[0, 1, 2], ends=[1, -1, 5])),
    "split": (13, lambda m: m.Concat(*split(m, point(m), 3, ints(1, 2, 1), axis=1)[:0:-1], axis=1)),
    "uneven split": (18, lambda m: point(m, split(m, point(m), 3, axis=-1, num_outputs=3)[2])),
    "old split": (11, lambda m: m.Mul(*split(m, point(m), 2, axis=2, split=[3, 3]))),
    "gather": (13, lambda m: m.Gather(point(m), np.array(-2), axis=2)),
    "shuffle": (17, shuffle),
    "depth to space": (13, lambda m: point(m, m.DepthToSpace(point(m, "x", 8), blocksize=2), 3, 2)),
    "pixel shuffle": (13, lambda m: m.DepthToSpace(point(m, "x", 8), blocksize=2, mode="CRD")),
    "space to depth": (13, lambda m: point(m, m.SpaceToDepth("x", blocksize=2), 4, 16)),
    "nearest": (13, resize((2, 3), nearest_mode="floor", **{COORDINATES: "asymmetric"})),
    "nearest by odd scales": (19, resize((1.7, 0.6))),
    "nearest to a size": (13, resize(sizes=(9, 5), nearest_mode="round_prefer_ceil")),
    "upsample": (9, lambda m: m.Upsample(point(m), np.float32([1, 1, 2, 1.5]))),
    "old resize": (10, lambda m: m.Resize(point(m), np.float32([1, 1, 0.7, 0.4]))),
    "bilinear": (13, resize((2, 2.5), mode="linear")),
    "corners": (13, resize(sizes=(11, 5), mode="linear", **{COORDINATES: "align_corners"})),
    "transposed": (13, transposed(kernel=(2, 2), strides=[2, 2])),
    "transposed groups": (
        13,
        transposed(2, group=2, strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2]),
    ),
    "transposed same": (11, transposed(strides=[2, 2], auto_pad="SAME_UPPER")),
    "transposed shape": (13, transposed(strides=[2, 2], dilations=[1, 2], output_shape=[12, 16])),
    "excite": (13, lambda m: m.Mul(m.Sigmoid(point(m, m.GlobalAveragePool(point(m)))), point(m))),
    "spatial gate": (13, lambda m: m.Mul(point(m), m.Sigmoid(point(m, filters=1)))),
    "add a channel's mean": (13, lambda m: m.Add(m.GlobalAveragePool(point(m)), point(m))),
    "subtract": (13, lambda m: m.Sub(point(m), point(m, filters=1))),
    "box corners": (13, box_corners),
    "divide": (13, lambda m: m.Div(point(m), positive(m, point(m)))),
    "add a grid": (13, lambda m: m.Add(point(m), m.random(6, 8))),
    "add to a grid": (13, lambda m: m.Add(m.random(6, 8), point(m))),
    "add to a bias": (13, lambda m: m.Add(m.random(4, 1, 1), point(m))),
    "subtract from a grid": (13, lambda m: m.Sub(m.random(6, 1), point(m))),
    "multiply by a grid": (13, lambda m: m.Mul(m.random(4, 1, 8), point(m))),
    "divide by constants": (13, lambda m: m.Div(point(m), abs(m.random(8)) + 0.5)),
    "batch norm": (13, lambda m: point(m, m.Relu(m.batch_norm(m.Concat("x", "x", axis=2), 4)))),
    "averaged batch norm": (
        13,
        lambda m: point(m, m.GlobalAveragePool(m.Relu(m.batch_norm(point(m), 4)))),
    ),
    "leaky": (13, lambda m: m.Clip(m.LeakyRelu(point(m), alpha=0.2), -0.2, 1.0)),
    "prelu": (13, lambda m: m.PRelu(point(m), m.random(4, 1, 1))),
    "reflect": (
        13,
        lambda m: m.conv(m.Pad("x", ints(0, 0, 1, 2, 0, 0, 2, 1), mode="reflect"), 3, 4),
    ),
    "softmax": (13, lambda m: m.Softmax(point(m), axis=1)),
    "softmax of rows": (13, lambda m: point(m, m.Softmax(point(m)))),
    "old softmax": (11, lambda m: m.Softmax(m.Mul(point(m), 2.0), axis=2)),
}


def built(name):
    opset, build = MODELS[name]
    m = Onnx(SHAPE, opset)
    return m, build(m)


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


def quantised(m, y, folder, form):
    class Data(quantization.CalibrationDataReader):
        cases = iter({"x": case[None]} for case in REALS)

        def get_next(self):
            return next(self.cases, None)

    model = m.model(y)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float.onnx")
    with warnings.catch_warnings(action="ignore"):
        quantization.quantize_static(
            folder / "float.onnx",
            folder / "model.onnx",
            Data(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
        )
    return folder / "model.onnx"


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name][0] >= 11])
def test_after_quantize_static(tmp_path, name, form):
    """A convolution ends each model, since the tool leaves some last operators in float."""
    m, y = built(name)
    dims = in_onnxruntime(m.save(tmp_path, y), REALS[:1]).shape
    y = m.Conv(y, m.random(3, dims[1], *[1] * (len(dims) - 2)))
    path = quantised(m, y, tmp_path, form)
    result = import_model(path, tmp_path / "net", cases=8)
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
