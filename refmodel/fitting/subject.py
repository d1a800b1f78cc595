"""The layer that is being fitted, and the same layer with other keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from refmodel.fixed import Array, NumberType
from refmodel.layers.base import Layer
from refmodel.layers.mac import MacLayer
from refmodel.network import Maps
from refmodel.network.graph import Document
from refmodel.network.settings import with_keys

Changes = dict[str, Any]
"""Values for dotted keys of the layer's table. None removes a key."""

INPUT_ZERO = "input.zero_point"
"""The one key that belongs to the network's input, and not to the layer."""

_DEFAULTS = {
    "output.rounding": "half_up",
    "output.overflow": "saturate",
    "output.multiplier": 1,
    "output.shift": 0,
    "output.scaling": "once",
    "output.zero_point": 0,
    "weights.zero_point": 0,
    "pad_mode": "zero",
}


@dataclass(frozen=True, eq=False)
class Subject:
    rough: Layer[Any]
    table: Document
    after: tuple[Layer[Any], ...] = ()
    """The layers between it and the dump, which are taken to be right."""
    owns_input: bool = False
    """Whether it alone reads the network's input, whose layout and zero point it can then tell."""
    may_flip: bool = False
    """Whether the dump can also be read with the other signedness."""

    @property
    def mac(self) -> MacLayer[Any] | None:
        return self.rough if isinstance(self.rough, MacLayer) else None

    @property
    def has_fixed_factor(self) -> bool:
        """Whether the multiplier and the shift are the same in every case."""
        return not {"multiplier", "shift"} & set(self.rough.per_case)

    def takes(self, key: str) -> bool:
        return self.rough.SCHEMA.takes(self.table, key)

    def value(self, key: str, changes: Mapping[str, Any] | None = None) -> Any:
        """What a key is under these changes or, without any, in the rough description."""
        changes = changes or {}
        if key in changes:
            return _DEFAULTS.get(key) if changes[key] is None else changes[key]
        if key == INPUT_ZERO:
            return self.rough.source.zero_point
        first, *rest = key.split(".")
        found = changes.get(first, self.table.get(first))
        for step in rest:
            found = found.get(step) if isinstance(found, dict) else None
        return _DEFAULTS.get(key) if found is None else found

    def real(self, changes: Changes) -> Changes:
        """Only those that change something."""
        kept = {key: changes[key] for key in changes if self.value(key, changes) != self.value(key)}
        if "bias" in kept:  # it is gone, and its own keys with it
            return {key: value for key, value in kept.items() if not key.startswith("bias.")}
        return kept

    def edited(self, changes: Changes) -> Document:
        own = {key: value for key, value in self.real(changes).items() if key != INPUT_ZERO}
        return with_keys(self.table, self.rough.SCHEMA, own)

    def layer(self, changes: Changes) -> Layer[Any]:
        """Raises InputError for keys that the layer does not allow together."""
        sources = self.rough.sources
        if INPUT_ZERO in changes:
            sources = (replace(sources[0], zero_point=changes[INPUT_ZERO]), *sources[1:])
        fields = self.rough.SCHEMA.read(self.edited(changes))
        return replace(self.rough, fields=fields, sources=sources)

    def run(self, changes: Changes, maps: Maps) -> Array:
        """What the dump would hold for these cases."""
        layer, known = self.layer(changes), dict(maps)
        specs = {layer.name: layer.output}
        known[layer.name] = layer.run(known)
        for layer in self.after:
            pairs = zip(layer.inputs, layer.sources, strict=True)
            sources = tuple(specs.get(name, spec) for name, spec in pairs)
            if sources != layer.sources:
                layer = replace(layer, sources=sources)
            specs[layer.name], known[layer.name] = layer.output, layer.run(known)
        return known[layer.name]

    def output_type(self, changes: Changes) -> NumberType:
        written = changes.get("output.type")
        return NumberType.parse(written) if written else self.rough.output.type

    @cached_property
    def product_fraction(self) -> int:
        return sum(port.fraction for port in self.mac.ports) if self.mac else 0

    def settings(self, changes: Changes) -> list[str]:
        """As values of `--set`."""
        return [
            f"{key if key == INPUT_ZERO else f'{self.rough.name}.{key}'}={text(value)}"
            for key, value in self._single_keys(self.real(changes))
        ]

    def _single_keys(self, changes: Changes) -> Iterator[tuple[str, Any]]:
        for key, value in changes.items():
            if not isinstance(value, dict) or "." in key:
                yield key, value
                continue
            before = self.table.get(key, {})
            yield from ((f"{key}.{inner}", None) for inner in before if inner not in value)
            for inner, item in value.items():
                if before.get(inner) != item:
                    yield f"{key}.{inner}", item


def text(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={text(item)}" for key, item in value.items()) + "}"
    is_word = value is None or isinstance(value, bool)
    return str(value).lower() if is_word else str(value).replace(" ", "")
