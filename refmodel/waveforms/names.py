"""Finding a waveform's variables by the names that users give, and listing the likely ones."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

from refmodel.errors import InputError
from refmodel.waveforms.request import Shown

Variable = Any
"""One of pywellen's."""

_PART = re.compile(r"(.+?)\s*[\[(]\s*(\d{1,9})\s*(?:(?::|downto)\s*(\d{1,9})\s*)?[\])]")
_CLOCK = re.compile(r"clk|clock|(^|_)ck($|_)", re.IGNORECASE)
_VALID = re.compile(
    r"valid|vld|ready|rdy|strobe|enable|fire|(^|_)(en|ena|we|wen|wr|stb|dv|ce)($|_)", re.IGNORECASE
)
_OUTPUT = re.compile(r"out|result|(^|_)(o|m|y|q)($|_)", re.IGNORECASE)
_LISTED = 12
_COMPARED = 1 << 16  # changes at a time


class Part(NamedTuple):
    """Some bits of a variable, counted from its least significant."""

    variable: Variable
    low: int
    width: int

    @property
    def name(self) -> str:
        name = full_name(self.variable)
        if self.width == self.variable.bitwidth:
            return name
        return f"{name}[{self.low + self.width - 1}:{self.low}]"

    @property
    def shown(self) -> Shown:
        return Shown(full_name(self.variable), self.variable.bitwidth, _is_integer(self.variable))


def full_name(variable: Variable) -> str:
    """pywellen makes a scope of an array, and so calls an element `memory.[3]`."""
    return str(variable.full_name).replace(".[", "[")


def _is_integer(variable: Variable) -> bool:
    return str(variable.var_type) == "Integer"


def _leaf(variable: Variable) -> str:
    return full_name(variable).rpartition(".")[2]


def listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f", and {len(every) - _LISTED:,} more" if len(every) > _LISTED else ""
    return ", ".join(every[:_LISTED]) + more


class Variables:
    def __init__(self, variables: Iterable[Variable]) -> None:
        self._all = list(variables)
        self._names = [full_name(each) for each in self._all]

    def part(self, text: str, option: str) -> Part:
        """`name`, `name[HIGH:LOW]` or `name[BIT]`. An array's element goes before a bit."""
        name = text.strip().replace("/", ".").strip(".").replace(".[", "[")
        bits = None if self._matching(name) else _PART.fullmatch(name)
        variable = self._only(bits[1] if bits else name, option)
        width, name = variable.bitwidth, full_name(variable)
        if not variable.is_bit_vector or not width:
            raise InputError(f"{option} {name} is a real, a string or an event; name a bus of bits")
        if width == 1 and _is_integer(variable):
            raise InputError(
                f"{option} {name} is an integer that the file gives one bit, as GHDL's FST does; "
                "write a GHW or VCD file"
            )
        if not bits:
            return Part(variable, 0, width)
        high, low = int(bits[2]), int(bits[3] or bits[2])
        if not low <= high < width:
            raise InputError(
                f"{option} {text.strip()}: {name} has the bits [{width - 1}:0]; write [HIGH:LOW], "
                "and count from 0 at the least significant bit, however it is declared"
            )
        return Part(variable, low, high - low + 1)

    def bit(self, text: str, option: str) -> Part:
        part = self.part(text, option)
        if part.width != 1:
            raise InputError(
                f"{option} {part.name} has {part.width} bits; name one, as in {text.strip()}[0]"
            )
        return part

    def _matching(self, name: str) -> list[Variable]:
        """By the whole name, or else by its end. Case counts unless nothing then matches."""
        for fold in (str, str.lower):
            wanted, pairs = fold(name), list(zip(map(fold, self._names), self._all, strict=True))
            found = [variable for own, variable in pairs if own == wanted]
            found = found or [variable for own, variable in pairs if own.endswith(f".{wanted}")]
            if found:
                return found
        return []

    def _only(self, name: str, option: str) -> Variable:
        """A net has a name in each module that it passes, so equal histories count as one."""
        found = sorted(self._matching(name), key=lambda each: full_name(each).count("."))
        if not found:
            raise InputError(f"{option}: it has no signal {name!r}. {self._instead(name)}")
        if not all(_is_same(found[0], other) for other in found[1:]):
            raise InputError(
                f"{option} {name} is ambiguous; give more of its path: "
                + listed(map(full_name, found))
            )
        return found[0]

    def _instead(self, name: str) -> str:
        leaves = {_leaf(each).lower(): full_name(each) for each in reversed(self._all)}
        if near := get_close_matches(name.rpartition(".")[2].lower(), leaves):
            return f"Did you mean {' or '.join(leaves[leaf] for leaf in near)}?"
        return "Without --signal, the likely ones are listed. Icarus and VCD omit most arrays."

    # What to offer

    @cached_property
    def _nets(self) -> list[Variable]:
        """Each under its shortest path, with the likely outputs first."""
        nets: dict[str, Variable] = {}
        for each in sorted(self._all, key=lambda each: full_name(each).count(".")):
            if each.is_bit_vector and each.bitwidth and str(each.var_type) != "Parameter":
                nets.setdefault(str(each.signal_id), each)
        return sorted(nets.values(), key=lambda each: not _OUTPUT.search(_leaf(each)))

    def clocks(self) -> list[str]:
        """By name or, failing that, the bits that change most."""
        bits = [each for each in self._nets if each.bitwidth == 1]
        named = [each for each in bits if _CLOCK.search(_leaf(each))]
        if named:
            named.sort(key=lambda each: bool(_VALID.search(_leaf(each))))
            return list(map(full_name, named))
        most = max((len(each.signal) for each in bits), default=0)
        return [full_name(each) for each in bits if len(each.signal) == most]

    def valids(self) -> list[str]:
        bits, clocks = [each for each in self._nets if each.bitwidth == 1], set(self.clocks())
        named = [each for each in bits if _VALID.search(_leaf(each))]
        return [name for name in map(full_name, named or bits) if name not in clocks]

    def offer(self, width: int) -> str:
        """What a user needs in order to name a bus of this width."""
        buses = [full_name(each) for each in self._nets if each.bitwidth == width]
        lines = [f"Buses of {width} bits: {listed(buses) or 'none'}"]
        if not buses:
            wider = [each for each in self._nets if each.bitwidth > width]
            sizes = [f"{full_name(each)} ({each.bitwidth})" for each in wider]
            lines.append(f"Wider ones, for --lanes or a part: {listed(sizes) or 'none'}")
        clocks, valids = self.clocks(), self.valids()
        lines.append(f"Likely clocks: {listed(clocks) or 'none'}")
        lines.append(f"Likely valids: {listed(valids) or 'none'}")
        return "\n  ".join(["", *lines])


def _is_same(first: Variable, second: Variable) -> bool:
    if str(first.signal_id) == str(second.signal_id):
        return True
    if first.bitwidth != second.bitwidth:
        return False
    a, b = first.signal, second.signal
    pieces = (slice(at, at + _COMPARED) for at in range(0, len(a), _COMPARED))
    return len(a) == len(b) and all(a[piece] == b[piece] for piece in pieces)
