"""Real gateways on loopback, and a tenant's view of one."""

import asyncio
import json
import secrets
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import orjson
import uvicorn

from runglass.gateway import server
from runglass.gateway.app import create_app
from runglass.gateway.auth import mint_token
from runglass.gateway.settings import AuthSettings, BackendSettings, NamespaceSettings, Settings
from runglass.gateway.settings.deployment import cluster_of
from testkit.database_copies import copy_schema

SECRET = "a secret for the tests, long enough to be accepted"


def settings_for(*database_urls, **sections):
    """With several databases, every namespace is sharded over them: main, shard-1, shard-2 and so on."""
    backends = {
        f"shard-{n}" if n else "main": BackendSettings(url=url) for n, url in enumerate(database_urls)
    }
    sections.setdefault("auth", AuthSettings(secret=SECRET))
    sections.setdefault("namespaces", {"*": NamespaceSettings(backends=tuple(backends))})
    return Settings(backends=backends, **sections)


def migrate(settings):
    async def run():
        cluster = cluster_of(settings)
        try:
            for backend in cluster.backends.values():
                await backend.migrate()
        finally:
            await cluster.close()

    for backend in settings.backends.values():
        copy_schema(backend.url)
    asyncio.run(run())


@contextmanager
def running_gateway(settings):
    """Migrates the databases, and serves them from a thread of this process."""
    migrate(settings)
    with server.listen("127.0.0.1", 0) as listener:
        url = server.url_of(listener)
        running = uvicorn.Server(uvicorn.Config(create_app(settings, url), log_config=None, lifespan="on"))
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: running.started or not thread.is_alive())
            assert running.started
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as http:
                yield Gateway(url, settings, http)
        finally:
            running.should_exit = True
            thread.join()


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition did not come true in time"
        time.sleep(0.02)
    return value


@dataclass
class Gateway:
    url: str
    settings: Settings
    http: httpx2.Client

    def token(self, *namespaces, scopes=("read",), subject="tester", ttl_seconds=3600, **options):
        return mint_token(
            self.settings.auth,
            namespaces=namespaces,
            permissions=scopes,
            subject=subject,
            ttl_seconds=ttl_seconds,
            **options,
        )

    def tenant(self, namespace=None):
        """A fresh namespace by default, so that tests can share one gateway."""
        namespace = namespace or f"test-{secrets.token_hex(6)}"
        return Tenant(self, namespace, self.token(namespace, scopes=("read", "ingest", "admin")))


@dataclass
class Tenant:
    gateway: Gateway
    namespace: str
    token: str

    def request(self, method, path, *, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return self.gateway.http.request(method, path, headers=headers, **options)

    def ingest(self, *events):
        lines = "\n".join(json.dumps(event) for event in events)
        response = self.request("POST", f"/ingest/{self.namespace}", content=lines)
        assert response.status_code == 200, response.text
        return response.json()

    def graphql(self, document, **variables):
        """Returns the whole answer, with any errors."""
        return self.request("POST", "/graphql", json={"query": document, "variables": variables}).json()

    def query(self, document, **variables):
        answer = self.graphql(document, **variables)
        assert "errors" not in answer, answer["errors"]
        return answer["data"]

    def error(self, document, **variables):
        """The first error's message, beside its extensions."""
        error = self.graphql(document, **variables)["errors"][0]
        return {"message": error["message"], **error["extensions"]}

    def register(self, **types):
        for key, type in types.items():
            self.query(
                "mutation ($key: String!, $type: AttributeType!) "
                "{ registerAttribute(key: $key, type: $type) { version } }",
                key=key,
                type=type.upper(),
            )

    def workflow_ids(self, where=None, order_by=None):
        document = (
            "query ($where: Filter, $orderBy: [Order!]) "
            "{ executions(where: $where, orderBy: $orderBy, first: 1000) { nodes { workflowId } } }"
        )
        nodes = self.query(document, where=where, orderBy=order_by)["executions"]["nodes"]
        return [node["workflowId"] for node in nodes]


def event(workflow_id, sequence=1, event_type="started", **members):
    return {"workflow_id": workflow_id, "sequence": sequence, "event_type": event_type, **members}


def request_body(document, variables):
    return orjson.dumps({"query": document, "variables": variables})
