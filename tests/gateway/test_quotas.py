"""How many requests a tenant may have running, and what one tenant's load leaves for another."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import msgspec
import pytest
import sqlalchemy as sa

from runglass.backends.connections.request_budget import RequestBudget
from runglass.core.access import Grant
from runglass.core.budget import Budget
from runglass.core.errors import Misconfigured
from runglass.gateway.quotas.admission import NotAdmitted, Quotas, holders_of
from runglass.gateway.quotas.policy import QuotaPolicy, read_quota_file
from runglass.gateway.settings import BackendSettings, ServerSettings
from testkit.fixtures import RUNGLASS
from testkit.gateways import event, running_gateway, settings_for, wait_until
from testkit.slow_queries import SLOW_QUERIES, unfinished_request
from testkit.stores import intercepting

POLICY = {
    "max_concurrent": 4,
    "default": {"max_concurrent": 1, "budget": {"max_groups": 7}},
    "tenants": [
        {"tenant": "shop", "namespaces": ["orders", "billing"], "policy": {"budget": {"max_rows": 9}}},
        {"tenant": "large", "namespaces": ["large"], "policy": {"max_concurrent": 100}},
    ],
}
QUICK = "{ executions { totalCount } }"


class Stall:
    """Holds each slow statement inside a function of SQLite's, where no cancellation can reach it."""

    def __init__(self):
        self.entered = []
        self.release = threading.Event()

    def install(self, connection, *_):
        def stall():
            self.entered.append(True)
            return self.release.wait(60)

        if hasattr(connection, "create_function"):
            connection.create_function("stall", 0, stall)

    @contextmanager
    def requests(self, *tenants, running=None):
        """Their clients hang up when the block ends."""
        wanted = len(self.entered) + (running or len(tenants))
        with ExitStack() as clients:
            for tenant in tenants:
                clients.enter_context(unfinished_request(tenant, "/graphql", {"query": SLOW_QUERIES["root"]}))
            wait_until(lambda: len(self.entered) >= wanted)
            yield


@pytest.fixture
def stall():
    stall = Stall()
    sa.event.listen(sa.Pool, "connect", stall.install)
    with intercepting(
        lambda _, given: "SELECT 1 WHERE NOT stall()" if "make this slow" in repr(given) else None
    ):
        yield stall
    sa.event.remove(sa.Pool, "connect", stall.install)


@contextmanager
def serving(folder, stall, pool_size=16, **sections):
    url = f"sqlite:///{folder / 'runglass.db'}"
    backends = {"main": BackendSettings(url=url, pool_size=pool_size)}
    with running_gateway(
        msgspec.structs.replace(settings_for(url, **sections), backends=backends)
    ) as gateway:
        try:
            yield gateway
        finally:
            stall.release.set()


@pytest.fixture
def limited(tmp_path, stall):
    path = tmp_path / "quotas.json"
    path.write_text(json.dumps(POLICY), encoding="utf-8-sig")
    with serving(tmp_path, stall, server=ServerSettings(quota_file=str(path))) as gateway:
        yield gateway


def ask(tenant, document=QUICK):
    return tenant.request("POST", "/graphql", json={"query": document})


def limits_of(response):
    limits = response.json()["extensions"]["cost"]["limits"]
    return limits["max_rows"], limits["max_groups"]


def test_one_request_too_many_is_refused_at_once_with_nothing_spent(limited, stall):
    tenant = limited.tenant()

    with stall.requests(tenant):
        refusal = ask(tenant)

        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
        assert refusal.json()["errors"][0]["extensions"]["code"] == "RESOURCE_EXHAUSTED"
        cost = refusal.json()["extensions"]["cost"]
        assert (cost["bound_hit"], cost["rows_scanned"]) == ("max_concurrent", "0")
        assert ask(limited.tenant()).status_code == 200
        tenant.ingest(event("writes need no permit"))


def test_a_tenants_namespaces_share_its_permits_and_its_ceilings(limited, stall):
    assert limits_of(ask(limited.tenant("billing"))) == ("9", "7")

    with stall.requests(limited.tenant("orders")):
        assert ask(limited.tenant("billing")).status_code == 429
        assert ask(limited.tenant("shop")).status_code == 200


def test_authorisation_comes_before_the_quota(limited, stall):
    document = '{ executions(namespace: "orders") { totalCount } }'
    outsider = limited.tenant()

    with stall.requests(limited.tenant("orders")):
        assert outsider.error(document)["code"] == "FORBIDDEN"
        assert ask(replace(outsider, token="wrong"), document).status_code == 401


def test_requests_that_name_no_namespace_cannot_take_all_of_the_servers_permits():
    quotas = Quotas(msgspec.convert(POLICY, QuotaPolicy), Budget())

    holders = holders_of(Grant("tester", frozenset({"a", "b"}), frozenset()))
    with quotas.admit(holders) as request_budget:
        with pytest.raises(NotAdmitted, match="This tenant"):
            quotas.admit(holders)
        with quotas.admit(holders_of(Grant("tester", frozenset({"c"}), frozenset()))):
            pass
        assert (
            request_budget.tenant != RequestBudget(Budget()).tenant
        )  # whose connections the server's own work uses


def test_the_server_has_a_limit_of_its_own(limited, stall):
    with stall.requests(*[limited.tenant("large")] * 4):
        refusal = ask(limited.tenant())

        assert refusal.status_code == 429
        assert refusal.json()["errors"][0]["message"].startswith("The server")


def test_a_request_takes_one_permit_under_the_lowest_ceilings_however_much_it_asks(limited):
    tenant = replace(limited.tenant("orders"), token=limited.token("orders", "billing", "large"))
    document = """{
        one: executions(namespace: "large") { totalCount }
        two: executions(namespaces: ["orders", "billing"]) { totalCount }
    }"""

    for _ in range(2):
        answer = ask(tenant, document)
        assert ("errors" in answer.json(), limits_of(answer)) == (False, ("9", "7"))


def test_a_permit_is_held_after_a_hang_up_until_the_database_has_stopped(limited, stall):
    tenant = limited.tenant()
    with stall.requests(tenant):
        pass

    for _ in range(10):  # each gives the server the time to notice the hang-up
        assert ask(limited.tenant()).status_code == 200
        assert ask(tenant).status_code == 429
    stall.release.set()

    wait_until(lambda: ask(tenant).status_code == 200)


def test_one_tenants_slow_queries_leave_connections_for_another(tmp_path, stall):
    with serving(tmp_path, stall, pool_size=4) as gateway, stall.requests(*[gateway.tenant()] * 8, running=2):
        assert gateway.tenant().query(QUICK) == {"executions": {"totalCount": "0"}}
        assert len(stall.entered) == 2


def test_the_defaults_admit_a_busy_dashboard(tmp_path, stall):
    with serving(tmp_path, stall, pool_size=2) as gateway, ThreadPoolExecutor(40) as threads:
        tenant = gateway.tenant()
        with stall.requests(tenant):
            answers = [threads.submit(ask, tenant) for _ in range(40)]
            # With the tenant's connection busy, only a refusal could come back.
            assert not wait(answers, timeout=0.5).done
            stall.release.set()

        assert {answer.result().status_code for answer in answers} == {200}


def test_the_settings_take_the_same_policy_as_the_file(tmp_path, stall):
    with serving(tmp_path, stall, quotas=msgspec.convert(POLICY, QuotaPolicy)) as gateway:
        assert limits_of(ask(gateway.tenant("orders"))) == ("9", "7")


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (b"", "not valid"),
        (b'{"tenants": [{"tenant": "\xff"}]}', "not valid"),
        ({"max_concurrent": 0}, "max_concurrent"),
        ({"default": {"max_concurent": 1}}, "unknown field"),
        ({"default": {"budget": {"max_rows": -1}}}, "max_rows"),
        ({"default": {"budget": {"max_time_ms": 86_400_001}}}, "one day"),
        ({"tenants": [{"tenant": "a", "namespaces": []}]}, "namespaces"),
        ({"tenants": [{"tenant": "a", "namespaces": ["*"]}]}, "namespace"),
        ({"tenants": [{"tenant": name, "namespaces": ["x"]} for name in "ab"]}, "more than once"),
        ({"tenants": [{"tenant": "a", "namespaces": [name]} for name in "xy"]}, "more than once"),
    ],
)
def test_an_invalid_policy_is_explained(tmp_path, policy, words):
    path = tmp_path / "quotas.json"
    path.write_bytes(policy if isinstance(policy, bytes) else json.dumps(policy).encode())

    with pytest.raises(Misconfigured, match=words):
        read_quota_file(str(path))


def test_a_policy_that_cannot_be_read_stops_start_up(environment, tmp_path):
    environment["HOPSKIP_QUERY_QUOTA_CONFIG"] = str(tmp_path / "absent.json")

    ended = subprocess.run(
        [RUNGLASS, "serve", "--port", "0"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )

    assert ended.returncode != 0
    assert "Cannot read the quota file" in ended.stderr
    assert "Traceback" not in ended.stderr
