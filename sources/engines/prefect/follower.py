"""Finds the Prefect runs that changed. No list filters by the time of an update, so it asks three ways."""

import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime, timedelta
from itertools import count
from typing import Annotated, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
from cachetools import TTLCache

from ....core import instants
from ....core.records import StepSnapshot
from ....core.slices import in_slices
from ...following import Identity, SourceFailure
from ...following.states import Run, StateFollower, Steps, Wanted
from ...following.web import EngineApi, HttpSettings
from .mapping import FlowRun, State, TaskRun, needs_states, run_of, step_of, with_error

Item = TypeVar("Item")

_NAMES_KEPT, _NAME_SECONDS = 10_000, 300
_EVENTS_AT_ONCE = 50  # the most that Prefect gives
_EVENT_DELAY = 5_000_000  # Prefect stores events in batches, this often
_FLOW_RUN = "prefect.flow-run."


class PrefectSettings(HttpSettings, frozen=True, kw_only=True):
    API_PATH = "/api"

    page_size: Annotated[int, msgspec.Meta(ge=1, le=200)] = 200  # Prefect refuses more
    copy_run_names: bool = False  # a flow's `flow_run_name` may put its parameters in them

    def page_of(self, workflow_id: str, execution_id: str) -> Sequence[str]:
        return "runs", "flow-run", execution_id


class _Named(msgspec.Struct):
    id: str
    name: str


class _OfFlowRun(msgspec.Struct):
    id: str
    flow_run_id: str | None = None


class _Resource(msgspec.Struct):
    id: str = msgspec.field(name="prefect.resource.id")


class _Event(msgspec.Struct):
    resource: _Resource


class _Events(msgspec.Struct):
    events: list[_Event]
    next_page: str | None = None


class _CsrfToken(msgspec.Struct):
    token: str


class PrefectFollower(StateFollower[PrefectSettings, FlowRun]):
    settings_type = PrefectSettings

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        self._names = TTLCache[str, str](_NAMES_KEPT, _NAME_SECONDS)
        async with aclosing(EngineApi("Prefect", self.settings, self._get_csrf_token)) as self._http:
            await self._http.get("/api/health", bool)
            yield

    async def _get_csrf_token(self) -> None:
        """A server may want one with each POST, although these only read."""
        client = self._http.headers.setdefault("Prefect-Csrf-Client", str(uuid.uuid4()))
        with suppress(SourceFailure):  # then the request was refused for another reason
            answer = await self._http.get("/api/csrf-token", _CsrfToken, {"client": client})
            self._http.headers["Prefect-Csrf-Token"] = answer.token

    async def now(self) -> int:
        return self._http.now()

    async def count_runs(self) -> int:
        return await self._http.post("/api/flow_runs/count", int, {})

    async def list_runs(self, after: str | None) -> tuple[list[FlowRun], str | None]:
        """Pages by time, newest first. With offsets, each deletion meanwhile would hide a run."""
        size = self.settings.page_size
        earlier = {"flow_runs": {"expected_start_time": {"before_": after}}}
        body = earlier | {"sort": "EXPECTED_START_TIME_DESC", "limit": size}
        rows = await self._http.post("/api/flow_runs/filter", list[FlowRun], body)
        last = min((row.expected_start_time for row in rows if row.expected_start_time), default=None)
        if len(rows) < size or last is None:
            return _due(rows), None
        # That order breaks no ties, so the runs at the last time are listed by themselves.
        at_last = {"expected_start_time": {"after_": last, "before_": last}}
        rows = [row for row in rows if row.expected_start_time != last]
        rows += await self._list("flow_runs", FlowRun, at_last)
        return _due(rows), (last - timedelta(microseconds=1)).isoformat()

    async def list_changed_runs(self, since: int, until: int | None) -> AsyncIterator[list[FlowRun]]:
        # Without an end, the window would take in the runs that are scheduled for later.
        last = instants.to_datetime(until or self._http.now() + _EVENT_DELAY)
        window = {"after_": instants.to_datetime(since), "before_": last}
        started_or_ended = {"operator": "or_", "start_time": window, "end_time": window}
        tasks = await self._list("task_runs", _OfFlowRun, started_or_ended)
        ids = {task.flow_run_id for task in tasks if task.flow_run_id}
        ids |= await self._ids_in_events(instants.to_datetime(since - _EVENT_DELAY), last)
        async for rows in self._pages_of("flow_runs", FlowRun, started_or_ended):
            ids -= {row.id for row in rows}
            yield _due(rows)
        for some in in_slices(sorted(ids), self.settings.page_size):
            yield await self.find_runs([(id, id) for id in some])

    async def _ids_in_events(self, since: datetime, until: datetime) -> set[str]:
        """Finds the runs that were created, paused, retried, or moved from one final state to another."""
        names = {"prefix": [_FLOW_RUN], "exclude_name": [f"{_FLOW_RUN}heartbeat"]}
        filter = {"occurred": {"since": since, "until": until}, "event": names, "order": "ASC"}
        page = await self._http.post(
            "/api/events/filter", _Events, {"filter": filter, "limit": _EVENTS_AT_ONCE}
        )
        ids = set[str]()
        while True:
            ids.update(event.resource.id.removeprefix(_FLOW_RUN) for event in page.events)
            if page.next_page is None:
                return ids
            # The link names the server as it sees itself, which may not be as we reach it.
            token = urlsplit(page.next_page).query.partition("=")[2]
            page = await self._http.get("/api/events/filter/next", _Events, {"page-token": unquote(token)})

    async def find_runs(self, runs: Sequence[Identity]) -> list[FlowRun]:
        return _due(await self._by_id("flow_runs", FlowRun, (id for _, id in runs)))

    async def describe(self, rows: Sequence[FlowRun]) -> list[Run]:
        names = await self._names_of("flows", (row.flow_id for row in rows))
        names |= await self._names_of("deployments", (row.deployment_id for row in rows))
        # A subflow names the task that stands for it in its parent.
        tasks = await self._by_id("task_runs", _OfFlowRun, (row.parent_task_run_id for row in rows))
        parents: dict[str | None, str | None] = {task.id: task.flow_run_id for task in tasks}
        runs: list[Run] = []
        for row in rows:
            parent = parents.get(row.parent_task_run_id)
            run = run_of(row, names.get(row.flow_id), names.get(row.deployment_id), parent)
            run.fields["business_key"] = row.name if self.settings.copy_run_names else None
            runs.append(run)
        return runs

    async def read_steps(self, runs: Sequence[Wanted[FlowRun]]) -> list[Steps]:
        tasks: defaultdict[str | None, dict[str, TaskRun]] = defaultdict(dict)
        for task in await self._list(
            "task_runs", TaskRun, {"flow_run_id": {"any_": [r.id for r, _ in runs]}}
        ):
            tasks[task.flow_run_id][task.id] = task
        return [
            with_error(row, [await self._step(task, stored.get(id)) for id, task in tasks[row.id].items()])
            for row, stored in runs
        ]

    async def _step(self, task: TaskRun, stored: StepSnapshot | None) -> StepSnapshot:
        states = None
        if needs_states(task, stored):
            states = await self._http.get("/api/task_run_states/", list[State], {"task_run_id": task.id})
        return step_of(task, stored, states)

    async def _names_of(self, kind: str, ids: Iterable[str | None]) -> dict[str | None, str]:
        wanted = set(filter(None, ids))
        names: dict[str | None, str] = {id: name for id in wanted if (name := self._names.get(id))}
        for each in await self._by_id(kind, _Named, wanted - names.keys()):
            names[each.id] = self._names[each.id] = each.name
        return names

    async def _by_id(self, kind: str, shape: type[Item], ids: Iterable[str | None]) -> list[Item]:
        found: list[Item] = []
        for some in in_slices(sorted(set(filter(_is_uuid, ids)), key=str), self.settings.page_size):
            body = {kind: {"id": {"any_": some}}, "limit": len(some)}
            found += await self._http.post(f"/api/{kind}/filter", list[shape], body)
        return found

    async def _list(self, kind: str, shape: type[Item], filter: Mapping[str, object]) -> list[Item]:
        return [row async for page in self._pages_of(kind, shape, filter) for row in page]

    async def _pages_of(
        self, kind: str, shape: type[Item], filter: Mapping[str, object]
    ) -> AsyncIterator[list[Item]]:
        body = {kind: filter, "sort": "ID_DESC", "limit": self.settings.page_size}
        for offset in count(0, self.settings.page_size):
            page = await self._http.post(f"/api/{kind}/filter", list[shape], body | {"offset": offset})
            yield page
            if len(page) < self.settings.page_size:
                return


def _due(rows: Iterable[FlowRun]) -> list[FlowRun]:
    return [row for row in rows if not row.is_only_planned]


def _is_uuid(id: str | None) -> bool:
    """Prefect refuses a list with any other id, such as one from the namespace's earlier source."""
    with suppress(ValueError):
        return id is not None and str(uuid.UUID(id)) == id
    return False
