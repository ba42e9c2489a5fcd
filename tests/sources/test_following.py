"""The runner and the follower's store, driven by an engine that does as each test says."""

import asyncio
import sqlite3
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from runglass.backends.store import open_store
from runglass.core import limits
from runglass.core.errors import Misconfigured, Unavailable
from runglass.core.model import Status
from runglass.core.records import EventRecord, Snapshot
from runglass.gateway.settings import ServerSettings
from runglass.gateway.settings.deployment import cluster_of
from runglass.sources.following import (
    Phase,
    Progress,
    SourceFailure,
    attribute_write,
)
from runglass.sources.following.registry import configured_sources
from runglass.sources.following.runner import Runner, following, reports_of
from testkit import docs
from testkit.commands import run
from testkit.followers import follow_once, source_with, with_store
from testkit.gateways import event, migrate, running_gateway, settings_for, wait_until

SECRET = "hunter2-planted"
TEMPORAL = {"kind": "temporal", "namespace": "orders"}


def source_of(tenant):
    fields = "name kind phase currentAsOf lagMs isFollowed isFailing lastError"
    answer = tenant.query(f"{{ sources {{ {fields} }} executions {{ freshness {{ sources {{ name }} }} }} }}")
    assert answer["executions"]["freshness"]["sources"] == [{"name": "shop"}]
    return answer["sources"][0]


def test_a_failed_step_is_taken_again_from_the_saved_checkpoint(tenant):
    steps = []

    async def step(follower):
        steps.append(follower.checkpoint.taken)
        if len(steps) == 2:
            raise SourceFailure("The engine is down.")
        return Progress(Phase.READING_RUNS if follower.checkpoint.taken < 3 else Phase.CAUGHT_UP)

    follow_once(tenant, step)
    follow_once(tenant, step)

    assert steps == [1, 2, 2, 3, 4]
    source = source_of(tenant)
    assert (source["phase"], source["isFailing"], source["lastError"]) == (
        "CAUGHT_UP",
        False,
        "The engine is down.",
    )
    assert not source["isFollowed"]
    wait_until(lambda: int(source_of(tenant)["lagMs"]) > int(source["lagMs"]))


def test_one_process_follows_at_a_time_and_another_takes_over(tenant):
    steps = []

    async def compete(store):
        def start(name):
            async def step(follower):
                steps.append((name, follower.checkpoint.taken))

            return asyncio.create_task(Runner(store, source_with(tenant, step)).run())

        runners = {name: start(name) for name in "ab"}
        for _ in range(2):
            so_far = len(steps)
            while len(steps) < so_far + 5:
                await asyncio.sleep(0.01)
            assert len({name for name, _ in steps[so_far:]}) == 1
            runner = runners.pop(steps[-1][0])
            runner.cancel()
            await asyncio.wait([runner])

    with_store(tenant, compete)

    assert [taken for _, taken in steps] == sorted(taken for _, taken in steps)


def test_a_renamed_source_waits_for_the_old_one_and_then_starts_afresh(sqlite_tenant):
    async def rename(store):
        async def step(follower):
            steps.append(follower.checkpoint.taken)
            if len(steps) == 1:
                with pytest.raises(Unavailable, match="Another source"):
                    await renamed.announce()

        source = source_with(sqlite_tenant, step)
        renamed = Runner(store, replace(source, name="market"))
        await Runner(store, source).run(once=True)
        await renamed.run(once=True)

    steps = []
    with_store(sqlite_tenant, rename)

    assert steps == [1, 1]
    assert sqlite_tenant.query("{ sources { name } }")["sources"] == [{"name": "market"}]


@pytest.mark.parametrize(("is_replaced", "stored"), [(True, "fresh"), (False, "stale")])
def test_a_follower_that_stalls_past_its_lease_carries_on_unless_replaced(sqlite_tenant, is_replaced, stored):
    ids = iter(["stale", "fresh"])

    async def step(follower):
        if (id := next(ids)) == "stale":
            time.sleep(1.1)  # holds up the renewal too, as in a suspended process
            if is_replaced:
                with ThreadPoolExecutor() as other:
                    other.submit(follow_once, sqlite_tenant, lambda _: asyncio.sleep(0)).result()
        await follower.store.put([EventRecord(id, id, 1, "started")])
        await asyncio.Event().wait()

    source = source_with(sqlite_tenant, step, lease_seconds=1)

    async def follow(store):
        runner = asyncio.create_task(Runner(store, source).run())
        ids_stored = await asyncio.to_thread(wait_until, sqlite_tenant.workflow_ids)
        runner.cancel()
        await asyncio.wait([runner])
        return ids_stored

    assert with_store(sqlite_tenant, follow) == [stored]


def test_an_unexpected_error_is_shown_and_logged_without_its_text(sqlite_tenant, caplog):
    async def step(_):
        raise KeyError(SECRET)

    with pytest.raises(SourceFailure, match="failed with KeyError"):
        follow_once(sqlite_tenant, step)

    source = source_of(sqlite_tenant)
    assert (source["isFailing"], source["currentAsOf"]) == (True, None)
    assert source["lastError"] == "The follower failed with KeyError."
    assert "KeyError" in caplog.text
    assert SECRET not in caplog.text


def test_text_that_no_database_could_hold_loses_no_run(tenant):
    ids = ["é" * 600 + "a", "é" * 600 + "b", "nul\0", "nul\ud800"]
    values = {"long": "x" * 3_000, "nul": "a\0b", "list": ["\0"], "many": ["x" * 99] * 999, "k" * 300: 1}

    async def step(follower):
        writes = tuple(attribute_write(key, value, 1) for key, value in values.items())
        for id in ids:
            fields = {"workflow_type": id, "parent_workflow_id": id, "task_queue": None}
            await follower.store.put(
                [EventRecord(id, id, 1, id, node_status=id), Snapshot(id, id, 1, 0, fields, writes)]
            )
        assert all(await follower.store.get_runs((id, id) for id in ids))

    follow_once(tenant, step)

    nodes = tenant.query("{ executions { nodes { workflowId attributes { raw } } } }")["executions"]["nodes"]
    assert len({node["workflowId"] for node in nodes}) == 4
    for node in nodes:
        assert len(node["attributes"]) == 5
        assert max(len(each["raw"].encode()) for each in node["attributes"]) == limits.MAX_VALUE_BYTES


def test_only_followed_runs_are_closed_as_vanished_and_they_can_come_back(tenant):
    tenant.ingest(event("ingested"))
    count = 501  # more than a page
    snapshots = [
        Snapshot("run", str(n), 3, 0, {"status": Status.WAITING, "started_at": n // 7}) for n in range(count)
    ]

    async def lose_all(follower):
        await follower.store.put(snapshots)
        async for page in follower.store.open_runs():
            await follower.store.close_vanished(page)

    follow_once(tenant, lose_all)
    assert tenant.workflow_ids({"isTerminal": False}) == ["ingested"]
    follow_once(tenant, lambda follower: follower.store.put(snapshots[:1]))

    vanished = tenant.query('{ executions(query: "RunglassVanished = true") { totalCount } }')
    assert int(vanished["executions"]["totalCount"]) == count - 1


def test_a_source_that_has_never_run_says_so_to_its_own_tenant_only(tmp_path):
    sources = {"shop": TEMPORAL | {"in_server": False}}
    with running_gateway(settings_for(f"sqlite:///{tmp_path}/runglass.db", sources=sources)) as gateway:
        tenant, stranger = gateway.tenant("orders"), gateway.tenant()
        source = source_of(tenant)
        (report,) = with_store(tenant, lambda store: reports_of(store, configured_sources(sources)))

        assert (source["phase"], source["currentAsOf"], source["isFollowed"]) == ("NOT_STARTED", None, False)
        assert report.lag_ms >= int(source["lagMs"])
        assert stranger.query("{ sources { name } }") == {"sources": []}
        assert stranger.error('{ sources(namespace: "orders") { name } }')["code"] == "FORBIDDEN"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "cadence"}, "Unknown source kind"),
        ({"kind": "ingest"}, "Unknown source kind"),
        ({"adress": SECRET}, "unknown field `adress`"),
        ({"namespace": "Orders"}, "not a namespace name"),
        ({"address": f"https://me:{SECRET}@host"}, "host:port"),
        ({"api_key": [SECRET]}, "api_key"),
        ({"api_key": SECRET, "api_key_env": "KEY"}, "Keep one"),
        ({"api_key_env": SECRET}, "empty or not set"),
        ({"api_key_file": SECRET}, "Cannot read"),
        ({"tls_cert": SECRET}, "together"),
        ({"tls_ca": SECRET}, "tls_ca_file"),
    ],
)
def test_a_mistake_in_a_source_is_named_without_its_value(keys, message):
    with pytest.raises(Misconfigured, match=message) as refusal:
        configured_sources({"shop": TEMPORAL | keys})

    assert SECRET not in refusal.value.message


def test_an_unknown_kind_lists_the_engines_that_exist():
    expected = 'Unknown source kind "dbso". Expected one of: airflow, dagster, dbos, .*, temporal.'
    with pytest.raises(Misconfigured, match=expected):
        configured_sources({"shop": TEMPORAL | {"kind": "dbso"}})


def test_two_sources_may_not_share_a_namespace():
    with pytest.raises(Misconfigured, match="same namespace"):
        configured_sources({"east": TEMPORAL, "west": TEMPORAL})


def test_a_secret_comes_from_a_variable_or_a_file_that_may_change(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    (file := tmp_path / "key").write_text("old\n")
    (from_variable,) = configured_sources({"shop": TEMPORAL | {"api_key_env": "SHOP_KEY"}})
    (from_file,) = configured_sources({"shop": TEMPORAL | {"api_key_file": str(file)}})
    file.write_text("new\n")

    assert (from_variable.settings.api_key, from_file.fresh_settings().api_key) == (SECRET, "new")
    assert SECRET not in repr(from_variable)


@pytest.mark.parametrize("command", ["follow", "serve"])
def test_a_mistake_in_a_source_stops_start_up(command, environment, tmp_path):
    (tmp_path / "runglass.toml").write_text('[sources.shop]\nkind = "temporal"')

    result = run(environment | {"RUNGLASS_CONFIG": str(tmp_path / "runglass.toml")}, command)

    assert result.exit_code == 1
    assert "sources.shop is not valid" in result.stderr


def test_the_documented_temporal_sources_are_valid(monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", SECRET)
    examples = [
        block.text
        for block in docs.blocks("toml", "docs/following/temporal.md")
        if '"temporal"' in block.text
    ]

    assert [len(configured_sources(tomllib.loads(text)["sources"])) for text in examples] == [1, 1, 1]


def test_a_store_that_is_too_busy_to_note_a_source_does_not_stop_start_up(tmp_path):
    file = tmp_path / "runglass.db"
    settings = settings_for(f"sqlite:///{file}", server=ServerSettings(write_timeout_ms=200))
    sources = configured_sources({"shop": TEMPORAL | {"in_server": False}})
    migrate(settings)

    async def start():
        async with open_store(cluster_of(settings)) as store:
            with closing(sqlite3.connect(file)) as writer:
                writer.execute("BEGIN IMMEDIATE")
                async with following(store, sources):
                    return await reports_of(store, sources)

    assert asyncio.run(start()) == []


def test_a_source_that_left_the_settings_can_be_forgotten_once_nothing_follows_it(sqlite_tenant, environment):
    environment |= {"RUNGLASS_DATABASE_URL": next(iter(sqlite_tenant.gateway.settings.backends.values())).url}
    forget = ("follow", "--forget", sqlite_tenant.namespace)
    refusals = []

    async def step(follower):
        await follower.store.put([EventRecord("kept", "kept", 1, "started", None)])
        refusals.append((await asyncio.to_thread(run, environment, *forget)).stderr)

    follow_once(sqlite_tenant, step)
    assert "still following" in refusals[0]
    assert " ".join(forget) in run(environment, "check").stdout

    assert run(environment, *forget).stdout == "Forgot shop. Its runs stay.\n"
    assert sqlite_tenant.query("{ sources { name } }") == {"sources": []}
    assert sqlite_tenant.workflow_ids({}) == ["kept"]
