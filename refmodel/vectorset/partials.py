"""`--partials`: which layers of a set have their partial sums written."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import TypeAlias

from refmodel.errors import InputError, located
from refmodel.network import Network
from refmodel.network.partials import Partials, has_sums

Loops: TypeAlias = str | Sequence[str] | Mapping[str, str]
"""A loop, or several as on the command line (`channel/4`, `"conv2=i"`), or loops by layer."""

_BATCH_VALUES = 1 << 21  # partial sums in one batch


def chosen_partials(network: Network, given: Loops) -> list[Partials]:
    """A plain loop is for each layer whose accumulator runs over it. A layer's own one wins."""
    if isinstance(given, Mapping):
        given = [f"{layer}={loop}" for layer, loop in given.items()]
    plain, named = dict[str, Partials](), dict[str, Partials]()
    for entry in [given] if isinstance(given, str) else given:
        name, _, loop = (part.strip() for part in entry.rpartition("="))
        with located(f"--partials {entry}"):
            if name:
                named[name] = Partials.of(network[name], loop)
            else:
                plain |= _wherever_possible(network, loop)
    found = plain | named
    return [found[layer.name] for layer in network.layers if layer.name in found]


def _wherever_possible(network: Network, loop: str) -> dict[str, Partials]:
    found, errors = {}, []
    for layer in filter(has_sums, network.layers):
        try:
            found[layer.name] = Partials.of(layer, loop)
        except InputError as error:
            errors.append(error)
    if found:
        return found
    if errors:
        raise errors[0]
    raise InputError("it needs a conv, dense or pool layer; these have no accumulator")


def batch_cases(network: Network, partials: Sequence[Partials]) -> int:
    """How many cases to compute at a time."""
    values = sum(prod(each.shape) for each in partials)
    return max(min(network.batch_cases, _BATCH_VALUES // max(values, 1)), 1)
