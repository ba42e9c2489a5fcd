"""Fills a shard's first file in a process of its own, so that the server's requests do not wait for Python.

The process reads its job from standard input, and prints a `Report` on each line. It first publishes a file
of executions alone, which can answer most questions, and then one with the steps too.
"""

import asyncio
import gc
import os
import shutil
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..connections.request_budget import RequestBudget
from ..connections.transaction import Transaction
from ..sharding.backend import Backend, ShardWork
from ..sharding.cluster import get_stored
from ..sharding.stored_shard import StoredShard
from .changes import ChangeReader
from .engine import connect, in_thread
from .folder import finished, new_draft, require_room
from .shard_copy import require_same_history
from .shard_file import ShardFile

_RUNS_AT_ONCE = 25_000
_NICENESS = 19


class Job(msgspec.Struct):
    url: str
    namespace: str
    folder: str
    prefix: str
    memory_mb: int


class Report(msgspec.Struct):
    done: float = 0  # the fraction of the executions, and then of their steps
    path: str | None = None  # of a file that is ready
    failure: str | None = None  # the class of an error, whose text might hold a tenant's values


class _Batch(NamedTuple):
    write: Callable[[], None]
    done: float


async def run(job: Job) -> AsyncGenerator[Report]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-c",
        f"import {__name__} as fill; fill.main()",
        stdin=pipe,
        stdout=pipe,
        start_new_session=True,
    )
    assert process.stdin
    assert process.stdout
    try:
        _lower_priority(process.pid)
        process.stdin.write(msgspec.json.encode(job))
        process.stdin.close()
        async for line in process.stdout:
            yield msgspec.json.decode(line, type=Report)
        if await process.wait():
            yield Report(failure=f"exit status {process.returncode}")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _lower_priority(pid: int) -> None:
    """The server does this for the process, which would have to finish its imports first."""
    with suppress(OSError):
        if hasattr(os, "setpriority"):
            os.setpriority(os.PRIO_PROCESS, pid, _NICENESS)
        # Linux may schedule each session as a group, and then only the group's niceness counts.
        Path(f"/proc/{pid}/autogroup").write_text(str(_NICENESS))


def _report(**members: object) -> None:
    """This fails once the server has gone, which ends the fill."""
    print(msgspec.json.encode(members).decode(), flush=True)


async def _fill(job: Job, backend: Backend) -> None:
    folder = Path(job.folder)
    engine, draft = (
        connect(folder, job.memory_mb // 2, spill="fill", threads=1, checkpoint_threshold="128MiB"),
        new_draft(folder, job.prefix),
    )
    first = await backend.read(job.namespace, get_stored, RequestBudget(backend.own_budget))
    file, reader = ShardFile.create(engine, draft, first, with_steps=False), ChangeReader()
    reached = 0  # the position that the steps have come to

    async def executions(transaction: Transaction, shard: StoredShard) -> _Batch:
        await require_same_history(transaction, shard, file.progress)
        changes = await reader.changes(transaction, shard, file.progress.position, _RUNS_AT_ONCE, False)
        # A run comes twice only if it has changed since the fill began.
        if changes.through <= first.last_position:
            changes = changes._replace(replaced=())
        return _Batch(partial(file.apply, changes, shard), changes.through / shard.last_position)

    async def steps(transaction: Transaction, shard: StoredShard) -> _Batch:
        nonlocal reached
        await require_same_history(transaction, shard, file.progress)
        changes = await reader.steps(transaction, shard, reached, file.progress.position, _RUNS_AT_ONCE)
        reached = changes.through
        return _Batch(partial(file.add_steps, changes, shard), reached / file.progress.position)

    async def copy_batch(read: ShardWork[_Batch]) -> float:
        """Reading and writing take turns. Side by side they would be a little quicker, but hold two cores."""
        require_room(folder)
        batch = await backend.read(job.namespace, read, RequestBudget(backend.own_budget))
        await in_thread(batch.write)
        return batch.done

    async def copy_all(read: ShardWork[_Batch]) -> None:
        with file.loading():
            while (done := await copy_batch(read)) < 1:
                _report(done=done)
        _report(done=1)

    await copy_all(executions)
    if first.has_all_steps:
        require_room(folder, draft.stat().st_size)
        _report(path=str(finished(shutil.copyfile(draft, new_draft(folder, job.prefix)))))
        await copy_all(steps)
    file.close()
    _report(path=str(finished(draft)))


async def _run_job() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.read(), type=Job)
    backend = Backend("", job.url)
    try:
        await _fill(job, backend)
    except BrokenPipeError:
        pass
    except Exception as error:
        _report(failure=type(error).__name__)
    finally:
        await backend.runner.close()


def main() -> None:
    gc.set_threshold(10**7)  # collecting among a batch's rows took a third of the time
    with suppress(KeyboardInterrupt):
        asyncio.run(_run_job())
