"""What every stage has, the constants that stages read, and stages in a row."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from refmodel.datapath.bounds import Bounds, carrier, per_channel, wide_enough
from refmodel.datapath.casts import constant
from refmodel.datapath.moves import Moves, moved
from refmodel.datapath.parts import Part, Rewriter, field_names, parts_of
from refmodel.fixed import Array, NumberType, Range

Pass = Callable[[Array], Array]
Arguments = Mapping[str, Array]
"""Arrays with a first axis of cases: what a node reads, by its own names for them."""


@dataclass(frozen=True, eq=False)
class Stage(Part):
    """A function of one integer. It works on arrays of [case, channel, row, column]."""

    table: str = field(default="", kw_only=True)
    """The table of the network file that describes it, such as `output`. Faults are planted only
    in stages that have one."""
    role: str = field(default="", kw_only=True)
    """What it is there for. With `table`, it tells the stage from its neighbours."""

    @property
    def label(self) -> tuple[str, str]:
        return self.table, self.role

    @abstractmethod
    def bounds(self, source: Bounds) -> Bounds: ...

    @abstractmethod
    def passes(self, source: Bounds) -> list[Pass]:
        """The stage as steps on arrays within these bounds, each in a type that cannot wrap."""

    def is_idle(self, source: Bounds) -> bool:
        """Whether it leaves all these integers, and their binary point, as they are."""
        return False

    @property
    def only_clips(self) -> bool:
        """Whether it does nothing but bring values into a range."""
        return False

    def segments(self, values: Array) -> Array | None:
        """It is monotonic between two values of one segment. None says that there is only one."""
        return None

    def leaves(self, values: Array, results: Array) -> Array | None:
        """Values that it leaves as they are, as it does all between two of them in one segment."""
        return None

    def ignores_steps(self, step: int, values: Range) -> bool:
        """Whether, if it leaves one of these values, it leaves all a multiple of `step` away."""
        return False

    def period(self, later: int | None, fraction: int) -> int | None:
        """A power of two whose multiples, added to its input, are lost by the end.

        `later` is the same for the stages after it.
        """
        return None

    def spacing(self, step: int, fraction: int) -> int:
        """What its results differ by a multiple of, if its inputs differ by multiples of `step`."""
        return 1

    def boundaries(self, fraction: int) -> list[Array]:
        """Inputs that it treats in another way than the input below, for each channel."""
        return []

    @cached_property
    def parameters(self) -> tuple["Parameter", ...]:
        return tuple(part for part in parts_of(self) if isinstance(part, Parameter))


Stages = tuple[Stage, ...]


@dataclass(frozen=True, eq=False)
class Parameter(Part):
    """Integers that the datapath holds: weights, a bias, a multiplier, a table, a zero point.

    They are read through `moves` and then `stages`, as a map is.
    """

    values: Array
    name: str = ""
    """Of the layer's tensor, if the hardware loads it."""
    type: NumberType | None = None
    fraction: int | None = None
    """None for one that counts in the steps of whatever it meets."""
    varies: Range | None = None
    """What it may hold, if it differs from case to case. `values` then only gives the shape."""
    moves: Moves = ()
    stages: Stages = ()

    @classmethod
    def of(cls, values: int | tuple[int, ...] | Array) -> Self:
        """One integer, or one for each channel."""
        return cls(per_channel(values))

    @property
    def is_fixed(self) -> bool:
        return self.varies is None and not (self.stages and self.chain.varies)

    @cached_property
    def is_positional(self) -> bool:
        """Whether a stage's constant, of [channel, row, column], differs within a channel."""
        return self.values.ndim == 3 and self.values.shape[1:] != (1, 1)

    @cached_property
    def chain(self) -> "Chain":
        source = self.varies or (Range.of(self.values) if self.stages else Range(0, 0))
        return Chain(self.stages, Bounds.between(source, self.fraction or 0))

    @property
    def point(self) -> int:
        """The binary point of what is read."""
        return self.chain.result.fraction if self.stages else self.fraction or 0

    def read(self, scope: "Scope") -> Array:
        """As [case, ...], with one case if it is fixed."""
        if self.varies is None:
            stored = self.values[None]
        else:
            stored = scope.arguments[self.name].reshape(-1, *self.values.shape)
        stored = moved(stored, self.moves)
        if not self.stages:
            return stored
        rows = stored.reshape(*stored.shape[:2], -1, 1)
        result = self.chain(rows, Scope(scope.arguments))
        return result.reshape(len(result), -1, *stored.shape[2:])

    @cached_property
    def array(self) -> Array:
        """What is read of a fixed one."""
        assert self.is_fixed
        if not (self.moves or self.stages):
            return self.values
        values: Array = self.read(Scope({}))[0]
        return values.astype(object) if self.values.dtype.hasobject else values

    @cached_property
    def as_int64(self) -> Array:
        """`array`, for the many faulty sums that share one tensor of weights."""
        return self.array.astype(np.int64, copy=False)

    @cached_property
    def bounds(self) -> Bounds:
        """Of what is read. A stage's constant has them for each channel."""
        if not self.is_fixed:
            return self.chain.result
        if self.array.ndim != 3:
            return Bounds.between(Range.of(self.array), self.point)
        if self.array.shape[1:] == (1, 1):
            values = per_channel(self.array)
            return Bounds(values, values, self.point)
        rows = self.array.reshape(len(self.array), -1)
        return Bounds(per_channel(rows.min(axis=1)), per_channel(rows.max(axis=1)), self.point)

    def then(self, *stages: Stage) -> Self:
        return replace(self, stages=(*self.stages, *stages))


class Positions(NamedTuple):
    """Places in a map, by case, row and column. The arrays broadcast to [A, B, C]."""

    case: Array
    row: Array
    column: Array

    @classmethod
    def numbered(cls, numbers: Array, rows: int, columns: int) -> Self:
        """From positions in a row-major [case, row, column]. They lie along A."""
        case, place = np.divmod(numbers.reshape(-1, 1, 1), rows * columns)
        return cls(case, *np.divmod(place, columns))

    @classmethod
    def single(cls, row: int, column: int) -> Self:
        return cls(*np.array([0, row, column]).reshape(3, 1, 1, 1))

    def pick(self, maps: Array) -> Array:
        """[A, channel, B, C] of an array that broadcasts over [case, channel, row, column]."""
        cases, _, rows, columns = maps.shape
        return np.moveaxis(maps[self.case % cases, :, self.row % rows, self.column % columns], 3, 1)


class Scope(NamedTuple):
    """What values are being computed: whole maps of some cases, or only some positions in them."""

    arguments: Arguments
    at: Positions | None = None

    def bind(self, stage: Stage) -> Stage:
        """With the constants that go with these values, as fixed ones."""
        changes: dict[str, Any] = {}
        for name in field_names(stage):
            value = getattr(stage, name)
            if isinstance(value, Parameter) and self.must_bind(value):
                changes[name] = self._bound(value)
            elif type(value) is tuple and value and isinstance(value[0], Stage):
                changes[name] = tuple(map(self.bind, value))
        return replace(stage, **changes)

    def must_bind(self, parameter: Parameter) -> bool:
        return not parameter.is_fixed or (self.at is not None and parameter.is_positional)

    def _bound(self, parameter: Parameter) -> Parameter:
        values = parameter.read(self)
        values = self.at.pick(values) if self.at else values
        fraction = None if parameter.fraction is None else parameter.point
        is_many = parameter.is_positional
        return Parameter(values if is_many else values.astype(object), fraction=fraction)


WHOLE = Scope({})


class Chain:
    """Stages in a row, for inputs within known bounds."""

    def __init__(self, stages: Stages, source: Bounds) -> None:
        self.stages, self.bounds = stages, [source]
        """`bounds` has those of each stage's input, and then of the result."""
        for stage in stages:
            self.bounds.append(stage.bounds(self.bounds[-1]))
        self.result = self.bounds[-1]
        self._prepared: dict[int, list[Pass]] = {}

    @cached_property
    def acting(self) -> list[int]:
        """The numbers of the stages that can change something."""
        return [n for n, stage in enumerate(self.stages) if not stage.is_idle(self.bounds[n])]

    @cached_property
    def varies(self) -> bool:
        return any(p.varies is not None for stage in self.stages for p in stage.parameters)

    def __call__(self, values: Array, scope: Scope = WHOLE) -> Array:
        for n in self.acting:
            stage = self.stages[n]
            if any(map(scope.must_bind, stage.parameters)):
                passes = scope.bind(stage).passes(self.bounds[n].overall)
            else:
                passes = self._passes(n)
            for each in passes:
                values = each(values)
        return values

    def _passes(self, n: int) -> list[Pass]:
        """A run of stages that only clip, such as a ReLU and a saturation, takes one pass."""
        if n not in self._prepared:
            stage, turn = self.stages[n], self.acting.index(n)
            if not stage.only_clips:
                self._prepared[n] = stage.passes(self.bounds[n])
            elif any(self.stages[next].only_clips for next in self.acting[turn + 1 : turn + 2]):
                self._prepared[n] = []
            else:
                self._prepared[n] = [_clipping(self.bounds[n + 1].range)]
        return self._prepared[n]


def _clipping(kept: Range) -> Pass:
    def clip(values: Array) -> Array:
        if values.dtype.kind != "i" or values.dtype.itemsize < dtype.itemsize or dtype.hasobject:
            values = values.astype(np.promote_types(wide_enough(values.dtype), dtype))
        return values.clip(constant(kept.low, values.dtype), constant(kept.high, values.dtype))

    dtype = carrier(kept.magnitude)
    return clip


def to(dtype: np.dtype[Any]) -> Pass:
    return lambda values: values.astype(dtype, copy=False)


def specialiser(values: Mapping[str, Array]) -> Rewriter:
    """Fixes the parameters that vary, at one case's values."""

    def fixed(part: Part) -> Part:
        if not isinstance(part, Parameter) or part.varies is None:
            return part
        stored = values[part.name].reshape(part.values.shape).astype(part.values.dtype)
        return replace(part, values=stored, varies=None)

    return Rewriter(fixed)


def loosener() -> Rewriter:
    """Lets the weights and the bias be any that their types allow."""

    def loose(part: Part) -> Part:
        if isinstance(part, Parameter) and part.name in ("weights", "bias") and part.type:
            return part if part.varies else replace(part, varies=part.type.range)
        return part

    return Rewriter(loose)
