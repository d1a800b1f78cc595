"""The files of a C model."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from refmodel import folder, memory
from refmodel.errors import InputError, unknown_name
from refmodel.export.c.program import plain
from refmodel.export.c.source import Port, Source
from refmodel.fixed import Array, Rounding
from refmodel.network import Network
from refmodel.order import Order

WEIGHTS = ("built-in", "run-time")

_PREFIX = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_LONGEST_PREFIX = 32
_GOES_UP = {
    Rounding.CEIL: "inexact",
    Rounding.TOWARD_ZERO: "inexact & negative",
    Rounding.AWAY_FROM_ZERO: "inexact & !negative",
    Rounding.HALF_UP: "above_half | tie",
    Rounding.HALF_DOWN: "above_half",
    Rounding.HALF_AWAY: "above_half | (tie & !negative)",
    Rounding.HALF_TOWARD_ZERO: "above_half | (tie & negative)",
    Rounding.HALF_EVEN: "above_half | (tie & odd)",
    Rounding.HALF_ODD: "above_half | (tie & !odd)",
    Rounding.TO_ODD: "inexact & !odd",
}
"""When each rounding gives one more than the floor, in C."""


@dataclass(frozen=True)
class CModel:
    folder: Path
    files: list[str]
    inputs: dict[str, int]
    """The arrays that `refmodel_run` reads, in order, and their sizes."""
    outputs: dict[str, int]
    """Each layer's size. `refmodel_run` gives the last."""
    functions: dict[str, str]
    """For each layer, the name of the function that runs it alone."""


def export_c(
    network: Network,
    out: str | PathLike[str],
    *,
    weights: str = "built-in",
    prefix: str = "refmodel",
    cases: Mapping[str, Array] | None = None,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> CModel:
    """Write the network as C99, with a DPI-C package and a self-test.

    `cases` has the maps of each input and layer, and any per-case tensors, for the self-test.
    """
    if weights not in WEIGHTS:
        raise unknown_name("weights", weights, WEIGHTS)
    if not _PREFIX.fullmatch(prefix) or len(prefix) > _LONGEST_PREFIX:
        raise InputError(
            f"the prefix {prefix!r} cannot start names in C; use up to {_LONGEST_PREFIX} "
            "lower-case letters, digits and single _, with a letter first, such as my_net"
        )
    source = Source(network, prefix, loads_weights=weights == "run-time")
    source.write(progress)
    files = {name: text.encode() for name, text in texts(source, network.name).items()}
    outputs = [step.output for step in source.steps]
    if cases is not None:
        for port in source.inputs:
            files[f"{port.name}.hex"] = _hex(port, _values(port, network, cases))
        for port in outputs:
            files[f"{port.name}.output.hex"] = _hex(port, _values(port, network, cases))
    folder.write_files(Path(out), files, f"c-{prefix}", force)
    return CModel(
        Path(out),
        list(files),
        {port.name: port.size for port in source.inputs},
        {port.name: port.size for port in outputs},
        {port.name: f"{prefix}_layer_{port.word}" for port in outputs},
    )


def _values(port: Port, network: Network, cases: Mapping[str, Array]) -> Array:
    if not port.is_per_case:
        layer, _, key = port.name.partition(".")
        return network[layer].tensors[key].values[None]
    if port.name not in cases:
        raise InputError(f"cases has no {port.name}; give each input and each layer's output")
    return cases[port.name]


def _hex(port: Port, values: Array) -> bytes:
    axes = tuple(f"axis{n}" for n in range(len(port.shape)))
    storage = memory.Storage(port.type, Order.plain(axes, port.shape))
    return bytes(memory.Encoder(storage, len(values), port.name).body(values, 0))


def texts(source: Source, title: str) -> dict[str, str]:
    """By file name."""
    program, prefix = source.program, source.program.prefix
    code = "\n".join(program.lines)
    facts = {
        "p": prefix,
        "P": prefix.upper(),
        "title": plain(title),
        "inputs": source.inputs,
        "steps": source.steps,
        "last": source.steps[-1].output,
        "members": program.members,
        "limbs": program.limbs,
    }
    calls = (source.inputs, *(step.inputs for step in source.steps))
    most_given = max(sum(port.size for port in ports) for ports in calls)
    helpers = _needed(_render("arithmetic.c", roundings=_GOES_UP, **facts), code)
    return {
        f"{prefix}.h": _render("model.h", **facts),
        f"{prefix}.c": _render("model.c", helpers=helpers, roms=program.roms(), code=code, **facts),
        f"{prefix}_pkg.sv": _render("package.sv", **facts),
        f"{prefix}_dpi.c": _render("dpi.c", most_given=most_given, **facts),
        f"{prefix}_selftest.c": _render("selftest.c", **facts),
    }


def _needed(library: str, code: str) -> list[str]:
    """The definitions that the code calls, directly or not. Each calls only earlier ones."""
    called, needed = set(re.findall(r"(\w+)\(", code)), []
    for definition in reversed(library.strip().split("\n\n")):
        name, *calls = re.findall(r"(\w+)\(", definition)
        if name in called:
            needed.append(definition)
            called.update(calls)
    return needed[::-1]


def _render(name: str, **facts: Any) -> str:
    return _templates().get_template(f"{name}.j2").render(facts)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("refmodel.export.c"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
