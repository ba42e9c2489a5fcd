"""The queries that the follower sends to Dagster, and their answers. None selects a config or a message."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Generic, TypeVar

import msgspec

from ....core.instants import LATEST, SECOND
from ...following import SourceFailure
from ...following.web import EngineApi

Data = TypeVar("Data")
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=LATEST // SECOND)]
_Milliseconds = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,14}\Z")]

_RUNS = """query ($filter: RunsFilter, $limit: Int, $cursor: String, $anchor: ID!) {
  page: runsOrError(filter: $filter, limit: $limit, cursor: $cursor) { ... on Runs { results {
    runId rootRunId jobName status creationTime startTime endTime tags { key value }
  } } }
  anchor: runOrError(runId: $anchor) { ... on Run { runId } }
}"""
_COUNT = "{ runs: runsOrError(limit: 1) { ... on Runs { count } } }"
_STATS = """query ($ids: [String]) { page: runsOrError(filter: { runIds: $ids }) { ... on Runs { results {
  runId stepStats { stepKey status startTime endTime attempts { startTime } }
} } } }"""
_CLASS = "error { className cause { className } }"
_LOG = f"""fragment log on EventConnectionOrError {{ __typename
... on EventConnection {{ cursor hasMore events {{
  ... on MessageEvent {{ eventType timestamp stepKey }}
  ... on ExecutionStepFailureEvent {{ {_CLASS} }}
  ... on ExecutionStepUpForRetryEvent {{ {_CLASS} }}
  ... on RunFailureEvent {{ {_CLASS} }}
}} }} }}"""
_LOG_TYPES = ("EventConnection", "RunNotFoundError")
_LOG_PAGE = 1_000
_NO_RUN = "00000000-0000-0000-0000-000000000000"


class _Shape(msgspec.Struct, rename="camel"):
    pass


class Tag(_Shape):
    key: str
    value: str


class RunRow(_Shape):
    run_id: str
    root_run_id: str | None
    job_name: str
    status: str
    creation_time: _Seconds
    start_time: _Seconds | None
    end_time: _Seconds | None
    tags: list[Tag]


class StepStats(_Shape):
    step_key: str
    status: str | None
    start_time: _Seconds | None
    end_time: _Seconds | None
    attempts: list[object]  # those that have ended


class Error(_Shape):
    class_name: str | None = None
    cause: "Error | None" = None


class Event(_Shape):
    event_type: str | None = None  # None for a line of the log
    timestamp: _Milliseconds = "0"
    step_key: str | None = None
    error: Error | None = None


class LogPage(_Shape):
    type: str = msgspec.field(name="__typename")
    cursor: str | None = None
    has_more: bool = False
    events: list[Event] = []


class _RunStats(_Shape):
    run_id: str
    step_stats: list[StepStats]


class _Results(_Shape, Generic[Data]):
    results: list[Data] | None = None  # None if Dagster gave an error instead


class _Anchor(_Shape):
    run_id: str | None = None


class _Page(_Shape, Generic[Data]):
    page: _Results[Data]
    anchor: _Anchor | None = None

    @property
    def results(self) -> list[Data]:
        if self.page.results is None:
            raise _failure()
        return self.page.results


class _Count(_Shape):
    count: int | None = None


class _Counted(_Shape):
    runs: _Count


class _Answer(_Shape, Generic[Data]):
    data: Data | None = None
    errors: msgspec.Raw = msgspec.Raw()


class DagsterApi:
    def __init__(self, http: EngineApi) -> None:
        self._http = http

    async def check(self) -> None:
        await self._ask("{ version }", dict[str, str])

    async def count_runs(self) -> int:
        return (await self._ask(_COUNT, _Counted)).runs.count or 0

    async def runs(self, filter: Mapping[str, object], limit: int, cursor: str | None) -> list[RunRow] | None:
        """The newest come first. Returns None if the cursor's run is deleted, which empties the page."""
        variables = {"filter": filter, "limit": limit, "cursor": cursor, "anchor": cursor or _NO_RUN}
        answer = await self._ask(_RUNS, _Page[RunRow], variables)
        is_lost = cursor and not answer.results and not (answer.anchor and answer.anchor.run_id)
        return None if is_lost else answer.results

    async def step_stats(self, ids: Sequence[str]) -> dict[str, list[StepStats]]:
        answer = await self._ask(_STATS, _Page[_RunStats], {"ids": ids})
        return {run.run_id: run.step_stats for run in answer.results}

    async def logs(self, cursors: Mapping[str, str | None]) -> dict[str, LogPage]:
        """Reads the next page of each run's log. A deleted run's is empty."""
        numbers = range(len(cursors))
        declared = ", ".join(f"$id{n}: ID!, $after{n}: String" for n in numbers)
        selected = " ".join(
            f"log{n}: logsForRun(runId: $id{n}, afterCursor: $after{n}, limit: {_LOG_PAGE}) {{ ...log }}"
            for n in numbers
        )
        variables: dict[str, object] = {}
        for number, (id, cursor) in enumerate(cursors.items()):
            variables |= {f"id{number}": id, f"after{number}": cursor}
        pages = await self._ask(f"query ({declared}) {{ {selected} }} {_LOG}", dict[str, LogPage], variables)
        logs = {id: page for number, id in enumerate(cursors) if (page := pages.get(f"log{number}"))}
        if len(logs) < len(cursors) or any(page.type not in _LOG_TYPES for page in logs.values()):
            raise _failure()
        return logs

    async def _ask(
        self, query: str, shape: type[Data], variables: Mapping[str, object] | None = None
    ) -> Data:
        answer = await self._http.post("/graphql", _Answer[shape], {"query": query, "variables": variables})
        if answer.data is None or answer.errors:
            raise _failure()
        return answer.data


def _failure() -> SourceFailure:
    return SourceFailure("Dagster could not answer a query. Its web server's log has the reason.")
