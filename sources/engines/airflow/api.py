"""The requests that the follower sends to Airflow, and their answers.

Answers also hold a run's `conf` and a task's arguments. These types leave them out when decoding.
Every request is a GET, because Airflow writes a row to its audit log for each POST that lists in bulk.
"""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Generic, TypeVar
from urllib.parse import quote, unquote

import msgspec

from ...following import SourceFailure
from ...following.polling import in_pages
from ...following.web import EngineApi, NotFound

Item = TypeVar("Item")

# These keep a request's URL under 8 KB, the usual limit of a proxy.
_RUNS_AT_ONCE, _LONGEST_TERM = 50, 60
# Runs further apart than this are asked for separately, as Airflow goes over all the runs between them.
_WIDEST_GAP = timedelta(hours=25)
_RUN_PAGE = re.compile(r"/dags/([^/]+)/runs/(.+)\Z")


class _OfRun(msgspec.Struct, kw_only=True):
    dag_id: str
    dag_run_id: str
    run_after: datetime
    state: str | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None

    @property
    def workflow_id(self) -> str:
        """A run's id is unique only within its DAG, whose own id has no slash."""
        return f"{self.dag_id}/{self.dag_run_id}"


class DagRun(_OfRun, kw_only=True):
    run_type: str
    queued_at: datetime | None = None
    logical_date: datetime | None = None
    triggered_by: str | None = None
    partition_key: str | None = None
    bundle_version: str | None = None


class Task(_OfRun, kw_only=True):
    task_id: str
    map_index: int = -1
    try_number: int = 0
    operator_name: str | None = None
    scheduled_when: datetime | None = None

    @property
    def node_id(self) -> str:
        """Its own id changes with each retry and each clearing."""
        return self.task_id if self.map_index < 0 else f"{self.task_id}[{self.map_index}]"


class _Page(msgspec.Struct, Generic[Item]):
    dag_runs: list[Item] = []
    task_instances: list[Item] = []
    total_entries: int | None = None
    # An earlier version ignores the cursor, and would seem to have one page.
    next_cursor: str | msgspec.UnsetType | None = msgspec.UNSET


class _Try(msgspec.Struct):
    try_number: int
    scheduled_when: datetime | None = None


class _Tag(msgspec.Struct):
    name: str


class _Dag(msgspec.Struct):
    tags: list[_Tag] = []


class _Links(msgspec.Struct):
    extra_links: dict[str, str | None]


class AirflowApi:
    RUNS = "/api/v2/dags/~/dagRuns"
    TASKS = f"{RUNS}/~/taskInstances"

    def __init__(self, http: EngineApi, page_size: int) -> None:
        self._http, self._page_size = http, page_size

    async def count_runs(self) -> int:
        return (await self._http.get(self.RUNS, _Page[DagRun], {"limit": 1})).total_entries or 0

    async def page(
        self, path: str, shape: type[Item], query: Mapping[str, object], cursor: str | None
    ) -> tuple[list[Item], str | None]:
        paged = {"order_by": "id", **query, "limit": self._page_size, "cursor": cursor or ""}
        page = await self._http.get(path, _Page[shape], paged)
        if page.next_cursor is msgspec.UNSET:
            raise SourceFailure(
                "This version of Airflow does not page by cursor. The follower needs a later one."
            )
        return page.dag_runs or page.task_instances, page.next_cursor

    async def pages(
        self, path: str, shape: type[Item], query: Mapping[str, object]
    ) -> AsyncIterator[list[Item]]:
        cursor = None
        while True:
            rows, cursor = await self.page(path, shape, query, cursor)
            yield rows
            if cursor is None:
                return

    async def find_runs(self, workflow_ids: Iterable[str]) -> list[DagRun]:
        wanted, by_dag = set(workflow_ids), defaultdict[str, list[str]](list)
        for dag_id, _, run_id in sorted(id.partition("/") for id in wanted):
            if dag_id and run_id:
                by_dag[dag_id].append(run_id)
        found: dict[str, DagRun] = {}
        for dag_id, run_ids in by_dag.items():
            for some in in_pages(run_ids, _RUNS_AT_ONCE):
                with suppress(NotFound):  # the DAG has been deleted
                    query = {"run_id_pattern": _pattern(some)}
                    async for rows in self.pages(f"{_path(dag_id)}/dagRuns", DagRun, query):
                        found |= {row.workflow_id: row for row in rows if row.workflow_id in wanted}
        return list(found.values())

    async def tasks_of(self, runs: Sequence[DagRun]) -> dict[str, dict[str, Task]]:
        """Returns each run's tasks by their node ids, under its workflow id."""
        tasks: dict[str, dict[str, Task]] = {run.workflow_id: {} for run in runs}
        for group in _close_in_time(runs):
            query = {
                "run_after_gte": group[0].run_after.isoformat(),
                "run_after_lte": group[-1].run_after.isoformat(),
                "dag_id_pattern": _pattern(run.dag_id for run in group),
                "run_id_pattern": _pattern(run.dag_run_id for run in group),
            }
            async for page in self.pages(self.TASKS, Task, query):
                for task in page:
                    tasks.get(task.workflow_id, {})[task.node_id] = task
        return tasks

    async def first_scheduled(self, task: Task) -> datetime | None:
        mapped = f"/{task.map_index}" if task.map_index >= 0 else ""
        with suppress(NotFound):
            tries = (await self._http.get(f"{_task_path(task)}{mapped}/tries", _Page[_Try])).task_instances
            return next((each.scheduled_when for each in tries if each.try_number == 1), None)
        return None

    async def tags_of(self, dag_id: str) -> list[str] | None:
        """Returns None if the DAG is gone."""
        with suppress(NotFound):
            return sorted(tag.name for tag in (await self._http.get(_path(dag_id), _Dag)).tags)
        return None

    async def run_triggered_by(self, task: Task) -> str | None:
        """Returns a workflow id. Airflow records it only as the link that the task shows."""
        with suppress(NotFound):
            answer = await self._http.get(f"{_task_path(task)}/links", _Links, {"map_index": task.map_index})
            if found := _RUN_PAGE.search(answer.extra_links.get("Triggered DAG") or ""):
                return unquote(f"{found[1]}/{found[2]}")
        return None


def _path(dag_id: str) -> str:
    return f"/api/v2/dags/{quote(dag_id, safe='')}"


def _task_path(task: Task) -> str:
    run, name = quote(task.dag_run_id, safe=""), quote(task.task_id, safe="")
    return f"{_path(task.dag_id)}/dagRuns/{run}/taskInstances/{name}"


def _pattern(ids: Iterable[str]) -> str:
    """No GET takes a list of ids. This LIKE pattern matches those, and others that the caller drops."""
    return "|".join(sorted({re.sub(r"[^A-Za-z0-9.-]", "_", id[-_LONGEST_TERM:]) for id in ids}))


def _close_in_time(runs: Sequence[DagRun]) -> Iterator[list[DagRun]]:
    group: list[DagRun] = []
    for run in sorted(runs, key=lambda run: run.run_after):
        if group and (len(group) == _RUNS_AT_ONCE or run.run_after - group[-1].run_after > _WIDEST_GAP):
            yield group
            group = []
        group.append(run)
    if group:
        yield group
