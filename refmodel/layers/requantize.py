"""op = "requantize"."""

from collections.abc import Sequence
from functools import cached_property

from refmodel import exact
from refmodel.datapath import Bounds, Chain, Datapath, Map, Operand, Stages, centring
from refmodel.exact import Read, Step
from refmodel.fixed import Array, MapSpec
from refmodel.layers.base import Layer
from refmodel.layers.finish import Finish, FinishFields


class Requantize(Layer[FinishFields]):
    SCHEMA = FinishFields

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        value = yield from read(self.source, "input", inputs[0], (depth, height, width))
        return (yield from self.finish.steps(self.tensors, value, depth))

    @cached_property
    def _centring(self) -> Stages:
        return centring(self.source.type, self.source.zero_point, "input")

    @cached_property
    def finish(self) -> Finish:
        values = Chain(self._centring, Bounds.of(self.source.type)).result
        return Finish.resolve(self.fields, self.loaded, values, self.source.shape[0])

    def lower(self) -> Datapath:
        passed_on = Map((Operand(self.source.type),))
        return (self.finish.node([self.gather()], passed_on, self.source.shape, self._centring),)


def read(source: MapSpec, name: str, values: Array, at: tuple[int, int, int]) -> exact.Steps:
    """For the literal model: one element of a map, less its zero point."""
    x = Read(name, at, values.item(at))
    value = exact.centred(x.value, source.type, source.zero_point)
    yield Step("read", value, source.type.fraction, (x,))
    return value
