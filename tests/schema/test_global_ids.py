"""Global ids are unique, find their objects in few statements, and grant nothing."""

import pytest

from runglass.core.limits import MAX_NODES
from runglass.schema.global_ids import GlobalId, Kind
from testkit import stores
from testkit.gateways import Tenant, event

EVERYTHING = """{ workflows { nodes { __typename id } } executions { nodes { __typename id } }
    events { nodes { __typename id } } steps { nodes { __typename id } } }"""
NODES = "query ($ids: [ID!]!) { nodes(ids: $ids) { __typename id } }"
ENTITIES = """query ($named: [_Any!]!) { _entities(representations: $named) {
    ... on RunglassWorkflow { workflowId } ... on RunglassExecution { workflowId executionId } } }"""


def filled(tenant):
    """Every source's id here repeats: in two workflows, and across the types."""
    step = {"execution_id": "1", "event_id": 1, "node_id": "1", "node_name": "1", "node_status": "started"}
    tenant.ingest(event("1", **step), event("é: 😀", **step), event("1", 2, **step | {"node_id": "2"}))
    return [node for page in tenant.query(EVERYTHING).values() for node in page["nodes"]]


def entities(tenant, *named):
    return tenant.request(
        "POST", "/graphql/subgraph", json={"query": ENTITIES, "variables": {"named": named}}
    ).json()


def test_ids_are_unique_and_each_finds_its_object(gateway):
    one, other = gateway.tenant(), gateway.tenant()
    nodes = filled(one) + filled(other)
    both = Tenant(gateway, "", gateway.token(one.namespace, other.namespace))
    ids = [node["id"] for node in nodes]

    assert len(set(ids)) == len(ids) == 20
    assert both.query(NODES, ids=[*ids, "nonsense", ids[0]])["nodes"] == [*nodes, None, nodes[0]]
    assert both.query("query ($id: ID!) { node(id: $id) { __typename id } }", id=ids[-1])["node"] == nodes[-1]


def test_many_ids_take_a_statement_for_each_type(sqlite_tenant):
    ids = [node["id"] for node in filled(sqlite_tenant)]
    statements = []
    with stores.intercepting(lambda statement, _: statements.append(statement)):
        sqlite_tenant.query(NODES, ids=ids * 50)
    assert (
        sum(
            any(f"FROM {table}" in each for table in ("executions", "events", "steps")) for each in statements
        )
        == 4
    )

    assert "at most 10,000" in sqlite_tenant.error(NODES, ids=ids[:1] * (MAX_NODES + 1))["message"]
    nested = (
        "query ($ids: [ID!]!) { nodes(ids: $ids) { ... on Execution { "
        "events(first: 1000) { nodes { id } } } } }"
    )
    assert "could return more than" in sqlite_tenant.error(nested, ids=ids * 100)["message"]
    body = {"query": NODES, "variables": {"ids": ids}, "extensions": {"budget": {"max_rows": 2}}}
    assert (
        sqlite_tenant.request("POST", "/graphql", json=body).json()["extensions"]["cost"]["bound_hit"]
        == "max_rows"
    )


def test_lookups_take_either_kind_of_id(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.ingest(event("flow", execution_id="run"))
    several = Tenant(sqlite_gateway, "", sqlite_gateway.token("*"))
    document = "query ($w: String!, $x: String!) { workflow(id: $w) { id } execution(id: $x) { id } }"

    found = tenant.query(document, w="flow", x="run")

    ids = {"w": found["workflow"]["id"], "x": found["execution"]["id"]}
    assert several.query(document, **ids) == found
    assert tenant.query(document, w=ids["x"], x=ids["w"]) == {"workflow": None, "execution": None}
    assert sqlite_gateway.tenant().error(document, **ids)["code"] == "FORBIDDEN"


def test_a_forbidden_object_is_answered_like_one_that_does_not_exist(sqlite_gateway):
    owner, stranger = sqlite_gateway.tenant(), sqlite_gateway.tenant()
    ids = [node["id"] for node in filled(owner)]
    absent = [GlobalId(Kind.WORKFLOW, owner.namespace, name=f"absent-{n}").encode() for n in range(len(ids))]

    assert stranger.graphql(NODES, ids=ids) == stranger.graphql(NODES, ids=absent)
    assert stranger.query(NODES, ids=ids)["nodes"] == [None] * len(ids)
    writer = Tenant(sqlite_gateway, "", sqlite_gateway.token(owner.namespace, scopes=["ingest"]))
    assert writer.error(NODES, ids=ids)["code"] == "FORBIDDEN"


def test_entities_are_found_by_the_sources_ids_within_the_scope(sqlite_gateway):
    owner = sqlite_gateway.tenant()
    filled(owner)
    workflow = {"__typename": "RunglassWorkflow", "namespace": owner.namespace, "workflowId": "é: 😀"}
    execution = workflow | {"__typename": "RunglassExecution", "executionId": "1"}
    named = workflow, execution, workflow | {"workflowId": None}, workflow | {"workflowId": "\0"}

    assert entities(owner, *named)["data"]["_entities"] == [
        {"workflowId": "é: 😀"},
        {"workflowId": "é: 😀", "executionId": "1"},
        None,
        None,
    ]
    assert entities(sqlite_gateway.tenant(), *named)["data"]["_entities"] == [None] * 4


@pytest.mark.parametrize("named", [7, {}, {"__typename": ["RunglassWorkflow"]}])
def test_a_representation_of_no_entity_is_refused(sqlite_tenant, named):
    assert entities(sqlite_tenant, named)["errors"][0]["extensions"]["code"] == "INVALID_QUERY"
