"""Holding golden values against onnxruntime and the literal model."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from refmodel import exact, seeded
from refmodel.errors import CheckError
from refmodel.export.onnx import BandChecker, Checker, is_large
from refmodel.fixed import Range
from refmodel.layers.base import Layer
from refmodel.network import Maps, Network
from refmodel.network.partials import Partials, place
from refmodel.vectorset.manifest import Check

# The literal sample of each layer: about this many products, within these numbers of outputs.
_SAMPLE_PRODUCTS = 2_000
_SAMPLE_OUTPUTS = Range(4, 64)
_LONG_SUM = 20_000  # products; of such a layer, the first and the last output take long enough
_WITHOUT_ONNX = 100  # how much larger it is for a layer that ONNX cannot express


class _Checked(NamedTuple):
    """A layer's output, or its partial sums."""

    name: str
    layer: Layer[Any]
    size: int
    literal: Callable[[Maps, int, Sequence[int]], int]


def _literal_output(layer: Layer[Any], maps: Maps, case: int, at: Sequence[int]) -> int:
    return exact.result(layer.literal_steps(maps, case, at))


class Checks:
    """Checks the batches of a set, from any thread and in any order."""

    def __init__(
        self,
        network: Network,
        cases: range,
        seed: int,
        model: bytes | None,
        not_expressible: dict[str, str],
        partials: Sequence[Partials] = (),
    ) -> None:
        self._cases, self._not_expressible = cases, not_expressible
        self._onnx: Checker | BandChecker | None = None
        if model and is_large(network) and not partials:
            layers = [layer for layer in network.layers if layer.name not in not_expressible]
            self._onnx = BandChecker(network, layers)
        elif model:
            self._onnx = Checker(model)
        self._checked = [
            _Checked(layer.name, layer, layer.output.size, partial(_literal_output, layer))
            for layer in network.layers
        ]
        self._checked += [_Checked(p.name, p.layer, prod(p.shape), p.literal) for p in partials]
        self._in_onnx = [each for each in self._checked if each.name not in not_expressible]
        self._samples = {
            each.name: _sample(each, len(cases), seed, each.name in not_expressible)
            for each in self._checked
        }

    def check(self, maps: Maps, cases: range) -> Counter[str]:
        """Raises at the first difference. Returns how many values each check compared."""
        compared = Counter(onnxruntime=self._onnx.check(maps, cases.start) if self._onnx else 0)
        for name, _, size, literal in self._checked:
            sample = self._samples[name]
            start, stop = ((end - self._cases.start) * size for end in (cases.start, cases.stop))
            for number in sample[bisect_left(sample, start) : bisect_left(sample, stop)]:
                case, *at = map(int, np.unravel_index(number - start, maps[name].shape))
                theirs = literal(maps, case, at)
                if theirs != (ours := maps[name].item(case, *at)):
                    raise CheckError(
                        f"{name}: the literal model gives {theirs}, not {ours}, in case "
                        f"{cases[case]} at {place(at)}"
                    )
                compared["literal"] += 1
        return compared

    def verdicts(self, compared: Counter[str]) -> dict[str, Check]:
        """The record for the manifest. A check that left anything out has not passed."""
        due = Counter(
            onnxruntime=len(self._cases) * sum(each.size for each in self._in_onnx),
            literal=sum(map(len, self._samples.values())),
        )
        for name, count in due.items():
            if compared[name] != count:
                raise CheckError(f"the {name} check saw {compared[name]:,} of {count:,} values")
        return {
            "onnxruntime": Check(
                verdict="not expressible" if self._not_expressible else "passed",
                values=compared["onnxruntime"],
                not_expressible=self._not_expressible or None,
            ),
            "literal": Check(verdict="passed", values=compared["literal"]),
        }


def _sample(checked: _Checked, cases: int, seed: int, is_only_check: bool) -> list[int]:
    """Output numbers, in order. The first and the last, which are corners, are always there."""
    layer = checked.layer
    products = prod(layer.nest.shape[3:]) if layer.nest else 1
    count = min(max(_SAMPLE_PRODUCTS // products, _SAMPLE_OUTPUTS.low), _SAMPLE_OUTPUTS.high)
    if products > _LONG_SUM and not is_only_check:
        count = 2
    count, total = count * (_WITHOUT_ONNX if is_only_check else 1), cases * checked.size
    if count >= total:
        return list(range(total))
    drawn = seeded.integers(f"literal/{checked.name}/{seed}", Range(0, total - 1), (count - 2,))
    return sorted({0, total - 1, *drawn.tolist()})
