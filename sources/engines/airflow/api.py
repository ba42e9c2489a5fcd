"""The requests that the follower sends to Airflow, and their answers.

Answers also hold a run's `conf` and a task's arguments. These types leave them out when decoding.
Every request is a GET, because Airflow writes a row to its audit log for each POST that lists in bulk.
"""

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Generic, TypeVar
from urllib.parse import quote, unquote

import msgspec

from ....core.slices import in_batches
from ...following import SourceFailure
from ...following.web import Attempts, EngineApi, Moment, NotFound

Item = TypeVar("Item")

# This keeps a request under 8 KB, the usual limit of a proxy.
_MOST_PATTERN_BYTES = 6_000
# A pattern is split at each bar, and its upper bound is right in every collation only for ASCII.
_PAST_PREFIX = re.compile(r"[^!-{}~]")
_RUN_PAGE = re.compile(r"/dags/([^/]+)/runs/(.+)\Z")


class _OfRun(msgspec.Struct, kw_only=True):
    dag_id: str
    dag_run_id: str
    run_after: Moment
    state: str | None = None
    start_date: Moment | None = None
    end_date: Moment | None = None

    @property
    def workflow_id(self) -> str:
        """A run's id is unique only within its DAG, whose own id has no slash."""
        return f"{self.dag_id}/{self.dag_run_id}"


class DagRun(_OfRun, kw_only=True):
    run_type: str
    queued_at: Moment | None = None
    logical_date: Moment | None = None
    triggered_by: str | None = None
    partition_key: str | None = None
    bundle_version: str | None = None


class Task(_OfRun, kw_only=True):
    task_id: str
    map_index: int = -1
    try_number: Attempts = 0
    operator_name: str | None = None
    scheduled_when: Moment | None = None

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
    try_number: Attempts
    scheduled_when: Moment | None = None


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
        wanted, found = set(workflow_ids), dict[str, DagRun]()
        for ids in _in_batches(sorted(id for id in wanted if "/" in id)):
            async for rows in self.pages(self.RUNS, DagRun, _matching(ids)):
                found |= {row.workflow_id: row for row in rows if row.workflow_id in wanted}
        return list(found.values())

    async def tasks_of(self, runs: Sequence[DagRun]) -> dict[str, dict[str, Task]]:
        """Returns each run's tasks by their node ids, under its workflow id."""
        times = {run.workflow_id: run.run_after for run in sorted(runs, key=attrgetter("run_after"))}
        tasks: dict[str, dict[str, Task]] = {id: {} for id in times}
        for ids in _in_batches(times):
            query = _matching(ids) | {
                "run_after_gte": times[ids[0]].isoformat(),
                "run_after_lte": times[ids[-1]].isoformat(),
                "order_by": "run_after",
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


def _matching(workflow_ids: Sequence[str]) -> dict[str, str | None]:
    """No GET takes a list of ids. Their prefixes match those runs, and others that the caller drops."""
    dag_ids, _, run_ids = zip(*(id.partition("/") for id in workflow_ids), strict=True)
    return {"dag_id_prefix_pattern": _prefixes(dag_ids), "run_id_prefix_pattern": _prefixes(run_ids)}


def _prefixes(ids: Iterable[str]) -> str | None:
    prefixes = {_PAST_PREFIX.split(id, maxsplit=1)[0] for id in ids}
    return None if "" in prefixes else "|".join(sorted(prefixes))


def _in_batches(workflow_ids: Iterable[str]) -> Iterator[list[str]]:
    return in_batches(workflow_ids, lambda id: len(quote(f"{id}|", safe="")), _MOST_PATTERN_BYTES)
