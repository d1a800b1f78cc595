"""Running the user's command, and leaving none of its processes behind."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 2  # between SIGTERM and SIGKILL, for a simulator to give back its licence
_DYING_SECONDS = 30  # after SIGKILL; a process that waits for a disk may never end
_POLL_SECONDS = 0.01


class Simulation:
    """One run of the command. `run` blocks, and `stop` may be called from another thread."""

    def __init__(self, command: str, names: Mapping[str, str], log: Path, limit: float) -> None:
        self._command, self._names, self._log, self._limit = command, names, log, limit
        self._over = threading.Event()
        self.status: int | None = None
        """The exit status, or minus the signal that killed it. None if it had to be stopped."""
        self.seconds = 0.0

    def run(self) -> None:
        if self._over.is_set():
            return
        start = time.monotonic()
        with self._log.open("xb") as log:
            process = subprocess.Popen(
                self._command,
                shell=True,
                env={**os.environ, **self._names},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        threading.Thread(target=self._watch, args=(process,), daemon=True).start()
        self._over.wait(self._limit)
        self.status, self.seconds = process.returncode, time.monotonic() - start
        # Even after a clean exit, a process left in the background could go on writing the dump.
        _end_session(process.pid)
        process.wait()

    def stop(self) -> None:
        self._over.set()

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._over.set()


def _end_session(leader: int) -> None:
    if _signal_session(leader, signal.SIGTERM):
        _repeat_until_ended(leader, 0, _GRACE_SECONDS)
        _repeat_until_ended(leader, signal.SIGKILL, _DYING_SECONDS)


def _repeat_until_ended(leader: int, number: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while _signal_session(leader, number) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _signal_session(leader: int, number: int) -> bool:
    """Whether any of its processes was still running."""
    found = False
    for group in _groups(leader):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            found = True
    return found


def _groups(leader: int) -> set[int]:
    """Programs such as `timeout` start a process group of their own, which only /proc shows."""
    processes = Path("/proc")
    if not (processes / "self/stat").exists():
        return {leader}
    groups = set()
    for entry in processes.iterdir():
        with suppress(OSError):
            if entry.name.isdigit() and os.getsid(int(entry.name)) == leader:
                state, _, group = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:3]
                if state != b"Z":
                    groups.add(int(group))
    return groups
