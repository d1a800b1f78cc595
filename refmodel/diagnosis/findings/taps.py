"""The operands of a sum's products, at any positions of a sample."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from refmodel.datapath import Gather, Positions, Reduce, Scope
from refmodel.diagnosis.findings.sample import Sample
from refmodel.diagnosis.findings.sums import Sums
from refmodel.diagnosis.findings.wording import numbered, some
from refmodel.fixed import Array

_CHUNK_PRODUCTS = 1 << 21
_MOST_PRODUCTS = 1 << 28


class Taps:
    """Inputs are [position, group, 1, tap], and weights [position or 1, group, filter, tap]."""

    def __init__(self, sample: Sample, numbers: Array) -> None:
        node = sample.subject.model
        assert isinstance(node.combine, Reduce)
        self.sample, self.sum, self.gather = sample, node.combine, node.gathers[0]
        self.at = sample.positions(numbers)
        self.stored = sample.maps[sample.subject.sources[0]]
        self.shape = self.sum.taps.shape

    @cached_property
    def x(self) -> Array:
        return self.read(self.stored)

    def read(
        self, stored: Array, gather: Gather | None = None, at: Positions | None = None
    ) -> Array:
        """The inputs as the multipliers get them, from another map or by other addresses."""
        values, skipped = (gather or self.gather).cells(stored, at or self.at)
        values = self.sum.operands[0].chain(values).astype(np.int64)
        values = values if skipped is None else values * ~skipped
        return values.reshape(self.sum.groups, 1, prod(self.shape), -1).transpose(3, 0, 1, 2)

    def moved(self, down: int, right: int) -> Array:
        """The inputs of windows that lie this far off."""
        window = self.gather.slides
        slides = [
            slide._replace(before=slide.before - step).with_outputs(slide.outputs)
            for slide, step in ((window.rows, down), (window.columns, right))
        ]
        return self.read(self.stored, replace(self.gather, window=type(window)(*slides)))

    @cached_property
    def weights_by_case(self) -> Array:
        scope = Scope(self.sample.scope.arguments)
        weights = self.sum.weights.read(scope).astype(np.int64)
        return weights.reshape(len(weights), self.sum.groups, -1, prod(self.shape))

    def weights(self, cases_back: int = 0) -> Array:
        every = self.weights_by_case
        return every if len(every) == 1 else every[self.at.case.ravel() - cases_back]

    @cached_property
    def w(self) -> Array:
        return self.weights()

    @property
    def unit(self) -> float:
        """What one step of a product is in the sum."""
        return float(2.0 ** (self.sum.bounds.fraction - self.sum.inside.product_fraction))

    def named(self, chosen: Array) -> str:
        """Some taps, in words."""
        mask = chosen.reshape(self.shape)
        if mask.all():
            return "every tap"
        used = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
        channel = "input channel" if self.gather.window else "input"
        if mask.sum() == prod(map(len, used)):
            nouns = zip((channel, "kernel row", "kernel column"), used, self.shape, strict=True)
            return ", ".join(numbered(noun, some) for noun, some, size in nouns if len(some) < size)
        listed = some((f"({c},{i},{j})" for c, i, j in np.argwhere(mask)), 4)
        return f"(channel,row,column) {listed} ({mask.sum():,} of {mask.size:,} taps)"


def dot(x: Array, w: Array) -> Array:
    """[position, channel]"""
    x, w = x.astype(np.float64, copy=False), w.astype(np.float64, copy=False)
    if len(w) == 1 and x.shape[2] == 1:
        sums = (x[:, :, 0].swapaxes(0, 1) @ w[0].swapaxes(1, 2)).swapaxes(0, 1)
    else:
        sums = np.einsum("pgft,pgft->pgf", *np.broadcast_arrays(x, w))
    return np.asarray(sums.reshape(len(sums), -1))


def has_taps(sums: Sums) -> bool:
    sum = sums.node.combine
    return isinstance(sum, Reduce) and sums.whole.size * prod(sum.taps.shape) <= _MOST_PRODUCTS


def replayed(sums: Sums, errors: Callable[[Taps], Array]) -> Array:
    """The sample's outputs, if its sums of products were off by this much at every position."""
    cases, depth, rows, columns = sums.whole.shape
    numbers = np.arange(cases * rows * columns)
    step = max(_CHUNK_PRODUCTS // (depth * prod(sums.node.gathers[0].cell_shape)), 1)
    chunks = (Taps(sums.sample, numbers[n : n + step]) for n in range(0, len(numbers), step))
    found = np.concatenate([errors(taps) * taps.unit for taps in chunks])
    return sums.outputs(found.reshape(cases, rows, columns, depth).transpose(0, 3, 1, 2))
