"""Reads the writes to attributes, which are kept on the events that made them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, cast

from ...core.entities import EVENTS, Relation
from ...core.fields import EventField
from ...core.limits import MAX_PAGE_SIZE
from ...core.model import AttributeWrite, Event
from ...core.paging import Page, Paging, SortRule, fingerprint
from ...core.query import EVERYTHING, Compare, ListQuery, Operator, WritesAttribute, all_of
from .reader import Reader

_BY_SEQUENCE = [SortRule(int)]
# Fetching an event takes about as long as the database takes to search it for this many keys.
_MOST_SEARCHED_APART = 32


class Held(NamedTuple):
    """One attribute of one execution. A cursor is bound to it."""

    namespace: str
    execution_key: bytes
    key: str


async def read_histories(
    reader: Reader, wanted: Sequence[Held], first: int, after: str | None
) -> list[Page[AttributeWrite]]:
    """Returns a page for each. If a key's writes do not fit in a shared page, a second query reads them."""
    paging, later = Paging.of(first, after), EVERYTHING
    if paging.after:
        for held in wanted:
            paging.after.position_in(fingerprint(*held), _BY_SEQUENCE)
        later = Compare(EventField.SEQUENCE, Operator.GT, cast(tuple[int], paging.after.position))

    found: dict[Held, list[AttributeWrite]] = {}

    async def read(some: Sequence[Held], query: ListQuery[Event]) -> tuple[list[Held], str | None]:
        """Reads a page of each execution's events. Returns the keys that need more, and a cursor."""
        by_execution: defaultdict[bytes, dict[str, Held]] = defaultdict(dict)
        for held in some:
            by_execution[held.execution_key][held.key] = held
            found[held] = found[held] if query.after else []
        pages, short = await reader.pages(Relation.EXECUTION, list(by_execution), query), list[Held]()
        for by_key, page in zip(by_execution.values(), pages, strict=True):
            page.freshness.require_complete()
            for write in (write for event in page.nodes for write in event.writes() if write.key in by_key):
                found[by_key[write.key]].append(write)
            short += [held for held in by_key.values() if page.has_next_page and len(found[held]) <= first]
        return short, pages[-1].next_cursor

    short, keys = wanted, len({held.key for held in wanted})
    of_any = ListQuery(EVENTS, all_of(WritesAttribute(), later), first=MAX_PAGE_SIZE)
    if keys > 1:
        short, _ = await read(wanted, replace(of_any, first=min((first + 1) * keys, MAX_PAGE_SIZE)))
    # While an execution has too many keys left to search for each in turn, it reads on through all events.
    left: list[Held] = []
    for some in _grouped(short, "execution_key"):
        cursor = None
        while len(some) > _MOST_SEARCHED_APART:
            some, cursor = await read(some, replace(of_any, after=cursor))
        left += some
    has_more: set[Held] = set()
    for some in _grouped(left, "key"):
        of_one = ListQuery(EVENTS, all_of(WritesAttribute(some[0].key), later), first=first)
        has_more.update((await read(some, of_one))[0])
    return [_page(held, found[held], held in has_more, paging) for held in wanted]


def _grouped(wanted: Sequence[Held], member: str) -> list[list[Held]]:
    by = attrgetter(member)
    return [list(group) for _, group in groupby(sorted(set(wanted), key=by), by)]


def _page(held: Held, writes: list[AttributeWrite], has_more: bool, paging: Paging) -> Page[AttributeWrite]:
    writes, has_more = writes[: paging.first], has_more or len(writes) > paging.first
    positions = [(write.sequence,) for write in writes]
    return paging.finish(Page(writes, has_more, positions, _BY_SEQUENCE, fingerprint(*held), paging.now))
