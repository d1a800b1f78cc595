"""op = "slice": `channel`, `height` and `width` are each [start, stop] or [start, stop, step].

They count as Python's slices do. An axis that is not named is kept whole.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

from pydantic import Field, StrictInt

from refmodel import exact
from refmodel.datapath import Datapath, moves
from refmodel.errors import InputError
from refmodel.exact import Read
from refmodel.fixed import Array
from refmodel.layers.base import Layer, LayerFields
from refmodel.order import MAP_AXES

Span = Annotated[tuple[StrictInt, ...], Field(min_length=2, max_length=3)]


class SliceFields(LayerFields):
    channel: Span | None = None
    height: Span | None = None
    width: Span | None = None


class Slice(Layer[SliceFields]):
    SCHEMA = SliceFields

    @cached_property
    def kept(self) -> list[range]:
        found = []
        for axis, size in zip(MAP_AXES, self.source.shape, strict=True):
            span = getattr(self.fields, axis) or (0, size)
            if span[2:] == (0,):
                raise InputError(f"{axis} is {list(span)}, whose step is 0; give 1 or more")
            kept = range(size)[slice(*span)]
            if not kept:
                raise InputError(
                    f"{axis} is {list(span)}, which keeps none of {size}; write [start, stop], "
                    "with stop one past the last that is kept"
                )
            found.append(kept if len(kept) > 1 else range(kept[0], kept[0] + 1))
        return found

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        channels, rows, columns = self.kept
        at = (channels[depth], rows[height], columns[width])
        x = Read("input", at, inputs[0].item(at))
        return (yield from self.copying(x))

    def lower(self) -> Datapath:
        rising = moves.Slice(tuple(kept if kept.step > 0 else kept[::-1] for kept in self.kept))
        falling = tuple(axis for axis, kept in enumerate(self.kept) if kept.step < 0)
        return self.only_moving((rising, moves.Flip(falling)) if falling else (rising,))
