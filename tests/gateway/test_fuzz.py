"""Odd input for each parser of ours, sent to real databases: it is answered or refused, and never fails."""

import base64
import json
import re
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import strategies as st

from runglass.core import instants, paging
from runglass.core.attributes import Definition, Registry
from runglass.core.check import Checker
from runglass.core.entities import EXECUTIONS
from runglass.core.errors import InvalidCursor, InvalidQuery, InvalidRecord
from runglass.core.query import EVERYTHING, Dialect, QueryText
from runglass.core.values import AttributeType
from runglass.gateway.app import create_app
from runglass.gateway.compat.durable_workflow.control_plane import VERSION, VERSION_HEADER
from runglass.sources.event_records import parse_line
from testkit import odd_inputs, odd_requests
from testkit.cursors import LISTS
from testkit.fuzzing import TYPES, fuzzed, graphql, outcome_of
from testkit.gateways import event
from testkit.routes import rest_routes, valid_request

REGISTRY = Registry(
    1, {key: Definition(key, AttributeType(type), 1, "", 0, 0, 1, False) for key, type in TYPES.items()}
)
EVERYTHING_STORED = """query ($id: String!, $zone: String, $bucket: TimeBucket) {
  executions(where: {workflowId: {eq: $id}}, first: 5) { nodes {
    startedAt closedAt durationMs runNumber parent { id: executionId }
        events(first: 3) { nodes { id: eventId at } }
    attributes { raw state value { text number instant list } } } }
  aggregate(
    where: {workflowId: {eq: $id}}
    groupBy: [{field: STARTED_AT, bucket: $bucket, timeZone: $zone}, {attribute: "tags"}]
    measures: [{op: SUM, attribute: "price"}, {op: AVG, attribute: "size"}, {op: SUM, field: DURATION_MS}
      {op: PERCENTILE, attribute: "due", percentile: 50}]
  ) { nodes { keys { text } values { text number } } }
}"""
ARGUMENTS = [
    "workflow(id: $text) { executions { totalCount } }",
    "execution(id: $text, workflowId: $text) { id: executionId }",
    "executions { nodes { attribute(key: $text) { raw } attributes(keys: [$text]) { raw } } }",
    "executions(where: {executionId: {startsWith: $text, ignoreCase: true}}) { totalCount }",
    "executions(where: {attribute: {key: $text, exists: true}}) { degraded { key } }",
    "executions(orderBy: {attribute: $text}) { totalCount }",
    "events(where: {workflowId: $text, type: {endsWith: $text}}) { nodes { id: eventId } }",
    "attributeJournal(key: $text) { key }",
    *(f'previewAttribute(key: "{key}", op: EQ, value: $text) {{ truncated }}' for key in odd_inputs.KEYS),
]
SLICED = [
    *(f"{field} PAGE" for field in ("executions", "events", "steps")),
    *(f'execution(id: "a") {{ {field} PAGE }}' for field in ("children", "events", "steps")),
]


@pytest.fixture(scope="module")
def stocked(gateway):
    tenant = gateway.tenant()
    tenant.register(**TYPES)
    attributes = {"size": 3, "price": 0.5, "due": 5_000, "tags": ["a"], "depot": "hull", "loose": True}
    tenant.ingest(
        *(
            event(name, sequence, at="2027-01-01T00:00:00Z", parent_workflow_id="a", attributes=attributes)
            | {"node_name": "pack", "node_status": "started"}
            for name in "abc"
            for sequence in (1, 2)
        )
    )
    return tenant


def shim(tenant, path, **parameters):
    query = "&".join(f"{name}={quote(text, errors='surrogatepass')}" for name, text in parameters.items())
    headers = {VERSION_HEADER: VERSION, "X-Namespace": tenant.namespace}
    return tenant.request("GET", f"{path}?{query[:30_000]}", headers=headers)


@pytest.mark.parametrize("dialect", Dialect)
@fuzzed(st.data(), times=5)
def test_text_gives_a_filter_or_a_placed_and_printable_refusal(dialect, data):
    text = data.draw(odd_inputs.queries(dialect is Dialect.FULL))
    try:
        Checker(REGISTRY, EXECUTIONS).selection(
            EVERYTHING, QueryText(text, dialect), instants.from_epoch_ms(2 * 10**12)
        )
    except InvalidQuery as error:
        message, position = error.message, error.details["position"]
    else:
        return
    assert message.isprintable()
    assert 0 <= position <= len(text)


@fuzzed(odd_inputs.as_json(odd_inputs.records), times=5)
def test_a_line_gives_an_event_or_a_short_and_printable_refusal(line):
    try:
        parse_line(line).event.digest()
    except InvalidRecord as error:
        message = error.message
    else:
        return
    assert message.isprintable()
    assert len(message) < 1_000


@fuzzed(
    st.binary(max_size=60).map(lambda body: base64.urlsafe_b64encode(b"checksum\x92" + body).decode())
    | odd_inputs.texts,
    times=5,
)
def test_bytes_that_we_did_not_issue_are_no_cursor(text):
    with pytest.raises(InvalidCursor):
        paging.Cursor.parse(text).position_in(paging.fingerprint("query"), [paging.SortRule(int)])


@fuzzed(odd_inputs.queries(is_full=True))
def test_the_full_dialect(stocked, outcomes, text):
    document = "query ($text: String) { executions(query: $text) { totalCount nodes { id: executionId } } }"

    outcomes[outcome_of(graphql(stocked, document, text=text))] += 1


@fuzzed(odd_inputs.queries(is_full=False))
def test_the_strict_dialect(stocked, outcomes, text):
    outcomes[outcome_of(shim(stocked, "/api/workflows", query=text))] += 1


@fuzzed(odd_inputs.as_json(odd_inputs.structured_queries))
def test_structured_queries(stocked, outcomes, query):
    body = b'{"namespace": "%b", "query": %b}' % (stocked.namespace.encode(), query)

    outcomes[outcome_of(stocked.request("POST", "/api/workflows/query", content=body))] += 1


@fuzzed(st.data(), st.sampled_from(sorted(LISTS)), times=2)
def test_forged_cursors(stocked, outcomes, monkeypatch, data, name):
    """The seal is no secret, so here every cursor has a good one."""
    monkeypatch.setattr(paging, "_sealed", lambda _, *members: b"checksum" + msgspec.msgpack.encode(members))
    listed = LISTS[name]
    prefix, separator, issued = listed.first_cursor(stocked).rpartition("~")
    cursor = paging.Cursor.parse(issued)
    now = data.draw(st.sampled_from([cursor.now, instants.EARLIEST, instants.LATEST]))
    forged = paging.encode_cursor(b"", now, data.draw(odd_inputs.positions_like(cursor.position)))

    outcomes["answered" if listed.goes_on(stocked, prefix + separator + forged) else "refused"] += 1


@fuzzed(odd_inputs.texts | odd_inputs.numerals)
def test_the_cursors_that_are_numbers(stocked, outcomes, text):
    token = base64.b64encode(text.encode(errors="surrogatepass")).decode()

    outcomes[outcome_of(shim(stocked, "/api/ehdb/events", after=text))] += 1
    outcomes[outcome_of(shim(stocked, "/api/workflows/a/runs/a/history", next_page_token=token))] += 1


@pytest.fixture
def registered(tenant):
    tenant.register(**TYPES)
    return tenant


@fuzzed(
    odd_inputs.as_json(odd_inputs.records),
    odd_inputs.zones,
    st.sampled_from(["MINUTE", "HOUR", "DAY", "WEEK", "MONTH"]),
)
def test_records_are_refused_or_stored_and_can_then_be_read(registered, outcomes, line, zone, bucket):
    outcome = outcome_of(registered.request("POST", f"/ingest/{registered.namespace}", content=line))
    outcomes[outcome] += 1
    if outcome == "answered":
        stored = parse_line(line).event
        workflow, run = (quote(id, safe="") for id in (stored.workflow_id, stored.execution_id))
        outcome_of(graphql(registered, EVERYTHING_STORED, id=stored.workflow_id, zone=zone, bucket=bucket))
        for path in (
            f"/api/workflows/{workflow}/runs/{run}",
            f"/api/workflows/{workflow}/runs/{run}/history",
            f"/api/workflows/{registered.namespace}/{workflow}/state",
            f"/api/ehdb/executions/{run}",
        ):
            outcome_of(shim(registered, path))


@fuzzed(st.sampled_from(ARGUMENTS), odd_inputs.texts | odd_inputs.numerals | odd_inputs.times, times=2)
def test_graphql_arguments(stocked, outcomes, selection, text):
    outcomes[outcome_of(graphql(stocked, f"query ($text: String!) {{ {selection} }}", text=text))] += 1


@pytest.fixture(scope="module")
def issued_ids(stocked):
    nodes = "nodes { id workflow { id } events { nodes { id } } steps { nodes { id } } }"
    return re.findall(r'"id": "(.+?)"', json.dumps(stocked.query(f"{{ executions {{ {nodes} }} }}")))


@fuzzed(st.data(), times=0.4)
def test_global_ids_name_the_object_that_has_them_or_none(stocked, issued_ids, outcomes, data):
    ids = data.draw(st.lists(odd_requests.ids_like(issued_ids), min_size=1, max_size=8))
    document = """query ($ids: [ID!]!, $id: String!) {
      nodes(ids: $ids) { id } execution(id: $id) { id } workflow(id: $id) { id }
    }"""

    response = graphql(stocked, document, ids=ids, id=ids[0])

    outcomes[outcome_of(response, "FORBIDDEN")] += 1
    if found := (response.json().get("data") or {}).get("nodes"):
        assert found == [{"id": id} if id in issued_ids else None for id in ids]


@fuzzed(st.data(), times=0.6)
def test_representations(stocked, issued_ids, outcomes, data):
    given = data.draw(st.lists(odd_requests.representations(stocked.namespace, issued_ids), max_size=3))
    document = (
        "query ($given: [_Any!]!) { _entities(representations: $given) { ... on RunglassNode { id } } }"
    )

    response = graphql(stocked, document, "/graphql/subgraph", given=given)

    outcomes[outcome := outcome_of(response)] += 1
    if outcome == "answered":
        assert {each["id"] for each in response.json()["data"]["_entities"] if each} <= {*issued_ids}


@fuzzed(st.data(), st.sampled_from(SLICED), times=0.6)
def test_slices_from_either_end(stocked, outcomes, data, field):
    arguments = "(first: $first, after: $after, last: $last, before: $before) { edges { cursor } }"
    document = f"query ($first: Int, $after: String, $last: Int, $before: String) {{ {field} }}"
    document = document.replace("PAGE", arguments)

    def cursors_in(response):
        return re.findall(r'"cursor": ?"(.+?)"', response.text)

    issued = cursors_in(graphql(stocked, document))
    response = graphql(stocked, document, **data.draw(odd_requests.slices(issued)))

    outcomes[outcome_of(response)] += 1
    assert len(cursors_in(response)) <= len(issued)


@fuzzed(st.data())
def test_a_pattern_reaches_no_namespace_that_the_token_lacks(sqlite_tenant, outcomes, data):
    own, neighbour = (
        sqlite_tenant.gateway.tenant(f"{sqlite_tenant.namespace}-{name}") for name in ("own", "other")
    )
    if not outcomes:
        own.ingest(event("own"))
        neighbour.ingest(event("other"))
    own.token = own.gateway.token(data.draw(st.sampled_from([own.namespace, f"{own.namespace[:-1]}*"])))
    names = data.draw(st.lists(odd_requests.patterns_like(own.namespace, neighbour.namespace), max_size=2))
    document = "query ($names: [String!]) { executions(namespaces: $names) { nodes { workflowId } } }"

    response = graphql(own, document, names=names)

    outcomes[outcome := outcome_of(response, "FORBIDDEN")] += 1
    if outcome == "answered":
        assert response.json()["data"]["executions"]["nodes"] in ([], [{"workflowId": "own"}])
    outcome_of(shim(own, "/metrics/workflows", namespace="".join(names[:1])))


def test_headers_that_are_not_text(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    requests = [
        {"method": "POST", "url": "/graphql", "json": {"query": "{ __typename }"}, "headers": {}},
        *(valid_request(route) for route in rest_routes(create_app(sqlite_gateway.settings))),
    ]
    for names in (["Authorization"], ["X-Namespace"], [VERSION_HEADER], ["Accept", "Content-Type", "Origin"]):
        for request in requests:
            headers = {"Authorization": f"Bearer {tenant.token}", **request["headers"]}
            headers["X-Namespace"] = tenant.namespace
            headers |= dict.fromkeys(names, b"Bearer \xff\xb2;q=\x85")
            response = sqlite_gateway.http.request(**request | {"headers": headers})

            assert response.status_code < 500 or response.status_code == 501, (names, request["url"])
