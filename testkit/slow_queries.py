"""Makes queries slow in the database, and checks that they are stopped."""

import json
import socket
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import msgspec

from runglass.gateway.settings import BackendSettings, ServerSettings
from testkit.gateways import running_gateway, settings_for, wait_until

# Well short of the default deadline, so that only a real cancellation can meet it.
STOPS_WITHIN_SECONDS = 15
SLOW = '(where: {taskQueue: {eq: "make this slow"}}) { nodes { id: executionId } }'
SLOW_QUERIES = {
    "root": f"{{ executions{SLOW} }}",
    "nested": f"{{ executions {{ nodes {{ children{SLOW} }} }} }}",
}


class Database:
    """A database of this module's own, seen from the outside."""

    def __init__(self, server, url):
        self.server = server
        self.url = url
        self._name = urlsplit(url).path[1:]
        self._ticks = 0

    def watch_sqlite(self, connection, *_):
        def tick():
            self._ticks += 1
            return 1

        if hasattr(connection, "create_function"):
            connection.create_function("tick", 0, tick)

    def sessions(self):
        """Each session's id, and the statement that it is running, if any."""
        return self.server.query(
            "SELECT pid, CASE state WHEN 'active' THEN query END FROM pg_stat_activity "
            f"WHERE datname = '{self._name}' AND backend_type = 'client backend'"
            if self.server.kind == "postgresql"
            else f"SELECT id, info FROM information_schema.processlist WHERE db = '{self._name}'"
        )

    def is_running(self, words):
        if self.server.kind != "sqlite":
            return any(words in (statement or "") for _, statement in self.sessions())
        before = self._ticks
        time.sleep(0.1)
        return self._ticks > before

    def slow_statement(self):
        """Many minutes of real work."""
        digits = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))
        names = [f"d{number}" for number in range(10)]
        terms = [f"{name}.n" for name in names] + ["tick()"] * (self.server.kind == "sqlite")
        tables = " CROSS JOIN ".join(f"digits {name}" for name in names)
        return f"WITH digits AS ({digits}) SELECT sum({' + '.join(terms)}) FROM {tables}"


@contextmanager
def serving(database, pool_size, **timeouts):
    settings = settings_for(database.url, server=ServerSettings(**timeouts))
    backends = {"main": BackendSettings(url=database.url, pool_size=pool_size)}
    with running_gateway(msgspec.structs.replace(settings, backends=backends)) as gateway:
        yield gateway


def assert_stopped(database, tenant, words):
    wait_until(lambda: not database.is_running(words), STOPS_WITHIN_SECONDS)
    # A busy machine may miss a short deadline, but a lost connection would miss every one.
    wait_until(lambda: "errors" not in tenant.graphql("{ executions { totalCount } }"), STOPS_WITHIN_SECONDS)


@contextmanager
def unfinished_request(tenant, path, body):
    """The client hangs up when the block ends."""
    address, content = urlsplit(tenant.gateway.url), json.dumps(body)
    with socket.create_connection((address.hostname, address.port)) as client:
        client.sendall(
            f"POST {path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {tenant.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        yield
