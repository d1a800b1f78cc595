"""Reading a vector set."""

from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from refmodel import memory
from refmodel.errors import CheckError, InputError, located, unknown_name
from refmodel.fixed import Array, MapSpec
from refmodel.folder import BINARY_ENDINGS, MANIFEST, has_hash
from refmodel.network import Maps, Network, load
from refmodel.network.file import NETWORK_FILE
from refmodel.network.partials import SUFFIX, Partials
from refmodel.order import MAP_AXES
from refmodel.vectorset.manifest import Manifest, Stored


def tensor_name(network: Network, name: str) -> str:
    """`input` and `conv1.weights` stay as they are, and a layer's map is `conv1.output`."""
    return name if name in network.inputs or "." in name else f"{name}.output"


class VectorSet:
    """A folder that `gen-vectors` wrote. Each file is checked by hash before it is believed."""

    def __init__(self, folder: str | PathLike[str], trusted: bool = False) -> None:
        """`trusted` skips the hashes, for a set whose files have only just been written."""
        self.folder = Path(folder)
        self.manifest = Manifest.load(self.folder)
        self._whole = set(self.manifest.files if trusted else ())

    @classmethod
    def of(cls, vectors: "VectorSet | str | PathLike[str]") -> "VectorSet":
        return vectors if isinstance(vectors, VectorSet) else cls(vectors)

    @property
    def cases(self) -> int:
        return self.manifest.cases

    @cached_property
    def network(self) -> Network:
        for file, entry in self.manifest.files.items():
            if (
                isinstance(entry, Stored)
                and entry.axes != MAP_AXES
                and entry.depth == entry.case_depth
            ):
                self.path(file)
        network = load(self.path(NETWORK_FILE))
        self._require_listed(network)
        return network

    def _require_listed(self, network: Network) -> None:
        """No hash covers the manifest itself, so it is held against the network file."""
        shapes = {tensor_name(network, name): spec.shape for name, spec in network.specs.items()}
        shapes |= {name: tensor.values.shape for name, tensor in network.varying.items()}
        wrong = []
        for file, entry in self.manifest.files.items():
            if isinstance(entry, Stored):
                shape = shapes.get(entry.tensor, entry.shape)
                if (entry.tensor, entry.shape) != (Path(file).stem, shape):
                    wrong.append(file)
        if self.manifest.layers != tuple(layer.name for layer in network.layers):
            wrong.append("the layers")
        if wrong:
            raise CheckError(
                f"{self.folder / MANIFEST} does not describe {wrong[0]} as {NETWORK_FILE} does; "
                "restore it, or generate the set again"
            )

    @cached_property
    def partials(self) -> dict[str, Partials]:
        """The partial sums that it has, by names such as `conv1.partials`."""
        loops, network = self.manifest.partials or {}, self.network
        with located(self.folder / MANIFEST):
            found = [Partials.of(network[layer], loop) for layer, loop in loops.items()]
        return {each.name: each for each in found}

    @cached_property
    def results(self) -> dict[str, MapSpec]:
        """What a dump can be of: each layer, followed by any partial sums of it."""
        found = {}
        for layer in self.network.layers:
            found[layer.name] = layer.output
            if sums := self.partials.get(layer.name + SUFFIX):
                found[sums.name] = sums.spec
        return found

    def result(self, name: str) -> str:
        """One of `results`, as a user names it."""
        if name in self.results:
            return name
        if name.endswith(SUFFIX) and name.removesuffix(SUFFIX) in self.results:
            raise InputError(f"{self.folder} has no {name}; generate it with --partials LOOP")
        raise unknown_name("layer", name, self.results)

    @cached_property
    def files(self) -> dict[str, str]:
        """The readable file of each tensor: `input`, `conv1.weights`, `conv1.output`, ..."""
        return {
            entry.tensor: file
            for file, entry in self.manifest.files.items()
            if isinstance(entry, Stored) and entry.format in memory.READABLE
        }

    @property
    def storages(self) -> dict[str, memory.Storage]:
        return {tensor: self.storage(tensor) for tensor in self.files}

    def storage(self, tensor: str) -> memory.Storage:
        entry = self.manifest.files.get(self.files.get(tensor, ""))
        if not isinstance(entry, Stored):
            raise InputError(f"{self.folder / MANIFEST} lists no {tensor}; generate the set again")
        return entry.storage

    def path(self, file: str) -> Path:
        """The path of one of the set's files, which must be as it was written."""
        path, entry = self.folder / file, self.manifest.files.get(file)
        if file not in self._whole:
            if entry is None or not path.is_file():
                raise CheckError(f"{path} is missing; restore it, or generate the set again")
            if not has_hash(path, entry.sha256):
                remedy = "restore it, or generate the set again"
                if path.suffix in BINARY_ENDINGS:
                    remedy += ". It is binary, so no checkout or transfer may convert its line ends"
                raise CheckError(
                    f"{path} is not as it was written (its SHA-256 differs from the manifest's); "
                    f"{remedy}"
                )
            self._whole.add(file)
        return path

    def check_descriptions(self, network: Network) -> None:
        """The manifest, the network file and the tensors' files must all describe `network`."""
        names = (*network.specs, *network.varying, *self.partials)
        cases = {tensor_name(network, name): self.cases for name in names}
        for file, entry in self.manifest.files.items():
            if isinstance(entry, Stored):
                count = cases.get(entry.tensor, 1)
                if entry != Stored.of(entry.tensor, entry.storage, count, entry.sha256):
                    raise CheckError(f"{MANIFEST} has the wrong width or depth for {file}")
        for name, spec in network.specs.items():
            storage = self.storage(tensor_name(network, name))
            is_listed = (storage.type, storage.order.shape) == (spec.type, spec.shape)
            if not is_listed or self.network.specs[name] != spec:
                raise CheckError(f"the set does not describe {name} as {spec}")
        for name, sums in self.partials.items():
            storage = self.storage(name)
            if (storage.type, storage.order.shape) != (sums.spec.type, sums.shape):
                raise CheckError(f"the set does not describe {name} as its network has them")
        for layer in network.layers:
            for key, tensor in layer.tensors.items():
                storage = self.storage(f"{layer.name}.{key}")
                if key in layer.per_case:
                    if (storage.type, storage.order.shape) != (tensor.type, tensor.values.shape):
                        raise CheckError(f"the set does not describe the {key} of {layer.name}")
                    continue
                path = self.path(self.files[f"{layer.name}.{key}"])
                copies = (
                    memory.read_tensor(path, storage),
                    self.network[layer.name].tensors[key].values,
                )
                if not all(np.array_equal(copy, tensor.values) for copy in copies):
                    raise CheckError(f"{path} does not hold the {key} of {layer.name}")

    def batches(self, names: list[str], size: int, cases: int | None = None) -> Iterator[Maps]:
        """The maps of these inputs and layers, `size` cases at a time."""
        streams = [self.golden(name, size, cases) for name in names]
        return (dict(zip(names, arrays, strict=True)) for arrays in zip(*streams, strict=True))

    def read(self, name: str) -> Array:
        """Every case of an input's or a layer's map, as [cases, channel, height, width], or of a
        tensor that differs from case to case, such as `conv1.weights` or `conv1.partials`."""
        if name not in self.network.inputs and name not in self.network.varying:
            name = self.result(name)
        values = next(self.golden(name, self.cases))
        return values if values.dtype == np.uint64 else values.astype(np.int64)

    def case(self, name: str, number: int) -> Array:
        """One case of a map. Cases are numbered from 0 within the set."""
        tensor = tensor_name(self.network, name)
        storage = self.storage(tensor)
        words = memory.Selection(number * storage.depth, storage.depth)
        found: Array = next(memory.read_cases(self.path(self.files[tensor]), storage, words))[0]
        return found

    def golden(self, name: str, size: int, cases: int | None = None) -> Iterator[Array]:
        """One map's first `cases` cases, or all of them, `size` at a time."""
        tensor = tensor_name(self.network, name)
        return self.streamed(tensor, self.storage(tensor), size, cases or self.cases)

    def streamed(
        self, tensor: str, storage: memory.Storage, size: int, wanted: int
    ) -> Iterator[Array]:
        """The same, from a file that is read as `storage` says."""
        held, seen = list[Array](), 0
        path = self.path(self.files[tensor])
        for batch in memory.read_cases(path, storage):
            held.append(batch[: wanted - seen])
            seen += len(batch)
            if seen >= wanted or sum(map(len, held)) >= size:
                whole = np.concatenate(held)
                stop = len(whole) if seen >= wanted else len(whole) - len(whole) % size
                yield from (whole[at : at + size] for at in range(0, stop, size))
                held = [whole[stop:]]
            if seen >= wanted < self.cases:
                return
            if seen > self.cases:
                break
        if seen != self.cases:
            raise CheckError(f"{path} does not hold the {self.cases} cases that {MANIFEST} says")
