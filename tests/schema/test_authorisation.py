import pytest

from runglass.schema.roots import schema
from testkit.gateways import Tenant, event

STRICT = {"Accept": "application/graphql-response+json"}
COUNT = "{ executions { totalCount } }"
REGISTER = 'mutation { registerAttribute(key: "a", type: INT) { version } }'


def holder(tenant, *namespaces, **options):
    """The same namespace, seen through another token."""
    token = tenant.gateway.token(*(namespaces or [tenant.namespace]), **options)
    return Tenant(tenant.gateway, tenant.namespace, token)


def ask(tenant, document, **variables):
    return tenant.request(
        "POST", "/graphql", json={"query": document, "variables": variables}, headers=STRICT
    )


@pytest.fixture
def neighbour(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.ingest(event("theirs"))
    return tenant


@pytest.mark.parametrize("path", ["/graphql", "/ingest/orders"])
@pytest.mark.parametrize(
    ("headers", "is_invalid"),
    [({}, False), ({"Authorization": "Basic YTpi"}, False), ({"Authorization": "Bearer a.b.c"}, True)],
)
def test_a_missing_or_bad_token_gets_a_bearer_challenge(sqlite_gateway, path, headers, is_invalid):
    response = sqlite_gateway.http.post(path, json={"query": "{ __typename }"}, headers=headers)

    challenge = response.headers["WWW-Authenticate"]
    assert response.status_code == 401
    assert "UNAUTHENTICATED" in response.text
    assert challenge.startswith("Bearer ")
    assert ("error=" in challenge, 'error="invalid_token"' in challenge) == (is_invalid, is_invalid)


@pytest.mark.parametrize(
    "document",
    [
        '{ executions(namespace: "OTHER") { totalCount } }',
        '{ own: executions { totalCount } __typename: workflow(namespace: "OTHER", '
        'id: "theirs") { id: workflowId } }',
        "{ ...A } fragment A on Query { ...B } "
        'fragment B on Query { events(namespace: "OTHER") { __typename } }',
        '{ ... on Query { ... { attributeDefinitions(namespace: "OTHER") { key } } } }',
        "query ($other: String) { workflows(namespace: $other) { nodes { id: workflowId } } }",
        'query ($unset: String = "OTHER") { execution(namespace: $unset, id: "theirs") { id: executionId } }',
        'query ($other: String = "OWN") { attributeJournal(namespace: $other) { key } }',
        '{ unregisteredAttributes(namespace: "OTHER") @skip(if: true) { key } }',
        'mutation { registerAttribute(namespace: "OTHER", key: "a", type: INT) { version } }',
    ],
)
def test_another_namespace_is_forbidden_alike_whether_or_not_it_exists(sqlite_tenant, neighbour, document):
    document = document.replace("OWN", sqlite_tenant.namespace)

    existing, absent = (
        ask(sqlite_tenant, document.replace("OTHER", name), other=name)
        for name in (neighbour.namespace, "absent")
    )

    assert existing.status_code == absent.status_code == 403
    assert existing.content == absent.content
    assert existing.json().keys() == {"errors"}
    assert existing.json()["errors"][0]["extensions"]["code"] == "FORBIDDEN"


def test_only_root_fields_take_a_namespace_as_those_are_the_ones_checked():
    roots = {"Query", "Mutation", "Subscription"}
    takers = {
        name
        for name, type in schema._schema.type_map.items()
        for field in getattr(type, "fields", {}).values()
        if "namespace" in getattr(field, "args", {})
    }

    assert {"Query", "Mutation"} <= takers <= roots


def test_a_forbidden_mutation_keeps_the_allowed_one_before_it_from_running(sqlite_tenant, neighbour):
    document = """mutation ($other: String) {
        own: registerAttribute(key: "a", type: INT) { version }
        other: registerAttribute(namespace: $other, key: "a", type: INT) { version }
    }"""

    assert sqlite_tenant.error(document, other=neighbour.namespace)["code"] == "FORBIDDEN"
    for tenant in (sqlite_tenant, neighbour):
        assert tenant.query("{ attributeJournal { key } }") == {"attributeJournal": []}


def test_ingest_into_another_namespace_is_forbidden_and_stores_nothing(sqlite_tenant, neighbour):
    existing, absent = (
        sqlite_tenant.request("POST", f"/ingest/{name}", json=event("planted"))
        for name in (neighbour.namespace, "absent")
    )

    assert (existing.status_code, existing.content) == (403, absent.content)
    assert neighbour.workflow_ids() == ["theirs"]


@pytest.mark.parametrize(
    ("scope", "allowed"),
    [("read", {"read"}), ("ingest", {"ingest"}), ("admin", {"read", "admin"}), ("tiers:values", set())],
)
def test_a_scope_allows_its_own_work_and_no_other(sqlite_tenant, scope, allowed):
    caller = holder(sqlite_tenant, scopes=[scope])
    attempts = [
        ("read", ask(caller, COUNT)),
        ("read", ask(caller, "{ namespaces { name } }")),
        ("admin", ask(caller, REGISTER)),
        ("ingest", caller.request("POST", f"/ingest/{caller.namespace}", json=event("a"))),
    ]

    for needed, response in attempts:
        assert response.status_code == (200 if needed in allowed else 403)
        if needed not in allowed:
            assert 'error="insufficient_scope"' in response.headers["WWW-Authenticate"]
            assert f'scope="{needed}"' in response.headers["WWW-Authenticate"]


def test_a_token_for_several_namespaces_needs_a_name_or_a_default(sqlite_tenant, neighbour):
    both = (sqlite_tenant.namespace, neighbour.namespace)

    assert holder(sqlite_tenant, *both, default_namespace=neighbour.namespace).workflow_ids() == ["theirs"]
    for granted in (both, ["*"]):
        error = holder(sqlite_tenant, *granted).error(COUNT)
        assert (error["code"], error["field"]) == ("INVALID_QUERY", "namespace")


def test_only_granted_namespaces_are_listed(sqlite_tenant, neighbour):
    sqlite_tenant.ingest(event("ours"))
    own, other = {"name": sqlite_tenant.namespace}, {"name": neighbour.namespace}

    assert sqlite_tenant.query("{ namespaces { name } }")["namespaces"] == [own]
    assert other in holder(sqlite_tenant, "*").query("{ namespaces { name } }")["namespaces"]
