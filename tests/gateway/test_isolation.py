"""Two tenants with the same ids, on one gateway: nothing that one has sent or been given serves the other."""

import pytest

from testkit.cursors import LISTS
from testkit.gateways import event
from testkit.subscribers import subscribed

FAMILY = "{ id: executionId parent { workflowType } children { totalCount nodes { workflowType } } }"


def stocked(gateway):
    tenant = gateway.tenant()
    tenant.register(size="int", price="double", due="datetime", depot="keyword")
    facts = {"at": "2027-01-01T00:00:00Z", "parent_workflow_id": "a", "attributes": {"size": 1}}
    facts |= {"node_name": "pack", "node_status": "started"}
    tenant.ingest(*(event(name, sequence, **facts) for name in "abc" for sequence in (1, 2)))
    return tenant


@pytest.fixture(scope="module")
def twins(sqlite_gateway):
    return stocked(sqlite_gateway), stocked(sqlite_gateway)


@pytest.mark.parametrize("name", LISTS)
def test_a_cursor_serves_no_other_namespace(twins, name):
    owner, other = twins
    cursor = LISTS[name].first_cursor(owner)

    assert LISTS[name].goes_on(owner, cursor)
    assert not LISTS[name].goes_on(other, cursor)
    if owner.namespace in cursor:
        assert not LISTS[name].goes_on(other, cursor.replace(owner.namespace, other.namespace))


def test_parents_and_children_are_sought_only_in_their_own_namespace(gateway):
    owner, other = gateway.tenant(), gateway.tenant()
    owner.ingest(event("parent", workflow_type="secret"))
    orphan = {"id": "child", "parent": None, "children": {"totalCount": "0", "nodes": []}}
    with subscribed(other, f"subscription {{ executionChanges {{ node {FAMILY} }} }}") as socket:
        other.ingest(event("child", parent_workflow_id="parent", parent_namespace=owner.namespace))
        assert socket.take()["node"] == orphan

    assert other.query(f"{{ executions {{ nodes {FAMILY} }} }}")["executions"]["nodes"] == [orphan]
    other.token = gateway.token(owner.namespace, other.namespace)  # nor does a token for both link them
    arguments = f'namespaces: ["{owner.namespace}", "{other.namespace}"], orderBy: {{field: EXECUTION_ID}}'
    both = other.query(f"{{ executions({arguments}) {{ nodes {FAMILY} }} }}")
    assert both["executions"]["nodes"] == [orphan, orphan | {"id": "parent"}]


def test_a_remembered_token_plan_statement_or_registry_serves_only_its_own_tenant(gateway):
    """The same key is registered under two types, and so in two columns, at the same epoch."""
    document = """{ executions(query: "Code = 7") { totalCount nodes {
        namespace id: executionId attribute(key: "Code") {
        value { type } } } } }"""
    numbers, words = gateway.tenant(), gateway.tenant()
    for tenant, type in ((numbers, "int"), (words, "keyword")):
        tenant.register(Code=type)
        tenant.ingest(event(type, attributes={"Code": 7}))

    for tenant, type in ((numbers, "int"), (words, "keyword")) * 3:
        node = {"namespace": tenant.namespace, "id": type, "attribute": {"value": {"type": type.upper()}}}

        assert tenant.query(document)["executions"] == {"totalCount": "1", "nodes": [node]}


def test_a_document_that_one_tenant_has_run_is_still_forbidden_to_another(twins):
    owner, other = twins
    document = f'query ($in: String = "{owner.namespace}") {{ executions(namespace: $in) {{ totalCount }} }}'
    owner.query(document)

    assert other.error(document)["code"] == "FORBIDDEN"


def test_subscribers_to_one_filter_in_two_namespaces_share_no_read(sqlite_gateway):
    tenants = {"first": sqlite_gateway.tenant(), "second": sqlite_gateway.tenant()}
    with subscribed(tenants["first"]) as first, subscribed(tenants["second"]) as second:
        for name, tenant in tenants.items():
            tenant.ingest(event(name))

        assert (first.change(), second.change()) == (("first", True), ("second", True))


def test_a_suggestion_names_no_other_tenants_attribute(twins, sqlite_tenant):
    document = '{ executions(query: "prise = 1") { totalCount } }'

    assert "price" in twins[0].error(document)["message"]
    assert "price" not in sqlite_tenant.error(document)["message"]
