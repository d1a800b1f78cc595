"""op = "crop"."""

from collections.abc import Sequence
from functools import cached_property

from refmodel import exact
from refmodel.datapath import Datapath
from refmodel.datapath.moves import Slice
from refmodel.errors import InputError
from refmodel.exact import Read
from refmodel.fixed import Array
from refmodel.layers.base import Layer, LayerFields
from refmodel.layers.schema import Padding


class CropFields(LayerFields):
    margin: Padding


class Crop(Layer[CropFields]):
    SCHEMA = CropFields

    @cached_property
    def margin(self) -> tuple[int, int, int, int]:
        """What is cut off: top, left, bottom, right."""
        margin, (_, rows, columns) = self.fields.margin, self.source.shape
        if margin == "same":
            raise InputError(
                'margin is "same"; write a number, [h, w] or [top, left, bottom, right]'
            )
        if margin[0] + margin[2] >= rows or margin[1] + margin[3] >= columns:
            raise InputError(f"margin {list(margin)} leaves nothing of {rows}x{columns}; cut less")
        return margin

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        at = (depth, height + self.margin[0], width + self.margin[1])
        x = Read("input", at, inputs[0].item(at))
        return (yield from self.copying(x))

    def lower(self) -> Datapath:
        (top, left, bottom, right), (channels, rows, columns) = self.margin, self.source.shape
        kept = (range(channels), range(top, rows - bottom), range(left, columns - right))
        return self.only_moving((Slice(kept),))
