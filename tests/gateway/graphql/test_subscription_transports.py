"""graphql-transport-ws and server-sent events."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace

import httpx2
import pytest
from gql import Client, GraphQLRequest
from gql.transport.websockets import WebsocketsTransport
from starlette.datastructures import Headers
from websockets import ConnectionClosed, InvalidStatus

from runglass.gateway.graphql import event_streams, websocket
from runglass.gateway.graphql.origins import Origin, origin_of
from runglass.gateway.graphql.route import MAX_BODY_BYTES
from runglass.gateway.settings import ServerSettings
from testkit import commands
from testkit.gateways import Gateway, Tenant, running_gateway, settings_for
from testkit.subscribers import (
    CHANGES,
    EVENTS,
    PATIENCE,
    changes_cursor,
    events_in,
    raw_socket,
    run,
    socket_of,
    socket_url,
    stream_of,
    subscribed,
)


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.receive()
    return closed.value.rcvd.code


@pytest.mark.parametrize("place", ["init_payload", "headers"])
def test_a_stock_client_queries_and_then_subscribes_on_one_socket(sqlite_tenant, place):
    tenant = sqlite_tenant
    credentials = {place: {"Authorization": f"Bearer {tenant.token}"}}

    async def first_change():
        transport = WebsocketsTransport(
            socket_url(tenant.gateway), connect_args={"proxy": None}, **credentials
        )
        async with asyncio.timeout(PATIENCE), Client(transport=transport) as session:
            page = await session.execute(GraphQLRequest("{ executions { changesCursor } }"))
            tenant.ingest(run("a"))
            request = GraphQLRequest(CHANGES, variable_values={"after": page["executions"]["changesCursor"]})
            async with aclosing(session.subscribe(request)) as messages:
                return (await anext(messages))["executionChanges"]["node"]

    assert asyncio.run(first_change()) == {"id": "a", "workflowId": "flow", "status": "RUNNING"}


def test_a_completed_subscription_sends_no_more_and_frees_its_id(sqlite_tenant):
    with subscribed(sqlite_tenant) as socket:
        socket.send("complete", id="1")
        socket.subscribe(EVENTS)
        for sequence in (1, 2):
            sqlite_tenant.ingest(run("a", sequence))

            assert socket.take()["node"]["sequence"] == str(sequence)


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("null", 4400),
        ('{"type": "next"}', 4400),
        ('{"type": "subscribe", "id": "2"}', 4400),
        ('{"type": "connection_init"}', 4429),
        (json.dumps({"type": "subscribe", "id": "1", "payload": {"query": EVENTS}}), 4409),
        pytest.param(" " * (MAX_BODY_BYTES + 1), 1009, id="too large"),
    ],
)
def test_a_breach_of_the_protocol_closes_the_socket(sqlite_tenant, message, code):
    with subscribed(sqlite_tenant) as socket:
        socket.connection.send(message)

        assert close_code(socket) == code


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (None, 4408),
        ({"type": "connection_init"}, 4403),
        ({"type": "connection_init", "payload": {"Authorization": "Bearer wrong"}}, 4403),
        ({"type": "connection_init", "payload": {"Authorization": 7}}, 4403),
        ({"type": "subscribe", "id": "1", "payload": {"query": EVENTS}}, 4401),
    ],
)
def test_a_socket_must_begin_with_a_good_token(sqlite_gateway, monkeypatch, message, code):
    monkeypatch.setattr(websocket, "INIT_SECONDS", PATIENCE if message else 0.05)
    with raw_socket(sqlite_gateway) as socket:
        if message:
            socket.send(**message)

        assert close_code(socket) == code


def test_another_subprotocol_is_refused(sqlite_gateway):
    with raw_socket(sqlite_gateway, subprotocols=["graphql-ws"]) as socket:
        assert close_code(socket) == 4406


def test_only_the_gateways_own_pages_and_listed_origins_may_open_a_socket(tmp_path, caplog):
    server = ServerSettings(cors_origins=("https://app.example.com",))
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'a.db'}", server=server)) as gateway:
        for origin in (gateway.url, "https://app.example.com"):
            with socket_of(gateway.tenant(), origin=origin):
                pass
        with pytest.raises(InvalidStatus, match="403"), raw_socket(gateway, origin="https://example.com"):
            pass
    (advice,) = [message for message in caplog.messages if "Refused a WebSocket" in message]
    assert "proxy_set_header Host $http_host" in advice
    assert "RUNGLASS_CORS_ORIGINS" in advice


@pytest.mark.parametrize(
    ("document", "code"),
    [
        ('subscription { events(namespace: "other") { cursor } }', "FORBIDDEN"),
        ('subscription { events(after: "nonsense") { cursor } }', "INVALID_QUERY"),
        ('subscription { executionChanges(query: "Status =") { cursor } }', "INVALID_QUERY"),
        ("subscription { events { cursor } executionChanges { cursor } }", "INVALID_QUERY"),
        ("subscription { events @skip(if: true) { cursor } }", "INVALID_QUERY"),
        ("subscription { __typename }", "INVALID_QUERY"),
        (
            "subscription { executionChanges { node { children(first: 1000) "
            "{ nodes { children(first: 1000) { nodes { id: executionId } } } } } } }",
            "INVALID_QUERY",
        ),
    ],
)
def test_both_transports_refuse_what_a_query_could_not_ask(sqlite_tenant, document, code):
    with subscribed(sqlite_tenant, document) as socket, stream_of(sqlite_tenant, document) as response:
        (_, answer), last = events_in(response)

        assert socket.error()["code"] == answer["errors"][0]["extensions"]["code"] == code
        assert last == ("complete", None)


def test_an_event_stream_carries_changes_and_keeps_itself_alive(sqlite_tenant, monkeypatch):
    monkeypatch.setattr(event_streams, "KEEP_ALIVE_SECONDS", 0.01)
    with stream_of(sqlite_tenant, CHANGES) as response:
        lines = response.iter_lines()
        assert [next(lines) for _ in range(4)] == [":", "", ":", ""]
        sqlite_tenant.ingest(run("a"))

        assert next(line for line in lines if line not in (":", "")) == "event: next"
        assert json.loads(next(lines).removeprefix("data:"))["data"]["executionChanges"]["node"]["id"] == "a"
        assert response.headers["content-type"] == "text/event-stream; charset=utf-8"


def test_an_event_stream_can_be_opened_with_get_by_a_client_that_prefers_json(sqlite_tenant):
    tenant = sqlite_tenant
    parameters = {"query": EVENTS, "variables": json.dumps({"after": changes_cursor(tenant)})}
    headers = {"Authorization": f"Bearer {tenant.token}", "Accept": "application/json, text/event-stream"}
    tenant.ingest(run("a"))

    with tenant.gateway.http.stream("GET", "/graphql", params=parameters, headers=headers) as response:
        assert next(events_in(response))[1]["data"]["events"]["node"]["type"] == "started"


def test_a_query_over_an_event_stream_is_one_event(sqlite_tenant):
    with stream_of(sqlite_tenant, "{ executions { totalCount } }") as response:
        (name, answer), last = events_in(response)

    assert (name, answer["data"], last) == ("next", {"executions": {"totalCount": "0"}}, ("complete", None))


def test_an_event_stream_needs_a_token_and_a_subscription_needs_a_stream(sqlite_tenant):
    with stream_of(replace(sqlite_tenant, token="wrong"), EVENTS) as response:
        assert response.status_code == 401
    assert "text/event-stream" in sqlite_tenant.error(EVENTS)["message"]


def test_an_expiring_token_ends_both_transports_with_a_cursor_to_resume_from(sqlite_tenant):
    brief = replace(sqlite_tenant, token=sqlite_tenant.gateway.token(sqlite_tenant.namespace, ttl_seconds=3))
    with subscribed(brief) as socket, stream_of(brief, CHANGES) as response:
        (_, answer), _ = events_in(response)
        error = socket.error()
        assert error["code"] == answer["errors"][0]["extensions"]["code"] == "UNAUTHENTICATED"
        assert close_code(socket) == 4403
    sqlite_tenant.ingest(run("a"))

    with subscribed(sqlite_tenant, after=error["cursor"]) as socket:
        assert socket.change() == ("a", True)


def test_a_server_that_is_told_to_stop_ends_its_subscriptions(environment):
    token = commands.run(environment, "token", "--namespace", "orders").stdout.strip()
    with commands.serving(environment) as (process, endpoint):
        url = endpoint.removesuffix("/graphql")
        with httpx2.Client(base_url=url, trust_env=False) as http:
            tenant = Tenant(Gateway(url, None, http), "orders", token)
            with subscribed(tenant) as socket, stream_of(tenant, CHANGES) as response:
                process.terminate()
                (_, answer), _ = events_in(response)

                assert answer["errors"][0]["message"] == "The server is stopping."
                assert close_code(socket) == 1012


@pytest.mark.parametrize(
    ("origin", "headers", "expected"),
    [
        ("https://runs.example:8443", {"host": "runs.example:8443"}, Origin.TRUSTED),
        ("https://runs.example", {"host": "Runs.Example:443"}, Origin.TRUSTED),
        ("http://[::1]:8000", {"host": "[::1]:8000"}, Origin.TRUSTED),
        (
            "https://runs.example",
            {"host": "gateway:8000", "x-forwarded-host": "runs.example, lb"},
            Origin.TRUSTED,
        ),
        (
            "https://a.example:8",
            {"host": "gateway", "forwarded": 'for=x;Host="a.example:8", host=lb'},
            Origin.TRUSTED,
        ),
        ("https://runs.example", {"host": "gateway:8000", "sec-fetch-site": "same-origin"}, Origin.TRUSTED),
        ("https://runs.example:8443", {"host": "runs.example"}, Origin.SAME_HOST),
        ("https://runs.example:8443", {"host": "runs.example:443"}, Origin.FOREIGN),
        ("https://runs.example", {"host": "runs.example:8443"}, Origin.FOREIGN),
        (
            "https://runs.example.org",
            {"host": "runs.example", "sec-fetch-site": "cross-site"},
            Origin.FOREIGN,
        ),
        (
            "https://other.runs.example",
            {"host": "runs.example", "sec-fetch-site": "same-site"},
            Origin.FOREIGN,
        ),
        ("null", {"host": "runs.example"}, Origin.FOREIGN),
    ],
)
def test_a_page_is_known_as_ours_behind_a_proxy(origin, headers, expected):
    assert origin_of(Headers({"origin": origin, **headers}), ()) is expected


def test_a_page_on_our_host_and_an_unknown_port_must_bring_its_own_token(sqlite_tenant):
    headers = {"X-Forwarded-Host": "runs.example", "Authorization": f"Bearer {sqlite_tenant.token}"}
    page = {"origin": "https://runs.example:8443", "additional_headers": headers}
    with socket_of(sqlite_tenant, **page):
        pass
    with raw_socket(sqlite_tenant.gateway, **page) as socket:
        socket.send("connection_init")

        assert close_code(socket) == 4403
