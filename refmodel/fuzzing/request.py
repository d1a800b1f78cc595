"""From the options and the network file's `[vary]` table to the layers that are meant."""

from collections.abc import Mapping, Sequence
from typing import Any

from refmodel.errors import InputError
from refmodel.fuzzing.layers import Layers
from refmodel.fuzzing.space import Space
from refmodel.network import Network
from refmodel.network.vary import VARY, flattened, narrowed

_WHERE = "where"


def layers_of(
    network: Network,
    vary: str | Sequence[str] | Mapping[str, Any],
    where: str | Sequence[str],
    layer: str | None,
    is_simulated: bool,
) -> Layers:
    """`vary` wins over the file, key by key. The conditions of both must hold."""
    if not isinstance(network, Network):
        raise InputError(f"{network!r} is not a network; give refmodel.load(FILE)")
    chosen = network.part(layer).layers
    if is_simulated and layer is None:
        _require_one_output(network)
    base = _ending_with(network, chosen[-1].name)
    table = base.document.get(VARY, {})
    if not isinstance(table, dict):
        raise InputError('vary is not a table; write [vary], and then conv1.filters = "1..40"')
    given = flattened(table)
    conditions = [*_texts(given.pop(_WHERE, [])), *_texts(where)]
    if isinstance(vary, Mapping):
        given |= flattened(dict(vary))
    else:
        for text in _texts(vary):
            key, _, values = text.partition("=")
            given.pop(key.strip(), None)  # so that it is applied after a `*` of the file
            given[key.strip()] = values
    if not given:
        raise InputError(
            "nothing varies; give --vary, such as --vary conv1.filters=1..40, "
            "or add a [vary] table to the network file"
        )
    return Layers(base, Space.read(given), chosen[0].name, conditions)


def _texts(given: Any) -> list[str]:
    return list(map(str, given)) if isinstance(given, list | tuple) else [str(given)]


def _require_one_output(network: Network) -> None:
    if len(outputs := network.outputs) > 1:
        raise InputError(
            f"the network has the outputs {', '.join(outputs)}, and a run checks one dump; "
            f"choose with --layer, such as --layer :{outputs[0]}"
        )


def _ending_with(network: Network, name: str) -> Network:
    """Without the later layers, which a change of shape need not suit."""
    count, whole = network.layers.index(network[name]) + 1, network.document
    if count == len(network.layers):
        return network
    cut = whole | {"layer": whole["layer"][:count]}
    return Network.build(narrowed(whole, cut, ()), network.origin)
