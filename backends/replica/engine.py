"""Starts DuckDB with settings that suit a server, and runs its blocking calls beside the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from ..dialects.duckdb import MOST_ROWS_READ_LATE
from .folder import room_in

Result = TypeVar("Result")
Connection = duckdb.DuckDBPyConnection

# Long queries must not take up the loop's own few threads, which resolve the stores' host names.
_THREADS = ThreadPoolExecutor(64, "replica")
_POLL_SECONDS = 0.02
# DuckDB's limit leaves out some of its own allocations, and the rest of the process needs room too.
_SHARE_OF_MEMORY = 0.6


def connect(folder: Path, memory_mb: int, spill: str = "spill", **other_settings: Any) -> Connection:
    """It can download nothing, and can read no file outside the folder."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "allocator_background_threads": True,  # gives freed memory back
        "checkpoint_threshold": "1TiB",  # reads must know of each checkpoint, so DuckDB starts none
        # It packs short texts into integers, which costs more than it saves unless there are many groups.
        "disabled_optimizers": "compressed_materialization",
        "memory_limit": f"{int(memory_mb * _SHARE_OF_MEMORY)}MiB",
        "max_temp_directory_size": f"{room_in(folder) // 2}B",
        "temp_directory": str(folder / spill),
    }
    connection = duckdb.connect(config=settings | other_settings)
    connection.execute("SET allowed_directories = ?", [[str(folder)]])
    connection.execute(f"SET GLOBAL late_materialization_max_rows = {MOST_ROWS_READ_LATE}")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return connection


async def in_thread(
    call: Callable[[], Result], should_stop: Callable[[], bool] = bool, interrupt: Callable[[], object] = bool
) -> Result:
    """Never returns before the call has ended, even if it is cancelled, as the call may be using a lock."""
    running = asyncio.get_running_loop().run_in_executor(_THREADS, call)
    try:
        while not (running.done() or should_stop()):
            await asyncio.wait([running], timeout=_POLL_SECONDS)
    finally:
        while not running.done():
            interrupt()
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running], timeout=_POLL_SECONDS)
        running.exception()  # a cancelled caller will never ask
    return running.result()
