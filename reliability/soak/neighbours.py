"""The other systems of the soak: an engine that the gateway follows, and an identity provider."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import httpx2

from testkit import durable_tables, servers
from testkit.deployments import Deployment
from testkit.figures import check_equal
from testkit.gateways import Gateway, Tenant, wait_until
from testkit.oidc_provider import CLIENT, OidcProvider, running_oidc_provider
from testkit.source_databases import engine_database

from ..answers import TOTAL
from ..gateways import TIMEOUT_SECONDS

FOLLOWED = "followed"
_CLOSED = '{ executions(query: "Status = completed") { totalCount } }'


class Neighbours:
    def __init__(self, engine: Any, provider: OidcProvider) -> None:
        self._engine, self._provider = engine, provider
        self._runs = [durable_tables.Run(engine, "first")]

    def run_a_workflow(self) -> str:
        """Closes the open run and starts another, so that the follower sees most runs in both states."""
        self._runs[-1].close("completed")
        self._runs.append(durable_tables.Run(self._engine, f"run-{len(self._runs)}", age=timedelta(0)))
        return "Runs of the followed engine"

    def check_followed(self, gateway: Gateway) -> None:
        def count(document: str) -> int:
            return int(gateway.tenant(FOLLOWED).query(document)["executions"]["totalCount"])

        wait_until(lambda: (count(TOTAL), count(_CLOSED) + 1) == (len(self._runs),) * 2, TIMEOUT_SECONDS)

    def register(self, gateway: Gateway) -> None:
        self._provider.configure(gateway.url)

    def sign_in(self, gateway: Gateway) -> str:
        """A new browser signs in at the provider, reads with the session's token, and signs out."""
        options: dict[str, Any] = {"timeout": TIMEOUT_SECONDS, "trust_env": False, "verify": False}  # no TLS
        with httpx2.Client(base_url=gateway.url, follow_redirects=True, **options) as browser:
            console = browser.post(browser.get("/auth/sign-in").url, data={"user": "ana"})
            check_equal("Where a sign-in ends", str(console.url), f"{gateway.url}/")
            Tenant(gateway, FOLLOWED, browser.post("/auth/token").json()["token"]).query(TOTAL)
            browser.post("/auth/sign-out").raise_for_status()
            check_equal("A token after signing out", browser.post("/auth/token").json().get("token"), None)
        return "Sign-ins"


@contextmanager
def neighbours_of(deployment: Deployment) -> Iterator[Neighbours]:
    """The engine is Durable Workflow's tables in a SQLite file."""
    with engine_database(servers.SQLiteServer()) as engine, running_oidc_provider() as provider:
        durable_tables.create(engine)
        durable_tables.reset(engine)
        engine.call(lambda connection: connection.exec_driver_sql("PRAGMA journal_mode = WAL"))
        source = {"kind": "durable-workflow", "url": engine.reader_url, "source_namespace": "default"}
        deployment.sections["sources.engine"] = source | {"namespace": FOLLOWED}
        grants = f'[{{"groups": "on-call", "namespaces": "{FOLLOWED}", "scopes": ["read"]}}]'
        deployment.sections["auth"] = {"oidc_issuer": provider.issuer, "grants": grants, **CLIENT}
        yield Neighbours(engine, provider)
