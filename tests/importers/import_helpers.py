"""Small ONNX and TFLite models for the tests, and their runtimes, driven without the importer."""

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema
from click.testing import CliRunner
from onnx import helper, numpy_helper

from refmodel.cli import refmodel as cli
from refmodel.export.onnx import session


def command(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


def extremes_and_noise(shape, cases, dtype=np.int8):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rng = np.random.default_rng(7)
    x = rng.integers(low, high + 1, (cases, *shape))
    x[0], x[1] = low, high
    x[2 : cases // 4] = rng.choice([low, high], x[2 : cases // 4].shape)
    return x.astype(dtype)


class Onnx:
    """`m.Relu(m.Conv("x", m.random(4, 3, 3, 3)))` adds two nodes. Arrays become constants."""

    def __init__(self, shape=("n", 3, 8, 8), opset=17, dtype=np.float32):
        self.shape, self.opset, self.dtype = shape, opset, np.dtype(dtype)
        self.nodes, self.constants, self.rng = [], [], np.random.default_rng(1)
        self.inputs = {"x": shape}

    def random(self, *shape):
        return self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)

    def conv(self, x, filters, channels, kernel=3, **attributes):
        weights = self.random(filters, channels, kernel, kernel)
        return self.Conv(x, weights, self.random(filters), **attributes)

    def dense(self, x, units, elements):
        return self.Gemm(x, self.random(units, elements), self.random(units), transB=1)

    def batch_norm(self, x, channels):
        gain, offset, mean, spread = (self.random(channels) for _ in range(4))
        return self.BatchNormalization(x, gain, offset, mean, abs(spread) + 0.5, epsilon=0.01)

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
            name = f"{op.lower()}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
            return name

        return add

    def _constant(self, values):
        values = np.float32(values) if isinstance(values, float) else values
        self.constants.append(numpy_helper.from_array(np.array(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info(x, element, dims) for x, dims in self.inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs or self.nodes[-1].output],
            self.constants,
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def save(self, folder, *outputs):
        onnx.save(self.model(*outputs), folder / "model.onnx")
        return folder / "model.onnx"


def in_onnxruntime(path, x, optimise=False):
    """The first output, a case at a time."""
    runtime = session(str(path), optimise)
    name = runtime.get_inputs()[0].name
    return np.concatenate([runtime.run(None, {name: case[None]})[0] for case in x])


class Tflite:
    """Tensors go by number. Each operator's method returns its output."""

    def __init__(self, shape, scale=0.05, zero=-7, type="INT8", bias_type=None):
        """Grids are given as for int8, and are moved to uint8 or int16 with the maps' `type`."""
        self.tensors, self.operators, self.codes, self.buffers = [], [], [], [schema.BufferT()]
        self.rng, self.type = np.random.default_rng(2), "INT8" if type == "FLOAT32" else type
        self.bias_type = bias_type or ("INT64" if type == "INT16" else "INT32")
        self.inputs = [self.tensor(shape, *self.moved((scale, zero)), type)]

    def moved(self, grid):
        scale, zero = grid
        if self.type == "INT16":
            return scale / 256, 0
        return scale, zero + 128 * (self.type == "UINT8")

    def like(self, x, grid):
        return self.tensor(self.tensors[x].shape, *self.moved(grid))

    def tensor(self, shape, scale=None, zero=0, type=None, data=None, axis=0):
        type = type or self.type
        made = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, type))
        if scale is not None:
            scales = np.float32(scale).ravel()
            made.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero] * len(scales), quantizedDimension=axis
            )
        if data is not None:
            made.buffer = len(self.buffers)
            raw = np.asarray(data, type.lower()).tobytes()
            self.buffers.append(schema.BufferT(data=np.frombuffer(raw, np.uint8)))
        self.tensors.append(made)
        return len(self.tensors) - 1

    def integers(self, values):
        return self.tensor(np.shape(values), type="INT32", data=values)

    def grid(self, x):
        found = self.tensors[x].quantization
        return found.scale[0], found.zeroPoint[0]

    def op(self, name, inputs, output, options=None, **values):
        code = getattr(schema.BuiltinOperator, name)
        made = schema.OperatorT(opcodeIndex=len(self.codes), inputs=inputs, outputs=[output])
        if options:
            made.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            made.builtinOptions = getattr(schema, f"{options}OptionsT")(**values)
        self.codes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        self.operators.append(made)
        return output

    def _operands(self, x, shape, axis, scales=None, bias=None, bias_axis=0):
        filters = shape[axis]
        if scales is None:
            scales = self.rng.uniform(0.5, 1.5, filters) / 60 / np.sqrt(np.prod(shape) / filters)
        values = self.rng.integers(-127, 128, shape) * (bias is None)
        bias = self.rng.integers(-3000, 3000, filters) if bias is None else bias
        if self.type == "UINT8":
            scales = np.ravel(scales)[0]
            weights = self.tensor(shape, scales, 127, data=values + 127)
        else:
            weights = self.tensor(shape, scales, 0, "INT8", values, axis)
        if not self.bias_type.startswith("INT"):
            return [x, weights, -1]
        steps = self.grid(x)[0] * np.float32(scales)
        return [x, weights, self.tensor([filters], steps, 0, self.bias_type, bias, bias_axis)]

    def _window(self, x, channels, grid, kernel, stride, padding, dilation=(1, 1)):
        spans = (np.array(kernel) - 1) * dilation + 1 if padding == "VALID" else 1
        size = (self.tensors[x].shape[1:3] - np.array(spans)) // stride + 1
        options = {"strideH": stride[0], "strideW": stride[1]}
        options["padding"] = getattr(schema.Padding, padding)
        return self.tensor([1, *size.tolist(), channels], *grid), options

    def conv(self, x, filters, kernel=(3, 3), stride=(1, 1), padding="SAME", dilation=(1, 1),
             activation="NONE", depthwise=False, groups=1, grid=(0.06, 5), **operands):  # fmt: skip
        """With `bias` given, the weights are zero, so that the sums are the bias."""
        channels = self.tensors[x].shape[3]
        y, options = self._window(x, filters, self.moved(grid), kernel, stride, padding, dilation)
        options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        options |= _fused(activation)
        if depthwise:
            inputs = self._operands(x, (1, *kernel, filters), 3, **operands)
            options["depthMultiplier"] = filters // channels
            return self.op("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", **options)
        inputs = self._operands(x, (filters, *kernel, channels // groups), 0, **operands)
        return self.op("CONV_2D", inputs, y, "Conv2D", **options)

    def dense(self, x, units, activation="NONE", grid=(0.07, -3), **operands):
        inputs = self._operands(x, (units, int(np.prod(self.tensors[x].shape))), 0, **operands)
        y = self.tensor([1, units], *self.moved(grid))
        return self.op("FULLY_CONNECTED", inputs, y, "FullyConnected", **_fused(activation))

    def pool(self, mode, x, kernel, stride, padding="VALID", activation="NONE"):
        channels = self.tensors[x].shape[3]
        y, options = self._window(x, channels, self.grid(x), kernel, stride, padding)
        options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]} | _fused(activation)
        return self.op(f"{mode}_POOL_2D", [x], y, "Pool2D", **options)

    def add(self, a, b, activation="NONE", grid=(0.09, 11)):
        return self.op("ADD", [a, b], self.like(a, grid), "Add", **_fused(activation))

    def mean(self, x, grid, keep=False, axes=(1, 2)):
        shape = [1 if n in axes else size for n, size in enumerate(self.tensors[x].shape)]
        y = self.tensor(shape if keep else [1, int(np.prod(shape))], *self.moved(grid))
        return self.op("MEAN", [x, self.integers(axes)], y, "Reducer", keepDims=keep)

    def pad(self, x, rows, columns, channels=(0, 0)):
        sides = np.array([(0, 0), rows, columns, channels])
        y = self.tensor((self.tensors[x].shape + sides.sum(axis=1)).tolist(), *self.grid(x))
        return self.op("PAD", [x, self.integers(sides)], y)

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, self.integers(shape)], self.tensor(shape, *self.grid(x)))

    def save(self, folder, *outputs):
        outputs = list(outputs) or self.operators[-1].outputs
        graph = schema.SubGraphT(self.tensors, self.inputs, outputs, self.operators)
        builder = flatbuffers.Builder()
        model = schema.ModelT(3, self.codes, [graph], buffers=self.buffers)
        builder.Finish(model.Pack(builder), b"TFL3")
        (folder / "model.tflite").write_bytes(builder.Output())
        return folder / "model.tflite"


def _fused(name):
    return {"fusedActivationFunction": getattr(schema.ActivationFunctionType, name)}


def in_litert(path, x):
    """Each operator's name and output, with maps as [cases, channel, height, width] both ways."""
    runtime = interpreter.Interpreter(
        str(path),
        experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    runtime.allocate_tensors()
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    names = {
        number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()
    }
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    operators, port = model.subgraphs[0].operators, runtime.get_input_details()[0]
    found = []
    for case in x:
        runtime.set_tensor(port["index"], case.transpose(1, 2, 0).reshape(port["shape"]))
        runtime.invoke()
        found.append([runtime.get_tensor(op.outputs[0]) for op in operators])
    outputs = [np.concatenate(each) for each in zip(*found, strict=True)]
    maps = [
        y.transpose(0, 3, 1, 2) if y.ndim == 4 else y.reshape(len(y), -1, 1, 1) for y in outputs
    ]
    return [(names[codes[op.opcodeIndex]], y) for op, y in zip(operators, maps, strict=True)]


def in_micro(path, x):
    """The output of a model in TFLite Micro, with maps as `in_litert` has them."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    runtime, found = Interpreter.from_file(str(path), arena_size=1 << 22), []
    for case in x:
        shape = runtime.get_input_details(0)["shape"]
        runtime.set_input(np.ascontiguousarray(case.transpose(1, 2, 0).reshape(shape)), 0)
        runtime.invoke()
        found.append(runtime.get_output(0).copy())
    y = np.concatenate(found)
    return y.transpose(0, 3, 1, 2) if y.ndim == 4 else y.reshape(len(y), -1, 1, 1)
