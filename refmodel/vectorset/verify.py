"""`verify`: checking a set again, from its files alone."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refmodel.engine.threads import each
from refmodel.errors import CheckError
from refmodel.export.onnx import Checker, Export, export
from refmodel.network import Maps
from refmodel.stimulus.source import runs
from refmodel.vectorset.checks import Checks
from refmodel.vectorset.each_layer import LayerSets, Progress, Sets, folder_of
from refmodel.vectorset.manifest import MODEL_FILE, Check
from refmodel.vectorset.opened import VectorSet
from refmodel.vectorset.partials import batch_cases


@dataclass(frozen=True)
class Verified:
    files: int
    cases: int
    checks: dict[str, Check]
    layers: dict[str, "Verified"] = field(default_factory=dict)
    """For a folder with a set for each layer. The other fields are then totals."""

    def as_json(self) -> dict[str, Any]:
        checks = {name: check.written() for name, check in self.checks.items()}
        found = {"good": True, "files": self.files, "cases": self.cases, "checks": checks}
        layers = {name: each.as_json() for name, each in self.layers.items()}
        return found | {"layers": layers} if layers else found


def verify(vectors: Sets, progress: Progress | None = None) -> Verified:
    """Raises CheckError unless the hashes, onnxruntime, the literal model and the engine agree."""
    if sets := LayerSets.of(vectors):
        return _each_verified(sets, progress)
    return _verified(VectorSet(folder_of(vectors)))


def _each_verified(sets: LayerSets, progress: Progress | None) -> Verified:
    def attempt(layer: str) -> Verified | str:
        try:
            return _verified(sets[layer])
        except CheckError as error:
            return f"{layer}: {error}"

    results = sets.results(attempt, progress)
    layers = {name: each for name, each in results.items() if isinstance(each, Verified)}
    if failures := [each for each in results.values() if isinstance(each, str)]:
        count = f"{len(failures):,} of the {len(sets):,} sets in {sets.folder}"
        raise CheckError("\n  ".join([count, *failures]))
    good = list(layers.values())
    checks = Check.totals([each.checks for each in good])
    return Verified(sum(e.files for e in good), sum(e.cases for e in good), checks, layers)


def _verified(vectors: VectorSet) -> Verified:
    manifest = vectors.manifest
    paths = list(each(vectors.path, manifest.files))
    network, partials = vectors.network, list(vectors.partials.values())
    vectors.check_descriptions(network)

    exported = _export(vectors)
    cases = range(manifest.first_case, manifest.first_case + vectors.cases)
    checks = Checks(
        network, cases, manifest.seed, exported.model, exported.not_expressible, partials
    )
    engines = {layer.name: layer.run for layer in network.layers}
    engines |= {sums.name: sums.run for sums in partials}

    def check(batch: tuple[range, Maps]) -> Counter[str]:
        run, maps = batch
        compared = checks.check(maps, run)
        for name, engine in engines.items():
            if not np.array_equal(engine(maps), maps[name]):
                raise CheckError(f"{name}: the engine disagrees, from case {run.start} on")
            compared["engine"] += maps[name].size
        return compared

    size = batch_cases(network, partials)
    names = [*network.specs, *network.varying, *vectors.partials]
    batches = zip(runs(cases, size), vectors.batches(names, size), strict=True)
    compared = sum(each(check, batches), Counter[str]())
    engine = Check(verdict="passed", values=compared["engine"])
    return Verified(len(paths), vectors.cases, checks.verdicts(compared) | {"engine": engine})


def _export(vectors: VectorSet) -> Export:
    """The set's own model, unless a later release can express layers that it lacks."""
    recorded = vectors.manifest.checks.get("onnxruntime")
    has_model = MODEL_FILE in vectors.manifest.files
    stored = vectors.path(MODEL_FILE).read_bytes() if has_model else None
    if stored and recorded and recorded.verdict == "passed":
        return Export(stored, {})
    fresh = export(vectors.network, list(vectors.partials.values()))
    due = set(vectors.results) - fresh.not_expressible.keys()
    return (
        Export(stored, fresh.not_expressible)
        if stored and set(Checker(stored).outputs) == due
        else fresh
    )
