"""The notices that wait for a channel. Each monitor's go in order, and none holds up another monitor's."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from ...core import instants
from ...core.monitors.model import Notice
from ...core.monitors.transitions import Owed
from ..connections.bulk import insert
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables.saved import notices
from .first_shard import FirstShard, encoded, keep_newest, next_number

log = logging.getLogger(__name__)

MAX_WAITING_NOTICES = 1_000  # for one channel in one namespace


class Waiting(NamedTuple):
    number: int
    attempts: int
    notice: Notice


class Undelivered(NamedTuple):
    monitor: str
    channel: str
    notices: int
    attempts: int
    since: int


async def enqueue(transaction: Transaction, stored: StoredShard, owed: Sequence[Owed]) -> None:
    if not owed:
        return
    full: set[str] = set()
    for channel, count in Counter(each.channel for each in owed).items():
        room = max(0, MAX_WAITING_NOTICES - count)
        if await keep_newest(transaction, notices, _of_channel(stored, channel), room):
            log.error(
                "Channel %s is too far behind in %s. Its oldest notices are dropped.", channel, stored.name
            )
            full.add(channel)
    first = await next_number(transaction, stored, notices)
    rows = [
        {"namespace_id": stored.id, "number": number, "channel": channel, "monitor": notice.monitor}
        | {
            "attempts": 0,
            "due_at": notice.at,
            "content": encoded(replace(notice, follows_loss=channel in full)),
        }
        for number, (channel, notice) in enumerate(owed, first)
    ]
    await insert(transaction, notices, rows)


async def undelivered(transaction: Transaction, stored: StoredShard) -> list[Undelivered]:
    by = notices.c["monitor", "channel"]
    figures = (sa.func.count(), sa.func.max(notices.c.attempts), sa.func.min(notices.c.number))
    counted = sa.select(*by, *figures).where(stored.owns(notices)).group_by(*by).order_by(*by)
    return [Undelivered(*row) for row in await transaction.fetch(counted)]


class NoticeQueue:
    def __init__(self, shard: FirstShard, channel: str) -> None:
        self._shard = shard
        self._channel = channel

    async def next_due(self) -> Waiting | None:
        async def work(transaction: Transaction, stored: StoredShard) -> Waiting | None:
            own = _of_channel(stored, self._channel)
            due = sa.select(notices.c.monitor).where(own, notices.c.due_at <= instants.now())
            if (monitor := await transaction.scalar(due.order_by(notices.c.due_at).limit(1))) is None:
                return None
            oldest = notices.select().where(own, notices.c.monitor == monitor).order_by(notices.c.number)
            for row in await transaction.fetch(oldest.limit(1)):
                return Waiting(row.number, row.attempts, msgspec.json.decode(row.content, type=Notice))
            return None

        return await self._shard.read(work)

    async def remove(self, waiting: Waiting) -> None:
        async def work(transaction: Transaction, stored: StoredShard) -> None:
            await transaction.execute(
                notices.delete().where(stored.owns(notices), notices.c.number == waiting.number)
            )

        await self._shard.write(work)

    async def postpone(self, waiting: Waiting, until: int) -> None:
        """The later notices of its monitor wait with it."""

        async def work(transaction: Transaction, stored: StoredShard) -> None:
            own = _of_channel(stored, self._channel) & (notices.c.monitor == waiting.notice.monitor)
            attempts = sa.case((notices.c.number == waiting.number, waiting.attempts + 1), else_=0)
            await transaction.execute(notices.update().where(own).values(due_at=until, attempts=attempts))

        await self._shard.write(work)


def _of_channel(stored: StoredShard, channel: str) -> sa.ColumnElement[bool]:
    return stored.owns(notices) & (notices.c.channel == channel)
