"""Writing a group of files so that a folder holds all of them or none, and no user's file is lost.

Files are written to a hidden staging folder and moved into place at the end. A JSON record with
their hashes goes in last. It marks the group as whole, and tells the next run which files are ours.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from refmodel.errors import InputError

MANIFEST = "manifest.json"  # the record of a vector set
STAGING = ".refmodel-staging"


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def staged(
    folder: Path, names: Collection[str], record: str, force: bool, sources: Collection[Path] = ()
) -> Iterator[Path]:
    """Gives a folder in which to write `names` and `record`, and then moves them into `folder`.

    The record must hold {"files": {name: {"sha256": ...}}}. `sources` are files that the group is
    made from, which only `force` may change.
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
        owner = _Owner(folder, record)
        owner.require_room(names, force)
        new.mkdir()
        yield new
        owner.require_room(names, force)
        stale = [name for name in owner.files() if name not in names]
        for path in () if force else sources:
            is_here = path.resolve().parent == folder.resolve()
            is_new = is_here and path.name in names and sha256(new / path.name) != sha256(path)
            if is_new or (is_here and path.name in stale):
                raise InputError(
                    f"{path} is read by this run, and would be changed or removed; "
                    "use another --out, or --force"
                )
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

    def __init__(self, folder: Path, record: str) -> None:
        self._folder, self._record = folder, record
        self._seen: dict[tuple[str, int, int], str] = {}
        try:
            files = json.loads((folder / record).read_bytes())["files"]
            self._hashes = {name: entry["sha256"] for name, entry in files.items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            self._hashes = {}

    def lists(self, name: str) -> bool:
        return name in self._hashes

    def files(self) -> list[str]:
        return [path.name for path in self._folder.iterdir() if self._is_ours(path)]

    def _is_ours(self, path: Path) -> bool:
        if path.name not in self._hashes or path.is_symlink() or not path.is_file():
            return False
        key = (path.name, path.stat().st_size, path.stat().st_mtime_ns)
        if key not in self._seen:
            self._seen[key] = sha256(path)
        return bool(self._seen[key] == self._hashes[path.name])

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


def write_file(path: Path, data: bytes, mark: bytes, force: bool) -> None:
    """Write one file whole. An existing one is replaced only if it starts as ours do.

    `mark` is text that such files have in their first kilobyte.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # a pipe or a device, such as /dev/stdout
        return
    if path.exists() and not force:
        with path.open("rb") as stream:
            start = stream.read(1024)
        if (start and mark not in start) or _Owner(path.parent, MANIFEST).lists(path.name):
            raise InputError(f"{path} was not written by this command; replace it with --force")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
