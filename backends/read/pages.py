"""Runs the plan of a list on one shard."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import compress
from operator import length_hint
from typing import Any

from msgspec.structs import replace

from ...core.columnar import Columnar, Parts
from ...core.freshness import Freshness
from ...core.paging import Page, Paging, merge_pages
from ..connections.snapshot import Mode, Snapshot
from ..connections.transaction import NeedsSnapshot
from ..dialects.arrays import from_arrays
from ..dialects.sql import Columns
from ..plan.plans import Form, ListPlan, Probe, Scan, Several
from ..plan.validation import note_validation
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
    columns = await snapshot.look_up(plan.statement, plan.values)
    snapshot.count_scan(plan.unfiltered)
    if snapshot.mode is Mode.SINGLE_STATEMENT:
        note_validation(shard, columns.pop())
    columns, sizes = _unpacked(plan, columns)
    count = len(columns[0])
    snapshot.count_rows(count)
    if plan.owners is None:
        columns = [column[: paging.first] for column in columns]
    elif max(sizes.values(), default=0) > paging.first:
        are_kept = [at < paging.first for size in sizes.values() for at in range(size)]
        columns = [list(compress(column, are_kept)) for column in columns]
    nodes = plan.build(shard, [columns[place] for place in plan.places], paging.now)
    positions = list(zip(*columns[: len(plan.rules)], strict=True))
    page = Page(
        nodes, count > paging.first, positions, plan.rules, plan.query, paging.now, plan.attributes_used
    )
    return [page] if plan.owners is None else _split(page, nodes, plan.owners, sizes, paging.first)


def _unpacked(scan: Scan, columns: list[Sequence[Any]]) -> tuple[Columns, dict[Hashable, int]]:
    """Returns plain columns, and how many of their rows belong to each owner in turn."""
    if scan.form is Form.PADDED_ROWS and all(column[0] is None for column in columns):
        columns = [()] * len(columns)
    if scan.form is not Form.ARRAYS:
        return columns, {} if scan.owners is None else Counter(columns[-1])
    if scan.owners is None:
        return [array or () for (array,) in columns], {}  # the array of no rows is null
    *arrays, owners = columns
    sizes = dict(zip(owners, map(length_hint, arrays[0]), strict=True))
    return from_arrays(arrays), sizes


def _split(
    whole: Page[Any], nodes: Columnar[Any], owners: Sequence[Hashable], sizes: dict[Hashable, int], first: int
) -> list[Page[Any]]:
    sizes = sizes | {owner: 0 for owner in owners if owner not in sizes}
    parts = Parts(nodes, [first if size > first else size for size in sizes.values()])
    pages = {
        owner: replace(
            whole,
            nodes=part,
            positions=whole.positions[part.span],
            has_next_page=size > first,
            owner=owner,
        )
        for (owner, size), part in zip(sizes.items(), parts, strict=True)
    }
    return list(map(pages.__getitem__, owners))
