"""Noticing golden outputs that test nothing, because they are constant or mostly saturated."""

from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import Clamp, Interpolate, Limit, Scale, Table
from refmodel.datapath.stages import last_limits
from refmodel.fixed import Array, NumberType, Range
from refmodel.layers.base import Layer
from refmodel.network import Maps, Network


class Spread(NamedTuple):
    """What one map held."""

    values: Range
    saturated: int
    total: int

    def joined(self, other: "Spread") -> "Spread":
        values = self.values.joined(other.values)
        return Spread(values, self.saturated + other.saturated, self.total + other.total)

    @property
    def is_constant(self) -> bool:
        return self.values.low == self.values.high and self.total > 1


class Health:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._limits = {layer.name: _limits(layer) for layer in network.layers}
        self._seen: dict[str, Spread] = {}

    def measure(self, maps: Maps) -> dict[str, Spread]:
        """May be called from any thread."""
        return {
            name: _spread(values, self._limits.get(name, ()))
            for name, values in maps.items()
            if name in self._network.specs
        }

    def add(self, spreads: dict[str, Spread]) -> None:
        for name, spread in spreads.items():
            self._seen[name] = spread.joined(self._seen[name]) if name in self._seen else spread

    def warnings(self, which: str) -> list[str]:
        """`which` names the cases that were measured."""
        found = []
        for layer in self._network.layers:
            spread, type = self._seen[layer.name], layer.output.type
            is_saturated = 2 * spread.saturated > spread.total
            if spread.is_constant:
                state = f"every output{which} is {type.real(spread.values.low)}, which tests little"
            elif is_saturated:
                state = f"{spread.saturated / spread.total:.0%} of the outputs{which} are saturated"
            else:
                continue
            found.append(f"{layer.name}: {state}. {self._cause(layer, is_saturated)}")
        return found

    def _cause(self, layer: Layer[Any], is_saturated: bool) -> str:
        source, type = self._seen[layer.inputs[0]], layer.output.type
        roles = {stage.role for stage in layer.datapath[-1].stages}
        if is_saturated and "entry" in roles:
            low, high = map(layer.source.type.real, source.values)
            return (
                f"Its input runs from {low} to {high}, mostly where the table is flat. Scale that "
                "down: give the input or the weights before it more fraction bits, "
                "or centre those weights on zero."
            )
        if all(self._seen[name].is_constant for name in layer.inputs):
            remedy = "Use livelier inputs." if layer.inputs[0] == "input" else "Mend that first."
            return f"It reads {layer.inputs[0]}, which is constant too. {remedy}"
        stages = layer.datapath[-1].stages
        if is_saturated and any(isinstance(each, Scale) and each.multiplier for each in stages):
            return "Its multiplier suits smaller inputs than these. Give real ones with --input."
        if is_saturated:
            coarser = NumberType(type.signed, type.bits, type.fraction - 2)
            remedy = "Widen the clamp" if "clamp" in roles else "Give the output more integer bits"
            return (
                f"Its results are too large for {type}. {remedy}, as in "
                f"--set {layer.name}.output.type={coarser}, or use smaller inputs or weights."
            )
        if "activation" in roles and self._seen[layer.name].values.low == layer.output.zero_point:
            return (
                "No result is above zero, so relu removes them all. Check the weights and the bias."
            )
        return (
            f"Its results all come to one step of {type}. "
            "Give the output more fraction bits, or use larger inputs or weights."
        )


def _limits(layer: Layer[Any]) -> tuple[int, ...]:
    """The outputs at which the layer is saturated. The zeros of a relu are not among them."""
    node = layer.datapath[-1]
    last, found = node.stages[-1] if node.stages else None, last_limits(node.stages)
    if isinstance(last, Table | Interpolate):
        return tuple(set(last.entries.bounds.range))
    if found is None or not isinstance(last, Limit):
        return ()
    start, (low, high) = found
    wanted, clamps = (
        node.chain.bounds[start].range,
        [s for s in node.stages[start:] if isinstance(s, Clamp)],
    )
    if not last.cast.saturates and all(clamp.high is None for clamp in clamps):
        return ()
    is_relu = any(clamp.role == "activation" and clamp.low == low for clamp in clamps)
    ends = [low] if wanted.low < low and not is_relu else []
    return (*ends, high) if wanted.high > high else tuple(ends)


def _spread(values: Array, limits: tuple[int, ...]) -> Spread:
    saturated = sum(int(np.count_nonzero(values == limit)) for limit in limits)
    return Spread(Range.of(values), saturated, values.size)
