"""The output folder: a folder in it for each run, and which files there are ours to remove."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from refmodel.errors import InputError
from refmodel.folder import MANIFEST, STAGING, has_hash
from refmodel.vectorset.manifest import Manifest

LOG, WORK = "run.log", "work"
_MARK = ".refmodel-fuzz.json"
_LOCK = ".refmodel-fuzz.lock"
_GIT_ATTRIBUTES = ".gitattributes"
_REMEDY = "move it, use another --out, or replace it with --force"


class RunFolder:
    """A vector set with a mark. The mark names what else is ours, whatever it has come to hold."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def mark(self) -> tuple[str | None, list[str]] | None:
        """The shard that it is of, and the names."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            if not self.path.is_symlink():
                mark = json.loads((self.path / _MARK).read_bytes())
                names = [name for name in mark["ours"] if name == Path(name).name]
                return mark["shard"], [name for name in names if name not in ("", "..")]
        return None

    def require_room(self, scratch: Iterable[str], force: bool) -> None:
        """For a folder with no mark. It may hold what a simulator left there."""
        if self.path.is_symlink() or self.path.is_file():
            raise InputError(f"{self.path} is a file or a link; move it, or use another --out")
        for path in (self.path / name for name in (MANIFEST, *scratch)):
            if path.is_dir() and not path.is_symlink():
                raise InputError(f"{path} is a folder of yours; move it, or use another --out")
            if os.path.lexists(path) and not force:
                raise InputError(f"{path} was not written by this command; {_REMEDY}")

    def claim(self, shard: str | None, scratch: list[str], force: bool) -> int:
        """Returns the time by the folder's own clock, in nanoseconds."""
        self.require_room(scratch, force)
        self.path.mkdir(exist_ok=True)
        for name in scratch:
            (self.path / name).unlink(missing_ok=True)
        if not os.path.lexists(self.path / _GIT_ATTRIBUTES):
            scratch = [*scratch, _GIT_ATTRIBUTES]
        (self.path / _MARK).write_text(json.dumps({"shard": shard, "ours": scratch}) + "\n")
        return (self.path / _MARK).stat().st_mtime_ns

    def edited(self) -> list[Path]:
        files = ((self.path / name, digest) for name, digest in self._hashes().items())
        return [path for path, digest in files if path.is_file() and not has_hash(path, digest)]

    def remove(self) -> None:
        """Any other file stays, and the folder with it."""
        mark = self.mark()
        if mark is None:
            return
        for name in self._hashes():
            (self.path / name).unlink(missing_ok=True)
        for name in (*mark[1], STAGING, MANIFEST, _MARK):
            path = self.path / name
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def _hashes(self) -> dict[str, str]:
        try:
            return Manifest.hashes(self.path / MANIFEST)
        except InputError:
            return {}


@contextmanager
def held(out: Path) -> Iterator[None]:
    """Makes the folder, and keeps other runs out of it."""
    from filelock import FileLock, Timeout

    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give a folder")
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing to {out}; wait, or use another --out") from None
    try:
        yield
    finally:
        (out / _LOCK).unlink(missing_ok=True)
        lock.release()
        if is_new:
            with suppress(OSError):  # it is empty only if the run was refused
                out.rmdir()


def clear(out: Path, shard: str | None, sources: list[Path], force: bool) -> None:
    """Removes the folders of an earlier run, or none of them. `sources` are what this one reads."""
    marks = {path: RunFolder(path).mark() for path in sorted(out.iterdir())}
    earlier = {path: mark[0] for path, mark in marks.items() if mark}
    sources = [source.resolve() for source in sources]
    for path, its_shard in earlier.items():
        if any(source.is_relative_to(path.resolve()) for source in sources):
            raise InputError(f"this run reads from {path}, and would remove it; use another --out")
        if force:
            continue
        if shard and its_shard and its_shard != shard:
            raise InputError(
                f"{out} holds shard {its_shard}; give each shard an --out of its own, "
                "or replace it with --force"
            )
        if edited := RunFolder(path).edited():
            raise InputError(f"{edited[0]} has been edited; {_REMEDY}")
    for path in earlier:
        RunFolder(path).remove()
