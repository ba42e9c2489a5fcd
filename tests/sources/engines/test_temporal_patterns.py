"""One source that follows every namespace of a real server that matches a pattern."""

import asyncio
import secrets
import time
from contextlib import ExitStack
from datetime import timedelta
from types import SimpleNamespace

import pytest
from temporalio.api.operatorservice.v1 import DeleteNamespaceRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode, _BridgeServiceClient

from runglass.core.errors import Misconfigured
from runglass.gateway.settings import OperationsSettings
from runglass.sources.engines.temporal import service
from runglass.sources.following import patterns
from runglass.sources.following.registry import configured_sources
from runglass.sources.following.runner import Runner
from testkit.commands import run
from testkit.gateways import Tenant, running_gateway, settings_for, wait_until
from testkit.temporal_fixtures import configure, new_namespace
from testkit.temporal_server import _when_ready

__all__ = ["configure", "new_namespace"]  # fixtures

METRICS_TOKEN = "a token for the metrics, long enough to be accepted"


@pytest.fixture(scope="module")
def temporal(new_namespace):
    with new_namespace() as temporal:
        yield temporal


@pytest.fixture
def company(temporal):
    """Namespaces with a prefix of their own, each with one run that is named after it."""
    prefix = f"{secrets.token_hex(3)}-"

    async def add(name):
        client = Client(temporal.client.service_client, namespace=prefix + name)
        request = RegisterNamespaceRequest(
            namespace=prefix + name, workflow_execution_retention_period=timedelta(days=1)
        )
        await client.workflow_service.register_namespace(request)
        await _when_ready(lambda: client.start_workflow("Order", id=name, task_queue="nobody"))
        while not (await client.count_workflows()).count:
            await asyncio.sleep(0.05)

    async def add_all(names):
        await asyncio.gather(*map(add, names))

    return SimpleNamespace(
        prefix=prefix,
        add=lambda *names: temporal.do(add_all, names),
        source=lambda **keys: temporal.source(f"{prefix}*", source_namespace=f"{prefix}*") | keys,
    )


@pytest.fixture
def calls(monkeypatch):
    """The time, name and namespace of each call to Temporal."""
    noted, call = [], _BridgeServiceClient._rpc_call

    async def noting(client, *, rpc, req, **options):
        noted.append((time.monotonic(), rpc, getattr(req, "namespace", None)))
        return await call(client, rpc=rpc, req=req, **options)

    monkeypatch.setattr(_BridgeServiceClient, "_rpc_call", noting)
    return noted


def copied(gateway, pattern="*"):
    names = Tenant(gateway, "", gateway.token(pattern)).query("{ namespaces { name } }")
    return {each["name"]: gateway.tenant(each["name"]).workflow_ids() for each in names["namespaces"]}


def test_each_match_is_copied_into_a_namespace_of_its_own(company, sqlite_tenant, configure, monkeypatch):
    monkeypatch.setattr(service, "_NAMESPACES_IN_A_PAGE", 2)
    company.add("eu.prod", "EU.prod", "us.prod", "eu.test")
    ours = f"t{company.prefix}"
    source = company.source(
        source_namespace=f"{company.prefix}*.prod", namespace=f"{ours}*", ui_url="http://ui"
    )

    result = run(configure(sqlite_tenant, source), "follow", "--once")

    capitals = patterns.namespace_for(f"{ours}EU")
    expected = {f"{ours}eu": ["eu.prod"], f"{ours}us": ["us.prod"], capitals: ["EU.prod"]}
    assert copied(sqlite_tenant.gateway, f"{ours}*") == expected
    assert sorted(result.output.splitlines()) == sorted(f"shop/{name}: caught up." for name in expected)
    link = sqlite_tenant.gateway.tenant(capitals).query("{ executions { nodes { url } } }")["executions"]
    assert link["nodes"][0]["url"].startswith(f"http://ui/namespaces/{company.prefix}EU.prod/workflows/")


@pytest.mark.slow
def test_a_server_picks_up_new_namespaces_and_leaves_deleted_ones(company, temporal, tmp_path):
    company.add("first", "named")
    first, named, late = (company.prefix + name for name in ("first", "named", "late"))
    sources = {"shop": company.source(discover_seconds=0.1), "own": temporal.source(named)}
    operations = OperationsSettings(metrics_token=METRICS_TOKEN)
    settings = settings_for(f"sqlite:///{tmp_path / 'runglass.db'}", sources=sources, operations=operations)
    with running_gateway(settings) as gateway:
        wait_until(lambda: copied(gateway) == {first: ["first"], named: []})
        company.add("late")
        wait_until(lambda: copied(gateway) == {first: ["first"], named: [], late: ["late"]})
        metrics = gateway.http.get("/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}"}).text
        for label in (f"shop/{first}", f"shop/{late}", "own"):
            assert f'runglass_source_followed{{source="{label}"}} 1' in metrics

        temporal.do(
            temporal.client.operator_service.delete_namespace, DeleteNamespaceRequest(namespace=first)
        )
        wait_until(
            lambda: not gateway.tenant(first).query("{ sources { isFollowed } }")["sources"][0]["isFollowed"]
        )
        assert copied(gateway) == {first: ["first"], named: [], late: ["late"]}


@pytest.mark.slow
def test_all_namespaces_and_gateways_share_one_rate_limit(company, tmp_path, calls, monkeypatch):
    names = [company.prefix + name for name in "abcd"]
    company.add(*"abcd")
    url, rate, lead = f"sqlite:///{tmp_path / 'runglass.db'}", 20, Runner._lead_or_wait
    runners, held_back = set(), [True]

    async def split(runner):
        """One gateway gets the lease of the first namespace, and the other gets the rest."""
        is_first = runner._settings.namespace == names[0]
        runners.add(runner)
        while held_back and is_first != (runner._settings.page_size == 1000):
            await asyncio.sleep(0.02)
        await lead(runner)

    monkeypatch.setattr(Runner, "_lead_or_wait", split)
    with ExitStack() as running:
        for page_size in (1000, 999):
            source = company.source(lists_per_second=rate, poll_seconds=0.05, page_size=page_size)
            gateway = running.enter_context(running_gateway(settings_for(url, sources={"shop": source})))
        wait_until(lambda: list(copied(gateway).values()) == [["a"], ["b"], ["c"], ["d"]])
        held_back.clear()
        wait_until(lambda: sum(runner.is_followed_elsewhere for runner in runners) == len(names))
        calls.clear()
        wait_until(lambda: sum(rpc == "list_workflow_executions" for _, rpc, _ in calls) >= 30)
    lists = [(at, name) for at, rpc, name in calls if rpc == "list_workflow_executions"]

    # A slow machine only lengthens the time. A few calls may have had their turns before it began.
    assert len(lists) <= rate * (lists[-1][0] - lists[0][0]) + len(names) + 2
    assert {name for _, name in lists} == set(names)


def test_once_says_why_it_has_nothing_to_follow(company, sqlite_tenant, configure, monkeypatch):
    environment = configure(sqlite_tenant, company.source(source_namespace="temporal-*"))
    result = run(environment, "follow", "--once")
    assert (result.exit_code, "No namespace matches" in result.output) == (1, True)

    async def refusing(*_, **__):
        raise RPCError("no", RPCStatusCode.PERMISSION_DENIED, b"")

    monkeypatch.setattr(_BridgeServiceClient, "_rpc_call", refusing)
    monkeypatch.setattr(patterns, "wait_after", lambda _: 0)
    result = run(environment, "follow", "--once")
    assert (result.exit_code, "list its namespaces" in result.output) == (1, True)


def test_two_namespaces_never_share_a_copy(company, sqlite_tenant, configure):
    lookalike = patterns.namespace_for(f"{company.prefix}EU").removeprefix(company.prefix)
    company.add("EU", lookalike, "us")

    result = run(configure(sqlite_tenant, company.source()), "follow", "--once")

    assert (result.exit_code, "is not followed" in result.output) == (1, True)
    assert copied(sqlite_tenant.gateway, f"{company.prefix}*") == {f"{company.prefix}us": ["us"]}


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("prod-*", "orders")], "put one"),
        ([("default", "prod-*")], "put one"),
        ([("*-*", "prod-*")], "put one"),
        ([("*-prod", "*-prod")], "put one"),
        ([("a-*", "prod-*"), ("b-*", "prod-eu-*")], "same namespace"),
        ([("a-*", "prod-*"), ("b-*", "*")], "same namespace"),
    ],
)
def test_mistaken_patterns_are_refused(pairs, message):
    tables = {
        f"s{number}": {"kind": "temporal", "source_namespace": theirs, "namespace": ours}
        for number, (theirs, ours) in enumerate(pairs)
    }
    with pytest.raises(Misconfigured, match=message):
        configured_sources(tables)
