"""Writing a function in LLVM's language: loops, memory, and traced ops on vectors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np

from refmodel.native.tracing import DType, Op, Ops

NAME = "kernel"

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_AVX2_WORDS = 16
_ON_INTEGERS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "left_shift": "shl",
    "right_shift": "ashr",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "less": "icmp slt",
    "less_equal": "icmp sle",
    "greater": "icmp sgt",
    "greater_equal": "icmp sge",
    "equal": "icmp eq",
    "not_equal": "icmp ne",
}
_ON_FLOATS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "less": "fcmp olt",
    "less_equal": "fcmp ole",
    "greater": "fcmp ogt",
    "greater_equal": "fcmp oge",
    "equal": "fcmp oeq",
    "not_equal": "fcmp une",
}
_INTRINSICS = {"minimum": "smin", "maximum": "smax", "floor": "floor"}


def _scalar(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


class Rows(NamedTuple):
    """Pointers into a table of constants."""

    first: str
    own: str


class Function:
    """`void kernel(const int64_t *arguments)`. Values are passed around by their names."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self._lines = ["start:"]
        self._declared: dict[str, None] = {}
        self._numbers, self._arguments, self._block = count(), count(), "start"

    def text(self) -> str:
        head = f"define void @{NAME}(ptr %arguments) nounwind {{"
        return "\n".join([*self._declared, head, *self._lines, "ret void", "}", "!0 = !{}"])

    def _let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _vector(self, dtype: DType) -> str:
        return f"<{self.lanes} x {_scalar(dtype)}>"

    # Addresses and loops

    def integer(self) -> str:
        """The next argument."""
        return self.read(self.at("%arguments", (next(self._arguments), 8)), _INT64)

    def pointer(self) -> str:
        """The next argument."""
        return self._let(f"inttoptr i64 {self.integer()} to ptr")

    def index(self, operation: str, a: str | int, b: str | int) -> str:
        return self._let(f"{operation} i64 {a}, {b}")

    def at(self, pointer: str, *moves: tuple[str | int, str | int]) -> str:
        """The pointer, moved on by each count times its size in bytes."""
        for number, size in moves:
            moved = self.index("mul", number, size)
            pointer = self._let(f"getelementptr i8, ptr {pointer}, i64 {moved}")
        return pointer

    @contextmanager
    def loop(
        self, stop: str, step: int = 1, carried: list[str] | None = None, dtype: DType = _INT64
    ) -> Iterator[str]:
        """It runs at least once. The body replaces `carried`, which are vectors of `dtype`."""
        carried = carried or []
        before, label = self._block, f"loop{next(self._numbers)}"
        self._lines += [f"br label %{label}", f"{label}:"]
        self._block, top, firsts = label, len(self._lines), ["0", *carried]
        names = [f"%v{next(self._numbers)}" for _ in firsts]
        carried[:] = names[1:]
        yield names[0]
        following = self.index("add", names[0], step)
        goes_on = self.index("icmp slt", following, stop)
        types = ["i64", *(self._vector(dtype) for _ in carried)]
        self._lines[top:top] = [
            f"{name} = phi {type} [{first}, %{before}], [{later}, %{self._block}]"
            for name, type, first, later in zip(
                names, types, firsts, [following, *carried], strict=True
            )
        ]
        self._block = f"after_{label}"
        self._lines += [f"br i1 {goes_on}, label %{label}, label %{self._block}", f"{self._block}:"]

    @contextmanager
    def blocks(self, stop: str, size: int) -> Iterator[str]:
        """The starts of whole blocks. The last overlaps the one before, so none passes `stop`."""
        last = self.index("sub", stop, size)
        with self.loop(stop, size) as start:
            is_whole = self.index("icmp slt", start, last)
            yield self._let(f"select i1 {is_whole}, i64 {start}, i64 {last}")

    # Memory

    def read(self, pointer: str, dtype: DType) -> str:
        """One number, which does not change while the function runs."""
        return self._let(f"load {_scalar(dtype)}, ptr {pointer}, align 1, !invariant.load !0")

    def splat(self, value: str, dtype: DType) -> str:
        vector = self._vector(dtype)
        first = self._let(f"insertelement {vector} poison, {_scalar(dtype)} {value}, i32 0")
        mask = f"<{self.lanes} x i32> zeroinitializer"
        return self._let(f"shufflevector {vector} {first}, {vector} poison, {mask}")

    def load(self, pointer: str, dtype: DType) -> str:
        return self._let(f"load {self._vector(dtype)}, ptr {pointer}, align 1")

    def load_alternate(self, pointer: str, dtype: DType) -> str:
        """Every other element. The two loads overlap, so that none is read past the last."""
        lanes = self.lanes
        parts = (self.load(self.at(pointer, (n, dtype.itemsize)), dtype) for n in (0, lanes - 1))
        chosen = [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)]
        return self._picked(self._vector(dtype), chosen, *parts)

    def load_apart(self, pointer: str, stride: str, dtype: DType) -> str:
        vector, found = self._vector(dtype), "poison"
        for lane in range(self.lanes):
            value = self.read(self.at(pointer, (lane, stride)), dtype)
            found = self._let(
                f"insertelement {vector} {found}, {_scalar(dtype)} {value}, i32 {lane}"
            )
        return found

    def store(self, value: str, pointer: str, dtype: DType) -> None:
        self._lines.append(f"store {self._vector(dtype)} {value}, ptr {pointer}, align 1")

    # Traced ops

    def apply(self, ops: Ops, inputs: Sequence[str], rows: Rows, maps: Sequence[str] = ()) -> str:
        values: list[str] = []
        for op in ops:
            if op.name == "input":
                values.append(inputs[op.number])
            elif op.name == "map":
                values.append(maps[op.number])
            elif op.name == "literal":
                values.append(self.splat(str(op.number), op.dtype))
            elif op.operands:
                given = ops[op.operands[-1]].dtype
                values.append(self._operation(op, given, *(values[n] for n in op.operands)))
            else:
                values.append(self._constant(op, rows.first if op.name == "constant" else rows.own))
        return values[-1]

    def _constant(self, op: Op, row: str) -> str:
        held = _FLOAT64 if op.dtype.kind == "f" else _INT64
        value = self.read(self.at(row, (op.number, 8)), held)
        if op.dtype.itemsize < held.itemsize:
            how = _conversion(held, op.dtype)
            value = self._let(f"{how} {_scalar(held)} {value} to {_scalar(op.dtype)}")
        return self.splat(value, op.dtype)

    def _operation(self, op: Op, given: DType, *values: str) -> str:
        vector, truth = self._vector(given), f"<{self.lanes} x i1>"
        match op.name, values:
            case "cast", (value,):
                how = _conversion(given, op.dtype)
                return self._let(f"{how} {vector} {value} to {self._vector(op.dtype)}")
            case "where", (condition, yes, no):
                return self._let(f"select {truth} {condition}, {vector} {yes}, {vector} {no}")
            case "pair_products", (a, b):
                return self._pair_products(a, b)
            case "add_q15_products", (total, a, b):
                return self._add_q15_products(total, a, b)
            case "floor_divide", (a, b):
                quotient = self._let(f"sdiv {vector} {a}, {b}")
                product = self._let(f"mul {vector} {quotient}, {b}")
                is_too_high = self._let(f"icmp sgt {vector} {product}, {a}")
                less_one = self._let(f"sext {truth} {is_too_high} to {vector}")
                return self._let(f"add {vector} {quotient}, {less_one}")
        if op.name in _INTRINSICS:
            name = f"{_INTRINSICS[op.name]}.v{self.lanes}{given.kind}{8 * given.itemsize}"
            return self._call(name, vector, *values)
        table = _ON_FLOATS if given.kind == "f" else _ON_INTEGERS
        return self._let(f"{table[op.name]} {vector} {', '.join(values)}")

    def _pair_products(self, a: str, b: str) -> str:
        """LLVM knows this pattern, and has one instruction for it on x86."""
        whole, halves, wide = (
            f"<{self.lanes * count} x {type}>"
            for count, type in ((1, "i32"), (2, "i16"), (2, "i32"))
        )
        a, b = (self._let(f"bitcast {whole} {each} to {halves}") for each in (a, b))
        a, b = (self._let(f"sext {halves} {each} to {wide}") for each in (a, b))
        products = self._let(f"mul {wide} {a}, {b}")
        even, odd = (self._picked(wide, range(n, 2 * self.lanes, 2), products) for n in (0, 1))
        return self._let(f"add {whole} {even}, {odd}")

    def _add_q15_products(self, total: str, a: str, b: str) -> str:
        """-1 times -1 wraps. The negative of a product never does, so that is subtracted."""
        vector, size = f"<{self.lanes} x i16>", _AVX2_WORDS
        parts = []
        for first in range(0, self.lanes, size):
            pieces = (self._picked(vector, range(first, first + size), each) for each in (a, b))
            parts.append(self._call("x86.avx2.pmul.hr.sw", f"<{size} x i16>", *pieces))
        while len(parts) > 1:
            pairs = zip(parts[0::2], parts[1::2], strict=True)
            parts = [self._picked(f"<{size} x i16>", range(2 * size), *pair) for pair in pairs]
            size *= 2
        negative = self._let(f"sub {vector} zeroinitializer, {parts[0]}")
        return self._call(f"ssub.sat.v{self.lanes}i16", vector, total, negative)

    def _picked(self, vector: str, lanes: Sequence[int], first: str, second: str = "poison") -> str:
        """These lanes of two vectors that lie end to end."""
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {n}' for n in lanes)}>"
        return self._let(f"shufflevector {vector} {first}, {vector} {second}, {mask}")

    def _call(self, intrinsic: str, vector: str, *values: str) -> str:
        head = f"{vector} @llvm.{intrinsic}"
        self._declared[f"declare {head}({', '.join(vector for _ in values)})"] = None
        return self._let(f"call {head}({', '.join(f'{vector} {value}' for value in values)})")


def _conversion(source: DType, target: DType) -> str:
    is_signed = source.kind == "i"
    if source.kind == "f" and target.kind != "f":
        return "fptosi" if target.kind == "i" else "fptoui"
    if source.kind != "f" and target.kind == "f":
        return "sitofp" if is_signed else "uitofp"
    if _scalar(source) == _scalar(target):
        return "bitcast"
    is_narrower = target.kind == "b" or target.itemsize < source.itemsize
    if source.kind == "f":
        return "fptrunc" if is_narrower else "fpext"
    if is_narrower:
        return "trunc"
    return "sext" if is_signed else "zext"
