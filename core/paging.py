"""Keyset pages. A cursor is a position in one order, bound to the query that issued it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Generic, TypeVar

import msgspec

from .errors import InvalidCursor
from .limits import MAX_CURSOR_BYTES, MAX_INT64, MIN_INT64
from .values import text_fault

Node = TypeVar("Node", covariant=True)
Other = TypeVar("Other")
Position = tuple[int | float | str | bytes | None, ...]

_SEAL_BYTES = 8


def fingerprint(*parts: object) -> bytes:
    """Stands for everything that must stay the same from one page to the next."""
    return blake2b(repr(parts).encode(), digest_size=16).digest()


def encode_cursor(query: bytes, position: Position) -> str:
    body = msgspec.msgpack.encode(position)
    return base64.urlsafe_b64encode(_seal(query, body) + body).rstrip(b"=").decode()


def decode_cursor(query: bytes, cursor: str, kinds: Sequence[tuple[type, bool]]) -> Position:
    """`kinds` gives each member's class, and whether it may be missing.

    The seal is a checksum and no secret: a forged cursor can only move its holder within their own query.
    """
    try:
        sealed = base64.urlsafe_b64decode(cursor[:MAX_CURSOR_BYTES] + "==")
        seal, body = sealed[:_SEAL_BYTES], sealed[_SEAL_BYTES:]
        if seal == _seal(query, body):
            position: Position = tuple(msgspec.msgpack.decode(body, type=list))  # pyright: ignore
            if all(_is_of_kind(member, *kind) for member, kind in zip(position, kinds, strict=True)):
                return position
    except (ValueError, RecursionError):
        pass
    raise InvalidCursor(
        "The cursor is not from this query. Keep the namespace, filter and order the same between pages, "
        "and start again after an attribute that they use changes type.",
        field="after",
    )


def _seal(query: bytes, body: bytes) -> bytes:
    return blake2b(body, key=query, digest_size=_SEAL_BYTES).digest()


def _is_of_kind(member: object, kind: type, nullable: bool) -> bool:
    match member:
        case None:
            return nullable
        case str():
            return kind is str and text_fault(member, MAX_CURSOR_BYTES) is None
        case int():
            return type(member) is kind and MIN_INT64 <= member <= MAX_INT64
        case float():
            return kind is float and member - member == 0
        case _:
            return type(member) is kind


@dataclass(frozen=True, slots=True)
class Page(Generic[Node]):
    nodes: Sequence[Node] = ()
    has_next_page: bool = False
    positions: Sequence[Position] = ()
    query: bytes = b""

    def cursor(self, index: int) -> str:
        return encode_cursor(self.query, self.positions[index])

    @property
    def end_cursor(self) -> str | None:
        return self.cursor(-1) if self.nodes else None

    def with_nodes(self, nodes: Sequence[Other]) -> "Page[Other]":
        """The same page, with something in the place of each node."""
        return Page(nodes, self.has_next_page, self.positions, self.query)
