"""A GTKWave save file: the sampled signals, and markers at the first errors."""

import re
from collections.abc import Sequence
from math import log2
from pathlib import Path

from refmodel import sealed
from refmodel.waveforms.request import Sampled, Shown

_MARKERS = 26  # A to Z
_WORDS_IN_VIEW = 16
_PIXELS_A_WORD = 50
_FRAME_PIXELS = 200  # GTKWave's zoom is -log2 of the time that so many pixels show
_BINARY, _HEX = "@28", "@22"
_ANY_RANGE = r"\(\[-*[0-9]*:-*[0-9]*\]\)*$"


def write_save_file(
    out: Path, dump: Path, buses: Sequence[Sampled], errors: Sequence[int], force: bool
) -> None:
    """The view opens at the earliest of `errors`, which are times in the file's units."""
    factor, times = buses[0].timescale.factor, buses[0].times
    marked = [time * factor for time in sorted(set(errors))[:_MARKERS]]
    gaps = times[1:] - times[:-1]
    gap = (int(gaps.min()) if len(gaps) else 1) * factor or 1
    start = max(marked[0] - gap * _WORDS_IN_VIEW // 2, 0) if marked else 0
    markers = [marked[0] if marked else -1, *marked, *[-1] * (_MARKERS - len(marked))]
    zoom = -log2(max(gap * _FRAME_PIXELS / _PIXELS_A_WORD, 1))
    lines = [
        "[*] refmodel: markers A, B, ... are the first errors",
        f'[dumpfile] "{_one_line(str(dump.resolve()))}"',
        f"[timestart] {start}",
        f"*{zoom:f} {' '.join(map(str, markers))}",
    ]
    for variable in dict.fromkeys(each for bus in buses for each in bus.variables):
        trace = _trace(variable, buses[0].format == "GHW")
        lines += [_HEX if variable.width > 1 else _BINARY, _one_line(trace)]
    sealed.GTKWAVE.write(out, "\n".join([*lines, ""]).encode(errors="surrogateescape"), force)


def _trace(variable: Shown, is_ghw: bool) -> str:
    """GTKWave wants a vector's declared range, which pywellen drops, but it takes a pattern too."""
    if is_ghw:  # it has each bit apart, under a scope of its own making
        has_range = variable.width > 1 and not variable.is_integer
        return f"top.{variable.name}" + (f"[{variable.width - 1}:0]" if has_range else "")
    if variable.width == 1:
        return variable.name
    return re.sub(r"[\[\]\\*^$]", r"\\\g<0>", variable.name) + _ANY_RANGE


def _one_line(text: str) -> str:
    return re.sub(r"[\r\n]", "?", text)
