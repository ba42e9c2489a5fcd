"""Migrates a large SQLite store of release 0.1.0, and checks that it is whole.

That release writes 10,000 runs, which SQL then copies under new ids, as writing them all would take long.
"""

import sqlite3
import time
from collections import Counter
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import msgspec

from runglass.core.identity import execution_key, hash_of_workflow
from testkit import first_release
from testkit.deployments import Deployment
from testkit.figures import NAMES, Measured, Skipped, check_equal
from testkit.gateways import migrate
from testkit.model_step_queries import Executions, Steps

from .checking import serving
from .context import Context, measured
from .jobs.upgrades import WRITE
from .ledger import TYPES, Ledger

_RUNS, _WRITTEN, _ONE_WITH_STEPS_IN = 1_000_000, 10_000, 10
_COPIED = ("executions", "events", "attribute_values")
_COUNTS = '{ executions { totalCount } rush: executions(query: "Tags = rush") { totalCount } }'
_STEPS = """{ aggregateSteps(groupBy: {field: STATUS}, measures: {op: COUNT}) {
  nodes { keys { text } values { text } }
} }"""


def large_upgrade(context: Context) -> Measured:
    if context.kind != "sqlite":
        raise Skipped("only SQLite is tried")
    written = min(_WRITTEN, context.scaled(_RUNS))
    copies, file = context.scaled(_RUNS) // written, context.folder / "runglass.db"
    records = Ledger(context.rng).draw(written)
    for record in records:
        if (record["event_id"] - 1) // 2 % _ONE_WITH_STEPS_IN:
            del record["node_name"], record["node_status"]
    release, url = first_release.unpack(context.folder.resolve() / "release"), f"sqlite:///{file}"
    first_release.run(release, WRITE, url=url, types=TYPES, records=records)
    with closing(sqlite3.connect(file, isolation_level=None)) as store:
        columns = {table: _columns(store, table) for table in _COPIED}
        _multiply(store, columns, copies, len(records))
    before, size = _digests(file, columns), file.stat().st_size
    print("Written.", flush=True)

    deployment = Deployment(context.folder, {"main": url}, variables={"RUNGLASS_REPLICA": "false"})
    deployment.sections["server"] = {"query_timeout_ms": 600_000, "write_timeout_ms": 600_000}
    model, began = Executions(records, TYPES), time.process_time()
    migrate(deployment.settings)
    schema_seconds = time.process_time() - began
    print("The schema is changed.", flush=True)
    with serving(deployment) as tenant:
        counts = [int(each["totalCount"]) for each in tenant.query(_COUNTS).values()]
        rush = model.select({"attribute": {"key": "Tags", "containsAny": ["rush"]}})
        check_equal("Counts, before the steps are worked out", counts, [written * copies, len(rush) * copies])
    began = time.process_time()
    deployment.succeed("migrate")
    steps_seconds = time.process_time() - began

    check_equal("The old columns of every row", _digests(file, columns), before)
    with serving(deployment) as tenant:
        groups = tenant.query(_STEPS)["aggregateSteps"]["nodes"]
    steps = Counter(step["status"] for step in Steps(model).select() * copies)
    check_equal("Steps", {each["keys"][0]["text"]: int(each["values"][0]["text"]) for each in groups}, steps)
    figures = {
        "Runs": written * copies,
        "Events": len(records) * copies,
        "Steps": steps.total(),
        "MiB before": size / 2**20,
        "MiB after": file.stat().st_size / 2**20,
        "Processor seconds to change the schema": schema_seconds,
        "Processor seconds to work out the steps": steps_seconds,
    }
    return measured(figures, {NAMES["sqlite"]: sqlite3.sqlite_version})


def _columns(store: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in store.execute("SELECT name FROM pragma_table_info(?)", [table])]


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


def _digests(file: Path, columns: dict[str, list[str]]) -> dict[str, str]:
    digests = {table: sha256() for table in columns}
    with closing(sqlite3.connect(file)) as store:
        for table, names in columns.items():
            rows = store.execute(f"SELECT {', '.join(names)} FROM {table} ORDER BY rowid")
            while some := rows.fetchmany(1_000):
                digests[table].update(msgspec.msgpack.encode(some))
    return {table: digest.hexdigest() for table, digest in digests.items()}
