"""`testbench`, from Python."""

import json
import os
import sys
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from refmodel.errors import unknown_name
from refmodel.fixed import Overflow, Rounding
from refmodel.folder import MANIFEST, sha256, staged, write_record
from refmodel.testbench import literals, parameters
from refmodel.testbench.bench import BUILD, SET_LINK, Bench
from refmodel.testbench.example import Example
from refmodel.vectorset import VectorSet

_RECORD = ".refmodel-testbench.json"
_DEFAULTS = {"stall": 20, "drain": 1000}  # percent of clocks; clocks to wait for extra beats


class _Language(NamedTuple):
    hdl: str  # of the design
    suffix: str
    testbench: str
    simulators: tuple[str, ...]


_LANGUAGES = {
    "sv": _Language("sv", "sv", "testbench.sv", ("icarus", "verilator")),
    "vhdl": _Language("vhdl", "vhd", "testbench.vhd", ("ghdl",)),
    "cocotb": _Language("sv", "sv", "testbench.py", ("icarus",)),
}
# In the order of analysis that VHDL needs.
_MODULES = ("scan", "rom", "unpack", "conv", "pool", "lookup", "output", "pack")
_SHARED = ("casts", "orders")


@dataclass(frozen=True)
class Testbench:
    """What `write_testbench` wrote."""

    __test__ = False  # pytest collects classes by their name

    folder: Path
    files: tuple[str, ...]
    layers: tuple[str, ...]
    inputs: tuple[str, ...]
    """The prefix of each input's ports: `in`, `in2`, ..."""
    simulators: tuple[str, ...]
    dump: Path
    """Where a run leaves the design's output."""
    no_example: tuple[str, ...]
    """Why there is no example design. Empty if there is one."""


def write_testbench(
    vectors: VectorSet | str | PathLike[str],
    lang: str,
    out: str | PathLike[str],
    *,
    layer: str | None = None,
    force: bool = False,
) -> Testbench:
    """Write a testbench, a parameter package, a Makefile and, if it can, an example design."""
    if lang not in _LANGUAGES:
        raise unknown_name("language", lang, _LANGUAGES)
    language, folder = _LANGUAGES[lang], Path(out)
    bench = Bench(vectors if isinstance(vectors, VectorSet) else VectorSet(vectors), layer)
    example = Example.plan(bench, language.hdl)
    texts = _texts(bench, example, lang, folder)
    copies = [file for file in bench.files if file.is_copy]
    names = (*texts, *(file.path for file in copies))
    with staged(folder, names, _RECORD, force) as staging:
        for name, text in texts.items():
            (staging / name).write_bytes(os.fsencode(text))
        for file in copies:
            file.copy_to(staging)
        write_record(staging, names, _RECORD)
    return Testbench(
        folder,
        names,
        tuple(each.name for each in bench.network.layers),
        tuple(bench.inputs),
        language.simulators,
        folder / bench.dump,
        tuple(example.obstacles),
    )


def _texts(bench: Bench, example: Example, lang: str, folder: Path) -> dict[str, str]:
    language = _LANGUAGES[lang]
    package, top = f"refmodel_pkg.{language.suffix}", f"example.{language.suffix}"
    sources = {} if example.obstacles else _sources(example, language)
    templates = [language.testbench, package, *([top] if sources else []), "set.sha256", "Makefile"]
    environment = Environment(
        loader=PackageLoader("refmodel.testbench"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "sv": literals.sv,
        "vhdl": literals.vhdl,
        "mode": literals.mode,
        "index_of": literals.index_of,
        "make": literals.make,
    }
    context = {
        "lang": lang,
        "bench": bench,
        "example": example,
        "stream_constants": parameters.stream,
        "defaults": _DEFAULTS,
        "title": json.dumps(bench.network.name),  # one line of ASCII, in quotes
        "roundings": list(Rounding),
        "overflows": list(Overflow),
        "build": BUILD,
        "set_link": SET_LINK,
        "set_path": os.path.relpath(bench.vectors.folder.resolve(), folder.resolve()),
        "hashes": _watched(bench),
        "design": [name for name in (*sources, top) if sources and not name.endswith(".svh")],
        "simulators": language.simulators,
        "python": sys.executable,
    }
    rendered = {name: environment.get_template(f"{name}.j2").render(context) for name in templates}
    return rendered | sources


def _sources(example: Example, language: _Language) -> dict[str, str]:
    """The example's modules, by the names that they get beside the testbench."""
    folder, found = files("refmodel.testbench") / language.hdl, {}
    for module in (*_SHARED, *(name for name in _MODULES if name in example.modules)):
        name = f"example_{module}.{language.suffix}"
        is_header = module in _SHARED and language.hdl == "sv"
        found[f"{name}h" if is_header else name] = (folder / name).read_text()
    return found


def _watched(bench: Bench) -> dict[str, str]:
    """The hashes of the set's files that the testbench depends on but does not read."""
    copied = [file.source.name for file in bench.files if file.is_copy]
    return {name: sha256(bench.vectors.folder / name) for name in (MANIFEST, *copied)}
