"""Which settings a failure needs: each is varied by itself, from the smallest failing layer."""

from dataclasses import dataclass
from itertools import pairwise

from refmodel.fuzzing.edges import Edges
from refmodel.fuzzing.layers import Layers
from refmodel.fuzzing.probes import Probes
from refmodel.fuzzing.result import Matter
from refmodel.fuzzing.shrink import PERIODS, thinned
from refmodel.fuzzing.space import Point, moved
from refmodel.fuzzing.variable import FEW_VALUES, Value, Variable

_NEXT_VALUES = 3  # above the smallest are tried one by one, which shows a period of up to 4
_FAR_VALUES = 3
_VALUES_FOR_A_PERIOD = 12  # more are tried in a row, once the verdict is seen to go to and fro
_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Survey:
    layers: Layers
    edges: Edges
    probes: Probes
    smallest: Point
    drawn: Point
    """The failing layer that it was shrunk from."""

    def matters(self) -> list[Matter]:
        """One for each variable that was seen to turn the failure into a pass."""
        found = []
        for at in self.layers.space.free:
            variable, verdicts = self.layers.space.variables[at], self._explored(at)
            values = {variable.value(index): fails for index, fails in verdicts.items()}
            fails = [value for value in values if values[value]]
            passes = [value for value in values if not values[value]]
            if passes and not self._is_chance(at, verdicts):
                periods = sorted({*PERIODS, *self.edges.tiles[at]})
                text = _rule(self.layers.space.label(at), values, periods, variable)
                found.append(Matter(variable.name, text, fails, passes))
        return found

    def _is_chance(self, at: int, verdicts: dict[int, bool]) -> bool:
        """Whether the passes are owed to the smallest layer being only just large enough.

        A stride of 3 may step over its one wrong column, and yet not over the drawn layer's.
        """
        if self.smallest[at] != self.layers.space.simplest[at]:
            return False
        passes = thinned([index for index in verdicts if not verdicts[index]], _FAR_VALUES)
        points = [moved(self.drawn, at, index) for index in passes]
        self.probes.run_all(points)
        return all(self.probes.fails.get(point) for point in points)

    def _explored(self, at: int) -> dict[int, bool]:
        """Whether the layer fails, by the variable's index."""
        variable, now = self.layers.space.variables[at], self.smallest[at]
        far = thinned([index for index in self.edges.indices[at] if index > now], _FAR_VALUES + 1)
        near = range(now + 1, min(now + 1 + _NEXT_VALUES, variable.count))
        ends = thinned(variable.ends, 2 * FEW_VALUES)
        points = self._tried(at, [*near, *far, *ends])
        verdicts = self._verdicts(at, points)
        changes = _changes(verdicts, variable.numbers)
        if sum(low >= now for low, _ in changes) > 1 or (now, now + 1) in changes:
            row = range(now + 1, min(now + 1 + _VALUES_FOR_A_PERIOD, variable.numbers))
            periods = {*PERIODS, *self.edges.tiles[at]}
            repeats = [
                now + period for period in sorted(periods) if now + period < variable.numbers
            ]
            points |= self._tried(at, [*row, *repeats])
        while True:  # the one or two places where a long stretch of failures ends are made exact
            verdicts = self._verdicts(at, points)
            changes = _changes(verdicts, variable.numbers)
            middles = [(low + high) // 2 for low, high in changes if high - low > 1]
            if len(changes) > 2 or points.keys() >= set(middles):
                return verdicts
            points |= self._tried(at, middles)

    def _tried(self, at: int, indices: list[int]) -> dict[int, Point]:
        """Where a value alone is illegal, such as a larger kernel, the map grows to suit it."""
        points = {index: moved(self.smallest, at, index) for index in indices}
        for index, point in points.items():
            if at not in self.layers.map_axes and not self.layers.is_legal(point):
                points[index] = self.layers.with_outputs_of(point, self.smallest)
        self.probes.run_all(points.values())
        return points

    def _verdicts(self, at: int, points: dict[int, Point]) -> dict[int, bool]:
        """Also from the layers that shrinking tried."""
        known = self.probes.fails
        found = {p[at]: known[p] for p in known if moved(self.smallest, at, p[at]) == p}
        found |= {index: known[point] for index, point in points.items() if point in known}
        return dict(sorted(found.items()))


def _changes(verdicts: dict[int, bool], numbers: int) -> list[tuple[int, int]]:
    """The neighbours among the numbers tried that have different verdicts."""
    tried = [index for index in verdicts if index < numbers]
    return [(low, high) for low, high in pairwise(tried) if verdicts[low] != verdicts[high]]


def _rule(name: str, verdicts: dict[Value, bool], periods: list[int], variable: Variable) -> str:
    """The plainest sentence that every verdict bears out."""
    fails = [value for value in verdicts if verdicts[value]]
    passes = [value for value in verdicts if not verdicts[value]]
    numbers = {value: verdict for value, verdict in verdicts.items() if isinstance(value, int)}
    if len(fails) == 1 and variable.value(variable.count - 1) in verdicts:
        tried = "" if len(verdicts) == variable.count else f", of the {len(verdicts)} values tried"
        return f"fails only at {name} {fails[0]}{tried}"
    if len(fails) > 1 and len(numbers) == len(verdicts):
        failing = [number for number in numbers if numbers[number]]
        low, high = failing[0], failing[-1]
        if all(numbers[number] for number in numbers if low <= number <= high):
            if high == max(numbers):
                return f"fails from {name} {low} on"
            if low == min(numbers):
                return f"fails up to {name} {high}"
            return f"fails from {name} {low} to {high}"
        for period in periods:
            if rule := _periodic(name, numbers, period):
                return rule
    return f"fails at {name} {_listed(fails)}, and passes at {_listed(passes)}"


def _periodic(name: str, verdicts: dict[int, bool], period: int) -> str | None:
    low = min(number for number in verdicts if verdicts[number])
    above = [number for number in verdicts if number >= low]
    failing = {number % period for number in above if verdicts[number]}
    passing = {number % period for number in above if not verdicts[number]}
    repeats = sum(verdicts[number] for number in above) > len(failing)
    if failing & passing or not repeats:
        return None
    if period == 2:
        rule = "is odd" if low % 2 else "is even"
    elif failing == {0}:
        rule = f"is a multiple of {period}"
    elif passing == {0}:
        rule = f"is not a multiple of {period}"
    elif len(failing) == 1 or len(failing | passing) == period:
        rule = f"is {' or '.join(map(str, sorted(failing)))} more than a multiple of {period}"
    else:
        return None
    has_start = any(number < low and number % period in failing for number in verdicts)
    return f"fails when {name} {rule}" + (f", from {low} on" if has_start else "")


def _listed(values: list[Value]) -> str:
    more = ", ..." if len(values) > _SHOWN_VALUES else ""
    return ", ".join(map(str, values[:_SHOWN_VALUES])) + more
