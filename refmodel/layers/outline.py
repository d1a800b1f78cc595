"""Resolving a network in outline, so that one past a limit is refused before its weights are drawn.

In an outline, a large random tensor is a stand-in: zeros that take no memory. Every shape is right,
but a type that follows from such a tensor is too narrow. So only a `LimitError` is believed.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import TypeVar

from refmodel.errors import InputError, LimitError

Result = TypeVar("Result")

_DRAWN_AT_ONCE = 1 << 16  # drawing so many values takes no longer than resolving a layer again


@dataclass
class _Outline:
    has_stand_ins: bool = False


_current: ContextVar[_Outline | None] = ContextVar("outline", default=None)


def first_in_outline(work: Callable[[], Result]) -> Result:
    """The result of `work`, which resolves networks. It is done twice if it met a large tensor."""
    if _current.get():
        return work()
    outline = _Outline()
    token = _current.set(outline)
    try:
        result = work()
        if not outline.has_stand_ins:
            return result
    except InputError as error:
        if isinstance(error, LimitError) or not outline.has_stand_ins:
            raise
    finally:
        _current.reset(token)
    return work()


def has_stand_ins() -> bool:
    """Whether the work in hand is so far only an outline."""
    outline = _current.get()
    return outline is not None and outline.has_stand_ins


def stands_in_for(shape: tuple[int, ...]) -> bool:
    """Whether a random tensor is not to be drawn yet. Lists, such as a bias or a table, are."""
    outline = _current.get()
    if outline is None or len(shape) == 1 or prod(shape) <= _DRAWN_AT_ONCE:
        return False
    outline.has_stand_ins = True
    return True
