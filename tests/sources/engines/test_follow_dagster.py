"""The Dagster follower, against a real, read-only web server."""

import logging
import time

import pytest

from runglass.sources.engines.dagster import api
from runglass.sources.following import Phase, polling
from testkit.engines.copies import (
    Copy,
    check_a_kill,
    check_outages_and_rate_limits,
    eventually,
    like,
    with_statuses,
)
from testkit.engines.servers import running_dagster
from testkit.engines.timelines import timelines
from testkit.source_databases import PLANTED

STATUSES = {
    "NOT_STARTED": "PENDING",
    "STARTED": "RUNNING",
    "IN_PROGRESS": "RUNNING",
    "SUCCESS": "COMPLETED",
    "FAILURE": "FAILED",
    "CANCELED": "CANCELLED",
    "SKIPPED": "SKIPPED",
}


def assert_same_as_dagster(dagster, copy):
    theirs = with_statuses(dagster.runs(), STATUSES)
    assert like(theirs, copy.runs()) == theirs


def check_the_backfill(dagster, copy, url):
    container = f'{{"container_config": {{"env": "{PLANTED}"}}}}'
    etl = dagster.run("etl", {"team": "[eu] finance", "version": "1.10", "dagster-k8s/config": container})
    payment = dagster.run("payment")
    again = dagster.create("payment", payment, {"dagster/retry_number": "1"})
    dagster.run("skipping")
    dagster.cancel(dagster.create("small"))

    copy.poll()

    assert_same_as_dagster(dagster, copy)
    runs = copy.runs()
    assert runs[etl]["url"] == f"{url}/runs/{etl}"
    assert runs[etl]["attributes"] == {"team": ("KEYWORD", "[eu] finance"), "version": ("KEYWORD", "1.10")}
    assert sorted(copy.steps(etl, "name", "attempt", "errorType")) == [
        ("each", 1, None),
        ("each", 1, None),
        ("extract", 1, None),
        ("flaky", 3, "TimeoutError"),
        ("split", 1, None),
    ]
    assert copy.steps(payment, "name", "errorType") == [("extract", None), ("charge", "CardDeclined")]
    assert (runs[payment]["errorType"], runs[payment]["currentNode"]) == ("CardDeclined", "charge")
    assert [runs[again][each] for each in ("workflowId", "first", "attempt", "parent")] == [
        payment,
        payment,
        2,
        None,
    ]
    return etl, again


def check_the_timelines(copy):
    ids = {run["type"]: id for id, run in copy.runs().items() if run["steps"]}
    etl, payment, skipping = timelines(copy, ids["etl"], ids["payment"], ids["skipping"])
    assert sorted(etl) == [
        *["each, Completed"] * 2,
        "extract, Completed",
        "flaky, Completed, attempt 3, after TimeoutError",
        "split, Completed",
    ]
    assert payment == ["extract, Completed", "charge, Failed, CardDeclined"]
    assert skipping == ["extract, Completed", "nothing, Completed", "each, Skipped"]


def check_live_changes(dagster, copy, etl):
    done = ("COMPLETED", 1)
    with copy.live():
        id = dagster.start("gated")
        eventually(lambda: copy.steps(id, "status", "attempt"), [done, ("RUNNING", 1)])
        time.sleep(3)  # the run's own last update is now outside the overlap
        dagster.open_gate(f"{id} first")
        eventually(lambda: copy.steps(id, "status", "attempt"), [done, done, ("RUNNING", 2)], seconds=20)
        assert copy.runs()[id]["pendingAttempt"] == 2

        dagster.open_gate(f"{id} second")
        dagster.wait(id)
        eventually(lambda: copy.runs()[id]["status"], "COMPLETED")
        assert copy.steps(id, "status", "attempt", "errorType")[-1] == ("COMPLETED", 2, "KeyError")

        dagster.tag(etl, {"team": "risk"})
        eventually(lambda: copy.runs()[etl]["attributes"]["team"], ("KEYWORD", "risk"))
    assert_same_as_dagster(dagster, copy)


def check_a_deleted_cursor(dagster, copy, monkeypatch):
    """Dagster answers with an empty page, as if there were no more runs."""
    dagster.create("small")
    cursor = dagster.create("small")
    dagster.create("small")
    dagster.create("small")
    with monkeypatch.context() as patch:
        patch.setattr(polling, "STEP_SECONDS", 0)
        assert copy.step().phase is Phase.READING_RUNS
    assert copy.checkpoint.swept_to.endswith(cursor)
    dagster.delete(cursor)

    copy.poll()

    assert copy.runs().keys() == {cursor, *dagster.runs()}


def check_deletions(dagster, copy, closed, still_open):
    before = copy.runs()
    dagster.delete(closed)
    dagster.delete(still_open)

    copy.poll()
    copy.reconcile()

    after = copy.runs()
    assert after[closed] == before[closed]
    assert after[still_open]["status"] == "TERMINATED"
    assert after[still_open]["attributes"]["RunglassVanished"] == ("BOOL", "true")


@pytest.mark.slow
def test_dagster_is_followed(sqlite_gateway, environment, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, logger="runglass")
    monkeypatch.setattr(api, "_LOG_PAGE", 10)
    with running_dagster(tmp_path) as engine:
        dagster, source = engine.app, engine.source
        copy = Copy(sqlite_gateway.tenant(), **source)

        etl, pending = check_the_backfill(dagster, copy, source["url"])
        check_the_timelines(copy)
        check_live_changes(dagster, copy, etl)
        check_a_kill(sqlite_gateway, source, copy.runs(), environment, tmp_path)
        check_outages_and_rate_limits(sqlite_gateway, source, copy.runs())
        check_a_deleted_cursor(dagster, Copy(sqlite_gateway.tenant(), **source), monkeypatch)
        check_deletions(dagster, copy, etl, pending)

        copy.assert_nothing_planted(caplog.text)
