"""Finding each layer's dump in a folder."""

import re
from pathlib import Path

from refmodel.errors import InputError
from refmodel.vectorset import VectorSet

_NO_DUMPS = (
    ".log",
    ".vcd",
    ".fst",
    ".wlf",
    ".xml",
    ".json",
    ".html",
    ".sv",
    ".v",
    ".vhd",
    ".py",
    ".h",
    ".bak",
)
_OTHER_WORDS = {"input", "in", "weights", "bias", "table", "trace", "multiplier", "shift", "zero"}


def dumps_in(folder: Path, vectors: VectorSet) -> tuple[dict[str, Path], list[str]]:
    """The dumps by layer, and the other files. A dump has its layer's name in its own."""
    names = sorted((layer.name for layer in vectors.network.layers), key=len, reverse=True)
    own = vectors.manifest.files if folder.samefile(vectors.folder) else {}
    found, ignored = dict[str, Path](), []
    for path in sorted(folder.iterdir()):
        is_other = path.name in own or path.suffix.lower() in _NO_DUMPS or path.name.startswith(".")
        layer = None if is_other or not path.is_file() else _layer_of(path, names)
        if layer in found:
            raise InputError(
                f"{found[layer]} and {path.name} are both named after {layer}; "
                "move one, or compare a single file"
            )
        if layer:
            found[layer] = path
        elif not is_other and path.is_file():
            ignored.append(path.name)
    if not found:
        example = f"{vectors.network.layers[-1].name}.hex"
        raise InputError(f"{folder} holds no dump named after a layer, such as {example}")
    return found, ignored


def _layer_of(path: Path, names: list[str]) -> str | None:
    for name in names:
        rest, count = re.subn(
            rf"(?<![a-z0-9]){re.escape(name.lower())}(?![0-9]|(?<=[a-z])[a-z])",
            " ",
            path.name.lower(),
        )
        if count:
            return None if _OTHER_WORDS & set(re.findall(r"[a-z]+", rest)) else name
    return None
