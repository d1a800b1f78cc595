"""Computing, checking and writing a set, a batch at a time."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from refmodel import memory
from refmodel.engine.threads import each
from refmodel.errors import CheckError, InputError, RefmodelError
from refmodel.export.onnx import export
from refmodel.fixed import Array
from refmodel.folder import MANIFEST, staged
from refmodel.network import Maps, Network
from refmodel.network import file as network_file
from refmodel.network.partials import Partials
from refmodel.stimulus.source import Batch, Source
from refmodel.vectorset import registers, trace
from refmodel.vectorset.checks import Checks
from refmodel.vectorset.each_layer import Progress
from refmodel.vectorset.files import File, size_bound
from refmodel.vectorset.fill import Fill, noise
from refmodel.vectorset.health import Health, Spread
from refmodel.vectorset.manifest import (
    FORMAT_VERSION,
    GIT_ATTRIBUTES,
    MODEL_FILE,
    Check,
    Manifest,
    Plain,
    Stored,
)
from refmodel.vectorset.opened import VectorSet
from refmodel.vectorset.partials import batch_cases

_BYTES_IN_HAND = 200 << 20  # of the files, in batches that are made side by side
_OUR_FAULT = "This is a fault in refmodel; no set was written"

Data = bytes | memoryview


class _Sink:
    """A file that is hashed as it is written."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.hash = stream, hashlib.sha256()

    def write(self, data: Data) -> None:
        self.hash.update(data)
        self._stream.write(data)


class _Result(NamedTuple):
    cases: range
    maps: Maps
    bodies: dict[str, Data]
    compared: Counter[str]
    spreads: dict[str, Spread]


@dataclass(frozen=True)
class Job:
    network: Network
    files: list[File]
    source: Source
    cases: range
    seed: int
    check: bool
    trace: bool
    reads: list[Path]
    """The user's files that the set is made from."""
    fill: Fill = "zero"
    partials: Sequence[Partials] = ()


class Writer:
    def __init__(self, job: Job) -> None:
        self._job, network = job, job.network
        self._encoders = {file.name: file.encoder(len(job.cases)) for file in job.files}
        traced = [layer for layer in network.layers if job.trace and trace.can_trace(layer)]
        self._tracers = {f"{layer.name}.trace.csv": trace.Tracer(layer) for layer in traced}
        self._size = size_bound(job.files, traced, len(job.cases))

        exported = export(network, job.partials)
        sources = {f.tensor: f.keys for f in job.files if f.storage.format in memory.READABLE}
        self._documents = {network_file.NETWORK_FILE: network_file.text(network, sources).encode()}
        if exported.model:
            self._documents[MODEL_FILE] = exported.model
        storages = {file.tensor: file.storage for file in job.files}
        settings = registers.flat_settings(network, storages, job.cases)
        self._documents |= registers.documents(settings)
        self._checks = None
        if job.check:
            self._checks = Checks(
                network, job.cases, job.seed, exported.model, exported.not_expressible, job.partials
            )
        self._health = Health(network)
        # Directed cases saturate on purpose, so the others tell whether the scaling is sound.
        directed = job.source.directed
        is_all_directed = job.cases.start in directed and job.cases[-1] in directed
        self._unmeasured = range(0) if is_all_directed else directed

    def write(self, folder: Path, force: bool, progress: Progress | None) -> None:
        names = [*self._encoders, *self._tracers, *self._documents]
        with staged(folder, names, MANIFEST, force, self._job.reads, Manifest.hashes) as staging:
            # The bound is loose for decimal formats, so only a hopeless case is refused.
            if self._size > 2 * (free := shutil.disk_usage(staging).free):
                raise InputError(
                    f"the set needs about {self._size:,} bytes, and {folder} has {free:,} free; "
                    "use fewer --cases, or another --out"
                )
            with self._sinks(staging, names) as sinks:
                first, compared = self._stream(sinks, progress)
            hashes = {name: sink.hash.hexdigest() for name, sink in sinks.items()}
            (staging / MANIFEST).write_bytes(self._manifest(hashes, compared).text())
            if self._job.check:
                self._read_back(staging, first)
        # The manifest does not list it: copies drop hidden files, and users may have their own.
        with suppress(FileExistsError), (folder / ".gitattributes").open("xb") as stream:
            stream.write(GIT_ATTRIBUTES)

    @contextmanager
    def _sinks(self, folder: Path, names: list[str]) -> Iterator[dict[str, _Sink]]:
        """Writes all that comes before the cases and after them."""
        with ExitStack() as stack:
            sinks = {name: _Sink(stack.enter_context((folder / name).open("wb"))) for name in names}
            for name, data in self._documents.items():
                sinks[name].write(data)
            for name in self._tracers if self._job.cases.start == 0 else ():
                sinks[name].write(trace.HEADER)
            for file in self._job.files:
                sinks[file.name].write(self._encoders[file.name].head())
                if not isinstance(file.source, str):
                    sinks[file.name].write(self._body(file, file.source[None], None))
            yield sinks
            for name, encoder in self._encoders.items():
                sinks[name].write(encoder.tail())

    def _stream(
        self, sinks: dict[str, _Sink], progress: Progress | None
    ) -> tuple[Maps, Counter[str]]:
        """Returns the first batch, and how many values each check compared."""
        job, first, compared = self._job, Maps(), Counter[str]()
        size = batch_cases(job.network, job.partials)
        in_hand = max(_BYTES_IN_HAND * len(job.cases) // (self._size * size), 1)
        with closing(each(self._compute, job.source.batches(job.cases, size), in_hand)) as results:
            for result in results:
                first = first or result.maps
                compared += result.compared
                self._health.add(result.spreads)
                for name in list(result.bodies):
                    sinks[name].write(result.bodies.pop(name))  # gone before the next is made
                for name, tracer in self._tracers.items():
                    for at, case in enumerate(result.cases):
                        for rows in tracer.rows(result.maps, at, case):
                            sinks[name].write(rows)
                if progress:
                    progress(result.cases.stop - job.cases.start, len(job.cases))
        return first, compared

    def _compute(self, batch: Batch) -> _Result:
        job = self._job
        maps = job.network.forward(batch.make())
        maps |= {sums.name: sums.run(maps) for sums in job.partials}
        try:
            compared = self._checks.check(maps, batch.cases) if self._checks else Counter()
        except CheckError as error:
            raise CheckError(f"{error}. {_OUR_FAULT}") from None
        bodies = {
            file.name: self._body(file, maps[file.source], batch.cases)
            for file in job.files
            if isinstance(file.source, str)
        }
        kept = [case not in self._unmeasured for case in batch.cases]
        usual = maps if all(kept) else {name: values[kept] for name, values in maps.items()}
        spreads = self._health.measure(usual) if any(kept) else {}
        return _Result(batch.cases, maps, bodies, compared, spreads)

    def _body(self, file: File, values: Array, cases: range | None) -> Data:
        """Some cases of a file or, without `cases`, the one tensor that all share."""
        job, fill = self._job, None
        if job.fill == "noise" and file.is_operand and file.storage.empty:
            fill = noise(file.tensor, file.storage, job.seed, cases or [None])
        first = cases.start - job.cases.start if cases else 0
        return self._encoders[file.name].body(values, first, fill)

    def _read_back(self, folder: Path, first: Maps) -> None:
        """The checks saw arrays. This ties them to the bytes, as a later command will read them."""
        try:
            vectors = VectorSet(folder, trusted=True)
            vectors.check_descriptions(self._job.network)
            for name, values in first.items():
                if not np.array_equal(next(vectors.golden(name, 1, 1)), values[:1]):
                    raise CheckError(f"the values of {name} differ")
        except RefmodelError as error:
            raise CheckError(f"the set does not read back ({error}). {_OUR_FAULT}") from None

    def _manifest(self, hashes: dict[str, str], compared: Counter[str]) -> Manifest:
        job = self._job
        files: dict[str, Stored | Plain] = {n: Plain(sha256=digest) for n, digest in hashes.items()}
        for file in job.files:
            cases = self._encoders[file.name].cases or 1
            files[file.name] = Stored.of(file.tensor, file.storage, cases, hashes[file.name])
        skipped = dict.fromkeys(("onnxruntime", "literal"), Check(verdict="skipped", values=0))
        return Manifest(
            format_version=FORMAT_VERSION,
            network=job.network.name,
            layers=tuple(layer.name for layer in job.network.layers),
            stimulus=job.source.description,
            seed=job.seed,
            fill=job.fill,
            partials={sums.layer.name: str(sums.loop) for sums in job.partials} or None,
            first_case=job.cases.start,
            cases=len(job.cases),
            checks=self._checks.verdicts(compared) if self._checks else skipped,
            warnings=tuple(
                self._health.warnings(" of the random cases" if self._unmeasured else "")
            ),
            files=files,
        )
