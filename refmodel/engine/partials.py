"""What the accumulators hold after each pass of their outer loops."""

from dataclasses import replace
from math import prod

import numpy as np

from refmodel.datapath import Level, Reduce, Scope
from refmodel.datapath.stage import specialiser
from refmodel.engine import windows
from refmodel.engine.combiners import Windowed
from refmodel.engine.stepped import SteppedSum
from refmodel.fixed import Array

_TILE_VALUES = 1 << 21  # of gathered windows at a time


class PartialSums(Windowed[Reduce]):
    """For whole maps. It gives [case, pass, channel, row, column]."""

    def __init__(self, sum: Reduce, loops: int) -> None:
        super().__init__(sum)
        self._loops = loops
        self._fixed = None if sum.varying else _Passes(sum, loops)

    def over(self, cells: Array, scope: Scope) -> Array:
        if self._fixed:
            return self._fixed(cells)
        found = []
        for case in range(cells.shape[3]):
            own = specialiser({name: scope.arguments[name][case] for name in self.combine.varying})
            sums = _Passes(own(self.combine), self._loops)(cells[:, :, :, case : case + 1])
            found.append(sums)
        return np.concatenate(found)


class _Passes:
    """Of a sum with fixed weights."""

    def __init__(self, sum: Reduce, loops: int) -> None:
        if sum.inside.is_linear:  # a whole pass is then one step, and so a matrix product
            sum = replace(sum, levels=(Level(len(sum.taps.terms) - loops),), spill=None)
        self._sum, self._stepped = sum, SteppedSum(sum)
        self._ends = sum.steps_by_pass(loops).max(axis=1)

    def __call__(self, cells: Array) -> Array:
        sum, stepped, taps = self._sum, self._stepped, prod(self._sum.taps.shape)
        sums = np.empty((len(self._ends), sum.depth, *cells.shape[3:]), stepped.dtype)
        count = max(_TILE_VALUES // (sum.groups * taps), 1)
        for cases, rows in windows.tiles(cells.shape[3:], count):
            part = windows.gathered(cells[:, :, :, cases, rows], stepped.operand_dtype)
            held = stepped.after(part.reshape(sum.groups, taps, -1), self._ends)
            sums[:, :, cases, rows] = held.reshape(*held.shape[:2], *part.shape[3:])
        return np.moveaxis(sums, 2, 0)
