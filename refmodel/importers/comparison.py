"""Holding an imported network against the runtime of its source model."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import inf, log10

import numpy as np

from refmodel.fixed import Array, MapSpec
from refmodel.importers.drafts import Draft
from refmodel.importers.samples import Raw
from refmodel.importers.translation import Translation, source_maps
from refmodel.network import Maps, Network

_LOST_DB = 3  # the noise has half the power of the signal


@dataclass(frozen=True)
class LayerReport:
    name: str
    type: str
    compared: int
    """How many values. None were, in a layer that the runtime at hand cannot vouch for."""
    differing: int | None = None
    largest_difference: int | None = None
    """These two are for a quantised model."""
    snr_db: float | None = None
    saturated: float | None = None
    """These two are for a float model. The latter is the share of values beyond the type."""
    signal_lost: bool = False
    """For a float model: whether noise drowns its values, or how they change between cases."""
    float_difference: int | None = None
    """Where the runtime of a quantised model computes it in float: the largest difference."""


@dataclass(frozen=True)
class Comparison:
    runtime: str
    cases: int
    layers: tuple[LayerReport, ...]
    top1_agreement: float | None = None
    """For a float classifier: the share of cases in which both name the same class."""
    as_deployed: LayerReport | None = None
    """For quantised ONNX: the outputs, end to end, against the file in a default session."""


class _Power:
    """Sums over the cases of a map's squares, whole and about each element's own mean."""

    def __init__(self) -> None:
        self.cases, self._moved = 0, 0.0
        self._first: Array = np.zeros(())
        self._total: Array = np.zeros(())

    def add(self, maps: Array) -> None:
        if not self.cases:
            self._first = maps[0].copy()
        moved = maps - self._first  # so that a large mean cannot swamp a small change
        self._total = self._total + moved.sum(axis=0)
        self._moved += float(np.einsum("i,i", moved.ravel(), moved.ravel()))
        self.cases += len(maps)

    @property
    def whole(self) -> float:
        mean = self._first + self._total / self.cases
        return self.varying + self.cases * float(np.square(mean).sum())

    @property
    def varying(self) -> float:
        return max(self._moved - float(np.square(self._total).sum()) / self.cases, 0)


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return inf
    return 10 * log10(signal / noise) if signal else -inf


class _Noise:
    def __init__(self, spec: MapSpec) -> None:
        self._spec, self._signal, self._noise, self._beyond = spec, _Power(), _Power(), 0

    def add(self, ours: Array, reals: Array) -> None:
        type = self._spec.type
        steps = np.ldexp(reals.astype(np.float64), type.fraction)
        self._signal.add(steps)
        self._noise.add(steps - ours)
        self._beyond += int(
            ((steps < type.range.low - 0.5) | (steps >= type.range.high + 0.5)).sum()
        )

    def report(self, name: str) -> LayerReport:
        signal, noise = self._signal, self._noise
        compared, snr = signal.cases * self._spec.size, _decibels(signal.whole, noise.whole)
        # A large bias keeps the SNR high even when nothing of the input gets through.
        varying = _decibels(signal.varying, noise.varying) if signal.varying else inf
        return LayerReport(
            name,
            str(self._spec.type),
            compared,
            snr_db=snr,
            saturated=self._beyond / compared,
            signal_lost=bool(signal.whole) and min(snr, varying) < _LOST_DB,
        )


def measure_noise(
    translation: Translation, network: Network, data: Iterable[Mapping[str, Raw]]
) -> Comparison:
    """End to end, so that each layer's noise includes that of the layers before it."""
    names, last = translation.names, translation.layers[-1]
    found = {draft: _Noise(network.specs[names[draft]]) for draft in translation.layers}
    cases = agreeing = 0
    for raws in data:
        inputs = {
            draft: raws[names[draft]].fitted(draft.shape, draft.table.get("fit", "resize"))
            for draft in translation.inputs
        }
        theirs = source_maps(translation.run, translation.drafts, inputs)
        ours = network.forward(
            {name: raw.stored(network.inputs[name]) for name, raw in raws.items()}
        )
        for draft, noise in found.items():
            noise.add(ours[names[draft]], theirs[draft])
        cases += len(theirs[last])
        agreeing += int((theirs[last].argmax(axis=1) == ours[names[last]].argmax(axis=1)).sum())
    reports = tuple(noise.report(names[draft]) for draft, noise in found.items())
    is_classifier = last.shape[0] > 1 and last.shape[1:] == (1, 1)
    top1 = agreeing / cases if is_classifier else None
    return Comparison(translation.runtime, cases, reports, top1)


class _Differences:
    def __init__(self) -> None:
        self._sizes = Counter[int]()

    def add(self, ours: Array, theirs: Array) -> None:
        differs = ours != theirs
        sizes = np.bincount(abs(ours[differs].astype(np.int64) - theirs[differs]), minlength=1)
        sizes[0] = differs.size - np.count_nonzero(differs)
        self._sizes += Counter(dict(enumerate(sizes.tolist())))

    @property
    def largest(self) -> int | None:
        return max(self._sizes, default=None)

    def report(self, name: str, type: str) -> LayerReport:
        compared = self._sizes.total()
        if not compared:
            return LayerReport(name, type, 0)
        return LayerReport(name, type, compared, compared - self._sizes[0], self.largest)


def count_differences(
    translation: Translation, network: Network, batches: Iterable[Maps]
) -> Comparison:
    """Each layer gets the runtime's own inputs, so a difference shows only where it arises."""
    names, layers = translation.names, translation.layers
    found, in_float = ({draft: _Differences() for draft in layers} for _ in range(2))
    deployed, cases = _Differences(), 0

    def ours(draft: Draft, theirs: Mapping[Draft, Array]) -> Array:
        return network[names[draft]].run({names[each]: theirs[each] for each in draft.inputs})

    for batch in batches:
        inputs = {draft: batch[names[draft]] for draft in translation.inputs}
        theirs = source_maps(translation.run, layers, inputs)
        for draft in layers:
            if draft not in translation.unchecked:
                found[draft].add(ours(draft, theirs), theirs[draft])
        if translation.as_written:
            theirs = source_maps(translation.as_written, layers, inputs)
        for draft in translation.in_float:
            in_float[draft].add(ours(draft, theirs), theirs[draft])
        if translation.as_deployed:
            theirs = source_maps(translation.as_deployed, translation.ends, inputs)
            whole = network.forward(batch)
            for draft in translation.ends:
                deployed.add(whole[names[draft]], theirs[draft])
        cases += len(batch["input"])
    types = {draft: str(network.specs[names[draft]].type) for draft in layers}
    reports = tuple(
        replace(found[d].report(names[d], types[d]), float_difference=in_float[d].largest)
        for d in layers
    )
    as_deployed = None
    if translation.as_deployed:
        ends = translation.ends
        as_deployed = deployed.report(", ".join(names[end] for end in ends), types[ends[-1]])
    return Comparison(translation.runtime, cases, reports, None, as_deployed)
