"""A real Temporal development server, with the small set written straight into its visibility table."""

import asyncio
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import orjson
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from runglass.core.instants import to_datetime
from testkit.servers import free_port

from .dataset import NAMESPACE, Dataset
from .programs import find, serving
from .realistic import ATTRIBUTE_TYPES, Run

_LIST_SEPARATOR = "♡"  # how Temporal keeps a keyword list on SQLite
_RATE_LIMITS = ("frontend.rps", "frontend.namespaceRPS", "frontend.namespaceRPS.visibility")
_RATE_LIMITS += ("system.visibilityPersistenceMaxReadQPS",)


class Temporal:
    """Calls the SDK's service stubs, which spares Temporal the decoding that `list_workflows` adds."""

    def __init__(self, runner: asyncio.Runner, port: int) -> None:
        self._run = runner.get_loop().run_until_complete
        self._client = self._run(Client.connect(f"127.0.0.1:{port}", namespace=NAMESPACE, lazy=True))

    def call(self, method: str, request: Any) -> Any:
        return self._run(getattr(self._client.workflow_service, method)(request))

    def namespace(self) -> Any:
        """Waits until the server has made it, and its attributes."""
        for _ in range(300):
            try:
                found = self.call("describe_namespace", DescribeNamespaceRequest(namespace=NAMESPACE))
                if len(found.config.custom_search_attribute_aliases) == len(ATTRIBUTE_TYPES):
                    return found
            except (RPCError, RuntimeError):
                pass
            time.sleep(0.1)
        raise RuntimeError("Temporal did not make the namespace")


@contextmanager
def loaded_temporal(file: Path, dataset: Dataset) -> Iterator[Temporal]:
    loaded = file.with_suffix(".loaded")
    if not loaded.exists():
        with _running(file) as temporal:
            namespace = temporal.namespace()
        _fill(file, namespace, dataset)
        loaded.touch()
    with _running(file) as temporal:
        temporal.namespace()
        yield temporal


def _status_number(status: str) -> int:
    name = status.upper().replace("CANCELLED", "CANCELED")
    return WorkflowExecutionStatus.Value(f"WORKFLOW_EXECUTION_STATUS_{name}")


@contextmanager
def _running(file: Path) -> Iterator[Temporal]:
    port = free_port()
    command = [find("temporal"), "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    command += [f"--db-filename={file}", f"--namespace={NAMESPACE}", "--log-level=never"]
    command += [f"--dynamic-config-value={limit}=100000" for limit in _RATE_LIMITS]
    # The development server would otherwise read the attribute definitions again for every request.
    command += ["--dynamic-config-value=system.forceSearchAttributesCacheRefreshOnRead=false"]
    for key, type in ATTRIBUTE_TYPES.items():
        command.append(f"--search-attribute={key}={type.title().replace('_', '')}")
    with serving(command, port, {}), asyncio.Runner() as runner:
        yield Temporal(runner, port)


def _fill(file: Path, namespace: Any, dataset: Dataset) -> None:
    columns = {key: column for column, key in namespace.config.custom_search_attribute_aliases.items()}
    rows = [_row(run, namespace.namespace_info.id, columns) for run in reversed(dataset.newest)]
    names, marks = ", ".join(rows[0]), ", ".join(f":{name}" for name in rows[0])
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("PRAGMA cache_size = -2000000")
        database.executemany(f"INSERT OR IGNORE INTO executions_visibility ({names}) VALUES ({marks})", rows)


def _row(run: Run, namespace_id: str, columns: dict[str, str]) -> dict[str, object]:
    duration = run.closed_at and (run.closed_at - run.started_at) * 1_000_000
    values = run.attributes | {"Labels": _LIST_SEPARATOR.join(run.attributes["Labels"])}
    attributes = {columns[key]: value for key, value in values.items()}
    return {
        "namespace_id": namespace_id,
        "run_id": run.id,
        "workflow_id": run.workflow_id,
        "root_run_id": run.id,
        "root_workflow_id": run.workflow_id,
        "workflow_type_name": run.type,
        "task_queue": "shop",
        "status": _status_number(run.status),
        "start_time": _time(run.started_at),
        "execution_time": _time(run.started_at),
        "close_time": run.closed_at and _time(run.closed_at),
        "execution_duration": duration,
        "history_length": run.closed_at and 1,
        "memo": b"",
        "encoding": "Proto3",
        "search_attributes": orjson.dumps(attributes).decode(),
    }


def _time(milliseconds: int) -> str:
    """As Go writes it, without trailing zeros."""
    moment = to_datetime(milliseconds * 1_000)
    return f"{moment:%Y-%m-%d %H:%M:%S}{f'.{moment:%f}'.rstrip('0').rstrip('.')}+00:00"
