"""The two ways in which a job ends badly."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class RefmodelError(Exception):
    """A failure whose message is complete: the place, the value and the remedy."""


class InputError(RefmodelError, ValueError):
    """The input is unusable. Commands exit with status 2."""


class LimitError(InputError):
    """The input is past one of the limits on its size."""


class CheckError(RefmodelError):
    """A check ran and failed. Commands exit with status 1."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` in front of any error raised inside."""
    try:
        yield
    except RefmodelError as error:
        error.args = (f"{place}: {error}",)
        raise


def unknown_name(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a misspelt name: the nearest choice, and all of them."""
    names = list(choices)
    near = get_close_matches(str(name).lower(), names, n=1)
    guess = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(names)}")
