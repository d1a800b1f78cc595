"""Drawing legal layers. Layer k depends only on the space, the options' tiles, the seed and k."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import shake_128
from itertools import chain, count, islice
from typing import TypeVar

from refmodel.errors import InputError
from refmodel.fuzzing.coverage import Goal, Goals
from refmodel.fuzzing.edges import SIZES, Edges, landmarks
from refmodel.fuzzing.layers import Layers
from refmodel.fuzzing.space import Point, moved

Item = TypeVar("Item")

_CANDIDATES = 12  # for each run. More would cover pairs sooner, and leave less to chance
_EDGE_PERCENT = 70  # of values; the rest find the bugs at edges that nobody declared
_SLIM_PERCENT = 50  # of layers have one large size at most, so that they are quick to simulate
_SLIM_VALUES = 8  # the other sizes of such a layer are among this many of their smallest
_AIMED_EVERY = 3  # runs, the map is sized by its outputs or its kernel
_LARGEST_AT = 8  # the run of the largest layer: early, but after some quick ones
_SMALL_SPACE = 2048  # up to this many points are searched one by one, in a few seconds at most
_TRIES_FOR_A_VALUE = 60
_MOST_VALUES_TRIED = 64  # of one variable, in the search for those that are never legal


class Dice:
    """The same on every machine and Python version."""

    def __init__(self, key: str) -> None:
        self._key, self._throws = key, count()

    def below(self, limit: int) -> int:
        stream = shake_128(f"fuzz/{self._key}/{next(self._throws)}".encode())
        return int.from_bytes(stream.digest(16)) % limit

    def chance(self, percent: int) -> bool:
        return self.below(100) < percent

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.below(len(items))]

    def shuffled(self, items: Iterable[Item]) -> list[Item]:
        return sorted(items, key=lambda _: self.below(1 << 32))


class Draws:
    def __init__(self, layers: Layers, edges: Edges, seed: int) -> None:
        """Refuses a space in which it finds no legal layer."""
        self._layers, self._space, self._edges, self._seed = layers, layers.space, edges, seed
        self._sizes = [at for at in self._space.free if self._space.variables[at].kind in SIZES]
        self._first = self._smallest()

    def __iter__(self) -> Iterator[Point]:
        goals, met, seen = Goals(self._space, self._edges), set[Goal](), set[Point]()
        spare = iter(self._every_point(Dice(f"{self._seed}/spare")))

        def novelty(point: Point) -> tuple[bool, int]:
            return point not in seen, sum(goal not in met for goal in goals.met_by(point))

        point = self._first
        for number in count(2):
            yield point
            seen.add(point)
            met.update(goals.met_by(point))
            dice, before = Dice(f"{self._seed}/{number}"), point
            candidates = [self._random(dice) for _ in range(_CANDIDATES)]
            candidates.sort(key=novelty, reverse=True)
            if number == _LARGEST_AT:
                candidates = [self._largest(candidates[0])]
            elif number % _AIMED_EVERY == 0:
                candidates.insert(0, self._aimed(candidates[0], dice))
            point = self._legal(candidates) or self._toward(before, candidates[0], dice)
            if point in seen:  # a small space is gone through whole before any layer repeats
                point = self._legal(other for other in spare if other not in seen) or point

    def never_legal(self) -> list[str]:
        """A warning for each end or choice that no legal layer seems to have."""
        warnings = []
        for at in self._space.free:
            variable = self._space.variables[at]
            for index in variable.ends[:_MOST_VALUES_TRIED]:
                dice = Dice(f"value/{at}/{index}")
                others = (self._random(dice) for _ in range(_TRIES_FOR_A_VALUE))
                tries = chain((self._first, self._layers.roomy(self._first)), others)
                objections = []
                for point in tries:
                    objections.append(self._layers.objection(moved(point, at, index)))
                    if objections[-1] is None:
                        break
                else:
                    value = variable.value(index)
                    if isinstance(value, str) and repr(value) in str(objections[0]):  # misspelt
                        raise InputError(f"--vary {variable.name}: {objections[0]}")
                    warnings.append(
                        f"no legal layer was found with {variable.name}={value}: {objections[0]}"
                    )
        return warnings

    def _legal(self, points: Iterable[Point]) -> Point | None:
        return next(filter(self._layers.is_legal, points), None)

    def _every_point(self, dice: Dice) -> list[Point]:
        """Of a small space, and none of a large one."""
        return dice.shuffled(self._space.points()) if self._space.size <= _SMALL_SPACE else []

    def _smallest(self) -> Point:
        space, dice = self._space, Dice("smallest")
        roomy = self._layers.roomy(space.simplest)
        fitted = self._layers.with_outputs_of(space.simplest, space.simplest)
        others = self._every_point(dice)
        searched = others or islice((self._random(dice) for _ in count()), _SMALL_SPACE)
        found = self._legal(chain((space.simplest, fitted, roomy), searched))
        if found is None:
            how = f"none of its {space.size:,} layers is legal"
            if not others:
                how = f"no legal layer was found in {_SMALL_SPACE:,} draws"
            example = roomy if self._layers.facts(space.simplest) is None else space.simplest
            raise InputError(
                f"the space is impossible: {how}. With {' '.join(space.settings(example))}: "
                f"{self._layers.objection(example)}"
            )
        return self._toward(found, space.simplest, dice)

    def _largest(self, point: Point) -> Point:
        for at in self._sizes:
            point = moved(point, at, self._space.variables[at].count - 1)
        return point

    def _toward(self, legal: Point, wanted: Point, dice: Dice) -> Point:
        """Takes as many of the wanted values as keep the layer legal."""
        for at in dice.shuffled(self._space.free):
            legal = self._legal([moved(legal, at, wanted[at])]) or legal
        return legal

    def _random(self, dice: Dice) -> Point:
        slim = dice.shuffled(self._sizes)[1:] if dice.chance(_SLIM_PERCENT) else []
        point = []
        for at, variable in enumerate(self._space.variables):
            if at in slim:
                point.append(dice.below(min(variable.count, _SLIM_VALUES)))
            elif dice.chance(_EDGE_PERCENT):
                point.append(dice.pick(self._edges.indices[at]))
            else:
                point.append(dice.below(variable.count))
        return tuple(point)

    def _aimed(self, point: Point, dice: Dice) -> Point:
        """The map as large as the kernel, or with one output, or with outputs at an edge."""
        layers = self._layers
        facts = layers.facts(layers.roomy(point))
        if facts is None:
            return point
        aim = dice.pick(("kernel", "one output", "edge", "edge"))
        sides = dice.shuffled(layers.map_axes)
        for at in sides[: 1 + dice.below(2)]:
            axis = layers.map_axes[at]
            if aim == "kernel":
                point = moved(point, at, self._space.variables[at].at_least(facts.kernel[axis - 1]))
            elif aim == "one output":
                point = layers.aimed(point, at, 1)
            else:
                near = dice.pick(landmarks(2, facts.outputs[axis], self._edges.tiles[at]))
                point = layers.aimed(point, at, max(near + dice.pick((-1, 0, 1)), 1))
        return point
