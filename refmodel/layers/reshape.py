"""op = "reshape": `x.reshape(view).transpose(permute).reshape(shape)`, as numpy has it.

`view` is the map's own [channels, height, width] unless given. `shape` may be left out where
three axes remain.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Annotated

from pydantic import Field, StrictInt

from refmodel import exact, limits
from refmodel.datapath import Datapath, moves
from refmodel.errors import InputError
from refmodel.exact import Read
from refmodel.fixed import Array
from refmodel.layers.base import Layer, LayerFields, Variant
from refmodel.layers.schema import Count


class ReshapeFields(LayerFields):
    view: Annotated[tuple[Count, ...], Field(min_length=1, max_length=limits.AXES)] | None = None
    permute: tuple[StrictInt, ...] | None = None
    shape: tuple[Count, Count, Count] | None = None


class Reshape(Layer[ReshapeFields]):
    SCHEMA = ReshapeFields

    def _whole(self, key: str, dims: tuple[int, ...]) -> tuple[int, ...]:
        if prod(dims) != self.source.size:
            raise InputError(
                f"{key} is {list(dims)}, which holds {prod(dims):,} values, but {self.inputs[0]} "
                f"is {self.source} and has {self.source.size:,}; make them equal"
            )
        return dims

    @cached_property
    def view(self) -> tuple[int, ...]:
        return self._whole("view", self.fields.view or self.source.shape)

    @cached_property
    def permute(self) -> tuple[int, ...]:
        axes, given = tuple(range(len(self.view))), self.fields.permute
        if given is not None and tuple(sorted(given)) != axes:
            raise InputError(f"permute is {list(given)}; list each of {list(axes)} once")
        return given or axes

    @cached_property
    def shape(self) -> tuple[int, ...]:
        if self.fields.shape is None and len(self.view) != 3:
            raise InputError("shape is missing; add the output's [channels, height, width]")
        return self._whole("shape", self.fields.shape or tuple(self.view[n] for n in self.permute))

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        place, address = (depth * self.shape[1] + height) * self.shape[2] + width, 0
        for axis in reversed(self.permute):
            place, counter = divmod(place, self.view[axis])
            address += counter * prod(self.view[axis + 1 :])
        _, rows, columns = self.source.shape
        at = (address // (rows * columns), address // columns % rows, address % columns)
        x = Read("input", at, inputs[0].item(at))
        return (yield from self.copying(x))

    def lower(self) -> Datapath:
        return self.only_moving(
            (moves.Reshape(self.view), moves.Transpose(self.permute), moves.Reshape(self.shape))
        )

    def variants(self) -> Iterator[Variant]:
        axes = tuple(range(len(self.view)))
        orders = {axes: "moves no value"}
        for n in axes[1:]:
            order = list(self.permute)
            order[n - 1], order[n] = order[n], order[n - 1]
            orders.setdefault(tuple(order), f"takes the axes of its view in the order {order}")
        for permute, words in orders.items():
            if self._long_axes(permute) != self._long_axes(self.permute):
                changes = {"permute": list(permute), "shape": list(self.shape)}
                yield Variant("layout", words, changes)

    def _long_axes(self, permute: tuple[int, ...]) -> list[int]:
        return [axis for axis in permute if self.view[axis] > 1]
