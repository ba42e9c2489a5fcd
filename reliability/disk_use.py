"""Measures the room that a deployment's stores and its replica take."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from testkit.deployments import Deployment


def disk_use(deployment: Deployment, servers: Mapping[str, Any]) -> dict[str, float]:
    stores = sum(_bytes_of(servers[name], url) for name, url in deployment.urls.items())
    replica = _bytes_in((deployment.folder / "replica").rglob("*"))
    return {"MiB of the stores": stores / 2**20, "MiB of the replica": replica / 2**20}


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
