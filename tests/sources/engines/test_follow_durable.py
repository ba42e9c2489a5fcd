"""The Durable Workflow follower, on each database, as a user that may read only the documented columns."""

import logging
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
import sqlalchemy as sa

from runglass.sources.engines.durable_workflow import ulids
from runglass.sources.engines.durable_workflow.follower import DurableFollower
from runglass.sources.following import Phase, SourceFailure, histories, polling
from testkit import durable_tables
from testkit.durable_fixtures import attributes_of, engine, follow, sqlite_engine, tables
from testkit.durable_tables import STARTED_AT, Run, definitions, runs
from testkit.source_databases import PLANTED, READER_PASSWORD, engine_database
from testkit.stores import intercepting_own_store, on_connection

__all__ = ["engine", "follow", "sqlite_engine", "tables"]  # fixtures

EU = ("keyword", "eu")


def test_a_namespace_is_copied_without_its_payloads(engine, follow, caplog):
    caplog.set_level(logging.DEBUG, logger="runglass")
    engine.run(
        definitions.insert().values([("default", "Note", "string"), ("default", "Total", "double")]),
        definitions.insert().values(("other", "Foreign", "int")),
    )
    parent = Run(engine, "parent", business_key="own").close("failed", "timed_out")
    first = Run(engine, "child").link(parent).close("completed", "continued")
    second = Run(engine, "child", run_number=2, workflow_type="bill", queue="q", compatibility="v2")
    second.link(first, "continue_as_new").link(parent).upsert(
        Region=EU,
        Note=("string", "naïve 🙂"),
        Big=("int", 2**63 - 1),
        Total=("float", 0.1 + 0.2),
        Approved=("bool", False),
        DueAt=("datetime", STARTED_AT),
        Tags=("keyword_list", ["vip", "é"]),
    ).close("cancelled")
    stranger = Run(engine, "stranger", timedelta(0), namespace="other").upsert(Region=("keyword", PLANTED))
    Run(engine, "of none", namespace=None)
    redriven = Run(engine, "redriven").link(parent, "redrive").link(stranger)
    following = follow(engine.reader_url)

    following.once()

    summaries = following.runs("status businessKey parentExecutionId")
    assert {id: tuple(run.values()) for id, run in summaries.items()} == {
        parent.id: ("TIMED_OUT", "own", None),
        first.id: ("CONTINUED", "shared", parent.id),
        second.id: ("CANCELLED", "shared", parent.id),
        redriven.id: ("PENDING", "shared", None),
    }
    fields = "workflowId workflowType taskQueue buildId runNumber startedAt durationMs historyComplete"
    at = "2026-11-12T08:15:00.250001Z"
    assert [*following.runs(fields)[second.id].values()] == [
        "child",
        "bill",
        "q",
        "v2",
        "2",
        at,
        "1000",
        True,
    ]
    assert following.runs("events { nodes { sequence type at } }")[parent.id]["events"]["nodes"] == [
        {"sequence": "1", "type": "WorkflowStarted", "at": at},
        {"sequence": "2", "type": "Closed", "at": at},
    ]
    assert attributes_of(following)[second.id] == {
        "Region": "eu",
        "Note": "naïve 🙂",
        "Big": str(2**63 - 1),
        "Total": "0.30000000000000004",
        "Approved": "false",
        "DueAt": at,
        "Tags": '["vip","é"]',
    }
    assert following.tenant.query("{ attributeDefinitions { key type } }")["attributeDefinitions"] == [
        {"key": "Note", "type": "TEXT"},
        {"key": "Total", "type": "DOUBLE"},
    ]
    kept = following.store_dump() + caplog.text
    assert "redriven" in kept
    assert PLANTED not in kept
    assert READER_PASSWORD not in kept
    if engine.kind != "sqlite":
        with pytest.raises(sa.exc.DBAPIError, match="denied"):
            on_connection(engine.reader_url, lambda connection: connection.execute(sa.select(runs.c.output)))


def steps_of(following, run, fields="name status attempt errorType"):
    steps = following.runs(f"steps {{ nodes {{ {fields} }} }}")[run.id]["steps"]["nodes"]
    return sorted(tuple(step.values()) for step in steps)


def test_activities_are_steps_and_outlast_pruning(engine, follow, caplog):
    caplog.set_level(logging.DEBUG, logger="runglass")
    following, run = follow(engine.reader_url, ui_url="https://app.example/waterline"), Run(engine, "order:1")
    charge, mail, ship = run.schedule("charge"), run.schedule("mail", attempt_count=1), run.schedule("ship")
    following.poll()
    assert steps_of(following, run) == [(name, "SCHEDULED", 1, None) for name in ("charge", "mail", "ship")]

    began = datetime(1970, 1, 1) + timedelta(microseconds=ulids.instant_in(charge), seconds=2)
    ended = began + timedelta(seconds=3)
    run.change_activity(charge, status="completed", attempt_count=1, started_at=began, closed_at=ended)
    run.change_activity(ship, status="pending", attempt_count=2, started_at=began)
    following.poll()
    assert steps_of(following, run)[2] == ("ship", "SCHEDULED", 3, None)

    run.change_activity(ship, status="failed", attempt_count=3, closed_at=ended)
    run.change_activity(mail, status="failed", closed_at=ended).schedule("refund")
    run.add_failure("App\\NoSuchAddress", "activity", ship).add_failure(f"no {PLANTED}", "timeout", mail)
    run.add_failure("App\\Undeliverable", "terminal", ship).close("failed")
    for change in (lambda: None, run.prune):
        change()
        following.once()
        assert steps_of(following, run, "name kind status attempt errorType waitMs durationMs") == [
            ("charge", "activity", "COMPLETED", 1, None, "2000", "3000"),
            ("mail", "activity", "TIMED_OUT", 1, None, None, None),
            ("refund", "activity", "ABANDONED", 1, None, None, None),
            ("ship", "activity", "FAILED", 3, "App\\NoSuchAddress", None, "3000"),
        ]
        assert following.runs("errorType url")[run.id] == {
            "errorType": "App\\Undeliverable",
            "url": f"https://app.example/waterline/flows/instances/order%3A1/runs/{run.id}",
        }
    assert PLANTED not in following.store_dump() + caplog.text


def test_steps_are_filled_in_once_their_tables_can_be_read(engine, follow):
    first = Run(engine, "order").close("completed", "continued")
    second = Run(engine, "order", run_number=2)
    second.schedule("charge")
    second.add_failure("App\\TooSlow", "timeout").close("failed", "timed_out")
    following = follow(engine.reader_url)
    if engine.kind == "sqlite":
        engine.run("ALTER TABLE workflow_failures RENAME TO hidden")
    else:
        engine.for_reader("REVOKE SELECT (exception_class) ON workflow_failures FROM runglass_reader")
    try:
        assert "Grant their documented columns" in following.step().warning
        following.poll()
    finally:
        if engine.kind == "sqlite":
            engine.run("ALTER TABLE hidden RENAME TO workflow_failures")
        else:
            engine.for_reader("GRANT SELECT (exception_class) ON workflow_failures TO runglass_reader")
    assert following.values("firstExecutionId") == {first.id: first.id, second.id: first.id}
    assert steps_of(following, second) == []

    following.poll()

    assert steps_of(following, second) == [("charge", "ABANDONED", 1, None)]
    assert following.values("errorType") == {first.id: None, second.id: "App\\TooSlow"}


def test_polls_find_what_changes_during_and_after_a_resumed_backfill(engine, follow, monkeypatch):
    monkeypatch.setattr(polling, "STEP_SECONDS", 0)
    monkeypatch.setattr(histories, "EVENTS_AT_ONCE", 2)
    old = [Run(engine, f"old-{n}", timedelta(days=9 - n)).upsert(Region=EU, Tier=EU) for n in range(4)]
    following = follow(engine.reader_url)

    progress = following.step()
    old[0].record("TimerFired").close()
    old[1].upsert(Region=None)
    old[2].upsert(Region=None, Tier=None)
    following.poll()
    late = [
        Run(engine, f"late-{n}", timedelta(seconds=60), (str.upper, str.lower)[n % 2]).close()
        for n in range(8)
    ]
    imported = Run(engine, "imported", timedelta(days=400), str.lower).close()
    following.poll()

    assert (progress.phase, progress.done, progress.total) == (Phase.READING_RUNS, 3, 4)
    counts = {run.id: count for run, count in zip([*old, *late], "4332" + "2" * 8, strict=True)}
    assert following.values("eventCount") == counts
    assert following.values("status")[old[0].id] == "COMPLETED"
    assert [attributes_of(following)[run.id] for run in old[1:3]] == [{"Tier": "eu"}, {}]
    old[0].record("WorkflowArchived")
    following.reconcile()
    assert following.values("eventCount") == counts | {imported.id: "2", old[0].id: "5"}


def test_what_the_engine_prunes_or_deletes_stays(engine, follow):
    parent = Run(engine, "parent").upsert(Region=EU).close()
    child, unwatched, deleted = (Run(engine, name).upsert(Region=EU) for name in ("child", "away", "deleted"))
    child.link(parent)
    unseen = Run(engine, "unseen").upsert(Region=EU).close().prune()
    following = follow(engine.reader_url)
    following.poll()
    parent.prune()
    child.record("TimerFired", status="waiting")
    unwatched.close().prune()
    engine.run(runs.delete().where(runs.c.id == deleted.id))

    following.poll()
    following.reconcile()

    summaries = following.runs("status eventCount historyComplete parentExecutionId")
    assert {id: tuple(run.values()) for id, run in summaries.items()} == {
        parent.id: ("COMPLETED", "3", True, None),
        child.id: ("WAITING", "3", True, parent.id),
        unwatched.id: ("COMPLETED", "2", False, None),
        deleted.id: ("TERMINATED", "2", False, None),
        unseen.id: ("COMPLETED", "0", False, None),
    }
    assert {id for id, values in attributes_of(following).items() if "Region" not in values} == {unseen.id}


def test_a_stop_before_the_last_events_of_a_run_are_read_loses_none(sqlite_engine, follow, monkeypatch):
    run = Run(sqlite_engine, "old")
    following = follow(sqlite_engine.reader_url)
    following.poll()
    run.close()

    async def fail(*_):
        raise SourceFailure("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(DurableFollower, "read_events", fail)
        with pytest.raises(SourceFailure):
            following.poll()
    following.poll()

    assert [*following.runs("status eventCount historyComplete")[run.id].values()] == ["COMPLETED", "2", True]


def test_an_older_schema_and_odd_values_lose_no_run(sqlite_engine, follow):
    run = Run(sqlite_engine, "odd").upsert(Long=("string", "x" * 9_000), Huge=("float", float("inf")))
    sqlite_engine.run(
        "ALTER TABLE workflow_search_attributes DROP COLUMN value_keyword_list",
        "UPDATE workflow_history_events SET event_type = NULL, recorded_at = 'soon'",
        "UPDATE workflow_runs SET status = 'dozing', started_at = '2026-11-12T09:15:00+01:00', "
        "queue = CAST(x'71ff' AS TEXT)",
    )
    following = follow(sqlite_engine.reader_url)

    following.poll()

    copied = following.runs("status startedAt taskQueue lastEventType lastEventAt")[run.id]
    assert [*copied.values()] == ["RUNNING", "2026-11-12T08:15:00.000000Z", "q\ufffd", "unknown", None]
    assert {key: raw[:3] for key, raw in attributes_of(following)[run.id].items()} == {
        "Long": "xxx",
        "Huge": "inf",
    }


def test_an_idle_poll_writes_nothing_and_reads_runs_only_by_primary_key(sqlite_engine, follow):
    Run(sqlite_engine, "open")
    Run(sqlite_engine, "recent", timedelta(0)).close()
    following = follow(sqlite_engine.reader_url)
    following.poll()
    seen = []

    with intercepting_own_store(lambda *statement: seen.append(statement)):
        following.poll()

    def plans(connection):
        reads = [(sql, values) for sql, values in seen if "workflow_runs" in sql]
        return [
            connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values).one()[3] for sql, values in reads
        ]

    searches = [plan.split()[-1][:4] for plan in sqlite_engine.call(plans)]
    on_connecting = ["(id<"] * 6  # for a run of each recent summer
    assert searches == [*on_connecting, "id<?", "id<?", "(id="]
    assert not [sql for sql, _ in seen if sql.startswith(("INSERT", "UPDATE")) or "workflow_history" in sql]


def test_a_sqlite_file_is_neither_changed_nor_created(sqlite_engine, follow):
    Run(sqlite_engine, "order")
    file = Path(sa.make_url(sqlite_engine.reader_url).database)
    before = file.read_bytes()

    follow(sqlite_engine.reader_url).poll()
    with pytest.raises(SourceFailure):
        follow(f"{sqlite_engine.reader_url}-mistyped").poll()

    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


def test_a_namespace_that_the_engine_lacks_is_reported(sqlite_engine, follow):
    assert follow(sqlite_engine.reader_url, source_namespace="Default").step().warning is None
    assert '"defualt"' in follow(sqlite_engine.reader_url, source_namespace="defualt").step().warning


def test_a_root_is_found_in_any_order_and_outlasts_pruning(sqlite_engine, follow):
    # The oldest ids are read first, so the first page holds none of its runs' ancestors.
    chain = [Run(sqlite_engine, f"level-{n}", timedelta(days=n + 1)) for n in range(7)]
    for parent, child in pairwise(chain):
        child.link(parent)
    continued = Run(sqlite_engine, "level-0", run_number=2).link(chain[0], "continue_as_new")
    following = follow(sqlite_engine.reader_url, page_size=1)
    following.poll()
    chain[1].close().prune()
    late = Run(sqlite_engine, "late", timedelta(0)).link(chain[2])

    following.poll()
    following.reconcile()

    roots = {run.id: chain[0].id for run in (*chain, late)} | {continued.id: continued.id}
    assert following.values("rootExecutionId") == roots
    assert set(following.values("rootWorkflowId").values()) == {"level-0"}


def test_the_package_embedded_in_laravel_is_followed(server, follow):
    with engine_database(server) as engine:
        durable_tables.create(engine)
        engine.run(f"DROP TABLE {definitions.name}", f"DROP TABLE {durable_tables.namespaces.name}")
        parent = Run(engine, "parent", namespace=None).upsert(Region=EU, Total=("int", 3))
        child = Run(engine, "child", namespace=None).link(parent).upsert(Total=("float", 7.5))
        scheduled, named = Run(engine, "scheduled"), Run(engine, "named", namespace="Production")
        following = follow(engine.reader_url, page_size=9)
        progress = following.step()
        child.close()
        following.poll()

        assert (progress.total, progress.warning) == (3, None)
        assert {id: tuple(run.values()) for id, run in following.runs("status rootWorkflowId").items()} == {
            parent.id: ("PENDING", "parent"),
            child.id: ("COMPLETED", "parent"),
            scheduled.id: ("PENDING", "scheduled"),
        }
        found = following.tenant.query('{ executions(query: "Total > 3.5") { nodes { id: executionId } } }')
        assert found["executions"]["nodes"] == [{"id": child.id}]
        assert '"prod"' in follow(engine.reader_url, source_namespace="prod").step().warning
        assert follow(engine.reader_url, source_namespace="Production").step().total == 1
        assert named.id in following.values("status")


def test_an_embedded_attribute_that_begins_with_whole_numbers_takes_fractions_later(sqlite_engine, follow):
    sqlite_engine.run(f"DROP TABLE {definitions.name}", f"DROP TABLE {durable_tables.namespaces.name}")
    whole = Run(sqlite_engine, "whole", timedelta(0)).upsert(Total=("int", 4))
    following = follow(sqlite_engine.reader_url)
    following.poll()
    fraction = Run(sqlite_engine, "fraction", timedelta(0)).upsert(Total=("float", 7.5))
    following.poll()

    found = following.tenant.query('{ executions(query: "Total > 3.5") { nodes { executionId } } }')
    assert {run["executionId"] for run in found["executions"]["nodes"]} == {whole.id, fraction.id}


def test_a_database_without_the_runs_says_so(sqlite_engine, follow):
    sqlite_engine.run(f"DROP TABLE {runs.name}")

    with pytest.raises(SourceFailure, match="lacks the table workflow_runs"):
        follow(sqlite_engine.reader_url).poll()


def test_a_checkpoint_is_not_carried_over_to_another_namespace(sqlite_engine, follow):
    old = Run(sqlite_engine, "old", namespace="other").close()
    mistaken = follow(sqlite_engine.reader_url)
    mistaken.poll()
    mended = follow(sqlite_engine.reader_url, source_namespace="other")
    mended.checkpoint = mistaken.checkpoint

    mended.poll()

    assert mended.values("status") == {old.id: "COMPLETED"}
