"""What sets a CSV export of Intel's Signal Tap apart from other tables.

Under `Groups:` it lists each bus with its bits and its radix. The table follows `Data:`.
"""

import re
from dataclasses import replace

from refmodel.memory.text import Chunk

_DATA = re.compile(rb'(?mi)^[ "]*+Data:[" \t,;\r]*\n')
_GAPS = re.compile(r'[\t,;"\r]+')
_NO_SAMPLE = re.compile(rb'(?m)^[ "]*+[-\d.]++(?:[ \t,;"]++X++)++[ \t,;"\r]*+$')
_RADICES = ("HEX", "BIN", "OCT", "UNSIGNED", "SIGNED")


def preamble(first: Chunk) -> tuple[dict[str, str], Chunk] | None:
    """The stated radices, by the lower-case name of each bus, and the table. Else None."""
    found = _DATA.search(first.text)
    if not found:
        return None
    radices = {}
    for line in first.text[: found.start()].decode(errors="replace").split("\n"):
        name, _, members = _GAPS.sub(",", line).strip(", ").partition("=")
        label = members.rpartition(",")[2].strip().upper()
        for radix in _RADICES:
            if label.partition(" ")[0].startswith(radix) and "[" not in label:
                radices[name.strip().lower()] = radix
    return radices, first.part(found.end())


def samples(chunk: Chunk) -> Chunk:
    """Hardware has no X. A row of nothing else stands for a time at which nothing was stored."""
    text = chunk.text.replace(b", ", b",")
    return replace(chunk, raw=_NO_SAMPLE.sub(b"", text) if b"X" in text else text)
