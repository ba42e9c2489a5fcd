"""The Airflow follower, as a viewer, against a real API server and scheduler."""

import logging
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from runglass.sources.engines.airflow import api
from runglass.sources.following import SourceFailure
from testkit.engines.copies import (
    Copy,
    check_a_kill,
    check_outages_and_rate_limits,
    eventually,
    like,
    with_statuses,
)
from testkit.engines.proxy import proxy_to
from testkit.engines.servers import running_airflow
from testkit.engines.timelines import timelines
from testkit.source_databases import PLANTED

STATUSES = {
    None: "SCHEDULED",
    "queued": "PENDING",
    "success": "COMPLETED",
    "failed": "FAILED",
    "upstream_failed": "CANCELLED",
}
ODD_ID = "same+id:1~z"
MIDNIGHT = "2026-01-01T00:00:00Z"


class Airflow:
    """Acts through the API as an administrator, and takes Airflow's own answers from its database."""

    def __init__(self, engine):
        self.admin, self.home = engine.app, engine.installation.folder

    def sql(self, statement):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=30)) as database, database:
            return database.execute(statement).fetchall()

    def trigger(self, dag, id, **members):
        run = {"dag_run_id": id, "logical_date": None, "conf": {"secret": PLANTED}, "note": PLANTED}
        self.admin.post(f"/dags/{dag}/dagRuns", json=run | members)

    def delete(self, dag, id):
        self.admin.delete(f"/dags/{dag}/dagRuns/{id}")

    def wait_until_idle(self):
        busy = "SELECT run_id FROM dag_run WHERE state IN ('queued', 'running') AND dag_id != 'paused'"
        eventually(lambda: self.sql(busy), [], seconds=200)

    def runs(self):
        runs = {
            id: {"state": state, "closed": milliseconds(end), "steps": {}}
            | ({"started": milliseconds(start)} if start else {})
            for id, state, start, end in self.sql(
                "SELECT dag_id || '/' || run_id, state, start_date, end_date FROM dag_run"
            )
        }
        for id, name, index, state, tries, start, end in self.sql(
            "SELECT dag_id || '/' || run_id, task_id, map_index, state, try_number, start_date, end_date "
            "FROM task_instance"
        ):
            runs[id]["steps"][name if index < 0 else f"{name}[{index}]"] = {
                "name": name,
                "state": state,
                "attempt": tries or None,
                "started": milliseconds(start) if tries else None,
                "closed": milliseconds(end),
            }
        return with_statuses(runs, STATUSES)


def milliseconds(text):
    return text and (datetime.fromisoformat(text) - datetime(1970, 1, 1)) // timedelta(milliseconds=1)


def assert_same_as_airflow(airflow, copy):
    theirs = airflow.runs()
    assert like(theirs, copy.runs()) == theirs


def check_the_backfill(airflow, copy, url):
    for dag in ("etl", "payment", "order", "paused"):
        airflow.trigger(dag, ODD_ID)
    airflow.trigger("small", "manual")
    airflow.trigger("small", "midnight", run_after=MIDNIGHT)
    airflow.wait_until_idle()

    copy.poll()

    assert_same_as_airflow(airflow, copy)
    runs = copy.runs()
    etl = runs[f"etl/{ODD_ID}"]
    assert (etl["type"], etl["url"]) == ("etl", f"{url}/dags/etl/runs/same%2Bid%3A1~z")
    assert etl["attributes"]["Tags"] == ("KEYWORD_LIST", '["daily","finance"]')
    assert etl["attributes"]["AirflowRunType"] == ("KEYWORD", "manual")
    flaky = etl["steps"]["flaky"]
    ((first_scheduled,),) = airflow.sql("SELECT scheduled_dttm FROM task_instance_history")
    assert (flaky["attempt"], flaky["kind"], flaky["scheduled"]) == (
        2,
        "@task",
        milliseconds(first_scheduled),
    )
    assert 0 <= int(flaky["waitMs"]) < flaky["started"] - flaky["scheduled"]
    (child,) = (run for run in runs.values() if run["parent"])
    assert (child["type"], child["parent"], child["root"]) == ("small", f"order/{ODD_ID}", f"order/{ODD_ID}")


def check_the_timelines(copy):
    etl, payment, paused = timelines(copy, *(f"{dag}/{ODD_ID}" for dag in ("etl", "payment", "paused")))
    assert sorted(etl) == [
        "done, Completed",
        *["each, Completed, queued"] * 2,
        "flaky, Completed, attempt 2, queued, earlier attempts drawn",
    ]
    assert payment == ["reserve, Completed", "charge, Failed, queued", "confirm, Cancelled"]
    assert paused == ["extract, Scheduled"]


def check_live_changes(airflow, copy):
    payment, done = f"payment/{ODD_ID}", ("reserve", "COMPLETED", 1)
    assert copy.steps(payment, "status") == [("COMPLETED",), ("FAILED",), ("CANCELLED",)]
    with copy.live():
        airflow.admin.post(
            f"/dags/payment/dagRuns/{ODD_ID}/clear", json={"dry_run": False, "only_failed": True}
        )
        running = [done, ("charge", "RUNNING", 2), ("confirm", "SCHEDULED", None)]
        eventually(lambda: copy.steps(payment, "name", "status", "attempt"), running)
        eventually(lambda: copy.runs()[payment]["status"], "RUNNING", seconds=20)
        assert (copy.runs()[payment]["closed"], copy.runs()[payment]["pendingAttempt"]) == (None, 2)

        (airflow.home / "gate").touch()
        eventually(lambda: copy.runs()[payment]["status"], "COMPLETED")

        # Only the task's row changes, and its run closed long before the overlap.
        airflow.sql(
            "UPDATE task_instance SET state = 'failed', updated_at = datetime('now') "
            "WHERE run_id = 'manual' AND task_id = 'load'"
        )
        eventually(lambda: copy.runs()["small/manual"]["steps"]["load"]["status"], "FAILED", seconds=20)
    assert_same_as_airflow(airflow, copy)


def check_a_changed_tag(airflow, copy):
    airflow.sql("UPDATE dag_tag SET name = 'risk' WHERE name = 'finance'")  # as parsing the DAG again would
    copy.reconcile()
    assert copy.runs()[f"etl/{ODD_ID}"]["attributes"]["Tags"] == ("KEYWORD_LIST", '["daily","risk"]')


def check_an_expired_token(gateway, source, expected):
    with proxy_to(source["url"]) as proxy:
        proxy.refuse = lambda: 401 if len(proxy.requests) == 5 else None
        copy = Copy(gateway.tenant(), **source | {"url": proxy.url, "ui_url": source["url"]})
        copy.poll()
    assert proxy.requests[5] == ("POST", "/auth/token")
    assert copy.runs() == expected


def check_deleted_and_reused_ids(airflow, copy):
    before = copy.runs()
    for dag, id in (("small", "manual"), ("small", "midnight"), ("etl", ODD_ID), ("paused", ODD_ID)):
        airflow.delete(dag, id)
    airflow.trigger("small", "manual")
    airflow.trigger("small", "midnight", run_after=MIDNIGHT)  # as the scheduler makes a deleted run again
    # It is cleared and runs again while no follower looks, and must not pass for another run.
    (child,) = (id for id, run in before.items() if run["parent"])
    airflow.admin.post(f"/dags/{child.replace('/', '/dagRuns/')}/clear", json={"dry_run": False})
    airflow.wait_until_idle()

    copy.poll()
    copy.reconcile()

    after = copy.runs()
    assert after.keys() - before.keys() == {"small/manual#2", "small/midnight#2"}
    for id in ("small/manual", "small/midnight"):
        assert after[id] == before[id]
        assert (after[f"{id}#2"]["workflowId"], after[f"{id}#2"]["status"]) == (id, "COMPLETED")
    assert copy.steps(child, "attempt") == [(2,)] * 3
    assert after[f"etl/{ODD_ID}"] == before[f"etl/{ODD_ID}"]
    assert after[f"paused/{ODD_ID}"]["attributes"]["RunglassVanished"] == ("BOOL", "true")


@pytest.mark.slow
def test_airflow_is_followed(sqlite_gateway, environment, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, logger="runglass")
    monkeypatch.setattr(api, "_MOST_PATTERN_BYTES", 60)
    with running_airflow(tmp_path) as engine:
        airflow, source = Airflow(engine), engine.source
        copy = Copy(sqlite_gateway.tenant(), **source, poll_seconds=1)

        check_the_backfill(airflow, copy, source["url"])
        check_the_timelines(copy)
        check_live_changes(airflow, copy)
        check_a_changed_tag(airflow, copy)
        audit_log = airflow.sql("SELECT count(*) FROM log")
        check_a_kill(sqlite_gateway, source, copy.runs(), environment, tmp_path)
        requests = check_outages_and_rate_limits(sqlite_gateway, source, copy.runs())
        assert {path for method, path in requests if method != "GET"} == {"/auth/token"}
        assert airflow.sql("SELECT count(*) FROM log") == audit_log
        check_an_expired_token(sqlite_gateway, source, copy.runs())
        check_deleted_and_reused_ids(airflow, copy)
        with pytest.raises(SourceFailure, match="Check the source's credentials"):
            Copy(sqlite_gateway.tenant(), **source | {"password": "wrong"}).poll()

        copy.assert_nothing_planted(caplog.text)
