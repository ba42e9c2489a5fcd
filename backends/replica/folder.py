"""The replica's files. DuckDB lets only one process open a file, so each locks a folder of its own."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

STATES = ("filling", "ready", "failed")
_STATUS = "status.json"
_NAME = "runglass-process-"
_RESERVED_BYTES = 2**30


class DiskNearlyFull(OSError):
    pass


class Status(msgspec.Struct):
    """What a process tells `runglass check` and its own metrics of one shard."""

    backend: str
    namespace: str
    records: int = 0  # in the store
    behind: int | None = None  # None while there is no file
    has_steps: bool = False
    filled: float | None = None  # the fraction that a fill has done of the executions, and then of the steps
    failure: str | None = None

    @property
    def state(self) -> str:
        if self.failure:
            return "failed"
        return "filling" if self.behind is None or self.filled is not None else "ready"

    @property
    def records_left(self) -> int:
        return round(self.records * (1 - (self.filled or 0))) if self.behind is None else self.behind


class Folder:
    def __init__(self, root: Path) -> None:
        for folder in (root.parent, root):  # by default the parent is the data folder
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number in count():
            self.path = root / f"{_NAME}{number}"
            self._lock = _lock_of(self.path)
            with suppress(Timeout):
                self._lock.acquire(blocking=False)
                break
        self.path.mkdir(mode=0o700, exist_ok=True)
        self.path.chmod(0o700)

    def newest(self, prefix: str) -> Path | None:
        return max(self.path.glob(f"{prefix}-*.duckdb"), default=None)

    def remove_all_but(self, prefixes: Sequence[str], files: Sequence[Path]) -> None:
        """During a checkpoint a file has a log beside it, whose name starts with its own."""
        kept = (*prefixes, *(file.name for file in files))
        for path in self.path.glob("*-*.d*"):
            if not path.name.startswith(kept):
                path.unlink(missing_ok=True)

    def remove_unused_folders(self) -> None:
        """Those of processes that no longer run would keep purged rows for ever."""
        for other in folders_in(self.path.parent):
            with suppress(Timeout), _lock_of(other).acquire(blocking=False):
                shutil.rmtree(other, ignore_errors=True)

    def publish(self, statuses: Sequence[Status]) -> None:
        draft = self.path / f"{_STATUS}.new"
        draft.write_bytes(msgspec.json.encode(statuses))
        draft.replace(self.path / _STATUS)

    def release(self) -> None:
        self._lock.release()


def prefix_of(backend: str, namespace: str) -> str:
    """The names of one shard's files begin with this."""
    return blake2b(f"{backend} {namespace}".encode(), digest_size=8).hexdigest()


def new_draft(folder: Path, prefix: str) -> Path:
    return folder / f"{prefix}-{time.time_ns()}.draft"


def finished(draft: Path) -> Path:
    """It is named anew, so that the file that was finished last is the newest."""
    return draft.rename(new_draft(draft.parent, draft.name.partition("-")[0]).with_suffix(".duckdb"))


def published(root: Path) -> Iterator[Status]:
    """What the processes of this machine last said, whether or not they are still running."""
    for folder in folders_in(root):
        with suppress(OSError, msgspec.DecodeError):
            yield from msgspec.json.decode((folder / _STATUS).read_bytes(), type=list[Status])


def folders_in(root: Path) -> list[Path]:
    """The root may hold the operator's own files too."""
    return sorted(path for path in root.glob(f"{_NAME}*/") if path.name.removeprefix(_NAME).isdecimal())


def room_in(folder: Path) -> int:
    """The bytes that the replica may still take. It leaves some, as a SQLite store may share the disk."""
    total, _, free = shutil.disk_usage(folder)
    return max(0, free - min(_RESERVED_BYTES, total // 10))


def require_room(folder: Path, needed: int = 0) -> None:
    if room_in(folder) <= needed:
        raise DiskNearlyFull


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), mode=0o600, thread_local=False)
