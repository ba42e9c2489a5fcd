"""For the engines whose runs are in a SQL database. It reads in short, read-only transactions."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.exc import ProgrammingError

from ...backends.connections.request_budget import RequestBudget
from ...backends.connections.runner import Result, Runner, Work
from ...backends.connections.transaction import Row
from ...backends.dialects.foreign import source_dialect
from ...core import instants
from ...core.budget import Budget
from ...core.errors import DeadlineExceeded, Misconfigured, Unavailable
from .follower import SourceFailure
from .histories import EventRange
from .polling import PollingSettings

log = logging.getLogger(__name__)

# An open transaction holds up the engine's schema changes, and its writers queue behind those.
_TRANSACTION_SECONDS = 10
_BUDGET = Budget(max_time_ms=_TRANSACTION_SECONDS * 1_000)
_UNREADABLE = "The engine's database is down, or lacks a table or grant. The follower's log has the reason."


class DatabaseSettings(PollingSettings, frozen=True, kw_only=True):
    SECRETS: ClassVar[tuple[str, ...]] = ("url",)

    url: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self.database_of(self.url)

    @property
    def origin(self) -> object:
        return _address_of(source_dialect(self.url).url)

    @staticmethod
    def database_of(url: str) -> str:
        try:
            return source_dialect(url).engine.name
        except Misconfigured as error:
            raise ValueError(error.message) from None


def _address_of(url: sa.URL) -> object:
    return url.host, url.port, url.database


class SourceDatabase:
    def __init__(self, url: str) -> None:
        self._runner = Runner(source_dialect(url), pool_size=1)
        self.address = _address_of(self._runner.dialect.url)

    async def read(self, work: Work[Result]) -> Result:
        """The work sees one snapshot. It must not wait for anything else, such as our store."""
        try:
            return await self._runner.run(work, RequestBudget(_BUDGET))
        except ProgrammingError as error:
            log.warning("The engine's database refused a statement: %r", str(error.orig))
            raise SourceFailure(_UNREADABLE) from None
        except SourceFailure:
            raise
        except Unavailable:
            raise SourceFailure(_UNREADABLE) from None
        except DeadlineExceeded:
            raise SourceFailure(
                f"The engine's database did not answer within {_TRANSACTION_SECONDS} seconds. "
                "If that goes on, lower the source's page_size."
            ) from None

    async def fetch(self, statement: sa.Executable) -> Sequence[Row]:
        return await self.read(lambda transaction: transaction.fetch(statement))

    async def now(self) -> int:
        """Uses the database's clock, which is closer to the engine's than ours is."""
        ((moment,),) = await self.fetch(sa.select(sa.func.current_timestamp()))
        return _in_utc(moment)

    async def aclose(self) -> None:
        await self._runner.close()


def within(
    ranges: Iterable[EventRange], run: sa.ColumnElement[Any], sequence: sa.ColumnElement[Any]
) -> sa.ColumnElement[bool]:
    id_type = run.type.python_type
    return sa.or_(
        *((run == id_type(each.execution_id)) & sequence.between(each.first, each.last) for each in ranges)
    )


def instant_of(value: object) -> int | None:
    """SQLite's times are text. A time with no zone is in UTC, and one that does not parse gives None."""
    if isinstance(value, datetime):
        return _in_utc(value)
    with suppress(ValueError):
        return instants.parse_instant(value) if isinstance(value, str) else None
    return None


def _in_utc(moment: datetime) -> int:
    return instants.from_datetime(moment.replace(tzinfo=moment.tzinfo or UTC))
