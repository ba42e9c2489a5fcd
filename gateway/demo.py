"""Sample data in a scratch database, served with a token that is ready to use."""

import asyncio
import secrets
import signal
import sys
import tempfile
from collections import defaultdict
from datetime import UTC, datetime

import click

from ..backends.store import open_store
from ..core.access import Grant, Permission
from ..core.records import EventRecord
from ..core.values import AttributeType
from ..sources.event_records import parse_event
from ..sources.sample import SAMPLE_ATTRIBUTES, sample_events
from . import server
from .auth import mint_token
from .deployment import cluster_of
from .settings import AuthSettings, BackendSettings, Settings

_TOKEN_SECONDS = 7 * 24 * 60 * 60
_FIRST_QUERY = (
    "{ executions(where: {status: {eq: FAILED}}, first: 3) { nodes { workflowId workflowType startedAt } } }"
)


def run_demo(host: str, port: int) -> None:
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
        click.echo(_welcome(server.url_of(listener), token))
        server.run(listener, settings)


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


def _welcome(url: str, token: str) -> str:
    return f"""Runglass is serving sample data in the namespaces {", ".join(SAMPLE_ATTRIBUTES)}.

Explore it in a browser:
  {url}/graphiql#token={token}

Or ask from a shell:
  curl {url}/graphql -H 'Authorization: Bearer {token}' -H 'Content-Type: application/json' \
-d '{{"query": "{_FIRST_QUERY}"}}'

Press Ctrl+C to stop."""
