"""Small QONNX models, as Brevitas and FINN write them."""

import numpy as np
from import_helpers import Onnx
from onnx import helper

QONNX = "qonnx.custom_op.general"
SHAPE = (1, 3, 8, 8)


class Brevitas(Onnx):
    """Its scales are powers of two unless given, so that float32 sums are exact."""

    def __init__(self, shape=SHAPE, opset=13, version=1):
        super().__init__(shape, opset)
        self.version = version

    def quant(self, x, bits, scale=0.25, zero=0.0, signed=1, narrow=0, rounding="ROUND"):
        settings = {"signed": signed, "narrow": narrow, "rounding_mode": rounding}
        return self.Quant(x, scale, zero, float(bits), domain=QONNX, **settings)

    def weights(self, bits, *shape, scale=None, **settings):
        scale = 2.0 ** -(bits + 1) if scale is None else scale
        return self.quant(self.random(*shape), bits, scale, **settings)

    def model(self, *outputs):
        model = super().model(*outputs)
        model.opset_import.append(helper.make_opsetid(QONNX, self.version))
        return model


def zero_points(m):
    x = m.quant("x", 4, zero=6.0, signed=0)
    scales = np.float32([0.125, 0.25, 0.0625, 0.125]).reshape(4, 1, 1, 1)
    weights = m.weights(3, 4, 3, 3, 3, scale=scales, zero=3.0, signed=0)
    return m.quant(m.Conv(x, weights, m.random(4), pads=[1, 0, 1, 2]), 3, 0.25, 2.0, 0, 1)


def pool_before_a_falling_batch_norm(m):
    x = m.Conv(m.quant("x", 4), m.weights(2, 6, 3, 3, 3))
    x = m.MaxPool(m.Relu(m.batch_norm(x, 6)), kernel_shape=[2, 2], strides=[2, 2])
    return m.quant(m.batch_norm(x, 6), 5, 0.0625)


def residual(m):
    x = m.quant("x", 4)
    y = m.quant(m.Conv(x, m.weights(4, 3, 3, 3, 3), pads=[1] * 4), 4, 0.375)
    z = m.Conv(m.Add(x, x), m.weights(4, 3, 1, 1, 1), group=3)
    return m.quant(m.LeakyRelu(m.Sub(m.Add(x, y), z), alpha=0.3), 4)


def binary(m):
    x = m.Pad(m.BipolarQuant("x", 0.5, domain=QONNX), np.array([0, 0, 1, 1, 0, 0, 1, 1]))
    x = m.Conv(x, m.BipolarQuant(m.random(4, 3, 3, 3), 0.25, domain=QONNX))
    x = m.MaxPool(m.BipolarQuant(m.batch_norm(x, 4), 1.0, domain=QONNX), kernel_shape=[2, 2])
    weights = m.Transpose(m.BipolarQuant(m.random(9, 196), 1.0, domain=QONNX))
    x = m.MatMul(m.Flatten(m.Transpose(x, perm=[0, 2, 3, 1])), weights)
    return m.BipolarQuant(x, 0.25, domain=QONNX)


def integer_bias(m):
    bias = m.quant(m.random(5), 16, 0.25 * 2.0**-5)
    return m.quant(m.Gemm(m.Flatten(m.quant("x", 4)), m.weights(4, 5, 192), bias, transB=1), 6)


def averages(m):
    x = m.AveragePool(m.quant("x", 6), kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=1)
    x = m.GlobalAveragePool(m.MaxPool(m.quant(x, 6), kernel_shape=[2, 2]))
    return m.quant(m.Conv(x, m.weights(8, 6, 3, 1, 1)), 8, 2.0**-6)


def truncation(m):
    x = m.Mul(m.AveragePool(m.quant("x", 4), kernel_shape=[2, 2], strides=[2, 2]), 4.0)
    return m.Trunc(x, 0.25, 0.0, 6.0, 4.0, domain=QONNX, rounding_mode="FLOOR")


def clamped_truncation(m):
    m.version = 2
    x = m.Mul(m.AveragePool(m.quant("x", 5, 0.125), kernel_shape=[2, 2]), 4.0)
    return m.Trunc(x, 0.125, 0.0, 7.0, 0.25, 4.0, domain=QONNX, rounding_mode="ROUND", narrow=1)


def shuffled_branches(m):
    x = m.quant("x", 4)
    y = m.quant(m.Conv(x, m.weights(3, 5, 3, 1, 1)), 3, 0.5, signed=0)
    x = m.Reshape(m.batch_norm(m.Concat(x, y, axis=1), 8), np.array([1, 2, 4, 8, 8]))
    x = m.Reshape(m.Transpose(x, perm=[0, 2, 1, 3, 4]), np.array([1, 8, 8, 8]))
    x = m.quant(m.Slice(x, *np.array([[1], [7], [1]])), 4)
    x = m.ConvTranspose(x, m.weights(4, 6, 2, 3, 3), strides=[2, 2], group=2)
    return m.quant(m.Resize(x, "", np.float32([1, 1, 2, 1])), 4)


def streamlined(m):
    weights = np.float32(m.rng.integers(-3, 4, (4, 3, 3, 3)))
    rows = np.sort(m.random(4, 7) * 20)
    settings = {"out_dtype": "INT3", "out_scale": 0.25, "out_bias": -1.0}
    return m.MultiThreshold(m.Conv(m.quant("x", 4), weights), rows, domain=QONNX, **settings)


STRUCTURES = [
    (zero_points, 0.25, ["conv1"]),
    (pool_before_a_falling_batch_norm, 0.0625, ["conv1", "negate1", "pool1", "quant1"]),
    (residual, 0.25, ["conv1", "add1", "conv2", "add2", "add3"]),
    (binary, 0.25, ["conv1", "pool1", "fc1"]),
    (integer_bias, 0.25, ["fc1"]),
    (averages, 2.0**-6, None),
    (truncation, 0.25, ["pool1"]),
    (clamped_truncation, 0.25, ["pool1"]),
    (shuffled_branches, 0.25, None),
    (streamlined, 0.25, ["conv1"]),
]
"""Each with the scale of its last quantiser, and the layers that it becomes."""
