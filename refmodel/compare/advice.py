"""Options under which a failed dump reads rightly. Each is tried before it is offered."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from refmodel.compare.dumps import Reading
from refmodel.compare.result import Comparison
from refmodel.compare.words import explanations
from refmodel.errors import InputError

Attempt = Callable[[Reading], Comparison | InputError]
"""Compares the same dump again, read in another way."""


def advise(result: Comparison, how: Reading, attempt: Attempt) -> None:
    """Settle the `option` of each cause, and the `remedy` for a dump of the wrong length."""
    for causes in explanations(result):
        for cause in causes:
            if cause.get("option"):
                _settle(cause, len(causes) == 1, how, attempt)
    extra = result.words - result.expected_words
    if extra > 0 and result.mismatches:
        later = replace(how, skip=how.skip + extra, count=how.count and result.expected_words)
        trial = attempt(later)
        if isinstance(trial, Comparison) and trial.match:
            result.remedy = _options(later, how)


def _settle(cause: dict[str, Any], is_alone: bool, how: Reading, attempt: Attempt) -> None:
    """The diagnosis sees only the chosen words, and not where the file starts or ends."""
    flag, _, value = cause["option"].partition(" ")
    name = flag.removeprefix("--").replace("-", "_")
    change: dict[str, Any] = {name: how.skip + int(value) if name == "skip" else value}
    reading = replace(how, **change)
    trial = attempt(reading)
    if isinstance(trial, Comparison) and (trial.words > trial.expected_words or how.count):
        reading = replace(reading, count=trial.expected_words)
        trial = attempt(reading)
    cause["option"] = ""
    if isinstance(trial, InputError) or (is_alone and trial.mismatches):
        return
    if missing := trial.expected_words - trial.words:
        cause["option_needs"] = (
            f"The dump also stops {missing:,} short of the last value. If the rest is meant, "
            f"capture that many more words, and then give {_options(reading, how)}."
        )
    else:
        cause["option"] = _options(reading, how)


def _options(reading: Reading, before: Reading) -> str:
    """What to add to the command."""
    return " ".join(
        f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
        for name, value in vars(reading).items()
        if value != getattr(before, name)
    )
