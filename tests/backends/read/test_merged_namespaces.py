"""Patterns stand for the namespaces that a token grants, whose attributes need not be alike."""

import secrets

import pytest

from testkit.gateways import Tenant, event

NAMES = """query ($names: [String!], $query: String) {
    executions(namespaces: $names, query: $query) { totalCount nodes { workflowId } } }"""


@pytest.fixture
def family(gateway):
    """Returns a prefix, and the tenants PREFIXprod-eu, PREFIXprod-us and PREFIXstaging, each with one run."""
    prefix = f"{secrets.token_hex(4)}."
    tenants = [gateway.tenant(prefix + name) for name in ("prod-eu", "prod-us", "staging")]
    tenants[0].register(Size="int", Tags="keyword_list", Note="text")
    tenants[0].ingest(event("prod-eu", attributes={"Size": 7, "Tags": ["a"], "Note": "fragile glass"}))
    tenants[1].ingest(event("prod-us"))
    tenants[2].ingest(event("staging", attributes={"Size": "large"}))
    return prefix, tenants


def reader(gateway, *granted):
    return Tenant(gateway, "", gateway.token(*granted))


def found(tenant, *names, query=None):
    page = tenant.query(NAMES, names=names, query=query)["executions"]
    assert int(page["totalCount"]) == len(page["nodes"])
    return [node["workflowId"] for node in page["nodes"]]


def test_a_pattern_stands_for_the_granted_namespaces_that_it_matches(gateway, family):
    prefix, _ = family
    production, some = (
        reader(gateway, f"{prefix}prod-*"),
        reader(gateway, f"{prefix}prod-eu", f"{prefix}staging"),
    )

    assert sorted(found(production, "*")) == ["prod-eu", "prod-us"]
    assert found(production, f"{prefix}prod-u*", f"{prefix}prod-us") == ["prod-us"]
    assert found(some, f"{prefix}prod-*") == ["prod-eu"]
    assert production.error(NAMES, names=[f"{prefix}stag*"])["code"] == "FORBIDDEN"
    assert production.error(NAMES, names=["*", f"{prefix}staging"])["code"] == "FORBIDDEN"
    assert found(production, f"{prefix}prod-x*") == found(reader(gateway, f"{prefix}new-*"), "*") == []


def test_an_attribute_is_missing_where_it_is_not_registered(gateway, family):
    both = reader(gateway, f"{family[0]}prod-*")

    for query in ("Size > 5", "Tags = a", "Note MATCHES glass", "Size != 1", "Size IS NOT NULL"):
        assert found(both, "*", query=query) == ["prod-eu"], query
    assert found(both, "*", query="Size IS NULL") == ["prod-us"]
    assert found(both, "*", query="ORDER BY Size") == ["prod-us", "prod-eu"]
    groups = both.query("""{ aggregate(namespaces: ["*"], groupBy: {attribute: "Tags"},
        measures: [{op: COUNT}, {op: SUM, attribute: "Size"}]) {
            nodes { keys { text } values { text } } } }""")
    assert groups["aggregate"]["nodes"] == [
        {"keys": [None], "values": [{"text": "1"}, None]},
        {"keys": [{"text": "a"}], "values": [{"text": "1"}, {"text": "7"}]},
    ]


def test_an_answer_that_could_not_use_a_namespaces_raw_values_is_incomplete(gateway, family):
    prefix, tenants = family
    everyone = reader(gateway, f"{prefix}*")
    document = """{ executions(namespaces: ["*"], query: "Size > 5") {
        degraded { key staleCount } freshness { complete } } }"""

    assert everyone.query(document)["executions"] == {
        "degraded": [{"key": "Size", "staleCount": "1"}],
        "freshness": {"complete": False},
    }
    refusal = everyone.error(NAMES, names=["*"], query="Size IS NULL")
    assert refusal["code"] == "UNAVAILABLE"
    assert f'"{prefix}staging" has not registered it' in refusal["message"]

    tenants[2].register(Size="int")
    assert found(everyone, "*", query="Size IS NULL") == ["prod-us"]


def test_conflicting_types_are_named_if_the_query_uses_them(gateway, family):
    prefix, tenants = family
    tenants[2].register(Size="keyword")
    everyone = reader(gateway, f"{prefix}*")

    message = everyone.error(NAMES, names=["*"], query="Size = large")["message"]

    assert f'"Size": int in "{prefix}prod-eu" and keyword in "{prefix}staging"' in message
    assert found(everyone, "*", query="Tags = a") == ["prod-eu"]
