"""The arrays of a source file, by name."""

import re
import time
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import prod
from pathlib import Path

from refmodel.errors import InputError, unknown_name
from refmodel.fixed import Array
from refmodel.memory.source.code import Code, Span
from refmodel.memory.source.declarations import Declarations
from refmodel.memory.source.grids import HOLE, Builder, Grid
from refmodel.memory.source.literals import Kind, Kinds, Literal, converted, literal, plain_reals
from refmodel.memory.source.statements import Assignment, assignments

_HLS4ML_SHAPE = re.compile(r"//Numpy array shape \[(\d{1,9}(?:, \d{1,9})*)\]")
_NAMES_SHOWN = 40
_TICK_NS = 20_000_000  # two writes this close together may leave a file with the same times
_FILES_KEPT = 4  # a network is built several times in a run, and its layers often share a file


@dataclass(frozen=True, eq=False)
class SourceArray:
    code: Code
    name: str
    grid: Grid
    element: Kind
    kinds: Kinds

    @cached_property
    def plain_reals(self) -> Array | None:
        """All the values, if they are real numbers that need no closer look."""
        return plain_reals(self.grid.texts, self.element)

    @cached_property
    def literals(self) -> dict[str, Literal]:
        """By the text of an element. A hole has none."""
        found = {}
        for text in dict.fromkeys(self.grid.texts):
            if text == HOLE:
                continue
            try:
                found[text] = converted(literal(text, self.code.language, self.kinds), self.element)
            except InputError as error:
                first = self.grid.span(self.grid.texts.index(text))
                raise self.code.error(first, str(error)) from None
        return found

    @cached_property
    def holds_reals(self) -> bool | None:
        """None for whole numbers of a C++ type that the file does not define."""
        if self.plain_reals is not None:
            return True
        literals = self.literals.values()
        plain = [each.value for each in literals if each.is_real is None]
        if any(each.is_real for each in literals) or any(isinstance(n, float) for n in plain):
            return True
        return None if self.code.language == "c" and any(plain) else False


class Source:
    def __init__(self, code: Code) -> None:
        self._code, self._declarations = code, Declarations(code)
        self._builder = Builder(code, self._declarations)
        self._assignments = assignments(code, self._declarations)
        self._arrays: dict[str, SourceArray] = {}

    @classmethod
    def of(cls, path: Path, language: str) -> "Source":
        status = path.stat()
        version = [status.st_ino, status.st_ctime_ns, status.st_size]
        if abs(time.time_ns() - status.st_ctime_ns) < _TICK_NS:
            version.append(hash(path.read_bytes()))
        return _kept(path.resolve(), language, tuple(version))

    @property
    def names(self) -> list[str]:
        """Of all that is given a value, single constants included."""
        return list(self._assignments)

    @cached_property
    def _array_names(self) -> list[str]:
        def is_part_of_one(assignment: Assignment) -> bool:
            if assignment.brackets or assignment.labels:
                is_constant = not re.search(r"[\[(]\s*[A-Za-z_]", assignment.brackets)
                return is_constant and bool(
                    re.match(r"""[-\d'"{(]|\w"|to_""", assignment.value.text)
                )
            return bool(re.match(r"""\w*\s*'?\s*[{(]|[^,]*,""", assignment.value.text[:200]))

        found = self._assignments.items()
        return [name for name, each in found if any(map(is_part_of_one, each))]

    def array(self, name: str | None) -> SourceArray:
        name = self._chosen(name)
        if name not in self._arrays:
            if name:
                grid = self._builder.of(name, self._assignments[name])
            else:  # a file that is included between braces
                grid = self._builder.listed(
                    Span(self._code.text.rstrip().rstrip(";"), 0).part(0), []
                )
            grid = grid._replace(shape=self._shape(grid))
            element = self._declarations.element(name) if name else Kind()
            kinds = partial(self._declarations.kind, name)
            self._arrays[name] = SourceArray(self._code, name, grid, element, kinds)
        return self._arrays[name]

    def _chosen(self, name: str | None) -> str:
        if name is not None:
            name = name.lower() if self._code.language == "vhdl" else name
            if name not in self._assignments:
                raise unknown_name("array", name, (self._array_names or self.names)[:_NAMES_SHOWN])
            return name
        names = self._array_names
        if len(names) > 1:
            raise InputError(
                f"has {len(names):,} arrays; name one, with the key array or with --column: "
                + ", ".join(names[:_NAMES_SHOWN])
            )
        if not names and len(self.names) == 1:
            return self.names[0]
        if not names and (self.names or not re.match(r"\s*[-+\d{]", self._code.text)):
            raise InputError(
                "gives no array its values; if it loads them from a file, give that file"
            )
        return names[0] if names else ""

    def _shape(self, grid: Grid) -> tuple[int, ...]:
        """hls4ml's arrays are flat, and a comment has their shape."""
        stated = _HLS4ML_SHAPE.match(self._code.original)
        shape = tuple(map(int, stated[1].split(","))) if stated else ()
        return shape if grid.shape == (prod(shape),) and shape else grid.shape


@lru_cache(maxsize=_FILES_KEPT)
def _kept(path: Path, language: str, version: tuple[int, ...]) -> Source:
    return Source(Code.read(path, language))
