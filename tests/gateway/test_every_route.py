"""Every route and GraphQL root field, with no token, an expired token and another tenant's token.

A route or a field that is new fails here until it has a request below, or is listed as public.
"""

from functools import partial

import pytest
from starlette.routing import WebSocketRoute

from runglass.core.identity import execution_key
from runglass.gateway.app import create_app
from runglass.gateway.rpc.methods import METHODS
from runglass.gateway.settings import OperationsSettings
from runglass.schema.documents import SCHEMA
from runglass.schema.global_ids import GlobalId, Kind
from testkit.gateways import event, running_gateway, settings_for
from testkit.routes import NAMESPACE, RUN, WORKFLOW, rest_routes, stocked, valid_request
from testkit.transports import (
    FORBIDDEN,
    LET_IN,
    PUBLIC,
    RPC_MEMBERS,
    UNAUTHENTICATED,
    by_event_stream,
    by_get,
    by_post,
    by_socket,
    over_http,
)

METRICS_TOKEN = "a token for the metrics, long enough to be accepted"
# These name no namespace. They answer another tenant, with nothing of the owner's.
FOR_ANY_TENANT = {
    "/api/cluster/info",
    "/api/namespaces",
    "query namespaces",
    "query node",
    "query nodes",
    "subgraph",
}
GLOBAL_ID = GlobalId(Kind.EXECUTION, NAMESPACE, execution_key(WORKFLOW, RUN)).encode()
ROOT_FIELDS = {
    "query namespaces": "{ name }",
    "query node": f'(id: "{GLOBAL_ID}") {{ ... on Execution {{ namespace workflowType }} }}',
    "query nodes": f'(ids: "{GLOBAL_ID}") {{ ... on Execution {{ namespace workflowType }} }}',
    "query workflow": f'(NS, id: "{WORKFLOW}") {{ id }}',
    "query workflows": "(NS) { nodes { id } }",
    "query execution": f'(NS, id: "{RUN}") {{ id }}',
    "query executions": "(NS) { nodes { id } }",
    "query aggregate": "(NS, measures: [{op: COUNT}]) { __typename }",
    "query steps": "(NS) { nodes { name } }",
    "query aggregateSteps": "(NS, measures: [{op: COUNT}]) { __typename }",
    "query events": "(NS) { nodes { type } }",
    "query attributeDefinitions": "(NS) { key }",
    "query unregisteredAttributes": "(NS) { key }",
    "query attributeJournal": "(NS) { key }",
    "query previewAttribute": '(NS, key: "size", op: EXISTS) { truncated }',
    "query sources": "(NS) { __typename }",
    "query compare": '(NS, selection: "Status = failed") { selectedCount }',
    "query views": "(NS) { name }",
    "query monitors": "(NS) { name }",
    "query alerts": "(NS) { nodes { monitor } }",
    "query channels": "(NS)",
    "query tryMonitor": '(NS, monitor: {name: "m", condition: "> 0"}, points: 1) { unit }',
    "mutation saveView": '(NS, view: {name: "v"}) { name }',
    "mutation deleteView": '(NS, name: "absent")',
    "mutation saveMonitor": '(NS, monitor: {name: "m", condition: "> 0"}) { name }',
    "mutation muteMonitor": '(NS, name: "kept") { name }',
    "mutation deleteMonitor": '(NS, name: "absent")',
    "mutation registerAttribute": '(NS, key: "size", type: INT) { key }',
    "mutation reprojectAttribute": '(NS, key: "size") { key }',
    "mutation unregisterAttribute": '(NS, key: "absent")',
    "subscription executionChanges": "(NS) { cursor }",
    "subscription events": "(NS) { cursor }",
}


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('routes') / 'runglass.db'}"
    operations = OperationsSettings(metrics_token=METRICS_TOKEN)
    with running_gateway(settings_for(url, operations=operations)) as gateway:
        tenant = stocked(gateway)
        tenant.query('mutation { saveMonitor(monitor: {name: "kept", condition: "> 0"}) { name } }')
        yield tenant


@pytest.fixture(scope="module")
def app(owner):
    return create_app(owner.gateway.settings)


def assert_guarded(owner, name, attempt):
    """`attempt` takes the headers that bear a token, and gives an outcome and all that was sent back."""
    scopes = ("read", "ingest", "admin", "tiers:values")
    tokens = [
        (None, UNAUTHENTICATED),
        (owner.gateway.token(NAMESPACE, scopes=scopes, ttl_seconds=-3_600), UNAUTHENTICATED),
        (owner.gateway.token("neighbour", scopes=scopes), LET_IN if name in FOR_ANY_TENANT else FORBIDDEN),
        (owner.token, LET_IN),  # so the refusals were not for some fault in the request
    ]
    for token, expected in tokens:
        outcome, text = attempt({"Authorization": f"Bearer {token}"} if token else {})

        assert outcome == expected, (name, text)
        if token != owner.token:
            assert "books.close" not in text
            assert name not in FOR_ANY_TENANT or NAMESPACE not in text


def test_no_route_is_left_out(app):
    rest = rest_routes(app)
    others = {
        f"socket {route.path}" if isinstance(route, WebSocketRoute) else route.path
        for route in app.routes
        if route not in rest
    }
    rpc = {f"{path.rpartition('/')[0]}/{{method}}" for path in METHODS}
    walked = {"/graphql", "/graphql/subgraph", "socket /graphql", "/ingest/{namespace}", "/metrics", *rpc}
    walked.add("/metrics/workflows")
    walked |= {f"/auth/{name}" for name in ("sign-in", "callback", "token", "sign-out")}  # in sign_in/

    assert others | {route.path for route in rest if not route.described.needs_token} == walked | PUBLIC


def test_no_root_field_is_left_out():
    roots = (SCHEMA.query_type, SCHEMA.mutation_type, SCHEMA.subscription_type)

    assert {f"{root.name.lower()} {name}" for root in roots for name in root.fields} == ROOT_FIELDS.keys()


def test_public_routes_need_no_token_and_name_no_namespace(owner):
    for path in PUBLIC:
        response = owner.gateway.http.get(
            path.replace("{name:path}", "frame/app.js" if "console" in path else "explorer.js")
        )

        assert (response.status_code, NAMESPACE in response.text) == (200, False), path


def test_rest_routes_and_ingest_are_guarded(owner, app):
    for route in rest_routes(app):
        if route.path not in PUBLIC:
            assert_guarded(owner, route.path, over_http(owner, **valid_request(route)))
    assert_guarded(owner, "ingest", over_http(owner, "POST", f"/ingest/{NAMESPACE}", json=event("new")))


def test_the_subgraph_is_guarded(owner):
    entity = f'{{__typename: "RunglassExecution", id: "{GLOBAL_ID}"}}'
    lookup = f"{{ _entities(representations: [{entity}]) {{ ... on RunglassExecution {{ namespace }} }} }}"
    attempt = over_http(owner, "POST", "/graphql/subgraph", json={"query": lookup})

    assert_guarded(owner, "subgraph", attempt)
    assert NAMESPACE in attempt({"Authorization": f"Bearer {owner.token}"})[1]


def test_rpc_methods_are_guarded(owner):
    for path, method in METHODS.items():
        members = {"namespace": NAMESPACE, **RPC_MEMBERS[method.name]}

        assert_guarded(owner, path, over_http(owner, "POST", path, json=members))


def test_workflow_metrics_are_guarded(owner):
    path = "/metrics/workflows"

    assert_guarded(owner, path, over_http(owner, "GET", path, params={"namespace": NAMESPACE}))


def test_metrics_take_no_token_but_their_own(owner):
    attempt = over_http(owner, "GET", "/metrics")
    tenants = (owner.gateway.token("*", scopes=["admin"], ttl_seconds=ttl) for ttl in (-3_600, 3_600))

    for bearer in ({}, *({"Authorization": f"Bearer {token}"} for token in tenants)):
        assert attempt(bearer)[0] == UNAUTHENTICATED
    assert attempt({"Authorization": f"Bearer {METRICS_TOKEN}"})[0] == LET_IN


@pytest.mark.parametrize(
    ("transport", "kinds"),
    [
        (by_get, ["query"]),
        (by_post, ["query", "mutation"]),
        (by_event_stream, ["query", "mutation", "subscription"]),
        (by_socket, ["query", "mutation", "subscription"]),
    ],
)
def test_root_fields_are_guarded(owner, transport, kinds):
    for name, rest in ROOT_FIELDS.items():
        kind, field = name.split()
        if kind in kinds:
            document = f"{kind} {{ {field} {rest} }}".replace("(NS", f'(namespace: "{NAMESPACE}"')

            assert_guarded(owner, name, partial(transport, owner, document))
