"""Keyset pages. A cursor is a position in one order, bound to the query that issued it."""

import base64
import math
from collections.abc import Hashable, Iterable, Sequence
from hashlib import blake2b
from operator import itemgetter
from typing import Any, Generic, NamedTuple, Self, TypeVar

import msgspec
from msgspec.structs import replace

from . import instants
from .errors import InvalidCursor, InvalidQuery
from .freshness import Freshness
from .limits import MAX_CURSOR_BYTES, MAX_INT64, MAX_PAGE_SIZE, MIN_INT64
from .values import text_fault

Node = TypeVar("Node", covariant=True)
Other = TypeVar("Other")
Position = tuple[int | float | str | bytes | None, ...]

_SEAL_BYTES = 8


class SortRule(NamedTuple):
    """One member of a position: its class, and how it sorts."""

    kind: type
    descending: bool = False
    nullable: bool = False


def fingerprint(*parts: object) -> bytes:
    """Stands for everything that must stay the same from one page to the next."""
    return blake2b(repr(parts).encode(), digest_size=16).digest()


class Cursor(msgspec.Struct, frozen=True):
    """The seal is a checksum and no secret: a forged cursor only moves its holder within their own query."""

    now: int  # what `now` meant on the first page
    position: Position
    seal: bytes
    argument: str = "after"

    @classmethod
    def parse(cls, text: str, argument: str = "after") -> "Cursor":
        if len(text) > MAX_CURSOR_BYTES:
            raise InvalidCursor(f"A cursor is at most {MAX_CURSOR_BYTES:,} bytes long.", field=argument)
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            now, members = msgspec.msgpack.decode(sealed[_SEAL_BYTES:], type=tuple[int, list[Any]])
        except (ValueError, RecursionError):
            raise _wrong_query(argument) from None
        if not instants.EARLIEST <= now <= instants.LATEST:
            raise _wrong_query(argument)
        return cls(now, tuple(members), sealed[:_SEAL_BYTES], argument)

    def require_shape(self, rules: Sequence[SortRule]) -> None:
        if len(rules) != len(self.position) or not all(map(_fits, self.position, rules)):
            raise _wrong_query(self.argument)

    def position_in(self, query: bytes, rules: Sequence[SortRule]) -> Position:
        self.require_shape(rules)
        if _sealed(query, self.now, self.position)[:_SEAL_BYTES] != self.seal:
            raise _wrong_query(self.argument)
        return self.position


def encode_cursor(query: bytes, now: int, position: Position) -> str:
    return base64.urlsafe_b64encode(_sealed(query, now, position)).rstrip(b"=").decode()


def _sealed(query: bytes, now: int, position: Position) -> bytes:
    body = msgspec.msgpack.encode((now, position))
    return blake2b(body, key=query, digest_size=_SEAL_BYTES).digest() + body


def _wrong_query(argument: str) -> InvalidCursor:
    return InvalidCursor(
        "The cursor is not from this query. Keep the namespace, filter and order the same between pages, "
        "and start again after an attribute that they use changes type.",
        field=argument,
    )


def _fits(member: object, rule: SortRule) -> bool:
    if member is None or type(member) is not rule.kind:
        return member is None and rule.nullable
    match member:
        case str():
            return text_fault(member, MAX_CURSOR_BYTES) is None
        case int():
            return MIN_INT64 <= member <= MAX_INT64
        case float():
            return math.isfinite(member)
        case _:
            return True


def check_page_size(size: int, name: str = "first") -> None:
    if not 0 <= size <= MAX_PAGE_SIZE:
        raise InvalidQuery(f"{name} is {size}; give 0 to {MAX_PAGE_SIZE}.", field=name)


class Paging(msgspec.Struct, frozen=True):
    """Which page is wanted. Every shard is given the same one, so they agree on `now`.

    A backward page is read as the first rows of the reverse order, and `finish` turns it round.
    """

    first: int  # how many rows to read
    after: Cursor | None
    now: int
    until: Cursor | None = None  # the page ends short of this, and one more row is read to see if it must
    is_backward: bool = False
    tail: int | None = None  # only so many rows at the end of a forward page are wanted

    @classmethod
    def of(
        cls, first: int | None, after: str | None, last: int | None = None, before: str | None = None
    ) -> "Paging":
        """With no `first`, it is the `last` rows of the whole range."""
        for name, size in (("first", first), ("last", last)):
            check_page_size(size or 0, name)
        start = None if after is None else Cursor.parse(after)
        end = None if before is None else Cursor.parse(before, "before")
        now = either.now if (either := start or end) else instants.now()
        if first is None:
            return cls((last or 0) + bool(start), end, now, start, is_backward=True)
        return cls(first + bool(end), start, now, end, tail=last)

    def finish(self, page: "Page[Other]") -> "Page[Other]":
        """Takes the merged page, in the order that it was read in."""
        if self.until:
            bound = self.until.position_in(page.identity, page.rules)
            ordered = in_order([(bound, True), *((each, False) for each in page.positions)], page.rules)
            within = ordered.index((bound, True))
            page = page.sliced(slice(min(within, self.first - 1)), has_next_page=within == self.first)
        if self.is_backward:
            return page.sliced(
                slice(None, None, -1), has_previous_page=page.has_next_page, has_next_page=bool(self.after)
            )
        if self.tail is not None and len(page.nodes) > self.tail:
            return page.sliced(slice(len(page.nodes) - self.tail, None), has_previous_page=True)
        return replace(page, has_previous_page=True) if self.after else page


def in_order(
    items: Iterable[tuple[Position, Other]], rules: Sequence[SortRule]
) -> list[tuple[Position, Other]]:
    """Sorts as the databases do. The sort is stable, so the last rule goes first."""
    ordered: list[Any] = list(items)
    if len({rule.descending for rule in rules}) == 1 and not any(None in position for position, _ in ordered):
        return sorted(ordered, key=itemgetter(0), reverse=rules[0].descending)
    for index, rule in reversed(list(enumerate(rules))):
        nulls = [item for item in ordered if item[0][index] is None] if rule.nullable else []
        others = [item for item in ordered if item[0][index] is not None] if nulls else ordered
        others.sort(key=lambda item: item[0][index], reverse=rule.descending)
        ordered = others + nulls if rule.descending else nulls + others
    return ordered


class Page(msgspec.Struct, Generic[Node], frozen=True):
    nodes: Sequence[Node]
    has_next_page: bool
    positions: Sequence[Position]
    rules: Sequence[SortRule]
    query: bytes
    now: int
    attributes_used: Sequence[str] = ()
    freshness: Freshness = Freshness()
    has_previous_page: bool = False
    owner: Hashable = None  # if set, `query` stands for the lists of several owners, and this is one of them

    @property
    def identity(self) -> bytes:
        """What its cursors are bound to."""
        return self.query if self.owner is None else fingerprint(self.query, self.owner)

    def sliced(self, part: slice, **changes: bool) -> Self:
        return replace(self, nodes=self.nodes[part], positions=self.positions[part], **changes)

    def cursor(self, index: int) -> str | None:
        """Returns None on a partial page, because continuing would skip the missing shard's rows."""
        return (
            encode_cursor(self.identity, self.now, self.positions[index]) if self.freshness.complete else None
        )

    @property
    def start_cursor(self) -> str | None:
        return self.cursor(0) if self.nodes else None

    @property
    def end_cursor(self) -> str | None:
        return self.cursor(-1) if self.nodes else None

    @property
    def next_cursor(self) -> str | None:
        return self.end_cursor if self.has_next_page else None


def merge_pages(pages: Sequence[Page[Other]], first: int, freshness: Freshness) -> Page[Other]:
    """Merges the same page of each shard into the page that one database would give."""
    if len(pages) == 1:
        return replace(pages[0], freshness=freshness)
    items = (item for page in pages for item in zip(page.positions, page.nodes, strict=True))
    ordered = in_order(items, pages[0].rules)
    return replace(
        pages[0],
        nodes=[node for _, node in ordered[:first]],
        positions=[position for position, _ in ordered[:first]],
        has_next_page=len(ordered) > first or any(page.has_next_page for page in pages),
        freshness=freshness,
    )
