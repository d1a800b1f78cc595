"""The C source as it is being written: its statements, its constants and its working memory."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from refmodel.errors import InputError
from refmodel.fixed import Array, Range

WIDE = 65
"""The width that stands for all above 64 bits. Such integers are structs of 32-bit limbs."""

_LINE = 100
_UNROLLED = 5  # a kernel's usual widths; -O2 leaves such loops to cost more than their bodies


class NotInCError(InputError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the C model has no {what}; export other layers with --layer")


def width_of(values: Range) -> int:
    """32, 64 or WIDE: what C computes these values in."""
    return next((bits for bits in (32, 64) if values.signed_bits <= bits), WIDE)


def plain(text: str) -> str:
    """Text that can neither end a comment nor continue it on the next line."""
    return re.sub(r"[^A-Za-z0-9 _.,:+()\[\]-]", "_", text)


def literal(value: int) -> str:
    return "INT64_MIN" if value == -1 << 63 else str(value)


class Names:
    """Gives out identifiers, or the ends of them, that differ by more than case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __call__(self, wish: str) -> str:
        name = stem = "_".join(re.findall(r"[A-Za-z0-9]+", wish)) or "unnamed"
        count = 1
        while name.lower() in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name.lower())
        return name


class Memory(NamedTuple):
    """An array of integers."""

    code: str
    range: Range


class Program:
    def __init__(self, prefix: str) -> None:
        self.prefix, self.lines = prefix, list[str]()
        self.members: dict[str, tuple[str, int]] = {}
        """The type and the size of each array in the working memory."""
        self.scope = ""
        """The layer that is being written."""
        self.wide_bits = 0
        """What the widest integer needs, if any is past 64 bits."""
        self._roms: list[tuple[str, str, Array]] = []
        self._rom_names, self._locals, self._depth = Names(), Names(), 0

    # Types

    def make_room(self, bits: int) -> None:
        self.wide_bits = max(self.wide_bits, bits, WIDE)

    @property
    def limbs(self) -> int:
        return -(-self.wide_bits // 32)

    def type(self, width: int) -> str:
        return f"{self.prefix}_wide" if width == WIDE else f"int{width}_t"

    def stored_type(self, values: Range, least: int = 8) -> str:
        """The smallest type of at least so many bits. C computes with each as a signed one."""
        for bits in (8, 16):
            if bits >= least and values.signed_bits <= bits:
                return f"int{bits}_t"
            if bits >= least and values.low >= 0 and values.high >> bits == 0:
                return f"uint{bits}_t"
        if width_of(values) == WIDE:
            self.make_room(values.signed_bits)
        return self.type(width_of(values))

    def status(self, name: str) -> str:
        return f"{self.prefix.upper()}_{name}"

    # Statements

    def line(self, text: str, remark: str = "") -> None:
        comment = f"  /* {plain(remark)} */" if remark else ""
        self.lines.append("  " * self._depth + text + comment)

    def comment(self, text: str) -> None:
        self.line(f"/* {plain(text)} */")

    def local(self, wish: str) -> str:
        return self._locals(wish)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def function(self, head: str, remark: str = "") -> Iterator[None]:
        self._locals = Names()
        self.lines.append("")
        if remark:
            self.comment(remark)
        with self.block(head):
            yield

    @contextmanager
    def loop(self, wish: str, count: int) -> Iterator[str]:
        """Gives the counter, which is "0" where one pass needs no loop."""
        if count == 1:
            yield "0"
            return
        name = self.local(wish)
        with self.block(f"for (int {name} = 0; {name} < {count}; {name}++)"):
            yield name

    def unrolled(self, wish: str, count: int) -> Iterator[str]:
        """The counter of a loop, or each of its values if they are few."""
        if count <= _UNROLLED:
            yield from map(str, range(count))
            return
        with self.loop(wish, count) as name:
            yield name

    # Arrays

    def member(self, name: str, values: Range, size: int) -> Memory:
        self.members[name] = (self.stored_type(values), size)
        return Memory(f"work->{name}", values)

    def scratch(self, role: str, values: Range, size: int, least: int = 8) -> Memory:
        """An array that lasts for one node. All nodes share it."""
        type = self.stored_type(values, least)
        name = f"{role}_{'wide' if width_of(values) == WIDE else type.removesuffix('_t')}"
        self.members[name] = (type, max(size, self.members.get(name, (type, 0))[1]))
        return Memory(f"work->{name}", values)

    def rom(self, wish: str, values: Array, least: int = 8) -> Memory:
        name = f"{self.prefix}_rom_{self._rom_names(f'{self.scope}_{wish}')}"
        held = Range.of(values)
        self._roms.append((name, self.stored_type(held, least), values))
        return Memory(name, held)

    def roms(self) -> Iterator[str]:
        """Their definitions. These wait for the end, when the number of limbs is known."""
        for name, type, values in self._roms:
            numbers = values.ravel().tolist()
            words = list(map(self._limbs if type == self.type(WIDE) else literal, numbers))
            count = max(_LINE // (max(map(len, words)) + 2) - 1, 1)
            rows = (", ".join(words[at : at + count]) for at in range(0, len(words), count))
            body = textwrap.indent(",\n".join(rows), "  ")
            yield f"static const {type} {name}[{len(words)}] = {{\n{body}\n}};"

    def _limbs(self, value: int) -> str:
        limbs = (f"{value >> 32 * n & 0xFFFFFFFF:#x}" for n in range(self.limbs))
        return "{{" + ", ".join(limbs) + "}}"


def address(*terms: tuple[str, int], offset: int = 0) -> str:
    """The sum of some counters, each times its stride."""
    words = []
    for counter, stride in terms:
        if counter != "0" and stride:
            factor = f"({counter})" if " " in counter else counter
            words.append(counter if stride == 1 else f"{factor} * {stride}")
    if offset or not words:
        words.append(str(offset))
    return " + ".join(words).replace("+ -", "- ")


def row_major(counters: tuple[str, ...], shape: tuple[int, ...]) -> str:
    """An axis of size one is broadcast."""
    terms, stride = [], 1
    for counter, size in zip(reversed(counters), reversed(shape), strict=True):
        terms.append((counter, stride if size > 1 else 0))
        stride *= size
    return address(*reversed(terms))
