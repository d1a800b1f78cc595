"""One file for each format, with its reader and its writer."""

from collections.abc import Callable, Iterator
from pathlib import Path

from refmodel.memory.formats import c, coe, csv, ihex, mem, mif, npy, plain, raw, real, source
from refmodel.memory.formats.writer import Writer
from refmodel.memory.storage import Selection, Storage
from refmodel.memory.words import Words

WRITERS: dict[str, Writer] = {
    "hex": plain.HEX,
    "bin": plain.BIN,
    "dec": plain.DEC,
    "real": real.WRITER,
    "coe": coe.WRITER,
    "mif": mif.WRITER,
    "ihex": ihex.WRITER,
    "raw": raw.WRITER,
    "npy": npy.WRITER,
    "c": c.WRITER,
}

# A reader yields the chosen words in address order. Those of real and npy yield each element as
# a word of its own, in runs that make up whole words.
READERS: dict[str, Callable[[Path, Storage, Selection], Iterator[Words]]] = {
    "hex": plain.read,
    "bin": plain.read,
    "dec": plain.read,
    "real": real.read,
    "coe": coe.read,
    "mif": mif.read,
    "ihex": ihex.read,
    "raw": raw.read,
    "npy": npy.read,
    "mem": mem.read,
    "csv": csv.read,
    "c": source.read,
    "verilog": source.read,
    "vhdl": source.read,
}

# These yield the bit pattern of a float64 for each element.
FLOAT_READERS: dict[str, Callable[[Path, Storage, Selection], Iterator[Words]]] = {
    "real": real.read_floats,
    "npy": npy.read_floats,
    "csv": csv.read_floats,
    "c": source.read_floats,
    "verilog": source.read_floats,
    "vhdl": source.read_floats,
}
