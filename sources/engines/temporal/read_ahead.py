"""Reads closed runs before the follower asks for them, so that calls go on while it lists and stores.

A closed run no longer changes, so it makes no difference when it is read.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from ...following import Identity
from .history import History

_MOST_BYTES = 32 * 1024 * 1024
_BYTES_FOR_AN_EVENT = 500
_MOST_FAILURES = 16  # that wait to be taken. More would be calls to a server that is failing


class ClosedRun(NamedTuple):
    name: WorkflowExecution
    description: DescribeWorkflowExecutionResponse
    history: History


_Read = asyncio.Task[ClosedRun]


class ReadAhead:
    def __init__(self, read: Callable[[Identity], Coroutine[Any, Any, ClosedRun]], at_once: int) -> None:
        self._read, self._at_once = read, at_once
        self._wanted: dict[Identity, None] = {}
        self._started: dict[Identity, _Read] = {}
        self._running: set[_Read] = set()
        self._bytes = 0

    def want(self, identities: Iterable[Identity]) -> None:
        """Each must be taken later."""
        self._wanted.update((identity, None) for identity in identities if identity not in self._started)
        self._start_more()

    def is_ready(self, identity: Identity) -> bool:
        return identity in self._started and self._started[identity].done()

    async def take(self, identity: Identity) -> ClosedRun | None:
        """Returns None if its read has not begun. Raises what the read raised."""
        self._wanted.pop(identity, None)
        if (read := self._started.get(identity)) is None:
            return None
        await asyncio.wait([read])
        del self._started[identity]
        self._bytes -= _size(read)
        self._start_more()
        return read.result()

    async def aclose(self) -> None:
        self._wanted.clear()
        for read in self._started.values():
            read.cancel()
        await asyncio.gather(*self._started.values(), return_exceptions=True)

    def _start_more(self) -> None:
        while self._wanted and len(self._running) < self._at_once and self._bytes < _MOST_BYTES:
            identity = next(iter(self._wanted))
            del self._wanted[identity]
            read = self._started[identity] = asyncio.create_task(self._read(identity))
            self._running.add(read)
            read.add_done_callback(self._finished)

    def _finished(self, read: _Read) -> None:
        self._running.remove(read)
        self._bytes += _size(read)
        self._start_more()


def _size(read: _Read) -> int:
    if read.cancelled() or read.exception():
        return _MOST_BYTES // _MOST_FAILURES
    description = read.result().description
    return description.ByteSize() + _BYTES_FOR_AN_EVENT * description.workflow_execution_info.history_length
