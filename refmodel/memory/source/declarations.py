"""What a file declares of a name: its type and its dimensions."""

import ast
import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from refmodel import limits
from refmodel.errors import InputError
from refmodel.memory.source.code import Code, Span, enclosed, expression_end, split
from refmodel.memory.source.literals import Kind, literal

BRACKETS = r"(?:\s*+\[[^\[\];]*+\])*+"

_LEAD_LENGTH = 400  # more than any type takes
_MOST_ALIASES = 8
_MOST_EXPRESSION = 200
_NOT_TYPE = re.compile(
    r"|assign|begin|end|endcase|else|initial|always_comb|default|generate|return|define"
)
_DECLARING = re.compile(r"\s*(?:localparam|parameter|reg|wire|logic|input|output|const|static)\b")
_NEXT_DECLARATION = re.compile(r",(?=\s*(?:parameter|localparam|input|output)\b)")
_SIGNED_TYPES: dict[str, dict[str, int]] = {
    "c": {r"signed\s+char|q7_t": 8, "short|q15_t": 16, "q31_t": 32},
    "verilog": {"byte": 8, "shortint": 16},
    "vhdl": {},
}
_SIZED = re.compile(
    r"\b(?:(u?)int(\d{1,2})(?:_t)?|ap_(u?)int\s*<\s*(\d{1,4})\s*>|(u|(?=s))[su]?(8|16|32|64))(?!\w)"
)
_INTEGER = re.compile(
    r"\b(?:int|char|short|long|unsigned|signed|bool|a[pc]_u?int|sc_\w*int|q\d+_t"
    r"|integer|byte|shortint|longint|reg|wire|logic|bit)\b"
)
_FRACTIONAL = re.compile(r"\b(?:double|half|real|float\d+_t|(?:ap|ac|sc)_u?fixed)\b")


class Dimension(NamedTuple):
    size: int | None = None
    low: int = 0
    descending: bool = False
    packed: bool = False


class Declarations:
    def __init__(self, code: Code) -> None:
        self._code = code
        self.kind, self.constant = cache(self._kind), cache(self._constant)
        self._declared, self._named = cache(self._declaration), cache(self._named_constant)

    def lead(self, at: int) -> str | None:
        """The type before a name in C or Verilog. None unless the name is declared there."""
        before = self._code.text[max(at - _LEAD_LENGTH, 0) : at].rpartition(";")[2]
        if before.strip() in ("", "assign"):
            return None
        before = re.sub(r"(?m)^[ \t]*[#`](?:if|el|end|inc|def|prag|time).*", ";", before)
        before = re.sub(r"\[[^\[\]]*\]", lambda found: re.sub("[()]", " ", found[0]), before)
        lead = re.split(r"[;(){}]|\bbegin\s*:\s*\w+", before)[-1].strip()
        if lead.endswith(","):
            return lead if _DECLARING.match(lead) else None
        last_word = re.split(r"\W", lead[-20:])[-1]
        is_type = lead.endswith(("]", ">")) or not _NOT_TYPE.fullmatch(last_word)
        return lead if is_type else None

    def _declaration(self, name: str) -> tuple[str, str]:
        """The text before the name, and the brackets after it, with typedefs written out."""
        text, lead, brackets = self._code.text, "", ""
        for step in range(_MOST_ALIASES):
            if step and (macro := re.search(rf"[#`]define[ \t]+{re.escape(name)}[ \t](.*)", text)):
                return f"{lead} {macro[1]}", brackets
            if step and (alias := re.search(rf"\busing\s+{re.escape(name)}\s*=([^;]*)", text)):
                return f"{lead} {alias[1]}", brackets
            for found in re.finditer(rf"{re.escape(name)}\b({BRACKETS})", text):
                if re.match(r"\w", text[found.start() - 1 : found.start()]):
                    continue
                before = self.lead(found.start())
                if before is not None and (not step or "typedef" in before):
                    before = _NEXT_DECLARATION.split(before)[-1]
                    lead, brackets = f"{lead} {before}", brackets + found[1]
                    break
                if step:  # a typedef comes before any use
                    return lead, brackets
            else:
                break
            words = re.findall(r"\w+", re.sub(r"\[[^\]]*\]|<.*>|\bconst\b", "", before))
            if not words or _kind_of(words[-1], "c").is_real is not None:
                break
            name = words[-1]
        return lead, brackets

    def element(self, name: str) -> Kind:
        """Of an array's elements. VHDL's literals say all that is needed."""
        if self._code.language == "vhdl":
            return Kind()
        return _kind_of(self._declared(name)[0], self._code.language)

    def _kind(self, array: str, type: str) -> Kind | None:
        """Of a type in a cast. None if the name might be a macro or a function."""
        kind = _kind_of(type, self._code.language)
        if kind.is_real is not None:
            return kind
        if self._code.language == "vhdl":
            return (
                Kind() if re.search(rf"type\s+{re.escape(type)}\s+is\b", self._code.text) else None
            )
        if re.search(rf"define\s+{re.escape(type)}\(", self._code.text):
            return None
        own = self._declared(type)[0]
        if "typedef" in own:
            return _kind_of(own, self._code.language)
        is_type = type.endswith("_t") or type in re.findall(r"[\w:]+", self._declared(array)[0])
        return Kind() if is_type else None

    def dimensions(self, name: str) -> list[Dimension]:
        """Outermost first."""
        if self._code.language == "vhdl":
            return self._vhdl_dimensions(name)
        lead, brackets = self._declared(name)
        found = [self._range(text, ":") for text in re.findall(r"\[([^\]]*)\]", brackets)]
        packed = re.findall(r"\[([^\]]*)\]", lead)[:-1]  # the last is an element's bits
        return found + [self._range(text, ":")._replace(packed=True) for text in packed]

    def _vhdl_dimensions(self, name: str) -> list[Dimension]:
        text, found = self._code.text, list[Dimension]()
        use = re.search(rf"\b{re.escape(name)}\s*:(?!=)\s*(?:(?:in|out)\s+)?([^;:]*)", text)
        subtype = use[1] if use else ""
        for _ in range(_MOST_ALIASES):
            named = re.match(r"\s*([\w.]+)\s*", subtype)
            if not named or re.fullmatch(r"std_u?logic_vector|(?:un)?signed|[su]fixed", named[1]):
                break
            ranges = _parenthesised(subtype, named.end())
            type = re.search(rf"type\s+{re.escape(named[1])}\s+is\s+(array\s*)?([^;]*)", text)
            subtype = type[2] if type else ""
            if type and type[1]:
                own = _parenthesised(subtype, 0)
                ranges = ranges if any("<>" in each for each in own) else own
                subtype = re.split(r"\bof\b", subtype)[-1]
            found += [self._range(each, r"\b(?:down)?to\b") for each in ranges]
        return found

    def _range(self, text: str, between: str) -> Dimension:
        ends = [self.constant(end) for end in re.split(between, text.split(" range ")[-1])]
        if len(ends) != 2:
            return Dimension(ends[0] if ends[0] and ends[0] > 0 else None)
        left, right = ends
        if left is not None and right is not None:
            return Dimension(abs(left - right) + 1, min(left, right), left > right)
        descending = "downto" in text or (between == ":" and left is None and right in (0, 1))
        return Dimension(None, (right if descending else left) or 0, descending)

    def _constant(self, text: str, depth: int = 0) -> int | None:
        """An index or a size: sums and products of numbers and of the file's named constants."""
        with suppress(InputError):
            value = literal(text.strip(), self._code.language, lambda _: None).value
            return value if isinstance(value, int) else None
        if len(text) > _MOST_EXPRESSION or depth > _MOST_ALIASES:
            return None
        try:
            return self._evaluated(
                ast.parse(text.replace("`", "").strip(), mode="eval").body, depth
            )
        except (SyntaxError, ValueError, RecursionError):
            return None

    def _evaluated(self, node: ast.expr, depth: int) -> int:
        value = None
        match node:
            case ast.Constant(int(number)):
                value = number
            case ast.Name(name):
                value = self._named(name, depth)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as op, right):
                a, b = self._evaluated(left, depth), self._evaluated(right, depth)
                value = {ast.Add: a + b, ast.Sub: a - b, ast.Mult: a * b}[type(op)]
        if value is None or abs(value) > limits.ADDRESS:
            raise ValueError
        return value

    def _named_constant(self, name: str, depth: int) -> int | None:
        text = self._code.text
        values = re.findall(rf"[#`]define[ \t]+{name}[ \t](.*)", text)
        declared = r"\b(?:localparam|parameter|const\w*)\b[^;=]{0,80}?"
        for found in re.finditer(rf"{declared}\b{name}\s*(?::[^;:]*:)?=", text):
            values.append(text[found.end() : expression_end(text, found.end())])
        return self.constant(values[0], depth + 1) if len(values) == 1 else None


def _parenthesised(text: str, start: int) -> list[str]:
    """The ranges in the parentheses at `start`, if there are any."""
    if not text.startswith("(", start):
        return []
    stop = start
    while text[stop : stop + 1] in ("(", ","):
        stop = expression_end(text, stop + 1)
    inside = enclosed(Span(text[start : stop + 1], 0), "()")
    return [part.text for part in split(inside)] if inside else []


def _kind_of(type: str, language: str) -> Kind:
    if language == "verilog" and "[" in type:
        bits = re.search(r"\[\s*(\d{1,4})\s*:\s*0\s*\][^\[]*$", type)
        is_one_range = type.count("[") == 1
        size = int(bits[1]) + 1 if bits and is_one_range else None
        return Kind(False, bool(re.search(r"\bsigned\b", type)), size)
    if re.search(r"\bfloat\b", type):
        return Kind(True, bits=32)
    if _FRACTIONAL.search(type):
        return Kind(True)
    if sized := _SIZED.search(type):
        unsigned, width = (part for part in sized.groups() if part is not None)
        return Kind(False, not unsigned, int(width) or None)
    for names, width in _SIGNED_TYPES[language].items():
        if re.search(rf"\b(?:{names})\b", type):
            return Kind(False, not re.search(r"\bunsigned\b", type), width)
    return Kind(False) if _INTEGER.search(type) else Kind()
