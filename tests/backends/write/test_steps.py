"""The rules of docs/steps.md by example, and what a long run costs."""

from random import Random

import pytest

from runglass.backends.connections.transaction import Transaction
from runglass.sources.event_records import parse_event
from testkit import stores
from testkit.deployments import ORDERS, deployment_on, post
from testkit.gateways import event
from testkit.steps import step_event, stored_steps

SHOWN = ("stepId", "status", "attempt", "waitMs", "durationMs", "errorType")


def steps_after(tenant, *events):
    """An event is a node status, or one with further members. Each comes a second after the last."""
    described = (each if isinstance(each, tuple) else (each, {}) for each in events)
    tenant.ingest(*(step_event("run", at, word, **members) for at, (word, members) in enumerate(described)))
    return [tuple(step[name] for name in SHOWN) for step in stored_steps(tenant)["run", "run"]]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (["Queued", "RUNNING", "Timed-Out"], [("@0", "TIMED_OUT", None, 1_000, 1_000, None)]),
        (["started", "unsuccessful", "retrying"], [("@0", "RUNNING", None, None, None, None)]),
        (["pending", "In Progress", "Failure"], [("@0", "FAILED", None, 1_000, 1_000, None)]),
        (["success"], [("@0", "COMPLETED", None, None, None, None)]),
        (
            ["started", "started", "started", "failed", "fired"],
            [
                ("@0", "FAILED", None, None, 3_000, None),
                ("@1", "COMPLETED", None, None, 3_000, None),
                ("@2", "RUNNING", None, None, None, None),
            ],
        ),
        (
            [
                "scheduled",
                "started",
                ("error", {"error_type": "Busy"}),
                ("started", {"attempt": 2}),
                "finished",
            ],
            [("@0", "COMPLETED", 2, None, 1_000, "Busy")],
        ),
        (
            [("started", {"node_id": "x"}), ("started", {"node_id": "@0"}), ("canceled", {"node_id": "@0"})],
            [("x", "RUNNING", None, None, None, None), ("@@0", "CANCELLED", None, None, 1_000, None)],
        ),
        (
            [(word, {"node_id": "x"}) for word in ("queued", "started", *["running"] * 20, "completed")],
            [("x", "COMPLETED", None, 1_000, 21_000, None)],
        ),
        (
            [(word, {"node_id": "x"}) for word in ("queued", "started", "failed", "started", "completed")],
            [("x", "COMPLETED", None, None, 1_000, None)],
        ),
        (["scheduled", ("note", {"status": "failed"})], [("@0", "ABANDONED", None, None, None, None)]),
        *(
            ([("failed", {"error_type": message})], [("@0", "FAILED", None, None, None, None)])
            for message in ("card 4111 declined", "card-4242424242424242-declined", "余额不足")
        ),
    ],
)
def test_events_make_steps_as_documented(sqlite_tenant, events, expected):
    assert steps_after(sqlite_tenant, *events) == expected


def test_temporals_events_without_the_newer_members_give_a_kind_and_no_wait(sqlite_tenant):
    words = ("Scheduled", "Started", "Completed")
    sqlite_tenant.ingest(
        *(
            step_event("run", at, word) | {"event_type": f"ActivityTask{word}"}
            for at, word in enumerate(words)
        )
    )

    [step] = stored_steps(sqlite_tenant)["run", "run"]

    assert [step[name] for name in ("kind", "attempt", "waitMs", "durationMs")] == [
        "activity",
        None,
        None,
        1_000,
    ]


def test_an_attempt_that_the_api_could_not_show_is_refused(sqlite_tenant):
    report = post(sqlite_tenant, event("a", attempt=2**31), event("b", run_attempt=2**31)).json()

    assert ["at most 2,147,483,647" in problem["message"] for problem in report["problems"]] == [True, True]


def test_a_purge_takes_the_steps_and_a_new_run_with_those_ids_starts_with_none(tmp_path, server):
    with deployment_on(tmp_path, main=server) as deployment:
        deployment.place("main").load(
            step_event(run, 1, "started", status="failed") for run in ("gone", "kept")
        )

        deployment.succeed("purge", ORDERS, "--workflow", "gone", "--yes")

        assert deployment.rows("main")["steps"] == 1
        deployment.load([step_event("gone", 2, "started", "again", at=4_000_000_000_000)])
        with deployment.serving() as tenant:
            assert [step["name"] for step in stored_steps(tenant)["gone", "gone"]] == ["again"]


def long_run(count, shape, with_ids):
    """All the steps have one name. They run one after another, or all start before any ends."""
    words = ("scheduled", "started", "completed")
    steps = [(number, word) for number in range(count) for word in words]
    if shape == "side by side":
        steps.sort(key=lambda step: words.index(step[1]))
    return [
        parse_event(step_event("run", at, word, **{"node_id": str(number)} if with_ids else {})).event
        for at, (number, word) in enumerate(steps)
    ]


@pytest.mark.parametrize(
    ("shape", "with_ids", "is_shuffled", "batch_size"),
    [
        ("in turn", False, False, 30),
        ("side by side", False, False, 30),
        ("side by side", True, True, 30),
        ("side by side", False, True, 10**6),
    ],
)
def test_the_rows_that_a_long_run_reads_grow_with_its_size(
    sqlite_gateway, monkeypatch, shape, with_ids, is_shuffled, batch_size
):
    read, fetch, look_up = [], Transaction.fetch, Transaction.look_up

    async def counting(self, statement, *arguments, **options):
        rows = await fetch(self, statement, *arguments, **options)
        read.append(1 + len(rows) if {"steps", "events"} & set(str(statement).split()) else 0)
        return rows

    async def counting_columns(self, statement, values):
        columns = await look_up(self, statement, values)
        read.append(1 + len(columns[0]) if columns and "steps" in statement.sql.split() else 0)
        return columns

    def cost(count):
        tenant, records = sqlite_gateway.tenant(), long_run(count, shape, with_ids)
        if is_shuffled:
            Random(1).shuffle(records)
        with (
            stores.opened(sqlite_gateway.settings, tenant.namespace) as store,
            monkeypatch.context() as patch,
        ):
            store.project(records.pop(0))
            patch.setattr(Transaction, "fetch", counting)
            patch.setattr(Transaction, "look_up", counting_columns)
            read.clear()
            for start in range(0, len(records), batch_size):
                store.project(*records[start : start + batch_size])
        done = tenant.query('{ steps(query: "Status = completed AND Wait > 0s") { totalCount } }')
        assert done["steps"]["totalCount"] == str(count)
        return sum(read)

    assert 0 < cost(800) < 5.5 * cost(200)
