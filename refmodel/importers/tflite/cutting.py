"""Choosing the part of a TFLite model that becomes the network."""

from refmodel.errors import InputError
from refmodel.importers.flow import Flow, leading_to
from refmodel.importers.options import Options
from refmodel.importers.tflite.file import RESHAPES, Operator, Tensor, TfliteFile

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


def chosen_part(file: TfliteFile, options: Options, notes: list[str]) -> Flow[Operator]:
    """From --from to --to, or else the whole, less the conversions at its ends and a softmax."""
    named = [file.find("--to", name) for name in options.ends]
    trailing = _CONVERSIONS if options.keep_softmax else (*_CONVERSIONS, "SOFTMAX")
    ends = [_before(file, y, trailing, bool(named), notes).key for y in named or file.outputs]
    starts = [_before_dequantising(file, file.find("--from", name)).key for name in options.starts]
    inputs, ends = [tensor.key for tensor in file.inputs], list(dict.fromkeys(ends))
    operators = leading_to(file.operators, [*ends, *starts])
    made = [key for op in operators for key in op.writes]
    if len(set(made).difference(inputs)) < len(made):
        raise InputError("two of its operators write one tensor, so it is damaged; copy it again")
    if not inputs or not ends:
        raise InputError("it has no input or no output, so it is damaged; copy it again")
    flow = Flow(operators, inputs, ends, file.shown).cut(starts, ends)
    exact = [key for key in starts if not _is_float(file.tensors[key])]
    inputs = [key if key in exact else _after_leading(flow, key, notes) for key in flow.inputs]
    return Flow(leading_to(flow.steps, ends, inputs), inputs, ends, file.shown)


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f"


def _before_dequantising(file: TfliteFile, tensor: Tensor) -> Tensor:
    for op in file.operators:
        if op.output is tensor and op.op == "DEQUANTIZE":
            return op.input(0)
    return tensor


def _before(
    file: TfliteFile, tensor: Tensor, trailing: tuple[str, ...], is_named: bool, notes: list[str]
) -> Tensor:
    """A conversion to integers that the user has named stays."""
    passed, cut, end = list[Operator](), list[Operator](), tensor
    keeps_conversion = is_named and not _is_float(tensor)
    for op in reversed(file.operators):
        if op.output is tensor:
            if op.op not in (*trailing, *RESHAPES) or not op.optional(0):
                break
            tensor = op.input(0)
            if op.op in RESHAPES:
                continue
            passed.insert(0, op)
            keeps_conversion = keeps_conversion and op.op != "SOFTMAX"
            if not _is_float(tensor) and not keeps_conversion:
                cut, end = list(passed), tensor
                keeps_conversion = is_named
    notes += [f"Left off the trailing {op.label}." for op in cut]
    return end


def _after_leading(flow: Flow[Operator], key: str, notes: list[str]) -> str:
    start, passed = key, list[Operator]()
    while flow.readers[key] and not flow.is_shared(key):
        op = flow.readers[key][0]
        if op.op not in _CONVERSIONS or op in passed:
            break
        key, passed = op.output.key, [*passed, op]
        if not _is_float(op.output):
            notes += [f"Left off the leading {op.label}; the input is its output."]
            start = key
    return start
