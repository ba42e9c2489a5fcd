"""Plain clients of the two subscription transports."""

import json
from contextlib import contextmanager

from websockets.sync.client import connect

from testkit.gateways import event

CHANGES = """
subscription ($where: Filter, $query: String, $after: String) {
  executionChanges(where: $where, query: $query, after: $after) {
    cursor matches node { id: executionId workflowId status }
  }
}"""
EVENTS = """
subscription ($where: EventFilter, $after: String) {
  events(where: $where, after: $after) { cursor node { type sequence execution { workflowId } } }
}"""
PATIENCE = 20


def socket_url(gateway):
    return f"ws{gateway.url.removeprefix('http')}/graphql"


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self.early = []

    def send(self, type, **members):
        self.connection.send(json.dumps({"type": type, **members}))

    def receive(self):
        return self.early.pop(0) if self.early else json.loads(self.connection.recv(PATIENCE))

    def subscribe(self, document, id="1", extensions=None, **variables):
        """Returns once the subscription is in place."""
        self.send(
            "subscribe", id=id, payload={"query": document, "variables": variables, "extensions": extensions}
        )
        self.send("ping")
        while (message := json.loads(self.connection.recv(PATIENCE)))["type"] != "pong":
            self.early.append(message)

    def take(self):
        message = self.receive()
        assert message["type"] == "next", message
        assert "errors" not in message["payload"], message
        (value,) = message["payload"]["data"].values()
        return value

    def change(self):
        change = self.take()
        return change["node"]["id"], change["matches"]

    def error(self):
        message = self.receive()
        assert message["type"] == "error", message
        return {"message": message["payload"][0]["message"], **message["payload"][0]["extensions"]}


@contextmanager
def raw_socket(gateway, **options):
    options.setdefault("subprotocols", ["graphql-transport-ws"])
    with connect(socket_url(gateway), proxy=None, close_timeout=1, **options) as connection:
        yield Socket(connection)


@contextmanager
def socket_of(tenant, **options):
    with raw_socket(tenant.gateway, **options) as socket:
        socket.send("connection_init", payload={"Authorization": f"Bearer {tenant.token}"})
        assert socket.receive() == {"type": "connection_ack"}
        yield socket


@contextmanager
def subscribed(tenant, document=CHANGES, **variables):
    with socket_of(tenant) as socket:
        socket.subscribe(document, **variables)
        yield socket


def stream_of(tenant, document, **variables):
    headers = {"Authorization": f"Bearer {tenant.token}", "Accept": "text/event-stream"}
    body = {"query": document, "variables": variables}
    return tenant.gateway.http.stream("POST", "/graphql", json=body, headers=headers, timeout=PATIENCE)


def events_in(response):
    """Pairs of an event's name and its data."""
    name = None
    for line in response.iter_lines():
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            yield name, json.loads(value or "null")


def changes_cursor(tenant, **variables):
    document = "query ($where: Filter) { executions(where: $where) { changesCursor } }"
    return tenant.query(document, **variables)["executions"]["changesCursor"]


def run(id, sequence=1, event_type="started", **members):
    """An event of one workflow's run. Runs of one workflow share a shard, so their changes come in order."""
    return event("flow", sequence, event_type, execution_id=id, **members)
