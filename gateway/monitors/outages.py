"""Tells the channels when the database that holds their monitors is down.

Nothing can be stored then, so each process goes by the monitors that it has lately evaluated.
"""

import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import NamedTuple

from ...core import instants
from ...core.monitors.model import Monitor
from .channels import Channels
from .messages import outage_message

OUTAGE_SECONDS = 30  # a restart or a failover should page nobody


class _Audience(NamedTuple):
    backend: str
    namespace: str
    channel: str


class Outages:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._listening_until: dict[_Audience, float] = {}
        self._silent_since: dict[str, float] = {}
        self._told: set[_Audience] = set()

    def note_evaluation(self, backend: str, namespace: str, monitor: Monitor, allowed: list[str]) -> None:
        """The note runs out, since the monitor may be deleted through another process."""
        until = time.monotonic() + 2 * monitor.definition.every_seconds + OUTAGE_SECONDS
        for channel in monitor.definition.channels:
            if channel in allowed and not monitor.is_muted(instants.now()):
                audience = _Audience(backend, namespace, channel)
                self._listening_until[audience] = max(until, self._listening_until.get(audience, 0))

    @contextmanager
    def watching(self, backend: str) -> Generator[None]:
        """The backend counts as silent until a block ends without an error, so one that hangs is noticed."""
        self._silent_since.setdefault(backend, time.monotonic())
        yield
        del self._silent_since[backend]

    async def announce(self) -> None:
        """What a channel does not take is sent again at the next call."""
        for audience, until in list(self._listening_until.items()):
            since, is_told = self._silent_since.get(audience.backend), audience in self._told
            if since is None:
                if is_told and await self._send(audience, is_down=False):
                    self._told.remove(audience)
            else:
                is_owed = not is_told and since < until and time.monotonic() - since >= OUTAGE_SECONDS
                if is_owed and await self._send(audience, is_down=True):
                    self._told.add(audience)

    async def _send(self, audience: _Audience, is_down: bool) -> bool:
        return await self._channels.send(audience.channel, outage_message(audience.namespace, is_down))
