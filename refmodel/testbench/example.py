"""The example design: a chain of modules for a testbench's layers, or why there is none."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from refmodel.fixed import SIGNIFICANT_BITS
from refmodel.layers.base import Layer
from refmodel.layers.flatten import Flatten
from refmodel.layers.lookup import Lookup
from refmodel.layers.mac import MacLayer
from refmodel.layers.pool import Pool
from refmodel.layers.requantize import Requantize
from refmodel.memory import Storage
from refmodel.order import Order
from refmodel.testbench import parameters, widths
from refmodel.testbench.bench import Bench
from refmodel.testbench.files import digits
from refmodel.testbench.literals import fits_integer
from refmodel.testbench.parameters import Parameters, Roms

_KNOWN_KEYS = (
    *("name", "op", "inputs", "per_case", "filters", "units", "mode", "function", "order"),
    *("kernel", "stride", "dilation", "padding", "pad_mode", "pad_value", "groups", "flip_kernel"),
    *("ceil_mode", "count_padding", "sum_of", "float_scales", "weights", "bias", "table", "index"),
    *("product", "loop_order", "unroll", "accumulator", "output", "activation"),
)
_UNKNOWN_INNER_KEYS = (
    ("bias", "shift"),
    ("product", "stages"),
    ("output", "offset"),
    ("output", "first_rounding"),
)
_PLAIN_FORMS = {
    "rounding": "a named mode",
    "multiplier": "listed numbers from 0 up",
    "shift": "listed numbers",
}
_MOST_TERMS = 12  # as in example_orders.sv
_MOST_BITS = 512  # Verilator multiplies no wider signed numbers


class Link(NamedTuple):
    """One module of the chain, and the output stage behind it if it has one."""

    title: str
    prefix: str  # of its constants in the package
    module: str
    width: int  # of the stream that leaves it
    parameters: Parameters
    output: Parameters | None = None

    @property
    def constants(self) -> Parameters:
        return self.parameters | (self.output or {})


class _UnsupportedError(Exception):
    """Completes the sentence "the example has no ..."."""


@dataclass(frozen=True)
class Example:
    links: list[Link]  # those that could be described, even if others could not
    obstacles: list[str]

    @classmethod
    def plan(cls, bench: Bench, hdl: str) -> Self:
        links, obstacles, previous = [], [], "input"
        first, last = bench.inputs["input"].storage, bench.sinks[0].file.storage
        if not _is_plain(first):
            settings = parameters.words(first) | {"WORDS": first.depth}
            links.append(Link("the input's layout", "UNPACK", "unpack", first.type.bits, settings))
        for number, layer in enumerate(bench.network.layers, 1):
            try:
                links.append(_layer_link(layer, f"L{number}", bench.parameters[layer.name]))
                if layer.inputs != (previous,):
                    raise _UnsupportedError("branches; each layer must read the one before it")
                _require_roms(bench.parameters[layer.name])
            except _UnsupportedError as missing:
                obstacles.append(f"{layer.name}: the example has no {missing}")
            previous = layer.name
        if not _is_plain(last):
            links.append(_pack("the output's layout", "PACK", last, 0))
        if len(bench.inputs) > 1:
            obstacles.append(f"the set has {len(bench.inputs)} inputs, and the example takes one")
        obstacles += [f"the example has no {text}" for text in _other_ports(bench)]
        for link in links:
            obstacles += [f"{link.title}: the example has no {text}" for text in _beyond(link, hdl)]
        return cls(links, obstacles)

    @property
    def modules(self) -> set[str]:
        """The names of the source files that it needs, without `example_` and a suffix."""
        names = {link.module for link in self.links}
        names |= {"output", "rom"} if any(link.output for link in self.links) else set()
        return names | ({"scan"} if names - {"lookup"} else set())


def _require_known_keys(layer: Layer[Any]) -> None:
    """The modules take only what is listed, so a key that is new to the network file is named."""
    types = [layer.source.type, layer.output.type, *(each.type for each in layer.tensors.values())]
    if any(type.is_bipolar for type in types):
        raise _UnsupportedError("bipolar type")
    for key, value in layer.fields.written().items():
        if key not in _KNOWN_KEYS or value == "leaky":
            raise _UnsupportedError("leaky ReLU" if value == "leaky" else key)
        for inner, item in value.items() if isinstance(value, dict) else ():
            is_negative = inner == "multiplier" and not isinstance(item, dict) and np.min(item) < 0
            if (key, inner) in _UNKNOWN_INNER_KEYS:
                raise _UnsupportedError(f"{key}.{inner}")
            if isinstance(item, dict) or is_negative:
                raise _UnsupportedError(f"{key}.{inner} but {_PLAIN_FORMS.get(inner, 'a number')}")


def _require_roms(roms: Roms) -> None:
    for key, file in roms.items():
        if file.cases > 1:
            raise _UnsupportedError(
                f"way to load {key}, which the set changes from case to case (--per-case); "
                "--stream sends such a tensor to your design"
            )
        order = file.storage.order
        if key != "weights" and (not file.storage.row_major or order.slots > order.shape[0]):
            raise _UnsupportedError(f"layout for the {key}")
        if key == "table" and file.storage.lanes > 1:
            raise _UnsupportedError("lanes in a table")


def _other_ports(bench: Bench) -> list[str]:
    """What the interface asks for beyond one stream of words each way."""
    interface, width = bench.interface, bench.inputs["input"].storage.width
    asked = {
        "AXI-Stream ports": interface.axis,
        "last or keep": (interface.last or interface.keep) and not interface.axis,
        "port for parameters": len(bench.carried) > len(bench.maps),
        "port that is wider than its words": interface.stream_bits not in (None, width),
        "form without back-pressure": interface.backpressure != "both",
    }
    return [text for text, is_asked in asked.items() if is_asked]


def _is_plain(storage: Storage) -> bool:
    return storage.row_major and storage.lanes == 1


def _pack(title: str, prefix: str, storage: Storage, fill: int) -> Link:
    settings = parameters.words(storage) | {"SLOTS": storage.order.slots, "FILL": fill}
    return Link(title, prefix, "pack", storage.width, settings)


def _layer_link(layer: Layer[Any], prefix: str, roms: Roms) -> Link:
    source, bits = layer.source, layer.output.type.bits
    if isinstance(layer, Flatten | Lookup | MacLayer | Pool | Requantize):
        _require_known_keys(layer)
    if isinstance(layer, Flatten):
        return _pack(layer.name, prefix, Storage(source.type, layer.order), source.zero_point)
    if isinstance(layer, Lookup):
        wide = widths.of_cast(source.type, layer.index.type)
        settings = parameters.lookup(layer, roms) | {"WIDE": wide}
        return Link(layer.name, prefix, "lookup", bits, settings)
    if not isinstance(layer, MacLayer | Pool | Requantize):
        raise _UnsupportedError(f'op "{layer.fields.op}"')
    if isinstance(layer, Pool) and layer.fields.float_scales:
        raise _UnsupportedError("float_scales")
    if layer.finish.last.fields.scaling in SIGNIFICANT_BITS:
        raise _UnsupportedError(
            f'scaling "{layer.finish.last.fields.scaling}"; '
            f"for integer scaling, generate with --set {layer.name}.output.scaling=once"
        )

    if isinstance(layer, MacLayer):
        module, settings = "conv", parameters.conv(layer, roms)
    elif isinstance(layer, Pool):
        module, settings = "pool", parameters.pool(layer)
    else:
        module, settings = "pool", parameters.pass_through(layer)
    total = parameters.accumulator(layer).type
    wide = max(widths.of_sum(layer, total), widths.of_output(layer.finish.last, total))
    width: Parameters = {"WIDE": wide}
    output = parameters.output(layer.finish.last, total.fraction, roms)
    return Link(layer.name, prefix, module, bits, settings | width, output | width)


def _beyond(link: Link, hdl: str) -> list[str]:
    """What a link asks for that the modules of this language cannot give."""
    found = ["lookup in VHDL"] if hdl == "vhdl" and link.module == "lookup" else []
    for name, value in link.constants.items():
        if isinstance(value, Order) and len(digits(value)) > _MOST_TERMS and hdl == "sv":
            found.append(f"orders of more than {_MOST_TERMS} terms")
        elif isinstance(value, Order) and value.repeats and link.module != "pack":
            found.append("overlapping tiles in an input or in weights")
        elif isinstance(value, int) and name == "WIDE" and value > _MOST_BITS:
            found.append(f"arithmetic of {value} bits, only up to {_MOST_BITS}")
        elif isinstance(value, int) and not fits_integer(value) and hdl == "vhdl":
            found.append(f"{name.lower()} of {value}, which is too large for a VHDL integer")
    return found
