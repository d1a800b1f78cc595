"""Single files that end in their own hash, so that a later run knows them as ours and unedited."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from refmodel.errors import InputError

_START_BYTES = 1024  # within which a file has its kind's mark


@dataclass(frozen=True)
class Kind:
    """One command's kind of file. Its seal is a hash between `before` and `after`."""

    mark: bytes
    """What such a file has near its start."""
    before: bytes
    after: bytes = b""

    def write(self, path: Path, data: bytes, force: bool) -> None:
        """Write the file whole. Only `force` replaces one that is edited, or not of this kind."""
        self.require_room(path, force)
        data += self._seal(data)
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a pipe or a device, such as /dev/stdout
            return
        if self._is_free(path) or self._is_marked(path):
            path = path.resolve()  # a link to any other file is replaced, and not followed
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}.part")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def require_room(self, path: Path, force: bool) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give a file name")
        if force or self._is_free(path) or self._is_unedited(path):
            return
        why = "was not written by this command"
        if self._is_marked(path):
            why = "is not as this command wrote it"
        raise InputError(f"{path} {why}; move it, or replace it with --force")

    def withdraw(self, path: Path, force: bool) -> None:
        """Remove an earlier result, so that it cannot be taken for that of a run that dies."""
        if self._is_unedited(path) or (force and self._is_marked(path)):
            path.resolve().unlink(missing_ok=True)

    def _seal(self, data: bytes) -> bytes:
        digest = hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
        return self.before + digest.encode() + self.after

    def _is_free(self, path: Path) -> bool:
        return not path.is_file() or path.stat().st_size == 0

    def _is_marked(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            return self.mark in stream.read(_START_BYTES)

    def _is_unedited(self, path: Path) -> bool:
        if not self._is_marked(path):
            return False
        data, before, rest = path.read_bytes().rpartition(self.before)
        return (before + rest).replace(b"\r\n", b"\n") == self._seal(data)


JUNIT = Kind(b'<testsuite name="refmodel"', b"<!-- refmodel sha256:", b" -->\n")
REPORT = Kind(b'<meta name="generator" content="refmodel">', b"<!-- refmodel sha256:", b" -->\n")
GTKWAVE = Kind(b"[*] refmodel:", b"[*] refmodel sha256:", b"\n")
FITTED = Kind(b"# Written by refmodel fit", b"# refmodel sha256:", b"\n")
FUZZ = Kind(b'{"command": "refmodel fuzz"', b', "sha256": "', b'"}\n')
FUZZ_FOLDER, FUZZ_SUMMARY = "fuzz-runs", "fuzz.json"
# In protobuf, 0x12 starts a model's producer_name and 0x32 its doc_string. Then comes the length.
ONNX = Kind(b"\x12\x08refmodel", b"\x32\x50refmodel sha256:")
