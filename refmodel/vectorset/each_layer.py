"""A folder with one set for each layer, and the record that lists them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from os import PathLike
from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import Field

from refmodel.errors import CheckError, InputError, located
from refmodel.folder import MANIFEST, has_hash, sha256, staged
from refmodel.layers.schema import Fields
from refmodel.network import Network
from refmodel.vectorset.manifest import GIT_ATTRIBUTES, LAYERS_FILE, Manifest, Plain
from refmodel.vectorset.opened import VectorSet

Progress = Callable[[int, int], None]
"""Called with the work done so far, and all of it."""

Result = TypeVar("Result")
_FolderName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$")]


class _Record(Fields):
    network: str
    sets: Annotated[dict[_FolderName, Plain], Field(min_length=1)]
    """The hash of the manifest in each layer's folder, in the network's order."""

    @classmethod
    def load(cls, path: Path) -> Self:
        with located(path):
            try:
                return cls.read(json.loads(path.read_bytes()))
            except (ValueError, RecursionError):
                raise InputError(
                    "it is damaged, or not refmodel's; generate the sets again"
                ) from None

    @classmethod
    def hashes(cls, path: Path) -> dict[str, str]:
        return {name: entry.sha256 for name, entry in cls.load(path).sets.items()}


class LayerSets(Mapping[str, VectorSet]):
    """The sets that `gen-vectors --each-layer` wrote, by layer."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        self._hashes = _Record.hashes(self.folder / LAYERS_FILE)

    @classmethod
    def of(cls, vectors: "Sets") -> "LayerSets | None":
        """None for anything that is to be opened as one set."""
        folder = folder_of(vectors)
        is_one = (folder / MANIFEST).exists() or not (folder / LAYERS_FILE).is_file()
        return None if is_one else cls(folder)

    def __iter__(self) -> Iterator[str]:
        return iter(self._hashes)

    def __len__(self) -> int:
        return len(self._hashes)

    def __getitem__(self, layer: str) -> VectorSet:
        digest, manifest = self._hashes[layer], self.folder / layer / MANIFEST
        if not manifest.is_file() or not has_hash(manifest, digest):
            raise CheckError(
                f"{manifest} is missing, or is not the one that {LAYERS_FILE} lists; "
                "restore it, or generate the sets again"
            )
        return VectorSet(manifest.parent)

    def results(
        self, work: Callable[[str], Result], progress: Progress | None = None
    ) -> dict[str, Result]:
        """Of the work on each layer's name, which is spread over the cores."""
        files = {layer: (self.folder / layer).glob("*.weights.*") for layer in self}
        sizes = {layer: sum(path.stat().st_size for path in files[layer]) for layer in self}
        return _spread(work, sizes, progress)


Sets = VectorSet | LayerSets | str | PathLike[str]


def folder_of(vectors: Sets) -> Path:
    return vectors.folder if isinstance(vectors, VectorSet | LayerSets) else Path(vectors)


def _spread(
    work: Callable[[str], Result], sizes: Mapping[str, int], progress: Progress | None
) -> dict[str, Result]:
    """The layers with the most weights take longest. They go first, so that none is left alone."""
    from refmodel.engine.processes import in_processes  # a single set starts sooner without it

    found, layers = {}, sorted(sizes, key=sizes.__getitem__, reverse=True)
    with closing(in_processes(work, layers)) as results:
        for layer, result in results:
            found[layer] = result
            if progress:
                progress(len(found), len(layers))
    return {layer: found[layer] for layer in sizes}


def require_no_layer_sets(folder: Path) -> None:
    """A single set would hide them from `verify` and `qualify`."""
    try:
        LayerSets(folder)
    except (OSError, InputError):
        return
    raise InputError(f"{folder} has a set for each layer; add --each-layer, or use another --out")


def write_each_layer(
    folder: Path,
    network: Network,
    writers: Mapping[str, Callable[[Path, None], None]],
    force: bool,
    reads: Sequence[Path],
    progress: Progress | None,
) -> LayerSets:
    """Each writer puts its layer's set in a folder. The folders of `reads` are never removed."""
    if (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} has a {MANIFEST}, so it would be taken for one set; use another --out"
        )

    def write(layer: str) -> str:
        writers[layer](folder / layer, None)
        return sha256(folder / layer / MANIFEST)

    with staged(folder, (), LAYERS_FILE, force, listing=_Record.hashes) as staging:
        earlier = {}
        with suppress(OSError, InputError):
            earlier = _Record.hashes(folder / LAYERS_FILE)
        sums = {layer.name: layer.sum for layer in network.layers}
        sizes = {name: sum.weights.values.size if sum else 0 for name, sum in sums.items()}
        hashes = _spread(write, sizes, progress)
        record = _Record(network=network.name, sets={n: Plain(sha256=h) for n, h in hashes.items()})
        (staging / LAYERS_FILE).write_text(json.dumps(record.written(), indent=2) + "\n")
        in_use = {path.resolve().parent for path in reads}
        for layer in earlier.keys() - hashes.keys():
            if (folder / layer).resolve() not in in_use:
                _remove_set(folder / layer, earlier[layer])
    return LayerSets(folder)


def _remove_set(folder: Path, digest: str) -> None:
    """Its unedited files, if it is still the set that an earlier run wrote there."""
    manifest = folder / MANIFEST
    if folder.is_symlink() or not manifest.is_file() or not has_hash(manifest, digest):
        return
    for name, file_digest in Manifest.hashes(manifest).items():
        path = folder / name
        if path.is_file() and not path.is_symlink() and has_hash(path, file_digest):
            path.unlink()
    manifest.unlink()
    attributes = folder / ".gitattributes"
    if list(folder.iterdir()) == [attributes] and attributes.read_bytes() == GIT_ATTRIBUTES:
        attributes.unlink()
    with suppress(OSError):
        folder.rmdir()
