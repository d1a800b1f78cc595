"""Changes that leave a model's file readable, but make no sense or an unusual one."""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from refmodel.importers.onnx import KNOWN_OPERATORS
from refmodel.importers.tflite.operators import HANDLERS

INTEGERS = (0, 1, -1, 2, 3, -2, 4, 5, -5, 9, 64, 30_000, 2**31 - 1, -(2**31))
REALS = (0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, 30_000.0, np.inf, np.nan)
WORDS = ("", "SAME_UPPER", "SAME_LOWER", "VALID", "edge", "wrap", "linear", "CRD", "NHWC", "other")
DTYPES = (np.float32, np.float64, np.float16, np.int8, np.uint8, np.int32, np.int64, bool)
ATTRIBUTES = {
    **dict.fromkeys(("axis", "group", "ceil_mode", "transB", "keepdims", "signed", "narrow"), 1),
    **dict.fromkeys(("axes", "pads", "strides", "dilations", "output_shape", "perm"), (1, 1)),
    **dict.fromkeys(("auto_pad", "mode", "data_layout", "rounding_mode"), ""),
    **dict.fromkeys(("alpha", "beta", "epsilon", "out_scale", "out_bias"), 1.0),
}
TFLITE_TYPES = ("FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL", "STRING")


def changed_list(rng, values, choices):
    values, at = list(values), rng.randrange(len(values) + 1)
    way = rng.choice(["replace", "replace", "replace", "drop", "add", "empty"])
    if way == "empty":
        return []
    new = [] if way == "drop" else [rng.choice(choices)]
    return values[:at] + new + values[at + (way != "add") :]


def changed_value(rng, value):
    if rng.random() < 0.1:  # of another kind
        value = rng.choice([1, 1.0, "", [1, 1]])
    if isinstance(value, list | tuple):
        return changed_list(rng, value, INTEGERS) or [1]
    return rng.choice({int: INTEGERS, float: REALS}.get(type(value), WORDS))


def changed_elements(rng, values):
    values = values.copy()
    choices = REALS if values.dtype.kind == "f" else INTEGERS
    with np.errstate(all="ignore"):
        new = np.array(rng.choice(choices)).astype(values.dtype)
    values.flat[rng.randrange(values.size) if values.size and rng.random() < 0.7 else ...] = new
    return values


def changed_array(rng, values):
    way = rng.choice(["elements", "elements", "shape", "dtype"])
    if way == "elements":
        return changed_elements(rng, values)
    if way == "shape":
        return np.resize(values, changed_list(rng, values.shape, range(5)))
    with np.errstate(all="ignore"):
        return values.astype(rng.choice(DTYPES))


def mutate_onnx(rng, model):
    """Makes one change, and says what it was."""
    graph = model.graph
    node = rng.choice(graph.node)
    tensors = [name for each in graph.node for name in (*each.input, *each.output)]
    way = rng.choice([*["attribute", "constant"] * 4, "inputs", "inputs", "operator", "ports"])
    if way == "attribute":
        known = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        pool = known if known and rng.random() < 0.7 else ATTRIBUTES
        name, value = rng.choice(list(pool.items()))
        kept = [each for each in node.attribute if each.name != name]
        value = None if rng.random() < 0.1 else changed_value(rng, value)
        if value is not None:
            kept.append(helper.make_attribute(name, value))
        del node.attribute[:]
        node.attribute.extend(kept)
        return f"{node.op_type}'s {name} is {value!r}"
    if way == "constant" and graph.initializer:
        tensor = rng.choice(graph.initializer)
        values = changed_array(rng, numpy_helper.to_array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        readers = [each.op_type for each in graph.node if tensor.name in each.input]
        return f"{tensor.name} of {readers} is {values.dtype} {values.shape} {values.flat[:8]}"
    if way == "inputs":
        names = node.input if rng.random() < 0.8 else node.output
        names[:] = changed_list(rng, names, ["", "other", *tensors])
        return f"{node.op_type} turns {node.input} into {node.output}"
    if way == "operator":
        before, node.op_type = node.op_type, rng.choice(sorted(KNOWN_OPERATORS))
        return f"{before} is {node.op_type}"
    return _mutate_onnx_ports(rng, model, tensors)


def _mutate_onnx_ports(rng, model, tensors):
    declared = model.graph.input[0].type.tensor_type
    way = rng.choice(["shape", "shape", "type", "output", "opset"])
    if way == "shape":
        dims = changed_list(rng, [dim.dim_value for dim in declared.shape.dim], INTEGERS)
        del declared.shape.dim[:]
        declared.shape.dim.extend(onnx.TensorShapeProto.Dimension(dim_value=n) for n in dims)
        return f"the input is {dims}"
    if way == "type":
        declared.elem_type = rng.randrange(24)
        return f"the input's type is {declared.elem_type}"
    if way == "output":
        model.graph.output.append(onnx.ValueInfoProto(name=rng.choice(tensors)))
        return f"{model.graph.output[-1].name} is an output"
    model.opset_import[0].version = rng.randrange(5, 30)
    return f"the opset is {model.opset_import[0].version}"


def mutate_tflite(rng, m):
    """Likewise, for a `Tflite` that is not saved yet."""
    op, number = rng.choice(m.operators), rng.randrange(len(m.tensors))
    tensor = m.tensors[number]
    way = rng.choice([*["option", "data", "shape", "grid", "operands"] * 2, "type", "operator"])
    if way == "option" and op.builtinOptions:
        name, value = rng.choice(list(vars(op.builtinOptions).items()))
        is_byte = name in ("padding", "mode", "weightsFormat") or name.endswith(
            ("Function", "Type")
        )
        choices = {float: REALS, bool: (False, True)}.get(type(value), INTEGERS)
        setattr(op.builtinOptions, name, rng.randrange(7) if is_byte else rng.choice(choices))
        return f"{name} is {getattr(op.builtinOptions, name)}"
    if way == "data" and (constants := [each for each in m.tensors if each.buffer]):
        tensor = rng.choice(constants)
        buffer = m.buffers[tensor.buffer]
        is_int32 = tensor.type == schema.TensorType.INT32 and not len(buffer.data) % 4
        values = changed_elements(rng, buffer.data.view(np.int32 if is_int32 else np.int8))
        buffer.data = values.view(np.uint8)
        return f"tensor {m.tensors.index(tensor)} holds {values[:8]}"
    if way == "grid" and (grid := tensor.quantization):
        grid.scale = np.float32(changed_list(rng, grid.scale, REALS))
        if rng.random() < 0.5:
            grid.scale, grid.zeroPoint = (
                np.float32([0.05]),
                changed_list(rng, grid.zeroPoint, INTEGERS),
            )
        return f"tensor {number} has the scales {grid.scale} and zero points {grid.zeroPoint}"
    if way == "operands":
        side = rng.choice(["inputs", "inputs", "outputs"])
        setattr(op, side, changed_list(rng, getattr(op, side), range(-1, len(m.tensors))))
        return f"an operator turns {op.inputs} into {op.outputs}"
    if way == "type":
        tensor.type = getattr(schema.TensorType, name := rng.choice(TFLITE_TYPES))
        return f"tensor {number} is {name}"
    if way == "operator":
        code = getattr(schema.BuiltinOperator, name := rng.choice(sorted(HANDLERS)))
        m.codes[op.opcodeIndex] = schema.OperatorCodeT(min(code, 127), builtinCode=code)
        return f"operator {op.opcodeIndex} is {name}"
    tensor.shape = changed_list(rng, tensor.shape, INTEGERS)
    return f"tensor {number} is {tensor.shape}"
