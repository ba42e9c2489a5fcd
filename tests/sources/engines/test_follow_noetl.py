"""The NoETL follower, on PostgreSQL, as a role that may read only the documented columns."""

import logging
import tomllib
from datetime import datetime, timedelta

import pytest
import sqlalchemy as sa

from runglass.core.errors import Misconfigured
from runglass.sources.following import Phase, SourceFailure, histories, polling
from runglass.sources.following.registry import configured_sources
from testkit import docs, noetl_tables
from testkit.noetl_tables import SECOND_PARTITION, ago, catalog, event, events, run
from testkit.source_databases import PLANTED, READER_PASSWORD, Following, engine_database
from testkit.stores import intercepting_own_store, on_connection

BIG = 2**62 + 1


@pytest.fixture(scope="module")
def tables(server_of):
    with engine_database(server_of("postgresql")) as database:
        noetl_tables.create(database)
        yield database


@pytest.fixture
def noetl(tables):
    noetl_tables.reset(tables)
    tables.run(catalog.insert().values(catalog_id=7, path="etl/daily"))
    return tables


@pytest.fixture
def following(noetl, sqlite_tenant):
    return Following(sqlite_tenant, kind="noetl", url=noetl.reader_url, page_size=3)


def test_an_execution_is_copied_without_its_payloads(noetl, following, caplog):
    caplog.set_level(logging.DEBUG, logger="runglass")
    start, end = datetime(2026, 7, 6, 18, 0, 0, 123456), datetime(2026, 7, 6, 18, 0, 12)
    noetl.run(
        event(BIG, BIG + 5, "playbook_started", start, node_name="etl/daily", parent_execution_id=1),
        event(BIG, 3, "playbook.completed", end, node_name="playbook", status="COMPLETED"),
        event(BIG, 4, "ctx.updated", end),
        *run(1),
    )

    following.once()

    fields = "workflowId workflowType catalogId status startedAt closedAt currentNode historyComplete"
    copied = following.runs(
        f"{fields} parent {{ id: executionId }} events {{ nodes {{ id: eventId type nodeName nodeStatus }} }}"
    )
    assert [tuple(each.values()) for each in copied[str(BIG)].pop("events")["nodes"]] == [
        ("3", "playbook.completed", "playbook", "COMPLETED"),
        ("4", "ctx.updated", None, None),
        (str(BIG + 5), "playbook_started", "etl/daily", None),
    ]
    assert copied[str(BIG)] == {
        "workflowId": str(BIG),
        "workflowType": "etl/daily",
        "catalogId": "7",
        "status": "COMPLETED",
        "startedAt": "2026-07-06T18:00:00.123456Z",
        "closedAt": "2026-07-06T18:00:12.000000Z",
        "currentNode": "playbook",
        "historyComplete": True,
        "parent": {"id": "1"},
    }
    kept = following.store_dump() + caplog.text
    assert "etl/daily" in kept
    assert PLANTED not in kept
    assert READER_PASSWORD not in kept
    with pytest.raises(sa.exc.ProgrammingError, match="permission denied"):
        on_connection(noetl.reader_url, lambda connection: connection.execute(sa.select(events.c.context)))


STARTS = (("command.claimed", "RUNNING"), ("command.started", "STARTED"), ("step.enter", "RUNNING"))
SUCCEEDS = (("call.done", "COMPLETED"), ("step.exit", "COMPLETED"), ("command.completed", "success"))
FAILS = (("call.error", "FAILED"), ("command.failed", "FAILED"))
ISSUED = ("command.issued", "PENDING")
# A loop runs two items side by side, and a failed command is issued again.
REPORTS = {
    "etl/daily": [("playbook_started", "STARTED")],
    "load": [("step.enter", "ENTERED"), ISSUED, ISSUED, *STARTS, *STARTS, *SUCCEEDS, *SUCCEEDS],
    "fetch": [ISSUED, *STARTS, *FAILS, ISSUED, *STARTS, *SUCCEEDS],
    "audit": [("step.skipped", "SKIPPED")],
    "check": [ISSUED, *STARTS, ("call.done", "COMPLETED"), ("command.completed", "error")],
    "notify": [ISSUED, ("command.cancelled", "RUNNING"), ISSUED, *STARTS],
    "playbook": [("playbook.failed", "FAILED")],
}
STEPS = [
    ("load", "COMPLETED", "2000", "8000"),
    ("load", "COMPLETED", "4000", "8000"),
    ("fetch", "FAILED", "1000", "4000"),
    ("fetch", "COMPLETED", "1000", "5000"),
    ("audit", "SKIPPED", None, None),
    ("check", "FAILED", "1000", "4000"),
    ("notify", "CANCELLED", None, None),
    ("notify", "ABANDONED", "1000", None),
]


def reported_events(id):
    """They are a second apart."""
    reports = ((node, *report) for node, some in REPORTS.items() for report in some)
    start = ago(seconds=60)
    return [
        event(id, number, type, start + timedelta(seconds=number), node_name=node, status=status)
        for number, (node, type, status) in enumerate(reports, start=1)
    ]


def steps_of(following):
    runs = following.runs("steps { nodes { name status waitMs durationMs } }")
    return {id: [tuple(step.values()) for step in run["steps"]["nodes"]] for id, run in runs.items()}


def test_each_command_is_one_step_in_whatever_order_its_events_arrive(noetl, sqlite_tenant):
    following = Following(sqlite_tenant, kind="noetl", url=noetl.reader_url, ui_url="http://noetl.example")
    late = reported_events(2)
    noetl.run(*reported_events(1), *late[::2])
    following.poll()
    noetl.run(*late[1::2])

    following.poll()

    assert steps_of(following) == {"1": STEPS, "2": STEPS}
    assert following.values("url")["2"] == "http://noetl.example/execution/2"
    assert PLANTED not in following.store_dump()


def test_events_that_were_stored_without_steps_get_them_even_if_noetl_dropped_them(
    noetl, following, monkeypatch
):
    noetl.run(*reported_events(1), *reported_events(SECOND_PARTITION))
    with monkeypatch.context() as then:
        then.setattr("runglass.sources.engines.noetl.mapping.with_step", lambda event: event)
        following.poll()
    following.checkpoint.mapping = ""
    noetl.run("DROP TABLE noetl.event_old")
    assert steps_of(following)["1"] != STEPS
    monkeypatch.setattr("runglass.backends.read.followed_runs._RUNS_AT_ONCE", 1)
    monkeypatch.setattr("runglass.backends.read.followed_runs._EVENTS_AT_ONCE", 7)
    monkeypatch.setattr(polling, "STEP_SECONDS", 0)

    assert following.step().phase is Phase.READING_HISTORIES
    following.poll()

    assert steps_of(following) == {"1": STEPS, str(SECOND_PARTITION): STEPS}


def test_status_comes_from_terminal_types_in_their_priority(noetl, following):
    noetl.run(
        *run(1, "call.done"),
        event(1, 30, "command.failed", status="FAILED"),
        *run(2, "playbook_completed", "playbook.failed", "playbook.cancelled"),
        *run(3, "playbook_cancelled", "playbook_failed", "call.done"),
        event(4, 1, "playbook.initialized"),
        event(4, 2, "execution.cancelled"),
        event(5, 1, "playbook.started"),
        event(6, 1, "subscription.registered"),
    )

    following.poll()

    statuses = {"1": "RUNNING", "2": "COMPLETED", "3": "FAILED", "4": "CANCELLED", "5": "RUNNING"}
    assert following.values("status") == statuses
    assert {id for id, at in following.values("closedAt").items() if at} == {"2", "3", "4"}


def test_a_workflow_event_ends_a_run_until_its_playbook_event_comes(noetl, following):
    start, end, later = ago(seconds=9), datetime(2026, 7, 6, 18), datetime(2026, 7, 6, 19)
    endings = {
        "1": (["workflow.completed"], "COMPLETED"),
        "2": (["workflow.failed", "call.done"], "FAILED"),
        "3": (["workflow_completed"], "COMPLETED"),
        "4": (["workflow_failed"], "FAILED"),
        "5": (["execution.cancelled", "workflow.failed"], "FAILED"),
        "6": (["workflow.completed", "execution.cancelled"], "CANCELLED"),
        "7": (["playbook.failed", "workflow.completed"], "FAILED"),
    }
    noetl.run(*(row for id, (types, _) in endings.items() for row in run(int(id), *types, at=end)))

    following.poll()
    assert following.values("status") == {id: status for id, (_, status) in endings.items()}
    assert set(following.values("closedAt").values()) == {"2026-07-06T18:00:00.000000Z"}
    noetl.run(event(1, 30, "playbook.completed", later), event(1, 5, "workflow.initialized", start))
    following.poll()
    assert following.values("closedAt")["1"] == "2026-07-06T19:00:00.000000Z"


def test_a_run_that_was_wrongly_stored_as_running_ends_at_the_next_poll(noetl, following, monkeypatch):
    noetl.run(*run(1, "workflow.failed", at=ago(days=9)))
    with monkeypatch.context() as patch:
        patch.setattr("runglass.sources.engines.noetl.mapping._ENDS", ())
        following.poll()
    assert following.values("status") == {"1": "RUNNING"}

    following.poll()

    assert following.values("status") == {"1": "FAILED"}


def test_a_root_is_found_in_any_order_and_is_not_guessed(noetl, following):
    # 404 does not exist, 11 and 12 form a cycle, and NoETL has lost the parent of 13.
    parents = {1: 5, 2: 1, 3: 404, 4: 3, 5: 9, 9: None, 10: 2, 11: 12, 12: 11, 13: None, 14: 13}
    noetl.run(*(event(id, 1, "playbook_started", parent_execution_id=up) for id, up in parents.items()))
    roots = dict.fromkeys(["1", "2", "5", "9", "10"], "9") | dict.fromkeys(["3", "4", "11", "12"])

    following.poll()
    assert following.values("rootExecutionId") == roots | {"13": "13", "14": "13"}
    noetl.run(events.update().where(events.c.execution_id == 13).values(parent_execution_id=10))
    following.reconcile()
    assert following.values("rootWorkflowId") == roots | {"13": "9", "14": "9"}


def test_a_backfill_resumes_and_misses_nothing_that_happens_meanwhile(noetl, following, monkeypatch):
    monkeypatch.setattr(polling, "STEP_SECONDS", 0)
    monkeypatch.setattr(histories, "EVENTS_AT_ONCE", 4)
    noetl.run(*(row for id in range(2, 9) for row in run(id, *["call.done"] * id, at=ago(days=1))))

    steps = [following.step()]
    noetl.run(event(2, 500, "playbook.completed"), *run(1, "playbook.failed"))
    steps.append(following.step())
    following.poll()

    assert [(step.phase, step.done, step.total) for step in steps] == [
        (Phase.READING_RUNS, 3, 7),
        (Phase.READING_RUNS, 6, 7),
    ]
    assert following.values("eventCount") == {str(id): str(id + 1) for id in range(1, 9)} | {"2": "4"}
    assert [following.values("status")[id] for id in "123"] == ["FAILED", "COMPLETED", "RUNNING"]


def test_late_events_are_found_by_the_overlap_the_open_runs_or_reconciliation(noetl, following):
    old = ago(days=1)
    noetl.run(
        *run(1, "playbook.completed", at=old),
        event(2, BIG, "playbook_started", old),
        *run(3, "playbook.completed", at=old),
        event(4, 20, "playbook.failed", old),
        event(5, 1, "playbook_started", ago(days=-365)),
    )
    following.poll()
    noetl.run(
        event(1, 15, "call.done", ago(seconds=60)),
        event(2, 5, "playbook.failed", old),
        event(3, 15, "call.done", old),
        event(4, 10, "playbook_started", old),
        events.update().where(events.c.execution_id == 3).values(parent_execution_id=1),
    )

    following.poll()
    assert following.values("eventCount") == {"1": "3", "2": "2", "3": "2", "5": "1"}
    assert following.values("status")["2"] == "FAILED"
    following.reconcile()
    assert following.values("eventCount") == {"1": "3", "2": "2", "3": "3", "4": "2", "5": "1"}
    assert following.values("parentExecutionId")["3"] == "1"


def test_a_follower_that_was_stopped_reads_the_time_that_it_missed(noetl, following):
    following.poll()
    following.checkpoint.read_through -= 3_600_000_000
    noetl.run(*(row for id in (1, 25, 59) for row in run(id, "playbook.failed", at=ago(minutes=id))))

    assert following.step().phase is Phase.READING_RUNS
    following.poll()

    assert following.values("status") == dict.fromkeys(["1", "25", "59"], "FAILED")


def test_a_dropped_partition_loses_no_run_and_leaves_none_running(noetl, following):
    noetl.run(*run(1, "playbook.completed"), *run(2, "call.done"), *run(SECOND_PARTITION))
    following.poll()
    noetl.run("DROP TABLE noetl.event_old", catalog.delete())

    following.poll()
    following.reconcile()

    assert following.runs("status eventCount workflowType") == {
        "1": {"status": "COMPLETED", "eventCount": "2", "workflowType": "etl/daily"},
        "2": {"status": "TERMINATED", "eventCount": "2", "workflowType": "etl/daily"},
        str(SECOND_PARTITION): {"status": "RUNNING", "eventCount": "1", "workflowType": "etl/daily"},
    }


def test_odd_values_lose_no_run(noetl, following):
    least, most = -(2**63), 2**63 - 1
    noetl.run(
        event(least, least, "playbook_started", catalog_id=404),
        event(least, 0, None, sa.text("'infinity'")),
        event(least, 1, "t" * 50_000, sa.text("'20000-01-01'"), status="s" * 50_000),
        event(least, most, "call.done", node_name="é" * 50_000),
    )

    following.poll()

    (copied,) = following.runs("workflowType currentNode events { nodes { type at } }").values()
    assert copied["workflowType"] is None
    assert copied["currentNode"].startswith("ééé")
    assert [(each["type"][:7], bool(each["at"])) for each in copied["events"]["nodes"]] == [
        ("playboo", True),
        ("unknown", False),
        ("ttttttt", False),
        ("call.do", True),
    ]


def test_shards_are_followed_with_a_catalogue_of_their_own(noetl, server_of, sqlite_tenant):
    server = server_of("postgresql")
    with engine_database(server) as east, engine_database(server) as west:
        for shard, ids in ((east, (1, 2, 3, 4, 9)), (west, (5, 6, 7, 8))):
            noetl_tables.create(shard)
            shard.run(*(row for id in ids for row in run(id, at=ago(days=1))))
        before_west = Following(sqlite_tenant, kind="noetl", url=noetl.reader_url, shards=east.reader_url)
        before_west.poll()
        shards = f"{east.reader_url}\n{west.reader_url}"
        following = Following(sqlite_tenant, kind="noetl", url=noetl.reader_url, shards=shards, page_size=2)
        following.checkpoint = before_west.checkpoint  # which must not stand for the new shard's old runs
        following.poll()
        west.run(event(5, 20, "playbook.completed"), *run(10, "playbook.completed"))
        following.poll()

    assert following.runs("status workflowType") == {
        str(id): {"status": "RUNNING" if id % 5 else "COMPLETED", "workflowType": "etl/daily"}
        for id in range(1, 11)
    }


def test_an_idle_poll_writes_nothing_and_scans_no_table(noetl, following):
    noetl.run(*run(1, at=ago(days=1)))
    following.poll()
    noetl.run(
        "INSERT INTO noetl.event (execution_id, event_id, catalog_id, created_at, event_type) "
        "SELECT 2 + n / 10, n, 7, '2020-01-01', 'call.done' FROM generate_series(1, 5000) n",
        "ANALYZE noetl.event",
    )
    seen = []

    with intercepting_own_store(lambda *statement: seen.append(statement)):
        following.poll()

    def plans(connection):
        reads = [(sql, values) for sql, values in seen if "noetl.event" in sql]
        return [str(connection.exec_driver_sql(f"EXPLAIN {sql}", values).all()) for sql, values in reads]

    assert not [sql for sql, _ in seen if sql.startswith(("INSERT", "UPDATE"))]
    assert ["Seq Scan on event_old" in plan for plan in noetl.call(plans)] == [False] * 3


def test_a_missing_grant_is_a_failure_that_closes_no_run(noetl, following, caplog):
    noetl.run(*run(1))
    following.poll()
    noetl.run(f"REVOKE USAGE ON SCHEMA noetl FROM {sa.make_url(noetl.reader_url).username}")
    try:
        with pytest.raises(SourceFailure, match="lacks a table or grant"):
            following.poll()
    finally:
        noetl.grant_as_documented("noetl.event")

    assert "permission denied" in caplog.text
    assert following.values("status") == {"1": "RUNNING"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": f"mysql://me:{READER_PASSWORD}@localhost/noetl"}, "are PostgreSQL"),
        ({"url": "postgresql://localhost/noetl", "shards": [READER_PASSWORD]}, "looks like"),
    ],
)
def test_a_wrong_url_is_refused_without_being_quoted(keys, message):
    with pytest.raises(Misconfigured, match=message) as refusal:
        configured_sources({"etl": {"kind": "noetl", "namespace": "etl", **keys}})

    assert READER_PASSWORD not in refusal.value.message


@pytest.mark.parametrize("kind", ["noetl", "durable-workflow"])
def test_the_documented_source_is_valid(kind):
    (text,) = [block.text for block in docs.blocks("toml") if f'kind = "{kind}"' in block.text]

    assert [source.settings.kind for source in configured_sources(tomllib.loads(text)["sources"])] == [kind]
