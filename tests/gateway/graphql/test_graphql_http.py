import json
import os
import subprocess

import gql
import pytest
from gql.transport.httpx import HTTPXTransport
from graphql import GraphQLError

from runglass.gateway.settings import ServerSettings
from testkit import tools
from testkit.faults import execute
from testkit.gateways import event, running_gateway, settings_for

GRAPHQL_JSON = "application/graphql-response+json"
JSON = {"Content-Type": "application/json"}
TRIVIAL = {"query": "{ __typename }"}
DASHBOARD = "https://dashboard.example.com"


def test_all_the_reference_audits_pass(sqlite_tenant):
    target = {"GRAPHQL_URL": f"{sqlite_tenant.gateway.url}/graphql", "GRAPHQL_TOKEN": sqlite_tenant.token}
    command = [tools.require_node(), tools.TESTS / "audit.mjs"]

    results = json.loads(subprocess.check_output(command, env=os.environ | target))

    assert [result for result in results if result["status"] != "ok"] == []
    assert len(results) == 61


def test_a_stock_client_learns_the_schema_and_queries(sqlite_tenant):
    sqlite_tenant.ingest(event("a", status="failed"), event("b"))
    transport = HTTPXTransport(
        f"{sqlite_tenant.gateway.url}/graphql",
        headers={"Authorization": f"Bearer {sqlite_tenant.token}"},
        trust_env=False,
    )
    request = gql.GraphQLRequest(
        "query ($status: Status) { executions(where: {status: {eq: $status}}) "
        "{ nodes { id: executionId } } }",
        variable_values={"status": "FAILED"},
    )

    with gql.Client(transport=transport, fetch_schema_from_transport=True) as session:
        assert session.execute(request) == {"executions": {"nodes": [{"id": "a"}]}}
        with pytest.raises(GraphQLError, match="Cannot query field 'payload'"):
            session.execute(gql.gql("{ executions { nodes { payload } } }"))


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"null",
        b'[{"query": "{ __typename }"}]',
        b'{"query": "{ __typename }"} trailing',
        b'{"query": "\xff"}',
        b'{"query": "\\ud800"}',
        b'{"query": "\\u0000"}',
        b'{"query": ""}',
        b'{"query": "{ }"}',
        b'{"query": "type A { a: Int }"}',
        b'{"query": "fragment F on Query { __typename }"}',
        b'{"query": "subscription { nothing }"}',
        b'{"query": "{ workflow(id: \\"\\\\ud800\\") { id: workflowId } }"}',
        b'{"query": "query A { __typename } query B { __typename }"}',
        b'{"query": "{ __typename }", "operationName": "Other"}',
        b'{"query": "{ __typename }", "variables": {"a": NaN}}',
        b'{"query": "{ __typename }", "variables": {"a": 1e999}}',
        pytest.param(b'{"query": "{ __typename }", "variables": {"a": %s}}' % (b"9" * 5_000), id="digits"),
        pytest.param(b'{"query": "{ __typename }", "variables": {"a": %s' % (b"[" * 100_000), id="brackets"),
        pytest.param(json.dumps(TRIVIAL).encode("utf-16"), id="utf-16"),
    ],
)
def test_an_odd_body_is_the_callers_error(sqlite_tenant, body):
    response = sqlite_tenant.request(
        "POST", "/graphql", content=body, headers=JSON | {"Accept": GRAPHQL_JSON}
    )

    assert response.status_code == 400
    assert response.json()["errors"][0]["extensions"]["code"] in ("BAD_REQUEST", "INVALID_QUERY")


@pytest.mark.parametrize(
    ("method", "options", "status"),
    [
        ("POST", {"content": b'\xef\xbb\xbf{"query": "{ __typename }"}', "headers": JSON}, 200),
        ("POST", {"data": TRIVIAL}, 415),
        ("POST", {"json": TRIVIAL, "headers": {"Accept": "text/csv, application/json;q=0"}}, 406),
        ("POST", {"json": TRIVIAL, "headers": {"Accept": "text/csv;q=x, */*;q=0.1"}}, 200),
        ("GET", {"params": TRIVIAL | {"variables": "{"}}, 400),
        ("GET", {"params": {"query": 'mutation { unregisterAttribute(key: "a") }'}}, 405),
        ("GET", {"headers": {"Accept": "text/html"}}, 307),
        ("PUT", {"json": TRIVIAL}, 405),
    ],
)
def test_methods_and_media_types_get_their_statuses(sqlite_tenant, method, options, status):
    assert sqlite_tenant.request(method, "/graphql", **options).status_code == status


@pytest.mark.parametrize(
    ("arguments", "field", "advice"),
    [
        ("first: 1001", "first", "0 to 1000"),
        ("first: -1", "first", "0 to 1000"),
        ('after: "nonsense"', "after", "cursor"),
        ("orderBy: [{direction: DESC}]", "orderBy", "field or attribute"),
        ('orderBy: [{attribute: "total"}]', "total", 'Did you mean "Total"'),
        ('where: {attribute: {key: "Total", text: {eq: "1"}}}', "Total", "compare it with a double"),
        ("where: {taskQueue: {eq: null}}", "taskQueue", "exists: false"),
    ],
)
def test_an_error_names_the_field_and_what_to_change(sqlite_tenant, arguments, field, advice):
    sqlite_tenant.register(Total="double")

    error = sqlite_tenant.error(f"{{ executions({arguments}) {{ totalCount }} }}")

    assert (error["code"], error["field"]) == ("INVALID_QUERY", field)
    assert advice in error["message"]


def test_a_mistake_in_the_document_is_placed_and_the_value_is_cut_short(sqlite_tenant):
    document = '{\n  executions(where: {startedAt: {gt: "VALUE"}}) { totalCount } }'

    (error,) = sqlite_tenant.graphql(document.replace("VALUE", "x" * 5_000))["errors"]

    assert error["locations"] == [{"line": 2, "column": 38}]
    assert "write it like 2026-11-14T12:00:00Z" in error["message"]
    assert len(error["message"]) < 1_000


def test_a_failing_database_spoils_one_field_and_is_described_only_in_the_log(empty_database_url, caplog):
    with running_gateway(settings_for(empty_database_url)) as gateway:
        tenant = gateway.tenant()
        tenant.ingest(event("a"))
        execute(gateway.settings, "ALTER TABLE events RENAME TO mislaid")

        answer = tenant.graphql("{ executions { totalCount } history: events { nodes { type } } }")

    (error,) = answer["errors"]
    assert answer["data"] == {"executions": {"totalCount": "1"}, "history": None}
    assert error["path"] == ["history"]
    assert (error["extensions"], error["message"]) in [
        ({"code": "INTERNAL"}, "Something went wrong in Runglass. The server's log has the details."),
        ({"code": "UNAVAILABLE"}, "The database is unavailable. Try again shortly."),
    ]
    assert "events" in caplog.text


def allowed_origins(gateway, origin):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    responses = (
        gateway.http.options("/graphql", headers={"Origin": origin} | asking),
        gateway.tenant().request("POST", "/graphql", json=TRIVIAL, headers={"Origin": origin}),
        gateway.http.post("/graphql", json=TRIVIAL, headers={"Origin": origin}),
    )
    return {response.headers.get("Access-Control-Allow-Origin") for response in responses}


def test_cors_is_closed_by_default(sqlite_gateway):
    assert allowed_origins(sqlite_gateway, DASHBOARD) == {None}


def test_cors_opens_to_the_configured_origins_alone(tmp_path):
    settings = settings_for(f"sqlite:///{tmp_path}/a.db", server=ServerSettings(cors_origins=[DASHBOARD]))

    with running_gateway(settings) as gateway:
        assert allowed_origins(gateway, DASHBOARD) == {DASHBOARD}
        assert allowed_origins(gateway, "https://other.example.com") == {None}
