"""Stopping on SIGTERM as on Ctrl-C, so that unfinished files are cleared away."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_REMINDER_SECONDS = 0.5


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Python drops an exception that a signal raises inside a finaliser or an import's callback.

    So the exit is raised again and again, until it is on its way out.
    """
    is_stopping = False

    def stop(*_: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, _REMINDER_SECONDS, _REMINDER_SECONDS)
        elif sys.exception():  # clearing up, which must not be cut short
            return
        sys.exit(128 + signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if is_stopping:
            signal.setitimer(signal.ITIMER_REAL, 0)
            sys.exit(128 + signal.SIGTERM)
        signal.signal(signal.SIGTERM, before)
