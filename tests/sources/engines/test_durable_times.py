"""Durable Workflow writes times with no zone, and the follower works out which it meant."""

import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runglass.core.errors import Misconfigured
from runglass.sources.following import SourceFailure
from testkit.durable_fixtures import attributes_of, engine, follow, sqlite_engine, tables
from testkit.durable_tables import Run

__all__ = ["engine", "follow", "sqlite_engine", "tables"]  # fixtures

BERLIN, LONDON = ZoneInfo("Europe/Berlin"), ZoneInfo("Europe/London")
SUMMER, WINTER = datetime(2026, 10, 24, 12, tzinfo=UTC), datetime(2026, 10, 26, 12, tzinfo=UTC)


def written_in(engine, name, zone, session_zone="DEFAULT"):
    """A run that outlasts the end of summer time in Europe, from an application in this zone."""
    start, end = (moment.astimezone(zone).replace(tzinfo=None) for moment in (SUMMER, WINTER))
    engine.session_zone = session_zone
    try:
        run = Run(engine, name, datetime.now(UTC) - SUMMER, started_at=start).upsert(Due=("datetime", end))
        return run.record("Closed", at=end, status="completed", closed_at=end)
    finally:
        engine.session_zone = "DEFAULT"


def assert_true_times(following, *written):
    summer, winter = "2026-10-24T12:00:00.000000Z", "2026-10-26T12:00:00.000000Z"
    copied = following.runs("startedAt closedAt lastEventAt")
    assert {id: [*run.values()] for id, run in copied.items()} == {
        run.id: [summer, winter, winter] for run in written
    }
    assert attributes_of(following) == {run.id: {"Due": winter} for run in written}


def test_times_are_true_whichever_zone_the_engine_wrote_in(engine, follow):
    """The servers of these tests are not in UTC."""
    php, native = written_in(engine, "php", UTC), written_in(engine, "native", UTC, "'+00:00'")
    local = written_in(engine, "local", ZoneInfo("Asia/Kolkata"))
    following = follow(engine.reader_url)
    following.poll()
    assert_true_times(following, php, native, local)

    berlin = written_in(engine, "berlin", BERLIN)
    follow(engine.reader_url, time_zone="Europe/Berlin").poll()
    assert_true_times(following, php, native, local, berlin)


def test_local_times_with_no_zone_set_are_reported(sqlite_engine, follow):
    written_in(sqlite_engine, "utc", UTC)
    assert follow(sqlite_engine.reader_url).step().warning is None

    written_in(sqlite_engine, "local", ZoneInfo("Asia/Kolkata"))
    assert "Set time_zone" in follow(sqlite_engine.reader_url).step().warning
    assert follow(sqlite_engine.reader_url, time_zone="Asia/Kolkata").step().warning is None


def test_a_run_that_outlasts_a_change_of_the_clocks_waits_for_the_zone(sqlite_engine, follow):
    berlin, following = written_in(sqlite_engine, "berlin", BERLIN), follow(sqlite_engine.reader_url)

    with pytest.raises(SourceFailure, match="Set time_zone"):
        following.poll()

    assert following.runs("startedAt") == {}
    follow(sqlite_engine.reader_url, time_zone="Europe/Berlin").poll()
    assert_true_times(following, berlin)


@pytest.mark.parametrize("is_already_following", [False, True])
def test_a_british_winter_is_not_taken_for_utc(engine, follow, is_already_following):
    def started(name, moment):
        start = moment.astimezone(LONDON).replace(tzinfo=None)
        return Run(engine, name, datetime.now(UTC) - moment, str.lower, started_at=start)

    winter, following = started("winter", datetime(2026, 3, 28, 12, tzinfo=UTC)), follow(engine.reader_url)
    if is_already_following:
        following.poll()
        # Only new runs are found between reconciliations, so this one's zone is always ahead of UTC.
        ahead = datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=1)
        Run(engine, "summer", timedelta(0), str.lower, started_at=ahead)
    else:
        started("summer", datetime(2026, 6, 1, tzinfo=UTC))
        started("next winter", datetime(2026, 11, 20, tzinfo=UTC))
        following = follow(engine.reader_url, page_size=1)
    end = datetime(2026, 3, 30, 13)
    winter.record("Closed", at=end, status="completed", closed_at=end)

    with pytest.raises(SourceFailure, match="Set time_zone"):
        following.poll()

    follow(engine.reader_url, time_zone="Europe/London").poll()
    assert following.runs("closedAt")[winter.id] == {"closedAt": "2026-03-30T12:00:00.000000Z"}


def test_a_run_that_starts_in_the_hour_that_comes_twice_is_read_in_the_given_zone(sqlite_engine, follow):
    second_time = datetime(2026, 11, 1, 6, 30, tzinfo=UTC)
    Run(sqlite_engine, "late", datetime.now(UTC) - second_time, started_at=datetime(2026, 11, 1, 1, 30))
    following = follow(sqlite_engine.reader_url, time_zone="America/New_York")

    following.poll()

    assert [*following.runs("startedAt").values()] == [{"startedAt": "2026-11-01T06:30:00.000000Z"}]


def test_a_mysql_server_may_be_in_a_zone_with_daylight_saving(server, engine, follow):
    if server.kind not in ("mysql", "mariadb"):
        pytest.skip("only MySQL shifts times by the server's zone")
    if os.environ.get(f"RUNGLASS_TEST_{server.kind.upper()}_URL"):
        pytest.skip("this changes a setting of the whole server")
    ((usual,),) = engine.run("SELECT @@global.time_zone")
    engine.run(
        "INSERT IGNORE INTO mysql.time_zone VALUES (9999, 'N')",
        "INSERT IGNORE INTO mysql.time_zone_name VALUES ('Test/Berlin', 9999)",
        "INSERT IGNORE INTO mysql.time_zone_transition_type "
        "VALUES (9999, 0, 7200, 1, 'CEST'), (9999, 1, 3600, 0, 'CET')",
        "INSERT IGNORE INTO mysql.time_zone_transition VALUES (9999, 1774746000, 0), (9999, 1792890000, 1)",
    )
    engine.run("SET GLOBAL time_zone = 'Test/Berlin'")
    try:
        written = [written_in(engine, "php", UTC), written_in(engine, "native", UTC, "'+00:00'")]
        written.append(written_in(engine, "local", BERLIN))
        following = follow(engine.reader_url)
        following.poll()
    finally:
        engine.run(f"SET GLOBAL time_zone = '{usual}'")

    assert_true_times(following, *written)


def test_a_mistyped_zone_is_refused(follow):
    with pytest.raises(Misconfigured, match="Europe/Berlin"):
        follow("sqlite:///engine.db", time_zone="Berlin")
