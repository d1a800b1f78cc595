"""Holding an imported network against the runtime of its source model."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, log10

import numpy as np

from refmodel.fixed import Array
from refmodel.importers.samples import Raw
from refmodel.importers.translation import Translation, source_maps
from refmodel.network import Network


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


@dataclass(frozen=True)
class Comparison:
    runtime: str
    cases: int
    layers: tuple[LayerReport, ...]
    top1_agreement: float | None = None
    """For a float classifier: the share of cases in which both name the same class."""
    as_deployed: LayerReport | None = None
    """For quantised ONNX: the last layer, end to end, against the file in a default session."""


def measure_noise(translation: Translation, network: Network, data: Iterable[Raw]) -> Comparison:
    """End to end, so that each layer's noise includes that of the layers before it."""
    fields, (_, *layers) = network.inputs["input"], translation.names.items()
    sums = {name: np.zeros(3) for _, name in layers}
    cases = agreeing = 0
    last, last_name = layers[-1]
    for raw in data:
        x = raw.fitted(fields.shape, fields.fit or "resize")
        theirs = source_maps(translation.run, translation.drafts, x)
        ours = network.forward({"input": raw.stored(fields)})
        for draft, name in layers:
            type = network.specs[name].type
            steps = np.ldexp(theirs[draft].astype(np.float64), type.fraction)
            beyond = (steps < type.range.low - 0.5) | (steps >= type.range.high + 0.5)
            sums[name] += np.square(steps).sum(), np.square(steps - ours[name]).sum(), beyond.sum()
        cases += len(x)
        agreeing += int((theirs[last].argmax(axis=1) == ours[last_name].argmax(axis=1)).sum())
    reports = []
    for name, (signal, noise, saturated) in sums.items():
        spec = network.specs[name]
        snr = inf if not noise else 10 * log10(signal / noise) if signal else -inf
        share = float(saturated / (cases * spec.size))
        reports.append(LayerReport(name, str(spec.type), cases * spec.size, None, None, snr, share))
    is_classifier = last.shape[0] > 1 and last.shape[1:] == (1, 1)
    top1 = agreeing / cases if is_classifier else None
    return Comparison(translation.runtime, cases, tuple(reports), top1)


class _Differences:
    def __init__(self) -> None:
        self._sizes = Counter[int]()

    def add(self, ours: Array, theirs: Array) -> None:
        sizes = np.bincount(abs(ours.astype(np.int64) - theirs).ravel())
        self._sizes += Counter(dict(enumerate(sizes.tolist())))

    def report(self, network: Network, name: str) -> LayerReport:
        type, compared = str(network.specs[name].type), self._sizes.total()
        if not compared:
            return LayerReport(name, type, 0)
        return LayerReport(name, type, compared, compared - self._sizes[0], max(self._sizes))


def count_differences(
    translation: Translation, network: Network, inputs: Iterable[Array]
) -> Comparison:
    """Each layer gets the runtime's own inputs, so a difference shows only where it arises."""
    (first, _), *layers = translation.names.items()
    found, deployed, cases = {name: _Differences() for _, name in layers}, _Differences(), 0
    last, last_name = layers[-1]
    for x in inputs:
        theirs = source_maps(translation.run, translation.drafts, x)
        for draft, name in layers:
            if draft not in translation.unchecked:
                found[name].add(
                    network[name].run(*map(theirs.__getitem__, draft.inputs)), theirs[draft]
                )
        if translation.as_deployed:
            outputs = last.from_source(translation.as_deployed(first.to_source(x)))
            deployed.add(network.forward({"input": x})[last_name], outputs)
        cases += len(x)
    reports = tuple(differences.report(network, name) for name, differences in found.items())
    as_deployed = deployed.report(network, last_name) if translation.as_deployed else None
    return Comparison(translation.runtime, cases, reports, None, as_deployed)
