"""Places in a namespace's change feed, and what a subscriber is sent."""

from collections.abc import Sequence
from typing import NamedTuple

from .errors import CursorExpired, InvalidCursor
from .freshness import ShardState
from .model import Event, Execution
from .paging import Cursor, Step, encode_cursor, fingerprint


class Mark(NamedTuple):
    """How far a subscriber has come on one shard.

    Changes fold, so one that is still catching up may hold any state that an execution has had since `base`,
    the last position at which it was up to date.
    """

    epoch: int  # of the placement; 0 until the namespace is first written to
    base: int
    position: int

    @classmethod
    def at(cls, shard: ShardState) -> "Mark":
        return cls(shard.epoch or 0, shard.position or 0, shard.position or 0)


class Change(NamedTuple):
    cursor: str
    node: Execution | Event
    execution: Execution | None  # the node itself, or the event's
    matches: bool


def feed_cursor(namespace: str, now: int, marks: Sequence[Mark]) -> str:
    return encode_cursor(_identity(namespace), now, tuple(number for mark in marks for number in mark))


def parse_feed_cursor(namespace: str, text: str) -> tuple[int, list[Mark]]:
    """What `now` means, and a mark for each shard."""
    try:
        cursor = Cursor.parse(text)
        shards = len(cursor.position) // 3
        numbers = iter(cursor.position_in(_identity(namespace), [Step(int)] * 3 * shards))
    except InvalidCursor:
        raise InvalidCursor(
            "The cursor is not from this namespace's changes. Give a message's cursor, or a page's "
            "changesCursor.",
            field="after",
        ) from None
    return cursor.now, [Mark._make(each) for each in zip(numbers, numbers, numbers, strict=True)]


def expired() -> CursorExpired:
    return CursorExpired(
        "The namespace has been moved or restored since the cursor was issued. Query it again, and "
        "subscribe after that answer's changesCursor.",
        field="after",
    )


def _identity(namespace: str) -> bytes:
    return fingerprint(namespace, "changes")
