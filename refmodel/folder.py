"""Writing a group of files so that a folder holds all of them or none, and no user's file is lost.

Files are written to a hidden staging folder and moved into place at the end. A JSON record with
their hashes goes in last. It marks the group as whole, and tells the next run which files are ours.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from refmodel.errors import InputError

MANIFEST = "manifest.json"  # the record of a vector set
STAGING = ".refmodel-staging"
BINARY_ENDINGS = (".npy", ".onnx", ".raw")
_BLOCK_BYTES = 1 << 20

Listing = Callable[[Path], Mapping[str, str]]
"""Gives the hashes in a record, by file name. It raises InputError if the record is not ours."""


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def has_hash(path: Path, digest: str) -> bool:
    """Whether a file is as it was written, but for line ends that a checkout made CRLF."""
    if sha256(path) == digest:
        return True
    return path.suffix not in BINARY_ENDINGS and sha256_with_lf(path) == digest


def sha256_with_lf(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            if block.endswith(b"\r"):
                block += stream.read(1)
            digest.update(block.replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def _listed(record: Path) -> dict[str, str]:
    """Reads what `write_record` wrote."""
    try:
        files = json.loads(record.read_bytes())["files"]
        return {name: entry["sha256"] for name, entry in files.items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{record} is damaged") from None


@contextmanager
def staged(
    folder: Path,
    names: Collection[str],
    record: str,
    force: bool,
    sources: Collection[Path] = (),
    listing: Listing = _listed,
) -> Iterator[Path]:
    """Gives a folder in which to write `names` and `record`, and then moves them into `folder`.

    `sources` are files that the group is made from, which only `force` may change.
    """
    from filelock import FileLock, Timeout

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give a folder")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    staging = folder / STAGING
    lock = FileLock(staging / "lock", timeout=0)
    try:
        staging.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except (Timeout, FileNotFoundError):
        raise InputError(
            f"another run is writing to {folder}; wait, or use another --out"
        ) from None
    new, ready = staging / "new", staging / "ready"
    try:
        _move_in(ready, folder)  # finishes the job of a run that was killed while moving files
        shutil.rmtree(new, ignore_errors=True)
        owner = _Owner(folder, record, listing)
        owner.require_room(names, force)
        new.mkdir()
        yield new
        owner.require_room(names, force)
        stale = [name for name in owner.files() if name not in names]
        if not force:
            _require_unchanged(sources, folder, new, stale)
        (new / _PLAN).write_text(json.dumps({"record": record, "remove": stale}))
        new.rename(ready)
        _move_in(ready, folder)
    finally:
        if not ready.exists():
            shutil.rmtree(staging, ignore_errors=True)
        lock.release()
        for path in made:
            with suppress(OSError):
                path.rmdir()


def _require_unchanged(
    sources: Collection[Path], folder: Path, new: Path, stale: list[str]
) -> None:
    for source in sources:
        path = source.resolve()
        if not path.is_file() or not path.parent.samefile(folder):
            continue
        successor = new / path.name
        if path.name in stale or (successor.exists() and not has_hash(path, sha256(successor))):
            raise InputError(
                f"{source} is read by this run, and would be changed or removed; "
                "use another --out, or --force"
            )


_PLAN = ".plan"


def _move_in(ready: Path, folder: Path) -> None:
    """Can be run again after it was interrupted."""
    if (ready / _PLAN).exists():
        plan = json.loads((ready / _PLAN).read_text())
        record = Path(plan["record"]).name
        if (ready / record).exists():
            for name in (record, *plan["remove"]):
                (folder / Path(name).name).unlink(missing_ok=True)
            files = [path for path in ready.iterdir() if path.name not in (record, _PLAN)]
            for path in (*files, ready / record):
                path.replace(folder / path.name)
    shutil.rmtree(ready, ignore_errors=True)


class _Owner:
    """Tells the files that we wrote, unedited, from all others."""

    def __init__(self, folder: Path, record: str, listing: Listing) -> None:
        self._folder, self._record = folder, record
        self._seen: dict[tuple[str, int, int], bool] = {}
        try:
            self._hashes = listing(folder / record)
        except (OSError, InputError):
            self._hashes = {}

    def files(self) -> list[str]:
        return [path.name for path in self._folder.iterdir() if self._is_ours(path)]

    def _is_ours(self, path: Path) -> bool:
        if path.name not in self._hashes or path.is_symlink() or not path.is_file():
            return False
        key = (path.name, path.stat().st_size, path.stat().st_mtime_ns)
        if key not in self._seen:
            self._seen[key] = has_hash(path, self._hashes[path.name])
        return self._seen[key]

    def require_room(self, names: Collection[str], force: bool) -> None:
        for name in (*names, self._record):
            path = self._folder / name
            if path.is_dir() and not path.is_symlink():
                raise InputError(f"{path} is a folder; move it, or use another --out")
            is_our_record = name == self._record and self._hashes
            if force or not os.path.lexists(path) or is_our_record or self._is_ours(path):
                continue
            why = "has been edited" if name in self._hashes else "was not written by this command"
            raise InputError(
                f"{path} {why}; move it, use another --out, or replace it with --force"
            )


def write_files(folder: Path, contents: Mapping[str, bytes], kind: str, force: bool) -> None:
    """Write small files as a group. `kind` keeps groups in one folder apart."""
    record = f".refmodel-{kind}.json"
    with staged(folder, contents, record, force) as staging:
        for name, data in contents.items():
            (staging / name).write_bytes(data)
        write_record(staging, contents, record)


def write_record(staging: Path, names: Collection[str], record: str) -> None:
    files = {name: {"sha256": sha256(staging / name)} for name in names}
    (staging / record).write_text(json.dumps({"files": files}, indent=1) + "\n")
