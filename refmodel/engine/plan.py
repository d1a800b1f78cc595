"""Running a datapath on whole cases."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from refmodel.datapath import QUARTERS, Arguments, Chain, Datapath, Node, Scale, Scope
from refmodel.datapath.nodes import ending
from refmodel.engine import windows
from refmodel.engine.combiners import combiner
from refmodel.engine.effort import CALL_COST, Effort
from refmodel.fixed import Array, MapSpec, Rounding, Scaling
from refmodel.native import Elementwise, NotTraceableError

_BAND_VALUES = 1 << 20  # numpy's stages take this many at a time, since each makes wide copies
_STAGE_COST = 2  # of one value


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
    """In numpy at first. Once that has cost enough, as much of it is compiled as can be."""

    def __init__(self, node: Node) -> None:
        self.node, self._combiner = node, combiner(node.combine, _spare_bits(node))
        self._chain = node.chain
        if folded := self._combiner.folded:
            sums = node.combine.bounds
            self._chain = ending(node.stages, sums.at(sums.fraction - folded), node.output.type)
        self._effort = Effort()
        self._endings: dict[np.dtype[Any], Elementwise | None] = {}

    def __call__(self, arguments: Arguments) -> Array:
        gathers, stages = self.node.gathers, len(self._chain.acting)
        values = len(arguments[gathers[0].source]) * self.node.output.size
        cost = values * (stages * _STAGE_COST + self._combiner.cost) + stages * CALL_COST
        if self.node.varying or not cost or not self._effort.pays(cost):
            return self._in_bands(self._combiner.whole(gathers, arguments), Scope(arguments))
        if self._compiled:
            return self._compiled(arguments)
        combined = (self._compiled_combine or self._combined)(arguments)
        if combined.dtype not in self._endings:
            self._endings[combined.dtype] = self._compiled_ending(combined.dtype)
        if finish := self._endings[combined.dtype]:
            return finish.new(combined)
        return self._in_bands(combined, Scope(arguments))

    def _combined(self, arguments: Arguments) -> Array:
        return self._combiner.whole(self.node.gathers, arguments)

    def _finished(self, combined: Any) -> Any:
        return self._chain(combined).astype(self.node.output.type.dtype, copy=False)

    def _in_bands(self, combined: Array, scope: Scope) -> Array:
        return through_stages(self._chain, combined, scope, self.node.output)

    @cached_property
    def _compiled(self) -> Callable[[Arguments], Array] | None:
        with suppress(NotTraceableError):
            return self._combiner.compiled(self.node, self._finished)
        return None

    @cached_property
    def _compiled_combine(self) -> Callable[[Arguments], Array] | None:
        with suppress(NotTraceableError):
            return self._combiner.compiled(self.node, lambda combined: combined)
        return None

    def _compiled_ending(self, dtype: np.dtype[Any]) -> Elementwise | None:
        with suppress(NotTraceableError):
            return Elementwise(self._finished, [dtype], self.node.output.shape)
        return None


def through_stages(chain: Chain, combined: Array, scope: Scope, output: MapSpec) -> Array:
    """Whole cases, in numpy. Large ones go in bands of rows."""
    is_positional = any(p.is_positional for stage in chain.stages for p in stage.parameters)
    if combined.size <= _BAND_VALUES or is_positional or (chain.varies and len(combined) > 1):
        return chain(combined, scope).astype(output.type.dtype, copy=False)
    cases, channels, rows, columns = combined.shape
    result = np.empty((cases, *output.shape), output.type.dtype)
    for some, band in windows.tiles((cases, rows, columns), max(_BAND_VALUES // channels, 1)):
        result[some, :, band] = chain(combined[some, :, band], scope)
    return result


def _spare_bits(node: Node) -> int:
    """How many of a sum's low bits its first stage needs only as a sticky bit."""
    match node.stages:
        case (Scale(multiplier=None, divisor=None, scaling=Scaling.ONCE) as scale, *_):
            is_fixed = scale.shift is None or scale.shift.is_fixed
            if is_fixed and scale.fraction is not None and isinstance(scale.rounding, Rounding):
                dropped = scale.places(node.combine.bounds.fraction).last
                return max(int(dropped.min()) - QUARTERS, 0)
    return 0
