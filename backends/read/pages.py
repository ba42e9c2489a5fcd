"""Runs the plan of a list on one shard."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any

from ...core.freshness import Freshness
from ...core.paging import Page, Paging, fingerprint, merge_pages
from ..connections.snapshot import Mode, Snapshot
from ..connections.statements import Columns
from ..connections.transaction import NeedsSnapshot
from ..plan.pages import note_validation
from ..plan.plans import ListPlan, Probe, Scan, Several
from ..sharding.stored_shard import StoredShard


async def read_pages(
    snapshot: Snapshot, shard: StoredShard, plan: ListPlan, paging: Paging
) -> list[Page[Any]]:
    while isinstance(plan, Probe):
        if plan.is_scan and snapshot.mode is Mode.SINGLE_STATEMENT:
            raise NeedsSnapshot
        run = snapshot.columns if plan.is_scan else snapshot.look_up
        plan = plan.choose(await run(plan.statement, plan.values))
    if isinstance(plan, Several):
        pages = [page for each in plan.plans for page in await read_pages(snapshot, shard, each, paging)]
        return [merge_pages(pages, paging.first, Freshness())] if plan.merge else pages
    if snapshot.mode is Mode.SINGLE_STATEMENT:
        columns = await _scan_and_validate(snapshot, shard, plan)
    else:
        columns = await snapshot.columns(plan.statement, plan.values, plan.unfiltered)
    keys, has_more = len(plan.rules), len(columns[0]) > paging.first
    shown = [column[: paging.first] for column in columns] if plan.owners is None else columns[:-1]
    nodes = plan.build(shard, shown[keys:] or shown, paging.now)
    positions = list(zip(*shown[:keys], strict=True))
    page = Page(nodes, has_more, positions, plan.rules, plan.query, paging.now, plan.attributes_used)
    return [page] if plan.owners is None else _split(page, plan.owners, columns[-1], paging.first)


async def _scan_and_validate(snapshot: Snapshot, shard: StoredShard, scan: Scan) -> Columns:
    """Raises `NeedsSnapshot` unless the cached shard proves to be current. Updates the shard's position."""
    *columns, validation = await snapshot.look_up(scan.statement, scan.values)
    snapshot.count_scan(scan.unfiltered)
    if not validation or validation[0] is None:
        raise NeedsSnapshot
    note_validation(shard, validation[0])
    if scan.is_padded and all(column[0] is None for column in columns):
        return [()] * len(columns)
    snapshot.request_budget.meter.add_rows(len(validation))
    return columns


def _split(
    whole: Page[Any], owners: Sequence[Hashable], owner_of: Sequence[Hashable], first: int
) -> list[Page[Any]]:
    sizes, nodes = Counter(owner_of), list(whole.nodes)
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    pages: list[Page[Any]] = []
    for owner in owners:
        start, size = starts.get(owner, 0), sizes.get(owner, 0)
        part = slice(start, start + min(size, first))
        query = fingerprint(whole.query, owner)
        pages.append(
            Page(
                nodes[part],
                size > first,
                whole.positions[part],
                whole.rules,
                query,
                whole.now,
                whole.attributes_used,
            )
        )
    return pages
