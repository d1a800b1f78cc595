"""op = "pad": a border round a map, or more channels before and after it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import Field, StrictInt

from refmodel import exact, limits
from refmodel.datapath import Datapath, moves
from refmodel.errors import InputError
from refmodel.exact import Read
from refmodel.fixed import Array, Range
from refmodel.layers.base import Layer, LayerFields, Variant
from refmodel.layers.schema import AnyCase, Padding, require_stored

Mode = Literal["zero", "edge", "reflect", "symmetric", "wrap"]
Side = Annotated[StrictInt, Field(ge=0)]


class PadFields(LayerFields):
    ALTERNATIVES = (("pad_mode", "pad_value"),)

    padding: Padding = (0, 0, 0, 0)
    channels: tuple[Side, Side] | None = None
    pad_mode: Annotated[Mode, AnyCase] | None = None
    pad_value: StrictInt | None = None


class Pad(Layer[PadFields]):
    SCHEMA = PadFields

    @cached_property
    def sides(self) -> tuple[tuple[int, int], ...]:
        """Before and after each axis."""
        if self.fields.padding == "same":
            raise InputError(
                'padding is "same"; write a number, [h, w] or [top, left, bottom, right]'
            )
        top, left, bottom, right = self.fields.padding
        sides = (self.fields.channels or (0, 0), (top, bottom), (left, right))
        size = 1
        for (before, after), length in zip(sides, self.source.shape, strict=True):
            size *= before + length + after
        limits.require("its output's size", size, limits.TENSOR_ELEMENTS, "pad it less")
        return sides

    @property
    def mode(self) -> Mode:
        return self.fields.pad_mode or "zero"

    @cached_property
    def pad_value(self) -> int:
        value = self.fields.pad_value
        if value is None and self.source.type.is_bipolar and self.mode == "zero":
            raise InputError("a bipolar map cannot hold zero; give pad_value or another pad_mode")
        value = self.source.zero_point if value is None else value
        require_stored("pad_value", Range(value, value), self.source.type)
        return value

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        at = []
        for place, (before, _), size in zip(
            (depth, height, width), self.sides, self.source.shape, strict=True
        ):
            place -= before
            while self.mode != "zero" and not 0 <= place < size:
                if self.mode == "edge" or size == 1:
                    place = min(max(place, 0), size - 1)
                elif self.mode == "wrap":
                    place %= size
                elif self.mode == "reflect":
                    place = -place if place < 0 else 2 * (size - 1) - place
                else:
                    place = -1 - place if place < 0 else 2 * size - 1 - place
            at.append(place)
        x = Read("input", None, self.pad_value)
        if all(0 <= place < size for place, size in zip(at, self.source.shape, strict=True)):
            x = Read("input", tuple(at), inputs[0].item(*at))
        return (yield from self.copying(x))

    def lower(self) -> Datapath:
        if self.mode == "zero":
            before, after = zip(*self.sides, strict=True)
            return self.only_moving((moves.Pad(before, after),), self.pad_value)
        takes = (
            moves.Take(axis, np.pad(np.arange(size), sides, self.mode))
            for axis, (size, sides) in enumerate(zip(self.source.shape, self.sides, strict=True))
            if any(sides)
        )
        return self.only_moving(tuple(takes))

    def variants(self) -> Iterator[Variant]:
        for mode in get_args(Mode):
            if mode != self.mode:
                changes = {"pad_value": None, "pad_mode": mode}
                yield Variant("padding", f'pads as pad_mode = "{mode}" does', changes)
