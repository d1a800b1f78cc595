"""Making a failing layer as small as it can be.

A simulation is dear, so the moves that gain most come first. Failures need not be monotonic in a
size (every odd width, or only 64), so edges are tried from the bottom before any bisection.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, permutations

from refmodel.fuzzing.edges import SIZES, Edges
from refmodel.fuzzing.layers import Layers
from refmodel.fuzzing.probes import Probes
from refmodel.fuzzing.space import Point, moved

PERIODS = (2, 3, 4, 8, 16)
"""With which failures tend to repeat along a size, besides its tiles."""

_FIRST_VALUES = 6  # of each variable are tried one by one
_FEW_LAYERS = 100  # if no more are smaller than the result, all are tried; they are tiny
_MOST_EDGES = 24  # tried of one variable; a range of 32 bits has about a hundred
_FARTHEST_KNOWN = 4096  # periods are searched for a pass that spares the start of a bisection


class Shrinker:
    def __init__(self, layers: Layers, edges: Edges, probes: Probes, start: Point) -> None:
        self._layers, self._space, self._edges, self._probes = layers, layers.space, edges, probes
        self._best = start

    def shrunk(self) -> Point:
        self._take([self._space.simplest])
        before = None
        while self._best != before:
            before = self._best
            for at in self._unsettled():
                self._take([moved(self._best, at, self._space.simplest[at])])
            for at in self._unsettled():
                self._take(self._from_the_bottom(at))
                self._step_down(at)
            if self._best == before:
                self._take(self._joint_moves())
        self._take(self._all_smaller())
        return self._best

    def _all_smaller(self) -> list[Point]:
        """Every smaller layer, the smallest first, if they are few."""
        space, limit = self._space, self._space.weight(self._best)
        points = [space.simplest]
        for at in space.free:
            variable = space.variables[at]
            start = max(variable.simplest - _FEW_LAYERS, 0)
            near = range(start, min(variable.simplest + _FEW_LAYERS + 1, variable.count))
            grown = (moved(point, at, index) for point in points for index in near)
            points = [point for point in grown if space.weight(point) < limit]
            if len(points) > _FEW_LAYERS:
                return []
        return sorted(points, key=space.rank)

    def _unsettled(self) -> list[int]:
        """The variables that could be simpler, the largest first."""
        space, best = self._space, self._best
        found = [at for at in space.free if best[at] != space.simplest[at]]
        return sorted(found, key=lambda at: -space.variables[at].weight(best[at]))

    def _take(self, points: Iterable[Point]) -> bool:
        """Moves to the first of these that is smaller and fails."""
        rank = self._space.rank
        found = self._probes.first_failing(p for p in points if rank(p) < rank(self._best))
        self._best = found or self._best
        return found is not None

    def _from_the_bottom(self, at: int) -> list[Point]:
        variable, now = self._space.variables[at], self._best[at]
        first = range(variable.simplest, min(variable.simplest + _FIRST_VALUES, variable.count))
        edges = [i for i in self._edges.indices[at] if variable.weight(i) < variable.weight(now)]
        indices = {*first, *thinned(edges, _MOST_EDGES)}
        return [moved(self._best, at, i) for i in sorted(indices, key=variable.weight)]

    def _lower(self, at: int, steps: int, point: Point | None = None) -> Point:
        """That many values nearer to the simplest, at most."""
        point, goal = point or self._best, self._space.simplest[at]
        steps = min(steps, abs(point[at] - goal))
        return moved(point, at, point[at] - steps if point[at] > goal else point[at] + steps)

    def _step_down(self, at: int) -> None:
        """If the layer still fails one period lower, bisects among all such values."""
        for period in sorted({1, *PERIODS, *self._edges.tiles[at]}):
            if not self._take([self._lower(at, period)]):
                continue
            start, goal = self._best, self._space.simplest[at]
            failing, passing = 0, abs(start[at] - goal) // period + 1  # in periods below `start`
            for periods in range(1, min(passing, _FARTHEST_KNOWN)):
                if self._probes.fails.get(self._lower(at, periods * period, start)) is False:
                    passing = periods
                    break
            while passing - failing > 1:
                middle = (failing + passing) // 2
                if self._take([self._lower(at, middle * period, start)]):
                    failing = middle
                else:
                    passing = middle

    def _joint_moves(self) -> Iterator[Point]:
        """For failures that need two values to agree, or to reach a product."""
        space, best, unsettled = self._space, self._best, self._unsettled()
        for at in unsettled:
            if at not in self._layers.map_axes:
                for steps in (abs(best[at] - space.simplest[at]), 1):
                    yield self._layers.with_outputs_of(self._lower(at, steps), best)
        yield from self._equal_values_lowered()
        for a, b in combinations(unsettled, 2):
            both = moved(moved(best, a, space.simplest[a]), b, space.simplest[b])
            yield both
            if not {a, b} & self._layers.map_axes.keys():
                yield self._layers.with_outputs_of(both, best)
            for steps_a, steps_b in ((1, 1), (2, 1), (1, 2)):
                yield self._lower(b, steps_b, self._lower(a, steps_a))
        sizes = [at for at in space.free if space.variables[at].kind in SIZES]
        for a, b in permutations(sizes, 2):
            if a in unsettled and space.variables[b].numbers:
                yield self._traded(moved(best, a, space.simplest[a]), b)
                yield self._traded(self._lower(a, 1), b)

    def _equal_values_lowered(self) -> Iterator[Point]:
        variables, best = self._space.variables, self._best
        groups: dict[int, list[int]] = {}
        for at in self._unsettled():
            if best[at] < variables[at].numbers:
                groups.setdefault(variables[at].number(best[at]), []).append(at)
        for number, group in groups.items():
            lower = {*range(_FIRST_VALUES), number // 2, number - 2, number - 1}
            for target in sorted(lower) if len(group) > 1 else ():
                point = best
                for at in group:
                    point = moved(point, at, variables[at].at_least(target))
                yield point

    def _traded(self, point: Point, at: int) -> Point:
        """With one size as large as still leaves the layer smaller than the best so far."""
        variable, space = self._space.variables[at], self._space
        others = space.weight(point) // variable.weight(point[at])
        most = (space.weight(self._best) - 1) // others
        index = variable.at_least(most)
        return moved(point, at, max(index - (variable.number(index) > most), 0))


def thinned(items: list[int], most: int) -> list[int]:
    """Evenly spread, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[number * (len(items) - 1) // (most - 1)] for number in range(most)]
