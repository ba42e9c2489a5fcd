"""The follower against a real server whose answers are made to fail, and on stores that lack something."""

import asyncio
import json
from collections import Counter
from datetime import timedelta

import pytest
from google.protobuf.any_pb2 import Any
from temporalio.api.common.v1 import GrpcStatus
from temporalio.api.enums.v1 import ResourceExhaustedCause as Cause
from temporalio.api.errordetails.v1 import ResourceExhaustedFailure
from temporalio.service import RPCError, RPCStatusCode, _BridgeServiceClient

from runglass.core.records import EventRecord
from runglass.sources.engines.temporal import follower, queues, runs
from runglass.sources.engines.temporal.attributes import Attributes
from runglass.sources.following import back_off
from runglass.sources.following.store import FollowerStore
from testkit.commands import run
from testkit.faults import execute
from testkit.gateways import wait_until
from testkit.temporal_fixtures import FINISH, configure, follow_once, new_namespace, source_of
from testkit.temporal_server import stored

__all__ = ["configure", "new_namespace"]  # fixtures

EXHAUSTED = RPCStatusCode.RESOURCE_EXHAUSTED


@pytest.fixture(scope="module")
def shop(new_namespace):
    with new_namespace() as temporal:
        temporal.start("delayed", FINISH, start_delay=timedelta(seconds=1), attributes={"Note": "Disk full"})
        temporal.start("parent", ["child", "child"], FINISH, attributes={"Serial": 2**53 + 1})
        for number in range(5):
            temporal.start(f"run-{number}", ["charge", 1], FINISH)
        wait_until(lambda: temporal.count("CloseTime IS NOT NULL") == 8)
        yield temporal


@pytest.fixture
def intercept(monkeypatch):
    """Shows each of the SDK's calls to a function, which may raise in the server's place."""

    def intercept(look):
        call = _BridgeServiceClient._rpc_call

        async def intercepted(client, *, rpc, req, **options):
            look(rpc, req)
            return await call(client, rpc=rpc, req=req, **options)

        monkeypatch.setattr(_BridgeServiceClient, "_rpc_call", intercepted)

    monkeypatch.setattr(back_off, "LONGEST_WAIT_SECONDS", 0.01)
    return intercept


def exhausted(cause):
    detail = Any()
    detail.Pack(ResourceExhaustedFailure(cause=cause))
    return RPCError("exhausted", EXHAUSTED, GrpcStatus(details=[detail]).SerializeToString())


def found(tenant, query):
    answer = tenant.query("query ($q: String) { executions(query: $q) { nodes { workflowId } } }", q=query)
    return sorted(run["workflowId"] for run in answer["executions"]["nodes"])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("describe_workflow_execution", exhausted(Cause.RESOURCE_EXHAUSTED_CAUSE_BUSY_WORKFLOW)),
        ("describe_workflow_execution", RPCError("busy", EXHAUSTED, b"")),
        ("get_workflow_execution_history", RPCError("slow", RPCStatusCode.DEADLINE_EXCEEDED, b"")),
    ],
    ids=["busy", "no cause", "slow history"],
)
def test_a_busy_run_is_read_after_the_others(shop, sqlite_tenant, configure, intercept, call, error):
    asked = []

    def refuse_twice(rpc, request):
        if rpc == call:
            asked.append(request.execution.workflow_id)
            if asked[-1] == "run-2" and asked.count("run-2") <= 2:
                raise error

    intercept(refuse_twice)
    result = run(configure(sqlite_tenant, shop.source(sqlite_tenant.namespace)), "follow", "--once")

    assert (result.exit_code, asked[-1]) == (0, "run-2")
    assert stored(sqlite_tenant) == shop.described()


def test_a_run_that_stays_busy_is_reported_and_holds_nothing_up(shop, sqlite_tenant, configure, intercept):
    def refuse(rpc, request):
        if rpc == "describe_workflow_execution" and request.execution.workflow_id == "run-2":
            raise exhausted(Cause.RESOURCE_EXHAUSTED_CAUSE_BUSY_WORKFLOW)

    intercept(refuse)
    result = run(configure(sqlite_tenant, shop.source(sqlite_tenant.namespace)), "follow", "--once")

    ((id, unread),) = [(id, run) for id, run in stored(sqlite_tenant).items() if not run["historyComplete"]]
    source = source_of(sqlite_tenant)
    assert (result.exit_code, unread["workflowId"], source["isFailing"]) == (0, "run-2", False)
    assert id in source["lastError"]
    assert "limiting" not in source["lastError"]


def test_a_real_rate_limit_is_blamed_on_no_run(shop, sqlite_tenant, configure, intercept):
    def refuse(rpc, _):
        if rpc == "describe_workflow_execution":
            raise exhausted(Cause.RESOURCE_EXHAUSTED_CAUSE_RPS_LIMIT)

    intercept(refuse)
    result = run(configure(sqlite_tenant, shop.source(sqlite_tenant.namespace)), "follow", "--once")

    assert result.exit_code == 1
    assert "Temporal is limiting the follower's calls" in result.stderr


@pytest.mark.parametrize(
    "error",
    [
        RPCError("Error, decoded message length too large", RPCStatusCode.OUT_OF_RANGE, b""),
        RPCError("Error decompressing: size limit, of 134217728 bytes, exceeded", EXHAUSTED, b""),
        RPCError("grpc: received message larger than max (5000000 vs. 4194304)", EXHAUSTED, b""),
    ],
    ids=["plain", "compressed", "by a proxy"],
)
def test_pages_that_are_refused_for_their_size_shrink(shop, sqlite_tenant, configure, intercept, error):
    refusals = Counter()
    sizes = {"list_workflow_executions": "page_size", "get_workflow_execution_history": "maximum_page_size"}

    def refuse_large(rpc, request):
        if rpc in sizes and getattr(request, sizes[rpc]) > 4:
            refusals[rpc] += 1
            raise error

    intercept(refuse_large)
    follow_once(configure(sqlite_tenant, shop.source(sqlite_tenant.namespace)))

    assert refusals["list_workflow_executions"] == 4  # the size that fits is kept for later lists
    assert refusals["get_workflow_execution_history"]
    intercept(lambda rpc, request: rpc in sizes and setattr(request, sizes[rpc], 4))
    assert stored(sqlite_tenant) == shop.described()


def follow_without_reconciling(environment, monkeypatch):
    monkeypatch.setattr("runglass.sources.following.runner.Runner._is_sweep_due", lambda *_: False)
    follow_once(environment)


def test_closed_runs_are_filled_in_when_more_is_to_be_copied(shop, sqlite_tenant, configure, monkeypatch):
    source = shop.source(sqlite_tenant.namespace, page_size=3, overlap_seconds=0.001)
    follow_once(configure(sqlite_tenant, source | {"system_attributes": ["TemporalScheduledById"]}))
    assert found(sqlite_tenant, "BuildIds IS NOT NULL") == []

    wider = source | {"system_attributes": ["BuildIds", "RootWorkflowId"]}
    follow_without_reconciling(configure(sqlite_tenant, wider), monkeypatch)

    assert stored(sqlite_tenant) == shop.described()
    assert len(found(sqlite_tenant, "BuildIds = 'unversioned:b7'")) == 8
    assert found(sqlite_tenant, "RootWorkflowId = parent") == ["child", "parent"]


def test_a_copy_made_by_the_first_release_is_brought_up_to_date(shop, sqlite_tenant, configure, monkeypatch):
    source = shop.source(sqlite_tenant.namespace, page_size=3, overlap_seconds=0.001)
    later_fields = (
        "due_at",
        "root_workflow_id",
        "root_execution_id",
        "history_size_bytes",
        "state_transition_count",
    )
    snapshot_of, learn = runs.snapshot_of, Attributes.learn

    def without_later_fields(*arguments):
        snapshot = snapshot_of(*arguments)
        for name in later_fields:
            snapshot.fields.pop(name, None)
        return snapshot

    def learn_a_field_too(attributes, definitions):
        learn(attributes, definitions)
        attributes.types["RootWorkflowId"] = attributes.types["Region"]

    with monkeypatch.context() as then:
        then.setattr(runs, "snapshot_of", without_later_fields)
        then.setattr(Attributes, "learn", learn_a_field_too)
        then.setattr(Attributes, "declarations", {})
        then.setattr(follower, "NEVER_STORED", ())
        follow_once(configure(sqlite_tenant, source | {"system_attributes": []}))
    later_keys = json.dumps(',"mapping_version":2,"system_attributes":[],"is_filling_in":false')[1:-1]
    execute(
        sqlite_tenant.gateway.settings,
        f"UPDATE sources SET state = replace(state, '{later_keys}', '')".replace(":", r"\:"),
    )
    questions = ("Note = disk", "RootWorkflowId = parent", "HistorySizeBytes > 0 AND WorkflowId = child")
    assert [found(sqlite_tenant, query) for query in questions] == [[], [], []]

    follow_without_reconciling(configure(sqlite_tenant, source), monkeypatch)

    assert [found(sqlite_tenant, query) for query in questions] == [
        ["delayed"],
        ["child", "parent"],
        ["child"],
    ]
    assert stored(sqlite_tenant) == shop.described()


def test_closed_runs_are_read_once_each_and_while_the_store_is_busy(
    shop, sqlite_tenant, configure, intercept, monkeypatch
):
    histories, put = Counter(), FollowerStore.put

    def count(rpc, request):
        if rpc == "get_workflow_execution_history" and not request.next_page_token:
            histories[request.execution.run_id] += 1

    async def slow_put(store, records):
        async with asyncio.timeout(20):
            while any(isinstance(record, EventRecord) for record in records) and len(histories) < 8:
                await asyncio.sleep(0.01)
        await put(store, records)

    intercept(count)
    monkeypatch.setattr(queues, "AT_ONCE", 2)
    monkeypatch.setattr(FollowerStore, "put", slow_put)
    follow_once(configure(sqlite_tenant, shop.source(sqlite_tenant.namespace)))

    assert list(histories.values()) == [1] * 8
    assert stored(sqlite_tenant) == shop.described()
