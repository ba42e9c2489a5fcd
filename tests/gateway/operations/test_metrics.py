import os
import re
import signal
import time
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from runglass.gateway.settings import OperationsSettings
from testkit.commands import serving
from testkit.docs import ROOT
from testkit.gateways import event, running_gateway, settings_for, wait_until

TOKEN = "the-token-of-the-metrics-scraper"
SCRAPER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('metrics') / 'runglass.db'}"
    with running_gateway(settings_for(url, operations=OperationsSettings(metrics_token=TOKEN))) as gateway:
        yield gateway


def scrape(http):
    """Returns a function that sums a metric over the series that have the given labels."""
    families = text_string_to_metric_families(http.get("/metrics", headers=SCRAPER).raise_for_status().text)
    samples = [sample for family in families for sample in family.samples]
    return lambda name, **labels: sum(
        sample.value
        for sample in samples
        if sample.name == f"runglass_{name}" and labels.items() <= sample.labels.items()
    )


def growth(gateway, action):
    before = scrape(gateway.http)
    action()
    after = scrape(gateway.http)
    return lambda name, **labels: after(name, **labels) - before(name, **labels)


def test_only_the_metrics_token_opens_the_metrics(watched, sqlite_gateway):
    admin = watched.token("*", scopes=["admin"])
    for header in (b"", f"Bearer {admin}".encode(), f"Bearer {TOKEN}x".encode(), b"Bearer \xe9"):
        response = watched.http.get("/metrics", headers={b"Authorization": header})
        assert response.status_code == 401
        assert "runglass_" not in response.text
    assert sqlite_gateway.http.get("/metrics", headers=SCRAPER).status_code == 404


def test_requests_and_ingested_lines_are_counted(watched):
    tenant = watched.tenant()

    def load():
        tenant.ingest(event("a"), event("b"))
        tenant.ingest(event("a"))
        tenant.request("POST", f"/ingest/{tenant.namespace}", content="not JSON")

    grown, route = growth(watched, load), "/ingest/{namespace}"

    assert grown("requests_total", route=route, method="POST", status="200") == 2
    assert grown("request_duration_seconds_count", route=route) == 3
    assert grown("refusals_total", route=route, code="INVALID_RECORD") == grown("refusals_total") == 1
    lines = [grown("ingest_lines_total", outcome=outcome) for outcome in ("stored", "repeated", "rejected")]
    assert lines == [2, 1, 1]


def test_graphql_errors_inside_a_200_are_refusals(watched):
    tenant = watched.tenant()

    def ask():
        tenant.graphql('{ executions(namespace: "theirs") { totalCount } }')
        tenant.graphql('{ executions(after: "nonsense") { nodes { id: executionId } } }')
        tenant.workflow_ids()

    grown = growth(watched, ask)

    assert grown("requests_total", route="/graphql", status="200") == 3
    assert grown("refusals_total", code="FORBIDDEN") == grown("refusals_total", code="INVALID_QUERY") == 1
    assert grown("refusals_total") == 2


def test_nothing_that_a_caller_writes_becomes_a_label(watched):
    def wander():
        watched.tenant("marker").ingest(event("marker"))
        watched.http.get("/marker?marker")
        watched.http.request("PROPFIND", "/graphql")

    grown = growth(watched, wander)

    assert grown("refusals_total", route="unmatched", code="NOT_FOUND") == 1
    assert grown("requests_total", method="OTHER") == 1
    assert "marker" not in watched.http.get("/metrics", headers=SCRAPER).text


def test_tier_relays_are_counted_by_tier_and_outcome(watched):
    def relay():
        for tier in ("KV", "marker"):
            watched.tenant().request("GET", f"/api/ehdb/tiers/{tier}")

    grown = growth(watched, relay)

    assert grown("tier_relays_total", tier="kv", outcome="not_configured") == grown("tier_relays_total") == 1


def test_pools_and_permits_are_shown(watched):
    watched.tenant().workflow_ids()
    now = scrape(watched.http)
    assert now("pool_size", backend="main") == 16
    assert now("pool_connections", backend="main") >= 1
    assert now("permits_held") == 0


def test_the_docs_list_every_metric(watched):
    exposed = set(re.findall(r"# TYPE (\w+)", watched.http.get("/metrics", headers=SCRAPER).text))
    documented = re.findall(r"^\| `(runglass_\w+)`", (ROOT / "docs" / "monitoring.md").read_text(), re.M)
    assert {name for name in exposed if not name.endswith("_created")} == set(documented)


def test_workers_add_up_and_a_dead_one_leaves_its_counts_but_not_its_gauges(environment, tmp_path):
    variables = {"RUNGLASS_METRICS_TOKEN": TOKEN, "RUNGLASS_POOL_SIZE": "5", "TMPDIR": str(tmp_path)}
    with serving(environment | variables, "--workers", "2") as (process, url):
        base, fresh = url.removesuffix("/graphql"), {"Connection": "close"}
        with httpx2.Client(base_url=base, headers=fresh, timeout=60, trust_env=False) as http:

            def workers():
                return {int(file.stem.split("_")[-1]) for file in Path(tmp_path).glob("*/gauge_*.db")}

            wait_until(lambda: scrape(http)("pool_size") == 10)
            for _ in range(40):
                http.get("/healthz")
            wait_until(lambda: scrape(http)("requests_total", route="/healthz") == 40)

            victim = min(workers())
            os.kill(victim, signal.SIGSTOP)
            time.sleep(1)  # so that it dies during a health check, which comes twice a second
            os.kill(victim, signal.SIGKILL)
            wait_until(lambda: victim not in workers())
            now = scrape(http)

        assert now("pool_size") in (5, 10)
        assert now("requests_total", route="/healthz") == 40
        process.terminate()
        assert process.wait(60) == 0
    assert not list(tmp_path.glob("runglass-metrics-*"))
