"""Finding each layer's dump in a folder, which may also hold the golden files for $readmemh."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from refmodel import memory
from refmodel.errors import InputError
from refmodel.folder import MANIFEST, sha256_with_lf
from refmodel.network.partials import SUFFIX
from refmodel.vectorset import VectorSet
from refmodel.vectorset.opened import tensor_name

_NO_DUMPS = (
    *(".log", ".vcd", ".fst", ".ghw", ".wlf", ".xml", ".json", ".html", ".toml", ".onnx"),
    *(".sv", ".svh", ".v", ".vhd", ".py", ".h", ".c", ".sh", ".bak"),
)
_OPERAND_WORDS = {"input", "in", "weights", "bias", "table", "trace", "multiplier", "shift", "zero"}
_GOLDEN_WORDS = {"golden", "gold", "expected", "expect", "exp", "reference", "ref"}
_OUTPUT_WORDS = {"out", "output", "outputs", "result", "results", "actual", "got"}
_DUMP_WORDS = {*_OUTPUT_WORDS, "dump", "dut", "rtl", "capture"}
_PARTIAL_WORDS = {"partial", "partials", "psum", "psums"}
_LOG_WORDS = {"log", "err", "error", "errors", "stderr", "stdout", "warnings"}
_DATA_ENDINGS = (".txt", ".dat", ".mem", ".bin", ".csv")

_SAMPLE_BYTES = 1 << 16
_COMMENT = re.compile(rb"(?://|#|--).*")
_NUMBER = re.compile(rb"[-+@]?(?:\d*'s?[bodh])?(?:[0-9a-fxzuw_.]|e[-+])+:?", re.IGNORECASE)

Equals = Callable[[str, Path], bool]
"""Whether a file holds a layer's golden values, packed as the set packs them."""


@dataclass
class Folder:
    """A folder's files, sorted by what they may be."""

    dumps: dict[str, Path] = field(default_factory=dict)
    """By layer. A dump has its layer's name in its own."""
    golden: list[Path] = field(default_factory=list)
    """Golden outputs, and copies of them."""
    unnamed: list[Path] = field(default_factory=list)
    """Not named as a layer's dump, yet they could be one."""

    @classmethod
    def of(cls, folder: Path, vectors: VectorSet, equals: Equals) -> "Folder":
        found, named = cls(), dict[str, list[Path]]()
        layers = sorted((layer.name for layer in vectors.network.layers), key=len, reverse=True)
        outputs = {vectors.files[tensor] for tensor in _tensors(vectors).values()}
        others = {MANIFEST, *vectors.manifest.files} - outputs
        hashes = {vectors.manifest.files[file].sha256 for file in outputs}
        own, copied = own_files(vectors), _copied_outputs(folder, vectors, equals)
        for path in sorted(folder.iterdir()):
            if not path.is_file() or path.name.startswith(".") or path.name in others:
                continue
            layer, words = _read_name(path, layers)
            if words & _PARTIAL_WORDS and f"{layer}{SUFFIX}" in vectors.partials:
                layer = f"{layer}{SUFFIX}"
            if identity(path) in own or path in copied:
                found.golden.append(path)
            elif words & _OPERAND_WORDS and not words & _OUTPUT_WORDS:
                continue
            elif layer and _is_named_as_a_dump(path, words):
                named.setdefault(layer, []).append(path)
            elif _could_be_a_dump(path, words, vectors):
                is_golden = words & _GOLDEN_WORDS and sha256_with_lf(path) in hashes
                (found.golden if is_golden else found.unnamed).append(path)
        for layer, paths in named.items():
            found._choose(layer, paths, equals)
        return found

    def _choose(self, layer: str, paths: list[Path], equals: Equals) -> None:
        """Of several files, those that equal the golden one may be copies, and so give way."""
        others = paths
        if len(paths) > 1:
            others = [path for path in paths if not equals(layer, path)]
        if len(others) > 1:
            raise InputError(
                f"{others[0]} and {others[1].name} are both named after {layer}; "
                "move one, or compare a single file"
            )
        self.dumps[layer] = max(others or paths, key=_sounds_like_a_dump)
        self.golden += [path for path in paths if path != self.dumps[layer]]


def _tensors(vectors: VectorSet) -> dict[str, str]:
    """For all that a dump can be of, the name of its golden tensor."""
    return {name: tensor_name(vectors.network, name) for name in vectors.results}


def _sounds_like_a_dump(path: Path) -> bool:
    return bool(set(re.findall(r"[a-z]+", path.name.lower())) & _DUMP_WORDS - {"output"})


def identity(path: Path) -> tuple[int, int]:
    """The same for a file and for every link to it."""
    status = path.stat()
    return status.st_dev, status.st_ino


def own_files(vectors: VectorSet) -> set[tuple[int, int]]:
    paths = (vectors.folder / file for file in vectors.manifest.files)
    return {identity(path) for path in paths if path.exists()}


def _is_named_as_a_dump(path: Path, words: set[str]) -> bool:
    is_golden = words & _GOLDEN_WORDS and not words & {"dut", "actual"}
    return not (is_golden or words & _OPERAND_WORDS or path.suffix.lower() in _NO_DUMPS)


def _copied_outputs(folder: Path, vectors: VectorSet, equals: Equals) -> set[Path]:
    """Files that came with a copy of the set's input, under the set's names and in any format."""
    copied = set[Path]()
    for ending in (path.name.removeprefix("input") for path in folder.glob("input.*")):
        paths = {name: folder / f"{tensor}{ending}" for name, tensor in _tensors(vectors).items()}
        here = {layer: path for layer, path in paths.items() if path.is_file()}
        if all(equals(layer, path) for layer, path in here.items()):  # or a design wrote them
            copied.update(here.values())
    return copied


def _read_name(path: Path, layers: list[str]) -> tuple[str | None, set[str]]:
    """The layer that a file is named after, and the other words of its name."""
    name = path.name.lower()
    for layer in layers:
        pattern = rf"(?<![a-z0-9]){re.escape(layer.lower())}(?![0-9]|(?<=[a-z])[a-z])"
        rest, count = re.subn(pattern, " ", name)
        if count:
            return layer, set(re.findall(r"[a-z]+", rest))
    return None, set(re.findall(r"[a-z]+", name))


def _could_be_a_dump(path: Path, words: set[str], vectors: VectorSet) -> bool:
    """By its content, which is mostly numbers. An empty or a binary file goes by name or size."""
    ending = path.suffix.lower()
    if ending in _NO_DUMPS and ending != ".log":
        return False
    if memory.format_of(path):
        return True
    with path.open("rb") as stream:
        sample = stream.read(_SAMPLE_BYTES)
    if b"\0" in sample:
        outputs = (vectors.files[tensor] for tensor in _tensors(vectors).values())
        sizes = {vectors.path(file).stat().st_size for file in outputs}
        is_named = bool(words & _DUMP_WORDS) and ending in _DATA_ENDINGS
        return is_named or path.stat().st_size in sizes
    tokens = re.findall(rb"[^\s,;]+", _COMMENT.sub(b"", sample))
    numbers = sum(_NUMBER.fullmatch(token) is not None for token in tokens)
    if words & _DUMP_WORDS and ending not in (".log", ".out"):
        return 2 * numbers >= len(tokens)
    if not tokens:  # as a simulation that died leaves it
        return ending in _DATA_ENDINGS and not words & _LOG_WORDS
    if len(tokens) == 1:  # a seed or a count, unless one word is all that a layer has
        depths = (vectors.storage(f"{each.name}.output").depth for each in vectors.network.layers)
        return numbers == 1 and vectors.cases * min(depths) == 1
    return 2 * numbers > len(tokens)
