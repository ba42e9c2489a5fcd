"""Hopskip's structured queries: invalid ones, budgets, quotas and missing shards."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest

from runglass.gateway.compat.hopskip import translate
from runglass.gateway.quotas.policy import QuotaPolicy
from testkit.gateways import event, running_gateway, settings_for, wait_until
from testkit.hopskip_api import COUNT, ask, result, shop_on, where

EXISTS = where("status", "exists")
HAVING = {"calculation": 0, "op": ">", "value": 0}
LARGEST = {
    "filters": [where("status", "in", list(map(str, range(256))))] * 32,
    "breakdowns": ["status", "units", "price", "gift", "due", "workflow", "event_type", "physical_ms"],
    "calculations": [COUNT] * 16,
    "orders": [{"calculation": n} for n in range(16)],
    "havings": [HAVING] * 32,
}


@pytest.fixture
def shop(sqlite_gateway):
    return shop_on(sqlite_gateway)


def filtered(*test):
    return {"filters": [where(*test)]}


def calculated(op, column):
    return {"calculations": [{"op": op, "column": column}]}


def counted(**query):
    return {"calculations": [COUNT], **query}


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ({"sql": "select 1"}, "unknown field `sql`"),
        ({"filters": [EXISTS | {"negate": True}]}, "unknown field `negate`"),
        ({"budget": {"max_joins": 1}}, "unknown field `max_joins`"),
        ({"filter_combination": "XOR"}, "filter_combination"),
        (filtered("status", "like", "c%"), "'like'"),
        (filtered("status", "="), "needs a value"),
        (filtered("status", "exists", "x"), "takes no value"),
        (filtered("status", "in", []), "length >= 1"),
        (filtered("status", "in", "x"), "take an array"),
        (filtered("status", "=", ["x"]), "take an array"),
        (filtered("status", "in", [["x"]]), "got `array`"),
        (filtered("status", "in", ["x"] * 257), "length <= 256"),
        (filtered("status", "=", "a\0"), "NUL"),
        (filtered("", "exists"), "is empty"),
        (filtered("units", "contains", "1"), "not contains"),
        (filtered("units", "=", "1.5"), "not a value of that type"),
        (filtered("units", "=", 2**63), "not a value of that type"),
        (filtered("price", "=", "NaN"), "not a value of that type"),
        (filtered("gift", "=", "True"), "not a value of that type"),
        (filtered("due", ">", "-1"), "epoch milliseconds"),
        (filtered("due", ">", str(2**64)), "epoch milliseconds"),
        (filtered("physical_ms", "contains", "1"), '"physical_ms" is of type datetime'),
        (filtered("loose", "!=", "7"), "only with = and exists"),
        (filtered("loose", "in", ["7"]), "only with = and exists"),
        (filtered("loose", "<", "7"), "only with = and exists"),
        ({"orders": [{"column": "loose"}]}, "not registered"),
        (counted(breakdowns=["loose"]), "not registered"),
        (calculated("MAX", "loose"), "not registered"),
        (counted(breakdowns=["note"]), "cannot be a breakdown"),
        (counted(breakdowns=["tags"]), "cannot be a breakdown"),
        ({"breakdowns": ["status"]}, "need a calculation"),
        (calculated("COUNT", "units"), "COUNT takes no column"),
        (calculated("MIN", None), "needs one"),
        (calculated("SUM", "status"), "SUM takes int, double"),
        (calculated("AVG", "physical_ms"), "AVG takes int, double"),
        (calculated("P99", "units"), "'P99'"),
        ({"orders": [{"calculation": 0}]}, "no calculation 0"),
        ({"havings": [HAVING]}, "no calculation 0"),
        (counted(orders=[{"column": "status", "calculation": 0}]), "either a column or a calculation"),
        (counted(orders=[{"column": "status"}]), "is neither"),
        (counted(havings=[HAVING | {"op": "contains"}]), "'contains'"),
        (counted(havings=[HAVING | {"value": "many"}]), "not a value of that type"),
        ({"time_range": 5}, "needs end_time"),
        ({"time_range": 5, "start_time": 1, "end_time": 9}, "cannot go with start_time"),
        ({"start_time": 2, "end_time": 1}, "after end_time"),
        ({"end_time": 2**64}, "64 bits"),
        ({"limit": 0}, ">= 1"),
        ({"limit": 1001}, "<= 1000"),
        ({"cursor": "nonsense"}, "not from this query"),
        ({"cursor": "x" * 32_769}, "not from this query"),
        ({"budget": {"max_rows": 0}}, ">= 1"),
        ({"budget": {"max_time_ms": 60_001}}, "<= 60000"),
        ({"filters": [where("note", "=", "x" * 2_048)] * 32}, "65,536 bytes"),
        *(
            (LARGEST | {part: [*entries, entries[0]]}, f"length <= {len(entries)} - at `$.{part}`")
            for part, entries in LARGEST.items()
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_query_is_refused_with_its_reason(shop, query, complaint):
    response = ask(shop, **query)

    assert (response.status_code, response.json()["error"]["code"]) == (400, "INVALID_QUERY")
    assert complaint in response.json()["error"]["message"]


def test_a_query_at_every_shape_limit_is_answered(shop):
    assert result(shop, **LARGEST, limit=1000)["groups"] == []
    assert len(result(shop, filters=[where("due", "not-in", list(range(256)))] * 32)["rows"]) == 2


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b'{"query": {}}', 400),
        (b'{"namespace": "\xff", "query": {}}', 400),
        (b'{"namespace": "n", "query": {}, "tenant": "other"}', 400),
        (b'{"namespace": "n", "query": ' + b"[" * 100_000, 400),
        (b" " * 140_000, 413),
    ],
    ids=range(6),
)
def test_a_malformed_body_is_refused(shop, body, status):
    assert shop.request("POST", "/api/workflows/query", content=body).status_code == status


def test_another_namespace_is_forbidden_before_the_query_is_read(shop):
    body = {"namespace": "elsewhere", "query": {"limit": 0}}

    assert shop.request("POST", "/api/workflows/query", json=body).status_code == 403
    assert shop.gateway.http.post("/api/workflows/query", json=body).status_code == 401


def test_the_cost_gives_the_default_limits(shop):
    cost = result(shop)["cost"]

    assert (cost["rows_scanned"], cost["unobserved_attempts"], cost["bound_hit"]) == ("5", "0", None)
    assert cost["limits"] == {
        "max_rows": "1000000",
        "max_groups": "10000",
        "max_time_ms": "5000",
        "max_state_bytes": "8388608",
        "max_vm_steps": "100000000",
    }


@pytest.fixture(scope="module")
def crowd(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.ingest(*(event(f"w{n}") for n in range(3_000)))
    return tenant


@pytest.mark.parametrize(
    ("bound", "status"),
    [
        ("max_rows", 429),
        ("max_groups", 429),
        ("max_state_bytes", 429),
        ("max_vm_steps", 429),
        ("max_time_ms", 504),
    ],
)
def test_an_exhausted_budget_gives_its_cost_and_no_data(crowd, bound, status):
    response = ask(crowd, breakdowns=["workflow"], calculations=[COUNT], limit=1, budget={bound: 1})

    assert (response.status_code, response.json().keys()) == (status, {"error", "cost"})
    cost = response.json()["cost"]
    assert (cost["bound_hit"], cost["limits"][bound]) == (bound, "1")


def test_a_tenants_namespaces_share_its_permits_and_its_ceiling_wins(tmp_path):
    policy = {"max_concurrent": 1, "budget": {"max_rows": 2_000_000}}
    tenants = [{"tenant": "grocer", "namespaces": ["fruit", "bread"], "policy": policy}]
    quotas = msgspec.convert({"tenants": tenants}, QuotaPolicy)
    path = tmp_path / "runglass.db"
    with running_gateway(settings_for(f"sqlite:///{path}", quotas=quotas)) as gateway:
        fruit, bread, other = map(gateway.tenant, ("fruit", "bread", "other"))
        assert result(bread, budget={"max_rows": 3_000_000})["cost"]["limits"]["max_rows"] == "2000000"

        def declare():
            body = json.dumps({"namespace": "fruit", "key": "ripe", "type": "bool"})
            return fruit.request("POST", "/api/attribute-types/register", content=body).status_code == 200

        with ThreadPoolExecutor() as pool, closing(sqlite3.connect(path)) as writer:
            writer.execute("BEGIN IMMEDIATE")  # the registration keeps its permit while it waits
            declared = pool.submit(wait_until, declare)
            refusal = wait_until(lambda: (answer := ask(bread)).status_code == 429 and answer)
            assert ask(other).status_code == 200

        assert declared.result()
        assert (refusal.json()["cost"]["bound_hit"], refusal.headers["Retry-After"]) == (
            "max_concurrent",
            "1",
        )


def test_an_answer_without_a_shard_names_it_and_has_no_cursor(tmp_path):
    paths = [tmp_path / name for name in ("one.db", "two.db")]
    with running_gateway(settings_for(*(f"sqlite:///{path}" for path in paths))) as gateway:
        tenant = gateway.tenant()
        tenant.register(status="keyword", size="int")
        tenant.ingest(*(event(f"w{n}", attributes={"status": "open", "size": "large"}) for n in range(20)))
        with closing(sqlite3.connect(paths[1])) as database, database:
            database.execute("UPDATE namespaces SET first_hash = first_hash + 1")

        rows = ask(tenant, filters=[EXISTS], limit=1).json()
        groups = ask(tenant, breakdowns=["status", "workflow"], calculations=[COUNT], limit=1).json()
        listing = tenant.request("GET", "/api/workflows?limit=1").json()
        document = """query ($where: Filter) { executions(where: $where, orderBy: {attribute: "size"}) {
          degraded { unparseableCount } freshness { complete } nodes { id: executionId } } }"""
        partial = tenant.query(document)["executions"]
        # A page from one sound shard is complete, so counts that lack the other must not pass with it.
        on_main = {"workflowId": {"eq": partial["nodes"][0]["id"]}}
        assert tenant.error(document, where=on_main)["code"] == "UNAVAILABLE"

    assert partial["freshness"] == {"complete": False}
    assert partial["degraded"] == [{"unparseableCount": str(len(partial["nodes"]))}]
    for answer in (rows, groups, listing):
        assert (answer["freshness"]["complete"], answer["freshness"]["missing_shards"]) == (
            False,
            ["shard-1"],
        )
        assert answer.get("result", answer)["next_cursor"] is None
    assert len(rows["result"]["rows"]) == len(groups["result"]["groups"]) == len(listing["workflows"]) == 1


@pytest.mark.parametrize(
    "path", ["/api/workflows/query", "/hopskip.console.v1.ConsoleService/QueryWorkflows"]
)
def test_a_fault_of_ours_is_json_that_tells_nothing_of_it(sqlite_tenant, monkeypatch, caplog, path):
    def fail(*_):
        raise RuntimeError("the password is hunter2")

    monkeypatch.setattr(translate, "row_query", fail)
    query = {"query": {}} if path.startswith("/api") else {"query_json": "e30="}

    response = sqlite_tenant.request("POST", path, json={"namespace": sqlite_tenant.namespace, **query})

    refusal = response.json().get("error") or response.json()
    assert (response.status_code, refusal["code"].upper()) == (500, "INTERNAL")
    assert "hunter2" not in response.text
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [RuntimeError]
