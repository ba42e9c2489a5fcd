import re
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from runglass.gateway.quotas.policy import BudgetOverrides, QuotaPolicy, TenantPolicy
from testkit import docs, tools
from testkit.gateways import Tenant, event, running_gateway, settings_for, wait_until
from testkit.monitors import closed, in_state, save
from testkit.servers import free_port

RULES = docs.ROOT / "docs" / "prometheus-rules.yml"
ODD = 'a"b\\c\né'


def scraped(tenant, **parameters):
    """Returns each sample by its name, without the prefix, and its labels' values in order of their names."""
    response = tenant.request("GET", "/metrics/workflows", params=parameters)
    assert response.status_code == 200, response.text
    return {
        (
            each.name.removeprefix("runglass_"),
            *(value for _, value in sorted(each.labels.items())),
        ): each.value
        for family in text_string_to_metric_families(response.text)
        for each in family.samples
    }


def stock(tenant):
    now, step = int(time.time() * 1_000), {"node_id": "1", "node_name": "bill"}
    tenant.ingest(
        *(closed(f"done{n}", ODD, "failed" if n < 5 else "completed") for n in range(20)),
        closed("long ago", ODD, "failed", seconds_ago=400),
        event("open", at=now - 2 * 86_400_000, workflow_type="order", task_queue="shop"),
        event("open", 2, at=now - 91_000, node_status="scheduled", **step),
        event("open", 3, at=now - 1_000, node_status="started", attempt=1, **step),
    )
    save(
        tenant,
        name="slow",
        groupBy=["WorkflowType"],
        measure="p95:Duration",
        condition="> 1s",
        everySeconds=600,
    )
    in_state(tenant, "slow", "FIRING")


def test_the_series_tell_the_runs_and_the_monitors(tenant):
    stock(tenant)
    ns = tenant.namespace

    found = scraped(tenant)

    assert found.pop(("oldest_open_run_age_seconds", ns, "order")) == pytest.approx(2 * 86_400, abs=120)
    assert {key: value for key, value in found.items() if value} == {
        ("workflow_metrics_complete", ns): 1,
        ("open_runs", ns, "running", "order"): 1,
        ("recently_closed_runs", ns, "failed", ODD): 5,
        ("recently_closed_runs", ns, "completed", ODD): 15,
        **{("run_duration_seconds", ns, each, ODD): 2 for each in ("50", "95", "99")},
        **{("queue_wait_seconds", ns, each, "shop"): 90 for each in ("50", "95", "99")},
        ("monitor_value", ODD, "slow", ns): 2,
        ("monitor_firing_groups", "slow", ns): 1,
        ("monitor_up", "slow", ns): 1,
    }


def test_a_scrape_has_only_the_tokens_namespaces(sqlite_gateway):
    one, other, hidden = (sqlite_gateway.tenant(name) for name in ("scraped-a", "scraped-b", "unscraped"))
    for each in (one, other, hidden):
        each.ingest(event("w"))
    both = Tenant(sqlite_gateway, "", sqlite_gateway.token("scraped-*"))
    loader = Tenant(sqlite_gateway, "", sqlite_gateway.token("scraped-a", scopes=["ingest"]))

    assert {key[1] for key in scraped(both)} == {"scraped-a", "scraped-b"}
    assert {key[1] for key in scraped(both, namespace="scraped-b")} == {"scraped-b"}
    assert both.request("GET", "/metrics/workflows?namespace=unscraped").status_code == 403
    assert loader.request("GET", "/metrics/workflows").status_code == 403


def test_rare_types_share_one_label(sqlite_tenant):
    sqlite_tenant.ingest(*(event(f"w{n}", workflow_type=f"{min(n, 70)}" + "x" * 300) for n in range(80)))

    running = {key[3]: n for key, n in scraped(sqlite_tenant).items() if key[0] == "open_runs" and n}

    assert (len(running), sum(running.values()), running["(other)"]) == (51, 80, 21)
    assert running["70" + "x" * 198] == 10


def test_a_namespace_that_cannot_be_read_says_so_and_gives_no_smaller_numbers(tmp_path):
    policy = QuotaPolicy(default=TenantPolicy(budget=BudgetOverrides(max_rows=2)))
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'db'}", quotas=policy)) as gateway:
        tenant = gateway.tenant()
        tenant.ingest(*(event(f"w{n}") for n in range(3)))

        assert scraped(tenant) == {("workflow_metrics_complete", tenant.namespace): 0}


def test_the_docs_and_the_rules_name_the_series_that_exist(sqlite_tenant):
    served = set(re.findall(r"# TYPE (\w+)", sqlite_tenant.request("GET", "/metrics/workflows").text))

    assert (
        set(re.findall(r"runglass_\w+", (docs.ROOT / "docs" / "prometheus.md").read_text("utf-8"))) == served
    )
    assert set(re.findall(r"runglass_\w+", RULES.read_text("utf-8"))) <= served


@pytest.mark.slow
def test_prometheus_scrapes_with_the_settings_in_the_docs_and_the_example_rules_fire(sqlite_tenant, tmp_path):
    prometheus, promtool = tools.require("prometheus"), tools.require("promtool")
    stock(sqlite_tenant)
    (tmp_path / "token").write_text(sqlite_tenant.gateway.token(sqlite_tenant.namespace))
    (tmp_path / RULES.name).write_bytes(RULES.read_bytes())
    settings = docs.blocks("yaml", "docs/prometheus.md")[0].text.replace("1m", "500ms")
    settings = settings.replace("/etc/prometheus/runglass-read-token", str(tmp_path / "token"))
    settings = settings.replace("runglass:8000", sqlite_tenant.gateway.url.removeprefix("http://"))
    (tmp_path / "prometheus.yml").write_text("global: {evaluation_interval: 200ms}\n" + settings)
    text = sqlite_tenant.request("GET", "/metrics/workflows").content
    subprocess.run([promtool, "check", "metrics"], input=text, check=True)
    subprocess.run([promtool, "check", "config", tmp_path / "prometheus.yml"], check=True)
    address = f"127.0.0.1:{free_port()}"
    expected = {"WorkflowFailureRate", "WorkflowOpenTooLong", "TaskQueueBacklog", "RunglassMonitorFiring"}

    def active_alerts():
        with suppress(httpx2.TransportError, ValueError):  # it is still starting
            found = httpx2.get(f"http://{address}/api/v1/alerts", trust_env=False).json()["data"]["alerts"]
            by_name = {each["labels"]["alertname"]: each for each in found}
            return expected <= by_name.keys() and by_name

    with subprocess.Popen([prometheus, *options(tmp_path, address)], stderr=subprocess.DEVNULL) as process:
        try:
            alerts = wait_until(active_alerts)
        finally:
            process.terminate()

    assert alerts["WorkflowFailureRate"]["annotations"]["summary"] == (
        f"25% of {ODD} runs fail in {sqlite_tenant.namespace}"
    )
    assert alerts["RunglassMonitorFiring"]["state"] == "firing"


def options(folder, address):
    return [
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
    ]
