"""Enlarges a SQLite store of release 0.1.0 by copying its runs under new ids, and digests its rows."""

import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import msgspec

from runglass.core.identity import execution_key, hash_of_workflow

_COPIED = ("executions", "events", "attribute_values")


def _columns(store: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in store.execute("SELECT name FROM pragma_table_info(?)", [table])]


def multiply(file: Path, copies: int, events: int) -> dict[str, list[str]]:
    """`events` is how many the store holds. Returns the columns of the tables that grew."""
    with closing(sqlite3.connect(file, isolation_level=None)) as store:
        columns = {table: _columns(store, table) for table in _COPIED}
        _multiply(store, columns, copies, events)
    return columns


def _multiply(store: sqlite3.Connection, columns: dict[str, list[str]], copies: int, events: int) -> None:
    """The indexes are built afterwards, which is quicker."""
    named = f"SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE INDEX%' AND tbl_name IN {_COPIED}"
    indexes = store.execute(named).fetchall()
    runs = store.execute("SELECT execution_key, workflow_id FROM executions").fetchall()
    store.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000; BEGIN")
    for name, _ in indexes:
        store.execute(f"DROP INDEX {name}")
    for table in columns:
        store.execute(f"CREATE TEMP TABLE written_{table} AS SELECT * FROM {table}")
    store.execute("CREATE TEMP TABLE renamed (old_key PRIMARY KEY, new_id, new_key, new_hash)")
    for copy in range(1, copies):
        ids = [(key, f"{id}-{copy}") for key, id in runs]
        renamed = [(key, id, execution_key(id, id), hash_of_workflow(id)) for key, id in ids]
        store.executemany("REPLACE INTO renamed VALUES (?, ?, ?, ?)", renamed)
        for table, names in columns.items():
            new = {
                "execution_key": "new_key",
                "workflow_hash": "new_hash",
                "workflow_id": "new_id",
                "id": "new_id" if table == "executions" else f"id + {copy * events}",
                "position": f"position + {copy * events}",
            }
            store.execute(
                f"INSERT INTO {table} SELECT {', '.join(new.get(name, name) for name in names)} "
                f"FROM written_{table} CROSS JOIN renamed ON old_key = execution_key"
            )
    store.execute(f"UPDATE namespaces SET last_position = last_position * {copies}")
    counts = ", ".join(f"{name} = {name} * {copies}" for name in ("value_count", "unparseable_count"))
    store.execute(f"UPDATE attribute_keys SET {counts}")
    for _, sql in indexes:
        store.execute(sql)
    store.execute("COMMIT")
    store.execute("PRAGMA journal_mode = WAL")


def digests_of(file: Path, columns: dict[str, list[str]]) -> dict[str, str]:
    digests = {table: sha256() for table in columns}
    with closing(sqlite3.connect(file)) as store:
        for table, names in columns.items():
            rows = store.execute(f"SELECT {', '.join(names)} FROM {table} ORDER BY rowid")
            while some := rows.fetchmany(1_000):
                digests[table].update(msgspec.msgpack.encode(some))
    return {table: digest.hexdigest() for table, digest in digests.items()}
