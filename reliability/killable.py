"""Runs a `runglass` command in a process that can be killed at a chosen point of its work.

The process is forked from one that has only imported Runglass, which saves a start-up for each kill. Its
write transactions and a migration's statements are counted in shared memory. Batches of upkeep are
small, so that a small store, which is quick to check, takes several. Nothing else differs.
"""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import Structure, c_bool, c_int
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import pytest
import sqlalchemy as sa

from runglass.backends.sharding.backend import Backend
from runglass.backends.sharding.cluster import Cluster
from runglass.gateway.cli import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "reliability.__main__", "reliability.preloaded"])
_CHANGES = ("ALTER", "CREATE", "DELETE", "INSERT", "UPDATE")
_BATCH = 16
_BATCH_SIZES = (
    "attributes.reprojection.BATCH_SIZE",
    "maintenance.backfill._EXECUTIONS_AT_ONCE",
    "maintenance.purging._EXECUTIONS_AT_ONCE",
)


class Progress(Structure):
    _fields_ = (
        ("writes_begun", c_int),
        ("writes_ended", c_int),
        ("migration_statements", c_int),
        ("has_closed", c_bool),
    )


@dataclass
class KillableProcess:
    process: BaseProcess
    progress: Progress
    log: Path

    @property
    def is_writing(self) -> bool:
        return self.progress.writes_begun > self.progress.writes_ended

    def kill(self) -> bool:
        """Returns False if the process had already ended."""
        self.process.kill()
        self.process.join()
        return self.process.exitcode == -signal.SIGKILL


@contextmanager
def start_killable(
    environment: Mapping[str, str], arguments: Sequence[str], log: Path
) -> Iterator[KillableProcess]:
    progress = _FORKS.RawValue(Progress)
    log.write_text("")
    process = _FORKS.Process(target=_run, args=(environment, arguments, log, progress))
    process.start()
    try:
        yield KillableProcess(process, progress, log)
    finally:
        process.kill()
        process.join()


def _run(environment: Mapping[str, str], arguments: Sequence[str], log: Path, progress: Progress) -> None:
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    for name in _BATCH_SIZES:
        pytest.MonkeyPatch().setattr(f"runglass.backends.{name}", _BATCH)
    write, close = Backend.write, Cluster.close

    async def counted_write(*arguments: Any) -> Any:
        progress.writes_begun += 1
        try:
            return await write(*arguments)
        finally:
            progress.writes_ended += 1

    async def noted_close(cluster: Cluster) -> None:
        progress.has_closed = progress.writes_begun > 0  # `serve` also opens and closes before it starts
        await close(cluster)

    def count_statement(*, statement: str, **_: object) -> None:
        if statement.split()[0] in _CHANGES and not progress.writes_begun:
            progress.migration_statements += 1

    if arguments[0] == "migrate":
        sa.event.listen(sa.Engine, "before_cursor_execute", count_statement, named=True)
    Backend.write, Cluster.close = counted_write, noted_close
    main(list(arguments))
