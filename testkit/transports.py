"""Sends a request over each transport, and tells whether its token was accepted."""

import itertools
import json

from websockets.exceptions import ConnectionClosed

from testkit.gateways import event
from testkit.subscribers import raw_socket

PAGES = {"/", "/console/{name:path}", "/graphiql", "/graphiql/{name:path}"}
PUBLIC = PAGES | {"/api/health", "/healthz", "/openapi.json", "/readyz"}
RPC_MEMBERS = {
    "QueryWorkflows": {"query_json": "e30="},
    "ListSearchAttributeTypes": {},
    "RegisterSearchAttributeType": {"key": "size", "type": "int"},
    "ReprojectSearchAttribute": {"key": "size"},
    "QuerySearchAttribute": {"key": "size", "op": "exists"},
}
LET_IN, UNAUTHENTICATED, FORBIDDEN = "let in", "UNAUTHENTICATED", "FORBIDDEN"
TICKS = itertools.count(1)


def over_http(owner, method, url, headers=None, **options):
    def attempt(bearer):
        response = owner.gateway.http.request(method, url, headers=(headers or {}) | bearer, **options)
        status = response.status_code
        # A command and a tier with no worker are refused too, but only once the caller is let in.
        outcomes = {401: UNAUTHENTICATED, 403: FORBIDDEN, **dict.fromkeys((200, 201, 405, 501), LET_IN)}
        return outcomes.get(status, status), response.text

    return attempt


def outcome_of(errors):
    return errors[0]["extensions"]["code"] if errors else LET_IN


def by_post(owner, document, bearer):
    response = owner.gateway.http.post("/graphql", json={"query": document}, headers=bearer)
    return outcome_of(response.json().get("errors")), response.text


def by_get(owner, document, bearer):
    response = owner.gateway.http.get("/graphql", params={"query": document}, headers=bearer)
    return outcome_of(response.json().get("errors")), response.text


def by_event_stream(owner, document, bearer):
    headers = {"Accept": "text/event-stream", **bearer}
    with owner.gateway.http.stream("POST", "/graphql", json={"query": document}, headers=headers) as response:
        if not response.headers["content-type"].startswith("text/event-stream"):
            return outcome_of(json.loads(response.read()).get("errors")), response.text
        if document.startswith("subscription"):  # a change, so that there is a message to read
            owner.ingest(event("ticker", next(TICKS)))
        data = next(line for line in response.iter_lines() if line.startswith("data:"))
        return outcome_of(json.loads(data.removeprefix("data:")).get("errors")), data


def by_socket(owner, document, bearer):
    with raw_socket(owner.gateway) as socket:
        socket.send("connection_init", payload=bearer)
        try:
            socket.receive()
        except ConnectionClosed as closed:
            return {4403: UNAUTHENTICATED}[closed.rcvd.code], closed.rcvd.reason
        socket.subscribe(document)
        if document.startswith("subscription") and not socket.early:
            owner.ingest(event("ticker", next(TICKS)))
        message = socket.receive()
    errors = message["payload"] if message["type"] == "error" else message["payload"].get("errors")
    return outcome_of(errors), json.dumps(message)
