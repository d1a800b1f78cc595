"""A set's settings as flat names and integers, for a register file or a driver."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from refmodel.fixed import NumberType
from refmodel.layers.base import Layer, input_name
from refmodel.layers.tensor_files import FILE_KEYS
from refmodel.layers.tensors import SOURCES
from refmodel.memory import Storage
from refmodel.network import Network
from refmodel.network.partials import SUFFIX
from refmodel.shapes import Window
from refmodel.vectorset.opened import tensor_name

Settings = dict[str, int]

_NO_SETTINGS = (
    "name",
    "inputs",
    "loop_order",
    "unroll",
    "order",
    "activation",
    "clamp",
    "per_case",
)
# Unless they are one number for all cases and channels, these have files of their own.
_PER_CHANNEL = ("multiplier", "shift", "offset", "zero_point")
_SIDES = ("top", "left", "bottom", "right")
_INT64_END = 1 << 63


def flat_settings(network: Network, storages: Mapping[str, Storage], cases: range) -> Settings:
    """Each name starts with its layer's. A set of one layer has each under `LAYER_` too."""
    found = {"SET_CASES": len(cases), "SET_FIRST_CASE": cases.start}
    found["SET_LAYERS"] = len(network.layers)
    for layer in network.layers:
        own = _of_layer(layer, network, storages)
        prefix = layer.name
        while any(_name(prefix, key) in found for key in own):  # as for layers a-b and a_b
            prefix += "_"
        found |= {_name(prefix, key): value for key, value in own.items()}
        if len(network.layers) == 1:
            found |= {_name("layer", key): value for key, value in own.items()}
    return found


def documents(settings: Settings) -> dict[str, bytes]:
    """The files, by name. None has a comment, so each may be pasted into a command whole."""
    lines = {
        "settings.env": [f"{name}={value}" for name, value in settings.items()],
        "settings.args": [f"+{name}={value}" for name, value in settings.items()],
        "settings.h": [f"#define {name} {_in_c(value)}" for name, value in settings.items()],
    }
    return {name: "".join(f"{line}\n" for line in text).encode() for name, text in lines.items()}


def _name(prefix: str, key: str) -> str:
    return re.sub(r"\W", "_", f"{prefix}_{key}").upper()


def _in_c(value: int) -> str:
    if value == -_INT64_END:
        return f"({value + 1} - 1)"  # C has no literal for it
    if value >= _INT64_END:
        return f"{value}u"
    return f"({value})" if value < 0 else str(value)


def _of_layer(layer: Layer[Any], network: Network, storages: Mapping[str, Storage]) -> Settings:
    table, found = layer.fields.written(), Settings()
    maps = {input_name(n): name for n, name in enumerate(layer.inputs)} | {"output": layer.name}
    for role, name in maps.items():
        spec = network.specs[name]
        sizes = dict(zip(("channels", "height", "width"), spec.shape, strict=True))
        stored = _of_file(storages[tensor_name(network, name)])
        found |= _flat(role, sizes | {"zero_point": spec.zero_point} | stored)
    for key in layer.tensors:
        found |= _flat(key, _of_file(storages[f"{layer.name}.{key}"]))
        if key in layer.per_case:
            found[f"{key}_per_case"] = 1
    if sums := storages.get(layer.name + SUFFIX):
        found |= _flat("partials", _of_file(sums) | {"passes": sums.order.shape[0]})
    if "activation" in table:
        found |= _of_clamp(layer, table)
    for key, value in _resolved(layer, table).items():
        for name, number in _flat(key, value):
            found.setdefault(name, number)
    return found


def _of_file(storage: Storage) -> dict[str, Any]:
    return _of_type(storage.type) | {"words": storage.depth, "lanes": storage.lanes}


def _of_type(type: NumberType) -> dict[str, Any]:
    return {"bits": type.bits, "fraction": type.fraction, "signed": type.signed}


def _of_clamp(layer: Layer[Any], table: Mapping[str, Any]) -> Settings:
    """The lowest and highest stored output: what the type, ReLU and the clamp leave."""
    output, has_relu = table.get("output", {}), table["activation"] == "relu"
    low, high = layer.output.type.range
    floor, ceiling = output.get("clamp", (low, high))
    if has_relu:
        floor = min(max(floor, layer.output.zero_point), ceiling)
    if output.get("overflow") == "saturate_symmetric":
        floor, ceiling = max(floor, -high), max(ceiling, -high)
    return {"relu": int(has_relu), "clamp_low": floor, "clamp_high": ceiling}


def _resolved(layer: Layer[Any], table: dict[str, Any]) -> dict[str, Any]:
    """The layer's keys, with defaults and `same` worked out, and without its tensors' sources."""
    table = {key: value for key, value in table.items() if key not in _NO_SETTINGS}
    schema = type(layer.fields)
    output = schema.schema_at("output") if "output" in schema.model_fields else None
    if output and not any(field.is_required() for field in output.model_fields.values()):
        table["output"] = output().written() | table.get("output", {})
    for key in layer.per_case:
        table.get("output", {}).pop(key, None)
    for key in table.keys() & layer.tensors.keys():
        dropped = (*SOURCES, *FILE_KEYS, "rounding", "overflow")
        table[key] = {name: value for name, value in table[key].items() if name not in dropped}
    window = getattr(layer, "window", None)
    if "kernel" in table and isinstance(window, Window):
        for key in ("kernel", "stride", "dilation"):
            table[key] = dict(zip(("height", "width"), getattr(window, key), strict=True))
        table["padding"] = dict(zip(_SIDES, window.padding, strict=True))
    return table


def _flat(key: str, value: Any) -> Iterator[tuple[str, int]]:
    """Integers stay, and a word becomes a name whose value is 1. Floats are left out."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if name == "type":
                yield from _flat(key, _of_type(NumberType.parse(item)))
            elif name not in _NO_SETTINGS and not (
                name in _PER_CHANNEL and not isinstance(item, int)
            ):
                yield from _flat(f"{key}_{name}", item)
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _flat(f"{key}_{number}", item)
    elif isinstance(value, str):
        yield f"{key}_{value}", 1
    elif isinstance(value, int):
        yield key, int(value)
