"""The text query language: one grammar, two dialects, and the query tree as its only output."""

from typing import NamedTuple

from ..attributes import Registry
from ..entities import EXECUTIONS, Entity
from ..limits import MAX_QUERY_CHARACTERS
from ..query import EVERYTHING, Dialect, Filter, Order
from .full import FullReader
from .strict import STATUS_BUCKETS, STRICT_FIELDS, read_strict
from .syntax import mistake

__all__ = ["STATUS_BUCKETS", "STRICT_FIELDS", "Parsed", "may_use_now", "mistake", "parse"]


class Parsed(NamedTuple):
    where: Filter
    order: tuple[Order, ...] = ()


def may_use_now(text: str) -> bool:
    """It errs towards true, as for the word "known". An escape might spell the word too."""
    return "now" in text.lower() or "\\u" in text


def parse(
    text: str, dialect: Dialect, registry: Registry, now: int, entity: Entity[object] = EXECUTIONS
) -> Parsed:
    """The result has yet to pass the checker. `now` is the instant that the word `now` stands for."""
    if len(text) > MAX_QUERY_CHARACTERS:
        raise mistake(MAX_QUERY_CHARACTERS, f"A query is at most {MAX_QUERY_CHARACTERS:,} characters long.")
    if not text.strip():
        return Parsed(EVERYTHING)
    if dialect is Dialect.STRICT:
        return Parsed(read_strict(text, registry))
    return Parsed(*FullReader(registry, now, entity).read(text))
