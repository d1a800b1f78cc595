"""`testbench`, from Python."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from refmodel.errors import unknown_name
from refmodel.fixed import Overflow, Rounding
from refmodel.folder import MANIFEST, sha256, staged, write_record
from refmodel.testbench import literals, parameters
from refmodel.testbench.bench import Bench
from refmodel.testbench.example import Example
from refmodel.testbench.files import HexFile
from refmodel.testbench.ports import Interface
from refmodel.testbench.settings import BUILD, RESULT, constants, settings
from refmodel.vectorset import VectorSet

_RECORD = ".refmodel-testbench.json"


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
    """The prefix of each input's ports: `in`, `in2`, ..., `param`, ..."""
    simulators: tuple[str, ...]
    dumps: dict[str, Path]
    """Where a run leaves each of the design's outputs, by layer."""
    no_example: tuple[str, ...]
    """Why there is no example design. Empty if there is one."""
    ports: tuple[str, ...]
    """The design's ports, as Verilog declares them."""
    streams: dict[str, tuple[str, ...]]
    """The tensors that each data port carries in a case, in their order."""

    @property
    def dump(self) -> Path:
        """The dump of the last layer."""
        return self.dumps[self.layers[-1]]


def write_testbench(
    vectors: VectorSet | str | PathLike[str],
    lang: str,
    out: str | PathLike[str],
    *,
    layer: str | None = None,
    stream: str | Iterable[str] = (),
    stream_bits: int | None = None,
    per_channel: bool = False,
    axis: bool = False,
    last: bool | None = None,
    keep: bool | None = None,
    backpressure: str = "both",
    reset_between: bool = False,
    force: bool = False,
) -> Testbench:
    """Write a testbench, a parameter package, a Makefile and, if it can, an example design.

    Each `stream`, such as "weights,bias,input", is a port that carries those tensors in every case.
    `stream_bits` is the width of the input ports, if their words are narrower. `per_channel` sends
    a multiplier, shift or weight zero point that all channels share once for each of them.
    `axis` gives the ports AXI-Stream's names, and turns on `last` and `keep` unless they are False.
    `backpressure` says which sides have a ready: "both", "input" or "none".
    """
    if lang not in _LANGUAGES:
        raise unknown_name("language", lang, _LANGUAGES)
    language, folder = _LANGUAGES[lang], Path(out)
    interface = Interface(
        streams=(stream,) if isinstance(stream, str) else tuple(stream),
        stream_bits=stream_bits,
        per_channel=per_channel,
        axis=axis,
        last=axis if last is None else last,
        keep=axis if keep is None else keep,
        backpressure=backpressure,
        reset_between=reset_between,
    )
    bench = Bench(VectorSet.of(vectors), layer, interface)
    example = Example.plan(bench, language.hdl)
    copies = _copies(bench, folder)
    texts = _texts(bench, example, lang, folder, copies)
    names = (*texts, *(file.name for file in copies))
    with staged(folder, names, _RECORD, force) as staging:
        for name, text in texts.items():
            (staging / name).write_bytes(os.fsencode(text))
        for file in copies:
            file.copy_to(staging)
        write_record(staging, names, _RECORD)
        _withdraw_result(folder / RESULT)
    return Testbench(
        folder,
        names,
        tuple(each.name for each in bench.network.layers),
        tuple(port.name for port in bench.sources),
        language.simulators,
        {n: folder / dump for n, dump in zip(bench.outputs, bench.dumps.values(), strict=True)},
        tuple(example.obstacles),
        _declarations(bench),
        {p.signal("data"): tuple(each.file.tensor for each in p.packets) for p in bench.ports},
    )


def _copies(bench: Bench, folder: Path) -> list[HexFile]:
    """What the design loads goes beside the testbench, where a constant can name it."""
    files = bench.loaded if bench.is_hex else bench.files
    if folder.resolve() == bench.vectors.folder.resolve():
        return [file for file in files if not file.is_hex]
    return files


def _withdraw_result(path: Path) -> None:
    """The verdict on an earlier testbench says nothing about this one."""
    if path.is_file() and path.read_bytes().startswith((b"PASS", b"FAIL")):
        path.unlink()


def _declarations(bench: Bench) -> tuple[str, ...]:
    found = [f"input {bench.interface.clock}", f"input {bench.interface.reset}"]
    for signal in (signal for port in bench.ports for signal in port.signals):
        width = f"[{signal.bits - 1}:0] " if signal.bits else ""
        found.append(f"{'input' if signal.into_design else 'output'} {width}{signal.name}")
    return tuple(found)


def _path_to(target: Path, folder: Path) -> str:
    """With forward slashes, which every simulator takes on Windows too."""
    try:
        path = os.path.relpath(target.resolve(), folder.resolve())
    except ValueError:  # no relative path leads to another drive
        path = str(target.resolve())
    return Path(path).as_posix()


@cache
def _environment() -> Environment:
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
    return environment


def _texts(
    bench: Bench, example: Example, lang: str, folder: Path, copies: list[HexFile]
) -> dict[str, str]:
    language = _LANGUAGES[lang]
    package, top = f"refmodel_pkg.{language.suffix}", f"example.{language.suffix}"
    templates = [language.testbench, package, "set.sha256", "Makefile"]
    sources, design = {}, []
    if not example.obstacles:
        sources = _sources(example, language)
        design = [name for name in (*sources, top) if not name.endswith(".svh")]
        templates.append(top)
    set_path = _path_to(bench.vectors.folder, folder)
    context = {
        "lang": lang,
        "bench": bench,
        "interface": bench.interface,
        "example": example,
        "stream_constants": parameters.stream,
        "settings": settings(bench),
        "constants": constants(bench),
        "title": json.dumps(bench.network.name),  # one line of ASCII, in quotes
        "roundings": list(Rounding),
        "overflows": list(Overflow),
        "build": BUILD,
        "result": RESULT,
        "set_path": set_path,
        "hex_folder": set_path if bench.is_hex else ".",
        "copies": copies if bench.is_hex else [],
        "hashes": _watched(bench),
        "design": design,
        "simulators": language.simulators,
        "python": sys.executable,
    }
    texts = {name: _environment().get_template(f"{name}.j2").render(context) for name in templates}
    compiled = [package, *design] if lang == "cocotb" else [package, *design, language.testbench]
    return texts | {"files.f": "".join(f"{name}\n" for name in compiled)} | sources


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
    paths = [bench.vectors.folder / MANIFEST]
    if not bench.is_hex:
        paths += [file.source for file in bench.files]
    return {path.name: sha256(path) for path in paths}
