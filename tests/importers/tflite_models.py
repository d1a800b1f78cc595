"""A small TFLite model for each operator, with varied options."""

import numpy as np

SHAPE = (1, 6, 9, 8)


def moved(m, name, x, shape, *settings, options=None, **values):
    inputs = [x, *map(m.integers, settings)]
    return m.op(name, inputs, m.tensor(shape, *m.grid(x)), options, **values)


def strided(m, shape, *settings, **masks):
    return moved(m, "STRIDED_SLICE", 0, shape, *settings, options="StridedSlice", **masks)


def several(m, name, inputs, shapes, options, **values):
    outputs = [m.tensor(shape, *m.grid(0)) for shape in shapes]
    m.op(name, inputs, outputs[0], options, **values)
    m.operators[-1].outputs = outputs
    return outputs


def concat(m, inputs, axis, grid=None):
    shape = list(m.tensors[inputs[0]].shape)
    shape[axis] = sum(m.tensors[x].shape[axis] for x in inputs)
    y = m.tensor(shape, *(m.moved(grid) if grid else m.grid(inputs[0])))
    return m.op("CONCATENATION", inputs, y, "Concatenation", axis=axis)


def split(m):
    parts = several(m, "SPLIT", [m.integers(2), 0], [(1, 6, 3, 8)] * 3, "Split", numSplits=3)
    concat(m, parts[::-1], -1)


def split_v(m):
    inputs, shapes = [0, m.integers([3, -1]), m.integers(-1)], [(1, 6, 9, 3), (1, 6, 9, 5)]
    concat(m, several(m, "SPLIT_V", inputs, shapes, "SplitV", numSplits=2)[::-1], 3)


def unpack_and_pack(m):
    rows = several(m, "UNPACK", [0], [(1, 9, 8)] * 6, "Unpack", num=6, axis=1)
    m.op("PACK", rows[:3], m.tensor((1, 9, 3, 8), *m.grid(0)), "Pack", valuesCount=3, axis=2)


def shuffle(m):
    groups = m.reshape(0, 1, 6, 9, 2, 4)
    swapped = moved(m, "TRANSPOSE", groups, (1, 6, 9, 4, 2), [0, 1, 2, 4, 3])
    m.conv(m.reshape(swapped, *SHAPE), 3)


def heads(m):
    """As a detector has them: boxes of two scales in one list, and then a part of each box."""
    coarse = m.pool("MAX", 0, (3, 3), (3, 3))
    boxes = concat(m, [m.reshape(0, 1, 108, 4), m.reshape(coarse, 1, 12, 4)], 1)
    moved(m, "SLICE", m.reshape(boxes, 1, 2, 60, 4), (1, 2, 60, 2), [0, 0, 0, 1], [1, -1, -1, 2])


def resize(name, size, **flags):
    options = name.title().replace("_", "")
    return lambda m: moved(m, name, 0, (1, *size, 8), size, options=options, **flags)


def transposed(kernel, stride, padding, size, **options):
    def build(m):
        x, weights, bias = m._operands(0, (5, *kernel, 8), 0)
        y = m.tensor((1, *size, 5), *m.moved((0.04, 5)))
        inputs = [m.integers([1, *size, 5]), weights, x, bias]
        keys = {"strideH": stride[0], "strideW": stride[1], "padding": int(padding == "VALID")}
        m.op("TRANSPOSE_CONV", inputs, y, "TransposeConv", **keys, **options)

    return build


def constant(m, shape, scale=0.013):
    info = np.iinfo(m.type.lower())
    return m.tensor(shape, *m.moved((scale, 9)), data=m.rng.integers(info.min, info.max, shape))


def binary(name, other, swapped=False, **options):
    def build(m):
        inputs = [other(m), 0] if swapped else [0, other(m)]
        m.op(name, inputs, m.like(0, (0.0713, -4)), name.title(), **options)

    return build


def squeezed(m):
    return m.pool("MAX", 0, (2, 2), (9, 9))


def prelu(shape):
    def build(m):
        slopes = m.tensor(shape, 0.007, 0, "INT8", m.rng.integers(-128, 128, shape))
        slopes = slopes if m.type == "INT16" else constant(m, shape, 0.007)
        m.op("PRELU", [0, slopes], m.like(0, (0.043, -20)))

    return build


def softmax(beta):
    def build(m):
        y = m.tensor(SHAPE, 2.0**-15) if m.type == "INT16" else m.like(0, (1 / 256, -128))
        m.op("SOFTMAX", [0], y, "Softmax", beta=beta)

    return build


def argmax(m, axis):
    y = m.tensor(np.delete(SHAPE, axis).tolist(), type="INT32")
    m.op("ARG_MAX", [0, m.integers([axis])], y, "ArgMax", outputType=2)


def reduced(name, axes, grid=(0.031, 6)):
    def build(m):
        shape = [1 if n in axes else size for n, size in enumerate(SHAPE)]
        y = m.tensor(shape, *m.moved(grid))
        m.op(name, [0, m.integers(axes)], y, "Reducer", keepDims=True)

    return build


def padded(name, *value, **options):
    def build(m):
        sides = m.integers([(0, 0), (2, 1), (0, 3), (1, 1)])
        values = [m.tensor([1], *m.grid(0), data=each) for each in value]
        m.op(name, [0, sides, *values], m.tensor((1, 9, 12, 10), *m.grid(0)), **options)

    return build


NEAREST, BILINEAR = "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"
MODELS = {
    "concat rows": lambda m: concat(m, [0, m.conv(0, 8, grid=(0.05, -7)), 0], 1),
    "concat two scales": lambda m: concat(m, [0, m.conv(0, 3)], 3, (0.075, 11)),
    "split": split,
    "split_v": split_v,
    "unpack, pack": unpack_and_pack,
    "shuffle": shuffle,
    "heads": heads,
    "strides": lambda m: strided(m, (1, 3, 3, 4), [0, 1, -2, 0], [1, 9, 0, 8], [1, 2, -3, 2]),
    "masks": lambda m: strided(
        m, (1, 6, 4, 8), [0, 3, 5, 3], [0, 0, 0, 0], [1, -1, 1, 1], beginMask=11, endMask=15
    ),
    "shrink": lambda m: m.reshape(
        strided(m, (1, 9, 8), [0, -2], [1, 0], [1, 1], shrinkAxisMask=2), 1, 1, 9, 8
    ),
    "ellipsis": lambda m: strided(m, (1, 6, 9, 3), [0, 2], [0, 5], [1, 1], ellipsisMask=1),
    "reverse": lambda m: moved(m, "REVERSE_V2", 0, SHAPE, [2]),
    "transpose": lambda m: m.conv(moved(m, "TRANSPOSE", 0, (1, 8, 6, 9), [0, 3, 1, 2]), 3),
    "depth to space": lambda m: moved(
        m, "DEPTH_TO_SPACE", 0, (1, 12, 18, 2), options="DepthToSpace", blockSize=2
    ),
    "space to depth": lambda m: moved(
        m, "SPACE_TO_DEPTH", 0, (1, 2, 3, 72), options="SpaceToDepth", blockSize=3
    ),
    "pad channels": padded("PAD"),
    "pad with a value": padded("PADV2", 77),
    "reflect": padded("MIRROR_PAD", options="MirrorPad", mode=0),
    "symmetric": padded("MIRROR_PAD", options="MirrorPad", mode=1),
    "nearest": resize(NEAREST, (14, 7)),
    "nearest, corners": resize(NEAREST, (11, 5), alignCorners=True),
    "nearest, centres": resize(NEAREST, (13, 6), halfPixelCenters=True),
    "bilinear": resize(BILINEAR, (14, 7)),
    "bilinear, corners": resize(BILINEAR, (31, 25), alignCorners=True),
    "bilinear, centres": resize(BILINEAR, (18, 30), halfPixelCenters=True),
    "transposed, SAME": transposed((3, 4), (2, 2), "SAME", (12, 18)),
    "transposed, odd": transposed((3, 2), (2, 3), "SAME", (11, 27), fusedActivationFunction=1),
    "transposed, VALID": transposed((2, 3), (2, 2), "VALID", (13, 19)),
    "add a map's channels": binary("ADD", squeezed, swapped=True),
    "add a constant": binary("ADD", lambda m: constant(m, [8]), fusedActivationFunction=1),
    "subtract maps": binary("SUB", lambda m: m.conv(0, 8)),
    "subtract a constant": binary("SUB", lambda m: constant(m, [6, 1, 8])),
    "subtract from a constant": binary("SUB", lambda m: constant(m, [9, 1]), swapped=True),
    "multiply maps": binary("MUL", lambda m: m.conv(0, 1), fusedActivationFunction=3),
    "multiply by channels": binary("MUL", squeezed),
    "multiply by a constant": binary("MUL", lambda m: constant(m, [1, 6, 9, 8]), swapped=True),
    "leaky": lambda m: m.op("LEAKY_RELU", [0], m.like(0, (0.033, -9)), "LeakyRelu", alpha=-0.37),
    "prelu": prelu([1, 1, 8]),
    "prelu by place": prelu([6, 9, 8]),
    "softmax": softmax(1.0),
    "softmax, beta": softmax(0.23),
    "argmax": lambda m: argmax(m, 3),
    "argmax of rows": lambda m: argmax(m, 1),
    "mean of channels": reduced("MEAN", [3]),
    "mean of rows": reduced("MEAN", [1]),
    "sum": reduced("SUM", [1, 2], (0.9, 0)),
    "largest channel": reduced("REDUCE_MAX", [3], (0.05, -7)),
}
