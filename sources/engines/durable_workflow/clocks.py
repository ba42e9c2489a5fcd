"""Works out in which zone a run's times were written.

The native server writes UTC, over a session in UTC. PHP writes the wall time of the Laravel application, and
sets no session zone, so MySQL takes that for a time in the server's zone. One database can hold both kinds.
A run's id holds the true time of its start, which tells them apart.
"""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....backends.connections.transaction import Row
from ....backends.dialects.mysql.server_zone import InServerZone
from ...following.database import instant_of
from . import ulids

_QUARTER_HOUR = 900_000_000  # every zone's offset is a multiple of this
_LARGEST_OFFSET = 14 * 3_600_000_000
_TOLERANCE = 10_000_000  # the engine makes the id and the start time in one transaction


class Clock(NamedTuple):
    """How one run's times are read. With no zone, they are right as the database stores them."""

    zone: tzinfo | None

    @property
    def is_guessed(self) -> bool:
        """Only its offset at the run's start is known, and not its daylight saving rules."""
        return isinstance(self.zone, timezone) and self.zone != UTC

    def read(self, row: Row, name: str) -> int | None:
        """The row must hold both the column and its `as_written` form."""
        if self.zone is None:
            return instant_of(getattr(row, name))
        written = getattr(row, f"{name}_as_written")
        try:
            moment = datetime.fromisoformat(written) if isinstance(written, str) else written
            return instant_of(moment.replace(tzinfo=moment.tzinfo or self.zone))
        except (AttributeError, ValueError, OverflowError):  # null, or text in SQLite that is not a time
            return None


def as_written(column: sa.ColumnClause[Any]) -> sa.ColumnElement[Any]:
    return InServerZone(column).label(f"{column.name}_as_written")


def clock_of(run: Row, usual: Clock) -> Clock:
    """Returns `usual`, the likeliest clock, unless the run's id shows that another was used."""
    made_at, written = ulids.instant_in(run.id), Clock(UTC).read(run, "started_at")
    if made_at is None or written is None:
        return usual
    offset = round((written - made_at) / _QUARTER_HOUR) * _QUARTER_HOUR
    # These come before a fixed offset, as they stay right when the run outlasts a change of daylight saving.
    clocks = [usual, Clock(None), Clock(UTC)]
    if abs(offset) <= _LARGEST_OFFSET:
        clocks.append(Clock(timezone(timedelta(microseconds=offset))))
    for clock in clocks:
        started_at = clock.read(run, "started_at")
        if started_at is not None and abs(started_at - made_at) <= _TOLERANCE:
            return clock
    return usual
