"""`--where`: the limits of a design, as conditions on a layer's numbers."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import pairwise
from math import isfinite
from typing import Any

from refmodel import limits
from refmodel.errors import InputError, located, unknown_name

_LONGEST = 1000  # characters
_DEEPEST = 200  # of operators within operators, which keeps well within Python's stack
_ARITHMETIC: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OTHER_NODES = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Load)
_KNOWN_NODES = (*_ARITHMETIC, *_COMPARISONS, *_OTHER_NODES, ast.And, ast.Or, ast.Not, ast.USub)
_FORM = (
    "write a condition with + - * / // %, comparisons, and, or and not, "
    "such as 'input.height * input.width <= 4096'"
)


class Condition:
    def __init__(self, text: str, names: list[str]) -> None:
        self.text = text
        self._aliases: dict[str, str] = {}
        with located(f"--where {text}"):
            limits.require("its length", len(text), _LONGEST, "give several")
            try:
                with warnings.catch_warnings(action="error"):
                    self._tree = ast.parse(self._aliased(text.strip(), names), mode="eval").body
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                raise InputError(_FORM) from None
            self._require_known(self._tree, names, 0)
            if not any(isinstance(node, ast.Compare) for node in ast.walk(self._tree)):
                raise InputError(_FORM)
        self.names = list(self._aliases.values())

    def _aliased(self, text: str, names: list[str]) -> str:
        """Python's parser would not take names such as conv-1.filters or conv1.stages.1.shift."""

        def alias(found: re.Match[str]) -> str:
            if not found["name"]:
                return found[0]
            own = f"_name{len(self._aliases)}_"
            self._aliases[own] = found["name"]
            return own

        known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(rf"""'[^']*'|"[^"]*"|(?<![\w.])(?P<name>{known})(?![\w.])""", alias, text)

    def _require_known(self, node: ast.AST, names: list[str], depth: int) -> None:
        limits.require("its depth", depth, _DEEPEST, "give several")
        match node:
            case ast.Name(alias) if alias in self._aliases:
                pass
            case ast.Name() | ast.Attribute(ast.Name() | ast.Attribute(ast.Name())):
                raise unknown_name("name", ast.unparse(node), names)
            case ast.Constant(int() | str()):
                pass
            case ast.Constant(float(number)) if isfinite(number):
                pass
            case _ if isinstance(node, _KNOWN_NODES):
                for inner in ast.iter_child_nodes(node):
                    self._require_known(inner, names, depth + 1)
            case _:
                raise InputError(_FORM)

    def holds(self, values: Mapping[str, Any]) -> bool:
        try:
            return bool(self._value(self._tree, values))
        except ZeroDivisionError:
            return False
        except KeyError as missing:
            raise InputError(f"--where {self.text}: this layer has no single {missing}") from None
        except TypeError:
            raise InputError(
                f"--where {self.text}: it calculates with a word; test for that first, "
                "as in \"conv1.padding == 'same' or conv1.padding < 2\""
            ) from None

    def _value(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        def of(inner: ast.expr) -> Any:
            return self._value(inner, values)

        match node:
            case ast.Constant(number):
                return Fraction(str(number)) if isinstance(number, float) else number
            case ast.BoolOp(op, parts):
                return (all if isinstance(op, ast.And) else any)(map(of, parts))
            case ast.UnaryOp(op, operand):
                return not of(operand) if isinstance(op, ast.Not) else -of(operand)
            case ast.BinOp(left, op, right):  # the unary plus refuses a word
                return _ARITHMETIC[type(op)](+of(left), +of(right))
            case ast.Compare(left, ops, others):
                pairs = zip(ops, pairwise(map(of, (left, *others))), strict=True)
                return all(_COMPARISONS[type(op)](*sides) for op, sides in pairs)
        assert isinstance(node, ast.Name)
        return values[self._aliases[node.id]]
