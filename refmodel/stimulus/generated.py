"""Generated inputs. Case k depends only on the network, the kind, the seed and k."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from refmodel import seeded
from refmodel.errors import unknown_name
from refmodel.fixed import Array, Range
from refmodel.network import Maps, Network
from refmodel.stimulus.source import Batch, runs

if TYPE_CHECKING:
    from refmodel.stimulus.directed import DirectedCase

KINDS = ("mixed", "random", "ramp", "impulse", "corners")
_USUAL_CASES = 8
_MOST_DIRECTED = {"mixed": 30, "corners": 1024}
_MOST_WITH_PARAMETERS = 62  # each choice of weights and shifts takes a case of its own


@dataclass(frozen=True)
class Generated:
    network: Network
    kind: str
    seed: int

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown_name("stimulus", self.kind, KINDS)

    @property
    def description(self) -> str:
        return self.kind

    @cached_property
    def _corners(self) -> "list[DirectedCase]":
        if self.kind not in _MOST_DIRECTED:
            return []
        from refmodel.stimulus.directed import directed_cases  # the other kinds need no faults

        most = _MOST_DIRECTED[self.kind]
        if self.network.varying:
            most = max(most, _MOST_WITH_PARAMETERS)
        return directed_cases(self.network, self.seed, most)

    @property
    def directed(self) -> range:
        first = int(self.kind == "mixed")
        return range(first, first + len(self._corners))

    def chosen(self, case: int) -> Maps:
        """Any tensors that a directed case chose to go with its inputs."""
        return self._corners[case - self.directed.start].parameters if case in self.directed else {}

    def select(self, first: int, count: int | None) -> range:
        if count is None:
            usual = self.directed.stop + (self.kind == "mixed")
            count = usual if self.kind == "corners" else max(usual, _USUAL_CASES)
        return range(first, first + count)

    def batches(self, cases: range, size: int) -> Iterator[Batch]:
        directed = self.directed  # worked out here, once, before any worker needs it
        return (Batch(run, partial(self._batch, run, directed)) for run in runs(cases, size))

    def _batch(self, cases: range, directed: range) -> Maps:
        specs = {name: self.network.specs[name] for name in self.network.inputs}
        maps = {name: np.empty((len(cases), *s.shape), s.type.dtype) for name, s in specs.items()}
        for at, case in enumerate(cases):
            made = self._corners[case - directed.start].inputs() if case in directed else {}
            for name, values in maps.items():
                values[at] = made[name] if made else self._case(name, case)
        return maps

    def _case(self, name: str, case: int) -> Array:
        spec, values = self.network.specs[name], self.network.inputs[name].random_range
        key = f"{name}/{self.seed}/{case}"
        if self.kind == "ramp":
            start = min(max(spec.zero_point, values.low), values.high) - values.low + case
            steps: Array = np.arange(spec.size).astype(object if spec.type.bits > 32 else np.int64)
            span = values.high - values.low + 1
            steps = (steps + start % span) % span + values.low
            return np.reshape(steps, spec.shape)
        if self.kind == "impulse":
            return self._impulse(name, case, key)
        if self.kind == "corners":
            low, high = spec.type.range
            near_zero = (min(max(spec.zero_point + step, low), high) for step in (-1, 0, 1))
            picks = np.array([low, low, high, high, *near_zero], spec.type.dtype)
            return picks[seeded.integers(key, Range(0, len(picks) - 1), spec.shape, np.uint8)]
        return seeded.integers(key, values, spec.shape, spec.type.dtype)

    def _impulse(self, name: str, case: int, key: str) -> Array:
        """Real zero, but for one element of 1.0, or the nearest to that the type has."""
        spec = self.network.specs[name]
        channels, rows, columns = spec.shape
        row, column = rows // 2, columns // 2
        if case >= channels:
            place = int(seeded.integers(key, Range(0, rows * columns - 1), (1,))[0])
            row, column = divmod(place, columns)
        peak = min(spec.zero_point + (1 << max(spec.type.fraction, 0)), spec.type.range.high)
        x = np.full(spec.shape, spec.zero_point, spec.type.dtype)
        x[case % channels, row, column] = peak - (peak == spec.zero_point)
        return x
