"""Fills an engine's PostgreSQL with runs. The engine runs two, and SQL copies their rows back in time."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

from testkit.engines import servers
from testkit.engines.servers import Engine
from testkit.source_databases import EngineDatabase

_AGO = "(86400 + 60 * n)"  # in seconds, for copy number n: one a minute, until a day ago


class Table(NamedTuple):
    name: str
    belongs: str  # the condition on its rows, where {id} is the run's
    changes: Mapping[str, str | None]  # by column, the SQL for a copy's value, or None for its default


class Recipe(NamedTuple):
    running: Callable[..., AbstractContextManager[Engine]]
    run: Callable[[Engine, str], str]  # starts `small` or `payment`, and returns the execution's id here
    tables: list[Table]


def _uuids(*columns: str) -> dict[str, str]:
    return {column: f"md5({column}::text || n)::uuid" for column in columns}


def _earlier(per_second: int, *columns: str) -> dict[str, str]:
    return {column: f"{column} - {per_second}::bigint * {_AGO}" for column in columns}


def _run_dbos(engine: Engine, name: str) -> str:
    engine.app.start(name, id := secrets.token_hex(8), {"team": "finance"})
    return id


def _run_airflow(engine: Engine, name: str) -> str:
    run = {"dag_run_id": secrets.token_hex(8), "logical_date": None}
    engine.app.post(f"/dags/{name}/dagRuns", json=run)
    return f"{name}/{run['dag_run_id']}"


_DBOS_RUN, _DBOS_ID = "workflow_uuid = '{id}'", {"workflow_uuid": "md5(workflow_uuid || n)"}
_DAGSTER_RUN, _DAGSTER_ID = "run_id = '{id}'", "md5(run_id || n)::uuid::text"
_DAGSTER_KEYS = {"id": None, "run_id": _DAGSTER_ID}
_AIRFLOW_RUN, _AIRFLOW_ID = "dag_id || '/' || run_id = '{id}'", {"run_id": "md5(run_id || n)"}
_PREFECT_RUN = "flow_run_id = '{id}'"

RECIPES = {
    "dbos": Recipe(
        servers.running_dbos,
        _run_dbos,
        [
            Table(
                "dbos.workflow_status",
                _DBOS_RUN,
                _DBOS_ID | _earlier(1_000, "created_at", "updated_at", "completed_at"),
            ),
            Table("dbos.workflow_output", _DBOS_RUN, _DBOS_ID),
            Table(
                "dbos.operation_outputs",
                _DBOS_RUN,
                _DBOS_ID | _earlier(1_000, "started_at_epoch_ms", "completed_at_epoch_ms"),
            ),
        ],
    ),
    "dagster": Recipe(
        servers.running_dagster,
        lambda engine, name: engine.app.start(name, {"team": "finance"}),
        [
            Table(
                "runs",
                _DAGSTER_RUN,
                _DAGSTER_KEYS
                | {"run_body": f"replace(run_body, run_id, {_DAGSTER_ID})"}
                | _earlier(1, "start_time", "end_time"),
            ),
            Table("run_tags", _DAGSTER_RUN, _DAGSTER_KEYS),
            Table(
                "event_logs",
                _DAGSTER_RUN,
                _DAGSTER_KEYS | {"event": f"replace(event, run_id, {_DAGSTER_ID})"},
            ),
        ],
    ),
    "prefect": Recipe(
        servers.running_prefect,
        lambda engine, name: engine.app.start(name),
        [
            Table("flow_run", "id = '{id}'", _uuids("id", "state_id") | {"idempotency_key": None}),
            Table("flow_run_state", _PREFECT_RUN, _uuids("id", "flow_run_id")),
            Table("task_run", _PREFECT_RUN, _uuids("id", "flow_run_id", "state_id")),
            Table(
                "task_run_state",
                f"task_run_id IN (SELECT id FROM task_run WHERE {_PREFECT_RUN})",
                _uuids("id", "task_run_id"),
            ),
        ],
    ),
    "airflow": Recipe(
        servers.running_airflow,
        _run_airflow,
        [
            Table("dag_run", _AIRFLOW_RUN, {"id": None, **_AIRFLOW_ID}),
            Table("task_instance", _AIRFLOW_RUN, _uuids("id") | _AIRFLOW_ID),
            Table("rendered_task_instance_fields", _AIRFLOW_RUN, _AIRFLOW_ID),
        ],
    ),
}


def copy_run(database: EngineDatabase, tables: list[Table], id: str, numbers: str) -> None:
    """`numbers` is a query of the copies' numbers. Each column that holds a timestamp goes back in time."""
    statements = ["SET LOCAL session_replication_role = replica"]  # Prefect's tables refer to each other
    for table in tables:
        columns = database.run(
            "SELECT attname::text, atttypid::regtype::text LIKE 'timestamp%' FROM pg_attribute "
            f"WHERE attrelid = '{table.name}'::regclass AND attnum > 0 AND NOT attisdropped"
        )
        values = {
            name: f'"{name}"' + (f" - interval '1 second' * {_AGO}" if is_time else "")
            for name, is_time in columns
        } | dict(table.changes)
        given = {f'"{name}"': value for name, value in values.items() if value}
        order = "n DESC, id" if "id" in values else "n DESC"
        statements.append(
            f"INSERT INTO {table.name} ({', '.join(given)}) SELECT {', '.join(given.values())} "
            f"FROM {table.name}, ({numbers}) copies (n) WHERE {table.belongs.format(id=id)} ORDER BY {order}"
        )
    database.run(*statements)
