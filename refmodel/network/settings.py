"""`--set LAYER.KEY=VALUE`: edits to a network's tables, made before they are resolved."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

from refmodel.errors import InputError, located, unknown_name
from refmodel.layers.schema import Fields
from refmodel.layers.tensor_files import FILE_KEYS
from refmodel.layers.tensors import SOURCES, TensorFields
from refmodel.network.graph import Document, InputFields, Network, layer_kind

_NUMBER = re.compile(r"[0-9]{1,9}")  # of a table in a list
_CASTS = ("product", "input_cast", "weight_cast")
_NEVER_MADE_BY_STAR = (
    *_CASTS,
    "weights",
    "bias",
    "table",
    "thresholds",
    "levels",
    "spill",
    "stages",
    "terms",
    "slope",
    "interpolate",
)


def applied(document: Document, settings: Iterable[str]) -> Document:
    settings = list(settings)
    for setting in settings:
        with located(f"--set {setting}"):
            document = _apply(document, setting)
    if not any(setting.strip().startswith("*.accumulator.") for setting in settings):
        return document
    # A mode set with `*` is meant only for those accumulators that end up with a width.
    layers = [_without_idle_accumulator(table) for table in document["layer"]]
    return document | {"layer": layers} if any("accumulator" in t for t in layers) else document


def _without_idle_accumulator(table: Document) -> Document:
    is_idle = isinstance(table.get("accumulator"), dict) and not {"bits", "type"} & set(
        table["accumulator"]
    )
    return {key: value for key, value in table.items() if not (key == "accumulator" and is_idle)}


def changed(network: Network, settings: Iterable[str]) -> Network:
    """The same network with `--set` values applied."""
    return Network.build(applied(network.document, settings), network.origin)


def _apply(document: Document, setting: str) -> Document:
    target, equals, text = setting.partition("=")
    name, *path = target.strip().split(".")
    if not equals or not path:
        raise InputError("write LAYER.KEY=VALUE, such as conv1.output.rounding=floor")
    value = _value(path[-1], text.strip())
    if name.startswith("input") and isinstance(document.get(name), dict):
        return document | {name: _edited(document[name], InputFields, path, value)}

    layers = document.get("layer")
    if not isinstance(layers, list) or not all(isinstance(table, dict) for table in layers):
        raise InputError("the file needs at least one [[layer]]")
    chosen = [t for t in layers if (_has(t, path) if name == "*" else t.get("name") == name)]
    if not chosen and name == "*":
        raise InputError(f"no layer has {'.'.join(path)}")
    if not chosen:
        raise unknown_name("layer", name, ["input", *(str(t.get("name")) for t in layers)])
    edits = {id(t): _edited(t, layer_kind(t).SCHEMA, path, value) for t in chosen}
    return document | {"layer": [edits.get(id(table), table) for table in layers]}


def with_keys(table: Document, schema: type[Fields], values: Mapping[str, Any]) -> Document:
    """One layer's table with other values at these dotted keys. None removes a key."""
    for key, value in values.items():
        table = _edited(table, schema, key.split("."), value)
    return table


def _value(key: str, text: str) -> Any:
    """A TOML value or, failing that, the text itself. None removes the key."""
    if text.lower() == "none":
        return None
    if re.fullmatch(r"-?\d+(\s*,\s*-?\d+)+|[1-9]\d*x\d+", text):
        text = f"[{text.replace('x', ',')}]"
    try:
        value = tomllib.loads(f"value = {text.lower() if text.isalpha() else text}")["value"]
    except (ValueError, RecursionError):
        value = text
    # A path typed on the command line starts from the current folder, not the network file's.
    if key == "file" and isinstance(value, list):
        return [str(Path(name).absolute()) if isinstance(name, str) else name for name in value]
    return str(Path(value).absolute()) if key == "file" and isinstance(value, str) else value


def _has(table: Document, path: list[str]) -> bool:
    """Whether `*` stands for this layer."""
    schema = layer_kind(table).SCHEMA
    if not schema.takes(table, path[0]):
        return False
    if len(path) == 1:
        return True
    if _NUMBER.fullmatch(path[1]):
        return isinstance(table.get(path[0]), list) and int(path[1]) <= len(table[path[0]])
    inner = schema.schema_at(path[0])
    can_make = path[0] not in _NEVER_MADE_BY_STAR or (path[1:] == ["type"] and path[0] in _CASTS)
    return bool(inner and path[1] in inner.model_fields and (path[0] in table or can_make))


def _edited(table: Document, schema: type[Fields], path: list[str], value: Any) -> Document:
    key, *rest = path
    if key not in schema.model_fields:
        raise unknown_name("key", key, schema.model_fields)
    if rest:
        inner = schema.schema_at(key)
        old = table.get(key, {})
        has_tables = isinstance(old, list) and any(isinstance(item, dict) for item in old)
        if inner and (has_tables or _NUMBER.fullmatch(rest[0])):
            value = _edited_list(old if isinstance(old, list) else [], inner, path, value)
        elif inner and (isinstance(old, dict) or issubclass(inner, TensorFields)):
            value = _edited(old if isinstance(old, dict) else {}, inner, rest, value)
        else:
            raise InputError(f"{key} has no keys of its own; write {key}=VALUE")
    table = copy(table)
    if value is None:
        table.pop(key, None)
        return table
    displaced = [other for group in schema.ALTERNATIVES if key in group for other in group]
    if key in SOURCES:
        displaced += FILE_KEYS
    return {k: v for k, v in table.items() if k not in displaced} | {key: value}


def _edited_list(tables: list[Any], schema: type[Fields], path: list[str], value: Any) -> Any:
    """Tables in a list count from 1. One past the last is a new one."""
    key, number, *rest = path
    if not (_NUMBER.fullmatch(number) and rest and 1 <= int(number) <= len(tables) + 1):
        raise InputError(
            f"{key} is a list of {len(tables)} tables; write {key}.1.KEY=VALUE for the first"
        )
    at = int(number) - 1
    old = tables[at] if at < len(tables) and isinstance(tables[at], dict) else {}
    return [*tables[:at], _edited(old, schema, rest, value), *tables[at + 1 :]]
