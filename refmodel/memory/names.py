"""The names of the formats, and the files that leave no doubt about theirs."""

import re
from pathlib import Path

from refmodel.errors import unknown_name

WRITABLE = ("hex", "bin", "dec", "real", "coe", "mif", "ihex", "raw", "npy", "c")
READABLE = (*(name for name in WRITABLE if name != "c"), "mem", "csv")
LANGUAGES = ("c", "verilog", "vhdl")  # weights and inputs may also be arrays in source code

NPY_MAGIC = b"\x93NUMPY"
MODELSIM_HEADER = re.compile(rb"//[ \t]*format=(?:mti|hex|bin)\b[^\r\n]*", re.IGNORECASE)

_SUFFIXES = {"c": ".h", "ihex": ".hex"}  # Quartus takes Intel HEX under no other ending
_TELLING_SUFFIXES = ("hex", "dec", "real", "coe", "mif", "ihex", "raw", "npy")
_SOURCE_SUFFIXES = {
    "c": (".h", ".c", ".hpp", ".hh", ".cpp", ".cc"),
    "verilog": (".v", ".vh", ".sv", ".svh"),
    "vhdl": (".vhd", ".vhdl"),
}
_INTEL_RECORD = re.compile(rb"(?:\xef\xbb\xbf)?\s*:[0-9A-Fa-f]{10}")


def suffix(format: str) -> str:
    """The ending of a file written in this format."""
    if format not in WRITABLE:
        raise unknown_name("output format", format, WRITABLE)
    return _SUFFIXES.get(format, f".{format}")


def format_of(path: Path) -> str | None:
    """The format that a file's first bytes or name declare. A radix is never guessed."""
    ending = path.suffix.lower().removeprefix(".")
    start = first_bytes(path)
    if start.startswith(NPY_MAGIC):
        return "npy"
    if ending != "raw" and MODELSIM_HEADER.search(start):
        return "mem"
    if ending == "hex" and _INTEL_RECORD.match(start):
        return "ihex"
    return ending if ending in _TELLING_SUFFIXES else None


def language_of(path: Path) -> str | None:
    ending = path.suffix.lower()
    return next((name for name, endings in _SOURCE_SUFFIXES.items() if ending in endings), None)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A key that sorts 2.png before 10.png."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if n % 2 else part.lower() for n, part in enumerate(parts)], name


def first_bytes(path: Path) -> bytes:
    """Empty for a pipe, which a look would use up, and for a file whose reader will complain."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(1024)
    except OSError:
        return b""
