"""Finds the Airflow runs that changed. A task's change need not mark its run, so both are polled."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import datetime, timedelta

import msgspec
from cachetools import LRUCache, TTLCache

from ....core import instants
from ....core.records import StepSnapshot
from ....core.slices import in_slices
from ...following import Identity
from ...following.reused_ids import Latest, latest_executions
from ...following.states import Run, StateFollower, Steps, Wanted, instant, parent_fields
from ...following.web import EngineApi, HttpSettings
from .api import AirflowApi, DagRun, Task
from .mapping import fields_of, has_lost_attempts, is_surely_new, step_of, tags_of, was_queued_again

_CACHED, _TAG_SECONDS = 10_000, 300
# The clocks of a worker and of the API server may differ by this much.
_SKEW = timedelta(seconds=10)


class AirflowSettings(HttpSettings, frozen=True, kw_only=True):
    API_PATH = "/api/v2"

    def page_of(self, workflow_id: str, execution_id: str) -> Sequence[str]:
        dag_id, _, run_id = workflow_id.partition("/")
        return "dags", dag_id, "runs", run_id


class _Token(msgspec.Struct):
    access_token: str


class AirflowFollower(StateFollower[AirflowSettings, DagRun]):
    settings_type = AirflowSettings

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        self._tags = TTLCache[str, list[str] | None](_CACHED, _TAG_SECONDS)
        self._triggered = LRUCache[object, str](_CACHED)
        async with aclosing(EngineApi("Airflow", self.settings, self._sign_in)) as self._http:
            self._api = AirflowApi(self._http, self.settings.page_size)
            await self._sign_in()
            await self._http.get("/api/v2/version", dict[str, object])
            yield

    async def _sign_in(self) -> None:
        """It is called again when the token has expired."""
        if self.settings.username:
            self._http.headers.pop("Authorization", None)
            account = {"username": self.settings.username, "password": self.settings.password}
            token = await self._http.post("/auth/token", _Token, account)
            self._http.headers["Authorization"] = f"Bearer {token.access_token}"

    async def now(self) -> int:
        return self._http.now()

    async def count_runs(self) -> int:
        return await self._api.count_runs()

    async def list_runs(self, after: str | None) -> tuple[list[DagRun], str | None]:
        return await self._api.page(AirflowApi.RUNS, DagRun, {"order_by": "-run_after"}, after)

    async def list_changed_runs(self, since: int, until: int | None) -> AsyncIterator[list[DagRun]]:
        updated = {
            "updated_at_gte": instants.format_instant(since),
            "updated_at_lte": until and instants.format_instant(until),
        }
        tasks = self._api.pages(AirflowApi.TASKS, Task, updated)
        ids = {task.workflow_id async for page in tasks for task in page}
        async for rows in self._api.pages(AirflowApi.RUNS, DagRun, updated):
            ids -= {row.workflow_id for row in rows}
            yield rows
        for some in in_slices(sorted(ids), self.settings.page_size):
            yield await self._api.find_runs(some)

    async def find_runs(self, runs: Sequence[Identity]) -> list[DagRun]:
        return await self._api.find_runs(id for id, _ in runs)

    async def describe(self, rows: Sequence[DagRun]) -> list[Run]:
        runs: list[Run] = []
        for row, own in zip(rows, await self._executions(rows), strict=True):
            fields = fields_of(row) | {"run_number": own.number}
            if row.run_type == "operator_triggered" and self._may_find_parent(own):
                fields |= parent_fields(await self._parent_of(row))
            runs.append(Run(own.identity, fields, tags_of(row, await self._tags_of(row.dag_id))))
        return runs

    async def _executions(self, rows: Sequence[DagRun]) -> list[Latest]:
        """Airflow's API shows no row id, so a reused run id must be told from a run that was cleared."""
        latest = await latest_executions(self.store, (row.workflow_id for row in rows))
        pairs = [(row, stored) for row in rows if (stored := latest[row.workflow_id].stored)]
        tasks = await self._api.tasks_of([row for row, stored in pairs if was_queued_again(row, stored)])
        for row, stored in pairs:
            if is_surely_new(row, stored) or has_lost_attempts(tasks.get(row.workflow_id, {}), stored):
                latest[row.workflow_id] = latest[row.workflow_id].following()
        return [latest[row.workflow_id] for row in rows]

    def _may_find_parent(self, own: Latest) -> bool:
        """A task records its link soon after it triggers the run, so an old run is not looked up again."""
        if own.stored is None:
            return True
        fields, recent = own.stored.fields, self._http.now() - 2 * self.settings.reconcile_seconds * 1e6
        return "parent_execution_id" not in fields and fields.get("started_at", 0) > recent

    async def _parent_of(self, child: DagRun) -> Identity | None:
        """A run does not name its parent. This asks the triggering tasks that ran when it was made."""
        # Clearing resets the first time, and a task may choose the second.
        for made_at in filter(None, (child.queued_at, child.run_after)):
            if parent := await self._parent_running_at(made_at, child):
                return parent
        return None

    async def _parent_running_at(self, made_at: datetime, child: DagRun) -> Identity | None:
        running_then = {
            "operator_name_pattern": "TriggerDagRun",
            "start_date_lte": (made_at + _SKEW).isoformat(),
            "end_date_gte": (made_at - _SKEW).isoformat(),
        }
        async for tasks in self._api.pages(AirflowApi.TASKS, Task, running_then):
            for task in tasks:
                if task.start_date and await self._run_triggered_by(task) == child.workflow_id:
                    parents = await self._executions(await self._api.find_runs([task.workflow_id]))
                    return parents[0].identity if parents else None
        return None

    async def _run_triggered_by(self, task: Task) -> str | None:
        attempt = (task.workflow_id, task.node_id, task.start_date)
        if attempt not in self._triggered and (id := await self._api.run_triggered_by(task)):
            self._triggered[attempt] = id
        return self._triggered.get(attempt)

    async def _tags_of(self, dag_id: str) -> list[str] | None:
        try:
            return self._tags[dag_id]
        except KeyError:
            tags = self._tags[dag_id] = await self._api.tags_of(dag_id)
            return tags

    async def read_steps(self, runs: Sequence[Wanted[DagRun]]) -> list[Steps]:
        tasks = await self._api.tasks_of([row for row, _ in runs])
        return [
            Steps([await self._step(task, stored.get(id)) for id, task in tasks[row.workflow_id].items()])
            for row, stored in runs
        ]

    async def _step(self, task: Task, stored: StepSnapshot | None) -> StepSnapshot:
        """A task shows when it was last scheduled, whether to be tried again or to resume."""
        if stored and stored.scheduled_at is not None:
            return step_of(task, stored.scheduled_at)
        scheduled = await self._api.first_scheduled(task) if task.try_number > 1 else task.scheduled_when
        return step_of(task, instant(scheduled))
