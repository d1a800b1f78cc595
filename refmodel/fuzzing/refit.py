"""Fitting the tensors of a network file to a layer of another size.

What has a value for each channel is repeated or cut. Listed weights that no longer fit are drawn
at random. Each change is a `--set` value, so that any command can make the same layer.
"""

import json
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

from refmodel.layers.base import Layer
from refmodel.layers.loaded import Key, tensor_name
from refmodel.layers.tensor_files import FILE_KEYS
from refmodel.layers.tensors import Origin
from refmodel.network import Network
from refmodel.network.graph import Document
from refmodel.network.settings import applied

_FOR_EACH_CHANNEL = ("multiplier", "shift", "offset", "zero_point")
_LISTED = ("raw", "values", "file")
_MOST_CHANNELS = 1 << 20  # past this, a list is not written out


def refitted(base: Network, document: Document, origin: Origin) -> tuple[Network, list[str]]:
    """`document`, an edit of `base`'s, as a network; and the further edits that this took."""
    edits: list[str] = []
    for at, layer in enumerate(base.layers):
        own = list(_channel_edits(layer, base.document["layer"][at], document, at, origin))
        document = applied(document, own)
        if dropped := _weight_edits(layer, document, at, origin):
            document = applied(document, dropped)
        edits += own + dropped
    return Network.build(document, origin), edits


def _up_to(document: Document, count: int, origin: Origin) -> Network:
    return Network.build(document | {"layer": document["layer"][:count]}, origin)


def _weight_edits(layer: Layer[Any], document: Document, at: int, origin: Origin) -> list[str]:
    table = document["layer"][at].get("weights")
    if not isinstance(table, dict) or not table.keys() & _LISTED or "weights" not in layer.tensors:
        return []
    keys = [key for key in table if key in (*_LISTED, *FILE_KEYS, "rounding", "overflow")]
    edits = [f"{layer.name}.weights.{key}=none" for key in keys]
    drawn = _up_to(applied(document, edits), at + 1, origin).layers[at].tensors["weights"]
    listed = layer.tensors["weights"]
    fits = (drawn.values.shape, drawn.type) == (listed.values.shape, listed.type)
    return [] if fits else edits


def _channel_edits(
    layer: Layer[Any], before: Document, document: Document, at: int, origin: Origin
) -> Iterator[str]:
    lists = dict(_channel_lists(layer, document["layer"][at], before))
    channels = _channels(layer, document, at, origin) if lists else None
    if not isinstance(channels, int) or not 0 < channels <= _MOST_CHANNELS:
        return  # the layer is illegal, and building it will say why
    for key, values in lists.items():
        if len(values) != channels:
            text = json.dumps(list(islice(cycle(values), channels)), separators=(",", ":"))
            yield f"{layer.name}.{'.'.join(map(str, key))}={text}"


def _channel_lists(
    layer: Layer[Any], table: Any, before: Any, key: Key = ()
) -> Iterator[tuple[Key, list[Any]]]:
    """Each list in a layer's table, at any depth, that has an item for each channel."""
    if isinstance(table, list) and table and isinstance(table[0], dict):
        table = dict(enumerate(table, 1))
        before = dict(enumerate(before, 1)) if isinstance(before, list) else None
    if isinstance(table, list) and key[-1] in _FOR_EACH_CHANNEL and len(table) > 1:
        yield key, table
    if not isinstance(table, dict):
        return
    before = before if isinstance(before, dict) else {}
    tensor = layer.tensors.get(tensor_name(key)) if key else None
    is_as_it_was = any(name in table and table[name] == before.get(name) for name in _LISTED)
    is_by_channel = table.get("per_channel", True) and key != ("weights",)
    if tensor and is_as_it_was and is_by_channel and tensor.axes[0] == "depth":
        yield (*key, "raw"), tensor.values.tolist()
    for name, item in table.items():
        yield from _channel_lists(layer, item, before.get(name), (*key, name))


def _channels(layer: Layer[Any], document: Document, at: int, origin: Origin) -> Any:
    """How many the layer puts out, as far as the unchecked document tells."""
    table, source = document["layer"][at], layer.inputs[0]
    for key in ("filters", "units"):
        if key in table:
            return table[key]
    if at:
        return _up_to(document, at, origin).specs[source].shape[0]
    shape = document[source].get("shape")
    return shape[0] if isinstance(shape, list | tuple) and shape else None
