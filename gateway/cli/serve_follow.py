"""`runglass serve --follow`: follows engines beside the server, and prints a signed-in link."""

import asyncio
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import click
from anyio.from_thread import start_blocking_portal

from ...backends.store import open_store
from ...core.access import Permission, matches
from ...core.errors import DeadlineExceeded, Misconfigured, Unavailable
from ...sources.following.addresses import tables_of
from ...sources.following.registry import Source, configured_sources
from ...sources.following.runner import Runner
from ..auth import mint_token
from ..auth.keys import signing_key
from ..settings import Settings
from ..settings.deployment import cluster_of
from .follow import follow_all

_LINK_HOURS = 12


def sources_at(addresses: Sequence[str], settings: Settings) -> list[Source]:
    """Checks them together with the settings' own sources."""
    tables = tables_of(addresses)
    if taken := sorted(tables.keys() & settings.sources.keys()):
        raise Misconfigured(
            f"The settings already have [sources.{taken[0]}]. End the address with #namespace=NAME."
        )
    sources = configured_sources(settings.sources | tables) if tables else []
    added = [source for source in sources if source.name in tables]
    for pattern in (source for source in sources if source.group_type and source.name not in tables):
        # The server's own copy of that source knows nothing of the addresses.
        if any(matches(pattern.settings.namespace, source.settings.namespace) for source in added):
            raise Misconfigured(
                f"sources.{pattern.name} may fill that namespace. End the address with #namespace=NAME."
            )
    return added


def check_namespaces(settings: Settings, sources: Sequence[Source]) -> None:
    """Refuses at once a namespace that another server filled. A pattern's are checked as they are found."""

    async def announce() -> None:
        async with open_store(cluster_of(settings)) as store:
            for source in sources:
                if not source.group_type:
                    with suppress(Unavailable, DeadlineExceeded):  # its follower tries again
                        await Runner(store, source).announce()

    if sources:
        asyncio.run(announce())


@contextmanager
def following_beside(url: str, settings: Settings, sources: list[Source]) -> Generator[None]:
    """The followers get a thread of this process, which has the terminal however many workers there are."""

    async def follow() -> None:
        async with open_store(cluster_of(settings)) as store:
            following = asyncio.create_task(follow_all(store, sources))
            await stopped.wait()
            following.cancel()  # which releases the leases at once
            await asyncio.wait([following])

    click.echo(_invitation(url, settings, sources))
    stopped = asyncio.Event()
    with start_blocking_portal() as portal:
        done = portal.start_task_soon(follow)
        try:
            yield
        finally:
            portal.call(stopped.set)
            done.result()


def _invitation(url: str, settings: Settings, sources: Sequence[Source]) -> str:
    on_loopback = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    console = (settings.server.public_url or on_loopback).rstrip("/")
    first = sources[0]
    view = {"page": "insights"} | ({} if first.group_type else {"ns": first.settings.namespace})
    if signing_key(settings.auth) is None:
        return f"Open the console:\n  {console}/#{urlencode(view)}"
    token = mint_token(
        settings.auth,
        namespaces=[source.settings.namespace for source in sources],
        permissions=[Permission.ADMIN],
        subject="cli",
        ttl_seconds=_LINK_HOURS * 3600,
        default_namespace=view.get("ns"),
    )
    link = f"{console}/#{urlencode(view | {'token': token})}"
    return f"Open the console. Whoever has this link is signed in, for {_LINK_HOURS} hours:\n  {link}"
