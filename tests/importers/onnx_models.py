"""A small ONNX model for each operator that cuts, joins, resizes or combines maps."""

import warnings

import numpy as np
import onnx
from import_helpers import Onnx, in_onnxruntime
from onnxruntime import quantization

SHAPE = (1, 4, 6, 8)
REALS = np.random.default_rng(5).normal(0, 1, (12, *SHAPE[1:])).astype(np.float32)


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


def quantised(name, form, folder):
    """A convolution ends each model, since the tool leaves some last operators in float."""

    class Data(quantization.CalibrationDataReader):
        cases = iter({"x": case[None]} for case in REALS)

        def get_next(self):
            return next(self.cases, None)

    m, y = built(name)
    dims = in_onnxruntime(m.save(folder, y), REALS[:1]).shape
    model = m.model(m.Conv(y, m.random(3, dims[1], *[1] * (len(dims) - 2))))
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
