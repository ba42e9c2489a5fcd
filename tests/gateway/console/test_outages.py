"""The console while a gateway restarts, a shard is away or a source lags."""

import re
from contextlib import ExitStack, contextmanager

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from runglass.backends.source_states import Phase, SourceRow
from runglass.backends.store import open_store
from runglass.core import instants
from runglass.core.access import Grant, Permission
from runglass.gateway.settings.deployment import cluster_of
from testkit import servers
from testkit.browser import running_browser, watched_page
from testkit.commands import started
from testkit.console import at, button, card, listed, load, row, run, visit
from testkit.databases import BACKENDS
from testkit.deployments import ORDERS, deployment_on
from testkit.gateways import Gateway, event, running_gateway, settings_for
from testkit.nginx import running_nginx

AWAY = "elder"  # hashes to the second of two shards


@contextmanager
def page_of(tenant, **options):
    with running_browser() as browser, watched_page(browser, tenant.gateway.url, **options) as page:
        yield page


@pytest.mark.slow
def test_behind_a_proxy_the_list_keeps_its_figures_through_a_restart_and_catches_up(tmp_path, server_of):
    port = servers.free_port()
    with (
        deployment_on(tmp_path, main=server_of("sqlite")) as deployment,
        running_nginx(tmp_path, port) as url,
        httpx2.Client(base_url=url, trust_env=False) as http,
    ):
        tenant = Gateway(url, deployment.settings, http).tenant(ORDERS)

        @contextmanager
        def serving():
            with started(deployment.environment, "serve", "--port", str(port)) as process:
                process.stderr.readline()
                yield

        deployment.load([event("before", at=at(2))])
        with page_of(tenant, expected_errors="status of 502") as page:
            with serving():
                visit(page, tenant)
                expect(button(page, "All 1")).to_be_visible()
            expect(card(page, "Executions").get_by_role("alert")).to_contain_text(
                "answered 502. This is from"
            )
            expect(button(page, "Reconnecting")).to_be_visible()
            expect(listed(page)).to_have_text(["before"])

            with serving():
                tenant.ingest(event("after", at=at(1)))
                expect(listed(page)).to_have_text(["after", "before"])
                expect(button(page, "All 2")).to_be_visible()
                expect(button(page, "Live")).to_be_visible()
                expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "outage"), [("postgresql", "freeze"), ("mariadb", "stop")])
def test_pages_name_a_shard_that_is_away_and_recover_when_it_returns(
    kind, outage, tmp_path, server_of, pytestconfig
):
    if kind not in pytestconfig.stash[BACKENDS] or not servers.is_installed(kind):
        pytest.skip(f"{kind} is left out, or cannot be started here")
    with ExitStack() as running:
        east = running.enter_context(servers.start_own(kind, durable=True))
        deployment = running.enter_context(deployment_on(tmp_path, main=server_of("sqlite"), east=east))
        deployment.place("main", "east").variables = {
            "RUNGLASS_SHARD_TIMEOUT_MS": "2500",
            "RUNGLASS_QUERY_TIMEOUT_MS": "6000",
        }
        tenant = running.enter_context(deployment.serving())
        tenant.register(Region="keyword")
        load(tenant, run(AWAY, 1), *(run(f"w{n}", 1) for n in range(19)))
        page = running.enter_context(page_of(tenant))
        others = {name: page.context.new_page() for name in ("execution", "attributes")}

        getattr(east.process, outage)()
        running.callback(east.process.bring_back)
        visit(page, tenant, "insights", ns=ORDERS)
        for name, tab in others.items():
            visit(tab, tenant, name, ns=ORDERS, workflow=AWAY)
        if outage == "freeze":
            expect(page.get_by_text("Still waiting for the server").first).to_be_visible()
        for tab in (page, others["execution"]):
            expect(tab.get_by_text(re.compile("(No answer came from|Shard) east")).first).to_be_visible()
        expect(others["execution"].get_by_text("No such run")).to_have_count(0)
        expect(others["attributes"].get_by_role("alert")).to_contain_text(["east", "east"])

        east.process.bring_back()
        expect(row(page, "All runs").nth(1)).to_have_text("20")
        expect(others["execution"].get_by_role("heading", name=AWAY)).to_be_visible()
        for tab in (page, *others.values()):
            expect(tab.locator(".notice")).to_have_count(0)


@pytest.mark.parametrize(("lost", "name"), [("b", "shard-1"), ("a", "main")])
def test_with_a_shard_away_charts_keep_all_the_rest_and_nothing_passes_for_whole(tmp_path, lost, name):
    sources = {"engine": {"kind": "temporal", "namespace": "orders", "in_server": False}}
    settings = settings_for(f"sqlite:///{tmp_path}/a.db", f"sqlite:///{tmp_path}/b.db", sources=sources)
    with running_gateway(settings) as gateway:
        tenant = gateway.tenant("orders")
        # Six types in each of 167 hours are more points than one page holds.
        members = ({"workflow_type": f"t{n % 6}", "at": at(n // 6)} for n in range(6 * 167))
        tenant.ingest(*(event(f"w{n}", parent_workflow_id=AWAY, **each) for n, each in enumerate(members)))
        for file in tmp_path.glob(f"{lost}.db*"):
            file.write_bytes(b"damaged " * 4_096)

        with page_of(tenant) as page:
            visit(page, tenant, "insights", by="WorkflowType", range="7d")
            expect(page.get_by_text(f"No answer came from {name}").first).to_be_visible()
            if name != "main":  # the first shard keeps the record of the sources
                expect(page.get_by_text("nothing follows it")).to_be_visible()
            chart = card(page, "Runs started per hour")
            chart.locator(".u-over").scroll_into_view_if_needed()
            for x in (15, chart.locator(".u-over").bounding_box()["width"] - 15):
                chart.locator(".u-over").hover(position={"x": x, "y": 20})
                expect(chart.locator(".readout div").first).to_be_visible()

            visit(page, tenant)
            expect(card(page, "Counts")).to_contain_text(f"No answer came from {name}")
            button(page, "Export CSV").click()
            expect(page.get_by_role("alert")).to_contain_text("Nothing was exported")
            listed(page).first.click()
            expect(card(page, "Family")).to_contain_text("cannot be found while a shard is away")


@pytest.mark.slow
def test_a_source_that_lags_is_named_with_the_reason_until_it_has_caught_up(sqlite_tenant):
    load(sqlite_tenant, run("order", 1))
    scope = Grant.for_operator("follower").scope(sqlite_tenant.namespace, Permission.ADMIN)

    async def report(phase=Phase.CAUGHT_UP, minutes_behind=0, is_failing=False):
        """Stores what a follower does after each poll."""

        def edit(state):
            state.phase, state.is_failing = phase, is_failing
            state.current_as_of = instants.now() - minutes_behind * 60_000_000
            state.leased_until = instants.now() + 600_000_000

        async with open_store(cluster_of(sqlite_tenant.gateway.settings)) as store:
            await SourceRow(store.cluster, scope, "engine", "temporal").change(edit)

    with start_blocking_portal() as portal, page_of(sqlite_tenant) as page:
        portal.call(report, Phase.READING_RUNS)
        visit(page, sqlite_tenant, "overview")
        expect(page.locator(".notice")).to_contain_text("engine is still being read")

        portal.call(report, Phase.CAUGHT_UP, 10)
        for name in ("overview", "insights", "steps", "execution", "executions"):
            page.goto("about:blank")
            visit(page, sqlite_tenant, name, workflow="order")
            expect(page.locator(".notice")).to_contain_text(re.compile("engine is 10m.* behind, so recent"))

        portal.call(report, Phase.CAUGHT_UP, 10, True)
        expect(page.locator(".notice")).to_contain_text("its follower is failing")
        portal.call(report)
        expect(page.locator(".notice")).to_have_count(0)
        expect(listed(page)).to_have_text(["order"])
