"""Requests that arrive together share a commit, and nothing else."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from types import SimpleNamespace

import pytest
from sqlalchemy.exc import IntegrityError

from runglass.backends.connections.bulk import insert
from runglass.backends.store import open_store
from runglass.backends.tables import sources
from runglass.backends.write import group_commit
from runglass.backends.write.fold import Outcome
from runglass.backends.write.projector import project
from runglass.core import limits
from runglass.core.access import Grant, Permission
from runglass.core.attributes import Write, unpack_writes
from runglass.core.budget import Budget
from runglass.core.errors import DeadlineExceeded, TooLarge, Unavailable
from runglass.core.records import EventRecord
from runglass.gateway.settings.deployment import cluster_of
from testkit.gateways import event, migrate, settings_for
from testkit.stores import intercepting_own_store, on_connection

SCOPE = Grant.for_operator("tester").scope("orders", Permission.INGEST)
RUNS = """{ executions(orderBy: {field: WORKFLOW_ID}) { nodes { workflowId status eventCount currentNode
    attributes { key raw } steps { nodes { stepId status durationMs } } } } }"""


def record(workflow_id, type="started", **members):
    return EventRecord(workflow_id, workflow_id, 1, type, **members)


def with_store(url, work):
    async def run():
        async with open_store(cluster_of(settings_for(url))) as store:
            await store.project(SCOPE, [record("first")])
            return await work(store)

    migrate(settings_for(url))
    return asyncio.run(run())


def stored_ids(url):
    rows = on_connection(url, lambda each: each.exec_driver_sql("SELECT id FROM executions").all())
    return {id if isinstance(id, str) else id.decode() for (id,) in rows} - {"first"}


def test_batches_that_arrive_together_share_one_commit_and_keep_their_own_outcomes(empty_database_url):
    batches = [[record("a"), record("b")], [record("a")], [record("b", "other"), record("c")]]
    statements = []

    async def work(store):
        with intercepting_own_store(lambda statement, _: statements.append(statement)):
            return await asyncio.gather(*(store.project(SCOPE, batch) for batch in batches))

    assert with_store(empty_database_url, work) == [
        [Outcome.STORED, Outcome.STORED],
        [Outcome.REPEATED],
        [Outcome.CONFLICTING, Outcome.STORED],
    ]
    assert statements.count("COMMIT") == 1
    assert statements[-1] == "COMMIT"


def test_busy_producers_do_not_split_into_groups_that_take_turns(tmp_path):
    commits = []

    async def produce(store, name, rounds):
        for number in range(rounds):
            await store.project(SCOPE, [record(f"{name}{number}")])

    async def work(store):
        def note(statement, _):
            if statement == "COMMIT":
                commits.append(statement)
                time.sleep(0.02)  # a writer waits for others no longer than its last commit took
                if len(commits) == 1:
                    late.append(asyncio.create_task(produce(store, "late", 3)))

        late = []
        with intercepting_own_store(note):
            await produce(store, "early", 4)
            await late[0]

    with_store(f"sqlite:///{tmp_path / 'store.db'}", work)
    assert len(commits) == 4


def test_a_lone_writer_waits_for_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(group_commit._Queue, "gather", lambda *_: pytest.fail("It waited."))

    async def work(store):
        return [await store.project(SCOPE, [record(name)]) for name in "abc"]

    assert with_store(f"sqlite:///{tmp_path / 'store.db'}", work) == [[Outcome.STORED]] * 3


@pytest.mark.parametrize(("tenants", "count"), [(["orders"], 0), (["billing", "orders"], 2)])
def test_a_backlog_pauses_between_commits_only_beside_another_tenant(tmp_path, monkeypatch, tenants, count):
    batches = [[record(f"{name}{number}") for number in range(100)] for name in "abcd"]
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)

    async def work(store):
        for tenant in tenants:
            store.cluster.activity.note(tenant)
        await asyncio.gather(*(store.project(SCOPE, batch) for batch in batches))

    monkeypatch.setattr(group_commit, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": pause}))
    with_store(f"sqlite:///{tmp_path / 'store.db'}", work)
    assert len(pauses) == count  # none once the rest fits in one commit


def activate_two_tenants(store):
    for tenant in ("billing", "orders"):
        store.cluster.activity.note(tenant)


def test_a_batch_that_was_queued_before_another_tenant_came_is_paced_too(empty_database_url, monkeypatch):
    first = [record(f"a{number}") for number in range(2_000)]
    history = [EventRecord("long", "long", sequence, "noted") for sequence in range(30)]
    second = [*(record(f"b{number}") for number in range(90)), *history, *first[:150]]
    commits = []

    async def work(store):
        async def counting(transaction, stored, records, **options):
            commits.append(len(records))
            activate_two_tenants(store)
            return await project(transaction, stored, records, **options)

        monkeypatch.setattr(group_commit, "project", counting)
        return await asyncio.gather(store.project(SCOPE, first), store.project(SCOPE, second))

    _, outcomes = with_store(empty_database_url, work)
    assert commits == [2_000, 120, 100, 50]
    assert outcomes == [Outcome.STORED] * 120 + [Outcome.REPEATED] * 150


@pytest.mark.parametrize("shards", [1, 2])
def test_a_paced_batch_that_fails_tells_what_was_stored(tmp_path, monkeypatch, shards):
    urls = [f"sqlite:///{tmp_path / f'{number}.db'}" for number in range(shards)]
    records = [record(str(number)) for number in range(450)]

    async def failing_at_the_end(transaction, stored, some, **options):
        if records[-1] in some:
            raise Unavailable("The database is down.")
        return await project(transaction, stored, some, **options)

    async def run():
        async with open_store(cluster_of(settings_for(*urls))) as store:
            activate_two_tenants(store)
            await store.project(SCOPE, records)

    migrate(settings_for(*urls))
    monkeypatch.setattr(group_commit, "project", failing_at_the_end)
    with pytest.raises(group_commit.PartlyStored) as failure:
        asyncio.run(run())
    assert 350 <= len(failure.value.outcomes) < 450
    assert set(map(str, failure.value.outcomes)) == set().union(*map(stored_ids, urls))


@pytest.mark.slow
def test_a_run_too_large_for_the_server_does_not_touch_the_others(server, empty_database_url):
    if server.kind not in ("mariadb", "mysql"):
        pytest.skip("Only these limit the size of a statement.")
    [(most,)] = server.query("SELECT @@max_allowed_packet")

    def of_size(name, size):
        writes = [Write(f"key{n}", "é'\\{}" + "x" * 1_990, False, 1) for n in range(size // 2_000)]
        return EventRecord(name, name, 1, "started", attributes=writes)

    async def work(store):
        batches = [record("a"), of_size("huge", most), of_size("large", 9_000_000)]
        return await asyncio.gather(
            *(store.project(SCOPE, [each]) for each in batches), return_exceptions=True
        )

    first, huge, large = with_store(empty_database_url, work)
    assert (first, large) == ([Outcome.STORED], [Outcome.STORED])
    assert isinstance(huge, TooLarge) or huge == [Outcome.RUN_HAS_TOO_MANY_KEYS]
    select = "SELECT packed_attributes FROM executions WHERE id = 'large'"
    stored = on_connection(empty_database_url, lambda each: each.exec_driver_sql(select).scalar())
    assert set(unpack_writes(stored.decode())) == set(of_size("large", 9_000_000).attributes)


@pytest.mark.parametrize("others", [0, 500])  # PostgreSQL is sent many rows in another way
def test_an_insert_that_fails_in_the_background_fails_the_transaction(empty_database_url, others):
    async def clash(transaction, stored):
        row = {"namespace_id": stored.id, "name": "shop", "state": "page 7"}
        async with transaction.overlapping():
            for name in ("kept", "shop", "shop", "later"):
                names = [name, *(f"{name}-{number}" for number in range(others))]
                await insert(transaction, sources, [row | {"name": each} for each in names])

    async def work(store):
        (shard,) = store.cluster.shards("orders")
        with pytest.raises(IntegrityError):
            await store.cluster.write(shard, clash)
        assert await store.project(SCOPE, [record("next")]) == [Outcome.STORED]
        return await store.cluster.write(shard, lambda transaction, _: transaction.fetch(sources.select()))

    assert with_store(empty_database_url, work) == []


def test_a_batch_that_waits_past_the_write_timeout_is_refused(tmp_path, monkeypatch):
    async def work(store):
        store.cluster.backends["main"].own_budget = Budget(max_time_ms=50)
        monkeypatch.setattr(store.cluster, "write", lambda *_, **__: asyncio.sleep(30))
        with pytest.raises(DeadlineExceeded):
            await store.project(SCOPE, [record("late")])

    with_store(f"sqlite:///{tmp_path / 'store.db'}", work)


def test_a_batch_that_fails_or_is_abandoned_does_not_touch_the_others(empty_database_url):
    async def work(store):
        unstorable = record("broken", fields={"run_number": object()})
        batches = [record("a"), unstorable, record("leaves"), record("b")]
        tasks = [asyncio.create_task(store.project(SCOPE, [each])) for each in batches]
        with intercepting_own_store(lambda *_: tasks[2].cancel() and None):
            return await asyncio.gather(*tasks, return_exceptions=True)

    first, broken, left, last = with_store(empty_database_url, work)
    assert first == last == [Outcome.STORED]
    assert isinstance(broken, TypeError)
    assert isinstance(left, asyncio.CancelledError)
    assert stored_ids(empty_database_url) - {"leaves"} == {"a", "b"}


def test_many_producers_leave_what_one_request_does(gateway):
    chance, start = Random(16), 1_800_000_000_000
    records = [
        event(
            f"run-{run}",
            sequence,
            at=start + sequence,
            node_id=str(sequence // 2),
            node_name=chance.choice(["Charge", "ship"]),
            node_status=["started", "completed"][sequence % 2],
            status=chance.choice([None, "running", "failed"]),
            attributes={chance.choice("ABC"): chance.randrange(3)},
        )
        for run in range(5)
        for sequence in range(12)
    ]
    together, apart = gateway.tenant(), gateway.tenant()
    together.ingest(*records)
    with ThreadPoolExecutor(20) as producers:
        reports = list(producers.map(apart.ingest, chance.sample(records, len(records))))
    assert [report["stored"] for report in reports] == [1] * len(records)
    assert apart.query(RUNS) == together.query(RUNS)


@pytest.mark.parametrize("padding", [{}, {"Padding": "p" * 2_000, "More": "m" * 2_000}])
def test_a_run_at_its_cap_of_keys_takes_no_new_one(sqlite_tenant, monkeypatch, padding):
    monkeypatch.setattr(limits, "MAX_KEYS_PER_RUN", 3 + len(padding))
    sqlite_tenant.ingest(event("run", 1, attributes={"A": 1, "B": 1} | padding))
    sqlite_tenant.ingest(event("run", 2, attributes={"C": 1}), event("run", 3, attributes={"A": 2}))
    report = refused(sqlite_tenant, event("run", 4, attributes={"D": 1}), event("other", attributes={"D": 1}))
    assert "its execution more than" in report["problems"][0]["message"]
    held = sqlite_tenant.query('{ execution(id: "run") { eventCount a: attribute(key: "A") { raw } } }')
    assert held["execution"] == {"eventCount": "3", "a": {"raw": "2"}}


def test_a_namespace_at_its_cap_of_keys_takes_no_new_one(sqlite_gateway, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEYS_PER_SHARD", 3)
    tenant = sqlite_gateway.tenant()
    tenant.ingest(event("a", attributes={"A": 1, "B": 1}))
    conflicting = event("a", attributes={"Other": 1})  # it is not stored, so it takes no room
    records = [conflicting, event("b", attributes={"C": 1}), event("c", attributes={"C": 2})]
    assert tenant.request("POST", f"/ingest/{tenant.namespace}", json=records).json()["stored"] == 2
    report = refused(tenant, event("d", attributes={"A": 1, "D": 1}), event("e", attributes={"A": 1}))
    assert "the namespace more than" in report["problems"][0]["message"]
    assert sorted(tenant.workflow_ids()) == ["a", "b", "c", "e"]
    sqlite_gateway.tenant().ingest(event("d", attributes={"D": 1}))


def refused(tenant, too_much, good):
    response = tenant.request("POST", f"/ingest/{tenant.namespace}", json=[too_much, good])
    report = response.json()
    assert (response.status_code, report["stored"], report["rejected"]) == (422, 1, 1)
    assert [problem["code"] for problem in report["problems"]] == ["RESOURCE_EXHAUSTED"]
    return report
