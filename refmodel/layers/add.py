"""op = "add"."""

from collections.abc import Sequence
from functools import cached_property

from refmodel import exact, primitives, ranges
from refmodel.errors import InputError, located
from refmodel.exact import Read, Step, float32
from refmodel.fixed import Array, MapSpec
from refmodel.layers.base import Layer, LayerFields, input_name
from refmodel.layers.output import OutputFields, OutputStage, float_zero_point
from refmodel.layers.requantize import read_through, rescaling
from refmodel.layers.schema import Activation, Scale
from refmodel.layers.tensors import Tensor
from refmodel.primitives import FloatAdd, Program
from refmodel.ranges import Bounds

_WIDEST_FLOAT_SUM = 1 << 25  # with float32's 24 bits and five terms, it stays exact in float64


class AddFields(LayerFields):
    ALTERNATIVES = (("terms", "float_scales"),)

    terms: tuple[OutputFields, ...] | None = None
    float_scales: tuple[Scale, Scale, Scale] | None = None
    output: OutputFields | None = None
    activation: Activation = "none"


class Add(Layer[AddFields]):
    SCHEMA = AddFields
    MANY_INPUTS = True

    @cached_property
    def terms(self) -> list[OutputStage]:
        """How each input reaches the adder: by its entry in `terms`, or else exactly."""
        fields = self.fields.terms or (None,) * len(self.sources)
        if len(fields) != len(self.sources):
            raise InputError(f"terms has {len(fields)} tables; give one for each input")
        with located("terms"):
            stages = [rescaling(s, f, "none") for s, f in zip(self.sources, fields, strict=True)]
        if any(stage.op.zero_point for stage in stages):
            raise InputError("a term has a zero_point; only the output can")
        return stages

    @cached_property
    def stage(self) -> OutputStage:
        f = self.fields
        if any(source.shape != self.source.shape for source in self.sources):
            shapes = ", ".join(
                f"{n} is {s}" for n, s in zip(self.inputs, self.sources, strict=True)
            )
            raise InputError(f"its inputs must have one shape, but {shapes}")
        total = ranges.after(self._sum, [Bounds.of(source) for source in self.sources])
        channels = self.source.shape[0]
        stage = OutputStage.resolve(f.output or OutputFields(), f.activation, total, channels)
        if f.float_scales:
            stage.require_plain("float_scales", 0)
            return stage.having(stage.op.zero_point)
        return stage

    @property
    def output(self) -> MapSpec:
        return self.stage.spec(self.source.shape)

    @property
    def tensors(self) -> dict[str, Tensor]:
        found = self.stage.tensors()
        for n, term in enumerate(self.terms):
            found |= term.tensors(f"{input_name(n)}_")
        return found

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        at = (depth, height, width)
        if self.fields.float_scales:
            a, b = (Read(input_name(n), at, x.item(at)) for n, x in enumerate(inputs))
            scale_a, scale_b, scale = map(float32, self.fields.float_scales)
            ratio_a, ratio_b = float32(scale_a / scale), float32(scale_b / scale)
            zero_a, zero_b = (source.zero_point for source in self.sources)
            zeros = float32(ratio_a * zero_a + float32(ratio_b * zero_b))
            fixed = float32(self.output.zero_point - zeros)
            real = float32(a.value * ratio_a + float32(b.value * ratio_b + fixed))
            yield Step("float32 add", real, 0, (a, b))
            return (yield from self.stage.steps(real, 0, depth))
        total, fraction = 0, max(term.op.cast.type.fraction for term in self.terms)
        for n, (term, source) in enumerate(zip(self.terms, self.sources, strict=True)):
            value = yield from read_through(term, source, input_name(n), inputs[n], at)
            total += value << fraction - term.op.cast.type.fraction
            yield Step("accumulate", total, fraction)
        return (yield from self.stage.steps(total, fraction, depth))

    @cached_property
    def _sum(self) -> primitives.Add | FloatAdd:
        f = self.fields
        if f.float_scales is None:
            return primitives.Add(tuple(term.op for term in self.terms))
        if len(self.sources) != 2:
            raise InputError(f"float_scales adds two inputs, not {len(self.sources)}")
        a, b = self.sources
        zero_point = float_zero_point(f.output, self.sources)
        size = max(a.type.range.magnitude, b.type.range.magnitude, abs(zero_point))
        if size * max(f.float_scales) > _WIDEST_FLOAT_SUM * min(f.float_scales):
            raise InputError(
                f"float_scales {list(f.float_scales)} are too far apart; keep them within a "
                f"factor of {_WIDEST_FLOAT_SUM // size:,}"
            )
        return FloatAdd((a, b), f.float_scales, zero_point)

    @property
    def program(self) -> Program:
        return self._sum, self.stage.op
