"""op = "dense"."""

from collections.abc import Sequence

from refmodel import exact
from refmodel.datapath import Gather
from refmodel.datapath.moves import Reshape
from refmodel.exact import Read
from refmodel.fixed import Array
from refmodel.layers.mac import MacFields, MacLayer
from refmodel.layers.schema import Count
from refmodel.shapes import Window


class DenseFields(MacFields):
    units: Count


class Dense(MacLayer[DenseFields]):
    SCHEMA = DenseFields

    @property
    def window(self) -> Window:
        return Window.over((1, 1), (1, 1))

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.fields.units, self.source.size, 1, 1

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        _, rows, columns = self.source.shape

        def operands(channel: int, i: int, j: int) -> tuple[Read, tuple[int, ...]]:
            at = (channel // (rows * columns), channel // columns % rows, channel % columns)
            return Read("input", at, inputs[0].item(at)), (depth, channel, i, j)

        return self.multiply_accumulate(depth, operands)

    def windows(self) -> Gather:
        return self.gather(moves=(Reshape((self.source.size, 1, 1)),))
