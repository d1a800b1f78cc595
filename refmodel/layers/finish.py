"""How most layers end: any `stages`, any `thresholds`, and then `output`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, Self

from pydantic import Field

from refmodel import exact, limits
from refmodel.datapath import Bounds, Chain, Combine, Gather, Node, Parameter, Stages, Thresholds
from refmodel.errors import InputError
from refmodel.exact import Read, Step
from refmodel.fixed import MapSpec, NumberType
from refmodel.layers.base import LayerFields
from refmodel.layers.loaded import ConstantFields, Key, Loaded
from refmodel.layers.output import OutputFields, OutputStage, SlopeFields, StageFields, Tensors
from refmodel.layers.schema import Activation, Count, require_not_bipolar

StageList = Annotated[tuple[StageFields, ...], Field(max_length=limits.STAGES)]


class ThresholdFields(ConstantFields):
    count: Count | None = None


class FinishFields(LayerFields):
    stages: StageList | None = None
    thresholds: ThresholdFields | None = None
    output: OutputFields | None = None
    activation: Activation = "none"
    slope: SlopeFields | None = None

    @property
    def has_ending(self) -> bool:
        tables = (self.stages, self.thresholds, self.output, self.slope)
        return any(tables) or self.activation != "none"


@dataclass(frozen=True)
class Series:
    """Output tables, one after another."""

    tables: tuple[OutputStage, ...]
    fraction: int
    """The binary point of the result."""

    @classmethod
    def resolve(
        cls,
        key: Key,
        listed: Sequence[StageFields] | None,
        loaded: Loaded,
        channels: int,
        fraction: int,
        divisor: Parameter | None = None,
    ) -> Self:
        tables: list[OutputStage] = []
        for number, fields in enumerate(listed or (), 1):
            own = (*key, "stages", number)
            stage = OutputStage(
                own,
                fields,
                loaded,
                channels,
                fraction,
                activation=fields.activation,
                slope=fields.slope,
                slope_key=(*own, "slope"),
                divisor=None if tables else divisor,
            )
            if fields.zero_point:
                raise InputError(f"{stage.table} has a zero_point; only the output can. Use offset")
            if fields.type:
                require_not_bipolar(fields.type)
            assert stage.stages  # this finds its errors, and says where they are
            tables.append(stage)
            fraction = stage.point
        return cls(tuple(tables), fraction)

    @property
    def stages(self) -> Stages:
        return tuple(stage for table in self.tables for stage in table.stages)

    def steps(self, tensors: Tensors, value: int | Fraction, channel: int) -> exact.Steps:
        for table in self.tables:
            value = yield from table.steps(tensors, value, channel)
        return value  # type: ignore[return-value]


@dataclass(frozen=True)
class Finish:
    series: Series
    thresholds: Thresholds | None
    last: OutputStage

    @classmethod
    def resolve(
        cls,
        fields: FinishFields,
        loaded: Loaded,
        source: Bounds,
        channels: int,
        *,
        divisor: Parameter | None = None,
        bias: Parameter | None = None,
        keeps: MapSpec | None = None,
    ) -> Self:
        """Without a type in `output`, the result is like `keeps` or, lacking that, exact."""
        series = Series.resolve((), fields.stages, loaded, channels, source.fraction, divisor)
        output, source = fields.output or OutputFields(), Chain(series.stages, source).result
        divisor, thresholds = None if series.tables else divisor, None
        if fields.thresholds:
            if divisor or bias:
                raise InputError(
                    "thresholds take a finished integer; round an average in `stages` first, "
                    'and add a bias at "start" or "end"'
                )
            thresholds, keeps = _thresholds(fields.thresholds, output.type, loaded, channels), None
            source = thresholds.bounds(source)
        last = OutputStage(
            ("output",),
            output,
            loaded,
            channels,
            source.fraction,
            source,
            fields.activation,
            fields.slope,
            divisor=divisor,
            bias=bias,
            keeps=keeps,
        )
        if thresholds:
            last = last.having("thresholds", 0, source.fraction)
        return cls(series, thresholds, last)

    def having(self, key: str, included: int, fraction: int) -> Self:
        """For a rule that gives stored values itself, with this much of a zero point in them."""
        if self.series.tables or self.thresholds:
            raise InputError(f"{key} gives stored values; drop stages and thresholds")
        require_not_bipolar(self.last.type)
        return replace(self, last=self.last.having(key, included, fraction))

    @property
    def stages(self) -> Stages:
        counting = (self.thresholds,) if self.thresholds else ()
        return *self.series.stages, *counting, *self.last.stages

    def node(
        self,
        gathers: Sequence[Gather],
        combine: Combine,
        shape: tuple[int, int, int],
        first: Stages = (),
    ) -> Node:
        """A layer's last node, which ends in `first` and then this."""
        stages = (*first, *self.stages)
        return Node(
            tuple(gathers), combine, stages, MapSpec(shape, self.last.type, self.last.zero_point)
        )

    def steps(self, tensors: Tensors, value: int | Fraction, channel: int) -> exact.Steps:
        """The literal model."""
        value = yield from self.series.steps(tensors, value, channel)
        if self.thresholds:
            tensor, real = tensors["thresholds"], exact.scaled(value, -self.series.fraction)
            row, value = channel % len(tensor.values), 0
            for number, stored in enumerate(tensor.values[row].tolist()):
                if real >= exact.scaled(stored, -tensor.type.fraction):
                    value += 1
                    reached = Read("thresholds", (row, number), stored)
                    yield Step("reach threshold", value, self.last.fraction, (reached,))
        return (yield from self.last.steps(tensors, value, channel))


def _thresholds(
    fields: ThresholdFields, output: NumberType | None, loaded: Loaded, channels: int
) -> Thresholds:
    count = fields.count or (output and (1 << output.bits) - 1)
    if not count:
        raise InputError("thresholds.count is missing; add it, or give the output a type")
    limits.require("the number of thresholds", count, limits.THRESHOLDS, "give a smaller count")
    shape = (channels if fields.per_channel else 1, count)
    require_not_bipolar(loaded.read(("thresholds",), fields, ("depth", "index"), shape).type)
    fraction = output.fraction if output else 0
    return Thresholds(loaded.parameter("thresholds"), fraction, table="thresholds", role="count")


def float_zero_point(fields: OutputFields | None, sources: Sequence[MapSpec]) -> int:
    """The output zero point of a layer with `float_scales`, whose inputs must be small integers."""
    if fields is None or fields.type is None or not isinstance(fields.zero_point, int):
        raise InputError("float_scales needs output.type and output.zero_point; add them")
    for type in (fields.type, *(source.type for source in sources)):
        if type.bits > 16 or type.fraction or type.is_bipolar:
            raise InputError(f"float_scales is for integers of up to 16 bits, not {type}")
    return fields.zero_point
