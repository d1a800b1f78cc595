"""Laying a source tensor of any rank over the three axes of a map."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import permutations
from math import prod
from typing import NamedTuple

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.drafts import Dims, Shape, Table, View, require


class Lay(NamedTuple):
    """For each axis of a map, the axes of one case of a tensor that run along it."""

    channel: Dims
    height: Dims
    width: Dims

    def shape(self, dims: Dims) -> Shape:
        channels, rows, columns = (prod(dims[n] for n in axes) for axes in self)
        return channels, rows, columns

    def positions(self, dims: Dims) -> Array:
        """Where in the flat map each element of the tensor is."""
        order = [n for axes in self for n in axes]
        return (
            np.arange(prod(dims))
            .reshape([dims[n] for n in order])
            .transpose(np.argsort(order))
            .reshape(dims)
        )

    def as_map(self, values: Array) -> Array:
        """One case of a tensor."""
        flat = np.empty(values.size, values.dtype)
        flat[self.positions(values.shape).ravel()] = values.ravel()
        return flat.reshape(self.shape(values.shape))

    def along(self, axis: int) -> int:
        """The map's axis for one of the tensor's."""
        return next(n for n, axes in enumerate(self) if axis in axes)

    def fits(self, view: View) -> bool:
        dims = view.index.shape
        return self.shape(dims) == view.draft.shape and np.array_equal(
            self.positions(dims), view.index
        )


def usual_lay(rank: int, layout: Dims) -> Lay:
    """That of a vector, a 1-D map or a 2-D one."""
    targets = {1: [0], 2: [axis for axis in layout if axis != 1], 3: layout}[rank]
    return Lay(*(tuple(n for n in range(rank) if targets[n] == axis) for axis in range(3)))


def _lays(roles: Sequence[Hashable], is_long: Sequence[bool], layout: Dims) -> Iterator[Lay]:
    """The most usual first."""
    if len(roles) <= 3:
        yield usual_lay(len(roles), layout)
    groups: dict[Hashable, Dims] = {}
    for n, role in enumerate(roles):
        if is_long[n]:
            key = n if sum(is_long) <= 3 else role
            groups[key] = (*groups.get(key, ()), n)
    require(len(groups) <= 3, "it treats more than three axes in different ways")
    for targets in permutations(layout, len(groups)):
        placed = dict(zip(targets, groups.values(), strict=True))
        yield Lay(*(placed.get(axis, ()) for axis in range(3)))


def best_lay(views: Sequence[View], result: Dims, roles: Sequence[Hashable], layout: Dims) -> Lay:
    """The one in which most of these lie already. Only axes of one role may share a map's axis."""
    shapes = [result, *(view.index.shape for view in views)]
    is_long = [max(sizes) > 1 for sizes in zip(*shapes, strict=True)]
    best, most = None, -1
    for lay in _lays(roles, is_long, layout):
        if (count := sum(map(lay.fits, views))) > most:
            best, most = lay, count
        if most == len(views):
            break
    assert best
    return best


def permutation(addresses: Array) -> Table | None:
    """The `view` and `permute` of a reshape layer that reads these addresses in turn, if any."""
    digits, rest = list[tuple[int, int]](), addresses
    while len(rest) > 1:
        step = int(rest[1])
        breaks = np.flatnonzero(rest != np.arange(len(rest)) * step)
        extent = int(breaks[0]) if len(breaks) else len(rest)
        if extent < 2 or len(rest) % extent:
            return None
        digits.insert(0, (step, extent))
        rest = rest[::extent]
    stored = sorted(digits, reverse=True)
    view, permute = [extent for _, extent in stored], [stored.index(digit) for digit in digits]
    found = np.arange(len(addresses)).reshape(view).transpose(permute)
    if not np.array_equal(found.ravel(), addresses):
        return None
    return {"view": view, "permute": permute} if len(view) > 1 else {}
