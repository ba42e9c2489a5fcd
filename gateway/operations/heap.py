"""Keeps the C heap close to the size of what is in use.

glibc gives the databases' threads up to eight arenas for each core, and by itself returns only the top of
each to the system. So a server's memory would creep up to the sum of their peaks.
"""

import asyncio
import ctypes
import os
import platform
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

_M_ARENA_MAX = -8
_TRIM_SECONDS = 30


@asynccontextmanager
async def trimming_heap() -> AsyncGenerator[None]:
    """Enter this before the threads start."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, os.cpu_count() or 1)

    async def keep_trimming() -> None:
        while True:
            await asyncio.sleep(_TRIM_SECONDS)
            await asyncio.to_thread(libc.malloc_trim, ctypes.c_size_t(0))

    trimming = asyncio.create_task(keep_trimming())
    try:
        yield
    finally:
        trimming.cancel()
