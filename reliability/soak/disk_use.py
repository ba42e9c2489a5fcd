"""Measures the room that a namespace's stores and its replica take."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from runglass.backends.replica.folder import prefix_of
from testkit.deployments import Deployment

STORES, REPLICA = "Stores", "Replica"


def disk_use(deployment: Deployment, servers: Mapping[str, Any], namespace: str) -> dict[str, float]:
    """Of a namespace that has its stores to itself. `servers` go by the names of those backends."""
    stores = sum(_bytes_of(server, deployment.urls[name]) for name, server in servers.items())
    patterns = (f"*/{prefix_of(name, namespace)}-*.duckdb" for name in servers)
    files = (file for pattern in patterns for file in (deployment.folder / "replica").glob(pattern))
    return {STORES: stores / 2**20, REPLICA: _bytes_in(files) / 2**20}


def _bytes_of(server: Any, url: str) -> int:
    """SQLite's log counts. A server's does not, as its own settings bound it."""
    if server.kind == "sqlite":
        return _bytes_in(Path(url.removeprefix("sqlite:///")).parent.iterdir())
    name = urlsplit(url).path[1:]
    if server.kind == "postgresql":
        return server.query(f"SELECT pg_database_size('{name}')")[0][0]
    ((folder,),) = server.query("SELECT @@datadir")
    return _bytes_in(Path(folder, name).iterdir())


def _bytes_in(files: Iterable[Path]) -> int:
    total = 0
    for file in files:
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total
