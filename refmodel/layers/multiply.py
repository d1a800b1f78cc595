"""op = "multiply": the exact product of two maps, or of a map and a `constant`."""

from collections.abc import Sequence
from functools import cached_property

from refmodel import exact
from refmodel.datapath import Datapath, Map, Operand, Scale, Stages
from refmodel.exact import Step
from refmodel.fixed import Array
from refmodel.layers.finish import Finish
from refmodel.layers.operands import Elementwise, ElementwiseFields, however_rounded


class Multiply(Elementwise[ElementwiseFields]):
    SCHEMA = ElementwiseFields

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        product = 1
        for term, values in zip(self.terms, self.values(inputs), strict=True):
            product *= yield from term.steps(self.tensors, values, depth, height, width)
        yield Step("multiply", product, self._point)
        return (yield from self.finish.steps(self.tensors, product, depth))

    @property
    def _point(self) -> int:
        return sum(term.point for term in self.terms)

    @cached_property
    def _combine(self) -> Map:
        terms = self.terms[: len(self.sources)]
        return Map(tuple(Operand(term.source.type, term.stages) for term in terms), "multiply")

    @cached_property
    def _times_constant(self) -> Stages:
        if self.fields.constant is None:
            return ()
        return (Scale(self._point, multiplier=self.constant(), role="constant"),)

    @cached_property
    def finish(self) -> Finish:
        products = however_rounded(self._combine, self._times_constant)
        return Finish.resolve(self.fields, self.loaded, products, self.shape[0])

    def lower(self) -> Datapath:
        return (self.finish.node(self.gathers(), self._combine, self.shape, self._times_constant),)
