"""op = "concat": maps laid end to end along `axis`.

Maps of one type and zero point are copied. Otherwise, or with `terms` or any key of the ending,
each value goes the way that it would through `add`.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from refmodel import exact, limits
from refmodel.datapath import Datapath, Gather, Map, Node, Operand
from refmodel.datapath.moves import Pad
from refmodel.errors import InputError
from refmodel.exact import Read
from refmodel.fixed import Array, MapSpec, NumberType, Range
from refmodel.layers.base import Layer, input_name
from refmodel.layers.finish import Finish
from refmodel.layers.operands import Term, TermsFields, however_rounded, terms_of
from refmodel.layers.schema import Axis
from refmodel.order import MAP_AXES


class ConcatFields(TermsFields):
    axis: Axis = "channel"


class Concat(Layer[ConcatFields]):
    SCHEMA = ConcatFields
    INPUTS = Range(2, limits.INPUTS)

    @property
    def axis(self) -> int:
        return MAP_AXES.index(self.fields.axis)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        across = {(*x.shape[: self.axis], *x.shape[self.axis + 1 :]) for x in self.sources}
        if len(across) > 1:
            pairs = zip(self.inputs, self.sources, strict=True)
            shapes = ", ".join(f"{name} is {source}" for name, source in pairs)
            raise InputError(f"its inputs may differ only in {self.fields.axis}, but {shapes}")
        shape = list(self.source.shape)
        shape[self.axis] = sum(source.shape[self.axis] for source in self.sources)
        return shape[0], shape[1], shape[2]

    @cached_property
    def _are_alike(self) -> bool:
        return len({(source.type, source.zero_point) for source in self.sources}) == 1

    @cached_property
    def only_copies(self) -> bool:
        return self._are_alike and not (self.fields.terms or self.fields.has_ending)

    @cached_property
    def terms(self) -> list[Term]:
        operands = {input_name(n): source for n, source in enumerate(self.sources)}
        return terms_of(self, operands, [source.shape[0] for source in self.sources])

    def steps(self, inputs: Sequence[Array], depth: int, height: int, width: int) -> exact.Steps:
        at, n = [depth, height, width], 0
        while at[self.axis] >= self.sources[n].shape[self.axis]:
            at[self.axis] -= self.sources[n].shape[self.axis]
            n += 1
        if self.only_copies:
            x = Read(input_name(n), tuple(at), inputs[n].item(*at))
            return (yield from self.copying(x))
        value = yield from self.terms[n].steps(self.tensors, inputs[n], *at)
        value <<= max(term.point for term in self.terms) - self.terms[n].point
        return (yield from self.finish.steps(self.tensors, value, depth))

    @cached_property
    def _rescaling(self) -> dict[str, Node]:
        """By the name of the input, a node for each whose values change on the way."""
        nodes = {}
        for n, term in enumerate(self.terms):
            if term.stages and not self.only_copies:
                passed_on = Map((Operand(term.source.type),))
                values = however_rounded(passed_on, term.stages)
                type = term.table.type if term.table else None
                type = type or NumberType.holding(values.range, term.point)
                nodes[term.name] = Node(
                    (self.gather(n),),
                    passed_on,
                    term.stages,
                    MapSpec(term.source.shape, type),
                    f"term{n + 1}",
                )
        return nodes

    @cached_property
    def _joining(self) -> tuple[tuple[Gather, ...], Map]:
        gathers, operands = [], []
        ends = accumulate(source.shape[self.axis] for source in self.sources)
        for term, end in zip(self.terms, ends, strict=True):
            node = self._rescaling.get(term.name)
            name, source = (node.name, node.output) if node else (term.name, term.source)
            before, after = [0, 0, 0], [0, 0, 0]
            before[self.axis] = end - source.shape[self.axis]
            after[self.axis] = self.shape[self.axis] - end
            gathers.append(Gather(name, source.shape, (Pad(tuple(before), tuple(after)),)))
            operands.append(Operand(source.type))
        return tuple(gathers), Map(tuple(operands), "join")

    @cached_property
    def finish(self) -> Finish:
        keeps = self.source if self._are_alike and not self.fields.terms else None
        values = self._joining[1].bounds
        return Finish.resolve(self.fields, self.loaded, values, self.shape[0], keeps=keeps)

    def lower(self) -> Datapath:
        gathers, join = self._joining
        if self.only_copies:
            output = MapSpec(self.shape, self.source.type, self.source.zero_point)
            return (Node(gathers, join, (), output),)
        return *self._rescaling.values(), self.finish.node(gathers, join, self.shape)
