"""Reads and writes a namespace's alerts, inside a transaction on its first shard."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from ...core.monitors.model import Alert, AlertState
from ...core.paging import Page, Paging, SortRule, fingerprint
from ..connections.bulk import in_lists, upsert
from ..connections.transaction import Transaction
from ..sharding.stored_shard import StoredShard
from ..tables.saved import alerts
from .first_shard import contents, encoded, keep_newest, next_number

MAX_RESOLVED_ALERTS = 10_000


async def unsettled_alerts(transaction: Transaction, stored: StoredShard, monitor: str) -> list[Alert]:
    own = alerts.select().where(
        stored.owns(alerts), alerts.c.monitor == monitor, alerts.c.is_settled == sa.false()
    )
    return await contents(transaction, own.order_by(alerts.c.number.desc()), Alert)


async def write_alerts(transaction: Transaction, stored: StoredShard, changed: Sequence[Alert]) -> None:
    """New alerts come with the worst first, and are numbered so that a list shows them so."""
    if not changed:
        return
    highest = await next_number(transaction, stored, alerts) + len(changed)
    numbered = [replace(alert, number=alert.number or highest - at) for at, alert in enumerate(changed)]
    rows = [
        {
            "namespace_id": stored.id,
            "number": alert.number,
            "monitor": alert.monitor,
            "is_firing": alert.resolved_at is None,
            "is_settled": alert.is_settled,
            "content": encoded(alert),
        }
        for alert in numbered
    ]
    await upsert(transaction, alerts, rows)
    if any(alert.is_settled for alert in changed):
        await keep_newest(transaction, alerts, stored.owns(alerts) & alerts.c.is_settled, MAX_RESOLVED_ALERTS)


async def purge_alerts(
    transaction: Transaction,
    stored: StoredShard,
    among: sa.ColumnElement[bool],
    goes: Callable[[Alert], bool],
) -> None:
    """Their keys are values of the runs that are being purged. An alert that is still in use stays."""
    settled = stored.owns(alerts) & alerts.c.is_settled
    found = await contents(transaction, alerts.select().where(settled, among), Alert)
    for some in in_lists([alert.number for alert in found if goes(alert)]):
        await transaction.execute(alerts.delete().where(settled, alerts.c.number.in_(some)))


async def page_of_alerts(
    transaction: Transaction,
    stored: StoredShard,
    state: AlertState | None,
    monitor: str | None,
    paging: Paging,
) -> Page[Alert]:
    query, wanted = fingerprint("alerts", stored.name, state, monitor), [stored.owns(alerts)]
    number, rules = alerts.c.number, [SortRule(int, descending=not paging.is_backward)]
    if state is not None:
        wanted.append(alerts.c.is_firing == (state is AlertState.FIRING))
    if monitor is not None:
        wanted.append(alerts.c.monitor == monitor)
    if paging.after:
        (passed,) = paging.after.position_in(query, rules)
        wanted.append(number > passed if paging.is_backward else number < passed)
    in_order = alerts.select().where(*wanted).order_by(number if paging.is_backward else number.desc())
    found = await contents(transaction, in_order.limit(paging.first + 1), Alert)
    shown = found[: paging.first]
    positions = [(alert.number,) for alert in shown]
    return paging.finish(Page(shown, len(found) > paging.first, positions, rules, query, paging.now))
