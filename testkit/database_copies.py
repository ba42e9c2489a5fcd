"""Copies a database that nothing is using into an empty one on the same server."""

import sqlite3
from contextlib import closing
from urllib.parse import urlsplit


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
