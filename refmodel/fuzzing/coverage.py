"""Which values, and which pairs of values, a run's layers had."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product
from typing import Any

from refmodel.fuzzing.edges import Edges
from refmodel.fuzzing.space import Point, Space

Goal = tuple[int, ...]
"""A variable's place and an index, or two of each."""

_MOST_MISSED_PAIRS = 256  # listed for two variables; a long list of choices has far more


class Goals:
    """What a run should cover: every edge, and every pair of two variables' ends."""

    def __init__(self, space: Space, edges: Edges) -> None:
        self._free = space.free
        self._edges = list(map(set, edges.indices))
        self._ends = [set(variable.ends) for variable in space.variables]

    def met_by(self, point: Point) -> Iterator[Goal]:
        yield from ((at, point[at]) for at in self._free if point[at] in self._edges[at])
        at_an_end = [at for at in self._free if point[at] in self._ends[at]]
        yield from ((a, point[a], b, point[b]) for a, b in combinations(at_an_end, 2))


def coverage(space: Space, edges: Edges, points: Sequence[Point]) -> dict[str, Any]:
    """As the JSON has it."""
    values = {}
    for at in space.free:
        variable, seen = space.variables[at], {point[at] for point in points}
        values[variable.name] = {
            "covered": list(map(variable.value, sorted(seen))),
            "possible": variable.count,
            "edges": len(edges.indices[at]),
            "edges_missed": [variable.value(i) for i in edges.indices[at] if i not in seen],
        }
    pairs = []
    for a, b in combinations(space.free, 2):
        first, second = space.variables[a], space.variables[b]
        both = {(point[a], point[b]) for point in points}
        missed = (pair for pair in product(first.ends, second.ends) if pair not in both)
        pairs.append(
            {
                "settings": [first.name, second.name],
                "covered": [[first.value(i), second.value(j)] for i, j in sorted(both)],
                "possible": first.count * second.count,
                "ends": len(first.ends) * len(second.ends),
                "ends_covered": sum(i in first.ends and j in second.ends for i, j in both),
                "ends_missed": [
                    [first.value(i), second.value(j)] for i, j in islice(missed, _MOST_MISSED_PAIRS)
                ],
            }
        )
    return {"layers": len(set(points)), "values": values, "pairs": pairs}
