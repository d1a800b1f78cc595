"""Every place where a file gives a name a value."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from refmodel.memory.source.code import Code, Span, expression_end
from refmodel.memory.source.declarations import BRACKETS, Declarations

_NAME = r"(?<![\w$.'])(?P<name>[A-Za-z_]\w*+)"
_DEFINE = r"[#`][ \t]*define[ \t]++(?P<macro>\w++)(?P<body>[^\n]*+)"
_ATTRIBUTES = r"(?:\s*+(?:__attribute__\s*+\(\([^;=]{0,200}?\)\)(?=\s*=)|(?<=\]\s)[A-Z_]++\b))?"
_CHOICE = r"(?:[\w'?]++|\d++\s*+'\w\s++\w++)"
_STATEMENTS = {
    "c": rf"{_DEFINE}|{_NAME}(?P<index>{BRACKETS}){_ATTRIBUTES}\s*+(?:=(?!=)|(?<=[\]\s])(?=\{{))",
    "verilog": (
        rf"{_DEFINE}|(?P<case>\bcase[xz]?\b)|(?P<endcase>\bendcase\b)|(?P<default>\bdefault\b)"
        rf"|(?:(?<=[;)])|(?<=\bend)|(?<=\bendcase))\s*+(?!default\b|begin\b|end)"
        rf"(?P<labels>{_CHOICE}(?:\s*+,\s*+{_CHOICE})*+)\s*+:(?!:)"
        rf"|{_NAME}(?P<index>{BRACKETS})\s*+<?=(?!=)(?:\s*+#\d++\s)?"
    ),
    "vhdl": (
        r"(?P<endcase>\bend\s++case\b)|(?P<case>\bcase\b)|(?P<default>\bwhen\s++others\s*+=>)"
        r"|\bwhen\b(?P<labels>[^;=]*+)=>"
        rf"|{_NAME}(?:\s*+:(?!=)[^;:]*+:=|(?P<index>(?:\s*+\([^();]*+\))*+)\s*+[<:]=)"
    ),
}
_MOST_ADDRESSES = 1 << 16  # that the labels of one statement may name


class Assignment(NamedTuple):
    value: Span
    brackets: str = ""
    """Those after the name, unless they are part of its declaration."""
    labels: tuple[str | None, ...] = ()
    """Of the case items that it is in, outermost first. None is the default item."""


def assignments(code: Code, declarations: Declarations) -> dict[str, list[Assignment]]:
    found = defaultdict(list)
    for name, assignment in _scanned(code, declarations):
        found[name].append(assignment)
    return dict(found)


def _scanned(code: Code, declarations: Declarations) -> Iterator[tuple[str, Assignment]]:
    text, pattern = code.text, re.compile(_STATEMENTS[code.language])
    whole = Span(text, 0)
    cases: list[list[str | None]] = []  # the labels in force in each open case statement
    at = 0
    while found := pattern.search(text, at):
        at, parts = found.end(), found.groupdict()
        if parts.get("macro"):
            body = whole.part(*found.span("body"))
            if body.text and not parts["body"].startswith("("):
                yield parts["macro"], Assignment(body)
        elif parts.get("case"):
            cases.append([])
        elif parts.get("endcase"):
            del cases[-1:]
        elif parts.get("default") and cases:
            cases[-1] = [None]
        elif parts.get("labels") and cases:
            cases[-1] = [label.strip() for label in re.split("[,|]", parts["labels"])]
        elif parts["name"]:
            brackets = parts["index"] or ""
            if not found[0].rstrip().endswith(("=", *"0123456789")) and not brackets:
                continue  # a block, not C++'s w[2] {1, 2}
            stop = expression_end(text, at)
            if "<=" in found[0] and not text.startswith(";", stop):
                continue  # a comparison
            value, at = whole.part(at, stop), stop
            is_c_list = code.language == "c" and value.text.startswith("{")
            if is_c_list or (
                brackets and code.language != "vhdl" and declarations.lead(found.start())
            ):
                brackets = ""
            labels = [each for each in cases if each]
            if prod(map(len, labels)) > _MOST_ADDRESSES:
                raise code.error(value, "has too many labels; list the values in an array")
            for address in product(*labels):
                yield parts["name"], Assignment(value, brackets, address)
