"""`verify`: checking a set again, from its files alone."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike

import numpy as np

from refmodel.engine.threads import each
from refmodel.errors import CheckError
from refmodel.export.onnx import export
from refmodel.network import Maps
from refmodel.stimulus.source import runs
from refmodel.vectorset.checks import Checks
from refmodel.vectorset.manifest import MODEL_FILE, Check
from refmodel.vectorset.opened import VectorSet
from refmodel.vectorset.partials import batch_cases


@dataclass(frozen=True)
class Verified:
    files: int
    cases: int
    checks: dict[str, Check]


def verify(vectors: VectorSet | str | PathLike[str]) -> Verified:
    """Raises CheckError unless the hashes, onnxruntime, the literal model and the engine agree."""
    vectors = VectorSet(vectors.folder if isinstance(vectors, VectorSet) else vectors)
    manifest = vectors.manifest
    paths = list(each(vectors.path, manifest.files))
    network, partials = vectors.network, list(vectors.partials.values())
    vectors.check_descriptions(network)

    recorded = manifest.checks.get("onnxruntime")
    if MODEL_FILE in manifest.files and recorded and recorded.verdict == "passed":
        left_out = {}
    else:
        left_out = export(network, partials).not_expressible
    model = vectors.path(MODEL_FILE).read_bytes() if len(left_out) < len(vectors.results) else None
    cases = range(manifest.first_case, manifest.first_case + vectors.cases)
    checks = Checks(network, cases, manifest.seed, model, left_out, partials)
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
