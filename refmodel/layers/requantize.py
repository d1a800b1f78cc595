"""op = "requantize"."""

from collections.abc import Sequence
from functools import cached_property

from refmodel import exact
from refmodel.exact import Read, Step
from refmodel.fixed import Array, MapSpec
from refmodel.layers.base import Layer, LayerFields
from refmodel.layers.output import OutputFields, OutputStage
from refmodel.layers.schema import Activation
from refmodel.layers.tensors import Tensor
from refmodel.primitives import Program
from refmodel.ranges import Bounds


class RequantizeFields(LayerFields):
    output: OutputFields | None = None
    activation: Activation = "none"


class Requantize(Layer[RequantizeFields]):
    SCHEMA = RequantizeFields

    @cached_property
    def stage(self) -> OutputStage:
        return rescaling(self.source, self.fields.output, self.fields.activation)

    @property
    def output(self) -> MapSpec:
        return self.stage.spec(self.source.shape)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.stage.tensors()

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        return read_through(self.stage, self.source, "input", inputs[0], (depth, height, width))

    @property
    def program(self) -> Program:
        return (self.stage.op,)


def rescaling(source: MapSpec, fields: OutputFields | None, activation: str) -> OutputStage:
    """An output stage that reads a feature map directly."""
    return OutputStage.resolve(
        fields or OutputFields(),
        activation,
        Bounds.of(source),
        source.shape[0],
        subtract=source.zero_point,
    )


def read_through(
    stage: OutputStage, source: MapSpec, name: str, values: Array, at: tuple[int, int, int]
) -> exact.Steps:
    x = Read(name, at, values.item(at))
    yield Step("read", x.value - source.zero_point, source.type.fraction, (x,))
    return (yield from stage.steps(x.value - source.zero_point, source.type.fraction, at[0]))
