"""Running a datapath on whole cases."""

from refmodel.datapath import QUARTERS, Arguments, Datapath, Node, Scale, Scope
from refmodel.datapath.nodes import ending
from refmodel.engine.combiners import combiner
from refmodel.fixed import Array, Rounding, Scaling


class Plan:
    """A datapath, prepared once."""

    def __init__(self, datapath: Datapath) -> None:
        self._nodes = [_Prepared(node) for node in datapath]

    def __call__(self, arguments: Arguments) -> Array:
        """The last node's values, in its output type's own dtype."""
        known = dict(arguments)
        for each in self._nodes:
            result = known[each.node.name] = each(known)
        return result


class _Prepared:
    def __init__(self, node: Node) -> None:
        self.node, self._combiner = node, combiner(node.combine, _spare_bits(node))
        self._chain = node.chain
        if folded := self._combiner.folded:
            sums = node.combine.bounds
            self._chain = ending(node.stages, sums.at(sums.fraction - folded), node.output.type)

    def __call__(self, arguments: Arguments) -> Array:
        combined = self._combiner.whole(self.node.gathers, arguments)
        values = self._chain(combined, Scope(arguments))
        return values.astype(self.node.output.type.dtype, copy=False)


def _spare_bits(node: Node) -> int:
    """How many of a sum's low bits its first stage needs only as a sticky bit."""
    match node.stages:
        case (Scale(multiplier=None, divisor=None, scaling=Scaling.ONCE) as scale, *_):
            is_fixed = scale.shift is None or scale.shift.is_fixed
            if is_fixed and scale.fraction is not None and isinstance(scale.rounding, Rounding):
                dropped = scale.places(node.combine.bounds.fraction).last
                return max(int(dropped.min()) - QUARTERS, 0)
    return 0
