"""Serves sample data from a temporary database, and prints a token for it."""

import asyncio
import json
import secrets
import signal
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

import click
import httpx2

from ..backends.store import open_store
from ..core.access import Grant, Permission
from ..core.records import EventRecord
from ..core.values import AttributeType
from ..sources.event_records import parse_event
from ..sources.sample import SAMPLE_ATTRIBUTES, SAMPLE_MONITORS, SAMPLE_VIEWS, later_events, sample_events
from . import server
from .auth import mint_token
from .settings import AuthSettings, BackendSettings, Settings
from .settings.deployment import cluster_of

_TOKEN_SECONDS = 7 * 24 * 60 * 60
_FIRST_QUERY = (
    "{ executions(where: {status: {eq: FAILED}}, first: 3) { nodes { workflowId workflowType startedAt } } }"
)


def run_demo(host: str, port: int, still: bool) -> None:
    # By default SIGTERM ends the process at once, which would leave the folder behind.
    signal.signal(signal.SIGTERM, lambda _number, _frame: sys.exit(0))
    with (
        server.listen(host, port) as listener,
        tempfile.TemporaryDirectory(prefix="runglass-demo-") as folder,
    ):
        settings = Settings(
            backends={"demo": BackendSettings(url=f"sqlite:///{folder}/demo.db")},
            auth=AuthSettings(secret=secrets.token_hex(32)),
        )
        asyncio.run(_load_samples(settings))
        token = mint_token(
            settings.auth,
            namespaces=list(SAMPLE_ATTRIBUTES),
            permissions=[Permission.READ, Permission.INGEST, Permission.ADMIN],
            subject="demo",
            ttl_seconds=_TOKEN_SECONDS,
            default_namespace=next(iter(SAMPLE_ATTRIBUTES)),
        )
        stopped = threading.Event()
        sender = threading.Thread(target=_send_events, args=(server.url_of(listener), token, still, stopped))
        sender.start()
        try:
            server.run(listener, settings)
        finally:
            stopped.set()
            listener.close()  # ends a request that the server never took
            sender.join()


def _send_events(url: str, token: str, still: bool, stopped: threading.Event) -> None:
    """Welcomes the user, and then sends new events as an engine would."""
    headers = {"Authorization": f"Bearer {token}"}
    with (
        httpx2.Client(base_url=url, headers=headers, timeout=None, trust_env=False) as http,
        suppress(httpx2.TransportError),  # the server has stopped
    ):
        http.get("/healthz")  # a server that answers also stops cleanly on a signal
        click.echo(_welcome(url, token))
        for time, event in () if still else later_events(datetime.now(UTC)):
            if stopped.wait((time - datetime.now(UTC)).total_seconds()):
                return
            http.post(f"/ingest/{event['namespace']}", content=json.dumps(event))


async def _load_samples(settings: Settings) -> None:
    events: defaultdict[str | None, list[EventRecord]] = defaultdict(list)
    for members in sample_events(datetime.now(UTC)):
        namespace, event, _ = parse_event(members)
        events[namespace].append(event)
    async with open_store(cluster_of(settings)) as store:
        for namespace, types in SAMPLE_ATTRIBUTES.items():
            scope = Grant.for_operator("demo").scope(namespace)
            for key, type in types.items():
                await store.catalogue(scope).register(key, AttributeType(type))
                await store.catalogue(scope).reproject(key)
            await store.project(scope, events[namespace])
            for monitor in SAMPLE_MONITORS.get(namespace, ()):
                await store.saved.monitors(scope).save(monitor)
            for view in SAMPLE_VIEWS.get(namespace, ()):
                await store.saved.views(scope).save(view)


def _welcome(url: str, token: str) -> str:
    return f"""Runglass is serving sample data in the namespaces {", ".join(SAMPLE_ATTRIBUTES)}.

Open the console:
  {url}/#token={token}

Explore the API:
  {url}/graphiql#token={token}

Or ask from a shell:
  curl {url}/graphql -H 'Authorization: Bearer {token}' -H 'Content-Type: application/json' \
-d '{{"query": "{_FIRST_QUERY}"}}'

Or use the command line:
  export RUNGLASS_URL={url} RUNGLASS_TOKEN={token}

Press Ctrl+C to stop."""
