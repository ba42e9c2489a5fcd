"""A namespace's monitors. One transaction records an evaluation, its alerts and its notices."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter

import sqlalchemy as sa
from msgspec.structs import replace

from ...core import instants
from ...core.access import Permission
from ...core.errors import InvalidQuery, did_you_mean, quoted
from ...core.instants import SECOND
from ...core.monitors.definition import MAX_MONITORS, MonitorDefinition
from ...core.monitors.model import Alert, AlertState, Monitor, Status
from ...core.monitors.rule import Rule
from ...core.monitors.transitions import Owed, Reading, advance, withdraw
from ...core.paging import Page, Paging
from ...core.saved import check_name
from ..connections.bulk import upsert
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables.saved import monitors
from .alerts import page_of_alerts, unsettled_alerts, write_alerts
from .first_shard import FirstShard, contents, encoded, named, require_room
from .notices import NoticeQueue, Undelivered, enqueue, undelivered

_RETRY_SECONDS = 30  # after a problem, however seldom the monitor runs


class Monitors:
    def __init__(self, shard: FirstShard, channels: Sequence[str]) -> None:
        self._shard = shard
        self._channels = channels

    async def all(self) -> list[Monitor]:
        async def work(transaction: Transaction, stored: StoredShard) -> list[Monitor]:
            own = monitors.select().where(stored.owns(monitors)).order_by(monitors.c.name)
            return await contents(transaction, own, Monitor)

        return await self._shard.read(work)

    async def alerts(self, state: AlertState | None, monitor: str | None, paging: Paging) -> Page[Alert]:
        monitor = None if monitor is None else check_name(monitor)
        return await self._shard.read(partial(page_of_alerts, state=state, monitor=monitor, paging=paging))

    async def undelivered(self) -> list[Undelivered]:
        return await self._shard.read(undelivered)

    def queue(self, channel: str) -> NoticeQueue:
        return NoticeQueue(self._shard, channel)

    def check_channels(self, definition: MonitorDefinition) -> None:
        """Another namespace's channel is refused in the same words as one that does not exist."""
        for name in definition.channels:
            if name not in self._channels:
                known = f" It has {', '.join(self._channels)}." if self._channels else " It has none."
                hint = did_you_mean(name, self._channels) or known
                raise InvalidQuery(
                    f"The settings give this namespace no channel {quoted(name)}.{hint}", field="channels"
                )

    async def checked(self, definition: MonitorDefinition) -> Monitor:
        """Returns it as a new monitor, which is not yet saved."""
        self._shard.scope.grant.require(Permission.READ)  # its notices show keys and values
        now = instants.now()
        unit = Rule.of(definition, await self._shard.registry(), now).unit
        self.check_channels(definition)
        return Monitor(definition, unit, self._shard.scope.grant.subject, now)

    async def save(self, definition: MonitorDefinition) -> Monitor:
        """A monitor of the same name passes on its mute and its alerts, which the next evaluation judges."""
        new = await self.checked(definition)

        async def work(transaction: Transaction, stored: StoredShard) -> Monitor:
            await require_room(transaction, stored, monitors, definition.name, MAX_MONITORS, "monitors")
            held = await _load(transaction, stored, definition.name)
            if held and held.definition == definition:
                return held
            monitor = new
            if held:
                monitor = replace(new, muted_until=held.muted_until, status=_carried_over(held, definition))
            await _store(transaction, stored, monitor)
            return monitor

        return await self._shard.write(work, create=True)

    async def mute(self, name: str, until: int | None) -> Monitor:
        check_name(name)

        async def work(transaction: Transaction, stored: StoredShard) -> Monitor:
            if not (held := await _load(transaction, stored, name)):
                names = await transaction.fetch(sa.select(monitors.c.name).where(stored.owns(monitors)))
                hint = did_you_mean(name, [row.name for row in names])
                raise InvalidQuery(f"There is no monitor {quoted(name)}.{hint}", field="name")
            # A mute that is ended early keeps an end, which makes the monitor due at once.
            monitor = replace(held, muted_until=until or instants.now())
            await _store(transaction, stored, monitor)
            return monitor

        return await self._shard.write(work)

    async def delete(self, name: str) -> bool:
        """Its alerts resolve, and stay in the list."""
        check_name(name)

        async def work(transaction: Transaction, stored: StoredShard) -> bool:
            if not (held := await _load(transaction, stored, name)):
                return False
            alerts, notices = withdraw(
                held, await unsettled_alerts(transaction, stored, name), instants.now()
            )
            await write_alerts(transaction, stored, alerts)
            await enqueue(transaction, stored, notices)
            await transaction.execute(monitors.delete().where(named(stored, monitors, name)))
            return True

        return await self._shard.write(work)

    async def if_due(self, name: str) -> Monitor | None:
        monitor = await self._shard.read(partial(_load, name=name))
        return monitor if monitor and _due_at(monitor) <= instants.now() else None

    async def record(self, evaluated: Monitor, reading: Reading) -> list[Owed]:
        """Returns the notices that it queued. A monitor that has changed meanwhile is left as it is."""
        name = evaluated.definition.name

        async def work(transaction: Transaction, stored: StoredShard) -> list[Owed]:
            held = await _load(transaction, stored, name)
            if not held or replace(held, muted_until=evaluated.muted_until) != evaluated:
                return []
            before = await unsettled_alerts(transaction, stored, name)
            status, alerts, notices = advance(held, before, reading)
            unchanged = set(before)
            await write_alerts(transaction, stored, [alert for alert in alerts if alert not in unchanged])
            await enqueue(transaction, stored, notices)
            unit = reading.rule.unit if reading.rule else held.unit  # an attribute may have been retyped
            await _store(transaction, stored, replace(held, unit=unit, status=status))
            return notices

        return await self._shard.write(work)


def _carried_over(held: Monitor, definition: MonitorDefinition) -> Status:
    """Groups go on waiting if the monitor still asks the same question."""
    was = held.status
    question = attrgetter("subject", "query", "group_by", "measure", "condition", "min_count")
    pending = was.pending if question(held.definition) == question(definition) else ()
    return Status(
        firing_count=was.firing_count, pending=pending, is_problem_announced=was.is_problem_announced
    )


async def _load(transaction: Transaction, stored: StoredShard, name: str) -> Monitor | None:
    found = await contents(transaction, monitors.select().where(named(stored, monitors, name)), Monitor)
    return found[0] if found else None


async def _store(transaction: Transaction, stored: StoredShard, monitor: Monitor) -> None:
    key = {"namespace_id": stored.id, "name": monitor.definition.name}
    await upsert(transaction, monitors, [key | {"due_at": _due_at(monitor), "content": encoded(monitor)}])


def _due_at(monitor: Monitor) -> int:
    """It is also due as soon as a mute ends, or a group has been pending for long enough."""
    definition, status = monitor.definition, monitor.status
    if status.evaluated_at is None:
        return 0
    seconds = min(definition.every_seconds, _RETRY_SECONDS) if status.problem else definition.every_seconds
    times = [status.evaluated_at + seconds * SECOND]
    times += [since + definition.for_seconds * SECOND for _, since in status.pending if not status.problem]
    if monitor.muted_until is not None and monitor.is_muted(status.evaluated_at):
        times.append(monitor.muted_until)
    return max(min(times), status.evaluated_at + SECOND)
