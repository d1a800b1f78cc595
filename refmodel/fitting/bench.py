"""Trying changes on a sample of the dump's positions. Arrays here are [position, channel]."""

from collections.abc import Callable
from functools import cached_property
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from refmodel.datapath import Cells, Chain, Node, Positions, Scale, Scope
from refmodel.engine.combiners import combiner
from refmodel.errors import RefmodelError
from refmodel.fitting.subject import INPUT_ZERO, Changes, Subject
from refmodel.fixed import Array, NumberType, Range
from refmodel.layers.base import Layer
from refmodel.layers.pool import Pool
from refmodel.network import Maps

_SAMPLE_VALUES = 1 << 13  # enough to see a rounding that moves one value in a thousand
_SAMPLE_PRODUCTS = 1 << 20  # keeps a trial to a few milliseconds
_LEAST_POSITIONS = 128
_DRAWN = 4  # positions for each that is wanted, since many windows are alike
_ADDED_POSITIONS = 64  # of those that a candidate gets wrong outside the sample
_REMEMBERED_SUMS = 64
_FEW_VALUES = 16
_MANY_ZEROS = 1 / 8  # of the outputs: more than a line through zero gives
_ENDING_KEYS = ("output", "activation", "slope")
_WINDOW_KEYS = ("pad", "stride", "ceil_mode", INPUT_ZERO)


class Exhausted(Exception):
    """The search has made all the trials that it may."""


class Budget:
    """Counts trials, and not seconds, so that a fit is the same on any machine."""

    def __init__(self, trials: float, report: Callable[[], None] = lambda: None) -> None:
        self.left, self._report = trials, report

    def spend(self) -> None:
        self.left -= 1
        self._report()
        if self.left < 0:
            raise Exhausted


class Sums(NamedTuple):
    """What reaches the output's multiplier."""

    steps: Array
    """As floats, in steps of the output type."""
    dropped: int
    """How many more fraction bits the sum has than the output."""


class Bench:
    def __init__(self, subject: Subject, maps: Maps, dump: Array, budget: Budget) -> None:
        """`dump` is [case, channel, row, column], and `maps` are what the layers read."""
        self.subject, self.budget, self._maps, self._dump = subject, budget, maps, dump
        self._is_direct = not subject.after and len(subject.rough.datapath) == 1
        cases, channels, rows, columns = dump.shape
        taps = prod(subject.mac.weight_shape[1:]) if subject.mac else 1
        wanted = min(_SAMPLE_VALUES, _SAMPLE_PRODUCTS // taps) // channels
        wanted = max(wanted, _LEAST_POSITIONS)
        if self._is_direct:
            self._choose(self._different(spread(cases * rows * columns, _DRAWN * wanted), wanted))
        else:
            chosen = spread(cases, max(wanted // (rows * columns), 2))
            self._choose(chosen * rows * columns)

    def _different(self, numbers: Array, wanted: int) -> Array:
        """One position for each window, so that a flat picture does not outweigh the rest."""
        layer, at = self.subject.rough, Positions.numbered(numbers, *self._dump.shape[2:])
        parts = [at.pick(self._dump).reshape(len(numbers), -1)]
        if layer.output.shape == self._dump.shape[1:]:
            gather = layer.datapath[0].gathers[0]
            cells = gather.cells(self._maps[layer.wiring[gather.source]], at).values
            parts.append(cells.reshape(-1, len(numbers)).T)
        rows = np.hstack(parts, dtype=np.int64, casting="unsafe")
        digests = rows @ np.random.default_rng(0).integers(1 << 62, size=rows.shape[1])
        kept = numbers[np.sort(np.unique(digests, return_index=True)[1])]
        found: Array = kept[spread(len(kept), wanted)]
        return found

    def _choose(self, numbers: Array) -> None:
        """Where a layer cannot be run at single positions, their whole cases are taken."""
        area = prod(self._dump.shape[2:])
        self._cases = np.unique(numbers // area)
        if not self._is_direct:
            numbers = (self._cases[:, None] * area + np.arange(area)).ravel()
        self._numbers = numbers
        self._at = Positions.numbered(numbers, *self._dump.shape[2:])
        self.seen: Array = self._at.pick(self._dump)[:, :, 0, 0]
        self._cells: dict[str, list[Cells]] = {}
        self._combined: dict[str, Array] = {}
        self._losses: dict[str, float] = {}

    @cached_property
    def range(self) -> Range:
        return Range.of(self._dump)

    @cached_property
    def modulus(self) -> float:
        return modulus_of(self._dump)

    @property
    def is_coarse(self) -> bool:
        """Whether the outputs have so few values that any one of them is common."""
        return self.modulus <= _FEW_VALUES

    def wrapped(self, differences: Array) -> Array:
        found: Array = differences - self.modulus * np.rint(differences / self.modulus)
        return found

    @property
    def live(self) -> Array:
        """The values that no limit seems to have touched."""
        live: Array = (self.seen != self.range.low) & (self.seen != self.range.high)
        if np.count_nonzero(self.seen == 0) > _MANY_ZEROS * live.size and not self.is_coarse:
            live &= self.seen != 0  # from a ReLU or an overflow
        return live

    def loss(self, changes: Changes) -> float:
        """About how many bits it takes to correct the sample. Zero only if all of it is right."""
        key = _key(self.subject.real(changes))
        if key not in self._losses:
            outputs = self.outputs(changes)
            self._losses[key] = inf
            if outputs is not None:
                gaps = self._gaps(outputs, self.seen, changes)
                self._losses[key] = float((1 + np.log2(abs(gaps[gaps != 0].astype(float)))).sum())
        return self._losses[key]

    def _gaps(self, outputs: Array, seen: Array, changes: Changes) -> Array:
        """An output of the other signedness is compared by its bits."""
        outputs, subject = outputs.astype(np.int64), self.subject
        type = subject.output_type(changes)
        is_flipped = type.signed != subject.rough.output.type.signed
        if is_flipped and type.bits == subject.rough.output.type.bits < 63 and not subject.after:
            seen = (seen - type.range.low) % (1 << type.bits) + type.range.low
        gaps: Array = outputs - seen
        return gaps

    def wrong(self, changes: Changes) -> Array:
        """Which values of the whole dump these changes do not give."""
        try:
            outputs = self.subject.run(changes, self._maps)
        except RefmodelError:
            return np.ones(self._dump.shape, bool)
        if outputs.shape != self._dump.shape:
            return np.ones(self._dump.shape, bool)
        found: Array = self._gaps(outputs, self._dump, changes) != 0
        return found

    def reproduces(self, changes: Changes) -> bool:
        """Whether all of the dump is right. If only the sample is, it takes in wrong positions."""
        if self.loss(changes):
            return False
        wrong = np.flatnonzero(self.wrong(changes).any(axis=1))
        if len(wrong):
            added = wrong[spread(len(wrong), _ADDED_POSITIONS if self._is_direct else 1)]
            self._choose(np.union1d(self._numbers, added))
        return not len(wrong)

    def outputs(self, changes: Changes) -> Array | None:
        self.budget.spend()
        try:
            if not self._is_direct:
                return self._rows(self.subject.run(changes, self._few))
            layer = self.subject.layer(changes)
            if layer.output.shape != self._dump.shape[1:]:
                return None
            combined = self._combine(layer, changes)
            return layer.datapath[0].chain(combined, self._scope(layer))[:, :, 0, 0]
        except RefmodelError:
            return None

    def sums(self, changes: Changes) -> Sums | None:
        """None for a layer that does not end in a multiplier, or whose sums the dump hides."""
        self.budget.spend()
        try:
            layer = self.subject.layer(changes)
            node, *others = layer.datapath
            labels = [stage.label for stage in node.stages]
            if others or ("output", "scale") not in labels:
                return None
            at = labels.index(("output", "scale"))
            scale, chain = node.stages[at], Chain(node.stages[:at], node.combine.bounds)
            assert isinstance(scale, Scale)
            values = self._before(layer, node, chain, changes)
        except RefmodelError:
            return None
        if values is None or values.shape != self.seen.shape:
            return None
        if scale.divisor and self._is_direct:
            values = values / self._at.pick(scale.divisor.array[None].astype(float))[:, :, 0, 0]
        dropped = chain.result.fraction - scale.point(chain.result.fraction)
        return Sums(np.ldexp(values, -dropped), dropped)

    def _before(
        self, layer: Layer[Any], node: Node, chain: Chain, changes: Changes
    ) -> Array | None:
        if self._is_direct:
            values = chain(self._combine(layer, changes), self._scope(layer))
            return values[:, :, 0, 0].astype(float)
        pool, *others = self.subject.after
        if others or not isinstance(pool, Pool) or pool.fields.mode != "max":
            return None
        # The largest output of a window comes from its largest sum.
        arguments = {own: self._few[name] for own, name in layer.wiring.items()}
        sums = chain(combiner(node.combine).whole(node.gathers, arguments), Scope(arguments))
        if sums.shape[1:] != pool.source.shape:
            return None
        at = self._at._replace(case=np.searchsorted(self._cases, self._at.case))
        cells, skipped = pool.datapath[0].gathers[0].cells(sums.astype(float), at)
        cells = cells if skipped is None else np.where(skipped, -inf, cells)
        largest: Array = cells.max(axis=(1, 2))[:, :, 0, 0].T
        return largest

    def by_position(self, values: Array) -> Array:
        """From a tensor with a value for each channel, and perhaps for each case."""
        return values[self._at.case.ravel()] if values.ndim == 2 else values[None]

    def bias(self) -> Array | None:
        mac = self.subject.mac
        if mac is None or mac.bias is None:
            return None
        is_own = "bias" in mac.per_case
        return self.by_position(self._maps[mac.wiring["bias"]] if is_own else mac.bias.values)

    @property
    def _few(self) -> Maps:
        return {name: values[self._cases] for name, values in self._maps.items()}

    def _rows(self, outputs: Array) -> Array | None:
        if outputs.shape[1:] != self._dump.shape[1:]:
            return None
        return np.moveaxis(outputs, 1, 3).reshape(self.seen.shape)

    def _scope(self, layer: Layer[Any]) -> Scope:
        return Scope({own: self._maps[name] for own, name in layer.wiring.items()}, self._at)

    def _combine(self, layer: Layer[Any], changes: Changes) -> Array:
        node, scope = layer.datapath[0], self._scope(layer)
        front = {k: v for k, v in changes.items() if not k.startswith(_ENDING_KEYS)}
        key = _key(front)
        if key not in self._combined:
            if len(self._combined) > _REMEMBERED_SUMS:
                self._combined.clear()
                self._cells.clear()
            window = _key({k: v for k, v in front.items() if k.startswith(_WINDOW_KEYS)})
            if window not in self._cells:
                self._cells[window] = [
                    gather.cells(scope.arguments[gather.source], self._at)
                    for gather in node.gathers
                ]
            self._combined[key] = combiner(node.combine).at(self._cells[window], scope)
        return self._combined[key]


def modulus_of(outputs: Array) -> float:
    """An output that wraps does so at this, or at a multiple."""
    return float(2 ** NumberType.holding(Range.of(outputs)).bits)


def _key(changes: Changes) -> str:
    return repr(sorted(changes.items()))


def spread(total: int, wanted: int) -> Array:
    """Up to `wanted` of the numbers below `total`, in order, and the same ones every time."""
    if total <= wanted:
        return np.arange(total)
    return np.sort(np.random.default_rng(0).choice(total, wanted, replace=False))
