"""`--where`: the limits of a design, as conditions on a layer's numbers."""

import ast
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import pairwise
from typing import Any

from refmodel import limits
from refmodel.errors import InputError, located, unknown_name

_LONGEST = 1000  # characters, which also bounds how deep an expression is
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: lambda a, b: Fraction(a) * Fraction(b),  # a word is an error, and is not repeated
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OTHER_NODES = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.And, ast.Or)
_LEAVES = (ast.Constant, ast.Name, ast.Attribute, ast.Load)
_FORM = (
    "write a condition with + - * / // %, comparisons, and, or and not, "
    "such as 'input.height * input.width <= 4096'"
)


class Condition:
    def __init__(self, text: str, names: list[str]) -> None:
        self.text = text
        with located(f"--where {text}"):
            limits.require("its length", len(text), _LONGEST, "give several")
            try:
                self._tree = ast.parse(text.strip(), mode="eval").body
                nodes = list(ast.walk(self._tree))
            except (SyntaxError, ValueError, RecursionError):
                raise InputError(_FORM) from None
            is_known = all(isinstance(n, (*_OPERATORS, *_OTHER_NODES, *_LEAVES)) for n in nodes)
            if not is_known or not any(isinstance(node, ast.Compare) for node in nodes):
                raise InputError(_FORM)
            inner = [node.value for node in nodes if isinstance(node, ast.Attribute)]
            named = [n for n in nodes if isinstance(n, ast.Name | ast.Attribute) and n not in inner]
            self.names = list(map(ast.unparse, named))
            for name in self.names:
                if name not in names:
                    raise unknown_name("name", name, names)

    def holds(self, values: Mapping[str, Any]) -> bool:
        try:
            return bool(_value(self._tree, values))
        except ZeroDivisionError:
            return False
        except KeyError as missing:
            raise InputError(f"--where {self.text}: this layer has no single {missing}") from None
        except (TypeError, ValueError):
            raise InputError(
                f"--where {self.text}: it calculates with a word; test for that first, "
                "as in \"conv1.padding == 'same' or conv1.padding < 2\""
            ) from None


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.BoolOp):
        join = all if isinstance(node.op, ast.And) else any
        return join(_value(part, values) for part in node.values)
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_value(node.operand, values))
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, values), _value(node.right, values))
    if isinstance(node, ast.Compare):
        sides = pairwise(_value(side, values) for side in (node.left, *node.comparators))
        return all(_OPERATORS[type(op)](*pair) for op, pair in zip(node.ops, sides, strict=True))
    return values[ast.unparse(node)]
