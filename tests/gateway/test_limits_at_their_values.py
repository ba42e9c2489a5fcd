"""Tries at their real values, and one past them, the limits that `reliability/caps.py` cannot reach."""

import base64
import io
import json
from contextlib import ExitStack, nullcontext
from random import Random

import pytest
import sqlalchemy as sa
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from temporalio.api.workflow.v1 import PendingActivityInfo

from runglass.backends.saved.alerts import write_alerts
from runglass.backends.saved.notices import enqueue
from runglass.backends.tables.saved import alerts, notices
from runglass.core.attributes import Definition, Registry
from runglass.core.budget import Budget
from runglass.core.errors import Misconfigured, ResourceExhausted
from runglass.core.monitors.alerts import alert_of
from runglass.core.monitors.definition import MonitorDefinition
from runglass.core.monitors.model import MonitorGroup, Notice, NoticeKind
from runglass.core.monitors.rule import Rule
from runglass.core.monitors.transitions import Owed
from runglass.core.records import Fields, Snapshot
from runglass.core.values import AttributeType
from runglass.gateway.cli.failures import Mistake
from runglass.gateway.cli.monitor_files import read_monitors
from runglass.gateway.quotas.admission import Quotas
from runglass.gateway.quotas.policy import QuotaPolicy
from runglass.gateway.settings import AuthSettings, load_settings
from runglass.gateway.sign_in.cookies import Cookies, CookieTooLarge, SignOutHint
from runglass.sources.engines.temporal.steps import activity_id
from runglass.sources.files import compression
from runglass.sources.files.entries import UnreadableFile
from runglass.sources.following.roots import set_roots
from testkit.deployments import deployment_on
from testkit.followers import follow_once
from testkit.gateways import SECRET, event

at_and_past = pytest.mark.parametrize("past", [0, 1])


def refused_if(past, error, words=None):
    return pytest.raises(error, match=words) if past else nullcontext()


def alert_of_no_member():
    tags = Definition("Tags", AttributeType.KEYWORD_LIST, 1, "", 0, 0, 1, False)
    rule = Rule.of(MonitorDefinition("m", "> 0", group_by=("Tags",)), Registry(1, {"Tags": tags}), 0)
    return alert_of(rule, MonitorGroup((None,), None, 1, True))


def test_the_alert_of_runs_with_no_member_finds_the_empty_lists_too():
    assert alert_of_no_member().query == "Tags IS EMPTY"


@pytest.mark.parametrize(("table", "most"), [(alerts, 10_000), (notices, 1_000)], ids=["alerts", "notices"])
def test_only_the_newest_resolved_alerts_and_waiting_notices_are_kept(tmp_path, server_of, table, most):
    def after_adding(count):
        async def work(transaction, stored):
            if table is alerts:
                await write_alerts(
                    transaction, stored, [replace(alert_of_no_member(), resolved_at=1)] * count
                )
            else:
                await enqueue(
                    transaction, stored, [Owed("pager", Notice(NoticeKind.PROBLEM, "m", 0))] * count
                )
            return [
                number for (number,) in await transaction.fetch(sa.select(table.c.number).order_by("number"))
            ]

        return deployment.write("main", work)

    with deployment_on(tmp_path, main=server_of("sqlite")) as deployment:
        deployment.place("main").load([event("a")])
        full, later = after_adding(most), after_adding(1)
        rows = deployment.write(
            "main", lambda each, _: each.fetch(sa.select(table.c.content).order_by("number"))
        )
        losses = [json.loads(content).get("follows_loss") for (content,) in rows]

    assert (len(full), later[:-1]) == (most, full[1:])
    if table is notices:
        assert losses == [False] * 999 + [True]


@at_and_past
def test_a_file_of_monitors(past):
    with refused_if(past, Mistake, "larger than"):
        assert read_monitors(io.BytesIO(b"monitors = []".ljust(4 * 2**20 + past))).monitors == []


@at_and_past
@pytest.mark.parametrize(("tenants", "most"), [(1, 128), (100, 1_024)], ids=["tenant", "server"])
def test_ingests_at_once(past, tenants, most):
    quotas = Quotas(QuotaPolicy(), Budget())
    with ExitStack() as running, refused_if(past, ResourceExhausted, f"{most:,} ingests"):
        for number in range(most + past):
            running.enter_context(quotas.admit_ingest(f"n{number % tenants}"))


@at_and_past
def test_a_tenants_bytes_in_flight(past):
    quotas = Quotas(QuotaPolicy(), Budget())
    with quotas.admit_ingest("n") as one, quotas.admit_ingest("n") as other:
        one.hold(64 * 2**20)
        with refused_if(past, ResourceExhausted, "bytes"):
            other.hold(64 * 2**20 + past)


@at_and_past
def test_the_hours_of_a_session(past, environment, tmp_path):
    (file := tmp_path / "runglass.toml").write_text(f"[auth]\nsession_hours = {720 + past}")
    with refused_if(past, Misconfigured, "session_hours"):
        assert load_settings(environment | {"RUNGLASS_CONFIG": str(file)}).auth.session_hours == 720


def test_a_cookie_is_refused_just_past_4000_bytes():
    cookies = Cookies(Request({"type": "http", "headers": []}), AuthSettings(secret=SECRET), "http://host")
    text = base64.b64encode(Random(1).randbytes(4_000)).decode()

    def set_longer_and_longer():
        for length in range(3_600, len(text)):
            cookies.set(SignOutHint(2**32, text[:length]))

    with pytest.raises(CookieTooLarge):
        set_longer_and_longer()

    cookies.add_to(response := Response())
    longest = max(len(each.partition(";")[0]) - 1 for each in response.headers.getlist("set-cookie"))
    assert 3_998 <= longest <= 4_000  # base64 leaves out some lengths


@at_and_past
def test_how_far_gzip_may_expand(past):
    with refused_if(past, UnreadableFile, "500 times"):
        compression._check_size(100_000, 500 * 100_000 + past, None)


@pytest.mark.slow
def test_the_tag_keys_that_a_follower_registers(sqlite_tenant):
    follow_once(
        sqlite_tenant,
        lambda follower: follower.store.define_to_fit({f"k{n:03}": {AttributeType.INT} for n in range(201)}),
    )

    keys = sqlite_tenant.query("{ attributeDefinitions { key } }")["attributeDefinitions"]
    assert (len(keys), keys[-1]) == (200, {"key": "k199"})


@at_and_past
def test_an_activity_id_is_shortened_past_200_bytes(past):
    kept = activity_id(PendingActivityInfo(activity_id=(id := "a" * (200 + past))))

    assert (len(kept.encode()), kept == id) == (200, not past)


@at_and_past
def test_a_root_is_looked_for_through_100_ancestors_that_are_not_stored(sqlite_tenant, past):
    depth = 100 + past
    run = Snapshot("run", "run", 1, 0, Fields(parent_workflow_id="1", parent_execution_id="1"))

    async def read_parents(runs):
        return {each: (str(int(each[0]) + 1),) * 2 if int(each[0]) < depth else None for each in runs}

    follow_once(sqlite_tenant, lambda follower: set_roots([(run, None)], follower.store, read_parents))

    assert run.fields.get("root_workflow_id") == (None if past else "100")
