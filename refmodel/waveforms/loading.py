"""Reading a waveform, in a process of its own.

On a damaged file pywellen may panic, abort the process, or only print a warning and skip a part.
None of that may reach the caller as a crash or a pass.
"""

import gc
import os
import pickle
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from refmodel.errors import InputError, located
from refmodel.waveforms.request import Request, Sampled
from refmodel.waveforms.sampling import Sampler

_ENDINGS = (".vcd", ".fst", ".ghw")
_VCD_START = re.compile(rb"\s*\$(date|version|timescale|comment|scope|var)\s")
_GHW_START = b"GHDLwave\n"
_FST_STARTS = (b"\0\0\0\0\0\0\0\x01\x49", b"\xfe\0\0\0")  # its header, or a gzip wrapper
_TAIL_BYTES = 256
_LONGEST_REASON = 160
_ANSWER = b"\0samples\0"  # anything that comes before this is a warning of pywellen's
_AGAIN = "let the simulation finish and close it, or write it again"


def is_waveform(path: Path) -> bool:
    """By its name or its first bytes."""
    if not path.is_file():
        return False
    return path.suffix.lower() in _ENDINGS or _starts_as_one(_start(path))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _starts_as_one(start: bytes) -> bool:
    return bool(_VCD_START.match(start)) or start.startswith((_GHW_START, *_FST_STARTS))


def load(path: Path, request: Request) -> list[Sampled]:
    """For each probe. With none, the error lists the signals that could be meant."""
    with located(path):
        if find_spec("pywellen") is None:
            raise InputError(
                "waveforms are read by pywellen, which is not installed. It has no wheel for "
                "Windows; use WSL, or have the testbench write a dump"
            )
        _require_whole(path)
        done = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", "-m", __name__],
            input=pickle.dumps((path, request)),
            capture_output=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "RUST_BACKTRACE": "0"},
        )
        if done.returncode or not done.stdout.startswith(_ANSWER):
            printed = done.stdout.partition(_ANSWER)[0] or done.stderr
            said = printed.decode(errors="replace").strip().splitlines()
            raise _damaged(said[0] if said else f"the reader ended with {done.returncode}")
        found: list[Sampled] | InputError = pickle.loads(memoryview(done.stdout)[len(_ANSWER) :])
        if isinstance(found, InputError):
            raise found
        return found


def _damaged(reason: str) -> InputError:
    reason = " ".join(re.sub(r"[^ -~]", " ", reason).split())[:_LONGEST_REASON]
    return InputError(f"it is damaged or cut off ({reason}); {_AGAIN}")


def _require_whole(path: Path) -> None:
    """pywellen makes what it can of a file that stops in the middle."""
    start, size = _start(path), path.stat().st_size
    if not start:
        raise InputError(f"it is empty; {_AGAIN}")
    with path.open("rb") as file:
        if start.startswith(_FST_STARTS):
            _require_whole_blocks(file, size)
        elif _VCD_START.match(start):
            _require_whole_line(file, size)


def _require_whole_line(file: BinaryIO, size: int) -> None:
    file.seek(max(size - _TAIL_BYTES, 0))
    last_line = file.read().rpartition(b"\n")[2].strip()
    if last_line and not last_line.endswith(b"$end"):
        text = last_line[-40:].decode("ascii", "replace")
        raise InputError(
            f"it is cut off: its last line, {text!r}, has no end; {_AGAIN}. "
            "If the line is whole, add a newline"
        )


def _require_whole_blocks(file: BinaryIO, size: int) -> None:
    """Each block of an FST file is a byte for its kind, and then starts with its own length."""
    at = 0
    while at < size:
        file.seek(at + 1)
        length = int.from_bytes(file.read(8), "big")
        if length < 8 or at + 1 + length > size:
            raise InputError(f"it is cut off: its block at byte {at:,} has no end; {_AGAIN}")
        at += 1 + length


def _sampled(path: Path, request: Request) -> list[Sampled]:
    import pywellen

    sampler = Sampler(pywellen.Waveform(str(path)), request)
    return [sampler.sample(probe) for probe in request.probes]


def _serve() -> None:
    gc.disable()  # it would walk each run of changes, none of which can be in a cycle
    path, request = pickle.load(sys.stdin.buffer)
    found: list[Sampled] | InputError
    try:
        found = _sampled(path, request)
    except InputError as error:
        found = error
    except MemoryError:
        found = InputError("it does not fit in memory; record fewer signals, or write FST")
    except BaseException as error:  # a panic is no Exception
        found = _damaged(str(error))
    with os.fdopen(sys.stdout.fileno(), "wb") as pipe:
        pipe.write(_ANSWER)
        pickle.dump(found, pipe, pickle.HIGHEST_PROTOCOL)
    os._exit(0)  # freeing a large waveform piece by piece takes long


if __name__ == "__main__":
    _serve()
