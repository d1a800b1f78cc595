"""Trying many faulty nodes on a few outputs."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from refmodel.datapath import (
    Cells,
    Combine,
    Gather,
    Node,
    Positions,
    Reduce,
    Scope,
    Stages,
    carrier,
    casts,
)
from refmodel.datapath.gather import Places
from refmodel.datapath.moves import PADDING
from refmodel.faults.subject import Subject, carries, finished
from refmodel.fixed import Array, Range
from refmodel.network import Maps

_CHUNK_VALUES = 1 << 22
_FEW_TAPS = 32  # up to one in so many is quicker to take out of a sum than the rest is to add up

Gathers = tuple[Gather, ...]


class Combined:
    """What any gathers and combine give at some windows. It remembers what it has worked out."""

    def __init__(
        self,
        subject: Subject,
        scope: Scope,
        usual: Sequence[Cells],
        maps: Maps | None = None,
    ) -> None:
        """`usual` are the model's cells. Other addresses, and carried sums, need the `maps`."""
        self.scope, self._subject, self._usual, self._maps = scope, subject, usual, maps
        self._known: dict[Combine, dict[Gathers, Array]] = defaultdict(dict)

    def __call__(self, nodes: Sequence[Node]) -> Mapping[Gathers, Array]:
        """For nodes that share their combine: [window, channel, 1, 1] by their gathers."""
        combine, known = nodes[0].combine, self._known[nodes[0].combine]
        new = [node for node in nodes if node.gathers not in known]
        if carries(nodes[0]):
            known |= {node.gathers: self._carried(node) for node in new}
            return known
        for node in new:
            if self._drops_few(node):
                known[node.gathers] = self._without_dropped(node)
        new = [node for node in new if node.gathers not in known]
        step = max(_CHUNK_VALUES // max(cells.values.size for cells in self._usual), 1)
        for chunk in (new[start : start + step] for start in range(0, len(new), step)):
            by_operand = zip(*(self._cells(node.gathers) for node in chunk), strict=True)
            cells = [_side_by_side(each) for each in by_operand]
            values = self._subject.combiner(combine).at(cells, self.scope)
            known |= {node.gathers: values[:, :, n : n + 1] for n, node in enumerate(chunk)}
        return known

    def _drops_few(self, node: Node) -> bool:
        """Whether it is the model's exact sum, but for a small part of many taps."""
        model, gather, sum = self._subject.model, node.gathers[0], node.combine
        if gather.dropped is None or sum is not model.combine or not isinstance(sum, Reduce):
            return False
        if sum.varying or sum.accumulator.after or not sum.inside.is_linear:
            return False
        dropped = self._weights[0, 0][gather.dropped.slices].size
        is_few = dropped * _FEW_TAPS <= prod(sum.taps.shape)
        return is_few and gather.addressing == model.gathers[0].addressing

    def _without_dropped(self, node: Node) -> Array:
        """Takes their products out of the model's sums."""
        model, sum, dropped = self._subject.model, node.combine, node.gathers[0].dropped
        assert isinstance(sum, Reduce) and dropped
        bounds, block = sum.inside, dropped.slices
        places = bounds.fraction - bounds.product_fraction
        size = (
            bounds.largest_product * prod(sum.taps.shape) << places
        ) + sum.bounds.range.magnitude
        weights, x = self._weights[:, :, *block], self._operands[:, None, *block]
        products = np.multiply(weights[..., None], x, dtype=carrier(size), casting="unsafe")
        lost = products.sum(axis=(2, 3, 4)).reshape(sum.depth, -1).T[..., None, None]
        sums: Array = self([model])[model.gathers] - (lost << places)
        return casts.wrap(sums, bounds.rule.type) if bounds.rule and bounds.overflows else sums

    @cached_property
    def _weights(self) -> Array:
        """The model's, as [group, filter, channel, i, j]."""
        sum = self._subject.model.combine
        assert isinstance(sum, Reduce)
        return sum.matrix.reshape(sum.groups, -1, *sum.taps.shape)

    @cached_property
    def _operands(self) -> Array:
        """What they multiply, as [group, channel, i, j, window]."""
        sum, (stored, skipped) = self._subject.model.combine, self._usual[0]
        assert isinstance(sum, Reduce)
        values = sum.operands[0].chain(stored)
        values = values if skipped is None else values * ~skipped
        return values.reshape(sum.groups, *sum.taps.shape, -1)

    def _cells(self, gathers: Gathers) -> list[Cells]:
        found = []
        for gather, own, usual in zip(
            gathers, self._subject.model.gathers, self._usual, strict=True
        ):
            if gather is own or gather.addressing == own.addressing:
                found.append(gather.dropping(usual))
            else:
                assert self.scope.at
                found.append(gather.cells(self.scope.arguments[gather.source], self.scope.at))
        return found

    def _carried(self, node: Node) -> Array:
        at = self.scope.at
        assert at and self._maps
        so_far = {name: values[: at.case.max() + 1] for name, values in self._maps.items()}
        return at.pick(self._subject.combined(node, so_far))


def combined_at(subject: Subject, maps: Maps, at: Positions) -> Combined:
    scope = Scope(subject.arguments(maps), at)
    usual = [gather.cells(scope.arguments[gather.source], at) for gather in subject.model.gathers]
    return Combined(subject, scope, usual, maps)


def _side_by_side(variants: Sequence[Cells]) -> Cells:
    if len(variants) == 1:
        return variants[0]
    values = np.concatenate([cells.values for cells in variants], axis=4)
    if all(cells.skipped is None for cells in variants):
        return Cells(values)
    skipped = np.zeros(values.shape, bool)
    for n, cells in enumerate(variants):
        if cells.skipped is not None:
            skipped[:, :, :, :, n : n + 1] = cells.skipped
    return Cells(values, skipped)


def outcomes(nodes: Sequence[Node], combined: Combined) -> Array:
    """The outputs of each node, as [window, channel, node]. Shared parts run once."""
    endings: dict[tuple[Stages, int], list[int]] = defaultdict(list)
    for n, node in enumerate(nodes):
        endings[node.stages, node.combine.bounds.fraction].append(n)
    sums = _sums(nodes, combined)
    windows, output = len(sums[nodes[0].combine][nodes[0].gathers]), nodes[0].output
    found = np.empty((windows, output.shape[0], len(nodes)), output.type.dtype)
    for numbers in endings.values():
        stacked = _joined([sums[nodes[n].combine][nodes[n].gathers] for n in numbers])
        chain = nodes[numbers[0]].ending(Range.of(stacked))
        found[:, :, numbers] = chain(stacked, combined.scope)[..., 0]
    return found


def _sums(nodes: Sequence[Node], combined: Combined) -> dict[Combine, Mapping[Gathers, Array]]:
    fronts: dict[Combine, dict[Gathers, Node]] = defaultdict(dict)
    for node in nodes:
        fronts[node.combine][node.gathers] = node
    return {combine: combined(list(same.values())) for combine, same in fronts.items()}


def _joined(sums: list[Array]) -> Array:
    if len(sums) == 1:
        return sums[0]
    is_mixed = len({values.dtype.kind for values in sums}) > 1  # numpy would make floats of those
    wide = is_mixed and any(values.dtype == np.uint64 for values in sums)
    return np.concatenate(sums, axis=2, dtype=object if wide else None, casting="unsafe")


class Probe:
    """Some positions of one map, and the windows of earlier nodes that reach them."""

    def __init__(
        self,
        circuit: Sequence[Subject],
        maps: Maps,
        target: str,
        at: Array,
        faulty: Mapping[str, Node] | None = None,
    ) -> None:
        """`at` numbers positions as in a row-major [case, row, column], in rising order.

        `maps` are those of a network that has the `faulty` nodes.
        """
        self._subjects, self._maps, self._target = {s.name: s for s in circuit}, maps, target
        self._nodes = {s.name: s.model for s in circuit} | dict(faulty or {})
        self._faulty = set(faulty or ())
        self.numbers, self._numbers = at, {target: at}
        self._places: dict[str, list[tuple[Places, Array]]] = {}
        self._combined: dict[str, Combined] = {}
        self.cells: dict[str, int] = {}
        """How many input values each node reads."""
        for subject in reversed(circuit):
            if subject.name in self._numbers:
                self._trace_back(subject)

    def _trace_back(self, subject: Subject) -> None:
        name, at = subject.name, self._at(subject.name)
        self._places[name], self.cells[name] = [], 0
        for gather, source in zip(self._nodes[name].gathers, subject.sources, strict=True):
            places = gather.places(at)
            numbers = at.case * gather.shape[1] * gather.shape[2] + places.pixel
            self._places[name].append((places, numbers))
            self.cells[name] += np.broadcast(*places).size
            wanted = numbers[places.pixel != PADDING]
            self._numbers[source] = np.union1d(self._numbers.get(source, wanted), wanted)

    def reaches(self, name: str) -> bool:
        return name in self.cells and len(self._numbers[name]) > 0

    def windows(self, name: str) -> int:
        return len(self._numbers[name])

    def cells_after(self, name: str) -> int:
        names = list(self.cells)  # the last node first
        return sum(self.cells[later] for later in names[: names.index(name)])

    def pick(self, values: Array) -> Array:
        """From whole maps of the target, [position, channel, 1]."""
        return self._at(self._target).pick(values)[..., 0]

    def outputs(self, name: str, nodes: Sequence[Node]) -> Iterator[Array]:
        """The target's values with each of these nodes in place of one, in chunks of them."""
        if not nodes:
            return
        size = self.windows(name) * self._nodes[name].output.shape[0]
        size = max(size, self.cells_after(name))
        step = max(_CHUNK_VALUES // size, 1)
        for start in range(0, len(nodes), step):
            values = outcomes(nodes[start : start + step], self._combined_at(name))
            yield self._onward({name: values}, values.shape[2])

    def crossed(
        self, name: str, fronts: Sequence[Node], backs: Sequence[Node]
    ) -> Iterator[tuple[list[int], int, Array]]:
        """The same with the gathers and the combine of each front, and the stages of each back.

        It yields the numbers of some fronts, the number of a back, and the values.
        """
        combined, by_point = self._combined_at(name), defaultdict[int, list[int]](list)
        sums = _sums(fronts, combined)
        for n, node in enumerate(fronts):
            by_point[node.combine.bounds.fraction].append(n)
        for numbers in by_point.values():
            stacked = _joined([sums[fronts[n].combine][fronts[n].gathers] for n in numbers])
            ends, front = Range.of(stacked), fronts[numbers[0]]
            for n, back in enumerate(backs):
                chain = replace(front, stages=back.stages).ending(ends)
                values = chain(stacked, combined.scope)[..., 0].astype(front.output.type.dtype)
                yield numbers, n, self._onward({name: values}, len(numbers))

    def afresh(self) -> Array:
        """The target's values with all the `faulty` nodes. For this, `maps` may be the golden."""
        return self._onward({}, 1, self._faulty)

    def _at(self, name: str) -> Positions:
        return Positions.numbered(self._numbers[name], *self._maps[name].shape[2:])

    def _scope(self, name: str) -> Scope:
        return Scope(self._subjects[name].arguments(self._maps), self._at(name))

    def _combined_at(self, name: str) -> Combined:
        if name not in self._combined:
            self._combined[name] = combined_at(self._subjects[name], self._maps, self._at(name))
        return self._combined[name]

    def _onward(self, changed: Maps, count: int, also: Container[str] = ()) -> Array:
        for subject in self._subjects.values():
            is_stale = subject.name in also or not changed.keys().isdisjoint(subject.sources)
            if not (is_stale and self.reaches(subject.name)):
                continue
            node, scope, cells = self._nodes[subject.name], self._scope(subject.name), []
            for n, source in enumerate(subject.sources):
                known = changed.get(source)
                if known is None:
                    known = self._at(source).pick(self._maps[source])[..., 0]
                cells.append(self._cells_of(subject, n, known, count))
            sums = subject.combiner(node.combine).at(cells, scope)
            changed[subject.name] = finished(node, sums, scope)[..., 0]
        if self._target in changed:
            return changed[self._target]
        return np.repeat(self.pick(self._maps[self._target]), count, axis=2)

    def _cells_of(self, subject: Subject, operand: int, known: Array, count: int) -> Cells:
        """From the source's [position, channel, variant]."""
        gather, (places, numbers) = (
            self._nodes[subject.name].gathers[operand],
            self._places[subject.name][operand],
        )
        rows = np.searchsorted(self._numbers[subject.sources[operand]], numbers[..., 0, 0])
        if not len(known):
            known = np.zeros((1, *known.shape[1:]), known.dtype)  # it reads nothing but padding
        rows = np.minimum(rows, len(known) - 1)
        if gather.moves:
            found = known[rows, places.channel[..., 0, 0]]
        else:
            found = known.swapaxes(0, 1)[:, rows[0]]
        values = np.broadcast_to(found, (*found.shape[:4], count))[..., None]
        return gather.padded(values, places.pixel == PADDING)
