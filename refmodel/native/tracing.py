"""Recording what a function does to its arrays, element by element."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from refmodel.fixed import Array, Range

DType = np.dtype[Any]

_BOOL, _INT32, _INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_LOGIC = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_ON_SIGNED = {"add", "subtract", "multiply", "minimum", "maximum"} | _LOGIC | _COMPARISONS
_BY_CONSTANT = {"left_shift", "right_shift", "floor_divide"}
_KNOWN = {
    "b": _LOGIC,
    "i": _ON_SIGNED | _BY_CONSTANT,
    "f": {"add", "subtract", "multiply", "divide", "floor"} | _COMPARISONS,
}
"""The ufuncs that can be compiled, by the kind of type that they work in."""


class NotTraceableError(Exception):
    """The function does something that only numpy can."""


class Op(NamedTuple):
    name: str
    """A ufunc's, or `cast`, `where`, a function of this file, or one of the sources below."""
    dtype: DType
    operands: tuple[int, ...] = ()
    """The numbers of earlier ops."""
    number: int = 0
    """Which `input` or `map`, the column of a `constant` or `channel_constant`, or a `literal`."""


Ops = tuple[Op, ...]
"""The last one is the result."""


class Constants:
    """Constant arrays are handed to the code when it runs, so that like layers share the code."""

    def __init__(self, channels: int) -> None:
        self._channels = channels
        self._columns: list[Array] = []
        self.maps: list[Array] = []
        """Those that differ within a channel."""

    def add(self, values: Array) -> Op:
        is_per_channel = values.shape in ((self._channels, 1), (self._channels, 1, 1))
        if values.size != 1 and not is_per_channel:
            self.maps.append(values)
            return Op("map", values.dtype, (), len(self.maps) - 1)
        flat = values.ravel()
        words = flat.astype(np.float64).view(_INT64) if flat.dtype.kind == "f" else flat
        self._columns.append(np.broadcast_to(words.astype(_INT64), self._channels))
        name = "constant" if values.size == 1 else "channel_constant"
        return Op(name, values.dtype, (), len(self._columns) - 1)

    def table(self) -> Array:
        """[channel, column]. A float is there as the bits of a float64."""
        return np.stack(self._columns or [np.zeros(self._channels, _INT64)], axis=1)


def trace(function: Callable[..., Any], dtypes: Sequence[DType], constants: Constants) -> Ops:
    tape = _Tape(constants)
    inputs = [tape.record(Op("input", dtype, (), n)) for n, dtype in enumerate(dtypes)]
    result = function(*inputs)
    last = tape.value(result, result.dtype)
    return (*tape.ops, Op("cast", last.dtype, (last.number,)))


def pair_products(a: Any, b: Any) -> Any:
    """Each int32 holds two int16. The low halves' product, plus the high halves'."""
    return a.tape.record(Op("pair_products", _INT32, (a.number, b.number)))


def add_q15_products(total: Any, a: Any, b: Any) -> Any:
    """total + ((a * b + 2**14) >> 15), saturated. All are int16. It needs `has_q15()`."""
    return a.tape.record(Op("add_q15_products", a.dtype, (total.number, a.number, b.number)))


class _Tape:
    def __init__(self, constants: Constants) -> None:
        self.ops: list[Op] = []
        self._constants = constants

    def record(self, op: Op) -> "Traced":
        _require_register(op.dtype)
        self.ops.append(op)
        return Traced(self, len(self.ops) - 1, op.dtype)

    def value(self, given: Any, dtype: DType) -> "Traced":
        """A traced value, an array or a Python number, as this type."""
        if isinstance(given, Traced):
            return given.astype(dtype)
        _require_register(dtype)
        if type(given) is int and dtype.kind == "i":
            if not np.iinfo(dtype).min <= given <= np.iinfo(dtype).max:
                raise NotTraceableError(f"{given} is outside {dtype}")
            return self.record(Op("literal", dtype, (), given))
        values = np.asarray(given).astype(dtype)
        if dtype == _INT64 and Range.of(values).signed_bits <= 32:
            values = values.astype(_INT32)  # a product of two widened int32 is one instruction
        return self.record(self._constants.add(values)).astype(dtype)


class Traced(NDArrayOperatorsMixin):
    """Stands for an array. What it cannot record exactly as numpy does it, it refuses."""

    def __init__(self, tape: _Tape, number: int, dtype: DType) -> None:
        self.tape, self.number, self.dtype = tape, number, dtype

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        if np.dtype(dtype) == self.dtype:
            return self
        if np.dtype(dtype) == _BOOL:
            self._refuse()
        return self.tape.record(Op("cast", np.dtype(dtype), (self.number,)))

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, wanted = ufunc.__name__, options.pop("dtype", None)
        options.pop("casting", None)
        if method != "__call__" or options:
            self._refuse()
        given = [type(x) if type(x) in (int, float) else x.dtype for x in inputs]
        *taken, result = ufunc.resolve_dtypes(
            (*given, None), signature=(*(None for _ in inputs), wanted), casting="unsafe"
        )
        if len(set(taken)) > 1 or name not in _KNOWN.get(taken[0].kind, ()):
            raise NotTraceableError(f"{name} of {taken}")
        if name in _BY_CONSTANT and not _is_defined(name, inputs[1], result):
            raise NotTraceableError(f"{name} by a value for which machine code differs")
        operands = tuple(self.tape.value(x, taken[0]).number for x in inputs)
        return self.tape.record(Op(name, result, operands))

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is not np.where or len(arguments) != 3:
            self._refuse()
        condition, *choices = arguments
        dtype = np.result_type(*(x if type(x) in (int, float) else x.dtype for x in choices))
        values = [self.tape.value(condition, _BOOL), *(self.tape.value(x, dtype) for x in choices)]
        return self.tape.record(Op("where", dtype, tuple(value.number for value in values)))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotTraceableError("it looks at more than one element at a time")

    __array__ = __bool__ = __len__ = __getitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # numpy's own questions
            raise AttributeError(name)
        self._refuse()


def _require_register(dtype: DType) -> None:
    if dtype.kind not in "biuf" or not dtype.isnative:
        raise NotTraceableError(f"no register holds {dtype}")


def _is_defined(name: str, by: Any, dtype: DType) -> bool:
    if isinstance(by, Traced):
        return False
    allowed = Range(0, 8 * dtype.itemsize - 1)
    if name == "floor_divide":
        allowed = Range(1, np.iinfo(dtype).max)
    return allowed.covers(Range.of(np.asarray(by)))
