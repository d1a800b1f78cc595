"""Running a part of a TFLite model in LiteRT's reference kernels, or in TFLite Micro."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from math import prod

import numpy as np
from ai_edge_litert import interpreter

from refmodel.errors import InputError
from refmodel.importers.tflite.file import Excerpt
from refmodel.importers.translation import LONGEST_REASON, Runner, Tensors, in_batches_of

Runtime = Callable[[Excerpt], Runner]

_ARENA_SPARE = 1 << 20  # bytes, for TFLite Micro's own records
_TRIAL = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_bytes(sys.stdin.buffer.read(), arena_size=int(sys.argv[1])).invoke()
"""


def litert(excerpt: Excerpt) -> Runner:
    with _in_litert():
        runtime = interpreter.Interpreter(
            model_content=excerpt.content,
            experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF,
        )
        runtime.allocate_tensors()
    # Most sizes are known by now. With a wrong one, a kernel may read past the end of its input.
    _require_stated_sizes(
        excerpt, [port["shape"].tolist() for port in runtime.get_output_details()]
    )
    input_slots = [port["index"] for port in runtime.get_input_details()]
    output_slots = [port["index"] for port in runtime.get_output_details()]

    def run(inputs: Tensors) -> Tensors:
        with _in_litert():
            for x, slot in zip(excerpt.inputs, input_slots, strict=True):
                runtime.set_tensor(slot, np.ascontiguousarray(inputs[x.key], x.dtype))
            runtime.invoke()
            outputs = [runtime.get_tensor(slot) for slot in output_slots]
        _require_stated_sizes(excerpt, [y.shape for y in outputs])
        pairs = zip(excerpt.outputs, outputs, strict=True)
        return {y.key: values.reshape(y.dims) for y, values in pairs}

    return in_batches_of(excerpt.inputs[0].dims[0], run)


def _require_stated_sizes(excerpt: Excerpt, shapes: Sequence[Sequence[int]]) -> None:
    for y, shape in zip(excerpt.outputs, shapes, strict=True):
        if prod(shape) != prod(y.dims):
            raise InputError(
                f"tensor {y.key} is {list(y.dims)}, but LiteRT makes it {list(shape)}; "
                "convert the model again"
            )


@contextmanager
def _in_litert() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, AttributeError) as error:
        reason = " ".join(str(error).split())[:LONGEST_REASON]
        raise InputError(f"LiteRT cannot run it ({reason}); convert the model again") from None


def has_micro() -> bool:
    return find_spec("tflite_micro") is not None


def require_micro_runs(excerpt: Excerpt) -> None:
    """In a process of its own, since TFLite Micro prints what it lacks, and may then abort."""
    command = [sys.executable, "-P", "-c", _TRIAL, str(_arena_size(excerpt))]
    done = subprocess.run(command, input=excerpt.content, capture_output=True, check=False)
    if done.returncode:
        printed, _, trace = done.stderr.decode(errors="replace").partition("Traceback")
        reason = " ".join((printed or trace.strip().rpartition("\n")[2] or "it aborts").split())
        raise InputError(
            f"TFLite Micro cannot run it ({reason[:LONGEST_REASON]}); "
            "drop --runtime, or cut that operator off with --from or --to"
        )


def micro(excerpt: Excerpt) -> Runner:
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    runtime = Interpreter.from_bytes(excerpt.content, arena_size=_arena_size(excerpt))

    def run(inputs: Tensors) -> Tensors:
        for n, x in enumerate(excerpt.inputs):
            runtime.set_input(np.ascontiguousarray(inputs[x.key], x.dtype), n)
        runtime.invoke()
        return {y.key: runtime.get_output(n).copy() for n, y in enumerate(excerpt.outputs)}

    return in_batches_of(excerpt.inputs[0].dims[0], run)


def _arena_size(excerpt: Excerpt) -> int:
    """Room for every tensor at once, as floats, and for a scratch map of 64-bit sums."""
    sizes = [prod(tensor.dims) for tensor in excerpt.tensors]
    return 4 * sum(sizes) + 8 * max(sizes) + _ARENA_SPARE
