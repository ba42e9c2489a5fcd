"""Works out in which zone a run's times were written.

The native server writes UTC, over a session in UTC. PHP writes the wall time of the Laravel application, and
sets no session zone, so MySQL takes that for a time in the server's zone. One database can hold both kinds.
A run's id holds the true time of its start, which tells them apart.
"""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast
from zoneinfo import ZoneInfo, available_timezones

import sqlalchemy as sa

from ....backends.connections.transaction import Row
from ....backends.dialects.mysql.server_zone import InServerZone
from ....core.instants import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND, from_datetime, to_datetime
from ...following import SourceFailure
from ...following.database import SourceDatabase, instant_of
from . import ulids
from .tables import runs

_QUARTER_HOUR = 15 * MINUTE  # every zone's offset is a multiple of this
_LARGEST_OFFSET = 14 * HOUR
_TOLERANCE = 10 * SECOND  # the engine makes the id and the start time in one transaction
_SUMMERS_SAMPLED = 6
_AMBIGUOUS = (
    "The engine writes local times, and the clocks may have changed between two times of one run, "
    "or of its attributes. Set time_zone to the application's zone."
)


class Clock(NamedTuple):
    """How one run's times are read. With no zone, they are right as the database stores them."""

    zone: tzinfo | None
    guessed_at: int | None = None  # set if only its offset then is known, and not its daylight saving rules

    def read(self, row: Row, name: str) -> int | None:
        """The row must hold both the column and its `as_written` form."""
        if self.zone is None:
            return instant_of(getattr(row, name))
        written = getattr(row, f"{name}_as_written")
        try:
            moment = datetime.fromisoformat(written) if isinstance(written, str) else written
            instant = instant_of(moment.replace(tzinfo=moment.tzinfo or self.zone))
        except (AttributeError, ValueError, OverflowError):  # null, or text in SQLite that is not a time
            return None
        if instant is not None and not moment.tzinfo and self._may_have_changed(instant):
            raise SourceFailure(_AMBIGUOUS)
        return instant

    def _may_have_changed(self, instant: int) -> bool:
        """Whether any zone that had this offset at the start has another by then."""
        if self.guessed_at is None:
            return False
        offset, start = cast(timezone, self.zone).utcoffset(None), self.guessed_at // _QUARTER_HOUR
        # Just after the clocks go back, a time reads as being before the change.
        quarters = {instant // _QUARTER_HOUR, (instant + HOUR) // _QUARTER_HOUR}
        return any(not _zones_with(offset, start) <= _zones_with(offset, each) for each in quarters)


@lru_cache(maxsize=1_024)
def _zones_with(offset: timedelta, quarter_hour: int) -> frozenset[ZoneInfo]:
    moment = to_datetime(min(max(quarter_hour * _QUARTER_HOUR, EARLIEST + DAY), LATEST - DAY))
    return frozenset(zone for zone in _all_zones() if moment.astimezone(zone).utcoffset() == offset)


@cache
def _all_zones() -> list[ZoneInfo]:
    return list(map(ZoneInfo, available_timezones()))


def as_written(column: sa.ColumnClause[Any]) -> sa.ColumnElement[Any]:
    return InServerZone(column).label(f"{column.name}_as_written")


def is_in_local_time(run: Row) -> bool:
    made_at, written = ulids.instant_in(run.id), Clock(UTC).read(run, "started_at")
    return bool(made_at and written and 0 < abs(_offset(made_at, written)) <= _LARGEST_OFFSET)


async def has_local_times(database: SourceDatabase) -> bool:
    """Looks at the newest run, and at one of each recent summer, since a British winter looks like UTC."""
    next_year, run = to_datetime(await database.now()).year + 1, runs.c
    last = sa.select(run.id, as_written(run.started_at)).order_by(run.id.desc()).limit(1)
    for year in range(next_year, next_year - _SUMMERS_SAMPLED, -1):
        july = ulids.prefix_at(from_datetime(datetime(year, 7, 1, tzinfo=UTC))).lower()
        if any(map(is_in_local_time, await database.fetch(last.where(run.id < july)))):
            return True
    return False


def _offset(made_at: int, written: int) -> int:
    return round((written - made_at) / _QUARTER_HOUR) * _QUARTER_HOUR


def clock_of(run: Row, usual: Clock, doubts_utc: bool) -> Clock:
    """Returns `usual`, the likeliest clock, unless the run's id shows that another was used."""
    made_at, written = ulids.instant_in(run.id), Clock(UTC).read(run, "started_at")
    if made_at is None or written is None:
        return usual
    offset = _offset(made_at, written)
    if doubts_utc and not offset and run.id.islower():  # only PHP writes ids in lower case
        return Clock(UTC, made_at)
    # These come before a fixed offset, as they stay right when the run outlasts a change of daylight saving.
    clocks = [usual, Clock(None), Clock(UTC)]
    if abs(offset) <= _LARGEST_OFFSET:
        # With `time_zone` set, this is for a start in the hour that comes twice, just after the change.
        guessed_at = None if isinstance(usual.zone, ZoneInfo) else made_at
        clocks.append(Clock(timezone(timedelta(microseconds=offset)), guessed_at))
    for clock in clocks:
        started_at = clock.read(run, "started_at")
        if started_at is not None and abs(started_at - made_at) <= _TOLERANCE:
            return clock
    return usual
