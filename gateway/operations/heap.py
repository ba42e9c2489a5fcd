"""Returns the C heap's free pages to the system.

glibc keeps a heap for each of the databases' threads, and by itself gives back only the top of each. So a
server's memory would creep up to the sum of their peaks.
"""

import asyncio
import ctypes
import platform
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

_TRIM_SECONDS = 30


@asynccontextmanager
async def trimming_heap() -> AsyncGenerator[None]:
    async def keep_trimming() -> None:
        while platform.libc_ver()[0] == "glibc":
            await asyncio.sleep(_TRIM_SECONDS)
            await asyncio.to_thread(ctypes.CDLL(None).malloc_trim, ctypes.c_size_t(0))

    trimming = asyncio.create_task(keep_trimming())
    try:
        yield
    finally:
        trimming.cancel()
