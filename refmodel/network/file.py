"""Reading and writing network files."""

import tomllib
from collections.abc import Iterable, Mapping
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from refmodel import limits
from refmodel.errors import InputError, located
from refmodel.fixed import NumberType
from refmodel.layers.base import Layer
from refmodel.layers.loaded import tensor_name, tensor_tables
from refmodel.layers.tensor_files import FILE_KEYS
from refmodel.layers.tensors import SOURCES, Origin, Tensor
from refmodel.network import vary
from refmodel.network.graph import Document, Network
from refmodel.network.settings import applied

NETWORK_FILE = "network.toml"

_BUILT_IN_FOLDER = Path(__file__).parent / "builtin"
BUILT_IN = ("conv-tanh-pool", "lenet5", "lenet5-tanh", "prewitt")


def load(
    net: str | PathLike[str], settings: Iterable[str] = (), seed: int = 0, until: str | None = None
) -> Network:
    """A built-in network by name, a network file, or a folder that holds `network.toml`.

    `settings` are `--set` values. `seed` draws any weights that the file leaves random. The layers
    after the layer or run `until` are left out, so that a change of shape need not suit them.
    """
    path = _BUILT_IN_FOLDER / str(net) if net in BUILT_IN else Path(net)
    if path.is_dir():
        path /= NETWORK_FILE
    if not path.is_file():
        raise InputError(
            f"{str(net)!r} is neither a network file nor a built-in network ({', '.join(BUILT_IN)})"
        )
    with located(net if net in BUILT_IN else path):
        settings = [settings] if isinstance(settings, str) else list(settings)
        whole = applied({"name": path.stem} | _parsed(path), settings)
        document = vary.narrowed(whole, _cut(whole, until), settings)
        return Network.build(document, Origin(path.parent, int(seed), path))


def _cut(document: Document, until: str | None) -> Document:
    layers, wanted = document.get("layer"), [name.strip() for name in (until or "").split(":")]
    if not isinstance(layers, list):
        return document
    names = [table.get("name") if isinstance(table, dict) else None for table in layers]
    if wanted[-1] not in names or (wanted[0] and wanted[0] not in names):
        return document
    return document | {"layer": layers[: max(map(names.index, filter(None, wanted))) + 1]}


def _parsed(path: Path) -> Document:
    if path.suffix.lower() in (".onnx", ".tflite"):
        raise InputError("this is a model, not a network file; convert it with `refmodel import`")
    limits.require("its size", path.stat().st_size, limits.NETWORK_FILE_BYTES, "use weight files")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}") from None


def text(network: Network, files: Mapping[str, Mapping[str, Any]]) -> str:
    """The network with its defaults written out, reading each tensor as `files` describes it.

    `files` has the source keys for each tensor name, such as `conv1.weights`.
    """
    parts = [_lines({"name": network.name})]
    parts += [f"[{name}]\n{_lines(fields.written())}" for name, fields in network.inputs.items()]
    previous = "input"
    for layer in network.layers:
        parts.append(f"[[layer]]\n{_lines(_table(layer, previous, files))}")
        previous = layer.name
    return "\n".join(parts)


def save(network: Network, header: str = "") -> dict[str, bytes]:
    """The files of a folder that holds the network: `network.toml`, and `.npy` tensors."""
    contents, sources = {}, {}
    for layer in network.layers:
        for key in (tensor_name(place) for place, _ in tensor_tables(layer.fields)):
            name, stream = f"{layer.name}.{key}", BytesIO()
            np.save(stream, np.ascontiguousarray(layer.tensors[key].values))
            contents[f"{name}.npy"], sources[name] = stream.getvalue(), {"file": f"{name}.npy"}
    comment = "".join(f"# {line}\n" for line in header.splitlines() if line.isprintable())
    return contents | {NETWORK_FILE: (comment + text(network, sources)).encode()}


_NEUTRAL = {"multiplier": 1, "shift": 0, "scaling": "once", "zero_point": 0}
_FIRST = ("name", "op", "inputs", "mode", "function", "filters", "units", "kernel", "stride")
_LAST = (
    "weights",
    "bias",
    "input_cast",
    "weight_cast",
    "product",
    "loop_order",
    "unroll",
    "levels",
    "accumulator",
    "spill",
    "stages",
    "thresholds",
    "output",
    "activation",
    "slope",
)


def _table(layer: Layer[Any], previous: str, files: Mapping[str, Mapping[str, Any]]) -> Document:
    table: Document = layer.fields.written()
    if layer.inputs == (previous,):
        table.pop("inputs", None)
    for place, _ in tensor_tables(layer.fields):
        own, name = table, tensor_name(place)
        for step in place:
            own = own[step - 1 if isinstance(step, int) else step]  # type: ignore[index]
        if name not in layer.per_case:
            _read_from(own, files[f"{layer.name}.{name}"], layer.tensors[name].type)
        elif own.keys() & {"file", "raw", "values"}:
            _stand_in(own, layer.tensors[name])
        if own.get("zero_point") == 0:
            del own["zero_point"]
    if "output" in table:
        is_plain = not any(spec.zero_point for spec in (*layer.sources, layer.output))
        if is_plain and "float_scales" not in table:
            table["output"] = {k: v for k, v in table["output"].items() if _NEUTRAL.get(k) != v}
    keys = [*_FIRST, *(key for key in table if key not in _FIRST + _LAST), *_LAST]
    return {key: table[key] for key in keys if key in table}


def _read_from(table: Document, source: Mapping[str, Any], type: NumberType) -> None:
    for key in (*SOURCES, *FILE_KEYS, "rounding", "overflow"):
        table.pop(key, None)
    table |= {"type": str(type), **source}


def _stand_in(table: Document, tensor: Tensor) -> None:
    """A tensor that differs from case to case keeps its type and its range, and needs no file."""
    _read_from(table, {}, tensor.type)
    if tensor.legal:
        table["random"] = [end / 2**tensor.type.fraction for end in tensor.legal]


def _lines(table: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_inline(value)}\n" for key, value in table.items())


def _inline(value: Any) -> str:
    """Tables and lists stay on one line, as people write them."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n")
