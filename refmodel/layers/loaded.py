"""What one layer's hardware loads: its tensors by name, and which of them differ by case."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, StrictBool, StrictInt, TypeAdapter

from refmodel import limits
from refmodel.datapath import Parameter
from refmodel.errors import InputError, located
from refmodel.fixed import NumberType, Range
from refmodel.layers.schema import Fields, PerChannel, require_channels, require_not_bipolar
from refmodel.layers.tensors import Origin, Tensor, TensorFields

PER_CASE = ("weights", "bias", "multiplier", "shift")

Key = tuple[str | int, ...]
"""A place in a layer's table. Lists of tables count from 1."""


class ConstantFields(TensorFields):
    """A multiplier, a shift, an offset or a zero point that comes as weights do."""

    per_channel: StrictBool = True


class ShiftFields(ConstantFields):
    left: StrictBool = False
    """Its numbers count places to the left, as TFLite's do."""


def _numbers_or_table(numbers: Any, schema: type[ConstantFields]) -> PlainValidator:
    adapter = cache(lambda: TypeAdapter(numbers))  # built on first use, to spare start-up

    def validate(value: object) -> object:
        if isinstance(value, dict):
            return schema.model_validate(value)
        return adapter().validate_python(value)

    return PlainValidator(validate)


def _written(value: Any) -> Any:
    if isinstance(value, Fields):
        return value.written()
    if isinstance(value, int):
        return value
    return value[0] if len(value) == 1 else list(value)


_AS_WRITTEN = PlainSerializer(_written)
_Factor = Annotated[StrictInt, Field(gt=-1 << 63, lt=1 << 63)]
Places = Annotated[StrictInt, Field(ge=-limits.SUM_BITS, le=limits.SUM_BITS)]
Constants = Annotated[
    tuple[int, ...] | ConstantFields,
    _numbers_or_table(PerChannel[_Factor], ConstantFields),
    _AS_WRITTEN,
]
ShiftCounts = Annotated[
    tuple[int, ...] | ShiftFields, _numbers_or_table(PerChannel[Places], ShiftFields), _AS_WRITTEN
]
Constant = Annotated[
    int | ConstantFields, _numbers_or_table(StrictInt, ConstantFields), _AS_WRITTEN
]


def tensor_name(key: Key) -> str:
    """`multiplier` for output.multiplier, `stage1_shift` for stages.1.shift, and so on."""
    words: list[str] = []
    for step in key:
        if isinstance(step, str):
            words.append(step)
        elif words[-1] == "terms":
            words[-1] = "input" if step == 1 else f"input{step}"
        else:
            words[-1] = f"{words[-1].removesuffix('s')}{step}"
    return "_".join(word for word in words if word != "output").replace("weights_", "weight_")


def tensor_tables(fields: object, key: Key = ()) -> Iterator[tuple[Key, TensorFields]]:
    """Every table within `fields` that describes a tensor, the outer ones first."""
    if isinstance(fields, TensorFields):
        yield key, fields
    if isinstance(fields, Fields):
        for name in type(fields).model_fields:
            yield from tensor_tables(getattr(fields, name), (*key, name))
    elif isinstance(fields, tuple) and fields and isinstance(fields[0], Fields):
        for number, item in enumerate(fields, 1):
            yield from tensor_tables(item, (*key, number))


class Loaded:
    """Filled in as the layer is resolved."""

    def __init__(self, layer: str, origin: Origin, per_case: tuple[str, ...]) -> None:
        self._layer, self._origin, self.per_case = layer, origin, per_case
        self.tensors: dict[str, Tensor] = {}

    def read(
        self,
        key: Key,
        fields: TensorFields,
        axes: tuple[str, ...],
        shape: tuple[int, ...],
        default: NumberType | None = None,
    ) -> Tensor:
        name = tensor_name(key)
        with located(key[-1]):
            tensor = fields.tensor(axes, shape, self._origin, f"{self._layer}.{name}", default)
        self.tensors[name] = tensor
        return tensor

    def constants(
        self, key: Key, given: tuple[int, ...] | ConstantFields, channels: int, type: NumberType
    ) -> Tensor:
        """One number, or one for each channel. `type` is for a list, or a table that has none."""
        name = tensor_name(key)
        if isinstance(given, tuple):
            if name in self.per_case and len(given) > 1:
                given = tuple(np.resize(np.array(given, object), channels))  # they only set a range
            require_channels(str(key[-1]), given, channels)
            self.tensors[name] = Tensor(np.array(given, type.dtype), type, ("depth",))
            return self.tensors[name]
        tensor = self.read(key, given, ("depth",), (channels if given.per_channel else 1,), type)
        if key[-1] != "zero_point":
            require_not_bipolar(tensor.type)
        return tensor

    def parameter(self, name: str, has_point: bool = True) -> Parameter:
        """A tensor as the datapath holds it. Without a point, it counts in the steps it meets."""
        tensor = self.tensors[name]
        values = tensor.values
        if tensor.axes == ("depth",):
            values = values.astype(object).reshape(-1, 1, 1)
        varies = (tensor.legal or tensor.type.range) if name in self.per_case else None
        return Parameter(
            values, name, tensor.type, tensor.type.fraction if has_point else None, varies
        )

    def require_per_case(self) -> None:
        for name in self.per_case:
            if name not in PER_CASE:
                raise InputError(f"per_case has {name!r}; choose from: {', '.join(PER_CASE)}")
            if name not in self.tensors:
                raise InputError(f"per_case has {name}, but the layer has no {name}; drop it")


def holding(values: tuple[int, ...], *widths: int) -> NumberType:
    """The first of these signed widths that holds all the values."""
    needed = Range(min(values), max(values)).signed_bits
    return NumberType(True, next((bits for bits in widths if bits >= needed), needed))
