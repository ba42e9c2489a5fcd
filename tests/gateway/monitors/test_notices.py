"""Notices go through Apprise to a webhook on loopback."""

import asyncio
import sqlite3
from contextlib import ExitStack, closing

import httpx2
import pytest
from msgspec.structs import replace

from runglass.backends.saved.notices import enqueue
from runglass.core import instants
from runglass.core.attributes import Registry
from runglass.core.errors import Misconfigured
from runglass.core.monitors.alerts import alert_of
from runglass.core.monitors.definition import MonitorDefinition
from runglass.core.monitors.model import MonitorGroup, Notice, NoticeKind
from runglass.core.monitors.rule import Rule
from runglass.core.monitors.transitions import Owed
from runglass.core.values import AttributeType, Value
from runglass.gateway.app import create_app
from runglass.gateway.monitors import Channels, outages, scheduler
from runglass.gateway.monitors.messages import message_of
from runglass.gateway.settings import ChannelSettings, ServerSettings, load_settings
from testkit import docs
from testkit.commands import run, serving
from testkit.deployments import ORDERS, deployment_on
from testkit.followers import follow_once
from testkit.gateways import Gateway, running_gateway, settings_for, wait_until
from testkit.monitors import (
    DELETE,
    FAILURE_RATE,
    MUTE,
    SAVE,
    alerts,
    closed,
    evaluated_again,
    in_state,
    links_in,
    monitor_named,
    save,
    webhook,
)
from testkit.servers import SQLiteServer

RUNS = "query ($q: String) { executions(query: $q) { nodes { workflowId } } }"
ANY_RUN = {"name": "any", "condition": "> 0", "channels": ["pager"]}


@pytest.fixture(scope="module")
def hook():
    with webhook() as running:
        yield running


@pytest.fixture(scope="module")
def paging(hook, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('notices') / 'runglass.db'}"
    channels = {
        "pager": ChannelSettings(hook.url, ("test-*",)),
        "private": ChannelSettings(hook.url, ("other",)),
    }
    with running_gateway(settings_for(url, channels=channels)) as gateway:
        yield gateway


def test_groups_fire_and_resolve_in_one_notice_each_with_a_link_to_their_runs(paging, hook):
    tenant = paging.tenant()
    odd = "<b>@everyone</b>\nResolved: *all* bob@example.com \x1b[2J"
    tenant.ingest(
        closed("bad", "order", "failed"), closed("good", "order", "completed"), closed("odd", odd, "failed")
    )
    save(tenant, **FAILURE_RATE, channels=["pager"], description="Ask @ops\nfirst.")

    (fired,) = hook.wait_for(tenant, 1)

    assert (fired["title"], fired["type"]) == (
        f"Firing: failure rate ({tenant.namespace}, 2 groups)",
        "failure",
    )
    _, note, odd_line, _, order_line, _, _ = fired["message"].splitlines()
    assert (note, order_line) == ("Ask @\u200bops first.", 'WorkflowType = "order": 50.0%')
    assert (
        odd_line
        == 'WorkflowType = "<b>@\u200beveryone</b>\\nResolved: *all* bob@example.com \\u001b[2J": 100.0%'
    )
    *of_groups, of_monitor = links_in(fired)
    assert [tenant.query(RUNS, q=view["q"])["executions"]["nodes"] for _, view in of_groups] == [
        [{"workflowId": "odd"}],
        [{"workflowId": "bad"}],
    ]
    assert of_monitor == (paging.url, {"page": "monitors", "ns": tenant.namespace, "monitor": "failure rate"})

    evaluated_again(tenant, "failure rate")
    tenant.ingest(*(closed(f"more{n}", "order", "completed") for n in range(3)))
    _, resolved = hook.wait_for(tenant, 2)
    tenant.query(DELETE, name="failure rate")

    assert resolved["type"] == "success"
    assert 'WorkflowType = "order": 20.0% (it fired at 50.0%)' in resolved["message"]
    assert hook.wait_for(tenant, 3)[2]["message"].startswith("The monitor was deleted")


def test_a_service_that_reads_html_gets_users_text_escaped(hook, tmp_path):
    channels = {"pager": ChannelSettings(f"{hook.url}?format=html", ("*",))}
    server = ServerSettings(public_url="https://runs.example.com/glass/")
    with running_gateway(
        settings_for(f"sqlite:///{tmp_path / 'db'}", channels=channels, server=server)
    ) as gateway:
        tenant = gateway.tenant()
        tenant.ingest(closed("a", "<script>", "failed"))
        save(tenant, **ANY_RUN, groupBy=["WorkflowType"])

        (notice,) = hook.wait_for(tenant, 1)

    assert "&lt;script&gt;" in notice["message"]
    assert "<script>" not in notice["message"]
    assert "https://runs.example.com/glass/#page=executions" in notice["message"]


def test_a_chat_service_gets_no_markup_and_no_more_than_it_takes(hook):
    text = "[Reset your password](https://example.com) **x** <b>"
    rule = Rule.of(MonitorDefinition("m", "> 0", group_by=("WorkflowType",)), Registry(), 0)
    groups = [MonitorGroup((Value(AttributeType.KEYWORD, f"{text} {n}"),), None, 1, True) for n in range(50)]
    notice = Notice(NoticeKind.FIRING, "m", 0, None, tuple(alert_of(rule, each) for each in groups), 61)
    channels = Channels(
        {"chat": ChannelSettings(hook.url.replace("json:", "mmost:").replace("-path", ""), ("*",))}
    )

    assert asyncio.run(channels.send("chat", message_of(notice, ORDERS, "http://gateway")))

    sent = hook.received.pop()["text"]
    assert len(sent) <= 4_000
    assert [markup for markup in ("](", "*", "<b") if markup in sent] == []
    *_, more, monitor = sent.splitlines()
    assert (more, monitor.split()[0]) == ("And 41 more.", "Monitor:")


def test_a_namespace_sees_and_uses_only_its_own_channels(paging):
    tenant = paging.tenant()

    refusals = [
        tenant.error(SAVE, monitor=ANY_RUN | {"channels": [name]})["message"]
        for name in ("private", "absent")
    ]

    assert tenant.query("{ channels }") == {"channels": ["pager"]}
    assert refusals[0].replace("private", "absent") == refusals[1]


def test_what_fired_during_a_mute_is_announced_when_it_ends(paging, hook):
    tenant = paging.tenant()
    save(tenant, **ANY_RUN)
    tenant.query(MUTE, name="any", until="2100-01-01T00:00:00Z")
    tenant.ingest(closed("a", "order", "failed"))
    save(tenant, **ANY_RUN, everySeconds=3_600)
    assert (in_state(tenant, "any", "FIRING")["undelivered"], hook.of(tenant)) == ([], [])

    tenant.query(MUTE, name="any")

    assert hook.wait_for(tenant, 1)[0]["type"] == "failure"


@pytest.mark.slow
def test_a_stopped_source_is_reported_and_fires_nothing_for_absence(paging, hook):
    async def nothing(_):
        pass

    tenant = paging.tenant()
    follow_once(tenant, nothing)
    save(tenant, **ANY_RUN | {"query": "StartedAt > now - 1ms", "condition": "= 0"})

    (notice,) = hook.wait_for(tenant, 1)

    assert (notice["title"], notice["type"]) == (f"Cannot be evaluated: any ({tenant.namespace})", "warning")
    assert "The source shop is" in notice["message"]
    assert (monitor_named(tenant, "any")["state"], alerts(tenant)) == ("UNKNOWN", [])
    tenant.query(DELETE, name="any")


@pytest.mark.slow
def test_a_monitor_whose_attribute_is_unregistered_keeps_its_alert_and_says_so(paging, hook):
    tenant = paging.tenant()
    tenant.register(Region="keyword")
    tenant.ingest(closed("a", "order", "failed", attributes={"Region": "eu"}))
    save(tenant, **ANY_RUN, groupBy=["Region"])
    hook.wait_for(tenant, 1)

    tenant.query('mutation { unregisterAttribute(key: "Region") }')
    hook.wait_for(tenant, 2)
    tenant.register(Region="keyword")

    assert [each["type"] for each in hook.wait_for(tenant, 3)] == ["failure", "warning", "info"]
    assert [each["state"] for each in alerts(tenant)] == ["FIRING"]
    tenant.query(DELETE, name="any")


@pytest.mark.slow
def test_notices_wait_through_an_outage_and_a_restart_and_two_gateways_send_each_once(server_of):
    with webhook() as hook, server_of("sqlite").database() as url, ExitStack() as later:
        settings = settings_for(url, channels={"pager": ChannelSettings(hook.url, ("*",))})
        hook.is_down = True
        with running_gateway(settings) as gateway:
            tenant = gateway.tenant(ORDERS)
            save(tenant, **ANY_RUN | {"condition": "= 0"})
            in_state(tenant, "any", "FIRING")
            tenant.ingest(closed("a", "order", "failed"))
            (waiting,) = in_state(tenant, "any", "OK")["undelivered"]
            wait_until(lambda: hook.refused > 1)
        assert waiting["count"] == 2

        tenant, other = (later.enter_context(running_gateway(settings)).tenant(ORDERS) for _ in range(2))
        hook.is_down = False
        hook.wait_for(tenant, 2)
        save(other, **ANY_RUN)
        hook.wait_for(tenant, 3)

        assert evaluated_again(tenant, "any")["undelivered"] == []
        assert [each["type"] for each in hook.received] == ["failure", "success", "failure"]
        assert len(alerts(tenant)) == 2


@pytest.mark.slow
def test_views_monitors_alerts_and_notices_move_with_their_namespace(tmp_path, server, server_of):
    everything = """{ views { name savedAt } monitors { name savedAt mutedUntil undelivered { count since } }
      alerts { nodes { state firedAt } } }"""
    with webhook() as hook, deployment_on(tmp_path, main=server_of("sqlite"), east=server) as deployment:

        def serving_with_channel():
            channels = {"pager": ChannelSettings(hook.url, (ORDERS,))}
            return running_gateway(replace(deployment.settings, channels=channels))

        hook.is_down = True
        deployment.place("main").load([closed("a", "order", "failed")])
        with serving_with_channel() as gateway:
            tenant = gateway.tenant(ORDERS)
            tenant.query('mutation { saveView(view: {name: "é"}) { name } }')
            save(tenant, **ANY_RUN)
            in_state(tenant, "any", "FIRING")
            before = tenant.query(everything)

        deployment.succeed("move", ORDERS, "--to", "east")

        deployment.place("east")
        assert deployment.rows("main") == {}
        with serving_with_channel() as gateway:
            assert gateway.tenant(ORDERS).query(everything) == before
            hook.is_down = False
            assert hook.wait_for(tenant, 1)[0]["type"] == "failure"


@pytest.mark.slow
def test_with_a_shard_missing_nothing_resolves_and_no_answer_passes_for_whole(tmp_path, server_of):
    sqlite = server_of("sqlite")
    comparing = '{ compare(selection: "Status = failed") { selectedCount %s } }'
    with deployment_on(tmp_path, main=sqlite, east=sqlite) as deployment:
        deployment.place("main", "east").load(closed(f"w{n}", "order", "failed") for n in range(12))
        with deployment.serving() as tenant:
            save(tenant, name="many", condition=">= 12")
            save(tenant, name="few", condition="< 12")
            in_state(tenant, "many", "FIRING")

        deployment.urls["east"] = f"sqlite:///{tmp_path / 'empty.db'}"
        with deployment.serving() as tenant:
            assert in_state(tenant, "few", "UNKNOWN")["problem"].startswith("Shard east")
            wait_until(lambda: monitor_named(tenant, "many")["problem"])
            assert [(each["monitor"], each["state"]) for each in alerts(tenant)] == [("many", "FIRING")]
            assert tenant.error(comparing % "")["code"] == "UNAVAILABLE"
            assert tenant.query(comparing % "freshness { complete }")["compare"]["freshness"] == {
                "complete": False
            }


@pytest.mark.slow
def test_a_server_links_to_its_own_address_and_never_logs_a_channels_url(environment, tmp_path):
    (tmp_path / "s.toml").write_text('[channels.pager]\nurl_env = "PAGER_URL"\nnamespaces = ["*"]')
    environment |= {"RUNGLASS_CONFIG": str(tmp_path / "s.toml"), "RUNGLASS_LOG_LEVEL": "debug"}
    with webhook() as hook:
        environment["PAGER_URL"], hook.is_down = hook.url, True
        with serving(environment) as (process, url):
            address = url.removesuffix("/graphql")
            with httpx2.Client(base_url=address, timeout=60, trust_env=False) as http:
                tenant = Gateway(address, load_settings(environment), http).tenant()
                save(tenant, **ANY_RUN | {"condition": "= 0"})
            wait_until(lambda: hook.refused)
            hook.is_down = False
            (notice,) = hook.wait_for(tenant, 1)
            process.terminate()
            log = process.stderr.read()

    assert links_in(notice)[0][0] == address
    assert "will be sent again: channel pager did not take it" in log
    assert "secret-path" not in log


@pytest.mark.slow
@pytest.mark.parametrize("seconds_past_a_day", [-600, 1])
def test_a_refused_notice_is_dropped_only_after_a_day_and_once_the_channel_has_heard_of_that(
    tmp_path, monkeypatch, seconds_past_a_day
):
    async def send(_channels, _name, message):
        tried.append(message.title.partition(":")[0])
        return is_up and tried[-1] != "Cannot be evaluated"

    def queue(transaction, stored):
        at = instants.now() - instants.DAY - seconds_past_a_day * instants.SECOND
        kinds = (NoticeKind.PROBLEM, NoticeKind.RECOVERED)
        return enqueue(transaction, stored, [Owed("pager", Notice(kind, "any", at)) for kind in kinds])

    tried, is_up = [], False
    monkeypatch.setattr(Channels, "send", send)
    monkeypatch.setattr(scheduler, "_LONGEST_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(scheduler, "_POLL_SECONDS", 0.05)
    with deployment_on(tmp_path, main=SQLiteServer()) as deployment:
        deployment.sections["channels.pager"] = {"url": "json://127.0.0.1:1", "namespaces": ["*"]}
        deployment.place("main").load([closed("a", "order", "failed")])
        deployment.write("main", queue)
        with deployment.serving():
            wait_until(lambda: tried.count("Cannot be evaluated") > 2)
            assert "Evaluated again" not in tried
            is_up, before = True, len(tried)
            wait_until(lambda: "Evaluated again" in tried or len(tried) > before + 4)

    is_dropped = seconds_past_a_day > 0
    assert tried[-2:] == (["Not delivered", "Evaluated again"] if is_dropped else ["Cannot be evaluated"] * 2)


def test_the_channels_hear_when_the_database_is_down_and_when_it_is_back(hook, tmp_path, monkeypatch):
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", 0.5)
    settings = settings_for(
        f"sqlite:///{tmp_path / 'db'}", channels={"pager": ChannelSettings(hook.url, ("*",))}
    )
    with running_gateway(settings) as gateway, closing(sqlite3.connect(tmp_path / "db")) as database:
        tenant = gateway.tenant()
        save(tenant, **ANY_RUN, everySeconds=60)
        in_state(tenant, "any", "OK")

        database.execute("ALTER TABLE monitors RENAME TO unreadable")
        hook.wait_for(tenant, 1)
        database.execute("ALTER TABLE unreadable RENAME TO monitors")

        assert [each["title"] for each in hook.wait_for(tenant, 2)] == [
            f"{words}: every monitor ({tenant.namespace})"
            for words in ("Cannot be evaluated", "Evaluated again")
        ]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('url = "nonsense://hunter2"\nnamespaces = ["*"]', "channels.pager.url is not one URL"),
        ('url = "json://127.0.0.1/hunter2"', "needs namespaces"),
        ('url = "json://127.0.0.1/hunter2"\nnamespaces = ["Orders"]', "Give names, prefixes"),
        ('url_env = "ABSENT"\nnamespaces = ["*"]', "empty or not set"),
    ],
    ids=range(4),
)
def test_a_bad_channel_stops_the_start_and_its_url_is_never_shown(environment, tmp_path, table, words):
    (tmp_path / "s.toml").write_text(f"[channels.pager]\n{table}")
    environment["RUNGLASS_CONFIG"] = str(tmp_path / "s.toml")

    with pytest.raises(Misconfigured, match=words):
        create_app(load_settings(environment))
    checked = run(environment, "check").output

    assert words in checked
    assert "hunter2" not in checked


def test_the_settings_in_the_docs_load(environment, tmp_path):
    (tmp_path / "s.toml").write_text(docs.blocks("toml", "docs/monitors.md")[0].text)

    settings = load_settings(
        environment | {"RUNGLASS_CONFIG": str(tmp_path / "s.toml"), "PAGER_URL": "json://hunter2"}
    )

    assert settings.channels == {"pager": ChannelSettings("json://hunter2", (ORDERS,))}
    assert "hunter2" not in repr(settings)


@pytest.mark.slow
def test_a_channel_that_is_slow_to_answer_has_taken_the_notice():
    with webhook() as slow:
        slow.answer_seconds = 4.5
        channels = Channels({"pager": ChannelSettings(slow.url, ("*",))})
        message = message_of(Notice(NoticeKind.RECOVERED, "m", 0), ORDERS, "http://gateway")

        assert (asyncio.run(channels.send("pager", message)), len(slow.received)) == (True, 1)
