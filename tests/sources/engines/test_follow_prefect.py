"""The Prefect follower, against a real server that wants a password and CSRF tokens."""

import logging

import msgspec
import pytest

from runglass.core.records import StepSnapshot
from runglass.sources.engines.prefect import follower
from runglass.sources.engines.prefect.mapping import FlowRun, State, with_error
from runglass.sources.following import SourceFailure
from testkit.engines.copies import (
    Copy,
    check_a_kill,
    check_outages_and_rate_limits,
    eventually,
    like,
    with_statuses,
)
from testkit.engines.servers import running_prefect
from testkit.engines.timelines import timelines
from testkit.source_databases import Following

STATUSES = {
    "Scheduled": "PENDING",
    "Pending": "PENDING",
    "Running": "RUNNING",
    "Completed": "COMPLETED",
    "Failed": "FAILED",
    "TimedOut": "TIMED_OUT",
    "Cancelled": "CANCELLED",
    "Crashed": "TERMINATED",
}


def wait_for_tasks(prefect, id, count):
    """The server records a task some time after it has run."""
    eventually(lambda: sum(bool(step["closed"]) for step in prefect.runs()[id]["steps"].values()), count)


def assert_same_as_prefect(prefect, copy):
    theirs = with_statuses(prefect.runs(), STATUSES)
    assert like(theirs, copy.runs()) == theirs


def check_the_backfill(prefect, copy, url):
    etl = prefect.run("etl", ["finance", "daily"], {"team": "a", "rows": 3})
    prefect.run("slow")
    planned = prefect.create("payment", [], None, 3_600)
    prefect.set_state(prefect.create("payment"), "Crashed")
    payment = prefect.run("payment")
    wait_for_tasks(prefect, payment, 1)

    copy.poll()

    assert_same_as_prefect(prefect, copy)
    runs = copy.runs()
    assert (runs[etl]["url"], runs[etl]["buildId"]) == (f"{url}/runs/flow-run/{etl}", "7")
    assert runs[etl]["attributes"] == {
        "PrefectState": ("KEYWORD", "Completed"),
        "Tags": ("KEYWORD_LIST", '["daily","finance"]'),
        "rows": ("INT", "3"),
        "team": ("KEYWORD", "a"),
    }
    assert copy.steps(etl, "name", "kind", "attempt") == [
        ("extract", "task", 1),
        ("flaky", "task", 3),
        ("each", "task", 1),
        ("each", "task", 1),
        ("shipment", "child", 1),
    ]
    scheduled, started, wait = copy.steps(etl, "scheduled", "started", "waitMs")[1]
    assert started - scheduled >= 40  # it is the third attempt's start
    assert wait is None
    by_type = {run["type"]: id for id, run in runs.items()}
    assert (runs[by_type["receipt"]]["parent"], runs[by_type["receipt"]]["root"]) == (
        by_type["shipment"],
        etl,
    )
    assert (runs[payment]["errorType"], copy.steps(payment, "errorType")) == (
        "CardDeclined",
        [("CardDeclined",)],
    )
    return etl, payment, planned


def check_the_timelines(copy, etl, payment):
    assert timelines(copy, etl, payment) == [
        [
            "extract, Completed, queued",
            "flaky, Completed, attempt 3, earlier attempts drawn",
            *["each, Completed, queued"] * 2,
            "shipment, Completed, queued",
        ],
        ["charge, Failed, CardDeclined, queued"],
    ]


def check_live_changes(prefect, copy, payment):
    with copy.live():
        id = prefect.start("gated")
        eventually(lambda: copy.steps(id, "status"), [("RUNNING",)])
        # Only an event tells of this run, which is for later and so in no window of time.
        later = prefect.create("payment", [], None, 3_600)
        eventually(lambda: copy.runs().get(later, {}).get("status"), "PENDING", seconds=20)
        prefect.set_state(later, "Cancelled")

        prefect.open_gate(f"{id} first")
        eventually(lambda: copy.steps(id, "status"), [("COMPLETED",), ("RUNNING",)])
        prefect.open_gate(f"{id} second")
        prefect.wait(id)
        prefect.retry("payment", payment)

        eventually(lambda: copy.steps(payment, "status"), [("FAILED",), ("COMPLETED",)])
        eventually(
            lambda: [copy.runs()[payment][each] for each in ("status", "attempt", "errorType")],
            ["COMPLETED", 2, None],
        )
        eventually(lambda: [copy.runs()[each]["status"] for each in (id, later)], ["COMPLETED", "CANCELLED"])
        eventually(lambda: copy.steps(id, "status"), [("COMPLETED",)] * 2)
    assert_same_as_prefect(prefect, copy)


def check_a_forced_state(prefect, copy):
    """The run keeps its end time, which is outside the overlap, so only an event tells of this."""
    (id,) = (id for id, run in copy.runs().items() if run["type"] == "slow")
    copy.poll()
    prefect.set_state(id, "Completed")

    eventually(lambda: copy.poll() or copy.runs()[id]["status"], "COMPLETED", seconds=20)


def check_a_changed_tag(prefect, copy, id):
    prefect.tag(id, ["risk"])
    copy.reconcile()
    assert copy.runs()[id]["attributes"]["Tags"] == ("KEYWORD_LIST", '["risk"]')


def check_deletions(prefect, copy, closed, still_open):
    before = copy.runs()
    prefect.delete(closed)
    prefect.delete(still_open)

    copy.poll()
    copy.reconcile()

    after = copy.runs()
    assert after.pop(still_open)["attributes"]["RunglassVanished"] == ("BOOL", "true")
    del before[still_open]
    assert after == before  # and the subflows keep their parent, which Prefect has forgotten


@pytest.mark.slow
def test_prefect_is_followed(sqlite_gateway, environment, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, logger="runglass")
    monkeypatch.setattr(follower, "_EVENTS_AT_ONCE", 3)
    with running_prefect(tmp_path) as engine:
        prefect, source = engine.app, engine.source
        # The server records tasks late, by more than the shortest overlap.
        copy = Copy(sqlite_gateway.tenant(), **source, overlap_seconds=10, poll_seconds=1)

        etl, payment, planned = check_the_backfill(prefect, copy, source["url"])
        check_the_timelines(copy, etl, payment)
        check_live_changes(prefect, copy, payment)
        check_a_forced_state(prefect, copy)
        check_a_changed_tag(prefect, copy, etl)
        check_a_kill(sqlite_gateway, source, copy.runs(), environment, tmp_path)
        check_outages_and_rate_limits(sqlite_gateway, source, copy.runs())
        check_deletions(prefect, copy, etl, planned)
        named = Following(sqlite_gateway.tenant(), **source, copy_run_names=True)
        named.poll()  # the run whose name has a parameter is deleted by now
        assert all(named.values("businessKey").values())
        with pytest.raises(SourceFailure, match="Check the source's credentials"):
            Copy(sqlite_gateway.tenant(), **source | {"password": "wrong"}).poll()

        copy.assert_nothing_planted(caplog.text)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Flow run encountered an exception: KeyError: 'x'", "KeyError"),
        ("Task run encountered an exception KeyError: ", "KeyError"),
        ("Declined: Task run encountered an exception KeyError: ", None),
        ("Flow run encountered an exception: card declined: 4242", None),
        ("1/2 states failed.", None),
    ],
)
def test_only_the_class_is_kept_of_a_message(message, expected):
    assert msgspec.convert({"type": "FAILED", "message": message}, State).message == expected


@pytest.mark.parametrize(
    ("by_scheduler", "name", "expected"),
    [(True, "Scheduled", True), (True, "Late", False), (False, "Scheduled", False)],
)
def test_the_schedulers_runs_count_only_once_something_happens_to_them(by_scheduler, name, expected):
    run = FlowRun(id="1", name="a", flow_id="2", auto_scheduled=by_scheduler, state=State("SCHEDULED", name))
    assert run.is_only_planned is expected


@pytest.mark.parametrize(("state", "expected"), [("FAILED", "KeyError"), ("COMPLETED", None)])
def test_a_flow_that_fails_through_a_task_has_its_error_type(state, expected):
    run = FlowRun(id="1", name="a", flow_id="2", state=State(state, message="1/1 states failed."))
    assert with_error(run, [StepSnapshot("3", "charge", error_type="KeyError")]).error_type == expected
