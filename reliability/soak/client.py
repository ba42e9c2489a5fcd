"""What the soak's clients do. Each action raises on any answer that is not a success."""

import json
import select
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from urllib.parse import urlsplit

from runglass.backends.plan.scans import MOST_SUBQUERIES
from runglass.gateway.compat.durable_workflow.control_plane import VERSION, VERSION_HEADER
from testkit import monitors
from testkit.deployments import Deployment
from testkit.figures import check_equal
from testkit.gateways import Tenant
from testkit.subscribers import CHANGES, EVENTS, changes_cursor, events_in, stream_of, subscribed

from ..ledger import Ledger, Record
from .expiring import RETENTION, RETENTION_SECONDS, expiring_in

_GROUPS = """aggregate(groupBy: [{field: WORKFLOW_TYPE}, {attribute: "Region"}], measures: [
  {op: COUNT}, {op: PERCENTILE, field: DURATION_MS, percentile: 95}
]) { nodes { keys { text } values { number } } }"""
SLOW_QUERY = "{" + " ".join(f"a{n}: {_GROUPS}" for n in range(5)) + "}"
_PAGE = """query ($query: String, $after: String) { executions(query: $query, first: 20, after: $after) {
  nodes { id: executionId status startedAt attributes { key raw } } pageInfo { endCursor }
} }"""
_DETAIL = """query ($id: String!) { execution(id: $id) {
  status events { nodes { type at } } children { totalCount } workflow { id: workflowId }
} }"""
_EVENT_IDS = "subscription ($after: String) { events(after: $after) { cursor node { id: eventId } } }"
_FURTHER_READS = (
    '{ steps(query: "Status = failed ORDER BY Duration", first: 20) { totalCount nodes { id name } } }',
    "{ aggregateSteps(groupBy: {field: NAME}, measures: {op: AVG, field: WAIT_MS}) { nodes { estimated } } }",
    "{ executions(last: 20) { nodes { id steps { nodes { name status } } } } }",
    '{ compare(selection: "Status = failed") { differences { query } } }',
    "{ views { name } monitors { state } alerts { nodes { state } } }",
)
_COUNT = "query ($query: String) { executions(query: $query) { totalCount } }"
_ENTITY = "query ($given: [_Any!]!) { _entities(representations: $given) { __typename } }"
# An alert fires for the newest run of a kind, and resolves a few seconds after that run was written.
_MONITOR = {
    "name": "newest",
    "groupBy": ["WorkflowId"],
    "condition": "> 0",
    "channels": ["hook"],
}
# The other runs expire, so that the data stays level. These are there for the last check.
_SHARE_THAT_LASTS = 0.02
_SHIM_PATHS = (
    *("/api/workflows", "/api/workflows/run-1", "/api/workflows/run-1/runs/run-1/history"),
    *("/api/ehdb/executions", "/api/ehdb/executions/run-1/events", "/api/attribute-types"),
)


@dataclass
class SoakClient:
    """The requests of one tenant."""

    tenant: Tenant
    ledger: Ledger
    rng: Random
    kept_seconds: int
    received: list[int] = field(default_factory=list)
    cursor: str | None = None
    _expiring: list[int] = field(default_factory=list)  # event ids
    _all_expire_at: float = 0

    def set_up(self, executions: int) -> None:
        self.tenant.register(**self.ledger.types)
        self.cursor = changes_cursor(self.tenant)
        self._send(self.ledger.draw(executions))
        age = RETENTION_SECONDS - self.kept_seconds + 3
        monitors.save(self.tenant, query=f"WorkflowType = heartbeat AND ClosedAt > now - {age}s", **_MONITOR)

    def write(self) -> str:
        return self._send(
            self.ledger.draw(1) if self.rng.random() < _SHARE_THAT_LASTS else self._short_lived()
        )

    def let_runs_expire(self, deployment: Deployment) -> None:
        """Purges them without waiting for the gateway's next pass, and takes them out of the ledger."""
        time.sleep(max(0, self._all_expire_at - time.time()))
        deployment.succeed("purge", self.tenant.namespace, f"--older-than={RETENTION}", "--yes")
        for id in self._expiring:
            del self.ledger.acknowledged[id]

    def read(self) -> str:
        choice = self.rng.random()
        if choice < 0.1:
            self.tenant.query(f"{{ {_GROUPS} executions {{ totalCount }} }}")
        elif choice < 0.4:
            self.read_uncached()
        else:
            query = f"Total > {self.rng.randrange(900)} AND Region = 'eu'" if choice < 0.7 else None
            page = self.tenant.query(_PAGE, query=query)["executions"]
            if choice > 0.9:
                self.tenant.query(_PAGE, after=page["pageInfo"]["endCursor"])
        return "GraphQL reads"

    def read_uncached(self) -> None:
        """Sends a document that was never seen before, so that the caches fill and must evict."""
        self.tenant.query(_DETAIL.replace("status", f"s{self.rng.randrange(10**9)}: status"), id="run-1")

    def read_twice(self) -> None:
        """A worker keeps the operation of a request that it has seen before."""
        query = f"Total > {self.rng.randrange(10**9)} AND Region = 'eu'"
        for _ in range(2):
            self.tenant.query(_PAGE, query=query)

    def read_with_joins(self) -> None:
        limits = self.rng.sample(range(10**6), MOST_SUBQUERIES)
        tests = (f"NOT HAS STEP (Duration < {limit}ms AND Name = charge)" for limit in limits)
        self.tenant.query(_COUNT, query=" AND ".join(tests))

    def read_further(self) -> str:
        if (document := self.rng.choice((*_FURTHER_READS, _ENTITY, None))) is None:
            check_equal("A scrape", self.tenant.request("GET", "/metrics/workflows").status_code, 200)
        elif document is _ENTITY:
            key = {
                "__typename": "RunglassWorkflow",
                "namespace": self.tenant.namespace,
                "workflowId": "run-1",
            }
            body = {"query": document, "variables": {"given": [key]}}
            answer = self.tenant.request("POST", "/graphql/subgraph", json=body).json()
            check_equal("An entity", answer["data"], {"_entities": [{"__typename": "RunglassWorkflow"}]})
        else:
            self.tenant.query(document)
        return "Reads of steps, comparisons, alerts, entities and workflow metrics"

    def save_a_view(self) -> str:
        view = {"name": str(self.rng.randrange(5)), "query": f"Total > {self.rng.randrange(900)}"}
        self.tenant.query("mutation ($view: ViewInput!) { saveView(view: $view) { name } }", view=view)
        return "Views saved"

    def fire_an_alert(self) -> str:
        return self._send(self._short_lived(workflow_type="heartbeat"))

    def read_a_shim(self) -> str:
        name, path = self.tenant.namespace, self.rng.choice((*_SHIM_PATHS, None))
        if path is None:
            body = {"namespace": name, "query": {"orders": [{"column": "Total"}]}}
            response = self.tenant.request("POST", "/api/workflows/query", json=body)
        else:
            headers = {VERSION_HEADER: VERSION, "X-Namespace": name}
            response = self.tenant.request("GET", path, headers=headers, params={"namespace": name})
        check_equal(f"{response.url}: {response.text:.200}", response.status_code, 200)
        return "Shim reads"

    def call_rpc(self) -> str:
        path = "/hopskip.console.v1.ConsoleService/ListSearchAttributeTypes"
        response = self.tenant.request("POST", path, json={"namespace": self.tenant.namespace})
        check_equal("The attributes, over RPC", len(response.json()["declarations"]), len(self.ledger.types))
        return "RPC calls"

    def follow(self) -> str:
        """Resumes where the last call stopped, over either transport, and leaves after a few events."""
        pending = len(self.ledger.acknowledged) - len(self.received)
        over_socket = self.rng.random() < 0.5
        with self._messages(over_socket, _EVENT_IDS, self.cursor) as messages:
            for message in islice(messages, max(pending, 0)):
                self.received.append(int(message["node"]["id"]))
                self.cursor = message["cursor"]
        return f"Subscriptions over {'WebSocket' if over_socket else 'server-sent events'}"

    def disconnect(self) -> str:
        """Subscribes, and then drops the connection with no close message."""
        with subscribed(self.tenant, self.rng.choice((CHANGES, EVENTS))) as client:
            client.connection.socket.shutdown(socket.SHUT_RDWR)
        return "Subscribers that vanished"

    def hang_up(self) -> str:
        body, address = json.dumps({"query": SLOW_QUERY}), urlsplit(self.tenant.gateway.url)
        headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {self.tenant.token}\r\n"
        headers += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        with socket.create_connection((address.hostname, address.port)) as connection:
            connection.sendall(f"POST /graphql HTTP/1.1\r\n{headers}\r\n{body}".encode())
            if select.select([connection], [], [], self.rng.uniform(0.002, 0.1))[0]:
                check_equal("A slow query", connection.recv(12), b"HTTP/1.1 200")
                return "GraphQL reads"
        return "Clients that hung up mid-query"

    def _short_lived(self, **fields: str) -> list[Record]:
        at = expiring_in(self.kept_seconds)
        self._all_expire_at = time.time() + self.kept_seconds
        records = [record | fields | {"at": at} for record in self.ledger.draw(1)]
        self._expiring.extend([record["event_id"] for record in records])
        return records

    def _send(self, records: list[Record]) -> str:
        check_equal("A write", self.ledger.send(self.tenant, records), 200)
        return "Writes"

    @contextmanager
    def _messages(self, over_socket: bool, document: str, after: str | None) -> Iterator[Iterator[Record]]:
        if over_socket:
            with subscribed(self.tenant, document, after=after) as client:
                yield iter(client.take, None)
        else:
            with stream_of(self.tenant, document, after=after) as response:
                check_equal("An event stream", response.status_code, 200)
                yield (data["data"]["events"] for _, data in events_in(response))
