"""Finds the Dagster runs that changed. A step does not update its run, so running ones are read too."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager

from cachetools import LRUCache

from ....core.slices import in_slices
from ...following import Identity
from ...following.states import Run, StateFollower, Steps, Wanted
from ...following.web import EngineApi, HttpSettings
from .api import DagsterApi, RunRow
from .mapping import Log, needs_log, run_of, step_of

_LOGS_AT_ONCE = 20
_LOGS_KEPT = 2_000
# Runs are listed by row id, which follows their times of creation to within this many seconds.
_OUT_OF_ORDER_SECONDS = 60


class DagsterSettings(HttpSettings, frozen=True, kw_only=True):
    API_PATH = "/graphql"

    def page_of(self, workflow_id: str, execution_id: str) -> Sequence[str]:
        return "runs", execution_id


class DagsterFollower(StateFollower[DagsterSettings, RunRow]):
    settings_type = DagsterSettings

    @asynccontextmanager
    async def connected(self) -> AsyncGenerator[None]:
        self._logs = LRUCache[str, Log](_LOGS_KEPT)
        async with aclosing(EngineApi("Dagster", self.settings)) as self._http:
            self._api = DagsterApi(self._http)
            await self._api.check()
            yield

    async def now(self) -> int:
        return self._http.now()

    async def count_runs(self) -> int:
        return await self._api.count_runs()

    async def list_runs(self, after: str | None) -> tuple[list[RunRow], str | None]:
        return await self._page({}, after)

    async def list_changed_runs(self, since: int, until: int | None) -> AsyncIterator[list[RunRow]]:
        updated = {"updatedAfter": since / 1e6, "updatedBefore": until and until / 1e6}
        listed = set[str]()
        for filter in [updated] if until else [updated, {"statuses": ["STARTED", "CANCELING"]}]:
            after = None
            while True:
                rows, after = await self._page(filter, after)
                yield [row for row in rows if row.run_id not in listed]
                listed.update(row.run_id for row in rows)
                if after is None:
                    break

    async def _page(self, filter: Mapping[str, object], after: str | None) -> tuple[list[RunRow], str | None]:
        """`after` has a run's time of creation and its id."""
        created, _, cursor = (after or "").partition(" ")
        rows = await self._api.runs(filter, self.settings.page_size, cursor or None)
        if rows is None:
            earlier = {**filter, "createdBefore": float(created) + _OUT_OF_ORDER_SECONDS}
            rows = await self._api.runs(earlier, self.settings.page_size, None) or []
        is_full = len(rows) >= self.settings.page_size
        return rows, f"{rows[-1].creation_time} {rows[-1].run_id}" if is_full else None

    async def find_runs(self, runs: Sequence[Identity]) -> list[RunRow]:
        return await self._api.runs({"runIds": [id for _, id in runs]}, len(runs), None) or []

    async def describe(self, rows: Sequence[RunRow]) -> list[Run]:
        return [run_of(row) for row in rows]

    async def read_steps(self, runs: Sequence[Wanted[RunRow]]) -> list[Steps]:
        """Reads a log, which has every line that the run wrote, only where the statistics are not enough."""
        logs = {row.run_id: self._logs[row.run_id] for row, _ in runs if row.run_id in self._logs}
        others = [row for row, _ in runs if row.run_id not in logs]
        stats = await self._api.step_stats([row.run_id for row in others]) if others else {}
        logs |= {row.run_id: Log() for row in others if needs_log(row, stats.get(row.run_id, ()))}
        for ids in in_slices(list(logs), _LOGS_AT_ONCE):
            await self._read_to_end({id: logs[id] for id in ids})
        self._logs.update(logs)
        return [
            logs[id].steps if id in logs else Steps([step_of(each) for each in stats.get(id, ())])
            for id in (row.run_id for row, _ in runs)
        ]

    async def _read_to_end(self, logs: Mapping[str, Log]) -> None:
        while logs:
            pages = await self._api.logs({id: log.cursor for id, log in logs.items()})
            for id, page in pages.items():
                logs[id].cursor = page.cursor or logs[id].cursor
                for event in page.events:
                    logs[id].add(event)
            logs = {id: log for id, log in logs.items() if pages[id].has_more}
