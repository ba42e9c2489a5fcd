"""Copies a database that nothing is using into an empty one on the same server,
which is quicker than migrating."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

_SCHEMAS = {}  # by server, the URL of a database that holds a migrated schema and no data


@contextmanager
def keeping_schema(server, migrate):
    """Meanwhile, `copy_schema` serves this server's databases."""
    with server.database() as url:
        migrate(url)
        _SCHEMAS[server] = url
        try:
            yield
        finally:
            del _SCHEMAS[server]


def copy_schema(url):
    """Does nothing unless the URL is just as `server.database()` gave it, and the database is still empty."""
    for server, schema in _SCHEMAS.items():
        if _is_new(server, url, schema):
            copy_database(server, schema, url)


def _is_new(server, url, other_url):
    path = urlsplit(url).path[1:]
    if server.kind == "sqlite":
        return url.startswith("sqlite:////") and Path(path).parent.is_dir() and not Path(path).exists()
    if url[:-12] != other_url[:-12]:  # they end in a random name
        return False
    if server.kind != "postgresql":
        return not server.query(f"SHOW TABLES FROM {path}")
    made = "SELECT 1 FROM pg_stat_user_tables UNION ALL SELECT 1 FROM pg_namespace WHERE oid >= 16384"
    return not type(server)(server.kind, url).query(made)


def copy_database(server, source_url, target_url):
    source, target = (urlsplit(url).path[1:] for url in (source_url, target_url))
    if server.kind == "sqlite":
        with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as copy:
            original.backup(copy)
    elif server.kind == "postgresql":
        server.query(f"DROP DATABASE {target}")
        server.query(f"CREATE DATABASE {target} TEMPLATE {source}")
    else:
        for (table,) in server.query(f"SHOW TABLES FROM {source}"):
            server.query(f"CREATE TABLE {target}.{table} LIKE {source}.{table}")
            server.query(f"INSERT INTO {target}.{table} SELECT * FROM {source}.{table}")
